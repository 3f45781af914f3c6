//! An access by one rank: a system call for each run, or, where runs are many and close, a few for each
//! bufferful of the file. Such a read is sieved, and such a write is [scattered](super::scatter).

use std::ops::Range;
use std::slice;

use super::Direction;
use super::access::Transfer;
use super::room::Room;
use super::storage::LONG_WRITE;
use super::view::Footprint;
use crate::Result;

/// A system call costs as much as copying about this many bytes through the page cache.
const CALL_COST: usize = 16 << 10;

impl Transfer {
    /// Returns the bytes read or written.
    pub(super) fn alone(&self) -> Result<usize> {
        if self.range.is_empty() {
            return Ok(0);
        }
        let Footprint { span, runs, ascends } = self.view.footprint(&self.range);
        let close = ascends && runs > 2 && span.len() / runs <= CALL_COST;
        let access = || match self.access.direction {
            Direction::Read => {
                self.storage.refresh()?;
                if close { self.read_sieved() } else { self.read_runs() }
            }
            Direction::Write => self.storage.writing(span.clone(), || {
                if runs == 1 && span.len() >= LONG_WRITE {
                    self.storage.expect_writes(span.clone());
                }
                if ascends && self.hints.maps(runs, span.len()) {
                    self.write_scattered()
                } else {
                    self.write_runs()
                }
            }),
        };
        match &self.atomic {
            Some(lock) => lock.holding(&self.storage, self.access.direction, span.clone(), access),
            None => access(),
        }
    }

    /// The bytes of an ascending read that lie within the file.
    pub(super) fn existing(&self) -> Result<Range<usize>> {
        Ok(self.range.start..self.view.reaching(self.range.clone(), self.storage.size()?))
    }

    fn read_runs(&self) -> Result<usize> {
        self.for_each_piece(|place, offset, memory| {
            let len = self.storage.read(place, memory)?;
            if self.data.contiguous().is_none() {
                self.data.unpack(offset, &memory[..len]);
            }
            Ok(len)
        })
    }

    fn write_runs(&self) -> Result<usize> {
        self.for_each_piece(|place, offset, memory| {
            if self.data.contiguous().is_none() {
                self.data.pack(offset, memory);
            }
            self.storage.write(place, memory).map(|()| memory.len())
        })
    }

    /// Calls `each` with the place and offset of contiguous pieces, and with their memory if that is
    /// contiguous, or else with room for them. It stops at one that falls short, and returns the offset reached.
    fn for_each_piece(
        &self,
        mut each: impl FnMut(usize, usize, &mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let (direct, mut room) = (self.data.contiguous(), Room::default());
        let longest = if direct.is_some() { usize::MAX } else { self.hints.buffer_size };
        let mut offset = 0;
        let mut reached = Ok(offset);
        self.view.for_each_run(&self.range, |place, len| {
            for done in (0..len).step_by(longest) {
                if !matches!(reached, Ok(reached) if reached == offset) {
                    return;
                }
                let len = longest.min(len - done);
                let memory = match direct {
                    // SAFETY: the piece lies in the memory that the access was lent; a write only reads it.
                    Some(base) => unsafe { slice::from_raw_parts_mut(base.add(offset), len) },
                    None => room.at(place + done, len),
                };
                reached = each(place + done, offset, memory).map(|moved| offset + moved);
                offset += len;
            }
        });
        reached
    }

    fn read_sieved(&self) -> Result<usize> {
        let existing = self.existing()?;
        let mut room = Room::default();
        self.for_each_window(existing.clone(), |part, span| {
            let copy = room.at(span.start, span.len());
            self.storage.read_padded(span.start, copy)?;
            // SAFETY: the copy holds the span of `part`.
            let file = unsafe { self.view.over(copy.as_mut_ptr(), span.start, part.end) };
            self.data.copy_range(part.start - self.range.start, &file, part.start, part.len());
            Ok(())
        })?;
        Ok(existing.len())
    }

    fn write_scattered(&self) -> Result<usize> {
        let (mut runs, mut room) = (Vec::new(), Room::default());
        self.for_each_window(self.range.clone(), |part, span| {
            runs.clear();
            self.view.for_each_run(&part, |place, len| runs.push(place..place + len));
            let packed = room.at(span.start, part.len());
            self.data.pack(part.start - self.range.start, packed);
            self.storage.write_runs(&runs, packed, self.hints.maps(runs.len(), span.len()))
        })?;
        Ok(self.range.len())
    }

    /// Cuts ascending bytes into parts whose spans fit the buffer, and calls `each` with a part and its span.
    fn for_each_window(
        &self,
        mut rest: Range<usize>,
        mut each: impl FnMut(Range<usize>, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        while !rest.is_empty() {
            let limit = self.view.place(rest.start).saturating_add(self.hints.buffer_size);
            let part = rest.start..self.view.reaching(rest.clone(), limit);
            rest.start = part.end;
            each(part.clone(), self.view.span(&part))?;
        }
        Ok(())
    }
}
