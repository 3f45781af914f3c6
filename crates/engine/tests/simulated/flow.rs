//! The budget for unexpected data.

use dunlin_engine::sim::{Rank, Simulation, Weather};
use dunlin_engine::{Host, Mode};
use dunlin_params::settings::engine::Engine as Settings;
use dunlin_transport::Bulk;

use crate::{irecv, isend, pattern};

const BUDGET: usize = 64 << 10;

fn simulation(ranks: usize) -> Simulation {
    Simulation::new(ranks, Weather::CALM, &Settings { unexpected_budget: BUDGET, ..Settings::default() }, 1)
}

async fn send_all(rank: Rank<'_>, count: u32) {
    for number in 0..count {
        let data = number.to_le_bytes();
        rank.complete(isend(rank, 0, 0, 0, &data, Mode::Standard)).await;
    }
}

async fn receive_all(rank: Rank<'_>, from: i32, count: u32) {
    for number in 0..count {
        let mut room = [0; 4];
        rank.complete(irecv(rank, pattern(0, from, 0), &mut room)).await;
        assert_eq!(u32::from_le_bytes(room), number);
    }
}

/// Polls for a while, as a rank does that is busy with other messages, and returns what has piled up.
async fn pile_up(rank: Rank<'_>) -> usize {
    for _ in 0..40 {
        rank.compute(1).await;
    }
    rank.with(|engine| engine.dump().unexpected_bytes)
}

#[test]
fn a_flood_fills_the_budget_and_no_more() {
    let outcome = simulation(4).run(async |rank| {
        if rank.peer().0 != 0 {
            return send_all(rank, 2000).await;
        }
        assert!((BUDGET * 3 / 4..=BUDGET).contains(&pile_up(rank).await));
        for from in 1..4 {
            receive_all(rank, from, 2000).await;
            assert!(pile_up(rank).await <= BUDGET);
        }
        assert_eq!(rank.notices(), []);
    });
    assert!(outcome.is_ok());
}

#[test]
fn an_idle_senders_credit_goes_to_a_busy_one() {
    let outcome = simulation(16).run(async |rank| match rank.peer().0 {
        0 => {
            pile_up(rank).await;
            receive_all(rank, 1, 500).await;
            isend(rank, 2, 0, 1, &[], Mode::Standard);
            assert!(pile_up(rank).await > BUDGET / 3);
            receive_all(rank, 2, 500).await;
        }
        1 => send_all(rank, 500).await,
        2 => {
            rank.complete(irecv(rank, pattern(0, 0, 1), &mut [])).await;
            send_all(rank, 500).await;
        }
        _ => {}
    });
    assert!(outcome.is_ok());
}

#[test]
fn credit_rides_on_replies_however_small_a_ranks_share_is() {
    const ROUNDS: u64 = 200;
    for budget in [128 << 20, 1 << 20, 256 << 10] {
        let settings = Settings { unexpected_budget: budget, ..Settings::default() };
        let outcome = Simulation::new(64, Weather::CALM, &settings, 1).run(async |rank| {
            let (other, data, mut room) = (rank.peer().0 ^ 1, [0; 3000], [0; 3000]);
            for _ in 0..if other < 2 { ROUNDS } else { 0 } {
                let receive = irecv(rank, pattern(0, other as i32, 0), &mut room);
                rank.complete(isend(rank, other, 0, 0, &data, Mode::Standard)).await;
                rank.complete(receive).await;
            }
            rank.with(|engine| engine.counters().packets_sent)
        });
        assert!(outcome.unwrap().iter().all(|&sent| sent <= ROUNDS + 10), "budget {budget}");
    }
}

#[test]
fn an_invitation_lets_a_few_long_messages_go_ahead_of_their_receives() {
    const LEN: usize = 8000;
    let mut weather = Weather::CALM;
    (weather.link.eager_limit, weather.link.bulk) = (LEN / 2, Bulk::CopyOrGet);
    let outcome = Simulation::new(2, weather, &Settings::default(), 1).run(async |rank| {
        let numbers = 0..40u8;
        if rank.peer().0 == 0 {
            for number in numbers {
                rank.complete(isend(rank, 1, 0, 0, &[number; LEN], Mode::Standard)).await;
            }
            return;
        }
        for number in numbers {
            let mut room = [0; LEN];
            rank.complete(irecv(rank, pattern(0, 0, 0), &mut room)).await;
            assert_eq!(room, [number; LEN]);
            // Only the first receive was posted in time, so only it has invited.
            assert_eq!(pile_up(rank).await / LEN, 15usize.saturating_sub(number.into()), "after {number}");
        }
    });
    assert!(outcome.is_ok());
}
