//! Waiting for and testing many requests (MPI 5.0, sections 3.7.5 and 3.7.6).

use dunlin_runtime::{self as runtime, Blocked};

use super::{RequestId, RequestRef, State, is_over, wait_if_pending};
use crate::{Completion, Error, Status};

/// An array of requests, some of them null, in whatever form the caller keeps them.
pub trait RequestList {
    /// Whether requests are completed, or only looked at as by `MPI_Request_get_status_all`.
    const COMPLETES: bool = true;

    fn count(&self) -> usize;

    /// It may be called under the engine's lock.
    fn get(&self, index: usize) -> Option<RequestRef<'_>>;

    /// The request, if it is a plain send or receive.
    fn transfer(&self, index: usize) -> Option<RequestId> {
        if let RequestRef::Transfer(id) = self.get(index)? { Some(id) } else { None }
    }

    /// Like [`release`](Self::release), for a plain send or receive. It is called under the engine's lock.
    fn release_transfer(&mut self, index: usize) {
        self.release(index);
    }

    /// Makes null a request that is over.
    fn release(&mut self, index: usize);
}

/// The errors of a call that completes many requests, each with the position of its status.
pub type Failures = Vec<(usize, Error)>;

/// What a search for any one request found.
pub enum AnyDone {
    /// Every request is null or inactive.
    NoneActive,
    One(usize, Completion),
}

/// The calls that work on a [`RequestList`].
pub struct Requests<L>(pub L);

impl<L: RequestList> Requests<L> {
    /// Waits for every request, in time linear in their number, and reports each status with its index.
    #[inline]
    pub fn wait_all(mut self, mut report: impl FnMut(usize, Status)) -> Failures {
        let (mut index, mut failures) = (0, Failures::new());
        loop {
            index = self.finish_plain(index, &mut report);
            if index == self.0.count() {
                return failures;
            }
            let why = || self.blocked("MPI_Waitall", index);
            if !self.0.transfer(index).is_some_and(|id| wait_if_pending(id, &why)) {
                report(index, self.wait_slowly(index, &mut failures));
                index += 1;
            }
        }
    }

    /// Completes all of the requests, or none.
    pub fn test_all(mut self, mut report: impl FnMut(usize, Status)) -> Option<Failures> {
        let mut next = 0;
        runtime::test(|| match self.find(next, |state| state == State::Pending) {
            Some(pending) => {
                next = pending;
                None
            }
            None => Some(()),
        })?;
        let mut failures = Failures::new();
        (0..self.0.count()).for_each(|index| report(index, self.finish_done(index, index, &mut failures)));
        Some(failures)
    }

    pub fn wait_any(mut self) -> AnyDone {
        let first = runtime::wait(|| self.blocked("MPI_Waitany", 0), || self.first_done());
        self.finish_any(first)
    }

    pub fn test_any(mut self) -> Option<AnyDone> {
        let first = runtime::test(|| self.first_done())?;
        Some(self.finish_any(first))
    }

    /// Waits for one request, and completes all that are done. `report` gets the position of a status, the
    /// request's index and the status. Returns how many there were, unless no request is active.
    pub fn wait_some(mut self, report: impl FnMut(usize, usize, Status)) -> Option<(usize, Failures)> {
        let first = runtime::wait(|| self.blocked("MPI_Waitsome", 0), || self.first_done());
        Some(self.finish_some(first?, report))
    }

    /// Like [`wait_some`](Self::wait_some), but the count may be 0.
    pub fn test_some(mut self, report: impl FnMut(usize, usize, Status)) -> Option<(usize, Failures)> {
        match runtime::test(|| self.first_done()) {
            Some(first) => Some(self.finish_some(first?, report)),
            None => Some((0, Failures::new())),
        }
    }

    /// Completes a run of transfers that have ended without incident, and returns the index after it.
    #[inline(never)]
    fn finish_plain(&mut self, mut index: usize, report: &mut impl FnMut(usize, Status)) -> usize {
        let mut engine = runtime::enter();
        while index < self.0.count()
            && let Some(id) = self.0.transfer(index)
            && let Some(status) = engine.take_plain(id)
        {
            self.0.release_transfer(index);
            report(index, status.into());
            index += 1;
        }
        index
    }

    #[inline(never)]
    fn wait_slowly(&mut self, index: usize, failures: &mut Failures) -> Status {
        let is_pending = || self.0.get(index).is_some_and(|request| request.state() == State::Pending);
        let why = || self.blocked("MPI_Waitall", index);
        self.0.get(index).inspect(|request| request.await_transfer(&why));
        runtime::wait(why, || (!is_pending()).then_some(()));
        self.finish_done(index, index, failures)
    }

    /// Completes a request that is not pending, and notes any error under the `position` of its status.
    fn finish_done(&mut self, index: usize, position: usize, failures: &mut Failures) -> Status {
        let Completion { status, error } = self.finish(index).expect("a request that is done stays done");
        failures.extend(error.map(|error| (position, error)));
        status
    }

    /// Completes one request, unless it is pending.
    fn finish(&mut self, index: usize) -> Option<Completion> {
        let Some(request) = self.0.get(index) else { return Some(Completion::EMPTY) };
        if !L::COMPLETES {
            return request.look();
        }
        let completion = request.poll()?;
        if !request.is_persistent() {
            self.0.release(index);
        }
        Some(completion)
    }

    fn finish_any(&mut self, index: Option<usize>) -> AnyDone {
        let Some(index) = index else { return AnyDone::NoneActive };
        AnyDone::One(index, self.finish(index).expect("a request that is done stays done"))
    }

    fn finish_some(
        &mut self,
        first: usize,
        mut report: impl FnMut(usize, usize, Status),
    ) -> (usize, Failures) {
        let (mut next, mut position, mut failures) = (Some(first), 0, Failures::new());
        while let Some(index) = next {
            report(position, index, self.finish_done(index, position, &mut failures));
            position += 1;
            next = self.find(index + 1, |state| state == State::Done);
        }
        (position, failures)
    }

    /// The first request that is done, or `Some(None)` if none is active, or `None` if all must be awaited.
    fn first_done(&self) -> Option<Option<usize>> {
        let mut pending = false;
        let done = self.find(0, |state| {
            pending |= state == State::Pending;
            state == State::Done
        });
        (done.is_some() || !pending).then_some(done)
    }

    /// The first request from `start` on whose state is `wanted`. A run of transfers takes the lock once.
    fn find(&self, start: usize, mut wanted: impl FnMut(State) -> bool) -> Option<usize> {
        let mut engine = None;
        (start..self.0.count()).find(|&index| match self.0.get(index) {
            None => false,
            Some(RequestRef::Transfer(RequestId::DONE) | RequestRef::NoProc) => wanted(State::Done),
            Some(RequestRef::Transfer(id)) => {
                let done = is_over(engine.get_or_insert_with(runtime::enter), id);
                wanted(if done { State::Done } else { State::Pending })
            }
            Some(RequestRef::Operation(operation)) => {
                engine = None;
                wanted(operation.state())
            }
        })
    }

    #[cold]
    fn blocked(&self, call: &'static str, start: usize) -> Blocked {
        let Some(index) = self.find(start, |state| state == State::Pending) else {
            return Blocked::new(call, "");
        };
        let request = self.0.get(index).map(RequestRef::describe).unwrap_or_default();
        Blocked::new(call, format!("{request} (request {index} of {})", self.0.count()))
    }
}
