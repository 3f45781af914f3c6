//! The flags and payloads of shared memory are reached through this module, so that the tests can watch: the cost
//! model follows each cache line, and the loom model has a module of its own in this one's place.

pub(super) use std::sync::atomic::AtomicU64;

/// What a rank does to shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// Has found the stamp that it waited for.
    Acquire,
    /// Is about to set a stamp.
    Release,
    Read,
    Write,
    /// Is about to say that it has finished this step.
    Finish(u64),
    /// Has found another rank to have finished this step.
    Reclaim(u64),
}

/// Takes an access with its address and length.
#[cfg(test)]
type Observer = fn(Access, usize, usize);

#[cfg(test)]
thread_local!(pub(crate) static OBSERVER: std::cell::Cell<Option<Observer>> = const { None }.into());

/// Does nothing outside the tests.
#[inline(always)]
pub(super) fn observe<T>(access: Access, start: *const T, len: usize) {
    #[cfg(test)]
    OBSERVER.get().inspect(|observer| observer(access, start.addr(), len));
    let _ = (access, start, len);
}
