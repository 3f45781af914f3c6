//! Peers whose address is not known yet.
//!
//! No rank waits for another at its start, so a peer may not have offered its cards when it is first needed. Until it
//! has, this stands in for its transport: it keeps control packets, and refuses all else.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use dunlin_transport::{
    Access, Busy, Event, Head, Key, Link, Pace, Payload, Peer, Refusal, Region, Started, Transfer, Transport,
    Wakeup,
};
use hashbrown::HashMap;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::watch;

/// The bounds of the gap between two rounds of asking the launcher. Within them it is an eighth of the wait so far.
const SHORTEST_GAP: Duration = Duration::from_micros(200);
const LONGEST_GAP: Duration = Duration::from_millis(200);

/// Control packets, the oldest first.
pub(super) type Packets = Vec<(Head, Vec<u8>)>;

#[derive(Default)]
pub(super) struct Unresolved {
    packets: HashMap<Peer, Packets>,
    /// The keys of `packets`, the next to be tried first.
    turns: VecDeque<Peer>,
    /// When the latest peer was added, and when the next round is due.
    times: Option<(Instant, Instant)>,
    /// Wakes the helper thread for that round.
    timer: Option<OwnedFd>,
}

impl Unresolved {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        watch::add(Wakeup { input: Some(timer.try_clone()?), ..Wakeup::default() });
        Ok(Self { timer: Some(timer), ..Self::default() })
    }

    pub fn contains(&self, peer: Peer) -> bool {
        self.packets.contains_key(&peer)
    }

    pub fn add(&mut self, peer: Peer, packets: Packets) {
        self.put_back(peer, packets);
        self.times = Some((Instant::now(), Instant::now()));
        self.end_round();
    }

    /// How many peers wait, if a round of lookups is due.
    #[inline]
    pub fn due(&self) -> Option<usize> {
        self.times.filter(|&(_, due)| Instant::now() >= due).map(|_| self.turns.len())
    }

    pub fn take_next(&mut self) -> Option<(Peer, Packets)> {
        self.packets.remove_entry(&self.turns.pop_front()?)
    }

    pub fn put_back(&mut self, peer: Peer, packets: Packets) {
        self.packets
            .entry(peer)
            .or_insert_with(|| {
                self.turns.push_back(peer);
                Vec::new()
            })
            .extend(packets);
    }

    pub fn end_round(&mut self) {
        let since = self.times.filter(|_| !self.turns.is_empty()).map(|(since, _)| since);
        let gap =
            since.map_or(Duration::ZERO, |since| (since.elapsed() / 8).clamp(SHORTEST_GAP, LONGEST_GAP));
        self.times = since.map(|since| (since, Instant::now() + gap));
        let time =
            Itimerspec { it_interval: Default::default(), it_value: gap.try_into().expect("it is short") };
        if let Some(timer) = &self.timer {
            timerfd_settime(timer, TimerfdTimerFlags::empty(), &time).expect("a valid timer and time");
        }
    }
}

impl Transport for Unresolved {
    fn link(&mut self, _: Peer) -> Link {
        unreachable!("the first component describes the link to an unresolved peer")
    }

    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        let packets = self.packets.get_mut(&peer).filter(|_| pace == Pace::Control).ok_or(Busy)?;
        let mut bytes = vec![0; payload.len];
        payload.buffer.pack(payload.offset, &mut bytes);
        packets.push((head, bytes));
        Ok(())
    }

    fn forget(&mut self, peer: Peer) {
        self.packets.remove(&peer);
        self.turns.retain(|&other| other != peer);
    }

    fn poll(&mut self) -> Option<Event> {
        None
    }

    unsafe fn expose(&mut self, _: Peer, _: Region, _: Access) -> Result<Key, Refusal> {
        Err(Refusal::Busy)
    }

    fn withdraw(&mut self, _: Peer, _: Key) {}

    unsafe fn transfer(&mut self, _: Peer, _: Transfer) -> Result<Started, Refusal> {
        Err(Refusal::Busy)
    }
}
