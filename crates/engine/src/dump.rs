//! A snapshot of the engine's queues, for people and tools.

use std::collections::BTreeSet;

use dunlin_report::{Entry, Queues};

use crate::matching::{Body, charge};
use crate::request::{Phase, Request, Role};
use crate::{Engine, Envelope, Mode, Peer, Subcontext, Transport};

impl<T: Transport> Engine<T> {
    pub fn dump(&self) -> Queues {
        let mut queues = Queues { budget: self.flow.budget(), ..Queues::default() };
        for (_, request) in self.requests.iter().filter(|(_, request)| !request.is_done()) {
            let Request { peer, len, role, .. } = *request;
            let (queue, peer, bytes) = match (role, request.phase) {
                (Role::Receive, Phase::Waiting | Phase::Interrupted) => {
                    (&mut queues.posted, None, request.buffer.len())
                }
                (Role::Receive, _) => (&mut queues.receiving, Some(peer), len),
                (Role::Send(_), Phase::Waiting | Phase::Streaming) => (&mut queues.parked, Some(peer), len),
                (Role::Send(_), _) => (&mut queues.sending, Some(peer), len),
                (Role::Unexpected, _) => continue,
            };
            let synchronous = role == Role::Send(Mode::Synchronous);
            let is_short = |peer| bytes <= self.endpoints[peer].link.eager_limit;
            let held = role == Role::Send(Mode::Standard)
                && request.phase == Phase::Moving
                && peer.is_some_and(is_short);
            queue.add(Entry { synchronous, held, ..entry(&request.envelope(), peer, bytes) });
        }
        for (_, message) in self.unexpected.iter() {
            queues.unexpected.add(entry(&message.envelope(), Some(message.peer), message.len));
            if !matches!(message.body, Body::Kept { .. }) {
                queues.unexpected_bytes += charge(message.len);
            }
        }
        queues
    }

    /// The program's messages that no receive has matched, with their signatures, and how many of its requests it has neither taken nor freed.
    pub fn leftovers(&self) -> (Vec<(Entry, u32)>, usize) {
        let messages = self
            .unexpected
            .iter()
            .map(|(_, it)| (entry(&it.envelope(), Some(it.peer), it.len), it.envelope().signature));
        let live = self.requests.iter().filter(|(id, _)| *id != crate::RequestId::DONE && self.is_live(*id));
        let requests = live.filter(|(_, request)| entry(&request.envelope(), None, 0).point_to_point);
        (messages.filter(|(message, _)| message.point_to_point).collect(), requests.count())
    }

    /// The peers whose polls would move something of this rank's: a message that is under way, parked packets, or an agreement.
    pub fn awaited_peers(&self) -> BTreeSet<Peer> {
        let under_way = self.requests.iter().filter(|(_, request)| request.is_under_way());
        let parked = self.endpoints.backlog().iter().copied();
        under_way.map(|(_, request)| request.peer).chain(parked).chain(self.awaited_voters()).collect()
    }

    /// How many receives are posted, messages unexpected, and requests in use.
    pub fn queue_lengths(&self) -> (usize, usize, usize) {
        (self.requests.count_posted(), self.unexpected.len(), self.requests.iter().count())
    }
}

fn entry(envelope: &Envelope, peer: Option<Peer>, bytes: usize) -> Entry {
    let Envelope { context, source, tag, .. } = *envelope;
    let (point_to_point, peer) = (context == context.sub(Subcontext::User), peer.map(|peer| peer.0));
    Entry { context: context.0, point_to_point, peer, source, tag, bytes, ..Entry::default() }
}
