//! Loads libfabric, and chooses among what it offers.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use dunlin_params::settings::ofi::Ofi as Settings;

use super::MAX_RAILS;
use super::abi::{self, Info};

/// Providers that need no fabric, and those of them that cannot leave the host.
const SOFTWARE: [&str; 7] = ["tcp", "net", "sockets", "udp", "shm", "sm2", "lnx"];
const HOST_ONLY: [&str; 2] = ["shm", "sm2"];
/// The providers whose tag matching is unusable, as seen on 1.17. The tests' `late_wildcard.c` shows the first.
const FLAWS_OF_VERSION_1: [(&str, &str); 2] = [
    ("shm", "a receive with a wildcard misses messages that came before it"),
    ("net", "it reads nothing behind an unmatched message of over 128 bytes"),
];

/// The exported functions. The library is never unloaded, as providers leave exit handlers behind.
#[derive(Clone, Copy)]
pub(super) struct Library {
    version: unsafe extern "C" fn() -> u32,
    getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
    dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    freeinfo: unsafe extern "C" fn(*mut Info),
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
    pub fabric: unsafe extern "C" fn(*mut abi::FabricAttr, *mut *mut abi::Fabric, *mut c_void) -> c_int,
}

/// What libfabric offers on this host.
pub struct Survey {
    pub(super) library: Library,
    list: *mut Info,
    pub(super) matches_tags: bool,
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
    /// Its NICs or interfaces.
    pub(super) domains: Vec<(String, *mut Info)>,
}

// SAFETY: the list is plain data that nothing else refers to.
unsafe impl Send for Survey {}

/// Whether the kernel has a fabric's NIC, whether or not libfabric can use it.
pub fn has_devices() -> bool {
    let has_entries =
        |class| std::fs::read_dir(format!("/sys/class/{class}")).is_ok_and(|mut all| all.next().is_some());
    ["infiniband", "cxi"].into_iter().any(has_entries)
}

impl Survey {
    /// Loads libfabric and asks it for providers, which may have to match tags. No endpoint is opened.
    pub fn take(settings: &Settings, matches_tags: bool) -> Result<Self, String> {
        let _signals = KeptSignals::new();
        let library = Library::load(&settings.library)?;
        // SAFETY: the function takes nothing.
        let version = unsafe { (library.version)() };
        let list = library.ask(version.min(abi::API_VERSION), matches_tags)?;
        let mut survey = Self {
            library,
            list,
            matches_tags,
            version: format!("{}.{}", version >> 16, version & 0xffff),
            providers: Vec::new(),
        };
        // SAFETY: libfabric made the list, and fills in every attribute structure.
        unsafe {
            let mut entries: Vec<_> =
                std::iter::successors(list.as_mut(), |info| info.next.as_mut()).collect();
            entries.sort_by_key(|info| info.addr_format == abi::SOCKADDR_IN6);
            for info in entries {
                // This variant of EFA's provider has no messages beyond one packet.
                if text((*info.fabric_attr).name) != "efa-direct" {
                    survey.note(text((*info.fabric_attr).prov_name), text((*info.domain_attr).name), info);
                }
            }
        }
        Ok(survey)
    }

    fn note(&mut self, name: String, domain: String, info: *mut Info) {
        let place = self.providers.iter().position(|provider| provider.name == name).unwrap_or_else(|| {
            // PSM3 also runs on plain sockets.
            let is_hardware =
                !SOFTWARE.contains(&core_of(&name)) && (core_of(&name) != "psm3" || has_devices());
            self.providers.push(Provider { name, is_hardware, domains: Vec::new() });
            self.providers.len() - 1
        });
        let domains = &mut self.providers[place].domains;
        if domains.iter().all(|(known, _)| *known != domain) {
            domains.push((domain, info));
        }
    }

    fn flaw_of(&self, provider: &Provider) -> Option<(&'static str, &'static str)> {
        let applies = self.matches_tags && self.version.starts_with("1.");
        FLAWS_OF_VERSION_1.into_iter().find(|&(name, _)| applies && name == provider.name)
    }

    /// The provider that the settings name, or else the best.
    pub fn choose(&self, settings: &Settings, spans_hosts: bool) -> Result<&Provider, String> {
        let wanted = settings.provider.as_str();
        let usable = self
            .providers
            .iter()
            .filter(|provider| !(spans_hosts && HOST_ONLY.contains(&core_of(&provider.name))));
        let chosen = match wanted {
            "" => usable
                .min_by_key(|provider| (!provider.is_hardware, !matches!(core_of(&provider.name), "tcp"))),
            _ => usable
                .filter(|provider| {
                    [&provider.name, core_of(&provider.name)]
                        .iter()
                        .any(|name| name.eq_ignore_ascii_case(wanted))
                })
                .min_by_key(|provider| provider.name.len() != wanted.len()),
        };
        if let Some((name, flaw)) = chosen.and_then(|provider| self.flaw_of(provider)) {
            return Err(format!(
                "the {name} provider of libfabric {} cannot match for MPI: {flaw}. Use libfabric 2, or \
                 DUNLIN_MATCHING=software",
                self.version
            ));
        }
        chosen.ok_or_else(|| {
            let names: Vec<_> = self.providers.iter().map(|provider| provider.name.as_str()).collect();
            let reach = if spans_hosts { " that reaches other hosts" } else { "" };
            format!(
                "libfabric {} has no provider `{wanted}`{reach}; it has {}",
                self.version,
                names.join(", ")
            )
        })
    }
}

impl Drop for Survey {
    fn drop(&mut self) {
        // SAFETY: the list came from this library, and the pointers into it go with `self`.
        unsafe { (self.library.freeinfo)(self.list) }
    }
}

impl Provider {
    /// Whether it sends each message over TCP in one piece.
    pub(super) fn is_bare_sockets(&self) -> bool {
        matches!(self.name.as_str(), "tcp" | "net")
    }

    /// The domains to open, in words.
    pub fn rail_names(&self, settings: &Settings, spans_hosts: bool) -> Result<String, String> {
        Ok(names(self.rails(settings, spans_hosts)?))
    }

    /// The domains to open. Every host orders them alike, since rail `n` talks to a peer's rail `n`.
    pub(super) fn rails(
        &self,
        settings: &Settings,
        spans_hosts: bool,
    ) -> Result<Vec<&(String, *mut Info)>, String> {
        if settings.domains.len() > MAX_RAILS {
            return Err(format!("DUNLIN_OFI_DOMAINS may name {MAX_RAILS} domains at most"));
        }
        let named = settings.domains.iter().map(|wanted| {
            self.domains.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted)).ok_or_else(|| {
                let names = names(&self.domains);
                format!("provider {} has no domain `{wanted}`; it has {names}", self.name)
            })
        });
        if !settings.domains.is_empty() {
            return named.collect();
        }
        let mut all: Vec<_> = self.domains.iter().collect();
        all.sort_by_key(|(name, _)| ((name == "lo") == spans_hosts, name));
        all.truncate(if self.is_hardware { MAX_RAILS } else { 1 });
        Ok(all)
    }
}

impl Library {
    #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
    fn load(name: &str) -> Result<Self, String> {
        let path = CString::new(name).map_err(|_| "DUNLIN_OFI_LIBRARY holds a null character")?;
        // SAFETY: the strings are terminated, and each symbol's version fixes its type. libfabric takes
        // these settings only from the environment, and `setenv` leaves a user's own value alone.
        unsafe {
            // Its registration cache would patch libc's allocator, and PSM's libraries would catch SIGSEGV.
            for (name, value) in [
                (c"FI_MR_CACHE_MONITOR", c"disabled"),
                (c"FI_MR_CACHE_MAX_COUNT", c"0"),
                // Room for 16 KiB and our header, so that this common size stays one packet.
                (c"FI_OFI_RXM_BUFFER_SIZE", c"16448"),
                (c"IPATH_NO_BACKTRACE", c"1"),
                (c"HFI_NO_BACKTRACE", c"1"),
            ] {
                libc::setenv(name.as_ptr(), value.as_ptr(), 0);
            }
            let handle = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
            if handle.is_null() {
                return Err(format!("cannot load libfabric: {}", text(libc::dlerror())));
            }
            let symbol =
                |symbol: &CStr, version: &CStr| match libc::dlvsym(handle, symbol.as_ptr(), version.as_ptr())
                {
                    found if found.is_null() => Err(format!(
                        "{name} is too old or is no libfabric: it lacks {symbol:?} of {version:?}"
                    )),
                    found => Ok(found),
                };
            Ok(Self {
                version: std::mem::transmute(symbol(c"fi_version", c"FABRIC_1.0")?),
                getinfo: std::mem::transmute(symbol(c"fi_getinfo", c"FABRIC_1.3")?),
                dupinfo: std::mem::transmute(symbol(c"fi_dupinfo", c"FABRIC_1.3")?),
                freeinfo: std::mem::transmute(symbol(c"fi_freeinfo", c"FABRIC_1.3")?),
                strerror: std::mem::transmute(symbol(c"fi_strerror", c"FABRIC_1.0")?),
                fabric: std::mem::transmute(symbol(c"fi_fabric", c"FABRIC_1.1")?),
            })
        }
    }

    /// Says what we need and every restriction that we can live with. A provider keeps those that it needs.
    fn ask(&self, version: u32, matches_tags: bool) -> Result<*mut Info, String> {
        let mut list = null_mut();
        // SAFETY: `fi_dupinfo` of nothing gives zeroed hints with every attribute structure.
        let code = unsafe {
            let hints = (self.dupinfo)(null()).as_mut().ok_or("libfabric is out of memory")?;
            hints.caps = abi::MSG | abi::RMA;
            if matches_tags {
                hints.caps |= abi::TAGGED;
                ((*hints.tx_attr).msg_order, (*hints.rx_attr).msg_order) = (abi::ORDER_SAS, abi::ORDER_SAS);
            }
            hints.mode = abi::CONTEXT | abi::CONTEXT2 | abi::ASYNC_IOV | abi::RX_CQ_DATA;
            (*hints.ep_attr).kind = abi::EP_RDM;
            let domain = &mut *hints.domain_attr;
            domain.threading = abi::THREAD_DOMAIN;
            domain.data_progress = abi::PROGRESS_MANUAL;
            domain.resource_mgmt = abi::RM_ENABLED;
            domain.mr_mode =
                abi::MR_LOCAL | abi::MR_VIRT_ADDR | abi::MR_ALLOCATED | abi::MR_PROV_KEY | abi::MR_ENDPOINT;
            let code = (self.getinfo)(version, null(), null(), 0, hints, &raw mut list);
            (self.freeinfo)(hints);
            code
        };
        match code {
            0 => Ok(list),
            _ => {
                Err(format!("libfabric has no provider of reliable messages and RMA: {}", self.explain(code)))
            }
        }
    }

    /// An error code of either sign, in words.
    pub fn explain(&self, code: c_int) -> String {
        // SAFETY: the function returns a static string for any code.
        unsafe { text((self.strerror)(code.abs())) }.to_lowercase()
    }
}

/// Puts the process's signal handlers back when dropped: some providers install their own.
pub(super) struct KeptSignals(Vec<(c_int, libc::sigaction)>);

impl KeptSignals {
    pub fn new() -> Self {
        let signals = [libc::SIGINT, libc::SIGILL, libc::SIGABRT, libc::SIGBUS, libc::SIGSEGV, libc::SIGTERM];
        // SAFETY: zeroes are a valid `sigaction`, and the call only reads the current one.
        let current = |signal| unsafe {
            let mut action = std::mem::zeroed();
            libc::sigaction(signal, null(), &raw mut action);
            (signal, action)
        };
        Self(signals.map(current).into())
    }
}

impl Drop for KeptSignals {
    fn drop(&mut self) {
        for (signal, action) in &self.0 {
            // SAFETY: the action was this signal's a moment ago.
            unsafe { libc::sigaction(*signal, action, null_mut()) };
        }
    }
}

fn names<'a>(domains: impl IntoIterator<Item = &'a (String, *mut Info)>) -> String {
    domains.into_iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(", ")
}

/// The provider under any utility layers.
fn core_of(name: &str) -> &str {
    name.split_once(';').map_or(name, |(core, _)| core)
}

/// # Safety
/// The pointer is null or leads to a terminated string.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into()
}
