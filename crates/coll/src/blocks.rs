//! Buffers that are divided among the ranks.

use std::ops::Range;

use dunlin_datatype::Buffer;

use crate::buffers::Cut;

/// A block of memory for each rank.
#[derive(Clone, Debug)]
pub enum Blocks {
    /// Equal blocks, one after another in the packed form of `all`.
    Even { all: Buffer, each: usize },
    /// Blocks of any length and place, as in the `v` and `w` forms.
    Uneven(Vec<Buffer>),
}

/// How the packed result of a reduce-scatter is divided.
#[derive(Clone, Debug)]
pub enum Shares {
    /// So many bytes for each rank.
    Even(usize),
    /// The offset at which each rank's share ends.
    Uneven(Vec<usize>),
}

impl Blocks {
    /// What a rank other than the root passes to a gather or scatter.
    pub const NO_EVEN: Self = Self::Even { all: Buffer::EMPTY, each: 0 };
    /// What a rank other than the root passes to a `v` form of gather or scatter.
    pub const NO_UNEVEN: Self = Self::Uneven(Vec::new());

    pub(crate) fn get(&self, rank: usize) -> Buffer {
        match self {
            Self::Even { all, each } => all.slice(rank * each, *each),
            Self::Uneven(blocks) => blocks[rank].clone(),
        }
    }

    #[inline]
    pub fn len_of(&self, rank: usize) -> usize {
        match self {
            Self::Even { each, .. } => *each,
            Self::Uneven(blocks) => blocks[rank].len(),
        }
    }

    /// The length of every block, if they are even.
    #[inline]
    pub(crate) fn each(&self) -> Option<usize> {
        match self {
            Self::Even { each, .. } => Some(*each),
            Self::Uneven(_) => None,
        }
    }

    #[inline]
    pub(crate) fn longest(&self) -> usize {
        match self {
            Self::Even { each, .. } => *each,
            Self::Uneven(blocks) => blocks.iter().map(Buffer::len).max().unwrap_or(0),
        }
    }

    pub(crate) fn total(&self) -> usize {
        match self {
            Self::Even { all, .. } => all.len(),
            Self::Uneven(blocks) => blocks.iter().map(Buffer::len).sum(),
        }
    }

    /// The buffer that holds the block of `rank`, and the block's packed bytes in it.
    #[inline(always)]
    pub(crate) fn locate(&self, rank: usize) -> (&Buffer, Range<usize>) {
        match self {
            Self::Even { all, each } => (all, rank * each..(rank + 1) * each),
            Self::Uneven(blocks) => (&blocks[rank], 0..blocks[rank].len()),
        }
    }

    /// Copies the blocks of `ranks`, in that order, to the start of `packed`.
    pub(crate) fn pack(&self, ranks: impl Iterator<Item = usize>, packed: &Buffer) {
        self.beside(ranks, |at, buffer, offset, len| packed.copy_range(at, buffer, offset, len));
    }

    /// Fills the blocks of `ranks`, in that order, from the start of `packed`.
    pub(crate) fn unpack(&self, ranks: impl Iterator<Item = usize>, packed: &Buffer) {
        self.beside(ranks, |at, buffer, offset, len| buffer.copy_range(offset, packed, at, len));
    }

    /// Calls `copy` with each block's offset in the packed form, and its buffer, offset and length.
    fn beside(&self, ranks: impl Iterator<Item = usize>, copy: impl Fn(usize, &Buffer, usize, usize)) {
        let mut at = 0;
        for rank in ranks {
            let (buffer, block) = self.locate(rank);
            copy(at, buffer, block.start, block.len());
            at += block.len();
        }
    }
}

impl Shares {
    pub(crate) fn of_lengths(lengths: impl Iterator<Item = usize>) -> Self {
        let mut ends: Vec<_> = lengths.collect();
        (1..ends.len()).for_each(|rank| ends[rank] += ends[rank - 1]);
        Self::Uneven(ends)
    }

    #[inline]
    pub(crate) fn of(&self, rank: usize) -> Range<usize> {
        match self {
            Self::Even(each) => rank * each..(rank + 1) * each,
            Self::Uneven(ends) => rank.checked_sub(1).map_or(0, |before| ends[before])..ends[rank],
        }
    }

    #[inline]
    pub(crate) fn longest(&self) -> usize {
        match self {
            Self::Even(each) => *each,
            Self::Uneven(ends) => (0..ends.len()).map(|rank| self.of(rank).len()).max().unwrap_or(0),
        }
    }

    /// The `size` shares of `whole`, as blocks.
    pub(crate) fn divide(&self, whole: &Buffer, size: usize) -> Blocks {
        match self {
            Self::Even(each) => Blocks::Even { all: whole.clone(), each: *each },
            Self::Uneven(_) => Blocks::Uneven((0..size).map(|rank| whole.part(self.of(rank))).collect()),
        }
    }

    /// `len` bytes in `size` shares that start at multiples of `grain`, as equal as can be.
    pub(crate) fn balanced(len: usize, grain: usize, size: usize) -> Self {
        let (each, longer) = (len.div_ceil(grain) / size, len.div_ceil(grain) % size);
        Self::Uneven((1..=size).map(|ranks| len.min((ranks * each + ranks.min(longer)) * grain)).collect())
    }
}
