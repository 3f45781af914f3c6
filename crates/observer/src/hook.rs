//! The one hook by which the library tells observers what it does, and a shorthand for each event.

use crate::{Communicator, Ledger, call, is_on};

/// Something that happens within the call that the thread is in. Peers are numbered as processes.
pub enum Event<'a> {
    /// The call sends a message to `peer`, or accesses its memory.
    Sent { peer: u32, bytes: usize },
    /// The call has just seen a transfer with `peer` complete, and so was waiting for it.
    Completed { peer: u32 },
    /// The call is a blocking collective of the group that keeps `ledger`, to which this rank gives `bytes`.
    Collective { ledger: &'a Ledger, bytes: usize, describe: &'a dyn Fn() -> Communicator },
    /// The call may be about to receive or copy so many bytes.
    Moving { bytes: usize },
    /// The call has polled once more for what it awaits.
    Polled,
    /// The call is about to give up its CPU, or to take long for another reason.
    Lingering,
}

/// Tells every observer of an event. While none is on, it costs a load and a branch, and `event` is not called.
#[inline(always)]
pub fn observe<'a>(event: impl FnOnce() -> Option<Event<'a>>) {
    #[inline(never)]
    fn tell(event: &Event<'_>) {
        call::handle(event);
    }
    if is_on() {
        std::hint::cold_path();
        event().inspect(tell);
    }
}

#[inline(always)]
pub fn sent(peer: u32, bytes: usize) {
    observe(|| Some(Event::Sent { peer, bytes }));
}

#[inline(always)]
pub fn completed(peer: impl FnOnce() -> Option<u32>) {
    observe(|| Some(Event::Completed { peer: peer()? }));
}

#[inline(always)]
pub fn collective(ledger: &Ledger, bytes: impl FnOnce() -> usize, describe: impl Fn() -> Communicator) {
    observe(|| Some(Event::Collective { ledger, bytes: bytes(), describe: &describe }));
}

#[inline(always)]
pub fn moving(bytes: usize) {
    observe(|| Some(Event::Moving { bytes }));
}

#[inline(always)]
pub fn polled() {
    observe(|| Some(Event::Polled));
}

#[inline(always)]
pub fn lingering() {
    observe(|| Some(Event::Lingering));
}
