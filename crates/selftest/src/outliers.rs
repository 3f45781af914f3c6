//! Hosts and links that are slower than their like.

use std::collections::BTreeMap;

use crate::speed::{Distance, Link};

/// A link is slow if its like have this many times its bandwidth, or it has this many times their latency. Each tier
/// of switches adds latency, so that is allowed to differ more.
const BANDWIDTH_FACTOR: f64 = 2.0;
const LATENCY_FACTOR: f64 = 4.0;

/// A warning for each slow host or link among `links`, which are all of one distance and transport.
pub(crate) fn find(links: &[&Link]) -> Vec<String> {
    // One slow host among three spoils most links, so the median would be no yardstick.
    let bandwidth = quantile(links.iter().map(|link| link.bytes_per_second), 0.75);
    let latency = -quantile(links.iter().map(|link| -link.latency_seconds), 0.75);
    let shortfall = |link: &Link| match *link {
        Link { bytes_per_second: own, .. } if own * BANDWIDTH_FACTOR < bandwidth => {
            Some(format!("{} against {}", rate(own), rate(bandwidth)))
        }
        Link { latency_seconds: own, .. } if own > latency * LATENCY_FACTOR => {
            Some(format!("{} against {}", time(own), time(latency)))
        }
        _ => None,
    };
    // A pair of hosts is slow if either direction is.
    let mut pairs = BTreeMap::new();
    for &link in links {
        let (from, to) = (link.from.host_index, link.to.host_index);
        let slow: &mut Option<_> = pairs.entry([from.min(to), from.max(to)]).or_default();
        *slow = slow.take().or(shortfall(link).map(|figures| (link, figures)));
    }
    let mut tallies = BTreeMap::<usize, (usize, usize)>::new();
    for (host, slow) in pairs.iter().flat_map(|(hosts, slow)| hosts.map(|host| (host, slow))) {
        let (all, slow_ones) = tallies.entry(host).or_default();
        (*all, *slow_ones) = (*all + 1, *slow_ones + usize::from(slow.is_some()));
    }
    let is_slow_host = |host: usize| tallies[&host].0 > 1 && 2 * tallies[&host].1 > tallies[&host].0;

    // A slow host gets one warning for all its links.
    let mut warnings = BTreeMap::new();
    for (hosts, (link, figures)) in pairs.iter().filter_map(|(hosts, slow)| Some((hosts, slow.as_ref()?))) {
        let Link { from, to, distance, .. } = link;
        let mut blamed = [from, to].into_iter().filter(|end| is_slow_host(end.host_index)).peekable();
        if blamed.peek().is_none() {
            warnings.insert(*hosts, format!("the link from {} to {} is slow: {figures}", from.host, to.host));
        }
        for end in blamed {
            let place = if *distance == Distance::Network { "the network" } else { distance.label() };
            let warning = || format!("{} is slow ({place}): {figures}", end.host);
            warnings.entry([end.host_index; 2]).or_insert_with(warning);
        }
    }
    warnings.into_values().collect()
}

/// The value that this share of the values, at least one, lie below.
pub(crate) fn quantile(values: impl Iterator<Item = f64>, share: f64) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * share) as usize).min(values.len() - 1)]
}

pub(crate) fn rate(bytes_per_second: f64) -> String {
    match bytes_per_second {
        1e9.. => format!("{:.1} GB/s", bytes_per_second / 1e9),
        _ => format!("{:.1} MB/s", bytes_per_second / 1e6),
    }
}

pub(crate) fn time(seconds: f64) -> String {
    format!("{:.2} us", seconds * 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::speed::End;

    /// The warnings for `hosts` hosts, where `slowness` divides the bandwidth from one to another.
    fn warnings(hosts: usize, distance: Distance, slowness: impl Fn(usize, usize) -> f64) -> Vec<String> {
        let end = |index| End { rank: index, host: format!("h{index}"), host_index: index };
        let pairs = (0..hosts).flat_map(|from| (0..hosts).map(move |to| (from, to)));
        let links: Vec<_> = pairs
            .filter(|(from, to)| (from != to) == (distance == Distance::Network))
            .map(|(from, to)| Link {
                from: end(from),
                to: end(to),
                distance,
                transport: String::new(),
                latency_seconds: 1e-6,
                bytes_per_second: 1e10 / slowness(from, to),
            })
            .collect();
        find(&Vec::from_iter(&links))
    }

    #[test]
    fn ordinary_differences_draw_no_warning() {
        assert!(warnings(8, Distance::Network, |from, to| 1.0 + (from + to) as f64 / 20.0).is_empty());
    }

    #[test]
    fn a_slow_host_is_named_once_and_its_peers_are_not() {
        let expected = ["h2 is slow (the network): 1.0 GB/s against 10.0 GB/s"];
        for hosts in [3, 4, 20] {
            let both_ways = |from, to| if from == 2 || to == 2 { 10.0 } else { 1.0 };
            assert_eq!(warnings(hosts, Distance::Network, both_ways), expected);
            assert_eq!(warnings(hosts, Distance::Network, |from, _| both_ways(from, from)), expected);
        }
        let memory = warnings(4, Distance::Cache, |from, _| if from == 1 { 5.0 } else { 1.0 });
        assert_eq!(memory, ["h1 is slow (same cache): 2.0 GB/s against 10.0 GB/s"]);
    }

    #[test]
    fn a_single_slow_link_is_named_by_both_ends() {
        for hosts in [2, 3, 20] {
            let found =
                warnings(hosts, Distance::Network, |from, to| if (from, to) == (1, 0) { 4.0 } else { 1.0 });
            assert_eq!(found, ["the link from h1 to h0 is slow: 2.5 GB/s against 10.0 GB/s"]);
        }
    }
}
