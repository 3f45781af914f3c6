//! The whole job's profile. Its fields are those of the JSON file.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::Serialize;

use crate::phases::{self, Communicator, Member};
use crate::record::{Copying, Record};

/// The equal parts of the run that a rank's timeline has.
pub(crate) const TIMELINE_STEPS: usize = 128;

#[derive(Serialize)]
pub struct Report {
    pub(crate) command: String,
    /// The longest that any rank ran.
    pub(crate) seconds: f64,
    pub(crate) ranks: Vec<Rank>,
    /// The slowest first.
    pub(crate) calls: Vec<Call>,
    /// The slowest first.
    pub(crate) call_sites: Vec<CallSite>,
    /// The slowest first.
    pub(crate) communicators: Vec<Collectives>,
    pub(crate) pairs: Vec<Pair>,
    pub(crate) sizes: Vec<Sizes>,
    pub(crate) copies: Vec<Copying>,
}

#[derive(Serialize)]
pub(crate) struct Rank {
    pub rank: u32,
    pub host: String,
    pub seconds: f64,
    pub seconds_in_calls: f64,
    /// Seconds by call.
    pub calls: BTreeMap<String, f64>,
    /// The time that it waited for other ranks, and that they waited for it.
    pub waited: f64,
    pub awaited: f64,
    /// The percentage of each step of the run that it spent in calls.
    pub timeline: Vec<u8>,
}

#[derive(Default, Serialize)]
pub(crate) struct Call {
    pub name: String,
    pub count: u64,
    pub bytes: u64,
    pub seconds: f64,
    pub most_seconds: f64,
    pub most_rank: u32,
}

#[derive(Serialize)]
pub(crate) struct CallSite {
    pub name: String,
    pub site: String,
    pub seconds: f64,
}

#[derive(Serialize)]
pub(crate) struct Collectives {
    pub name: String,
    pub ranks: usize,
    pub count: u64,
    pub seconds: f64,
}

/// What `from` sent to `to`, and how long it waited for it.
#[derive(Default, Serialize)]
pub(crate) struct Pair {
    pub from: u32,
    pub to: u32,
    pub messages: u64,
    pub bytes: u64,
    pub waited: f64,
}

#[derive(Serialize)]
pub(crate) struct Sizes {
    pub least: u64,
    pub most: u64,
    pub messages: u64,
}

impl Report {
    /// `records` holds each rank's, in order.
    pub fn new(command: String, records: &[Record]) -> Self {
        let (communicators, pairs) = communicators_and_pairs(records);
        let seconds = records.iter().map(|record| record.seconds).fold(0.0, f64::max);
        let dates = records.iter().filter(|record| record.seconds > 0.0).map(|record| record.began);
        let began = dates.fold(f64::MAX, f64::min);
        let mut ranks: Vec<_> =
            (0..).zip(records).map(|(rank, record)| Rank::new(rank, record, began, seconds)).collect();
        for pair in pairs.iter().filter(|pair| pair.from != pair.to) {
            ranks[pair.from as usize].waited += pair.waited;
            ranks[pair.to as usize].awaited += pair.waited;
        }
        Self {
            command,
            seconds,
            ranks,
            calls: calls(records),
            call_sites: call_sites(records),
            communicators,
            pairs,
            sizes: sizes(records),
            copies: records.iter().flat_map(|record| record.copies.clone()).collect(),
        }
    }

    /// Writes `stem` with `.json` and with `.html` added, and returns the text for the user. That says so if a file
    /// could not be written.
    pub fn publish(&self, stem: &Path) -> String {
        let mut text = self.to_string();
        let json = serde_json::to_string(self).expect("a report has only plain values");
        for (extension, contents) in [("html", crate::html::page(self)), ("json", json)] {
            let path = stem.with_added_extension(extension);
            text += &match write(&path, &contents) {
                Ok(()) => format!("Wrote {}\n", path.display()),
                Err(error) => format!("Cannot write {}: {error}\n", path.display()),
            };
        }
        text
    }
}

impl Rank {
    /// Several threads may be in calls at once, which then leaves none.
    pub fn own_seconds(&self) -> f64 {
        (self.seconds - self.seconds_in_calls).max(0.0)
    }

    /// The job's `run` has lasted so many seconds from the date when it `began`.
    fn new(rank: u32, record: &Record, began: f64, run: f64) -> Self {
        let edge =
            |step: usize| (began - record.began + run * step as f64 / TIMELINE_STEPS as f64) / record.tick;
        let percent = |step| (100.0 * record.activity.share(edge(step), edge(step + 1))).round() as u8;
        let timeline = (0..TIMELINE_STEPS).map(percent).collect();
        let calls: BTreeMap<_, _> = record
            .calls
            .iter()
            .map(|(name, totals)| (name.clone(), totals.ticks as f64 * record.tick))
            .collect();
        let (host, seconds, seconds_in_calls) = (record.host.clone(), record.seconds, calls.values().sum());
        Self { rank, host, seconds, seconds_in_calls, calls, waited: 0.0, awaited: 0.0, timeline }
    }
}

fn write(path: &Path, contents: &str) -> io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    std::fs::write(path, contents)
}

fn calls(records: &[Record]) -> Vec<Call> {
    let mut calls = BTreeMap::<&str, Call>::new();
    for (rank, record) in (0..).zip(records) {
        for (name, totals) in &record.calls {
            let call = calls.entry(name).or_insert_with(|| Call { name: name.clone(), ..Call::default() });
            let seconds = totals.ticks as f64 * record.tick;
            call.count += totals.count;
            call.bytes += totals.bytes;
            call.seconds += seconds;
            if seconds > call.most_seconds {
                (call.most_seconds, call.most_rank) = (seconds, rank);
            }
        }
    }
    let mut calls: Vec<_> = calls.into_values().collect();
    calls.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    calls
}

fn call_sites(records: &[Record]) -> Vec<CallSite> {
    let mut sums = BTreeMap::<_, f64>::new();
    for record in records {
        for (name, site, ticks) in &record.call_sites {
            *sums.entry((name, site)).or_default() += *ticks as f64 * record.tick;
        }
    }
    let mut sites: Vec<_> = sums
        .into_iter()
        .map(|((name, site), seconds)| CallSite { name: name.clone(), site: site.clone(), seconds })
        .collect();
    sites.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    sites
}

fn communicators_and_pairs(records: &[Record]) -> (Vec<Collectives>, Vec<Pair>) {
    let mut pairs = BTreeMap::<(u32, u32), Pair>::new();
    let mut members = BTreeMap::<u64, (&Communicator, Vec<Member>)>::new();
    for (rank, record) in (0..).zip(records) {
        for &(to, totals) in &record.peers {
            let waited = totals.ticks as f64 * record.tick;
            pairs.insert(
                (rank, to),
                Pair { from: rank, to, messages: totals.count, bytes: totals.bytes, waited },
            );
        }
        for (about, phases) in &record.communicators {
            members.entry(about.id).or_insert((about, Vec::new())).1.push(Member {
                rank,
                tick: record.tick,
                began: record.began - records[0].began,
                phases,
            });
        }
    }
    let mut communicators = Vec::new();
    for (about, members) in members.values() {
        phases::blame(members, |from, to, seconds| {
            pairs.entry((from, to)).or_insert(Pair { from, to, ..Pair::default() }).waited += seconds;
        });
        let seconds = members.iter().map(|member| member.phases.inside() as f64 * member.tick).sum();
        communicators.push(Collectives {
            name: about.name.clone(),
            ranks: about.ranks,
            count: members[0].phases.calls,
            seconds,
        });
    }
    communicators.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    (communicators, pairs.into_values().collect())
}

fn sizes(records: &[Record]) -> Vec<Sizes> {
    let class = |bits: u32| Sizes {
        least: (1u128 << bits >> 1) as u64,
        most: ((1u128 << bits) - 1) as u64,
        messages: records.iter().filter_map(|record| record.sizes.get(bits as usize)).sum(),
    };
    (0..=u64::BITS).map(class).filter(|class| class.messages > 0).collect()
}
