//! Other people's tools on a job: debuggers, sanitizers, Valgrind, and another launcher.

use std::fs::File;
use std::io::Write;

use dunlin_tests::{Job, Program, mpiexec, packages, prefix, scratch, tool};
use rustix::process::Signal;

use super::line;

fn sanitized(sanitizer: &str, case: &str) -> Job {
    // Older sanitizers cannot lay out their memory where the kernel randomises addresses widely.
    let program = Program::new("debug/sanitized.c").flag(format!("-fsanitize={sanitizer}"));
    program.on(2).arg(case).under(["setarch", "--addr-no-randomize"])
}

#[test]
fn address_sanitizer_sees_every_receive_that_overflows() {
    for (case, kind) in [
        ("tiny", "heap"),
        ("large", "heap"),
        ("strided", "heap"),
        ("persistent", "stack"),
        ("gathered", "stack"),
        ("fetched", "global"),
    ] {
        let outcome = sanitized("address", case).outcome();
        outcome
            .assert_failed_with(&format!("AddressSanitizer: {kind}-buffer-overflow"))
            .assert_failed_with("WRITE of size");
        outcome.assert_failed_with(&format!(" in {case} "));
    }
    sanitized("address", "correct").run().assert_no_stderr();
}

#[test]
fn thread_sanitizer_reports_only_the_programs_own_races() {
    sanitized("thread", "correct").run().assert_no_stderr();
    super::over_tcp(sanitized("thread", "correct")).run().assert_no_stderr();
    sanitized("thread", "races").outcome().assert_failed_with("in count_up");
}

fn under_valgrind(program: Program, case: &str) -> Job {
    packages::apt(&["valgrind"]);
    let job = mpiexec().args(["-n", "2", "valgrind", "--leak-check=full", "--error-exitcode=9"]);
    job.arg(program.build()).arg(case).limit(300)
}

#[test]
fn valgrind_finds_nothing_in_a_correct_program() {
    let outcome = under_valgrind(Program::new("debug/sanitized.c"), "correct").run();
    assert_eq!(outcome.stderr.matches("ERROR SUMMARY: 0 errors").count(), 2, "{outcome}");
    assert!(!outcome.stderr.contains("Warning"), "{outcome}");
}

#[test]
fn valgrind_sees_a_receive_that_overflows_even_in_a_program_that_is_started_again() {
    let folder = scratch();
    let flags = "-xc - -shared -fPIC -ftls-model=initial-exec -o libblock.so";
    let library = "__thread char block[40000]; char first(void) { return block[0]; }";
    Job::new("cc").args(flags.split(' ')).stdin(library).dir(folder.path()).run();
    let with_much_storage = Program::new("debug/sanitized.c")
        .flag("-Wl,--no-as-needed")
        .flag(folder.path().join("libblock.so").to_str().unwrap());
    for program in [Program::new("debug/sanitized.c"), with_much_storage] {
        under_valgrind(program, "tiny").outcome().assert_failed_with("Invalid write");
    }
}

#[test]
fn a_parallel_debugger_finds_the_ranks_while_they_wait_in_init() {
    packages::apt(&["gdb"]);
    let program = Program::new("debug/failures.c").build();
    let commands = [
        "set language c",
        "break MPIR_Breakpoint",
        "starti",
        "set var *(int *) &MPIR_being_debugged = 1",
        "continue",
        "set language c",
        r#"printf "state %d, %d ranks\n", *(int *) &MPIR_debug_state, *(int *) &MPIR_proctable_size"#,
        "set $second = *(char ***) &MPIR_proctable + 3",
        r#"printf "runs %s\n", $second[1]"#,
        r#"eval "shell gdb -batch -ex backtrace -p %d", *(int *) ($second + 2)"#,
        "print &MPIR_i_am_starter",
        "continue",
    ];
    let gdb = Job::new("gdb").arg("-batch").args(commands.into_iter().flat_map(|command| ["-ex", command]));
    let outcome = gdb
        .arg("--args")
        .arg(prefix().join("bin/mpiexec"))
        .args(["-n", "2"])
        .arg(&program)
        .arg("leaves")
        .run();
    outcome.assert_prints("state 1, 2 ranks").assert_prints(&format!("runs {}", program.display()));
    outcome.assert_prints("PMPI_Init").assert_prints("<MPIR_i_am_starter>").assert_prints("exited normally");
}

#[test]
fn ctrl_c_stops_the_rank_under_gdb_and_not_the_job() {
    packages::apt(&["gdb"]);
    let folder = scratch();
    let keyboard = folder.path().join("keyboard");
    Job::new("mkfifo").arg(&keyboard).run();
    let job =
        mpiexec().args(["--gdb", "1", "-n", "3"]).arg(Program::new("debug/failures.c").build()).arg("stands");
    let mut job =
        job.env("KEYBOARD", &keyboard).under(["sh", "-c", r#"exec "$@" < "$KEYBOARD""#, "sh"]).spawn();
    let mut keyboard = File::options().write(true).open(keyboard).unwrap();
    writeln!(keyboard, "run").unwrap();
    job.wait_for("ready", 3);
    job.signal(Signal::INT);
    job.wait_for("received signal SIGINT", 1);
    writeln!(keyboard, "backtrace").unwrap();
    job.wait_for(" in main (", 1);
    assert!(!job.stderr().contains("ending the job"), "{}", job.stderr());
    drop(keyboard);
    job.wait().assert_failed_with("dunlin: rank 1 on ");
    mpiexec().args(["--gdb", "4", "-n", "2", "true"]).outcome().assert_failed_with("--gdb names a rank");
}

#[test]
fn ps_and_dump_see_a_job_of_another_launcher() {
    let (hydra, folder) = (packages::conda(&["mpich=5.0.2"]).join("bin/mpiexec.hydra"), scratch());
    let job = Job::new(hydra).args(["-n", "3"]).arg(Program::new("debug/failures.c").build());
    let mut job = job.arg("stands").arg(folder.path()).spawn();
    job.wait_for("ready", 3);
    let listed = tool("dunlin").arg("ps").run().stdout;
    let row = listed.lines().find(|row| row.ends_with(folder.path().to_str().unwrap())).expect(&listed);
    let id = row.split_whitespace().next().unwrap();
    let dump = || tool("dunlin").args(["dump", "--stacks", id]).run().stdout;
    let is_whole =
        |text: String| text.contains("rank 2: in MPI_Barrier") && text.contains(&line("failures.c", "sleep"));
    assert!((0..20).any(|_| is_whole(dump())), "{}", dump());
    tool("dunlin").args(["suspend", id]).outcome().assert_failed_with("only a job that mpiexec has started");
}
