//! Building Dunlin and laying out an installation. Nothing in it names its own place, so it can be moved.

pub mod fortran;
pub mod manual;
mod pkgconfig;
mod prefix;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
pub use dunlin_gen::Abi;

use crate::{VERSION, cargo, lock, output, root, run, target};
use prefix::Prefix;

/// Installs into the target folder, and returns where. Fortran is left to the tests that need it.
pub fn in_target(profile: &str, abis: &[Abi]) -> Result<PathBuf> {
    let prefix = target().join("prefix").join(profile);
    without_fortran(&prefix, profile, abis).map(|()| prefix)
}

/// Builds with the Cargo profile `profile`, and installs the commands and the libraries of `abis`.
pub fn install(prefix: &Path, profile: &str, abis: &[Abi]) -> Result<()> {
    without_fortran(prefix, profile, abis)?;
    manual::install(prefix)?;
    fortran::install(prefix, profile, abis)
}

fn without_fortran(prefix: &Path, profile: &str, abis: &[Abi]) -> Result<()> {
    let prefix = Prefix::open(prefix)?;
    let mut build = cargo(&["build", "--profile", profile, "--package", "dunlin-cli"]);
    run(build.args(abis.iter().flat_map(|abi| ["--package", abi.package()])))?;
    let built = built(profile);
    commands(&prefix, &built.join("dunlin"))?;
    for abi in abis {
        library(&prefix, &built, *abi)?;
    }
    for (name, text) in dunlin_shmem_gen::headers() {
        prefix.write(format!("include/{name}"), &text)?;
    }
    prefix.copy(&root().join("packaging/modulefile"), format!("share/modulefiles/dunlin/{VERSION}"))?;
    for name in ["LICENSE-APACHE", "LICENSE-MIT", "README.md"] {
        prefix.copy(&root().join(name), format!("share/doc/dunlin/{name}"))?;
    }
    let copy = |name| prefix.copy_tree(&root().join(name), &Path::new("share/doc/dunlin").join(name));
    ["docs", "examples"].into_iter().try_for_each(copy)
}

/// Installs `dunlin` under all its names, with the files that it makes itself.
fn commands(prefix: &Prefix, dunlin: &Path) -> Result<()> {
    if prefix.holds(dunlin, "bin/dunlin")? {
        return Ok(());
    }
    let generate = |what: &str| {
        let mut command = Command::new(dunlin);
        command.args(["generate", what]);
        command
    };
    let made = dunlin.with_file_name("generated");
    let _lock = lock(&made)?;
    for (what, folder) in [("redirect", "lib"), ("share", "share")] {
        fs::create_dir_all(made.join(folder))?;
        run(generate(what).arg(made.join(folder)))?;
    }
    prefix.copy_tree(&made, Path::new(""))?;
    for name in output(&mut generate("aliases"))?.split_whitespace() {
        prefix.link(format!("bin/{name}"), "dunlin")?;
    }
    // Last, so that an interrupted installation is not taken for a whole one.
    prefix.copy(dunlin, "bin/dunlin")
}

/// Installs an ABI's library under all its names, and its header.
fn library(prefix: &Prefix, built: &Path, abi: Abi) -> Result<()> {
    shared_library(
        prefix,
        built,
        abi.package(),
        abi.soname(),
        &[abi.other_sonames(), abi.link_names()].concat(),
    )?;
    // `mpi.h` leads to the other headers, so it is needed with any of them.
    for abi in [abi, Abi::Mpich] {
        prefix.write(format!("include/{}", abi.header()), &dunlin_gen::c_header(abi))?;
    }
    prefix.write("include/mpi-ext.h", &dunlin_gen::extension_header())?;
    pkgconfig::files(abi).try_for_each(|(name, text)| prefix.write(format!("lib/pkgconfig/{name}.pc"), &text))
}

/// Installs what `package` built as `soname`, with links to it.
fn shared_library(prefix: &Prefix, built: &Path, package: &str, soname: &str, links: &[&str]) -> Result<()> {
    prefix.copy(&built.join(format!("lib{}.so", package.replace('-', "_"))), format!("lib/{soname}"))?;
    links.iter().try_for_each(|name| prefix.link(format!("lib/{name}"), soname))
}

/// Where Cargo puts what it builds with `profile`.
fn built(profile: &str) -> PathBuf {
    target().join(if profile == "dev" { "debug" } else { profile })
}
