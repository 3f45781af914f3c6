//! The report as text, and the tables that the page shares with it.

use std::fmt;

use crate::report::{Pair, Rank, Report};

/// The most rows that a table has as text.
const ROWS: usize = 10;

pub(crate) struct Table {
    pub title: &'static str,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

impl Report {
    pub(crate) fn summary(&self) -> String {
        let inside = self.ranks.iter().map(|rank| rank.seconds_in_calls).sum();
        let (ranks, time, part) = (self.ranks.len(), seconds(self.seconds), self.share(inside));
        format!(
            "{ranks} rank{}, {time}, {part} of it in the library's calls",
            if ranks == 1 { "" } else { "s" }
        )
    }

    /// Every table that has rows, each cut to the `most` that matter.
    pub(crate) fn tables(&self, most: usize) -> impl Iterator<Item = Table> {
        let calls = self.calls.iter().take(most).map(|call| {
            let slowest = format!("{} on rank {}", seconds(call.most_seconds), call.most_rank);
            let (count, time) = (call.count.to_string(), seconds(call.seconds));
            vec![call.name.clone(), count, time, self.share(call.seconds), slowest, bytes(call.bytes)]
        });
        let communicators = self.communicators.iter().take(most).map(|comm| {
            vec![comm.name.clone(), comm.ranks.to_string(), comm.count.to_string(), seconds(comm.seconds)]
        });
        let sizes = self.sizes.iter().map(|class| {
            vec![
                format!("{} to under {}", bytes(class.least), bytes(class.most.saturating_add(1))),
                class.messages.to_string(),
            ]
        });
        let table = |title, columns, rows| Table { title, columns, rows };
        [
            table(
                "Time by call, over all ranks",
                &["call", "count", "time", "of the run", "most", "sent"],
                calls.collect(),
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
                communicators.collect(),
            ),
            table("Message sizes", &["size", "messages"], sizes.collect()),
        ]
        .into_iter()
        .filter(|table| !table.rows.is_empty())
    }

    /// In a large job, the ranks that spent the least time in calls and those that spent the most.
    fn rank_rows(&self, most: usize) -> Vec<Vec<String>> {
        let mut ranks: Vec<&Rank> = self.ranks.iter().collect();
        if ranks.len() > most {
            ranks.sort_by(|a, b| a.seconds_in_calls.total_cmp(&b.seconds_in_calls));
            ranks.drain(most / 2..ranks.len() - most / 2);
        }
        let row = |rank: &Rank| {
            let (inside, part) =
                (seconds(rank.seconds_in_calls), percent(rank.seconds_in_calls, rank.seconds));
            vec![
                rank.rank.to_string(),
                rank.host.clone(),
                inside,
                part,
                seconds(rank.waited),
                seconds(rank.awaited),
            ]
        };
        ranks.into_iter().map(row).collect()
    }

    fn wait_rows(&self, most: usize) -> Vec<Vec<String>> {
        let mut pairs: Vec<&Pair> =
            self.pairs.iter().filter(|pair| pair.from != pair.to && pair.waited > 0.0).collect();
        pairs.sort_by(|a, b| b.waited.total_cmp(&a.waited));
        let row = |pair: &Pair| {
            let part = percent(pair.waited, self.ranks[pair.from as usize].seconds);
            vec![pair.from.to_string(), pair.to.to_string(), seconds(pair.waited), part]
        };
        pairs.into_iter().take(most).map(row).collect()
    }

    /// `seconds` as a part of all the ranks' time.
    fn share(&self, seconds: f64) -> String {
        percent(seconds, self.ranks.iter().map(|rank| rank.seconds).sum())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "dunlin: profile of {}\n{}\n", printable(&self.command), self.summary())?;
        self.tables(ROWS).try_for_each(|table| writeln!(f, "{table}"))
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<Vec<String>> = vec![self.columns.iter().map(|&name| name.into()).collect()];
        lines.extend(self.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()));
        let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or(0);
        writeln!(f, "{}", self.title)?;
        for line in &lines {
            write!(f, "  {:1$}", line[0], width(0))?;
            (1..line.len()).try_for_each(|column| write!(f, "  {:>1$}", line[column], width(column)))?;
            writeln!(f)?;
        }
        Ok(())
    }
}

/// Text of the user's, with nothing that a terminal would obey.
fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() }).collect()
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

pub(crate) fn seconds(seconds: f64) -> String {
    match seconds {
        1.0.. => format!("{seconds:.2} s"),
        1e-3.. => format!("{:.1} ms", seconds * 1e3),
        _ => format!("{:.0} us", seconds.abs() * 1e6),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let (amount, unit) = (
        bytes as f64 / 1024f64.powi(power as i32),
        ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize],
    );
    format!("{amount:.*} {unit}", usize::from(amount.fract() != 0.0))
}
