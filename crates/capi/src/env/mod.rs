//! Start, end, threads, timers, memory and the ABI queries (MPI 5.0, chapters 9, 11 and 20).

mod memory;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::{LazyLock, Once};
use std::time::Instant;

use dunlin_mpi::{Comm, Info, Result, ThreadLevel, World, ensure, error};

pub use self::memory::{alloc_mem, free_mem};
use crate::handle::Stored;
use crate::{Abi, choices, consts, kind, values};

choices!(ThreadLevel: ThreadLevel {
    THREAD_SINGLE => Single,
    THREAD_FUNNELED => Funneled,
    THREAD_SERIALIZED => Serialized,
    THREAD_MULTIPLE => Multiple,
});

pub fn init<A: Abi>(argc: *mut c_int, argv: *mut *mut *mut c_char) -> Result<()> {
    init_thread::<A>(argc, argv, ThreadLevel::from_environment()?).map(drop)
}

pub fn init_thread<A: Abi>(
    _: *mut c_int,
    _: *mut *mut *mut c_char,
    level: ThreadLevel,
) -> Result<ThreadLevel> {
    prepare::<A>()?;
    let world = dunlin_mpi::init(A::NAME, level)?;
    // `MPI_INFO_ENV` is made again on its next use, since the thread level is now known.
    kind::Info::table().forget_predefined();
    Ok(world.thread_level)
}

/// Installs the panic hook and refuses mixed ABIs. `MPI_Init`, sessions and OpenSHMEM all call it first.
pub fn prepare<A: Abi>() -> Result<()> {
    // The library has its own copy of Rust's runtime, so this hook sees no panic of the program's.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        std::panic::set_hook(Box::new(|panic| {
            dunlin_mpi::abort(consts::ERR_INTERN, &format!("a fault inside Dunlin: {panic}"))
        }));
    });
    let foreign = |path: &String| {
        let file = path.rsplit('/').next().unwrap_or_default();
        values::SONAMES.iter().any(|(abi, soname)| *abi != A::NAME && file.starts_with(soname))
    };
    match loaded_libraries().into_iter().find(foreign) {
        None => Ok(()),
        Some(path) => Err(error!(
            Other,
            "this process mixes two MPI ABIs: the call went to the {} ABI, but {path} is loaded too; \
             ldd shows which library needs it. Build the program for that library's ABI: the wrappers take \
             -openmpi-abi for libmpi.so.40, -mpich-abi for libmpi.so.12 and -mpi-abi for libmpi_abi.so.1",
            A::NAME
        )),
    }
}

pub fn finalize() -> Result<()> {
    dunlin_mpi::finalize()?;
    kind::Comm::table().forget_predefined();
    Ok(())
}

pub fn initialized() -> Result<bool> {
    Ok(dunlin_mpi::is_initialized())
}

pub fn finalized() -> Result<bool> {
    Ok(dunlin_mpi::is_finalized())
}

/// The whole job ends, whatever the communicator, and even if there is none yet.
pub fn abort(comm: impl FnOnce() -> Result<&'static Comm>, code: i32) -> Result<()> {
    comm().inspect(|comm| comm.abort_if_alone(code)).ok();
    dunlin_mpi::abort(code, &format!("MPI_Abort was called with error code {code}"))
}

pub fn query_thread() -> Result<ThreadLevel> {
    Ok(World::get()?.thread_level)
}

pub fn is_thread_main() -> Result<bool> {
    Ok(World::get()?.is_main_thread())
}

pub fn get_version() -> Result<(i32, i32)> {
    Ok((consts::VERSION, consts::SUBVERSION))
}

pub fn get_library_version<A: Abi>() -> Result<String> {
    Ok(format!("Dunlin {} (MPI 5.0, {} ABI)", env!("CARGO_PKG_VERSION"), A::NAME))
}

pub fn get_processor_name() -> Result<&'static str> {
    Ok(dunlin_sys::host_name())
}

pub fn get_hw_resource_info() -> Result<Info> {
    Ok(dunlin_mpi::comm::hardware_info())
}

/// Seconds since the first call, so that a `double` keeps every nanosecond for months.
#[inline]
pub fn wtime() -> f64 {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    ORIGIN.elapsed().as_secs_f64()
}

pub fn wtick() -> f64 {
    let tick = rustix::time::clock_getres(rustix::time::ClockId::Monotonic);
    tick.tv_sec as f64 + tick.tv_nsec as f64 * 1e-9
}

/// The call is there for profilers to intercept.
pub fn pcontrol(_level: i32) -> Result<()> {
    Ok(())
}

pub fn abi_get_version<A: Abi>() -> Result<(i32, i32)> {
    Ok(if A::IS_STANDARD { (consts::ABI_VERSION, consts::ABI_SUBVERSION) } else { (-1, -1) })
}

pub fn abi_get_info() -> Result<Info> {
    Ok(["aint", "count", "offset"]
        .map(|of| (format!("mpi_{of}_size"), size_of::<i64>()))
        .into_iter()
        .collect())
}

/// The Fortran datatypes are fixed: they are gfortran's defaults.
pub fn abi_get_fortran_info() -> Result<Info> {
    let sizes = [("logical", 4), ("integer", 4), ("real", 4), ("double_precision", 8)];
    let mut info: Info = sizes.map(|(of, size)| (format!("mpi_{of}_size"), size)).into_iter().collect();
    let optional = "logical1 logical2 logical4 logical8 logical16 integer1 integer2 integer4 integer8 integer16 \
        real2 real4 real8 real16 complex4 complex8 complex16 complex32 double_complex";
    info.extend(optional.split(' ').map(|name| (format!("mpi_{name}_supported"), true)));
    Ok(info)
}

pub fn abi_set_fortran_info(_: Info) -> Result<()> {
    Err(error!(Abi, "the Fortran types are set already: they are gfortran's defaults"))
}

pub unsafe fn abi_get_fortran_booleans(size: usize, yes: *mut u8, no: *mut u8) -> Result<bool> {
    ensure!(size.is_power_of_two() && size <= 16, Arg, "logical_size is {size}: no LOGICAL has that size");
    for (name, place, value) in [("logical_true", yes, 1_u128), ("logical_false", no, 0)] {
        ensure!(!place.is_null(), Arg, "{name} is a null pointer");
        // SAFETY: the C caller gave room for a LOGICAL of this size.
        unsafe { place.copy_from(value.to_le_bytes().as_ptr(), size) };
    }
    Ok(true)
}

pub fn abi_set_fortran_booleans(_size: usize, _yes: *mut u8, _no: *mut u8) -> Result<()> {
    Err(error!(Abi, "the Fortran truth values are set already: they are 1 and 0"))
}

/// The paths of the shared objects in this process.
fn loaded_libraries() -> Vec<String> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes a description with a name, and the list that it was given below.
        let (path, paths) =
            unsafe { (CStr::from_ptr((*object).dlpi_name), &mut *paths.cast::<Vec<String>>()) };
        paths.push(path.to_string_lossy().into_owned());
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `note` takes the last argument for what it is.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}
