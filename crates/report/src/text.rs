//! The text of deadlock reports and dumps.

use std::collections::HashMap;
use std::fmt::Write;

use crate::analysis::{NearMiss, cycle, near_misses};
use crate::{Call, Entry, Queue, Rank, ranges};

/// The most groups of ranks, and the most ranks of a cycle, that a deadlock report spells out.
const GROUPS: usize = 32;
const CYCLE: usize = 8;
/// The entries of each queue that a deadlock report lists.
const ENTRIES: usize = 4;

/// The body of a report on a job of `size` whose `ranks`, in order, are all blocked. The others have exited.
pub fn deadlock(ranks: &[Rank], size: u32) -> String {
    let mut text = String::new();
    if let Some(cycle) = cycle(ranks) {
        let _ = writeln!(text, "  {}.", describe_cycle(&cycle));
    }
    let groups = fold(ranks, ENTRIES);
    for (members, state) in groups.iter().take(GROUPS) {
        let _ = write!(text, "  {}: {state}", name_ranks(members));
    }
    if groups.len() > GROUPS {
        let _ = writeln!(text, "  ... and {} more groups of ranks", groups.len() - GROUPS);
    }
    let exited: Vec<_> =
        (0..size).filter(|number| ranks.binary_search_by_key(number, |rank| rank.rank).is_err()).collect();
    if !exited.is_empty() {
        let _ = writeln!(text, "  {}: exited", name_ranks(&exited));
    }
    let misses = ranks.iter().flat_map(|rank| near_misses(rank).map(move |miss| describe_miss(rank, &miss)));
    for miss in misses.take(CYCLE) {
        let _ = writeln!(text, "  Near miss: {miss}.");
    }
    text
}

/// What `ranks`, in order, are doing, with all the entries that they listed.
pub fn dump(ranks: &[Rank]) -> String {
    fold(ranks, Queue::LISTED)
        .iter()
        .map(|(members, state)| format!("{}: {state}", name_ranks(members)))
        .collect()
}

/// Groups the ranks that are in the same state, or would be if peers were counted from each rank.
fn fold(ranks: &[Rank], entries: usize) -> Vec<(Vec<u32>, String)> {
    let group = |ranks: Vec<&Rank>, size: Option<u32>| {
        let mut groups: HashMap<String, Vec<u32>> = HashMap::new();
        for rank in ranks {
            groups.entry(Voice { rank, size, entries }.state()).or_default().push(rank.rank);
        }
        groups.into_iter().map(|(state, members)| (members, state))
    };
    let mut folded: Vec<_> =
        group(ranks.iter().collect(), None).filter(|(members, _)| members.len() > 1).collect();
    let rest = |folded: &[(Vec<u32>, String)]| {
        let taken: std::collections::HashSet<_> = folded.iter().flat_map(|(members, _)| members).collect();
        ranks.iter().filter(|rank| !taken.contains(&rank.rank)).collect::<Vec<_>>()
    };
    let size = ranks.last().map(|last| last.rank + 1);
    folded.extend(group(rest(&folded), size).filter(|(members, _)| members.len() > 2));
    folded.extend(group(rest(&folded), None));
    folded.sort();
    folded
}

/// Speaks for one rank. With a job `size`, it names peers by their distance from that rank.
struct Voice<'a> {
    rank: &'a Rank,
    size: Option<u32>,
    entries: usize,
}

impl Voice<'_> {
    fn state(&self) -> String {
        let Rank { calls, waiting, queues, .. } = self.rank;
        let mut text = match &calls[..] {
            [] if *waiting => "communicating".into(),
            [] => "computing".into(),
            calls => calls.iter().map(describe_call).collect::<Vec<_>>().join("; another thread "),
        } + "\n";
        let lists = [
            (&queues.posted, "waits to receive up to", "from"),
            (&queues.sending, "waits for a receive of its", "to"),
            (&queues.parked, "waits for room to send", "to"),
            (&queues.receiving, "is receiving", "from"),
            (&queues.unexpected, "holds an unreceived message of", "from"),
        ];
        for (queue, verb, direction) in lists {
            // The messages inside a collective call would hide what its ranks have in common.
            let shown = queue.entries.iter().filter(|entry| entry.point_to_point).take(self.entries);
            let lines: Vec<_> = shown.map(|entry| self.entry(entry, direction)).collect();
            lines.iter().for_each(|line| _ = writeln!(text, "      {verb} {line}"));
            if lines.len() == self.entries && queue.len > lines.len() {
                let _ = writeln!(text, "      ... and {} more like that", queue.len - lines.len());
            }
        }
        text
    }

    fn entry(&self, entry: &Entry, direction: &str) -> String {
        let peer = match (entry.peer, self.size) {
            (Some(peer), Some(size)) if peer < size && !entry.other_job => {
                match (peer + size - self.rank.rank) % size {
                    0 => "itself".into(),
                    ahead if ahead <= size / 2 => format!("its rank + {ahead}"),
                    ahead => format!("its rank - {}", size - ahead),
                }
            }
            _ => peer(entry),
        };
        let mode = match (entry.synchronous, entry.held) {
            (true, _) => ", synchronously",
            (_, true) => ", since the receiver's unexpected_budget is spent",
            _ => "",
        };
        format!(
            "{} {direction} {peer} with {} on {}{mode}",
            bytes(entry.bytes),
            tag(entry),
            communicator(self.rank, entry)
        )
    }
}

fn describe_call(Call { name, detail, caller, .. }: &Call) -> String {
    let call = format!("in {name} {detail}");
    let caller = caller.as_ref().map(|caller| format!(", called from {caller}"));
    format!("{}{}", call.trim_end(), caller.unwrap_or_default())
}

fn describe_cycle(cycle: &[u32]) -> String {
    let [first, rest @ ..] = cycle else { return String::new() };
    let named = rest.iter().take(CYCLE).map(|rank| format!("rank {rank}, which waits for "));
    let skipped =
        (rest.len() > CYCLE).then(|| format!("{} more ranks in turn, the last for ", rest.len() - CYCLE));
    let last = if rest.is_empty() { "itself".into() } else { format!("rank {first}") };
    format!("Rank {first} waits for {}{last}", named.chain(skipped).collect::<String>())
}

fn describe_miss(rank: &Rank, NearMiss { message, receive }: &NearMiss<'_>) -> String {
    let held = format!("rank {} holds a message from {} with {}", rank.rank, peer(message), tag(message));
    if message.context != receive.context {
        format!(
            "{held} on {}; the receive is on {}",
            communicator(rank, message),
            communicator(rank, receive)
        )
    } else if receive.tag >= 0 && receive.tag != message.tag {
        format!("{held}; the receive wants {}", tag(receive))
    } else {
        format!("{held}; the receive wants {}", peer(receive))
    }
}

/// Ascending ranks in words, as in `ranks 0-3,8`.
pub fn name_ranks(ranks: &[u32]) -> String {
    format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, numbers(ranks))
}

/// Ascending numbers with their runs folded, as in `0-3,8`.
pub fn numbers(numbers: &[u32]) -> String {
    let runs = ranges(numbers.iter().copied()).into_iter().map(|run| match run.into_inner() {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    });
    runs.collect::<Vec<_>>().join(",")
}

fn peer(entry: &Entry) -> String {
    match entry.peer {
        Some(_) if entry.other_job => "a rank of a connected job".into(),
        Some(peer) => format!("rank {peer}"),
        None if entry.source < 0 => "any rank".into(),
        None => format!("the communicator's rank {}", entry.source),
    }
}

fn tag(entry: &Entry) -> String {
    if entry.tag < 0 { "any tag".into() } else { format!("tag {}", entry.tag) }
}

fn communicator<'a>(rank: &'a Rank, entry: &Entry) -> &'a str {
    rank.communicators.get(&entry.context).map_or("a communicator that it does not hold", String::as_str)
}

/// Exactly, in the largest unit that divides it.
fn bytes(count: usize) -> String {
    let unit =
        [(30, "GiB"), (20, "MiB"), (10, "KiB")].into_iter().find(|(bits, _)| count.trailing_zeros() >= *bits);
    match (count, unit) {
        (1, _) => "1 byte".into(),
        (1.., Some((bits, unit))) => format!("{} {unit}", count >> bits),
        _ => format!("{count} bytes"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(peer: u32, tag: i32, bytes: usize) -> Entry {
        Entry {
            context: 0,
            point_to_point: true,
            peer: Some(peer),
            source: peer as i32,
            tag,
            bytes,
            ..Entry::default()
        }
    }

    fn blocked(rank: u32, name: &str) -> Rank {
        let calls = vec![Call { name: name.into(), ..Call::default() }];
        Rank { rank, calls, communicators: [(0, "WORLD".into())].into(), ..Rank::default() }
    }

    #[test]
    fn a_ring_of_sends_folds_into_one_line() {
        let ranks = (0..100).map(|number| {
            let mut rank = blocked(number, "MPI_Send");
            rank.queues.sending.add(entry((number + 1) % 100, 3, 64 << 20));
            rank
        });
        let ranks: Vec<_> = ranks.collect();
        let text = deadlock(&ranks, ranks.len() as u32);
        assert!(text.contains("which waits for 91 more ranks in turn, the last for rank 0."), "{text}");
        assert!(text.ends_with("  ranks 0-99: in MPI_Send\n      waits for a receive of its 64 MiB to its rank + 1 with tag 3 on WORLD\n"), "{text}");
    }

    #[test]
    fn a_wrong_tag_against_a_barrier_names_the_cycle_and_the_miss() {
        let mut ranks: Vec<_> = (0..4).map(|rank| blocked(rank, "MPI_Barrier")).collect();
        ranks.iter_mut().for_each(|rank| rank.calls[0].among = vec![0..=3]);
        ranks[1] = blocked(1, "MPI_Recv");
        ranks[1].queues.posted.add(entry(0, 8, 4));
        ranks[1].queues.unexpected.add(entry(0, 7, 4));
        let text = deadlock(&ranks, ranks.len() as u32);
        assert!(
            text.starts_with(
                "  Rank 0 waits for rank 1, which waits for rank 0.\n  ranks 0,2-3: in MPI_Barrier\n"
            ),
            "{text}"
        );
        assert!(
            text.contains("rank 1 holds a message from rank 0 with tag 7; the receive wants tag 8"),
            "{text}"
        );
    }
}
