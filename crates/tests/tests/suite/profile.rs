//! `mpiexec --profile`.

use std::fs;

use dunlin_tests::{Job, Program, mpiexec, root, scratch, shmem};
use serde_json::{Value, json};

#[test]
fn the_profile_tells_who_was_late_and_what_was_sent() {
    let folder = scratch();
    let job = mpiexec().args(["--profile", "-n", "4"]).arg(Program::new("profile/late.c").build());
    let text = job.arg("</code><b>").dir(folder.path()).run().stderr;
    let read = |extension| {
        fs::read_to_string(folder.path().join("dunlin-profile").with_extension(extension)).unwrap()
    };
    let profile: Value = serde_json::from_str(&read("json")).unwrap();

    let pair = |from, to| find(&profile["pairs"], |pair| pair["from"] == from && pair["to"] == to);
    let sent = |pair: &Value| json!([pair["messages"], pair["bytes"]]);
    assert_eq!([sent(pair(1, 0)), sent(pair(2, 0))], [json!([1, 3000]), json!([1, 5])]);
    assert_eq!(
        profile["sizes"],
        json!([{"least": 4, "most": 7, "messages": 1}, {"least": 2048, "most": 4095, "messages": 1}])
    );
    assert_eq!(find(&profile["calls"], |call| call["name"] == "MPI_Allreduce")["count"], 4);
    for (waiting, late) in [(0, 3), (1, 3), (2, 3), (0, 1)] {
        assert!(pair(waiting, late)["waited"].as_f64().unwrap() > 0.1, "{text}");
    }

    let site = find(&profile["call_sites"], |site| site["name"] == "MPI_Allreduce");
    assert!(
        site["site"].as_str().unwrap().contains("(late.c:") && site["seconds"].as_f64().unwrap() > 0.1,
        "{text}"
    );

    // Names that the user gave stay text.
    assert!(text.contains("Who waited for whom") && text.contains(r"</script>\u{1b}[2J"), "{text}");
    let page = read("html");
    assert!(page.contains("&lt;script&gt;a &amp; b") && page.contains("&lt;/code&gt;&lt;b&gt;"));
    assert!(!page.contains("<script") && !page.contains("http"));
}

#[test]
fn sampled_calls_are_all_counted_and_a_long_one_among_them_is_timed() {
    let folder = scratch();
    Program::new("profile/quick.c").on(2).set("profile", true).dir(folder.path()).run();
    let json = fs::read_to_string(folder.path().join("dunlin-profile.json")).unwrap();
    let profile: Value = serde_json::from_str(&json).unwrap();

    let call = |name| find(&profile["calls"], |call| call["name"] == name);
    for (name, count, bytes) in [
        ("MPI_Send", 40_000, 160_000),
        ("MPI_Recv", 40_000, 0),
        ("MPI_Put", 40_000, 160_000),
        ("MPI_Win_flush", 40_000, 0),
        ("MPI_Allreduce", 40_000, 160_000),
    ] {
        assert_eq!(json!([call(name)["count"], call(name)["bytes"]]), json!([count, bytes]), "{name}");
    }
    assert_eq!(profile["sizes"], json!([{"least": 4, "most": 7, "messages": 80_000}]));
    assert_eq!(find(&profile["communicators"], |comm| comm["name"] == "quick")["count"], 20_000);
    assert_eq!(find(&profile["pairs"], |pair| pair["from"] == 0 && pair["to"] == 1)["messages"], 40_000);
    for name in ["MPI_Recv", "MPI_Allreduce"] {
        assert!(profile["ranks"][0]["calls"][name].as_f64().unwrap() > 0.15, "{name}: {json}");
    }
    assert!(profile["ranks"][0]["waited"].as_f64().unwrap() > 0.3, "{json}");
}

#[test]
fn nothing_is_written_unless_asked_and_a_bad_path_costs_only_the_files() {
    let folder = scratch();
    heat().dir(folder.path()).run().assert_no_stderr();
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);

    let outcome = heat().set("profile", true).set("profile_path", "/dev/null/profile").run();
    assert!(
        outcome.stderr.contains("MPI_Waitall")
            && outcome.stderr.contains("Cannot write /dev/null/profile.json")
    );
}

#[test]
fn openshmem_programs_are_profiled_too() {
    let folder = scratch();
    let text = shmem("profile/barrier.c", 2).set("profile", true).dir(folder.path()).run().stderr;
    assert!(text.contains("shmem_barrier_all") && text.contains("Who waited for whom"), "{text}");
}

#[test]
fn a_timeline_has_every_rank_and_both_ends_of_each_arrow_and_admits_what_it_drops() {
    let folder = scratch();
    let path = folder.path().join("trace.json");
    let read = || serde_json::from_str::<Value>(&fs::read_to_string(&path).unwrap()).unwrap();
    let job = mpiexec().args(["--launcher", "fork", "-H", "a,b", "-iface", "lo", "--trace"]).arg(&path);
    job.arg(Program::new(root().join("examples/heat.c")).build()).args(["16", "4"]).run();
    let trace = read();
    let events = &trace["traceEvents"];
    for pid in [1, 2] {
        find(events, |event| event["pid"] == pid && event["ph"] == "X" && event["name"] == "MPI_Waitall");
    }
    let of =
        |phase: &'static str| events.as_array().unwrap().iter().filter(move |event| event["ph"] == phase);
    assert!(of("s").count() >= 8 && of("s").count() == of("f").count(), "{trace}");
    for start in of("s") {
        assert_ne!(
            find(events, |event| event["ph"] == "f" && event["id"] == start["id"])["pid"],
            start["pid"]
        );
    }

    let outcome = heat().set("trace", path.display()).set("trace_events", 5).run();
    assert!(outcome.stderr.contains("but dropped"), "{outcome}");
    assert_eq!(read()["traceEvents"].as_array().unwrap().len(), 2 * (1 + 5));
}

fn heat() -> Job {
    Program::new(root().join("examples/heat.c")).on(2).args(["16", "4"])
}

fn find(list: &Value, wanted: impl Fn(&Value) -> bool) -> &Value {
    list.as_array().unwrap().iter().find(|item| wanted(item)).unwrap_or_else(|| panic!("not in {list}"))
}
