//! The operations: at once on mapped memory, or else by requests.

use std::mem::MaybeUninit;
use std::sync::Arc;

use dunlin_datatype::{Buffer, Element, Kernel, Layout, Operator};
use dunlin_transport::AtomicOp;

use crate::atomics::Atomics;
use crate::copy::{copy_buffer_once, store_once};
use crate::origin::{ALWAYS_COPIED, Requests};
use crate::wire::{Header, Kind};
use crate::{Atomic, Context, Place, Result, Target, Ticket, Word, mapped, nic_atomics};

/// The longest integer that can be compared and swapped.
const MAX_SWAP: usize = 16;

/// The most bytes that are combined with the latch closed. Closing it waits for the stores of the piece before.
const LATCHED: usize = 64 << 10;

/// What to do at a [`Place`]. The buffers are in use until the operation's [`Ticket`] is complete. Each is at least
/// as long as the place, unless it may be empty.
#[derive(Clone, Copy)]
pub enum Operation<B> {
    Put(B),
    Get(B),
    /// Combines each element of the target with that of `source`, atomically, and stores the earlier values in `old`.
    /// `source` may be empty for [`Operator::NoOp`], and `old` if it is not wanted.
    Combine {
        kernel: Kernel,
        source: B,
        old: B,
    },
    /// Stores `new` if the place's one element has the bits of `expected`, and leaves its earlier value in `old`.
    CompareSwap {
        is_integer: bool,
        new: B,
        expected: B,
        old: B,
    },
}

/// An operation whose range has been checked, and which starts later.
pub struct Deferred {
    operation: Operation<Buffer>,
    offset: usize,
    len: usize,
    layout: Option<Arc<Layout>>,
    /// Copies of short sources, which programs are apt to reuse too soon.
    _copies: Vec<Vec<u8>>,
}

impl Context {
    /// Starts an operation. The first step, inlined, completes the usual ones on mapped memory without gaps.
    #[inline(always)]
    pub fn start(&self, target: &Target, place: Place, operation: Operation<&Buffer>) -> Result<Ticket> {
        if target.try_mapped(place, operation).is_some() {
            return Ok(Ticket::DONE);
        }
        match operation {
            Operation::Put(source) => self.put(target, place, source),
            Operation::Get(result) => self.get(target, place, result),
            Operation::Combine { kernel, source, old } => self.combine(target, place, kernel, source, old),
            Operation::CompareSwap { is_integer, new, expected, old } => {
                self.compare_swap(target, place, is_integer, [new, expected], old)
            }
        }
    }

    /// Starts an update of an aligned word. `old` gets its earlier value, unless it is empty.
    #[inline]
    pub fn start_atomic<W: Word>(
        &self,
        target: &Target,
        offset: usize,
        atomic: Atomic,
        value: W,
        old: &Buffer,
    ) -> Result<Ticket> {
        let place = Place::bytes(offset, size_of::<W>());
        // SAFETY: a word outlives the call that it is lent to, which has read it on return.
        let lend = |word: &W| unsafe { Buffer::bytes(std::ptr::from_ref(word).cast(), size_of::<W>()) };
        if let Atomic::SetIf(expected) = atomic {
            return self.compare_swap(
                target,
                place,
                true,
                [&lend(&value), &lend(&W::truncate(expected))],
                old,
            );
        }
        let kernel = atomic.operator().and_then(|operator| Kernel::new(operator, W::ELEMENT));
        let source = if atomic == Atomic::Load { Buffer::EMPTY } else { lend(&value) };
        self.combine(target, place, kernel.expect("integers have every operator"), &source, old)
    }

    #[inline(never)]
    fn put(&self, target: &Target, place: Place, source: &Buffer) -> Result<Ticket> {
        assert!(source.len() >= place.len);
        let Some(memory) = target.reach(place)? else {
            return Ok(self.transfer(Kind::Put, target, place, source));
        };
        mapped::note_store();
        copy_buffer_once(&memory, source, place.len);
        Ok(Ticket::DONE)
    }

    #[inline(never)]
    fn get(&self, target: &Target, place: Place, result: &Buffer) -> Result<Ticket> {
        let Some(memory) = target.reach(place)? else {
            return Ok(self.transfer(Kind::Get, target, place, result));
        };
        mapped::read(|| result.copy_from(&memory, place.len));
        Ok(Ticket::DONE)
    }

    #[inline(never)]
    fn combine(
        &self,
        target: &Target,
        place: Place,
        kernel: Kernel,
        source: &Buffer,
        old: &Buffer,
    ) -> Result<Ticket> {
        assert!(source.len() >= place.len || kernel.operator() == Operator::NoOp);
        let Some(key) = target.nic_key(kernel.element().is_integer(), kernel.element().size()) else {
            return self.combine_by_cpu(target, place, kernel, source, old);
        };
        target.reach(place)?;
        self.combine_by_nic((target, key), place, kernel, source, old).map(|()| Ticket::DONE)
    }

    #[inline(always)]
    pub(crate) fn combine_by_cpu(
        &self,
        target: &Target,
        place: Place,
        kernel: Kernel,
        source: &Buffer,
        old: &Buffer,
    ) -> Result<Ticket> {
        let Some(memory) = target.reach(place)? else {
            let kind = if old.is_empty() { Kind::Combine } else { Kind::Fetch };
            let (header, unit) =
                (Header::new(kind, target.segment).with_kernel(kernel), kernel.element().size());
            return Ok(self.request(target.peer(), Requests { header, place, source, result: old, unit }));
        };
        mapped::note_store();
        mapped::read(|| combine_mapped(target.atomics(), kernel, &memory, source, old));
        Ok(Ticket::DONE)
    }

    #[inline(never)]
    fn compare_swap(
        &self,
        target: &Target,
        place: Place,
        is_integer: bool,
        operands: [&Buffer; 2],
        old: &Buffer,
    ) -> Result<Ticket> {
        let (len, mut bytes) = (place.len, [0; 3 * MAX_SWAP]);
        let (both, earlier) = bytes[..3 * len].split_at_mut(2 * len);
        operands[0].pack(0, &mut both[..len]);
        operands[1].pack(0, &mut both[len..]);
        let memory = target.reach(place)?;
        if let Some(key) = target.nic_key(is_integer, len)
            && let Some(found) = nic_atomics::update(
                target.peer(),
                key,
                place.offset,
                AtomicOp::CompareSwap,
                [&both[..len], &both[len..]],
            )?
        {
            store_once(old, 0, &found[..len]);
            return Ok(Ticket::DONE);
        }
        let Some(memory) = memory else {
            // SAFETY: the array outlives the buffer, whose bytes have left on return.
            let both = unsafe { Buffer::bytes(both.as_ptr(), both.len()) };
            return Ok(self.request_swap(target, place, is_integer, &both, old));
        };
        mapped::read(|| {
            let _engine = hold_if_owned(target.atomics());
            target.atomics().compare_swap(&memory, is_integer, &both[..len], &both[len..], earlier);
        });
        // Only an aligned integer is stored by an atomic instruction.
        if !is_integer || len > size_of::<u64>() || !memory.base().addr().is_multiple_of(len) {
            mapped::note_store();
        }
        store_once(old, 0, earlier);
        Ok(Ticket::DONE)
    }
}

impl Deferred {
    pub fn new(target: &Target, place: Place, operation: Operation<&Buffer>) -> Result<Self> {
        target.reach(place)?;
        let mut copies = Vec::new();
        let mut keep = |source: &Buffer| match source.len() {
            // SAFETY: the copy is kept until the operation has started, by when so few bytes have been read.
            len @ ..=ALWAYS_COPIED => unsafe {
                Buffer::bytes(copies.push_mut(source.to_vec()).as_ptr(), len)
            },
            _ => source.clone(),
        };
        let operation = match operation {
            Operation::Put(source) => Operation::Put(keep(source)),
            Operation::Get(result) => Operation::Get(result.clone()),
            Operation::Combine { kernel, source, old } => {
                Operation::Combine { kernel, source: keep(source), old: old.clone() }
            }
            Operation::CompareSwap { is_integer, new, expected, old } => Operation::CompareSwap {
                is_integer,
                new: keep(new),
                expected: keep(expected),
                old: old.clone(),
            },
        };
        Ok(Self {
            operation,
            offset: place.offset,
            len: place.len,
            layout: place.layout.cloned(),
            _copies: copies,
        })
    }

    /// Starts it on the target that it was made for.
    pub fn start(self, context: &Context, target: &Target) -> Result<Ticket> {
        let operation = match &self.operation {
            Operation::Put(source) => Operation::Put(source),
            Operation::Get(result) => Operation::Get(result),
            Operation::Combine { kernel, source, old } => Operation::Combine { kernel: *kernel, source, old },
            Operation::CompareSwap { is_integer, new, expected, old } => {
                Operation::CompareSwap { is_integer: *is_integer, new, expected, old }
            }
        };
        context.start(
            target,
            Place { offset: self.offset, len: self.len, layout: self.layout.as_ref() },
            operation,
        )
    }
}

impl Target {
    /// The first step of [`Context::start`]. It does all of an operation, or nothing.
    #[inline(always)]
    pub fn try_mapped(&self, place: Place, operation: Operation<&Buffer>) -> Option<()> {
        let len = place.len;
        // SAFETY: the target's address and each local one are valid for `len` bytes.
        unsafe {
            match operation {
                Operation::Put(source) => {
                    let (at, from) = (self.address(place)?, address_of(source, len)?);
                    mapped::note_store();
                    mapped::put(at, from, len);
                }
                Operation::Get(result) => mapped::get(address_of(result, len)?, self.address(place)?, len),
                Operation::Combine { kernel, source, old } => {
                    return self.try_instruction(place, kernel.operator(), kernel.element(), source, old);
                }
                Operation::CompareSwap { .. } => return None,
            }
        }
        Some(())
    }

    /// [`Operation::Combine`], if the place is one mapped element that an atomic instruction can and may update.
    #[inline(always)]
    pub fn try_instruction(
        &self,
        place: Place,
        operator: Operator,
        element: Element,
        source: &Buffer,
        old: &Buffer,
    ) -> Option<()> {
        let (at, len) = (self.address(place).filter(|_| place.len == element.size())?, place.len);
        let value = if operator == Operator::NoOp { std::ptr::null() } else { address_of(source, len)? };
        let old = if old.is_empty() { std::ptr::null_mut() } else { address_of(old, len)? };
        let atomics = Atomics::Shared(&self.control().filter(|_| self.takes_instructions)?.latch);
        // SAFETY: each address is valid for the element, or null where that is allowed.
        unsafe { atomics.try_instruction(operator, element, at, value, old) }.then_some(())?;
        mapped::count_read();
        Some(())
    }
}

/// The start of a buffer that has `len` bytes without gaps.
#[inline(always)]
fn address_of(buffer: &Buffer, len: usize) -> Option<*mut u8> {
    buffer.contiguous().filter(|_| buffer.len() >= len)
}

#[inline]
fn hold_if_owned(atomics: Atomics) -> Option<dunlin_runtime::Guard> {
    matches!(atomics, Atomics::Owner).then(dunlin_runtime::enter)
}

/// Works piece by piece, staging whichever local buffer has gaps.
#[inline(never)]
fn combine_mapped(atomics: Atomics, kernel: Kernel, memory: &Buffer, source: &Buffer, old: &Buffer) {
    const PIECE: usize = 8 << 10;
    let mut stages = MaybeUninit::<[[u8; PIECE]; 2]>::uninit();
    let [source_stage, old_stage] = [0, PIECE].map(|at| stages.as_mut_ptr().cast::<u8>().wrapping_add(at));
    let is_staged = source.contiguous().is_none() || !old.is_empty();
    let most = if is_staged { PIECE } else { LATCHED };
    let step = most - most % kernel.element().size();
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
            store_once(old, start.min(old.len()), earlier);
        }
    }
}
