//! One call under check, from its arguments to its results.

use std::cell::OnceCell;
use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::op::Op;
use dunlin_mpi::win::Win;
use dunlin_mpi::{Comm, Group, ObjectKind, coll};
use dunlin_observer::Message;
use dunlin_observer::exchange::{self, Exchange};
use dunlin_runtime::{Peer, is_checked};
use dunlin_stack::CallSite;
use smallvec::SmallVec;

use crate::claim::{Claim, Operand};
use crate::collective::{self, Types};
use crate::memory::Memory;
use crate::notice::{self, Awaited, Block, Series};
use crate::requests::{Request, SessionId};
use crate::signature::Signature;
use crate::threads::Inside;
use crate::window::{Assertions, Remote, Step, Synchronisation, Visit};
use crate::{Origin, clock, message, objects, operator, report, requests, wildcard};

/// A request, with its handle.
type Held = (i64, Box<Request>);

/// A buffer argument.
pub struct Data {
    pub argument: &'static str,
    pub buffer: Buffer,
    pub signature: Option<Signature>,
}

impl Data {
    /// For [`Call::matches`].
    pub fn types(&self) -> (&str, Option<Signature>, usize) {
        (self.argument, self.signature.clone(), self.buffer.len())
    }
}

/// The methods up to [`begin`](Self::begin) describe the arguments, and those from [`returned`](Self::returned) on the
/// results.
#[derive(Default)]
pub struct Call {
    name: &'static str,
    origin: OnceCell<Origin>,
    trusts_memory: bool,
    operands: Vec<Arc<Operand>>,
    partitions: Vec<Arc<Operand>>,
    claims: Vec<Claim>,
    has_request: bool,
    request: Option<i64>,
    /// The requests that it may complete.
    held: SmallVec<[Option<Held>; 4]>,
    awaited: Option<Awaited>,
    visit: Option<Visit>,
    /// That of its first object.
    session: Option<SessionId>,
    exchange: Exchange,
    /// The object that it frees, and what made that.
    freed: Option<(objects::Key, Origin)>,
    inside: Option<Inside>,
}

/// # The arguments
impl Call {
    pub fn new(name: &'static str) -> Self {
        Self { name, ..Self::default() }
    }

    /// A call in a language whose compiler has checked the buffers already.
    pub fn with_safe_memory(name: &'static str) -> Self {
        Self { trusts_memory: true, ..Self::new(name) }
    }

    pub fn sends(&mut self, data: Data, peer: Peer) {
        let stamp = Some(message::stamp(self.origin(), data.signature, peer));
        self.operands.push(Arc::new(Operand { stamp, ..self.operand(data.argument, &[data.buffer], false) }));
    }

    /// The call receives a message into `data`. `wildcard_tag` is its tag if it accepts any source. With a `peer`, it first
    /// sends that memory there.
    pub fn receives(&mut self, data: Data, wildcard_tag: Option<i32>, peer: Option<Peer>) {
        let stamp = peer.map(|peer| message::stamp(self.origin(), data.signature.clone(), peer));
        let operand = self.operand(data.argument, &[data.buffer], true);
        self.operands.push(Arc::new(Operand { stamp, expected: data.signature, wildcard_tag, ..operand }));
    }

    /// The call is `MPI_Psend_init`.
    pub fn sends_partitions(
        &mut self,
        parts: Vec<Buffer>,
        datatype: &Datatype,
        comm: &Arc<Comm>,
        (peer, tag): (Peer, i32),
    ) {
        let block =
            Block { peer, bytes: parts.iter().map(Buffer::len).sum(), signature: Signature::of(datatype) };
        notice::exchange(self.origin(), (comm, Series::PartitionedSends(peer, tag)), vec![block], vec![]);
        self.partitions =
            parts.into_iter().map(|part| Arc::new(self.operand("buf", &[part], false))).collect();
    }

    /// The call is `MPI_Precv_init`.
    pub fn receives_partitions(&mut self, data: Data, comm: &Arc<Comm>, (peer, tag): (Peer, i32)) {
        let block = Block { peer, bytes: data.buffer.len(), signature: data.signature };
        self.awaited = notice::exchange(
            self.origin(),
            (comm, Series::PartitionedReceives(peer, tag)),
            vec![],
            vec![block],
        );
        self.uses(data.argument, &[data.buffer], true);
    }

    /// The call is a collective with valid arguments. Every rank's binding must say so, since the ranks count them.
    pub fn collective(&mut self, comm: &Arc<Comm>, call: &coll::Call, types: [&Types; 2], is_in_place: bool) {
        let [sent, received] = collective::blocks(comm, call, types);
        if !matches!(call, coll::Call::Barrier) {
            self.awaited = notice::exchange(self.origin(), (comm, Series::Collectives), sent, received);
        }
        let names =
            if matches!(call, coll::Call::Bcast { .. }) { ["buffer"; 2] } else { ["sendbuf", "recvbuf"] };
        let [read, written] = collective::buffers(comm, call, is_in_place);
        self.uses(names[0], &read, false);
        self.uses(names[1], &written, true);
    }

    /// The call reads or writes memory, until it or its request is complete.
    pub fn uses(&mut self, argument: &'static str, buffers: &[Buffer], is_written: bool) {
        if buffers.iter().any(|buffer| !buffer.is_empty()) {
            self.operands.push(Arc::new(self.operand(argument, buffers, is_written)));
        }
    }

    /// The call lends memory for as long as a window lasts.
    pub fn exposes(&self, base: *const u8, size: usize) {
        Operand { memory: Memory::bytes(base, size), ..self.operand("base", &[], false) }.check_mapping();
    }

    /// The first `bytes` of one argument must have the basic types of the `other`.
    pub fn matches(
        &self,
        (argument, signature, bytes): (&str, Option<Signature>, usize),
        other: &str,
        datatype: &Datatype,
    ) {
        if let Some((ours, theirs)) = signature.zip(Signature::of(datatype))
            && let Some((mistake, [ours, theirs])) = ours.difference(&theirs, bytes)
        {
            report(
                &mistake,
                &[format!("{}: {argument} has {ours}, but {other} has {theirs}", self.origin())],
            );
        }
    }

    pub fn combines(&self, op: &Op, datatype: &Datatype, is_one_sided: bool) {
        if let Some(mistake) = operator::objection(op, datatype, is_one_sided) {
            report(&mistake, &[self.origin().to_string()]);
        }
    }

    pub fn accesses(&mut self, win: &Arc<Win>, remote: Remote) {
        self.visit = is_checked().then(|| Visit::begin(win, Step::Access(remote), self.origin()));
    }

    pub fn synchronises(&mut self, win: &Arc<Win>, how: Synchronisation, assertions: Assertions) {
        self.visit =
            is_checked().then(|| Visit::begin(win, Step::Synchronise(how, assertions), self.origin()));
    }

    /// The call takes an object with this group. The empty group belongs to every session.
    pub fn involves(&mut self, group: &Group) {
        if group.size() > 0 {
            self.joins(group.session().map(|session| std::ptr::from_ref(session).addr()));
        }
    }

    pub fn makes_request(&mut self) {
        self.has_request = true;
    }

    pub fn starts(&mut self, request: i64) {
        self.joins_session_of(request);
        self.exchange.signatures.extend(requests::start(request));
    }

    /// The call may complete or free a request. They are numbered from 0, in the order of these calls.
    pub fn may_complete(&mut self, handle: i64) {
        let request = requests::take(handle);
        request.iter().filter_map(|request| request.session).for_each(|session| self.joins(session));
        self.held.push(request.map(|request| (handle, request)));
    }

    pub fn marks_ready(&self, request: i64, partitions: impl Iterator<Item = usize>) {
        requests::mark_ready(request, partitions);
    }

    /// The call may tell that a request is complete, after which its buffers are the program's again.
    pub fn inspects(&mut self, request: i64) {
        self.joins_session_of(request);
        requests::release_buffers(request);
    }

    /// The object is forgotten at once, since another thread may get its id before the call returns.
    pub fn frees(&mut self, kind: ObjectKind, id: u32) {
        self.freed = objects::remove((kind, id)).map(|origin| ((kind, id), origin));
    }

    /// The call may find messages that were never received.
    pub fn finalizes(&self) {
        dunlin_runtime::set_sender_namer(|peer, stamp| {
            Some(message::sender(peer, stamp, "MPI_Finalize")?.origin.clone())
        });
    }

    pub fn begin(&mut self) {
        if !self.operands.is_empty() && !self.is_persistent() {
            let outlives_call = self.has_request || self.visit.is_some();
            self.claims = self.operands.iter().map(|operand| Claim::new(operand, outlives_call)).collect();
            self.exchange.signatures.extend(self.operands.iter().filter_map(|operand| operand.stamp));
        }
        if !clock::is_silent(self.name) {
            clock::signal();
        }
        if exchange::begin(std::mem::take(&mut self.exchange)) {
            self.inside = Inside::enter(|| self.origin().to_string());
        }
    }
}

/// # The results
impl Call {
    pub fn returned(&mut self) {
        self.exchange = exchange::end();
        self.inside = None;
    }

    pub fn has_failed(&self) -> bool {
        self.exchange.has_failed
    }

    /// The call has left its window as it was, like an `MPI_Win_test` that says no.
    pub fn did_not_synchronise(&mut self) {
        self.visit = None;
    }

    /// A request that `is_shared` has ended already, and others have the same handle.
    pub fn made_request(&mut self, handle: i64, is_shared: bool) {
        let mut request = Box::new(Request::new(self.origin().clone()));
        let claims = std::mem::take(&mut self.claims);
        if self.is_persistent() {
            request.operands = Some(self.operands.clone());
            request.partitions = std::mem::take(&mut self.partitions);
        } else {
            request.claims = Some(if is_shared { Vec::new() } else { claims });
        }
        if !is_shared {
            (request.awaited, request.session, self.request) =
                (self.awaited.take(), self.session, Some(handle));
        }
        requests::insert(handle, request);
    }

    /// The call has completed or freed the request with this `number`, which stood for the engine's `transfer`.
    pub fn completed(&mut self, number: usize, transfer: Option<u32>, is_gone: bool) {
        let Some((_, request)) = &mut self.held[number] else { return };
        let (claims, awaited) = (request.claims.take().unwrap_or_default(), request.awaited.take());
        self.held[number].take_if(|_| is_gone).into_iter().for_each(|(handle, _)| requests::forget(handle));
        if self.name == "MPI_Request_free" {
            return;
        }
        let received =
            self.exchange.received.iter().find(|(_, request)| request.is_some() && *request == transfer);
        claims.iter().for_each(|claim| claim.check_contents(|| self.origin().to_string()));
        received.inspect(|(message, _)| examine(message, &claims));
        awaited.filter(|_| !self.has_failed()).into_iter().for_each(Awaited::compare);
    }

    pub fn made(&self, kind: ObjectKind, id: u32) {
        if !self.has_failed() {
            objects::insert((kind, id), self.origin().clone());
        }
    }

    /// Reports what the program has left behind, unless a session still may use it.
    pub fn finalized(&self) {
        if !self.has_failed() && !dunlin_runtime::is_running() {
            requests::report_leftovers();
            objects::report_leftovers();
        }
    }

    pub fn end(&mut self) {
        let has_failed = self.has_failed();
        self.held.drain(..).flatten().for_each(|(handle, request)| requests::insert(handle, request));
        if let Some((key, origin)) = self.freed.take().filter(|_| has_failed) {
            objects::insert(key, origin);
        }
        // Of the blocking receives only `MPI_Mrecv` has a request inside, and that is the last to complete.
        let is_own = |request: &Option<u32>| request.is_none() || self.name.starts_with("MPI_Mrecv");
        if let Some((message, _)) = self.exchange.received.iter().rfind(|(_, request)| is_own(request)) {
            examine(message, &self.claims);
        }
        self.awaited.take().filter(|_| !has_failed).into_iter().for_each(Awaited::compare);
        // A fence that fails only after its barrier must not leave the other ranks to compare without it.
        if let Some(visit) = self.visit.take().filter(|_| !has_failed || self.exchange.has_met) {
            let claims = std::mem::take(&mut self.claims);
            match visit.step {
                Step::Access(_) => {
                    visit.accessed(self.origin(), claims, self.has_request.then_some(self.request))
                }
                Step::Synchronise(..) => visit.synchronised(self.origin()),
            }
        }
    }
}

impl Call {
    fn is_persistent(&self) -> bool {
        self.name.contains("_init")
    }

    fn origin(&self) -> &Origin {
        self.origin.get_or_init(|| Origin { name: self.name, site: CallSite::here() })
    }

    fn joins_session_of(&mut self, request: i64) {
        requests::session(request).into_iter().for_each(|session| self.joins(session));
    }

    fn joins(&mut self, session: SessionId) {
        let first = *self.session.get_or_insert(session);
        if first != session {
            let other = if first.and(session).is_some() { "another session" } else { "the world model" };
            report(
                &format!("a call mixes objects of a session and of {other}"),
                &[self.origin().to_string()],
            );
        }
    }

    fn operand(&self, argument: &'static str, buffers: &[Buffer], is_written: bool) -> Operand {
        let buffers = if self.trusts_memory { &[] } else { buffers };
        let (origin, memory) = (self.origin().clone(), Memory::of(buffers));
        let operand =
            Operand { origin, argument, memory, is_written, stamp: None, expected: None, wildcard_tag: None };
        if is_written && operand.memory.len() < buffers.iter().map(Buffer::len).sum() {
            report("a buffer that is written names some bytes twice", &[operand.to_string()]);
        }
        operand
    }
}

/// Checks a message against the one of a call's `claims` that has received it.
fn examine(message: &Message, claims: &[Claim]) {
    if let Some(claim) = claims.iter().find(|claim| claim.operand.is_written && is_checked()) {
        message::check(message, &claim.operand);
        wildcard::received(message, claim);
    }
}
