//! Starting and ending, and what a PE may ask about the job.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};

use dunlin_coll::Members;
use dunlin_engine::{Context, Peer};
use dunlin_runtime::Options;
use parking_lot::Mutex;

use crate::environment::{self, VENDOR, VERSION};
use crate::globals::Image;
use crate::heap::Heap;
use crate::team::{ActiveSets, Team};
use crate::{OrFail, collective, context, exit, symmetric};

const THREAD_SINGLE: i32 = 0;
const THREAD_MULTIPLE: i32 = 3;

/// What lives from the first `shmem_init` to the last `shmem_finalize`.
pub(crate) struct World {
    pub all: Team,
    pub shared: Team,
    pub active_sets: ActiveSets,
    /// The teams that the program has made and not destroyed.
    #[allow(clippy::vec_box, reason = "their addresses are their handles")]
    pub teams: Mutex<Vec<Box<Team>>>,
    pub heap: Mutex<Heap>,
}

static WORLD: AtomicPtr<World> = AtomicPtr::new(ptr::null_mut());
/// How many calls of `shmem_init` await their `shmem_finalize`, and how many worlds there have been.
static COUNTS: Mutex<(usize, u64)> = Mutex::new((0, 0));
static THREAD_LEVEL: AtomicI32 = AtomicI32::new(THREAD_SINGLE);
/// The process that is a PE. Its forked children are not.
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// This PE and the number of PEs; -1 until the first `shmem_init`.
static PLACE: [AtomicI32; 2] = [const { AtomicI32::new(-1) }; 2];

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[inline]
pub(crate) fn world(routine: &str) -> &'static World {
    // SAFETY: the world lives until the last `shmem_finalize`, which no call may overlap. This acquires what
    // `install` released.
    let world = unsafe { WORLD.load(Acquire).as_ref() };
    world.unwrap_or_else(|| fail!(routine, "called before shmem_init or after shmem_finalize"))
}

/// Whether this process is a PE between `shmem_init` and `shmem_finalize`.
pub(crate) fn is_active() -> bool {
    !WORLD.load(Relaxed).is_null() && std::process::id() == PROCESS.load(Relaxed)
}

pub(crate) fn has_threads() -> bool {
    THREAD_LEVEL.load(Relaxed) == THREAD_MULTIPLE
}

pub(crate) fn init() {
    start(THREAD_SINGLE).or_fail("shmem_init");
}

pub(crate) unsafe fn init_thread(requested: i32, provided: *mut i32) -> i32 {
    if let Err(cause) = start(requested) {
        eprintln!("dunlin: shmem_init_thread: {cause}");
        return 1;
    }
    // SAFETY: the caller's pointer.
    unsafe { query_thread(provided) };
    0
}

/// Unlike `shmem_init`, it is not counted.
pub(crate) fn start_pes() {
    if WORLD.load(Relaxed).is_null() {
        init();
    }
}

pub(crate) fn finalize() {
    const ROUTINE: &str = "shmem_finalize";
    let mut counts = COUNTS.lock();
    if counts.0 == 0 {
        return;
    }
    counts.0 -= 1;
    if counts.0 == 0 {
        let world = world(ROUTINE);
        let teams = world.teams.lock();
        teams.iter().map(Box::as_ref).chain([&world.all, &world.shared]).for_each(context::destroy_all);
    }
    collective::quiet(ROUTINE);
    dunlin_runtime::stop(ROUTINE);
    if counts.0 == 0 {
        // SAFETY: `install` leaked the box, and no other call overlaps this one.
        drop(unsafe { Box::from_raw(WORLD.swap(ptr::null_mut(), Relaxed)) });
    }
}

#[inline]
pub(crate) fn my_pe() -> i32 {
    PLACE[0].load(Relaxed)
}

#[inline]
pub(crate) fn n_pes() -> i32 {
    PLACE[1].load(Relaxed)
}

pub(crate) unsafe fn query_thread(provided: *mut i32) {
    // SAFETY: the caller's pointer.
    if let Some(provided) = unsafe { provided.as_mut() } {
        *provided = THREAD_LEVEL.load(Relaxed);
    }
}

pub(crate) unsafe fn query_initialized(initialized: *mut i32) {
    // SAFETY: the caller's pointer.
    unsafe { *initialized = i32::from(!WORLD.load(Relaxed).is_null()) };
}

pub(crate) unsafe fn version(major: *mut i32, minor: *mut i32) {
    // SAFETY: the caller's pointers.
    unsafe { (*major, *minor) = VERSION };
}

pub(crate) unsafe fn name(name: *mut u8) {
    // SAFETY: the caller has room for `SHMEM_MAX_NAME_LEN` bytes, which is far more.
    unsafe {
        name.copy_from(VENDOR.as_ptr(), VENDOR.len());
        *name.add(VENDOR.len()) = 0;
    }
}

fn start(level: i32) -> Result<(), String> {
    if !(THREAD_SINGLE..=THREAD_MULTIPLE).contains(&level) {
        return Err(format!("{level} is not a thread level"));
    }
    let limit = environment::heap_limit()?;
    let mut counts = COUNTS.lock();
    // At any level, a thread that makes no call may write a variable that another waits for.
    let options = Options { abi: "openshmem", threads: true };
    dunlin_runtime::start(options).map_err(|error| error.to_string())?;
    dunlin_runtime::failure::require_all_ranks("OpenSHMEM");
    counts.0 += 1;
    if counts.0 == 1 {
        counts.1 += 1;
        THREAD_LEVEL.store(level, Relaxed);
        PROCESS.store(std::process::id(), Relaxed);
        World::install(counts.1, limit, Some(Image::get()));
    }
    THREAD_LEVEL.fetch_max(level, Relaxed);
    let world = world("shmem_init");
    world.active_sets.agree_on_threads(&world.all, has_threads());

    static FIRST: Once = Once::new();
    FIRST.call_once(|| {
        // SAFETY: the handler is a function of a library that stays loaded.
        unsafe { on_exit(finalize_at_exit, ptr::null_mut()) };
        if my_pe() == 0 {
            environment::greet();
        }
    });
    Ok(())
}

/// Collective, the first time. Makes a world with nothing symmetric but its heap, on a runtime that the caller keeps
/// running. It never ends, so threads that use it while the process exits come to no harm.
pub(crate) fn start_heap() -> Result<&'static World, String> {
    let _counts = COUNTS.lock();
    if WORLD.load(Relaxed).is_null() {
        World::install(0, environment::heap_limit()?, None);
    }
    Ok(world("shmem_init"))
}

impl World {
    /// The variables of `program` become symmetric too.
    fn install(generation: u64, limit: Option<environment::Limit>, program: Option<&Image>) {
        let job = dunlin_runtime::job();
        exit::listen();
        PLACE[0].store(job.rank as i32, Relaxed);
        PLACE[1].store(job.size as i32, Relaxed);
        let neighbours = job.nodes.ranks_of(job.node()).map(Peer);
        let neighbours: Members = neighbours.filter(|&peer| dunlin_rma::can_map(peer)).collect();
        let globals = program.filter(|_| neighbours.len() > 1).and_then(Image::share);

        let context =
            |purpose: u64| Context(job.id).derive([u64::from_le_bytes(*b"openshme"), generation, purpose]);
        let all = Team::new(Members::range(Peer(0), job.size as usize), context(0), 0);
        let heap = Heap::new(&all.coll, context(3), limit, program, globals);
        if environment::debug() {
            let how = if globals.is_some() { "shared memory" } else { "messages" };
            eprintln!("dunlin: PE {}: {}, which others reach by {how}", job.rank, symmetric::describe());
        }
        let world = Self {
            active_sets: ActiveSets::new(&all, context(1)),
            shared: Team::new(neighbours, context(2), 0),
            all,
            teams: Mutex::default(),
            heap: Mutex::new(heap),
        };
        WORLD.store(Box::into_raw(Box::new(world)), Release);
    }
}

/// A program may end without `shmem_finalize`, and its data must then stay until the other PEs are done. After a
/// failure nothing waits: the launcher ends the job.
extern "C" fn finalize_at_exit(status: c_int, _: *mut c_void) {
    if status == 0 && std::process::id() == PROCESS.load(Relaxed) {
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(ptr::null_mut()) };
        while !WORLD.load(Relaxed).is_null() {
            finalize();
        }
    }
}
