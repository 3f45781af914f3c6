//! Ranks that exit or fail while the others go on.

use dunlin_engine::sim::{Deadlock, Simulation, Weather};
use dunlin_engine::{ANY_SOURCE, Host, Mode, Notice, Outcome, Peer, Purpose};
use dunlin_params::settings::engine::Engine as Settings;
use dunlin_report::Queues;

use crate::{irecv, isend, pattern, seeds};

/// Some ranks send to their neighbours and exit, with messages on their way to them. The rest hear of it at
/// different times, in two steps, and then run `rest`.
fn after_exits(seed: u64, rest: impl AsyncFn(dunlin_engine::sim::Rank<'_>, bool)) -> Result<(), Deadlock> {
    let mut random = fastrand::Rng::with_seed(seed);
    let ranks = random.u32(2..20);
    let (survivor, share) = (random.u32(..ranks), random.f64());
    let gone: Vec<_> =
        (0..ranks).filter(|&rank| rank != survivor && random.f64() < share).map(Peer).collect();
    let lowest = (0..ranks).map(Peer).find(|rank| !gone.contains(rank));
    let weather = Weather { max_delay: 9, ..Weather::CALM };
    let simulation = Simulation::new(ranks as usize, weather, &Settings::default(), seed);
    let outcome = simulation.run(async |rank| {
        let me = rank.peer();
        rank.complete(isend(rank, (me.0 + 1) % ranks, 0, 0, &[1], Mode::Standard)).await;
        if gone.contains(&me) {
            return rank.exit();
        }
        for known in [gone.len() / 2, gone.len()] {
            rank.compute(1 + (seed + 7 * u64::from(me.0)) % 40).await;
            rank.with(|engine| engine.exclude(gone[..known].iter().copied()));
        }
        assert_eq!(rank.complete(irecv(rank, pattern(0, ANY_SOURCE, 0), &mut [0])).await.len, 1);
        rest(rank, Some(me) == lowest).await;
    });
    outcome.map(drop)
}

#[test]
fn a_deadlock_is_found_among_the_ranks_that_are_left() {
    for seed in seeds(60) {
        let outcome = after_exits(seed, async |rank, _| {
            _ = rank.complete(irecv(rank, pattern(1, ANY_SOURCE, 0), &mut [])).await
        });
        assert_eq!(outcome, Err(Deadlock), "seed {seed}");
    }
}

#[test]
fn the_ranks_that_are_left_can_be_suspended() {
    for seed in seeds(60) {
        let outcome = after_exits(seed, async |rank, is_lowest| {
            if is_lowest {
                rank.with(|engine| engine.trigger(Purpose::Suspend));
            }
            rank.until(|| rank.notices().contains(&Notice::Drained).then_some(())).await;
        });
        assert_eq!(outcome, Ok(()), "seed {seed}");
    }
}

#[test]
fn whatever_is_under_way_with_a_failed_peer_ends_and_names_it() {
    // These outlive the ranks, since transfers that were under way may still reach a dead rank's memory.
    let (data, rooms) = (vec![7; 1 << 20], [0, 1].map(|_| std::cell::RefCell::new(vec![0; 1 << 20])));
    for seed in seeds(1000) {
        rooms.iter().for_each(|room| room.borrow_mut().fill(0));
        let has_peer_matched = std::cell::Cell::new(false);
        let simulation = Simulation::new(2, Weather::rough(seed), &Settings::default(), seed);
        let outcome = simulation.run(async |rank| {
            let other = 1 - rank.peer().0;
            let requests = [
                isend(rank, other, 0, 0, &data, Mode::Standard),
                isend(rank, other, 0, 1, &[1], Mode::Synchronous),
                irecv(rank, pattern(0, other as i32, 0), &mut rooms[rank.peer().index()].borrow_mut()),
            ];
            let has_matched =
                |queues: Queues| queues.posted.entries.is_empty() && queues.parked.entries.is_empty();
            rank.until(|| has_matched(rank.with(|engine| engine.dump())).then_some(())).await;
            if other == 0 {
                rank.until(|| has_peer_matched.get().then_some(())).await;
                return rank.exit();
            }
            has_peer_matched.set(true);
            rank.compute(50).await;
            // The peer may not have come to its exit yet, and only a dead rank is ever declared dead.
            simulation.kill(1, || 0);
            rank.with(|engine| engine.fail(Peer(1)));
            let requests = requests.into_iter().chain([isend(rank, 1, 0, 2, &[1], Mode::Standard)]);
            for (request, room) in requests.zip([Some(&rooms[1]), None, Some(&rooms[0]), None]) {
                match rank.complete(request).await.outcome {
                    // Now and then a long message is through before the death.
                    Outcome::Completed => {
                        assert!(room.is_some_and(|room| *room.borrow() == data), "seed {seed}")
                    }
                    outcome => assert_eq!(outcome, Outcome::Failed(Peer(1)), "seed {seed}"),
                }
            }
            // An unexpected message that was still arriving keeps its request, to fail the receive that takes it.
            let (_, unexpected, requests) = rank.with(|engine| engine.queue_lengths());
            assert!(requests <= unexpected, "seed {seed}");
        });
        assert_eq!(outcome.map(drop), Ok(()), "seed {seed}");
    }
}
