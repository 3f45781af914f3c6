//! The life cycle of the libfabric transport.

use super::library::{KeptSignals, Survey};
use super::rail::Rail;
use super::{FRAGMENT, FRAGMENT_ON_SOCKETS, Ofi};
use crate::{Component, Link, Peer, Region, Wakeup};

impl Component for Ofi {
    fn name(&self) -> &'static str {
        "ofi"
    }

    /// Opens a rail on each of the domains that the settings choose.
    fn open(&mut self) -> Result<(), String> {
        self.suspend();
        if self.generation > 0 {
            // The host's addresses may have changed.
            self.survey = Survey::take(&self.settings, self.survey.matches_tags)?;
        }
        self.generation += 1;
        let (survey, _signals) = (&self.survey, KeptSignals::new());
        let provider = survey.choose(&self.settings, self.spans_hosts)?;
        let usual = if provider.is_bare_sockets() { FRAGMENT_ON_SOCKETS } else { FRAGMENT };
        for size in [&mut self.settings.eager_limit, &mut self.settings.max_fragment] {
            *size = if *size == 0 { usual } else { (*size).max(Link::MIN_FRAGMENT) };
        }
        let (mut card, mut rails) = (provider.name.clone(), Vec::new());
        for domain in provider.rails(&self.settings, self.spans_hosts)? {
            let matches_tags = survey.matches_tags && rails.is_empty();
            // SAFETY: the entry is the survey's, which is kept for as long as the rail.
            let rail = unsafe {
                Rail::open(&survey.library, domain, self.size as usize, matches_tags, &self.settings)
            }?;
            let name =
                rail.nic.name().map_err(|code| format!("fi_getname failed: {}", self.explain(code)))?;
            card.push(',');
            card.extend(name.iter().map(|byte| format!("{byte:02x}")));
            rails.push(rail);
        }
        self.is_zero_copy =
            provider.is_bare_sockets() && rails.iter().all(|rail| !rail.nic.limits.registers_local());
        (self.provider, self.card, self.rails) = (provider.name.clone(), card, rails);
        self.post_again()
    }

    fn card(&self) -> String {
        self.card.clone()
    }

    fn reaches(&self, _: Peer, card: &str) -> bool {
        self.has_provider_of(card)
    }

    fn suspend(&mut self) -> bool {
        self.cache.clear();
        self.rails.clear();
        self.routes.clear();
        self.exposed.clear();
        self.transfers.clear();
        self.waiting.clear();
        true
    }

    fn leave(&mut self) -> bool {
        self.suspend()
    }

    fn closes_abruptly(&self) -> bool {
        true
    }

    fn wakeup(&self) -> std::io::Result<Wakeup> {
        Ok(Wakeup { needs_polling: true, ..Wakeup::default() })
    }

    fn is_busy(&self) -> bool {
        self.cache.is_busy() || !self.is_quiet()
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
