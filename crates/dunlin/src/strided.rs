//! Views of a matrix that send or receive part of it, with no copy by the caller.

use std::marker::PhantomData;
use std::ops::{Bound, Range, RangeBounds};

use dunlin_datatype::Buffer;

use crate::data::{self, Data, sealed};

/// A rectangle of a row-major matrix, which is sent and received row by row.
///
/// `B` is the borrow that it was made from, `&[T]` or `&mut [T]`. As with slices, a range that is out of bounds
/// panics, and splitting gives parts that can be used at once.
///
/// ```
/// use dunlin::Strided;
///
/// let world = dunlin::launch(2)?;
/// let peer = 1 - world.rank();
/// let mut grid = vec![world.rank(); 3 * 4];
/// let (mut halo, inside) = Strided::new_mut(&mut grid, 4).split_columns(1);
/// world.send_recv(&inside.columns(..1), peer, &mut halo, peer, 0)?;
/// assert_eq!(grid[4..8], [peer, world.rank(), world.rank(), world.rank()]);
/// # Ok::<(), dunlin::Error>(())
/// ```
///
/// A view of shared memory cannot receive:
///
/// ```compile_fail,E0277
/// let grid = [0.0; 16];
/// dunlin::world()?.recv_into(&mut dunlin::Strided::new(&grid, 4), 0, 0)?;
/// # Ok::<(), dunlin::Error>(())
/// ```
pub struct Strided<T, B> {
    first: *mut T,
    rows: usize,
    columns: usize,
    /// The items from one row to the next.
    width: usize,
    borrow: PhantomData<B>,
}

// SAFETY: the view stands for the borrow `B`.
unsafe impl<T, B: Send> Send for Strided<T, B> {}
// SAFETY: as for `Send`.
unsafe impl<T, B: Sync> Sync for Strided<T, B> {}

impl<T> Clone for Strided<T, &[T]> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Strided<T, &[T]> {}

impl<'a, T: Data> Strided<T, &'a [T]> {
    /// All of `matrix`, whose rows have `width` items each.
    #[track_caller]
    pub fn new(matrix: &'a [T], width: usize) -> Self {
        Self::whole(matrix.as_ptr().cast_mut(), matrix.len(), width)
    }
}

impl<'a, T: Data> Strided<T, &'a mut [T]> {
    /// As [`new`](Strided::new), for receiving too.
    #[track_caller]
    pub fn new_mut(matrix: &'a mut [T], width: usize) -> Self {
        Self::whole(matrix.as_mut_ptr(), matrix.len(), width)
    }
}

impl<T: Data, B> Strided<T, B> {
    /// Only these rows.
    #[track_caller]
    pub fn rows(self, rows: impl RangeBounds<usize>) -> Self {
        self.part(rows, ..)
    }

    /// Only these columns.
    #[track_caller]
    pub fn columns(self, columns: impl RangeBounds<usize>) -> Self {
        self.part(.., columns)
    }

    /// The rows before `row`, and the rest.
    #[track_caller]
    pub fn split_rows(self, row: usize) -> (Self, Self) {
        (self.part(..row, ..), self.part(row.., ..))
    }

    /// The columns before `column`, and the rest.
    #[track_caller]
    pub fn split_columns(self, column: usize) -> (Self, Self) {
        (self.part(.., ..column), self.part(.., column..))
    }

    #[track_caller]
    fn whole(first: *mut T, len: usize, width: usize) -> Self {
        assert!(width > 0 && len.is_multiple_of(width), "{len} items do not make rows of {width}");
        Self { first, rows: len / width, columns: width, width, borrow: PhantomData }
    }

    #[track_caller]
    fn part(&self, rows: impl RangeBounds<usize>, columns: impl RangeBounds<usize>) -> Self {
        let (rows, columns) = (within(rows, self.rows), within(columns, self.columns));
        let first = self.first.wrapping_add(rows.start * self.width + columns.start);
        Self { first, rows: rows.len(), columns: columns.len(), width: self.width, borrow: PhantomData }
    }

    /// # Safety
    /// As for [`Buffer::bytes`].
    unsafe fn buffer(&self) -> Buffer {
        if self.rows <= 1 || self.columns == 0 || self.columns == self.width {
            // SAFETY: such a rectangle has no gaps.
            return unsafe { data::buffer(self.first, self.rows * self.columns) };
        }
        // SAFETY: the rows name just the rectangle's items.
        unsafe { data::rows(self.first, self.rows, self.columns, self.width) }
    }
}

impl<T: Data, B> sealed::Items for Strided<T, B> {
    fn item(&self) -> &'static crate::data::Shape {
        crate::data::item::<T>()
    }
}

impl<T: Data, B> sealed::Memory for Strided<T, B> {
    unsafe fn source(&self) -> Buffer {
        // SAFETY: the caller keeps the view borrowed, and the view its items.
        unsafe { self.buffer() }
    }
}

impl<T: Data> sealed::MemoryMut for Strided<T, &mut [T]> {
    unsafe fn sink(&mut self) -> Buffer {
        // SAFETY: as for `source`; no two mutable views share an item.
        unsafe { self.buffer() }
    }
}

#[track_caller]
fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&start) => start.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&end) => end.saturating_add(1),
        Bound::Excluded(&end) => end,
        Bound::Unbounded => len,
    };
    assert!(start <= end && end <= len, "the range {start}..{end} is outside 0..{len}");
    start..end
}

#[cfg(test)]
mod tests {
    use super::sealed::Memory;
    use super::*;

    #[test]
    fn every_rectangle_holds_its_items_row_by_row() {
        let matrix: Vec<u8> = (0..12).collect();
        let ranges = |len| (0..=len).flat_map(move |start| (start..=len).map(move |end| start..end));
        for (rows, columns) in
            ranges(3).flat_map(|rows| ranges(4).map(move |columns| (rows.clone(), columns)))
        {
            let view = Strided::new(&matrix, 4).rows(rows.clone()).columns(columns.clone());
            let expected: Vec<_> =
                rows.flat_map(|row| &matrix[4 * row..][columns.clone()]).copied().collect();
            // SAFETY: the buffer is gone at the end of the statement.
            assert_eq!(unsafe { view.source() }.to_vec(), expected);
        }
    }

    #[test]
    #[should_panic(expected = "the range 1..3 is outside 0..2")]
    fn a_view_cannot_grow() {
        let _ = Strided::new(&[0u8; 8], 4).columns(..2).columns(1..3);
    }
}
