//! The checker's own messages between the members of a communicator.

use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Mode, Outcome, Pattern, Subcontext};
use dunlin_mpi::request::RequestRef;
use dunlin_mpi::{ANY_SOURCE, Comm};
use dunlin_runtime::{self as runtime, Blocked, Peer, Threads, job};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Messages with one tag, in a context that no call of the program's can match.
#[derive(Clone, Copy)]
pub(crate) struct Channel {
    context: Context,
    tag: i32,
}

/// What a channel is for. Each has a context of its own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Collective,
    /// For the partitioned requests with this tag.
    Partitions(i32),
    Fence,
    Complete,
}

impl Channel {
    /// There is none to another job, which may run unchecked. All members of `comm` come to the same answer.
    pub fn new(comm: &Comm, purpose: Purpose, turn: u64) -> Option<Self> {
        const CHECKER: u64 = u64::from_be_bytes(*b"checking");
        let purpose = match purpose {
            Purpose::Collective => [0, 0],
            Purpose::Partitions(tag) => [1, tag as u64],
            Purpose::Fence => [2, 0],
            Purpose::Complete => [3, 0],
        };
        let context = comm.context().derive([CHECKER, purpose[0], purpose[1]]).sub(Subcontext::Collective);
        let is_in_job = [comm.peers(), comm.group().members()].iter().all(|all| all.are_below(job().size));
        (is_in_job && runtime::is_checked()).then_some(Self { context, tag: (turn % i32::MAX as u64) as i32 })
    }

    /// Never waits.
    pub fn post(self, peer: Peer, value: &impl Serialize) {
        let bytes = serde_json::to_vec(value).expect("it has only plain values");
        let envelope =
            Envelope { context: self.context, source: job().rank as i32, tag: self.tag, signature: 0 };
        // SAFETY: the vector is dropped only once the send is over.
        let buffer = unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) };
        let send = RequestRef::Transfer(runtime::enter().isend(peer, envelope, &buffer, Mode::Standard));
        if send.poll().is_none() {
            drop(runtime::spawn(Threads::Any, async move {
                let _ = send.completion().await;
                drop(bytes);
            }));
        }
    }

    /// The next message from `peer`, or from anyone, unless a rank has died. `call` names the wait in reports.
    pub fn receive<T: DeserializeOwned>(self, peer: Option<Peer>, call: &'static str) -> Option<T> {
        let why = || Blocked::new(call, "for another rank's arguments, to check them");
        let (message, status) = runtime::wait(why, || {
            let mut engine = runtime::enter();
            let found = engine.claim(self.pattern(peer));
            (found.is_some() || engine.is_troubled(Context::RUNTIME)).then_some(found)
        })?;
        let mut bytes = vec![0; status.sent];
        // SAFETY: the receive is over before the vector is used.
        let room = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        let receive = runtime::enter().irecv_claimed(message, &room);
        let is_whole = runtime::complete(receive, why).outcome == Outcome::Completed;
        is_whole.then(|| serde_json::from_slice(&bytes).expect("a rank of this job made it"))
    }

    /// Drops the next message from `peer`, whenever it comes.
    pub fn discard(self, peer: Peer) {
        let mut engine = runtime::enter();
        let receive = engine.irecv(self.pattern(Some(peer)), &Buffer::EMPTY);
        engine.detach(receive);
    }

    fn pattern(self, peer: Option<Peer>) -> Pattern {
        Pattern {
            context: self.context,
            source: peer.map_or(ANY_SOURCE, |peer| peer.0 as i32),
            tag: self.tag,
        }
    }
}
