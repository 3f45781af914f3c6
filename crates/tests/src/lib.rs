//! The harness of the end-to-end tests: it installs Dunlin, compiles programs with its wrappers, and runs them
//! under its launcher with a time limit. Whatever goes wrong panics, and so fails the test.
//!
//! ```text
//! mpi("p2p/order.c", 4).set("eager_limit", 64).arg("wildcards").run();
//! mpi("p2p/bad_rank.c", 2).outcome().assert_failed_with("MPI_Send");
//! mpiexec().args(["-n", "2"]).arg(Program::new("abi/hello.c").abi(Abi::Standard).build()).run();
//! ```
//!
//! The tests install into the target folder, each ABI when it is first asked for. `XTASK_PROFILE` chooses the
//! Cargo profile (`dev` unless set); `XTASK_PREFIX` names an existing installation to test instead.

mod guest;
mod hosts;
mod job;
pub mod packages;
mod program;

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Once, OnceLock};

pub use guest::Guest;
pub use hosts::Hosts;
pub use job::{Job, Outcome, Running};
pub use program::Program;
pub use tempfile::TempDir;
pub use xtask::install::Abi;
pub use xtask::root;

/// A job that runs the program `source`, a path under `crates/tests/c`, on `ranks` ranks.
pub fn mpi(source: &str, ranks: usize) -> Job {
    Program::new(source).on(ranks)
}

/// As [`mpi`], for an OpenSHMEM program.
pub fn shmem(source: &str, ranks: usize) -> Job {
    Program::new(source).wrapper("oshcc").on(ranks)
}

/// The installed launcher, with no arguments yet.
pub fn mpiexec() -> Job {
    tool("mpiexec")
}

/// A command from the installation's `bin`.
pub fn tool(name: &str) -> Job {
    Job::new(prefix().join("bin").join(name))
}

/// The installation under test, with the MPICH ABI at least.
pub fn prefix() -> &'static Path {
    prefix_with(Abi::Mpich)
}

/// The installation under test, with `abi` at least.
pub fn prefix_with(abi: Abi) -> &'static Path {
    static GIVEN: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("XTASK_PREFIX").map(Into::into));
    static INSTALLED: [OnceLock<Result<PathBuf, String>>; Abi::ALL.len()] = [const { OnceLock::new() }; _];
    if let Some(prefix) = &*GIVEN {
        return prefix;
    }
    let installed = INSTALLED[abi as usize]
        .get_or_init(|| xtask::install::in_target(&profile(), &[abi]).map_err(|error| format!("{error:#}")));
    installed.as_deref().unwrap_or_else(|error| panic!("cannot install Dunlin: {error}"))
}

/// As [`prefix_with`], with the Fortran libraries of `abi` too. Many prebuilt C libraries need them.
pub fn prefix_with_fortran(abi: Abi) -> &'static Path {
    static INSTALLED: [Once; Abi::ALL.len()] = [const { Once::new() }; _];
    let prefix = prefix_with(abi);
    if std::env::var_os("XTASK_PREFIX").is_none() {
        let install =
            || xtask::install::fortran::install(prefix, &profile(), &[abi]).expect("installing Fortran");
        INSTALLED[abi as usize].call_once(install);
    }
    prefix
}

fn profile() -> String {
    std::env::var("XTASK_PROFILE").unwrap_or_else(|_| "dev".into())
}

/// An empty folder outside the checkout, removed when dropped.
pub fn scratch() -> TempDir {
    TempDir::with_prefix("dunlin-test-").expect("a temporary folder")
}
