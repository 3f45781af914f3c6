//! The stacks of the program's threads, whatever they are doing.
//!
//! Each thread walks its own stack in a handler for `SIGURG`. That signal is ignored by default, so one that comes after
//! the handler is gone again does no harm.

use std::ffi::{c_int, c_void};
use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicUsize};
use std::sync::mpsc;
use std::time::Duration;

use libc::SIGURG;

use crate::signal::{self, Trace};
use crate::{frames, python};

const MOST_THREADS: usize = 64;
/// How long a thread has to answer, and the interpreter to give up its lock.
const PATIENCE: Duration = Duration::from_secs(1);

/// The thread that is to answer, until it begins to.
static ASKED: AtomicI32 = AtomicI32::new(0);
static HAS_ANSWERED: AtomicBool = AtomicBool::new(false);
static TRACE: Trace = Trace::new();
static PYTHON_THREAD: AtomicUsize = AtomicUsize::new(0);
/// The number of the system call in which the thread sleeps, and the address that it returns to.
static SYSTEM_CALL: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

/// A stack for each thread that takes the signal; none if the program handles it. One thread at a time may call this.
pub fn of_all_threads() -> Vec<Vec<String>> {
    python::interpreter_base();
    if !signal::handle_if_default(SIGURG, on_request, libc::SA_RESTART) {
        return Vec::new();
    }
    let tasks = fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    let threads = tasks.filter_map(|task| task.file_name().to_str()?.parse().ok());
    let samples: Vec<_> =
        threads.filter(|id| takes_signal(*id)).take(MOST_THREADS).filter_map(sample).collect();
    signal::restore_default(SIGURG);
    let mut python = python_lines(samples.iter().map(|(_, thread)| *thread).collect()).into_iter();
    samples.iter().map(|(addresses, _)| frames::lines(addresses, python.next().unwrap_or_default())).collect()
}

/// Dunlin's own threads block every signal.
fn takes_signal(thread: i32) -> bool {
    let status = fs::read_to_string(format!("/proc/self/task/{thread}/status")).unwrap_or_default();
    let blocked =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigBlk:")?.trim(), 16).ok());
    blocked.is_some_and(|blocked| blocked & 1 << (SIGURG - 1) == 0)
}

fn sample(thread: i32) -> Option<(Vec<usize>, Option<python::Thread>)> {
    // The file says "running", or the call's number, its arguments, the stack pointer and the instruction pointer.
    let call = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).unwrap_or_default();
    let number = call.split(' ').next().and_then(|number| number.parse().ok());
    let address = call.trim_end().rsplit_once("0x").and_then(|(_, hex)| usize::from_str_radix(hex, 16).ok());
    let (number, address) = number.zip(address).unwrap_or_default();
    SYSTEM_CALL[0].store(number, SeqCst);
    SYSTEM_CALL[1].store(address, SeqCst);
    HAS_ANSWERED.store(false, SeqCst);
    ASKED.store(thread, SeqCst);
    // SAFETY: `tgkill` takes any numbers, and reaches only a thread of this process.
    unsafe { libc::syscall(libc::SYS_tgkill, std::process::id(), thread, SIGURG) };
    let answers = || signal::poll_for(PATIENCE, || HAS_ANSWERED.load(SeqCst));
    // A thread that has begun to answer gets more time.
    let has_answered = answers() || ASKED.swap(0, SeqCst) == 0 && answers();
    let python = Some(PYTHON_THREAD.load(SeqCst)).filter(|state| *state != 0).map(python::Thread);
    has_answered.then(|| (TRACE.addresses(), python))
}

/// The Python frames of each thread, or none at all if native code keeps the interpreter's lock.
fn python_lines(threads: Vec<Option<python::Thread>>) -> Vec<Vec<String>> {
    let (sender, receiver) = mpsc::channel();
    if threads.iter().any(Option::is_some) {
        let lines = |thread: Option<python::Thread>| thread.map_or_else(Vec::new, python::Thread::all_lines);
        let read = move || _ = sender.send(threads.into_iter().map(lines).collect::<Vec<_>>());
        if dunlin_sys::thread::spawn_unsignalled("dunlin-python", read).is_ok() {
            return receiver.recv_timeout(PATIENCE).unwrap_or_default();
        }
    }
    Vec::new()
}

unsafe extern "C" fn on_request(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
    if ASKED.compare_exchange(rustix::thread::gettid().as_raw_pid(), 0, SeqCst, SeqCst).is_err() {
        return;
    }
    // SAFETY: the kernel passes the context, and restores the thread from it afterwards.
    let context = unsafe { &mut *context.cast::<libc::ucontext_t>() };
    TRACE.fill(Some(signal::registers(context).0));
    PYTHON_THREAD.store(python::Thread::current().map_or(0, |thread| thread.0), SeqCst);
    #[cfg(target_arch = "x86_64")]
    restart_system_call(context);
    HAS_ANSWERED.store(true, SeqCst);
}

/// `SA_RESTART` does not cover sleeps and polls, and a look at the stacks must not cut the program's short.
#[cfg(target_arch = "x86_64")]
fn restart_system_call(context: &mut libc::ucontext_t) {
    const INSTRUCTION_LEN: i64 = 2;
    let [number, address] = SYSTEM_CALL.each_ref().map(|word| word.load(SeqCst) as i64);
    let (saved, result, next) =
        (&mut context.uc_mcontext.gregs, libc::REG_RAX as usize, libc::REG_RIP as usize);
    if saved[next] == address && saved[result] == -i64::from(libc::EINTR) {
        (saved[result], saved[next]) = (number, address - INSTRUCTION_LEN);
    }
}
