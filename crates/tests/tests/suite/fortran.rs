//! The three Fortran interfaces, and programs built for other libraries. All need system packages.

mod exports;
mod scalapack;

use std::fs;
use std::path::{Path, PathBuf};

use dunlin_tests::{Abi, Job, Outcome, Program, mpiexec, packages, prefix_with_fortran, root, scratch, tool};

/// What any library's interfaces can compile.
const PORTABLE: [&str; 4] = ["mpif.f", "module.f90", "f08.f90", "polymorphic.f90"];

/// Debian's two families: our ABI, and the name in their commands and folders.
const FAMILIES: [(Abi, &str); 2] = [(Abi::Mpich, "mpich"), (Abi::OpenMpi, "openmpi")];

#[test]
fn each_interface_works_under_both_abis() {
    for (abi, _) in FAMILIES {
        for name in PORTABLE {
            run_on_dunlin(&own(name).abi(abi).build(), 3, scratch().path());
        }
    }
}

#[test]
fn sections_with_gaps_work_in_calls_that_outlive_their_statement() {
    own("sections.f90").on(3).run();
    own("components.f90").flag("-O2").on(1).run();
    for name in ["halo_in_section.f90", "two_collectives.f90"] {
        own(name).on(2).run();
    }
}

#[test]
fn every_kind_of_call_treats_a_section_as_its_contiguous_copy() {
    for (abi, ranks) in [(Abi::Mpich, 2), (Abi::Mpich, 5), (Abi::OpenMpi, 3)] {
        every_section(abi).on(ranks).dir(scratch().path()).run();
    }
}

#[test]
fn flags_that_change_reals_leave_the_clock_alone_and_those_that_change_integers_are_refused() {
    for flags in
        ["-fdefault-real-8", "-fdefault-real-8 -fdefault-double-8", "-fdefault-real-16", "-freal-4-real-8"]
    {
        let program = own("kinds.F90").flag("-ffree-line-length-none");
        flags.split(' ').fold(program, Program::flag).on(1).run();
    }
    let compile = || tool("mpifort").arg("-fsyntax-only").arg(source("mpif.f"));
    for flag in
        ["-fdefault-integer-8", "--default-integer-8", "-finteger-4-integer-8", "-i8", "-freal-8-real-16"]
    {
        compile().arg(flag).outcome().assert_failed_with(&format!("{flag} is not supported"));
    }
    compile()
        .env("DUNLIN_FC", "gfortran -fdefault-integer-8")
        .outcome()
        .assert_failed_with("is not supported");
    compile().args(["-fdefault-integer-8", "-fno-default-integer-8"]).run();
}

#[test]
fn other_numbers_of_underscores_link_and_keep_the_sentinels() {
    for (abi, _) in FAMILIES {
        for flag in ["-fno-underscoring", "-fsecond-underscore"] {
            for name in PORTABLE {
                own(name).abi(abi).flag(flag).on(3).dir(scratch().path()).run();
            }
        }
    }
}

#[test]
fn the_wrapper_builds_modules_for_flang_and_for_an_older_gfortran() {
    packages::apt(&["flang-19", "gfortran-11"]);
    let (cache, folder) = (xtask::target().join("user-cache"), scratch());
    for (compiler, abi) in
        [("flang-new-19", Abi::Mpich), ("flang-new-19", Abi::OpenMpi), ("gfortran-11", Abi::Mpich)]
    {
        prefix_with_fortran(abi);
        let wrapper = || {
            let job = tool("mpifort").env("XDG_CACHE_HOME", &cache).env("DUNLIN_WRAPPER_ABI", abi.name());
            job.env("DUNLIN_FC", compiler).dir(folder.path())
        };
        wrapper().arg("-showme:modules").run().assert_prints(cache.to_str().unwrap());
        for name in PORTABLE.into_iter().chain(["every_section.f90", "sections.f90"]) {
            wrapper().arg(source(name)).arg(requests_object(abi)).run();
            run_on_dunlin(&folder.path().join("a.out"), 3, folder.path());
        }
    }
}

#[test]
fn pkg_config_builds_for_open_mpis_abi() {
    packages::apt(&["gfortran", "pkg-config"]);
    let (prefix, folder) = (prefix_with_fortran(Abi::OpenMpi), scratch());
    let build = Job::new("sh").args(["-c", "gfortran $0 $(pkg-config --cflags --libs ompi-fort)"]);
    build
        .arg(source("f08.f90"))
        .env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig"))
        .dir(folder.path())
        .run();
    Job::new("ldd").arg(folder.path().join("a.out")).run().assert_prints(Abi::OpenMpi.soname());
    run_on_dunlin(&folder.path().join("a.out"), 3, folder.path());
}

#[test]
fn a_profiler_written_in_c_sees_fortran_calls() {
    let program = own("profiled.f90").flag(source("profiler.c").display().to_string());
    assert_eq!(program.on(1).run().stdout, "broadcast of 1\nbroadcast of 2\n");
}

#[test]
fn programs_compiled_with_debians_mpich_and_open_mpi_run() {
    packages::apt(&["gfortran", "libmpich-dev", "mpich", "libopenmpi-dev", "openmpi-bin"]);
    for (abi, family) in FAMILIES {
        prefix_with_fortran(abi);
        for name in PORTABLE {
            compile_and_run(Job::new(format!("mpifort.{family}")), name);
        }
    }
}

#[test]
fn programs_compiled_with_open_mpi_5_run() {
    packages::apt(&["gfortran"]);
    prefix_with_fortran(Abi::OpenMpi);
    let wrapper = packages::conda(&["openmpi=5.0.11"]).join("bin/mpifort");
    for name in PORTABLE {
        compile_and_run(Job::new(&wrapper).env("OMPI_FC", "gfortran"), name);
    }
}

#[test]
fn debians_hpcc_succeeds() {
    packages::apt(&["hpcc"]);
    prefix_with_fortran(Abi::OpenMpi);
    let example = fs::read_to_string("/usr/share/doc/hpcc/examples/_hpccinf.txt").unwrap();
    for (ranks, rows) in [(2, "1"), (4, "2")] {
        let folder = scratch();
        // A small problem, on a grid of two columns.
        let line = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "Ns"] => "128 Ns\n".into(),
            [_, "Ps"] => format!("{rows} Ps\n"),
            _ => format!("{line}\n"),
        };
        fs::write(folder.path().join("hpccinf.txt"), example.lines().map(line).collect::<String>()).unwrap();
        run_on_dunlin(Path::new("hpcc"), ranks, folder.path());
        assert!(fs::read_to_string(folder.path().join("hpccoutf.txt")).unwrap().contains("\nSuccess=1\n"));
    }
}

#[test]
fn petsc_solves_a_system_with_mumps() {
    prefix_with_fortran(Abi::Mpich);
    let python = packages::conda(&["petsc4py", "petsc=*=real*", "mpich"]).join("bin/python");
    let job = mpiexec().args(["-n", "3"]).arg(python).arg(source("poisson.py")).set("verbose", 1);
    let outcome = job.env("OMP_NUM_THREADS", "1").run();
    assert!(outcome.stderr.starts_with("dunlin:"), "{outcome}");
    outcome.assert_prints("cg solved").assert_prints("mumps solved");
}

fn own(name: &str) -> Program {
    packages::apt(&["gfortran"]);
    Program::new(source(name))
}

fn every_section(abi: Abi) -> Program {
    own("every_section.f90").abi(abi).flag(requests_object(abi).display().to_string())
}

/// `requests.c`, compiled.
fn requests_object(abi: Abi) -> PathBuf {
    Program::new(source("requests.c")).abi(abi).flag("-c").build()
}

fn source(name: &str) -> PathBuf {
    root().join("crates/tests/c/fortran").join(name)
}

fn compile_and_run(wrapper: Job, name: &str) {
    let folder = scratch();
    wrapper.args(["-fallow-argument-mismatch", "-w"]).arg(source(name)).dir(folder.path()).run();
    run_on_dunlin(&folder.path().join("a.out"), 3, folder.path());
}

/// Runs a program that must succeed, and must have run on Dunlin and not on its own library.
fn run_on_dunlin(program: &Path, ranks: usize, folder: &Path) -> Outcome {
    let outcome = on_dunlin(program, ranks, folder).run();
    assert!(outcome.stderr.starts_with("dunlin:"), "{outcome}");
    outcome
}

/// The job tells Dunlin's version on its standard error.
fn on_dunlin(program: &Path, ranks: usize, folder: &Path) -> Job {
    let job = mpiexec().arg("-n").arg(ranks.to_string()).arg(program).dir(folder).set("verbose", 1);
    job.env("OMP_NUM_THREADS", "1")
}
