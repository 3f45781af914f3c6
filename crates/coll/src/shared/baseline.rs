//! For the cost model: the long reduction of Dunlin's first release. Settings can force its other algorithms.
//!
//! Each rank combines a slice of every rank's payload, and the result travels in that place of its next payload. So it
//! waits once for each piece, where `sliced` on one level waits twice.

use std::ops::Range;

use super::Shared;
use super::fold::Outputs;
use super::operands::{Operands, Target};
use super::ring::MAX_PAYLOAD;
use super::segment::{Audience, Flow, Outgoing, Tag, within};
use crate::call::Call;
use crate::error::Result;

impl Shared {
    /// `call` is a reduce or allreduce of doubles, on more than four ranks.
    pub async fn reduce_in_one_level(&self, call: &Call) -> Result {
        let (segment, (send, recv, op)) = (&self.segment, call.operands().expect("it is a reduction"));
        let (me, size, len, everyone) = (segment.rank(), segment.size(), send.len(), segment.everyone());
        let (operands, tag) = (Operands { send, recv, op }, Tag::new(call.signature(), len));
        let gets_result = !matches!(call, Call::Reduce { root, .. } if root.rank() != me);
        let longest = MAX_PAYLOAD / size / 64 * 64;
        let slice = len.div_ceil(len.div_ceil(longest * size) * size).next_multiple_of(64);
        let (pieces, first) = (len.div_ceil(slice * size), segment.step());
        let slices = |piece: usize, ranks: Range<usize>| {
            within(0..len, &((piece * size + ranks.start) * slice..(piece * size + ranks.end) * slice))
        };
        // SAFETY: each rank has published its slice of the result.
        let collect = |piece: usize, step| unsafe {
            for rank in (0..size).filter(|_| gets_result) {
                let (range, from) =
                    (slices(piece, rank..rank + 1), segment.payload(rank, step).add(rank * slice));
                operands.deliver(segment.default_read(), Target::All { offset: 0 }, range, from);
            }
        };
        for (piece, step) in (0..=pieces).zip(first..) {
            let outgoing: Outgoing =
                crate::network::until(|| segment.claim((step, slice * size, Flow::Local), tag, everyone))
                    .await;
            for ranks in [0..me, me + 1..size] {
                // SAFETY: the payload has room for a slice of each rank.
                unsafe { outgoing.copy_in(ranks.start * slice, send, slices(piece, ranks)) }
            }
            if piece > 0 {
                segment.receive(step - 1, tag, everyone).await?;
                let own = slices(piece - 1, me..me + 1);
                // SAFETY: every rank has published the piece before.
                unsafe {
                    let theirs = |rank| segment.payload(rank, step - 1).add(me * slice);
                    let operand = |rank, _| if rank == me { operands.own(own.start) } else { theirs(rank) };
                    let out = Outputs::at(outgoing.start.add(me * slice), own.len());
                    segment.tiles.merge(op, &self.flat_merge, operand, out);
                }
            }
            segment.publish(outgoing, tag, Audience::of(everyone));
            if piece > 1 {
                collect(piece - 2, step - 1);
            }
            if piece > 0 {
                segment.finish(step - 1, false);
            }
        }
        if gets_result {
            segment.receive(segment.step(), tag, everyone).await?;
            collect(pieces - 1, segment.step());
        }
        segment.finish(segment.step(), false);
        Ok(())
    }
}
