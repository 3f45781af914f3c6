//! Buffered sends (MPI 5.0, section 3.6).
//!
//! The attached buffer is a quota: copies live on the heap and count against its size. So it never
//! fragments, a message needs no overhead, and automatic buffering is only a quota without a limit.

use std::sync::{Arc, LazyLock};

use dunlin_datatype::Buffer;
use dunlin_engine::{Mode, Pace};
use dunlin_runtime::{self as runtime, Blocked};
use parking_lot::Mutex;

use super::{Packed, Route};
use crate::{Comm, Request, RequestId, Result};

/// What a user attached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attachment {
    Automatic,
    Memory { address: usize, size: usize },
}

/// The place to which a buffer is attached: the process, a session or a communicator.
#[derive(Default)]
pub struct SendBuffer(Mutex<Option<Arc<Pool>>>);

impl SendBuffer {
    /// The process's own.
    pub fn process() -> &'static Self {
        static PROCESS: LazyLock<SendBuffer> = LazyLock::new(SendBuffer::default);
        &PROCESS
    }

    pub fn attach(&self, attachment: Attachment) -> Result<()> {
        let mut pool = self.0.lock();
        ensure!(pool.is_none(), Buffer, "a buffer is attached already");
        *pool = Some(Arc::new(Pool { attachment, copies: Mutex::default() }));
        Ok(())
    }

    /// Waits in `call` until the messages have left, and returns what was attached, if anything.
    pub fn detach(&self, call: &'static str) -> Option<Attachment> {
        let pool = self.0.lock().take()?;
        pool.flush(call);
        Some(pool.attachment)
    }

    /// Waits in `call` until the messages that are buffered now have left.
    pub fn flush(&self, call: &'static str) {
        if let Some(pool) = self.pool() {
            pool.flush(call);
        }
    }

    pub fn iflush(&self) -> Request {
        let Some(pool) = self.pool() else { return Request::DONE };
        let mark = pool.copies.lock().made;
        Request::spawn(|| WAITING.into(), runtime::until(move || pool.has_sent(mark)))
    }

    fn pool(&self) -> Option<Arc<Pool>> {
        self.0.lock().clone()
    }
}

const WAITING: &str = "for buffered messages to be received";

impl Comm {
    /// Uses the communicator's buffer, or else its session's, or else the process's.
    #[inline(never)]
    pub(super) fn send_buffered(&self, route: Route, buffer: &Buffer) -> Result<()> {
        let pool = (self.send_buffer().pool())
            .or_else(|| self.group().session()?.send_buffer().pool())
            .or_else(|| SendBuffer::process().pool());
        pool.ok_or_else(|| error!(Buffer, "no buffer is attached for a buffered send"))?.send(route, buffer)
    }
}

struct Pool {
    attachment: Attachment,
    copies: Mutex<Copies>,
}

/// The messages that may not have left yet.
#[derive(Default)]
struct Copies {
    /// Oldest first.
    pending: Vec<Outgoing>,
    bytes: usize,
    made: u64,
    /// The [weight](Self::weight) after the last sweep. Sweeping when it has doubled costs O(1) a send.
    swept: usize,
    /// The copy that left last. Fresh pages for a long one would cost more than filling them does.
    spare: Option<Packed>,
}

struct Outgoing {
    serial: u64,
    send: RequestId,
    data: Packed,
}

impl Pool {
    fn send(&self, Route { peer, envelope }: Route, buffer: &Buffer) -> Result<()> {
        let len = buffer.len();
        if let Attachment::Memory { size, .. } = self.attachment {
            let room = || size.saturating_sub(self.copies.lock().bytes);
            let fits = || {
                self.copies.lock().sweep();
                (len <= room()).then_some(())
            };
            ensure!(
                len <= room() || runtime::test(fits).is_some(),
                Buffer,
                "a message of {len} bytes does not fit: {} of the attached {size} bytes are free",
                room()
            );
        }
        if runtime::enter().try_send(peer, &envelope, buffer, Pace::Now) {
            return Ok(());
        }
        let spare = self.copies.lock().spare.take_if(|spare| spare.len() == len);
        let data = spare.map_or_else(|| Packed::room(len), Ok)?;
        // SAFETY: `data` outlives the buffer.
        unsafe { data.buffer() }.copy_from(buffer, len);
        let mut copies = self.copies.lock();
        // SAFETY: the copy is only sent, and is kept until the send is over.
        let send = runtime::enter().isend(peer, envelope, &unsafe { data.buffer() }, Mode::Standard);
        if send != RequestId::DONE {
            copies.push(send, data);
        }
        Ok(())
    }

    fn flush(&self, call: &'static str) {
        let mark = self.copies.lock().made;
        if !self.has_sent(mark) {
            runtime::wait(|| Blocked::new(call, WAITING), || self.has_sent(mark).then_some(()));
        }
    }

    /// Whether the first `mark` messages have left.
    fn has_sent(&self, mark: u64) -> bool {
        let mut copies = self.copies.lock();
        // Messages mostly leave in order, so the newest is the one to watch.
        let awaited = copies.pending.partition_point(|message| message.serial < mark);
        let Some(newest) = copies.pending[..awaited].last() else { return true };
        if !runtime::enter().is_done(newest.send) {
            return false;
        }
        copies.sweep();
        copies.pending.first().is_none_or(|oldest| oldest.serial >= mark)
    }
}

impl Copies {
    fn push(&mut self, send: RequestId, data: Packed) {
        self.bytes += data.len();
        self.pending.push(Outgoing { serial: self.made, send, data });
        self.made += 1;
        if self.weight() > 2 * self.swept {
            self.sweep();
        }
    }

    fn weight(&self) -> usize {
        self.bytes + self.pending.len() * size_of::<Outgoing>()
    }

    fn sweep(&mut self) {
        let mut engine = runtime::enter();
        let sent = self.pending.extract_if(.., |message| engine.take(message.send).is_some());
        self.spare = sent.last().map(|message| message.data).or(self.spare.take());
        self.bytes = self.pending.iter().map(|message| message.data.len()).sum();
        self.swept = self.weight();
    }
}

impl Drop for Copies {
    /// The engine may still read the copies of a pool that was never detached.
    fn drop(&mut self) {
        std::mem::forget(self.pending.drain(..).collect::<Box<[_]>>());
    }
}
