//! Where the vector of a reduction may be cut.
//!
//! Algorithms cut at multiples of the *grain*, which must be the same on all ranks. Their items need not be: one rank
//! may give a user's operator doubles, and another rows of three. So a short vector is never cut, and for a long one
//! the ranks first work out a length that is whole items for each.

use dunlin_datatype::Reduction;

/// The longest vector that is one piece, unless its elements are known to divide a cache line.
pub(crate) const UNCUT: usize = 4 << 10;
/// The grain of data that is only moved, and of most predefined operators.
pub(crate) const LINE: usize = dunlin_sys::LINE;

/// The grain of a vector of `len` bytes, if a rank can tell it alone.
#[inline(always)]
pub(crate) fn known(op: &Reduction, len: usize) -> Option<usize> {
    match op {
        Reduction::Kernel(_) if op.unit().is_power_of_two() => Some(LINE),
        _ => (len <= UNCUT).then_some(len.max(1)),
    }
}

/// The grain where the items of all ranks divide `common` bytes. It is whole cache lines if that leaves it short.
pub(crate) fn of(common: usize) -> usize {
    Some(least_common_multiple(common as u64, LINE as u64) as usize)
        .filter(|&lines| lines <= UNCUT)
        .unwrap_or(common)
}

/// `first` and `second` must be above 0.
pub(crate) fn least_common_multiple(first: u64, second: u64) -> u64 {
    let (mut divisor, mut rest) = (first, second);
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    (first / divisor).saturating_mul(second)
}
