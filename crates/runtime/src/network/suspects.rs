//! Connections that have broken in a job that tolerates failures. Either the launcher soon confirms that the rank at the
//! other end is gone, or a link is at fault, and that ends the job.

use std::time::{Duration, Instant};

use dunlin_transport::{Event, Peer};
use hashbrown::HashSet;

/// Allowed for the news to travel, once the launcher has given up on a host.
const NEWS_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Suspects {
    /// Each loss, with the time at which it counts as unexplained. The oldest is first.
    losses: Vec<(Instant, Option<Peer>, Box<str>)>,
    gone: HashSet<Peer>,
}

impl Suspects {
    /// A loss that names no peer is put down to any rank that is gone.
    pub fn add(&mut self, peer: Option<Peer>, cause: Box<str>) {
        if !peer.map_or(!self.gone.is_empty(), |peer| self.gone.contains(&peer)) {
            let patience = 2 * dunlin_params::get().launch.host_timeout + NEWS_TIME;
            self.losses.push((Instant::now() + patience, peer, cause));
        }
    }

    pub fn note_gone(&mut self, peer: Peer) {
        self.gone.insert(peer);
        self.losses.retain(|(_, lost, _)| lost.is_some_and(|lost| lost != peer));
    }

    /// The report of a loss that has stayed unexplained.
    #[inline]
    pub fn take_overdue(&mut self) -> Option<Event> {
        self.losses.first().filter(|(deadline, ..)| *deadline <= Instant::now())?;
        let (_, peer, cause) = self.losses.remove(0);
        Some(Event::Failed { peer, cause })
    }
}
