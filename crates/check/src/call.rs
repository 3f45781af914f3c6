//! One call under check, from its arguments to its results.

use std::cell::OnceCell;
use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::{Comm, ObjectKind};
use dunlin_observer::exchange::{self, Exchange};
use dunlin_runtime::Peer;
use dunlin_stack::CallSite;

use crate::claim::{Claim, Operand};
use crate::memory::Memory;
use crate::signature::Signature;
use crate::threads::Inside;
use crate::{Origin, message, objects, report, requests};

/// A buffer argument.
pub struct Data<'a> {
    pub argument: &'static str,
    pub buffer: Buffer,
    pub datatype: &'a Datatype,
}

/// The methods up to [`begin`](Self::begin) describe the arguments, and those from [`returned`](Self::returned) on the
/// results.
pub struct Call {
    name: &'static str,
    origin: OnceCell<Origin>,
    operands: Vec<Arc<Operand>>,
    claims: Vec<Claim>,
    has_request: bool,
    exchange: Exchange,
    /// The object that it frees, and what made that.
    freed: Option<(objects::Key, Origin)>,
    inside: Option<Inside>,
}

impl Call {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            origin: OnceCell::new(),
            operands: Vec::new(),
            claims: Vec::new(),
            has_request: false,
            exchange: Exchange::default(),
            freed: None,
            inside: None,
        }
    }

    pub fn sends(&mut self, data: Data<'_>, peer: Peer) {
        let stamp = Some(message::stamp(self.origin(), Signature::of(data.datatype), peer));
        self.operands.push(Arc::new(Operand { stamp, ..self.operand(&data, false) }));
    }

    /// The call receives a message into `data`. With a `peer`, it first sends that memory there.
    pub fn receives(&mut self, data: Data<'_>, peer: Option<Peer>) {
        let expected = Signature::of(data.datatype);
        let stamp = peer.map(|peer| message::stamp(self.origin(), expected.clone(), peer));
        self.operands.push(Arc::new(Operand { stamp, expected, ..self.operand(&data, true) }));
    }

    /// The call is a collective in which all blocks have one signature, with the buffers that this rank uses.
    pub fn collective(&mut self, comm: &Comm, send: Option<Data<'_>>, recv: Option<Data<'_>>) {
        let [sent, received] = [&send, &recv].map(|data| Signature::of_data(data.as_ref()?));
        if let (Some(sent), Some(received)) = (&sent, &received) {
            self.compare(["sendtype", "recvtype"], [sent, received], usize::MAX);
        }
        let types = sent.or(received).and_then(|signature| signature.hash_of_types());
        self.exchange.collective = types.map(|types| (comm.context().lane(1).0, types));
        for (data, is_written) in [(send, false), (recv, true)] {
            let operand = data.map(|data| Arc::new(self.operand(&data, is_written)));
            self.operands.extend(operand);
        }
    }

    /// The call moves data between `origin` and items of the type `target` in a window.
    pub fn accesses(&self, origin: &Data<'_>, target: &Datatype) {
        if let (Some(ours), Some(theirs)) = (Signature::of_data(origin), Signature::of(target)) {
            self.compare([origin.argument, "target_datatype"], [&ours, &theirs], origin.buffer.len());
        }
        self.operand(origin, false).check_mapping();
    }

    pub fn makes_request(&mut self) {
        self.has_request = true;
    }

    pub fn starts(&mut self, request: i64) {
        self.exchange.signatures.extend(requests::start(request));
    }

    /// The call may tell that a request is complete, after which its buffers are the program's again.
    pub fn inspects(&self, request: i64) {
        requests::release_buffers(request);
    }

    /// The object is forgotten at once, since another thread may get its id before the call returns.
    pub fn frees(&mut self, kind: ObjectKind, id: u32) {
        self.freed = objects::remove((kind, id)).map(|origin| ((kind, id), origin));
    }

    pub fn begin(&mut self) {
        if !self.is_persistent() {
            self.claims = self.operands.iter().map(|operand| Claim::new(operand, self.has_request)).collect();
            self.exchange.signatures.extend(self.operands.iter().filter_map(|operand| operand.stamp));
        }
        // A collective in the background might compare its arguments during this call, and take the hash for its own.
        self.exchange.collective.take_if(|_| self.has_request || requests::may_hold_collective());
        if exchange::begin(std::mem::take(&mut self.exchange)) {
            self.inside = Some(Inside::enter(|| self.origin().to_string()));
        }
    }

    pub fn returned(&mut self) {
        self.exchange = exchange::end();
        self.inside = None;
    }

    pub fn has_failed(&self) -> bool {
        self.exchange.has_failed
    }

    /// A request that `is_shared` has ended already, and others have the same handle.
    pub fn made_request(&mut self, handle: i64, is_shared: bool) {
        let claims = if is_shared { Vec::new() } else { std::mem::take(&mut self.claims) };
        let operands = self.is_persistent().then(|| self.operands.clone());
        requests::insert(handle, self.origin().clone(), operands, claims);
    }

    /// The call has completed or freed a request, which stood for the engine's `transfer`.
    pub fn completed(&self, handle: i64, transfer: Option<u32>, is_gone: bool) {
        let claims = requests::complete(handle, is_gone);
        if self.name == "MPI_Request_free" {
            return;
        }
        for claim in claims {
            claim.check_contents(|| self.origin().to_string());
            let mut received = self.exchange.received.iter().filter(|_| claim.operand.expected.is_some());
            if let Some((message, _)) =
                received.find(|(_, request)| request.is_some() && *request == transfer)
            {
                message::check(message, &claim.operand);
            }
        }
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

    pub fn end(self) {
        if let Some((key, origin)) = self.freed.filter(|_| self.exchange.has_failed) {
            objects::insert(key, origin);
        }
        // Of the blocking receives only `MPI_Mrecv` has a request inside, and that is the last to complete.
        let is_own = |request: &Option<u32>| request.is_none() || self.name.starts_with("MPI_Mrecv");
        if let Some((message, _)) = self.exchange.received.iter().rfind(|(_, request)| is_own(request)) {
            self.claims.iter().for_each(|claim| message::check(message, &claim.operand));
        }
    }

    fn is_persistent(&self) -> bool {
        self.name.contains("_init")
    }

    fn origin(&self) -> &Origin {
        self.origin.get_or_init(|| Origin { name: self.name, site: CallSite::here() })
    }

    fn operand(&self, data: &Data<'_>, is_written: bool) -> Operand {
        let (origin, memory) = (self.origin().clone(), Memory::of(&data.buffer));
        Operand { origin, argument: data.argument, memory, is_written, stamp: None, expected: None }
    }

    /// Compares the first `bytes` of two of this call's own signatures.
    fn compare(&self, [first, second]: [&str; 2], [ours, theirs]: [&Signature; 2], bytes: usize) {
        if let Some((mistake, [ours, theirs])) = ours.difference(theirs, bytes) {
            report(&mistake, &[format!("{}: {first} has {ours}, but {second} has {theirs}", self.origin())]);
        }
    }
}
