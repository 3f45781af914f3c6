//! The software providers of libfabric 1.17, on loopback.

use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use dunlin_params::settings::ofi::{Ofi as Settings, Protocol};
use dunlin_transport::ofi::{Needs, Ofi, Survey};
use dunlin_transport::{Component, Pace, Peer, Transport};

use crate::fabrics::{debian, strict, version_2};
use crate::job::{Job, bytes, head};
use crate::ofi_job::{WARNINGS, end, job, on, open, tagged_job};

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
        let needs = Needs { ranks: 1, spans_hosts, matches_tags: false };
        end(0, needs, &settings, &Default::default()).err().unwrap()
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

#[test]
fn the_first_usable_provider_of_a_list_is_taken() {
    let settings = on(debian(), "nothing, SHM ,tcp");
    for (spans_hosts, expected) in [(false, "shm"), (true, "tcp;ofi_rxm")] {
        let survey = Survey::take(&settings, Needs { ranks: 2, spans_hosts, matches_tags: false }).unwrap();
        assert_eq!(survey.choose(&settings).unwrap().name, expected);
    }
}

/// Two ranks with two rails, in which rank 0 knows the listed rails of rank 1 by the address of a closed endpoint.
fn with_dead_rails(dead: &[usize]) -> Job<Ofi> {
    let timeout = Duration::from_secs(2);
    let settings = Settings { domains: vec!["lo".into(); 2], timeout, ..on(debian(), "tcp;ofi_rxm") };
    let (mut job, cards) = open(3, settings, false);
    job.ends.pop();
    let mut cards = cards.lock().unwrap();
    let (mut fields, closed): (Vec<_>, Vec<_>) =
        (cards[1].split(',').collect(), cards[2].split(',').collect());
    dead.iter().for_each(|rail| fields[1 + rail] = closed[1 + rail]);
    cards[1] = fields.join(",");
    job
}

#[test]
fn a_rail_that_does_not_answer_is_skipped_and_named() {
    for dead in 0..2 {
        let made = RefCell::new(Some(with_dead_rails(&[dead])));
        crate::conformance::transfers_move_their_range_and_no_more(|_| made.take().unwrap());
        assert!(WARNINGS.take().contains(&"lo does not reach rank 1, and is skipped".into()));
    }
}

#[test]
fn first_contact_has_a_deadline_and_gives_back_what_waited() {
    let mut job = with_dead_rails(&[0, 1]);
    job.ends[0].try_send(1, head(7), &[7], Pace::Control).unwrap();
    job.until(|job| {
        assert!(!job.ends[0].breaks.is_empty() || job.ends[0].try_send(1, head(0), &[], Pace::Now).is_err());
        !job.ends[0].breaks.is_empty()
    });
    assert!(job.ends[0].breaks[0].contains("cannot reach rank 1"), "{:?}", job.ends[0].breaks);
    assert_eq!(job.ends[0].transport.take_unsent(Peer(1)), Some(vec![(head(7), vec![7])]));
}

#[test]
fn a_rank_leaves_alone_and_nobody_waits_for_it() {
    // Within one process, `shm` would use the closed endpoint's own mapping.
    for provider in ["tcp;ofi_rxm", "net"] {
        let mut job = job(3, on(debian(), provider));
        for _ in 0..2 {
            job.ends[2].transport.rejoin();
            (0..50).for_each(|number| {
                job.send(2, 0, head(number), &bytes(number, 1 << (number % 16)), Pace::Now)
            });
            job.until(|job| job.ends[2].transport.leave());
            job.ends[0].expect_numbered(50);
        }
        job.ends.pop();
        // Rank 1 has never been in contact with it.
        for rank in [0, 1].repeat(100) {
            job.ends[rank].try_send(2, head(0), &[], Pace::Control).unwrap();
            job.ends[rank].poll();
        }
        job.signal(0, 1);
        job.until(|job| job.ends.iter_mut().all(|end| end.transport.flush() && end.transport.leave()));
        assert!(job.ends.iter().all(|end| end.breaks.is_empty()) && WARNINGS.take().is_empty(), "{provider}");
    }
}

#[test]
fn a_peer_that_takes_nothing_is_reported_and_waited_for() {
    let mut job = job(2, Settings { timeout: Duration::from_secs(2), ..on(debian(), "tcp;ofi_rxm") });
    job.signal(0, 1);
    let (stopped, mut count) = (job.ends.pop().unwrap(), 0);
    job.until(|job| {
        count += u64::from(job.ends[0].try_send(1, head(count), &bytes(count, 30_000), Pace::Now).is_ok());
        WARNINGS.take().iter().any(|text| text.contains("has taken nothing for rank 1"))
    });
    job.ends.push(stopped);
    job.until(|job| job.ends[1].packets.len() == count as usize);
}
