//! The transports of this process, as one: it picks the way to each peer.
//!
//! Shared memory is called directly, so that it inlines. The other components are in a list behind one `Option`,
//! which is the only cost that they have for a job on one node.

mod cacheable;
mod exit;
mod lifelines;
mod other_jobs;
mod rdma;
mod remote;
mod report;
mod suspects;
mod unresolved;
mod watch;

use std::sync::Arc;

use dunlin_boot::Boot;
use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Matching;
use dunlin_transport::select::Selection;
use dunlin_transport::shm::{Local, Node, Shm};
use dunlin_transport::{
    Access, Busy, Component, Event, Head, Key, Link, LongCopy, Matcher, Pace, Packet, Payload, Peer,
    Presence, Refusal, Region, Started, Transfer, Transport,
};

pub use self::cacheable::Cacheable;
pub use self::other_jobs::{add_peer, connect, contact, disconnect, is_connected, is_lost};
pub use self::rdma::{expose_segment, has_atomics, has_rdma, withdraw_segment};
use self::remote::Remote;
pub use self::report::{Route, fallback, route_to};
pub(crate) use self::watch::{Watch, longest_nap, was_polled};
use crate::{Error, memory};

/// After so many polls in a row that were served by shared memory, the other transports are polled first.
const LOCAL_STREAK: u32 = 16;

pub struct Network {
    shm: Shm,
    /// `None` for as long as shared memory reaches every peer.
    remote: Option<Box<Remote>>,
    local_streak: u32,
    /// Of the transports that were taken, the highest priority first.
    names: Vec<&'static str>,
}

impl Network {
    pub(crate) fn open(boot: &Boot, node: &Arc<Node>) -> Result<Self, Error> {
        let (job, settings) = (boot.job(), dunlin_params::get());
        let peers = (0..node.places().total()).map(|place| memory::peer_at(Local(place as u16))).collect();
        let shm = Shm::new(node.clone(), peers, job.tenancy().memory, &settings.shm);
        let spans_hosts = job.nodes.count() > 1;
        let mut selection = Selection::probe_for(settings, spans_hosts, job.size as usize);
        let is_needed = spans_hosts || selection.shm.verdict.is_err();
        let remote = is_needed.then(|| Remote::open(&mut selection.networks)).transpose().map_err(Error)?;
        let taken = selection.components().filter(|each| each.verdict.is_ok());
        Ok(Self { shm, remote, local_streak: 0, names: taken.map(|each| each.name).collect() })
    }

    #[inline]
    pub(crate) fn shm(&mut self) -> &mut Shm {
        &mut self.shm
    }

    /// Writes the sends that wait in a batch. They count as done, so a wait for them would not poll.
    #[inline(always)]
    pub fn send_batches(&mut self) {
        if let Some(remote) = self.remote.as_mut().filter(|remote| remote.may_hold_batch) {
            remote.flush();
        }
    }

    /// The names of those in use.
    pub(crate) fn describe(&self) -> String {
        self.names.join(", ")
    }

    /// Works towards closing every endpoint of a drained network, and tells whether that is done.
    pub(crate) fn close(&mut self) -> bool {
        self.shm.suspend() && self.remote.as_mut().is_none_or(|remote| remote.suspend())
    }

    /// Undoes [`close`](Self::close), together with all other ranks.
    pub(crate) fn reopen(&mut self) -> Result<(), Error> {
        self.shm.open().map_err(Error)?;
        self.remote.as_mut().map_or(Ok(()), |remote| remote.resume().map_err(Error))
    }

    /// Works towards being free to exit with nothing lost, and tells whether that is done.
    pub(crate) fn take_leave(&mut self) -> bool {
        self.shm.leave() && self.remote.as_mut().is_none_or(|remote| remote.leave())
    }

    /// Undoes [`take_leave`](Self::take_leave).
    pub(crate) fn come_back(&mut self) -> Result<(), Error> {
        self.shm.rejoin();
        self.remote.as_mut().map_or(Ok(()), |remote| remote.rejoin().map_err(Error))
    }

    /// Notes that these ranks have exited in good order, so that losing the way to them is no fault.
    pub(crate) fn excuse(&mut self, ranks: &[Peer]) {
        if let Some(remote) = self.remote.as_mut().filter(|_| crate::failure::is_tolerated()) {
            ranks.iter().for_each(|&rank| remote.suspects.note_gone(rank));
        }
    }

    /// Polls shared memory, which costs no system call, and the rest if that has nothing or has long had its turn.
    #[inline(never)]
    fn poll_all(&mut self, likeliest: Option<Peer>) -> Option<Event> {
        let remote = self.remote.as_mut()?;
        if remote.lifelines.has_broken() {
            // What a process sent before its end comes before the news of that.
            return self.shm.poll().or_else(|| remote.lifelines.take_broken());
        }
        if self.local_streak < LOCAL_STREAK
            && let Some(event) = self.shm.poll()
        {
            self.local_streak += 1;
            remote.note_local_traffic();
            return Some(event);
        }
        let had_streak = std::mem::take(&mut self.local_streak) == LOCAL_STREAK;
        let event = match likeliest.filter(|&peer| !self.shm.is_linked(peer) && remote.serves(peer)) {
            Some(peer) => remote.poll_from(peer),
            None if had_streak || remote.is_due() => remote.poll(),
            None => None,
        };
        let is_due = had_streak || remote.lifelines.has_broken();
        event.or_else(|| is_due.then(|| self.shm.poll().or_else(|| remote.lifelines.take_broken()))?)
    }

    /// The transport for a peer that has been linked.
    fn way_to(&mut self, peer: Peer) -> &mut dyn Transport {
        match &mut self.remote {
            Some(remote) if !self.shm.is_linked(peer) => remote.way_to(peer),
            _ => &mut self.shm,
        }
    }
}

/// Whether the fabric matches messages, and so carries all of them, even a rank's to itself.
pub(crate) fn is_offloaded() -> bool {
    dunlin_params::get().engine.matching == Matching::Fabric
}

impl Transport for Network {
    fn link(&mut self, peer: Peer) -> Link {
        match &mut self.remote {
            Some(remote) if !memory::is_shared_with(peer) || is_offloaded() => remote.link(peer),
            _ => self.shm.link(peer),
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        if let Some(remote) = &mut self.remote
            && !self.shm.is_linked(peer)
        {
            return remote.send(peer, head, payload, pace);
        }
        self.shm.send(peer, head, payload, pace)
    }

    #[inline(always)]
    fn send_short(&mut self, peer: Peer, head: Head, data: &[u8], pace: Pace) -> Result<(), Busy> {
        self.shm.send_short(peer, head, data, pace)
    }

    #[inline(always)]
    fn has_input(&mut self) -> bool {
        let is_local = self.shm.has_input();
        let Some(remote) = &mut self.remote else { return is_local };
        if is_local {
            remote.note_local_traffic();
        }
        is_local || remote.is_due()
    }

    #[inline(always)]
    fn poll_inline(&mut self) -> Option<Packet> {
        self.shm.poll_inline()
    }

    #[inline(always)]
    fn peek(&self) -> Option<Packet> {
        self.shm.peek()
    }

    #[inline]
    fn piece(&mut self, peer: Peer, buffer: &Buffer) -> Option<usize> {
        self.shm.piece(peer, buffer)
    }

    fn unpack(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) {
        // It tells its own payloads from others by their address.
        self.shm.unpack(buffer, offset, data);
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        if self.remote.is_none() { self.shm.poll() } else { self.poll_all(None) }
    }

    #[inline(always)]
    fn poll_from(&mut self, peer: Peer) -> Option<Event> {
        if self.remote.is_none() { self.shm.poll() } else { self.poll_all(Some(peer)) }
    }

    #[inline(always)]
    unsafe fn send_zero_copy(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Region,
        token: u64,
    ) -> Result<(), Refusal> {
        self.remote.as_ref().ok_or(Refusal::Failed)?;
        // SAFETY: the chosen transport has the same contract.
        unsafe { self.way_to(peer).send_zero_copy(peer, head, payload, token) }
    }

    #[inline(always)]
    unsafe fn expect(&mut self, peer: Peer, head: Head, place: Region) {
        if self.remote.is_some() {
            // SAFETY: the chosen transport has the same contract.
            unsafe { self.way_to(peer).expect(peer, head, place) }
        }
    }

    fn forget(&mut self, peer: Peer) {
        self.shm.forget(peer);
        self.remote.iter_mut().for_each(|remote| remote.forget(peer));
    }

    fn flush(&mut self) -> bool {
        self.remote.as_mut().is_none_or(|remote| remote.flush())
    }

    unsafe fn expose(&mut self, peer: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        // SAFETY: the chosen transport has the same contract.
        unsafe { self.way_to(peer).expose(peer, region, access) }
    }

    fn withdraw(&mut self, peer: Peer, key: Key) {
        self.way_to(peer).withdraw(peer, key);
    }

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        dunlin_observer::moving(transfer.local.len);
        let transport = match (transfer.access, &mut self.remote) {
            (Access::Atomic(_), Some(remote)) => remote.way_for_atomics(peer).ok_or(Refusal::Failed)?,
            _ => self.way_to(peer),
        };
        // SAFETY: the chosen transport has the same contract.
        unsafe { transport.transfer(peer, transfer) }
    }

    fn plan_transfer(&mut self, peer: Peer, transfer: Transfer) -> Option<Arc<dyn LongCopy>> {
        self.way_to(peer)
            .plan_transfer(peer, transfer)
            .inspect(|_| dunlin_observer::moving(transfer.local.len))
    }

    fn device_rma(&mut self, peer: Peer) -> Option<&mut dyn dunlin_transport::DeviceRma> {
        self.way_to(peer).device_rma(peer)
    }

    fn matcher(&mut self) -> Option<&mut dyn Matcher> {
        self.remote.as_mut()?.way_to(Peer(0)).matcher()
    }

    fn presence(&mut self, peer: Peer, key: &Key, len: usize, polls: usize) -> Presence {
        self.way_to(peer).presence(peer, key, len, polls)
    }
}
