//! The constructors. `LARGE` tells the large-count form, and `BYTES` the form whose distances are in bytes.

use std::sync::Arc;

use dunlin_mpi::Result;
use dunlin_mpi::datatype::{Axis, Datatype, Distribution, Lengths, Order, Recipe, Slice, TypeClass, Unit};

use crate::choices;

choices!(Order: Order { ORDER_C => C, ORDER_FORTRAN => Fortran });
choices!(Distribution: Distribution {
    DISTRIBUTE_NONE => None, DISTRIBUTE_BLOCK => Block, DISTRIBUTE_CYCLIC => Cyclic
});
choices!(TypeClass: TypeClass {
    TYPECLASS_INTEGER => Integer, TYPECLASS_REAL => Real, TYPECLASS_COMPLEX => Complex
});

type Type = Arc<Datatype>;

pub fn contiguous<const LARGE: bool>(count: usize, old: &Type) -> Result<Type> {
    make(Recipe::Contiguous { count, old: old.clone() }, LARGE)
}

pub fn vector<const LARGE: bool, const BYTES: bool>(
    count: usize,
    length: usize,
    stride: isize,
    old: &Type,
) -> Result<Type> {
    make(Recipe::Vector { count, length, stride, unit: unit(BYTES), old: old.clone() }, LARGE)
}

pub fn indexed<const LARGE: bool, const BYTES: bool>(
    lengths: Vec<usize>,
    places: Vec<isize>,
    old: &Type,
) -> Result<Type> {
    make(
        Recipe::Indexed { lengths: Lengths::Each(lengths), places, unit: unit(BYTES), old: old.clone() },
        LARGE,
    )
}

pub fn indexed_block<const LARGE: bool, const BYTES: bool>(
    length: usize,
    places: Vec<isize>,
    old: &Type,
) -> Result<Type> {
    make(
        Recipe::Indexed { lengths: Lengths::Same(length), places, unit: unit(BYTES), old: old.clone() },
        LARGE,
    )
}

pub fn structure<const LARGE: bool>(
    lengths: Vec<usize>,
    places: Vec<isize>,
    types: Vec<&Type>,
) -> Result<Type> {
    make(Recipe::Struct { lengths, places, types: types.into_iter().cloned().collect() }, LARGE)
}

pub fn subarray<const LARGE: bool>(
    sizes: Vec<usize>,
    subsizes: Vec<usize>,
    starts: Vec<usize>,
    order: Order,
    old: &Type,
) -> Result<Type> {
    let slices = (0..sizes.len()).map(|d| Slice { size: sizes[d], subsize: subsizes[d], start: starts[d] });
    make(Recipe::Subarray { slices: slices.collect(), order, old: old.clone() }, LARGE)
}

#[expect(clippy::too_many_arguments, reason = "the standard's signature")]
pub fn darray<const LARGE: bool>(
    size: usize,
    rank: usize,
    sizes: Vec<usize>,
    distributions: Vec<Distribution>,
    blocks: Vec<Option<i32>>,
    grid: Vec<usize>,
    order: Order,
    old: &Type,
) -> Result<Type> {
    // A dimension that is not distributed ignores its block, which may then be anything.
    let block = |d: usize| blocks[d].map(|block| block.max(0) as usize);
    let axis = |d: usize| Axis {
        size: sizes[d],
        distribution: distributions[d],
        block: block(d),
        processes: grid[d],
    };
    make(
        Recipe::Darray { size, rank, axes: (0..sizes.len()).map(axis).collect(), order, old: old.clone() },
        LARGE,
    )
}

/// In Open MPI a resized type inherits the commit of the old one, so programs get by without their own.
pub fn resized<A: crate::Abi, const LARGE: bool>(
    old: &Type,
    lower_bound: isize,
    extent: isize,
) -> Result<Type> {
    let new = make(Recipe::Resized { lower_bound, extent, old: old.clone() }, LARGE)?;
    if A::IS_OPEN_MPI && old.is_committed() {
        new.commit();
    }
    Ok(new)
}

pub fn type_create_f90_integer(range: i32) -> Result<Type> {
    Datatype::fortran_kind(TypeClass::Integer, None, Some(range))
}

pub fn type_create_f90_real(precision: Option<i32>, range: Option<i32>) -> Result<Type> {
    Datatype::fortran_kind(TypeClass::Real, precision, range)
}

pub fn type_create_f90_complex(precision: Option<i32>, range: Option<i32>) -> Result<Type> {
    Datatype::fortran_kind(TypeClass::Complex, precision, range)
}

fn make(recipe: Recipe, large: bool) -> Result<Type> {
    let new = Datatype::new(recipe)?;
    if large {
        new.mark_large();
    }
    Ok(new)
}

fn unit(bytes: bool) -> Unit {
    if bytes { Unit::Bytes } else { Unit::Items }
}
