//! Groups (MPI 5.0, section 7.3).

use dunlin_mpi::{Group, Result, Similarity};

use crate::arg::{Array, ArrayOut};
use crate::handle::Object;
use crate::{choices, object};

object!(Group: Group);

impl Object for Group {
    fn predefined(_: &'static str) -> Result<Self> {
        Ok(Self::EMPTY)
    }

    fn predefined_name(&self) -> Option<&str> {
        (self.size() == 0).then_some("MPI_GROUP_EMPTY")
    }
}

choices!(Comparison: Similarity {
    IDENT => Identical,
    CONGRUENT => Congruent,
    SIMILAR => Similar,
    UNEQUAL => Unequal,
});

pub fn group_size(group: &Group) -> Result<usize> {
    Ok(group.size())
}

pub fn group_rank(group: &Group) -> Result<Option<usize>> {
    Ok(group.rank())
}

#[inline]
pub fn group_translate_ranks(
    from: &Group,
    ranks: Array<i32>,
    to: &Group,
    out: ArrayOut<Option<i32>>,
) -> Result<()> {
    (0..out.capacity().unwrap_or(0))
        .try_for_each(|index| out.set(index, from.translate(ranks.get(index)?, to)?))
}

pub fn group_compare(first: &Group, second: &Group) -> Result<Similarity> {
    Ok(first.compare(second))
}

pub fn group_union(first: &Group, second: &Group) -> Result<Group> {
    Ok(first.union(second))
}

pub fn group_intersection(first: &Group, second: &Group) -> Result<Group> {
    Ok(first.intersection(second))
}

pub fn group_difference(first: &Group, second: &Group) -> Result<Group> {
    Ok(first.difference(second))
}

pub fn group_incl(group: &Group, ranks: Vec<i32>) -> Result<Group> {
    group.include(&ranks)
}

pub fn group_excl(group: &Group, ranks: Vec<i32>) -> Result<Group> {
    group.exclude(&ranks)
}

pub fn group_range_incl(group: &Group, ranges: Vec<[i32; 3]>) -> Result<Group> {
    group.include_ranges(&ranges)
}

pub fn group_range_excl(group: &Group, ranges: Vec<[i32; 3]>) -> Result<Group> {
    group.exclude_ranges(&ranges)
}

pub fn group_free(_: &Group) -> Result<()> {
    Ok(())
}
