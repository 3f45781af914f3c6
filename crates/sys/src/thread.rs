//! Threads: who is running, ordering their stores from outside, and starting one that no signal reaches.

use std::mem::MaybeUninit;
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{Builder, JoinHandle};
use std::{io, ptr};

use rustix::thread::{MembarrierCommand, membarrier};

/// Never more than the living threads that [`spawn_unsignalled`] started.
static OURS: AtomicIsize = AtomicIsize::new(0);

/// A number above 4095 that no other living thread has. Unlike a `thread_local!` in a shared library,
/// it costs no call.
#[inline(always)]
pub fn identity() -> usize {
    let pointer: usize;
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the ABI keeps the thread pointer at offset 0 of the thread's own block.
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        // SAFETY: `pthread_self` has no precondition.
        pointer = unsafe { libc::pthread_self() } as usize;
    }
    pointer
}

/// Prepares [`fence_others`], and tells whether the kernel allows it. With one thread this is quick;
/// with more, the kernel waits some milliseconds.
pub fn enable_fence_others() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Makes every running thread of this process, and no other, execute a full fence.
pub fn fence_others() -> io::Result<()> {
    Ok(membarrier(MembarrierCommand::PrivateExpedited)?)
}

/// Whether the process has threads besides the caller and those of [`spawn_unsignalled`]. In doubt, it has.
pub fn others_run() -> bool {
    let tasks = std::fs::read_dir("/proc/self/task").map(Iterator::count);
    !tasks.is_ok_and(|tasks| tasks as isize <= 1 + OURS.load(SeqCst))
}

/// Leaves out of [`others_run`] one thread that does nothing until the process ends.
pub fn disregard_one() {
    OURS.fetch_add(1, SeqCst);
}

/// Starts a thread with every signal blocked, so that the program's signals reach the program's threads.
pub fn spawn_unsignalled(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread = Builder::new().name(name.into()).spawn(|| {
            crate::sanitizer::enter();
            let _reachable = std::hint::black_box(Box::new(crate::valgrind::thread_storage()));
            body();
            crate::sanitizer::leave();
            OURS.fetch_sub(1, SeqCst);
        });
        OURS.fetch_add(thread.is_ok().into(), SeqCst);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        thread
    }
}
