//! Matching offload. A third of the random programs use it too.

use dunlin_engine::sim::{Simulation, Weather};
use dunlin_engine::{ANY_TAG, Host, Link, Mode};
use dunlin_params::settings::engine::{Engine as Settings, Matching};

use crate::{irecv, isend, pattern};

fn settings() -> Settings {
    Settings { matching: Matching::Fabric, send_slots: 4, overflow_patience: 30, ..Settings::default() }
}

const PAYLOAD: usize = 1000;

fn weather() -> Weather {
    Weather { max_delay: 3, link: Link { eager_limit: PAYLOAD, ..Weather::CALM.link }, ..Weather::CALM }
}

#[test]
fn a_flooded_rank_stays_within_its_budget_and_can_take_the_last_message_first() {
    const RANKS: u32 = 32;
    const MESSAGES: u8 = 40;
    const BUDGET: usize = 3 * RANKS as usize * PAYLOAD;
    let settings = Settings { unexpected_budget: BUDGET, send_slots: 48, ..settings() };
    let simulation = Simulation::new(RANKS as usize, weather(), &settings, 1);
    let outcome = simulation.run(async |rank| {
        if rank.peer().0 > 0 {
            let data: Vec<_> = (0..MESSAGES).map(|number| [number; PAYLOAD]).collect();
            let start = |data: &[u8; PAYLOAD]| isend(rank, 0, 0, data[0].into(), data, Mode::Standard);
            for send in data.iter().map(start).collect::<Vec<_>>() {
                rank.complete(send).await;
            }
            return;
        }
        for (number, source) in
            (0..MESSAGES).rev().flat_map(|number| (1..RANKS).map(move |rank| (number, rank)))
        {
            let mut room = [!number; PAYLOAD];
            rank.complete(irecv(rank, pattern(0, source as i32, number.into()), &mut room)).await;
            assert_eq!(room, [number; PAYLOAD]);
            assert!(rank.with(|engine| engine.dump().unexpected_bytes) <= BUDGET);
        }
    });
    assert!(outcome.is_ok() && simulation.rank(0).notices().is_empty());
    assert!((1..=BUDGET / PAYLOAD).contains(&simulation.world().most_unmatched()));
}

#[test]
fn overflow_on_1024_ranks_at_once_makes_one_epoch_and_keeps_the_order() {
    const RANKS: u32 = 1024;
    const MESSAGES: u8 = 30;
    let simulation = Simulation::new(RANKS as usize, weather(), &settings(), 1);
    let outcome = simulation.run(async |rank| {
        let (next, previous) = ((rank.peer().0 + 1) % RANKS, (rank.peer().0 + RANKS - 1) % RANKS);
        // Nobody receives before all its sends have ended, so every rank runs out of slots.
        for number in 0..MESSAGES {
            rank.complete(isend(rank, next, 0, number.into(), &[number], Mode::Standard)).await;
        }
        for number in 0..MESSAGES {
            let mut room = [0];
            let status = rank.complete(irecv(rank, pattern(0, previous as i32, ANY_TAG), &mut room)).await;
            assert_eq!((status.tag, room), (number.into(), [number]));
        }
        rank.with(|engine| (engine.epochs().0, engine.queue_lengths()))
    });
    assert_eq!(outcome, Ok(vec![(1, (0, 0, 0)); RANKS as usize]));
    assert_eq!(simulation.world().most_unmatched(), settings().send_slots);
}

#[test]
fn the_fabric_matches_what_is_posted_and_ids_are_recycled() {
    let simulation = Simulation::new(2, Weather::CALM, &Settings { context_ids: 3, ..settings() }, 1);
    let outcome = simulation.run(async |rank| {
        let (other, mut in_the_fabric) = (1 - rank.peer().0, 0);
        for context in 0..40 {
            let mut room = [0];
            let receive = irecv(rank, pattern(context << 40, other as i32, i32::MAX), &mut room);
            in_the_fabric += usize::from(rank.with(|engine| engine.queue_lengths().0) == 0);
            rank.complete(isend(rank, other, context << 40, i32::MAX, &[context as u8], Mode::Synchronous))
                .await;
            rank.complete(receive).await;
            assert_eq!(room, [context as u8]);
        }
        in_the_fabric
    });
    assert!(outcome.as_ref().unwrap().iter().all(|&count| count >= 15), "{outcome:?}");
}

#[test]
fn a_receive_in_the_fabric_is_cancelled() {
    let simulation = Simulation::new(1, Weather::CALM, &settings(), 1);
    let outcome = simulation.run(async |rank| {
        let receive = irecv(rank, pattern(0, 0, 7), &mut []);
        rank.with(|engine| engine.cancel(receive));
        rank.complete(receive).await.outcome == dunlin_engine::Outcome::Cancelled
    });
    assert_eq!(outcome, Ok(vec![true]));
}
