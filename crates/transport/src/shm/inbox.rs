//! The channels that a rank reads: its queue, and the rings and mailboxes that are open to it.

use std::ptr::NonNull;

use dunlin_sys::CopyKernel;

use super::bounce::{self, BounceBuffer};
use super::channel::{Arrival, Reader};
use super::mailbox::Mailboxes;
use super::tuner::{Choice, Class, Note, Tuner};
use super::{CLOSE, Local, Node, OPEN, OPEN_MAILBOX, Port, QUEUE, RECALL, Shm};
use crate::{Head, Link, Packet, Peer};

/// This many rings cost too little to poll to be worth recalling.
const FEW_RINGS: usize = 2;

pub(super) struct Inbox {
    queue: Reader,
    rings: Vec<Ring>,
    pub mailboxes: Mailboxes,
    /// The ring that a poll looks at first.
    turn: usize,
    /// Whether the queue and the mailboxes have had a turn since the rings last had one.
    is_queue_served: bool,
    /// Reports of room since idle rings were last looked for, in the packets that they stand for.
    unreviewed: usize,
    /// The bytes that this rank has sent in long messages, which its tuners go by.
    pub sent: usize,
}

struct Ring {
    reader: Reader,
    peer: Peer,
    writer: Local,
    /// Its index among this rank's channels.
    channel: usize,
    /// The reader's count at the last review.
    reviewed: Option<u32>,
    is_recalled: bool,
    long: Box<Long>,
}

/// What a ring needs only for long payloads.
struct Long {
    tuner: Tuner,
    /// The address of the latest and its note, until it is read.
    unread: Option<(usize, Note)>,
}

impl Ring {
    #[inline(always)]
    fn peek(&self) -> Option<(Peer, Arrival)> {
        if self.reader.is_report_due() {
            std::hint::cold_path();
            return None;
        }
        Some((self.peer, self.reader.peek().filter(|arrival| arrival.head.kind < Head::RESERVED_KINDS)?))
    }
}

impl Inbox {
    pub fn new(node: &Node) -> Self {
        // SAFETY: each rank reads only its own queue.
        let queue = unsafe { Reader::new(node.channel(node.me, QUEUE)) };
        Self {
            queue,
            rings: Vec::new(),
            mailboxes: Mailboxes::default(),
            turn: 0,
            is_queue_served: false,
            unreviewed: 0,
            sent: 0,
        }
    }

    /// Lets `action` use the tuner of the ring from `peer`, if there is one.
    pub fn tune<R>(&mut self, peer: Peer, action: impl FnOnce(&mut Tuner) -> R) -> Option<R> {
        let Ring { reader, long, .. } = self.rings.iter_mut().find(|ring| ring.peer == peer)?;
        long.tuner.sent = self.sent;
        let result = action(&mut long.tuner);
        long.tuner.publish(reader);
        Some(result)
    }

    /// The next packet of the ring that has the turn, unless that ring has something else to attend to.
    #[inline(always)]
    pub fn peek(&self) -> Option<(Peer, Arrival)> {
        self.rings.get(self.turn)?.peek()
    }

    pub fn choices(&self) -> impl Iterator<Item = (Peer, Choice)> {
        self.rings.iter().flat_map(|ring| ring.long.tuner.choices().map(|choice| (ring.peer, choice)))
    }

    /// Gives the turn to the next ring that has a packet, if one has. The ring that had the turn comes last.
    #[inline(never)]
    fn pass_turn(&mut self) -> bool {
        let (earlier, later) = self.rings.split_at((self.turn + 1).min(self.rings.len()));
        let is_ready = |ring: &Ring| ring.reader.is_ready();
        let ready = later.iter().position(is_ready).map(|index| earlier.len() + index);
        ready.or_else(|| earlier.iter().position(is_ready)).map(|index| self.turn = index).is_some()
    }
}

impl Shm {
    /// Whether any channel has a packet. If a ring has, this fetches the lines that its burst and the answer will take.
    #[inline(always)]
    pub(super) fn look_for_input(&mut self) -> bool {
        let inbox = &mut self.inbox;
        if let Some(ring) = inbox.rings.get(inbox.turn) {
            let is_ready = ring.reader.is_ready() || {
                ring.reader.watch_payload();
                inbox.rings.len() > 1 && inbox.pass_turn()
            };
            if is_ready {
                let ring = &mut inbox.rings[inbox.turn];
                let burst = ring.reader.begin_burst();
                if let Some(Port { ring: Some(reply), .. }) = self.ports.get(ring.peer) {
                    reply.expect_reply(burst);
                }
                return true;
            }
        }
        inbox.queue.is_ready() || inbox.mailboxes.are_due(&self.node)
    }

    /// Takes the packet that [`Inbox::peek`] shows.
    #[inline(always)]
    pub(super) fn next_in_turn(&mut self) -> Option<Packet> {
        let ring = self.inbox.rings.get_mut(self.inbox.turn)?;
        let (peer, arrival) = ring.peek()?;
        ring.reader.advance(&arrival);
        ring.reader.look_ahead();
        Some(self.packet(peer, &arrival, true))
    }

    /// The next packet of any channel.
    #[inline(always)]
    pub(super) fn next_packet(&mut self) -> Option<Packet> {
        loop {
            let (arrival, peer, writer, is_from_ring) = self.take()?;
            match arrival.head.kind {
                OPEN => self.open_inbound(arrival.head.words[0] as usize, peer, writer),
                OPEN_MAILBOX => self.inbox.mailboxes.open(&self.node, writer),
                RECALL => self.close_outbound(peer),
                CLOSE => self.close_inbound(),
                _ => return Some(self.packet(peer, &arrival, is_from_ring)),
            }
        }
    }

    /// Has `copy` read `data`. If that is the latest long payload, it is timed and given the kernel that is best for it.
    pub(super) fn read_tuned(&mut self, data: &[u8], fallback: CopyKernel, copy: impl FnOnce(CopyKernel)) {
        if let Some(Ring { reader, long, .. }) = self.inbox.rings.get_mut(self.inbox.turn)
            && let Some((_, note)) = long.unread.take_if(|(address, _)| *address == data.as_ptr().addr())
            && !self.node.is_oversubscribed()
        {
            if !note.is_last() {
                reader.prefetch();
            }
            long.tuner.sent = self.inbox.sent;
            long.tuner.read(note, data.len(), copy);
            long.tuner.publish(reader);
        } else {
            copy(fallback);
        }
    }

    /// Hands on an arrival that its reader has moved past.
    #[inline(always)]
    fn packet(&mut self, peer: Peer, arrival: &Arrival, is_from_ring: bool) -> Packet {
        let Arrival { head, payload, is_bounced, .. } = *arrival;
        if payload.len() >= bounce::WORTHWHILE {
            std::hint::cold_path();
            self.note_payload(payload, is_bounced, is_from_ring);
        }
        Packet { peer, head, payload }
    }

    #[inline(never)]
    fn note_payload(&mut self, payload: *const [u8], is_bounced: bool, is_from_ring: bool) {
        let buffer = NonNull::new(payload.cast::<u8>().cast_mut()).filter(|_| is_bounced);
        self.bounce_pool.receive(buffer.map(BounceBuffer), payload.len());
        let Some(Ring { reader, long, .. }) =
            self.inbox.rings.get_mut(self.inbox.turn).filter(|_| is_from_ring)
        else {
            return;
        };
        if payload.len() < Link::LONG {
            reader.fetch_next_payload();
        } else if let Some((_, note)) =
            long.unread.replace((payload.addr(), bytemuck::cast(reader.last_note())))
        {
            long.tuner.skip(note);
            long.tuner.publish(reader);
        }
    }

    /// Takes a packet from the channel whose turn it is. A ring keeps its turn until it is empty or has reported room, so
    /// one that is never empty starves no other. Also tells whether it was a ring.
    #[inline(always)]
    fn take(&mut self) -> Option<(Arrival, Peer, Local, bool)> {
        let mut keeps_turn = false;
        if let Some(Ring { reader, writer, .. }) = self.inbox.rings.get_mut(self.inbox.turn) {
            if reader.is_report_due() {
                reader.report();
                self.node.wake(*writer);
                self.review_rings(self.node.shape.packets_per_report());
            } else {
                keeps_turn = reader.is_ready();
            }
        }
        let inbox = &mut self.inbox;
        if !keeps_turn {
            let (is_queue_ready, has_mail) = (inbox.queue.is_ready(), inbox.mailboxes.are_due(&self.node));
            let is_rings_turn = (inbox.is_queue_served || !(is_queue_ready | has_mail)) && inbox.pass_turn();
            inbox.is_queue_served = !is_rings_turn;
            if !is_rings_turn {
                if has_mail && let Some((arrival, writer)) = self.take_mail(is_queue_ready) {
                    return Some((arrival, self.peers[usize::from(writer.0)], writer, false));
                } else if is_queue_ready {
                    return self.take_from_queue();
                } else if !(has_mail && self.inbox.pass_turn()) {
                    return None;
                }
            }
        }
        let inbox = &mut self.inbox;
        let ring = &mut inbox.rings[inbox.turn];
        if ring.reader.is_report_due() {
            ring.reader.report();
            self.node.wake(ring.writer);
        }
        let arrival = ring.reader.peek()?;
        ring.reader.advance(&arrival);
        Some((arrival, ring.peer, ring.writer, true))
    }

    fn take_mail(&mut self, is_queue_ready: bool) -> Option<(Arrival, Local)> {
        let mut reported = 0;
        let mail = self.inbox.mailboxes.take(&self.node, is_queue_ready, &mut reported);
        if reported > 0 {
            self.review_rings(reported);
        }
        mail
    }

    #[inline(always)]
    fn take_from_queue(&mut self) -> Option<(Arrival, Peer, Local, bool)> {
        let arrival = self.inbox.queue.peek()?;
        let writer = Local(arrival.from);
        if self.inbox.queue.is_report_due() {
            self.inbox.queue.report();
            self.node.wake(writer);
            self.review_rings(self.node.shape.packets_per_report());
        }
        self.inbox.queue.advance(&arrival);
        Some((arrival, self.peers[usize::from(writer.0)], writer, false))
    }

    /// Follows a report of room for so many packets. Now and then it recalls the rings that have carried nothing since the last time.
    #[inline(never)]
    fn review_rings(&mut self, packets: usize) {
        let (open, inbox) = (self.inbox.rings.len(), &mut self.inbox);
        inbox.unreviewed += packets;
        if inbox.unreviewed < self.settings.ring_idle {
            return;
        }
        inbox.unreviewed = 0;
        for ring in inbox.rings.iter_mut().filter(|_| open > FEW_RINGS || open >= self.node.rings) {
            let (count, recall) = (Some(ring.reader.count()), Head { kind: RECALL, words: [0; 3] });
            // The writer has sent to this rank, so it has started and its queue is reserved.
            ring.is_recalled =
                count == ring.reviewed && (ring.is_recalled || self.node.notify(ring.writer, recall).is_ok());
            ring.reviewed = count;
        }
    }

    #[cold]
    fn open_inbound(&mut self, channel: usize, peer: Peer, writer: Local) {
        self.node.populate(self.node.me, channel);
        // SAFETY: each rank reads only its own channels, and reports when it closes one.
        let reader = unsafe { Reader::new(self.node.channel(self.node.me, channel)) };
        let long = Box::new(Long { tuner: Tuner::new(&self.settings), unread: None });
        // A trial that the ring's last sender was in must not go on.
        Class::all().for_each(|class| reader.advise(class, long.tuner.first_advice()));
        self.inbox.rings.push(Ring {
            reader,
            peer,
            writer,
            channel,
            reviewed: None,
            is_recalled: false,
            long,
        });
    }

    /// Frees the ring that a dead rank wrote to, if there is one, with whatever is left in it.
    pub(super) fn abandon_inbound(&mut self, peer: Peer) {
        let Some(index) = self.inbox.rings.iter().position(|ring| ring.peer == peer) else { return };
        let reader = &mut self.inbox.rings[index].reader;
        while let Some(arrival) = reader.peek() {
            reader.advance(&arrival);
        }
        self.inbox.turn = index;
        self.close_inbound();
    }

    /// Closes the ring that has the turn, whose last packet has been read.
    #[cold]
    fn close_inbound(&mut self) {
        let mut ring = self.inbox.rings.remove(std::mem::take(&mut self.inbox.turn));
        ring.reader.report();
        self.node.release_ring(self.node.me, ring.channel);
    }
}
