//! Layouts that pick bytes out of another layout's packed form.

use super::walk::nth;
use super::{Builder, Layout, Overflow, Stride};

impl Layout {
    /// The `len` packed bytes from `offset` on, as one item.
    pub fn range(&self, offset: usize, len: usize) -> Result<Self, Overflow> {
        self.select(offset as isize, 1, &Self::dense(len))
    }

    /// Takes this layout's packed form for memory, and gives the places of `count` items of `inner` that have
    /// their origin at `offset` in it, as one item. No byte of those items may lie at a negative offset.
    pub fn select(&self, offset: isize, count: usize, inner: &Self) -> Result<Self, Overflow> {
        let len = inner.size_of(count)?;
        if len == self.size() && inner.contiguous(count) == offset.checked_neg() {
            return Ok(self.clone());
        }
        let (mut builder, mut pushed) = (Builder::new(1), Ok(()));
        let mut push = |runs: Stride| {
            let run = Self::dense(runs.block).with_extent(runs.step);
            pushed = pushed.and_then(|()| builder.push(runs.place, runs.count, &run));
        };
        inner.for_each_stride(0, len, |runs| {
            for index in 0..runs.count {
                self.for_each_stride(
                    nth(offset + runs.place, index, runs.step) as usize,
                    runs.block,
                    &mut push,
                );
            }
        });
        pushed.map(|()| builder.finish())
    }
}
