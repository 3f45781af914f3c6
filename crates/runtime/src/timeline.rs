//! Beginning a job's timeline, and writing it at the end with all hosts' clocks aligned to rank 0's.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};

use dunlin_observer::trace::{self, Timeline};

use crate::{Blocked, Peer, job, mail};

/// The round trips to each other host, of which the quickest gives the difference of the clocks.
const ROUND_TRIPS: usize = 16;

pub(crate) fn start() {
    let settings = &dunlin_params::get().runtime;
    if !settings.trace.is_empty() {
        trace::start(settings.trace_events);
    }
}

/// Collective over the job. Rank 0 fetches and writes one rank's events at a time.
pub(crate) fn finish(own: Timeline, why: impl Fn() -> Blocked + Copy) {
    if job().rank != 0 {
        serve(&own, why);
        return;
    }
    let path = &dunlin_params::get().runtime.trace;
    // The other ranks are served even after an error, since they wait for that.
    let mut file = File::create(path);
    let mut write = |bytes: &[u8]| {
        if let Err(error) = file.as_mut().map_or(Ok(()), |file| file.write_all(bytes)) {
            file = io::Result::Err(error);
        }
    };
    write(b"{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n");
    write(&own.to_json(0, 0));
    let (mut dropped, mut shifts) = (own.dropped, HashMap::from([(job().node(), 0)]));
    for rank in 1..job().size {
        let shift = *shifts.entry(job().nodes.node_of(rank)).or_insert_with(|| clock_shift(Peer(rank), why));
        mail::send(Peer(rank), mail::TRACE, &shift.to_le_bytes(), why);
        let receive = || mail::receive(Peer(rank), mail::TRACE, why);
        let Some((count, events)) = receive().zip(receive()) else {
            eprintln!("dunlin: the timeline lacks the ranks from {rank} on, since a rank has died");
            break;
        };
        dropped += number(&count).expect("a count") as u64;
        write(b",\n");
        write(&events);
    }
    write(b"\n]}\n");
    match (file, dropped) {
        (Err(error), _) => eprintln!("dunlin: cannot write the timeline to {path}: {error}"),
        (Ok(_), 0) => eprintln!("dunlin: wrote the timeline to {path}"),
        (Ok(_), _) => eprintln!(
            "dunlin: wrote the timeline to {path}, but dropped {dropped} events: raise trace_events"
        ),
    }
}

/// Answers each empty message with the time, and then the shift of this host's clock with the events.
fn serve(own: &Timeline, why: impl Fn() -> Blocked + Copy) -> Option<()> {
    let send = |bytes: &[u8]| mail::send(Peer(0), mail::TRACE, bytes, why);
    let shift = loop {
        match number(&mail::receive(Peer(0), mail::TRACE, why)?) {
            Some(shift) => break shift,
            None => send(&trace::now().to_le_bytes()),
        }
    };
    send(&own.dropped.to_le_bytes());
    send(&own.to_json(job().rank, shift));
    Some(())
}

/// What to add to a time of `peer` to get this rank's. The error is at most half the quickest round trip.
fn clock_shift(peer: Peer, why: impl Fn() -> Blocked + Copy) -> i64 {
    let measure = |_| {
        let asked = trace::now();
        mail::send(peer, mail::TRACE, &[], why);
        let theirs = number(&mail::receive(peer, mail::TRACE, why)?).expect("a time");
        let round_trip = trace::now() - asked;
        Some((round_trip, asked + round_trip / 2 - theirs))
    };
    (0..ROUND_TRIPS).filter_map(measure).min().map_or(0, |(_, shift)| shift)
}

fn number(bytes: &[u8]) -> Option<i64> {
    bytes.try_into().ok().map(i64::from_le_bytes)
}
