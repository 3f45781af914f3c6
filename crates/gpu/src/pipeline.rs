//! One pass over a device buffer in pieces of any size, carried out in chunks that the device copies meanwhile.
//!
//! Reads find their chunk fetched ahead, and writes fill a chunk that is stored behind them. Between two pieces a pass
//! keeps only slots of the pool, and one that gets none copies through the reserve and waits. So passes never wait for
//! each other.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::{copy_nonoverlapping, swap_nonoverlapping};

use dunlin_datatype::{Buffer, Rectangle};

use crate::Result;
use crate::context::{Context, Entered, Slot};
use crate::driver::{Copy2d, Current, Stream};

/// The most chunks that one pass has under way.
const DEPTH: usize = 4;
/// The receiver's device runs one chunk behind the sender's, so a pass is cut into this many to lose only 3% by that.
const CHUNKS: usize = 32;
/// A chunk is no shorter unless it is the last: the driver's cost for a call would outweigh the copy.
const SHORTEST: usize = 64 << 10;
/// `CU_DEVICE_ATTRIBUTE_MAX_PITCH` on every device so far.
const MAX_PITCH: usize = i32::MAX as usize;

#[derive(Debug)]
pub(crate) struct Pipeline {
    context: &'static Context,
    /// The device's addresses, which the CPU must not follow.
    addresses: Buffer,
    /// The pass touches no packed byte outside these.
    extent: Range<usize>,
    /// Oldest first.
    chunks: VecDeque<Chunk>,
}

#[derive(Debug)]
struct Chunk {
    slot: Slot,
    /// The packed bytes that the slot holds, or will once they are fetched.
    bytes: Range<usize>,
    stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Fetching,
    Fetched,
    /// It is stored once it reaches this packed offset.
    Filling(usize),
    Storing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Way {
    FromBuffer,
    ToBuffer,
}

impl Pipeline {
    pub fn new(context: &'static Context, addresses: Buffer, extent: Range<usize>) -> Self {
        Self { context, addresses, extent, chunks: VecDeque::new() }
    }

    /// # Safety
    /// The range lies within the extent, and `to` is writable for `len` bytes.
    pub unsafe fn read(&mut self, offset: usize, to: *mut u8, len: usize) -> Result {
        let mut at = offset;
        while at < offset + len {
            let (to, left) = (to.wrapping_add(at - offset), offset + len - at);
            let is_at_hand = |chunk: &&Chunk| chunk.stage == Stage::Fetched && chunk.bytes.contains(&at);
            if let Some(chunk) = self.chunks.iter().find(is_at_hand) {
                // SAFETY: the caller's promise.
                at += unsafe { chunk.copy_out(at, to, left) };
                continue;
            }
            let mut entered = self.context.enter()?;
            if !self.fetch(&mut entered, at)? {
                let bytes = at..at + left.min(dunlin_params::get().gpu.chunk_size);
                let mut chunk = self.start_fetch(&entered, entered.reserve, bytes)?;
                self.finish_fetch(&entered, &mut chunk)?;
                // SAFETY: the caller's promise.
                at += unsafe { chunk.copy_out(at, to, left) };
            }
        }
        Ok(())
    }

    /// # Safety
    /// The range lies within the extent, and `from` is readable for `len` bytes.
    pub unsafe fn write(&mut self, offset: usize, from: *const u8, len: usize) -> Result {
        let mut at = offset;
        while at < offset + len {
            let continues = |chunk: &Chunk| matches!(chunk.stage, Stage::Filling(_)) && chunk.bytes.end == at;
            // Held while the reserve is in use.
            let mut reserved = None;
            if !self.chunks.back().is_some_and(continues) {
                reserved = self.open(at, offset + len)?;
            }
            let chunk = self.chunks.back_mut().expect("one is filling");
            let Stage::Filling(end) = chunk.stage else { unreachable!("it is filling") };
            let piece = end.min(offset + len) - at;
            // SAFETY: the slot has room up to `end`, and the caller vouches for `from`.
            unsafe {
                copy_nonoverlapping(from.add(at - offset), chunk.slot.base.add(chunk.bytes.len()), piece)
            };
            at += piece;
            chunk.bytes.end = at;
            match reserved {
                Some(mut entered) => self.drain(&mut entered)?,
                None if at == end => self.store(&self.context.enter()?)?,
                None => {}
            }
        }
        Ok(())
    }

    /// Fetches the chunk that holds `offset`, and starts to fetch those that follow. False if the pool has no slot.
    fn fetch(&mut self, entered: &mut Entered, offset: usize) -> Result<bool> {
        self.store(entered)?;
        let found = self
            .chunks
            .iter()
            .position(|chunk| chunk.stage != Stage::Storing && chunk.bytes.contains(&offset));
        // The chunk before it stays, since a transport that has had no room for a piece reads that again.
        let index = found.map_or(0, |found| found.min(1));
        for _ in index..found.unwrap_or(self.chunks.len()) {
            self.retire(entered)?;
        }
        while let start = self.chunks.back().map_or(offset, |chunk| chunk.bytes.end)
            && start < self.extent.end
            && self.chunks.len() < index + DEPTH
            && let Some(slot) = entered.take_slot()
        {
            let chunk = self.start_fetch(entered, slot, start..self.end_of_chunk(start));
            self.chunks.push_back(chunk.inspect_err(|_| entered.return_slot(slot))?);
        }
        let Some(mut chunk) = self.chunks.remove(index) else { return Ok(false) };
        let outcome = self.finish_fetch(entered, &mut chunk);
        self.chunks.insert(index, chunk);
        outcome.map(|()| true)
    }

    fn start_fetch(&self, entered: &Entered, slot: Slot, bytes: Range<usize>) -> Result<Chunk> {
        let chunk = Chunk { slot, bytes, stage: Stage::Fetching };
        self.start(entered, &chunk, Way::FromBuffer, entered.to_host).map(|()| chunk)
    }

    fn finish_fetch(&self, entered: &Entered, chunk: &mut Chunk) -> Result {
        entered.current.await_event(chunk.slot.event)?;
        self.turn_over_descending(chunk);
        chunk.stage = Stage::Fetched;
        Ok(())
    }

    /// Adds an empty chunk at `offset`. If that is the reserve, it ends by `limit`, and the context stays locked.
    fn open(&mut self, offset: usize, limit: usize) -> Result<Option<Entered>> {
        let mut entered = self.context.enter()?;
        self.store(&entered)?;
        while self.chunks.len() >= DEPTH
            || self.chunks.front().is_some_and(|chunk| chunk.stage != Stage::Storing)
        {
            self.retire(&mut entered)?;
        }
        let mut slot = entered.take_slot();
        if slot.is_none() && !self.chunks.is_empty() {
            self.retire(&mut entered)?;
            slot = entered.take_slot();
        }
        let end = self.end_of_chunk(offset).min(if slot.is_some() { usize::MAX } else { limit });
        self.chunks.push_back(Chunk {
            slot: slot.unwrap_or(entered.reserve),
            bytes: offset..offset,
            stage: Stage::Filling(end),
        });
        Ok(slot.is_none().then_some(entered))
    }

    /// Starts to store the chunk that is filling, if there is one.
    fn store(&mut self, entered: &Entered) -> Result {
        let Some(chunk) = self.chunks.back_mut().filter(|chunk| matches!(chunk.stage, Stage::Filling(_)))
        else {
            return Ok(());
        };
        chunk.stage = Stage::Storing;
        let chunk = &self.chunks[self.chunks.len() - 1];
        self.turn_over_descending(chunk);
        self.start(entered, chunk, Way::ToBuffer, entered.to_device)
    }

    /// Starts the copies of a chunk, and records its event. After an error, none of them is running.
    fn start(&self, entered: &Entered, chunk: &Chunk, way: Way, stream: Stream) -> Result {
        let Entered { current, .. } = entered;
        // SAFETY: a slot holds its chunk's bytes, and is reused only after its event. The pass ends before the buffer does.
        unsafe {
            start_copies(current, stream, &self.addresses, chunk.bytes.clone(), way, chunk.slot.base.addr())
        }
        .and_then(|()| current.record(chunk.slot.event, stream))
        .inspect_err(|_| _ = current.await_stream(stream))
    }

    /// Waits for the oldest chunk, and frees its slot.
    fn retire(&mut self, entered: &mut Entered) -> Result {
        let Chunk { slot, stage, .. } = self.chunks.pop_front().expect("the caller has seen one");
        entered.return_slot(slot);
        if stage == Stage::Fetched { Ok(()) } else { entered.current.await_event(slot.event) }
    }

    /// Stores all that was written, and frees every slot.
    fn drain(&mut self, entered: &mut Entered) -> Result {
        let mut outcome = self.store(entered);
        while !self.chunks.is_empty() {
            outcome = outcome.and(self.retire(entered));
        }
        outcome
    }

    fn end_of_chunk(&self, start: usize) -> usize {
        let len = (self.extent.len() / CHUNKS).max(SHORTEST).min(dunlin_params::get().gpu.chunk_size);
        self.extent.end.min(start + len)
    }

    /// Reverses the order of the rows that [`start_copies`] copies in reverse.
    fn turn_over_descending(&self, chunk: &Chunk) {
        let Some(layout) = self.addresses.layout() else { return };
        layout.for_each_rectangle(chunk.bytes.start, chunk.bytes.len(), |rows| {
            if rows.pitch < 0 && is_one_copy(&rows) {
                for index in 0..rows.height / 2 {
                    let [upper, lower] = [index, rows.height - 1 - index].map(|row| rows.row(row).packed);
                    // SAFETY: two different rows of the slot, which no copy is using.
                    unsafe {
                        swap_nonoverlapping(
                            chunk.slot.base.add(upper),
                            chunk.slot.base.add(lower),
                            rows.width,
                        )
                    };
                }
            }
        });
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if !self.chunks.is_empty()
            && let Err(error) = self.context.enter().and_then(|mut entered| self.drain(&mut entered))
        {
            self.context.fail(error);
        }
    }
}

impl Chunk {
    /// Copies up to `len` fetched bytes from `offset` on, and returns how many.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes.
    unsafe fn copy_out(&self, offset: usize, to: *mut u8, len: usize) -> usize {
        let len = len.min(self.bytes.end - offset);
        // SAFETY: the slot holds the chunk's bytes.
        unsafe { copy_nonoverlapping(self.slot.base.add(offset - self.bytes.start), to, len) };
        len
    }
}

/// Starts the copies between some `bytes` of a buffer and their packed form at the address `packed`. A driver takes no
/// negative pitch, so rows that descend in the buffer lie in the packed form in reverse order.
///
/// # Safety
/// Both stay valid until the stream has done the copies.
pub(crate) unsafe fn start_copies(
    current: &Current,
    stream: Stream,
    addresses: &Buffer,
    bytes: Range<usize>,
    way: Way,
    packed: usize,
) -> Result {
    let start = |rows: Rectangle| {
        let lowest = rows.place.min(rows.row(rows.height - 1).place);
        let spread = (addresses.base().addr().wrapping_add_signed(lowest), rows.pitch.unsigned_abs());
        let packed = (packed + rows.packed, rows.packed_pitch);
        let (to, from) = if way == Way::ToBuffer { (spread, packed) } else { (packed, spread) };
        // SAFETY: the caller's promise.
        unsafe { current.start_copy(&Copy2d { to, from, width: rows.width, height: rows.height }, stream) }
    };
    let Some(layout) = addresses.layout() else {
        return start(Rectangle::run(bytes.start as isize, 0, bytes.len()));
    };
    let mut outcome = Ok(());
    layout.for_each_rectangle(bytes.start, bytes.len(), |rows| {
        if outcome.is_ok() {
            outcome = if is_one_copy(&rows) {
                start(rows)
            } else {
                (0..rows.height).try_for_each(|row| start(rows.row(row)))
            };
        }
    });
    outcome
}

/// Whether [`start_copies`] would leave all of the first `len` bytes in their packed order.
pub(crate) fn is_ascending(addresses: &Buffer, len: usize) -> bool {
    let mut is_ascending = true;
    addresses
        .layout()
        .inspect(|layout| layout.for_each_rectangle(0, len, |rows| is_ascending &= rows.pitch >= 0));
    is_ascending
}

/// A driver takes no rows that overlap, or that lie too far apart.
fn is_one_copy(rows: &Rectangle) -> bool {
    (rows.width..=MAX_PITCH).contains(&rows.pitch.unsigned_abs()) && rows.packed_pitch <= MAX_PITCH
}
