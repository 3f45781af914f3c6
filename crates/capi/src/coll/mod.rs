//! Collective communication. Each function describes its call once, and its [`Form`] performs that.

mod item;
mod moves;
mod neighbors;
mod reductions;

use std::sync::Arc;

use dunlin_datatype::Buffer;
pub use dunlin_mpi::Info;
use dunlin_mpi::coll::{Blocks, Call};
use dunlin_mpi::request::Request;
use dunlin_mpi::{Comm, Result, ensure};

pub use self::item::Item;
pub use self::moves::*;
pub use self::neighbors::*;
pub use self::reductions::*;
use crate::arg::Array;

/// How an entry point wants its collective performed. Each form holds the entry point's name.
pub trait Form {
    type Output;

    fn perform(self, comm: &Arc<Comm>, call: Call) -> Result<Self::Output>;
}

pub struct Blocking(pub &'static str);
pub struct Nonblocking(pub &'static str);
pub struct Persistent(pub &'static str);

impl Form for Blocking {
    type Output = ();

    #[inline(always)]
    fn perform(self, comm: &Arc<Comm>, call: Call) -> Result<()> {
        comm.collective(self.0, &call)
    }
}

impl Form for Nonblocking {
    type Output = Request;

    #[inline(always)]
    fn perform(self, comm: &Arc<Comm>, call: Call) -> Result<Request> {
        Ok(comm.start_collective(self.0, call))
    }
}

impl Form for Persistent {
    type Output = Request;

    fn perform(self, comm: &Arc<Comm>, call: Call) -> Result<Request> {
        Ok(comm.init_collective(self.0, call))
    }
}

/// An address, a count and a datatype.
pub type Data = (*mut u8, usize, Item);

/// The items that the caller lends at `address`.
#[inline(always)]
unsafe fn buffer((address, count, datatype): Data) -> Result<Buffer> {
    // SAFETY: the C caller lends the memory until the collective is over.
    unsafe { datatype.block(address, 0, count) }
}

/// `count` items for each of `ranks`.
#[inline(always)]
unsafe fn even((address, count, datatype): Data, ranks: usize) -> Result<Blocks> {
    // SAFETY: the C caller lends a block for each rank.
    let all = unsafe { buffer((address, count.saturating_mul(ranks), datatype)) }?;
    Ok(Blocks::Even { all, each: count * datatype.size() })
}

#[inline(always)]
fn uneven(blocks: &impl Indexed, ranks: usize) -> Result<Blocks> {
    let mut list = Vec::with_capacity(ranks);
    for rank in 0..ranks {
        list.push(blocks.block(rank)?);
    }
    Ok(Blocks::Uneven(list))
}

/// Arguments that describe a block for each index. Only the entry points make them, from memory that is lent.
trait Indexed {
    fn block(&self, index: usize) -> Result<Buffer>;
}

impl Indexed for Data {
    #[inline(always)]
    fn block(&self, index: usize) -> Result<Buffer> {
        let (address, count, datatype) = *self;
        let offset = ((index * count) as isize).wrapping_mul(datatype.extent());
        // SAFETY: see the trait.
        unsafe { datatype.block(address, offset, count) }
    }
}

/// The `v` forms: an address, counts, displacements in items, and a datatype.
impl Indexed for (*mut u8, Array<usize>, Array<isize>, Item) {
    #[inline(always)]
    fn block(&self, index: usize) -> Result<Buffer> {
        let (address, counts, displacements, datatype) = self;
        let offset = displacements.get(index)?.wrapping_mul(datatype.extent());
        // SAFETY: see the trait.
        unsafe { datatype.block(*address, offset, counts.get(index)?) }
    }
}

/// The `w` forms: an address, counts, displacements in bytes, and datatypes. An empty block needs no type.
impl Indexed for (*mut u8, Array<usize>, Array<isize>, Array<Item>) {
    fn block(&self, index: usize) -> Result<Buffer> {
        let (address, counts, displacements, datatypes) = self;
        match counts.get(index)? {
            0 => Ok(Buffer::EMPTY),
            // SAFETY: see the trait.
            count => unsafe { datatypes.get(index)?.block(*address, displacements.get(index)?, count) },
        }
    }
}

/// Refuses buffers that start with the same byte. The same address alone is no fault: types may name different bytes.
#[cold]
fn require_apart(send: &Buffer, recv: &Buffer) -> Result<()> {
    let [send, recv] = [send, recv].map(|buffer| {
        let mut first = None;
        buffer.for_each_run(0, buffer.len().min(1), |start, _| first = Some(start));
        first
    });
    ensure!(
        send.is_none() || send != recv,
        Buffer,
        "sendbuf and recvbuf are the same: pass MPI_IN_PLACE as sendbuf"
    );
    Ok(())
}

/// Passes on an argument that may be `MPI_IN_PLACE`, if that is `allowed` here.
#[inline(always)]
fn in_place_if<T>(allowed: bool, name: &str, argument: Option<T>) -> Result<Option<T>> {
    ensure!(allowed || argument.is_some(), Buffer, "{name} is MPI_IN_PLACE, which is not allowed here");
    Ok(argument)
}
