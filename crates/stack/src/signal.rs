//! What signal handlers need. Nothing here allocates.

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

const MOST_FRAMES: usize = 128;

pub(crate) type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// Return addresses, which one thread writes and another may read at any time.
pub(crate) struct Trace {
    addresses: [AtomicUsize; MOST_FRAMES],
    len: AtomicUsize,
}

impl Trace {
    pub const fn new() -> Self {
        Self { addresses: [const { AtomicUsize::new(0) }; _], len: AtomicUsize::new(0) }
    }

    /// Walks the calling thread's stack: in a handler, from the instruction that was `interrupted`. What it has found
    /// stays if a damaged stack makes it fault.
    pub fn fill(&self, interrupted: Option<usize>) {
        self.len.store(0, SeqCst);
        // A return address lies just past its instruction.
        interrupted.inspect(|&address| _ = self.push(address.wrapping_add(1)));
        let mut skips_to = interrupted;
        let visit = |frame: &backtrace::Frame| {
            let address = frame.ip().addr();
            if skips_to.is_some() {
                skips_to.take_if(|last| *last == address);
                return true;
            }
            address != 0 && self.push(address)
        };
        // SAFETY: on Linux this is the system's unwinder, which needs no lock of ours.
        unsafe { backtrace::trace_unsynchronized(visit) };
    }

    pub fn addresses(&self) -> Vec<usize> {
        self.addresses[..self.len.load(SeqCst)].iter().map(|address| address.load(SeqCst)).collect()
    }

    /// Tells whether there is room for another.
    fn push(&self, address: usize) -> bool {
        let len = self.len.load(SeqCst);
        self.addresses[len].store(address, SeqCst);
        self.len.store(len + 1, SeqCst);
        len + 1 < MOST_FRAMES
    }
}

/// The instruction pointer and the stack pointer of the interrupted code.
pub(crate) fn registers(context: &libc::ucontext_t) -> (usize, usize) {
    let saved = &context.uc_mcontext;
    #[cfg(target_arch = "x86_64")]
    let pointers =
        (saved.gregs[libc::REG_RIP as usize] as usize, saved.gregs[libc::REG_RSP as usize] as usize);
    #[cfg(target_arch = "aarch64")]
    let pointers = (saved.pc as usize, saved.sp as usize);
    pointers
}

/// Installs `handler` only if the signal has its default action, and tells whether it did.
pub(crate) fn handle_if_default(signal: c_int, handler: Handler, flags: c_int) -> bool {
    // SAFETY: zeroes are a valid `sigaction` with an empty mask, and the handler has the form that `SA_SIGINFO` needs.
    unsafe {
        let (mut old, mut new): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        (new.sa_sigaction, new.sa_flags) = (handler as usize, flags | libc::SA_SIGINFO);
        libc::sigaction(signal, null(), &mut old) == 0
            && old.sa_sigaction == libc::SIG_DFL
            && libc::sigaction(signal, &new, null_mut()) == 0
    }
}

pub(crate) fn restore_default(signal: c_int) {
    // SAFETY: every signal may have its default action.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Sleeps until `is_done` holds or the `limit` has passed, and tells which.
pub(crate) fn poll_for(limit: Duration, is_done: impl Fn() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > limit {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}
