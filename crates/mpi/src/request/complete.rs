//! Waiting for and testing many requests (MPI 5.0, sections 3.7.5 and 3.7.6).

use dunlin_runtime::{self as runtime, Blocked, Engine};

use super::{RequestId, RequestRef, State};
use crate::{Completion, Error, Status};

/// An array of requests, some of them null, in whatever form the caller keeps them.
pub trait RequestList {
    /// Whether requests are completed, or only looked at as by `MPI_Request_get_status_all`.
    const COMPLETES: bool = true;

    fn count(&self) -> usize;

    /// It may be called under the engine's lock.
    fn get(&self, index: usize) -> Option<RequestRef<'_>>;

    /// What [`get`](Self::get) gives, if that is a send or receive which is not persistent.
    #[inline(always)]
    fn transfer(&self, index: usize) -> Option<RequestId> {
        if let RequestRef::Transfer(id) = self.get(index)? { Some(id) } else { None }
    }

    /// Makes null a request that is over.
    fn release(&mut self, index: usize);

    /// Like [`release`](Self::release), for a send or receive that is not persistent. It is called under the engine's lock.
    fn release_transfer(&mut self, index: usize) {
        self.release(index);
    }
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
    #[inline(always)]
    pub fn wait_all(mut self, mut report: impl FnMut(usize, Status)) -> Failures {
        let (mut index, mut failures) = (0, Failures::new());
        while let Some((next, is_pending)) = self.finish_successes(index, &mut report) {
            let has_advanced = std::mem::replace(&mut index, next) < next;
            if is_pending {
                if has_advanced {
                    runtime::let_senders_ahead(self.0.count() - index);
                }
                self.await_transfer(index);
            } else {
                report(index, self.wait_for_any_kind(index, &mut failures));
                index += 1;
            }
        }
        failures
    }

    /// Completes all of the requests, or none.
    pub fn test_all(self, report: impl FnMut(usize, Status)) -> Option<Failures> {
        let mut next = 0;
        runtime::test(|| match self.find(next, |state| state == State::Pending) {
            Some(pending) => {
                next = pending;
                None
            }
            None => Some(()),
        })?;
        Some(self.wait_all(report))
    }

    #[inline]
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

    /// Completes the sends and receives from `index` on for as long as they have succeeded. Returns the index of the
    /// request that stopped it, if one did, and whether that is a pending send or receive.
    #[inline(always)]
    fn finish_successes(
        &mut self,
        index: usize,
        report: &mut impl FnMut(usize, Status),
    ) -> Option<(usize, bool)> {
        let mut engine = runtime::enter();
        for index in index..self.0.count() {
            match self.attempt(index, &mut engine) {
                Some(Some(status)) => report(index, status),
                other => return Some((index, other.is_none())),
            }
        }
        None
    }

    /// [`RequestRef::attempt`], which also makes null a request that is over.
    #[inline(always)]
    fn attempt(&mut self, index: usize, engine: &mut Engine) -> Option<Option<Status>> {
        // The commonest kind has its own copy of the attempt, which the compiler then knows the kind in.
        match self.0.transfer(index) {
            Some(id) => self.attempt_with(index, |_| Some(RequestRef::Transfer(id)), engine),
            None => self.attempt_with(
                index,
                #[inline(always)]
                |list| list.get(index),
                engine,
            ),
        }
    }

    #[inline(always)]
    fn attempt_with(
        &mut self,
        index: usize,
        get: impl FnOnce(&L) -> Option<RequestRef<'_>>,
        engine: &mut Engine,
    ) -> Option<Option<Status>> {
        let Some(request) = get(&self.0) else { return Some(Some(Status::EMPTY)) };
        if !L::COMPLETES {
            return Some(None);
        }
        let attempt = request.attempt(engine);
        if matches!(attempt, Some(Some(_))) && !matches!(request, RequestRef::Persistent(_)) {
            self.0.release_transfer(index);
        }
        attempt
    }

    #[inline(always)]
    fn await_transfer(&self, index: usize) {
        if let Some(RequestRef::Transfer(id)) = self.0.get(index).and_then(RequestRef::current) {
            let why = || self.blocked("MPI_Waitall", index);
            runtime::wait_for_request(
                Some(id),
                &why,
                #[inline(always)]
                |engine| (!engine.is_pending(id)).then_some(()),
            );
        }
    }

    #[inline(never)]
    fn wait_for_any_kind(&mut self, index: usize, failures: &mut Failures) -> Status {
        let is_pending = || self.0.get(index).is_some_and(|request| request.state() == State::Pending);
        runtime::wait(|| self.blocked("MPI_Waitall", index), || (!is_pending()).then_some(()));
        self.finish_done(index, index, failures)
    }

    /// Completes a request that is not pending, and notes any error under the `position` of its status.
    fn finish_done(&mut self, index: usize, position: usize, failures: &mut Failures) -> Status {
        let Completion { status, error } = self.finish(index).unwrap_or_else(Completion::still_pending);
        failures.extend(error.map(|error| (position, error)));
        status
    }

    /// Completes one request, unless it is pending.
    #[inline(always)]
    fn finish(&mut self, index: usize) -> Option<Completion> {
        let attempt = self.attempt(index, &mut runtime::enter())?;
        attempt.map_or_else(
            || self.finish_any_kind(index).map(Completion::reloaded),
            |status| Some(status.into()),
        )
    }

    #[inline(never)]
    fn finish_any_kind(&mut self, index: usize) -> Option<Completion> {
        let Some(request) = self.0.get(index) else { return Some(Completion::EMPTY) };
        if !L::COMPLETES {
            return request.look();
        }
        let completion = request.poll()?;
        if !request.is_persistent() && !completion.stays_pending() {
            self.0.release(index);
        }
        Some(completion)
    }

    #[inline(always)]
    fn finish_any(&mut self, index: Option<usize>) -> AnyDone {
        let Some(index) = index else { return AnyDone::NoneActive };
        AnyDone::One(index, self.finish(index).unwrap_or_else(Completion::still_pending))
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
    #[inline(always)]
    fn first_done(&self) -> Option<Option<usize>> {
        let mut pending = false;
        let done = self.find(0, |state| {
            pending |= state == State::Pending;
            state == State::Done
        });
        (done.is_some() || !pending).then_some(done)
    }

    /// The first request from `start` on whose state is `wanted`. A run of sends and receives takes the lock once.
    #[inline(always)]
    fn find(&self, start: usize, mut wanted: impl FnMut(State) -> bool) -> Option<usize> {
        let mut engine = runtime::enter();
        for index in start..self.0.count() {
            if let Some(id) = self.0.transfer(index) {
                if wanted(if engine.is_pending(id) { State::Pending } else { State::Done }) {
                    return Some(index);
                }
                continue;
            }
            let Some(request) = self.0.get(index) else { continue };
            let state = match request.state_in(&engine) {
                Some(state) => state,
                None => {
                    drop(engine);
                    let state = request.state();
                    engine = runtime::enter();
                    state
                }
            };
            if wanted(state) {
                return Some(index);
            }
        }
        None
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
