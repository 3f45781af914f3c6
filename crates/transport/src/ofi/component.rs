//! The life cycle of the libfabric transport.

use std::time::{Duration, Instant};

use dunlin_params::settings::ofi::Rdma;

use super::card::{Card, Endpoint};
use super::library::{KeptSignals, has_own_cache};
use super::monitor::Monitor;
use super::rail::Rail;
use super::sizes::Sizes;
use super::survey::Survey;
use super::{Ofi, Traits};
use crate::{Component, Head, Key, Peer, Region, Wakeup};

/// The longest gap between polls while an operation may be advancing, or a refused one waits, with nothing to show it.
const BUSY_GAP: Duration = Duration::from_micros(500);
/// The gap when a provider says that it has work, which a poll has just failed to find.
const SHORT_GAP: Duration = Duration::from_micros(100);

impl Component for Ofi {
    fn name(&self) -> &'static str {
        "ofi"
    }

    /// Opens a rail on each of the domains that the settings choose.
    fn open(&mut self) -> Result<(), String> {
        self.close();
        if self.generation > 0 {
            // The host's addresses may have changed.
            self.survey = Survey::take(&self.settings, self.survey.needs)?;
        }
        self.generation += 1;
        let (survey, _signals) = (&self.survey, KeptSignals::new());
        let provider = survey.choose(&self.settings)?;
        self.settings = Sizes::of(provider).fill_in(&self.settings);
        let plan = survey.plan(provider, &self.settings)?;
        self.card = Card { provider: provider.name.clone(), rails: Vec::new() };
        for (index, domain) in plan.domains.into_iter().enumerate() {
            let rail = Rail::open(
                survey,
                provider,
                domain,
                survey.needs.matches_tags && index == 0,
                &self.settings,
            )?;
            let address =
                rail.nic.name().map_err(|code| format!("fi_getname failed: {}", self.explain(code)))?;
            self.card.rails.push(Endpoint { address, subnet: domain.subnet.clone() });
            self.rails.push(rail);
        }

        let limits = self.rails[0].nic.limits;
        self.cache.allowance = plan.allowance;
        // A mapping can have only one monitor, and libfabric's cache has its own.
        if limits.pins() && self.settings.leave_pinned && !has_own_cache() && self.cache.monitor.is_none() {
            self.cache.monitor = Monitor::start();
        }
        let is_verbs = provider.name == "verbs;ofi_rxm";
        self.traits = Traits {
            is_zero_copy: provider.is_bare_sockets() && !limits.registers_local(),
            registers_slowly: limits.pins() && self.cache.monitor.is_none() && !has_own_cache(),
            flushes_puts: is_verbs,
            has_rdma: match self.settings.rdma {
                Rdma::Auto => is_verbs || provider.name == "cxi",
                choice => choice == Rdma::Always,
            },
            has_atomics: self.survey.has_atomics && self.rails[0].nic.has_atomics(),
            needs_polling: self.rails.iter().filter(|rail| !self.sleep.add(rail)).count() > 0,
        };
        self.sleep.interrupt();
        self.post_again()
    }

    fn card(&self) -> String {
        self.card.to_string()
    }

    fn reaches(&self, _: Peer, card: &str) -> bool {
        Card::parse(card).is_some_and(|card| card.provider == self.card.provider)
    }

    fn take_unsent(&mut self, peer: Peer) -> Option<Vec<(Head, Vec<u8>)>> {
        self.routes.get_mut(&peer)?.take_unsent()
    }

    fn suspend(&mut self) -> bool {
        let has_left = self.leave();
        if has_left {
            self.close();
        }
        has_left
    }

    fn leave(&mut self) -> bool {
        self.cache.drop_idle();
        self.leave_peers()
    }

    fn rejoin(&mut self) {
        self.rejoin_peers();
    }

    fn must_close(&self) -> bool {
        true
    }

    fn close(&mut self) {
        self.cache.clear();
        self.rails.clear();
        self.routes.clear();
        self.unsettled.clear();
        self.exposed.clear();
        self.transfers.clear();
        self.waiting.clear();
        (self.leaving, self.has_departed_peers) = (None, false);
    }

    fn wakeup(&self) -> std::io::Result<Wakeup> {
        let (input, needs_polling) = (Some(self.sleep.fd.try_clone()?), self.traits.needs_polling);
        Ok(Wakeup { input, needs_polling, needs_arming: !needs_polling, flush_timer: None })
    }

    fn prepare_sleep(&mut self) -> Duration {
        let must_retry = std::mem::take(&mut self.was_refused) || !self.waiting.is_empty();
        let gap = match self.traits.needs_polling {
            true if !self.is_quiet() || !self.exposed.is_empty() && !self.traits.has_rdma => BUSY_GAP,
            false if !self.sleep.arm(&mut self.rails) => SHORT_GAP,
            _ if must_retry => BUSY_GAP,
            _ => Duration::MAX,
        };
        let retry = self.next_retry().map(|at| at.saturating_duration_since(Instant::now()).max(SHORT_GAP));
        retry.map_or(gap, |retry| retry.min(gap))
    }

    fn rails(&self) -> Vec<(String, u64)> {
        self.rails.iter().map(|rail| (rail.name.clone(), rail.bytes)).collect()
    }

    fn has_rdma(&self) -> bool {
        self.traits.has_rdma
    }

    fn has_atomics(&self, key: Option<&Key>) -> bool {
        // Two NICs' atomics need not be atomic to each other.
        self.traits.has_atomics
            && self.rails.len() == 1
            && key.is_none_or(|key| key.generation == self.generation)
    }

    fn registers_memory(&self) -> bool {
        true
    }

    fn begin_cacheable(&mut self, memory: Region) {
        self.cache.begin_cacheable(memory);
    }

    fn end_cacheable(&mut self, memory: Region) {
        self.cache.end_cacheable(memory);
    }
}
