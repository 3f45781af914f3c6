//! Describing calls to the checker. The compiler has ruled out most mistakes, but not types that differ between ranks.

use std::sync::Arc;

use dunlin_check::{Call, Data, Signature, Types};
use dunlin_datatype::Buffer;
use dunlin_mpi::request::RequestRef;
use dunlin_mpi::{ANY_SOURCE, Comm, PROC_NULL, Request, RequestId, coll};
use dunlin_observer::{Observer, exchange};

use crate::data::Shape;

/// A call under check, if the checker is on. Dropping it ends the call.
pub(crate) struct Check(Option<Box<Open>>);

struct Open {
    call: Call,
    /// The transfer of each request that the call completes.
    completed: Vec<Option<u32>>,
}

impl Check {
    #[inline(always)]
    pub fn send(name: &'static str, comm: &Comm, item: &'static Shape, dest: i32) -> Self {
        Self::begin(name, move |open| sends(&mut open.call, comm, item, dest))
    }

    #[inline(always)]
    pub fn receive(name: &'static str, item: &'static Shape, pattern: (i32, i32)) -> Self {
        Self::begin(name, move |open| receives(&mut open.call, item, pattern))
    }

    #[inline(always)]
    pub fn send_receive(
        comm: &Comm,
        [sent, received]: [&'static Shape; 2],
        dest: i32,
        pattern: (i32, i32),
    ) -> Self {
        Self::begin("MPI_Sendrecv", move |open| {
            sends(&mut open.call, comm, sent, dest);
            receives(&mut open.call, received, pattern);
        })
    }

    #[inline(always)]
    pub fn collective(name: &'static str, comm: &Arc<Comm>, item: &'static Shape, call: &coll::Call) -> Self {
        Self::begin(name, move |open| {
            open.call.collective(comm, call, [&Types::Same(signature(item)); 2], false)
        })
    }

    #[inline(always)]
    pub fn completion<'a>(name: &'static str, requests: impl IntoIterator<Item = &'a Request>) -> Self {
        Self::begin(name, move |open| {
            for (key, request) in requests.into_iter().filter_map(|request| Some((key(request)?, request))) {
                open.call.may_complete(key);
                open.completed.push(request.as_ref().transfer().map(RequestId::to_raw));
            }
        })
    }

    /// Ends a call that has started a request.
    #[inline(always)]
    pub fn started(mut self, request: &Request) {
        if let Some((open, key)) = self.0.as_mut().and_then(|open| Some((open, key(request)?))) {
            open.call.made_request(key, false);
        }
    }

    /// Ends a call that has found its requests pending.
    #[inline(always)]
    pub fn found_pending(mut self) {
        self.0.iter_mut().for_each(|open| open.completed.clear());
    }

    #[inline(always)]
    pub fn ended(self, has_succeeded: bool) {
        if self.0.is_some() && !has_succeeded {
            exchange::fail();
        }
    }

    #[inline(always)]
    fn begin(name: &'static str, describe: impl FnOnce(&mut Open)) -> Self {
        #[cold]
        #[inline(never)]
        fn open(name: &'static str, describe: impl FnOnce(&mut Open)) -> Box<Open> {
            let mut open = Box::new(Open { call: Call::with_safe_memory(name), completed: Vec::new() });
            describe(&mut open);
            open.call.begin();
            open
        }
        Self(Observer::Check.is_on().then(|| open(name, describe)))
    }
}

impl Drop for Check {
    #[inline(always)]
    fn drop(&mut self) {
        #[cold]
        #[inline(never)]
        fn end(open: Box<Open>) {
            let Open { mut call, completed } = *open;
            call.returned();
            completed
                .into_iter()
                .enumerate()
                .for_each(|(number, transfer)| call.completed(number, transfer, true));
            call.end();
        }
        self.0.take().into_iter().for_each(end);
    }
}

fn sends(call: &mut Call, comm: &Comm, item: &Shape, dest: i32) {
    if let Some(peer) = usize::try_from(dest).ok().and_then(|dest| comm.peers().get(dest)) {
        call.sends(data(item), peer);
    }
}

fn receives(call: &mut Call, item: &Shape, (source, tag): (i32, i32)) {
    if source != PROC_NULL {
        call.receives(data(item), (source == ANY_SOURCE).then_some(tag), None);
    }
}

fn data(item: &Shape) -> Data {
    Data { argument: "data", buffer: Buffer::EMPTY, signature: signature(item) }
}

fn signature(item: &Shape) -> Option<Signature> {
    Signature::from_stretches(|push| item.for_each_stretch(1, push))
}

/// Tells a request from all others that are pending. One that has ended within its call has none.
fn key(request: &Request) -> Option<i64> {
    match request.as_ref() {
        RequestRef::Transfer(id) if id != RequestId::DONE => Some(id.to_raw().into()),
        RequestRef::Operation(operation) => Some(std::ptr::from_ref(operation).addr() as i64),
        _ => None,
    }
}
