//! Connects the [`Epoch`](super::Epoch) to the rest of the engine: gives it tallies, sends its steps, and acts on its verdicts.

use std::time::Duration;

use super::{Certainty, Purpose, Stance, Step, Tally, Verdict};
use crate::{Engine, Notice, Peer, Transport, wire};

impl<T: Transport> Engine<T> {
    /// Asks for an epoch. Triggers that come before it has ended all make the same one.
    pub fn trigger(&mut self, purpose: Purpose) {
        self.epoch.trigger(purpose, self.epoch.last_drain);
        self.follow_epoch();
    }

    /// Sends again after [`Notice::Drained`].
    pub fn resume(&mut self) {
        self.epoch.resume();
        self.follow_epoch();
    }

    /// Whether this rank has passed on all that an epoch needs of it.
    pub fn has_relayed(&self) -> bool {
        self.epoch.outgoing.is_empty()
    }

    /// Whether an epoch holds back this rank's packets.
    pub fn is_paused(&self) -> bool {
        self.epoch.is_paused
    }

    /// The lowest of the job's ranks that are not [excluded](Self::exclude), and how many those are.
    pub fn remaining_ranks(&self) -> (Peer, u32) {
        (self.epoch.tree.root(), self.epoch.tree.len())
    }

    /// The drains that have ended, and the packets that this rank has sent for epochs of any purpose.
    pub fn epochs(&self) -> (u64, u64) {
        (self.epoch.drains, self.epoch.packets)
    }

    /// Tells the time, on any steady clock, and whether the rank has long been blocked. It must have checked
    /// what it waits for since the last tick.
    pub fn tick(&mut self, now: Duration, stance: Option<Stance>) {
        self.epoch.handle_time(now);
        if let Some(stance) = stance {
            let may_report = self.epoch.handle_blocked();
            if self.offload.is_some() && !self.epoch.is_paused {
                self.sweep_until_next_receive();
            }
            // Parked work moves without any other rank's help.
            if may_report && !self.endpoints.has_pending_work {
                self.report_to_epoch(stance);
            }
        }
        self.follow_epoch();
    }

    pub(crate) fn handle_epoch(&mut self, step: Step) -> Option<()> {
        self.epoch.handle_step(step)?;
        self.follow_epoch();
        Some(())
    }

    pub(crate) fn advance_epoch(&mut self) {
        if self.epoch.is_quiet() {
            return;
        }
        if self.epoch.wave.purpose.is_some() {
            self.report_to_epoch(Stance { generation: 0, certainty: Certainty::None });
            self.follow_epoch();
        }
        while let Some((peer, step)) = self.epoch.outgoing.front()
            && self
                .endpoints
                .send_uncounted(*peer, wire::word(wire::EPOCH, 0), bytemuck::bytes_of(step))
                .is_ok()
        {
            self.epoch.outgoing.pop_front();
            self.epoch.packets += 1;
        }
    }

    /// Brings the engine up to date with whatever the epoch has just been told.
    pub(crate) fn follow_epoch(&mut self) {
        self.endpoints.set_paused(self.epoch.is_paused);
        self.endpoints.has_pending_work |= !self.epoch.is_quiet();
        while let Some(verdict) = self.epoch.verdicts.pop_front() {
            match verdict {
                Verdict::Emptied => self.recycle_context_ids(),
                Verdict::Suspended => self.notices.push_back(Notice::Drained),
                Verdict::Stalled(certainty) => self.notices.push_back(Notice::Stalled(certainty)),
                Verdict::RaiseBudget => {
                    self.raise_budget(0);
                    self.notices.push_back(Notice::BudgetRaised);
                }
            }
        }
    }

    fn report_to_epoch(&mut self, stance: Stance) {
        if !self.epoch.awaits_own_tally()
            || self.rendezvous.has_transfers_under_way()
            || self.actives.has_transfers_under_way()
        {
            return;
        }
        let (sent, received) = self.endpoints.traffic(|peer| self.epoch.tree.contains(peer));
        self.epoch.report(&Tally {
            sent,
            received,
            generations: stance.generation + self.activity(),
            holding: self.flow.holds_any().into(),
            unproven: (stance.certainty < Certainty::Proven).into(),
            unlikely: (stance.certainty < Certainty::Likely).into(),
        });
    }
}
