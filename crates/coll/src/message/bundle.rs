//! Gather and scatter along a k-nomial tree, for blocks whose lengths only their two ends know.
//!
//! A *bundle* has a record for each place of a subtree: the length of its block and, if that is short, the block.
//! Long blocks go straight between their rank and the root afterwards.
//!
//! Any number of ranks and any blocks.
//! `log p / log k` rounds. The root handles `k - 1` bundles in each, and a message for each long block.

use std::ops::Range;

use dunlin_datatype::Buffer;

use super::knomial::Position;
use crate::blocks::Blocks;
use crate::buffers::{Cut, copy};
use crate::error::Result;
use crate::scratch::Scratch;
use crate::subgroup::{Batch, Subgroup};

/// Passing on a longer block would cost more than the message that it saves the root.
const LONGEST: usize = 4 << 10;
/// A bundle is one message up to this length. The rest follows at once, when the receiver knows how much it is.
const HEAD: usize = 8 << 10;
const WORD: usize = size_of::<u64>();

pub(super) async fn gather(
    group: Subgroup<'_>,
    own: Option<&Buffer>,
    all: &Blocks,
    root: usize,
    radix: usize,
) -> Result {
    let position = Position::new(group, root, radix);
    let children: Vec<_> = position.children().map(|(child, _)| child).collect();
    let first = own.filter(|_| group.rank != root).unwrap_or(const { &Buffer::EMPTY });
    let bundle = receive(group, &children, record_len(first.len())).await?;
    write_record(&bundle, 0, first, 0..first.len());
    let mut batch = group.batch();
    if let Some(parent) = position.parent() {
        let _head = send(group, &mut batch, parent, &bundle);
        if first.len() > LONGEST {
            batch.send(root, first);
        }
        return batch.finish().await;
    }
    let (mut at, mut outcome) = (record_len(0), Ok(()));
    for rank in (1..group.size).map(|place| position.rank_at(place)) {
        outcome = outcome.and(read_record(group, &mut batch, (&bundle, at), rank, all.locate(rank)));
        at += record_len(word_at(&bundle, at));
    }
    own.inspect(|own| copy(&all.get(root), own));
    batch.finish().await.and(outcome)
}

pub(super) async fn scatter(
    group: Subgroup<'_>,
    all: &Blocks,
    own: Option<&Buffer>,
    root: usize,
    radix: usize,
) -> Result {
    let position = Position::new(group, root, radix);
    let bundle = match position.parent() {
        Some(parent) => receive(group, &[parent], 0).await?,
        None => pack(group, position, all),
    };
    // Where each record of the subtree starts, and where the last ends.
    let Range { start: place, end } = position.subtree();
    let mut starts = vec![0];
    (0..end - place)
        .for_each(|index| starts.push(starts[index] + record_len(word_at(&bundle, starts[index]))));
    let (mut batch, mut heads, mut outcome) = (group.batch(), Vec::new(), Ok(()));
    for (child, Range { start, end }) in position.children().rev() {
        heads.push(send(group, &mut batch, child, &bundle.part(starts[start - place]..starts[end - place])));
    }
    if group.rank == root {
        for rank in (0..group.size).filter(|&rank| rank != root && all.len_of(rank) > LONGEST) {
            batch.send(rank, &all.get(rank));
        }
        own.inspect(|own| copy(own, &all.get(root)));
    } else if let Some(own) = own {
        outcome = read_record(group, &mut batch, (&bundle, 0), root, (own, 0..own.len()));
    }
    batch.finish().await.and(outcome)
}

/// The bundle of the whole tree, with no block for the root.
fn pack<'a>(group: Subgroup<'a>, position: Position, all: &Blocks) -> Scratch<'a> {
    let others = || (1..group.size).map(|place| all.locate(position.rank_at(place)));
    let bundle =
        group.scratch(record_len(0) + others().map(|(_, block)| record_len(block.len())).sum::<usize>());
    let first = write_record(&bundle, 0, &Buffer::EMPTY, 0..0);
    others().fold(first, |at, (buffer, block)| write_record(&bundle, at, buffer, block));
    bundle
}

/// Starts to send `bundle`. The result must live until the batch is finished.
fn send<'a>(group: Subgroup<'a>, batch: &mut Batch<'_>, to: usize, bundle: &Buffer) -> Scratch<'a> {
    let head = group.scratch(WORD + bundle.len().min(HEAD));
    head.unpack(0, &(bundle.len() as u64).to_le_bytes());
    head.copy_range(WORD, bundle, 0, head.len() - WORD);
    batch.send(to, &head);
    if bundle.len() > HEAD {
        batch.send(to, &bundle.part(HEAD..bundle.len()));
    }
    head
}

/// The bundles of `ranks` one after another, behind `skipped` bytes.
async fn receive<'a>(group: Subgroup<'a>, ranks: &[usize], skipped: usize) -> Result<Scratch<'a>> {
    let heads = group.scratch(ranks.len() * (WORD + HEAD));
    let head_at = |index: usize| index * (WORD + HEAD);
    let mut batch = group.batch().with_upper_bounds();
    for (index, &rank) in ranks.iter().enumerate() {
        batch.recv(rank, &heads.slice(head_at(index), WORD + HEAD));
    }
    batch.finish().await?;
    let len_of = |index| word_at(&heads, head_at(index));
    let joined = group.scratch(skipped + (0..ranks.len()).map(len_of).sum::<usize>());
    let (mut batch, mut at) = (group.batch(), skipped);
    for (index, &rank) in ranks.iter().enumerate() {
        let len = len_of(index);
        joined.copy_range(at, &heads, head_at(index) + WORD, len.min(HEAD));
        if len > HEAD {
            batch.recv(rank, &joined.part(at + HEAD..at + len));
        }
        at += len;
    }
    batch.finish().await.map(|()| joined)
}

fn record_len(block: usize) -> usize {
    WORD + if block <= LONGEST { block } else { 0 }
}

fn word_at(bundle: &Buffer, at: usize) -> usize {
    let mut word = [0; WORD];
    bundle.pack(at, &mut word);
    u64::from_le_bytes(word) as usize
}

/// Returns where the next record starts.
fn write_record(bundle: &Buffer, at: usize, buffer: &Buffer, block: Range<usize>) -> usize {
    bundle.unpack(at, &(block.len() as u64).to_le_bytes());
    bundle.copy_range(at + WORD, buffer, block.start, record_len(block.len()) - WORD);
    at + record_len(block.len())
}

/// Fills `room` with the block from `rank` that a record holds, or starts to receive it.
fn read_record(
    group: Subgroup<'_>,
    batch: &mut Batch<'_>,
    (bundle, at): (&Buffer, usize),
    rank: usize,
    (buffer, room): (&Buffer, Range<usize>),
) -> Result {
    let len = word_at(bundle, at);
    if len > LONGEST {
        batch.recv(rank, &buffer.part(room));
        return Ok(());
    }
    group.check_room(rank, len, room.len()).map(|()| buffer.copy_range(room.start, bundle, at + WORD, len))
}
