//! Which transports a job uses: each is probed, ranked, and taken or declined with a reason.

use std::fmt;

use dunlin_params::Settings;
use dunlin_params::settings::engine::Matching;

use crate::ofi::{self, Needs, Ofi, Survey};
use crate::tcp::{Interfaces, Tcp};
use crate::{Component, Membership};

/// The priorities of shared memory, of a fabric's provider and of libfabric's software providers.
const SHM: u8 = 40;
const HARDWARE: u8 = 30;
const SOFTWARE: u8 = 10;

type Make = Box<dyn FnOnce(Membership) -> Result<Box<dyn Component>, String>>;

/// What probing one transport found. Each of them supports threads and suspending.
pub struct Candidate {
    /// As `DUNLIN_TRANSPORTS` spells it.
    pub name: &'static str,
    /// Of those that reach a peer, the highest is used.
    pub priority: u8,
    /// What it would use, or why it declines.
    pub verdict: Result<String, String>,
    /// Whether the user would expect it to be used, so that doing without it must be announced.
    pub is_expected: bool,
    make: Option<Make>,
}

/// The candidates of one process.
pub struct Selection {
    /// Shared memory, which the runtime makes itself.
    pub shm: Candidate,
    /// Those that can leave the host, the highest priority first.
    pub networks: Vec<Candidate>,
}

impl Selection {
    /// Probes what a job needs, and opens nothing. A job on one host that may use shared memory probes nothing.
    pub fn probe(settings: &Settings, spans_hosts: bool) -> Self {
        Self::probe_for(settings, spans_hosts, 2)
    }

    /// [`probe`](Self::probe) for a job of so many ranks.
    pub fn probe_for(settings: &Settings, spans_hosts: bool, ranks: usize) -> Self {
        let list = &settings.runtime.transports;
        let is_offloaded = settings.engine.matching == Matching::Fabric;
        let allowed = |name: &str| match list.is_empty() || list.iter().any(|listed| listed == name) {
            true if is_offloaded && name != "ofi" => {
                Err("DUNLIN_MATCHING=fabric sends everything through libfabric".to_owned())
            }
            true => Ok(()),
            false => Err("DUNLIN_TRANSPORTS leaves it out".to_owned()),
        };
        let needed = |name| match spans_hosts || allowed("shm").is_err() {
            true => allowed(name),
            false => Err("the job is on one host".to_owned()),
        };
        let verdict = allowed("shm").map(|()| "within a host".into());
        let shm = Candidate { name: "shm", priority: SHM, verdict, is_expected: false, make: None };
        let tcp = Candidate::tcp(settings, spans_hosts, needed("tcp"));
        let mut networks = vec![
            Candidate::ofi(
                settings,
                Needs { ranks, spans_hosts, matches_tags: is_offloaded },
                needed("ofi"),
                &tcp,
            ),
            tcp,
        ];
        networks.sort_by_key(|candidate| std::cmp::Reverse(candidate.priority));
        Self { shm, networks }
    }

    /// The highest priority first.
    pub fn components(&self) -> impl Iterator<Item = &Candidate> {
        [&self.shm].into_iter().chain(&self.networks)
    }
}

impl Candidate {
    /// The transport that reaches [other jobs](Component::other_jobs), whatever the job's own ranks use.
    pub fn for_other_jobs(settings: &Settings) -> Self {
        Self::tcp(settings, true, Ok(()))
    }

    /// Makes and opens the component. If that fails, the cause becomes the verdict.
    pub fn open(&mut self, membership: Membership) -> Option<Box<dyn Component>> {
        let make = self.make.take().filter(|_| self.verdict.is_ok())?;
        let opened = make(membership).and_then(|mut component| component.open().map(|()| component));
        opened.map_err(|cause| self.verdict = Err(cause)).ok()
    }

    fn tcp(settings: &Settings, spans_hosts: bool, needed: Result<(), String>) -> Self {
        let settings = settings.tcp.clone();
        Self {
            name: "tcp",
            priority: settings.priority as u8,
            verdict: needed
                .and_then(|()| Interfaces::find(&settings))
                .map(|found| describe(&found, spans_hosts)),
            is_expected: false,
            make: Some(Box::new(|membership| Ok(Box::new(Tcp::new(membership, settings)?)))),
        }
    }

    fn ofi(settings: &Settings, needs: Needs, needed: Result<(), String>, tcp: &Self) -> Self {
        let settings = settings.ofi.clone();
        let is_named = !settings.provider.is_empty();
        let mut priority = SOFTWARE;
        let survey = needed.clone().and_then(|()| Survey::take(&settings, needs));
        let verdict = survey.as_ref().map_err(String::clone).and_then(|survey| {
            let provider = survey.choose(&settings)?;
            let found = format!("libfabric {}, provider {}", survey.version, provider.name);
            if provider.is_hardware || is_named {
                priority = HARDWARE;
            }
            if tcp.verdict.is_ok() && tcp.priority >= priority {
                let what = if priority == SOFTWARE { "only software providers" } else { "a provider" };
                return Err(format!("it has {what}, which tcp outranks ({found})"));
            }
            Ok(format!("{found} on {}", survey.rail_names(provider, &settings)?))
        });
        Self {
            name: "ofi",
            priority,
            verdict,
            is_expected: needed.is_ok()
                && tcp.priority < HARDWARE
                && (is_named || priority == HARDWARE || ofi::has_devices()),
            make: Some(Box::new(|membership| Ok(Box::new(Ofi::new(membership, settings, survey?)?)))),
        }
    }
}

impl fmt::Display for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.verdict {
            Ok(detail) => write!(f, "{} taken, priority {}: {detail}", self.name, self.priority),
            Err(reason) => write!(f, "{} declined: {reason}", self.name),
        }
    }
}

fn describe(interfaces: &Interfaces, spans_hosts: bool) -> String {
    let used = interfaces.outward.iter().filter(|_| spans_hosts).chain(&interfaces.loopback);
    used.map(|interface| format!("{} {}", interface.name, interface.net)).collect::<Vec<_>>().join(", ")
}
