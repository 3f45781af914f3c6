//! An access by one rank: a system call for each run, or, where runs are many and close, one for each
//! bufferful of the file (data sieving).

use std::ops::Range;
use std::slice;

use super::Direction;
use super::access::Transfer;
use super::room::Room;
use super::storage::LONG_WRITE;
use super::view::Footprint;
use crate::Result;

/// A system call costs as much as copying about this many bytes through the page cache.
pub(super) const CALL_COST: usize = 16 << 10;

impl Transfer {
    /// Returns the bytes read or written.
    pub(super) fn alone(&self) -> Result<usize> {
        if self.range.is_empty() {
            return Ok(0);
        }
        let Footprint { span, runs, ascends } = self.view.footprint(&self.range);
        let close = ascends && runs > 2 && span.len() / runs <= CALL_COST;
        match self.access.direction {
            Direction::Read => {
                let read = || if close { self.read_sieved() } else { self.read_runs() };
                if self.atomic { self.storage.locked(span, false, read) } else { read() }
            }
            Direction::Write => {
                if runs == 1 && span.len() >= LONG_WRITE {
                    self.storage.expect_writes(span.clone());
                }
                let write = || match close && self.storage.sieves {
                    true => self.write_sieved(),
                    false => self.write_runs(&self.range, |span, write| self.writing(span, write)),
                };
                if self.atomic { self.storage.locked(span, true, write) } else { write() }?;
                Ok(self.range.len())
            }
        }
    }

    /// The bytes of an ascending read that lie within the file.
    pub(super) fn existing(&self) -> Result<Range<usize>> {
        Ok(self.range.start..self.view.reaching(self.range.clone(), self.storage.size()?))
    }

    fn read_runs(&self) -> Result<usize> {
        self.for_each_piece(&self.range, |place, offset, memory| {
            let len = self.storage.read(place, memory)?;
            if self.data.contiguous().is_none() {
                self.data.unpack(offset, &memory[..len]);
            }
            Ok(len)
        })
    }

    /// `guard` runs the write of each piece, and keeps sieves off its span.
    fn write_runs(
        &self,
        part: &Range<usize>,
        guard: impl Fn(Range<usize>, &dyn Fn() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let outcome = self.for_each_piece(part, |place, offset, memory| {
            if self.data.contiguous().is_none() {
                self.data.pack(offset, memory);
            }
            guard(place..place + memory.len(), &|| self.storage.write(place, memory))?;
            Ok(memory.len())
        });
        outcome.map(drop)
    }

    /// Calls `each` with the place and offset of contiguous pieces of `part`, and with their memory if that is
    /// contiguous, or else with room for them. It stops at one that falls short, and returns the offset reached.
    fn for_each_piece(
        &self,
        part: &Range<usize>,
        mut each: impl FnMut(usize, usize, &mut [u8]) -> Result<usize>,
    ) -> Result<usize> {
        let (direct, mut room) = (self.data.contiguous(), Room::default());
        let longest = if direct.is_some() { usize::MAX } else { self.hints.buffer_size };
        let mut offset = part.start - self.range.start;
        let mut reached = Ok(offset);
        self.view.for_each_run(part, |place, len| {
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
        self.for_each_window(existing.clone(), |part, span, copy| {
            self.storage.read_padded(span.start, copy)?;
            // SAFETY: the copy holds the span of `part`.
            let file = unsafe { self.view.over(copy.as_mut_ptr(), span.start, part.end) };
            self.data.copy_range(part.start - self.range.start, &file, part.start, part.len());
            Ok(())
        })?;
        Ok(existing.len())
    }

    fn write_sieved(&self) -> Result<()> {
        self.for_each_window(self.range.clone(), |part, span, copy| {
            self.writing(span.clone(), || {
                if span.len() > part.len() {
                    if !self.storage.may_sieve() {
                        return self.write_runs(&part, |_, write| write());
                    }
                    self.storage.read_padded(span.start, copy)?;
                }
                // SAFETY: the copy holds the span of `part`.
                let file = unsafe { self.view.over(copy.as_mut_ptr(), span.start, part.end) };
                file.copy_range(part.start, &self.data, part.start - self.range.start, part.len());
                self.storage.write(span.start, copy)
            })
        })
    }

    /// Cuts ascending bytes into parts whose spans fit the buffer, and calls `each` with room for the span.
    fn for_each_window(
        &self,
        mut rest: Range<usize>,
        mut each: impl FnMut(Range<usize>, Range<usize>, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let mut room = Room::default();
        while !rest.is_empty() {
            let limit = self.view.place(rest.start).saturating_add(self.hints.buffer_size);
            let part = rest.start..self.view.reaching(rest.clone(), limit);
            let span = self.view.span(&part);
            rest.start = part.end;
            each(part, span.clone(), room.at(span.start, span.len()))?;
        }
        Ok(())
    }

    /// An atomic write holds the lock on all its span already.
    fn writing(&self, span: Range<usize>, write: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.atomic { write() } else { self.storage.writing(span, write) }
    }
}
