//! Copies between a layout and its packed form.

mod loops;
mod records;

use loops::{Indexed, Packed, Series};
use records::Field;

use crate::layout::{Layout, Run, Stride, Visitor, nth, walk};

/// Fewer records are not worth planning a loop for.
const FEW: usize = 16;
/// No loop is planned for records with more fields than this: each is long enough to be copied by itself.
const NARROW: usize = 16;

/// Copies `len` packed bytes, from `skip` on, out of the items at `base`.
///
/// # Safety
/// Those bytes of the items are readable, `to` is writable for `len` bytes, and the two do not overlap.
pub(crate) unsafe fn pack(layout: &Layout, base: *mut u8, skip: usize, to: *mut u8, len: usize) {
    if let Some(device) = &layout.device {
        // SAFETY: the caller's promise.
        return unsafe { device.read(skip, to, len) };
    }
    walk(layout, skip, len, &mut Mover::<true> { base, packed: to });
}

/// The reverse of [`pack`].
///
/// # Safety
/// Those bytes of the items are writable, `from` is readable for `len` bytes, and the two do not overlap.
pub(crate) unsafe fn unpack(layout: &Layout, base: *mut u8, skip: usize, from: *const u8, len: usize) {
    if let Some(device) = &layout.device {
        // SAFETY: the caller's promise.
        return unsafe { device.write(skip, from, len) };
    }
    walk(layout, skip, len, &mut Mover::<false> { base, packed: from.cast_mut() });
}

/// [`pack`] or [`unpack`] for a stride.
///
/// # Safety
/// As for those.
#[inline]
pub(crate) unsafe fn stride<const PACK: bool>(stride: &Stride, base: *mut u8, packed: *mut u8) {
    let mut mover = Mover::<PACK> { base, packed };
    match stride.count {
        1 => mover.run(stride.place, stride.block),
        count => mover.strided(stride.place, count, stride.step, stride.block),
    }
}

/// Copies each run that it visits, under the promise made to [`pack`] or [`unpack`].
struct Mover<const PACK: bool> {
    base: *mut u8,
    packed: *mut u8,
}

impl<const PACK: bool> Mover<PACK> {
    /// Copies `count` records of `size` packed bytes. `fields` gives each one's place and length.
    fn by_record(
        &mut self,
        origin: isize,
        count: usize,
        stride: isize,
        size: usize,
        fields: impl Iterator<Item = (isize, usize)>,
    ) {
        let typed = Series { at: self.typed(origin), step: stride };
        let packed = Series { at: self.advance(count * size), step: size as isize };
        let fields = fields.scan(0, |next, (place, len)| {
            let offset = std::mem::replace(next, *next + len as isize);
            Some(if PACK {
                Field { to: offset, from: place, len }
            } else {
                Field { to: place, from: offset, len }
            })
        });
        let (to, from) = if PACK { (packed, typed) } else { (typed, packed) };
        // SAFETY: the walk visits only the bytes that were promised.
        unsafe { records::copy(to, from, count, fields) }
    }

    #[inline]
    fn typed(&self, place: isize) -> *mut u8 {
        self.base.wrapping_offset(place)
    }

    /// Takes the next `len` packed bytes.
    #[inline]
    fn advance(&mut self, len: usize) -> *mut u8 {
        let at = self.packed;
        self.packed = at.wrapping_add(len);
        at
    }
}

impl<const PACK: bool> Visitor for Mover<PACK> {
    #[inline(always)]
    fn run(&mut self, place: isize, len: usize) {
        let (typed, packed) = (self.typed(place), self.advance(len));
        let (to, from) = if PACK { (packed, typed) } else { (typed, packed) };
        // SAFETY: the walk visits only the bytes that were promised.
        unsafe { dunlin_sys::copy(to, from, len) };
    }

    fn strided(&mut self, place: isize, count: usize, stride: isize, block: usize) {
        let job = Packed::<PACK> {
            typed: Series { at: self.typed(place), step: stride },
            packed: self.advance(count * block),
            count,
        };
        // SAFETY: the walk visits only the bytes that were promised.
        unsafe { loops::run(job, block) }
    }

    fn grid(
        &mut self,
        place: isize,
        (rows, pitch): (usize, isize),
        count: usize,
        stride: isize,
        block: usize,
    ) {
        if rows >= FEW && count <= NARROW {
            let fields = (0..count).map(|index| (nth(0, index, stride), block));
            return self.by_record(place, rows, pitch, count * block, fields);
        }
        (0..rows).for_each(|row| self.strided(nth(place, row, pitch), count, stride, block));
    }

    fn indexed(&mut self, origin: isize, places: &[i32], block: usize) {
        let job =
            Indexed::<PACK> { typed: self.typed(origin), places, packed: self.advance(places.len() * block) };
        // SAFETY: the walk visits only the bytes that were promised.
        unsafe { loops::run(job, block) }
    }

    fn runs(&mut self, origin: isize, mut start: usize, runs: &[Run]) {
        // A local mover lives in registers; the copies might, for all the compiler knows, write to `self`.
        let mut mover = Self { base: self.typed(origin), packed: self.packed };
        for run in runs {
            mover.run(run.place, run.end - start);
            start = run.end;
        }
        self.packed = mover.packed;
    }

    fn records(&mut self, origin: isize, count: usize, stride: isize, runs: &[Run]) {
        if count < FEW || runs.len() > NARROW {
            return (0..count).for_each(|index| self.runs(nth(origin, index, stride), 0, runs));
        }
        let fields =
            runs.iter().scan(0, |start, run| Some((run.place, run.end - std::mem::replace(start, run.end))));
        self.by_record(origin, count, stride, runs[runs.len() - 1].end, fields);
    }
}
