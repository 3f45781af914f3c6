//! Another rank of a window, as an origin sees it.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use bytemuck::{Pod, Zeroable};
use dunlin_rma::{Atomics, Latch, SegmentId, Target};
use dunlin_runtime::memory::{self, Extent, Mapping};
use parking_lot::Mutex;

use super::{Flavor, Win};

/// What each rank tells the others when a window is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    /// The node-shared block that holds the rank's part, if one does, and where in it the part starts.
    pub extent: Extent,
    pub skip: u64,
    pub size: u64,
    pub disp_unit: u64,
    /// Empty if the rank failed to make its part.
    pub control: Extent,
    pub data_segment: SegmentId,
    pub control_segment: SegmentId,
}

/// Each rank's shared state, so that its node's other ranks lock its part without its help.
#[repr(C)]
pub(super) struct Control {
    pub lock: AtomicU64,
    /// The ranks of the node that have long waited for the lock: a bit for each index on the node, modulo 64.
    pub waiters: AtomicU64,
    pub latch: Latch,
}

pub(super) struct Member {
    pub data: Target,
    pub disp_unit: usize,
    grant: AtomicU8,
    pub control: Target,
    /// Held while an epoch opens this member on its first use.
    pub opening: Mutex<()>,
    _mappings: [Option<Mapping>; 2],
}

/// What lets this process access a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grant {
    /// Nothing, so far.
    Closed,
    /// An epoch that took no lock.
    Open,
    Shared,
    Exclusive,
}

impl Member {
    /// Acquires what the thread that opened the member did before.
    #[inline(always)]
    pub(super) fn is_open(&self) -> bool {
        self.grant.load(Acquire) != Grant::Closed as u8
    }

    /// The member's shared state, if that is mapped.
    pub(super) fn mapped_control(&self) -> Option<&Control> {
        // SAFETY: a control block starts with its `Control`, and stays mapped for as long as the member.
        unsafe { self.control.mapped.cast::<Control>().as_ref() }
    }

    pub(super) fn grant(&self) -> Grant {
        [Grant::Closed, Grant::Open, Grant::Shared, Grant::Exclusive][usize::from(self.grant.load(Acquire))]
    }

    pub(super) fn set_grant(&self, grant: Grant) {
        self.grant.store(grant as u8, Release);
    }
}

impl Control {
    /// The atomics mechanism of a part that is in shared memory or not, given its rank's control block.
    pub(super) fn atomics(control: *mut u8, is_shared: bool) -> Atomics {
        let latch = control.wrapping_add(std::mem::offset_of!(Self, latch));
        if is_shared { Atomics::Shared(latch.cast()) } else { Atomics::Owner }
    }
}

impl Win {
    /// The member at `rank`, if the access epoch has opened it.
    #[inline(always)]
    pub(super) fn opened(&self, rank: i32) -> Option<&Member> {
        self.members.get(rank as usize)?.get().map(Box::as_ref).filter(|member| member.is_open())
    }

    #[inline]
    pub(super) fn member(&self, rank: usize) -> &Member {
        self.members[rank].get_or_init(|| Box::new(self.new_member(rank)))
    }

    /// Maps what can be mapped. For the rest, messages do as well.
    fn new_member(&self, rank: usize) -> Member {
        let (card, mine) = (&self.cards[rank], &self.cards[self.comm.rank()]);
        let peer = self.comm.peers().peer(rank);
        let is_near = self.flavor == Flavor::Shared || dunlin_rma::can_map(peer);
        let attach =
            |extent: Extent| (is_near && extent.len > 0).then(|| memory::attach(extent).ok()).flatten();
        let start = |mapping: &Option<Mapping>, skip| {
            mapping.as_ref().map_or(ptr::null_mut(), |it| it.as_ptr().wrapping_add(skip))
        };
        let base = self.part().base;

        let mut mappings = [None, None];
        let (control, data) = if rank == self.comm.rank() {
            (self.memory.control.as_ptr(), base)
        } else {
            mappings[0] = attach(card.control);
            let data = if mappings[0].is_none() {
                ptr::null_mut()
            } else if card.extent == mine.extent && card.extent.len > 0 {
                // The parts of a contiguous shared window must lie side by side here too.
                base.wrapping_sub(mine.skip as usize).wrapping_add(card.skip as usize)
            } else {
                mappings[1] = attach(card.extent);
                start(&mappings[1], card.skip as usize)
            };
            (start(&mappings[0], 0), data)
        };
        // The owner alone knows what is attached to a dynamic window.
        let len = if self.flavor == Flavor::Dynamic { isize::MAX as usize } else { card.size as usize };
        let target = |segment, len, mapped, is_shared| Target {
            peer,
            segment,
            len,
            mapped,
            atomics: Control::atomics(control, is_shared),
        };
        Member {
            data: target(card.data_segment, len, data, card.extent.len > 0),
            disp_unit: card.disp_unit as usize,
            grant: AtomicU8::new(Grant::Closed as u8),
            control: target(card.control_segment, size_of::<AtomicU64>(), control, true),
            opening: Mutex::new(()),
            _mappings: mappings,
        }
    }
}
