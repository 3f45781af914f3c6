//! Starting and ending a rank's recording, and what it yields.

use std::sync::OnceLock;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::activity::{self, Activity};
use crate::clock::{self, Origin};
use crate::phases::{self, Communicator, Phases};
use crate::{Observer, call_sites, site, tally};

static ORIGIN: OnceLock<Origin> = OnceLock::new();

/// All that a rank knows of its run. Times are in ticks.
#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// In seconds since 1970.
    pub(crate) began: f64,
    pub(crate) seconds: f64,
    /// The seconds that a tick lasts.
    pub(crate) tick: f64,
    pub(crate) host: String,
    pub(crate) calls: Vec<(String, Totals)>,
    /// The name of a call, the place that makes it, and the time there.
    pub(crate) call_sites: Vec<(String, String, u64)>,
    pub(crate) peers: Vec<(u32, Totals)>,
    /// How many messages had a size of so many bits.
    pub(crate) sizes: Vec<u64>,
    pub(crate) communicators: Vec<(Communicator, Phases)>,
    pub(crate) activity: Activity,
    /// The engine's owner fills it in.
    pub copies: Vec<Copying>,
}

/// The way that was found quickest for the long messages of one class between two ranks of a node. The words are those of
/// the parameters that force it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Copying {
    pub from: u32,
    pub to: u32,
    /// The messages have more than half as many bytes.
    pub most: u64,
    pub gaps: bool,
    pub write: String,
    pub read: String,
    pub copies: String,
    pub piece: String,
}

/// Of a call: how often, the bytes that it sent, and its time. Of a peer: the messages and bytes sent to it, and
/// the time spent waiting for it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub count: u64,
    pub bytes: u64,
    pub ticks: u64,
}

/// Begins the one recording of a process, in a job of so many ranks. Calls cost least on the calling thread.
pub fn start(ranks: usize) {
    ORIGIN.get_or_init(|| {
        clock::calibrate();
        tally::start(ranks);
        let origin = Origin::now();
        activity::start(origin.ticks);
        Observer::Profile.turn_on();
        origin
    });
}

/// Ends the recording, if there is one.
pub fn stop() -> Option<Record> {
    Observer::Profile.turn_off().then(|| so_far(&[]))
}

/// What has been recorded, with the `unfinished` calls and their time. Any thread may ask.
pub fn so_far(unfinished: &[(String, Duration)]) -> Record {
    let Some(origin) = ORIGIN.get() else { return Record::default() };
    let (seconds, tick) = origin.elapsed();
    // Estimates may add up to more than there was, for a thread that makes nothing but quick calls.
    let tick = tick.min(seconds / site::owners_ticks() as f64);
    let (mut calls, mut activity) = (site::totals(), activity::so_far());
    for (name, time) in unfinished {
        let ticks = (time.as_secs_f64() / tick) as u64;
        let totals = calls.entry(name.clone()).or_default();
        (totals.count, totals.ticks) = (totals.count + 1, totals.ticks + ticks);
        activity.add((seconds / tick) as u64, ticks);
    }
    Record {
        began: origin.date,
        seconds,
        tick,
        host: dunlin_sys::host_name().into(),
        calls: calls.into_iter().collect(),
        activity,
        call_sites: call_sites::so_far(),
        peers: tally::peers(),
        sizes: tally::sizes(),
        communicators: phases::of_all_groups(origin.ticks),
        copies: Vec::new(),
    }
}
