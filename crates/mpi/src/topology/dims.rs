//! Balanced grid shapes (MPI 5.0, section 8.5.2).

use crate::Result;

/// Replaces the zeros in `dims` so that the product is `processes`, with factors as close to one another as
/// can be, the largest first.
pub fn fill_dims(processes: u32, dims: &mut [u32]) -> Result<()> {
    ensure!(processes > 0, Arg, "nnodes is 0, but it must be positive");
    let fixed = dims.iter().fold(1u32, |product, &len| product.saturating_mul(len.max(1)));
    let free = dims.iter().filter(|&&len| len == 0).count();
    ensure!(
        processes.is_multiple_of(fixed) && (free > 0 || processes == fixed),
        Dims,
        "no grid of {processes} processes has the dimensions {dims:?}"
    );
    let mut search = Search { chosen: [1; MOST_FACTORS], best: [1; MOST_FACTORS], spread: u32::MAX };
    search.extend(0, processes / fixed, free.min(MOST_FACTORS) as u32);
    for (len, index) in dims.iter_mut().filter(|len| **len == 0).zip(0..) {
        *len = search.best.get(index).copied().unwrap_or(1);
    }
    Ok(())
}

/// No `u32` has this many factors above 1.
const MOST_FACTORS: usize = 32;

/// A branch-and-bound search through falling sequences of factors, those with smaller factors first.
struct Search {
    chosen: [u32; MOST_FACTORS],
    best: [u32; MOST_FACTORS],
    /// The difference between the largest and the smallest factor of `best`.
    spread: u32,
}

impl Search {
    /// Tries every way to follow the first `depth` chosen factors with `count` more, whose product is `rest`.
    fn extend(&mut self, depth: usize, rest: u32, count: u32) {
        let limit = depth.checked_sub(1).map_or(rest, |last| self.chosen[last]);
        if count <= 1 || rest == 1 {
            return self.finish(depth, [rest, 1], if count > 1 { 1 } else { rest });
        }
        let root = f64::from(rest).sqrt() as u32;
        if count == 2 {
            // The two factors that are closest to each other are best.
            let mut within_limit =
                (1..root + 1).rev().take_while(|small| u64::from(*small) * u64::from(limit) >= rest.into());
            if let Some(small) = within_limit.find(|small| rest.is_multiple_of(*small)) {
                self.finish(depth, [rest / small, small], small);
            }
            return;
        }
        // The next factor is the largest of those left, so it is at least the `count`th root of their product.
        let mut least = 1_u32 << (rest.ilog2() / count);
        while least.saturating_pow(count) < rest {
            least += 1;
        }
        // Factors above the square root are found through their cofactors, which are fewer.
        let below = (least..root + 1).filter(|factor| rest.is_multiple_of(*factor) || *factor > limit);
        let above = (1..root + 1).rev().filter(|cofactor| rest.is_multiple_of(*cofactor));
        for factor in below.chain(above.map(|cofactor| rest / cofactor).filter(|factor| *factor > root)) {
            self.chosen[depth] = factor;
            if factor > limit || !self.may_improve(rest / factor, count - 1) {
                return;
            }
            self.extend(depth + 1, rest / factor, count - 1);
            if self.spread <= 1 {
                return;
            }
        }
    }

    /// Whether `count` factors of `rest` can all be close enough to the first chosen one to beat the best.
    fn may_improve(&self, rest: u32, count: u32) -> bool {
        self.chosen[0].saturating_add(1).saturating_sub(self.spread).saturating_pow(count) <= rest
    }

    /// Keeps the sequence that ends with `last`, if it beats the best.
    fn finish(&mut self, depth: usize, last: [u32; 2], smallest: u32) {
        let spread = if depth == 0 { last[0] } else { self.chosen[0] } - smallest;
        if spread < self.spread {
            (self.best, self.spread) = ([1; MOST_FACTORS], spread);
            let factors = self.chosen[..depth].iter().chain(&last);
            self.best.iter_mut().zip(factors).for_each(|(best, factor)| *best = *factor);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled<const N: usize>(processes: u32, mut dims: [u32; N]) -> Option<[u32; N]> {
        fill_dims(processes, &mut dims).ok().map(|()| dims)
    }

    #[test]
    fn given_dimensions_stay_and_must_divide() {
        assert_eq!(filled(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(filled(7, [0, 0]), Some([7, 1]));
        assert_eq!(filled(1, []), Some([]));
        assert_eq!(filled(7, [0, 3, 0]), None);
        assert_eq!(filled(6, [3]), None);
    }

    #[test]
    fn any_number_of_factors_has_the_least_spread_and_then_the_smallest_factors() {
        fn every(rest: u32, count: usize, limit: u32) -> Vec<Vec<u32>> {
            let Some(fewer) = count.checked_sub(1) else { return vec![vec![]; usize::from(rest == 1)] };
            let firsts = (1..=limit.min(rest)).filter(|first| rest.is_multiple_of(*first));
            let with = |first| {
                every(rest / first, fewer, first).into_iter().map(move |tail| [vec![first], tail].concat())
            };
            firsts.flat_map(with).collect()
        }
        for (n, count) in (1..=400).flat_map(|n| (1..=6).map(move |count| (n, count))) {
            let mut dims = vec![0; count];
            fill_dims(n, &mut dims).unwrap();
            assert_eq!(
                Some(dims),
                every(n, count, n).into_iter().min_by_key(|dims| dims[0] - dims[count - 1])
            );
        }
    }

    #[test]
    fn numbers_with_many_divisors_are_solved() {
        assert_eq!(filled(2_095_133_040, [0; 8]).unwrap().iter().product::<u32>(), 2_095_133_040);
        assert_eq!(filled(1 << 30, [0; 6]), Some([32; 6]));
        assert_eq!(filled(24 * 89_478_457, [0; 4]), Some([89_478_457, 4, 3, 2]));
        assert_eq!(filled(2_147_483_647, [0; 3]), Some([2_147_483_647, 1, 1]));
        assert_eq!(filled(360, [0; 40]).unwrap()[..7], [5, 3, 3, 2, 2, 2, 1]);
    }
}
