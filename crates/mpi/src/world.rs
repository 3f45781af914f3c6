//! The world model: `MPI_Init`, `MPI_Finalize` and the predefined communicators (MPI 5.0, section 11.2).

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use dunlin_coll::Members;
use dunlin_engine::Peer;
use dunlin_runtime as runtime;

use crate::p2p::SendBuffer;
use crate::{Comm, Errhandler, Group, Result, contexts};

/// Which threads may call the library. Every level is granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ThreadLevel {
    Single,
    Funneled,
    Serialized,
    Multiple,
}

impl ThreadLevel {
    pub const ALL: [Self; 4] = [Self::Single, Self::Funneled, Self::Serialized, Self::Multiple];

    /// The name of the C constant, as info objects hold it.
    pub fn name(self) -> &'static str {
        ["MPI_THREAD_SINGLE", "MPI_THREAD_FUNNELED", "MPI_THREAD_SERIALIZED", "MPI_THREAD_MULTIPLE"]
            [self as usize]
    }

    /// The level of a plain `MPI_Init`: the highest that the variables of other libraries ask for.
    pub fn from_environment() -> Result<Self> {
        const VARIABLES: [&str; 7] = [
            "OMPI_MPI_THREAD_LEVEL",
            "MPIR_CVAR_DEFAULT_THREAD_LEVEL",
            "MPIR_PARAM_DEFAULT_THREAD_LEVEL",
            "MPICH_DEFAULT_THREAD_LEVEL",
            "MVP_DEFAULT_THREAD_LEVEL",
            "MV2_DEFAULT_THREAD_LEVEL",
            "I_MPI_THREAD_LEVEL_DEFAULT",
        ];
        VARIABLES.into_iter().try_fold(Self::Single, |highest, variable| {
            let text = std::env::var(variable).unwrap_or_default();
            let level = Self::parse(&text).ok_or_else(|| {
                error!(
                    Other,
                    "{variable} is {text:?}: give single, funneled, serialized, multiple, or 0 to 3"
                )
            })?;
            Ok(highest.max(level))
        })
    }

    /// Takes a constant's name or its end, in any case, or a number as Open MPI counts them.
    fn parse(text: &str) -> Option<Self> {
        let word = text.trim().to_ascii_uppercase();
        if let Ok(number) = word.parse::<i64>() {
            return Some(*Self::ALL.get(number as usize).unwrap_or(&Self::Multiple));
        }
        let is_meant = |level: &Self| {
            level.name().strip_suffix(&word).is_some_and(|start| start.is_empty() || start.ends_with('_'))
        };
        if word.is_empty() { Some(Self::Single) } else { Self::ALL.into_iter().find(is_meant) }
    }
}

/// The predefined communicators, and the thread level that `MPI_Init` granted.
pub struct World {
    /// `MPI_COMM_WORLD`.
    pub comm: Arc<Comm>,
    /// `MPI_COMM_SELF`.
    pub this: Arc<Comm>,
    pub thread_level: ThreadLevel,
}

static WORLD: OnceLock<World> = OnceLock::new();
static PHASE: AtomicU8 = AtomicU8::new(NEW);
thread_local!(static IS_MAIN_THREAD: Cell<bool> = const { Cell::new(false) });

const NEW: u8 = 0;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;
const FINALIZING: u8 = 3;
const FINALIZED: u8 = 4;

/// Starts the world model, which a process can do once. `abi` names the binding in reports.
pub fn init(abi: &'static str, thread_level: ThreadLevel) -> Result<&'static World> {
    if let Err(phase) = PHASE.compare_exchange(NEW, STARTING, Ordering::AcqRel, Ordering::Acquire) {
        return Err(error!(
            Other,
            "MPI has been {} already",
            if phase == FINALIZED { "finalized" } else { "initialized" }
        ));
    }
    start_runtime(abi, thread_level).inspect_err(|_| PHASE.store(NEW, Ordering::Release))?;
    let handler = Errhandler::initial();
    let predefined = |name, context, group, rank| {
        let comm = Comm::intra(context, group, rank, handler.clone());
        comm.identity().set_name(name);
        comm
    };
    let world = WORLD.get_or_init(|| World {
        comm: predefined("MPI_COMM_WORLD", contexts::world(), Group::new(job_members()), crate::me().index()),
        this: predefined("MPI_COMM_SELF", contexts::fresh(), Group::new(Members::range(crate::me(), 1)), 0),
        thread_level,
    });
    IS_MAIN_THREAD.set(true);
    crate::dynamic::meet_parent(&world.comm)?;
    PHASE.store(RUNNING, Ordering::Release);
    Ok(world)
}

/// Collective over the job.
pub fn finalize() -> Result<()> {
    let world = World::get()?;
    let first = PHASE.compare_exchange(RUNNING, FINALIZING, Ordering::AcqRel, Ordering::Acquire).is_ok();
    ensure!(first, Other, "MPI is being finalized already");
    // Libraries clean up in these callbacks, so MPI must still work (section 11.2.4).
    let deleted = world.this.identity().delete_attrs().and_then(|()| world.comm.identity().delete_attrs());
    deleted.inspect_err(|_| PHASE.store(RUNNING, Ordering::Release))?;
    for comm in Comm::all().iter().filter(|comm| comm.group().session().is_none()) {
        comm.send_buffer().detach("MPI_Finalize");
    }
    SendBuffer::process().detach("MPI_Finalize");
    let written = crate::io::finish_accesses("MPI_Finalize", |file| file.group().session().is_none());
    runtime::stop("MPI_Finalize");
    PHASE.store(FINALIZED, Ordering::Release);
    written
}

/// The size that `MPI_COMM_WORLD` has or, before [`init`], that the launcher has announced.
pub fn world_size() -> u32 {
    if runtime::has_started() { runtime::job().size } else { dunlin_boot::announced_size() }
}

/// Whether [`init`] has succeeded, even if [`finalize`] has too.
#[inline]
pub fn is_initialized() -> bool {
    PHASE.load(Ordering::Acquire) >= RUNNING
}

#[inline]
pub fn is_finalized() -> bool {
    PHASE.load(Ordering::Acquire) == FINALIZED
}

impl World {
    /// The world, between [`init`] and [`finalize`].
    #[inline]
    pub fn get() -> Result<&'static Self> {
        ensure!(!is_finalized(), Other, "MPI has been finalized");
        WORLD.get().ok_or_else(|| error!(Other, "MPI has not been initialized"))
    }

    pub fn is_main_thread(&self) -> bool {
        IS_MAIN_THREAD.get()
    }
}

pub(crate) fn is_predefined(comm: &Comm) -> bool {
    WORLD
        .get()
        .is_some_and(|world| [&world.comm, &world.this].iter().any(|other| other.context() == comm.context()))
}

pub(crate) fn start_runtime(abi: &'static str, level: ThreadLevel) -> Result<()> {
    let options = runtime::Options { abi, threads: level == ThreadLevel::Multiple };
    runtime::set_namer(Comm::name_of, Comm::explain);
    runtime::start(options).map_err(|cause| error!(Other, "{cause}"))
}

/// For calls that take no object, and so cannot tell from their arguments that MPI has started.
pub(crate) fn require_running() -> Result<()> {
    ensure!(runtime::is_running(), Other, "MPI is not initialized, and no session is open");
    Ok(())
}

pub(crate) fn job_members() -> Members {
    Members::range(Peer(0), runtime::job().size as usize)
}
