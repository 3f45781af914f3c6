//! Random programs in rough weather, with tiny pools and budgets.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;

use dunlin_datatype::Buffer;
use dunlin_engine::sim::{Deadlock, Rank, Simulation, Weather};
use dunlin_engine::{Host, Mode, Notice, Outcome, Purpose, RequestId, Status};
use dunlin_params::settings::engine::{Engine as Settings, Matching};

use crate::program::{Message, Program, Step};
use crate::{irecv, isend, seeds};

#[test]
fn valid_programs_deliver_everything_in_order_within_the_budget() {
    for seed in seeds(400) {
        let (simulation, program) = setting(seed);
        let shared = Shared::new(&program);
        let queues =
            || (0..program.steps.len()).map(|rank| simulation.rank(rank).with(|engine| engine.dump()));
        let outcome = shared.run(&simulation, &program);
        assert!(outcome.is_ok(), "seed {seed}: a false deadlock: {:?}", queues().collect::<Vec<_>>());
        let sends = program.steps.iter().flatten().filter(|step| matches!(step, Step::Send(..)));
        assert_eq!(shared.received.borrow().len(), sends.count(), "seed {seed}");
        assert_eq!(simulation.world().exposed(), 0, "seed {seed}: a key was not withdrawn");
        for rank in 0..program.steps.len() {
            assert_eq!(simulation.rank(rank).with(|engine| engine.queue_lengths()), (0, 0, 0), "seed {seed}");
        }
    }
}

#[test]
fn deadlocked_programs_are_all_reported() {
    for seed in seeds(100) {
        let (simulation, mut program) = setting(seed);
        program.spoil();
        assert_eq!(Shared::new(&program).run(&simulation, &program), Err(Deadlock), "seed {seed}");
    }
}

#[test]
fn only_programs_that_lean_on_buffering_have_their_budget_raised() {
    let mut raised = 0;
    for seed in seeds(150) {
        let (simulation, program) = setting(seed);
        Shared::new(&program).run(&simulation, &program).unwrap();
        if simulation.rank(0).notices().contains(&Notice::BudgetRaised) {
            assert!(program.leans_on_buffering, "seed {seed}");
            raised += 1;
        }
    }
    assert!(raised > 0 || seeds(150).count() < 150);
}

fn setting(seed: u64) -> (Simulation, Program) {
    let (weather, mut random) = (Weather::rough(seed), fastrand::Rng::with_seed(!seed));
    let settings = Settings {
        unexpected_budget: [0, 1000, 4000, 20_000, 1 << 20][random.usize(..5)],
        unexpected_inline: random.usize(0..=40),
        send_pipeline_depth: random.usize(1..4),
        recv_pipeline_depth: random.usize(1..4),
        rdma_put_retries: random.usize(0..3),
        free_list_num: random.usize(0..3),
        free_list_inc: 1,
        free_list_max: random.usize(1..4),
        matching: [Matching::Software, Matching::Fabric][usize::from(seed % 3 == 2)],
        send_slots: random.usize(1..6),
        overflow_patience: random.usize(1..100),
        context_ids: random.usize(0..4),
        ..Settings::default()
    };
    let program = Program::valid(seed, weather.link.eager_limit);
    let mut simulation = Simulation::new(program.steps.len(), weather, &settings, seed);
    simulation.stall_ticks = random.u64(1..30);
    (simulation, program)
}

struct Shared {
    flags: Vec<Cell<bool>>,
    /// The serial numbers of the messages that have arrived.
    received: RefCell<HashSet<usize>>,
}

/// A request, its memory, and for a receive what it may get.
type Started<'a> = (RequestId, Vec<u8>, Option<&'a [Message]>);

impl Shared {
    fn new(program: &Program) -> Self {
        Self { flags: vec![Cell::new(false); program.flags], received: RefCell::default() }
    }

    fn run(&self, simulation: &Simulation, program: &Program) -> Result<(), Deadlock> {
        simulation.run(|rank| self.perform(rank, &program.steps[rank.peer().index()])).map(drop)
    }

    async fn perform(&self, rank: Rank<'_>, steps: &[Step]) {
        let mut started: Vec<Started<'_>> = Vec::new();
        for step in steps.iter().chain([&Step::Wait]) {
            match step {
                Step::Send(message, mode) => started.push(send(rank, message, *mode)),
                Step::Receive { pattern, room, expected, by_probe } => {
                    let mut room = vec![0xee; *room];
                    let id = if *by_probe {
                        let (message, _) = rank.until(|| rank.with(|engine| engine.claim(*pattern))).await;
                        // SAFETY: `room` is kept until the request is done.
                        let buffer = unsafe { Buffer::bytes(room.as_mut_ptr(), room.len()) };
                        rank.with(|engine| engine.irecv_claimed(message, &buffer))
                    } else {
                        irecv(rank, *pattern, &mut room)
                    };
                    started.push((id, room, Some(expected)));
                }
                Step::BlockingReceive { pattern, room, expected, attempts } => {
                    let mut room = vec![0xee; *room];
                    // SAFETY: `room` is kept until the receive is over.
                    let buffer = unsafe { Buffer::bytes(room.as_mut_ptr(), room.len()) };
                    let probed =
                        rank.with(|engine| engine.probe(*pattern).or_else(|| engine.probe_input(*pattern)));
                    let status = rank.recv(*pattern, &buffer, *attempts).await;
                    let message = |status: Status| (status.source, status.tag, status.sent);
                    assert!(probed.is_none_or(|probed| message(probed) == message(status)));
                    self.check(status, &room, expected);
                }
                Step::Wait => {
                    for request in started.drain(..) {
                        self.finish(rank, request).await;
                    }
                }
                Step::Compute(ticks) => rank.compute(*ticks).await,
                Step::Raise(flag) => self.flags[*flag].set(true),
                Step::Await(flag) => rank.until(|| self.flags[*flag].get().then_some(())).await,
                Step::Cancel(message) => {
                    let (id, _data, _) = send(rank, message, Mode::Synchronous);
                    rank.compute(message.serial as u64 % 3).await;
                    rank.with(|engine| engine.cancel(id));
                    assert_eq!(rank.complete(id).await.outcome, Outcome::Cancelled);
                }
                Step::Trigger => rank.with(|engine| engine.trigger(Purpose::Recover)),
            }
            let queues = rank.with(|engine| engine.dump());
            assert!(queues.unexpected_bytes <= queues.budget, "{queues:?}");
        }
    }

    async fn finish(&self, rank: Rank<'_>, (id, mut memory, expected): Started<'_>) {
        let status = rank.complete(id).await;
        // Anything that still read a send's buffer would now deliver wrong bytes.
        let Some(expected) = expected else { return memory.fill(0) };
        self.check(status, &memory, expected);
    }

    fn check(&self, status: Status, memory: &[u8], expected: &[Message]) {
        let message = expected.iter().find(|message| message.from as i32 == status.source).expect("a sender");
        assert_eq!(
            (status.tag, status.sent, status.len),
            (message.tag, message.len, message.len.min(memory.len()))
        );
        assert_eq!(memory[..status.len], message.bytes()[..status.len]);
        assert!(memory[status.len..].iter().all(|&byte| byte == 0xee));
        assert!(self.received.borrow_mut().insert(message.serial), "{message:?} came twice");
    }
}

fn send(rank: Rank<'_>, message: &Message, mode: Mode) -> Started<'static> {
    let data = message.bytes();
    (isend(rank, message.to, message.context, message.tag, &data, mode), data, None)
}
