//! One rank's part of a team's shared memory, and the bounded supply of them.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use dunlin_runtime::memory::Extent;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::network::{Memory, Network};

pub(super) const SLOTS: usize = 32;
/// The data that belongs to one slot.
pub(super) const SLOT_DATA: usize = 8 << 10;
/// A payload up to this long lies in the slot itself, starting in the line of its flag.
pub(super) const INLINE: usize = 992;
/// Getting and mapping a lane takes as long as a thousand short collectives. So a rank keeps this many of its own
/// for later teams, and keeps this many of others' mapped.
const SPARE_LANES: usize = 2;
const SPARE_MAPPINGS: usize = 512;

/// A ring that only its owner writes and that every rank of the team reads. All zeros is an empty lane.
#[repr(C, align(4096))]
pub(super) struct Lane {
    pub slots: [Slot; SLOTS],
    pub data: UnsafeCell<[u8; SLOTS * SLOT_DATA]>,
    /// The owner has finished reading all lanes up to this position.
    pub done: Apart<AtomicUsize>,
    /// Changes four times a lap, so that others can time how long a line takes from here.
    pub beacon: Apart<AtomicUsize>,
    /// One more than the CPU on which the owner last waited, in a crowd.
    pub cpu: Apart<AtomicUsize>,
    /// How many ranks will not look at this lane again. The one field that others write.
    pub left: Apart<AtomicU32>,
}

#[repr(C, align(1024))]
pub(super) struct Slot {
    /// One more than the position last published here. It releases the rest, and the slot's data.
    pub stamp: AtomicUsize,
    /// What the owner takes the collective to be.
    pub signature: AtomicU64,
    pub inline: UnsafeCell<[u8; INLINE]>,
    /// Like `stamp`, for a result that the owner has put behind its post since.
    pub result_stamp: AtomicUsize,
}

/// A value that no prefetcher takes along with its neighbours.
#[repr(C, align(1024))]
pub(super) struct Apart<T>(pub T);

/// A lane, and what keeps it mapped.
pub(super) struct Mapped {
    lane: *const Lane,
    pub extent: Extent,
    _memory: Box<dyn Memory>,
}

// SAFETY: the lane is shared with other processes anyway; its flags order all access to its data.
unsafe impl Send for Mapped {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapped {}

impl Lane {
    /// Makes it empty again, once all ranks have left it.
    fn clear(&self) {
        let stamps = self.slots.iter().flat_map(|slot| [&slot.stamp, &slot.result_stamp]);
        stamps.chain([&self.done.0, &self.beacon.0, &self.cpu.0]).for_each(|word| word.store(0, Relaxed));
        self.left.0.store(0, Relaxed);
    }
}

impl Mapped {
    fn new(memory: Box<dyn Memory>, extent: Extent) -> Self {
        Self { lane: memory.start().cast(), extent, _memory: memory }
    }

    #[inline]
    pub fn lane(&self) -> &Lane {
        // SAFETY: the memory is as large as a lane, aligned to a page, and mapped while `self` lives.
        unsafe { &*self.lane }
    }

    /// Tells the owner that this rank has finished with the lane.
    pub fn leave(&self) {
        self.lane().left.0.fetch_add(1, Release);
    }
}

/// The lanes of one process.
#[derive(Default)]
pub(crate) struct Supply(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    lent: usize,
    /// Lanes of dropped teams, each with the number of ranks that must leave it before it is freed.
    retired: Vec<(Mapped, usize)>,
    spare: Vec<Mapped>,
    /// Other ranks' lanes that no team here uses.
    mappings: HashMap<Extent, Mapped>,
}

impl Supply {
    /// An empty lane, unless the limit is reached or memory is short.
    pub(super) fn lend(&self, network: &dyn Network) -> Option<Mapped> {
        let spare = {
            let mut stock = self.0.lock();
            stock.sweep();
            if stock.lent >= network.settings().shared_teams {
                return None;
            }
            stock.spare.pop()
        };
        let fresh =
            || network.allocate(size_of::<Lane>()).map(|(memory, extent)| Mapped::new(memory, extent));
        spare.or_else(fresh).inspect(|_| self.0.lock().lent += 1)
    }

    /// Takes back a lane, and frees it once `readers` ranks have left it: a slow one may still be reading.
    pub(super) fn retire(&self, lane: Mapped, readers: usize) {
        let mut stock = self.0.lock();
        stock.retired.push((lane, readers));
        stock.sweep();
    }

    /// Maps another rank's lane.
    pub(super) fn attach(&self, network: &dyn Network, extent: Extent) -> Option<Mapped> {
        let kept = self.0.lock().mappings.remove(&extent);
        kept.or_else(|| Some(Mapped::new(network.attach(extent)?, extent)))
    }

    /// Takes back other ranks' lanes, which this one has left.
    pub(super) fn detach(&self, lanes: Vec<Mapped>) {
        let mappings = &mut self.0.lock().mappings;
        if mappings.len() + lanes.len() > SPARE_MAPPINGS {
            mappings.clear();
        }
        mappings.extend(lanes.into_iter().map(|lane| (lane.extent, lane)));
    }
}

impl Stock {
    fn sweep(&mut self) {
        let is_left =
            |(mapped, readers): &mut (Mapped, usize)| mapped.lane().left.0.load(Acquire) as usize >= *readers;
        for (mapped, _) in self.retired.extract_if(.., is_left) {
            self.lent -= 1;
            if self.spare.len() < SPARE_LANES {
                mapped.lane().clear();
                self.spare.push(mapped);
            }
        }
    }
}
