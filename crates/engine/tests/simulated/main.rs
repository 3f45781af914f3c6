//! The engine on the simulator.
//!
//! `SEEDS=100000` runs that many random programs of each kind, and `SEED=n` replays one.

mod epochs;
mod faults;
mod flow;
mod membership;
mod offload;
mod program;
mod random;

use std::ops::Range;

use dunlin_datatype::Buffer;
use dunlin_engine::sim::Rank;
use dunlin_engine::{Context, Envelope, Host, Mode, Pattern, Peer, RequestId};

fn seeds(quick: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect("a number"));
    number("SEED").map_or(0..number("SEEDS").unwrap_or(quick), |seed| seed..seed + 1)
}

/// Starts a send. `data` must outlive it.
fn isend(rank: Rank<'_>, to: u32, context: u64, tag: i32, data: &[u8], mode: Mode) -> RequestId {
    let envelope = Envelope { context: Context(context), source: rank.peer().0 as i32, tag, signature: 0 };
    // SAFETY: see above.
    let buffer = unsafe { Buffer::bytes(data.as_ptr(), data.len()) };
    rank.with(|engine| engine.isend(Peer(to), envelope, &buffer, mode))
}

/// Starts a receive. `room` must outlive it.
fn irecv(rank: Rank<'_>, pattern: Pattern, room: &mut [u8]) -> RequestId {
    // SAFETY: see above.
    rank.with(|engine| engine.irecv(pattern, &unsafe { Buffer::bytes(room.as_mut_ptr(), room.len()) }))
}

fn pattern(context: u64, source: i32, tag: i32) -> Pattern {
    Pattern { context: Context(context), source, tag }
}
