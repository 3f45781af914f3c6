//! Starting and ending a job.

use std::ffi::{c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

use dunlin_mpi::{self as mpi, ThreadLevel, ensure, error};
use parking_lot::Mutex;

use crate::{Comm, Error, Result};

/// The status with which Rust programs end after a panic.
const PANICKED: i32 = 101;

static WORLD: OnceLock<Result<Comm>> = OnceLock::new();
/// The text of the latest panic, on any thread.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

/// All the ranks of the job that this process was started in; itself alone, if no launcher started it.
///
/// The first call starts the library, and any thread may call it again.
pub fn world() -> Result<&'static Comm> {
    WORLD.get_or_init(join).as_ref().map_err(Clone::clone)
}

/// As [`world`], but a process that no launcher started becomes the launcher of `ranks` copies of itself.
///
/// Each copy runs `main` from its start, with the same arguments, so call this first.
pub fn launch(ranks: usize) -> Result<&'static Comm> {
    ensure!(ranks > 0, Arg, "a job needs at least one rank");
    if WORLD.get().is_some() || dunlin_boot::is_launched() {
        return world();
    }
    let cause = launcher(ranks, &[])?.args(std::env::args_os().skip(1)).exec();
    Err(error!(Spawn, "cannot start the launcher: {cause}"))
}

/// Prints `message` and a backtrace, and ends every rank. The job's exit status is `code`.
pub fn abort(code: i32, message: &str) -> ! {
    match dunlin_runtime::rank() {
        Some(rank) => dunlin_runtime::abort_with_backtrace(code, &format!("rank {rank}: {message}")),
        None => dunlin_runtime::abort_with_backtrace(code, message),
    }
}

/// A command that runs this executable on `ranks` ranks.
pub(crate) fn launcher(ranks: usize, flags: &[&str]) -> Result<Command> {
    let command = || -> std::io::Result<_> {
        let mut command = dunlin_launcher::mpiexec()?;
        command
            .args(flags)
            .args(["--set", "redirect=false", "-n", &ranks.to_string()])
            .arg(std::env::current_exe()?);
        Ok(command)
    };
    command().map_err(|cause| error!(Spawn, "cannot find this executable: {cause}"))
}

#[cold]
pub(crate) fn abort_for_panic() -> ! {
    let text = PANIC.lock().take().unwrap_or_else(|| "see its output".into());
    end(PANICKED, &format!("panicked: {text}"))
}

/// Passes on an operation's error, unless the operation has left a send behind. A collective does that when its ranks
/// disagree, and the send may read its memory at any time.
#[cold]
pub(crate) fn contain(error: Error) -> Error {
    if dunlin_runtime::enter().has_detached_sends() {
        abort(1, &error.to_string());
    }
    error
}

fn end(code: i32, what: &str) -> ! {
    dunlin_runtime::abort(code, &format!("rank {} {what}", dunlin_runtime::job().rank))
}

fn join() -> Result<Comm> {
    unsafe extern "C" {
        fn on_exit(function: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    let world = mpi::init("rust", ThreadLevel::Multiple)?;
    // A thread that is unwinding may not change the hook.
    if !std::thread::panicking() {
        let previous = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            *PANIC.lock() = panic.payload_as_str().map(String::from);
            previous(panic);
        }));
    }
    // SAFETY: the handler is a plain function, and its argument no pointer.
    let refused =
        unsafe { on_exit(leave, std::ptr::without_provenance_mut(std::process::id() as usize)) } != 0;
    ensure!(!refused, NoMem, "cannot register the handler that ends the job");
    Ok(Comm::new(world.comm.clone()))
}

/// Runs at exit. The engine outlives this, so threads that still use it come to no harm.
extern "C" fn leave(status: c_int, rank_process: *mut c_void) {
    // A forked child is no rank.
    let Some(Ok(world)) = WORLD.get().filter(|_| rank_process.addr() == std::process::id() as usize) else {
        return;
    };
    if status == PANICKED && PANIC.lock().is_some() {
        abort_for_panic();
    } else if status != 0 {
        end(status, &format!("exited with status {status}"));
    } else if let Err(error) = world.in_turn(|_| finish()) {
        end(1, &format!("cannot finish: {error}"));
    }
}

fn finish() -> Result<()> {
    dunlin_shmem::quiet();
    mpi::finalize()
}
