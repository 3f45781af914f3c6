//! Latency and bandwidth: on each host for each kind of distance, and between the hosts' leaders.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use dunlin::{Comm, Result};
use dunlin_runtime::Peer;
use dunlin_runtime::topology::{Level, Place, locality, topology};
use serde::{Deserialize, Serialize};

use crate::pattern::{Faults, words};
use crate::ranks::{Ranks, host_name};
use crate::watchdog::Watchdog;

/// Up to one more host than this, every pair of hosts is measured. Beyond, each host meets this many others.
const MOST_ROUNDS: usize = 31;
/// A measurement takes no further samples after this time, however slow its link.
const ENOUGH: Duration = Duration::from_millis(40);
const MOST_TRIPS: usize = 500;
/// In words: the messages that measure bandwidth grow to 4 MiB.
const LENGTHS: [usize; 6] = [1 << 13, 1 << 15, 1 << 17, 1 << 19, 1 << 19, 1 << 19];

/// The narrowest part of the machine that holds two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Distance {
    Core,
    Cache,
    Numa,
    Package,
    Host,
    Network,
}

/// What a rank measured towards another.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Link {
    pub from: End,
    pub to: End,
    pub distance: Distance,
    pub transport: String,
    /// Half of the median round trip of 8 bytes.
    pub latency_seconds: f64,
    pub bytes_per_second: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct End {
    pub rank: usize,
    pub host: String,
    /// The host's index in the report. Names need not differ.
    pub host_index: usize,
}

/// Only a host's leader returns links. All hosts work at once.
pub(crate) fn measure(ranks: &Ranks, watchdog: &Watchdog, faults: &mut Faults) -> Result<Vec<Link>> {
    let (node, leaders, mut links) = (&ranks.node, &ranks.column, Vec::new());
    let host_index = node.broadcast_value(0, || leaders.rank())?;
    let own = End { rank: ranks.world.rank(), host: host_name(), host_index };
    let pair = |comm, peer| Pair::meet(comm, peer, &own, watchdog);
    for (distance, partner) in partners_on_host() {
        if node.rank() == 0 {
            links.push(pair(node, partner)?.measure(distance)?);
        } else if node.rank() == partner {
            pair(node, 0)?.answer(faults)?;
        }
        node.barrier()?;
    }
    for round in rounds(leaders.size()).filter(|_| node.rank() == 0) {
        if let Some(peer) = opponent(leaders.rank(), leaders.size(), round) {
            let pair = pair(leaders, peer)?;
            for is_sender in [leaders.rank() < peer, leaders.rank() > peer] {
                if is_sender { links.push(pair.measure(Distance::Network)?) } else { pair.answer(faults)? }
            }
        }
        watchdog.begin("measuring".into());
        leaders.barrier()?;
    }
    watchdog.begin("measuring".into());
    Ok(links)
}

/// For each distance from the host's leader, the first rank of the host that lies so far.
fn partners_on_host() -> BTreeMap<Distance, usize> {
    let places = locality().places();
    let core = topology().sharing(places[0].cpu, Level::Core);
    let distance = |place: &Place| match *place {
        Place { cpu, .. } if cpu == places[0].cpu || core.as_ref().is_some_and(|core| core.contains(cpu)) => {
            Distance::Core
        }
        Place { cache, .. } if cache == places[0].cache => Distance::Cache,
        Place { numa, .. } if numa == places[0].numa => Distance::Numa,
        Place { package, .. } if package == places[0].package => Distance::Package,
        _ => Distance::Host,
    };
    places.iter().enumerate().skip(1).rev().map(|(index, place)| (distance(place), index)).collect()
}

/// The rounds to play of a round-robin tournament: all of them, or an even sample.
fn rounds(hosts: usize) -> impl Iterator<Item = usize> {
    let all = hosts.next_multiple_of(2) - 1;
    let played = all.min(MOST_ROUNDS);
    (0..played).map(move |round| round * all / played)
}

/// Whom `host` meets in `round`, by the circle method. With an odd number of hosts, one sits out.
fn opponent(host: usize, hosts: usize, round: usize) -> Option<usize> {
    let circle = hosts.next_multiple_of(2) - 1;
    let other = match host {
        _ if host == circle => round,
        _ if host == round => circle,
        _ => (2 * round + circle - host) % circle,
    };
    (other < hosts).then_some(other)
}

/// Two ranks, of which one measures while the other answers.
struct Pair<'a> {
    comm: &'a Comm,
    peer: usize,
    own: &'a End,
    other: End,
}

impl<'a> Pair<'a> {
    fn meet(comm: &'a Comm, peer: usize, own: &'a End, watchdog: &Watchdog) -> Result<Self> {
        let other: End = if comm.rank() < peer {
            comm.send_value(own, peer, 0)?;
            comm.recv_value(peer, 0)?.0
        } else {
            let other = comm.recv_value(peer, 0)?.0;
            comm.send_value(own, peer, 0).map(|()| other)?
        };
        watchdog.begin_exchange(&format!("rank {} on {}", other.rank, other.host));
        Ok(Self { comm, peer, own, other })
    }

    /// Each request is a word: the length of the message that will follow, or 0 for none. Each gets an answer.
    fn measure(&self, distance: Distance) -> Result<Link> {
        let (mut trips, start) = (Vec::new(), Instant::now());
        while trips.len() < 3 || trips.len() < MOST_TRIPS && start.elapsed() < ENOUGH {
            trips.push(self.round_trip(&[0])?);
        }
        trips.sort();

        let (mut bytes_per_second, mut spent) = (0f64, Duration::ZERO);
        for (sample, len) in LENGTHS.into_iter().enumerate() {
            let data = words(sample, len);
            self.round_trip(&[len as u64])?;
            let time = self.round_trip(&data)?;
            // A short message can beat its link's rate, where a buffer or a shaper lets a burst through.
            let is_longer = sample == 0 || len > LENGTHS[sample - 1];
            let rate = size_of_val(&data[..]) as f64 / time.as_secs_f64();
            bytes_per_second = if is_longer { rate } else { bytes_per_second.max(rate) };
            spent += time;
            if spent > ENOUGH && sample > 0 {
                break;
            }
        }
        self.comm.send(&[u64::MAX], self.peer, 0)?;
        Ok(Link {
            from: self.own.clone(),
            to: self.other.clone(),
            distance,
            transport: dunlin_runtime::network::route_to(Peer(self.other.rank as u32)).transport.into(),
            latency_seconds: trips[trips.len() / 2].as_secs_f64() / 2.0,
            bytes_per_second,
        })
    }

    fn round_trip(&self, data: &[u64]) -> Result<Duration> {
        let start = Instant::now();
        self.comm.send(data, self.peer, 0)?;
        self.comm.recv::<u64>(self.peer, 0).map(|_| start.elapsed())
    }

    /// Serves [`measure`](Self::measure) until the request `u64::MAX`, and checks the data outside the timed part.
    fn answer(&self, faults: &mut Faults) -> Result<()> {
        let (acknowledge, mut sample) = (|| self.comm.send(&0u64, self.peer, 0), 0);
        loop {
            match self.comm.recv::<u64>(self.peer, 0)?.0 {
                u64::MAX => return Ok(()),
                0 => acknowledge()?,
                _ => {
                    // Filling the room also makes the kernel find its pages before the clock starts.
                    let mut room = vec![1; LENGTHS[sample]];
                    acknowledge()?;
                    self.comm.recv_into(&mut room, self.peer, 0)?;
                    acknowledge()?;
                    let Self { own, other, .. } = self;
                    faults.compare(&room, &words(sample, room.len()), || {
                        format!(
                            "rank {} on {}, from rank {} on {}",
                            own.rank, own.host, other.rank, other.host
                        )
                    });
                    sample += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn hosts_pair_off_in_each_round_and_never_meet_twice() {
        for hosts in (1..40).chain([1000, 1001]) {
            let mut met = HashSet::new();
            for (round, host) in rounds(hosts).flat_map(|round| (0..hosts).map(move |host| (round, host))) {
                let Some(other) = opponent(host, hosts, round) else { continue };
                assert_eq!(opponent(other, hosts, round), Some(host));
                assert!(other != host && met.insert((host, other)));
            }
            assert!(rounds(hosts).count() <= hosts.min(MOST_ROUNDS));
            assert!(hosts > MOST_ROUNDS + 1 || met.len() == hosts * (hosts - 1));
        }
    }
}
