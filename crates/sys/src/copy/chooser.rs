//! Finding the cheapest way to do a job that recurs, by timing the job itself.
//!
//! A *way* is one option on each of a few axes, and a *turn* is one run of the job. Most turns are untimed and take the
//! best way. Now and then that is timed again. If its cost has moved, or earlier trials have been paid for, a round
//! follows, which tries every option of each axis while the other axes stay at their best. Whatever disturbs a turn makes
//! it slower, so an option that wins must also beat the best way as that is timed once more.
//!
//! Some ways pay only if both ranks of an exchange take them. Checks and rounds therefore start at fixed counts of turns,
//! so that two choosers that see the same traffic try their first axis together.

/// The turns of a trial. Only the last two count, since the caches are still as the last way left them. Their mean
/// is its cost, since turns often come in unlike pairs.
const TURNS: u8 = 4;
/// The best way is checked once in so many turns. They outlast most rounds, since a peer's trials disturb a check.
const CHECK_EVERY: u16 = 48;
/// Without a doubt of the best way, a round may start once in so many turns.
const ROUND_EVERY: u16 = 16 * CHECK_EVERY;
/// The share of all time that trials of worse ways may take.
const BUDGET: f32 = 0.01;
/// How many turns' worth of time trials may take ahead of that budget, when the cost has moved.
const OVERDRAFT: f32 = 96.0;
/// A way must beat the best by this factor to take its place, and is given up at once if it is that much worse.
const MARGIN: f32 = 1.05;
const HOPELESS: f32 = 2.0;
/// A cost that has changed by this factor has moved.
const DRIFT: f32 = 1.25;
/// A period of more than so many times the job's own cost is mostly the program's doing, and says nothing of the way.
const TIGHT: f32 = 10.0;

/// What a turn took, in any fixed unit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    /// The job itself.
    pub own: f32,
    /// From the end of the turn before. In a tight loop this shows what a way costs the program afterwards, for example by
    /// leaving the data in another CPU's cache.
    pub period: f32,
}

impl Cost {
    const UNKNOWN: Self = Self::only(f32::INFINITY);

    /// For a job whose period is not known.
    pub const fn only(own: f32) -> Self {
        Self { own, period: own }
    }

    fn is_tight(self) -> bool {
        self.period < TIGHT * self.own
    }

    fn beats(self, best: Self) -> bool {
        let is_tight = best.is_tight();
        if is_tight && self.period * MARGIN < best.period {
            self.own < DRIFT * best.own
        } else {
            self.own * MARGIN < best.own && !(is_tight && self.period > MARGIN * best.period)
        }
    }
}

#[derive(Clone, Debug)]
pub struct Chooser<const AXES: usize> {
    /// For each axis, a bit for each option that may be used.
    options: [u8; AXES],
    best: [u8; AXES],
    /// The options that the present round has yet to try.
    untried: [u8; AXES],
    /// Those that deserve a round soon: they are new, or another axis has gained much since their trial.
    overdue: [u8; AXES],
    /// Of a turn of the best way, in the last round.
    cost: Cost,
    /// Whether the last check found another cost, which may have been chance.
    has_drifted: bool,
    /// The time that trials have lost and the budget has yet to cover, in turns.
    debt: f32,
    /// All turns so far, modulo [`ROUND_EVERY`].
    clock: u16,
    phase: Phase,
    /// The turns of this phase so far, and the cost of the latest.
    turns: u8,
    latest: Cost,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Rest,
    Check,
    Trial {
        axis: usize,
        option: u8,
    },
    /// The best way's answer to a trial that had this cost.
    Rematch {
        axis: usize,
        option: u8,
        challenge: Cost,
    },
}

impl<const AXES: usize> Chooser<AXES> {
    /// `options` has a bit for each option that an axis allows, and at least one. The first way is `guess`, as far as allowed.
    pub fn new(options: [u8; AXES], guess: [u8; AXES]) -> Self {
        let best = std::array::from_fn(|axis| match options[axis] & 1 << guess[axis] {
            0 => options[axis].trailing_zeros() as u8,
            _ => guess[axis],
        });
        let (phase, latest) = (Phase::Check, Cost::UNKNOWN);
        Self {
            options,
            best,
            untried: [0; AXES],
            overdue: [0; AXES],
            cost: Cost::only(0.0),
            has_drifted: false,
            debt: 0.0,
            clock: 0,
            phase,
            turns: 0,
            latest,
        }
    }

    pub fn best(&self) -> [u8; AXES] {
        self.best
    }

    /// Adds `options`, which a round after the next check tries. That check may time turns of another kind.
    pub fn allow(&mut self, options: [u8; AXES]) {
        for (axis, options) in options.into_iter().enumerate() {
            self.overdue[axis] |= options & !self.options[axis];
            self.options[axis] |= options;
        }
        self.debt = 0.0;
    }

    /// Whether an axis allows more than one option.
    pub fn has_choice(&self, axis: usize) -> bool {
        self.options[axis].count_ones() > 1
    }

    /// The way for the present turn.
    #[inline]
    pub fn way(&self) -> [u8; AXES] {
        let mut way = self.best;
        if let Phase::Trial { axis, option } = self.phase {
            way[axis] = option;
        }
        way
    }

    /// Whether the present turn should be timed.
    #[inline]
    pub fn is_timed(&self) -> bool {
        self.phase != Phase::Rest
    }

    /// Counts a turn that says nothing of the present way.
    pub fn pass_turn(&mut self) {
        self.clock = (self.clock + 1) % ROUND_EVERY;
        self.debt -= BUDGET;
        if self.phase == Phase::Rest && self.clock.is_multiple_of(CHECK_EVERY) {
            self.phase = Phase::Check;
        }
    }

    /// Ends a turn. A trial or check ends with a turn that could not be timed.
    pub fn finish_turn(&mut self, cost: Option<Cost>) {
        let is_timed = self.is_timed();
        self.pass_turn();
        if !is_timed {
            return;
        }
        self.turns += 1;
        let Some(cost) = cost else { return self.conclude(Cost::UNKNOWN) };
        let is_trial = matches!(self.phase, Phase::Trial { .. });
        if is_trial {
            // An interrupt is not the trial's doing.
            self.debt += (cost.own / self.cost.own - 1.0).clamp(0.0, 4.0 * HOPELESS);
        }
        let earlier = std::mem::replace(&mut self.latest, cost);
        let (lower, higher) = (cost.own.min(earlier.own), cost.own.max(earlier.own));
        if self.turns == TURNS {
            // A turn that took much longer than the other was interrupted.
            let own = lower.midpoint(higher.min(HOPELESS * lower));
            self.conclude(Cost { own, period: cost.period.midpoint(earlier.period) });
        } else if is_trial && self.turns == TURNS / 2 && lower > HOPELESS * self.cost.own {
            self.conclude(Cost::UNKNOWN);
        }
    }

    fn conclude(&mut self, cost: Cost) {
        self.phase = match self.phase {
            Phase::Trial { axis, option } if cost.beats(self.cost) => {
                Phase::Rematch { axis, option, challenge: cost }
            }
            Phase::Trial { .. } => self.next_trial(),
            Phase::Rematch { axis, option, challenge } => {
                self.cost =
                    Cost { own: self.cost.own.min(cost.own), period: self.cost.period.min(cost.period) };
                if challenge.beats(self.cost) {
                    if challenge.own * DRIFT < self.cost.own {
                        for other in (0..AXES).filter(|&other| other != axis) {
                            self.overdue[other] = self.options[other] & !self.untried[other];
                        }
                    }
                    (self.best[axis], self.cost) = (option, challenge);
                }
                self.next_trial()
            }
            _ => {
                if let Some(options) = cost.own.is_normal().then(|| self.review(cost)).flatten() {
                    self.untried = std::array::from_fn(|axis| options[axis] & !(1 << self.best[axis]));
                    // Even a round that loses nothing is not worth repeating at once.
                    (self.overdue, self.cost, self.debt) = ([0; AXES], cost, self.debt.max(0.0) + 4.0);
                }
                self.next_trial()
            }
        };
        self.turns = 0;
    }

    /// Takes in the `cost` that a check has found, and gives the options for a round if one is due.
    fn review(&mut self, cost: Cost) -> Option<[u8; AXES]> {
        let differ = |now: f32, then: f32| now > then * DRIFT || then > now * DRIFT;
        let has_drifted =
            differ(cost.own, self.cost.own) || cost.is_tight() && differ(cost.period, self.cost.period);
        let round = if has_drifted && self.has_drifted {
            (self.debt <= OVERDRAFT).then_some(self.options)
        } else if self.overdue != [0; AXES] && self.debt <= OVERDRAFT / 2.0 {
            Some(self.overdue)
        } else {
            (self.debt <= 0.0 && (self.clock < CHECK_EVERY || self.cost.own == 0.0)).then_some(self.options)
        };
        self.has_drifted = has_drifted && round.is_none();
        round
    }

    /// The next trial of the present round, or else the rest.
    fn next_trial(&mut self) -> Phase {
        let Some(axis) = self.untried.iter().position(|&options| options != 0) else { return Phase::Rest };
        let option = self.untried[axis].trailing_zeros() as u8;
        self.untried[axis] &= !(1 << option);
        Phase::Trial { axis, option }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Costs = [[f32; 3]; 6];

    const NEAR: Costs =
        [[1.3, 1.2, 1.4], [1.2, 1.0, 1.3], [1.5, 1.4, 1.6], [1.5, 1.4, 1.6], [5.0; 3], [1.4; 3]];
    const FAR: Costs = [[3.0; 3], [3.1; 3], [4.0; 3], [4.0; 3], [9.0; 3], [2.0, 2.3, 2.5]];

    fn chooser() -> Chooser<2> {
        Chooser::new([0b11_1111, 0b111], [0, 0])
    }

    /// Runs so many turns with `noise` as a factor on what is measured, and returns their true mean cost.
    fn run(chooser: &mut Chooser<2>, costs: &Costs, turns: usize, mut noise: impl FnMut() -> f32) -> f32 {
        let turn = |_| {
            let [first, second] = chooser.way().map(usize::from);
            chooser.finish_turn(chooser.is_timed().then(|| Cost::only(costs[first][second] * noise())));
            f64::from(costs[first][second])
        };
        ((0..turns).map(turn).sum::<f64>() / turns as f64) as f32
    }

    #[test]
    fn it_settles_within_four_dozen_turns_and_then_costs_under_two_percent() {
        for (costs, best, least) in [(NEAR, [1, 1], 1.0), (FAR, [5, 0], 2.0)] {
            let mut chooser = chooser();
            run(&mut chooser, &costs, 47, || 1.0);
            assert_eq!((chooser.best(), chooser.is_timed()), (best, false));
            assert!(run(&mut chooser, &costs, 20_000, || 1.0) < least * 1.02);
        }
    }

    #[test]
    fn new_options_get_a_round_of_their_own() {
        let mut chooser = Chooser::new([0b1, 0b111], [0, 1]);
        run(&mut chooser, &NEAR, 24, || 1.0);
        chooser.allow([0b1101, 0b111]);
        let mut ways = Vec::new();
        for _ in 0..200 {
            ways.push(chooser.way());
            run(&mut chooser, &NEAR, 1, || 1.0);
        }
        ways.dedup();
        assert_eq!(ways, [[0, 1], [2, 1], [3, 1], [0, 1]]);
    }

    #[test]
    fn it_follows_ranks_that_move() {
        let mut chooser = chooser();
        for (costs, best) in [(NEAR, [1, 1]), (FAR, [5, 0])].repeat(3) {
            run(&mut chooser, &costs, 250, || 1.0);
            assert_eq!(chooser.best(), best);
            run(&mut chooser, &costs, 10_000, || 1.0);
        }
    }

    #[test]
    fn it_finds_a_way_that_has_become_cheap_while_the_best_stayed_as_it_was() {
        let (mut chooser, mut costs) = (chooser(), NEAR);
        run(&mut chooser, &costs, 1000, || 1.0);
        costs[4] = [0.5; 3];
        run(&mut chooser, &costs, 10_000, || 1.0);
        assert_eq!(chooser.best()[0], 4);
    }

    #[test]
    fn a_best_way_that_was_timed_at_a_bad_moment_keeps_its_place() {
        let (mut chooser, mut turn) = (Chooser::new([0b11_1111, 0b111], [1, 1]), 0);
        run(&mut chooser, &NEAR, 48, || {
            turn += 1;
            if turn <= TURNS { 1.5 } else { 1.0 }
        });
        assert_eq!(chooser.best(), [1, 1]);
    }

    #[test]
    fn what_a_way_costs_afterwards_counts_only_in_a_tight_loop() {
        // The own cost of each way, and what it adds to the rest of the loop.
        let ways = [(1.0, 0.5), (0.7, 1.5), (1.1, 0.0)];
        for (rest, best) in [(2.0, 2), (12.0, 1)] {
            let mut chooser = Chooser::new([0b111], [0]);
            for _ in 0..48 {
                let (own, after) = ways[usize::from(chooser.way()[0])];
                chooser.finish_turn(Some(Cost { own, period: own + after + rest }));
            }
            assert_eq!(chooser.best(), [best]);
        }
    }

    #[test]
    fn two_choosers_find_a_way_that_pays_only_if_both_take_it() {
        let mut pair = [0, 1].map(|guess| Chooser::new([0b11, 0b111], [0, guess]));
        for (together, best) in [(1.2, 0), (0.7, 1)] {
            for _ in 0..3 * ROUND_EVERY {
                let shared = [1.0, 1.3, together][usize::from(pair[0].way()[0] + pair[1].way()[0])];
                for chooser in &mut pair {
                    chooser.finish_turn(Some(Cost::only(
                        shared * [1.2, 1.0, 1.1][usize::from(chooser.way()[1])],
                    )));
                }
            }
            assert_eq!(pair.each_ref().map(Chooser::best), [[best, 1]; 2]);
        }
    }

    #[test]
    fn jitter_and_interrupts_cost_little() {
        let mut state = 1u32;
        let noise = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            if state >> 26 == 0 { 50.0 } else { 1.0 + (state >> 16 & 0xff) as f32 / 2560.0 }
        };
        assert!(run(&mut chooser(), &NEAR, 200_000, noise) < 1.03);
    }

    #[test]
    fn it_keeps_to_what_is_allowed_and_to_its_guess_while_nothing_can_be_timed() {
        let mut chooser = Chooser::new([0b100, 0b011], [0, 1]);
        for _ in 0..1000 {
            assert_eq!(chooser.way(), [2, 1]);
            chooser.finish_turn(None);
        }
    }
}
