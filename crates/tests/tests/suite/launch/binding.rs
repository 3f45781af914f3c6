//! The CPUs that ranks get, on this host and on made-up ones.

use dunlin_tests::Program;

use super::{launch, ranks};

#[test]
fn ranks_are_bound_on_request() {
    let usable = rustix::thread::sched_getaffinity(None).unwrap().count().to_string();
    assert_eq!(launch("-n 1").arg(ranks()).arg("cpus").run().sorted_lines(), [&usable]);
    assert_eq!(launch("-n 2 --bind-to none").arg(ranks()).arg("cpus").run().sorted_lines(), [&usable; 2]);
    let bound = launch("-n 2 --bind-to hwthread --report-bindings").arg(ranks()).arg("cpus").run();
    assert_eq!((bound.sorted_lines(), bound.stderr.matches("is bound to CPUs").count()), (vec!["1"; 2], 2));
}

#[test]
fn openmp_pins_the_threads_of_two_ranks_to_different_cpus() {
    let program = Program::new("launch/openmp_binding.c").flag("-fopenmp");
    for (name, value) in
        [("OMP_PROC_BIND", "true"), ("OMP_PLACES", "threads"), ("GOMP_CPU_AFFINITY", "0-1023")]
    {
        program.on(2).env(name, value).env("OMP_NUM_THREADS", "1").run();
    }
}

#[test]
fn hardware_splits_follow_a_made_up_topology() {
    let program = Program::new("launch/hardware_groups.c").build();
    let splits = |flags| {
        let job = launch(flags).set("topology", "package:2 l3:2 core:2").arg(&program);
        job.args(["Package", "L3Cache", "Core"]).run().assert_no_stderr().stdout.clone()
    };
    assert_eq!(
        splits(""),
        "Package 4 4 4 4 4 4 4 4\nL3Cache 2 2 2 2 2 2 2 2\nCore 0 0 0 0 0 0 0 0\nhwloc://Package 4 4 4 4 4 4 4 4\n"
    );
    assert_eq!(
        splits("-n 3 --bind-to core"),
        "Package 3 3 3\nL3Cache 2 2 1\nCore 1 1 1\nhwloc://L3Cache 2 2 1\n"
    );
}

#[test]
fn a_host_may_have_more_than_1024_cpus() {
    let job =
        launch("-n 2 --map-by package --report-bindings true").set("topology", "package:2 core:1024 pu:2");
    assert!(job.run().stderr.contains("bound to CPUs 2048-4095"));
    let misspelt = launch("-n 1 true").set("topology", "pakage:2").outcome();
    misspelt.assert_failed_with("DUNLIN_TOPOLOGY").assert_failed_with("not \"pakage\"");
}
