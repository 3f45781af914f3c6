//! The spawn key `soft`: the numbers of processes that the caller would accept (MPI 5.0, section 11.8.4).

use crate::Result;

/// The largest number in `list` that is at most `most`. The list has triplets `a`, `a:b` and `a:b:step`, between commas.
pub(super) fn largest_allowed(list: &str, most: u32) -> Result<u32> {
    let bad = || error!(InfoValue, "soft is {list:?}: give numbers or ranges, as in 2:10:2,7");
    let mut largest = None;
    for triplet in list.split(',') {
        let numbers: Option<Vec<i64>> =
            triplet.split(':').map(|number| number.trim().parse::<i32>().ok().map(i64::from)).collect();
        let (first, last, step) = match numbers.ok_or_else(bad)?[..] {
            [only] => (only, only, 1),
            [first, last] => (first, last, 1),
            [first, last, step] if step != 0 => (first, last, step),
            _ => return Err(bad()),
        };
        let (low, high) = if step > 0 { (first, last) } else { (last, first) };
        let high = high.min(most.into());
        largest =
            largest.max(Some(high - (high - first).rem_euclid(step)).filter(|found| *found >= low.max(0)));
    }
    largest
        .map(|found| found as u32)
        .ok_or_else(|| error!(Spawn, "soft is {list:?}: it allows no count up to {most}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_listed_count_is_taken() {
        for (list, most, expected) in [
            ("2:10:2,7", 7, 7),
            ("2:10:2, 7", 9, 8),
            ("0:100", 5, 5),
            ("10:1:-3", 6, 4),
            ("-5:0", 3, 0),
            ("1,9", 4, 1),
        ] {
            assert_eq!(largest_allowed(list, most).unwrap(), expected, "{list}");
        }
        for list in ["", "5:9", "1:2:0", "1:2:3:4", "-3", "two"] {
            largest_allowed(list, 4).unwrap_err();
        }
    }
}
