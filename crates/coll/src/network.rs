//! What the algorithms need from the process they run in, be it real or simulated.
//!
//! They reach it through a trait object, so they compile once. An indirect call costs little beside a
//! message, and the shared-memory algorithms make none.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::Poll;

use dunlin_datatype::Buffer;
use dunlin_engine::{Envelope, Host, Mode, Pace, Pattern, Peer, RequestId, Status};
use dunlin_params::settings::coll::Coll;
use dunlin_runtime::Process;
use dunlin_runtime::memory::{self, Block, Extent, Mapping};

use crate::Result;
use crate::shared::Supply;

/// An algorithm under way.
pub(crate) type Boxed<'a> = Pin<Box<dyn Future<Output = Result> + 'a>>;

/// Waits until `condition` gives a value. Whoever drives a collective polls it again unasked.
pub(crate) fn until<T>(mut condition: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| condition().map_or(Poll::Pending, Poll::Ready))
}

pub(crate) trait Network: Messages + Sync {
    fn settings(&self) -> &Coll;

    /// The node of a process of this job. Those of other jobs have none that all ranks agree on. Where
    /// shared memory is switched off, each rank counts as a node.
    fn node_of(&self, peer: Peer) -> Option<u32>;

    /// Whether this process shares its CPU with other ranks.
    fn is_oversubscribed(&self) -> bool;

    /// Whether this is a process, whose peers may sleep and have parcels, and not a simulated rank.
    fn is_real(&self) -> bool;

    fn may_write_past_cache(&self) -> bool;

    fn supply(&self) -> &Supply;

    /// Zeroed pages that the other ranks of the node can attach.
    fn allocate(&self, len: usize) -> Option<(Box<dyn Memory>, Extent)>;

    fn attach(&self, extent: Extent) -> Option<Box<dyn Memory>>;
}

/// The engine's operations that collectives use.
pub(crate) trait Messages {
    fn isend(&self, peer: Peer, envelope: Envelope, buffer: &Buffer) -> RequestId;
    fn irecv(&self, pattern: Pattern, buffer: &Buffer) -> RequestId;
    fn take(&self, id: RequestId) -> Option<Status>;
    fn cancel(&self, id: RequestId);
    fn detach(&self, id: RequestId);
}

/// Shared memory, which stays mapped until this is dropped.
pub(crate) trait Memory {
    fn start(&self) -> *mut u8;
}

impl<H: Host> Messages for H {
    /// It leaves at once, since this rank may be about to return from the collective.
    fn isend(&self, peer: Peer, envelope: Envelope, buffer: &Buffer) -> RequestId {
        self.with(|engine| engine.start_send(peer, envelope, buffer, Mode::Standard, Pace::Now))
    }

    fn irecv(&self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        self.with(|engine| engine.irecv(pattern, buffer))
    }

    fn take(&self, id: RequestId) -> Option<Status> {
        self.with(|engine| engine.take(id))
    }

    fn cancel(&self, id: RequestId) {
        self.with(|engine| engine.cancel(id));
    }

    fn detach(&self, id: RequestId) {
        self.with(|engine| engine.detach(id));
    }
}

impl Network for Process {
    fn settings(&self) -> &Coll {
        &dunlin_params::get().coll
    }

    fn node_of(&self, peer: Peer) -> Option<u32> {
        let job = dunlin_runtime::job();
        (peer.0 < job.size).then(|| if memory::is_allowed() { job.nodes.node_of(peer.0) } else { peer.0 })
    }

    fn is_oversubscribed(&self) -> bool {
        dunlin_runtime::is_oversubscribed()
    }

    fn is_real(&self) -> bool {
        true
    }

    fn may_write_past_cache(&self) -> bool {
        dunlin_params::get().shm.past_cache
    }

    fn supply(&self) -> &Supply {
        static SUPPLY: LazyLock<Supply> = LazyLock::new(Supply::default);
        &SUPPLY
    }

    fn allocate(&self, len: usize) -> Option<(Box<dyn Memory>, Extent)> {
        let block = memory::allocate(len).ok()?;
        let extent = block.extent();
        Some((Box::new(block), extent))
    }

    fn attach(&self, extent: Extent) -> Option<Box<dyn Memory>> {
        Some(Box::new(memory::attach(extent).ok()?))
    }
}

impl Memory for Block {
    fn start(&self) -> *mut u8 {
        self.as_ptr()
    }
}

impl Memory for Mapping {
    fn start(&self) -> *mut u8 {
        self.as_ptr()
    }
}
