//! The list of components that leave the node: opening them, choosing one for a peer, and how often to poll them.

use std::thread::JoinHandle;
use std::time::Duration;

use dunlin_sys::host_name;
use dunlin_transport::select::Candidate;
use dunlin_transport::{
    Busy, Component, Event, Head, Link, Membership, OtherJobs, Pace, Payload, Peer, Transport,
};
use hashbrown::HashMap;

use super::{cacheable, watch};
use crate::life::node;
use crate::{boot, job, memory, progress, summon};

/// Each rank publishes its cards under this key, as `name=card|name=card`.
const KEY: &str = "network";
/// For how many polls, or messages within the node, after its last use the network is part of every poll.
const WARM: u32 = 4096;
/// How many polls skip an unused network while the node is busy, since polling it costs a system call.
const GAP: u32 = 1024;
/// When a rank dies, its launcher knows more than its peers do, and should be the one to report.
const LAUNCHER_FIRST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Remote {
    /// The highest priority first.
    list: Vec<Entry>,
    /// The index in the list for each linked peer.
    routes: HashMap<Peer, usize>,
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
    /// Whether some rank has a component that closes abruptly.
    needs_fence: bool,
    /// Ends once every rank is ready to close its endpoints.
    fence: Option<JoinHandle<()>>,
}

struct Entry {
    component: Box<dyn Component>,
    /// It is the first, or some peer is linked through it. The others are polled only now and then.
    is_in_use: bool,
}

impl Remote {
    /// Opens the candidates that were taken, together with all other ranks. Failures become their verdicts.
    pub fn open(candidates: &mut [Candidate]) -> Result<Box<Self>, String> {
        let mut this = Box::new(Self { is_published: true, ..Self::default() });
        for candidate in &mut *candidates {
            this.add(candidate);
        }
        let Some(first) = this.list.first().map(|entry| entry.component.name().to_uppercase()) else {
            let verdicts: String = candidates.iter().map(|candidate| format!("\n  {candidate}")).collect();
            return Err(format!("no transport reaches the other ranks{verdicts}"));
        };
        let mut missed =
            candidates.iter().filter(|it| it.is_expected).filter_map(|it| it.verdict.as_ref().err());
        if let Some(cause) = missed.next().filter(|_| job().nodes.local_index(job().rank) == 0) {
            eprintln!("dunlin: {} falls back to {first}, as its fabric is unusable: {cause}", host_name());
        }
        this.publish()?;
        // Every rank must agree on whether the job closes with a fence, so rank 0 decides for all.
        this.needs_fence = card_of(0, "ofi").is_ok();
        if !this.needs_fence {
            this.list.retain(|entry| !entry.component.closes_abruptly());
            this.list
                .first_mut()
                .ok_or("rank 0 cannot use libfabric, and this rank cannot use TCP")?
                .is_in_use = true;
        }
        Ok(this)
    }

    /// Opens a candidate, and appends it to the list unless that fails.
    fn add(&mut self, candidate: &mut Candidate) {
        let (job, name) = (job(), candidate.name);
        let Some(component) = candidate.open(Membership {
            job: job.id,
            rank: Peer(job.rank),
            size: job.size,
            spans_hosts: job.nodes.count() > 1,
            secret: job.secret,
            directory: Box::new(move |rank| card_of(rank, name)),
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

    fn publish(&mut self) -> Result<(), String> {
        let cards: Vec<_> = self.components().map(|it| format!("{}={}", it.name(), it.card())).collect();
        let published = boot().publish(KEY, cards.join("|").as_bytes());
        published.and_then(|()| boot().fence()).map_err(|cause| cause.to_string())
    }

    pub fn suspend(&mut self) -> bool {
        !self.is_published || self.close_with(|component| component.suspend())
    }

    pub fn resume(&mut self) -> Result<(), String> {
        if !self.is_published {
            return Ok(());
        }
        self.fence = None;
        self.components().try_for_each(Component::open)?;
        self.publish()
    }

    pub fn leave(&mut self) -> bool {
        self.close_with(|component| component.leave())
    }

    pub fn rejoin(&mut self) -> Result<(), String> {
        self.components().for_each(Component::rejoin);
        if self.needs_fence { self.resume() } else { Ok(()) }
    }

    /// Components that close abruptly go on being polled until the launcher says that every rank has all it needs.
    fn close_with(&mut self, close: fn(&mut (dyn Component + 'static)) -> bool) -> bool {
        self.gap = 0;
        let is_done = self.components().filter(|it| !it.closes_abruptly()).all(close);
        if !is_done || !self.needs_fence {
            return is_done;
        }
        let fence = self.fence.get_or_insert_with(|| {
            let wait = || {
                // It fails only if the job is being ended.
                let _ = boot().fence();
                node().wake_self();
            };
            dunlin_sys::thread::spawn_unsignalled("dunlin-fence", wait).expect("a thread can be started")
        });
        fence.is_finished() && self.components().all(close)
    }

    pub fn link(&mut self, peer: Peer) -> Link {
        let index = self.route(peer);
        self.list[index].is_in_use = true;
        self.way_to(peer).link(peer)
    }

    /// The index of the first component that reaches `peer`. Both ends come to the same one.
    fn route(&mut self, peer: Peer) -> usize {
        let list = &mut self.list;
        *self.routes.entry(peer).or_insert_with(|| {
            let last = list.len() - 1;
            let reaches = |Entry { component, .. }: &mut Entry| match peer.0 < job().size {
                true => card_of(peer.0, component.name()).is_ok_and(|card| component.reaches(peer, &card)),
                false => component.other_jobs().is_some(),
            };
            // The last one is not asked: if it cannot reach the peer either, it reports why.
            list[..last].iter_mut().position(reaches).unwrap_or(last)
        })
    }

    #[inline(never)]
    pub fn serves(&self, peer: Peer) -> bool {
        self.routes.contains_key(&peer) || !memory::is_shared_with(peer)
    }

    /// The transport for `peer`, which is about to be used.
    #[inline]
    pub fn way_to(&mut self, peer: Peer) -> &mut dyn Transport {
        (self.gap, self.warmth) = (0, WARM);
        let index = if self.list.len() == 1 { 0 } else { self.route(peer) };
        &mut *self.list[index].component
    }

    #[inline(never)]
    pub fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        self.way_to(peer).send(peer, head, payload, pace)
    }

    pub fn flush(&mut self) -> bool {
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
        let mut due = self.list.iter_mut().rev().filter(|entry| entry.is_in_use || polls_all);
        let event = due.find_map(|entry| entry.component.poll());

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
            other => other,
        }
    }

    #[cold]
    fn handle_failure(&self, peer: Option<Peer>, cause: &str) -> Option<Event> {
        // Once this rank needs nothing more, its peers may close their endpoints.
        self.fence.is_none().then(|| {
            std::thread::sleep(LAUNCHER_FIRST);
            Event::Failed { peer, cause: format!("rank {} on {}: {cause}", job().rank, host_name()).into() }
        })
    }
}

/// The card that `rank` published for the component with this name.
fn card_of(rank: u32, name: &str) -> Result<String, String> {
    let cards = boot().lookup(rank, KEY).map_err(|cause| cause.to_string())?;
    let cards = String::from_utf8_lossy(&cards);
    let card = cards.split('|').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
    card.map(str::to_owned).ok_or_else(|| "it could not open this transport".into())
}
