//! Data that its receiver can work out for itself, and the record of where it was wrong.

use serde::{Deserialize, Serialize};

/// `len` words that differ with `seed`, with `len` and with their place, so that stale or misplaced data shows.
pub(crate) fn words(seed: usize, len: usize) -> Vec<u64> {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let first = ((seed as u64) << 32 | len as u64).wrapping_add(1).wrapping_mul(ODD);
    (0..len as u64).map(|index| first.wrapping_add(index).wrapping_mul(ODD)).collect()
}

/// What one rank has found wrong in one check.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Faults(pub Vec<String>);

impl Faults {
    /// `what` says who has the data and where it came from.
    pub fn compare<T: PartialEq>(&mut self, found: &[T], expected: &[T], what: impl FnOnce() -> String) {
        if found == expected {
            return;
        }
        let right = found.iter().zip(expected).filter(|(found, expected)| found == expected).count();
        let len = expected.len().max(found.len());
        self.0.push(format!("{}: {} of {len} values are wrong", what(), len - right));
    }
}
