//! The layout of a node's shared memory.
//!
//! The file holds a header, a control block for each rank, each rank's channels, bounce buffers, mailboxes and pool, and then the
//! [`Heap`]. All zeros is the starting state, so no rank waits for another to set it up.

use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU16, AtomicU32, AtomicU64};
use std::time::Duration;

use dunlin_params::settings::shm::Shm as Settings;
use dunlin_sys::memory::{Mapping, page_size};
use dunlin_sys::topology::{Level, Topology};
use dunlin_sys::{CpuSet, cpu, futex};

use super::bounce::{self, BounceBuffer};
use super::channel::{Channel, Shape};
use super::control::ControlBlock;
use super::heap::{Extent, Heap};
use super::{Error, QUEUE, mailbox, sleep};
use crate::{Busy, Head, Pace, Payload};

/// Changes with the layout of anything in shared memory.
const VERSION: u64 = 6;
/// The node tells so many CPUs apart. Higher numbers wrap around, which can only make ranks yield sooner.
const CPUS: usize = 4096;

/// A rank's place among those of its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Local(pub u16);

/// How many processes a node's memory has room for.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    /// The ranks of the job that made it, which have the first places.
    pub founders: usize,
    /// The places for *guests*: spawned processes that replace dead ranks. If there are any, every process writes to
    /// queues in a way that survives its death.
    pub spare: usize,
}

impl Places {
    pub fn total(self) -> usize {
        self.founders + self.spare
    }

    /// How many places a process of another job may have.
    pub fn open_to_guests(self) -> usize {
        if self.spare > 0 { self.total() } else { 0 }
    }
}

/// One rank's view of its node's memory.
pub struct Node {
    pub(super) heap: Heap,
    mapping: Mapping,
    pub(super) me: Local,
    /// This rank's control block, which lies in the mapping.
    own: AtomicPtr<ControlBlock>,
    places: Places,
    /// The total of those.
    ranks: usize,
    pub(super) rings: usize,
    pub(super) shape: Shape,
    channel_size: usize,
    channels_start: usize,
    /// How many each rank contributes.
    pub(super) bounce_buffers: usize,
    bounce_start: usize,
    /// How many each rank has.
    pub(super) mailboxes: usize,
    mailboxes_start: usize,
    pools_start: usize,
}

impl Node {
    /// Joins the node's memory at place `me`.
    pub fn join(file: OwnedFd, me: usize, places: Places, settings: &Settings) -> Result<Self, Error> {
        let ranks = places.total();
        assert!(me < ranks);
        let own_offset = size_of::<Header>() + me * size_of::<ControlBlock>();
        u16::try_from(ranks).map_err(|_| Error::TooManyRanks(ranks))?;
        let shape = Shape {
            slots: settings.slots.next_power_of_two() as u32,
            bytes: settings.channel_size.next_power_of_two() as u32,
        };
        let mailboxes = if places.founders - 1 > settings.rings { settings.mailboxes.min(ranks) } else { 0 };
        // Mailboxes and the pool take half the memory of the channels, counting the queue, and of the bounce buffers.
        let halved = |count: usize| if mailboxes > 0 { count.div_ceil(2) } else { count };
        let (rings, bounce_buffers) = (halved(1 + settings.rings) - 1, halved(settings.parcels));
        let channel_size = shape.size().next_multiple_of(page_size());
        let channels_start =
            (size_of::<Header>() + ranks * size_of::<ControlBlock>()).next_multiple_of(page_size());
        let bounce_start = channels_start + ranks * (1 + rings) * channel_size;
        let mailboxes_start = bounce_start + ranks * bounce_buffers * bounce::SIZE;
        let pools_start = mailboxes_start + ranks * mailboxes * mailbox::SIZE;
        let size =
            (pools_start + ranks * mailboxes.min(1) * mailbox::POOL_SIZE).next_multiple_of(page_size());
        let mapping = Mapping::new(&file, 0, size).map_err(|cause| Error::Memory { size, cause })?;
        let own = AtomicPtr::new(mapping.as_ptr().wrapping_add(own_offset).cast());
        let heap = Heap::new(file, size as u64);
        let node = Self {
            heap,
            mapping,
            me: Local(me as u16),
            own,
            places,
            ranks,
            rings,
            shape,
            channel_size,
            channels_start,
            bounce_buffers,
            bounce_start,
            mailboxes,
            mailboxes_start,
            pools_start,
        };

        node.reserve(0, channels_start)?;
        let plan = [shape.slots.ilog2(), shape.bytes.ilog2(), rings as u32, bounce_buffers as u32];
        let plan =
            plan.into_iter().fold(VERSION, |plan, byte| plan << 8 | u64::from(byte)) << 16 | mailboxes as u64;
        if node.header().plan.compare_exchange(0, plan, Relaxed, Relaxed).is_err_and(|theirs| theirs != plan)
        {
            return Err(Error::Disagreement);
        }
        node.reserve(node.channel_offset(node.me, QUEUE), channel_size)?;
        node.own().queue_reserved.store(true, Release);
        if node.is_guest() {
            node.add_demand(1)
        } else {
            node.add_cpus()
        }
        Ok(node)
    }

    pub fn places(&self) -> Places {
        self.places
    }

    /// Takes so many spare places in a row, and returns the first. None is ever used twice.
    pub fn claim_places(&self, count: usize) -> Option<Local> {
        let more = |taken: u32| Some(taken as usize + count).filter(|&end| end <= self.places.spare);
        let taken = self.header().guests.fetch_update(Relaxed, Relaxed, |taken| Some(more(taken)? as u32));
        Some(Local((self.places.founders + taken.ok()? as usize) as u16))
    }

    /// Says that this rank has no session and may exit, or has one again. A guest that has left wants no CPU.
    pub(super) fn set_left(&self, has_left: bool) {
        if self.own().has_left.swap(has_left, Relaxed) != has_left && self.is_guest() {
            self.add_demand(if has_left { -1 } else { 1 });
        }
    }

    fn is_guest(&self) -> bool {
        usize::from(self.me.0) >= self.places.founders
    }

    fn add_demand(&self, ranks: i32) {
        self.header().cpus.fetch_sub(ranks, Relaxed);
    }

    #[inline]
    pub fn control_block(&self, rank: Local) -> &ControlBlock {
        assert!(usize::from(rank.0) < self.ranks);
        // SAFETY: the control blocks follow the header, one a rank, and any bits are a valid control block.
        unsafe { &*self.mapping.as_ptr().add(size_of::<Header>()).cast::<ControlBlock>().add(rank.0.into()) }
    }

    #[inline]
    pub fn own(&self) -> &ControlBlock {
        // SAFETY: as in `control block`.
        unsafe { &*self.own.load(Relaxed) }
    }

    /// Whether more ranks want a CPU than there are CPUs, so that spinning would keep one from its work.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        let header = self.header();
        self.places.founders as i32
            > header.cpus.load(Relaxed).wrapping_add(header.resting.load(Relaxed) as i32)
    }

    /// True for the first rank of the node to call it, which then tells the user that the budget was raised.
    pub fn is_first_to_raise_budget(&self) -> bool {
        !self.header().has_raised_budget.swap(true, Relaxed)
    }

    /// Whether any rank of the node sleeps.
    #[inline]
    pub fn has_sleepers(&self) -> bool {
        self.header().resting.load(Relaxed) != 0
    }

    /// Says which CPU this rank is on, and moves it to a free one of that package if another rank that is awake has that.
    ///
    /// The scheduler may put two ranks together after a wake-up, or beside another process, and see no
    /// reason to part them. Each would then spin away the time that the other needs.
    pub fn step_aside(&self) {
        let occupants = &self.header().occupants;
        let is_taken = |&cpu: &usize| {
            let Some(other) = occupants[cpu % CPUS].load(Relaxed).checked_sub(1).map(Local) else {
                return false;
            };
            let control_block = self.control_block(other);
            other != self.me && control_block.cpu.load(Relaxed) as usize == cpu && !control_block.is_asleep()
        };
        let mut cpu = cpu::current_cpu();
        if is_taken(&cpu) {
            let near = Topology::host().near(cpu, Level::Package, &CpuSet::allowed());
            let Some(free) = near.iter().find(|cpu| !is_taken(cpu)) else { return };
            cpu = free;
        }
        if occupants[cpu % CPUS].load(Relaxed) != self.me.0 + 1 || self.own().cpu.load(Relaxed) != cpu as u32
        {
            self.own().cpu.store(cpu as u32, Relaxed);
            occupants[cpu % CPUS].store(self.me.0 + 1, Relaxed);
        }
        if cpu != cpu::current_cpu() {
            cpu::move_to(cpu);
        }
    }

    /// Wakes `rank` if it sleeps. There is no fence between the caller's stores and the look at the flag:
    /// the sleeper's first time-out covers that gap.
    #[inline]
    pub fn wake(&self, rank: Local) {
        if self.control_block(rank).is_asleep() {
            self.rouse(rank);
        }
    }

    /// Wakes this rank's sleeping threads.
    #[inline]
    pub fn wake_self(&self) {
        if self.own().is_asleep() {
            self.rouse(self.me);
        }
    }

    /// Announces a sleep. Look for work once more before [`sleep`](Self::sleep), and [`wake`](Self::wake)
    /// this rank when the wait is over.
    pub fn prepare_sleep(&self) {
        sleep::announce(&self.own().asleep.0, &self.header().resting);
    }

    pub fn sleep(&self, limit: Duration) {
        futex::wait(&self.own().asleep.0, 1, limit);
    }

    #[cold]
    pub(super) fn rouse(&self, rank: Local) {
        let asleep = &self.control_block(rank).asleep.0;
        if sleep::cancel(asleep, &self.header().resting) {
            futex::wake(asleep);
        }
    }

    /// Channel 0 is the queue that anyone may write to `owner` through; the rest are its rings.
    pub(super) fn channel(&self, owner: Local, index: usize) -> Channel {
        let memory = self.mapping.as_ptr().wrapping_add(self.channel_offset(owner, index));
        // SAFETY: the range is page-aligned and this channel's alone; its users hold the node.
        unsafe { Channel::new(memory, self.shape) }
    }

    /// Marks a rank as dead, and stops counting it among those that sleep or want a CPU.
    pub(super) fn mark_failed(&self, rank: Local) {
        if !self.control_block(rank).has_failed.swap(true, Relaxed) {
            self.wake(rank);
            self.add_demand(-1);
        }
    }

    #[inline(always)]
    pub(super) fn enqueue(
        &self,
        queue: Channel,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let push = || queue.push_shared(self.me.0, head, payload, pace);
        if self.places.spare == 0 {
            return push();
        }
        queue.exclusively(self.me.0, |rank| self.control_block(Local(rank)).has_failed(), push)
    }

    /// Sends one of the transport's own packets through a rank's queue.
    pub(super) fn notify(&self, to: Local, head: Head) -> Result<(), Busy> {
        self.enqueue(self.channel(to, QUEUE), head, Payload::NONE, Pace::Control)?;
        self.wake(to);
        Ok(())
    }

    /// Makes sure that there is memory behind a rank's queue, even if that rank has not started. It is not mapped here.
    pub(super) fn reserve_queue(&self, owner: Local) -> Result<(), Error> {
        let reserved = &self.control_block(owner).queue_reserved;
        if !reserved.load(Acquire) {
            self.heap.reserve(self.channel_offset(owner, QUEUE) as u64, self.channel_size)?;
            reserved.store(true, Release);
        }
        Ok(())
    }

    /// Takes one of `owner`'s free rings, to write to it.
    pub(super) fn claim_ring(&self, owner: Local) -> Option<usize> {
        let claimed = &self.control_block(owner).claimed_rings.0;
        let first_free = |bits: u64| Some(bits.trailing_ones() as usize).filter(|&ring| ring < self.rings);
        // Pairs with the release in `release_ring`.
        let before =
            claimed.fetch_update(AcqRel, Relaxed, |bits| Some(bits | 1 << first_free(bits)?)).ok()?;
        let index = 1 + first_free(before)?;
        if self.reserve(self.channel_offset(owner, index), self.channel_size).is_err() {
            self.release_ring(owner, index);
            return None;
        }
        Some(index)
    }

    pub(super) fn release_ring(&self, owner: Local, index: usize) {
        self.control_block(owner).claimed_rings.0.fetch_and(!(1 << (index - 1)), Release);
    }

    /// Which of the mailboxes of `owner` is that of `writer`. If there are too few, the nearest ranks have them.
    pub(super) fn mailbox_index(&self, owner: Local, writer: Local) -> Option<usize> {
        let index =
            (usize::from(writer.0) + self.ranks + self.mailboxes / 2 - usize::from(owner.0)) % self.ranks;
        (index < self.mailboxes).then_some(index)
    }

    pub(super) fn mailbox(&self, owner: Local, index: usize) -> Channel {
        debug_assert!(mailbox::SHAPE.size() <= mailbox::SIZE);
        // SAFETY: the range is aligned and this mailbox's alone; its users hold the node.
        unsafe { Channel::new(self.mapping.as_ptr().add(self.mailbox_offset(owner, index)), mailbox::SHAPE) }
    }

    pub(super) fn reserve_mailbox(&self, owner: Local, index: usize) -> Result<(), Error> {
        self.reserve(self.mailbox_offset(owner, index), mailbox::SIZE)
    }

    /// The memory of this rank's pool, on a node with mailboxes.
    pub(super) fn pool(&self) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.pool_offset())
    }

    pub(super) fn reserve_pool(&self, offset: usize, len: usize) -> Result<(), Error> {
        self.reserve(self.pool_offset() + offset, len)
    }

    /// One of this rank's own bounce buffers that nobody holds. `reserved` has a bit for each with memory behind it.
    #[inline(never)]
    pub(super) fn draw_bounce_buffer(&self, reserved: &mut u64) -> Option<BounceBuffer> {
        let drawn = &self.own().drawn_buffers.0;
        // Only this rank sets bits. Pairs with the release in `return_bounce_buffer`.
        let index = Some(drawn.load(Acquire).trailing_ones() as usize)
            .filter(|&index| index < self.bounce_buffers)?;
        let number = usize::from(self.me.0) * self.bounce_buffers + index;
        if *reserved & 1 << index == 0 {
            self.reserve(self.bounce_start + number * bounce::SIZE, bounce::SIZE).ok()?;
            *reserved |= 1 << index;
        }
        drawn.fetch_or(1 << index, Relaxed);
        // SAFETY: nobody held it.
        Some(unsafe { self.bounce_buffer(number) })
    }

    /// Gives a bounce buffer back to the rank that contributed it.
    #[inline(never)]
    pub(super) fn return_bounce_buffer(&self, buffer: BounceBuffer) {
        let number = self.number_of(&buffer);
        let home = self.control_block(Local((number / self.bounce_buffers) as u16));
        home.drawn_buffers.0.fetch_and(!(1 << (number % self.bounce_buffers)), Release);
    }

    /// What names a bounce buffer to every rank of the node.
    #[inline]
    pub fn number_of(&self, buffer: &BounceBuffer) -> usize {
        (buffer.as_ptr().addr() - self.mapping.as_ptr().addr() - self.bounce_start) / bounce::SIZE
    }

    /// # Safety
    /// Whoever held the bounce buffer with this number has handed it to the caller.
    #[inline]
    pub unsafe fn bounce_buffer(&self, number: usize) -> BounceBuffer {
        assert!(number < self.ranks * self.bounce_buffers);
        // SAFETY: it lies within the mapping.
        BounceBuffer(unsafe {
            NonNull::new_unchecked(self.mapping.as_ptr().add(self.bounce_start + number * bounce::SIZE))
        })
    }

    pub(super) fn populate(&self, owner: Local, index: usize) {
        self.mapping.populate(self.channel_offset(owner, index), self.channel_size);
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: the mapping starts with the header, and any bits are a valid one.
        unsafe { &*self.mapping.as_ptr().cast() }
    }

    /// Puts memory behind a range, so that a shortage is an error here and not a signal later.
    fn reserve(&self, offset: usize, len: usize) -> Result<(), Error> {
        let whole = Extent { offset: 0, len: self.mapping.size() as u64 };
        whole.populate(self.file(), &self.mapping, offset..offset + len)
    }

    fn mailbox_offset(&self, owner: Local, index: usize) -> usize {
        assert!(usize::from(owner.0) < self.ranks && index < self.mailboxes);
        self.mailboxes_start + (usize::from(owner.0) * self.mailboxes + index) * mailbox::SIZE
    }

    fn pool_offset(&self) -> usize {
        self.pools_start + usize::from(self.me.0) * mailbox::POOL_SIZE
    }

    fn channel_offset(&self, owner: Local, index: usize) -> usize {
        assert!(usize::from(owner.0) < self.ranks && index <= self.rings);
        self.channels_start + (usize::from(owner.0) * (1 + self.rings) + index) * self.channel_size
    }

    /// Ranks may each be bound to other CPUs, so the node has the union of theirs.
    fn add_cpus(&self) {
        let header = self.header();
        for cpu in CpuSet::allowed().iter() {
            let (word, bit) = (&header.cpu_mask[cpu % CPUS / 64], 1 << (cpu % 64));
            if word.load(SeqCst) & bit == 0 {
                word.fetch_or(bit, SeqCst);
            }
        }
        let cpus: u32 = header.cpu_mask.iter().map(|word| word.load(SeqCst).count_ones()).sum();
        header.cpus.fetch_max(cpu::cpu_quota().map_or(cpus, |quota| cpus.min(quota as u32)) as i32, Relaxed);
    }
}

#[repr(C, align(128))]
pub(super) struct Header {
    /// The CPUs, plus one for each rank that has died, minus one for each guest.
    cpus: AtomicI32,
    /// The ranks that sleep.
    resting: AtomicU32,
    /// The version and the settings that shape the channels.
    plan: AtomicU64,
    /// The bytes of the heap that some rank has taken.
    pub heap_taken: AtomicU64,
    /// The spare places that are taken.
    guests: AtomicU32,
    has_raised_budget: AtomicBool,
    cpu_mask: [AtomicU64; CPUS / 64],
    /// For each CPU, one more than the rank that last said it was there.
    occupants: [AtomicU16; CPUS],
}
