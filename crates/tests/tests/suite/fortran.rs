//! The three Fortran interfaces, and programs built for other libraries. All need system packages.

mod scalapack;

use std::fs;
use std::path::{Path, PathBuf};

use dunlin_tests::{Abi, Job, Outcome, Program, mpiexec, packages, prefix_with_fortran, root, scratch};

/// What any library's interfaces can compile.
const PORTABLE: [&str; 3] = ["mpif.f", "module.f90", "f08.f90"];

/// Debian's two families: our ABI, and the name in their commands and folders.
const FAMILIES: [(Abi, &str); 2] = [(Abi::Mpich, "mpich"), (Abi::OpenMpi, "openmpi")];

#[test]
fn each_interface_works() {
    for name in PORTABLE {
        run_on_dunlin(&own(name).build(), 3, scratch().path());
    }
}

#[test]
fn sections_with_gaps_work_in_calls_that_outlive_their_statement() {
    own("sections.f90").on(3).run();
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
