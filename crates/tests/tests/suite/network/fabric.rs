//! libfabric's software providers, on loopback and between hosts.

use dunlin_tests::{Hosts, Job, Program, mpi, mpiexec, packages, prefix, scratch, tool};

use super::fabrics::{debian, strict, version_2};
use super::hosts::{renumber, traffic};
use super::{POINT_TO_POINT, TRAFFIC, interrupt, staggered};

fn on(job: Job, library: &str, provider: &str) -> Job {
    job.set("transports", "ofi")
        .set("ofi_library", library)
        .set("ofi_provider", provider)
        .env("FI_TCP_IFACE", "lo")
}

fn between_hosts(job: Job, library: &str) -> Job {
    job.set("ofi_library", library).set("ofi_provider", "tcp").set("ofi_domains", "eth0,eth1")
}

const BOTH: [&str; 2] = ["software", "fabric"];

/// Runs the point-to-point tests, and Intel's benchmarks at sizes on both sides of every limit.
fn point_to_point(launcher: impl Fn() -> Job, matchings: &[&str]) {
    let benchmarks = packages::venv(&["impi-rt==2021.18.1"]).join("bin/IMB-MPI1");
    let folder = scratch();
    let sizes = folder.path().join("sizes");
    std::fs::write(&sizes, "8\n16384\n100000\n300000\n").unwrap();
    for matching in matchings {
        let launcher = || launcher().set("matching", matching);
        for program in POINT_TO_POINT {
            launcher().arg(Program::new(program).build()).run().assert_no_stderr();
        }
        let outcome = launcher().arg(&benchmarks).args(["-iter", "2", "-msglen"]).arg(&sizes).run();
        outcome.assert_prints("Benchmarking Barrier").assert_prints("All processes entering MPI_Finalize");
    }
}

fn on_loopback(library: &str, provider: &str, matchings: &[&str]) {
    point_to_point(|| on(mpiexec(), library, provider).args(["-n", "2"]), matchings);
    on(mpi(TRAFFIC, 3), library, provider).set("ofi_protocol", "put").arg("everyone").run();
}

#[test]
fn point_to_point_works_on_version_1() {
    on_loopback(&debian(), "tcp;ofi_rxm", &BOTH);
    on_loopback(&debian(), "net", &["software"]);
    on_loopback(&debian(), "shm", &["software"]);
    let offloaded = on(mpi(TRAFFIC, 2), &debian(), "shm").set("matching", "fabric");
    offloaded.arg("everyone").outcome().assert_failed_with("a receive with a wildcard misses");
}

#[test]
fn point_to_point_works_on_version_2() {
    for provider in ["tcp", "tcp;ofi_rxm", "shm"] {
        on_loopback(&version_2(), provider, &BOTH);
    }
}

#[test]
fn point_to_point_works_between_hosts() {
    let hosts = Hosts::new(2, 2);
    for (library, provider) in [(debian(), "tcp;ofi_rxm"), (version_2(), "tcp"), (version_2(), "tcp;ofi_rxm")]
    {
        let launcher = || between_hosts(hosts.mpiexec(1), &library).set("ofi_provider", provider);
        point_to_point(|| launcher().set("transports", "ofi"), &BOTH);
    }
}

#[test]
fn operations_end_for_the_others_while_a_rank_stays_outside_the_library() {
    for (library, provider) in [(debian(), "tcp;ofi_rxm"), (version_2(), "tcp"), (version_2(), "shm")] {
        let folder = scratch();
        on(mpi("p2p/absent.c", 3), &library, provider).arg(folder.path()).run();
    }
}

#[test]
fn offload_works_with_48_tag_bits_and_low_limits() {
    for program in ["p2p/modes.c", "p2p/requests.c", "comm/create.c"] {
        let job = on(mpi(program, 2), &strict(false), "tcp").set("matching", "fabric");
        job.set("send_slots", 3)
            .set("context_ids", 3)
            .set("ofi_matched_receives", 4)
            .run()
            .assert_no_stderr();
    }
}

#[test]
fn an_epoch_clears_an_overflow_under_offload() {
    // A rank that counts as blocked would sweep of itself.
    let job = on(mpi(TRAFFIC, 3), &version_2(), "tcp").set("matching", "fabric").set("stall_time", "1h");
    job.arg("overflow").run().assert_no_stderr();
}

#[test]
fn a_flood_under_offload_stays_within_the_budget() {
    let flood = |case, messages| {
        let job = on(mpi("flow/flood.c", 3), &version_2(), "tcp").set("matching", "fabric");
        job.set("unexpected_budget", "4M").args([case, messages]).run().assert_no_stderr().stdout.clone()
    };
    // 64 MiB in messages that come with their envelopes.
    let grown_kib: u64 = flood("medium", "4000").trim().parse().unwrap();
    assert!(grown_kib < 16 << 10, "{grown_kib} KiB");
    flood("last_first", "10000");
}

#[test]
fn strict_modes_are_honoured_and_failed_transfers_fall_back() {
    for (is_faulty, protocol) in [(false, "auto"), (true, "get"), (true, "put")] {
        let job = on(mpi("p2p/sizes.c", 2), &strict(is_faulty), "tcp").set("ofi_protocol", protocol);
        job.set("ofi_chunk", "200K").set("ofi_domains", "lo,lo").run().assert_no_stderr();
    }
}

#[test]
fn remapped_memory_is_never_stale_and_libc_is_untouched() {
    for (library, provider) in [(strict(false), "tcp"), (debian(), "shm"), (version_2(), "tcp;ofi_rxm")] {
        on(mpi(TRAFFIC, 2), &library, provider).arg("remap").run();
    }
    for leave_pinned in [0, 1] {
        on(mpi(TRAFFIC, 2), &strict(false), "tcp").set("ofi_leave_pinned", leave_pinned).arg("recycle").run();
    }
}

#[test]
fn deadlocks_are_reported_and_dumps_answered() {
    for matching in BOTH {
        let job = || on(mpi(TRAFFIC, 2), &debian(), "tcp").set("matching", matching);
        job().arg("deadlock").outcome().assert_failed_with("Rank 0 waits for rank 1");
        let mut job = job().arg("idle").spawn();
        job.wait_for("idle", 2);
        tool("dunlin").args(["dump", &job.id().to_string()]).run().assert_prints("from rank 0 with tag 1");
    }
}

#[test]
fn two_rails_span_hosts_and_survive_new_addresses() {
    let hosts = Hosts::new(2, 2);
    let modes = hosts.mpiexec(2).arg(Program::new("p2p/modes.c").build()).set("verbose", 1);
    assert!(between_hosts(modes, &debian()).run().stderr.contains("transports shm, ofi, tcp"));

    for matching in BOTH {
        let stop = hosts.folder().join(matching);
        let job = between_hosts(traffic(&hosts, 1, "stream"), &version_2()).set("matching", matching);
        let dunlin = || hosts.job(0, prefix().join("bin/dunlin"));
        interrupt(job.arg(&stop).spawn(), &stop, dunlin, |round| renumber(&hosts, 2, 2, round));
    }
}

#[test]
fn a_host_without_the_fabric_is_reached_by_tcp() {
    let hosts = Hosts::new(3, 2);
    let script = r#"[ "$(hostname)" = h1 ] && export DUNLIN_OFI_LIBRARY=libnothing.so; exec "$0" everyone"#;
    let job = hosts.mpiexec(1).args(["sh", "-c", script]).arg(Program::new(TRAFFIC).build());
    assert!(between_hosts(job, &debian()).run().stderr.contains("h1 falls back to TCP"));
}

#[test]
fn sessions_start_and_end_alone() {
    for (library, provider) in [(debian(), "tcp;ofi_rxm"), (version_2(), "tcp"), (version_2(), "shm")] {
        let folder = scratch();
        on(staggered(folder.path()), &library, provider).run().assert_no_stderr();
        on(mpi("comm/sessions.c", 3), &library, provider).run().assert_no_stderr();
    }
}

#[test]
fn an_idle_helper_sleeps_until_a_message_comes() {
    let folder = scratch();
    for (library, provider) in [(debian(), "tcp;ofi_rxm"), (version_2(), "tcp")] {
        on(mpi(TRAFFIC, 2), &library, provider).arg("sleeping_helper").arg(folder.path().join("sent")).run();
    }
}

#[test]
fn a_dead_rail_is_skipped_and_a_dead_fabric_is_replaced_by_tcp() {
    let hosts = Hosts::new(2, 2);
    hosts.cut(1, 0);
    let job = |domains| {
        let job = between_hosts(traffic(&hosts, 1, "everyone"), &version_2());
        job.set("ofi_domains", domains).set("ofi_timeout", "3s")
    };
    assert!(job("eth0,eth1").run().stderr.contains("eth0 does not reach rank"));
    assert!(job("eth0").run().stderr.contains("falls back to TCP"));
    job("eth0").set("transports", "ofi").outcome().assert_failed_with("no answer in 3s");
}
