//! Going on after a process has failed: the engine's part of User Level Failure Mitigation (ULFM).
//!
//! The engine's owner [declares](Engine::declare_failed) each failure, sooner or later, to every process that it
//! concerns, and never declares a living process dead. All else follows locally from that:
//!
//! | on a communicator with a failed member | |
//! |---|---|
//! | a send to it, or a receive from it that no message matches | fails |
//! | a wildcard receive | is interrupted, until the failure is [acknowledged](Engine::acknowledge_failures) |
//! | the subcontexts of collectives | are *closed*: their operations end, and their messages are dropped |
//!
//! Revoking a communicator closes all its subcontexts. Agreements work in any case.

mod agreement;
mod messenger;
mod scope;

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};

pub use self::agreement::Decision;
use self::messenger::Messenger;
use self::scope::Scope;
pub use self::scope::{Health, Interruption, Roll};
use crate::matching::{Body, Message};
use crate::request::Phase;
use crate::{
    Context, Engine, Envelope, Members, MessageId, Outcome, Pattern, Peer, RequestId, Subcontext, Transport,
    wire,
};

#[derive(Default)]
pub(crate) struct Faults {
    /// Whether a process may fail without ending the job.
    pub is_tolerant: bool,
    /// The communicators, by their contexts.
    scopes: HashMap<Context, Scope>,
    failed: HashSet<Peer>,
    messenger: Messenger,
}

impl Faults {
    pub fn new(is_tolerant: bool) -> Self {
        Self { is_tolerant, ..Self::default() }
    }
}

/// A set of contexts that may hold others too. A test takes no more than a shift.
#[derive(Clone, Copy, Default)]
pub(crate) struct Filter(u64);

impl Filter {
    pub const ALL: Self = Self(u64::MAX);

    #[inline(always)]
    pub fn may_hold(self, context: Context) -> bool {
        self.0.wrapping_shr((context.0 >> Context::SUB_BITS) as u32) & 1 != 0
    }

    fn of(contexts: impl Iterator<Item = Context>) -> Self {
        Self(
            contexts
                .fold(0, |bits, context| bits | 1u64.wrapping_shl((context.0 >> Context::SUB_BITS) as u32)),
        )
    }
}

impl<T: Transport> Engine<T> {
    /// Makes a communicator known, before anything is sent or received on it. All its members do.
    pub fn open_scope(&mut self, context: Context, roll: Roll, health: Arc<Health>) {
        let mut scope = Scope::new(roll, health);
        for (peer, has_failed) in self.endpoints.gone() {
            scope.note_gone(peer, has_failed);
        }
        let is_troubled = scope.is_troubled();
        self.faults.scopes.insert(context, scope);
        if is_troubled {
            self.apply_faults();
        }
        self.deliver_early(context);
    }

    /// Has any failure in a communicator close all its subcontexts, as a window needs.
    pub fn make_fragile(&mut self, context: Context) {
        self.scope(context).is_fragile = true;
    }

    /// Gives a communicator up. Where members may fail, it is kept until all have, since they may need this one.
    pub fn close_scope(&mut self, context: Context) {
        if !self.faults.is_tolerant {
            self.remove_scope(context);
        } else if self.faults.scopes.get_mut(&context).is_some_and(|scope| scope.agreement.start_last()) {
            self.advance_agreement(context);
        }
    }

    pub fn has_scope(&self, context: Context) -> bool {
        self.faults.scopes.contains_key(&context)
    }

    /// Takes it as a fact that `peer` has died. Whatever of its packets has not been handled may be lost.
    pub fn declare_failed(&mut self, peer: Peer) {
        if peer == self.identity.rank || !self.faults.failed.insert(peer) {
            return;
        }
        self.fail(peer);
        self.endpoints.transport.forget(peer);
        self.handle_gone(peer, true);
    }

    #[inline]
    pub fn has_failed(&self, peer: Peer) -> bool {
        !self.faults.failed.is_empty() && self.faults.failed.contains(&peer)
    }

    pub fn failed_among(&self, members: &Members) -> Option<Peer> {
        self.faults.failed.iter().copied().find(|&peer| members.rank_of(peer).is_some())
    }

    /// Whether a communicator is revoked or has a failed member.
    pub fn is_troubled(&self, context: Context) -> bool {
        self.is_closed(context.sub(Subcontext::Collective))
    }

    /// Makes contact with a process of another job, so that the transport notices if that dies.
    pub fn watch(&mut self, peer: Peer) {
        self.endpoints.connect(peer);
        self.endpoints.control(peer, wire::word(wire::CREDIT, 0), &[]);
    }

    /// The failed members of a communicator, in the order in which they became known here.
    pub fn failed_in(&mut self, context: Context) -> Vec<Peer> {
        self.scope(context).failed_peers().collect()
    }

    /// Acknowledges the first `count` of those, or as many as there are. Returns how many are acknowledged by now.
    pub fn acknowledge_failures(&mut self, context: Context, count: usize) -> usize {
        let acknowledged = self.scope(context).acknowledge(count);
        self.requests.posted().for_each(|id| self.interrupt(id));
        acknowledged
    }

    /// What keeps a receive with this pattern from waiting for its message, if anything does.
    #[inline(always)]
    pub fn obstacle(&self, pattern: Pattern) -> Option<Outcome> {
        if self.special.may_hold(pattern.context) { self.look_up_obstacle(pattern) } else { None }
    }

    /// Whether any request in `context` may still use its buffer.
    pub fn has_pending_in(&self, context: Context) -> bool {
        self.requests.iter().any(|(id, request)| request.pattern().context == context && self.is_pending(id))
    }

    #[inline(always)]
    pub(crate) fn is_closed(&self, context: Context) -> bool {
        self.special.may_hold(context) && self.look_up_closure(context)
    }

    /// Brings a posted receive up to date with what is known of its communicator.
    #[cold]
    pub(crate) fn interrupt(&mut self, id: RequestId) {
        let obstacle = self.obstacle(self.requests[id].pattern());
        let request = &mut self.requests[id];
        if let Some(Outcome::Failed(peer) | Outcome::FailurePending(peer)) = obstacle {
            request.peer = peer;
        }
        match obstacle {
            None => request.phase = Phase::Waiting,
            Some(Outcome::FailurePending(_)) => request.phase = Phase::Interrupted,
            Some(outcome) => {
                self.requests.unpost(id);
                self.requests
                    .end(id, if outcome == Outcome::Revoked { Phase::Revoked } else { Phase::Failed });
            }
        }
    }

    /// How a send ends that has been withdrawn.
    pub(crate) fn withdrawn(&self, id: RequestId) -> Phase {
        if self.is_closed(self.requests[id].pattern().context) { Phase::Revoked } else { Phase::Cancelled }
    }

    /// Drops an unexpected message of a closed subcontext. One that its sender still waits for is left for that to withdraw.
    #[inline(always)]
    pub(crate) fn drop_if_closed(&mut self, message: MessageId) {
        if self.is_closed(self.unexpected[message].envelope().context) {
            self.drop_message(message);
        }
    }

    /// Follows the end of a process, in good order or not.
    pub(crate) fn handle_gone(&mut self, peer: Peer, has_failed: bool) {
        let scopes = self.faults.scopes.iter_mut();
        let mut concerned: Vec<_> = scopes
            .filter_map(|(context, scope)| scope.note_gone(peer, has_failed).then_some(*context))
            .collect();
        concerned.sort_unstable();
        if has_failed {
            self.apply_faults();
        }
        for context in concerned {
            self.repair_revocation(context);
            self.advance_agreement(context);
        }
    }

    fn scope(&mut self, context: Context) -> &mut Scope {
        self.faults.scopes.get_mut(&context).expect("the communicator has been made known")
    }

    fn remove_scope(&mut self, context: Context) {
        if self.faults.scopes.remove(&context).is_some_and(|scope| scope.is_troubled()) {
            self.update_filters();
        }
    }

    /// Ends what the scopes now rule out.
    fn apply_faults(&mut self) {
        self.update_filters();
        self.requests.posted().for_each(|id| self.interrupt(id));
        let sends = self.requests.iter().filter(|(_, request)| request.is_send() && !request.is_done());
        let stopped = sends.filter(|(_, request)| self.is_closed(request.pattern().context));
        for id in stopped.map(|(id, _)| id).collect::<Vec<_>>() {
            self.cancel_send(id);
        }
        for message in self.unexpected.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            self.drop_if_closed(message);
        }
    }

    fn update_filters(&mut self) {
        let those = |test: fn(&Scope) -> bool| {
            Filter::of(
                self.faults.scopes.iter().filter(|(_, scope)| test(scope)).map(|(context, _)| *context),
            )
        };
        self.special = those(Scope::is_troubled);
        self.endpoints.set_revoked(those(Scope::is_revoked));
    }

    #[cold]
    fn drop_message(&mut self, message: MessageId) {
        let found @ Message { peer, len, waiting, body, .. } = &self.unexpected[message];
        if *waiting != RequestId::DONE || matches!(body, Body::Kept { .. }) {
            return;
        }
        let (peer, len, envelope) = (*peer, *len, found.envelope());
        self.unexpected.dequeue(message);
        let id = self.irecv_claimed(message, &dunlin_datatype::Buffer::EMPTY);
        // The truncation of the runtime's own messages is reported to nobody.
        self.requests[id].describe(peer, &Envelope { context: Context::RUNTIME, ..envelope }, len);
        self.detach(id);
    }

    #[inline(never)]
    fn look_up_obstacle(&self, pattern: Pattern) -> Option<Outcome> {
        self.faults.scopes.get(&pattern.context.sub(Subcontext::User))?.obstacle(pattern)
    }

    #[inline(never)]
    fn look_up_closure(&self, context: Context) -> bool {
        self.faults
            .scopes
            .get(&context.sub(Subcontext::User))
            .is_some_and(|scope| scope.closure(context).is_some())
    }
}
