//! Mailboxes, for a node where a rank has more senders than rings.
//!
//! A mailbox is a channel of one page between two ranks. Nobody polls it: its writer sets a bit in the reader's one
//! *doorbell*. A payload that does not fit lies in the writer's [`Pool`], which serves all of its mailboxes.
//!
//! A writer that dies at any point leaves at most a packet that is never read, or a bit with no packet.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::channel::{Arrival, LINE, Reader, Shape, Writer};
use super::{Local, Node, bounce};
use crate::{Busy, Head, Pace, Payload};

pub(super) const SHAPE: Shape = Shape { slots: 32, bytes: 1024 };
pub(super) const SIZE: usize = 4096;
/// A pool is so many blocks, each of which holds any payload.
const BLOCKS: usize = 16;
const BLOCK: usize = bounce::SIZE;
pub(super) const POOL_SIZE: usize = BLOCKS * BLOCK;
const BITS: usize = u64::BITS as usize;

/// A rank's end of its mailbox at another.
pub(super) struct Outbound {
    writer: Writer,
    owner: Local,
    index: usize,
}

/// The mailboxes that a rank reads.
#[derive(Default)]
pub(super) struct Mailboxes {
    /// Those to visit before the doorbell is answered again, the present one last.
    due: Vec<usize>,
    /// The open ones, each with its writer. It is empty until there is one.
    readers: Vec<Option<(Reader, Local)>>,
    /// Whether the queue has had a turn since the doorbell was last answered.
    is_queue_served: bool,
    pub visits: u64,
}

/// A sender's memory for the long payloads of its mailboxes. It fills one block at a time.
#[derive(Default)]
pub(super) struct Pool {
    /// For each block that has memory behind it, the payloads that may be unread: whose mailbox, and how many packets
    /// that rank has to read from it.
    blocks: Vec<Vec<(Local, u32)>>,
    current: usize,
    /// The bytes at the end of the current block that hold nothing.
    room: usize,
}

impl Outbound {
    /// # Safety
    /// `index` is that of this rank's mailbox at `owner`, which has memory behind it and has had no writer.
    pub unsafe fn new(node: &Node, owner: Local, index: usize) -> Self {
        // SAFETY: no other rank writes to this one's mailbox.
        Self { writer: unsafe { Writer::new(node.mailbox(owner, index)) }, owner, index }
    }

    /// `None` if the packet should take the queue, since it is other ranks that have yet to make room in the pool.
    pub fn push(
        &mut self,
        (node, pool): (&Node, &mut Pool),
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Option<Result<(), Busy>> {
        let fits = payload.len <= SHAPE.max_payload();
        let mut sent = if fits { self.writer.push(head, payload, pace) } else { Err(Busy) };
        if sent.is_err() && payload.len > LINE {
            let count = self.writer.count();
            let take = || pool.take(node, payload.len, (self.owner, count.wrapping_add(1)));
            // SAFETY: the pool keeps the memory until the packet has been read.
            sent = match unsafe { self.writer.push_outside(head, payload, pace, take) } {
                None if node.mailbox(self.owner, self.index).has_read(count) => return None,
                outcome => outcome.unwrap_or(Err(Busy)),
            };
        }
        if sent.is_ok() {
            let (doorbell, bit) = (node.control_block(self.owner).doorbell(), 1 << (self.index % BITS));
            // With the fence in `answer_doorbell`: either the reader sees the packet, or this rank sees the bit cleared.
            fence(SeqCst);
            if doorbell.load(Relaxed) & bit == 0 {
                doorbell.fetch_or(bit, SeqCst);
            }
        }
        Some(sent)
    }
}

impl Mailboxes {
    #[cold]
    pub fn open(&mut self, node: &Node, writer: Local) {
        let index = node.mailbox_index(node.me, writer).expect("the writer has a mailbox");
        self.readers.resize_with(node.mailboxes, || None);
        // SAFETY: each rank reads only its own mailboxes, and each is opened once.
        self.readers[index] = Some((unsafe { Reader::new(node.mailbox(node.me, index)) }, writer));
        // It may have rung already.
        self.due.insert(0, index);
    }

    /// Whether there is a packet to take, or room to report.
    #[inline(always)]
    pub fn are_due(&self, node: &Node) -> bool {
        !self.readers.is_empty() && (!self.due.is_empty() || node.own().doorbell().load(Relaxed) != 0)
    }

    /// The next packet and its writer, unless there is none or it is the turn of a queue that is ready. It adds the
    /// packets whose room it gives back to `reported`.
    ///
    /// A visit lasts until the mailbox is empty, and only then makes room, so no writer starves another.
    #[inline(never)]
    pub fn take(
        &mut self,
        node: &Node,
        is_queue_ready: bool,
        reported: &mut usize,
    ) -> Option<(Arrival, Local)> {
        let mut has_answered = false;
        loop {
            while let Some(&index) = self.due.last() {
                if let Some((reader, writer)) = &mut self.readers[index] {
                    if let Some(mut arrival) = reader.peek() {
                        reader.advance(&arrival);
                        // A pool's memory stays its writer's.
                        arrival.is_bounced = false;
                        return Some((arrival, *writer));
                    }
                    if let packets @ 1.. = reader.count_unreported() {
                        *reported += packets as usize;
                        reader.report();
                        node.wake(*writer);
                    }
                }
                self.visits += 1;
                self.due.pop();
            }
            if has_answered || is_queue_ready && !std::mem::replace(&mut self.is_queue_served, true) {
                return None;
            }
            self.answer_doorbell(node);
            has_answered = true;
        }
    }

    fn answer_doorbell(&mut self, node: &Node) {
        let doorbell = node.own().doorbell();
        let mut bits = if doorbell.load(Relaxed) == 0 { 0 } else { doorbell.swap(0, SeqCst) };
        fence(SeqCst);
        while bits != 0 {
            for index in (bits.trailing_zeros() as usize..self.readers.len()).step_by(BITS) {
                // Their misses overlap.
                self.readers[index].iter().for_each(|(reader, _)| reader.prefetch());
                self.due.push(index);
            }
            bits &= bits - 1;
        }
        self.is_queue_served = false;
    }
}

impl Pool {
    /// Memory for `len` bytes, which stays until `reader` has read `count` packets from this rank's mailbox.
    fn take(&mut self, node: &Node, len: usize, (reader, count): (Local, u32)) -> Option<*mut u8> {
        let len = len.next_multiple_of(LINE);
        if len > self.room {
            (self.current, self.room) = (self.free_block(node)?, BLOCK);
        }
        let unread = &mut self.blocks[self.current];
        unread.pop_if(|(latest, _)| *latest == reader);
        unread.push((reader, count));
        self.room -= len;
        Some(node.pool().wrapping_add((self.current + 1) * BLOCK - self.room - len))
    }

    /// The first block that holds nothing unread, so that a pool has no more memory than its traffic needs.
    fn free_block(&mut self, node: &Node) -> Option<usize> {
        let is_read = |&mut (reader, count): &mut (Local, u32)| {
            let mailbox = node.mailbox_index(reader, node.me).map(|index| node.mailbox(reader, index));
            mailbox.is_none_or(|mailbox| mailbox.has_read(count)) || node.control_block(reader).has_failed()
        };
        let free = self.blocks.iter_mut().position(|unread| {
            while unread.pop_if(is_read).is_some() {}
            unread.is_empty()
        });
        let next = self.blocks.len();
        if free.is_none() && next < BLOCKS && node.reserve_pool(next * BLOCK, BLOCK).is_ok() {
            self.blocks.push(Vec::new());
            return Some(next);
        }
        free
    }
}
