//! Put, get and accumulate (section 12.3).
//!
//! An operation on mapped memory is complete on return. Otherwise its buffers are in use until the next
//! synchronisation or, if it is made into a request, until that completes.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Element, Kernel, Operator};
use dunlin_engine::Peer;
use dunlin_rma::{Deferred, Operation, Place, Target, Ticket};

use super::Win;
use super::epoch::Entry;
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
pub struct Started(Stage);

#[derive(Clone, Copy)]
enum Stage {
    Issued(Peer, Ticket),
    /// It waits for the post of this rank.
    Deferred(usize),
}

impl Started {
    const DONE: Self = Self(Stage::Issued(Peer(0), Ticket::DONE));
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
        self.transfer(origin, remote, origin.len(), true)
    }

    #[inline(always)]
    pub fn get(&self, origin: &Buffer, remote: Remote) -> Result<Started> {
        self.transfer(origin, remote, remote.fitting(origin)?, false)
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
        let old = result.unwrap_or(&Buffer::EMPTY);
        self.perform(remote, len, Operation::Combine { kernel, source: origin, old })
    }

    /// The first step of [`accumulate`](Self::accumulate) for one element, which needs no kernel. It does all of the
    /// operation, or nothing.
    #[inline(always)]
    pub fn try_fetch_and_op(
        &self,
        operator: Operator,
        element: Element,
        [origin, result]: [&Buffer; 2],
        rank: i32,
        disp: usize,
    ) -> Option<()> {
        let (target, place) = self.locate(Remote::bytes(rank, disp, element.size()), element.size())?;
        target.try_instruction(place, operator, element, origin, result)
    }

    /// Stores `new` if the target equals `expected`, and leaves its earlier value in `result`. All are one number.
    #[inline]
    pub fn compare_and_swap(
        &self,
        new: &Buffer,
        expected: &Buffer,
        result: &Buffer,
        is_integer: bool,
        rank: i32,
        disp: usize,
    ) -> Result<Started> {
        let len = result.len();
        let is_number = len.is_power_of_two() && len <= 16 && new.len() == len && expected.len() == len;
        ensure!(is_number, Type, "only a single integer can be compared and swapped");
        let operation = Operation::CompareSwap { is_integer, new, expected, old: result };
        self.perform(Remote::bytes(rank, disp, len), len, operation)
    }

    /// A request that completes when the operation's buffers are free.
    #[inline]
    pub fn request(self: &Arc<Self>, Started(stage): Started) -> Result<Request> {
        match stage {
            Stage::Issued(_, Ticket::DONE) => Ok(Request::DONE),
            Stage::Issued(peer, ticket) => Ok(self.spawn_request(peer, ticket)),
            // The standard allows requests only in passive-target epochs, so this one need not be local.
            Stage::Deferred(rank) => {
                const CALL: &str = "MPI_Win_start";
                self.await_post(CALL, rank)?;
                let peer = self.member(rank).target.peer();
                self.operations.quiet_locally(Some(peer), || self.blocked_on(CALL, rank))?;
                Ok(Request::DONE)
            }
        }
    }

    fn spawn_request(self: &Arc<Self>, peer: Peer, ticket: Ticket) -> Request {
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
    fn perform(&self, remote: Remote, len: usize, operation: Operation<&Buffer>) -> Result<Started> {
        match self.try_mapped(remote, len, operation) {
            Some(()) => Ok(Started::DONE),
            None => self.perform_otherwise(remote, len, operation),
        }
    }

    /// [`perform`](Self::perform) for a put or get, whose arguments stay in registers while the memory is mapped.
    #[inline(always)]
    fn transfer(&self, origin: &Buffer, remote: Remote, len: usize, is_put: bool) -> Result<Started> {
        #[inline(always)]
        fn operation(origin: &Buffer, is_put: bool) -> Operation<&Buffer> {
            if is_put { Operation::Put(origin) } else { Operation::Get(origin) }
        }
        #[inline(never)]
        fn otherwise(
            win: &Win,
            origin: Buffer,
            at: (i32, usize),
            place: Place,
            len: usize,
            is_put: bool,
        ) -> Result<Started> {
            win.perform_otherwise(Remote { rank: at.0, disp: at.1, place }, len, operation(&origin, is_put))
        }
        if self.try_mapped(remote, len, operation(origin, is_put)).is_some() {
            return Ok(Started::DONE);
        }
        std::hint::cold_path();
        otherwise(self, origin.clone(), (remote.rank, remote.disp), remote.place.moved(0), len, is_put)
    }

    #[inline(always)]
    fn try_mapped(&self, remote: Remote, len: usize, operation: Operation<&Buffer>) -> Option<()> {
        let (target, place) = self.locate(remote, len)?;
        target.try_mapped(place, operation)
    }

    /// The first `len` bytes of `remote`, if its member is open and no observer needs telling.
    #[inline(always)]
    fn locate<'a>(&self, remote: Remote<'a>, len: usize) -> Option<(&Target, Place<'a>)> {
        let target = &self.opened(remote.rank)?.target;
        let offset = remote.disp.checked_mul(target.tag()).filter(|&offset| offset <= isize::MAX as usize)?;
        (len <= remote.place.len() && !dunlin_observer::is_on())
            .then_some((target, remote.place.moved(offset).prefix(len)))
    }

    #[inline(never)]
    fn perform_otherwise(
        &self,
        remote: Remote,
        len: usize,
        operation: Operation<&Buffer>,
    ) -> Result<Started> {
        match self.opened(remote.rank) {
            Some(member) => self.perform_on(&member.target, remote, len, operation),
            None => self.open_and_perform(remote, len, operation),
        }
    }

    #[inline(always)]
    fn perform_on(
        &self,
        target: &Target,
        remote: Remote,
        len: usize,
        operation: Operation<&Buffer>,
    ) -> Result<Started> {
        match self.operations.start(target, remote.place_in(target, len)?, operation) {
            Ok(ticket) => Ok(Started(Stage::Issued(target.peer(), ticket))),
            Err(error) => Err(self.refused(remote.rank, remote.disp, error)),
        }
    }

    #[cold]
    #[inline(never)]
    fn open_and_perform(&self, remote: Remote, len: usize, operation: Operation<&Buffer>) -> Result<Started> {
        if remote.rank == PROC_NULL {
            return Ok(Started::DONE);
        }
        let rank = self.check_rank(remote.rank)?;
        let target = &self.member(rank).target;
        let Entry::AwaitingPost(mut opening) = self.open(rank)? else {
            return self.perform_on(target, remote, len, operation);
        };
        let deferred = Deferred::new(target, remote.place_in(target, len)?, operation);
        opening.deferred.push(deferred.map_err(|error| self.refused(remote.rank, remote.disp, error))?);
        Ok(Started(Stage::Deferred(rank)))
    }

    #[cold]
    fn refused(&self, rank: i32, disp: usize, error: dunlin_rma::Error) -> Error {
        error!(RmaRange, "at displacement {disp} on rank {rank} of {self}, {error}")
    }
}

impl<'a> Remote<'a> {
    /// Where its first `len` bytes lie in `target`. The observer is told of the access.
    #[inline(always)]
    fn place_in(self, target: &Target, len: usize) -> Result<Place<'a>> {
        if len > self.place.len() {
            return Err(truncated("origin", len, self.place.len()));
        }
        dunlin_observer::sent(target.peer().0, len);
        let offset = self.disp.saturating_mul(target.tag()).min(isize::MAX as usize);
        Ok(self.place.moved(offset).prefix(len))
    }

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
