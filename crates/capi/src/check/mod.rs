//! Describing a C call to the checker. An argument that is not valid is passed over, since the call itself refuses it.

mod collectives;
mod messages;
mod windows;

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use dunlin_check::{Call, Data, Signature};
pub use dunlin_mpi::ObjectKind;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::io::File;
use dunlin_mpi::request::{RequestRef, State};
use dunlin_mpi::win::Win;
use dunlin_mpi::{Comm, Group, Request, RequestId};
use dunlin_observer::{Observer, Site, Span};
use smallvec::SmallVec;

pub use self::collectives::{Datatypes, Describing};
pub use self::windows::{Operation, Synchronisation};
use crate::abi::Word;
use crate::arg::{self, FromArg, Kind, ToArg};
use crate::{Abi, handle, kind};

/// The name of a buffer argument, and its address, count and datatype.
pub type RawData = (&'static str, [i64; 3]);

/// Reads what a call has left in its arguments.
type Epilogue = Box<dyn FnOnce(&mut Call)>;
type Open = (Box<Call>, SmallVec<[Epilogue; 2]>);

thread_local! {
    /// The checked calls that the thread is in. It has no destructor, since exit handlers make calls.
    static CALLS: ManuallyDrop<RefCell<Vec<Open>>> = const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

/// Ends the observation of a call when it is dropped. It holds the call's span, and whether the call is checked.
pub struct Observed(Option<(ManuallyDrop<Span>, bool)>);

/// Shows a call to the observers. While none is on it costs one branch, and the result's drop another.
#[inline(always)]
pub fn observe(site: Option<&'static Site>, check: impl FnOnce()) -> Observed {
    if !dunlin_observer::is_on() {
        return Observed(None);
    }
    std::hint::cold_path();
    let is_checked = Observer::Check.is_on();
    if is_checked {
        check();
    }
    Observed(Some((ManuallyDrop::new(site.map_or(Span::NONE, Site::span)), is_checked)))
}

impl Drop for Observed {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn end(span: Span, is_checked: bool) {
            drop(span);
            if is_checked && let Some((mut call, epilogues)) = CALLS.with(|calls| calls.borrow_mut().pop()) {
                call.returned();
                epilogues.into_iter().for_each(|epilogue| epilogue(&mut call));
                call.end();
            }
        }
        if let Some((span, is_checked)) = self.0.take() {
            end(ManuallyDrop::into_inner(span), is_checked);
        }
    }
}

/// A call that is being described. Pointers that it is given must stay valid until the call returns.
#[must_use]
pub struct Entry<A> {
    /// Boxed, since each step of the description moves the entry.
    call: Box<Call>,
    epilogues: SmallVec<[Epilogue; 2]>,
    abi: std::marker::PhantomData<A>,
}

impl<A: Abi> Entry<A> {
    pub fn new(name: &'static str) -> Self {
        Self { call: Box::new(Call::new(name)), epilogues: SmallVec::new(), abi: std::marker::PhantomData }
    }

    pub fn begin(mut self) {
        self.call.begin();
        CALLS.with(|calls| calls.borrow_mut().push((self.call, self.epilogues)));
    }

    /// The call takes an object that belongs to a session or to the world model.
    pub fn involves<K: Grouped>(mut self, handle: i64) -> Self {
        K::group::<A>(handle).into_iter().for_each(|group| self.call.involves(group));
        self
    }

    pub unsafe fn makes_request(mut self, place: *const A::Handle) -> Self {
        self.call.makes_request();
        self.then(move |call| {
            // SAFETY: the call has stored a handle there, since it has not failed.
            if let Some(handle) = (!call.has_failed()).then(|| unsafe { load(place) }).flatten() {
                // All requests that end within their call share these handles.
                let shared = [Request::DONE, Request::NoProc]
                    .map(|request| ToArg::<kind::Request>::encode::<A>(request));
                call.made_request(handle, shared.contains(&Some(handle)));
            }
        })
    }

    pub unsafe fn starts(mut self, first: *const A::Handle, count: i64) -> Self {
        // SAFETY: the C caller gave so many handles.
        unsafe { requests::<A>(first, count) }.for_each(|(_, handle)| self.call.starts(handle));
        self
    }

    pub unsafe fn inspects(mut self, first: *const A::Handle, count: i64) -> Self {
        // SAFETY: the C caller gave so many handles.
        unsafe { requests::<A>(first, count) }.for_each(|(_, handle)| self.call.inspects(handle));
        self
    }

    pub unsafe fn completes(mut self, first: *const A::Handle, count: i64) -> Self {
        let request = object::<A, kind::Request, RequestRef>;
        let with_transfer = |(index, handle)| (index, handle, request(handle).and_then(RequestRef::transfer));
        // SAFETY: the C caller gave so many handles.
        let before: SmallVec<[_; 2]> = unsafe { requests::<A>(first, count) }.map(with_transfer).collect();
        before.iter().for_each(|(_, handle, _)| self.call.may_complete(*handle));
        self.then(move |call| {
            for (number, (index, handle, transfer)) in before.into_iter().enumerate() {
                // SAFETY: as above.
                let is_gone = unsafe { load(first.add(index)) } != Some(handle);
                let is_inactive =
                    |request: RequestRef| request.is_persistent() && request.state() == State::Inactive;
                if is_gone || request(handle).is_some_and(is_inactive) {
                    call.completed(number, transfer.map(RequestId::to_raw), is_gone);
                }
            }
        })
    }

    pub unsafe fn makes<K: Kind>(self, kind: ObjectKind, place: *const (impl Word + 'static)) -> Self {
        self.then(move |call| {
            // SAFETY: the call has stored a handle there, if only the null one.
            if let Some(id) = unsafe { load(place) }.and_then(handle::issued_id::<K>) {
                call.made(kind, id);
            }
        })
    }

    pub unsafe fn frees<K: Kind>(mut self, kind: ObjectKind, place: *const (impl Word + 'static)) -> Self {
        // SAFETY: the C caller gave a handle there.
        if let Some(id) = unsafe { load(place) }.and_then(handle::issued_id::<K>) {
            self.call.frees(kind, id);
        }
        self
    }

    pub fn finalizes(self) -> Self {
        self.call.finalizes();
        self.then(|call| call.finalized())
    }

    fn then(mut self, epilogue: impl FnOnce(&mut Call) + 'static) -> Self {
        self.epilogues.push(Box::new(epilogue));
        self
    }
}

/// A kind of handle whose objects have a group.
pub trait Grouped {
    fn group<A: Abi>(handle: i64) -> Option<&'static Group>;
}

macro_rules! grouped {
    ($($kind:ident => $group:expr,)+) => {$(
        impl Grouped for kind::$kind {
            fn group<A: Abi>(handle: i64) -> Option<&'static Group> {
                object::<A, Self, &'static $kind>(handle).map($group)
            }
        }
    )+};
}

grouped! {
    Comm => Comm::group,
    Win => Win::group,
    File => File::group,
    Group => std::convert::identity,
}

/// There is none for `MPI_IN_PLACE`.
unsafe fn data<A: Abi>((argument, [address, count, datatype]): RawData) -> Option<Data> {
    // SAFETY: the C caller lends this memory.
    unsafe {
        let converted: Option<(*mut u8, usize, &'static Datatype)> =
            arg::data::<A, _>(address, count, datatype, &[""; 3]).ok()?;
        let (address, count, datatype) = converted?;
        let buffer = crate::datatype::buffer(address, count, datatype).ok()?;
        Some(Data { argument, buffer, signature: Signature::of(datatype) })
    }
}

/// An argument, if it is valid.
fn object<A: Abi, K: Kind, T: FromArg<K>>(raw: i64) -> Option<T> {
    arg::read::<A, K, T>(raw, "").ok()
}

/// The handles that are not null, each with its index.
unsafe fn requests<A: Abi>(first: *const A::Handle, count: i64) -> impl Iterator<Item = (usize, i64)> {
    let count = if first.is_null() { 0 } else { count.max(0) as usize };
    // SAFETY: the C caller gave so many handles.
    let all = (0..count).filter_map(move |index| Some((index, unsafe { load(first.add(index)) }?)));
    all.filter(|(_, handle)| *handle != handle::encode::<A, kind::Request>(0))
}

unsafe fn load(place: *const impl Word) -> Option<i64> {
    // SAFETY: the C caller's pointer is null or valid. Fortran's may be less aligned than C's.
    (!place.is_null()).then(|| unsafe { place.read_unaligned() }.into())
}
