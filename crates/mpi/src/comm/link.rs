//! The library's own messages between two processes that may share no communicator.

use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Members, Mode, Outcome, Pace, Pattern, Peer};
use dunlin_runtime::{self as runtime, Blocked};

use crate::{Error, Request, Result};

/// One end of an exchange of messages of any length.
#[derive(Clone, Copy)]
pub(crate) struct Link {
    /// The MPI call to name in a report of a long wait.
    pub(crate) call: &'static str,
    pub(crate) peer: Peer,
    pub(crate) context: Context,
    pub(crate) tag: i32,
    /// The source rank in the envelopes that this end sends, and in those that it receives.
    pub(crate) sources: [i32; 2],
}

impl Link {
    /// The way to `peer` in a context that only these two processes use.
    pub(crate) fn direct(call: &'static str, peer: Peer, context: Context) -> Self {
        Self { call, peer, context, tag: 0, sources: [0; 2] }
    }

    pub(crate) fn send(&self, message: &[u8]) {
        self.sending(message, || ());
    }

    /// Gives up once any process that is `needed` for the message to come has failed.
    pub(crate) fn recv(&self, needed: &Members) -> Result<Vec<u8>> {
        let pattern = Pattern { context: self.context, source: self.sources[1], tag: self.tag };
        let why = || Blocked::new(self.call, format!("for process {}", self.peer.0));
        let claimed = runtime::wait_for_input(&why, |engine| {
            engine
                .claim_or_fail(pattern)
                .or_else(|| engine.failed_among(needed).map(|peer| Err(Outcome::Failed(peer))))
        });
        let (id, status) = claimed.map_err(Error::of_obstacle)?;
        let mut message = vec![0; status.sent];
        // SAFETY: the receive is over before the vector is touched again.
        let buffer = unsafe { Buffer::bytes(message.as_mut_ptr(), message.len()) };
        let receive = Request::Transfer(runtime::enter().irecv_claimed(id, &buffer));
        receive.wait(self.call).into_result().map(|_| message)
    }

    /// Trades `message` for the other end's.
    pub(crate) fn swap(&self, message: &[u8]) -> Result<Vec<u8>> {
        self.sending(message, || self.recv(&Members::range(self.peer, 1)))
    }

    fn sending<R>(&self, message: &[u8], meanwhile: impl FnOnce() -> R) -> R {
        let envelope =
            Envelope { context: self.context, source: self.sources[0], tag: self.tag, signature: 0 };
        // SAFETY: the message is only read, and the send is over before the borrow is.
        let buffer = unsafe { Buffer::bytes(message.as_ptr(), message.len()) };
        let send = Request::Transfer(runtime::enter().start_send(
            self.peer,
            envelope,
            &buffer,
            Mode::Standard,
            Pace::Now,
        ));
        let result = meanwhile();
        let _ = send.wait(self.call);
        result
    }
}
