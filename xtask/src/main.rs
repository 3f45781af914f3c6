//! Builds, installs, tests and benchmarks Dunlin.

mod check;
mod dist;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::Result;
use xtask::install::{self, Abi};
use xtask::{cargo, glibc, root, run, target};

xflags::xflags! {
    /// Builds, installs, tests and benchmarks Dunlin.
    cmd cargo-xtask {
        /// Builds Dunlin and puts its commands, headers and libraries in a folder, which may be moved later.
        cmd install {
            required --prefix dir: PathBuf
            /// The Cargo profile: release (the default), tune or dev.
            optional --profile name: String
            /// Installs only this ABI: mpich, standard or openmpi.
            repeated --abi name: Abi
            /// Links against glibc 2.28 from conda-forge, and prints the version of glibc that the result needs.
            optional --portable
        }
        /// Builds Dunlin, and solves a heat equation on 4 ranks.
        cmd demo {}
        /// Packs an installation as a tarball in target/dist, and prints its path.
        cmd dist {
            /// The Cargo profile: release (the default), tune or dev.
            optional --profile name: String
        }
        /// Packs an installation as a Debian package in target/dist, and prints its path.
        cmd deb {
            /// The Cargo profile: release (the default), tune or dev.
            optional --profile name: String
        }
        /// Times Dunlin beside other MPI libraries. `cargo xtask bench --help` lists the choices.
        cmd bench {
            repeated choices: OsString
        }
        /// Runs the formatter, the linters and the tests.
        cmd test {
            /// Adds the tests that are slow, or need root or system packages.
            optional --full
            /// Runs only the end-to-end tests, slow ones included, on the build that ships.
            optional --shipped
        }
    }
}

fn main() -> ExitCode {
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    // The harness reads its own flags.
    if arguments.first().is_some_and(|command| command == "bench") {
        arguments.insert(1, "--".into());
    }
    let result = match CargoXtask::from_vec(arguments).unwrap_or_else(|error| error.exit()).subcommand {
        CargoXtaskCmd::Install(Install { prefix, profile, abi, portable }) => {
            let (abis, profile) = (if abi.is_empty() { Abi::ALL } else { &abi }, or_release(&profile));
            match portable {
                true => glibc::install_portable(&prefix, profile, abis).map(|minor| println!("2.{minor}")),
                false => install::install(&prefix, profile, abis),
            }
        }
        CargoXtaskCmd::Demo(Demo) => demo(),
        CargoXtaskCmd::Dist(Dist { profile }) => dist::tarball(or_release(&profile)),
        CargoXtaskCmd::Deb(Deb { profile }) => dist::deb(or_release(&profile)),
        CargoXtaskCmd::Bench(Bench { choices }) => bench(&choices),
        CargoXtaskCmd::Test(Test { shipped: true, .. }) => check::shipped(),
        CargoXtaskCmd::Test(Test { full, .. }) => check::all(full),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn or_release(profile: &Option<String>) -> &str {
    profile.as_deref().unwrap_or("release")
}

fn demo() -> Result<()> {
    let bin = install::in_target("release", &[Abi::Mpich])?.join("bin");
    let heat = target().join("heat");
    let source = root().join("examples/heat.c");
    run(Command::new(bin.join("mpicc")).arg("-O2").arg(source).args(["-lm", "-o"]).arg(&heat))?;
    run(Command::new(bin.join("mpiexec")).args(["-n", "4"]).arg(heat))
}

fn bench(choices: &[OsString]) -> Result<()> {
    let mut harness = Command::new("python3");
    harness.arg(root().join("bench/compare.py")).args(choices);
    if choices.iter().any(|choice| choice == "--help" || choice == "-h") {
        return run(&mut harness);
    }
    let prefix = install::in_target("release", &[Abi::Mpich])?;
    run(&mut cargo(&["build", "--release", "--package", "dunlin", "--example", "sweep"]))?;
    run(harness.arg("--dunlin").arg(prefix).arg("--rust").arg(target().join("release/examples/sweep")))
}
