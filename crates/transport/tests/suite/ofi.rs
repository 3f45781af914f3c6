//! The software providers of libfabric 1.17, on loopback.

use std::path::Path;
use std::process::Command;

use dunlin_params::settings::ofi::{Ofi as Settings, Protocol};
use dunlin_transport::ofi::{Ofi, Survey};
use dunlin_transport::{Component, Membership, Peer};

use crate::fabrics::{debian, strict, version_2};
use crate::ofi_job::{job, on, tagged_job};

conformance!(rxm_of_1_17, |ranks| job(ranks, on(debian(), "tcp;ofi_rxm")));
conformance!(net_of_1_17, |ranks| job(ranks, on(debian(), "net")));
conformance!(shm_of_1_17, |ranks| job(ranks, on(debian(), "shm")));
conformance!(strict_with_low_limits_and_three_rails, |ranks| job(ranks, low(on(strict(false), "tcp"))));
conformance!(strict_with_gets, |ranks| job(
    ranks,
    Settings { protocol: Protocol::Get, ..on(strict(false), "tcp") }
));

matching!(tags_on_rxm_of_1_17, |ranks| tagged_job(ranks, on(debian(), "tcp;ofi_rxm")));
matching!(tags_of_48_bits, |ranks| tagged_job(ranks, on(strict(false), "tcp")));

/// The reason why offload refuses that provider, shown without Dunlin.
#[test]
fn shm_of_1_17_forgets_the_wildcards_of_a_late_receive() {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("late-wildcard");
    let source = xtask::root().join("crates/transport/tests/suite/late_wildcard.c");
    let libraries = [(debian(), "missed\n"), (version_2(), "matched\n")];
    assert!(
        Command::new("cc").arg(source).arg("-lfabric").arg("-o").arg(&program).status().unwrap().success()
    );
    for (library, expected) in libraries {
        let output =
            Command::new("timeout").arg("60").arg(&program).env("LD_PRELOAD", library).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{output:?}");
    }
}

fn low(settings: Settings) -> Settings {
    Settings {
        domains: vec!["lo".into(); 3],
        eager_fragment: 100,
        max_fragment: 3000,
        receives: 1,
        eager_fragments: 1,
        max_fragments: 1,
        user_fragments: 1,
        chunk: 20_000,
        ..settings
    }
}

#[test]
fn what_is_missing_is_named() {
    let failure = |settings: Settings, spans_hosts| {
        let directory = Box::new(|_| Ok("".into()));
        let membership =
            Membership { job: 1, rank: Peer(0), size: 1, spans_hosts, secret: [0; 32], directory };
        Survey::take(&settings, false)
            .and_then(|survey| Ofi::new(membership, settings, survey).open())
            .unwrap_err()
    };
    assert!(failure(on("libnothing.so".into(), ""), false).contains("cannot load libfabric: libnothing.so"));
    assert!(failure(on("libc.so.6".into(), ""), false).contains("is no libfabric"));
    assert!(failure(on(debian(), "carrier-pigeon"), false).contains("tcp;ofi_rxm"));
    assert!(failure(on(debian(), "shm"), true).contains("reaches other hosts"));
    assert!(
        failure(Settings { domains: vec!["loft".into()], ..on(debian(), "tcp") }, false)
            .contains("no domain `loft`")
    );
}
