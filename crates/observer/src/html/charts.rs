//! The page's pictures, as SVG.

use crate::report::{Pair, Report, TIMELINE_STEPS};
use crate::text::{bytes, seconds};

/// The most cells along a heat map, and bars of the chart. Larger jobs are shown in groups of ranks.
const CELLS: usize = 256;
/// Up to so many cells a side, a map shows its figures.
const CELLS_WITH_FIGURES: usize = 8;
/// Beyond so many filled cells, they have no text to show under the pointer.
const CELLS_WITH_TEXT: usize = 16_384;
/// The side of a plot, and the margin that holds its labels, in the SVG's units.
const SIDE: f64 = 400.0;
const MARGIN: f64 = 52.0;
const SHADES: usize = 6;

const TRAFFIC: HeatMap = HeatMap {
    title: "Traffic",
    hint: "Bytes sent point to point or one-sided.",
    axes: ["sender", "receiver"],
    class: "traffic",
    value: |pair| pair.bytes as f64,
    show: |amount| bytes(amount as u64),
    round_up: |amount| round_up(amount, 4.0, &[1.0]),
};

const WAITS: HeatMap = HeatMap {
    title: "Waiting",
    hint: "A strong column is a rank that many others wait for.",
    axes: ["waiting rank", "awaited rank"],
    class: "waits",
    value: |pair| if pair.from == pair.to { 0.0 } else { pair.waited },
    show: seconds,
    round_up: |amount| round_up(amount, 10.0, &[1.0, 3.0]),
};

pub(super) fn all(report: &Report) -> [String; 4] {
    let groups = Groups::of(report.ranks.len(), CELLS);
    [
        time_chart(report, groups),
        timeline(report),
        TRAFFIC.draw(&report.pairs, groups),
        WAITS.draw(&report.pairs, groups),
    ]
}

/// The ranks, in as many groups as a plot can show.
#[derive(Clone, Copy)]
struct Groups {
    ranks: usize,
    each: usize,
    count: usize,
}

impl Groups {
    fn of(ranks: usize, most: usize) -> Self {
        let each = ranks.div_ceil(most);
        Self { ranks, each, count: ranks.div_ceil(each) }
    }

    fn name(self, group: usize) -> String {
        let (first, last) = (group * self.each, ((group + 1) * self.each).min(self.ranks) - 1);
        if first == last { first.to_string() } else { format!("{first}–{last}") }
    }

    /// The place along an axis of `length`, and the rank, of each label.
    fn labels(self, length: f64) -> impl Iterator<Item = (f64, usize)> {
        let groups = (0..self.count).step_by(self.count.div_ceil(8).next_power_of_two());
        groups.map(move |group| ((group as f64 + 0.5) * length / self.count as f64, group * self.each))
    }

    /// The labels and the name of a horizontal axis below a plot of this size.
    fn axis(self, name: &str, [width, height]: [f64; 2]) -> String {
        let mut axis = format!("<text x={} y={}>{name}</text>", width / 2.0, height + 36.0);
        self.labels(width)
            .for_each(|(x, rank)| put!(axis, "<text x={x:.1} y={}>{rank}</text>", height + 16.0));
        axis
    }
}

struct HeatMap {
    title: &'static str,
    hint: &'static str,
    /// The vertical and the horizontal one.
    axes: [&'static str; 2],
    class: &'static str,
    value: fn(&Pair) -> f64,
    show: fn(f64) -> String,
    /// To the bound of a shade. Bounds are three or four times apart.
    round_up: fn(f64) -> f64,
}

impl HeatMap {
    fn draw(&self, pairs: &[Pair], groups: Groups) -> String {
        let (Self { title, hint, axes: [rows, columns], class, show, .. }, n) = (self, groups.count);
        let mut cells = vec![0.0; n * n];
        for pair in pairs {
            cells[pair.from as usize / groups.each * n + pair.to as usize / groups.each] +=
                (self.value)(pair);
        }
        let filled: Vec<_> = cells.into_iter().enumerate().filter(|&(_, amount)| amount > 0.0).collect();
        let Some(most) = filled.iter().map(|&(_, amount)| amount).reduce(f64::max) else {
            return format!("<section><h2>{title}</h2><p class=hint>None.</p></section>");
        };
        let bounds =
            std::iter::successors(Some((self.round_up)(most)), |bound| Some((self.round_up)(bound / 5.0)));
        let bounds: Vec<_> = bounds.take(SHADES).collect();
        let mut out = format!(
            "<section class={class}><h2>{title}</h2><p class=hint>{hint}</p>{}\
             <rect class=ground width={SIDE} height={SIDE} />{}{}",
            svg(title, [SIDE, SIDE]),
            self.cells(&filled, &bounds, groups),
            groups.axis(columns, [SIDE, SIDE]),
        );
        groups
            .labels(SIDE)
            .for_each(|(y, rank)| put!(out, "<text class=left x=-6 y={:.1}>{rank}</text>", y + 4.0));
        put!(
            out,
            "<text transform=rotate(-90) x={} y=-38>{rows}</text></svg><p class=legend>Up to",
            -SIDE / 2.0
        );
        for (shade, &bound) in bounds.iter().enumerate().rev().filter(|&(_, &bound)| show(bound) != show(0.0))
        {
            put!(out, " <span><i class=s{shade}></i>{}</span>", show(bound));
        }
        out + "</p></section>"
    }

    fn cells(&self, filled: &[(usize, f64)], bounds: &[f64], groups: Groups) -> String {
        let (Self { axes: [rows, columns], show, .. }, n) = (self, groups.count);
        let (has_figures, side) = (n <= CELLS_WITH_FIGURES, SIDE / n as f64);
        let class = if has_figures { "spaced" } else { "cells" };
        let (mut out, mut figures) = (format!("<g class={class} transform=scale({side})>"), String::new());
        for &(index, amount) in filled {
            let (row, column) = (index / n, index % n);
            let shade = bounds.iter().rposition(|&bound| amount <= bound).unwrap_or(0);
            put!(out, "<rect class=s{shade} x={column} y={row} width=1 height=1>");
            if filled.len() <= CELLS_WITH_TEXT {
                let [row, column] = [row, column].map(|group| groups.name(group));
                put!(out, "<title>{rows} {row}, {columns} {column}: {}</title>", show(amount));
            }
            out += "</rect>";
            if has_figures {
                let [x, y] = [column, row].map(|place| (place as f64 + 0.5) * side);
                put!(figures, "<text class=on{shade} x={x:.1} y={:.1}>{}</text>", y + 4.0, show(amount));
            }
        }
        out + "</g><g class=amounts>" + &figures + "</g>"
    }
}

/// A stacked bar for each group of ranks.
fn time_chart(report: &Report, groups: Groups) -> String {
    const TITLE: &str = "Where each rank's time went";
    const HINT: &str = "In a balanced job, the ranks' own code stands level.";
    const PARTS: [(&str, &str); 3] = [
        ("own", "in the program's own code"),
        ("waiting", "waiting for another rank"),
        ("calls", "otherwise in calls"),
    ];
    let size @ [width, height] = [2.3 * SIDE, 0.45 * SIDE];
    let gap = round_up(report.seconds.max(1e-6) / 5.0, 10.0, &[1.0, 2.0, 5.0]);
    let lines = (report.seconds / gap).ceil().max(1.0);
    let (step, scale) = (width / groups.count as f64, height / (lines * gap));
    let mut out = format!("<section class=wide><h2>{TITLE}</h2><p class=hint>{HINT}</p>{}", svg(TITLE, size));
    for time in (0..=lines as u32).map(|line| f64::from(line) * gap) {
        let y = height - time * scale;
        put!(
            out,
            "<path d='M0 {y:.1}h{width}' /><text class=left x=-6 y={:.1}>{}</text>",
            y + 4.0,
            seconds(time)
        );
    }
    // Gaps between thin bars would only shimmer.
    let bar = if step < 8.0 { step } else { (0.75 * step).min(120.0) };
    out += "<g class=cells>";
    for (group, ranks) in report.ranks.chunks(groups.each).enumerate() {
        let mut parts = [0.0; PARTS.len()];
        for rank in ranks {
            let inside = rank.seconds - rank.own_seconds();
            let waited = rank.waited.min(inside);
            let own = [rank.own_seconds(), waited, inside - waited];
            parts.iter_mut().zip(own).for_each(|(mean, part)| *mean += part / ranks.len() as f64);
        }
        let (x, mut y) = ((group as f64 + 0.5) * step - bar / 2.0, height);
        for ((class, meaning), part) in PARTS.into_iter().zip(parts) {
            y -= part * scale;
            put!(out, "<rect class={class} x={x:.2} y={y:.2} width={bar:.2} height={:.2}>", part * scale);
            put!(out, "<title>rank {}: {} {meaning}</title></rect>", groups.name(group), seconds(part));
        }
    }
    put!(out, "</g>{}</svg><p class=legend>", groups.axis("rank", size));
    PARTS.iter().for_each(|(class, meaning)| put!(out, "<span><i class={class}></i>{meaning}</span> "));
    out + "</p></section>"
}

/// A row for each group of ranks, shaded by the share of each step of the run that they spent in calls.
fn timeline(report: &Report) -> String {
    const TITLE: &str = "Timeline";
    const HINT: &str = "A pale stretch amid strong ones is a rank that keeps the others waiting.";
    const ROWS: usize = 32;
    let groups = Groups::of(report.ranks.len(), ROWS);
    let size @ [width, height] = [2.3 * SIDE, (20.0 * groups.count as f64).clamp(40.0, 0.6 * SIDE)];
    let (step, row) = (width / TIMELINE_STEPS as f64, height / groups.count as f64);
    let mut out = format!(
        "<section class='wide traffic'><h2>{TITLE}</h2><p class=hint>{HINT}</p>{}\
         <rect class=ground width={width} height={height} /><g class=cells transform='scale({step} {row})'>",
        svg(TITLE, size)
    );
    for (group, ranks) in report.ranks.chunks(groups.each).enumerate() {
        let sum = |step: usize| ranks.iter().map(|rank| usize::from(rank.timeline[step])).sum::<usize>();
        let levels: Vec<_> =
            (0..TIMELINE_STEPS).map(|step| (sum(step) * SHADES).div_ceil(100 * ranks.len())).collect();
        let mut x = 0;
        for run in levels.chunk_by(|a, b| a == b) {
            if run[0] > 0 {
                put!(
                    out,
                    "<rect class=s{} x={x} y={group} width={} height=.9 />",
                    SHADES - run[0],
                    run.len()
                );
            }
            x += run.len();
        }
    }
    out += "</g>";
    groups
        .labels(height)
        .for_each(|(y, rank)| put!(out, "<text class=left x=-6 y={:.1}>{rank}</text>", y + 3.0));
    let gap = round_up(report.seconds.max(1e-6) / 8.0, 10.0, &[1.0, 2.0, 5.0]);
    for time in (0..8).map(|mark| f64::from(mark) * gap).filter(|time| *time < 0.97 * report.seconds) {
        put!(
            out,
            "<text x={:.1} y={}>{}</text>",
            width * time / report.seconds,
            height + 16.0,
            seconds(time)
        );
    }
    put!(
        out,
        "<text transform=rotate(-90) x={} y=-38>rank</text></svg><p class=legend>In calls for up to",
        -height / 2.0
    );
    (1..=SHADES).for_each(|level| {
        put!(out, " <span><i class=s{}></i>{}%</span>", SHADES - level, 100 * level / SHADES)
    });
    out + "</p></section>"
}

/// The least number from `amount` on that is one of `digits` times a power of `base`. It takes no logarithm, for which
/// every rank would have to load the C library for mathematics.
fn round_up(amount: f64, base: f64, digits: &[f64]) -> f64 {
    let mut candidates =
        (-40..40).flat_map(|exponent| digits.iter().map(move |digit| digit * base.powi(exponent)));
    candidates.find(|&candidate| candidate >= amount).unwrap_or(amount)
}

fn svg(label: &str, [width, height]: [f64; 2]) -> String {
    let [width, height] = [width + MARGIN + 10.0, height + MARGIN];
    format!("<svg role=img aria-label=\"{label}\" viewBox='-{MARGIN} -10 {width} {height}'>")
}
