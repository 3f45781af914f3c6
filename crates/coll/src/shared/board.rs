//! The lanes of a team's ranks on one node, and the protocol on them.
//!
//! A collective is a series of steps. All ranks count the steps alike, so a step has the same position in
//! every lane, whoever posts in it. A rank posts by filling its slot and stamping it; it may overwrite a
//! slot once every rank is done with the step a lap earlier, which bounds how far a root runs ahead.
//!
//! No method blocks, and the board remembers how far its current call has come.

use std::cell::{Cell, UnsafeCell};
use std::mem::{MaybeUninit, offset_of};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::task::Poll;

use dunlin_datatype::Buffer;
use dunlin_params::settings::coll::Coll;
use dunlin_sys::Distance;
use dunlin_transport::Peer;

use super::fold;
use super::lane::{INLINE, Lane, Mapped, SLOT_DATA, SLOTS, Slot};
use crate::network::Network;
use crate::note::{Claim, Note};
use crate::party::Party;
use crate::{Call, Error, Result};

/// The most that a rank posts in one step. Three such steps, and the gap where the ring wraps, fit in a lane.
pub(super) const MAX_POST: usize = SLOTS / 4 * SLOT_DATA;
const LINE: usize = 64;
/// Shorter copies gain nothing from going past the cache.
const LEAST_STREAMED: usize = 2 << 10;

pub(crate) struct Board {
    lanes: Vec<Mapped>,
    pub(super) rank: usize,
    pub(super) size: usize,
    /// Some rank has no CPU to itself, so that each further wait costs a pass over the ranks.
    pub(super) crowded: bool,
    /// There are two ranks, and they have parcels.
    pub(super) is_pair: bool,
    pub(super) settings: &'static Coll,
    /// The board holds the whole team, and nothing is to be done before a call.
    enough: bool,
    /// That, and it is not crowded, and no setting asks for messages.
    pub(super) is_plain: bool,
    /// The turn of the call that may use the board now. That call alone touches the fields up to `spare`.
    turn: AtomicU64,
    /// Where the oldest unfinished step starts.
    position: Local,
    /// Where this rank's last post ends.
    published: Local,
    /// All ranks are known to be done up to here.
    all_done: Local,
    /// The rank that last held up a post.
    laggard: Local,
    /// How many of the posts that this rank awaits have arrived.
    arrived: Local,
    /// The bytes of each block that a flat collective has finished.
    pub(super) drained: Local,
    /// One more than the position of the last call that has copied this rank's own block ahead of its steps.
    copied_own: Local,
    /// The address of the parcel that is being read, or 0.
    pub(super) parcel: Local,
    /// To the other ranks' CPUs, and the lap in which to measure it next.
    distance: Cell<(Distance, usize)>,
    spare: Box<UnsafeCell<[MaybeUninit<u128>]>>,
    team_ranks: Box<[u32]>,
    /// The other ranks, if they can sleep.
    sleepers: Box<[Peer]>,
    network: &'static dyn Network,
}

// SAFETY: `turn` hands the cells from one call to the next.
unsafe impl Sync for Board {}

/// A number that belongs to whichever call has the turn.
#[derive(Default)]
pub(super) struct Local(AtomicUsize);

/// One step of a collective.
#[derive(Clone, Copy)]
pub(super) struct Step {
    start: usize,
    end: usize,
    /// Of the payload, from the start of a lane.
    offset: usize,
    /// The cache lines of the slot that a post fills.
    lines: usize,
}

/// This rank's payload in a step, while it is being filled.
#[derive(Clone, Copy)]
pub(super) struct Post {
    pub start: *mut u8,
    pub past_cache: bool,
}

/// A collective's [`Note`] and length, as one word.
#[derive(Clone, Copy)]
pub(super) struct Signature(u64);

impl Board {
    pub(super) fn new(party: Party<'_>, lanes: Vec<Mapped>, crowded: bool, turn: u64) -> Self {
        let network = party.team.network();
        let others = (0..party.size).filter(|&rank| rank != party.rank && network.is_real());
        let enough = party.size == party.team.size() && !party.settings().check;
        // In a crowd, some readers are on the writer's own CPU.
        let measures = network.may_write_past_cache() && !crowded;
        let spare =
            Box::into_raw(Box::<[u128]>::new_uninit_slice(fold::spare_len(party.size) / size_of::<u128>()));
        Self {
            lanes,
            rank: party.rank,
            size: party.size,
            crowded,
            is_pair: party.size == 2 && network.is_real(),
            settings: party.settings(),
            enough,
            is_plain: enough && !crowded && !super::is_overruled(party.settings()),
            turn: AtomicU64::new(turn),
            position: Local::default(),
            published: Local::default(),
            all_done: Local::default(),
            laggard: Local::default(),
            arrived: Local::default(),
            drained: Local::default(),
            copied_own: Local::default(),
            parcel: Local::default(),
            distance: Cell::new((Distance::default(), if measures { 0 } else { usize::MAX })),
            // SAFETY: the pointer comes from a box, and `UnsafeCell` has the layout of its contents.
            spare: unsafe { Box::from_raw(spare as *mut UnsafeCell<_>) },
            team_ranks: (0..party.size).map(|rank| party.team_rank(rank) as u32).collect(),
            sleepers: others.map(|rank| party.peer(rank)).collect(),
            network,
        }
    }

    #[inline]
    pub fn is_enough(&self) -> bool {
        self.enough
    }

    #[inline]
    pub fn is_turn(&self, turn: u64) -> bool {
        // Acquires what the call before released in `pass_turn`, perhaps on another thread.
        self.turn.load(Acquire) == turn
    }

    #[inline]
    pub fn pass_turn(&self, turn: u64) {
        self.turn.store(turn + 1, Release);
    }

    /// Whether this is the first time that the current call asks, which it does at each attempt.
    #[inline(always)]
    pub(super) fn is_first_attempt(&self) -> bool {
        let is_first = self.drained.get() == 0 && self.copied_own.get() != self.position.get() + 1;
        self.copied_own.set(self.position.get() + 1);
        is_first
    }

    /// Private memory for [`fold`].
    #[inline]
    pub(super) fn spare(&self) -> *mut u8 {
        self.spare.get().cast()
    }

    /// The oldest unfinished step, in which a rank posts at most `room` bytes. All ranks pass the same number.
    #[inline(always)]
    pub(super) fn step(&self, room: usize) -> Step {
        Step::at(self.position.get(), room)
    }

    /// What `rank` has posted in `step`: readable from its [`arrival`](Self::arrival) until [`finish`](Self::finish).
    #[inline(always)]
    pub(super) fn payload(&self, rank: usize, step: Step) -> *const u8 {
        if !step.is_inline() && self.parcel.get() != 0 && rank != self.rank {
            return std::ptr::with_exposed_provenance(self.parcel.get());
        }
        std::ptr::from_ref(self.lane(rank)).cast::<u8>().wrapping_add(step.offset)
    }

    /// This rank's post in `step`, once no rank needs what was there a lap before.
    #[inline(always)]
    pub(super) fn vacancy(&self, step: Step) -> Option<Post> {
        if step.end > self.all_done.get() + SLOTS && !self.have_all_reached(step.end - SLOTS) {
            return None;
        }
        let past_cache = !step.is_inline() && self.is_far(step.start / SLOTS);
        Some(Post { start: self.payload(self.rank, step).cast_mut(), past_cache })
    }

    #[inline(always)]
    pub(super) fn publish(&self, step: Step, signature: Signature) {
        let slot = self.slot(self.rank, step);
        slot.signature.store(signature.0, Relaxed);
        slot.stamp.store(step.stamp(), Release);
        self.published.set(step.end);
        self.wake();
    }

    #[inline(always)]
    pub(super) fn is_published(&self, step: Step) -> bool {
        self.published.get() >= step.end
    }

    /// Whether `rank_at` of each of `places` has posted in `step`, and in the same collective. This rank's own
    /// post is taken for granted. It looks up to `spins` more times, and if so leaves an error to the next call.
    #[inline(always)]
    pub(super) fn arrival(
        &self,
        step: Step,
        signature: Signature,
        (places, rank_at): (Range<usize>, impl Fn(usize) -> usize),
        mut spins: u32,
    ) -> Poll<Result> {
        let is_hasty = spins > 0;
        for place in places.start + self.arrived.get()..places.end {
            let rank = rank_at(place);
            if rank == self.rank {
                continue;
            }
            let slot = self.slot(rank, step);
            // Acquires the post that `publish` released.
            while slot.stamp.load(Acquire) != step.stamp() {
                if spins == 0 {
                    self.arrived.set(place - places.start);
                    return Poll::Pending;
                }
                if step.lines > 1 {
                    dunlin_sys::prefetch(std::ptr::from_ref(slot).cast::<u8>().wrapping_add(LINE));
                }
                spins -= 1;
                std::hint::spin_loop();
            }
            let theirs = Signature(slot.signature.load(Relaxed));
            if theirs.0 != signature.0 {
                return if is_hasty {
                    Poll::Pending
                } else {
                    Poll::Ready(Err(self.disagreement(signature, rank, theirs)))
                };
            }
        }
        self.arrived.set(0);
        Poll::Ready(Ok(()))
    }

    /// Begins to take the next slot back from its readers, as far as `step` filled its own. It is then at hand
    /// by the time that the next call posts, which saves one of the two trips that a flag takes.
    #[inline(always)]
    pub(super) fn prepare_after(&self, step: Step) {
        let slot = std::ptr::from_ref(self.slot(self.rank, step.next(0))).cast::<u8>();
        for line in 0..step.lines {
            dunlin_sys::prefetch_for_write(slot.wrapping_add(line * LINE));
        }
    }

    /// Notes that every rank has reached the collective that `first` begins, and so is done with all before.
    #[inline(always)]
    pub(super) fn note_all_reached(&self, first: Step) {
        self.all_done.set(first.start.max(self.all_done.get()));
    }

    /// Tells the others that this rank has read all it needs up to the end of `step`.
    #[inline(always)]
    pub(super) fn finish(&self, step: Step) {
        let lane = self.lane(self.rank);
        self.position.set(step.end);
        lane.done.0.store(step.end, Release);
        // A rank that waits for room is a lap ahead, so it need not hear of every slot.
        if (step.start ^ step.end) >= SLOTS / 4 {
            lane.beacon.0.store(step.end, Relaxed);
            self.wake();
        }
    }

    /// Whether the readers' CPUs share no cache with this one. Long data then reaches them about twice as
    /// fast if it is stored past the cache. Each lap samples another rank, so the verdict follows the majority.
    fn is_far(&self, lap: usize) -> bool {
        const SCATTER: usize = 7919;
        let (mut distance, due) = self.distance.get();
        if lap >= due {
            let lane = self.lane((self.rank + 1 + lap * SCATTER % (self.size - 1)) % self.size);
            distance.sample(|| lane.left.0.load(Relaxed), || lane.beacon.0.load(Relaxed) != 0);
            self.distance.set((distance, lap + 1));
        }
        distance.is_far()
    }

    /// Whether all ranks are done up to `position`. While one is not, asking again looks at that one alone.
    #[inline(never)]
    fn have_all_reached(&self, position: usize) -> bool {
        let (laggard, mut least) = (self.laggard.get(), usize::MAX);
        for rank in (laggard..self.size).chain(0..laggard) {
            // Acquires the reads that `finish` released.
            least = least.min(self.lane(rank).done.0.load(Acquire));
            if least < position {
                self.laggard.set(rank);
                return false;
            }
        }
        self.all_done.set(least);
        true
    }

    #[inline(always)]
    pub(super) fn lane(&self, rank: usize) -> &Lane {
        self.lanes[rank].lane()
    }

    #[inline(always)]
    pub(super) fn slot(&self, rank: usize, step: Step) -> &Slot {
        &self.lane(rank).slots[step.start % SLOTS]
    }

    /// The number that the user knows `rank` by.
    pub(super) fn team_rank(&self, rank: usize) -> usize {
        self.team_ranks[rank] as usize
    }

    #[inline(always)]
    fn wake(&self) {
        if !self.sleepers.is_empty() {
            dunlin_runtime::wake_all(&self.sleepers);
        }
    }

    /// Ends the current call. If the ranks differed in one short step only, they are still in step.
    #[cold]
    fn disagreement(&self, ours: Signature, rank: usize, theirs: Signature) -> Error {
        let step = self.step(0);
        self.finish(Step { end: step.end.max(self.published.get()), ..step });
        self.arrived.set(0);
        self.drained.set(0);
        ours.claim(self.team_rank(self.rank)).against(theirs.claim(self.team_rank(rank)))
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        self.lanes.iter().for_each(Mapped::leave);
        self.network.supply().retire(self.lanes.swap_remove(self.rank), self.size);
        self.network.supply().detach(std::mem::take(&mut self.lanes));
    }
}

impl Local {
    #[inline(always)]
    pub fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn set(&self, value: usize) {
        self.0.store(value, Relaxed);
    }
}

impl Step {
    #[inline(always)]
    fn at(start: usize, room: usize) -> Self {
        debug_assert!(room <= MAX_POST);
        let slot = start % SLOTS;
        if room <= INLINE {
            let offset = slot * size_of::<Slot>() + offset_of!(Slot, inline);
            return Self {
                start,
                end: start + 1,
                offset,
                lines: (offset_of!(Slot, inline) + room).div_ceil(LINE),
            };
        }
        let needed = room.div_ceil(SLOT_DATA);
        let (skipped, first) = if slot + needed <= SLOTS { (0, slot) } else { (SLOTS - slot, 0) };
        Self {
            start,
            end: start + skipped + needed,
            offset: offset_of!(Lane, data) + first * SLOT_DATA,
            lines: 1,
        }
    }

    /// The step after this one, with `room` bytes.
    #[inline(always)]
    pub fn next(self, room: usize) -> Self {
        Self::at(self.end, room)
    }

    /// What marks a slot as belonging to this step; never 0.
    #[inline(always)]
    pub fn stamp(self) -> usize {
        self.start + 1
    }

    #[inline(always)]
    fn is_inline(self) -> bool {
        self.offset < offset_of!(Lane, data)
    }
}

impl Post {
    /// Copies the packed bytes of `buffer` in `range` to `place` in the post.
    ///
    /// # Safety
    /// The step has room for them there.
    #[inline(always)]
    pub unsafe fn write(self, place: usize, buffer: &Buffer, range: Range<usize>) {
        // SAFETY: the caller's promise, and the range is checked to lie in the buffer.
        unsafe {
            match buffer.contiguous() {
                Some(base)
                    if self.past_cache && range.len() >= LEAST_STREAMED && range.end <= buffer.len() =>
                {
                    dunlin_sys::copy_past_cache(self.start.add(place), base.add(range.start), range.len());
                }
                _ => buffer.pack_to(range.start, self.start.add(place), range.len()),
            }
        }
    }
}

impl Signature {
    #[inline(always)]
    pub fn of(call: &Call, note: Note) -> Self {
        Self::new(note, call.len())
    }

    #[inline(always)]
    pub fn new(note: Note, len: usize) -> Self {
        Self(u64::from(note.0) << 32 | len.min(u32::MAX as usize) as u64)
    }

    fn claim(self, rank: usize) -> Claim {
        Claim { rank, note: Note((self.0 >> 32) as u32), len: self.0 as u32 as usize }
    }
}
