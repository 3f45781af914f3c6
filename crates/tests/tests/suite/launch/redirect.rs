//! Programs that were built for another MPI.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use dunlin_tests::{Abi, Job, Program, prefix_with, root, scratch};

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
fn programs_with_sanitizers_start() {
    for sanitizer in ["thread", "leak", "address"] {
        let program = Program::new("abi/level.c").flag(format!("-fsanitize={sanitizer}"));
        program.on(2).run().assert_no_stderr().assert_prints("MPI_THREAD_SINGLE");
    }
}

#[test]
fn a_program_that_uses_no_mpi_loads_none() {
    let outcome = script("-n 1", r#"echo "[$LD_PRELOAD$LD_LIBRARY_PATH]"; cat /proc/$$/maps"#).run();
    assert!(!outcome.assert_no_stderr().assert_prints("[]").stdout.contains("libmpi"), "{outcome}");
}
