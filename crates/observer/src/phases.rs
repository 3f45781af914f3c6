//! Who was late for a communicator's collectives, found without close agreement between the ranks' clocks.
//!
//! Ranks leave one collective at about the same time, so the last to reach the next is the one that was away
//! longest. Each rank records its time away and its time inside. Memory is bounded by merging consecutive
//! collectives into phases, which are the same on every member.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const MOST_PHASES: u64 = 256;
/// Collectives of further groups still count by call, but blame nobody.
const MOST_GROUPS: usize = 1024;

static GROUPS: Mutex<Vec<&'static Group>> = Mutex::new(Vec::new());

/// What the report says of a communicator.
#[derive(Clone, Serialize, Deserialize)]
pub struct Communicator {
    /// The same on every member.
    pub id: u64,
    pub name: String,
    pub ranks: usize,
}

/// Where a communicator keeps the record of its collectives, which outlives it.
#[derive(Default)]
pub struct Ledger(OnceLock<Option<&'static Group>>);

pub(crate) struct Group {
    about: Communicator,
    /// The members keep their collectives in order, so this needs no atomic addition.
    calls: AtomicU64,
    timeline: Mutex<Timeline>,
}

#[derive(Default)]
struct Timeline {
    /// A phase holds `1 << merges` collectives.
    merges: u32,
    /// When each ended, and the ticks inside its collectives.
    phases: Vec<[u64; 2]>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Phases {
    pub calls: u64,
    /// For each phase, the ticks spent outside the communicator's collectives and inside them.
    ticks: Vec<[u64; 2]>,
}

impl Ledger {
    #[inline(always)]
    pub(crate) fn group(&self, describe: &dyn Fn() -> Communicator) -> Option<&'static Group> {
        *self.0.get_or_init(|| {
            let about = describe();
            let mut groups = GROUPS.lock();
            (groups.len() < MOST_GROUPS).then(|| *groups.push_mut(Box::leak(Box::new(Group::new(about)))))
        })
    }
}

impl Group {
    fn new(about: Communicator) -> Self {
        Self { about, calls: AtomicU64::new(0), timeline: Mutex::default() }
    }

    /// Counts a collective, and tells whether it ends a phase, and so must be [added](Self::add) even if untimed.
    #[inline(always)]
    pub fn count(&self) -> bool {
        let number = self.calls.load(Relaxed);
        self.calls.store(number + 1, Relaxed);
        // That is, its trailing ones are at least the `merges`.
        number / MOST_PHASES <= number & !(number + 1)
    }

    /// The collective that was counted last has ended `now`, and stands for so many ticks `inside`.
    pub fn add(&self, now: u64, inside: u64) {
        let (number, mut timeline) = (self.calls.load(Relaxed) - 1, self.timeline.lock());
        let Timeline { merges, phases } = &mut *timeline;
        while number >> *merges >= MOST_PHASES {
            *phases = phases.chunks_exact(2).map(|pair| [pair[1][0], pair[0][1] + pair[1][1]]).collect();
            *merges += 1;
        }
        let index = (number >> *merges) as usize;
        phases.resize(index + 1, [now, 0]);
        phases[index] = [now, phases[index][1] + inside];
    }

    fn phases(&self, mut start: u64) -> Phases {
        let split = |&[end, inside]: &[u64; 2]| {
            [end.saturating_sub(std::mem::replace(&mut start, end)).saturating_sub(inside), inside]
        };
        Phases {
            calls: self.calls.load(Relaxed),
            ticks: self.timeline.lock().phases.iter().map(split).collect(),
        }
    }
}

impl Phases {
    pub fn inside(&self) -> u64 {
        self.ticks.iter().map(|[_, inside]| inside).sum()
    }
}

/// The recording began at `start`.
pub(crate) fn of_all_groups(start: u64) -> Vec<(Communicator, Phases)> {
    let all: Vec<_> = GROUPS.lock().iter().map(|group| (group.about.clone(), group.phases(start))).collect();
    // The library's own collectives, outside any call, leave a group empty.
    all.into_iter().filter(|(_, phases)| phases.calls > 0).collect()
}

/// One member's phases, with its rank in the job and the seconds that its ticks last.
pub(crate) struct Member<'a> {
    pub rank: u32,
    pub tick: f64,
    /// When its time away before the first collective began.
    pub began: f64,
    pub phases: &'a Phases,
}

/// Calls `waited` with a rank, the rank that it waited for, and the seconds.
pub(crate) fn blame(members: &[Member], mut waited: impl FnMut(u32, u32, f64)) {
    let phases = members.iter().map(|member| member.phases.ticks.len()).min().unwrap_or(0);
    for phase in 0..phases {
        let seconds = |member: &Member| {
            let [away, inside] = member.phases.ticks[phase].map(|ticks| ticks as f64 * member.tick);
            [away + if phase == 0 { member.began } else { 0.0 }, inside]
        };
        let Some(last) = members.iter().max_by(|a, b| seconds(a)[0].total_cmp(&seconds(b)[0])) else {
            return;
        };
        for member in members.iter().filter(|member| member.rank != last.rank) {
            let [away, inside] = seconds(member);
            waited(member.rank, last.rank, inside.min(seconds(last)[0] - away));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_late_rank_of_each_part_of_a_long_run_is_blamed() {
        let groups = [0, 1, 2].map(|_| Group::new(Communicator { id: 0, name: String::new(), ranks: 3 }));
        let mut untimed = [0; 3];
        for (call, late) in (1..).zip([1, 2].into_iter().flat_map(|late| [late; 4096])) {
            for (rank, group) in groups.iter().enumerate() {
                untimed[rank] += if rank == late { 1 } else { 8 };
                if group.count() {
                    group.add(11 * call, std::mem::take(&mut untimed[rank]));
                }
            }
        }
        let phases = groups.each_ref().map(|group| group.phases(0));
        assert_eq!(phases[0].ticks.len() as u64, MOST_PHASES);
        assert_eq!(phases[0].inside(), 8 * 8192);
        let members: Vec<_> =
            (0..).zip(&phases).map(|(rank, phases)| Member { rank, tick: 1.0, began: 0.0, phases }).collect();
        let mut waits = [[0.0; 3]; 3];
        blame(&members, |rank, late, seconds| waits[rank as usize][late as usize] += seconds);
        let each = 7.0 * 4096.0;
        assert_eq!(waits, [[0.0, each, each], [0.0, 0.0, each], [0.0, each, 0.0]]);
    }
}
