//! The report as one page, which needs no script and fetches nothing.

/// `write!` to a string, which cannot fail.
macro_rules! put {
    ($out:expr, $($text:tt)+) => {{
        let _ = std::fmt::Write::write_fmt(&mut $out, format_args!($($text)+));
    }};
}

mod charts;

use crate::report::Report;
use crate::tables::Table;
use crate::text::{bytes, count, seconds};

/// The most rows of a table.
const ROWS: usize = 12;

pub(crate) fn page(report: &Report) -> String {
    let command = escape(&report.command);
    let mut page = format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8>\
         <meta name=viewport content='width=device-width, initial-scale=1'>\
         <title>Profile of {command}</title><style>{}</style>\
         <header><h1>Profile of <code>{command}</code></h1></header>{}<main>",
        include_str!("page.css"),
        summary(report),
    );
    page.extend(charts::all(report));
    page += "</main><div class=tables>";
    page.extend(report.tables(ROWS).map(|table| tabulate(&table)));
    page + "</div></html>\n"
}

fn summary(report: &Report) -> String {
    let waited = report.ranks.iter().map(|rank| rank.waited).sum();
    let figures = [
        (count(report.ranks.len() as u64), report.ranks_noun()),
        (seconds(report.seconds), "from start to end"),
        (report.share_in_calls(), "in the library's calls"),
        (report.share(waited), "waiting for other ranks"),
        (count(report.sizes.iter().map(|class| class.messages).sum()), "messages"),
        (bytes(report.calls.iter().map(|call| call.bytes).sum()), "sent, with collectives"),
    ];
    let mut out = String::from("<ul class=figures>");
    figures.iter().for_each(|(figure, meaning)| put!(out, "<li><b>{figure}</b>{meaning}"));
    out += "</ul>";
    report.finding().iter().for_each(|finding| put!(out, "<p class=finding>{finding}</p>"));
    out
}

fn tabulate(table: &Table) -> String {
    let mut out = format!("<section><h2>{}</h2><table><tr>", table.title);
    table.columns.iter().for_each(|name| put!(out, "<th>{name}"));
    let most = table.rows.iter().map(|row| row.weight).fold(f64::MIN_POSITIVE, f64::max);
    for row in &table.rows {
        put!(out, "<tr style=--bar:{:.1}%>", 100.0 * row.weight / most);
        row.cells.iter().for_each(|cell| put!(out, "<td>{}", escape(cell)));
    }
    out + "</table></section>"
}

/// Text of the user's, to stand between tags.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Record;
    use crate::record::Totals;

    #[test]
    fn a_job_of_any_size_makes_a_page_of_bounded_size() {
        let ring = |rank: u32| {
            let peers = vec![((rank + 1) % 10_001, Totals { count: 1, bytes: 8, ticks: 1 })];
            Record { seconds: 2.0, tick: 1.0, peers, ..Record::default() }
        };
        let page = page(&Report::new("ring".into(), &(0..10_001).map(ring).collect::<Vec<_>>()));
        assert!(page.contains("sender 10000, receiver 0–39: 8 B"));
        assert!(page.len() < 300_000, "{}", page.len());
    }
}
