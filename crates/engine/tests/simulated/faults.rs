//! Ranks that die at random steps, in rough weather.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use dunlin_engine::sim::{Rank, Simulation, Weather};
use dunlin_engine::{ANY_SOURCE, Context, Decision, Envelope, Host, Members, Mode, Outcome, Peer, Roll};
use dunlin_params::settings::engine::Engine as Settings;

use crate::{irecv, pattern, seeds};

const ROUNDS: u64 = 4;

fn tolerant() -> Settings {
    Settings { fault_tolerance: true, ..Settings::default() }
}

fn open(rank: Rank<'_>, context: Context, everyone: &Members) {
    let (place, sources) = (everyone.rank_of(rank.peer()).unwrap(), 0..everyone.len());
    let roll = Roll { everyone: everyone.clone(), rank: place, sources };
    rank.with(|engine| engine.open_scope(context, roll, Arc::default()));
}

async fn agree(rank: Rank<'_>, context: Context, flag: u32) -> Decision {
    let number = rank.with(|engine| engine.start_agreement(context, flag));
    rank.until(|| rank.with(|engine| engine.take_decision(context, number))).await
}

/// Passes a message around the ring, and tells whether that succeeded here. Whoever fails revokes.
async fn exchange(rank: Rank<'_>, context: Context, members: &Members, random: &mut fastrand::Rng) -> bool {
    let (me, size) = (members.rank_of(rank.peer()).unwrap(), members.len());
    let (to, from) = (members.peer((me + 1) % size), (me + size - 1) % size);
    let (data, mut room) = (vec![me as u8; random.usize(..1500)], vec![255; 1500]);
    let source = if random.bool() { from as i32 } else { ANY_SOURCE };
    let receive = irecv(rank, pattern(context.0, source, 0), &mut room);
    let envelope = Envelope { context, source: me as i32, tag: 0, signature: 0 };
    // SAFETY: the send is completed below.
    let buffer = unsafe { dunlin_datatype::Buffer::bytes(data.as_ptr(), data.len()) };
    let mode = if random.bool() { Mode::Standard } else { Mode::Synchronous };
    let send = rank.with(|engine| engine.isend(to, envelope, &buffer, mode));
    let received = rank.complete(receive).await;
    assert!(room[..received.len].iter().all(|&byte| byte == from as u8));
    let is_well = received.outcome == Outcome::Completed;
    if !is_well {
        rank.with(|engine| engine.revoke(context));
    }
    rank.complete(send).await.outcome == Outcome::Completed && is_well
}

#[test]
fn survivors_agree_on_the_value_and_the_group_and_nothing_hangs() {
    for seed in seeds(300) {
        let mut random = fastrand::Rng::with_seed(!seed);
        let size = 2 + random.usize(..63) * random.usize(..63) * random.usize(..63) / (62 * 62);
        let size = if seed % 50 == 0 { 64 } else { size };
        let settings = Settings { unexpected_budget: [0, 4000, 1 << 20][random.usize(..3)], ..tolerant() };
        let simulation = Simulation::new(size, Weather::rough(seed), &settings, seed);
        // The low ranks, which are the roots, die most.
        let horizon = random.u64(1..40) * Weather::rough(seed).max_delay;
        let victims =
            (0..random.usize(1..size.min(8))).map(|_| random.usize(..size).min(random.usize(..size)));
        let victims: Vec<_> = victims.collect();
        let deaths: BTreeMap<_, _> =
            victims.into_iter().map(|victim| (victim, random.u64(..horizon))).collect();
        let delays = RefCell::new(random.fork());

        let program = async |rank: Rank<'_>| {
            let mut random = fastrand::Rng::with_seed(seed << 8 | u64::from(rank.peer().0));
            let (mut members, mut history) = (Members::range(Peer(0), size), Vec::new());
            let mut context = Context(0);
            for _ in 0..ROUNDS {
                open(rank, context, &members);
                exchange(rank, context, &members, &mut random).await;
                let decision = agree(rank, context, !(1 << (rank.peer().0 % 32))).await;
                assert_eq!(
                    decision.flag >> (rank.peer().0 % 32) & 1,
                    0,
                    "the decision lacks a survivor's vote"
                );
                rank.with(|engine| engine.close_scope(context));
                members = members.select((0..members.len()).filter(|place| !decision.failed.contains(place)));
                context = decision.context;
                history.push((decision, members.clone()));
            }
            history
        };
        let histories = simulation.run(async |rank| {
            let me = rank.peer().index();
            let mut work = std::pin::pin!(program(rank));
            poll_fn(|context| {
                let is_due = deaths.get(&me).is_some_and(|&tick| simulation.world().now() >= tick);
                let history = if is_due { Poll::Pending } else { work.as_mut().poll(context) };
                if is_due || history.is_ready() && deaths.contains_key(&me) {
                    simulation.kill(me, || delays.borrow_mut().u64(..60));
                }
                history
            })
            .await
        });

        let histories = histories.unwrap_or_else(|_| panic!("seed {seed}: a deadlock"));
        assert_eq!(histories.len(), size - deaths.len(), "seed {seed}");
        assert!(histories.iter().all(|history| *history == histories[0]), "seed {seed}: {histories:?}");
        let left = &histories[0].last().unwrap().1;
        let is_kept = |rank| left.rank_of(Peer(rank as u32)).is_some();
        assert!((0..size).all(|rank| is_kept(rank) || deaths.contains_key(&rank)), "seed {seed}");
    }
}

#[test]
fn an_agreement_takes_twice_the_logarithm_in_rounds_and_a_freed_communicator_is_forgotten() {
    for size in [2, 7, 64, 1024] {
        let (simulation, context) = (Simulation::new(size, Weather::CALM, &tolerant(), 0), Context(0));
        let ends = simulation.run(async |rank| {
            open(rank, context, &Members::range(Peer(0), size));
            agree(rank, context, 0).await;
            let end = simulation.world().now();
            rank.with(|engine| engine.close_scope(context));
            rank.until(|| rank.with(|engine| !engine.has_scope(context)).then_some(end)).await
        });
        assert!(ends.unwrap().into_iter().max().unwrap() <= 2 * u64::from(size.ilog2()), "{size} ranks");
    }
}

#[test]
fn a_revocation_reaches_the_last_survivor_although_all_others_die() {
    let (size, context) = (40, Context(0));
    let simulation = Simulation::new(size, Weather::CALM, &tolerant(), 0);
    (1..size).filter(|&rank| rank != 23).for_each(|rank| simulation.kill(rank, || 20));
    let outcomes = simulation.run(async |rank| {
        open(rank, context, &Members::range(Peer(0), size));
        if rank.peer() == Peer(0) {
            rank.with(|engine| engine.revoke(context));
        }
        rank.complete(irecv(rank, pattern(0, 0, 0), &mut [])).await.outcome
    });
    assert_eq!(outcomes, Ok(vec![Outcome::Revoked; 2]));
}
