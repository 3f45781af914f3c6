//! What the text and the page both say.

use std::collections::BTreeMap;

use crate::record::Copying;
use crate::report::{Call, CallSite, Pair, Rank, Report, Sizes};
use crate::text::{bytes, count, percent, seconds};

/// A rank is pointed out if its own code took longer than the mean by this part of the run.
const IMBALANCE: f64 = 0.1;

pub(crate) struct Table {
    pub title: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Row>,
}

pub(crate) struct Row {
    pub cells: Vec<String>,
    /// What the row is judged by, for a bar.
    pub weight: f64,
}

impl Report {
    pub(crate) fn ranks_noun(&self) -> &'static str {
        if self.ranks.len() == 1 { "rank" } else { "ranks" }
    }

    pub(crate) fn share_in_calls(&self) -> String {
        self.share(self.ranks.iter().map(|rank| rank.seconds_in_calls).sum())
    }

    /// `seconds` as a part of all the ranks' time.
    pub(crate) fn share(&self, seconds: f64) -> String {
        percent(seconds, self.ranks.iter().map(|rank| rank.seconds).sum())
    }

    /// Names the rank that holds the job up, if one does.
    pub(crate) fn finding(&self) -> Option<String> {
        let mean = self.ranks.iter().map(Rank::own_seconds).sum::<f64>() / self.ranks.len() as f64;
        let busiest = self.ranks.iter().max_by(|a, b| a.own_seconds().total_cmp(&b.own_seconds()))?;
        let (rank, own, awaited) = (busiest.rank, busiest.own_seconds(), busiest.awaited);
        ((own - mean).min(awaited) > IMBALANCE * self.seconds).then(|| {
            let [own, mean] = [own, mean].map(seconds);
            format!("Rank {rank} holds the job up: it spent {own} in its own code, and the mean is {mean}.")
        })
    }

    /// Every table that has rows, each cut to the `most` that matter.
    pub(crate) fn tables(&self, most: usize) -> impl Iterator<Item = Table> {
        let table = |title, columns, rows| Table { title, columns, rows };
        [
            table(
                "Time by call, over all ranks",
                &["call", "count", "time", "of the run", "most", "sent"],
                self.calls.iter().take(most).map(|call| self.call_row(call)).collect(),
            ),
            table(
                "Time by call site, over all ranks",
                &["call", "called from", "time", "of the run"],
                self.call_sites.iter().take(most).map(|site| self.call_site_row(site)).collect(),
            ),
            table(
                if self.ranks.len() > most { "Time by rank: the least and the most" } else { "Time by rank" },
                &["rank", "host", "in calls", "of its run", "waited", "was awaited"],
                self.rank_rows(most),
            ),
            table("Who waited for whom", &["rank", "waited for", "time", "of its run"], self.wait_rows(most)),
            table(
                "Blocking collectives",
                &["communicator", "ranks", "count", "time"],
                self.collective_rows(most),
            ),
            table("Message sizes", &["size", "messages"], self.sizes.iter().map(size_row).collect()),
            table(
                "How long messages are copied within a node",
                &["size up to", "copies", "write", "read", "piece", "pairs of ranks"],
                self.copy_rows(most),
            ),
        ]
        .into_iter()
        .filter(|table| !table.rows.is_empty())
    }

    fn call_row(&self, call: &Call) -> Row {
        let most = format!("{} on rank {}", seconds(call.most_seconds), call.most_rank);
        let (time, share) = (seconds(call.seconds), self.share(call.seconds));
        Row {
            cells: vec![call.name.clone(), count(call.count), time, share, most, bytes(call.bytes)],
            weight: call.seconds,
        }
    }

    fn call_site_row(&self, CallSite { name, site, seconds: time }: &CallSite) -> Row {
        Row { cells: vec![name.clone(), site.clone(), seconds(*time), self.share(*time)], weight: *time }
    }

    /// In a large job, the ranks that spent the least time in calls and those that spent the most.
    fn rank_rows(&self, most: usize) -> Vec<Row> {
        let mut ranks: Vec<&Rank> = self.ranks.iter().collect();
        if ranks.len() > most {
            ranks.sort_by(|a, b| a.seconds_in_calls.total_cmp(&b.seconds_in_calls));
            ranks.drain(most / 2..ranks.len() - most / 2);
        }
        let row = |rank: &Rank| {
            let [inside, waited, awaited] = [rank.seconds_in_calls, rank.waited, rank.awaited].map(seconds);
            let part = percent(rank.seconds_in_calls, rank.seconds);
            let cells = vec![rank.rank.to_string(), rank.host.clone(), inside, part, waited, awaited];
            Row { cells, weight: rank.seconds_in_calls }
        };
        ranks.into_iter().map(row).collect()
    }

    fn wait_rows(&self, most: usize) -> Vec<Row> {
        let mut pairs: Vec<&Pair> =
            self.pairs.iter().filter(|pair| pair.from != pair.to && pair.waited > 0.0).collect();
        pairs.sort_by(|a, b| b.waited.total_cmp(&a.waited));
        let row = |pair: &Pair| {
            let part = percent(pair.waited, self.ranks[pair.from as usize].seconds);
            let cells = vec![pair.from.to_string(), pair.to.to_string(), seconds(pair.waited), part];
            Row { cells, weight: pair.waited }
        };
        pairs.into_iter().take(most).map(row).collect()
    }

    /// The pairs that chose alike share a row. The longest messages come first.
    fn copy_rows(&self, most: usize) -> Vec<Row> {
        let mut ways = BTreeMap::<_, u64>::new();
        for Copying { most, gaps, copies, write, read, piece, .. } in &self.copies {
            *ways.entry((*most, *gaps, [copies, write, read, piece].map(String::clone))).or_default() += 1;
        }
        let row = |((longest, has_gaps, way), pairs): ((u64, bool, [String; 4]), u64)| {
            let size = bytes(longest) + if has_gaps { ", with gaps" } else { "" };
            Row { cells: [size].into_iter().chain(way).chain([count(pairs)]).collect(), weight: pairs as f64 }
        };
        ways.into_iter().rev().take(most).map(row).collect()
    }

    /// Communicators of one name and size, such as the rows of a grid, share a row.
    fn collective_rows(&self, most: usize) -> Vec<Row> {
        let mut kinds = BTreeMap::<_, (u64, u64, f64)>::new();
        for comm in &self.communicators {
            let (alike, calls, time) = kinds.entry((&comm.name, comm.ranks)).or_default();
            (*alike, *calls, *time) = (*alike + 1, *calls + comm.count, *time + comm.seconds);
        }
        let row = |((name, ranks), (alike, calls, time)): ((&String, usize), _)| {
            let name = if alike == 1 { name.clone() } else { format!("{name} ({alike} of them)") };
            Row { cells: vec![name, ranks.to_string(), count(calls), seconds(time)], weight: time }
        };
        let mut rows: Vec<_> = kinds.into_iter().map(row).collect();
        rows.sort_by(|a, b| b.weight.total_cmp(&a.weight));
        rows.truncate(most);
        rows
    }
}

fn size_row(class: &Sizes) -> Row {
    let size = match class.most {
        ..2 => bytes(class.most),
        most => format!("{} to under {}", bytes(class.least), bytes(most.saturating_add(1))),
    };
    Row { cells: vec![size, count(class.messages)], weight: class.messages as f64 }
}
