//! Flat algorithms that move data: whoever has a block posts it, and whoever needs it reads it there.
//!
//! Any blocks for an allgather, even ones for the rest.
//! One wait for each piece; each byte is copied into a lane once, and out once for each reader.

use std::ops::Range;
use std::task::{Poll, ready};

use dunlin_datatype::Buffer;

use super::board::{Board, Post};
use super::stream::{Attempt, Stream, within};
use crate::{Blocks, Result};

#[inline(always)]
pub(super) fn bcast(attempt: Attempt<'_>, buffer: &Buffer, root: usize) -> Poll<Result> {
    let (board, posts) = (attempt.board, attempt.board.rank == root);
    Stream { len: buffer.len(), width: 1, unit: 1, mutual: false, posts, sources: root..root + 1 }.advance(
        attempt,
        // SAFETY: the post has room for the range.
        #[inline(always)]
        move |range, post| unsafe { post.write(0, buffer, range) },
        #[inline(always)]
        move |range, step| {
            if !posts {
                // SAFETY: the root has posted the range.
                unsafe { buffer.unpack_from(range.start, board.payload(root, step), range.len()) }
            }
        },
    )
}

/// A gather to `root`, or to every rank. The longest block has `len` bytes.
#[inline(always)]
pub(super) fn gather(
    attempt: Attempt<'_>,
    send: Option<&Buffer>,
    recv: &Blocks,
    root: Option<usize>,
    len: usize,
) -> Poll<Result> {
    let (board, me) = (attempt.board, attempt.board.rank);
    let readers = if root.is_none_or(|root| root == me) { board.size } else { 0 };
    // A root has nothing to post, so it copies its own block while the others do. The rest go piece by piece, which
    // finds each in the cache.
    let send = match (send, (root == Some(me)).then(|| recv.locate(me))) {
        (Some(send), Some((buffer, block))) => {
            if board.is_first_attempt() {
                buffer.copy_range(block.start, send, 0, block.len());
            }
            None
        }
        _ => send,
    };
    Stream { len, width: 1, unit: 1, mutual: root.is_none(), posts: root != Some(me), sources: 0..readers }
        .advance(
            attempt,
            #[inline(always)]
            move |range, post| {
                let (buffer, block) = send.map_or_else(|| recv.locate(me), |send| (send, 0..send.len()));
                // SAFETY: the post has room for the range.
                unsafe { post.write(0, buffer, within(block, &range)) }
            },
            #[inline(always)]
            move |range, step| {
                for rank in 0..readers {
                    let (buffer, block) = recv.locate(rank);
                    let piece = within(block.clone(), &range);
                    if rank != me {
                        // SAFETY: that rank has posted the range.
                        unsafe { buffer.unpack_from(piece.start, board.payload(rank, step), piece.len()) }
                    } else if let Some(send) = send {
                        buffer.copy_range(piece.start, send, piece.start - block.start, piece.len());
                    }
                }
            },
        )
}

#[inline(always)]
pub(super) fn scatter(
    attempt: Attempt<'_>,
    send: &Blocks,
    recv: Option<&Buffer>,
    root: usize,
    len: usize,
) -> Poll<Result> {
    let (board, me) = (attempt.board, attempt.board.rank);
    let stream = Stream {
        len,
        width: board.size - 1,
        unit: 1,
        mutual: false,
        posts: me == root,
        sources: root..root + 1,
    };
    ready!(stream.advance(
        attempt,
        // SAFETY: the post has room for a piece for each other rank.
        #[inline(always)]
        move |range, post| unsafe { post_others(board, send, range, post) },
        #[inline(always)]
        move |range, step| {
            if let Some(recv) = recv.filter(|_| me != root) {
                let piece = board.payload(root, step).wrapping_add(place(me, root) * range.len());
                // SAFETY: the root has posted a piece for this rank.
                unsafe { recv.unpack_from(range.start, piece, range.len()) };
            }
        },
    ))?;
    // The root's own block keeps nobody waiting.
    if let Some(recv) = recv.filter(|_| me == root) {
        let (buffer, block) = send.locate(me);
        recv.copy_range(0, buffer, block.start, block.len());
    }
    Poll::Ready(Ok(()))
}

/// It works in place as it is, since a range has left all blocks before it arrives in any.
#[inline(always)]
pub(super) fn alltoall(
    attempt: Attempt<'_>,
    send: Option<&Blocks>,
    recv: &Blocks,
    len: usize,
) -> Poll<Result> {
    let (board, me) = (attempt.board, attempt.board.rank);
    Stream { len, width: board.size - 1, unit: 1, mutual: true, posts: true, sources: 0..board.size }.advance(
        attempt,
        // SAFETY: the post has room for a piece for each other rank.
        #[inline(always)]
        move |range, post| unsafe { post_others(board, send.unwrap_or(recv), range, post) },
        #[inline(always)]
        move |range, step| {
            for rank in 0..board.size {
                let (buffer, block) = recv.locate(rank);
                if rank != me {
                    let piece = board.payload(rank, step).wrapping_add(place(me, rank) * range.len());
                    // SAFETY: that rank has posted a piece for this one.
                    unsafe { buffer.unpack_from(block.start + range.start, piece, range.len()) }
                } else if let Some((source, own)) = send.map(|send| send.locate(me)) {
                    buffer.copy_range(
                        block.start + range.start,
                        source,
                        own.start + range.start,
                        range.len(),
                    );
                }
            }
        },
    )
}

/// The place of the piece for `reader` in a post of `writer`, who has none for itself.
#[inline(always)]
pub(super) fn place(reader: usize, writer: usize) -> usize {
    reader - usize::from(reader > writer)
}

/// Posts `range` of every other rank's block.
///
/// # Safety
/// `post` has room for all of them.
#[inline(always)]
unsafe fn post_others(board: &Board, blocks: &Blocks, range: Range<usize>, post: Post) {
    for rank in (0..board.size).filter(|&rank| rank != board.rank) {
        let (buffer, block) = blocks.locate(rank);
        // SAFETY: the caller's promise.
        unsafe { post.write(place(rank, board.rank) * range.len(), buffer, within(block, &range)) }
    }
}
