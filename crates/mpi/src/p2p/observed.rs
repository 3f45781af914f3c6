//! What sends and receives tell the observers. While none is on, each of these costs the hook's one branch.

use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Mode, Pace, Peer, RequestId, Status};
use dunlin_observer::{Event, Message, exchange, observe};
use dunlin_runtime::Engine;

use super::Route;

/// Tells of a send of so many `bytes`, and gives its envelope the checker's signature.
pub(super) fn sign(Route { peer, envelope }: Route, bytes: usize) -> Route {
    let envelope @ Envelope { context, tag, signature, .. } =
        Envelope { signature: exchange::next_signature(), ..envelope };
    observe(|| Some(Event::Posted(Message { peer: peer.0, context: context.0, tag, signature, bytes })));
    Route { peer, envelope }
}

/// Starts a send while an observer is on. It is apart so that the inlined send's signature stays a constant, and takes the
/// envelope in pieces so that this stays in registers.
#[cold]
#[inline(never)]
pub(super) fn start_send(
    peer: Peer,
    context: Context,
    (source, tag): (i32, i32),
    buffer: Buffer,
    (mode, pace): (Mode, Pace),
) -> RequestId {
    let route = Route { peer, envelope: Envelope { context, source, tag, signature: 0 } };
    let Route { peer, envelope } = sign(route, buffer.len());
    dunlin_runtime::enter().start_send(peer, envelope, &buffer, mode, pace)
}

/// Tells that a blocking receive has ended.
#[inline(always)]
pub(super) fn received(peer: impl FnOnce() -> Option<Peer>, context: Context, status: Status) {
    observe(
        #[inline(always)]
        move || Some(Event::Received { message: message(peer()?, context, status), request: None }),
    );
}

/// Tells that a request has ended, if it has.
#[inline(always)]
pub(crate) fn completed(engine: &Engine, id: RequestId) {
    #[cold]
    #[inline(never)]
    fn event(engine: &Engine, id: RequestId) -> Option<Event<'static>> {
        let (peer, status) = (engine.peer_of(id)?, engine.peek(id)?);
        // The status of a send has no source.
        Some(match status.source {
            0.. => Event::Received {
                message: message(peer, engine.context_of(id)?, status),
                request: Some(id.to_raw()),
            },
            _ => Event::Completed { peer: peer.0 },
        })
    }
    observe(move || event(engine, id));
}

#[inline(always)]
fn message(peer: Peer, context: Context, Status { tag, signature, len, .. }: Status) -> Message {
    Message { peer: peer.0, context: context.0, tag, signature, bytes: len }
}
