//! Probes and matched probes (MPI 5.0, section 3.8).

use dunlin_datatype::Buffer;
use dunlin_engine::MessageId;
use dunlin_runtime as runtime;

use crate::{Comm, Completion, Error, Request, Result, Status};

/// A message that a matched probe has taken out of matching. Only one clone may be received.
#[derive(Clone)]
#[must_use]
pub struct Message(Option<MessageId>);

impl Message {
    /// What a probe of `MPI_PROC_NULL` finds.
    pub const NO_PROC: Self = Self(None);

    pub fn is_no_proc(&self) -> bool {
        self.0.is_none()
    }

    pub fn recv(self, buffer: &Buffer) -> Completion {
        self.irecv(buffer).wait("MPI_Mrecv")
    }

    pub fn irecv(self, buffer: &Buffer) -> Request {
        match self.0 {
            Some(id) => Request::Transfer(runtime::enter().irecv_claimed(id, buffer)),
            None => Request::NoProc,
        }
    }
}

impl Comm {
    #[inline(always)]
    pub fn probe(&self, source: i32, tag: i32) -> Result<Status> {
        let Some(pattern) = self.pattern(source, tag)? else { return Ok(Status::NO_PROC) };
        let why = || self.blocked_probing("MPI_Probe", source, tag);
        // A poll would move the message to the unexpected queue, so one that is about to come is awaited without polling.
        runtime::spin_briefly(
            #[inline(always)]
            || (!runtime::enter().is_idle()).then_some(()),
        );
        let probed = runtime::wait_for_input(
            &why,
            #[inline(always)]
            |engine| engine.probe_or_fail(pattern).or_else(|| engine.probe_input(pattern).map(Ok)),
        );
        probed.map(found).map_err(Error::of_obstacle)
    }

    #[inline(always)]
    pub fn iprobe(&self, source: i32, tag: i32) -> Result<Option<Status>> {
        let Some(pattern) = self.pattern(source, tag)? else { return Ok(Some(Status::NO_PROC)) };
        let probed = runtime::test_for_input(
            #[inline(always)]
            |engine| engine.probe_or_fail(pattern),
        );
        Ok(probed.transpose().map_err(Error::of_obstacle)?.map(found))
    }

    pub fn mprobe(&self, source: i32, tag: i32) -> Result<(Message, Status)> {
        let Some(pattern) = self.pattern(source, tag)? else { return Ok(NOBODY) };
        let why = || self.blocked_probing("MPI_Mprobe", source, tag);
        let probed = runtime::wait_for_input(
            &why,
            #[inline(always)]
            |engine| engine.claim_or_fail(pattern),
        );
        probed.map(claimed).map_err(Error::of_obstacle)
    }

    pub fn improbe(&self, source: i32, tag: i32) -> Result<Option<(Message, Status)>> {
        let Some(pattern) = self.pattern(source, tag)? else { return Ok(Some(NOBODY)) };
        let probed = runtime::test_for_input(|engine| engine.claim_or_fail(pattern));
        Ok(probed.transpose().map_err(Error::of_obstacle)?.map(claimed))
    }

    /// A probe leaves nothing in the engine for a report to show, so this tells what it looks for.
    #[cold]
    fn blocked_probing(&self, call: &'static str, source: i32, tag: i32) -> runtime::Blocked {
        let source = if source < 0 { "any rank".into() } else { format!("rank {source}") };
        let tag = if tag < 0 { "any tag".into() } else { format!("tag {tag}") };
        runtime::Blocked::new(call, format!("from {source} with {tag} on {self}"))
    }
}

const NOBODY: (Message, Status) = (Message::NO_PROC, Status::NO_PROC);

#[inline]
fn found(status: dunlin_engine::Status) -> Status {
    Status { source: status.source, tag: status.tag, bytes: status.sent, cancelled: false }
}

fn claimed((id, status): (MessageId, dunlin_engine::Status)) -> (Message, Status) {
    (Message(Some(id)), found(status))
}
