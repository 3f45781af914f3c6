//! Nonblocking operations on borrowed memory.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ptr::NonNull;

use dunlin_mpi::request::{Request, RequestId, RequestList, RequestRef, Requests};
use dunlin_observer::span;
use dunlin_runtime::abort_on_panic;
use smallvec::SmallVec;

use crate::address::raw_tag;
use crate::check::Check;
use crate::data::item;
use crate::job::contain;
use crate::op::Op;
use crate::{Comm, Data, Dest, Origin, Result, Sink, Source, Status, Tag};

/// The requests that a scope holds without allocating.
const INLINE_REQUESTS: usize = 64;

/// Starts operations whose memory stays borrowed until the end of [`Comm::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    comm: &'scope Comm,
    requests: RefCell<SmallVec<[Option<Request>; INLINE_REQUESTS]>>,
    /// Neither lifetime may shrink.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// An operation of a [`Scope`], which gives back its memory `B` when it is complete. One that is dropped, or
/// forgotten, completes at the end of the scope.
pub struct Pending<'scope, B: ?Sized = ()> {
    requests: &'scope RefCell<SmallVec<[Option<Request>; INLINE_REQUESTS]>>,
    /// `None` for an operation that was complete at once.
    index: Option<usize>,
    /// Not a reference, since the operation is writing there.
    memory: NonNull<B>,
    borrow: PhantomData<&'scope mut B>,
}

/// # Nonblocking operations on borrowed memory
impl Comm {
    /// Calls `body`, and then waits for every operation that it started.
    ///
    /// If `body` returns an error or panics, its unmatched messages are cancelled first. A panic that still leaves
    /// an operation in flight ends the job, since the peer may never complete it.
    ///
    /// ```
    /// let world = dunlin::launch(4)?;
    /// let (left, right) = ((world.rank() + 3) % 4, (world.rank() + 1) % 4);
    /// let (mine, mut theirs) = ([world.rank(); 100], [0; 100]);
    /// world.scope(|scope| {
    ///     scope.recv(&mut theirs, left, 0)?;
    ///     scope.send(&mine, right, 0)?;
    ///     Ok(())
    /// })?;
    /// assert_eq!(theirs, [left; 100]);
    /// # Ok::<(), dunlin::Error>(())
    /// ```
    ///
    /// Memory in flight cannot be touched, even after its request is forgotten:
    ///
    /// ```compile_fail,E0506
    /// let mut data = [0u8; 8];
    /// dunlin::world()?.scope(|scope| {
    ///     std::mem::forget(scope.recv(&mut data, 0, 0)?);
    ///     data[0] = 1;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), dunlin::Error>(())
    /// ```
    ///
    /// It must outlive the scope:
    ///
    /// ```compile_fail,E0597
    /// dunlin::world()?.scope(|scope| {
    ///     let data = vec![0u8; 8];
    ///     scope.send(&data, 0, 0)?;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), dunlin::Error>(())
    /// ```
    ///
    /// And a scope stays on its thread:
    ///
    /// ```compile_fail,E0277
    /// dunlin::world()?.scope(|scope| {
    ///     std::thread::scope(|threads| drop(threads.spawn(|| scope.barrier().is_ok())));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), dunlin::Error>(())
    /// ```
    #[inline]
    pub fn scope<'env, R>(
        &'env self,
        body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let scope = Scope { comm: self, requests: RefCell::default(), lifetimes: PhantomData };
        let unwinding = Unwinding(&scope);
        let result = body(&scope);
        if result.is_err() {
            scope.cancel();
        }
        let completed = scope.wait_all();
        std::mem::forget(unwinding);
        result.and_then(|value| completed.map(|()| value))
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a send.
    #[inline(always)]
    pub fn send(
        &'scope self,
        data: &'scope (impl Source + ?Sized),
        dest: impl Into<Dest>,
        tag: u32,
    ) -> Result<Pending<'scope>> {
        // SAFETY: the scope completes the request before the borrow ends.
        let request =
            self.comm.start_send(unsafe { data.source() }, data.item(), dest.into().0, raw_tag(tag))?;
        Ok(self.adopt(request, NonNull::dangling()))
    }

    /// Starts a receive into the start of `room`.
    #[inline(always)]
    pub fn recv<B: Sink + ?Sized>(
        &'scope self,
        room: &'scope mut B,
        source: impl Into<Origin>,
        tag: impl Into<Tag>,
    ) -> Result<Pending<'scope, B>> {
        let (item, mut room) = (room.item(), NonNull::from(room));
        // SAFETY: the scope completes the request before the borrow ends.
        let request =
            self.comm.start_recv(unsafe { room.as_mut().sink() }, item, source.into().0, tag.into().0)?;
        Ok(self.adopt(request, room))
    }

    /// Starts a [barrier](Comm::barrier).
    pub fn barrier(&'scope self) -> Result<Pending<'scope>> {
        Ok(self.adopt(self.comm.start_barrier()?, NonNull::dangling()))
    }

    /// Starts a [broadcast](Comm::broadcast).
    pub fn broadcast<B: Sink + ?Sized>(
        &'scope self,
        data: &'scope mut B,
        root: usize,
    ) -> Result<Pending<'scope, B>> {
        let (item, mut data) = (data.item(), NonNull::from(data));
        // SAFETY: the scope completes the request before the borrow ends.
        let request = self.comm.start_broadcast(unsafe { data.as_mut().sink() }, item, root)?;
        Ok(self.adopt(request, data))
    }

    /// Starts a [reduction in place](Comm::all_reduce_in_place).
    pub fn all_reduce<T: Data>(
        &'scope self,
        items: &'scope mut [T],
        op: impl Op<T>,
    ) -> Result<Pending<'scope, [T]>> {
        let items = NonNull::from(items);
        // SAFETY: the scope completes the request before the borrow ends.
        let buffer = unsafe { crate::data::buffer(items.cast::<T>().as_ptr(), items.len()) };
        Ok(self.adopt(self.comm.start_all_reduce(buffer, item::<T>(), op.reduction())?, items))
    }

    #[inline(always)]
    fn adopt<B: ?Sized>(&'scope self, request: Request, memory: NonNull<B>) -> Pending<'scope, B> {
        let mut index = None;
        if !matches!(request, Request::Transfer(RequestId::DONE)) {
            let mut requests = self.requests.borrow_mut();
            index = Some(requests.len());
            requests.push(Some(request));
        }
        Pending { requests: &self.requests, index, memory, borrow: PhantomData }
    }

    #[inline(never)]
    fn wait_all(&self) -> Result<()> {
        let _span = span!("MPI_Waitall");
        let mut requests = self.requests.borrow_mut();
        let check = Check::completion("MPI_Waitall", requests.iter().flatten());
        // The scope keeps no request for a send that ended at once.
        dunlin_runtime::enter().transport().send_batches();
        let failures = Requests(Held(&mut requests)).wait_all(|_, _| {});
        // A wildcard receive that a death has interrupted is still posted, and the scope's borrows end here.
        let settle = |(index, error): (usize, _)| {
            requests[index].take().map_or(Some(error), |request| request.wait("MPI_Waitall").error)
        };
        let errors: Vec<_> = failures.into_iter().filter_map(settle).collect();
        check.ended(errors.is_empty());
        errors.into_iter().next().map_or(Ok(()), |error| Err(contain(error)))
    }

    #[cold]
    fn cancel(&self) {
        self.requests.borrow().iter().flatten().for_each(cancel);
    }
}

impl<'scope, B: ?Sized> Pending<'scope, B> {
    /// Waits until the operation is complete.
    #[inline]
    pub fn wait(self) -> Result<(&'scope mut B, Status)> {
        let request = self.index.map_or(Request::DONE, |index| {
            let mut requests = self.requests.borrow_mut();
            let request = requests[index].take();
            // A long loop inside one scope reuses the places.
            while let Some(None) = requests.last() {
                requests.pop();
            }
            request.expect("only this handle takes its request")
        });
        // The scope no longer knows of the request, so nothing may unwind past it.
        let _span = span!("MPI_Wait");
        let check = Check::completion("MPI_Wait", [&request]);
        let status = abort_on_panic(|| request.wait("MPI_Wait")).into_result();
        check.ended(status.is_ok());
        let status = status.map_err(contain)?;
        // SAFETY: the operation is over, so the exclusive borrow that it was given is free again.
        Ok((unsafe { &mut *self.memory.as_ptr() }, Status(status)))
    }

    /// Makes progress, and tells whether [`wait`](Self::wait) would return at once.
    pub fn is_complete(&self) -> bool {
        self.with_request(|request| request.as_ref().status().is_some()).unwrap_or(true)
    }

    /// Withdraws a message that is not matched yet. The status of such a receive has no source.
    pub fn cancel(&self) {
        self.with_request(cancel);
    }

    fn with_request<R>(&self, action: impl FnOnce(&Request) -> R) -> Option<R> {
        self.requests.borrow()[self.index?].as_ref().map(action)
    }
}

/// Withdraws an unmatched message.
pub(crate) fn cancel(request: &Request) {
    // What cannot be cancelled runs to its end, which every caller allows for.
    let _ = request.as_ref().cancel();
}

/// A scope's requests, as the library completes them.
struct Held<'a>(&'a mut [Option<Request>]);

impl RequestList for Held<'_> {
    #[inline]
    fn count(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn get(&self, index: usize) -> Option<RequestRef<'_>> {
        self.0[index].as_ref().map(Request::as_ref)
    }

    #[inline]
    fn release(&mut self, index: usize) {
        self.0[index] = None;
    }
}

/// Dropped only when a scope's body has panicked.
struct Unwinding<'a, 'scope, 'env>(&'a Scope<'scope, 'env>);

impl Drop for Unwinding<'_, '_, '_> {
    #[cold]
    fn drop(&mut self) {
        self.0.cancel();
        Check::completion("MPI_Testall", self.0.requests.borrow().iter().flatten()).ended(false);
        let failures = Requests(Held(&mut self.0.requests.borrow_mut())).test_all(|_, _| {});
        if failures.is_none_or(|failures| !failures.is_empty()) {
            crate::job::abort_for_panic();
        }
    }
}
