//! Shared memory between ends in one process, and the simulator.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use dunlin_params::settings::shm::Shm as Settings;
use dunlin_transport::shm::{Node, Shm};
use dunlin_transport::sim::{Sim, Weather, World};

use dunlin_transport::{Event, Pace, Peer, Transport};

use crate::job::{Job, bytes, head};

conformance!(shm_with_defaults, |ranks| node(ranks, Settings::default()));
conformance!(shm_with_low_limits, |ranks| {
    node(
        ranks,
        Settings {
            slots: 8,
            channel_size: 1 << 10,
            rings: 1,
            ring_threshold: 1,
            ring_idle: 1,
            ..Settings::default()
        },
    )
});
conformance!(shm_with_mailboxes_alone, |ranks| node(ranks, Settings { rings: 0, ..Settings::default() }));
conformance!(shm_with_queues_alone, |ranks| node(
    ranks,
    Settings { rings: 0, mailboxes: 0, ..Settings::default() }
));
conformance!(sim_in_rough_weather, |ranks| world(ranks, Weather { failures: 0.0, ..Weather::rough(5) }));
matching!(tags_on_sim, |ranks| world(ranks, Weather::rough(5)));

/// Has each of `senders` in turn send a long packet to the other end. Returns the senders and where the packets lay.
fn places(job: &mut Job<Shm>, senders: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
    let pass = |(number, from): (u64, usize)| {
        let data = bytes(number, 3000);
        job.send(from, 1 - from, head(number), &data, Pace::Now);
        let Some(Event::Packet(packet)) = job.ends[1 - from].transport.poll() else { panic!("no packet") };
        // SAFETY: a payload stays in place until the next poll.
        assert!(unsafe { &*packet.payload } == data);
        (from, packet.payload.addr())
    };
    (0..).zip(senders).map(pass).collect()
}

#[test]
fn a_few_parcels_carry_all_of_a_conversation() {
    let mut job = node(2, Settings { past_cache: false, ..Settings::default() });
    let places: HashSet<_> = places(&mut job, (0..300).map(|turn| turn % 2)).into_iter().skip(100).collect();
    assert!(places.len() <= 8, "{places:?}");
}

#[test]
fn a_rank_that_only_sends_keeps_to_the_ring() {
    let mut job = node(2, Settings { past_cache: false, ..Settings::default() });
    let places: HashSet<_> = places(&mut job, [0; 300].into_iter()).into_iter().skip(100).collect();
    assert!(places.len() > 50, "{places:?}");
}

#[test]
fn an_oversubscribed_node_has_no_say_in_the_pieces_for_another_host() {
    let mut job = node(dunlin_sys::CpuSet::allowed().iter().count() as u32 + 1, Settings::default());
    let (end, data) = (&mut job.ends[0].transport, vec![0u8; 1 << 20]);
    // SAFETY: the buffer is only looked at, and does not outlive the vector.
    let buffer = unsafe { dunlin_datatype::Buffer::bytes(data.as_ptr(), data.len()) };
    end.link(Peer(1));
    assert!(end.piece(Peer(1), &buffer).is_some());
    assert_eq!(end.piece(Peer(1 << 16), &buffer), None);
}

fn node(ranks: u32, settings: Settings) -> Job<Shm> {
    node_in(&dunlin_boot::new_node_memory().unwrap(), ranks, settings)
}

pub fn node_in(memory: &OwnedFd, ranks: u32, settings: Settings) -> Job<Shm> {
    let places = dunlin_transport::shm::Places { founders: ranks as usize, spare: 0 };
    Job::new((0..ranks as usize).map(|rank| {
        let node = Node::join(memory.try_clone().unwrap(), rank, places, &settings).unwrap();
        Shm::new(Arc::new(node), (0..ranks).map(Peer).collect(), 1, &settings)
    }))
}

fn world(ranks: u32, weather: Weather) -> Job<Sim> {
    let world = World::new(ranks as usize, weather, 1);
    let ends = Job::new((0..ranks).map(|rank| world.endpoint(Peer(rank))));
    Job { tick: Box::new(move || world.tick()), ..ends }
}
