//! The report as text.

use std::fmt;

use crate::report::Report;
use crate::tables::Table;

/// The most rows that a table has as text.
const ROWS: usize = 10;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ranks, time, part) = (self.ranks.len(), seconds(self.seconds), self.share_in_calls());
        writeln!(f, "dunlin: profile of {}", printable(&self.command))?;
        writeln!(f, "{ranks} {}, {time}, {part} of it in the library's calls", self.ranks_noun())?;
        self.finding().iter().try_for_each(|finding| writeln!(f, "{finding}"))?;
        self.tables(ROWS).try_for_each(|table| write!(f, "\n{table}"))?;
        writeln!(f)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<Vec<String>> = vec![self.columns.iter().map(|&name| name.into()).collect()];
        lines.extend(self.rows.iter().map(|row| row.cells.iter().map(|cell| printable(cell)).collect()));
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

pub(crate) fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

pub(crate) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

pub(crate) fn seconds(seconds: f64) -> String {
    match seconds {
        0.9995.. => format!("{} s", short(seconds)),
        0.9995e-3.. => format!("{} ms", short(seconds * 1e3)),
        1e-9.. => format!("{} us", short(seconds * 1e6)),
        _ => "0".into(),
    }
}

pub(crate) fn bytes(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    format!("{} {unit}", short(bytes as f64 / 1024f64.powi(power as i32)))
}

/// About three digits, with no zeros at the end of the fraction.
fn short(amount: f64) -> f64 {
    let scale = match amount {
        100.0.. => 1.0,
        10.0.. => 10.0,
        _ => 100.0,
    };
    (amount * scale).round() / scale
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short() {
        assert_eq!(
            [0.0, 3.1432e-5, 0.25, 0.99999, 4321.6].map(seconds),
            ["0", "31.4 us", "250 ms", "1 s", "4322 s"]
        );
        assert_eq!([0, 1023, 1536, u64::MAX].map(bytes), ["0 B", "1023 B", "1.5 KiB", "16 EiB"]);
        assert_eq!([999, 1_002_030].map(count), ["999", "1,002,030"]);
    }
}
