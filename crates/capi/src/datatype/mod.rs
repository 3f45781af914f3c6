//! Datatypes (MPI 5.0, chapter 5): their handles, typed buffers as arguments, and queries.

mod constructors;
mod contents;
mod pack;

use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::datatype::{Datatype, Predefined, Recipe, TypeClass};
use dunlin_mpi::{Identity, Result, Status, ensure, error};

pub use self::constructors::*;
pub use self::contents::*;
pub use self::pack::*;
use crate::arg::{FromArg, FromData, StatusRef};
use crate::handle::Object;
use crate::{Abi, kind, object};

object!(Datatype: Arc<Datatype>, Datatype);

impl Object for Arc<Datatype> {
    fn predefined(name: &'static str) -> Result<Self> {
        let named = Predefined::ALL.iter().find(|named| named.name() == name);
        named.map(|named| named.datatype().clone()).ok_or_else(|| error!(Type, "Dunlin does not provide it"))
    }

    fn identity(&self) -> Option<&Identity> {
        Some(&self.identity)
    }
}

/// The datatype of a buffer. Of most predefined types the size is all that counts, and a table has that.
#[derive(Clone, Copy)]
pub enum Item {
    /// The buffer is also known to lie in host memory.
    Dense(usize),
    Other(&'static Datatype),
}

impl FromArg<kind::Datatype> for Item {
    #[inline(always)]
    fn from_arg(id: i64) -> Result<Self> {
        if dunlin_gpu::is_loaded() {
            return FromArg::<kind::Datatype>::from_arg(id).map(Self::Other);
        }
        match Predefined::dense_size(id as u32) {
            Some(size) => Ok(Self::Dense(size)),
            None => FromArg::<kind::Datatype>::from_arg(id).map(Self::Other),
        }
    }

    #[inline(always)]
    fn common<A: Abi>(raw: i64) -> Option<Self> {
        A::dense(raw).map(|(_, size)| Self::Dense(size))
    }
}

/// [`Abi::dense`] where handles are addresses.
#[inline(always)]
pub fn dense_by_id<A: Abi>(datatype: i64) -> Option<(u32, usize)> {
    let id = crate::handle::predefined_id::<A, kind::Datatype>(datatype)?;
    Some((id, Predefined::dense_size(id)?))
}

impl FromData for Buffer {
    type Datatype = Item;

    #[inline(always)]
    unsafe fn from_data(address: *mut u8, count: usize, item: Item) -> Result<Self> {
        match item {
            // No predefined type is so large that this many of it could overflow.
            Item::Dense(size) if count < 1 << 56 && (!address.is_null() || count == 0) => {
                // SAFETY: the C caller lends this memory.
                Ok(unsafe { Buffer::bytes(address, count * size) })
            }
            Item::Dense(_) => Err(bad_buffer(address, count)),
            // SAFETY: the C caller lends this memory.
            Item::Other(datatype) => unsafe { buffer(address, count, datatype) },
        }
    }
}

/// `count` items at `address`, which may be `MPI_BOTTOM` only if the type holds absolute addresses.
#[inline(always)]
pub unsafe fn buffer(address: *mut u8, count: usize, datatype: &Datatype) -> Result<Buffer> {
    // SAFETY: the caller's promise.
    unsafe { block(address, 0, count, datatype) }
}

/// As [`buffer`], for one of several blocks of an `argument`, which lies `offset` bytes into that.
#[inline(always)]
pub unsafe fn block(argument: *mut u8, offset: isize, count: usize, datatype: &Datatype) -> Result<Buffer> {
    let address = argument.wrapping_offset(offset);
    if datatype.check_at(address, count)? > 0 && address.is_null() && datatype.true_bounds().0 == 0 {
        return Err(bad_buffer(address, count));
    }
    // SAFETY: the C caller lends this memory.
    Ok(unsafe { datatype.block(argument, address, count) })
}

#[cold]
fn bad_buffer(address: *mut u8, count: usize) -> crate::Error {
    match address.is_null() {
        true => error!(Buffer, "the buffer is a null pointer, yet its count is {count}"),
        false => error!(Count, "the count is {count}: that is larger than the address space"),
    }
}

pub fn aint_add(base: isize, distance: isize) -> isize {
    base.wrapping_add(distance)
}

pub fn aint_diff(first: isize, second: isize) -> isize {
    first.wrapping_sub(second)
}

pub fn get_address(location: usize) -> Result<usize> {
    Ok(location)
}

#[inline]
pub fn get_count(status: Status, datatype: &Datatype) -> Result<Option<usize>> {
    Ok(datatype.count_in(status.bytes))
}

pub fn get_elements(status: Status, datatype: &Datatype) -> Result<Option<usize>> {
    datatype.check(0)?;
    Ok(datatype.elements_in(status.bytes))
}

pub fn status_set_elements<A: Abi>(status: StatusRef<A>, datatype: &Datatype, count: usize) -> Result<()> {
    status.set_length(datatype.size_of_elements(count)?, status.get().cancelled);
    Ok(())
}

pub fn type_commit(datatype: &Datatype) -> Result<()> {
    datatype.commit();
    Ok(())
}

pub fn type_free(datatype: &Arc<Datatype>) -> Result<()> {
    if matches!(datatype.recipe(), Recipe::Kind { .. }) {
        dunlin_mpi::tolerate("freeing a datatype that MPI_Type_create_f90_* returned");
        return Ok(());
    }
    ensure!(!datatype.is_predefined(), Type, "{datatype} is predefined, and cannot be freed");
    datatype.identity.delete_attrs()
}

pub fn type_dup(old: &Arc<Datatype>) -> Result<Arc<Datatype>> {
    let new = old.duplicate()?;
    if let Err(error) = old.identity.copy_attrs_to(&new.identity) {
        // The copy's failure is the one to report.
        let _ = crate::handle::lend::<kind::Datatype, _>(&new, |_| new.identity.delete_attrs());
        return Err(error);
    }
    Ok(new)
}

pub fn type_size(datatype: &Datatype) -> Result<usize> {
    Ok(datatype.size())
}

pub fn type_get_extent(datatype: &Datatype) -> Result<(isize, isize)> {
    Ok((datatype.lower_bound(), datatype.extent()))
}

pub fn type_get_true_extent(datatype: &Datatype) -> Result<(isize, isize)> {
    Ok(datatype.true_bounds())
}

pub fn type_extent(datatype: &Datatype) -> Result<isize> {
    Ok(datatype.extent())
}

pub fn type_lb(datatype: &Datatype) -> Result<isize> {
    Ok(datatype.lower_bound())
}

pub fn type_ub(datatype: &Datatype) -> Result<isize> {
    Ok(datatype.lower_bound() + datatype.extent())
}

pub fn type_get_name(datatype: Option<&Datatype>) -> Result<String> {
    Ok(datatype.map_or_else(|| "MPI_DATATYPE_NULL".into(), |datatype| datatype.identity.name()))
}

pub fn type_set_name(datatype: &Datatype, name: String) -> Result<()> {
    datatype.identity.set_name(&name);
    Ok(())
}

pub fn type_match_size(class: TypeClass, size: usize) -> Result<Arc<Datatype>> {
    Ok(Predefined::with_size(class, size)?.datatype().clone())
}

pub fn type_get_value_index(value: &Datatype, index: &Datatype) -> Result<Option<Arc<Datatype>>> {
    let (&Recipe::Named(value), &Recipe::Named(index)) = (value.recipe(), index.recipe()) else {
        return Ok(None);
    };
    Ok(Predefined::pair(value, index).map(|pair| pair.datatype().clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn predefined_types_have_the_ids_of_their_constants() {
        for &named in Predefined::ALL {
            assert_eq!(crate::handle::name::<kind::Datatype>(named as u32), Some(named.name()));
        }
        assert_eq!(crate::handle::name::<kind::Datatype>(Predefined::ALL.len() as u32 + 1), None);
    }
}
