//! Blocking sends and receives.

use dunlin_datatype::Buffer;
use dunlin_engine::{Envelope, Mode, Pace, Pattern, Peer, Receipt, RequestId, Status};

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

/// `from` is the process of the pattern's source, unless that is a wildcard. The receive is posted only once it has to
/// be: when its message comes in pieces, or the thread stops spinning and others may poll in its place.
#[inline(always)]
pub fn recv(from: Option<Peer>, pattern: Pattern, buffer: &Buffer, why: impl Fn() -> Blocked) -> Status {
    let mut waiter = Waiter::new(None);
    let id = loop {
        let mut engine = enter();
        if !engine.tasks().is_empty() {
            drop(engine);
            break post_and_poll(pattern, buffer.clone());
        }
        let from = from.unwrap_or(engine.identity().rank);
        match engine.try_recv(from, &pattern, buffer) {
            Receipt::Received(status) => return status,
            Receipt::Posted(id) => {
                progress::follow_up(&mut engine);
                break id;
            }
            Receipt::Other => progress::follow_up(&mut engine),
            Receipt::Nothing => {
                drop(engine);
                helper::stand_down();
                if !waiter.spin() {
                    break post_and_poll(pattern, buffer.clone());
                }
            }
        }
    };
    finish(&mut waiter, id, &why)
}

/// Waits for a request, and frees it.
#[inline(always)]
pub fn complete(id: RequestId, why: impl Fn() -> Blocked) -> Status {
    finish(&mut Waiter::new(None), id, &why)
}

#[inline(never)]
fn finish(waiter: &mut Waiter, id: RequestId, why: &dyn Fn() -> Blocked) -> Status {
    waiter.until(
        why,
        #[inline(always)]
        |engine| engine.take(id),
    )
}

/// Tasks get their turn even if the message is there already.
#[inline(never)]
fn post_and_poll(pattern: Pattern, buffer: Buffer) -> RequestId {
    let mut engine = enter();
    let id = engine.irecv(pattern, &buffer);
    if !engine.tasks().is_empty() {
        progress::progress_with(engine);
    }
    id
}
