//! Backtraces, stacks, and `mpiexec --check`.

#[cfg(feature = "full")]
mod tools;

use dunlin_tests::{Job, Outcome, Program, mpi, mpiexec, packages, root, scratch, tool};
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

fn checked(file: &str, case: &str, ranks: usize) -> Job {
    mpiexec()
        .args(["--check", "-n", &ranks.to_string()])
        .arg(Program::new(format!("debug/{file}")).build())
        .arg(case)
}

fn over_tcp(job: Job) -> Job {
    job.set("transports", "tcp").set("tcp_interfaces", "lo")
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
fn reports_say_where_a_communicator_was_made() {
    for (case, call, mark) in [("errs_apart", "split", "split"), ("waits_apart", "dup", "dup")] {
        let origin = format!("of 2 ranks [made by MPI_Comm_{call} in {case} {}]", line("failures.c", mark));
        failure(case, 2).set("stall_time", "50ms").outcome().assert_failed_with(&origin);
    }
}

#[test]
fn a_spawned_job_is_named_in_its_reports() {
    let outcome = failure("spawns", 1).set("kill_grace", "1s").set("tcp_interfaces", "lo").outcome();
    outcome
        .assert_failed_with("dunlin: spawned job ")
        .assert_failed_with("failures orphaned): rank 0: MPI_Send");
}

#[test]
fn a_dump_says_that_a_sender_waits_for_the_budget() {
    let mut job = failure("floods", 2).set("unexpected_budget", "64KiB").set("stall_time", "100s").spawn();
    job.wait_for("ready", 2);
    let dump = || tool("dunlin").args(["dump", &job.id().to_string()]).run().stdout;
    assert!(
        (0..50).any(|_| dump().contains("since the receiver's unexpected_budget is spent")),
        "{}",
        dump()
    );
}

#[test]
fn a_job_that_is_ended_from_outside_writes_its_profile_so_far() {
    let folder = scratch();
    let mut job = failure("stands", 4).set("profile", true).dir(folder.path()).spawn();
    job.wait_for("ready", 4);
    let dump = || tool("dunlin").args(["dump", &job.id().to_string()]).run().stdout;
    assert!((0..200).any(|_| dump().contains("ranks 2-3: in MPI_Barrier")), "{}", dump());
    // The middle of this pause is looked up in the timelines. Their last intervals may lie past a rank's own end.
    std::thread::sleep(std::time::Duration::from_millis(200));
    job.signal(Signal::TERM);
    job.wait().assert_failed_with("the profile so far:").assert_failed_with("Time by call");
    let json = std::fs::read_to_string(folder.path().join("dunlin-profile.json")).unwrap();
    let profile: serde_json::Value = serde_json::from_str(&json).unwrap();
    let ends_in_a_call = |rank: usize| {
        let (rank, seconds) =
            (&profile["ranks"][rank], |of: &serde_json::Value| of["seconds"].as_f64().unwrap());
        let timeline = rank["timeline"].as_array().unwrap();
        timeline[((seconds(rank) - 0.1) / seconds(&profile) * timeline.len() as f64) as usize] != 0
    };
    assert!(
        profile["calls"][0]["name"] == "MPI_Barrier" && !ends_in_a_call(0) && ends_in_a_call(3),
        "{json}"
    );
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

fn assert_names(outcome: &Outcome, file: &str, mistake: &str, marks: &[&str]) {
    outcome.assert_failed_with(mistake);
    marks.iter().for_each(|mark| _ = outcome.assert_failed_with(&line(file, mark)));
}

#[test]
fn each_mistake_is_reported_with_the_lines_of_both_sides() {
    for (case, mistake, marks) in [
        ("types", "sends MPI_INT", &["send int", "receive float"][..]),
        ("persistent_types", "sends MPI_FLOAT", &["send pair", "receive ints"]),
        ("collective_types", "receives MPI_FLOAT", &["broadcast"]),
        ("gathered_types", "sends MPI_FLOAT", &["root", "leaf"]),
        ("overlapping_blocks", "names some bytes twice", &["blocks"]),
        ("changed_collective", "a send buffer was changed", &["planned"]),
        ("operators", "does not define MPI_SUM for MPI_CHAR", &["sum of text"]),
        ("exchanged_types", "receives MPI_FLOAT", &["exchange"]),
        ("partition_types", "receives MPI_FLOAT", &["parts sent", "parts received"]),
        ("partition_lengths", "expects 20", &["parts sent", "parts received"]),
        ("changed_partition", "a send buffer was changed", &["parts sent"]),
        ("file_types", "buf has MPI_FLOAT, but the view's etype has MPI_INT", &["view", "read"]),
        ("sessions", "of a session and of the world model", &["foreign group", "foreign request"]),
        ("changes", "a send buffer was changed", &["changed send", "its wait"]),
        ("overlaps", "two buffers overlap", &["first receive", "second receive"]),
        ("aliases", "recvbuf of MPI_Sendrecv", &["aliased"]),
        ("unmapped", "outside mapped memory", &["hole"]),
        (
            "leaks",
            "was never freed",
            &["leaked communicator", "leaked datatype", "leaked request", "lost message"],
        ),
        ("habit", "the standard forbids an empty message", &["null datatype"]),
        ("threads", "the level is MPI_THREAD_SINGLE", &["other thread"]),
    ] {
        assert_names(&checked("mistakes.c", case, 2).outcome(), "mistakes.c", mistake, marks);
    }
    let outcome = over_tcp(checked("mistakes.c", "types", 2)).outcome();
    assert_names(&outcome, "mistakes.c", "receives MPI_FLOAT", &["send int", "receive float"]);
}

#[test]
fn each_misuse_of_a_window_is_reported_with_the_lines_of_both_sides() {
    for (case, mistake, marks) in [
        ("types", "target_datatype has MPI_FLOAT", &["mistyped"][..]),
        ("unclosed", "no fence has closed the epoch", &["put", "free"]),
        ("locks_after_put", "no fence has closed the epoch", &["put", "late lock"]),
        ("locks_within_fences", "lies within that of a fence", &["put", "fence"]),
        ("precedes", "in spite of MPI_MODE_NOPRECEDE", &["put", "fence"]),
        ("disagrees", "1 of 3 ranks assert MPI_MODE_NOSUCCEED", &["fence"]),
        ("writes", "in spite of MPI_MODE_NOPUT", &["put", "fence"]),
        ("stores", "in spite of MPI_MODE_NOSTORE", &["fence"]),
        ("meaningless", "MPI_MODE_NOCHECK has no meaning", &["fence"]),
        ("unchecked_start", "only one of a post and its start", &["post", "start"]),
        ("changes_source", "a send buffer was changed", &["put", "fence"]),
        ("changes_result", "a receive buffer was changed", &["get", "fence"]),
        ("shares_result", "two buffers overlap", &["get"]),
        ("one_origin", "nothing completes the first", &["put", "get"]),
        ("fenced_origins", "two ranks' accesses", &["put", "get"]),
        ("started_origins", "two ranks' accesses", &["put", "get"]),
        ("locked_origins", "two ranks' accesses", &["put", "get"]),
        ("owner", "that another call read in the same epoch", &["get"]),
    ] {
        assert_names(&checked("windows.c", case, 3).outcome(), "windows.c", mistake, marks);
    }
    let outcome = over_tcp(checked("windows.c", "fenced_origins", 3)).outcome();
    assert_names(&outcome, "windows.c", "two ranks' accesses", &["put", "get"]);
}

#[test]
fn a_wildcard_that_could_have_matched_another_sender_is_a_note() {
    let outcome = checked("mistakes.c", "race", 3).run();
    let note = format!(
        "could have matched another sender\n    MPI_Recv in wildcards {}",
        line("mistakes.c", "wildcard")
    );
    assert!(outcome.stderr.contains(&note), "{outcome}");
    checked("mistakes.c", "no_race", 3).run().assert_no_stderr();
}

#[test]
fn correct_programs_draw_no_report() {
    checked("mistakes.c", "correct", 2).run().assert_no_stderr();
    checked("mistakes.c", "correct", 2).set("eager_limit", 0).run().assert_no_stderr();
    checked("windows.c", "correct", 3).run().assert_no_stderr();
    over_tcp(checked("windows.c", "correct", 3)).run().assert_no_stderr();
    let heat = Program::new(root().join("examples/heat.c")).on(4).args(["37", "20"]);
    heat.set("check", true).run().assert_no_stderr();
}

/// Runs test programs of other areas under `--check`. Each may draw only the reports that are listed with it, for
/// mistakes that it makes on purpose.
fn assert_no_false_report(programs: &[(&str, usize, &[&str])], route: fn(Job) -> Job) {
    for &(program, ranks, deliberate) in programs {
        let (folder, mut words) = (scratch(), program.split(' '));
        let job = mpi(words.next().unwrap(), ranks).args(words).set("check", true).dir(folder.path());
        let outcome = route(job).limit(300).outcome();
        let is_expected = |line: &str| {
            let is_status = !deliberate.is_empty() && line.ends_with("exited with status 1");
            line.starts_with(' ')
                || line.contains("note:")
                || is_status
                || deliberate.iter().any(|it| line.contains(it))
        };
        assert!(outcome.stderr.lines().all(is_expected), "{outcome}");
        assert_eq!(outcome.code(), i32::from(outcome.stderr.contains("check:")), "{outcome}");
    }
}

#[test]
fn a_sample_of_the_other_tests_draws_no_false_report() {
    let programs = [
        ("p2p/partitioned.c", 2, &[][..]),
        ("comm/sessions.c", 2, &[]),
        ("rma/memory.c", 3, &[]),
        ("io/views.c", 2, &[]),
    ];
    assert_no_false_report(&programs, |job| job);
}

#[test]
#[cfg(feature = "full")]
fn the_other_tests_draw_no_false_report() {
    let programs = [
        ("coll/calls.c", 3, &["a communicator was never freed"][..]),
        ("coll/topology.c", 6, &["a communicator was never freed"]),
        ("comm/create.c", 3, &[]),
        ("datatype/calls.c", 2, &[]),
        ("io/calls.c", 3, &["the standard forbids", "the datatypes do not match"]),
        ("p2p/modes.c", 3, &[]),
        ("p2p/order.c", 3, &[]),
        ("p2p/requests.c", 3, &["two buffers overlap"]),
        ("p2p/threads.c", 2, &[]),
        ("rma/data.c", 2, &[]),
        ("rma/epochs.c locks", 3, &[]),
        ("rma/epochs.c post_start_complete_wait", 3, &[]),
        ("rma/epochs.c operations_before_the_post", 3, &["a send buffer was changed"]),
        ("rma/epochs.c contended_atomics", 3, &[]),
    ];
    assert_no_false_report(&programs, |job| job);
    assert_no_false_report(&programs, over_tcp);
}
