//! Arrays on OpenSHMEM's symmetric heap.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::Ordering::Acquire;
use std::{fmt, slice};

use dunlin_datatype::Operator;
use dunlin_mpi::{ensure, error};
use dunlin_observer::span;
use dunlin_runtime::Blocked;
use dunlin_shmem::{self as shmem, Array, Atomic};

use crate::data::sealed::{Memory, MemoryMut};
use crate::data::{packed_size, zeroed, zeroed_vec};
use crate::op::{Integer, Number, Predefined};
use crate::{Comm, Data, Error, Result};

/// An array of the same length on every rank of the job, on OpenSHMEM's symmetric heap. It starts as zeros.
///
/// Within a node, each operation is a load, a store or an atomic instruction on the other rank's memory. As in
/// OpenSHMEM, [`put`](Self::put) and [`update`](Self::update) may return before they have taken effect:
/// [`fence`](Self::fence) orders them, and [`quiet`](Self::quiet) and [`barrier`](Self::barrier) complete them.
///
/// ```
/// use dunlin::{Symmetric, op::Sum};
///
/// let world = dunlin::launch(4)?;
/// let next = (world.rank() + 1) % 4;
/// let (inbox, arrived) = (Symmetric::<f64>::new(3)?, Symmetric::<u32>::new(1)?);
/// inbox.put(&[0.5, 1.5, next as f64], next, 0)?;
/// inbox.fence();
/// arrived.update(1, next, 0, Sum)?;
///
/// arrived.wait_until(0, |count| count == 1)?;
/// assert_eq!(inbox.local()[2].get(), world.rank() as f64);
/// # Ok::<(), dunlin::Error>(())
/// ```
///
/// Any rank may write at any time, so there is no `&T` into the array. Atomic operations on an item never interfere
/// with each other; a `put` that races with another access leaves or gives a mixture of their bytes.
///
/// Dropping an array does not wait. Once every rank has dropped it, the next [`new`](Self::new) or
/// [`free`](Self::free) reclaims its memory. One thread uses it at a time:
///
/// ```compile_fail,E0277
/// let array = dunlin::Symmetric::<u8>::new(1)?;
/// std::thread::scope(|threads| drop(threads.spawn(|| array.len())));
/// # Ok::<(), dunlin::Error>(())
/// ```
pub struct Symmetric<T> {
    raw: Array,
    len: usize,
    ranks: usize,
    world: &'static Comm,
    items: PhantomData<T>,
}

/// An item of a rank's own part of a [`Symmetric`] array: like a [`Cell`](std::cell::Cell), but one that other ranks
/// may write too. It cannot outlive the array:
///
/// ```compile_fail,E0505
/// let array = dunlin::Symmetric::<u8>::new(1)?;
/// let slot = &array.local()[0];
/// array.free()?;
/// slot.set(1);
/// # Ok::<(), dunlin::Error>(())
/// ```
#[repr(transparent)]
pub struct Slot<T>(UnsafeCell<T>);

impl<T: Data> Symmetric<T> {
    /// Makes an array of `len` items on each rank. It is a collective of [`world`](crate::world), with the same
    /// length on every rank.
    pub fn new(len: usize) -> Result<Self> {
        let world = crate::world()?;
        let raw = world.in_turn(|_| Array::new(len.saturating_mul(packed_size::<T>())).map_err(refused))?;
        Ok(Self { raw, len, ranks: world.size(), world, items: PhantomData })
    }

    /// Drops the array and reclaims its memory at once. It is a collective, like [`new`](Self::new).
    pub fn free(self) -> Result<()> {
        drop(self.raw);
        self.world.in_turn(|_| {
            shmem::reclaim();
            Ok(())
        })
    }

    /// The number of items on each rank.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Starts writing `items` to the array of `rank`, from `index` on.
    #[inline(always)]
    pub fn put(&self, items: &[T], rank: usize, index: usize) -> Result<()> {
        let offset = self.locate(rank, index, items.len())?;
        if T::SHAPE.dense {
            // SAFETY: a dense type has no padding.
            let bytes = unsafe { slice::from_raw_parts(items.as_ptr().cast(), size_of_val(items)) };
            self.raw.put(offset, bytes, rank as i32);
        } else {
            // SAFETY: the buffer is gone at the end of the statement.
            self.raw.put(offset, &unsafe { items.source() }.to_vec(), rank as i32);
        }
        Ok(())
    }

    /// Fills `room` from the array of `rank`, from `index` on.
    #[inline(always)]
    pub fn get_into(&self, room: &mut [T], rank: usize, index: usize) -> Result<()> {
        let offset = self.locate(rank, index, room.len())?;
        if T::SHAPE.dense {
            // SAFETY: a dense type has no padding, and any bytes make a value of it.
            let bytes = unsafe { slice::from_raw_parts_mut(room.as_mut_ptr().cast(), size_of_val(room)) };
            self.raw.get(offset, bytes, rank as i32);
        } else {
            let mut packed = zeroed_vec(room.len() * packed_size::<T>())?;
            self.raw.get(offset, &mut packed, rank as i32);
            // SAFETY: the buffer is gone at the end of the statement.
            unsafe { room.sink() }.unpack(0, &packed);
        }
        Ok(())
    }

    /// One item of the array of `rank`.
    #[inline(always)]
    pub fn get(&self, rank: usize, index: usize) -> Result<T> {
        let mut item = [zeroed()];
        self.get_into(&mut item, rank, index).map(|()| item[0])
    }

    /// Some items of the array of `rank`.
    pub fn get_vec(&self, rank: usize, range: Range<usize>) -> Result<Vec<T>> {
        self.locate(rank, range.start, range.len())?;
        let mut items = zeroed_vec(range.len())?;
        self.get_into(&mut items, rank, range.start).map(|()| items)
    }

    /// Makes each rank see this one's earlier puts and updates, on any symmetric array, before its later ones.
    #[inline]
    pub fn fence(&self) {
        shmem::fence();
    }

    /// Waits until this rank's puts and updates, on any symmetric array, have taken effect.
    #[inline]
    pub fn quiet(&self) {
        shmem::quiet();
    }

    /// [`quiet`](Self::quiet), and then a [barrier](Comm::barrier) of all ranks.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.quiet();
        self.world.barrier()
    }

    /// Checks the place of `count` items, and gives their offset in bytes.
    #[inline(always)]
    fn locate(&self, rank: usize, index: usize, count: usize) -> Result<usize> {
        #[cold]
        fn outside(rank: usize, ranks: usize, index: usize, count: usize, len: usize) -> Error {
            if rank >= ranks {
                return error!(Rank, "the rank is {rank}, but the job has ranks 0 to {}", ranks - 1);
            }
            error!(RmaRange, "{count} items from index {index} on do not lie in an array of {len}")
        }
        if rank < self.ranks && index <= self.len && count <= self.len - index {
            Ok(index * packed_size::<T>())
        } else {
            Err(outside(rank, self.ranks, index, count, self.len))
        }
    }
}

impl<T: Number> Symmetric<T> {
    /// This rank's own items, to compute on in place.
    #[inline]
    pub fn local(&self) -> &[Slot<T>] {
        // SAFETY: the array is aligned for any number, and slots let others write. No other thread has the array.
        unsafe { slice::from_raw_parts(self.raw.at(0).cast(), self.len) }
    }

    /// Starts combining `value` into one item atomically. With [`Replace`](crate::op::Replace), it sets a signal.
    #[inline(always)]
    pub fn update<O: Predefined<T>>(&self, value: T, rank: usize, index: usize, op: O) -> Result<()> {
        let Some(atomic) = instruction::<T, O>() else {
            return self.fetch_op(value, rank, index, op).map(drop);
        };
        let offset = self.locate(rank, index, 1)?;
        self.raw.apply::<T::Word>(atomic, offset, cast(value), rank as i32);
        Ok(())
    }

    /// Combines `value` into one item atomically, and returns what that was before.
    #[inline(always)]
    pub fn fetch_op<O: Predefined<T>>(&self, value: T, rank: usize, index: usize, _: O) -> Result<T> {
        let offset = self.locate(rank, index, 1)?;
        if let Some(atomic) = instruction::<T, O>() {
            return Ok(self.fetch(atomic, offset, value, rank));
        }
        let (kernel, mut before) = (O::kernel(), self.fetch(Atomic::Load, offset, value, rank));
        loop {
            let mut after = before;
            let [left, right] = [&raw const before, &raw const value].map(<*const T>::cast);
            // SAFETY: three numbers of the kernel's type.
            unsafe { kernel.apply((&raw mut after).cast(), left, right, size_of::<T>()) };
            let found = self.fetch(Atomic::SetIf(bits(before)), offset, after, rank);
            if bits(found) == bits(std::mem::replace(&mut before, found)) {
                return Ok(found);
            }
        }
    }

    /// Waits until an item of this rank's own array satisfies `condition`, and returns it. This rank then sees all that
    /// the writer put before a [`fence`](Self::fence).
    #[inline]
    pub fn wait_until(&self, index: usize, mut condition: impl FnMut(T) -> bool) -> Result<T> {
        ensure!(index < self.len, RmaRange, "index {index} does not lie in an array of {}", self.len);
        let (_span, slot) = (span!("shmem_wait_until"), &self.local()[index]);
        let why = || Blocked::new("Symmetric::wait_until", format!("for item {index}"));
        let item = dunlin_runtime::wait(why, || Some(slot.get()).filter(|&item| condition(item)));
        std::sync::atomic::fence(Acquire);
        Ok(item)
    }

    #[inline(always)]
    fn fetch(&self, atomic: Atomic, offset: usize, value: T, rank: usize) -> T {
        cast(self.raw.fetch::<T::Word>(atomic, offset, cast(value), rank as i32))
    }
}

impl<T: Integer> Symmetric<T> {
    /// Replaces one item with `new` if it equals `expected`, atomically, and returns what it was before.
    #[inline(always)]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T> {
        Ok(self.fetch(Atomic::SetIf(bits(expected)), self.locate(rank, index, 1)?, new, rank))
    }
}

impl<T> fmt::Debug for Symmetric<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Symmetric").field("len", &self.len).finish_non_exhaustive()
    }
}

impl<T: Number> Slot<T> {
    /// The item's value.
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: any bytes make a number, and a volatile read assumes nothing of other writers.
        unsafe { self.0.get().read_volatile() }
    }

    /// Changes the item.
    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: no reference to the value exists.
        unsafe { self.0.get().write_volatile(value) }
    }
}

/// What does the operator's work in one step. The others take a loop of compare-and-swap.
#[inline(always)]
fn instruction<T: Number, O: Predefined<T>>() -> Option<Atomic> {
    match O::OPERATOR {
        Operator::NoOp => Some(Atomic::Load),
        Operator::Replace => Some(Atomic::Set),
        Operator::Sum if T::ELEMENT.is_integer() => Some(Atomic::Add),
        Operator::BitAnd => Some(Atomic::And),
        Operator::BitOr => Some(Atomic::Or),
        Operator::BitXor => Some(Atomic::Xor),
        _ => None,
    }
}

#[inline(always)]
fn cast<A: Number, B: Number>(number: A) -> B {
    const { assert!(size_of::<A>() == size_of::<B>()) };
    // SAFETY: the sizes are equal, and any bytes make a number.
    unsafe { std::mem::transmute_copy(&number) }
}

#[inline(always)]
fn bits<T: Number>(number: T) -> u64 {
    cast::<T, T::Word>(number).into()
}

fn refused(cause: shmem::Error) -> Error {
    match cause {
        shmem::Error::Setting(_) => error!(Arg, "{cause}"),
        shmem::Error::Unequal(..) => error!(Count, "{cause}"),
        shmem::Error::NoRoom { .. } => error!(NoMem, "{cause}"),
    }
}
