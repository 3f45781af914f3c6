//! Requests and statuses (MPI 5.0, sections 3.7 to 3.9 and 13.2).
//!
//! The upper half of the ids are the engine's own, so a plain send or receive touches no table.

use std::ffi::c_void;

use dunlin_mpi::request::{
    AnyDone, Failures, Generalized, GeneralizedCallbacks, Invalid, RequestList, RequestRef, Requests as Many,
};
use dunlin_mpi::{Completion, ErrorClass, Request, RequestId, Result, Status, ensure, error};

use crate::arg::{self, ArrayOut, Callback, Field, FromArg, Requests, StatusRef, Statuses, ToArg};
use crate::handle::{self, ID_BITS, Object, Stored};
use crate::{Abi, kind, object};

/// The first id that is a transfer of the engine's.
const TRANSFERS: u32 = 1 << (ID_BITS - 1);
const NO_PROC: u32 = TRANSFERS - 1;

/// A request that is more than an id of the engine's.
#[derive(Clone)]
pub struct Tabled(Request);

object!(Request: Tabled);

impl Object for Tabled {}

impl Tabled {
    #[inline(never)]
    fn into_id(self) -> i64 {
        let id = self.to_arg();
        assert!(id < NO_PROC.into(), "a process can hold at most 2^25 requests of this kind");
        id
    }
}

impl ToArg<kind::Request> for Request {
    #[inline(always)]
    fn to_arg(self) -> i64 {
        match self {
            Self::Transfer(id) => (TRANSFERS | id.to_raw()).into(),
            Self::NoProc => NO_PROC.into(),
            Self::Persistent(_) | Self::Operation(_) => Tabled(self).into_id(),
        }
    }
}

impl FromArg<kind::Request> for RequestRef<'static> {
    #[inline(always)]
    fn from_arg(id: i64) -> Result<Self> {
        Ok(match id as u32 {
            id @ TRANSFERS.. => Self::Transfer(RequestId::from_raw(id - TRANSFERS)),
            NO_PROC => Self::NoProc,
            id => kind::Request::table().get(id)?.0.as_ref(),
        })
    }
}

/// The id itself.
struct Id(u32);

impl FromArg<kind::Request> for Id {
    #[inline(always)]
    fn from_arg(id: i64) -> Result<Self> {
        Ok(Self(id as u32))
    }
}

/// The caller's handles, to be completed or else only looked at.
struct List<A: Abi, const COMPLETES: bool>(Requests<A>);

impl<A: Abi, const COMPLETES: bool> RequestList for List<A, COMPLETES> {
    const COMPLETES: bool = COMPLETES;

    #[inline(always)]
    fn count(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Option<RequestRef<'_>> {
        if self.0.raw(index) == handle::encode::<A, kind::Request>(0) {
            return None;
        }
        #[cold]
        #[inline(never)]
        fn any<A: Abi>(requests: &Requests<A>, index: usize) -> RequestRef<'static> {
            requests.get(index).unwrap_or(RequestRef::Operation(&Invalid))
        }
        Some(lookup::<A>(self.0.raw(index)).unwrap_or_else(|| any(&self.0, index)))
    }

    #[inline(always)]
    fn transfer(&self, index: usize) -> Option<RequestId> {
        transfer::<A>(self.0.raw(index))
    }

    #[inline(always)]
    fn release_transfer(&mut self, index: usize) {
        self.0.clear(index);
    }

    #[inline(always)]
    fn release(&mut self, index: usize) {
        release(&self.0, index);
    }
}

#[inline(always)]
fn transfer<A: Abi>(handle: i64) -> Option<RequestId> {
    let offset = handle.wrapping_sub(handle::encode::<A, kind::Request>(TRANSFERS));
    (0..TRANSFERS.into()).contains(&offset).then_some(RequestId::from_raw(offset as u32))
}

/// The request behind a handle, if that takes no call to find.
#[inline(always)]
fn lookup<A: Abi>(handle: i64) -> Option<RequestRef<'static>> {
    if let Some(id) = transfer::<A>(handle) {
        return Some(RequestRef::Transfer(id));
    }
    Some(kind::Request::table().get_quickly(handle::issued_id::<kind::Request>(handle)?)?.0.as_ref())
}

#[inline(always)]
fn release<A: Abi>(requests: &Requests<A>, index: usize) {
    if let Ok(Id(id @ ..NO_PROC)) = requests.get(index) {
        kind::Request::table().release(id);
    }
    requests.clear(index);
}

#[inline(always)]
pub fn wait<A: Abi>(handle: Requests<A>) -> Result<Completion> {
    // The commonest kind has its own copy of the wait, which the compiler then knows the kind in.
    if let Some(id) = transfer::<A>(handle.raw(0)) {
        let completion = RequestRef::Transfer(id).wait("MPI_Wait");
        if !completion.stays_pending() {
            handle.clear(0);
        }
        return Ok(completion);
    }
    let Some(request) = handle.get::<Option<RequestRef>>(0)? else { return Ok(Completion::EMPTY) };
    let completion = request.wait("MPI_Wait");
    if !request.is_persistent() && !completion.stays_pending() {
        release(&handle, 0);
    }
    Ok(completion)
}

#[inline(always)]
pub fn test<A: Abi>(handle: Requests<A>) -> Result<(bool, Option<Completion>)> {
    let Some(request) = handle.get::<Option<RequestRef>>(0)? else {
        return Ok((true, Some(Completion::EMPTY)));
    };
    let completion = request.test();
    let is_complete = completion.as_ref().is_some_and(|completion| !completion.stays_pending());
    if is_complete && !request.is_persistent() {
        release(&handle, 0);
    }
    Ok((is_complete, completion))
}

pub fn request_get_status(request: Option<RequestRef<'static>>) -> Result<(bool, Option<Completion>)> {
    let completion = request.map_or(Some(Completion::EMPTY), RequestRef::status);
    Ok((completion.is_some(), completion))
}

#[inline(always)]
pub fn waitall<A: Abi>(requests: Requests<A>, statuses: Statuses<A>) -> Result<()> {
    let count = requests.len();
    let requests = Many(List::<A, true>(requests));
    let failures = if statuses.is_ignored() {
        requests.wait_all(|_, _| ())
    } else {
        requests.wait_all(|index, status| report(&statuses, index, status, true))
    };
    conclude(&statuses, count, &failures)
}

pub fn testall<A: Abi, const COMPLETES: bool>(
    requests: Requests<A>,
    flag: ArrayOut<bool>,
    statuses: Statuses<A>,
) -> Result<()> {
    let count = requests.len();
    flag.set(0, false)?;
    let report = |index, status| report(&statuses, index, status, A::IS_OPEN_MPI);
    let Some(failures) = Many(List::<A, COMPLETES>(requests)).test_all(report) else { return Ok(()) };
    flag.set(0, true)?;
    conclude(&statuses, count, &failures)
}

#[inline(always)]
pub fn waitany<A: Abi>(requests: Requests<A>) -> Result<(Option<usize>, Completion)> {
    Ok(split(Many(List::<A, true>(requests)).wait_any()))
}

pub fn testany<A: Abi, const COMPLETES: bool>(
    requests: Requests<A>,
) -> Result<(Option<usize>, bool, Option<Completion>)> {
    let (index, completion) = Many(List::<A, COMPLETES>(requests)).test_any().map(split).unzip();
    Ok((index.flatten(), completion.is_some(), completion))
}

/// `MPI_Waitsome`, `MPI_Testsome` and `MPI_Request_get_status_some`.
pub fn some<A: Abi, const WAITS: bool, const COMPLETES: bool>(
    requests: Requests<A>,
    count: ArrayOut<Option<usize>>,
    indices: ArrayOut<usize>,
    statuses: Statuses<A>,
) -> Result<()> {
    // Missing outputs must be refused before anything is completed.
    count.set(0, None)?;
    ensure!(requests.is_empty() || !indices.is_null(), Arg, "array_of_indices is a null pointer");
    let report = |position, index, status| {
        indices.set(position, index).expect("there is room for every request");
        report(&statuses, position, status, A::IS_OPEN_MPI);
    };
    let requests = Many(List::<A, COMPLETES>(requests));
    let done = if WAITS { requests.wait_some(report) } else { requests.test_some(report) };
    let Some((done, failures)) = done else { return Ok(()) };
    count.set(0, Some(done))?;
    conclude(&statuses, done, &failures)
}

fn split(found: AnyDone) -> (Option<usize>, Completion) {
    match found {
        AnyDone::NoneActive => (None, Completion::EMPTY),
        AnyDone::One(index, completion) => (Some(index), completion),
    }
}

/// The standard leaves the error field alone unless an operation has failed (section 3.2.5). Yet programs test
/// it after the calls in which their own library `clears` it: MPICH in `MPI_Waitall`, Open MPI in all of these.
#[inline(always)]
fn report<A: Abi>(statuses: &Statuses<A>, position: usize, status: Status, clears: bool) {
    let place = statuses.at(position);
    place.set(status);
    if clears {
        place.set_field(Field::Error, 0);
    }
}

/// If any operation has failed, every status gets its error field.
#[inline]
fn conclude<A: Abi>(statuses: &Statuses<A>, count: usize, failures: &Failures) -> Result<()> {
    #[cold]
    fn fail<A: Abi>(statuses: &Statuses<A>, count: usize, failures: &Failures) -> Result<()> {
        (0..count).for_each(|position| statuses.at(position).set_error(ErrorClass::Success.into()));
        failures.iter().for_each(|(position, error)| statuses.at(*position).set_error(error.code()));
        let (position, first) = &failures[0];
        Err(error!(InStatus, "status {position}: {first}").beside(first))
    }
    if failures.is_empty() { Ok(()) } else { fail(statuses, count, failures) }
}

#[inline(always)]
pub fn start<A: Abi>(requests: Requests<A>) -> Result<()> {
    for index in 0..requests.len() {
        requests.get::<RequestRef>(index)?.start()?;
    }
    Ok(())
}

pub use self::start as startall;

pub fn cancel<A: Abi>(handle: Requests<A>) -> Result<()> {
    handle.get::<RequestRef>(0)?.cancel()
}

pub fn request_free<A: Abi>(handle: Requests<A>) -> Result<()> {
    let request: RequestRef = handle.get(0)?;
    let Some(generalized) = request.downcast::<Generalized>() else {
        return request.free().map(|()| release(&handle, 0));
    };
    // Until it is complete, a copy of the handle must stay valid for `MPI_Grequest_complete`.
    let ended = generalized.abandon();
    if ended.is_some() {
        release(&handle, 0)
    } else {
        handle.clear(0)
    }
    ended.unwrap_or(Ok(()))
}

/// The C functions of a generalised request. A null one does nothing.
struct Functions<A> {
    query: Callback<A>,
    free: Callback<A>,
    cancel: Callback<A>,
    state: usize,
}

impl<A: Abi> Functions<A> {
    /// Calls `function` with the state and one more argument, which it may ignore.
    fn call(&self, function: Callback<A>, name: &str, argument: usize) -> Result<()> {
        if function.is_null() {
            return Ok(());
        }
        // SAFETY: the program gave a function that takes the state and at most one more integer or pointer.
        let code =
            unsafe { function.cast::<unsafe extern "C" fn(usize, usize) -> i32>()(self.state, argument) };
        function.outcome(code, &format!("the generalised request's {name} function"))
    }
}

impl<A: Abi> GeneralizedCallbacks for Functions<A> {
    fn query(&self) -> Completion {
        let mut room = [0_u64; 4];
        let place = room.as_mut_ptr().cast::<c_void>();
        // SAFETY: the status of every ABI fits in 32 bytes.
        let status: StatusRef<A> = unsafe { arg::status::<A, _>(place, "") }.expect("a status that is there");
        status.set(Status::EMPTY);
        let error = self.call(self.query, "query", place.expose_provenance()).err();
        Completion { status: status.get(), error }
    }

    fn free(&self) -> Result<()> {
        self.call(self.free, "free", 0)
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        self.call(self.cancel, "cancel", complete.into())
    }
}

pub fn grequest_start<A: Abi>(
    query: Callback<A>,
    free: Callback<A>,
    cancel: Callback<A>,
    state: usize,
) -> Result<Request> {
    Generalized::new(Functions { query, free, cancel, state }).map(Request::custom)
}

/// An id whose operation is kept alive, even if another thread completes the request meanwhile.
pub struct Held(u32, Request);

impl FromArg<kind::Request> for Held {
    fn from_arg(id: i64) -> Result<Self> {
        Ok(Self(id as u32, kind::Request::table().get(id as u32)?.0.clone()))
    }
}

pub fn grequest_complete(Held(id, request): Held) -> Result<()> {
    let generalized = request.as_ref().downcast::<Generalized>();
    let ended =
        generalized.ok_or_else(|| error!(Request, "the request is not a generalised one"))?.complete();
    ended.inspect(|_| kind::Request::table().release(id)).unwrap_or(Ok(()))
}

pub fn test_cancelled(status: Status) -> Result<bool> {
    Ok(status.cancelled)
}

pub fn status_get_source(status: Status) -> Result<i32> {
    Ok(status.source)
}

pub fn status_get_tag(status: Status) -> Result<i32> {
    Ok(status.tag)
}

pub fn status_get_error<A: Abi>(status: StatusRef<A>) -> Result<i32> {
    Ok(status.field(Field::Error))
}

pub fn status_set_cancelled<A: Abi>(status: StatusRef<A>, cancelled: bool) -> Result<()> {
    status.set_length(status.get().bytes, cancelled);
    Ok(())
}

pub fn status_set_source<A: Abi>(status: StatusRef<A>, value: i32) -> Result<()> {
    status.set_field(Field::Source, value);
    Ok(())
}

pub fn status_set_tag<A: Abi>(status: StatusRef<A>, value: i32) -> Result<()> {
    status.set_field(Field::Tag, value);
    Ok(())
}

pub fn status_set_error<A: Abi>(status: StatusRef<A>, value: i32) -> Result<()> {
    status.set_field(Field::Error, value);
    Ok(())
}
