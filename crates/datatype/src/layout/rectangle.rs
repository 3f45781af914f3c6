//! A range of a layout as few two-dimensional copies, for a copy engine that charges by the call.

use super::walk::{Visitor, nth, walk};
use super::{Layout, Run};

/// `height` runs of `width` bytes, evenly spaced both in memory and in the packed form. Neither number is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rectangle {
    pub place: isize,
    pub pitch: isize,
    /// The packed offset of the first run, counted from the start of the range.
    pub packed: usize,
    pub packed_pitch: usize,
    pub width: usize,
    pub height: usize,
}

impl Rectangle {
    /// A single run.
    pub fn run(place: isize, packed: usize, width: usize) -> Self {
        Self { place, pitch: width as isize, packed, packed_pitch: width, width, height: 1 }
    }

    /// The run with this index.
    pub fn row(&self, index: usize) -> Self {
        Self::run(nth(self.place, index, self.pitch), self.packed + index * self.packed_pitch, self.width)
    }
}

impl Layout {
    /// Calls `each` with rectangles that together make up the given packed bytes. An array of records gives one for
    /// each field, and a grid one for each line along its shorter side.
    pub fn for_each_rectangle(&self, offset: usize, len: usize, each: impl FnMut(Rectangle)) {
        let mut tiler = Tiler { packed: 0, open: None, each };
        walk(self, offset, len, &mut tiler);
        tiler.close();
    }
}

struct Tiler<F> {
    /// The packed bytes visited so far.
    packed: usize,
    /// The latest rectangle, if a single run may still continue it.
    open: Option<Rectangle>,
    each: F,
}

impl<F: FnMut(Rectangle)> Tiler<F> {
    fn close(&mut self) {
        self.open.take().map(&mut self.each);
    }

    /// Gives a rectangle for each field, by its place and length, of `height` records that lie `pitch` apart.
    fn columns(
        &mut self,
        (height, pitch): (usize, isize),
        size: usize,
        fields: impl Iterator<Item = (isize, usize)>,
    ) {
        self.close();
        let mut packed = self.packed;
        for (place, width) in fields {
            (self.each)(Rectangle { place, pitch, packed, packed_pitch: size, width, height });
            packed += width;
        }
        self.packed += height * size;
    }
}

impl<F: FnMut(Rectangle)> Visitor for Tiler<F> {
    fn run(&mut self, place: isize, len: usize) {
        match &mut self.open {
            Some(open) if open.height == 1 && place == open.place.wrapping_add_unsigned(open.width) => {
                *open = Rectangle::run(open.place, open.packed, open.width + len)
            }
            Some(open) if open.height == 1 && len == open.width => {
                (open.pitch, open.height) = (place.wrapping_sub(open.place), 2)
            }
            Some(open) if len == open.width && place == open.row(open.height).place => open.height += 1,
            _ => {
                self.close();
                self.open = Some(Rectangle::run(place, self.packed, len));
            }
        }
        self.packed += len;
    }

    fn strided(&mut self, place: isize, count: usize, stride: isize, block: usize) {
        self.columns((count, stride), block, [(place, block)].into_iter());
    }

    fn grid(
        &mut self,
        place: isize,
        (rows, pitch): (usize, isize),
        count: usize,
        stride: isize,
        block: usize,
    ) {
        if rows <= count {
            return (0..rows).for_each(|row| self.strided(nth(place, row, pitch), count, stride, block));
        }
        self.columns(
            (rows, pitch),
            count * block,
            (0..count).map(|index| (nth(place, index, stride), block)),
        );
    }

    fn records(&mut self, origin: isize, count: usize, stride: isize, runs: &[Run]) {
        let fields = runs.iter().scan(0, |start, run| {
            Some((origin.wrapping_add(run.place), run.end - std::mem::replace(start, run.end)))
        });
        self.columns((count, stride), runs[runs.len() - 1].end, fields);
    }
}
