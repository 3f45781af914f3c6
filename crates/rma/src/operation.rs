//! The operations: at once on mapped memory, or else by requests.
//!
//! All are unsafe for the same reasons. The target must describe a live segment truly, and the local memory must
//! stay valid until the returned [`Ticket`] is complete.

use std::mem::MaybeUninit;

use dunlin_datatype::{Buffer, Kernel, Operator};

use crate::atomics::PIECE;
use crate::origin::Requests;
use crate::wire::{Header, Kind};
use crate::{Atomic, Atomics, Context, Place, Result, Target, Ticket, Word};

/// The longest integer that can be compared and swapped.
const MAX_SWAP: usize = 16;

impl Context {
    /// Copies `source`, which is at least as long as `place`, to the target.
    ///
    /// # Safety
    /// See the [module](self).
    #[inline(always)]
    pub unsafe fn put(&self, target: &Target, place: Place, source: &Buffer) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        let Some(memory) = (unsafe { target.reach(place) })? else {
            return Ok(self.transfer(Kind::Put, target, place, source));
        };
        memory.copy_from(source, place.len);
        Ok(Ticket::DONE)
    }

    /// Fills `result`, which is at least as long as `place`, from the target.
    ///
    /// # Safety
    /// See the [module](self).
    #[inline(always)]
    pub unsafe fn get(&self, target: &Target, place: Place, result: &Buffer) -> Result<Ticket> {
        // SAFETY: the caller's promise.
        let Some(memory) = (unsafe { target.reach(place) })? else {
            return Ok(self.transfer(Kind::Get, target, place, result));
        };
        result.copy_from(&memory, place.len);
        self.count_read();
        Ok(Ticket::DONE)
    }

    /// Combines each element of the target with that of `source`, atomically, and stores the earlier values in
    /// `old`. Each buffer is at least as long as `place`, or empty: `source` for [`Operator::NoOp`], `old` if not wanted.
    ///
    /// # Safety
    /// See the [module](self).
    #[inline(always)]
    pub unsafe fn combine(
        &self,
        target: &Target,
        place: Place,
        kernel: Kernel,
        source: &Buffer,
        old: &Buffer,
    ) -> Result<Ticket> {
        let unit = kernel.element().size();
        // SAFETY: the caller's promise.
        let Some(memory) = (unsafe { target.reach(place) })? else {
            let kind = if old.is_empty() { Kind::Combine } else { Kind::Fetch };
            let header = Header::new(kind, target.segment).with_kernel(kernel);
            return Ok(self.request(target.peer, Requests { header, place, source, result: old, unit }));
        };
        let wanted = if old.is_empty() { Some(std::ptr::null_mut()) } else { old.contiguous() };
        let done = match (memory.contiguous(), source.contiguous(), wanted) {
            // SAFETY: each buffer holds one element, or none where that is allowed.
            (Some(at), Some(value), Some(old)) if place.len == unit => unsafe {
                target.atomics.try_instruction(kernel.operator(), kernel.element(), at, value, old)
            },
            _ => false,
        };
        if !done {
            combine_mapped(target.atomics, kernel, &memory, source, old);
        }
        self.count_read();
        Ok(Ticket::DONE)
    }

    /// Stores `new` at `offset` if the integer there equals `expected`, and leaves its earlier value in `old`.
    /// All three are equally long, and `old` has no gaps.
    ///
    /// # Safety
    /// See the [module](self).
    #[inline]
    pub unsafe fn compare_swap(
        &self,
        target: &Target,
        offset: usize,
        [new, expected]: [&[u8]; 2],
        old: &Buffer,
    ) -> Result<Ticket> {
        let len = old.len();
        let mut bytes = [0; 2 * MAX_SWAP];
        // SAFETY: the caller's promise.
        let Some(memory) = (unsafe { target.reach(Place::bytes(offset, len)) })? else {
            bytes[..len].copy_from_slice(new);
            bytes[len..2 * len].copy_from_slice(expected);
            // SAFETY: the array outlives the buffer, whose bytes have left on return.
            return Ok(self.request_swap(
                target,
                offset,
                &unsafe { Buffer::bytes(bytes.as_ptr(), 2 * len) },
                old,
            ));
        };
        let held = hold_if_owned(target.atomics);
        // SAFETY: the range was checked, and the engine is held if the mechanism needs that.
        unsafe { target.atomics.compare_swap(memory.base(), new, expected, &mut bytes[..len]) };
        drop(held);
        old.unpack(0, &bytes[..len]);
        self.count_read();
        Ok(Ticket::DONE)
    }

    /// Updates an aligned word of a segment with [`Atomics::Shared`]. `old` gets its earlier value, unless null.
    /// Where the word is mapped, and is never updated together with others, [`Word::update`] does the same.
    ///
    /// # Safety
    /// See the [module](self).
    pub unsafe fn atomic<W: Word>(
        &self,
        target: &Target,
        offset: usize,
        atomic: Atomic,
        value: W,
        old: *mut u8,
    ) -> Result<Ticket> {
        let size = size_of::<W>();
        // SAFETY: the caller's promise; `value` and `expected` have been read on return.
        unsafe {
            let old = Buffer::bytes(old, if old.is_null() { 0 } else { size });
            if let Atomic::SetIf(expected) = atomic {
                let expected = W::truncate(expected);
                return self.compare_swap(target, offset, [&value, &expected].map(bytemuck::bytes_of), &old);
            }
            let kernel = atomic.operator().and_then(|operator| Kernel::new(operator, W::ELEMENT));
            let source =
                Buffer::bytes((&raw const value).cast(), if atomic == Atomic::Load { 0 } else { size });
            self.combine(
                target,
                Place::bytes(offset, size),
                kernel.expect("integers have every operator"),
                &source,
                &old,
            )
        }
    }
}

#[inline]
fn hold_if_owned(atomics: Atomics) -> Option<dunlin_runtime::Guard> {
    matches!(atomics, Atomics::Owner).then(dunlin_runtime::enter)
}

/// Works piece by piece, staging whichever local buffer has gaps.
#[inline(never)]
fn combine_mapped(atomics: Atomics, kernel: Kernel, memory: &Buffer, source: &Buffer, old: &Buffer) {
    let mut stages = MaybeUninit::<[[u8; PIECE]; 2]>::uninit();
    let [source_stage, old_stage] = [0, PIECE].map(|at| stages.as_mut_ptr().cast::<u8>().wrapping_add(at));
    let step = PIECE - PIECE % kernel.element().size();
    for start in (0..memory.len()).step_by(step) {
        let len = step.min(memory.len() - start);
        let data_len = if kernel.operator() == Operator::NoOp { 0 } else { len };
        let old_len = if old.is_empty() { 0 } else { len };
        // SAFETY: each slice lies in its buffer or its stage, and a stage is written before it is read. The
        // earlier values are staged in any case, since users may fetch into their operand.
        unsafe {
            let data = match source.contiguous() {
                Some(base) if data_len > 0 => base.add(start),
                _ => {
                    source.pack_to(start.min(source.len()), source_stage, data_len);
                    source_stage
                }
            };
            old_stage.write_bytes(0, old_len);
            let earlier = std::slice::from_raw_parts_mut(old_stage, old_len);
            let held = hold_if_owned(atomics);
            atomics.combine(kernel, memory, start, std::slice::from_raw_parts(data, data_len), earlier);
            drop(held);
            old.unpack(start.min(old.len()), earlier);
        }
    }
}
