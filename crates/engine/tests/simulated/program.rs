//! Random programs, together with what a naive model says that each receive must get.
//!
//! Steps are added for all ranks in one global order, and each waits only for earlier ones or its own. So
//! a program ends even if no send is buffered, except where it leans on buffering on purpose.

use dunlin_engine::{ANY_SOURCE, ANY_TAG, Mode, Pattern};
use fastrand::Rng;

use crate::pattern;

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: u32,
    pub to: u32,
    pub context: u64,
    pub tag: i32,
    pub len: usize,
    /// Decides the bytes.
    pub serial: usize,
}

impl Message {
    pub fn bytes(&self) -> Vec<u8> {
        (0..self.len).map(|at| (self.serial * 131 + at * 7 + at / 256) as u8).collect()
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Send(Message, Mode),
    /// It must get the one of `expected` that is from the source that its status names.
    Receive {
        pattern: Pattern,
        room: usize,
        expected: Vec<Message>,
        by_probe: bool,
    },
    /// Like `Receive`, but it ends before the next step, and is posted only after so many polls.
    BlockingReceive {
        pattern: Pattern,
        room: usize,
        expected: Vec<Message>,
        attempts: u32,
    },
    /// For all that the rank has started.
    Wait,
    Compute(u64),
    /// Stands for a store into shared memory, and for a wait on one.
    Raise(usize),
    Await(usize),
    /// Starts a synchronous send that nobody receives, and cancels it.
    Cancel(Message),
    Trigger,
}

pub struct Program {
    pub steps: Vec<Vec<Step>>,
    pub flags: usize,
    pub leans_on_buffering: bool,
    random: Rng,
    serial: usize,
    eager_limit: usize,
}

impl Program {
    pub fn valid(seed: u64, eager_limit: usize) -> Self {
        let mut random = Rng::with_seed(seed);
        let most = [4, 4, 8, 8, 16, 64][random.usize(..6)];
        let steps = vec![Vec::new(); random.usize(2..=most)];
        let mut program = Self { steps, flags: 0, leans_on_buffering: false, random, serial: 0, eager_limit };
        for _ in 0..program.random.usize(1..30) {
            let (a, b) = (program.rank(), program.rank());
            match program.random.u8(0..20) {
                0..8 => program.burst(a, b, false),
                8 => program.burst(a, b, true),
                9..12 => program.gather(a),
                12..14 => program.add(a, Step::Wait),
                14..16 => program.pause(a),
                16..18 => program.flag(a, b),
                18 => {
                    let message = program.message(a, b, 2, 0, 1500);
                    program.add(a, Step::Cancel(message));
                }
                _ => program.add(a, Step::Trigger),
            }
        }
        program
    }

    /// Adds, at random places, a receive that nothing matches or a cycle of sends that nothing buffers.
    pub fn spoil(&mut self) {
        let (first, ranks) = (self.rank(), self.steps.len() as u32);
        let length = self.random.u32(0..=ranks.min(5));
        for place in 0..length.max(1) {
            let (from, to) = ((first + place) % ranks, (first + (place + 1) % length.max(1)) % ranks);
            let step = match length {
                0 => Step::Receive {
                    pattern: pattern(3, ANY_SOURCE, 0),
                    room: 0,
                    expected: vec![],
                    by_probe: false,
                },
                _ => Step::Send(self.message(from, to, 3, 0, 1500), Mode::Synchronous),
            };
            let at = self.random.usize(..=self.steps[from as usize].len());
            self.steps[from as usize].splice(at..at, [step, Step::Wait]);
        }
    }

    /// Some messages from one rank to another, received in any order that their tags allow.
    fn burst(&mut self, from: u32, to: u32, leaning: bool) {
        let (context, longest) = (self.random.u64(0..2), if leaning { self.eager_limit } else { 1500 });
        self.leans_on_buffering |= leaning;
        let mut pending = Vec::new();
        for _ in 0..self.random.usize(1..12) {
            let tag = self.random.i32(0..4);
            let message = self.message(from, to, context, tag, longest);
            let is_synchronous = !leaning && self.random.u8(0..4) == 0;
            self.add(
                from,
                Step::Send(message, if is_synchronous { Mode::Synchronous } else { Mode::Standard }),
            );
            if leaning {
                self.add(from, Step::Wait);
            }
            pending.push(message);
        }
        while !pending.is_empty() {
            let tag = if self.random.u8(0..4) == 0 {
                ANY_TAG
            } else {
                pending[self.random.usize(..pending.len())].tag
            };
            let oldest = pending.iter().position(|message| tag == ANY_TAG || message.tag == tag).unwrap();
            self.receive(to, pattern(context, from as i32, tag), vec![pending.remove(oldest)]);
        }
        if self.random.bool() {
            self.add(from, Step::Wait);
        }
    }

    /// A message from each of some ranks, received from any source.
    fn gather(&mut self, to: u32) {
        let context = 100 + self.serial as u64;
        let senders = self.random.choose_multiple(0..self.steps.len() as u32, 10);
        let messages: Vec<_> =
            senders.into_iter().map(|from| self.message(from, to, context, 1, 1500)).collect();
        for message in &messages {
            self.add(message.from, Step::Send(*message, Mode::Standard));
        }
        for tag in [1, ANY_TAG].into_iter().cycle().take(messages.len()) {
            self.receive(to, pattern(context, ANY_SOURCE, tag), messages.clone());
        }
    }

    fn receive(&mut self, rank: u32, pattern: Pattern, expected: Vec<Message>) {
        let room = if self.random.u8(0..10) == 0 { self.random.usize(0..1500) } else { 1500 };
        let by_probe = self.random.u8(0..5) == 0;
        // A rank that sends to itself cannot wait until it has started every receive.
        let may_wait = expected.iter().all(|message| message.from != rank);
        if may_wait && self.random.u8(0..3) == 0 {
            let attempts = self.random.u32(0..30);
            return self.add(rank, Step::BlockingReceive { pattern, room, expected, attempts });
        }
        self.add(rank, Step::Receive { pattern, room, expected, by_probe });
        if may_wait && self.random.u8(0..3) == 0 {
            self.add(rank, Step::Wait);
        }
    }

    fn flag(&mut self, from: u32, to: u32) {
        self.pause(from);
        self.add(from, Step::Raise(self.flags));
        self.add(to, Step::Await(self.flags));
        self.flags += 1;
    }

    fn pause(&mut self, rank: u32) {
        let ticks = self.random.u64(1..120);
        self.add(rank, Step::Compute(ticks));
    }

    fn message(&mut self, from: u32, to: u32, context: u64, tag: i32, longest: usize) -> Message {
        self.serial += 1;
        let longest = if self.random.bool() { longest } else { longest.min(60) };
        Message { from, to, context, tag, len: self.random.usize(0..=longest), serial: self.serial }
    }

    fn rank(&mut self) -> u32 {
        self.random.u32(..self.steps.len() as u32)
    }

    fn add(&mut self, rank: u32, step: Step) {
        self.steps[rank as usize].push(step);
    }
}
