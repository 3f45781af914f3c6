//! Starting and stopping.
//!
//! The engine is made once and lasts until the process ends, since sessions and OpenSHMEM may start again
//! after they have stopped.

use std::sync::{Arc, OnceLock};

use dunlin_boot::{Boot, Job};
use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Identity, Mode, Pattern, Peer, Subcontext};
use dunlin_transport::shm::{self, Node};
use parking_lot::Mutex;

use crate::network::Network;
use crate::{
    Blocked, Engine, enter, failure, guests, helper, lock, memory, progress, recv, send, stall, wait,
};

/// The children of each rank in the tree of the last barrier.
const RADIX: u32 = 32;

static BOOT: OnceLock<Boot> = OnceLock::new();
static NODE: OnceLock<Arc<Node>> = OnceLock::new();
/// How the first start ended.
static OPENED: OnceLock<Result<(), Error>> = OnceLock::new();
/// The starts that have not been stopped.
static USERS: Mutex<usize> = Mutex::new(0);

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The interface that the program uses, for the verbose line.
    pub abi: &'static str,
    /// Whether one thread may free another that waits.
    pub threads: bool,
}

/// Why the runtime could not start.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl From<dunlin_boot::Error> for Error {
    fn from(cause: dunlin_boot::Error) -> Self {
        Self(cause.to_string())
    }
}

impl From<shm::Error> for Error {
    fn from(cause: shm::Error) -> Self {
        Self(cause.to_string())
    }
}

/// Starts the runtime, or counts one more user of it.
pub fn start(options: Options) -> Result<(), Error> {
    let mut users = USERS.lock();
    let is_first = OPENED.get().is_none();
    OPENED.get_or_init(|| open(options)).clone()?;
    if *users == 0 && !is_first {
        boot().restarted();
        enter().transport().come_back()?;
    }
    *users += 1;
    if options.threads {
        stall::allow_threads();
    }
    Ok(())
}

/// Undoes a [`start`] together with every other rank of the job. `call` names the caller in reports.
pub fn stop(call: &'static str) {
    let why = || Blocked::new(call, "").among(0..job().size);
    let timeline = dunlin_observer::trace::stop();
    crate::profile::finish(why);
    timeline.into_iter().for_each(|own| crate::timeline::finish(own, why));
    settle(why);
    barrier(why);
    if !has_several_users() {
        crate::diagnosis::note_leftovers(call);
    }
    leave(call);
}

/// Undoes a [`start`] without regard to other ranks, once all that this one has sent has left it.
pub fn leave(call: &'static str) {
    settle(|| Blocked::new(call, ""));
    let mut users = USERS.lock();
    *users -= 1;
    if *users == 0 {
        crate::task::abandon();
        let mut engine =
            wait(|| Blocked::new(call, ""), || Some(enter()).filter(|engine| !engine.is_copying()));
        engine.abandon_requests();
        // Before any poll, which would take a put into the abandoned memory for a fault.
        engine.transport().take_leave();
        drop(engine);
        wait(|| Blocked::new(call, ""), || enter().transport().take_leave().then_some(()));
        boot().finalized();
    }
}

/// Whether there is an engine to enter. It stays after the runtime has stopped.
pub fn has_started() -> bool {
    OPENED.get().is_some_and(Result::is_ok)
}

pub fn is_running() -> bool {
    *USERS.lock() > 0
}

/// Whether more than one of the world model, sessions and OpenSHMEM is running.
pub fn has_several_users() -> bool {
    *USERS.lock() > 1
}

#[inline]
pub fn boot() -> &'static Boot {
    BOOT.get().expect("Dunlin has started")
}

#[inline]
pub fn job() -> &'static Job {
    boot().job()
}

/// This process's rank, once it has joined its job.
pub fn rank() -> Option<u32> {
    BOOT.get().map(|boot| boot.job().rank)
}

/// Ends the whole job, whether or not the runtime has started.
pub fn abort(code: i32, message: &str) -> ! {
    dunlin_sys::sanitizer::leave();
    if let Some(boot) = BOOT.get() {
        boot.abort(code, message);
    }
    if !message.is_empty() {
        eprintln!("dunlin: {message}");
    }
    std::process::exit(dunlin_boot::exit_status(code).into())
}

#[inline(always)]
pub(crate) fn node() -> &'static Arc<Node> {
    NODE.get().expect("Dunlin has started")
}

fn open(options: Options) -> Result<(), Error> {
    let connected = Boot::connect()?;
    let boot = BOOT.get_or_init(|| connected);
    let (job, settings) = (boot.job(), dunlin_params::get());
    let joined = Node::join(boot.node_memory()?, memory::own_place(), guests::places(job), &settings.shm)?;
    let network = Network::open(boot, NODE.get_or_init(|| Arc::new(joined)))?;
    guests::publish_domains();
    if settings.runtime.verbose && job.rank == 0 {
        let (version, transports) = (env!("CARGO_PKG_VERSION"), network.describe());
        eprintln!("dunlin: version {version}, ABI {}, transports {transports}", options.abi);
    }
    let identity = Identity { job: job.id, rank: Peer(job.rank), size: job.size };
    let mut engine = Engine::new(network, identity, &settings.engine);
    stall::prepare(&mut engine);
    failure::prepare(&mut engine)?;
    // SAFETY: `OPENED` runs this function once.
    unsafe { lock::install(engine) };
    crate::profile::start();
    crate::timeline::start();
    crate::diagnosis::start_checks();
    crate::diagnosis::watch_for_crashes();
    helper::start().map_err(|cause| Error(format!("cannot start the helper thread: {cause}")))
}

fn settle(why: impl Fn() -> Blocked) {
    wait(why, || enter().is_settled().then_some(()));
    progress::follow_up(&mut enter());
}

/// The collectives are built on this crate, so it has this one of its own.
fn barrier(why: impl Fn() -> Blocked + Copy) {
    let Job { rank, size, .. } = *job();
    let context = Context::RUNTIME;
    if failure::is_tolerated() {
        return drop(failure::agree(context.sub(Subcontext::User), 0, &why));
    }
    let tell = |to| {
        let envelope = Envelope { context, source: rank as i32, tag: 0, signature: 0 };
        send(Peer(to), envelope, &Buffer::EMPTY, Mode::Standard, why);
    };
    let hear = |from| {
        recv(|| Some(Peer(from)), Pattern { context, source: from as i32, tag: 0 }, &Buffer::EMPTY, why, drop)
    };
    let first = rank.saturating_mul(RADIX).saturating_add(1);
    let children = first..first.saturating_add(RADIX).min(size);
    children.clone().for_each(hear);
    if let Some(parent) = rank.checked_sub(1).map(|rank| rank / RADIX) {
        tell(parent);
        hear(parent);
    }
    children.for_each(tell);
}
