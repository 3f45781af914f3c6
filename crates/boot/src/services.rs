//! Spawning and the name service for a process that our launcher did not start.
//!
//! On first need such a process starts an agent of its own with no ranks, which serves it as
//! our launcher would, and ends with it and its children.

use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::agent::Agent;
use crate::protocol::{Naming, Question, ROLE, Reply};
use crate::{Error, Launcher, Result, handover};

/// How long another job, which may be stopped, has to answer a lookup.
const TIMEOUT: Duration = Duration::from_secs(2);

static AGENT: Mutex<Option<Arc<Agent>>> = Mutex::new(None);
static SELF_LAUNCHING: AtomicBool = AtomicBool::new(false);

/// Says that this executable holds the launcher, so that none need be installed.
pub fn launch_with_this_program() {
    SELF_LAUNCHING.store(true, Relaxed);
}

pub(crate) fn agent() -> Result<Arc<Agent>> {
    let mut slot = AGENT.lock();
    if let Some(agent) = &*slot {
        return Ok(agent.clone());
    }
    let program = if SELF_LAUNCHING.load(Relaxed) { std::env::current_exe()? } else { installed_launcher() };
    let (ours, theirs) = UnixStream::pair()?;
    let started =
        Command::new(&program).arg(format!("{ROLE}singleton-agent")).stdin(OwnedFd::from(theirs)).spawn();
    started.map_err(|cause| Error::Launcher(format!("cannot start {}: {cause}", program.display())))?;
    Ok(slot.insert(Arc::new(Agent::new(ours))).clone())
}

/// Tells the agent, if there is one, whether to let spawned jobs outlive this process.
pub(crate) fn set_finalized(finalized: bool) {
    if let Some(agent) = &*AGENT.lock() {
        agent.set_finalized(finalized);
    }
}

pub(crate) fn ask_other_jobs(lookup: &Naming) -> Option<String> {
    handover::jobs().ok()?.iter().find_map(|name| {
        match handover::ask(name, Question::Name(lookup.clone()), TIMEOUT) {
            Ok(Reply::Port(port)) => port,
            _ => None,
        }
    })
}

/// The `dunlin` that was installed with this library, or else the one on the path.
fn installed_launcher() -> PathBuf {
    let library = this_library().and_then(|path| path.canonicalize().ok()).unwrap_or_default();
    let mut candidates = library.ancestors().skip(2).take(3).map(|prefix| prefix.join("bin/dunlin"));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| "dunlin".into())
}

fn this_library() -> Option<&'static Path> {
    let mut info = std::mem::MaybeUninit::uninit();
    // SAFETY: on success `dladdr` fills `info`, with a file name that lives as long as this code is loaded.
    let name = unsafe {
        if libc::dladdr(this_library as *const libc::c_void, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    Some(Path::new(OsStr::from_bytes(name.to_bytes())))
}
