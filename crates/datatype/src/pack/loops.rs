//! The innermost loops, compiled once for each class of block size, so that a block costs a load and a store
//! for each 16 bytes, with no branch. Wider moves lose, since blocks are seldom aligned for them.

use std::ptr;

/// Runs a loop over blocks of `block` bytes, which is not 0.
///
/// # Safety
/// Every block that the loop reads is readable, every block that it writes is writable, and none is both.
#[inline]
pub(super) unsafe fn run(job: impl Loop, block: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        match block {
            1 => job.with(Exact::<1>),
            2 => job.with(Exact::<2>),
            3 => job.with(Exact::<3>),
            4 => job.with(Exact::<4>),
            5..8 => job.with(Ends::<4, 4>(block)),
            8 => job.with(Exact::<8>),
            9..=12 => job.with(Ends::<8, 4>(block)),
            13..16 => job.with(Ends::<8, 8>(block)),
            16 => job.with(Exact::<16>),
            17..=24 => job.with(Ends::<16, 8>(block)),
            25..=32 => job.with(Ends::<16, 16>(block)),
            33..=40 => job.with(Ends::<32, 8>(block)),
            41..=48 => job.with(Ends::<32, 16>(block)),
            49..=64 => job.with(Ends::<48, 16>(block)),
            65..=80 => job.with(Ends::<64, 16>(block)),
            81..=96 => job.with(Ends::<80, 16>(block)),
            97..=128 => job.with(Ends::<96, 32>(block)),
            _ => job.with(Long(block)),
        }
    }
}

pub(super) trait Loop {
    /// # Safety
    /// As for [`run`].
    unsafe fn with(self, block: impl Block);
}

/// Blocks at even distances.
#[derive(Clone, Copy)]
pub(super) struct Series {
    pub at: *mut u8,
    pub step: isize,
}

impl Series {
    /// The series from block `index` on.
    #[inline]
    pub fn from(self, index: usize) -> Self {
        self.moved(self.step.wrapping_mul(index as isize))
    }

    #[inline]
    pub fn moved(self, by: isize) -> Self {
        Self { at: self.at.wrapping_offset(by), ..self }
    }
}

/// From one series to another.
pub(super) struct Strided {
    pub to: Series,
    pub from: Series,
    pub count: usize,
}

impl Loop for Strided {
    #[inline(always)]
    unsafe fn with(self, block: impl Block) {
        let Self { mut to, mut from, count } = self;
        // A short block takes less time than the loop around it.
        let rounds = if block.len() <= 32 { count / 4 } else { 0 };
        for _ in 0..rounds {
            for index in 0..4 {
                // SAFETY: the caller's promise.
                unsafe { block.copy(to.from(index).at, from.from(index).at) };
            }
            (to, from) = (to.from(4), from.from(4));
        }
        for _ in 4 * rounds..count {
            // SAFETY: the caller's promise.
            unsafe { block.copy(to.at, from.at) };
            (to, from) = (to.from(1), from.from(1));
        }
    }
}

/// Between a series and its packed form, whose step the compiler then knows.
pub(super) struct Packed<const PACK: bool> {
    pub typed: Series,
    pub packed: *mut u8,
    pub count: usize,
}

impl<const PACK: bool> Loop for Packed<PACK> {
    #[inline(always)]
    unsafe fn with(self, block: impl Block) {
        let packed = Series { at: self.packed, step: block.len() as isize };
        let (to, from) = if PACK { (packed, self.typed) } else { (self.typed, packed) };
        // SAFETY: the caller's promise.
        unsafe { Strided { to, from, count: self.count }.with(block) }
    }
}

/// Between blocks at `places` from `typed` and their packed form.
pub(super) struct Indexed<'a, const PACK: bool> {
    pub typed: *mut u8,
    pub places: &'a [i32],
    pub packed: *mut u8,
}

impl<const PACK: bool> Loop for Indexed<'_, PACK> {
    #[inline(always)]
    unsafe fn with(self, block: impl Block) {
        let Self { typed, places, mut packed } = self;
        for &place in places {
            // SAFETY: the caller's promise.
            unsafe {
                let typed = typed.offset(place as isize);
                if PACK {
                    block.copy(packed, typed)
                } else {
                    block.copy(typed, packed)
                };
                packed = packed.add(block.len());
            }
        }
    }
}

/// A way to copy blocks of one size.
pub(super) trait Block: Copy {
    fn len(self) -> usize;

    /// # Safety
    /// As for [`dunlin_sys::copy`].
    unsafe fn copy(self, to: *mut u8, from: *const u8);
}

/// `N` bytes.
#[derive(Clone, Copy)]
struct Exact<const N: usize>;

/// More than `HEAD` bytes, and at most `TAIL` more. The two parts may overlap.
#[derive(Clone, Copy)]
struct Ends<const HEAD: usize, const TAIL: usize>(usize);

/// More than two cache lines.
#[derive(Clone, Copy)]
struct Long(usize);

impl<const N: usize> Block for Exact<N> {
    #[inline(always)]
    fn len(self) -> usize {
        N
    }

    #[inline(always)]
    unsafe fn copy(self, to: *mut u8, from: *const u8) {
        // SAFETY: the caller's promise.
        unsafe { ptr::copy_nonoverlapping(from, to, N) }
    }
}

impl<const HEAD: usize, const TAIL: usize> Block for Ends<HEAD, TAIL> {
    #[inline(always)]
    fn len(self) -> usize {
        self.0
    }

    #[inline(always)]
    unsafe fn copy(self, to: *mut u8, from: *const u8) {
        // SAFETY: both moves lie within the block.
        unsafe {
            Exact::<HEAD>.copy(to, from);
            Exact::<TAIL>.copy(to.add(self.0 - TAIL), from.add(self.0 - TAIL));
        }
    }
}

impl Block for Long {
    #[inline(always)]
    fn len(self) -> usize {
        self.0
    }

    #[inline(always)]
    unsafe fn copy(self, to: *mut u8, from: *const u8) {
        // SAFETY: the caller's promise.
        unsafe { dunlin_sys::copy(to, from, self.0) }
    }
}
