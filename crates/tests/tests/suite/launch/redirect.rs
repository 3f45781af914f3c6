//! Programs that were built for another MPI.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use dunlin_tests::{Abi, Job, Program, packages, prefix, prefix_with, root, scratch, tool};

use super::{launch, script};

fn compile(source: &str, output: PathBuf, flags: &[&str]) -> PathBuf {
    let sources = root().join("crates/tests/c");
    Job::new("cc").arg("-I").arg(&sources).arg(sources.join(source)).arg("-o").arg(&output).args(flags).run();
    output
}

/// Another MPI's library as it is installed: a file with a full version, and links to it.
fn impostor(folder: &Path, soname: &str) {
    let flags = ["-shared", "-fPIC", &format!("-Wl,-soname,{soname}")];
    compile("launch/impostor.c", folder.join(format!("{soname}.3.1")), &flags);
    symlink(format!("{soname}.3.1"), folder.join(soname)).unwrap();
    symlink(folder.join(soname), folder.join("libmpi.so")).unwrap();
}

#[test]
fn a_program_with_an_rpath_to_its_own_mpi_gets_dunlin_even_behind_a_wrapper() {
    for (abi, soname) in
        Abi::ALL.iter().map(|abi| (*abi, abi.soname())).chain([(Abi::Mpich, "libmpich.so.12")])
    {
        prefix_with(abi);
        let folder = scratch();
        impostor(folder.path(), soname);
        let place = folder.path().to_str().unwrap();
        let flags = [
            "-DLINKED",
            "-Wl,--disable-new-dtags,-z,now",
            "-Wl,-rpath",
            "-Xlinker",
            place,
            "-L",
            place,
            "-lmpi",
        ];
        let program = compile("launch/foreign.c", folder.path().join("program"), &flags);
        script("-n 2", r#"LD_LIBRARY_PATH="${0%/*}" "$0""#).arg(&program).run().assert_no_stderr();
        launch("-n 2 --set redirect=false")
            .arg(&program)
            .outcome()
            .assert_failed_with("exited with status 1");
    }
}

#[test]
fn a_library_loaded_later_is_dunlin_of_the_same_abi_and_leaves_signals_alone() {
    let tools = scratch();
    let loader = compile("launch/foreign.c", tools.path().join("loader"), &["-ldl"]);
    for (abi, kind) in [(Abi::Mpich, "other"), (Abi::OpenMpi, "openmpi")] {
        prefix_with(abi);
        let folder = scratch();
        impostor(folder.path(), abi.soname());
        let by_path = [folder.path().join("libmpi.so"), folder.path().join(format!("{}.3.1", abi.soname()))];
        for name in by_path.into_iter().chain(["libmpi.so".into(), abi.soname().into()]) {
            let outcome = launch("-n 2").arg(&loader).arg(name).env("LD_LIBRARY_PATH", folder.path()).run();
            assert_eq!(outcome.sorted_lines(), [kind; 2], "{outcome}");
        }
    }
}

#[test]
fn a_program_that_needs_much_static_tls_starts_once_and_is_redirected() {
    prefix_with(Abi::Mpich);
    let folder = scratch();
    impostor(folder.path(), "libmpi.so.12");
    let library = "__thread char block[40000]; int puts(const char *);
                   __attribute__((constructor)) static void start(void) { block[0] = puts(\"constructed\"); }";
    let flags = "-xc - -shared -fPIC -ftls-model=initial-exec -o libblock.so";
    Job::new("cc").args(flags.split(' ')).stdin(library).dir(folder.path()).run();
    let place = folder.path().to_str().unwrap();
    let linked =
        ["-DLINKED", "-Wl,--disable-new-dtags,--no-as-needed", "-Wl,-rpath", "-Xlinker", place, "-L", place];
    let flags = [&linked[..], &["-lblock", "-lmpi"]].concat();
    let program = compile("launch/foreign.c", folder.path().join("program"), &flags);
    let job = script("-n 1", r#""$0""#).arg(program).env("GLIBC_TUNABLES", "glibc.malloc.check=0");
    assert_eq!(job.run().assert_no_stderr().stdout.matches("constructed").count(), 1);
}

#[test]
fn dunlins_own_libraries_need_no_second_start() {
    let source = r#"#include <mpi.h>
                    #include <stdlib.h>
                    int main(void) { return MPI_Init(0, 0) || MPI_Finalize() || getenv("GLIBC_TUNABLES"); }"#;
    let folder = scratch();
    let compiler = Job::new(dunlin_tests::prefix().join("bin/mpicc")).args(["-xc", "-", "-o", "program"]);
    compiler.stdin(source).dir(folder.path()).run();
    launch("-n 2").arg(folder.path().join("program")).run().assert_no_stderr();
}

#[test]
fn programs_with_sanitizers_start() {
    for sanitizer in ["thread", "leak", "address"] {
        let program = Program::new("abi/level.c").flag(format!("-fsanitize={sanitizer}"));
        program.on(2).run().assert_no_stderr().assert_prints("MPI_THREAD_SINGLE");
    }
}

#[test]
fn verbose_says_when_no_rank_has_used_dunlin() {
    let says = |job: Job| job.run().stderr.contains("none of the 2 ranks called MPI_Init on Dunlin");
    assert!(says(launch("-n 2 --set verbose=true true")));
    assert!(!says(launch("-n 2 true")));
    assert!(!says(launch("-n 2 --set verbose=true").arg(super::ranks()).arg("hello")));
}

#[test]
fn a_program_that_uses_no_mpi_loads_none() {
    let outcome = script("-n 1", r#"echo "[$LD_PRELOAD$LD_LIBRARY_PATH]"; cat /proc/$$/maps"#).run();
    assert!(!outcome.assert_no_stderr().assert_prints("[]").stdout.contains("libmpi"), "{outcome}");
}

/// Compiles `source` in `folder`, where it finds its libraries too.
fn build(folder: &Path, source: &str, flags: &str) {
    let common =
        "-xc - -fPIC -L. -Wl,--no-as-needed,--disable-new-dtags,--allow-shlib-undefined,-rpath,$ORIGIN";
    Job::new("cc").args(common.split(' ')).args(flags.split(' ')).stdin(source).dir(folder).run();
}

const STARTS_MPI: &str =
    "int MPI_Init(), MPI_Finalize(); int main() { return MPI_Init(0, 0) || MPI_Finalize(); }";

/// A shell that runs `commands` after `dunlin env`.
fn after_env(commands: &str) -> Job {
    Job::new("sh")
        .args(["-ec", &format!(r#"eval "$("$0" env)"; {commands}"#)])
        .arg(prefix().join("bin/dunlin"))
}

#[test]
fn dunlin_env_makes_a_whole_shell_use_dunlin() {
    let folder = scratch();
    impostor(folder.path(), "libmpi.so.12");
    build(folder.path(), STARTS_MPI, "-lmpi -o program");
    assert_eq!(Job::new(folder.path().join("program")).outcome().code(), 1);
    let odd = "/a b/it's/$(x)/\\!";
    let commands = r#"./program; first=$(env); eval "$(dunlin env)"; [ "$first" = "$(env)" ]
                      printf '%s\n' "$PKG_CONFIG_PATH"; dunlin doctor program"#;
    let outcome = after_env(commands).env("PKG_CONFIG_PATH", odd).dir(folder.path()).run();
    outcome.assert_no_stderr().assert_prints(&format!("lib/pkgconfig:{odd}\n")).assert_prints("It will run");
    assert!(!outcome.stdout.contains("Cure"), "{outcome}");
}

#[test]
fn the_doctor_names_each_obstacle_and_its_cure() {
    prefix_with(Abi::OpenMpi);
    let scratch = scratch();
    let folder = scratch.path();
    impostor(folder, "libmpi.so.12");
    let another_mpi = "int PMPI_Init() {} int MPI_Init() {} int MPI_Finalize() {} int MPIR_Inner() {}";
    for soname in ["libmpi.so.40", "libmpi-1a2b.so.12", "libmpi.so.20"] {
        build(folder, another_mpi, &format!("-shared -Wl,-soname,{soname} -o {soname}"));
    }
    build(folder, "", "-shared -l:libmpi.so.40 -o libsolver.so");
    build(folder, STARTS_MPI, "-lmpi -o plain");
    build(folder, STARTS_MPI, "-lmpi -lsolver -o mixed");
    build(folder, STARTS_MPI, "-l:libmpi-1a2b.so.12 -o renamed");
    build(
        folder,
        &format!("{STARTS_MPI} int PMPI_Init() {{}} int MPI_Init() {{}} int MPI_Finalize() {{}}"),
        "-o whole",
    );
    build(folder, STARTS_MPI, "-l:libmpi.so.20 -o old");
    build(folder, "int MPIR_Inner(); int main() { MPIR_Inner(); }", "-l:libmpi.so.40 -o prying");
    std::fs::remove_file(folder.join("libmpi.so.20")).unwrap();
    for (program, code, findings) in [
        (
            "plain",
            0,
            &["needs the MPICH ABI", "It will run", "libmpi.so.12, which is not Dunlin", "dunlin env"][..],
        ),
        ("mixed", 1, &["libsolver.so asks for libmpi.so.40", "different ABIs", "-openmpi-abi"]),
        ("renamed", 1, &["libmpi-1a2b.so.12 holds another MPI"]),
        ("whole", 1, &["whole holds another MPI"]),
        ("old", 1, &["libmpi.so.20 is not found", "rebuild"]),
        ("prying", 1, &["wants MPIR_Inner, which Dunlin lacks"]),
        ("true", 1, &["asks for no MPI library"]),
    ] {
        let outcome = tool("dunlin").args(["doctor", program]).dir(folder).outcome();
        assert_eq!(outcome.assert_no_stderr().code(), code, "{outcome}");
        findings.iter().for_each(|finding| _ = outcome.assert_prints(finding));
    }
    tool("dunlin").args(["doctor", "no-such"]).outcome().assert_failed_with("there is no program no-such");
}

#[test]
fn python_needs_no_launcher_and_the_doctor_reads_its_packages() {
    prefix_with(Abi::OpenMpi);
    let (venv, packages) = (packages::venv(&["mpi4py==4.1.2"]), scratch());
    let version = r#""$1/bin/python" -c 'from mpi4py import MPI; print(MPI.Get_library_version())'"#;
    after_env(version).arg(&venv).run().assert_prints("Dunlin");

    let doctor = || tool("dunlin").arg("doctor").arg(&venv).env("PYTHONPATH", packages.path());
    doctor().env("MPI4PY_MPIABI", "mpich").run().assert_prints("needs the MPICH ABI");
    impostor(packages.path(), "libmpi.so.40");
    build(packages.path(), "", "-shared -lmpi -o libsolver.so.1");
    build(packages.path(), "", "-shared -l:libsolver.so.1 -o solver.so");
    let outcome = doctor().env("MPI4PY_MPIABI", "mpich").outcome();
    outcome.assert_prints("libsolver.so.1 asks for libmpi.so.40").assert_prints("set MPI4PY_MPIABI=openmpi");
    doctor().env("MPI4PY_MPIABI", "openmpi").run();
}
