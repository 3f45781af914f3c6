//! The Fortran libraries, `mpif.h` and the source of the modules, none of which needs a Fortran compiler.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use dunlin_gen::fortran::{Library, header, modules};

use super::{Abi, Prefix, built, shared_library};
use crate::{cargo, output, run, target};

/// Adds Fortran for those of `abis` that have it to an installation.
pub fn install(prefix: &Path, profile: &str, abis: &[Abi]) -> Result<()> {
    let prefix = Prefix::open(prefix)?;
    let libraries: Vec<_> = abis.iter().filter_map(|abi| Some((*abi, abi.fortran()?))).collect();
    if libraries.is_empty() {
        return Ok(());
    }
    let mut build = cargo(&["build", "--profile", profile]);
    run(build.args(libraries.iter().flat_map(|(_, library)| ["--package", library.package])))?;
    for (abi, library) in libraries {
        shared_library(&prefix, &built(profile), library.package, library.soname, library.other_sonames)?;
        prefix.write(format!("{}/mpif.h", library.include), &header(abi))?;
        prefix.write(format!("{}/mpif-ext.h", library.include), "! mpif.h declares the extensions too.\n")?;
        prefix.write(library.source(), &modules(abi))?;
        if output(Command::new("gfortran").arg("--version")).is_ok() {
            precompile(&prefix, abi, &library)?;
        } else if !prefix.path(library.include).join("modules.key").exists() {
            prefix.write(
                format!("lib/lib{}.so", library.link_name()),
                &format!("INPUT({})\n", library.soname),
            )?;
        }
    }
    Ok(())
}

/// Installs the modules for the `gfortran` on the `PATH`, so that builds which do without the wrapper find them.
fn precompile(prefix: &Prefix, abi: Abi, library: &Library) -> Result<()> {
    let mut wrapper = Command::new(prefix.path("bin/mpifort"));
    wrapper.args(["-fc=gfortran", abi.wrapper_flag().unwrap_or("-mpich-abi"), "-showme:modules"]);
    let folder = PathBuf::from(output(wrapper.env("XDG_CACHE_HOME", target()))?.trim_end_matches('\n'));
    if folder == prefix.path(library.include) {
        return Ok(());
    }
    for entry in fs::read_dir(&folder)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        match path.extension().and_then(|extension| extension.to_str()) {
            Some("mod") => prefix.copy(&path, Path::new(library.include).join(name))?,
            Some("a" | "so") => prefix.copy(&path, Path::new("lib").join(name))?,
            _ => {}
        }
    }
    // Last, since this file tells the wrapper that the others are there.
    prefix.copy(&folder.join("modules.key"), Path::new(library.include).join("modules.key"))
}
