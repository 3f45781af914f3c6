//! Blocking sends and receives.

use dunlin_datatype::Buffer;
use dunlin_engine::{Direct, Envelope, Mode, Pace, Pattern, Peer, RequestId, Status};

use crate::life::node;
use crate::{Blocked, enter, express, progress, wait_for_input};

/// How long a receive watches its sender alone before it is posted, and everything else moves again.
const DIRECT_POLLS: u32 = 256;

#[inline(always)]
pub fn send(peer: Peer, envelope: Envelope, buffer: &Buffer, mode: Mode, why: impl Fn() -> Blocked) {
    let id = enter().start_send(peer, envelope, buffer, mode, Pace::Now);
    if id != RequestId::DONE {
        complete_out_of_line(id, &why);
    }
}

/// `from` is the process of the pattern's source, unless that is a wildcard.
#[inline(always)]
pub fn recv(from: Option<Peer>, pattern: Pattern, buffer: &Buffer, why: impl Fn() -> Blocked) -> Status {
    if express::is_full_poll_due() {
        progress_out_of_line();
    }
    let mut engine = enter();
    let id = 'posted: {
        // A network is best asked for one peer's packets. Shared memory is polled as quickly with a request.
        if let Some(from) = from.filter(|&peer| !engine.transport().shm().is_linked(peer))
            && engine.is_biased()
            && engine.tasks().is_empty()
            && engine.may_receive_directly(&pattern)
        {
            for _ in 0..if node().is_oversubscribed() { 1 } else { DIRECT_POLLS } {
                match engine.receive_directly(from, &pattern, buffer) {
                    Direct::Received(status) => return status,
                    Direct::Nothing => std::hint::spin_loop(),
                    Direct::Posted(id) => {
                        progress::follow_up(&mut engine);
                        break 'posted id;
                    }
                }
            }
        }
        engine.irecv(pattern, buffer)
    };
    drop(engine);
    complete_out_of_line(id, &why)
}

/// Waits for a request, and frees it.
#[inline(always)]
pub fn complete(id: RequestId, why: impl Fn() -> Blocked) -> Status {
    complete_out_of_line(id, &why)
}

#[inline(never)]
fn complete_out_of_line(id: RequestId, why: &dyn Fn() -> Blocked) -> Status {
    wait_for_input(
        why,
        #[inline(always)]
        |engine| engine.take(id),
    )
}

#[cold]
fn progress_out_of_line() {
    express::restart_count();
    progress();
}
