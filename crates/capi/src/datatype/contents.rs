//! Decoding a datatype (MPI 5.0, section 5.1.13).

use std::sync::Arc;

use dunlin_mpi::datatype::{Datatype, Lengths, Recipe, TypeClass, Unit};
use dunlin_mpi::{Result, ensure};

use crate::arg::{ArrayOut, Kind, ToArg};
use crate::{Abi, consts, kind};

type Counts = (usize, usize, usize, i32);

#[inline]
pub fn type_get_envelope<A: Abi>(datatype: &Datatype) -> Result<Counts> {
    let (integers, addresses, _, types, combiner) = type_get_envelope_c::<A>(small(datatype)?)?;
    Ok((integers, addresses, types, combiner))
}

#[inline]
pub fn type_get_envelope_c<A: Abi>(datatype: &Datatype) -> Result<(usize, usize, usize, usize, i32)> {
    // Bindings ask this before every use of a datatype.
    if let Recipe::Named(_) = datatype.recipe() {
        return Ok((0, 0, 0, 0, consts::COMBINER_NAMED));
    }
    let (combiner, [integers, addresses, counts]) = Contents::decode::<A>(datatype, &[])?;
    Ok((integers, addresses, counts, types(datatype).len(), combiner))
}

pub fn type_get_contents<A: Abi>(
    datatype: &Datatype,
    integers: ArrayOut<i64>,
    addresses: ArrayOut<i64>,
    old: ArrayOut<Arc<Datatype>>,
) -> Result<()> {
    decode::<A>(small(datatype)?, &[integers, addresses], &old)
}

pub fn type_get_contents_c<A: Abi>(
    datatype: &Datatype,
    integers: ArrayOut<i64>,
    addresses: ArrayOut<i64>,
    counts: ArrayOut<i64>,
    old: ArrayOut<Arc<Datatype>>,
) -> Result<()> {
    decode::<A>(datatype, &[integers, addresses, counts], &old)
}

fn decode<A: Abi>(
    datatype: &Datatype,
    numbers: &[ArrayOut<i64>],
    old: &ArrayOut<Arc<Datatype>>,
) -> Result<()> {
    let (combiner, _) = Contents::decode::<A>(datatype, numbers)?;
    ensure!(combiner != consts::COMBINER_NAMED, Type, "{datatype} is a named type, which has no contents");
    // The last is stored first, so that an array that is too short fails before any handle is made.
    types(datatype).iter().enumerate().try_rfold((), |(), (index, datatype)| old.set(index, datatype.equal()))
}

fn small(datatype: &Datatype) -> Result<&Datatype> {
    ensure!(
        !datatype.is_large(),
        Type,
        "{datatype} was made by a large-count call, so only such can decode it"
    );
    Ok(datatype)
}

fn types(datatype: &Datatype) -> &[Arc<Datatype>] {
    if datatype.is_predefined() { &[] } else { datatype.recipe().types() }
}

/// Sorts a constructor's numbers by their C types.
struct Contents<'a> {
    /// The caller's arrays, by [`Sort`]. If there are none, the numbers are only counted.
    arrays: &'a [ArrayOut<i64>],
    lens: [usize; 3],
    large: bool,
    stored: Result<()>,
}

#[derive(Clone, Copy)]
enum Sort {
    Integer,
    Address,
    Count,
}

impl<'a> Contents<'a> {
    /// Returns the combiner, and how many numbers there are of each sort.
    fn decode<A: Abi>(datatype: &Datatype, arrays: &'a [ArrayOut<i64>]) -> Result<(i32, [usize; 3])> {
        let mut contents = Self { arrays, lens: [0; 3], large: datatype.is_large(), stored: Ok(()) };
        let combiner = contents.add::<A>(datatype.recipe());
        contents.stored.map(|()| (combiner, contents.lens))
    }

    /// Adds a recipe's numbers, and returns its combiner.
    fn add<A: Abi>(&mut self, recipe: &Recipe) -> i32 {
        use consts::*;
        match recipe {
            Recipe::Named(_) => COMBINER_NAMED,
            Recipe::Dup(_) => COMBINER_DUP,
            Recipe::Kind { class, precision, range, .. } => {
                let limits = [precision, range].map(|limit| i64::from(limit.unwrap_or(UNDEFINED)));
                self.put(Sort::Integer, limits.into_iter().skip(usize::from(*class == TypeClass::Integer)));
                match class {
                    TypeClass::Integer => COMBINER_F90_INTEGER,
                    TypeClass::Real => COMBINER_F90_REAL,
                    TypeClass::Complex => COMBINER_F90_COMPLEX,
                }
            }
            Recipe::Contiguous { count, .. } => {
                self.sizes([*count]);
                COMBINER_CONTIGUOUS
            }
            Recipe::Vector { count, length, stride, unit, .. } => {
                self.sizes([*count, *length]);
                self.distances(*unit, &[*stride], [COMBINER_VECTOR, COMBINER_HVECTOR])
            }
            Recipe::Indexed { lengths: Lengths::Same(length), places, unit, .. } => {
                self.sizes([places.len(), *length]);
                self.distances(*unit, places, [COMBINER_INDEXED_BLOCK, COMBINER_HINDEXED_BLOCK])
            }
            Recipe::Indexed { lengths: Lengths::Each(lengths), places, unit, .. } => {
                self.sizes([places.len()]);
                self.sizes(lengths.iter().copied());
                self.distances(*unit, places, [COMBINER_INDEXED, COMBINER_HINDEXED])
            }
            Recipe::Struct { lengths, places, .. } => {
                self.sizes([places.len()]);
                self.sizes(lengths.iter().copied());
                self.distances(Unit::Bytes, places, [COMBINER_STRUCT; 2])
            }
            Recipe::Resized { lower_bound, extent, .. } => {
                self.distances(Unit::Bytes, &[*lower_bound, *extent], [COMBINER_RESIZED; 2])
            }
            Recipe::Subarray { slices, order, .. } => {
                self.put(Sort::Integer, [slices.len() as i64]);
                self.sizes(slices.iter().map(|slice| slice.size));
                self.sizes(slices.iter().map(|slice| slice.subsize));
                self.sizes(slices.iter().map(|slice| slice.start));
                self.constants::<A, kind::Order, _>([*order]);
                COMBINER_SUBARRAY
            }
            Recipe::Darray { size, rank, axes, order, .. } => {
                self.put(Sort::Integer, [*size, *rank, axes.len()].map(|number| number as i64));
                self.sizes(axes.iter().map(|axis| axis.size));
                self.constants::<A, kind::Distribution, _>(axes.iter().map(|axis| axis.distribution));
                self.constants::<A, kind::Darg, _>(axes.iter().map(|axis| axis.block));
                self.put(Sort::Integer, axes.iter().map(|axis| axis.processes as i64));
                self.constants::<A, kind::Order, _>([*order]);
                COMBINER_DARRAY
            }
        }
    }

    fn sizes(&mut self, sizes: impl Run<usize>) {
        let sort = if self.large { Sort::Count } else { Sort::Integer };
        self.put(sort, sizes.into_iter().map(|size| size as i64));
    }

    /// Adds displacements or strides. Returns the first of `combiners` if they count items, and the second for bytes.
    fn distances(&mut self, unit: Unit, distances: &[isize], combiners: [i32; 2]) -> i32 {
        let sort = match unit {
            _ if self.large => Sort::Count,
            Unit::Items => Sort::Integer,
            Unit::Bytes => Sort::Address,
        };
        self.put(sort, distances.iter().map(|&distance| distance as i64));
        combiners[usize::from(unit == Unit::Bytes)]
    }

    fn constants<A: Abi, K: Kind, T: ToArg<K>>(&mut self, values: impl Run<T>) {
        self.put(Sort::Integer, values.into_iter().map(|value| value.encode::<A>().unwrap_or_default()));
    }

    fn put(&mut self, sort: Sort, numbers: impl Run<i64>) {
        let (numbers, first) = (numbers.into_iter(), self.lens[sort as usize]);
        self.lens[sort as usize] += numbers.len();
        if let (Some(array), Ok(())) = (self.arrays.get(sort as usize), &self.stored) {
            self.stored = (first..).zip(numbers).try_for_each(|(index, number)| array.set(index, number));
        }
    }
}

/// Values that can be counted without visiting them.
trait Run<T>: IntoIterator<Item = T, IntoIter: ExactSizeIterator> {}

impl<T, I: IntoIterator<Item = T, IntoIter: ExactSizeIterator>> Run<T> for I {}
