//! The commonest calls, by the engine's express path.
//!
//! Each does all of its work or, for whatever reason, nothing: the general call then does it, or reports the
//! error. What it has done, it tells the `witness`.

use dunlin_engine::{Mode, Pace};
use dunlin_observer::Witness;
use dunlin_runtime::express;

use super::Route;
use crate::{Comm, Request, Status};

impl Comm {
    /// A standard send, which `is_blocking` or else may be one of a burst.
    #[inline(always)]
    pub fn send_express(
        &self,
        data: &[u8],
        dest: i32,
        tag: i32,
        is_blocking: bool,
        witness: impl Witness,
    ) -> Option<()> {
        let Route { peer, envelope } = self.plain_route(dest, tag)?;
        if self.standard_mode != Mode::Standard {
            return None;
        }
        express::send(peer, &envelope, data, if is_blocking { Pace::Now } else { Pace::Batched })?;
        witness.sent(peer.0, data.len());
        Some(())
    }

    /// # Safety
    /// `room` may be written.
    #[inline(always)]
    pub unsafe fn recv_express(
        &self,
        room: *mut [u8],
        source: i32,
        tag: i32,
        witness: impl Witness,
    ) -> Option<Status> {
        let from = self.peers().get(source as u32 as usize)?;
        // SAFETY: the caller's promise.
        let status = unsafe { express::recv(from, &self.plain_pattern(source, tag)?, room) }?;
        witness.completed(from.0);
        Some(status.into())
    }

    /// # Safety
    /// `room` is lent until the request is complete.
    #[inline(always)]
    pub unsafe fn irecv_express(
        &self,
        room: *mut [u8],
        source: i32,
        tag: i32,
        witness: impl Witness,
    ) -> Option<Request> {
        let pattern = self.plain_pattern(source, tag).filter(|_| witness.admits(room.len()))?;
        // SAFETY: the caller's promise.
        unsafe { express::irecv(&pattern, room) }.map(Request::Transfer)
    }

    /// An `MPI_Iprobe` that finds nothing.
    #[inline(always)]
    pub fn iprobe_in_vain(&self, source: i32, tag: i32) -> Option<()> {
        self.plain_pattern(source, tag)?;
        express::probe_in_vain()
    }
}
