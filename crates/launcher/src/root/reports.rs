//! What ranks have to tell the user, gathered for a moment so that ranks that say the same share one report.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use dunlin_report::name_ranks;

const GATHERING: Duration = Duration::from_millis(500);
/// The most different reports that are printed at a time.
const MOST_SHOWN: usize = 32;

#[derive(Default)]
pub(super) struct Reports {
    /// For each text, its place in the order of arrival, and the ranks that gave it.
    texts: HashMap<String, (usize, BTreeSet<u32>)>,
    pub deadline: Option<Instant>,
}

impl Reports {
    pub(super) fn add(&mut self, rank: u32, text: String) {
        let place = self.texts.len();
        self.texts.entry(text).or_insert((place, BTreeSet::new())).1.insert(rank);
        self.deadline.get_or_insert_with(|| Instant::now() + GATHERING);
    }

    /// The messages to print for all that has been gathered.
    pub(super) fn take(&mut self) -> Vec<String> {
        let mut texts: Vec<_> = std::mem::take(self).texts.into_iter().collect();
        texts.sort_by_key(|(_, (place, _))| *place);
        let hidden = texts.split_off(texts.len().min(MOST_SHOWN)).len();
        let shown = texts.iter().map(|(text, (_, ranks))| {
            format!("{}: {text}", name_ranks(&ranks.iter().copied().collect::<Vec<_>>()))
        });
        shown.chain((hidden > 0).then(|| format!("{hidden} more reports are not shown"))).collect()
    }
}
