//! A provider's NICs, and which of them a rank takes as rails.

use std::net::IpAddr;

use dunlin_sys::CpuSet;
use dunlin_sys::topology::{Level, Topology};
use ipnet::IpNet;

use super::MAX_RAILS;
use super::abi::{self, Info};
use super::library::text;

/// A NIC or an interface.
pub(super) struct Domain {
    pub name: String,
    pub info: *mut Info,
    /// The fabric's name and the kind of link. NICs that differ in it do not reach each other.
    pub fabric: String,
    /// Empty if it has no IP address.
    pub subnet: String,
    /// The NIC as the topology knows it.
    device: String,
    /// In bits per second, or 0 if the provider does not say.
    speed: usize,
    is_down: bool,
}

impl Domain {
    /// `networks` are the host's addresses.
    ///
    /// # Safety
    /// `info` is an entry of the answer to `fi_getinfo`.
    pub unsafe fn new(info: *mut Info, networks: &[IpNet]) -> Self {
        // SAFETY: libfabric fills in every attribute structure, but the NIC and its parts may be null. The format
        // tells the type of the source address.
        unsafe {
            let Info { domain_attr, fabric_attr, nic, addr_format, src_addr, .. } = *info;
            let name = text((*domain_attr).name);
            let link = nic.as_ref().and_then(|nic| nic.link.as_ref());
            let bus = nic.as_ref().and_then(|nic| nic.bus.as_ref()).filter(|bus| bus.kind == abi::BUS_PCI);
            let ip = match addr_format {
                _ if src_addr.is_null() => None,
                abi::SOCKADDR_IN => {
                    Some(IpAddr::from((*src_addr.cast::<libc::sockaddr_in>()).sin_addr.s_addr.to_ne_bytes()))
                }
                abi::SOCKADDR_IN6 => {
                    Some(IpAddr::from((*src_addr.cast::<libc::sockaddr_in6>()).sin6_addr.s6_addr))
                }
                _ => None,
            };
            let network = networks.iter().find(|network| Some(network.addr()) == ip);
            Self {
                info,
                fabric: text((*fabric_attr).name)
                    + &link.map(|link| text(link.network_type)).unwrap_or_default(),
                subnet: network.map(|network| network.trunc().to_string()).unwrap_or_default(),
                device: bus.map_or_else(
                    || name.clone(),
                    |bus| format!("{:04x}:{:02x}:{:02x}.{:x}", bus.domain, bus.bus, bus.device, bus.function),
                ),
                speed: link.map_or(0, |link| link.speed),
                is_down: link.is_some_and(|link| link.state == abi::LINK_DOWN),
                name,
            }
        }
    }

    /// 0 if a CPU that this rank may use is on the NIC's NUMA node, 1 if in its package, and otherwise 2.
    pub fn distance(&self) -> u8 {
        let (topology, allowed) = (Topology::host(), CpuSet::allowed());
        let cpus = topology.groups(Level::Numa, &allowed).filter_map(|node| node.first());
        let distance = |cpu| match topology.nearness(cpu, &self.device) {
            Level::Numa => 0,
            Level::Package => 1,
            _ => 2,
        };
        cpus.map(distance).min().unwrap_or(2)
    }
}

/// The default rails, the one to keep longest first.
///
/// They are on the host's fastest fabric. Of each of its subnets, which may not reach each other, they are the nearest
/// NICs. One of the first subnet always leads, so that any two ranks on like hosts have a subnet in common.
pub(super) fn nearest(all: &[Domain], distance: impl Fn(&Domain) -> u8) -> Vec<&Domain> {
    // `psm3` lists one of its NICs a second time under such a name.
    let is_usable = |domain: &&Domain| !domain.is_down && !domain.name.starts_with("autoselect");
    let mut usable: Vec<_> = all.iter().filter(is_usable).collect();
    if usable.is_empty() {
        usable.extend(all.first());
    }
    usable.sort_by_key(|domain| (std::cmp::Reverse(domain.speed), &domain.name));
    let Some(&first) = usable.first() else { return usable };
    let on_fabric = usable.into_iter().filter(|domain| domain.fabric == first.fabric);
    let mut ranked: Vec<_> = on_fabric.map(|domain| (distance(domain), domain)).collect();
    ranked.sort_by_key(|&(distance, _)| distance);
    let best_of = |subnet: &str| ranked.iter().find(|(_, domain)| domain.subnet == subnet).map(|best| best.0);
    let is_nearest = |(distance, domain): &&(u8, &Domain)| Some(*distance) == best_of(&domain.subnet);
    let mut chosen: Vec<_> = ranked.iter().filter(is_nearest).map(|&(_, domain)| domain).collect();
    let common = chosen.iter().position(|domain| domain.subnet == first.subnet).unwrap_or(0);
    chosen[..=common].rotate_right(1);
    chosen.truncate(MAX_RAILS);
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each NIC is its name, fabric, subnet, speed and distance.
    fn choice(nics: &[(&str, &str, &str, usize, u8)]) -> Vec<String> {
        let domain = |&(name, fabric, subnet, speed, distance): &(&str, &str, &str, usize, u8)| Domain {
            name: name.into(),
            info: std::ptr::null_mut(),
            fabric: fabric.into(),
            subnet: subnet.into(),
            device: distance.to_string(),
            speed,
            is_down: speed == 0,
        };
        let all: Vec<_> = nics.iter().map(domain).collect();
        nearest(&all, |domain| domain.device.parse().unwrap())
            .iter()
            .map(|domain| domain.name.clone())
            .collect()
    }

    #[test]
    fn a_rank_takes_the_nearest_nics_of_the_fastest_fabric() {
        let storage = ("a_storage", "roce", "s", 25, 0);
        assert_eq!(choice(&[storage, ("b", "ib", "x", 200, 2), ("c", "ib", "x", 200, 1)]), ["c"]);
        assert_eq!(
            choice(&[("b", "ib", "", 200, 0), ("c", "ib", "", 200, 0), ("d", "ib", "", 0, 0)]),
            ["b", "c"]
        );
        assert_eq!(choice(&[("autoselect_one", "f", "", 1, 0), ("n", "f", "", 1, 2)]), ["n"]);
        assert_eq!(choice(&[("autoselect_one", "f", "", 1, 0)]), ["autoselect_one"]);
    }

    #[test]
    fn all_ranks_have_the_first_subnet_in_common() {
        let nics = ["a", "b", "c", "d", "e", "f"]
            .map(|name| (name, "ib", name, 400, if name < "c" { 2 } else { 0 }));
        assert_eq!(choice(&nics), ["a", "c", "d", "e"]);
    }
}
