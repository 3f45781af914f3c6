//! The budget for unexpected data.
//!
//! Half of a rank's budget is split evenly among the job's ranks, as credit that each has from the start.
//! The other half goes to senders that run out, and is reclaimed from idle ones when it runs short. A sender
//! spends credit on every message that it sends unasked, and gets it back once the message is received: on the next
//! ordered packet that goes its way, or in a packet of its own once half of its grant is waiting.
//!
//! Without credit it sends only the envelope; the receiver *adopts* such a held message, fetching it into
//! storage, as soon as there is room, so a send never waits longer than the budget requires.

use std::collections::{BTreeMap, VecDeque};

use dunlin_transport::Head;

use crate::matching::{Body, Message, charge};
use crate::{Engine, MessageId, Pattern, Peer, Transport, wire};

/// Credit waits for a ride once this fraction of a grant is free, and a grant is kept at so many messages.
const BATCHES: usize = 8;
/// The least that relief adds to a budget.
const LEAST_RAISE: usize = 1 << 20;

pub(crate) struct Flow {
    budget: usize,
    /// What each rank of the job starts with.
    share: usize,
    /// The part of the budget that is granted to nobody.
    free: usize,
    /// Peers with more than they started with, in the order in which they are asked for it back.
    holders: VecDeque<Peer>,
    /// The held messages of each peer that has any, in their order of arrival.
    held: BTreeMap<Peer, BTreeMap<u64, MessageId>>,
}

/// What a receiver keeps about one sender's credit.
#[repr(C)]
pub(crate) struct Account {
    /// Granted, and neither spent, nor the sender's to spend, nor waiting for a ride.
    owed: usize,
    /// The account needs attention once `owed` has reached this.
    due_at: usize,
    /// The credit that the next ordered packet takes along, as the bits above its sequence number.
    riding: u32,
    is_holder: bool,
    granted: usize,
    /// The part of the grant that came out of [`Flow::free`].
    extra: usize,
}

impl Account {
    pub fn new(granted: usize) -> Self {
        Self { owed: 0, due_at: granted / BATCHES, riding: 0, is_holder: false, granted, extra: 0 }
    }

    /// Frees the credit of a received message, and tells whether it is time to return some.
    #[inline(always)]
    pub fn release(&mut self, charge: usize) -> bool {
        self.owed += charge;
        self.owed >= self.due_at
    }

    #[inline(always)]
    pub fn riding(&self) -> u32 {
        self.riding
    }

    #[inline(always)]
    pub fn clear_riding(&mut self) {
        self.riding = 0;
    }

    #[inline]
    pub fn credit_riding_on(head: &Head) -> usize {
        decode(head.words[2] as u32)
    }

    /// Takes back what has found no ride yet.
    fn recall_riding(&mut self) {
        self.owed += decode(std::mem::take(&mut self.riding));
        self.due_at = self.granted / BATCHES;
    }

    /// Returns the credit that must go back in a packet of its own. Unless it `is_urgent`, a little waits for a ride.
    fn pay(&mut self, is_urgent: bool) -> usize {
        if is_urgent || self.owed >= self.granted / 2 {
            return std::mem::take(&mut self.owed);
        }
        self.riding = encode(self.owed);
        self.owed -= decode(self.riding);
        self.due_at = self.due_at.min(self.granted / 2 - decode(self.riding));
        0
    }
}

/// Riding credit is a float of 5 bits of exponent and 3 of mantissa, rounded down. Its smallest value is 256 bytes.
fn encode(amount: usize) -> u32 {
    let Some(exponent) = (amount >> 7).checked_ilog2().filter(|&exponent| exponent > 0) else { return 0 };
    let exponent = exponent.min(31);
    let mantissa = (amount >> (exponent + 4)).min(15) as u32 - 8;
    (exponent << 3 | mantissa) << wire::SEQUENCE_BITS
}

fn decode(word: u32) -> usize {
    match word >> wire::SEQUENCE_BITS {
        0 => 0,
        code => (8 + code as usize % 8) << (code / 8 + 4),
    }
}

impl Flow {
    pub fn new(budget: usize, ranks: u32) -> Self {
        let share = budget / 2 / ranks as usize;
        let free = budget - share * ranks as usize;
        Self { budget, share, free, holders: VecDeque::new(), held: BTreeMap::new() }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn share(&self) -> usize {
        self.share
    }

    #[inline(always)]
    pub fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn hold(&mut self, peer: Peer, serial: u64, message: MessageId) {
        self.held.entry(peer).or_default().insert(serial, message);
    }

    #[inline(never)]
    pub fn unhold(&mut self, peer: Peer, serial: u64) {
        if self.held.get_mut(&peer).is_some_and(|held| held.remove(&serial).is_some() && held.is_empty()) {
            self.held.remove(&peer);
        }
    }

    fn oldest_held(&self, peer: Peer) -> Option<(u64, MessageId)> {
        self.held.get(&peer)?.first_key_value().map(|(&serial, &message)| (serial, message))
    }

    /// Adds up to `wanted` of the free budget to a peer's grant.
    fn grant(&mut self, peer: Peer, account: &mut Account, wanted: usize) {
        let amount = wanted.min(self.free);
        self.free -= amount;
        account.owed += amount;
        account.granted += amount;
        account.extra += amount;
        if amount > 0 && !std::mem::replace(&mut account.is_holder, true) {
            self.holders.push_back(peer);
        }
    }

    /// Frees the credit that a sender has given up. Two reclaims can cross; what goes beyond the extra stays its own.
    fn take_back(&mut self, account: &mut Account, given: usize) {
        let freed = given.min(account.extra);
        account.extra -= freed;
        account.granted -= freed;
        account.owed += given - freed;
        account.due_at = account.due_at.min(account.granted / BATCHES);
        self.free += freed;
    }
}

impl<T: Transport> Engine<T> {
    /// Whether some sender keeps a message only because this rank's budget is used up.
    #[inline(always)]
    pub fn holds_senders(&self) -> bool {
        self.flow.holds_any()
    }

    pub fn held_senders(&self) -> impl Iterator<Item = Peer> {
        self.flow.held.keys().copied()
    }

    pub fn budget(&self) -> usize {
        self.flow.budget
    }

    /// What this rank has most recently asked for and not got: its newest posted receive, and its last fruitless probe.
    pub fn latest_wants(&self) -> impl Iterator<Item = Pattern> {
        let newest = self.requests.posted().next_back().map(|id| self.requests[id].pattern());
        newest.into_iter().chain(self.unexpected.last_miss())
    }

    /// If a sender is held back, doubles the budget, and adds `least` at least.
    pub fn raise_budget(&mut self, least: usize) {
        if self.flow.holds_any() {
            let raise = self.flow.budget.max(least).max(LEAST_RAISE);
            self.flow.budget += raise;
            self.flow.free += raise;
            self.share_among_held();
        }
    }

    /// Attends to an account that has come due by the release of `charge`. A grant that so few messages use up would
    /// need a packet of credit for each, so it grows first.
    #[inline(never)]
    pub(crate) fn return_credit(&mut self, peer: Peer, charge: usize) {
        let account = &mut self.endpoints[peer].account;
        let lacking = (BATCHES * charge).saturating_sub(account.granted);
        // The rest of the free budget is kept for senders that run out.
        if lacking > 0 && self.flow.free >= lacking + self.flow.budget / 4 {
            self.flow.grant(peer, account, lacking);
        }
        self.settle(peer, false);
    }

    /// Answers a sender that lacked `need` bytes of credit: doubles its grant, as far as the budget allows.
    pub(crate) fn feed(&mut self, peer: Peer, need: usize) {
        let wanted = self.endpoints[peer].account.granted.max(BATCHES * need);
        if wanted > self.flow.free {
            self.reclaim_from_one(peer);
        }
        self.flow.grant(peer, &mut self.endpoints[peer].account, wanted);
        self.settle(peer, true);
    }

    pub(crate) fn handle_reclaim(&mut self, peer: Peer, wanted: usize) {
        let credit = &mut self.endpoints[peer].credit;
        let given = wanted.min(*credit);
        *credit -= given;
        self.endpoints.control(peer, wire::word(wire::YIELD, given as u64), &[]);
    }

    pub(crate) fn handle_yield(&mut self, peer: Peer, given: usize) {
        self.flow.take_back(&mut self.endpoints[peer].account, given);
        self.share_among_held();
    }

    /// Spends what `peer` is owed on its held messages, oldest first, and returns any rest as credit.
    fn settle(&mut self, peer: Peer, mut is_urgent: bool) {
        self.endpoints[peer].account.recall_riding();
        while let Some((serial, message)) = self.flow.oldest_held(peer) {
            let Message { len, body: Body::Kept { rts, .. }, .. } = self.unexpected[message] else {
                unreachable!("the sender keeps the data of a held message")
            };
            let account = &mut self.endpoints[peer].account;
            let Some(rest) = account.owed.checked_sub(charge(len)) else { return };
            (account.owed, is_urgent) = (rest, true);
            self.flow.unhold(peer, serial);
            let id = self.start_unexpected_receive(message, false);
            self.rendezvous.fetch(&mut self.endpoints, &mut self.requests, id, rts, None, false);
        }
        let credit = self.endpoints[peer].account.pay(is_urgent);
        if credit > 0 {
            self.endpoints.control(peer, wire::word(wire::CREDIT, credit as u64), &[]);
        }
    }

    /// Asks the next holder for whatever part of its extra credit lies idle.
    fn reclaim_from_one(&mut self, needy: Peer) {
        let Some(holder) = self.flow.holders.pop_front() else { return };
        let account = &mut self.endpoints[holder].account;
        let extra = account.extra;
        account.is_holder = extra > 0;
        if extra > 0 {
            self.flow.holders.push_back(holder);
            if holder != needy && !self.flow.held.contains_key(&holder) {
                self.settle(holder, true);
                self.endpoints.control(holder, wire::word(wire::RECLAIM, extra as u64), &[]);
            }
        }
    }

    fn share_among_held(&mut self) {
        let each = self.flow.free / self.flow.held.len().max(1);
        for peer in self.held_senders().collect::<Vec<_>>() {
            self.flow.grant(peer, &mut self.endpoints[peer].account, each);
            self.settle(peer, true);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{decode, encode};

    #[test]
    fn riding_credit_is_never_more_than_is_owed_and_nearly_all_of_it() {
        for amount in (0..5000).chain((12..46).map(|bits| (1 << bits) + 12345 % (1 << bits))) {
            let riding = decode(encode(amount));
            assert!(riding <= amount, "{amount}");
            assert!(!(256..1 << 39).contains(&amount) || riding >= amount - amount / 8, "{amount}");
        }
    }
}
