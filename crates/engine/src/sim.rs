//! The simulator: unchanged engines, any number of ranks in one process, and a virtual clock.
//!
//! A rank's program is a future, which is polled until it ends; it needs no waker. Everything follows from
//! the seed, which a failure prints.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Engine as Settings;
pub use dunlin_transport::sim::{Sim, Weather, World};

use crate::{Certainty, Engine, Host, Identity, Notice, Pattern, Peer, Receipt, RequestId, Stance, Status};

/// What one tick of the virtual clock stands for.
pub const TICK: Duration = Duration::from_millis(1);
/// The ticks without a sign of life after which a run counts as hung.
const HUNG: u64 = 20_000;

pub struct Simulation {
    world: World,
    ranks: Vec<State>,
    seed: u64,
    /// The ticks after which a waiting rank counts as blocked.
    pub stall_ticks: u64,
}

struct State {
    engine: RefCell<Engine<Sim>>,
    /// The tick until which the rank computes, and makes no call.
    away_until: Cell<u64>,
    generation: Cell<u64>,
    notices: RefCell<Vec<Notice>>,
    is_dead: Cell<bool>,
    /// The deaths that it has yet to hear of, each with the tick at which it will.
    news: RefCell<VecDeque<(u64, Peer)>>,
}

/// One simulated rank.
#[derive(Clone, Copy)]
pub struct Rank<'a> {
    state: &'a State,
    world: &'a World,
}

/// The job stalled, and the engines proved it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlock;

impl Simulation {
    pub fn new(ranks: usize, weather: Weather, settings: &Settings, seed: u64) -> Self {
        let world = World::new(ranks, weather, seed);
        let state = |rank| {
            let identity = Identity { job: seed, rank: Peer(rank), size: ranks as u32 };
            let engine = RefCell::new(Engine::new(world.endpoint(Peer(rank)), identity, settings));
            let (away_until, generation, notices, is_dead, news) = Default::default();
            State { engine, away_until, generation, notices, is_dead, news }
        };
        Self { ranks: (0..ranks as u32).map(state).collect(), world, seed, stall_ticks: 100 }
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn rank(&self, rank: usize) -> Rank<'_> {
        Rank { state: &self.ranks[rank], world: &self.world }
    }

    /// Stops a rank for good. As under the launcher, all others hear of the deaths in one order, each after its own
    /// `delay`.
    pub fn kill(&self, rank: usize, mut delay: impl FnMut() -> u64) {
        self.rank(rank).exit();
        if !self.ranks[rank].is_dead.replace(true) {
            self.world.kill(Peer(rank as u32));
            for state in &self.ranks {
                state.news.borrow_mut().push_back((self.world.now() + delay(), Peer(rank as u32)));
            }
        }
    }

    /// Runs `program` on every rank until all have ended or died, and gives the results of the living. A rank that has
    /// ended still polls, as one in `MPI_Finalize` does.
    pub fn run<'a, F: Future + 'a>(
        &'a self,
        mut program: impl FnMut(Rank<'a>) -> F,
    ) -> Result<Vec<F::Output>, Deadlock> {
        let _seed = SeedOnPanic(self.seed);
        let mut runners: Vec<_> = (0..self.ranks.len())
            .map(|rank| Runner {
                future: Box::pin(program(self.rank(rank))),
                output: None,
                seen: (0, 0),
                since: self.world.now(),
            })
            .collect();
        loop {
            for (rank, runner) in runners.iter_mut().enumerate() {
                runner.step(self.rank(rank), self.stall_ticks)?;
            }
            if runners.iter().zip(&self.ranks).all(|(runner, it)| runner.output.is_some() || it.is_dead.get())
            {
                let living = runners.into_iter().zip(&self.ranks).filter(|(_, state)| !state.is_dead.get());
                return Ok(living.flat_map(|(runner, _)| runner.output).collect());
            }
            let now = self.world.now();
            assert!(
                runners.iter().any(|runner| now < runner.since + HUNG),
                "the job hangs, and no deadlock is reported"
            );
            self.world.tick();
        }
    }
}

struct Runner<F: Future> {
    future: Pin<Box<F>>,
    output: Option<F::Output>,
    /// The engine's activity and the rank's generation, and the tick at which either last changed.
    seen: (u64, u64),
    since: u64,
}

impl<F: Future> Runner<F> {
    /// One tick of one rank.
    fn step(&mut self, rank: Rank<'_>, stall_ticks: u64) -> Result<(), Deadlock> {
        let (now, state) = (rank.world.now(), rank.state);
        if state.is_dead.get() || now < state.away_until.get() {
            self.since = if state.away_until.get() == u64::MAX { self.since } else { now };
            return Ok(());
        }
        while let Some((_, peer)) = state.news.borrow_mut().pop_front_if(|(due, _)| *due <= now) {
            rank.with(|engine| {
                engine.declare_failed(peer);
                engine.exclude([peer]);
            });
        }
        // The program goes first, so that a blocking receive can be the one to poll its message.
        loop {
            if self.output.is_none()
                && let Poll::Ready(output) =
                    self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                self.output = Some(output);
                rank.stir();
            }
            if state.is_dead.get() || !rank.with(Engine::progress) || now < state.away_until.get() {
                break;
            }
        }
        if state.is_dead.get() {
            return Ok(());
        }
        let engine = &mut *state.engine.borrow_mut();
        let seen = (engine.activity(), state.generation.get());
        if std::mem::replace(&mut self.seen, seen) != seen {
            self.since = now;
        }
        let is_blocked = now >= self.since + stall_ticks && now >= state.away_until.get();
        engine.tick(
            TICK * now as u32,
            is_blocked.then_some(Stance { generation: seen.1, certainty: Certainty::Proven }),
        );
        while let Some(notice) = engine.next_notice() {
            match notice {
                Notice::Failed { cause, .. } => panic!("{cause}"),
                Notice::Stalled(_) => return Err(Deadlock),
                Notice::Summon(_) => {}
                notice => state.notices.borrow_mut().push(notice),
            }
        }
        Ok(())
    }
}

impl Rank<'_> {
    pub fn peer(self) -> Peer {
        self.with(|engine| engine.identity().rank)
    }

    /// Waits until `condition` gives a value.
    pub async fn until<R>(self, mut condition: impl FnMut() -> Option<R>) -> R {
        let value = poll_fn(|_| condition().map_or(Poll::Pending, Poll::Ready)).await;
        self.stir();
        value
    }

    pub async fn complete(self, request: RequestId) -> Status {
        self.until(|| self.with(|engine| engine.take(request))).await
    }

    /// A blocking receive, which is posted after `attempts` polls without its message.
    pub async fn recv(self, pattern: Pattern, buffer: &Buffer, mut attempts: u32) -> Status {
        let id = loop {
            match self.with(|engine| engine.try_recv(&pattern, buffer, attempts)) {
                Receipt::Received(status) => return self.until(|| Some(status)).await,
                Receipt::Posted(id) => break id,
                Receipt::Other => {}
                Receipt::Unpolled => {
                    if let Some(id) = self.with(|engine| engine.poll_for(Peer(0), pattern, buffer)) {
                        break id;
                    }
                }
                Receipt::Nothing if attempts == 0 => break self.with(|engine| engine.irecv(pattern, buffer)),
                Receipt::Nothing => {
                    attempts -= 1;
                    self.compute(1).await;
                }
            }
        };
        self.complete(id).await
    }

    /// Stays out of the library for some ticks.
    pub async fn compute(self, ticks: u64) {
        let end = self.world.now() + ticks;
        self.state.away_until.set(end);
        self.until(|| (self.world.now() >= end).then_some(())).await;
    }

    /// Makes no call ever again, as a process that has ended.
    pub fn exit(self) {
        self.state.away_until.set(u64::MAX);
    }

    /// The notices so far, other than those that end a run.
    pub fn notices(self) -> Vec<Notice> {
        self.state.notices.borrow().clone()
    }

    fn stir(self) {
        self.state.generation.set(self.state.generation.get() + 1);
    }
}

impl Host for Rank<'_> {
    type Transport = Sim;

    fn with<R>(self, action: impl FnOnce(&mut Engine<Sim>) -> R) -> R {
        action(&mut self.state.engine.borrow_mut())
    }
}

struct SeedOnPanic(u64);

impl Drop for SeedOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {} replays this simulation", self.0);
        }
    }
}
