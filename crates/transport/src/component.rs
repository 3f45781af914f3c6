//! The life cycle of a transport: what the runtime needs of it besides moving data.
//!
//! ```text
//! probe -> open <-> suspend
//!           ^ v
//!     rejoin   leave -> close, as the process exits
//! ```
//!
//! Probing is in [`select`](crate::select). Like the rest of a transport, no call here blocks: those that return
//! `bool` start a protocol, and are called again between polls until they return true.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use crate::{Head, Peer, Region, Transport};

/// A transport that the runtime can hold in a list, knowing nothing else about it.
pub trait Component: Transport + Send {
    /// As `DUNLIN_TRANSPORTS` spells it.
    fn name(&self) -> &'static str;

    /// Opens the endpoints, at the start or after [`suspend`](Self::suspend). Peers' cards are looked up afresh.
    fn open(&mut self) -> Result<(), String> {
        Ok(())
    }

    /// The address that the job's other ranks need in order to reach the open endpoints. It holds no secret.
    fn card(&self) -> String {
        String::new()
    }

    /// Whether `peer`, whose component of the same name published `card`, can be reached. Both ends agree.
    fn reaches(&self, peer: Peer, card: &str) -> bool;

    /// Follows the report that `peer` has failed. If nothing has ever been sent to it, another component can take over:
    /// this then gives the control packets that were waiting.
    fn take_unsent(&mut self, _peer: Peer) -> Option<Vec<(Head, Vec<u8>)>> {
        None
    }

    /// Works towards closing every endpoint to the job's ranks, with nothing lost, and tells whether that is done.
    fn suspend(&mut self) -> bool {
        true
    }

    /// Works towards being free to exit, with nothing lost, and tells whether that is done.
    fn leave(&mut self) -> bool {
        true
    }

    /// Undoes [`leave`](Self::leave).
    fn rejoin(&mut self) {}

    /// Whether it must be [closed](Self::close) before the process exits.
    fn must_close(&self) -> bool {
        false
    }

    /// Closes every endpoint at once. Whatever is still on its way is lost.
    fn close(&mut self) {}

    /// What a thread can sleep on until the transport needs attention. It stays the same for the component's life.
    fn wakeup(&self) -> std::io::Result<Wakeup> {
        Ok(Wakeup::default())
    }

    /// Follows a poll that found nothing. Arms [`Wakeup::input`], and tells how long the next poll may wait.
    fn prepare_sleep(&mut self) -> Duration {
        Duration::MAX
    }

    /// Each NIC or interface in use, and how many bytes this process has sent or fetched through it.
    fn rails(&self) -> Vec<(String, u64)> {
        Vec::new()
    }

    /// Whether its gets and puts need nothing of the target's CPU. A key for puts then serves gets too, and any peer.
    fn has_rdma(&self) -> bool {
        false
    }

    /// Whether it takes [atomic transfers](crate::Access::Atomic) with `key`, to any rank of the job and to this one.
    /// Without a key, whether it takes any.
    fn has_atomics(&self, _key: Option<&crate::Key>) -> bool {
        false
    }

    /// A count that grows whenever a poll moves bytes, whether or not it returns an event.
    fn activity(&self) -> u64 {
        0
    }

    /// Its dealings with processes of other jobs, if it can reach them.
    fn other_jobs(&mut self) -> Option<&mut dyn OtherJobs> {
        None
    }

    /// Whether it registers memory, and so has a use for [`begin_cacheable`](Self::begin_cacheable).
    fn registers_memory(&self) -> bool {
        false
    }

    /// Notes that `memory` stays mapped until [`end_cacheable`](Self::end_cacheable), so that its registrations may
    /// be cached.
    fn begin_cacheable(&mut self, _memory: Region) {}

    /// Drops the cached registrations of `memory`, before it is freed.
    fn end_cacheable(&mut self, _memory: Region) {}
}

/// With a port's number it still fits the shortest `MPI_MAX_PORT_NAME`.
pub const LONGEST_CONTACT: usize = 230;

/// Connections to processes of other jobs, for `MPI_Comm_connect` and `MPI_Comm_spawn`.
pub trait OtherJobs {
    /// Listens wherever another job may call from, from now on.
    fn admit(&mut self) -> Result<(), String>;

    /// What a process of another job needs in order to connect: at most [`LONGEST_CONTACT`] ASCII characters, none
    /// of them a space or a semicolon. Whoever has it is let in.
    fn contact(&mut self) -> String;

    /// Numbers the process whose contact this is. The same process always gets the same number.
    fn add_peer(&mut self, contact: &str) -> Result<Peer, String>;

    /// Says whether the loss of another job's process is a failure of this one. At first it is not.
    fn set_connected(&mut self, peer: Peer, connected: bool);

    /// Whether another job's process has ended or cannot be reached. Adding it again makes another attempt.
    fn is_lost(&mut self, peer: Peer) -> bool;
}

/// How a sleeping thread learns that a transport needs attention. It is used without the engine's lock.
#[derive(Default)]
pub struct Wakeup {
    /// Readable while a poll has work.
    pub input: Option<OwnedFd>,
    /// Input may come with no descriptor becoming readable, so sleeps must be short.
    pub needs_polling: bool,
    /// The descriptor is of use only after [`Component::prepare_sleep`].
    pub needs_arming: bool,
    /// Expires when batched sends are overdue.
    pub flush_timer: Option<Arc<dyn FlushTimer>>,
}

/// A descriptor that becomes readable when batched sends have waited too long for a poll.
pub trait FlushTimer: AsFd + Send + Sync {
    /// Makes the descriptor unreadable again, and tells whether the transport must be flushed now.
    fn acknowledge(&self) -> bool;
}

/// Who this process is in its job: what a network transport is made from.
pub struct Membership {
    /// The job's random id.
    pub job: u64,
    /// This process's rank in it.
    pub rank: Peer,
    /// How many ranks it has.
    pub size: u32,
    /// Processes of other jobs are numbered from here on.
    pub first_outsider: Peer,
    /// Whether some of them are on other hosts.
    pub spans_hosts: bool,
    /// What all of them know and nobody else does.
    pub secret: [u8; 32],
    /// Gives the [card](Component::card) of a rank.
    pub directory: crate::Directory,
    /// Tells the user of a fault that the job survives.
    pub warn: fn(&str),
    /// Whether the node's ranks outnumber its CPUs just now, so that a fruitless poll costs a switch of processes.
    pub is_oversubscribed: fn() -> bool,
}
