//! How much of each stretch of a run a rank has spent in calls, for the page's timeline.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// When the run outgrows so many stretches, they become twice as long.
const STRETCHES: usize = 256;

static OWN: Mutex<(u64, Activity)> = Mutex::new((0, Activity { width: 1 << 10, inside: Vec::new() }));

/// Times are in ticks since the recording began.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Activity {
    width: u64,
    inside: Vec<u64>,
}

pub(crate) fn start(origin: u64) {
    OWN.lock().0 = origin;
}

/// Counts the `ticks` before `now` as spent in a call.
pub(crate) fn add(now: u64, ticks: u64) {
    let (origin, activity) = &mut *OWN.lock();
    activity.add(now.saturating_sub(*origin), ticks);
}

pub(crate) fn so_far() -> Activity {
    OWN.lock().1.clone()
}

impl Activity {
    pub fn add(&mut self, end: u64, ticks: u64) {
        while end / self.width >= STRETCHES as u64 {
            self.inside = self.inside.chunks(2).map(|pair| pair.iter().sum()).collect();
            self.width *= 2;
        }
        let (start, last) = (end.saturating_sub(ticks), (end / self.width) as usize);
        self.inside.resize(self.inside.len().max(last + 1), 0);
        for index in (start / self.width) as usize..=last {
            let from = index as u64 * self.width;
            self.inside[index] += end.min(from + self.width) - start.max(from);
        }
    }

    /// The share of the time from `start` to `end` that was spent in calls.
    pub fn share(&self, start: f64, end: f64) -> f64 {
        if self.inside.is_empty() {
            return 0.0;
        }
        let width = self.width as f64;
        let stretches = (0u32..).zip(&self.inside).skip((start / width) as usize);
        let overlaps = stretches.map_while(|(index, &inside)| {
            let from = f64::from(index) * width;
            (from < end).then(|| (end.min(from + width) - start.max(from)) * inside as f64 / width)
        });
        (overlaps.sum::<f64>() / (end - start)).clamp(0.0, 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_stay_where_they_were_as_the_run_grows() {
        let mut activity = Activity { width: 1, inside: Vec::new() };
        activity.add(1024, 512);
        activity.add(4096, 1024);
        let shares = [0.0, 1024.0, 2048.0, 3072.0].map(|start| activity.share(start, start + 1024.0));
        assert_eq!(shares, [0.5, 0.0, 0.0, 1.0]);
        assert!(activity.inside.len() <= STRETCHES);
    }
}
