//! The modulefile, under Debian's Lmod and Environment Modules, which cannot be installed together.

use std::fs;

use dunlin_tests::{packages, prefix, scratch};

use super::{heat, on_a_copy_of_the_system};

/// Another MPI is loaded first, and Dunlin's file is reached through a link, as sites do.
const SCRIPT: &str = r#"
    apt-get -qq update && apt-get -qq -o DPkg::NoTriggers=1 install --no-install-recommends "$3" >&2
    source "$0"
    module use "$PWD/site"
    module load other-mpi
    module switch other-mpi dunlin
    [ -z "$OTHER" ] && [ "$(command -v mpicc)" = "$MPI_HOME/bin/mpicc" ] || exit 1
    echo "home $MPI_HOME"
    mpicc "$1" -lm -o heat && mpiexec -n 2 ./heat 32 10
    man -w mpiexec
    module unload dunlin
    [ -z "$MPI_HOME" ] && ! env | grep '^[A-Z_]*PATH=' | grep -F "$2""#;

fn load_and_unload(package: &str, start_up: &str) {
    packages::apt(&["man-db", "tcl"]);
    let folder = scratch();
    let site = folder.path().join("site");
    fs::create_dir_all(site.join("dunlin")).unwrap();
    fs::write(site.join("other-mpi"), "#%Module\nfamily mpi\nsetenv OTHER 1\n").unwrap();
    let file = prefix().join("share/modulefiles/dunlin").join(xtask::VERSION);
    std::os::unix::fs::symlink(file, site.join("dunlin/current")).unwrap();

    let job = on_a_copy_of_the_system(SCRIPT).arg(start_up).arg(heat()).arg(prefix()).arg(package);
    let (outcome, home) = (job.dir(folder.path()).run(), prefix().display());
    outcome.assert_prints(&format!("home {home}\n")).assert_prints(": correct");
    outcome.assert_prints(&format!("{home}/share/man/man1/mpiexec.1"));
}

#[test]
fn lmod_loads_it() {
    load_and_unload("lmod", "/usr/share/lmod/lmod/init/bash");
}

#[test]
fn environment_modules_loads_it() {
    load_and_unload("environment-modules", "/usr/share/modules/init/bash");
}
