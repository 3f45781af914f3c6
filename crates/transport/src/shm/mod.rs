//! The shared-memory transport.
//!
//! Each rank reads one queue, which any rank of the node may write, and a few rings, each with one writer.
//! A sender starts on the queue and claims a ring once it has shown itself busy; the receiver recalls rings
//! that fall idle. So a poll costs the same however many ranks the node has.

pub mod bounce;
mod channel;
mod component;
mod heap;
mod node;
mod ring;
mod single_copy;
mod source;
mod sync;

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_params::settings::shm::Shm as Settings;

use self::bounce::BouncePool;
pub use self::channel::{Arrival, Burst, INLINE};
use self::channel::{Channel, Reply, Writer};
pub use self::heap::{Block, Extent};
pub use self::node::{ControlBlock, Local, Node};
pub use self::ring::{Inbox, Ring};
use self::single_copy::SingleCopy;
use self::source::{Source, Streamed};
use crate::{
    Access, Bulk, Busy, Event, Head, Key, Link, Pace, Packet, Payload, Peer, Presence, Refusal, Region,
    Started, Transfer, Transport,
};

/// Through the queue: the sender now writes to the ring in the first word.
const OPEN: u8 = Head::RESERVED_KINDS;
/// Through the queue: the receiver wants its ring back.
const RECALL: u8 = OPEN + 1;
/// Through a ring: its last packet.
const CLOSE: u8 = OPEN + 2;
/// The index of the queue among a rank's channels.
const QUEUE: usize = 0;
/// To a far CPU, a payload of this size or more travels faster by way of memory than from cache to cache.
const STREAMED_FROM: usize = 4096;
const NO_RING: usize = usize::MAX;
/// This many rings cost too little to poll to be worth recalling.
const FEW_RINGS: usize = 2;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot get {size} bytes of shared memory: {cause}")]
    Memory { size: usize, cause: io::Error },
    #[error("{0} ranks on one node are more than the limit of 65535")]
    TooManyRanks(usize),
    #[error(
        "the ranks of this node differ in Dunlin's version, or in shm_rings, shm_slots, shm_channel_size or shm_parcels"
    )]
    Disagreement,
}

pub struct Shm {
    node: Arc<Node>,
    /// By peer; made on first use.
    ports: Vec<Option<Box<Port>>>,
    queue: Ring,
    /// The open rings.
    rings: Vec<Ring>,
    /// The ring that a poll looks at first; past the last, the queue.
    turn: usize,
    /// By local rank, ascending.
    peers: Vec<Peer>,
    /// Packets read since idle rings were last looked for.
    unreviewed: u32,
    settings: Settings,
    parcels: BouncePool,
    single_copy: SingleCopy,
}

// SAFETY: every pointer leads into the mapping that `node` keeps alive.
unsafe impl Send for Shm {}

/// The way to one peer.
struct Port {
    ring: Option<Writer>,
    control_block: NonNull<ControlBlock>,
    local: Local,
    /// Which of the open rings the peer writes to, or `NO_RING`.
    inbox: usize,
    queue: Channel,
    /// Packets queued since the last try for a ring.
    queued: usize,
    /// The peer's count of tests, when last seen.
    tests: u32,
}

impl Port {
    #[inline(always)]
    fn reply(&self) -> Reply {
        self.ring.as_ref().map_or(Reply::NOWHERE, Writer::reply)
    }
}

impl Shm {
    /// `peers` are the node's ranks, ascending, and `job` is a number that no other job has.
    pub fn new(node: Arc<Node>, peers: Vec<Peer>, job: u64, settings: &Settings) -> Self {
        Self {
            ports: Vec::new(),
            queue: Ring::open(&node, QUEUE, peers[usize::from(node.me.0)], node.me),
            rings: Vec::new(),
            turn: 0,
            unreviewed: 0,
            settings: settings.clone(),
            parcels: BouncePool::new(node.clone()),
            single_copy: SingleCopy::new(&node, job, peers.len(), settings.kernel_copy),
            peers,
            node,
        }
    }

    #[inline]
    pub fn parcels(&mut self) -> &mut BouncePool {
        &mut self.parcels
    }

    /// The place of `peer` on this node, if it is here.
    pub fn local(&self, peer: Peer) -> Option<Local> {
        self.peers.binary_search(&peer).ok().map(|index| Local(index as u16))
    }

    /// Whether [`link`](Transport::link) was called for `peer`, or it has sent here.
    #[inline(always)]
    pub fn is_linked(&self, peer: Peer) -> bool {
        matches!(self.ports.get(peer.index()), Some(Some(_)))
    }

    fn port(&mut self, peer: Peer) -> &mut Port {
        if !self.is_linked(peer) {
            let local = self.local(peer).expect("the peer is on this node");
            self.ports.resize_with(self.ports.len().max(peer.index() + 1), || None);
            let (control_block, queue) =
                (self.node.control_block(local).into(), self.node.channel(local, QUEUE));
            self.ports[peer.index()] = Some(Box::new(Port {
                ring: None,
                control_block,
                local,
                inbox: NO_RING,
                queue,
                queued: 0,
                tests: 0,
            }));
        }
        self.ports[peer.index()].as_mut().expect("made above")
    }

    #[inline(never)]
    fn send_by_queue(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let (me, threshold) = (self.node.me, self.settings.ring_threshold);
        let port = self.port(peer);
        port.queue.push_shared(me.0, head, payload, pace)?;
        port.queued += 1;
        let local = port.local;
        if port.queued >= threshold {
            port.queued = 0;
            self.open_ring(peer, local);
        }
        self.node.wake(local);
        Ok(())
    }

    fn open_ring(&mut self, peer: Peer, local: Local) {
        let Some(index) = self.node.claim_ring(local) else { return };
        if self.notify(local, Head { kind: OPEN, words: [index as u64, 0, 0] }).is_err() {
            return self.node.release_ring(local, index);
        }
        // SAFETY: the claim makes us the ring's only writer, after its last one.
        self.port(peer).ring = Some(unsafe { Writer::new(self.node.channel(local, index)) });
    }

    fn notify(&self, to: Local, head: Head) -> Result<(), Busy> {
        self.node.channel(to, QUEUE).push_shared(self.node.me.0, head, Payload::NONE, Pace::Control)?;
        self.node.wake(to);
        Ok(())
    }

    /// Takes a packet from the open ring with this index, or else from the queue.
    #[inline(always)]
    fn take(&mut self, index: usize) -> Option<Event> {
        let ring = self.rings.get_mut(index).unwrap_or(&mut self.queue);
        let arrival = ring.reader.peek()?;
        let from = if ring.channel == QUEUE { Local(arrival.from) } else { ring.writer };
        let Arrival { head, payload, .. } = arrival;
        if ring.reader.is_report_due() {
            self.make_room(index, from);
        }
        let peer = self.peers[usize::from(from.0)];
        let reply =
            self.ports.get(peer.index()).and_then(Option::as_ref).map_or(Reply::NOWHERE, |port| port.reply());
        let reader = &mut self.rings.get_mut(index).unwrap_or(&mut self.queue).reader;
        let mut inbox = Inbox { reader, parcels: &mut self.parcels, reply };
        inbox.expect_reply(payload.len());
        inbox.advance(&arrival);
        if head.kind >= Head::RESERVED_KINDS {
            return self.handle_own(index, from, head.kind, head.words[0]);
        }
        Some(Event::Packet(Packet { peer, head, payload }))
    }

    /// Does what need not be done for every packet.
    #[inline(never)]
    fn make_room(&mut self, index: usize, sender: Local) {
        // A channel that is never empty must not starve the others.
        self.turn = if index < self.rings.len() { index + 1 } else { 0 };
        let inbox = self.rings.get_mut(index).unwrap_or(&mut self.queue);
        inbox.reader.report();
        self.unreviewed += inbox.reader.count().wrapping_sub(inbox.counted);
        inbox.counted = inbox.reader.count();
        self.node.wake(sender);
        if self.unreviewed as usize >= self.settings.ring_idle {
            self.unreviewed = 0;
            self.recall_idle_rings();
        }
    }

    fn recall_idle_rings(&mut self) {
        let open = self.rings.len();
        if open <= FEW_RINGS && open < self.node.rings {
            return;
        }
        for index in 0..open {
            let Ring { ref reader, writer, reviewed, recalled, .. } = self.rings[index];
            let (count, recall) = (Some(reader.count()), Head { kind: RECALL, words: [0; 3] });
            // The writer has sent to us, so it has started and its queue is reserved.
            self.rings[index].recalled =
                count == reviewed && (recalled || self.notify(writer, recall).is_ok());
            self.rings[index].reviewed = count;
        }
    }

    #[cold]
    fn handle_own(&mut self, index: usize, from: Local, kind: u8, word: u64) -> Option<Event> {
        let (me, peer) = (self.node.me, self.peers[usize::from(from.0)]);
        match kind {
            OPEN => {
                self.node.populate(me, word as usize);
                self.rings.push(Ring::open(&self.node, word as usize, peer, from));
            }
            RECALL => {
                // A ring with no room for this is not idle, and stays.
                let close = Head { kind: CLOSE, words: [0; 3] };
                self.port(peer).ring.take_if(|ring| ring.close(close).is_ok());
            }
            _ => {
                let mut ring = self.rings.remove(index);
                ring.reader.report();
                self.node.release_ring(me, ring.channel);
                self.port(peer).inbox = NO_RING;
            }
        }
        // A peer may open a ring before its last is seen closed; the older comes first.
        for index in (0..self.rings.len()).rev() {
            self.port(self.rings[index].peer).inbox = index;
        }
        self.poll_again()
    }

    #[inline(never)]
    fn send_long(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        let Some(Some(port)) = self.ports.get_mut(peer.index()) else {
            return self.send_by_queue(peer, head, payload, pace);
        };
        let Some(ring) = &mut port.ring else { return self.send_by_queue(peer, head, payload, pace) };
        // In a crowd, the reader may well be next on this very CPU.
        let may_stream =
            payload.len >= STREAMED_FROM && self.settings.past_cache && !self.node.is_oversubscribed();
        let is_far = may_stream && ring.is_far(payload.len);
        let take = || {
            if is_far && payload.len >= bounce::FAR_LIMIT { None } else { self.parcels.take(payload.len) }
        };
        let sent = ring.push_parcel(head, payload, pace, take).unwrap_or_else(|| match is_far {
            true => ring.push(head, Streamed(payload), pace),
            false => ring.push(head, payload, pace),
        });
        self.node.wake(port.local);
        sent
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
        let port = self.ports.get_mut(peer.index())?.as_mut()?;
        let sent = port.ring.as_mut()?.push(head, payload, pace);
        // SAFETY: the control block lies in the node's mapping.
        if unsafe { port.control_block.as_ref() }.is_asleep() {
            self.node.rouse(port.local);
        }
        Some(sent)
    }

    #[inline(never)]
    fn poll_again(&mut self) -> Option<Event> {
        self.poll()
    }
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
            whole: fragment.min(16 << 10),
            overlap: 8,
            bulk: Bulk::CopyOrGet,
            transfer_size: usize::MAX,
        }
    }

    #[inline(always)]
    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        if payload.len >= bounce::WORTHWHILE {
            return self.send_long(peer, head, payload, pace);
        }
        match self.send_by_ring(peer, head, payload, pace) {
            Some(sent) => sent,
            None => self.send_by_queue(peer, head, payload, pace),
        }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        let is_ready = |&index: &usize| self.rings.get(index).unwrap_or(&self.queue).is_ready();
        let turn = self.turn.min(self.rings.len());
        self.take((turn..self.rings.len() + 1).find(is_ready).or_else(|| (0..turn).find(is_ready))?)
    }

    #[inline(always)]
    fn is_silent(&self) -> bool {
        !self.queue.is_ready() && !self.rings.iter().any(Ring::is_ready)
    }

    #[inline(always)]
    fn send_express(&mut self, peer: Peer, head: Head, data: &[u8], pace: Pace) -> bool {
        if data.len() < bounce::WORTHWHILE || data.len() < STREAMED_FROM && self.parcels.is_bare() {
            return self.send_by_ring(peer, head, data, pace) == Some(Ok(()));
        }
        // SAFETY: the buffer is only read, and does not outlive `data`.
        let buffer = unsafe { Buffer::bytes(data.as_ptr(), data.len()) };
        self.is_linked(peer) && self.send_long(peer, head, Payload::all(&buffer), pace).is_ok()
    }

    #[inline(always)]
    fn rings(&self) -> &[Ring] {
        &self.rings
    }

    #[inline(always)]
    fn ring_from(&mut self, peer: Peer) -> Option<Inbox<'_>> {
        let port = self.ports.get(peer.index())?.as_ref()?;
        let reader = &mut self.rings.get_mut(port.inbox)?.reader;
        Some(Inbox { reader, parcels: &mut self.parcels, reply: port.reply() })
    }

    fn tidy(&mut self, peer: Peer) {
        let &mut Port { inbox, local, .. } = self.port(peer);
        self.make_room(inbox, local);
    }

    unsafe fn expose(&mut self, peer: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        let local = self.port(peer).local;
        (access == Access::Get).then(|| SingleCopy::expose(&self.node, local, region)).ok_or(Refusal::Failed)
    }

    fn withdraw(&mut self, _peer: Peer, _key: Key) {}

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        if transfer.access == Access::Put {
            return Err(Refusal::Failed);
        }
        let local = self.port(peer).local;
        // SAFETY: the caller's promise, and that of the peer that exposed the key.
        unsafe { self.single_copy.get(&self.node, local, transfer) }.map(|()| Started::Done)
    }

    fn presence(&mut self, peer: Peer, key: &Key, len: usize) -> Presence {
        let local = self.port(peer).local;
        if key.is_mapped() && self.single_copy.is_at_hand(&self.node, local, key, len) {
            return Presence::Needless;
        }
        let tests = self.node.control_block(local).tests();
        let has_tested = std::mem::replace(&mut self.port(peer).tests, tests) != tests;
        match self.node.control_block(local) {
            _ if !key.is_mapped() && !self.single_copy.may_read(local) => Presence::Polling,
            control_block if control_block.is_asleep() => Presence::Absent,
            // Even if it has to wait its turn for a CPU, two copies take less of them than the kernel's one.
            control_block if control_block.is_waiting() => Presence::Polling,
            _ if self.node.is_oversubscribed() => Presence::Absent,
            _ if has_tested => Presence::Testing,
            _ => Presence::Computing,
        }
    }
}
