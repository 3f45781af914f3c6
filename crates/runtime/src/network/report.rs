//! What the network uses, for showing to the user.

use crate::{Peer, enter, memory};

/// The way to a peer.
#[derive(Clone, Debug)]
pub struct Route {
    /// As `DUNLIN_TRANSPORTS` spells it.
    pub transport: &'static str,
    /// Each NIC or interface of that transport, and how many bytes this rank has sent or fetched through it, to or
    /// from any peer.
    pub rails: Vec<(String, u64)>,
}

pub fn route_to(peer: Peer) -> Route {
    match &mut enter().transport().remote {
        Some(remote) if !memory::is_shared_with(peer) || super::is_offloaded() => {
            let component = remote.component_for(peer);
            Route { transport: component.name(), rails: component.rails() }
        }
        _ => Route { transport: "shm", rails: Vec::new() },
    }
}

/// Why this rank does not use the fabric that it was expected to, at all or for some peer.
pub fn fallback() -> Option<String> {
    enter().transport().remote.as_ref()?.fallback.clone()
}
