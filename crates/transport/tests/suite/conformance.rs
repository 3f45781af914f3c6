//! What the engine relies on, whatever the transport.

use dunlin_datatype::Buffer;
use dunlin_transport::{
    Access, Bulk, Event, Head, Link, Pace, Payload, Peer, Refusal, Region, Started, Transfer, Transport,
};

use crate::job::{Job, bytes, head};

/// Makes a module of tests for the transport that `$make(ranks)` gives a job of.
macro_rules! conformance {
    ($name:ident, $make:expr) => {
        conformance!($name, $make,
            every_size_arrives_intact,
            a_payload_may_be_part_of_a_buffer,
            a_payload_stays_until_the_next_poll,
            an_expected_packet_is_whole_and_keeps_to_its_place,
            a_lent_payload_arrives_and_comes_back,
            all_may_start_to_send_to_all_at_once,
            a_flood_is_held_back_and_nothing_is_lost,
            a_batch_leaves_at_a_flush,
            polling_for_one_peer_finds_its_packets,
            transfers_move_their_range_and_no_more,
            a_packet_never_overtakes_a_finished_put
        );
    };
    ($name:ident, $make:expr, $($test:ident),+) => {
        mod $name {
            use super::*;
            $(#[test] fn $test() { crate::conformance::$test($make) })+
        }
    };
}

pub fn every_size_arrives_intact<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    let fragment = job.ends[0].transport.link(Peer(1)).fragment;
    assert!(fragment >= Link::MIN_FRAGMENT);
    let near_powers =
        (7..=20).flat_map(|power| [-33, -32, -1, 0, 1].map(|by| (1usize << power).saturating_add_signed(by)));
    let sizes: Vec<_> =
        (0..130).chain(near_powers).chain([fragment - 1, fragment]).filter(|&len| len <= fragment).collect();
    for (number, &len) in (0..).zip(&sizes) {
        job.send(0, 1, head(number), &bytes(number, len), [Pace::Now, Pace::Batched][number as usize % 2]);
    }
    job.until(|job| job.ends[1].packets.len() == sizes.len());
    assert!(
        job.ends[1]
            .packets
            .iter()
            .all(|(peer, head, data)| *peer == Peer(0) && data.len() == sizes[head.words[0] as usize])
    );
    job.ends[1].expect_numbered(sizes.len());
}

pub fn a_payload_may_be_part_of_a_buffer<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    let fragment = job.ends[0].transport.link(Peer(1)).fragment;
    let data = bytes(1, fragment + 20);
    // SAFETY: `data` outlives the buffer.
    let buffer = unsafe { Buffer::bytes(data.as_ptr(), data.len()) };
    for len in [5, fragment] {
        let payload = Payload { buffer: &buffer, offset: 13, len };
        job.until(|job| job.ends[0].transport.send(Peer(1), head(0), payload, Pace::Now).is_ok());
        job.until(|job| !job.ends[1].packets.is_empty());
        assert!(job.ends[1].packets.remove(0).2 == data[13..][..len]);
    }
}

pub fn a_payload_stays_until_the_next_poll<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    job.signal(0, 1);
    job.send(0, 1, head(0), &bytes(0, 60), Pace::Now);
    let event = loop {
        (job.tick)();
        job.ends[0].poll();
        if let Some(event @ Event::Packet(_)) = job.ends[1].transport.poll() {
            break event;
        }
    };
    for from in [0, 1].repeat(200) {
        let _ = job.ends[from].try_send(1 - from, head(1), &bytes(1, 60), Pace::Now);
        job.ends[0].poll();
    }
    job.ends[1].record(Some(event));
    job.ends[1].expect_numbered(1);
}

pub fn an_expected_packet_is_whole_and_keeps_to_its_place<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    job.signal(0, 1);
    let fragment = job.ends[0].transport.link(Peer(1)).fragment;
    job.ends[1].transport.link(Peer(0));
    for (round, len) in (0..).zip([fragment, 1, fragment / 3, fragment - 1]) {
        let mut room = vec![0; len + 2];
        let expected = Head { words: [1, round, 0], ..head(1) };
        // SAFETY: `room` is kept until the packet has been polled.
        unsafe { job.ends[1].transport.expect(Peer(0), expected, Region { base: &raw mut room[1], len }) };
        job.send(0, 1, head(0), &bytes(0, len), Pace::Followed);
        job.send(0, 1, expected, &bytes(1, len), Pace::Now);
        job.send(0, 1, head(2), &bytes(2, len), Pace::Now);
        job.until(|job| job.ends[1].packets.len() == 3);
        job.ends[1]
            .packets
            .iter_mut()
            .filter(|packet| packet.1 == expected)
            .for_each(|packet| packet.1 = head(1));
        job.ends[1].expect_numbered(3);
        assert!([vec![0; len], bytes(1, len)].iter().any(|data| room == [&[0], &data[..], &[0]].concat()));
    }
}

pub fn a_lent_payload_arrives_and_comes_back<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    const COUNT: usize = 40;
    let mut job = make(2);
    let fragment = job.ends[0].transport.link(Peer(1)).fragment;
    let mut payloads: Vec<_> = (0..COUNT).map(|number| bytes(number as u64, fragment - number)).collect();
    let mut lent = Vec::new();
    for (number, data) in (0..).zip(&mut payloads) {
        let payload = Region { base: data.as_mut_ptr(), len: data.len() };
        job.until(|job| {
            // SAFETY: `payloads` outlives all polling.
            match unsafe { job.ends[0].transport.send_zero_copy(Peer(1), head(number), payload, number) } {
                Ok(()) => {
                    lent.push((number, true));
                    true
                }
                Err(Refusal::Busy) => false,
                Err(Refusal::Failed) => job.ends[0].try_send(1, head(number), data, Pace::Now).is_ok(),
            }
        });
    }
    job.until(|job| job.ends[1].packets.len() == COUNT && job.ends[0].transfers.len() == lent.len());
    job.ends[0].transfers.sort();
    assert_eq!(job.ends[0].transfers, lent);
    job.ends[1].expect_numbered(COUNT);
}

pub fn all_may_start_to_send_to_all_at_once<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    const RANKS: usize = 5;
    const EACH: usize = 400;
    let mut job = make(RANKS as u32);
    let mut random = fastrand::Rng::with_seed(7);
    let mut sent = [0; RANKS];
    job.until(|job| {
        for (from, to) in (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS)) {
            if from != to && sent[to] < EACH && (sent[to] < RANKS || random.bool()) {
                let most = job.ends[from].transport.link(Peer(to as u32)).fragment.min(1 << random.u8(..15));
                let (number, pace) = (sent[to] as u64, [Pace::Now, Pace::Batched][random.usize(..2)]);
                let data = bytes(number, random.usize(..=most));
                sent[to] += usize::from(job.ends[from].try_send(to, head(number), &data, pace).is_ok());
            }
        }
        job.ends.iter().all(|end| end.packets.len() == EACH)
    });
    job.ends.iter_mut().for_each(|end| end.expect_numbered(EACH));
}

pub fn a_flood_is_held_back_and_nothing_is_lost<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    job.signal(0, 1);
    let len = job.ends[0].transport.link(Peer(1)).fragment.min(20_000);
    let mut count = 0;
    while job.ends[0].try_send(1, head(count), &bytes(count, len), Pace::Now).is_ok() {
        count += 1;
        assert!(count as usize * len < 64 << 20, "the transport buffers without bound");
    }
    job.send(0, 1, head(count), &bytes(count, Link::MIN_FRAGMENT), Pace::Control);
    job.until(|job| job.ends[1].packets.len() == count as usize + 1 && job.ends[0].transport.flush());
    job.ends[1].expect_numbered(count as usize + 1);
}

pub fn a_batch_leaves_at_a_flush<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    job.signal(0, 1);
    (0..3).for_each(|number| job.send(0, 1, head(number), &bytes(number, 8), Pace::Batched));
    job.until(|job| job.ends[0].transport.flush());
    let _silent_sender = job.ends.remove(0);
    job.until(|job| job.ends[0].packets.len() == 3);
    job.ends[0].expect_numbered(3);
}

pub fn polling_for_one_peer_finds_its_packets<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(3);
    job.signal(2, 1);
    let mut receiver = job.ends.remove(1);
    let mut sent = 0;
    job.until(|job| {
        sent +=
            u64::from(sent < 300 && job.ends[0].try_send(1, head(sent), &bytes(sent, 24), Pace::Now).is_ok());
        let event = receiver.transport.poll_from(Peer(0));
        receiver.record(event);
        receiver.packets.len() == 300
    });
    receiver.expect_numbered(300);
}

pub fn transfers_move_their_range_and_no_more<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    job.signal(0, 1);
    let Link { bulk, transfer_size, .. } = job.ends[0].transport.link(Peer(1));
    for access in [Access::Get, Access::Put] {
        let is_promised =
            matches!((bulk, access), (Bulk::Get | Bulk::CopyOrGet, Access::Get) | (Bulk::Put, Access::Put));
        for len in [1, 4095, 70_001, 3 << 20].map(|len| transfer_size.min(len)) {
            let (mut local, mut remote) = (bytes(1, len + 2), bytes(2, len + 10));
            let mut expected = (local.clone(), remote.clone());
            match access {
                Access::Get => expected.0[1..=len].copy_from_slice(&remote[7..][..len]),
                _ => expected.1[7..][..len].copy_from_slice(&local[1..=len]),
            }
            if transfer(&mut job, access, &mut local[1..=len], &mut remote, 7) {
                assert!((local, remote) == expected, "{access:?} of {len} bytes");
            } else {
                assert!(!is_promised, "{access:?} of {len} bytes failed on a link that prefers {bulk:?}");
            }
        }
    }
}

pub fn a_packet_never_overtakes_a_finished_put<T: Transport>(make: impl Fn(u32) -> Job<T>) {
    let mut job = make(2);
    // As an offer and its answer do.
    job.signal(0, 1);
    job.signal(1, 0);
    let Link { bulk, transfer_size, .. } = job.ends[0].transport.link(Peer(1));
    for round in 0..30 {
        let len = transfer_size.min(1 + 17_000 * round as usize);
        let (mut local, mut remote) = (bytes(round, len), vec![0; len]);
        let is_done = transfer(&mut job, Access::Put, &mut local, &mut remote, 0);
        assert!(if is_done { local == remote } else { bulk != Bulk::Put }, "round {round}");
    }
}

/// Rank 0 gets from or puts to `remote` in two halves at once, and then tells rank 1, as the engine does.
fn transfer<T: Transport>(
    job: &mut Job<T>,
    access: Access,
    local: &mut [u8],
    remote: &mut [u8],
    offset: usize,
) -> bool {
    let region = |memory: &mut [u8]| Region { base: memory.as_mut_ptr(), len: memory.len() };
    job.ends[1].transport.link(Peer(0));
    // SAFETY: the memory is borrowed until the key has been withdrawn.
    let Ok(key) = (unsafe { job.ends[1].transport.expose(Peer(0), region(remote), access) }) else {
        return false;
    };
    let (first, second) = local.split_at_mut(local.len() / 2);
    let halves = [(offset, region(first)), (offset + first.len(), region(second))];
    let halves: Vec<_> = halves.into_iter().filter(|(_, local)| local.len > 0).collect();
    for (token, &(offset, local)) in (0..).zip(&halves) {
        job.until(|job| {
            // SAFETY: the memory is borrowed until the transfer is done.
            match unsafe {
                job.ends[0].transport.transfer(Peer(1), Transfer { access, local, key, offset, token })
            } {
                Ok(Started::Pending) => {}
                Err(Refusal::Busy) => return false,
                result => job.ends[0].transfers.push((token, result.is_ok())),
            }
            true
        });
    }
    job.until(|job| job.ends[0].transfers.len() == halves.len());
    job.signal(0, 1);
    job.ends[1].transport.withdraw(Peer(0), key);
    let mut ended = std::mem::take(&mut job.ends[0].transfers);
    ended.sort();
    assert!(ended.iter().map(|&(token, _)| token).eq(0..halves.len() as u64));
    ended.iter().all(|&(_, succeeded)| succeeded)
}
