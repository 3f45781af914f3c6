//! Put, get and accumulate (section 12.3).
//!
//! An operation on mapped memory is complete on return. Otherwise its buffers are in use until the next
//! synchronisation or, if it is made into a request, until that completes.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Kernel, Operator};
use dunlin_engine::Peer;
use dunlin_rma::{Context, Place, Target, Ticket};

use super::Win;
use crate::datatype::Datatype;
use crate::{Error, PROC_NULL, Request, Result};

/// The target's side of an operation.
#[derive(Clone, Copy)]
pub struct Remote<'a> {
    rank: i32,
    disp: usize,
    /// As if the displacement were 0.
    place: Place<'a>,
}

/// An operation that has started.
#[derive(Clone, Copy)]
pub struct Started {
    peer: Peer,
    ticket: Ticket,
}

impl<'a> Remote<'a> {
    /// `count` items, from `disp` of the rank's displacement units on.
    #[inline]
    pub fn new(rank: i32, disp: usize, count: usize, datatype: &'a Datatype) -> Result<Self> {
        datatype.check(count)?;
        Ok(Self { rank, disp, place: Place::typed(0, count, datatype.layout()) })
    }

    #[inline]
    pub fn bytes(rank: i32, disp: usize, len: usize) -> Self {
        Self { rank, disp, place: Place::bytes(0, len) }
    }
}

impl Win {
    #[inline(always)]
    pub fn put(&self, origin: &Buffer, remote: Remote) -> Result<Started> {
        // SAFETY: the target is a member's, and a buffer is valid for as long as it is used.
        self.perform(remote, origin.len(), |context, target, place| unsafe {
            context.put(target, place, origin)
        })
    }

    #[inline(always)]
    pub fn get(&self, origin: &Buffer, remote: Remote) -> Result<Started> {
        let len = remote.fitting(origin)?;
        // SAFETY: as in `put`.
        self.perform(remote, len, |context, target, place| unsafe { context.get(target, place, origin) })
    }

    /// Combines `origin` into the target, and stores the earlier values in any `result`. With `MPI_NO_OP`,
    /// `origin` is ignored.
    #[inline(always)]
    pub fn accumulate(
        &self,
        origin: &Buffer,
        result: Option<&Buffer>,
        remote: Remote,
        kernel: Kernel,
    ) -> Result<Started> {
        let fetched = result.map(|result| remote.fitting(result)).transpose()?;
        let (origin, len) = match (kernel.operator(), fetched) {
            (Operator::NoOp, Some(len)) => (&Buffer::EMPTY, len),
            (Operator::NoOp, None) => (&Buffer::EMPTY, 0),
            _ => (origin, origin.len()),
        };
        let result = result.unwrap_or(&Buffer::EMPTY);
        // SAFETY: as in `put`.
        self.perform(remote, len, |context, target, place| unsafe {
            context.combine(target, place, kernel, origin, result)
        })
    }

    /// Stores `new` if the target equals `expected`, and leaves its earlier value in `result`. All are one integer.
    #[inline]
    pub fn compare_and_swap(
        &self,
        new: &[u8],
        expected: &[u8],
        result: &Buffer,
        rank: i32,
        disp: usize,
    ) -> Result<Started> {
        let len = result.len();
        let is_integer = len.is_power_of_two() && len <= 16 && new.len() == len && expected.len() == len;
        ensure!(
            is_integer && result.contiguous().is_some(),
            Type,
            "only a single integer can be compared and swapped"
        );
        // SAFETY: as in `put`.
        self.perform(Remote::bytes(rank, disp, len), len, |context, target, place| unsafe {
            context.compare_swap(target, place.offset(), [new, expected], result)
        })
    }

    /// A request that completes when the operation's buffers are free.
    pub fn request(self: &Arc<Self>, Started { peer, ticket }: Started) -> Request {
        if ticket == Ticket::DONE {
            return Request::DONE;
        }
        let (named, blamed) = (self.clone(), self.clone());
        Request::spawn(move || format!("for a one-sided operation on {named}"), async move {
            let mut outcome = None;
            dunlin_runtime::until(|| {
                outcome = ticket.outcome(peer);
                outcome.is_some()
            })
            .await;
            outcome.unwrap_or(Ok(())).map_err(|error| Error::from(error).on(&blamed.identity))
        })
    }

    /// Starts an operation on the first `len` bytes of `remote`.
    #[inline(always)]
    fn perform(
        &self,
        remote: Remote,
        len: usize,
        start: impl FnOnce(&Context, &Target, Place) -> dunlin_rma::Result<Ticket>,
    ) -> Result<Started> {
        let Remote { rank, disp, place } = remote;
        let member = match self.opened(rank) {
            Some(member) => member,
            _ if rank == PROC_NULL => return Ok(Started { peer: Peer(0), ticket: Ticket::DONE }),
            _ => self.open(rank)?,
        };
        if len > place.len() {
            return Err(truncated("origin", len, place.len()));
        }
        dunlin_observer::sent(member.data.peer.0, len);
        let offset = disp.saturating_mul(member.disp_unit).min(isize::MAX as usize);
        match start(&self.operations, &member.data, place.moved(offset).prefix(len)) {
            Ok(ticket) => Ok(Started { peer: member.data.peer, ticket }),
            Err(error) => Err(self.refused(rank, disp, error)),
        }
    }

    #[cold]
    fn refused(&self, rank: i32, disp: usize, error: dunlin_rma::Error) -> Error {
        error!(RmaRange, "at displacement {disp} on rank {rank} of {self}, {error}")
    }
}

impl Remote<'_> {
    /// Its packed size, if `local` has room for that.
    #[inline(always)]
    fn fitting(&self, local: &Buffer) -> Result<usize> {
        let len = self.place.len();
        if len > local.len() && self.rank != PROC_NULL {
            Err(truncated("target", len, local.len()))
        } else {
            Ok(len)
        }
    }
}

#[cold]
fn truncated(side: &str, len: usize, room: usize) -> Error {
    error!(Truncate, "the {side} has {len} bytes of data, but the other side has room for {room}")
}
