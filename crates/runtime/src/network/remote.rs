//! The list of components that leave the node: opening them, choosing one for a peer, and how often to poll them.

use std::io::Write;
use std::time::Duration;

use dunlin_datatype::Buffer;
use dunlin_sys::host_name;
use dunlin_transport::select::Candidate;
use dunlin_transport::{
    Busy, Component, Event, Head, Link, Membership, OtherJobs, Pace, Payload, Peer, Transport,
};
use hashbrown::HashMap;

use super::lifelines::Lifelines;
use super::suspects::Suspects;
use super::unresolved::Unresolved;
use super::{cacheable, exit, watch};
use crate::life::node;
use crate::{boot, failure, guests, job, memory, progress, summon};

/// Each rank offers its cards under this key, as `name=card|name=card`.
const KEY: &str = "network";
/// For how many polls, or messages within the node, after its last use the network is part of every poll.
const WARM: u32 = 4096;
/// How many polls skip an unused network while the node is busy, since polling it costs a system call.
const GAP: u32 = 1024;
/// After so many lookups that find nothing, the other unresolved peers wait for the next round.
const MISSES_PER_ROUND: usize = 16;
/// When a rank dies, its launcher knows more than its peers do, and should be the one to report.
const LAUNCHER_FIRST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Remote {
    /// The highest priority first.
    list: Vec<Entry>,
    /// The index in the list for each linked peer.
    routes: HashMap<Peer, usize>,
    unresolved: Unresolved,
    pub suspects: Suspects,
    pub lifelines: Lifelines,
    /// How many polls are still to skip the network, and how many are left until it counts as unused.
    gap: u32,
    warmth: u32,
    polls: u32,
    /// The messages within the node since the last poll.
    local_traffic: u32,
    /// The runtime's and the components' counts of activity at the last poll.
    local_activity: u64,
    activity: u64,
    /// Whether the ranks exchange cards, which they do not if the list is only for other jobs.
    is_published: bool,
    /// The process is exiting, and has closed its endpoints.
    is_closed: bool,
    /// Whether a send since the last flush was allowed to wait for others.
    pub may_hold_batch: bool,
    /// Why a fabric is not used, at all or for some peer.
    pub fallback: Option<String>,
}

struct Entry {
    component: Box<dyn Component>,
    /// It is the first, or some peer is linked through it. The others are polled only now and then.
    is_in_use: bool,
}

impl Remote {
    /// Opens the candidates that were taken, and waits for no other rank. Failures become their verdicts.
    pub fn open(candidates: &mut [Candidate]) -> Result<Box<Self>, String> {
        let unresolved = Unresolved::new().map_err(|cause| format!("cannot make a timer: {cause}"))?;
        let mut this = Box::new(Self { is_published: true, unresolved, ..Self::default() });
        for candidate in &mut *candidates {
            this.add(candidate);
        }
        let Some(first) = this.list.first().map(|entry| entry.component.name().to_uppercase()) else {
            let verdicts: String = candidates.iter().map(|candidate| format!("\n  {candidate}")).collect();
            return Err(format!("no transport reaches the other ranks{verdicts}"));
        };
        let mut missed =
            candidates.iter().filter(|it| it.is_expected).filter_map(|it| it.verdict.as_ref().err());
        this.fallback = missed.next().cloned();
        if let Some(cause) = this.fallback.as_ref().filter(|_| job().nodes.local_index(job().rank) == 0) {
            eprintln!("dunlin: {} falls back to {first}, as its fabric is unusable: {cause}", host_name());
        }
        // Tagged sends go straight to the component, so with them no peer may be unresolved.
        this.offer(super::is_offloaded())?;
        Ok(this)
    }

    /// Opens a candidate, and appends it to the list unless that fails.
    fn add(&mut self, candidate: &mut Candidate) {
        let (job, name) = (job(), candidate.name);
        let Some(component) = candidate.open(Membership {
            job: job.id,
            rank: Peer(job.rank),
            size: job.size,
            first_outsider: guests::first_outsider(),
            spans_hosts: job.nodes.count() > 1,
            secret: job.secret,
            directory: Box::new(move |rank| card_of(rank, name)),
            warn,
            is_oversubscribed: || node().is_oversubscribed(),
        }) else {
            return;
        };
        match component.wakeup() {
            Ok(wakeup) => watch::add(wakeup),
            Err(cause) => return candidate.verdict = Err(format!("cannot watch its descriptors: {cause}")),
        }
        if component.registers_memory() {
            cacheable::enable();
        }
        self.list.push(Entry { component, is_in_use: self.list.is_empty() });
    }

    pub fn components(&mut self) -> impl Iterator<Item = &mut (dyn Component + 'static)> {
        self.list.iter_mut().map(|entry| &mut *entry.component)
    }

    /// The component that reaches other jobs, opened if need be and listening for them.
    pub fn other_jobs(&mut self) -> Result<&mut dyn OtherJobs, String> {
        if self.components().all(|component| component.other_jobs().is_none()) {
            let mut candidate = Candidate::for_other_jobs(dunlin_params::get());
            self.add(&mut candidate);
            candidate.verdict?;
            // The helper thread has new descriptors to watch.
            summon(Peer(job().rank));
        }
        let transport = self.components().find_map(Component::other_jobs).expect("opened above");
        transport.admit().map(|()| transport)
    }

    fn offer(&mut self, must_fence: bool) -> Result<(), String> {
        let cards: Vec<_> = self.components().map(|it| format!("{}={}", it.name(), it.card())).collect();
        let offered = boot().offer(KEY, cards.join("|").as_bytes());
        offered
            .and_then(|()| if must_fence { boot().fence() } else { Ok(()) })
            .map_err(|cause| cause.to_string())
    }

    pub fn suspend(&mut self) -> bool {
        self.gap = 0;
        !self.is_published || self.components().fold(true, |is_done, component| component.suspend() & is_done)
    }

    /// All ranks call it together, and none goes on while another's old card could still be found.
    pub fn resume(&mut self) -> Result<(), String> {
        if !self.is_published {
            return Ok(());
        }
        self.components().try_for_each(Component::open)?;
        self.offer(true)
    }

    pub fn leave(&mut self) -> bool {
        self.gap = 0;
        let has_left = self.components().fold(true, |is_done, component| component.leave() & is_done);
        if has_left && self.components().any(|component| component.must_close()) {
            exit::note_left();
        }
        has_left
    }

    pub fn rejoin(&mut self) -> Result<(), String> {
        if self.is_closed {
            return Err("cannot start again: the process is exiting, and has closed its fabric".into());
        }
        exit::note_rejoined();
        self.components().for_each(Component::rejoin);
        Ok(())
    }

    pub fn close(&mut self) {
        self.is_closed = true;
        self.components().for_each(Component::close);
    }

    pub fn link(&mut self, peer: Peer) -> Link {
        self.component_for(peer).link(peer)
    }

    /// The component that reaches `peer`, or the first while that is not known. Any of them can carry its link.
    pub fn component_for(&mut self, peer: Peer) -> &mut dyn Component {
        let index = self.route(peer).unwrap_or(0);
        &mut *self.list[index].component
    }

    /// The index of the component for `peer`, or `None` while it is unresolved.
    #[inline]
    fn route(&mut self, peer: Peer) -> Option<usize> {
        self.routes.get(&peer).copied().or_else(|| self.add_route(peer))
    }

    #[cold]
    fn add_route(&mut self, peer: Peer) -> Option<usize> {
        if self.unresolved.contains(peer) {
            return None;
        }
        let index = self.resolve(peer, 0);
        if index.is_none() {
            self.unresolved.add(peer, Vec::new());
        }
        index
    }

    /// Routes `peer` through the first component from `first` on that reaches it, unless it has yet to offer its
    /// cards. Both ends come to the same one. The last is not asked: if it cannot reach the peer, it reports why.
    fn resolve(&mut self, peer: Peer, first: usize) -> Option<usize> {
        let cards =
            if peer.0 < job().size { Some(cards_of(peer.0).transpose()?.unwrap_or_default()) } else { None };
        let reaches = |component: &mut Box<dyn Component>| match &cards {
            Some(cards) => card_in(cards, component.name()).is_some_and(|card| component.reaches(peer, card)),
            None => component.other_jobs().is_some(),
        };
        let last = self.list.len() - 1;
        let index = (first..last).find(|&index| reaches(&mut self.list[index].component)).unwrap_or(last);
        self.routes.insert(peer, index);
        self.list[index].is_in_use = true;
        Some(index)
    }

    /// Looks up unresolved peers again, and sends what was kept for those that are found.
    #[cold]
    fn retry_unresolved(&mut self, count: usize) {
        let mut misses = 0;
        for _ in 0..count {
            let Some((peer, mut packets)) = self.unresolved.take_next() else { break };
            let index = self.routes.get(&peer).copied().or_else(|| self.resolve(peer, 0));
            if let Some(component) = index.map(|index| &mut self.list[index].component) {
                packets.retain(|(head, bytes)| {
                    // SAFETY: the buffer is only read, and does not outlive `bytes`.
                    let buffer = unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) };
                    component.send(peer, *head, Payload::all(&buffer), Pace::Control).is_err()
                });
            }
            if index.is_none() || !packets.is_empty() {
                self.unresolved.put_back(peer, packets);
                misses += 1;
            }
            if misses == MISSES_PER_ROUND {
                break;
            }
        }
        self.unresolved.end_round();
        // Sends that were refused can go now.
        node().wake_self();
    }

    #[inline(never)]
    pub fn serves(&self, peer: Peer) -> bool {
        self.routes.contains_key(&peer) || !memory::is_shared_with(peer)
    }

    /// The transport for `peer`, which is about to be used.
    #[inline]
    pub fn way_to(&mut self, peer: Peer) -> &mut dyn Transport {
        (self.gap, self.warmth) = (0, WARM);
        match self.route(peer) {
            Some(index) => &mut *self.list[index].component,
            None => &mut self.unresolved,
        }
    }

    /// Atomics take the fabric even within the node, but not to a peer that has had to fall back from it.
    pub fn way_for_atomics(&mut self, peer: Peer) -> Option<&mut dyn Transport> {
        (self.gap, self.warmth) = (0, WARM);
        let fabric = &mut *self.list[self.routes.get(&peer).copied().unwrap_or(0)].component;
        if fabric.has_atomics(None) { Some(fabric) } else { None }
    }

    #[inline(never)]
    pub fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        self.may_hold_batch |= pace == Pace::Batched;
        self.way_to(peer).send(peer, head, payload, pace)
    }

    pub fn forget(&mut self, peer: Peer) {
        self.suspects.note_gone(peer);
        self.unresolved.forget(peer);
        if self.serves(peer) {
            self.components().for_each(|component| component.forget(peer));
        }
    }

    #[inline(never)]
    pub fn flush(&mut self) -> bool {
        self.may_hold_batch = false;
        self.components().fold(true, |is_flushed, component| component.flush() & is_flushed)
    }

    #[inline(always)]
    pub fn note_local_traffic(&mut self) {
        self.local_traffic = self.local_traffic.wrapping_add(1);
    }

    /// Counts a poll, and tells whether it should include the network.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        let is_due = self.gap == 0 || watch::is_poll_requested();
        self.gap = self.gap.saturating_sub(1);
        is_due
    }

    #[inline(never)]
    pub fn poll(&mut self) -> Option<Event> {
        self.polls = self.polls.wrapping_add(1);
        let polls_all = watch::take_poll_request() || self.polls.is_multiple_of(GAP);
        // The lowest priority goes first, so that the busiest component cannot starve it.
        let mut due =
            self.list.iter_mut().enumerate().rev().filter(|(_, entry)| entry.is_in_use || polls_all);
        let found = due.find_map(|(index, entry)| Some((index, entry.component.poll()?)));
        if let Some((index @ 1.., Event::Packet(packet))) = &found {
            // The peer may have given up on a better component, in which case this rank need not try that.
            self.routes.entry(packet.peer).or_insert(*index);
            self.list[*index].is_in_use = true;
        }
        let event = found.map(|(_, event)| event);
        if let Some(count) = self.unresolved.due() {
            self.retry_unresolved(count);
        }

        let local_activity = progress::stirs();
        let local_traffic = std::mem::take(&mut self.local_traffic);
        let is_node_busy = (std::mem::replace(&mut self.local_activity, local_activity) != local_activity)
            | (local_traffic > 0);
        self.warmth = self.warmth.saturating_sub(local_traffic.max(1));
        self.gap = if self.warmth == 0 && is_node_busy { GAP } else { 0 };
        self.conclude(event)
    }

    #[inline(never)]
    pub fn poll_from(&mut self, peer: Peer) -> Option<Event> {
        // With several components, the peer may send through another than this rank does.
        if self.list.len() > 1 || self.unresolved.contains(peer) {
            (self.gap, self.warmth) = (0, WARM);
            return self.poll();
        }
        let event = self.way_to(peer).poll_from(peer);
        self.conclude(event)
    }

    #[inline]
    fn conclude(&mut self, event: Option<Event>) -> Option<Event> {
        watch::count_poll();
        let activity = self.components().map(|component| component.activity()).sum();
        let has_moved = std::mem::replace(&mut self.activity, activity) != activity;
        if has_moved && event.is_none() {
            // A long put shows no event, and must not be taken for idleness.
            progress::stir();
        }
        if has_moved || event.is_some() {
            (self.gap, self.warmth) = (0, WARM);
        }
        match event {
            Some(Event::Failed { peer, cause }) => self.handle_failure(peer, &cause),
            other => other.or_else(|| self.suspects.take_overdue()),
        }
    }

    #[cold]
    fn handle_failure(&mut self, peer: Option<Peer>, cause: &str) -> Option<Event> {
        if let Some(index) = peer.and_then(|peer| self.fall_back(peer)) {
            if self.fallback.replace(cause.into()).is_none() {
                warn(&format!(
                    "{cause}. It falls back to {}",
                    self.list[index].component.name().to_uppercase()
                ));
            }
            return None;
        }
        let cause = located(cause).into();
        if !failure::is_tolerated() {
            std::thread::sleep(LAUNCHER_FIRST);
        } else if peer.is_none_or(|peer| peer.0 < job().size) {
            self.suspects.add(peer, cause);
            return None;
        }
        self.lifelines.intercept(peer, cause)
    }

    /// Moves a peer that its component has never reached to a later one, if there is one.
    fn fall_back(&mut self, peer: Peer) -> Option<usize> {
        let failed = *self.routes.get(&peer).filter(|&&index| index + 1 < self.list.len())?;
        let unsent = self.list[failed].component.take_unsent(peer)?;
        self.unresolved.add(peer, unsent);
        self.resolve(peer, failed + 1)
    }
}

fn located(text: &str) -> String {
    format!("rank {} on {}: {text}", job().rank, host_name())
}

fn warn(text: &str) {
    // A closed standard error must not end the rank.
    let _ = std::io::stderr().write_all(format!("dunlin: {}\n", located(text)).as_bytes());
}

/// The cards of `rank`, or `None` if it has not offered them yet.
fn cards_of(rank: u32) -> Result<Option<String>, String> {
    let cards = boot().find(rank, KEY).map_err(|cause| cause.to_string())?;
    Ok(cards.map(|cards| String::from_utf8_lossy(&cards).into()))
}

fn card_in<'a>(cards: &'a str, name: &str) -> Option<&'a str> {
    cards.split('|').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

/// The card of `rank` for the component with this name.
fn card_of(rank: u32, name: &str) -> Result<String, String> {
    let cards = cards_of(rank)?.ok_or("its address is not known yet")?;
    card_in(&cards, name).map(str::to_owned).ok_or_else(|| "it could not open this transport".into())
}
