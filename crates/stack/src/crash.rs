//! The backtrace of a crash.
//!
//! The crashed thread may be inside `malloc`, so its handler only records addresses. A thread that has slept until then
//! reads the debug information and reports, and the signal then takes its default action.

use std::ffi::{c_int, c_void};
use std::fmt;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::signal::{self, Trace};
use crate::{frames, python};

const SIGNALS: [(c_int, &str); 5] =
    [(SIGSEGV, "SIGSEGV"), (SIGBUS, "SIGBUS"), (SIGFPE, "SIGFPE"), (SIGILL, "SIGILL"), (SIGABRT, "SIGABRT")];
/// The size of the stack on which the handler runs. It takes memory only then.
const HANDLER_STACK: usize = 256 << 10;
/// How long the crashed thread has to walk its stack, and the report to be made.
const CAPTURE_LIMIT: Duration = Duration::from_secs(1);
const REPORT_LIMIT: Duration = Duration::from_secs(20);
/// Functions use this much below the stack pointer at most.
const RED_ZONE: usize = 4096;

static WATCHED: OnceLock<Watched> = OnceLock::new();
static CRASH: OnceLock<Crash> = OnceLock::new();
static TRACE: Trace = Trace::new();
/// Set once the crashed thread has recorded all that it can.
static PYTHON: OnceLock<Text> = OnceLock::new();
static IS_REPORTED: AtomicBool = AtomicBool::new(false);

/// The process that has the reporting thread, and the thread that has a stack for the handler.
struct Watched {
    pid: u32,
    thread: usize,
    /// An address in that thread's own stack.
    stack: usize,
}

struct Crash {
    signal: c_int,
    is_overflow: bool,
}

/// Text that needs no allocation.
struct Text {
    bytes: [u8; 2048],
    len: usize,
}

/// Has `report` called with the cause and the stack of the first crash. A signal that has a handler keeps it. Only on
/// the calling thread is a stack overflow caught.
pub fn watch_for_crashes(report: fn(&str, &[String])) {
    let pid = std::process::id();
    let watched = Watched { pid, thread: dunlin_sys::thread::identity(), stack: (&raw const pid).addr() };
    // At the limit on threads, the job does without backtraces.
    if WATCHED.set(watched).is_err()
        || dunlin_sys::thread::spawn_unsignalled("dunlin-crash", move || await_crash(report)).is_err()
    {
        return;
    }
    python::interpreter_base();
    // A fault within the handler enters it again, and waits there for the report of the first.
    let flags = libc::SA_ONSTACK | libc::SA_NODEFER;
    let handled = SIGNALS.map(|(number, _)| signal::handle_if_default(number, on_crash, flags));
    if handled[0] {
        provide_handler_stack();
    }
}

/// Gives a failing process time for its backtrace. Another rank's failure brings `SIGTERM`, and `SIGKILL` still follows.
pub fn defer_termination() {
    // SAFETY: the signal may be ignored.
    unsafe { libc::signal(libc::SIGTERM, libc::SIG_IGN) };
}

/// Gives the calling thread a stack for signal handlers, unless it has one.
fn provide_handler_stack() {
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: zeroes are a valid `stack_t`, and the new mapping is never unmapped or used for anything else.
    unsafe {
        let mut old: libc::stack_t = std::mem::zeroed();
        if libc::sigaltstack(null(), &mut old) == 0
            && old.ss_flags & libc::SS_DISABLE != 0
            && let Ok(start) = mmap_anonymous(null_mut(), HANDLER_STACK, access, flags)
        {
            libc::sigaltstack(
                &libc::stack_t { ss_sp: start, ss_flags: 0, ss_size: HANDLER_STACK },
                null_mut(),
            );
        }
    }
}

unsafe extern "C" fn on_crash(number: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // The child of a `fork` has no reporting thread.
    if let Some(watched) = WATCHED.get().filter(|watched| watched.pid == std::process::id()) {
        // SAFETY: the kernel passes both. A handler that chains to this one may pass null instead.
        let (address, registers) = unsafe {
            let fault = info.as_ref().filter(|info| info.si_code > 0);
            (
                fault.map(|info| info.si_addr().addr()),
                context.cast::<libc::ucontext_t>().as_ref().map(signal::registers),
            )
        };
        let is_in_stack = |(address, (_, pointer)): (usize, (usize, usize))| {
            (pointer.saturating_sub(RED_ZONE)..watched.stack).contains(&address)
        };
        let is_overflow = number == SIGSEGV
            && watched.thread == dunlin_sys::thread::identity()
            && address.zip(registers).is_some_and(is_in_stack);
        if CRASH.set(Crash { signal: number, is_overflow }).is_ok() {
            TRACE.fill(registers.map(|(instruction, _)| instruction));
            let mut text = Text { bytes: [0; _], len: 0 };
            // The frames that find no room are left out.
            let _ = python::Thread::current().map(|thread| thread.write(usize::MAX, &mut text));
            PYTHON.get_or_init(|| text);
        }
        signal::poll_for(REPORT_LIMIT, || IS_REPORTED.load(SeqCst));
    }
    take_default_action(CRASH.get().map_or(number, |crash| crash.signal));
}

fn await_crash(report: fn(&str, &[String])) {
    let crash = CRASH.wait();
    defer_termination();
    leave_inherited_blocks();
    signal::poll_for(CAPTURE_LIMIT, || PYTHON.get().is_some());
    let python =
        PYTHON.get().map(|text| String::from_utf8_lossy(&text.bytes[..text.len])).unwrap_or_default();
    let python = python.split_inclusive('\n').filter_map(|line| Some(line.strip_suffix('\n')?.into()));
    let name =
        SIGNALS.iter().find(|(number, _)| *number == crash.signal).map_or("a signal", |(_, name)| name);
    report(
        if crash.is_overflow { "a stack overflow" } else { name },
        &frames::lines(&TRACE.addresses(), python.collect()),
    );
    IS_REPORTED.store(true, SeqCst);
    // The crashed thread ends the process now, unless it is stuck on a lock of the interpreter or the allocator.
    std::thread::sleep(CAPTURE_LIMIT);
    take_default_action(crash.signal);
}

/// A new thread frees a few blocks of its creator's, and glibc caches them for it. Growing one of those would need the
/// creator's arena, which the crash may have left locked, so this takes all that the cache can hold.
fn leave_inherited_blocks() {
    const BLOCKS_PER_SIZE: usize = 16;
    for size in (24..=1032).step_by(16).flat_map(|size| [size; BLOCKS_PER_SIZE]) {
        std::hint::black_box(Vec::<u8>::with_capacity(size).leak());
    }
}

fn take_default_action(number: c_int) {
    signal::restore_default(number);
    // SAFETY: zeroes are an empty set, and the signal ends the process.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigaddset(&mut set, number);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
        libc::raise(number);
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.get_mut(self.len..self.len + text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}
