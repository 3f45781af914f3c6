//! Stores into a mapped file whose failure is an error, and not the end of the process.
//!
//! A full disk, or a file that another program truncates, answers such a store with `SIGBUS`. So Dunlin catches that
//! signal for the moment of the stores, and then gives it back.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, PoisonError};

use libc::{SIGBUS, sigaction, siginfo_t};
use rustix::mm::{self, MapFlags, ProtFlags};

use crate::memory::Mapping;

/// Held by the one thread that stores.
static TURN: Mutex<()> = Mutex::new(());
static START: AtomicUsize = AtomicUsize::new(0);
static LEN: AtomicUsize = AtomicUsize::new(0);
static HAS_FAULTED: AtomicBool = AtomicBool::new(false);
static PROGRAMS: Action = Action(UnsafeCell::new(MaybeUninit::zeroed()));

struct Action(UnsafeCell<MaybeUninit<sigaction>>);

// SAFETY: it is written under `TURN` before the handler is installed, and then only read.
unsafe impl Sync for Action {}

/// Runs `store`, and tells whether all that it wrote to `mapping` has reached the file. If not, some of it may have.
pub fn try_store(mapping: Mapping, store: impl FnOnce(*mut u8)) -> bool {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let _catching = Catching::begin(&mapping);
    store(mapping.as_ptr());
    !HAS_FAULTED.swap(false, SeqCst)
}

/// Holds the signals that the thread had blocked.
struct Catching(libc::sigset_t);

impl Catching {
    fn begin(mapping: &Mapping) -> Self {
        START.store(mapping.as_ptr().expose_provenance(), SeqCst);
        LEN.store(mapping.size(), SeqCst);
        // SAFETY: zeros are an empty set and a valid action, and the caller has the turn.
        unsafe {
            let (mut ours, mut bus, mut blocked): (sigaction, _, _) = zeroed();
            (ours.sa_sigaction, ours.sa_flags) = (handler(), libc::SA_SIGINFO | libc::SA_ONSTACK);
            sigaction(SIGBUS, null(), PROGRAMS.0.get().cast());
            sigaction(SIGBUS, &raw const ours, null_mut());
            libc::sigaddset(&raw mut bus, SIGBUS);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &raw const bus, &raw mut blocked);
            Self(blocked)
        }
    }
}

impl Drop for Catching {
    fn drop(&mut self) {
        LEN.store(0, SeqCst);
        // SAFETY: the set and the actions are those that the kernel gave.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const self.0, null_mut());
            let mut replaced: sigaction = zeroed();
            sigaction(SIGBUS, PROGRAMS.0.get().cast(), &raw mut replaced);
            // Another thread may have installed a handler meanwhile.
            if replaced.sa_sigaction != handler() {
                sigaction(SIGBUS, &raw const replaced, null_mut());
            }
        }
    }
}

fn handler() -> usize {
    handle as *const () as usize
}

/// Replaces the mapping with private memory, where the remaining stores do no harm. Any other `SIGBUS` is passed on.
extern "C" fn handle(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let (start, len) = (START.load(SeqCst), LEN.load(SeqCst));
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: the kernel gives the cause, the range is the mapping that `try_store` owns, and a handler may make these calls.
    unsafe {
        let is_fault = (*info).si_code > 0;
        if is_fault
            && (*info).si_addr().addr().wrapping_sub(start) < len
            && mm::mmap_anonymous(start as *mut c_void, len, access, flags).is_ok()
        {
            return HAS_FAULTED.store(true, SeqCst);
        }
        sigaction(signal, PROGRAMS.0.get().cast(), null_mut());
        // A faulting instruction runs again on return and raises the signal anew; a sent signal does not.
        if !is_fault {
            libc::raise(signal);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_store_into_a_truncated_file_fails_and_the_signal_is_given_back() {
        // SAFETY: the call only reads the action.
        let current = || unsafe {
            let mut action: sigaction = zeroed();
            sigaction(SIGBUS, null(), &raw mut action);
            action.sa_sigaction
        };
        let (file, len, before) = (tempfile::tempfile().unwrap(), 1 << 20, current());
        // SAFETY: the mapping is so long.
        let fill = |base: *mut u8| unsafe { base.write_bytes(7, len) };
        for file_len in [len / 2, len] {
            file.set_len(file_len as u64).unwrap();
            assert_eq!(try_store(Mapping::new(&file, 0, len).unwrap(), fill), file_len == len);
        }
        let mut last = [0];
        file.read_exact_at(&mut last, len as u64 - 1).unwrap();
        assert_eq!((last, current()), ([7], before));
    }
}
