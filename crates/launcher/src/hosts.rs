//! Where host names come from: lists, host files and rank files.

use std::collections::{BTreeMap, HashSet};
use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::binding::{Binding, CpuList, Policy};

/// The most ranks, hosts or CPUs that any count or list may come to.
pub const MOST: u32 = 1 << 24;
/// The most hosts that a list in Slurm's notation may expand to.
const MOST_HOSTS: usize = 1 << 18;
/// The most bytes in the name of a host or a user.
const LONGEST_NAME: usize = 255;

/// One entry of a host list. A host may have several.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Its name or address.
    pub name: String,
    /// Who to log in as.
    pub user: Option<String>,
    /// How many ranks it takes before the next entry's turn.
    pub slots: u32,
    /// How many ranks it takes at most.
    pub limit: Option<u32>,
    /// A value of `-bind-to` for its ranks.
    pub binding: Option<String>,
}

/// What a host file means by a name with no count.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// One slot.
    Hydra,
    /// A slot for each core, unless the name is repeated. Hosts are taken to be like this one.
    OpenMpi,
}

/// One line of a rank file.
#[derive(Debug, PartialEq)]
pub struct Rank {
    /// The host, or `+nK` for the K-th of the job's hosts.
    pub host: String,
    pub(crate) cpus: CpuList,
}

impl Host {
    pub(crate) fn new(name: &str, slots: u32) -> Result<Self> {
        let (user, name) = name.rsplit_once('@').map_or((None, name), |(user, name)| (Some(user), name));
        // These become arguments of ssh, where a leading dash would make an option of them.
        let plain = |word: &str| {
            let allowed = |c: char| c.is_ascii_alphanumeric() || "._-:%".contains(c);
            !word.is_empty()
                && word.len() <= LONGEST_NAME
                && !word.starts_with('-')
                && word.chars().all(allowed)
        };
        ensure!(plain(name), "{name:?} is not a host name");
        ensure!(user.is_none_or(plain), "{:?} is not a user name", user.unwrap_or_default());
        Ok(Self { name: name.into(), user: user.map(String::from), slots, limit: None, binding: None })
    }
}

/// Reads `a:4,b,user@c`.
pub fn parse_list(list: &str) -> Result<Vec<Host>> {
    select(list, &[], 1, || Binding::default().count_cores())
}

/// Reads a list that may also hold `n[01-04]`, `a:*` for a slot for each of the `cores`, and Open MPI's
/// references to `known` hosts: `+n2` for the third, and `+e:3` for three that the list does not name.
///
/// A name that has no count gets `bare_slots`.
pub(crate) fn select(
    list: &str,
    known: &[Host],
    bare_slots: u32,
    cores: impl Fn() -> u32,
) -> Result<Vec<Host>> {
    let mut distinct = HashSet::new();
    let known: Vec<_> = known.iter().filter(|host| distinct.insert(host.name.to_lowercase())).collect();
    let (mut hosts, mut open) = (Vec::new(), Vec::new());
    for entry in split_outside_brackets(list).filter(|entry| !entry.is_empty()) {
        let starred = entry.strip_suffix(":*").or(entry.strip_suffix(":auto"));
        let (name, slots) = split_count(starred.unwrap_or(entry))?;
        let slots = slots.or_else(|| starred.map(|_| cores()));
        if name.eq_ignore_ascii_case("+e") {
            open.push((hosts.len(), slots));
        } else if let Some(place) = relative(name) {
            let host = known.get(place).with_context(|| format!("the job has no host {name}"))?;
            hosts.push(Host { slots: slots.unwrap_or(host.slots), ..(*host).clone() });
        } else {
            for name in expand(name, MOST_HOSTS.saturating_sub(hosts.len()))? {
                hosts.push(Host::new(&name, slots.unwrap_or(bare_slots))?);
            }
        }
    }
    let named: HashSet<_> = hosts.iter().map(|host| host.name.to_lowercase()).collect();
    let mut empty = known.into_iter().filter(|host| !named.contains(&host.name.to_lowercase()));
    let mut added = 0;
    for (at, wanted) in open {
        let found: Vec<_> = empty.by_ref().take(wanted.unwrap_or(MOST) as usize).cloned().collect();
        ensure!(found.len() >= wanted.unwrap_or(1) as usize, "the job has too few other hosts for +e");
        let at = at + added;
        added += found.len();
        hosts.splice(at..at, found);
    }
    ensure!(!hosts.is_empty(), "the list names no host");
    Ok(hosts)
}

/// Reads a host file's text: `host slots=N max_slots=M` or `host:N user=NAME` on each line, or `^host` to
/// leave a host out.
pub fn parse_file(text: &str, bare_slots: impl Fn() -> u32) -> Result<Vec<Host>> {
    let (excluded, lines): (Vec<_>, Vec<_>) =
        dunlin_params::lines(text).partition(|(_, line)| line.starts_with('^'));
    let excluded: HashSet<_> = excluded.iter().map(|(_, line)| line[1..].trim().to_lowercase()).collect();
    let line = |(number, line)| parse_line(line).with_context(|| format!("line {number}"));
    let mut entries: Vec<(Host, bool)> = lines.into_iter().map(line).collect::<Result<_>>()?;
    entries.retain(|(host, _)| !excluded.contains(&host.name.to_lowercase()));
    ensure!(!entries.is_empty(), "it names no host");
    let names: HashSet<_> = entries.iter().map(|(host, _)| host.name.to_lowercase()).collect();
    let repeats = names.len() < entries.len();
    let bare = std::cell::LazyCell::new(|| if repeats { 1 } else { bare_slots() });
    Ok(entries
        .into_iter()
        .map(|(host, counted)| if counted { host } else { Host { slots: *bare, ..host } })
        .collect())
}

/// Reads a rank file's text: `rank 0=host slot=1:0-2` on each line, every rank from 0 up once.
pub fn parse_ranks(text: &str) -> Result<Vec<Rank>> {
    let mut ranks = BTreeMap::new();
    for (number, line) in dunlin_params::lines(text) {
        let (rank, entry) = parse_rank(&tight(line)).with_context(|| format!("line {number}"))?;
        ensure!(ranks.insert(rank, entry).is_none(), "line {number}: rank {rank} is placed twice");
    }
    if let Some(missing) = (0..ranks.len().max(1) as u32).find(|rank| !ranks.contains_key(rank)) {
        bail!("rank {missing} is not placed");
    }
    Ok(ranks.into_values().collect())
}

/// Expands Slurm's `node[01-03,7],gpu[1-2]x[1-2]`, and gives each host its count from `2(x3),1`.
pub fn parse_slurm(nodes: &str, tasks: &str) -> Result<Vec<Host>> {
    let names = expand_list(nodes)?;
    let mut counts = Vec::new();
    for run in tasks.split(',') {
        let (each, times) = run.trim_end_matches(')').split_once("(x").unwrap_or((run, "1"));
        counts.push(std::iter::repeat_n(count(each)?, count(times)? as usize));
    }
    let counts = counts.into_iter().flatten().chain(std::iter::repeat(1));
    names.iter().zip(counts).map(|(name, slots)| Host::new(name, slots)).collect()
}

pub(crate) fn read(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

pub(crate) fn read_file(path: &Path, dialect: Dialect) -> Result<Vec<Host>> {
    read_file_with(path, || if dialect == Dialect::OpenMpi { Binding::default().count_cores() } else { 1 })
}

pub(crate) fn read_file_with(path: &Path, bare_slots: impl Fn() -> u32) -> Result<Vec<Host>> {
    parse_file(&read(path)?, bare_slots).with_context(|| path.display().to_string())
}

/// The names in a list such as `node[01-03,7],login`.
pub(crate) fn expand_list(list: &str) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for pattern in split_outside_brackets(list) {
        names.extend(expand(pattern, MOST_HOSTS - names.len())?);
    }
    Ok(names)
}

/// The K of `+nK`, which stands for the K-th of the job's hosts.
pub(crate) fn relative(name: &str) -> Option<usize> {
    name.to_lowercase().strip_prefix("+n")?.parse().ok()
}

fn split_outside_brackets(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    list.split(move |c: char| {
        inside = c == '[' || inside && c != ']';
        (c == ',' || c.is_whitespace()) && !inside
    })
}

/// Whether `name` means the host called `this`. No name is resolved, since that can take seconds or fail.
pub(crate) fn is_local(name: &str, this: &str) -> bool {
    if let Ok(address) = name.parse::<IpAddr>() {
        return UdpSocket::bind((address, 0)).is_ok();
    }
    let shortens =
        |long: &str, short: &str| long.split('.').next().is_some_and(|head| head.eq_ignore_ascii_case(short));
    name.eq_ignore_ascii_case(this)
        || shortens(name, "localhost")
        || shortens(name, this)
        || shortens(this, name)
}

/// A count of ranks, slots or CPUs.
pub(crate) fn count(text: &str) -> Result<u32> {
    let count = text.trim().parse().ok().filter(|count| (1..=MOST).contains(count));
    count.ok_or_else(|| anyhow!("expected a count from 1 to {MOST}, not {text:?}"))
}

/// Reads CPU numbers such as `0-3,8`.
pub(crate) fn numbers(list: &str) -> Result<Vec<u32>> {
    const MOST_CPUS: usize = 1 << 16;
    let runs: Vec<_> = list.trim().split(',').map(run).collect::<Result<_>>()?;
    let numbers: Vec<_> = runs.into_iter().flatten().take(MOST_CPUS + 1).collect();
    ensure!(numbers.len() <= MOST_CPUS, "a list of more than {MOST_CPUS} CPUs");
    Ok(numbers)
}

fn run(text: &str) -> Result<std::ops::RangeInclusive<u32>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.parse(), last.parse()) {
        (Ok(first), Ok(last)) if first <= last => Ok(first..=last),
        _ => bail!("expected a number or a range such as 2-5, not {text:?}"),
    }
}

/// The names that a pattern stands for. They are counted and measured before any is made.
fn expand(pattern: &str, room: usize) -> Result<Vec<String>> {
    let (mut brackets, mut rest) = (Vec::new(), pattern);
    let (mut total, mut longest) = (1, 0);
    while let Some((stem, after)) = rest.split_once('[') {
        let (runs, after) = after.split_once(']').context("a `[` is not closed")?;
        let mut choices = Vec::new();
        for text in runs.split(',') {
            let width = text.split('-').next().unwrap_or_default().len();
            ensure!(longest + stem.len() + width <= LONGEST_NAME, "a host name is too long");
            for number in run(text)? {
                ensure!(total * (choices.len() + 1) <= room, "more than {MOST_HOSTS} hosts");
                choices.push(format!("{stem}{number:0width$}"));
            }
        }
        total *= choices.len();
        longest += choices.iter().map(String::len).max().unwrap_or_default();
        brackets.push(choices);
        rest = after;
    }
    ensure!(total <= room, "more than {MOST_HOSTS} hosts");
    ensure!(longest + rest.len() <= LONGEST_NAME, "a host name is too long");

    let (mut names, mut repeats) = (vec![String::new(); total], total);
    for choices in brackets {
        repeats /= choices.len();
        for (names, choice) in names.chunks_mut(repeats).zip(choices.iter().cycle()) {
            names.iter_mut().for_each(|name| name.push_str(choice));
        }
    }
    Ok(names.into_iter().map(|name| name + rest).collect())
}

/// Splits `name:count`, where the name may be an IPv6 address, in brackets if a count follows.
fn split_count(entry: &str) -> Result<(&str, Option<u32>)> {
    if entry.parse::<Ipv6Addr>().is_ok() {
        return Ok((entry, None));
    }
    let (name, slots) = match entry.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        Some((name, "")) => (name, None),
        Some((name, after)) => (name, Some(after.strip_prefix(':').unwrap_or("]"))),
        None => entry.split_once(':').map_or((entry, None), |(name, slots)| (name, Some(slots))),
    };
    Ok((name, slots.map(count).transpose()?))
}

/// A host, and whether its line gives a count.
fn parse_line(line: &str) -> Result<(Host, bool)> {
    let line = tight(line);
    let mut words = line.split(' ');
    let (name, mut slots) = split_count(words.next().unwrap_or_default())?;
    let mut host = Host::new(name, 1)?;
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((word, ""));
        match key.to_lowercase().replace('-', "_").as_str() {
            "slots" | "cpu" | "cpus" | "count" => slots = Some(count(value)?),
            "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
                host.limit = Some(count(value)?)
            }
            "user" | "username" | "user_name" => {
                host.user = Host::new(&format!("{value}@{}", host.name), 1)?.user
            }
            "binding" => host.binding = Some(Policy::default().bind_to(value).map(|_| value.into())?),
            "ifhn" | "port" => bail!("cannot honour {word}; use -iface, or ssh's own settings"),
            _ => bail!("expected slots=, max_slots=, user= or binding=, not {word:?}"),
        }
    }
    let slots = slots.or(host.limit);
    Ok((Host { slots: slots.unwrap_or(1), ..host }, slots.is_some()))
}

fn parse_rank(line: &str) -> Result<(u32, Rank)> {
    let parts = || {
        // A rank with no slot may use all of its host.
        let ([word, placement, slot] | [word, placement, slot, "slot=*"]) =
            line.split(' ').chain(["slot=*"]).collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let ((rank, host), (key, cpus)) = (placement.split_once('=')?, slot.split_once('=')?);
        let named = word.eq_ignore_ascii_case("rank") && key.to_lowercase().trim_end_matches('s') == "slot";
        named.then_some((rank.parse().ok()?, host, cpus))
    };
    let (rank, host, cpus) = parts().context("expected the form `rank 0=host slot=1:0-2`")?;
    Ok((rank, Rank { host: host.into(), cpus: cpus.parse()? }))
}

/// The line with single spaces between words, and none beside `=`, `:` or `,`.
fn tight(line: &str) -> String {
    let spaced = line.split_whitespace().collect::<Vec<_>>().join(" ");
    ["=", ":", ","]
        .iter()
        .fold(spaced, |line, mark| line.replace(&format!(" {mark}"), mark).replace(&format!("{mark} "), mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(hosts: Result<Vec<Host>>) -> String {
        let entry = |host: Host| format!("{}:{}", host.name, host.slots);
        hosts.map_or_else(
            |error| format!("{error:#}"),
            |hosts| hosts.into_iter().map(entry).collect::<Vec<_>>().join(" "),
        )
    }

    #[test]
    fn a_host_file_reads_the_same_however_it_was_saved() {
        let clean = "a slots=2\nb:3\nc\n";
        let untidy = "\u{feff}# hosts\r\n\r\n  a \t SLOTS = 2 # first\r\nb : 3\t\r\nc";
        for text in [clean, untidy, &clean.replace('\n', "\r")] {
            assert_eq!(summary(parse_file(text, || 8)), "a:2 b:3 c:8");
        }
    }

    #[test]
    fn a_repeated_name_is_one_slot_each_time() {
        assert_eq!(summary(parse_file("a\nA\nb\n", || 8)), "a:1 A:1 b:1");
    }

    #[test]
    fn a_bad_line_is_named() {
        assert_eq!(
            summary(parse_file("a\nb slots=0\n", || 1)),
            "line 2: expected a count from 1 to 16777216, not \"0\""
        );
        assert!(summary(parse_file("a slot=2", || 1)).starts_with("line 1: expected slots="));
        assert_eq!(summary(parse_file("# nothing\n", || 1)), "it names no host");
    }

    #[test]
    fn a_name_cannot_become_an_option_or_a_command() {
        for name in ["-oProxyCommand=x", "a;b", "$(b)", "-u@a"] {
            assert!(parse_list(name).is_err(), "{name}");
        }
    }

    #[test]
    fn addresses_take_counts() {
        assert_eq!(
            summary(parse_list("10.0.0.1:2,fd00::1,[fd00::2]:3,me@d")),
            "10.0.0.1:2 fd00::1:1 fd00::2:3 d:1"
        );
    }

    #[test]
    fn a_list_takes_ranges_and_refers_to_known_hosts() {
        let known = parse_file("a:2\nb:3\nc:4\nd:5\n^C\n", || 1).unwrap();
        let selected = |list| summary(select(list, &known, 1, || 8));
        assert_eq!(selected("n[1-2]:2,x:*"), "n1:2 n2:2 x:8");
        assert_eq!(selected("+e:1,+n0:6,+e"), "b:3 a:6 d:5");
        assert_eq!(selected("+n3"), "the job has no host +n3");
    }

    #[test]
    fn slurm_lists_expand() {
        let hosts = parse_slurm("n[08-10,3],r[1-2]x[1-2].c,z", "2(x3),1,4(x5)");
        assert_eq!(summary(hosts), "n08:2 n09:2 n10:2 n3:1 r1x1.c:4 r1x2.c:4 r2x1.c:4 r2x2.c:4 z:4");
        assert_eq!(summary(parse_slurm("n[0-4000000000]", "1")), "more than 262144 hosts");
    }

    #[test]
    fn a_slurm_list_is_refused_before_it_is_expanded() {
        let ones = |count| format!("n[1-200000]{}", "[1]".repeat(count));
        assert_eq!(summary(parse_slurm(&(ones(240) + "[1-2]"), "1")), "more than 262144 hosts");
        assert_eq!(summary(parse_slurm(&ones(249), "1")), "a host name is too long");
    }

    #[test]
    fn a_rank_file_places_every_rank_once() {
        let ranks = parse_ranks("rank 1=b slot=1:0-2\nRank 0 = a slot=3,5\n").unwrap();
        assert_eq!(ranks[0], Rank { host: "a".into(), cpus: CpuList::Cores(vec![(None, Some(vec![3, 5]))]) });
        assert_eq!(ranks[1].cpus, CpuList::Cores(vec![(Some(1), Some(vec![0, 1, 2]))]));
        assert_eq!(parse_ranks("rank 1=a slot=0").unwrap_err().to_string(), "rank 0 is not placed");
    }
}
