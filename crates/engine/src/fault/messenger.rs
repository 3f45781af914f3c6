//! Revocations and agreements on the wire. They are active messages, and so pass on subcontexts that are closed.

use hashbrown::HashMap;

use super::agreement::{Ballot, Decision, Step};
use super::scope::Scope;
use crate::{Active, Context, Engine, Link, Notice, Peer, Transport};

/// The first word of a packet is the context. The second has the agreement's number above a byte with one of these.
const REVOKE: u64 = 0;
const VOTE: u64 = 1;
const DECIDE: u64 = 2;
/// A piece of a ballot that the next packet goes on with.
const PIECE: u64 = 3;

#[derive(Default)]
pub(super) struct Messenger {
    /// The pieces so far of each peer's next ballot.
    pieces: HashMap<Peer, Vec<u8>>,
    /// What has come for communicators that this process has yet to make. `None` is a revocation.
    early: HashMap<Context, Vec<(Peer, Option<Step>)>>,
}

impl<T: Transport> Engine<T> {
    pub(crate) const FAULT_HANDLER: u8 = 14;

    /// Closes all subcontexts of a communicator, here at once and in time on every member that survives.
    pub fn revoke(&mut self, context: Context) {
        let is_tolerant = self.faults.is_tolerant;
        // Otherwise a member that has freed the communicator has forgotten it, and would pass nothing on.
        self.revoke_and_tell(
            context,
            |scope| if is_tolerant { scope.relays() } else { scope.others().collect() },
        );
    }

    /// Starts the communicator's next agreement, and returns its number.
    pub fn start_agreement(&mut self, context: Context, flag: u32) -> u64 {
        let scope = self.scope(context);
        let mut flags = [u32::MAX; 2];
        let is_in_second_group = scope.roll.rank >= scope.roll.sources.end;
        flags[usize::from(is_in_second_group)] = flag;
        let acknowledged = scope.acknowledged().to_vec();
        let number = scope.agreement.start(flags, &acknowledged);
        self.advance_agreement(context);
        number
    }

    /// The decision of an agreement, once, when there is one. The failures that it names count as declared.
    pub fn take_decision(&mut self, context: Context, number: u64) -> Option<Decision> {
        let scope = self.scope(context);
        let Ballot { flags, failed, acknowledged } = scope.agreement.decisions.remove(&number)?;
        let decision = Decision {
            context: context
                .derive([u64::MAX, number].into_iter().chain(failed.iter().map(|&place| place.into()))),
            flag: flags[usize::from(scope.roll.sources.start > 0)],
            failed: failed.iter().map(|&place| place as usize).collect(),
            unacknowledged: failed.difference(&acknowledged).next().map(|&place| scope.peer(place)),
        };
        let peers: Vec<_> = failed.iter().map(|&place| scope.peer(place)).collect();
        peers.into_iter().for_each(|peer| self.declare_failed(peer));
        self.advance_agreement(context);
        Some(decision)
    }

    /// The peers whose polls an agreement of this process's needs.
    pub(crate) fn awaited_voters(&self) -> impl Iterator<Item = Peer> {
        self.faults.scopes.values().flat_map(|scope| scope.agreement.awaited().map(|place| scope.peer(place)))
    }

    pub(crate) fn handle_fault_packet(
        &mut self,
        Active { peer, words: [context, word], payload }: Active<'_>,
    ) {
        let (context, number, kind) = (Context(context), word >> 8, word & 0xff);
        if kind == REVOKE {
            return self.deliver(context, peer, None);
        }
        let mut bytes = self.faults.messenger.pieces.remove(&peer).unwrap_or_default();
        bytes.extend(payload);
        if kind == PIECE {
            return drop(self.faults.messenger.pieces.insert(peer, bytes));
        }
        let words: Vec<u32> =
            bytes.chunks_exact(size_of::<u32>()).map(bytemuck::pod_read_unaligned).collect();
        let step = if kind == VOTE { Step::Vote } else { Step::Decide };
        match Ballot::decode(&words) {
            Some(ballot) => self.deliver(context, peer, Some(step(number, ballot))),
            None => {
                self.handle_failure(Some(peer), format!("process {} sent a broken ballot", peer.0).into())
            }
        }
    }

    pub(super) fn deliver_early(&mut self, context: Context) {
        for (peer, step) in self.faults.messenger.early.remove(&context).unwrap_or_default() {
            self.deliver(context, peer, step);
        }
    }

    /// Follows the end of a member, which may have been this one's successor.
    pub(super) fn repair_revocation(&mut self, context: Context) {
        let revoked = self.faults.scopes.get(&context).filter(|scope| scope.is_revoked());
        revoked
            .and_then(|scope| scope.successor())
            .into_iter()
            .for_each(|peer| self.send_revocation(peer, context));
    }

    pub(super) fn advance_agreement(&mut self, context: Context) {
        let Some(scope) = self.faults.scopes.get_mut(&context) else { return };
        scope.agreement.advance();
        let (outgoing, everyone) =
            (std::mem::take(&mut scope.agreement.outgoing), scope.roll.everyone.clone());
        if scope.agreement.is_over() {
            self.remove_scope(context);
        }
        for (place, step) in outgoing {
            self.send_step(everyone.peer(place as usize), context, &step);
        }
    }

    fn deliver(&mut self, context: Context, peer: Peer, step: Option<Step>) {
        match (self.faults.scopes.get_mut(&context), step) {
            // Only a member that has voted is sent a decision, so this communicator is over.
            (None, Some(Step::Decide(..))) => {}
            (None, step) => self.faults.messenger.early.entry(context).or_default().push((peer, step)),
            (Some(_), None) if self.faults.is_tolerant => self.revoke(context),
            (Some(_), None) => self.revoke_and_tell(context, |_| Vec::new()),
            (Some(scope), Some(step)) => {
                if let Some(sender) = scope.roll.everyone.rank_of(peer) {
                    scope.agreement.handle(sender as u32, step);
                    self.advance_agreement(context);
                }
            }
        }
    }

    fn revoke_and_tell(&mut self, context: Context, whom: impl FnOnce(&Scope) -> Vec<Peer>) {
        let scope = self.scope(context);
        if scope.revoke() {
            whom(scope).into_iter().for_each(|peer| self.send_revocation(peer, context));
            self.apply_faults();
        }
    }

    fn send_revocation(&mut self, peer: Peer, context: Context) {
        self.post_active(peer, Self::FAULT_HANDLER, [context.0, REVOKE], &[]);
        self.notices.push_back(Notice::Summon(peer));
    }

    fn send_step(&mut self, peer: Peer, context: Context, step: &Step) {
        let (Step::Vote(number, ballot) | Step::Decide(number, ballot)) = step;
        let (words, last) = (ballot.encode(), if matches!(step, Step::Vote(..)) { VOTE } else { DECIDE });
        let mut pieces = bytemuck::cast_slice::<_, u8>(&words).chunks(Link::MIN_FRAGMENT).peekable();
        while let Some(piece) = pieces.next() {
            let kind = if pieces.peek().is_some() { PIECE } else { last };
            self.post_active(peer, Self::FAULT_HANDLER, [context.0, number << 8 | kind], piece);
        }
    }
}
