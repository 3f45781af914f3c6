//! Sending and receiving in one call (MPI 5.0, sections 3.5 and 3.7.2).

use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_engine::Pace;
use dunlin_runtime as runtime;

use super::{Packed, SendMode, start_recv};
use crate::request::{Operation, State};
use crate::{Comm, Completion, Request, RequestId, Result};

impl Comm {
    /// `to` and `from` are each a rank and a tag.
    #[inline(always)]
    pub fn sendrecv(
        &self,
        out: &Buffer,
        to: (i32, i32),
        into: &Buffer,
        from: (i32, i32),
    ) -> Result<Completion> {
        const CALL: &str = "MPI_Sendrecv";
        let (route, pattern) = (self.route(to.0, to.1)?, self.pattern(from.0, from.1)?);
        let send = self.start_send(route, out, SendMode::Standard, Pace::Now)?;
        let completion = self.recv_matching(pattern, into, CALL);
        self.finish_send(send, CALL).map(|()| completion)
    }

    /// The message goes by way of a copy only if the send does not end at once.
    pub fn sendrecv_replace(&self, buffer: &Buffer, to: (i32, i32), from: (i32, i32)) -> Result<Completion> {
        const CALL: &str = "MPI_Sendrecv_replace";
        let (route, pattern) = (self.route(to.0, to.1)?, self.pattern(from.0, from.1)?);
        // Taken first, since a send that has begun cannot be taken back.
        let copy = Packed::room(buffer.len())?;
        let send = self.start_send(route, buffer, SendMode::Standard, Pace::Now)?;
        let is_sent = send == RequestId::DONE || runtime::enter().take_success(send).is_some();
        // SAFETY: the receive is over before the copy is dropped.
        let room = if is_sent { buffer.clone() } else { unsafe { copy.buffer() } };
        let completion = self.recv_matching(pattern, &room, CALL);
        if !is_sent {
            self.finish_send(send, CALL)?;
            buffer.copy_from(&room, completion.status.bytes);
        }
        Ok(completion)
    }

    pub fn isendrecv(
        self: &Arc<Self>,
        out: &Buffer,
        to: (i32, i32),
        into: &Buffer,
        from: (i32, i32),
    ) -> Result<Request> {
        Ok(self.join(self.start_exchange(out, to, into, from)?, None))
    }

    pub fn isendrecv_replace(
        self: &Arc<Self>,
        buffer: &Buffer,
        to: (i32, i32),
        from: (i32, i32),
    ) -> Result<Request> {
        let copy = Packed::new(buffer)?;
        // SAFETY: the copy is only sent, and `join` keeps it until the send is over.
        let exchange = self.start_exchange(&unsafe { copy.buffer() }, to, buffer, from)?;
        Ok(self.join(exchange, Some(copy)))
    }

    /// Starts both halves or neither. The send goes first, since the other side is waiting for it.
    #[inline]
    fn start_exchange(
        &self,
        out: &Buffer,
        (dest, send_tag): (i32, i32),
        into: &Buffer,
        (source, recv_tag): (i32, i32),
    ) -> Result<(Request, Request)> {
        let (route, pattern) = (self.route(dest, send_tag)?, self.pattern(source, recv_tag)?);
        let send = Request::Transfer(self.start_send(route, out, SendMode::Standard, Pace::Batched)?);
        Ok((send, start_recv(pattern, into)))
    }

    fn join(self: &Arc<Self>, (send, recv): (Request, Request), copy: Option<Packed>) -> Request {
        if matches!(send, Request::Transfer(RequestId::DONE)) {
            return recv;
        }
        let send = self.spawn("MPI_Isendrecv", async move {
            let sent = send.as_ref().completion().await;
            drop(copy);
            sent
        });
        Request::custom(Exchange { send, recv })
    }
}

/// Both halves of an `MPI_Isendrecv`. The receive stays a plain one, so that observers see it end in the program's wait.
struct Exchange {
    send: Request,
    recv: Request,
}

impl Exchange {
    fn result(&self, received: Completion) -> Completion {
        Completion { error: received.error.or(self.send.as_ref().peek().error), ..received }
    }
}

impl Operation for Exchange {
    fn state(&self) -> State {
        if self.send.as_ref().state() == State::Done { self.recv.as_ref().state() } else { State::Pending }
    }

    fn peek(&self) -> Completion {
        self.result(self.recv.as_ref().peek())
    }

    fn finish(&self) -> Completion {
        self.result(self.recv.as_ref().finish().unwrap_or_else(Completion::still_pending))
    }

    fn describe(&self) -> String {
        self.send.as_ref().describe()
    }

    fn transfer(&self) -> Option<RequestId> {
        self.recv.as_ref().transfer()
    }

    fn free(&self) -> Result<()> {
        self.recv.as_ref().free()
    }
}
