//! Persistent sends and receives (MPI 5.0, section 3.9). A start checks nothing again and takes no mutex.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dunlin_datatype::Buffer;
use dunlin_engine::{Pace, Pattern};

use super::{Route, SendMode, start_recv};
use crate::request::RequestRef;
use crate::{Comm, Request, RequestId, Result};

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

/// A send or receive that can be started many times.
pub struct PersistentTransfer {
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
        Request::Persistent(Arc::new(Self {
            comm: comm.clone(),
            buffer,
            direction,
            active: AtomicU32::new(INACTIVE),
        }))
    }

    #[inline(always)]
    pub(crate) fn start(&self) -> Result<()> {
        ensure!(self.active().is_none(), Request, "the request on {} is already active", self.comm);
        let active = match self.direction {
            Direction::Send(route, mode) => {
                let started = self.comm.start_send(route, &self.buffer, mode, Pace::Batched);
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

    /// What the latest start has started, until it is completed.
    #[inline(always)]
    pub(crate) fn active(&self) -> Option<RequestRef<'static>> {
        match self.active.load(Relaxed) {
            id @ ..NO_PROC => Some(RequestRef::Transfer(RequestId::from_raw(id))),
            NO_PROC => Some(RequestRef::NoProc),
            INACTIVE => None,
        }
    }

    #[inline(always)]
    pub(crate) fn deactivate(&self) {
        self.active.store(INACTIVE, Relaxed);
    }
}
