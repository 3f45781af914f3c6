//! `dunlin selftest`.

use std::fs;

use dunlin_tests::{Job, mpiexec, prefix, root, scratch, tool};
use serde_json::Value;

fn selftest(flags: &str) -> Job {
    tool("dunlin").arg("selftest").args(flags.split_whitespace())
}

fn strings<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|each| each[key].as_str().unwrap()).collect()
}

#[test]
fn a_sound_host_passes_and_each_distance_is_measured() {
    let folder = scratch();
    let job = selftest("-n 4 --folder . --json=results.json").set("topology", "package:2 l3:1 core:2");
    let outcome = job.dir(folder.path()).run();
    outcome.assert_prints("4 ranks on 1 host").assert_prints("across packages").assert_prints("PASSED");
    assert!(outcome.stderr.contains("selftest: checking windows"), "{outcome}");

    let json: Value = serde_json::from_slice(&fs::read(folder.path().join("results.json")).unwrap()).unwrap();
    assert_eq!(json["passed"], true);
    assert_eq!(strings(&json["checks"], "name"), ["messages", "collectives", "windows", "files", "links"]);
    assert_eq!(strings(&json["links"], "distance"), ["cache", "host"]);
    assert!(json["links"][0]["bytes_per_second"].as_f64().unwrap() > 0.0);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1, "the test's own file is gone");
}

#[test]
fn under_another_launcher_it_points_out_shared_cores_and_a_low_limit() {
    let job = mpiexec().args(["-n", "2"]).arg(prefix().join("bin/dunlin")).arg("selftest");
    let cpu = rustix::thread::sched_getcpu().to_string();
    let outcome = job.under(["taskset", "-c", &cpu, "prlimit", "--memlock=65536"]).run();
    outcome.assert_prints("2 ranks run on 1 core").assert_prints("`ulimit -l` is 64 KiB");
    outcome.assert_prints("not checked: give --folder");
}

#[test]
fn lost_data_and_a_missing_folder_fail_it() {
    let folder = scratch();
    let source = root().join("crates/tests/c/selftest/lose_writes.c");
    Job::new("cc").args(["-shared", "-fPIC", "-o", "lose.so"]).arg(source).dir(folder.path()).run();
    let lossy = selftest("-n 2 --folder . --json - -x LD_PRELOAD=./lose.so").dir(folder.path()).outcome();
    let json: Value = serde_json::from_str(&lossy.stdout).unwrap();
    assert!(lossy.code() == 1 && json["passed"] == false, "{lossy}");
    lossy.assert_prints("reading after a sync: 45 of 45 values are wrong");

    let missing = selftest("-n 1 --folder nowhere").dir(folder.path()).outcome();
    assert_eq!(missing.assert_prints("cannot open \"nowhere/").assert_prints("FAILED").code(), 1);
}

#[test]
fn mistakes_on_the_command_line_are_named() {
    selftest("--help").run().assert_prints("--folder <DIR>");
    selftest("-n 2 hostname").outcome().assert_failed_with("no program");
    selftest("--folder").outcome().assert_failed_with("a value is required");
    selftest("--fodler x").outcome().assert_failed_with("--fodler");
    selftest("-n 2 --json /nowhere/x").outcome().assert_failed_with("cannot write /nowhere/x");
}

#[cfg(feature = "full")]
mod hosts {
    use dunlin_tests::Hosts;

    use super::*;

    fn selftest_on(hosts: &Hosts, ranks_each: usize) -> Job {
        hosts.mpiexec(ranks_each).arg(prefix().join("bin/dunlin")).arg("selftest")
    }

    #[test]
    fn a_host_with_a_slow_link_is_named() {
        let hosts = Hosts::new(3, 1);
        hosts.run(2, "tc qdisc add dev eth0 root tbf rate 100mbit burst 32k latency 100ms");
        let outcome = selftest_on(&hosts, 1).run();
        outcome.assert_prints("3 ranks on 3 hosts").assert_prints("h2 is slow (the network)");
    }

    #[test]
    fn every_rail_carries_data_and_a_fallback_to_tcp_is_pointed_out() {
        let hosts = Hosts::new(2, 2);
        let job = selftest_on(&hosts, 2).set("ofi_provider", "verbs").set("ofi_library", "libnothing.so");
        let outcome = job.arg("--folder").arg(hosts.folder()).run();
        outcome.assert_prints("rails that carried data: eth0, eth1");
        outcome.assert_prints("on h0, h1, traffic falls back to TCP: cannot load libfabric");
    }

    #[test]
    fn a_cut_link_fails_it_and_is_named() {
        let hosts = Hosts::new(2, 1);
        hosts.cut(1, 0);
        let json = hosts.folder().join("results.json");
        fs::write(&json, r#"{ "passed": true }"#).unwrap();
        let job = selftest_on(&hosts, 1).set("tcp_timeout", "2s").arg("--json").arg(&json);
        job.limit(60).outcome().assert_failed_with("h1");
        assert!(fs::read_to_string(json).unwrap().contains(r#""passed": false"#));
    }
}
