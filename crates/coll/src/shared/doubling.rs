//! A scan by recursive doubling: each rank keeps the total of its aligned run of ranks, swaps it with the run beside,
//! and puts each lower run before its result.
//!
//! Any operator.
//! `log p` waits for each piece, and a rank reads as many others.

use super::fold::{combine, pass_on};
use super::operands::Operands;
use super::ring::{INLINE, MAX_PAYLOAD, Ranks};
use super::segment::{Audience, Flow, Segment, Tag};
use crate::error::Result;
use crate::order::powers;
use crate::subgroup::Subgroup;

pub(super) async fn scan(
    group: Subgroup<'_>,
    segment: &Segment,
    tag: Tag,
    operands: Operands<'_>,
    inclusive: bool,
) -> Result {
    let (me, Operands { send, recv, op }) = (group.rank, operands);
    assert!(recv.len() == send.len() || me == 0 && !inclusive, "a result has room in its buffer");
    let piece = MAX_PAYLOAD / 4 / group.grain * group.grain;
    let scratch = group.scratch(piece.min(send.len()));
    for offset in (0..send.len()).step_by(piece) {
        let (len, total, out) =
            (piece.min(send.len() - offset), scratch.base(), recv.base().wrapping_add(offset));
        let mut has_result = inclusive;
        // SAFETY: the buffers and the payloads have room for the piece, and a payload is read once it is published.
        unsafe {
            pass_on(total, operands.own(offset), len);
            if inclusive {
                pass_on(out, total, len);
            }
            for bit in powers(group.size) {
                let (step, other) = (segment.step(), me ^ bit);
                // A run that reaches the last rank comes before no other, so its total may be left incomplete.
                if other < group.size {
                    let (claim, audience) = ((step, len, Flow::Local), Audience::of(Ranks::only(other)));
                    segment.send(claim, tag, audience, |outgoing| pass_on(outgoing.start, total, len)).await;
                    segment.receive(step, tag, Ranks::only(other)).await?;
                    let theirs = segment.payload(other, step);
                    if other > me {
                        combine(op, total, total, theirs, len);
                    } else {
                        combine(op, total, theirs, total, len);
                        if has_result {
                            combine(op, out, theirs, out, len)
                        } else {
                            pass_on(out, theirs, len)
                        }
                        has_result = true;
                    }
                }
                segment.finish(step, len <= INLINE);
            }
        }
    }
    Ok(())
}
