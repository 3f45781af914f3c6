//! Atomic updates of memory that this process can address.
//!
//! Updates are atomic to each other only if they use the same mechanism. So a segment has one, [`Atomics`], and
//! within it all processes agree on the choice for each element: see [`Latch`].

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};

use bytemuck::Pod;
use dunlin_datatype::{Buffer, Element, Kernel, Operator};

use crate::copy::store_once;
use crate::latch::Latch;

/// How a segment keeps its updates apart.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Atomics<'a> {
    /// Several processes map the segment. A single aligned integer takes an atomic instruction. Anything else
    /// closes the latch once, and uses vector kernels.
    Shared(&'a Latch),
    /// Only the owner touches the segment, with its engine locked.
    Owner,
}

/// What one instruction does to a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Atomic {
    Load,
    Set,
    Add,
    And,
    Or,
    Xor,
    /// Sets the word if it equals this one.
    SetIf(u64),
}

/// An unsigned integer that the CPU updates atomically.
pub trait Word: Pod + Eq + Into<u64> {
    const ELEMENT: Element;

    fn truncate(value: u64) -> Self;

    /// Returns the word's earlier value.
    ///
    /// # Safety
    /// `at` is valid and aligned for the word.
    unsafe fn update(at: *mut u8, atomic: Atomic, value: Self) -> Self;

    /// [`Atomic::Set`] for those who do not need the earlier value, and so need not wait for the cache line.
    ///
    /// # Safety
    /// As for [`update`](Self::update).
    unsafe fn store(at: *mut u8, value: Self);
}

macro_rules! words {
    ($($word:ty, $cell:ty, $element:ident;)+) => {$(
        impl Word for $word {
            const ELEMENT: Element = Element::$element;

            #[inline(always)]
            fn truncate(value: u64) -> Self {
                value as Self
            }

            #[inline(always)]
            unsafe fn update(at: *mut u8, atomic: Atomic, value: Self) -> Self {
                // SAFETY: the caller's promise.
                let cell = unsafe { <$cell>::from_ptr(at.cast()) };
                match atomic {
                    Atomic::Load => cell.load(SeqCst),
                    Atomic::Set => cell.swap(value, SeqCst),
                    Atomic::Add => cell.fetch_add(value, SeqCst),
                    Atomic::And => cell.fetch_and(value, SeqCst),
                    Atomic::Or => cell.fetch_or(value, SeqCst),
                    Atomic::Xor => cell.fetch_xor(value, SeqCst),
                    Atomic::SetIf(expected) => {
                        cell.compare_exchange(expected as Self, value, SeqCst, SeqCst).unwrap_or_else(|found| found)
                    }
                }
            }

            #[inline(always)]
            unsafe fn store(at: *mut u8, value: Self) {
                // SAFETY: the caller's promise.
                unsafe { <$cell>::from_ptr(at.cast()) }.store(value, Release);
            }
        }
    )+};
}

words! {
    u8, AtomicU8, U8;
    u16, AtomicU16, U16;
    u32, AtomicU32, U32;
    u64, AtomicU64, U64;
}

/// Evaluates an expression with `$word` as the [`Word`] of `$size` bytes.
macro_rules! with_word {
    ($size:expr, $word:ident => $body:expr) => {
        match $size {
            8 => with_word!(@ u64, $word, $body),
            4 => with_word!(@ u32, $word, $body),
            2 => with_word!(@ u16, $word, $body),
            _ => with_word!(@ u8, $word, $body),
        }
    };
    (@ $type:ty, $word:ident, $body:expr) => {{
        type $word = $type;
        $body
    }};
}

impl Atomic {
    #[inline(always)]
    fn of(operator: Operator) -> Option<Self> {
        Some(match operator {
            Operator::Sum => Self::Add,
            Operator::Replace => Self::Set,
            Operator::NoOp => Self::Load,
            Operator::BitAnd => Self::And,
            Operator::BitOr => Self::Or,
            Operator::BitXor => Self::Xor,
            _ => return None,
        })
    }

    /// `None` for [`Atomic::SetIf`].
    #[inline(always)]
    pub(crate) fn operator(self) -> Option<Operator> {
        Some(match self {
            Self::Add => Operator::Sum,
            Self::Set => Operator::Replace,
            Self::Load => Operator::NoOp,
            Self::And => Operator::BitAnd,
            Self::Or => Operator::BitOr,
            Self::Xor => Operator::BitXor,
            Self::SetIf(_) => return None,
        })
    }
}

impl<'a> Atomics<'a> {
    /// Combines one element, if one instruction can and may. `old` gets its earlier value, unless null.
    ///
    /// # Safety
    /// Each pointer is valid for an element, but `value` need not be for [`Operator::NoOp`].
    #[inline(always)]
    pub unsafe fn try_instruction(
        self,
        operator: Operator,
        element: Element,
        at: *mut u8,
        value: *const u8,
        old: *mut u8,
    ) -> bool {
        let size = element.size();
        let Some(atomic) = Atomic::of(operator) else { return false };
        if !(element.is_integer() && is_word(at, size) && self.latch().is_some_and(|latch| latch.spares(at)))
        {
            return false;
        }
        // SAFETY: the caller's promise, and the alignment was checked.
        with_word!(size, W => unsafe {
            let value = if atomic == Atomic::Load { 0 } else { value.cast::<W>().read_unaligned() };
            let found = W::update(at, atomic, value);
            if !old.is_null() {
                old.cast::<W>().write_unaligned(found);
            }
        });
        true
    }

    /// `target = target op data` for each element, on the packed bytes from `offset` on. Leaves the earlier
    /// values in `old`, unless that is empty. For [`Owner`](Self::Owner), the engine must be locked.
    pub(crate) fn combine(self, kernel: Kernel, target: &Buffer, offset: usize, data: &[u8], old: &mut [u8]) {
        let size = kernel.element().size();
        let Some(latch) = self.latch().filter(|_| kernel.element().is_integer()) else {
            return self.exclusively(|| combine_plainly(kernel, target, offset, data, old));
        };
        if let Some(at) = target.contiguous().filter(|&at| target.len() == size && is_word(at, size)) {
            latch.spare(at);
            // SAFETY: the one aligned integer that `target` was lent.
            return unsafe { combine_words(kernel, at, size, data, old) };
        }
        latch.hold(|spared| {
            if spared.is_empty() {
                return combine_plainly(kernel, target, offset, data, old);
            }
            let mut done = 0;
            target.for_each_run(offset, data.len().max(old.len()), |mut at, mut left| {
                while left > 0 {
                    let (len, is_spared) =
                        if is_word(at, size) { spared.stretch(at, left) } else { (left, false) };
                    let data = data.get(done..done + len).unwrap_or_default();
                    let old = old.get_mut(done..done + len).unwrap_or_default();
                    // SAFETY: a part of the memory that `target` was lent, which holds whole integers.
                    unsafe {
                        match is_spared {
                            true => combine_words(kernel, at, len, data, old),
                            false => combine_plainly(kernel, &Buffer::bytes(at, len), 0, data, old),
                        }
                    }
                    (at, left, done) = (at.wrapping_add(len), left - len, done + len);
                }
            });
        });
    }

    /// Stores `new` if the integer in `target` equals `expected`, and leaves its earlier value in `old`. All four are
    /// equally long. For [`Owner`](Self::Owner), the engine must be locked. What is not an integer is compared as its
    /// bits, and takes the latch as its accumulations do.
    #[inline]
    pub(crate) fn compare_swap(
        self,
        target: &Buffer,
        is_integer: bool,
        new: &[u8],
        expected: &[u8],
        old: &mut [u8],
    ) {
        assert!(target.len() == old.len() && old.len().is_power_of_two());
        if let Some(at) = target.contiguous().filter(|&at| is_integer && is_word(at, old.len())) {
            self.latch().inspect(|latch| latch.spare(at));
            return with_word!(old.len(), W => {
                let atomic = Atomic::SetIf(Into::into(bytemuck::pod_read_unaligned::<W>(expected)));
                // SAFETY: the one aligned integer that `target` was lent.
                let found = unsafe { W::update(at, atomic, bytemuck::pod_read_unaligned(new)) };
                old.copy_from_slice(bytemuck::bytes_of(&found));
            });
        }
        self.exclusively(|| {
            target.pack(0, old);
            if old == expected {
                store_once(target, 0, new);
            }
        });
    }

    #[inline(always)]
    fn latch(self) -> Option<&'a Latch> {
        if let Self::Shared(latch) = self { Some(latch) } else { None }
    }

    fn exclusively(self, update: impl FnOnce()) {
        match self.latch() {
            Some(latch) => latch.hold(|_| update()),
            None => update(),
        }
    }
}

#[inline(always)]
fn is_word(at: *mut u8, size: usize) -> bool {
    size <= 8 && at.addr() & (size - 1) == 0
}

fn combine_plainly(kernel: Kernel, target: &Buffer, offset: usize, data: &[u8], old: &mut [u8]) {
    if !old.is_empty() {
        target.pack(offset, old);
    }
    match kernel.operator() {
        Operator::NoOp => {}
        Operator::Replace => store_once(target, offset, data),
        _ => kernel.accumulate(target, offset, data),
    }
}

/// Updates aligned integers without a lock, as many at a time as fit in an aligned word.
///
/// # Safety
/// `at` is valid for `len` bytes, and aligned for the elements. Each slice has that length or none.
unsafe fn combine_words(kernel: Kernel, at: *mut u8, len: usize, data: &[u8], old: &mut [u8]) {
    let size = kernel.element().size();
    let head = at.align_offset(8).min(len);
    let tail = len - (len - head) % 8;
    for (range, step) in [(0..head, size), (head..tail, 8), (tail..len, size)] {
        let data = data.get(range.clone()).unwrap_or_default();
        let old = old.get_mut(range.clone()).unwrap_or_default();
        // SAFETY: a part of the caller's range, aligned for its step.
        with_word!(step, W => unsafe { combine_each::<W>(kernel, at.add(range.start), range.len(), data, old) });
    }
}

/// # Safety
/// As for [`combine_words`], and `at` is aligned for `W`, which holds whole elements.
unsafe fn combine_each<W: Word>(kernel: Kernel, at: *mut u8, len: usize, data: &[u8], old: &mut [u8]) {
    let step = size_of::<W>();
    let narrow = kernel.element().size() < step;
    // A sum of narrow elements must not carry from one to the next.
    let instruction = Atomic::of(kernel.operator()).filter(|atomic| !(narrow && *atomic == Atomic::Add));
    if instruction == Some(Atomic::Add) && old.is_empty() {
        for (index, value) in data.chunks_exact(step).enumerate() {
            // SAFETY: the caller's promise.
            unsafe { W::update(at.add(index * step), Atomic::Add, bytemuck::pod_read_unaligned(value)) };
        }
        return;
    }
    let signs = lane_signs(kernel.element().size());
    for start in (0..len).step_by(step) {
        let value: W = data.get(start..start + step).map_or(W::zeroed(), bytemuck::pod_read_unaligned);
        let next = |found: W| {
            if kernel.operator() == Operator::Sum {
                let (a, b): (u64, u64) = (found.into(), value.into());
                return W::truncate(((a & !signs) + (b & !signs)) ^ ((a ^ b) & signs));
            }
            let mut next = found;
            // SAFETY: three words, which hold whole elements.
            unsafe {
                kernel.apply(
                    (&raw mut next).cast(),
                    (&raw const found).cast(),
                    (&raw const value).cast(),
                    step,
                )
            };
            next
        };
        // SAFETY: the caller's promise.
        let update = |atomic, value| unsafe { W::update(at.add(start), atomic, value) };
        let mut found = update(instruction.unwrap_or(Atomic::Load), value);
        while instruction.is_none() {
            let expected = found;
            found = update(Atomic::SetIf(expected.into()), next(expected));
            if found == expected {
                break;
            }
        }
        if let Some(old) = old.get_mut(start..start + step) {
            old.copy_from_slice(bytemuck::bytes_of(&found));
        }
    }
}

/// The top bit of each element of `size` bytes in a word.
fn lane_signs(size: usize) -> u64 {
    (size..=8).step_by(size).map(|end| 1 << (8 * end - 1)).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn combine(atomics: Atomics, kernel: Kernel, memory: &mut [u8], data: &[u8]) -> Vec<u8> {
        let mut old = vec![0; data.len()];
        // SAFETY: the slice outlives the buffer.
        let target = unsafe { Buffer::bytes(memory.as_mut_ptr(), data.len()) };
        atomics.combine(kernel, &target, 0, data, &mut old);
        old
    }

    #[test]
    fn instructions_agree_with_the_kernels_at_every_alignment() {
        let mut random = fastrand::Rng::with_seed(7);
        let elements = [Element::I8, Element::U16, Element::I32, Element::U64, Element::I128];
        let kernels = elements
            .into_iter()
            .flat_map(|e| Operator::ALL.into_iter().filter_map(move |o| Kernel::new(o, e)));
        for (kernel, start) in kernels.flat_map(|kernel| (0..9).map(move |start| (kernel, start))) {
            let mut data = vec![0; random.usize(1..30) * kernel.element().size()];
            let (latch, mut shared) = (Latch::default(), [0u64; 64]);
            let shared = bytemuck::bytes_of_mut(&mut shared);
            (0..random.usize(..5)).for_each(|_| latch.spare(&raw mut shared[random.usize(..256)]));
            random.fill(&mut data);
            random.fill(shared);
            let mut owned = shared.to_vec();
            let old = combine(Atomics::Shared(&latch), kernel, &mut shared[start..], &data);
            assert_eq!(
                old,
                combine(Atomics::Owner, kernel, &mut owned[start..], &data),
                "{kernel:?} at {start}"
            );
            assert_eq!(shared, owned, "{kernel:?} at {start}");
        }
    }
}
