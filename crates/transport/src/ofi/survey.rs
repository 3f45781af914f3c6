//! What libfabric offers on this host, and the choice of a provider and its rails.

use dunlin_params::settings::ofi::{Ofi as Settings, Rdma};
use if_addrs::IfAddr;
use ipnet::IpNet;

use super::abi::{self, Info};
use super::domains::{self, Domain};
use super::library::{KeptSignals, Library, Tuning, text};
use super::nic::Limits;
use super::{MAX_RAILS, pinning, rail};

/// Providers that need no fabric, and those of them that cannot leave the host.
const SOFTWARE: [&str; 7] = ["tcp", "net", "sockets", "udp", "shm", "sm2", "lnx"];
const HOST_ONLY: [&str; 2] = ["shm", "sm2"];
/// The providers whose tag matching is unusable, as seen on 1.17. The tests' `late_wildcard.c` shows the first.
const FLAWS_OF_VERSION_1: [(&str, &str); 2] = [
    ("shm", "a receive with a wildcard misses messages that came before it"),
    ("net", "it reads nothing behind an unmatched message of over 128 bytes"),
];

/// What a job asks of libfabric.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    /// How many ranks it has.
    pub ranks: usize,
    /// Whether some of them are on other hosts.
    pub spans_hosts: bool,
    /// Whether the provider must match tags.
    pub matches_tags: bool,
}

/// What libfabric offers on this host.
pub struct Survey {
    pub(super) library: Library,
    /// libfabric's answers, which the domains point into.
    lists: Vec<*mut Info>,
    pub(super) needs: Needs,
    /// Whether the providers were asked for atomics.
    pub(super) has_atomics: bool,
    /// How many bytes this process may pin.
    pin_limit: usize,
    /// Such as `1.17`.
    pub version: String,
    /// In libfabric's order of preference.
    pub providers: Vec<Provider>,
}

/// A provider that has what Dunlin needs: reliable messages and RMA.
pub struct Provider {
    /// With the layers above it, such as `verbs;ofi_rxm`.
    pub name: String,
    /// Whether it drives a fabric's NICs.
    pub is_hardware: bool,
    domains: Vec<Domain>,
}

/// The domains to open.
pub(super) struct Plan<'a> {
    pub domains: Vec<&'a Domain>,
    /// How many more would be opened if `ulimit -l` allowed it.
    left_out: usize,
    /// How many bytes of the user's memory may be registered at a time.
    pub allowance: usize,
}

// SAFETY: the list is plain data that nothing else refers to.
unsafe impl Send for Survey {}

/// Whether the kernel has a fabric's NIC, whether or not libfabric can use it.
pub fn has_devices() -> bool {
    devices("infiniband").chain(devices("cxi")).next().is_some()
}

fn devices(class: &str) -> impl Iterator<Item = std::path::PathBuf> {
    std::fs::read_dir(format!("/sys/class/{class}")).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn has_intel_device() -> bool {
    let vendor = |device: std::path::PathBuf| std::fs::read_to_string(device.join("device/vendor")).ok();
    devices("infiniband").filter_map(vendor).any(|vendor| vendor.trim() == "0x8086")
}

impl Survey {
    /// Loads libfabric and asks it for providers. No endpoint is opened.
    pub fn take(settings: &Settings, needs: Needs) -> Result<Self, String> {
        let (_signals, pin_limit) = (KeptSignals::new(), pinning::raise_limit());
        let is_software = |name: &str| SOFTWARE.contains(&core_of(&name.to_lowercase()));
        let only_software = wanted(settings).next().is_some() && wanted(settings).all(is_software);
        let tuning = Tuning {
            ranks: needs.ranks,
            pins_buffers: has_devices() && !only_software,
            has_slingshot: devices("cxi").next().is_some(),
        };
        let library = Library::load(&settings.library, tuning)?;
        // Asking rules out some providers, and others would emulate atomics by messages.
        let has_atomics = match settings.atomics {
            Rdma::Auto => {
                tuning.has_slingshot && wanted(settings).all(|name| name.eq_ignore_ascii_case("cxi"))
            }
            choice => choice == Rdma::Always,
        };
        let capabilities =
            if needs.matches_tags { abi::TAGGED } else { 0 } | if has_atomics { abi::ATOMIC } else { 0 };
        let (version, list) = (library.version(), library.ask(capabilities)?);
        let version = format!("{}.{}", version >> 16, version & 0xffff);
        let mut survey = Self {
            library,
            lists: vec![list],
            needs,
            has_atomics,
            pin_limit,
            version,
            providers: Vec::new(),
        };
        let network = |interface: if_addrs::Interface| match interface.addr {
            IfAddr::V4(v4) => IpNet::new(v4.ip.into(), v4.prefixlen).ok(),
            IfAddr::V6(v6) => IpNet::new(v6.ip.into(), v6.prefixlen).ok(),
        };
        let networks: Vec<_> = if_addrs::get_if_addrs().into_iter().flatten().filter_map(network).collect();
        // SAFETY: libfabric made the list, and fills in every attribute structure.
        unsafe {
            let mut entries: Vec<_> =
                std::iter::successors(list.as_mut(), |info| info.next.as_mut()).collect();
            entries.sort_by_key(|info| info.addr_format == abi::SOCKADDR_IN6);
            for info in entries {
                // This variant of EFA's provider has no messages beyond one packet.
                if text((*info.fabric_attr).name) != "efa-direct" {
                    survey.note(text((*info.fabric_attr).prov_name), Domain::new(info, &networks));
                }
            }
        }
        // A libfabric that can reach a GPU has loaded its driver by now.
        if settings.hmem != Rdma::Never && dunlin_gpu::is_loaded() {
            survey.prefer_hmem(capabilities, settings.hmem == Rdma::Always);
        }
        Ok(survey)
    }

    /// Has the domains that can take GPU memory do so. Asking for that at first would have ruled out the others.
    fn prefer_hmem(&mut self, capabilities: u64, of_software_too: bool) {
        let Ok(list) = self.library.ask(capabilities | abi::HMEM) else { return };
        self.lists.push(list);
        let wanted = self.providers.iter_mut().filter(|provider| provider.is_hardware || of_software_too);
        // SAFETY: libfabric made both lists, and fills in every attribute structure.
        unsafe {
            let identity = |info: &Info| {
                let (fabric, domain) = (&*info.fabric_attr, &*info.domain_attr);
                (text(fabric.prov_name), text(fabric.name), text(domain.name), info.addr_format)
            };
            for domain in wanted.flat_map(|provider| &mut provider.domains) {
                let mut entries = std::iter::successors(list.as_mut(), |info| info.next.as_mut());
                if let Some(info) = entries.find(|info| identity(info) == identity(&*domain.info)) {
                    domain.info = info;
                }
            }
        }
    }

    fn note(&mut self, name: String, domain: Domain) {
        let place = self.providers.iter().position(|provider| provider.name == name).unwrap_or_else(|| {
            // PSM3 also runs on plain sockets.
            let is_hardware =
                !SOFTWARE.contains(&core_of(&name)) && (core_of(&name) != "psm3" || has_devices());
            self.providers.push(Provider { name, is_hardware, domains: Vec::new() });
            self.providers.len() - 1
        });
        let domains = &mut self.providers[place].domains;
        if domains.iter().all(|known| known.name != domain.name) {
            domains.push(domain);
        }
    }

    /// The first usable provider that the settings name, or else the best.
    pub fn choose(&self, settings: &Settings) -> Result<&Provider, String> {
        let leaves_host = |provider: &&Provider| !HOST_ONLY.contains(&provider.core());
        let usable =
            || self.providers.iter().filter(|provider| !self.needs.spans_hosts || leaves_host(provider));
        let named = |name: &str| {
            let exact = usable().find(|provider| provider.name.eq_ignore_ascii_case(name));
            let layered = usable().filter(|provider| provider.core().eq_ignore_ascii_case(name));
            exact.or_else(|| layered.min_by_key(|provider| provider.rank()))
        };
        let chosen = match wanted(settings).next() {
            None => usable().min_by_key(|provider| provider.rank()),
            Some(_) => wanted(settings).find_map(named),
        };
        let Some(chosen) = chosen else {
            let names: Vec<_> = self.providers.iter().map(|provider| provider.name.as_str()).collect();
            let reach = if self.needs.spans_hosts { " that reaches other hosts" } else { "" };
            let (version, wanted, names) = (&self.version, &settings.provider, names.join(", "));
            return Err(format!("libfabric {version} has no provider `{wanted}`{reach}; it has {names}"));
        };
        match FLAWS_OF_VERSION_1.into_iter().find(|&(name, _)| name == chosen.name) {
            Some((name, flaw)) if self.needs.matches_tags && self.version.starts_with("1.") => Err(format!(
                "the {name} provider of libfabric {} cannot match for MPI: {flaw}. Use libfabric 2, or \
                 DUNLIN_MATCHING=software",
                self.version
            )),
            _ => Ok(chosen),
        }
    }

    /// The domains to open, in words.
    pub fn rail_names(&self, provider: &Provider, settings: &Settings) -> Result<String, String> {
        Ok(match self.plan(provider, settings)? {
            Plan { domains, left_out: 0, .. } => names(domains),
            Plan { domains, left_out, .. } => {
                format!("{} (`ulimit -l` leaves out {left_out} more)", names(domains))
            }
        })
    }

    pub(super) fn plan<'a>(&self, provider: &'a Provider, settings: &Settings) -> Result<Plan<'a>, String> {
        let mut domains = provider.rails(settings, self.needs.spans_hosts)?;
        // SAFETY: the entry is in this survey's list.
        let limits = unsafe { Limits::of(domains[0].info) };
        if !limits.pins() {
            return Ok(Plan { domains, left_out: 0, allowance: usize::MAX });
        }
        let is_rxm_pinned = provider.is_hardware && provider.name.ends_with("ofi_rxm");
        let of_provider = if is_rxm_pinned { pinning::of_rxm(self.needs.ranks) } else { 0 };
        let fixed = of_provider + rail::pool_bytes(&limits, self.needs.matches_tags, settings);
        let (rails, allowance) = pinning::fit(self.pin_limit, domains.len(), fixed, settings)?;
        Ok(Plan { left_out: domains.split_off(rails).len(), domains, allowance })
    }
}

impl Drop for Survey {
    fn drop(&mut self) {
        // SAFETY: the lists came from this library, and the pointers into them go with `self`.
        self.lists.iter().for_each(|&list| unsafe { self.library.free(list) });
    }
}

impl Provider {
    /// The provider under any utility layers.
    pub(super) fn core(&self) -> &str {
        core_of(&self.name)
    }

    /// The lowest is the best. `psm3` runs on any NIC but is made for Intel's, and `ofi_rxd` emulates RMA.
    fn rank(&self) -> impl Ord + use<> {
        let is_foreign = self.core() == "psm3" && !has_intel_device();
        (!self.is_hardware, self.name.ends_with("ofi_rxd"), is_foreign, self.core() != "tcp")
    }

    /// Whether it sends each message over TCP in one piece.
    pub(super) fn is_bare_sockets(&self) -> bool {
        matches!(self.name.as_str(), "tcp" | "net")
    }

    /// At least one domain.
    fn rails(&self, settings: &Settings, spans_hosts: bool) -> Result<Vec<&Domain>, String> {
        if settings.domains.len() > MAX_RAILS {
            return Err(format!("DUNLIN_OFI_DOMAINS may name {MAX_RAILS} domains at most"));
        }
        let named = settings.domains.iter().map(|wanted| {
            self.domains.iter().find(|domain| domain.name.eq_ignore_ascii_case(wanted)).ok_or_else(|| {
                format!("provider {} has no domain `{wanted}`; it has {}", self.name, names(&self.domains))
            })
        });
        if !settings.domains.is_empty() {
            named.collect()
        } else if self.is_hardware {
            Ok(domains::nearest(&self.domains, Domain::distance))
        } else {
            let first =
                self.domains.iter().min_by_key(|domain| ((domain.name == "lo") == spans_hosts, &domain.name));
            Ok(first.into_iter().collect())
        }
    }
}

/// The providers that the settings name.
fn wanted(settings: &Settings) -> impl Iterator<Item = &str> {
    settings.provider.split(',').map(str::trim).filter(|name| !name.is_empty())
}

fn names<'a>(domains: impl IntoIterator<Item = &'a Domain>) -> String {
    domains.into_iter().map(|domain| domain.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn core_of(name: &str) -> &str {
    name.split_once(';').map_or(name, |(core, _)| core)
}
