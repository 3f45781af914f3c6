//! A collective write in which every rank has a few contiguous bytes, such as a record or a line of a log.
//!
//! Writes to one file take turns in the kernel, and each costs a system call however short it is. So the data
//! rides on the gather and broadcast that order the call and agree on its outcome anyway, and rank 0 writes what
//! adjoins with one system call.

use bytemuck::{Pod, Zeroable};
use dunlin_coll::{Blocks, Call, Root, Team};
use smallvec::SmallVec;

use super::access::Transfer;
use super::collective::{failure_on, lend};
use crate::Result;

/// In a larger group, rank 0 would become a bottleneck.
pub(super) const MOST_RANKS: usize = 256;
const CAPACITY: usize = 240;
/// A piece's length, and rank 0's verdict, if some rank cannot write this way.
const UNFIT: usize = usize::MAX;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Piece {
    place: usize,
    len: usize,
    bytes: [u8; CAPACITY],
}

/// Returns whether the data has been written. If not, all ranks have at least begun the call.
/// A rank that could not plan its transfer has none.
pub(super) fn write(team: &Team, call: &'static str, transfer: Option<&Transfer>) -> Result<bool> {
    let mut own = [Piece { len: UNFIT, ..Piece::zeroed() }];
    if let Some(Transfer { view, range, data, .. }) = transfer.filter(|it| it.range.len() <= CAPACITY) {
        own[0].len = range.len();
        if !range.is_empty() {
            own[0].place = view.place(range.start);
            data.pack(0, &mut own[0].bytes[..range.len()]);
        }
    }
    let is_root = team.rank() == 0;
    let mut pieces =
        SmallVec::<[Piece; 8]>::from_elem(Piece::zeroed(), if is_root { team.size() } else { 0 });
    let recv = Blocks::Even { all: lend(&mut pieces), each: size_of::<Piece>() };
    team.run(call, &Call::Gather { send: Some(lend(&mut own)), recv, root: Root::Rank(0) })?;

    let writer = transfer.filter(|_| is_root && pieces.iter().all(|piece| piece.len != UNFIT));
    let outcome = writer.map(|transfer| write_pieces(transfer, &pieces));
    let class = |outcome: &Result<()>| outcome.as_ref().err().map_or(0, |error| error.class() as usize);
    let mut verdict = outcome.as_ref().map_or(UNFIT, class);
    team.bcast(call, bytemuck::bytes_of_mut(&mut verdict), 0)?;
    if verdict == UNFIT {
        return Ok(false);
    }
    outcome.unwrap_or_else(|| failure_on(0, verdict)).map(|()| true)
}

fn write_pieces(transfer: &Transfer, pieces: &[Piece]) -> Result<()> {
    let mut sorted: SmallVec<[&Piece; 8]> = pieces.iter().filter(|piece| piece.len > 0).collect();
    sorted.sort_by_key(|piece| piece.place);
    let storage = &transfer.storage;
    sorted.chunk_by(|one, next| one.place + one.len == next.place).try_for_each(|adjoining| {
        let mut joined = SmallVec::<[u8; 1024]>::new();
        adjoining.iter().for_each(|piece| joined.extend_from_slice(&piece.bytes[..piece.len]));
        let place = adjoining[0].place;
        storage.writing(place..place + joined.len(), || storage.write(place, &joined))
    })
}
