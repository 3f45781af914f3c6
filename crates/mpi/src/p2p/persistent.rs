//! Persistent sends and receives (MPI 5.0, section 3.9). A start checks nothing again and takes no mutex.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dunlin_datatype::Buffer;
use dunlin_engine::Pattern;

use super::{Route, SendMode, start_recv};
use crate::request::{Operation, RequestRef, State};
use crate::{Comm, Completion, Request, RequestId, Result};

impl Comm {
    pub fn send_init(
        self: &Arc<Self>,
        buffer: Buffer,
        dest: i32,
        tag: i32,
        mode: SendMode,
    ) -> Result<Request> {
        Ok(PersistentTransfer::request(self, buffer, Direction::Send(self.route(dest, tag)?, mode)))
    }

    pub fn recv_init(self: &Arc<Self>, buffer: Buffer, source: i32, tag: i32) -> Result<Request> {
        Ok(PersistentTransfer::request(self, buffer, Direction::Recv(self.pattern(source, tag)?)))
    }
}

struct PersistentTransfer {
    comm: Arc<Comm>,
    buffer: Buffer,
    direction: Direction,
    /// A [`RequestId`], [`INACTIVE`] or [`NO_PROC`]. Users order their own calls on one request.
    active: AtomicU32,
}

const INACTIVE: u32 = u32::MAX;
const NO_PROC: u32 = u32::MAX - 1;

enum Direction {
    Send(Option<Route>, SendMode),
    Recv(Option<Pattern>),
}

impl PersistentTransfer {
    fn request(comm: &Arc<Comm>, buffer: Buffer, direction: Direction) -> Request {
        Request::custom(Self { comm: comm.clone(), buffer, direction, active: AtomicU32::new(INACTIVE) })
    }

    fn active(&self) -> Option<RequestRef<'static>> {
        match self.active.load(Relaxed) {
            INACTIVE => None,
            NO_PROC => Some(RequestRef::NoProc),
            id => Some(RequestRef::Transfer(RequestId::from_raw(id))),
        }
    }

    fn deactivate(&self) -> Option<RequestRef<'static>> {
        let active = self.active();
        self.active.store(INACTIVE, Relaxed);
        active
    }
}

impl Operation for PersistentTransfer {
    fn state(&self) -> State {
        self.active().map_or(State::Inactive, RequestRef::state)
    }

    fn peek(&self) -> Completion {
        self.active().map_or(Completion::EMPTY, RequestRef::peek)
    }

    fn finish(&self) -> Completion {
        self.deactivate().and_then(RequestRef::poll).unwrap_or(Completion::EMPTY)
    }

    fn describe(&self) -> String {
        format!("on {}", self.comm)
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        let active = match self.direction {
            Direction::Send(route, mode) => {
                let started = self.comm.start_send(route, &self.buffer, mode);
                started.map_err(|error| error.on(self.comm.identity()))?.to_raw()
            }
            Direction::Recv(pattern) => match start_recv(pattern, &self.buffer) {
                Request::Transfer(id) => id.to_raw(),
                _ => NO_PROC,
            },
        };
        self.active.store(active, Relaxed);
        Ok(())
    }

    fn transfer(&self) -> Option<RequestId> {
        if let RequestRef::Transfer(id) = self.active()? { Some(id) } else { None }
    }

    fn cancel(&self) -> Result<()> {
        self.active().map_or(Ok(()), RequestRef::cancel)
    }

    fn free(&self) -> Result<()> {
        self.deactivate().map_or(Ok(()), RequestRef::free)
    }
}
