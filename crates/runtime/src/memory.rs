//! Memory that the ranks of a node share.

use std::os::fd::BorrowedFd;

pub use dunlin_sys::memory::Mapping;
pub use dunlin_transport::shm::{Block, Error, Extent, Local, bounce};

use crate::life::node;
use crate::{Peer, enter, guests, job};

/// Zeroed pages that any rank of the node can [`attach`]. Messages from them are copied only once.
pub fn allocate(len: usize) -> Result<Block, Error> {
    Block::new(node(), len)
}

/// Like [`allocate`], but with no memory behind a part until it is [reserved](Block::reserve).
pub fn allocate_sparse(len: usize) -> Result<Block, Error> {
    Block::sparse(node(), len)
}

pub fn attach(extent: Extent) -> Result<Mapping, Error> {
    node().attach(extent)
}

/// The block of this rank that holds a range of addresses, and where in it the range starts.
pub fn locate(base: *const u8, len: usize) -> Option<(Extent, usize)> {
    node().locate(base, len)
}

/// The number of a [bounce buffer](bounce) that this rank now holds for `len` bytes, if one is worth using.
#[inline]
pub fn take_bounce_buffer(len: usize) -> Option<usize> {
    enter().transport().shm().bounce_pool().take(len).map(|buffer| node().number_of(&buffer))
}

/// The memory of a bounce buffer, for the rank that holds it.
#[inline]
pub fn bounce_buffer_address(number: usize) -> *mut u8 {
    // SAFETY: the value is only asked for its address.
    unsafe { node().bounce_buffer(number) }.as_ptr()
}

/// Follows reading `len` bytes that another rank wrote, out of the bounce buffer with this number if they came in one.
///
/// # Safety
/// That rank held the bounce buffer, and has given it up.
#[inline]
pub unsafe fn keep_bounce_buffer(number: Option<usize>, len: usize) {
    // SAFETY: its holder has handed the buffer to the caller.
    let buffer = number.map(|number| unsafe { node().bounce_buffer(number) });
    enter().transport().shm().bounce_pool().keep(buffer, len);
}

/// The file that extents are ranges of, for mapping one at a chosen address.
pub fn file() -> BorrowedFd<'static> {
    node().file()
}

/// Whether this rank deals with `peer` through shared memory.
pub fn is_shared_with(peer: Peer) -> bool {
    peer.0 == job().rank || is_allowed() && local(peer).is_some()
}

/// Whether the settings let the ranks of a node deal with one another through shared memory.
pub fn is_allowed() -> bool {
    let transports = &dunlin_params::get().runtime.transports;
    transports.is_empty() || transports.iter().any(|name| name == "shm")
}

/// Whether `peer` could [`attach`] this rank's blocks, whatever transports are allowed.
pub fn is_on_node(peer: Peer) -> bool {
    local(peer).is_some()
}

/// This process's place in the node's memory.
pub fn own_place() -> usize {
    place_in_job(job().rank).into()
}

/// How many places the node's memory has.
pub fn count_places() -> usize {
    node().places().total()
}

/// The process that has a place, or will have it.
pub fn peer_at(Local(place): Local) -> Peer {
    let (job, place) = (job(), u32::from(place));
    match place.checked_sub(job.tenancy().first).filter(|&index| index < job.nodes.size_of(job.node())) {
        Some(index) => Peer(job.nodes.rank_at(job.node(), index)),
        None => Peer(job.size + place),
    }
}

/// The place of `peer` on this node, if it is here.
#[inline]
pub(crate) fn local(peer: Peer) -> Option<Local> {
    let job = job();
    if peer.0 >= job.size {
        return guests::place_of(peer);
    }
    (job.nodes.count() == 1 || job.nodes.node_of(peer.0) == job.node()).then(|| Local(place_in_job(peer.0)))
}

/// The place of a rank of this job on its node.
#[inline]
fn place_in_job(rank: u32) -> u16 {
    let job = job();
    let index = if job.nodes.count() == 1 { rank } else { job.nodes.local_index(rank) };
    (job.as_guest.map_or(0, |tenancy| tenancy.first) + index) as u16
}
