//! The shared-memory transport.
//!
//! Each rank reads one queue, which any rank of the node may write, and a few rings, each with one writer.
//! A sender starts on the queue and claims a ring once it has shown itself busy; the receiver recalls rings
//! that fall idle. Where a rank has more senders than rings, those without one use [mailboxes](mailbox), and the
//! queue only for their first packets. So a poll costs the same however many ranks the node has.

pub mod bounce;
mod channel;
mod component;
mod control;
mod heap;
mod inbox;
mod mailbox;
mod node;
mod single_copy;
mod sleep;
#[cfg(all(test, loom))]
mod sleep_loom_tests;
mod source;
mod sync;
mod tuner;

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32 as SleepWord, Ordering};

use dunlin_datatype::Buffer;
use dunlin_params::settings::shm::Shm as Settings;
use dunlin_sys::CopyKernel;

use self::bounce::BouncePool;
use self::channel::{Channel, Writer};
pub use self::control::ControlBlock;
pub use self::heap::{Block, Extent};
use self::inbox::Inbox;
use self::mailbox::{Outbound, Pool};
pub use self::node::{Local, Node, Places};
use self::single_copy::SingleCopy;
use self::source::Source;
use self::tuner::{Advised, Class, Copies};
pub use self::tuner::{Choice, forced};
use crate::{
    Access, Bulk, Busy, Event, Head, Key, Link, LongCopy, Pace, Packet, Payload, Peer, PeerMap, Presence,
    Refusal, Region, Started, Transfer, Transport,
};

/// Through the queue: the sender now writes to the ring in the first word.
const OPEN: u8 = Head::RESERVED_KINDS;
/// Through the queue: the receiver wants its ring back.
const RECALL: u8 = OPEN + 1;
/// Through a ring: its last packet.
const CLOSE: u8 = OPEN + 2;
/// Through the queue: the sender now writes to its mailbox.
const OPEN_MAILBOX: u8 = OPEN + 3;
/// A sender that has queued so many packets is taken to have more.
const MAILBOX_THRESHOLD: usize = 2;
/// The index of the queue among a rank's channels.
const QUEUE: usize = 0;
/// A longer message to the rank itself is left where it is until its envelope is read, and then copied only once.
const LONGEST_TO_SELF: usize = 1024;
/// The polls for which a receiver hopes that a sender will come back and share the copying: a few, and one for so many
/// bytes, up to a limit. That is a fraction of the time that it would take alone.
const PATIENCE: usize = 64;
const BYTES_PER_POLL: usize = 1024;
const MOST_PATIENCE: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot get {size} bytes of shared memory: {cause}")]
    Memory { size: usize, cause: io::Error },
    #[error("{0} ranks on one node are more than the limit of 65535")]
    TooManyRanks(usize),
    #[error(
        "the ranks of this node differ in Dunlin's version, or in shm_rings, shm_mailboxes, shm_slots, shm_channel_size or shm_parcels"
    )]
    Disagreement,
}

pub struct Shm {
    inbox: Inbox,
    /// Made on first use.
    ports: PeerMap<Port>,
    node: Arc<Node>,
    /// By place.
    peers: Vec<Peer>,
    /// The same, by peer.
    places: Vec<(Peer, Local)>,
    settings: Settings,
    bounce_pool: BouncePool,
    pool: Pool,
    single_copy: SingleCopy,
    queued: u64,
}

/// Running totals, which show how the cost of a packet grows with the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counts {
    /// Packets sent through queues, which have many writers.
    pub queued: u64,
    pub mailbox_visits: u64,
}

// SAFETY: every pointer leads into the mapping that `node` keeps alive.
unsafe impl Send for Shm {}

/// The way to one peer.
struct Port {
    ring: Option<Writer>,
    control_block: NonNull<ControlBlock>,
    local: Local,
    queue: Channel,
    mailbox: Option<Box<Outbound>>,
    /// Packets sent without a ring since the last try for one.
    ringless: usize,
    /// The peer's count of tests, when last seen.
    tests: u32,
}

impl Shm {
    /// `peers` has an entry for each place, and `memory` is a number that no other node's memory has.
    pub fn new(node: Arc<Node>, peers: Vec<Peer>, memory: u64, settings: &Settings) -> Self {
        let mut places: Vec<_> = peers.iter().copied().zip((0..).map(Local)).collect();
        places.sort_by_key(|&(peer, _)| peer);
        Self {
            places,
            inbox: Inbox::new(&node),
            ports: PeerMap::default(),
            settings: settings.clone(),
            bounce_pool: BouncePool::new(node.clone()),
            single_copy: SingleCopy::new(&node, memory, peers.len(), settings.kernel_copy),
            pool: Pool::default(),
            queued: 0,
            peers,
            node,
        }
    }

    #[inline]
    pub fn bounce_pool(&mut self) -> &mut BouncePool {
        &mut self.bounce_pool
    }

    pub fn counts(&self) -> Counts {
        Counts { queued: self.queued, mailbox_visits: self.inbox.mailboxes.visits }
    }

    /// What has been found quickest so far, for each sender with a ring and each class of message that it has sent.
    pub fn choices(&self) -> Vec<(Peer, Choice)> {
        self.inbox.choices().collect()
    }

    /// The place of `peer` on this node, if it is here.
    pub fn local(&self, peer: Peer) -> Option<Local> {
        self.places.binary_search_by_key(&peer, |&(peer, _)| peer).ok().map(|index| self.places[index].1)
    }

    /// Whether this transport has been used for `peer`.
    #[inline(always)]
    pub fn is_linked(&self, peer: Peer) -> bool {
        self.ports.get(peer).is_some()
    }

    /// The kernel for reading a payload that no tuner has asked for.
    fn inbound(&self) -> CopyKernel {
        forced(self.settings.read).unwrap_or(CopyKernel::Inbound)
    }

    fn port(&mut self, peer: Peer) -> &mut Port {
        if !self.is_linked(peer) {
            let local = self.local(peer).expect("the peer is on this node");
            let (control_block, queue) =
                (self.node.control_block(local).into(), self.node.channel(local, QUEUE));
            self.ports.insert(
                peer,
                Port { ring: None, control_block, local, queue, mailbox: None, ringless: 0, tests: 0 },
            );
        }
        &mut self.ports[peer]
    }

    /// Writes to the ring to `peer`, if there is one.
    #[inline(always)]
    fn send_by_ring(
        &mut self,
        peer: Peer,
        head: Head,
        payload: impl Source,
        pace: Pace,
    ) -> Option<Result<(), Busy>> {
        let port = self.ports.get_mut(peer)?;
        let sent = port.ring.as_mut()?.push(head, payload, pace);
        // SAFETY: the control block lies in the node's mapping.
        if unsafe { port.control_block.as_ref() }.is_asleep() {
            self.node.rouse(port.local);
        }
        Some(sent)
    }

    /// Sends what is too long for the inlined path, or has no ring to take.
    #[inline(never)]
    fn send_by_any_way(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let Some(Port { ring: Some(ring), local, .. }) = self.ports.get_mut(peer) else {
            return self.send_without_ring(peer, head, payload, pace);
        };
        let mut take = || self.bounce_pool.take(payload.len);
        // Where ranks take turns on the CPUs, the two ends of a message cannot be timed together.
        let sent = if payload.len < Link::LONG || self.node.is_oversubscribed() {
            ring.push_bounced(head, payload, pace, take).unwrap_or_else(|| ring.push(head, payload, pace))
        } else {
            let advised = Advised::new(payload, |class| ring.advice(class));
            let take = || advised.may_bounce().then(&mut take)?;
            self.inbox.sent += payload.len;
            ring.push_bounced(head, advised, pace, take).unwrap_or_else(|| ring.push(head, advised, pace))
        };
        self.node.wake(*local);
        sent
    }

    #[inline(never)]
    fn send_without_ring(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let local = self.port(peer).local;
        let (port, node) = (&mut self.ports[peer], &*self.node);
        match port
            .mailbox
            .as_mut()
            .and_then(|mailbox| mailbox.push((node, &mut self.pool), head, payload, pace))
        {
            Some(sent) => sent?,
            None => {
                node.enqueue(port.queue, head, payload, pace)?;
                self.queued += 1;
            }
        }
        port.ringless += 1;
        if port.mailbox.is_none() && port.ringless == MAILBOX_THRESHOLD.min(self.settings.ring_threshold) {
            port.mailbox = open_mailbox(node, local);
        }
        if port.ringless >= self.settings.ring_threshold {
            port.ringless = 0;
            self.open_outbound(peer, local);
        }
        self.node.wake(local);
        Ok(())
    }

    fn open_outbound(&mut self, peer: Peer, local: Local) {
        let Some(index) = self.node.claim_ring(local) else { return };
        if self.node.notify(local, Head { kind: OPEN, words: [index as u64, 0, 0] }).is_err() {
            return self.node.release_ring(local, index);
        }
        // SAFETY: the claim makes us the ring's only writer, after its last one.
        self.port(peer).ring = Some(unsafe { Writer::new(self.node.channel(local, index)) });
    }

    /// Gives back the ring to `peer`. One with no room for the news is not idle, and stays.
    #[cold]
    fn close_outbound(&mut self, peer: Peer) {
        self.port(peer).ring.take_if(|ring| ring.close(Head { kind: CLOSE, words: [0; 3] }).is_ok());
    }
}

#[cold]
fn open_mailbox(node: &Node, owner: Local) -> Option<Box<Outbound>> {
    let index = node.mailbox_index(owner, node.me)?;
    node.reserve_mailbox(owner, index).ok()?;
    node.notify(owner, Head { kind: OPEN_MAILBOX, words: [0; 3] }).ok()?;
    // SAFETY: a port has one mailbox for good.
    Some(Box::new(unsafe { Outbound::new(node, owner, index) }))
}

impl Transport for Shm {
    fn link(&mut self, peer: Peer) -> Link {
        let local = self.port(peer).local;
        // The peer would fail to start for the same reason, so the job cannot go on.
        self.node.reserve_queue(local).unwrap_or_else(|error| panic!("{error}"));
        let fragment = self.settings.fragment_size.min(self.node.shape.max_payload());
        Link {
            eager_limit: self.settings.eager_limit,
            fragment,
            whole: fragment.min(if local == self.node.me { LONGEST_TO_SELF } else { 16 << 10 }),
            overlap: 8,
            bulk: Bulk::CopyOrGet,
            transfer_size: usize::MAX,
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        if (payload.len < bounce::WORTHWHILE || payload.len < Link::LONG && self.bounce_pool.is_empty())
            && let Some(sent) = self.send_by_ring(peer, head, payload, pace)
        {
            return sent;
        }
        self.send_by_any_way(peer, head, payload, pace)
    }

    #[inline(always)]
    fn send_short(&mut self, peer: Peer, head: Head, data: &[u8], pace: Pace) -> Result<(), Busy> {
        self.send_by_ring(peer, head, data, pace).unwrap_or(Err(Busy))
    }

    #[inline(always)]
    fn has_input(&mut self) -> bool {
        self.look_for_input()
    }

    #[inline(always)]
    fn poll_inline(&mut self) -> Option<Packet> {
        self.next_in_turn()
    }

    #[inline(always)]
    fn peek(&self) -> Option<Packet> {
        self.inbox.peek().map(|(peer, arrival)| Packet { peer, head: arrival.head, payload: arrival.payload })
    }

    #[inline(never)]
    fn poll(&mut self) -> Option<Event> {
        self.next_packet().map(Event::Packet)
    }

    fn unpack(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) {
        self.read_tuned(data, CopyKernel::for_whole(buffer.len(), self.inbound()), |kernel| {
            buffer.unpack_with(kernel, offset, data)
        });
    }

    #[inline]
    fn piece(&mut self, peer: Peer, buffer: &Buffer) -> Option<usize> {
        let port = self.ports.get(peer)?;
        if self.node.is_oversubscribed() {
            // The receiver is unlikely to be running, so short pieces would overlap with nothing.
            return Some(bounce::SIZE);
        }
        port.ring.as_ref()?.advice(Class::of(buffer)).piece()
    }

    unsafe fn expose(&mut self, peer: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        let local = self.port(peer).local;
        let key = SingleCopy::expose(&self.node, local, region);
        self.inbox.sent += if access == Access::Get { region.len } else { 0 };
        // Only the kernel puts. Such a key serves gets too, and every other rank of the node.
        let is_possible = access == Access::Get || !key.is_mapped() && self.single_copy.may_read(local);
        is_possible.then_some(key).ok_or(Refusal::Failed)
    }

    fn withdraw(&mut self, peer: Peer, key: Key) {
        self.inbox.tune(peer, |tuner| tuner.end_halves(SingleCopy::address(&key)));
    }

    fn forget(&mut self, peer: Peer) {
        if let Some(local) = self.local(peer) {
            self.node.mark_failed(local);
            self.abandon_inbound(peer);
        }
    }

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        let (local, len, mut outcome) = (self.port(peer).local, transfer.local.len, Ok(()));
        let (whole, may_time) = (SingleCopy::exposed_len(&transfer.key), !self.node.is_oversubscribed());
        let mut copy = |kernel| {
            // SAFETY: the caller's promise, and that of the peer that exposed the key.
            outcome = unsafe { self.single_copy.transfer(&self.node, local, transfer, kernel) };
        };
        let is_tuned = transfer.access == Access::Get
            && self.inbox.tune(peer, |tuner| tuner.get(transfer.local, whole, may_time, &mut copy))
                == Some(true);
        if !is_tuned {
            copy(CopyKernel::for_whole(len, CopyKernel::Inbound));
        }
        outcome.map(|()| Started::Done)
    }

    fn plan_transfer(&mut self, peer: Peer, transfer: Transfer) -> Option<Arc<dyn LongCopy>> {
        let (local, len) = (self.port(peer).local, transfer.local.len);
        let kernel = CopyKernel::for_whole(len, CopyKernel::Inbound);
        let plan = self.single_copy.plan(&self.node, local, transfer, kernel).ok()?;
        // Pieces that threads share cannot be timed, which ends a trial.
        if transfer.access == Access::Get {
            let whole = SingleCopy::exposed_len(&transfer.key);
            self.inbox.tune(peer, |tuner| tuner.get(transfer.local, whole, false, drop));
        }
        Some(Arc::new(plan))
    }

    fn presence(&mut self, peer: Peer, key: &Key, len: usize, polls: usize) -> Presence {
        let local = self.port(peer).local;
        if !key.is_mapped() && !self.single_copy.may_read(local) {
            return Presence::Present;
        }
        let class = Class::new(SingleCopy::exposed_len(key), false);
        let wanted = self.inbox.tune(peer, |tuner| tuner.copies(class));
        // Where nothing can be measured, one copy is taken to be best if it needs no system call.
        let is_unmeasured = wanted.is_none() || self.node.is_oversubscribed();
        if wanted == Some(Copies::One) || key.is_mapped() && (is_unmeasured || wanted == Some(Copies::Halves))
        {
            return Presence::Absent;
        }
        let tests = self.node.control_block(local).tests();
        // What the first look finds may have happened long ago.
        let has_tested = std::mem::replace(&mut self.port(peer).tests, tests) != tests && polls > 0;
        match self.node.control_block(local) {
            // Even if it has to wait its turn for a CPU, two copies take less of them than the kernel's one.
            sender if (sender.is_waiting() || has_tested) && self.node.is_oversubscribed() => {
                Presence::Present
            }
            sender if sender.is_asleep() => Presence::Absent,
            sender if sender.is_waiting() && wanted == Some(Copies::Halves) => Presence::Sharing,
            sender if sender.is_waiting() || has_tested => Presence::Present,
            _ if self.node.is_oversubscribed() => Presence::Absent,
            _ if polls < MOST_PATIENCE.min(PATIENCE + len / BYTES_PER_POLL) => Presence::Expected,
            _ => Presence::Absent,
        }
    }
}
