//! What a context has outstanding, by peer.

use dunlin_engine::Peer;
use hashbrown::HashMap;

/// The numbers of a context's last requests to one peer; 0 for none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Mark {
    pub remote: u64,
    /// The last that holds a local buffer.
    pub local: u64,
    /// The last that a later operation could overtake.
    pub unordered: u64,
}

/// How far a request has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Its local buffers are free.
    Local,
    /// No later operation can overtake it.
    Ordered,
    /// It is complete at its target.
    Remote,
}

impl Mark {
    /// The last request that may not have reached `stage`.
    #[inline(always)]
    pub fn last_before(&self, stage: Stage) -> u64 {
        match stage {
            Stage::Local => self.local,
            Stage::Ordered => self.unordered,
            Stage::Remote => self.remote,
        }
    }
}

/// A map that needs no hashing while it has one entry.
pub(crate) struct Marks {
    first: Option<(Peer, Mark)>,
    others: Option<HashMap<Peer, Mark>>,
}

#[inline(never)]
fn other(others: &mut HashMap<Peer, Mark>, peer: Peer) -> Option<&mut Mark> {
    others.get_mut(&peer)
}

#[inline(never)]
fn other_entry(others: &mut Option<HashMap<Peer, Mark>>, peer: Peer) -> &mut Mark {
    others.get_or_insert_default().entry(peer).or_default()
}

impl Marks {
    pub const fn new() -> Self {
        Self { first: None, others: None }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none() && !self.has_others()
    }

    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Option<&mut Mark> {
        match &mut self.first {
            Some((first, mark)) if *first == peer => Some(mark),
            _ => other(self.others.as_mut()?, peer),
        }
    }

    #[inline(always)]
    pub fn entry(&mut self, peer: Peer) -> &mut Mark {
        if self.first.map_or_else(|| !self.has_others(), |(first, _)| first == peer) {
            return &mut self.first.get_or_insert((peer, Mark::default())).1;
        }
        other_entry(&mut self.others, peer)
    }

    #[inline(always)]
    pub fn remove(&mut self, peer: Peer) {
        if self.first.take_if(|(first, _)| *first == peer).is_none() {
            self.others.as_mut().map(|others| others.remove(&peer));
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Peer, Mark)> {
        self.first.into_iter().chain(self.others.iter().flatten().map(|(&peer, &mark)| (peer, mark)))
    }

    #[inline]
    fn has_others(&self) -> bool {
        self.others.as_ref().is_some_and(|others| !others.is_empty())
    }
}
