//! Which host each rank runs on.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use dunlin_params::settings::launch::Launcher;
use dunlin_sys::topology::Level;

use crate::allocation;
use crate::binding::Binding;
use crate::hosts::{self, Host, MOST};
use crate::options::Options;

/// What the user asked for.
#[derive(Default)]
pub(crate) struct Mapping {
    pub order: Order,
    /// This many ranks for each group of this level, whatever the hosts' slots.
    pub per: Option<(u32, Level)>,
    /// How ranks are numbered once each host has its share.
    pub numbering: Numbering,
    /// Each rank's host, from a rank file or a rank map.
    pub listed: Vec<String>,
    /// Whether ranks beyond `listed` go round it again.
    pub listed_repeats: bool,
    /// Whether to sort the hosts by their slots, and if so, whether the most come first.
    pub most_slots_first: Option<bool>,
    /// How many of the hosts to use.
    pub most_hosts: Option<u32>,
    /// Whether to disregard the batch system's hosts.
    pub ignore_allocation: bool,
    pub avoid_local: bool,
    /// Whether to refuse more ranks than slots.
    pub strict: bool,
}

/// The order in which slots are filled.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Order {
    /// All slots of one entry of the host list, then those of the next.
    #[default]
    Slot,
    /// One slot of each host in turn.
    Node,
    /// As many on each host as `Node` gives, but numbered consecutively.
    Balanced,
    /// One for each entry, whatever its count.
    Listed,
}

/// The order of ranks among hosts.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Numbering {
    /// As they were dealt.
    #[default]
    Dealt,
    /// The ranks of each host are consecutive.
    ByHost,
    /// Hosts take turns, with one rank for each object of this level.
    Span(Level),
}

/// Where the ranks run.
pub(crate) struct Placement {
    /// Every host named, once, with all its slots. This one is first, even if it was not named.
    pub hosts: Vec<Host>,
    /// Each rank's index in `hosts`.
    pub ranks: Vec<usize>,
    /// How many ranks each program has.
    pub counts: Vec<u32>,
}

/// Gives each host one index, whatever it is called.
struct Roster {
    hosts: Vec<Host>,
    indexes: HashMap<String, usize>,
    /// The names that this host has. Under `fork`, where names only label groups of ranks, none.
    local_names: Vec<String>,
}

/// A host's index, and a number of slots.
type Entry = (usize, u32);

impl Placement {
    pub(crate) fn new(options: &Options, launcher: Launcher) -> Result<Self> {
        let this = dunlin_sys::host_name().to_owned();
        let local_names = [Some(this.clone()), options.text("SLURMD_NODENAME")].into_iter().flatten();
        let mut roster = Roster {
            hosts: vec![Host { name: this, user: None, slots: 0, limit: None, binding: None }],
            indexes: HashMap::from([("localhost".into(), 0)]),
            local_names: local_names.filter(|_| launcher != Launcher::Fork).collect(),
        };
        let usual = match options.programs.first() {
            Some(first) if !first.hosts.is_empty() => first.hosts.clone(),
            _ => unnamed_hosts(options)?,
        };
        let usual = roster.enter(&usual);
        let (mut ranks, mut counts) = (Vec::new(), Vec::new());
        let mut usual_taken = 0;
        for (index, program) in options.programs.iter().enumerate() {
            let own = (index > 0 && !program.hosts.is_empty()).then(|| roster.enter(&program.hosts));
            let round = match options.mapping.listed.as_slice() {
                [] => options.mapping.round(own.as_ref().unwrap_or(&usual), &options.binding)?,
                listed => listed.iter().map(|name| roster.find(name, &usual)).collect::<Result<_>>()?,
            };
            let alone = options.programs.len() == 1;
            let count = program.count.map_or(if alone { round.len() } else { 1 }, |count| count as usize);
            let skipped = if own.is_some() { 0 } else { usual_taken };
            let Mapping { strict, listed, listed_repeats, .. } = &options.mapping;
            let lenient = !strict && (listed.is_empty() || *listed_repeats);
            ensure!(
                lenient || skipped + count <= round.len(),
                "{} ranks want {} slots",
                skipped + count,
                round.len()
            );
            ensure!(ranks.len() + count <= MOST as usize, "a job has at most {MOST} ranks");
            let first = ranks.len();
            ranks.extend((skipped..skipped + count).map(|slot| round[slot % round.len()]));
            match (options.mapping.numbering, options.mapping.order) {
                (Numbering::Span(level), _) => renumber(&mut ranks[first..], options.binding.count(level)),
                (Numbering::ByHost, _) | (_, Order::Balanced) => renumber(&mut ranks[first..], MOST),
                (Numbering::Dealt, _) => {}
            }
            usual_taken += if own.is_some() { 0 } else { count };
            counts.push(count as u32);
        }
        let placement = Self { hosts: roster.hosts, ranks, counts };
        for (host, load) in placement.hosts.iter().zip(placement.loads()) {
            let limit = host.limit.unwrap_or(MOST);
            ensure!(load <= limit, "{} would get {load} ranks, and its max_slots is {limit}", host.name);
        }
        Ok(placement)
    }

    /// How many ranks each host has.
    pub(crate) fn loads(&self) -> Vec<u32> {
        let mut loads = vec![0; self.hosts.len()];
        self.ranks.iter().for_each(|host| loads[*host] += 1);
        loads
    }
}

impl Mapping {
    /// The host of each slot, in the order in which they fill. Further ranks go round again.
    fn round(&self, entries: &[Entry], binding: &Binding) -> Result<Vec<usize>> {
        let mut entries: Vec<Entry> =
            entries.iter().copied().filter(|(host, _)| *host != 0 || !self.avoid_local).collect();
        ensure!(!entries.is_empty(), "--nolocal leaves no host");
        if let Some(most_first) = self.most_slots_first {
            entries = merged(&entries);
            entries.sort_by_key(|(_, slots)| if most_first { !*slots } else { *slots });
        }
        if let Some(most) = self.most_hosts {
            entries = merged(&entries);
            entries.truncate(most as usize);
        }
        if self.per.is_some() || matches!(self.order, Order::Node | Order::Balanced) {
            entries = merged(&entries);
        }
        if let Some((each, level)) = self.per {
            let slots = each.saturating_mul(binding.count(level));
            entries.iter_mut().for_each(|entry| entry.1 = slots);
        }
        let slots: u64 = entries.iter().map(|(_, slots)| u64::from(*slots)).sum();
        ensure!(slots <= MOST.into(), "the hosts have {slots} slots, and a job at most {MOST}");
        Ok(match self.order {
            Order::Slot => deal(entries, MOST),
            Order::Node | Order::Balanced => deal(entries, 1),
            Order::Listed => entries.into_iter().map(|(host, _)| host).collect(),
        })
    }
}

impl Roster {
    fn enter(&mut self, hosts: &[Host]) -> Vec<Entry> {
        let entry = |host: &Host| {
            let index = *self.indexes.entry(host.name.to_lowercase()).or_insert_with(|| {
                if self.local_names.iter().any(|this| hosts::is_local(&host.name, this)) {
                    return 0;
                }
                self.hosts.push(Host { slots: 0, ..host.clone() });
                self.hosts.len() - 1
            });
            let known = &mut self.hosts[index];
            (known.slots, known.limit) = (known.slots.saturating_add(host.slots), host.limit.or(known.limit));
            known.binding = host.binding.clone().or(known.binding.take());
            (index, host.slots)
        };
        hosts.iter().map(entry).collect()
    }

    /// The host that a rank file names.
    fn find(&mut self, name: &str, usual: &[Entry]) -> Result<usize> {
        match hosts::relative(name) {
            Some(place) => {
                Ok(merged(usual).get(place).with_context(|| format!("the job has no host {name}"))?.0)
            }
            None => Ok(self.enter(&[Host::new(name, 0)?])[0].0),
        }
    }
}

/// The hosts of a job that names none: the allocation's, or this one.
pub(crate) fn unnamed_hosts(options: &Options) -> Result<Vec<Host>> {
    if !options.mapping.ignore_allocation
        && let Some(hosts) = allocation::hosts(|name| options.text(name))?
    {
        return Ok(hosts);
    }
    // Counting cores reads a file for each, so it is done only where the count decides something.
    let decides = options.mapping.strict || options.programs.iter().any(|program| program.count.is_none());
    let unit = if decides { options.binding.unit() } else { Level::Thread };
    Ok(vec![Host::new("localhost", options.binding.slots(unit))?])
}

/// One entry for each host, in the order of first mention.
fn merged(entries: &[Entry]) -> Vec<Entry> {
    let mut totals = HashMap::<usize, u32>::new();
    for (host, slots) in entries {
        totals.entry(*host).and_modify(|total| *total = total.saturating_add(*slots)).or_insert(*slots);
    }
    entries.iter().filter_map(|(host, _)| totals.remove_entry(host)).collect()
}

/// The host of each slot, when the entries take turns with `hand` slots each.
fn deal(mut entries: Vec<Entry>, hand: u32) -> Vec<usize> {
    let mut hosts = Vec::new();
    while !entries.is_empty() {
        entries.retain_mut(|(host, slots)| {
            let taken = hand.min(*slots);
            hosts.extend(std::iter::repeat_n(*host, taken as usize));
            *slots -= taken;
            *slots > 0
        });
    }
    hosts
}

/// Deals the ranks again, `hand` at a time, and leaves each host as many as it has.
fn renumber(ranks: &mut [usize], hand: u32) {
    let loads = merged(&ranks.iter().map(|host| (*host, 1)).collect::<Vec<_>>());
    ranks.copy_from_slice(&deal(loads, hand));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Invocation, Parser};

    fn placed_in(environment: &[(&str, &str)], line: &str) -> String {
        let environment = environment.iter().map(|(name, value)| (name.into(), value.into())).collect();
        let parsed = Parser::new(environment).parse(line.split(' ').map(Into::into));
        let Ok(Invocation::Job(options)) = parsed else { panic!("{line}") };
        match Placement::new(&options, Launcher::Fork) {
            Ok(placement) => placement.ranks.iter().map(|host| placement.hosts[*host].name.clone()).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_policy_places_its_ranks() {
        for (line, expected) in [
            ("-H a:2,b:3 p", "aabbb"),
            ("-H a:2,b -n 7 p", "aabaaba"),
            ("-hosts a,b -ppn 2 p", "aabb"),
            ("-H a,A,b -N 3 -n 5 p", "aaabb"),
            ("-H a:3,b:2 --map-by node p", "ababa"),
            ("-H a:3,b:3 --map-by node --rank-by slot -n 4 p", "aabb"),
            ("-H a,b --map-by ppr:2:node --rank-by node p", "abab"),
            ("-H a:4,b,a --map-by seq p", "aba"),
            ("-H a:2,b:2 -n 1 p : -n 2 q : -host c -n 1 r : -n 1 s", "aabcb"),
            ("-H localhost:2,a --nolocal -n 2 p", "aa"),
            ("-H a:2 --nooversubscribe -n 3 p", "3 ranks want 2 slots"),
        ] {
            assert_eq!(placed_in(&[], line), expected, "{line}");
        }
    }

    #[test]
    fn an_allocation_supplies_the_hosts() {
        let slurm = [("SLURM_JOB_NODELIST", "n[1-3]"), ("SLURM_TASKS_PER_NODE", "2(x2),1")];
        assert_eq!(placed_in(&slurm, "p"), "n1n1n2n2n3");
        assert_eq!(placed_in(&slurm, "-H n2 p"), "n2");
        assert_eq!(placed_in(&[("LSB_MCPU_HOSTS", "a 1 b 2")], "p"), "abb");
    }
}
