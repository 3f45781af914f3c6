//! The one hook by which the library tells observers what it does, and a shorthand for each event.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::{Communicator, Ledger, call, exchange, trace};

/// A bit for each [`Observer`] that is on.
static ON: AtomicU8 = AtomicU8::new(0);

#[derive(Clone, Copy)]
pub enum Observer {
    Profile = 1,
    Trace = 2,
    /// Calls are described to the checker: for `--check`, or for AddressSanitizer alone.
    Check = 4,
    ThreadSanitizer = 8,
}

/// A point-to-point message of the program's, as one of its ends sees it.
#[derive(Clone, Copy)]
pub struct Message {
    /// The process at the other end.
    pub peer: u32,
    pub context: u64,
    pub tag: i32,
    pub signature: u32,
    pub bytes: usize,
}

/// Something that happens within the call that the thread is in. Peers are numbered as processes.
pub enum Event<'a> {
    /// The call sends a message to `peer`, or accesses its memory.
    Sent { peer: u32, bytes: usize },
    /// The call sends a point-to-point message. It counts as [`Sent`](Self::Sent) too.
    Posted(Message),
    /// The call has just seen a receive complete: its own, or the engine's `request`. It counts as
    /// [`Completed`](Self::Completed) too.
    Received { message: Message, request: Option<u32> },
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

/// Whether any observer is on.
#[inline(always)]
pub fn is_on() -> bool {
    ON.load(Relaxed) != 0
}

impl Observer {
    #[inline(always)]
    pub fn is_on(self) -> bool {
        ON.load(Relaxed) & self as u8 != 0
    }

    pub fn turn_on(self) {
        ON.fetch_or(self as u8, Relaxed);
    }

    /// Tells whether it was on.
    pub(crate) fn turn_off(self) -> bool {
        ON.fetch_and(!(self as u8), Relaxed) & self as u8 != 0
    }
}

/// Tells every observer of an event. While none is on, it costs a load and a branch, and `event` is not called.
#[inline(always)]
pub fn observe<'a>(event: impl FnOnce() -> Option<Event<'a>>) {
    #[inline(never)]
    fn tell(event: &Event<'_>) {
        if Observer::Profile.is_on() {
            call::handle(event);
        }
        if Observer::Trace.is_on() {
            trace::handle(event);
        }
        if Observer::Check.is_on() {
            exchange::handle(event);
        }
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
