//! Beginning a job's profile, and bringing the ranks' records together at its end.

use dunlin_engine::{Context, Peer};
use dunlin_observer::{Communicator, Copying, Record, Report};
use dunlin_transport::shm::Choice;

use crate::state::NAMER;
use crate::{Blocked, job, mail};

/// What a profile calls the group of so many `ranks` that uses `context`.
#[cold]
pub fn name(context: Context, ranks: usize) -> Communicator {
    let known = NAMER.get().and_then(|namer| namer(context, 0));
    Communicator {
        id: context.0,
        name: known.map_or_else(|| "an OpenSHMEM team".into(), |(name, _)| name),
        ranks,
    }
}

pub(crate) fn start() {
    if dunlin_params::get().runtime.profile {
        dunlin_observer::start(job().size as usize);
    }
}

fn copies() -> Vec<Copying> {
    let describe = |(from, Choice { longest, has_gaps, write, read, copies, piece }): (Peer, _)| {
        let [write, read, copies, piece] = [write, read, copies, piece].map(String::from);
        Copying {
            from: from.0,
            to: job().rank,
            most: longest as u64,
            gaps: has_gaps,
            write,
            read,
            copies,
            piece,
        }
    };
    crate::enter().transport().shm().choices().into_iter().map(describe).collect()
}

/// Collective over the job. Rank 0 makes the report.
pub(crate) fn finish(why: impl Fn() -> Blocked + Copy) {
    let Some(mut own) = dunlin_observer::stop() else { return };
    own.copies = copies();
    if job().rank != 0 {
        let json = serde_json::to_vec(&own).expect("a record has only plain values");
        return mail::send(Peer(0), mail::PROFILE, &json, why);
    }
    let fetch = |rank: u32| -> Option<Record> {
        let json = mail::receive(Peer(rank), mail::PROFILE, why)?;
        Some(serde_json::from_slice(&json).expect("a rank of this job made it"))
    };
    let Some(records) =
        std::iter::once(Some(own)).chain((1..job().size).map(fetch)).collect::<Option<Vec<_>>>()
    else {
        return eprintln!("dunlin: there is no profile, since a rank has died");
    };
    eprint!(
        "{}",
        Report::new(command(), &records).publish(dunlin_params::get().runtime.profile_path.as_ref())
    );
}

/// For the launcher, which writes the profile of a job that it ends: the record, the command line and the files' stem.
pub(crate) fn so_far() -> serde_json::Value {
    let stem = std::path::absolute(&dunlin_params::get().runtime.profile_path).unwrap_or_default();
    let record = dunlin_observer::so_far(&crate::state::long_calls());
    serde_json::json!((record, command(), stem.to_string_lossy()))
}

pub(crate) fn command() -> String {
    std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect::<Vec<_>>().join(" ")
}
