//! A real verbs stack, in the emulated guest.

use dunlin_tests::{Guest, Job, Program};

use super::fabrics::{debian, in_guest, version_2};
use super::{POINT_TO_POINT, TRAFFIC};

fn on_verbs(library: &str, program: &Program) -> Job {
    let job = Guest::two_nodes().arg(program.build()).set("transports", "ofi").set("ofi_library", library);
    in_guest(job, library).limit(400)
}

/// With no setting at all.
fn traffic(case: &str) -> Job {
    Guest::two_nodes().arg(Program::new(TRAFFIC).build()).arg(case).limit(120)
}

/// As an ordinary user, with these limits on pinned memory in MiB.
fn limited(job: Job, soft: u64, hard: u64) -> Job {
    job.under(["as_user"]).under(["prlimit".into(), format!("--memlock={}:{}", soft << 20, hard << 20)])
}

#[test]
fn messages_windows_and_openshmem_work_on_verbs() {
    let mut guest = Guest::new();
    guest.script("devices", "nic 0");
    let of_mpi = POINT_TO_POINT.into_iter().chain(["rma/data.c"]).map(|name| (name, Program::new(name)));
    let of_shmem = ["shmem/access.c", "shmem/atomics.c"]
        .map(|name| (name, Program::new(name).wrapper("oshcc").flag("-DFEW_TYPES")));
    for (name, program) in of_mpi.chain(of_shmem) {
        for library in [debian(), version_2()] {
            guest.job(format!("{name} on {library}"), on_verbs(&library, &program));
        }
    }
    guest.run().values().for_each(|outcome| _ = outcome.assert_no_stderr());
}

#[test]
fn verbs_works_at_an_ordinary_site() {
    let mut guest = Guest::new();
    guest.script("one NIC", "nic 0");
    guest.job("8 MiB", limited(traffic("everyone"), 8, 8));
    guest.job("32 MiB", limited(traffic("recycle"), 8, 32).set("verbose", 1));
    guest.job("cached", limited(traffic("pinned"), 8, 64).set("ofi_provider", "shm,verbs"));
    guest.job("not cached", traffic("pinned").set("ofi_leave_pinned", 0));
    guest.job("recycled", traffic("recycle").env("OMPI_MCA_mpi_leave_pinned", "1"));
    guest.job("idle", traffic("sleeping_helper").arg("/tmp/sent"));
    guest.script("two NICs", "nic 1");
    guest.job("info", dunlin_tests::tool("dunlin").arg("info"));
    guest.job("two rails", traffic("pinned"));
    // The second node has only the second NIC, which pairs by its subnet.
    let script = r#"mkdir /tmp/first 2>/dev/null || export FI_VERBS_IFACE=d1; exec "$0" everyone"#;
    let program = Program::new(TRAFFIC).build();
    guest.job("unlike", Guest::two_nodes().args(["sh", "-c", script]).arg(&program).set("transports", "ofi"));
    // The nodes have one NIC each, and those do not reach each other.
    let script =
        r#"mkdir /tmp/second 2>/dev/null && d=rxe0 || d=rxe1; DUNLIN_OFI_DOMAINS=$d exec "$0" everyone"#;
    guest.job("apart", Guest::two_nodes().args(["sh", "-c", script]).arg(&program).set("ofi_timeout", "4s"));
    let outcomes = guest.run();

    let said = &outcomes["8 MiB"].stderr;
    assert!(said.contains("falls back to TCP") && said.contains("ulimit -l"), "{said}");
    let said = &outcomes["32 MiB"].stderr;
    assert!(said.ends_with("transports shm, ofi, tcp\n") && said.lines().count() == 1, "{said}");
    let pinned = |name: &str| -> Vec<u64> {
        outcomes[name].assert_no_stderr().stdout.split_whitespace().map(|kib| kib.parse().unwrap()).collect()
    };
    for (name, rails, cached) in [("cached", 1, 1024), ("not cached", 1, 0), ("two rails", 2, 2048)] {
        let [before, after, freed] = pinned(name)[..] else { panic!("{}", outcomes[name]) };
        assert!(
            before < rails * (26 << 10) && after == before + cached && freed == before,
            "{}",
            outcomes[name]
        );
    }
    outcomes["info"].assert_prints("provider verbs;ofi_rxm on rxe0, rxe1\n");
    outcomes["unlike"].assert_no_stderr();
    assert!(outcomes["apart"].stderr.contains("falls back to TCP"), "{}", outcomes["apart"]);
}
