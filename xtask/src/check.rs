//! `cargo xtask test`: every check that a change must pass.

use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use xtask::install::{self, Abi};
use xtask::{cargo, glibc, packages, root, run, target};

/// mpi4py is there for its type stubs.
const PYTHON_TOOLS: &[&str] = &["ruff==0.14.0", "mypy==1.18.2", "mpi4py==4.1.2"];

/// Parts of the names of the tests that `--shipped` leaves out: those in the emulated guest, those that build
/// packages of their own, and other people's whole programs.
const NOT_ON_SHIPPED: &[&str] =
    &["guest::", "install::packages::", "programs::full::", "scalapack", "petsc", "hpcc", "h5py", "shmem4py"];

/// Runs the end-to-end tests on what a tarball holds: the release profile, linked against the oldest glibc.
pub fn shipped() -> Result<()> {
    let (prefix, start) = (target().join("prefix/shipped"), Instant::now());
    glibc::install_portable(&prefix, "release", Abi::ALL)?;
    eprintln!("==> the build that ships: made in {:.0?}", start.elapsed());
    run(cargo(&["test", "--package", "dunlin-tests", "--features", "full", "--test", "suite", "--"])
        .args(NOT_ON_SHIPPED.iter().flat_map(|name| ["--skip", name]))
        .env("XTASK_PREFIX", prefix))
}

/// Runs every step, even after one has failed, so that one run shows all that is wrong.
pub fn all(full: bool) -> Result<()> {
    let steps: [(&str, &dyn Fn() -> Result<()>); _] = [
        ("rustfmt", &|| run(&mut cargo(&["fmt", "--all", "--check"]))),
        ("ruff and mypy", &python),
        ("clippy", &clippy),
        ("loom", &loom),
        ("tests", &|| tests(full)),
    ];
    let mut failed = Vec::new();
    for (name, step) in steps {
        eprintln!("==> {name}");
        let start = Instant::now();
        match step() {
            Ok(()) => eprintln!("==> {name}: passed in {:.0?}", start.elapsed()),
            Err(error) => {
                eprintln!("==> {name}: {error:#}");
                failed.push(name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

fn clippy() -> Result<()> {
    run(cargo(&[
        "clippy",
        "--workspace",
        "--all-targets",
        "--features",
        "dunlin-tests/long,dunlin-coll/long,dunlin-transport/full",
    ])
    .args(["--", "--deny", "warnings"]))
}

fn python() -> Result<()> {
    let tools = packages::venv(PYTHON_TOOLS)?.join("bin");
    let tool = |name| {
        let mut command = Command::new(tools.join(name));
        command.current_dir(root());
        command
    };
    run(tool("ruff").args(["check", "--quiet", "--no-cache"]))?;
    run(tool("mypy").arg("--cache-dir").arg(target().join("mypy")))
}

/// `--cfg loom` changes every crate's fingerprint, so this build has a target folder of its own.
fn loom() -> Result<()> {
    run(cargo(&["test", "--package", "dunlin-transport", "--package", "dunlin-runtime", "--lib", "loom"])
        .env("RUSTFLAGS", "--cfg loom")
        .env("CARGO_TARGET_DIR", target().join("loom")))
}

fn tests(full: bool) -> Result<()> {
    // Built here, the libraries take no time from the first test's limit.
    install::in_target("dev", Abi::ALL)?;
    let features: &[_] = if full { &["--features", "dunlin-tests/full,dunlin-transport/full"] } else { &[] };
    run(cargo(&["test", "--workspace", "--no-fail-fast"]).args(features))
}
