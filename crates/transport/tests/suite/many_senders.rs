//! Shared memory where a rank has more senders than rings.

use std::fs::File;
use std::os::unix::fs::MetadataExt;

use dunlin_params::settings::shm::Shm as Settings;
use dunlin_transport::shm::Shm;
use dunlin_transport::{Pace, Peer, Transport};

use crate::job::{Job, bytes, head};
use crate::shm_and_sim::node_in;

fn node(ranks: u32, settings: Settings) -> Job<Shm> {
    node_in(&dunlin_boot::new_node_memory().unwrap(), ranks, settings)
}

fn queued(job: &Job<Shm>) -> u64 {
    job.ends.iter().map(|end| end.transport.counts().queued).sum()
}

/// Polls a rank until it has nothing left to do.
fn drain(job: &mut Job<Shm>, rank: usize) {
    while job.ends[rank].transport.has_input() {
        job.ends[rank].poll();
    }
}

/// Every rank sends every other a packet of the length that `len` gives for their distance, before any reads.
fn exchange(job: &mut Job<Shm>, len: impl Fn(usize) -> usize) {
    let size = job.ends.len();
    let data: Vec<_> = (0..size).map(|distance| bytes(distance as u64, len(distance))).collect();
    for (from, distance) in (0..size).flat_map(|from| (1..size).map(move |distance| (from, distance))) {
        let sent = job.ends[from].try_send(
            (from + distance) % size,
            head(distance as u64),
            &data[distance],
            Pace::Now,
        );
        sent.expect("there is room for a whole exchange");
    }
    for rank in 0..size {
        drain(job, rank);
        let packets = std::mem::take(&mut job.ends[rank].packets);
        assert_eq!(packets.len(), size - 1);
        for (from, head, got) in packets {
            let distance = (rank + size - from.index()) % size;
            assert!(head.words[0] == distance as u64 && got == data[distance]);
        }
    }
}

#[test]
fn twenty_six_busy_neighbours_share_no_queue_and_take_under_3_mib_a_rank() {
    let memory = dunlin_boot::new_node_memory().unwrap();
    let mut job = node_in(&memory, 27, Settings::default());
    // Faces, edges and corners.
    let len = |distance: usize| match distance {
        1..=6 => 16 << 10,
        7..=18 => 1 << 10,
        _ => 8 * distance,
    };
    (0..20).for_each(|_| exchange(&mut job, len));
    assert_eq!(queued(&job), 2 * 27 * 26, "only the first two packets of a pair");
    let used = File::from(memory).metadata().unwrap().blocks() * 512;
    assert!(used < 27 * (3 << 20), "{used}");
}

#[test]
fn an_all_to_all_shares_no_queue_and_idle_mailboxes_cost_a_poll_nothing() {
    let mut job = node(70, Settings::default());
    (0..4).for_each(|_| exchange(&mut job, |distance| [8, 2048][distance % 2]));
    assert_eq!(queued(&job), 2 * 70 * 69, "only the first two packets of a pair");
    let visits = |job: &Job<Shm>| job.ends[0].transport.counts().mailbox_visits;
    let before = visits(&job);
    (0..100).for_each(|_| job.ends[0].poll());
    assert_eq!(visits(&job), before);
    for from in 1..70 {
        let before = visits(&job);
        job.ends[from].try_send(0, head(0), &[], Pace::Now).unwrap();
        drain(&mut job, 0);
        assert_eq!(job.ends[0].packets.pop().map(|packet| packet.0), Some(Peer(from as u32)));
        assert!(visits(&job) - before <= 2, "one for each 64 ranks");
    }
}

#[test]
fn a_rank_that_does_not_read_holds_up_no_other_and_its_death_frees_the_pool() {
    let mut job = node(3, Settings { rings: 0, ..Settings::default() });
    (0..2).for_each(|_| exchange(&mut job, |_| 0));
    let send = |job: &mut Job<Shm>, to, number| {
        job.ends[0].try_send(to, head(number), &bytes(number, 32 << 10), Pace::Now)
    };
    let unread = (0..).take_while(|&number| send(&mut job, 1, number).is_ok()).count();
    let before = queued(&job);
    for number in 0..20 {
        send(&mut job, 2, number).unwrap();
        drain(&mut job, 2);
    }
    job.ends[2].expect_numbered(20);
    assert_eq!((unread, queued(&job) - before), (16, 20));
    drain(&mut job, 1);
    job.ends[1].expect_numbered(unread);

    (0..16).for_each(|number| send(&mut job, 1, number).unwrap());
    job.ends[0].transport.forget(Peer(1));
    (0..16).for_each(|number| send(&mut job, 2, number).unwrap());
    assert_eq!(queued(&job) - before, 20);
}

#[test]
fn senders_beyond_the_mailboxes_share_the_queue() {
    let mut job = node(9, Settings { mailboxes: 5, ..Settings::default() });
    (0..5).for_each(|_| exchange(&mut job, |distance| 100 * distance));
    assert_eq!(queued(&job), 9 * (4 * 2 + 4 * 5));
}
