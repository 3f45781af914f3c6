//! Backtraces, stacks, and `mpiexec --check`.

use dunlin_tests::{Job, Outcome, Program, mpi, mpiexec, packages, root, tool};
use rustix::process::Signal;

/// How a report names the line of `file` that ends in the comment `mark`.
fn line(file: &str, mark: &str) -> String {
    let source = std::fs::read_to_string(root().join("crates/tests/c/debug").join(file)).unwrap();
    let is_marked =
        |line: &str| line.ends_with(&format!("/* {mark} */")) || line.ends_with(&format!("# {mark}"));
    format!("({file}:{})", source.lines().position(is_marked).unwrap() + 1)
}

fn failure(case: &str, ranks: usize) -> Job {
    mpi("debug/failures.c", ranks).arg(case).set("kill_grace", "20s").under(["prlimit", "--core=0"])
}

fn checked(case: &str) -> Job {
    mpiexec().args(["--check", "-n", "2"]).arg(Program::new("debug/mistakes.c").build()).arg(case)
}

#[test]
fn a_failure_prints_its_line_once_for_all_ranks() {
    for (case, mark, status) in [
        ("crashes", "crash", 139),
        ("frees_twice", "second free", 134),
        ("errs", "error", 6),
        ("aborts", "abort", 7),
    ] {
        let (outcome, place) =
            (failure(case, 3).outcome(), format!("    {case} {}\n    main (", line("failures.c", mark)));
        assert_eq!((outcome.code(), outcome.stderr.matches(&place).count()), (status, 1), "{outcome}");
    }
}

#[test]
fn a_stack_overflow_is_named() {
    let outcome = failure("overflows", 1).outcome();
    outcome
        .assert_failed_with("backtrace of a stack overflow:\n    recurse (failures.c:")
        .assert_failed_with(" times");
}

#[test]
fn finalize_notes_what_is_left_and_succeeds() {
    let outcome = failure("leaves", 2).run();
    for note in
        ["1 message was never received; the first has 4 bytes and tag 7", "1 request was never completed"]
    {
        assert!(outcome.stderr.contains(&format!("MPI_Finalize: {note}")), "{outcome}");
    }
}

#[test]
fn stacks_show_ranks_that_sleep_compute_and_wait_and_disturb_none() {
    let mut job = failure("stands", 4).spawn();
    job.wait_for("ready", 4);
    let places = ["sleep", "compute", "barrier"].map(|mark| line("failures.c", mark));
    let dump = || tool("dunlin").args(["dump", "--stacks", &job.id().to_string()]).run().stdout;
    let is_whole =
        |text: &String| places.iter().all(|place| text.contains(place)) && text.contains("  ranks 2-3:\n");
    assert!((0..20).map(|_| dump()).any(|text| is_whole(&text)), "{}", dump());
    job.signal(Signal::TERM);
    let outcome = job.wait();
    assert_eq!(outcome.assert_failed_with("ranks 0-1: computing").code(), 143);
    assert!(!outcome.stderr.contains("too early"), "{outcome}");
}

#[test]
fn the_time_limit_tells_where_each_rank_is() {
    let job =
        mpiexec().args(["--timeout", "4", "--report-state-on-timeout", "--get-stack-traces", "-n", "1"]);
    let outcome = job.arg(Program::new("debug/failures.c").build()).arg("stands").outcome();
    outcome.assert_failed_with("rank 0: computing").assert_failed_with(&line("failures.c", "sleep"));
    assert_eq!(outcome.code(), 110);
}

#[test]
fn reports_show_python_frames() {
    let python = packages::venv(&["mpi4py==4.1.2"]).join("bin/python");
    for (case, marks) in [
        ("deadlocks", ["deadlock", "outer"]),
        ("crashes", ["crash", "outer"]),
        ("mistypes", ["send", "receive"]),
    ] {
        let job = mpiexec().args(["--check", "-n", "2"]).arg(&python).under(["prlimit", "--core=0"]);
        let outcome = job.arg(root().join("crates/tests/c/debug/failures.py")).arg(case).outcome();
        marks.iter().for_each(|mark| _ = outcome.assert_failed_with(&line("failures.py", mark)));
    }
}

fn assert_names(outcome: &Outcome, mistake: &str, marks: &[&str]) {
    outcome.assert_failed_with(mistake);
    marks.iter().for_each(|mark| _ = outcome.assert_failed_with(&line("mistakes.c", mark)));
}

#[test]
fn each_mistake_is_reported_with_the_lines_of_both_sides() {
    for (case, mistake, marks) in [
        ("types", "sends MPI_INT", &["send int", "receive float"][..]),
        ("persistent_types", "sends MPI_FLOAT", &["send pair", "receive ints"]),
        ("collective_types", "different basic types", &["broadcast"]),
        ("window_types", "target_datatype has MPI_FLOAT", &["put"]),
        ("changes", "a send buffer was changed", &["changed send", "its wait"]),
        ("overlaps", "two buffers overlap", &["first receive", "second receive"]),
        ("aliases", "recvbuf of MPI_Sendrecv", &["aliased"]),
        ("unmapped", "outside mapped memory", &["hole"]),
        ("leaks", "was never freed", &["leaked communicator", "leaked datatype", "leaked request"]),
        ("habit", "the standard forbids an empty message", &["null datatype"]),
        ("threads", "the level is MPI_THREAD_SINGLE", &["other thread"]),
    ] {
        assert_names(&checked(case).outcome(), mistake, marks);
    }
    let over_tcp = checked("types").set("transports", "tcp").set("tcp_interfaces", "lo").outcome();
    assert_names(&over_tcp, "receives MPI_FLOAT", &["send int", "receive float"]);
}

#[test]
fn correct_programs_draw_no_report() {
    checked("correct").run().assert_no_stderr();
    checked("correct").set("eager_limit", 0).run().assert_no_stderr();
    let heat = Program::new(root().join("examples/heat.c")).on(4).args(["37", "20"]);
    heat.set("check", true).run().assert_no_stderr();
}
