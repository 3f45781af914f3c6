//! A first try at the commonest one-sided calls, on the terms of [`crate::express`]: predefined datatypes, valid
//! arguments and mapped memory. A rank that is a constant is negative in every ABI, and so names no member.

use dunlin_mpi::win::Win;
use dunlin_profile::Witness;

use crate::express::{dense_len, element, operator, plain_address};
use crate::handle::{self, Stored};
use crate::{Abi, kind};

#[inline(always)]
pub unsafe fn put<A: Abi>(arguments: [i64; 8], witness: impl Witness) -> Option<()> {
    let (origin, len, rank, disp, win) = transfer::<A>(arguments)?;
    // SAFETY: the C caller's buffer.
    unsafe { win.try_put(origin, len, rank, disp, witness) }.then_some(())
}

#[inline(always)]
pub unsafe fn get<A: Abi>(arguments: [i64; 8], witness: impl Witness) -> Option<()> {
    let (origin, len, rank, disp, win) = transfer::<A>(arguments)?;
    // SAFETY: the C caller's buffer.
    unsafe { win.try_get(origin, len, rank, disp, witness) }.then_some(())
}

#[inline(always)]
pub unsafe fn fetch_and_op<A: Abi>(
    [origin, result, datatype, rank, disp, op, win]: [i64; 7],
    witness: impl Witness,
) -> Option<()> {
    let (element, operator) = (element::<A>(datatype)?, operator::<A>(op)?);
    let (origin, result, win) = (plain_address(origin)?, plain_address(result)?, window::<A>(win)?);
    // SAFETY: the C caller's buffers.
    unsafe { win.try_fetch(operator, element, (origin, result), rank as i32, disp as usize, witness) }
        .then_some(())
}

#[inline(always)]
pub fn win_flush<A: Abi>([rank, win]: [i64; 2], _: impl Witness) -> Option<()> {
    window::<A>(win)?.try_flush(rank as i32).then_some(())
}

/// Both sides must have the same count and type.
#[inline(always)]
fn transfer<A: Abi>(
    [origin, count, datatype, rank, disp, target_count, target_datatype, win]: [i64; 8],
) -> Option<(*mut u8, usize, i32, usize, &'static Win)> {
    if (count, datatype) != (target_count, target_datatype) {
        return None;
    }
    Some((
        plain_address(origin)?,
        dense_len::<A>(count, datatype)?,
        rank as i32,
        disp as usize,
        window::<A>(win)?,
    ))
}

#[inline(always)]
fn window<A: Abi>(handle: i64) -> Option<&'static Win> {
    Some(kind::Win::table().get_quickly(handle::decode_quickly::<A, kind::Win>(handle)?)?)
}
