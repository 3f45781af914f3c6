//! Blocking sends and receives.

use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Mode, Pace, Pattern, Peer, Receipt, RequestId, Status};

use crate::wait::Waiter;
use crate::{Blocked, enter, helper, progress};

#[inline(always)]
pub fn send(
    peer: Peer,
    envelope: Envelope,
    buffer: &Buffer,
    mode: Mode,
    why: impl Fn() -> Blocked,
) -> Status {
    let id = enter().start_send(peer, envelope, buffer, mode, Pace::Now);
    if id == RequestId::DONE { Status::EMPTY } else { complete(id, why) }
}

/// Receives a message, and returns what `conclude` makes of its status. `from` gives the process of the pattern's source,
/// unless that is a wildcard.
///
/// The receive is posted only once it has to be: when its message comes in pieces, or the thread stops spinning and others
/// may poll in its place.
#[inline(always)]
pub fn recv<R>(
    from: impl Fn() -> Option<Peer>,
    pattern: Pattern,
    buffer: &Buffer,
    why: impl Fn() -> Blocked,
    conclude: impl Fn(Status) -> R,
) -> R {
    let Pattern { context, source, tag } = pattern;
    let mut waiter = Waiter::new(None);
    let mut spins = 0;
    let posted = loop {
        let mut engine = enter();
        if !engine.tasks().is_empty() {
            break None;
        }
        let posted = match engine.try_recv(&pattern, buffer, spins) {
            Receipt::Received(status) => return conclude(status),
            Receipt::Nothing => None,
            Receipt::Other => {
                progress::follow_up(&mut engine);
                continue;
            }
            Receipt::Posted(id) => Some(id),
            Receipt::Unpolled => {
                waiter.return_spins(spins);
                let from = from().unwrap_or(engine.identity().rank);
                engine.poll_for(from, Pattern { context, source, tag }, &buffer.clone())
            }
        };
        if posted.is_some() {
            progress::follow_up(&mut engine);
            break posted;
        }
        drop(engine);
        helper::stand_down();
        if !waiter.spin() {
            break None;
        }
        spins = waiter.take_spins();
    };
    let id = posted.unwrap_or_else(|| post_and_poll(context, source, tag, buffer.clone()));
    conclude(finish(&mut waiter, id, &why))
}

/// Waits for a request, and frees it.
#[inline(always)]
pub fn complete(id: RequestId, why: impl Fn() -> Blocked) -> Status {
    finish(&mut Waiter::new(None), id, &why)
}

#[inline(never)]
fn finish(waiter: &mut Waiter, id: RequestId, why: &dyn Fn() -> Blocked) -> Status {
    waiter.request = Some(id);
    waiter.until(
        why,
        #[inline(always)]
        |engine| engine.take(id),
    )
}

/// Tasks get their turn even if the message is there already.
#[inline(never)]
fn post_and_poll(context: Context, source: i32, tag: i32, buffer: Buffer) -> RequestId {
    let mut engine = enter();
    let id = engine.irecv(Pattern { context, source, tag }, &buffer);
    if !engine.tasks().is_empty() {
        progress::progress_with(engine);
    }
    id
}
