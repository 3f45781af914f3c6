//! Partitioned communication (MPI 5.0, chapter 4).
//!
//! The two `init` calls match once: the sender tells the receiver a context of their own and how it cuts the
//! buffer. From then on, each of the sender's partitions is one message, tagged with its number.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Mode, Pattern, Peer};
use dunlin_runtime as runtime;
use parking_lot::Mutex;

use crate::p2p::{Route, check_tag};
use crate::request::{Operation, RequestRef, State};
use crate::{ANY_SOURCE, Comm, Completion, Error, Request, RequestId, Result, Status, TAG_UB, contexts};

/// The sender's first message.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Plan {
    context: u64,
    parts: usize,
    part_len: usize,
}

/// Plans travel in the communicator's private context, with sources above the ranks that its other uses have.
const PLAN_SOURCES: i32 = dunlin_engine::Roll::SOURCE_FLAG;

impl Comm {
    /// `parts` are the partitions, all of one length.
    pub fn psend_init(
        self: &Arc<Self>,
        parts: impl ExactSizeIterator<Item = Buffer>,
        dest: i32,
        tag: i32,
    ) -> Result<Request> {
        check_count(parts.len())?;
        let parts: Vec<_> = parts.collect();
        let context = contexts::fresh();
        let peer = self.route(dest, tag)?.map(|Route { peer, envelope }| {
            let envelope = Envelope {
                context: self.private_context(),
                source: PLAN_SOURCES + envelope.source,
                ..envelope
            };
            let plan = Plan {
                context: context.0,
                parts: parts.len(),
                part_len: parts.first().map_or(0, Buffer::len),
            };
            trade(plan, |buffer| runtime::enter().isend(peer, envelope, buffer, Mode::Standard), drop);
            peer
        });
        Ok(Request::custom(Sender { comm: self.clone(), peer, context, parts, round: Mutex::new(None) }))
    }

    /// `buffer` is all of the `parts` partitions.
    pub fn precv_init(
        self: &Arc<Self>,
        buffer: Buffer,
        parts: usize,
        source: i32,
        tag: i32,
    ) -> Result<Request> {
        check_count(parts)?;
        check_tag(tag)?;
        ensure!(source != ANY_SOURCE, Rank, "a partitioned receive cannot be from MPI_ANY_SOURCE");
        let pattern = self.pattern(source, tag)?;
        let status =
            if pattern.is_some() { Status { source, tag, ..Status::EMPTY } } else { Status::NO_PROC };
        let inbox = Arc::new(Inbox { buffer, status, plan: OnceLock::new(), round: Mutex::new(None) });
        match pattern {
            Some(_) => {
                let pattern = Pattern { context: self.private_context(), source: PLAN_SOURCES + source, tag };
                let inbox = inbox.clone();
                trade(
                    Plan::default(),
                    |buffer| runtime::enter().irecv(pattern, buffer),
                    move |plan| inbox.learn(plan),
                );
            }
            None => inbox.learn(Plan::default()),
        }
        Ok(Request::custom(Receiver { comm: self.clone(), parts, inbox }))
    }
}

impl RequestRef<'_> {
    /// Sends the given partitions of an active partitioned send.
    pub fn mark_ready(self, partitions: impl IntoIterator<Item = i32>) -> Result<()> {
        let sender =
            self.downcast::<Sender>().ok_or_else(|| error!(Request, "it is not a partitioned send"))?;
        let sent = partitions.into_iter().try_for_each(|partition| sender.send(partition));
        sent.map_err(|error| error.on(sender.comm.identity()))
    }

    /// Whether a partition of a partitioned receive has arrived. All of an inactive one's have.
    pub fn has_arrived(self, partition: i32) -> Result<bool> {
        let receiver = self.downcast::<Receiver>();
        let Receiver { comm, parts, inbox } =
            receiver.ok_or_else(|| error!(Request, "it is not a partitioned receive"))?;
        let index = check_partition(partition, *parts).map_err(|error| error.on(comm.identity()))?;
        let has_arrived = runtime::test(|| inbox.collect(index, *parts).then_some(())).is_some();
        fault(comm, comm.peers().get(inbox.status.source as usize)).map_or(Ok(has_arrived), Err)
    }
}

struct Sender {
    comm: Arc<Comm>,
    peer: Option<Peer>,
    context: Context,
    parts: Vec<Buffer>,
    round: Mutex<Option<SendRound>>,
}

/// One use of a partitioned send.
struct SendRound {
    ready: Vec<bool>,
    unready: usize,
    sending: Vec<RequestId>,
}

impl Sender {
    fn send(&self, partition: i32) -> Result<()> {
        let index = check_partition(partition, self.parts.len())?;
        let mut round = self.round.lock();
        let round = round.as_mut().ok_or_else(|| error!(Request, "the request has not been started"))?;
        ensure!(!std::mem::replace(&mut round.ready[index], true), Arg, "partition {index} is ready already");
        round.unready -= 1;
        if let Some(peer) = self.peer {
            let envelope = Envelope { context: self.context, source: 0, tag: partition, signature: 0 };
            round.sending.push(runtime::enter().isend(peer, envelope, &self.parts[index], Mode::Standard));
        }
        Ok(())
    }
}

impl Operation for Sender {
    fn state(&self) -> State {
        let mut round = self.round.lock();
        let Some(round) = round.as_mut() else { return State::Inactive };
        if fault(&self.comm, self.peer).is_some() {
            round.sending.iter().for_each(|&id| runtime::enter().cancel(id));
        }
        while round.sending.pop_if(|&mut id| RequestRef::Transfer(id).poll().is_some()).is_some() {}
        if round.unready == 0 && round.sending.is_empty() { State::Done } else { State::Pending }
    }

    fn peek(&self) -> Completion {
        Completion { error: fault(&self.comm, self.peer), ..Completion::EMPTY }
    }

    fn finish(&self) -> Completion {
        *self.round.lock() = None;
        self.peek()
    }

    fn describe(&self) -> String {
        let unready = self.round.lock().as_ref().map_or(0, |round| round.unready);
        format!("for a partitioned send on {}, {unready} of whose partitions are not ready", self.comm)
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        let count = self.parts.len();
        *self.round.lock() =
            Some(SendRound { ready: vec![false; count], unready: count, sending: Vec::new() });
        Ok(())
    }

    fn free(&self) -> Result<()> {
        check_inactive(self)
    }
}

struct Receiver {
    comm: Arc<Comm>,
    parts: usize,
    inbox: Arc<Inbox>,
}

/// The part of a receiver that the task which awaits the plan shares.
struct Inbox {
    buffer: Buffer,
    status: Status,
    plan: OnceLock<Plan>,
    round: Mutex<Option<RecvRound>>,
}

/// One use of a partitioned receive.
#[derive(Default)]
struct RecvRound {
    /// For each of the sender's partitions, its receive until that is over. `None` until the plan is known.
    receives: Option<Vec<Option<RequestId>>>,
    /// How many of the first `receives` have completed.
    collected: usize,
}

impl Inbox {
    fn learn(&self, plan: Plan) {
        let mut round = self.round.lock();
        self.plan.get_or_init(|| plan);
        if let Some(round) = round.as_mut() {
            self.post(round);
        }
    }

    fn post(&self, round: &mut RecvRound) {
        let Some(plan) = self.plan.get() else { return };
        let mut engine = runtime::enter();
        let post = |part| {
            let bytes = self.bytes_of(plan, part);
            let buffer = self.buffer.slice(bytes.start, bytes.len());
            Some(
                engine
                    .irecv(Pattern { context: Context(plan.context), source: 0, tag: part as i32 }, &buffer),
            )
        };
        round.receives = Some((0..plan.parts).map(post).collect());
    }

    /// Takes in the sender's partitions that overlap number `index` of `parts`, and tells whether all have
    /// come.
    fn collect(&self, index: usize, parts: usize) -> bool {
        let mut round = self.round.lock();
        let Some(round) = round.as_mut() else { return true };
        let Some(plan) = self.plan.get() else { return false };
        // Empty partitions are measured as shares of the whole instead.
        let (ours, theirs) = match (self.buffer.len() / parts, plan.part_len) {
            (0, _) | (_, 0) => (plan.parts, parts),
            lengths => lengths,
        };
        let end = ((index + 1) * ours).div_ceil(theirs).min(plan.parts);
        (index * ours / theirs..end).all(|part| Self::take(round, part))
    }

    fn take(round: &mut RecvRound, part: usize) -> bool {
        let receive = &mut round.receives.as_mut().expect("they are posted once the plan is known")[part];
        let Some(id) = *receive else { return true };
        if runtime::enter().take(id).is_none() {
            return false;
        }
        *receive = None;
        true
    }

    fn bytes_of(&self, plan: &Plan, part: usize) -> Range<usize> {
        let clip = |offset: usize| offset.min(self.buffer.len());
        clip(part * plan.part_len)..clip((part + 1) * plan.part_len)
    }
}

impl Receiver {
    fn fault(&self) -> Option<Error> {
        fault(&self.comm, self.comm.peers().get(self.inbox.status.source as usize))
    }
}

impl Operation for Receiver {
    fn state(&self) -> State {
        let mut round = self.inbox.round.lock();
        let Some(round) = round.as_mut() else { return State::Inactive };
        let Some(plan) = self.inbox.plan.get() else { return State::Pending };
        if self.fault().is_some() {
            round.receives.iter().flatten().flatten().for_each(|&id| runtime::enter().cancel(id));
        }
        while round.collected < plan.parts {
            if !Inbox::take(round, round.collected) {
                return State::Pending;
            }
            round.collected += 1;
        }
        State::Done
    }

    fn peek(&self) -> Completion {
        let sent = self.inbox.plan.get().map_or(0, |plan| plan.parts * plan.part_len);
        let room = self.inbox.buffer.len();
        let error =
            || error!(Truncate, "the partitioned send has {sent} bytes, but the buffer holds only {room}");
        Completion {
            status: Status { bytes: sent.min(room), ..self.inbox.status },
            error: self.fault().or_else(|| (sent > room).then(|| error().on(self.comm.identity()))),
        }
    }

    fn finish(&self) -> Completion {
        *self.inbox.round.lock() = None;
        self.peek()
    }

    fn describe(&self) -> String {
        let Status { source, tag, .. } = self.inbox.status;
        format!("for a partitioned receive from rank {source} with tag {tag} on {}", self.comm)
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        self.inbox.post(self.inbox.round.lock().insert(RecvRound::default()));
        Ok(())
    }

    fn free(&self) -> Result<()> {
        check_inactive(self)
    }
}

/// Sends or receives a plan in the background, and then passes it on.
fn trade(plan: Plan, begin: impl FnOnce(&Buffer) -> RequestId, then: impl FnOnce(Plan) + Send + 'static) {
    let mut place = vec![plan];
    // SAFETY: the task below owns the vector until the transfer is over, and reads it only then.
    let id = begin(&unsafe { Buffer::bytes(place.as_mut_ptr().cast(), size_of::<Plan>()) });
    drop(runtime::spawn(runtime::Threads::Program, async move {
        let _ = RequestRef::Transfer(id).completion().await;
        then(place[0]);
    }));
}

/// The partitions travel in a context of their own, which no failure or revocation closes. So each end gives up by itself.
fn fault(comm: &Comm, peer: Option<Peer>) -> Option<Error> {
    comm.check_peer(peer?).err().map(|error| error.on(comm.identity()))
}

fn check_count(parts: usize) -> Result<()> {
    ensure!(parts <= TAG_UB as usize, Arg, "partitions is {parts}, more than {TAG_UB}");
    Ok(())
}

fn check_partition(partition: i32, parts: usize) -> Result<usize> {
    ensure!((partition as u32 as usize) < parts, Arg, "partition is {partition}, but there are {parts}");
    Ok(partition as usize)
}

fn check_inactive(operation: &impl Operation) -> Result<()> {
    ensure!(operation.state() == State::Inactive, Request, "an active partitioned request cannot be freed");
    Ok(())
}
