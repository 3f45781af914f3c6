//! What the algorithms over messages need from the process they run in, be it real or simulated.
//!
//! They reach it through a trait object, so they compile once. An indirect call costs little beside a message.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Poll, ready};

use dunlin_boot::NodeMap;
use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Host, Mode, Pace, Pattern, Peer, RequestId, Status};
use dunlin_params::settings::coll::Coll;
use dunlin_runtime::{Process, memory};

use crate::error::Result;

/// An algorithm under way.
pub(crate) type Boxed<'a> = Pin<Box<dyn Future<Output = Result> + 'a>>;

/// Waits until `condition` gives a value. Whoever drives a collective polls it again unasked.
#[inline]
pub(crate) fn until<T>(mut condition: impl FnMut() -> Option<T>) -> impl Future<Output = T> {
    poll_fn(move |_| condition().map_or(Poll::Pending, Poll::Ready))
}

/// Runs two phases at once, each to its end: a phase that was dropped would leave its receives posted.
pub(crate) async fn both(
    first: impl Future<Output = Result>,
    second: impl Future<Output = Result>,
) -> Result {
    let (mut first, mut second) = (pin!(first), pin!(second));
    let mut polls = [Poll::Pending, Poll::Pending];
    poll_fn(|context| {
        if polls[0].is_pending() {
            polls[0] = first.as_mut().poll(context);
        }
        if polls[1].is_pending() {
            polls[1] = second.as_mut().poll(context);
        }
        Poll::Ready(ready!(polls[0].clone()).and(ready!(polls[1].clone())))
    })
    .await
}

pub(crate) trait Network: Messages + Sync {
    fn settings(&self) -> &Coll;

    /// The nodes of this job's processes, unless shared memory is switched off.
    fn nodes(&self) -> Option<&NodeMap>;

    /// The nodes of this job's processes, whichever transports join them.
    fn hosts(&self) -> &NodeMap;

    /// Whether this process deals with `peer`, which may be of another job, through shared memory.
    fn shares_memory_with(&self, _peer: Peer) -> bool {
        false
    }
}

/// The engine's operations that collectives use.
pub(crate) trait Messages {
    fn isend(&self, peer: Peer, envelope: Envelope, buffer: &Buffer) -> RequestId;
    fn irecv(&self, pattern: Pattern, buffer: &Buffer) -> RequestId;
    fn take(&self, id: RequestId) -> Option<Status>;
    fn cancel(&self, id: RequestId);
    fn detach(&self, id: RequestId);
    fn has_pending_in(&self, context: Context) -> bool;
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

    fn has_pending_in(&self, context: Context) -> bool {
        self.with(|engine| engine.has_pending_in(context))
    }
}

impl Network for Process {
    fn settings(&self) -> &Coll {
        &dunlin_params::get().coll
    }

    fn nodes(&self) -> Option<&NodeMap> {
        memory::is_allowed().then(|| self.hosts())
    }

    fn hosts(&self) -> &NodeMap {
        &dunlin_runtime::job().nodes
    }

    fn shares_memory_with(&self, peer: Peer) -> bool {
        memory::is_shared_with(peer)
    }
}
