//! Spawned processes in the node memory of their parents.
//!
//! Where ranks may die, a node's memory has spare places for the processes that replace them. The job that made the memory
//! is its *founder*, and the others are *guests*. To a process, the one of another job at place `p` is peer `size + p`.

use dunlin_boot::{Job, Tenancy};
use dunlin_transport::shm::{Local, Places};

use crate::life::node;
use crate::topology::locality;
use crate::{Peer, failure, job, memory};

/// A node has as many spare places as founders, and at least so many.
const LEAST_SPARE: usize = 64;

/// Sets places aside for a job of `count` ranks that is about to be spawned, if there are enough.
pub fn invite(count: u32) -> Option<Tenancy> {
    let first = memory::is_allowed().then(|| node().claim_places(count as usize))??;
    Some(Tenancy { first: first.0.into(), ..job().tenancy() })
}

pub(crate) fn places(job: &Job) -> Places {
    let founders = job.tenancy().founders as usize;
    let has_spare = failure::is_tolerated() || job.as_guest.is_some();
    Places { founders, spare: if has_spare { founders.max(LEAST_SPARE) } else { 0 } }
}

/// The lowest number that is free for processes which share no memory with this one.
pub(crate) fn first_outsider() -> Peer {
    Peer(job().size + node().places().open_to_guests() as u32)
}

/// The place of a process of another job, if that is in this node's memory.
#[cold]
pub(crate) fn place_of(peer: Peer) -> Option<Local> {
    (job().size..first_outsider().0).contains(&peer.0).then(|| Local((peer.0 - job().size) as u16))
}

/// The process of another job in this node's memory that has published this contact, if there is one.
pub(crate) fn find(contact: &str) -> Option<Peer> {
    let mut places = (0..node().places().open_to_guests() as u16).map(Local);
    places.find(|&place| node().control_block(place).contact() == contact).map(memory::peer_at)
}

/// Tells the other jobs where this process runs. A guest counts as being beside one of the founders, since each job
/// numbers the caches in its own way.
pub(crate) fn publish_domains() {
    let (job, Places { founders, spare }) = (job(), node().places());
    if job.as_guest.is_some() {
        let founder = Local((memory::own_place() % founders) as u16);
        node().own().set_domains(node().control_block(founder).domains());
    } else if spare > 0 {
        node().own().set_domains(locality().places()[memory::own_place()].domains());
    }
}
