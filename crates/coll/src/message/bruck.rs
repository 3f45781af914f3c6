//! Bruck's algorithms: in round `k`, every rank sends to the one `2^k` places away.
//!
//! Any number of ranks; the all-to-all needs even blocks.
//! `log p` rounds. A rank sends `n (p - 1) / p` bytes in an allgather, and `b p/2 log p` in an all-to-all.

use std::ops::Range;

use dunlin_datatype::Buffer;

use crate::blocks::{Blocks, Shares};
use crate::buffers::Cut;
use crate::error::Result;
use crate::order::powers;
use crate::subgroup::Subgroup;

/// Known as dissemination. In each round, a rank hears of `radix` times as many ranks as before.
pub(super) async fn barrier(group: Subgroup<'_>, radix: usize) -> Result {
    let mut heard = 1;
    while heard < group.size {
        let mut batch = group.batch();
        for distance in (heard..group.size.min(radix * heard)).step_by(heard) {
            batch.send(group.after(distance), &Buffer::EMPTY).recv(group.before(distance), &Buffer::EMPTY);
        }
        batch.finish().await?;
        heard *= radix;
    }
    Ok(())
}

/// Completes `blocks`, of which this rank has its own. They travel packed, starting with that one.
pub(super) async fn allgather(group: Subgroup<'_>, blocks: &Blocks) -> Result {
    let packed = group.scratch(blocks.total());
    let len_of = |places: Range<usize>| match blocks.each() {
        Some(each) => places.len() * each,
        None => places.map(|place| blocks.len_of(group.after(place))).sum(),
    };
    blocks.pack([group.rank].into_iter(), &packed);
    for distance in powers(group.size) {
        let count = distance.min(group.size - distance);
        let send = packed.slice(0, len_of(0..count));
        let recv = packed.slice(len_of(0..distance), len_of(distance..distance + count));
        group.sendrecv(group.before(distance), &send, group.after(distance), &recv).await?;
    }
    let others = (1..group.size).map(|place| group.after(place));
    blocks.unpack(others, &packed.part(len_of(0..1)..packed.len()));
    Ok(())
}

/// Completes `buffer`, of which this rank has piece number `own` and the next rank the next piece.
///
/// It copies nothing, so a run of pieces that wraps around the end takes two messages. The root of a
/// broadcast has piece 0 and all others already, and its memory may be read-only: nothing is sent to it.
pub(super) async fn fill(group: Subgroup<'_>, buffer: &Buffer, pieces: &Shares, own: usize) -> Result {
    let runs = |first: usize, count: usize| {
        let (first, end) = (first % group.size, first % group.size + count);
        let runs = [first..end.min(group.size), 0..end.saturating_sub(group.size)];
        let runs = runs.into_iter().filter(|run| !run.is_empty());
        runs.map(|run| buffer.part(pieces.of(run.start).start..pieces.of(run.end - 1).end))
    };
    for distance in powers(group.size) {
        let count = distance.min(group.size - distance);
        let mut batch = group.batch();
        for run in runs(own + distance, count).filter(|_| own != 0) {
            batch.recv(group.after(distance), &run);
        }
        for run in runs(own, count).filter(|_| own != distance) {
            batch.send(group.before(distance), &run);
        }
        batch.finish().await?;
    }
    Ok(())
}

/// A block that must go `d` places travels in the rounds of the bits of `d`, always at place `d`.
pub(super) async fn alltoall(group: Subgroup<'_>, send: &Blocks, recv: &Blocks, each: usize) -> Result {
    let (whole, half) = (group.size * each, group.size / 2 * each);
    let (packed, outgoing, incoming) = (group.scratch(whole), group.scratch(half), group.scratch(half));
    send.pack((0..group.size).map(|place| group.after(place)), &packed);
    let held = Blocks::Even { all: packed.clone(), each };
    for distance in powers(group.size) {
        let moving = || (distance..group.size).filter(|place| place & distance != 0);
        let len = moving().count() * each;
        held.pack(moving(), &outgoing);
        let (outgoing, incoming) = (outgoing.slice(0, len), incoming.slice(0, len));
        group.sendrecv(group.after(distance), &outgoing, group.before(distance), &incoming).await?;
        held.unpack(moving(), &incoming);
    }
    recv.unpack((0..group.size).map(|place| group.before(place)), &packed);
    Ok(())
}
