//! Shared memory as a component. It has no endpoint to open or close, and what was sent outlives its sender.

use super::Shm;
use crate::{Component, Peer};

impl Component for Shm {
    fn name(&self) -> &'static str {
        "shm"
    }

    fn reaches(&self, peer: Peer, _card: &str) -> bool {
        self.local(peer).is_some()
    }

    fn leave(&mut self) -> bool {
        self.node.set_left(true);
        true
    }

    fn rejoin(&mut self) {
        self.node.set_left(false);
    }
}
