//! Arrays that other ranks read and write without their owner's help.

use std::marker::PhantomData;
use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::Info;
use dunlin_mpi::win::{Remote, Started, Win};
use dunlin_observer::{Site, site, span};
use dunlin_runtime::Blocked;

use crate::address::raw;
use crate::data::sealed::{Memory, MemoryMut};
use crate::data::{packed_size, zeroed, zeroed_vec};
use crate::op::{Integer, NoOp, Number, Predefined};
use crate::{Comm, Data, Result};

/// An array on each rank of a communicator, which every rank can reach: an MPI window. It starts as zeros.
///
/// Any rank may write at any time, so no reference into the array exists: a rank reads its own part with
/// [`get`](Self::get) too. Every operation is complete at its target when it returns. Atomic operations on an item
/// never interfere with each other; a `put` that races with another access leaves or gives a mixture of their bytes.
///
/// ```
/// use dunlin::op::Sum;
///
/// let world = dunlin::launch(4)?;
/// let table = world.window::<u64>(5)?;
/// let place = 1 + table.fetch_op(1, 0, 0, Sum)? as usize;
/// table.put(&[7], 0, place)?;
/// table.barrier()?;
/// assert_eq!(table.get_vec(0, 0..5)?, [4, 7, 7, 7, 7]);
/// # Ok::<(), dunlin::Error>(())
/// ```
///
/// Dropping a window does not wait; its memory goes once every rank has dropped it. One thread uses it at a time:
///
/// ```compile_fail,E0277
/// let window = dunlin::world()?.window::<u8>(1)?;
/// std::thread::scope(|threads| drop(threads.spawn(|| window.barrier())));
/// # Ok::<(), dunlin::Error>(())
/// ```
pub struct Window<T> {
    raw: Arc<Win>,
    /// For the barrier, and to name the ranks.
    comm: Comm,
    /// `Send`, but not `Sync`: a flush would otherwise report another thread's errors.
    items: PhantomData<std::cell::Cell<T>>,
}

/// # One-sided access
impl Comm {
    /// Makes a [`Window`] with `len` items on this rank. Every rank calls it, each with its own length.
    pub fn window<T: Data>(&self, len: usize) -> Result<Window<T>> {
        // A size that overflows is refused below, and on every rank alike.
        let (size, unit) = (len.saturating_mul(packed_size::<T>()), packed_size::<T>());
        let raw = self.in_turn(|comm| Win::allocate(size, unit, &Info::default(), comm))?;
        raw.lock_all(false)?;
        Ok(Window { raw, comm: self.duplicate()?, items: PhantomData })
    }
}

impl<T: Data> Window<T> {
    /// Writes `items` to the array of `rank`, from `index` on.
    #[inline]
    pub fn put(&self, items: &[T], rank: usize, index: usize) -> Result<()> {
        // SAFETY: the operation is over when `perform` returns.
        let items = unsafe { items.source() };
        self.perform(site!("MPI_Put"), rank, index, &items, |remote| self.raw.put(&items, remote))
    }

    /// Fills `room` from the array of `rank`, from `index` on.
    #[inline]
    pub fn get_into(&self, room: &mut [T], rank: usize, index: usize) -> Result<()> {
        // SAFETY: the operation is over when `perform` returns.
        let room = unsafe { room.sink() };
        self.perform(site!("MPI_Get"), rank, index, &room, |remote| self.raw.get(&room, remote))
    }

    /// One item of the array of `rank`.
    #[inline]
    pub fn get(&self, rank: usize, index: usize) -> Result<T> {
        let mut item = [zeroed()];
        self.get_into(&mut item, rank, index).map(|()| item[0])
    }

    /// Some items of the array of `rank`.
    pub fn get_vec(&self, rank: usize, range: std::ops::Range<usize>) -> Result<Vec<T>> {
        let mut items = zeroed_vec(range.len())?;
        self.get_into(&mut items, rank, range.start).map(|()| items)
    }

    /// Waits for every rank, after which each sees all that the others wrote before.
    pub fn barrier(&self) -> Result<()> {
        self.raw.sync();
        self.comm.barrier().map(|()| self.raw.sync())
    }

    #[inline(always)]
    fn perform(
        &self,
        site: &'static Site,
        rank: usize,
        index: usize,
        local: &Buffer,
        start: impl FnOnce(Remote) -> Result<Started>,
    ) -> Result<()> {
        let _span = site.span();
        start(Remote::bytes(raw(rank), index, local.len()))?;
        self.raw.flush(Some(raw(rank)))
    }
}

impl<T: Number> Window<T> {
    /// Combines each of `items` into the array of `rank`, from `index` on, atomically item by item.
    pub fn accumulate<O: Predefined<T>>(&self, items: &[T], rank: usize, index: usize, _: O) -> Result<()> {
        // SAFETY: the operation is over when `perform` returns.
        let items = unsafe { items.source() };
        self.perform(site!("MPI_Accumulate"), rank, index, &items, |remote| {
            self.raw.accumulate(&items, None, remote, O::kernel())
        })
    }

    /// Combines `value` into one item atomically, and returns what that was before.
    #[inline]
    pub fn fetch_op<O: Predefined<T>>(&self, value: T, rank: usize, index: usize, _: O) -> Result<T> {
        let mut before = zeroed::<T>();
        // SAFETY: the operation is over when `perform` returns.
        let (value, room) = unsafe { (value.source(), before.sink()) };
        let start = |remote: Remote| self.raw.accumulate(&value, Some(&room), remote, O::kernel());
        self.perform(site!("MPI_Fetch_and_op"), rank, index, &room, start).map(|()| before)
    }

    /// Waits until an item of this rank's own array satisfies `condition`, and returns it. Other ranks should write
    /// that item atomically.
    pub fn wait_until(&self, index: usize, mut condition: impl FnMut(T) -> bool) -> Result<T> {
        let _span = span!("Window::wait_until");
        let why = || Blocked::new("Window::wait_until", format!("for item {index}"));
        dunlin_runtime::wait(why, || {
            let item = self.fetch_op(zeroed(), self.comm.rank(), index, NoOp);
            item.map(|item| condition(item).then_some(item)).transpose()
        })
    }
}

impl<T: Integer> Window<T> {
    /// Replaces one item with `new` if it equals `expected`, atomically, and returns what it was before.
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T> {
        let mut before = zeroed::<T>();
        // SAFETY: the operation is over when `perform` returns.
        let (new, expected, room) = unsafe { (new.source(), expected.source(), before.sink()) };
        let start = |_: Remote| self.raw.compare_and_swap(&new, &expected, &room, true, raw(rank), index);
        self.perform(site!("MPI_Compare_and_swap"), rank, index, &room, start).map(|()| before)
    }
}

impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        // Each rank's operations are complete, so the memory is free once all have come here.
        let window = self.raw.clone();
        let Ok(barrier) = self.comm.start_barrier() else { return std::mem::forget(window) };
        drop(dunlin_runtime::spawn(dunlin_runtime::Threads::Program, async move {
            match barrier.as_ref().completion().await.error {
                None => drop(window),
                Some(_) => std::mem::forget(window),
            }
        }));
    }
}
