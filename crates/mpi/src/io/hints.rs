//! The hints that files obey (MPI 5.0, section 14.2.8). Those of rank 0 count, so that all ranks act alike.

use dunlin_params::settings::io::Policy;

use super::storage::Storage;
use super::{Direction, State};
use crate::{Comm, Info, Result};

/// A buffer that stays in the second-level cache serves the page cache best; servers want long requests.
const LOCAL_BUFFER: usize = 512 << 10;
const REMOTE_BUFFER: usize = 16 << 20;
const LARGEST_BUFFER: usize = 1 << 30;
const AGGREGATORS_PER_NODE: usize = 4;
/// Mapping a file costs about as much as so many short writes, and one more for each `BYTES_PER_WRITE` mapped.
const WRITES_PER_MAPPING: usize = 16;
const BYTES_PER_WRITE: usize = 2 << 10;

/// MPICH's keys for aggregating reads and writes, which programs and libraries set.
const AGGREGATE_KEYS: [&str; 2] = ["romio_cb_read", "romio_cb_write"];
const POLICIES: [(Policy, &str); 3] =
    [(Policy::Auto, "automatic"), (Policy::Always, "enable"), (Policy::Never, "disable")];

#[derive(Clone, Copy)]
pub(super) struct Hints {
    aggregate: [Policy; 2],
    pub aggregators: usize,
    pub buffer_size: usize,
    /// Whether every rank finds the file on a local file system.
    pub is_local: bool,
    map_writes: Policy,
}

impl Hints {
    /// The hints of a file that is being opened.
    pub fn agreed(comm: &Comm, call: &'static str, storage: &Storage, info: &Info) -> Result<Self> {
        let settings = &dunlin_params::get().io;
        let mut everywhere = [u64::from(storage.is_local())];
        comm.team().allreduce(call, &mut everywhere, u64::min)?;
        let is_local = everywhere == [1];
        let map_writes = match is_local && storage.readable {
            true => policy(info, "romio_ds_write").unwrap_or(settings.sieve_writes),
            false => Policy::Never,
        };
        let or = |chosen: usize, default: usize| if chosen == 0 { default } else { chosen };
        let nodes = dunlin_runtime::job().nodes.count() as usize;
        let defaults = Self {
            aggregate: [settings.aggregate; 2],
            aggregators: or(settings.aggregators, AGGREGATORS_PER_NODE * nodes),
            buffer_size: or(settings.buffer_size, if is_local { LOCAL_BUFFER } else { REMOTE_BUFFER }),
            is_local,
            map_writes,
        };
        defaults.updated(comm, call, info)
    }

    /// These hints with those of `info` applied. No rank returns before all have called it.
    pub fn updated(self, comm: &Comm, call: &'static str, info: &Info) -> Result<Self> {
        let both = info.flag("collective_buffering").map(|on| if on { Policy::Auto } else { Policy::Never });
        let [reads, writes] =
            [0, 1].map(|index| policy(info, AGGREGATE_KEYS[index]).or(both).unwrap_or(self.aggregate[index]));
        let positive = |key| info.parse::<usize>(key).filter(|&number| number > 0);
        let aggregators = positive("cb_nodes").unwrap_or(self.aggregators).min(comm.size());
        let buffer_size = positive("cb_buffer_size").unwrap_or(self.buffer_size).min(LARGEST_BUFFER);
        let mut words = [reads as usize, writes as usize, aggregators, buffer_size]
            .map(|word| if comm.rank() == 0 { word as u64 } else { 0 });
        comm.team().allreduce(call, &mut words, u64::max)?;
        let [reads, writes, aggregators, buffer_size] = words.map(|word| word as usize);
        Ok(Self { aggregate: [Policy::ALL[reads], Policy::ALL[writes]], aggregators, buffer_size, ..self })
    }

    /// Whether to write `runs` runs within `span` bytes through a mapping of the file.
    pub fn maps(&self, runs: usize, span: usize) -> bool {
        let pays = runs >= WRITES_PER_MAPPING + span / BYTES_PER_WRITE;
        self.map_writes == Policy::Always && runs > 1 || self.map_writes == Policy::Auto && pays
    }

    pub fn to_info(self) -> Info {
        let word = |policy| POLICIES.iter().find(|(other, _)| *other == policy).map_or("", |(_, word)| word);
        let mut info = Info::new();
        info.set("collective_buffering", self.aggregate != [Policy::Never; 2]);
        info.set("cb_nodes", self.aggregators);
        info.set("cb_buffer_size", self.buffer_size);
        info.extend(AGGREGATE_KEYS.into_iter().zip(self.aggregate.map(word)));
        info.set("romio_ds_write", word(self.map_writes));
        info
    }
}

impl State {
    /// An atomic access is one locked step of its own rank.
    pub(super) fn aggregation(&self, direction: Direction) -> Policy {
        if self.is_atomic { Policy::Never } else { self.hints.aggregate[direction as usize] }
    }
}

/// The permissions of a new file, before the umask.
pub(super) fn permissions(info: &Info) -> u32 {
    info.get("file_perm").and_then(|text| u32::from_str_radix(text.trim(), 8).ok()).unwrap_or(0o666)
}

fn policy(info: &Info, key: &str) -> Option<Policy> {
    let text = info.get(key)?.trim();
    POLICIES.iter().find(|(_, word)| word.eq_ignore_ascii_case(text)).map(|(policy, _)| *policy)
}
