//! Epochs: the one protocol in which all ranks of a job take part.
//!
//! The ranks form a binary tree. The root starts a *wave* with an alert that travels down. Each rank reports
//! upward, adding its own tally to its children's, once it is ready. From the sum the root either starts
//! another wave or sends down a verdict.
//!
//! | purpose | a rank is ready when | the verdict needs |
//! |---|---|---|
//! | recover, suspend | it has stopped sending and its transfers have ended | as many packets received as sent |
//! | watch for a stall | it has long been blocked, and has checked again since the alert | two identical waves |
//!
//! Watching is what the tree does between other epochs. It stops nobody, and no packet moves for it until a
//! rank has long been blocked. When ranks are excluded, all start afresh on the tree of those that are left.

mod driver;

use std::collections::VecDeque;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use crate::tree::Tree;
use crate::{Identity, Peer};

/// Recoveries closer together than this make each pause twice as long as the last.
const THICK_AND_FAST: Duration = Duration::from_millis(100);
const BACK_OFF: std::ops::RangeInclusive<Duration> = Duration::from_micros(100)..=Duration::from_millis(50);
/// The gap between waves that find a stall about which nothing can be done.
const REST: Duration = Duration::from_secs(1);
/// A wave's number has the tree's view above these bits, so the waves of a later tree come after all earlier ones.
const WAVE_BITS: u32 = 40;

/// Why the job stops sending and drains the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// To start afresh, after a receiver was overrun.
    Recover = 1,
    /// To stay stopped until [`Engine::resume`](crate::Engine::resume).
    Suspend = 2,
}

/// How sure it is that a blocked rank stays blocked unless another rank acts. A job's is its ranks' least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    /// The rank polls, or has other threads at work.
    None,
    /// Another thread or job could free it, but none has stirred for a long time.
    Likely,
    Proven,
}

/// The state of a rank that has long been blocked.
#[derive(Clone, Copy, Debug)]
pub struct Stance {
    /// Grows whenever the rank may have done anything, since a store into shared memory is counted nowhere.
    pub generation: u64,
    pub certainty: Certainty,
}

/// What the rest of the engine must act on.
enum Verdict {
    /// A drain has ended, so no packet from before it is under way.
    Emptied,
    Suspended,
    RaiseBudget,
    Stalled(Certainty),
}

pub(crate) struct Epoch {
    tree: Tree,
    is_paused: bool,
    wave: Wave,
    /// The wave with which the last drain ended, and how many have.
    last_drain: u64,
    drains: u64,
    /// The packets that this rank has sent for epochs.
    packets: u64,
    outgoing: VecDeque<(Peer, Step)>,
    verdicts: VecDeque<Verdict>,
    /// Steps from ranks that have heard of an exclusion before this one.
    ahead: Vec<Step>,
    now: Duration,
    /// When the pause after a recovery ends.
    restart_at: Option<Duration>,
    root: Root,
}

/// This rank's part in the current wave.
#[derive(Default)]
struct Wave {
    number: u64,
    /// `None` while watching.
    purpose: Option<Purpose>,
    tally: Tally,
    children_heard: usize,
    /// How often the rank has said that it is blocked, since the alert.
    checks: u32,
    reported: bool,
}

#[derive(Default)]
struct Root {
    last_tally: Option<Tally>,
    /// No watching wave ends before this.
    resting_until: Duration,
    announced: Option<Certainty>,
    last_recovery: Option<Duration>,
    back_off: Duration,
    /// A suspension that was asked for during a recovery.
    queued: Option<Purpose>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    /// The packets between the ranks of the tree.
    sent: u64,
    received: u64,
    generations: u64,
    /// How many ranks hold a sender back for want of room.
    holding: u64,
    /// How many are less than `Proven`, and less than `Likely`.
    unproven: u32,
    unlikely: u32,
}

/// The payload of an epoch's packet.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Step {
    kind: u32,
    /// A purpose, a certainty, or a pause in microseconds.
    detail: u32,
    wave: u64,
    /// The wave with which the last drain that the sender knows of ended.
    last_drain: u64,
    tally: Tally,
}

/// To the root: start an epoch.
const TRIGGER: u32 = 0;
/// Down: a wave for the purpose in `detail`, or 0 for watching.
const ALERT: u32 = 1;
/// Up the tree: a subtree's answer to a wave.
const REPORT: u32 = 2;
/// Down, each also the alert for a watching wave.
const RECOVERED: u32 = 3;
const DRAINED: u32 = 4;
const RELIEVE: u32 = 5;
const STALLED: u32 = 6;

impl Epoch {
    pub fn new(identity: Identity) -> Self {
        Self {
            tree: Tree::new(identity.rank, identity.size),
            is_paused: false,
            wave: Wave::default(),
            last_drain: 0,
            drains: 0,
            packets: 0,
            outgoing: VecDeque::new(),
            verdicts: VecDeque::new(),
            ahead: Vec::new(),
            now: Duration::ZERO,
            restart_at: None,
            root: Root::default(),
        }
    }

    /// Whether polls have nothing to do for the epoch.
    pub fn is_quiet(&self) -> bool {
        self.outgoing.is_empty() && (self.wave.purpose.is_none() || self.wave.reported)
    }

    /// Names the last drain. Two ranks agree on it unless the verdict of one is on its way.
    pub fn last_drain(&self) -> u64 {
        self.last_drain
    }

    pub fn exclude(&mut self, ranks: impl IntoIterator<Item = Peer>) {
        let view = self.tree.view();
        self.tree.exclude(ranks);
        if self.tree.view() == view {
            return;
        }
        let triggered = self
            .outgoing
            .drain(..)
            .filter(|(_, step)| step.kind == TRIGGER)
            .filter_map(|(_, step)| step.purpose()?);
        let unfinished = triggered.max().max(self.wave.purpose).max(self.root.queued);
        // A rank that was draining stays paused until the new tree has drained too.
        self.wave = Wave { number: u64::from(self.tree.view()) << WAVE_BITS, ..Wave::default() };
        self.root = Root { announced: self.root.announced, ..Root::default() };
        unfinished.into_iter().for_each(|purpose| self.trigger(purpose, u64::MAX));
        for step in std::mem::take(&mut self.ahead) {
            self.handle_step(step);
        }
    }

    /// Asks the root for an epoch, unless it is for a recovery and a drain has ended since `last_drain`.
    fn trigger(&mut self, purpose: Purpose, last_drain: u64) {
        let step = Step {
            kind: TRIGGER,
            detail: purpose as u32,
            wave: self.wave.number,
            last_drain,
            ..Step::default()
        };
        self.outgoing.push_back((self.tree.root(), step));
    }

    fn resume(&mut self) {
        self.is_paused = self.wave.purpose.is_some();
    }

    fn handle_time(&mut self, now: Duration) {
        self.now = now;
        if self.restart_at.take_if(|at| now >= *at).is_some() {
            self.resume();
        }
    }

    /// Counts a check by a rank that is blocked, and tells whether it may report that.
    fn handle_blocked(&mut self) -> bool {
        if self.wave.purpose.is_some() || self.is_paused {
            return false;
        }
        // The check before the first one counted may be older than the alert.
        self.wave.checks += 1;
        self.wave.checks >= 2 && self.now >= self.root.resting_until
    }

    /// `None` if the step makes no sense.
    fn handle_step(&mut self, step: Step) -> Option<()> {
        let view = (step.wave >> WAVE_BITS) as u32;
        match step.kind {
            _ if view > self.tree.view() => self.ahead.push(step),
            TRIGGER => self.handle_trigger(step.purpose()??, step.last_drain),
            REPORT if step.wave == self.wave.number => {
                self.wave.tally.add(&step.tally);
                self.wave.children_heard += 1;
            }
            // An epoch can start while a watching wave is under way, and overtake its alert.
            REPORT => {}
            ALERT..=STALLED if step.wave <= self.wave.number => {}
            ALERT => self.descend(step, step.purpose()?),
            RECOVERED..=STALLED => self.descend(step, None),
            _ => return None,
        }
        Some(())
    }

    fn handle_trigger(&mut self, purpose: Purpose, last_drain: u64) {
        match self.wave.purpose {
            _ if last_drain < self.last_drain && purpose == Purpose::Recover => {}
            None => self.announce(ALERT, purpose as u32),
            Some(current) if current < purpose => self.root.queued = Some(purpose),
            Some(_) => {}
        }
    }

    /// Starts the next wave, from the root.
    fn announce(&mut self, kind: u32, detail: u32) {
        let wave = self.wave.number + 1;
        let last_drain = if matches!(kind, RECOVERED | DRAINED) { wave } else { self.last_drain };
        self.handle_step(Step { kind, detail, wave, last_drain, ..Step::default() });
    }

    /// Passes on an alert or verdict, and acts on it.
    fn descend(&mut self, step: Step, purpose: Option<Purpose>) {
        self.outgoing.extend(self.tree.children().iter().map(|&child| (child, step)));
        if step.last_drain > self.last_drain {
            (self.last_drain, self.drains) = (step.last_drain, self.drains + 1);
            self.verdicts.push_back(Verdict::Emptied);
        }
        self.wave = Wave { number: step.wave, purpose, ..Wave::default() };
        match step.kind {
            ALERT if purpose.is_some() => (self.is_paused, self.restart_at) = (true, None),
            RECOVERED => {
                self.restart_at = Some(self.now + Duration::from_micros(step.detail.into()));
                self.handle_time(self.now);
            }
            DRAINED => self.verdicts.push_back(Verdict::Suspended),
            RELIEVE => self.verdicts.push_back(Verdict::RaiseBudget),
            STALLED => {
                let is_proven = step.detail == Certainty::Proven as u32;
                self.verdicts.push_back(Verdict::Stalled(if is_proven {
                    Certainty::Proven
                } else {
                    Certainty::Likely
                }));
            }
            _ => {}
        }
    }

    /// Whether this wave waits only for this rank's own tally.
    fn awaits_own_tally(&self) -> bool {
        !self.wave.reported && self.wave.children_heard >= self.tree.children().len()
    }

    /// Adds this rank's tally to its children's, and passes the sum up.
    fn report(&mut self, own: &Tally) {
        self.wave.tally.add(own);
        self.wave.reported = true;
        let Wave { number: wave, tally, purpose, .. } = self.wave;
        match (self.tree.parent(), purpose) {
            (Some(parent), _) => {
                self.outgoing.push_back((parent, Step { kind: REPORT, wave, tally, ..Step::default() }))
            }
            (None, Some(purpose)) => self.judge_drain(purpose, tally),
            (None, None) => self.judge_stall(tally),
        }
    }

    /// Nobody sends once it has reported, so one wave whose counts agree shows that the network is empty.
    fn judge_drain(&mut self, purpose: Purpose, tally: Tally) {
        let root = &mut self.root;
        let purpose = root.queued.take().unwrap_or(purpose);
        root.last_tally = None;
        if tally.sent != tally.received {
            return self.announce(ALERT, purpose as u32);
        } else if purpose == Purpose::Suspend {
            return self.announce(DRAINED, 0);
        }
        root.back_off = match root.last_recovery.replace(self.now) {
            Some(last) if self.now < last + root.back_off + THICK_AND_FAST => {
                (root.back_off * 2).clamp(*BACK_OFF.start(), *BACK_OFF.end())
            }
            _ => Duration::ZERO,
        };
        let pause = root.back_off.as_micros() as u32;
        self.announce(RECOVERED, pause);
    }

    /// Every count in a tally only grows, so two equal sums mean that no rank did anything in between. All
    /// checked their conditions after the first wave had ended, and nothing was on its way to change one.
    fn judge_stall(&mut self, tally: Tally) {
        let root = &mut self.root;
        if root.last_tally.replace(tally) != Some(tally) {
            return self.announce(ALERT, 0);
        }
        let is_empty = tally.sent == tally.received;
        let certainty = match tally {
            Tally { unproven: 0, .. } => Certainty::Proven,
            Tally { unlikely: 0, .. } => Certainty::Likely,
            _ => Certainty::None,
        };
        if is_empty && tally.holding > 0 {
            root.last_tally = None;
            self.announce(RELIEVE, 0);
        } else if is_empty && certainty > root.announced.unwrap_or(Certainty::None) {
            root.announced = Some(certainty);
            self.announce(STALLED, certainty as u32);
        } else {
            root.resting_until = self.now + REST;
            self.announce(ALERT, 0);
        }
    }
}

impl Step {
    /// `None` if the detail is neither a purpose nor watching.
    fn purpose(&self) -> Option<Option<Purpose>> {
        [None, Some(Purpose::Recover), Some(Purpose::Suspend)].get(self.detail as usize).copied()
    }
}

impl Tally {
    fn add(&mut self, other: &Self) {
        self.sent += other.sent;
        self.received += other.received;
        self.generations += other.generations;
        self.holding += other.holding;
        self.unproven += other.unproven;
        self.unlikely += other.unlikely;
    }
}
