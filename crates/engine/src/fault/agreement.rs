//! Agreement among the survivors of a communicator, after Herault et al., "Practical Scalable Consensus for
//! Pseudo-Synchronous Distributed Systems" (SC 2015).
//!
//! Ballots are combined up a binary tree from which the dead are spliced out, and the root's decision travels down:
//! twice the tree's height in rounds. A member returns as soon as it knows the decision, and keeps that for stragglers.
//!
//! One whose parent dies tells the new parent its latest decision and repeats its ballot. A living member learns a
//! decision only through all its living ancestors. So a new root, which waits for each of its children, hears of any
//! decision that a survivor has, and adopts it.
//!
//! Members are named by their places here. Each votes in an agreement only once it knows the outcome of the one before,
//! so nobody needs any decision but the latest.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::tree::Tree;
use crate::{Context, Peer};

/// What an agreement has come to. It is the same for all survivors, but for the flag of an intercommunicator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The bitwise and of the flags of those who voted; between two groups, of the other group.
    pub flag: u32,
    /// The places of the failed members, ascending. Whoever has not voted is among them.
    pub failed: Vec<usize>,
    /// One of those whose failure some voter had not acknowledged.
    pub unacknowledged: Option<Peer>,
    /// For a communicator of the others. A root that died may have decided otherwise and sent messages on its own
    /// result, so this depends on who has failed.
    pub context: Context,
}

/// The votes of some members, combined.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Ballot {
    /// Of the first group and of the second.
    pub flags: [u32; 2],
    /// Those that any voter knew to have failed, and those that all had acknowledged.
    pub failed: BTreeSet<u32>,
    pub acknowledged: BTreeSet<u32>,
}

/// A ballot or a decision, with the number of its agreement.
#[derive(Clone, Debug)]
pub(super) enum Step {
    Vote(u64, Ballot),
    Decide(u64, Ballot),
}

pub(super) struct Agreement {
    tree: Tree,
    failed: BTreeSet<u32>,
    /// How many agreements are decided, which is the number of the current one, and the latest decision.
    decided: u64,
    latest: Option<Ballot>,
    /// This member's ballots, from the current agreement on.
    own: VecDeque<Ballot>,
    /// Others' ballots, by agreement and voter.
    heard: BTreeMap<(u64, u32), Ballot>,
    /// The parent that knows of the latest decision, and whether it has the current ballot.
    parent: Option<Peer>,
    has_voted: bool,
    /// The number of the agreement that ends the communicator.
    last: Option<u64>,
    pub outgoing: Vec<(u32, Step)>,
    /// The decisions that have not been taken, by number.
    pub decisions: BTreeMap<u64, Ballot>,
}

impl Ballot {
    fn add(mut self, other: &Self) -> Self {
        self.flags = [0, 1].map(|group| self.flags[group] & other.flags[group]);
        self.failed.extend(&other.failed);
        self.acknowledged.retain(|place| other.acknowledged.contains(place));
        self
    }

    pub fn encode(&self) -> Vec<u32> {
        let head = [self.flags[0], self.flags[1], self.failed.len() as u32];
        head.iter().chain(&self.failed).chain(&self.acknowledged).copied().collect()
    }

    pub fn decode(words: &[u32]) -> Option<Self> {
        let (&[first, second, count], places) = words.split_first_chunk()?;
        let (failed, acknowledged) = places.split_at_checked(count as usize)?;
        let set = |places: &[u32]| places.iter().copied().collect();
        Some(Self { flags: [first, second], failed: set(failed), acknowledged: set(acknowledged) })
    }
}

impl Agreement {
    pub fn new(place: u32, size: u32) -> Self {
        let tree = Tree::new(Peer(place), size);
        Self {
            parent: tree.parent(),
            tree,
            failed: BTreeSet::new(),
            decided: 0,
            latest: None,
            own: VecDeque::new(),
            heard: BTreeMap::new(),
            has_voted: false,
            last: None,
            outgoing: Vec::new(),
            decisions: BTreeMap::new(),
        }
    }

    /// Casts this member's ballot in the next agreement, and returns the number of that.
    pub fn start(&mut self, flags: [u32; 2], acknowledged: &[u32]) -> u64 {
        let acknowledged = acknowledged.iter().copied().collect();
        self.own.push_back(Ballot { flags, failed: BTreeSet::new(), acknowledged });
        self.decided + self.own.len() as u64 - 1
    }

    /// Starts the agreement that nobody needs the communicator any more, unless that has been done.
    pub fn start_last(&mut self) -> bool {
        let is_first_call = self.last.is_none();
        if is_first_call {
            self.last = Some(self.start([0; 2], &[]));
        }
        is_first_call
    }

    /// Whether the last agreement is decided, and all other decisions have been taken.
    pub fn is_over(&self) -> bool {
        self.last.is_some() && self.own.is_empty() && self.decisions.is_empty()
    }

    pub fn includes(&self, place: u32) -> bool {
        self.tree.contains(Peer(place))
    }

    pub fn exclude(&mut self, place: u32, has_failed: bool) {
        self.failed.extend(has_failed.then_some(place));
        self.tree.exclude([Peer(place)]);
    }

    /// The members that must poll for an agreement that this one's program waits for.
    pub fn awaited(&self) -> impl Iterator<Item = u32> {
        let is_waiting = self.own.len() > usize::from(self.last.is_some());
        let relatives = self.tree.children().iter().copied().chain(self.parent);
        relatives.filter(move |_| is_waiting).map(|relative| relative.0)
    }

    pub fn handle(&mut self, sender: u32, step: Step) {
        match step {
            Step::Vote(number, ballot) if number >= self.decided => {
                _ = self.heard.insert((number, sender), ballot)
            }
            Step::Vote(number, _) if number + 1 == self.decided => self.tell_latest(sender),
            Step::Decide(number, ballot) if number == self.decided && !self.own.is_empty() => {
                self.decide(ballot)
            }
            Step::Vote(..) | Step::Decide(..) => {}
        }
    }

    /// Does whatever the ballots and the tree now allow.
    pub fn advance(&mut self) {
        if self.parent != self.tree.parent() {
            (self.parent, self.has_voted) = (self.tree.parent(), false);
            self.parent.into_iter().for_each(|parent| self.tell_latest(parent.0));
        }
        while !self.has_voted
            && let Some(own) = self.own.front()
            && self.tree.children().iter().all(|child| self.heard.contains_key(&(self.decided, child.0)))
        {
            let others = self.heard.range((self.decided, 0)..(self.decided + 1, 0)).map(|(_, ballot)| ballot);
            let ballot = others.fold(Ballot { failed: self.failed.clone(), ..own.clone() }, Ballot::add);
            match self.parent {
                Some(parent) => {
                    self.outgoing.push((parent.0, Step::Vote(self.decided, ballot)));
                    self.has_voted = true;
                }
                None => self.decide(ballot),
            }
        }
    }

    fn decide(&mut self, ballot: Ballot) {
        if self.last != Some(self.decided) {
            self.decisions.insert(self.decided, ballot.clone());
        }
        self.own.pop_front();
        (self.decided, self.latest, self.has_voted) = (self.decided + 1, Some(ballot), false);
        let later = self.heard.split_off(&(self.decided, 0));
        for (_, voter) in std::mem::replace(&mut self.heard, later).into_keys() {
            self.tell_latest(voter);
        }
    }

    fn tell_latest(&mut self, to: u32) {
        self.outgoing.extend(self.latest.clone().map(|ballot| (to, Step::Decide(self.decided - 1, ballot))));
    }
}
