//! Builds that run on the glibc of today's clusters, whatever they were built on.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::install::{self, Abi};
use crate::{packages, run, target};

/// The minor version of the oldest glibc 2 that is supported, which is RHEL 8's.
pub const OLDEST: u32 = 28;

/// The conda-forge environment that holds that glibc, and a `libgcc_s` that runs on it.
pub fn environment() -> Result<PathBuf> {
    let platform = if env::consts::ARCH == "x86_64" { "64" } else { env::consts::ARCH };
    packages::conda(&[&format!("sysroot_linux-{platform}=2.{OLDEST}"), "libgcc"])
}

/// The root of that glibc's files within its [`environment`].
pub fn sysroot(environment: &Path) -> PathBuf {
    environment.join(format!("{}-conda-linux-gnu/sysroot", env::consts::ARCH))
}

/// Like [`install::install`], but links against the oldest glibc. Where that cannot be fetched, it says so and links
/// against this machine's. Returns the minor version of the glibc that the result needs.
pub fn install_portable(prefix: &Path, profile: &str, abis: &[Abi]) -> Result<u32> {
    let environment = match environment() {
        Ok(environment) => environment,
        Err(error) => {
            install::install(prefix, profile, abis)?;
            let minor = needed(prefix)?.max(OLDEST);
            eprintln!(
                "xtask: this build needs glibc 2.{minor}, as 2.{OLDEST} could not be fetched: {error:#}"
            );
            return Ok(minor);
        }
    };
    let sysroot = sysroot(&environment);
    let (sysroot, libgcc) = (sysroot.display(), environment.join("lib"));
    // The compiler looks for its start files and libraries beside itself before it looks in a sysroot.
    let arguments = [
        format!("--sysroot={sysroot}"),
        format!("-B{sysroot}/usr/lib64"),
        format!("-L{sysroot}/usr/lib64"),
        format!("-L{}", libgcc.display()),
    ];
    let own = env::var("RUSTFLAGS").unwrap_or_default();
    let flags = own.split_whitespace().map(String::from);
    let flags: Vec<_> = flags.chain(arguments.map(|argument| format!("-Clink-arg={argument}"))).collect();
    // The flags change every crate's fingerprint, so this build has a target folder of its own.
    run(Command::new(env::current_exe()?)
        .args(["install", "--profile", profile, "--prefix"])
        .arg(prefix)
        .args(abis.iter().flat_map(|abi| ["--abi", abi.name()]))
        .env("CARGO_TARGET_DIR", target().join("portable"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f")))?;
    let minor = needed(prefix)?;
    ensure!(minor <= OLDEST, "the build needs glibc 2.{minor}, although it was linked against 2.{OLDEST}");
    Ok(OLDEST)
}

/// The minor version of the newest glibc that an installation's commands and libraries name.
fn needed(prefix: &Path) -> Result<u32> {
    let mut files = vec![prefix.join("bin/dunlin")];
    for entry in fs::read_dir(prefix.join("lib"))? {
        let entry = entry?;
        if entry.file_type()?.is_file() && entry.file_name().to_string_lossy().contains(".so.") {
            files.push(entry.path());
        }
    }
    let versions = crate::output(Command::new("readelf").arg("--version-info").args(files))?;
    let minors = versions
        .split("GLIBC_2.")
        .skip(1)
        .filter_map(|rest| rest.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok());
    minors.max().context("the installation names no version of glibc")
}
