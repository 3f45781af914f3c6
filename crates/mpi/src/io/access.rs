//! The forms of reading and writing (MPI 5.0, section 14.4), which differ in three independent ways: where the
//! access begins, whether all ranks take part, and when it is over.

use std::ops::Range;
use std::sync::Arc;

use dunlin_coll::Call;
use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};
use dunlin_params::settings::io::Policy;

use super::File;
use super::collective::run_together;
use super::hints::Hints;
use super::storage::Storage;
use super::view::View;
use crate::datatype::Datatype;
use crate::tools::event::Occurrence;
use crate::{Request, Result, Status};

/// A shorter nonblocking access is over before a thread could have started on it.
const WORTH_A_THREAD: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// Where an access begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum At {
    /// So many etypes into the view.
    Offset(usize),
    Individual,
    /// At the shared pointer; in a collective access, in the order of the ranks.
    Shared,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Start,
    Current,
    End,
}

/// One rank's arguments to a read or write.
pub struct Access {
    /// The call, for reports.
    pub(super) call: &'static str,
    pub(super) direction: Direction,
    at: At,
    pub(super) base: *mut u8,
    pub(super) count: usize,
    pub(super) datatype: Arc<Datatype>,
    pub(super) buffer: Buffer,
}

// SAFETY: the maker of an access lends it the memory, whichever thread then uses it.
unsafe impl Send for Access {}
// SAFETY: as for `Send`.
unsafe impl Sync for Access {}

impl Access {
    /// # Safety
    /// The `count` items at `base` are lent as for [`Buffer::typed`] until the access is over.
    pub unsafe fn new(
        call: &'static str,
        direction: Direction,
        at: At,
        (base, count, datatype): (*mut u8, usize, &Arc<Datatype>),
    ) -> Result<Self> {
        datatype.check(count)?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { datatype.buffer(base, count) };
        Ok(Self { call, direction, at, base, count, datatype: datatype.clone(), buffer })
    }
}

impl File {
    pub fn access(&self, access: Access) -> Result<Status> {
        self.plan(access, false)?.run()
    }

    /// Collective.
    pub fn access_all(&self, access: Access) -> Result<Status> {
        let call = access.call;
        let may_chain = access.direction == Direction::Write && self.comm.size() > 1 && {
            let state = self.state.lock();
            !state.has_gaps && state.aggregation(Direction::Write) != Policy::Always
        };
        let transfer = self.plan(access, true);
        // Writes without gaps have nothing to agree on but their order. In a series of them a rank says when it
        // has finished one, so that the next can begin while the slowest rank is still computing.
        let outcome = match self.end_chain(call) && may_chain {
            true => transfer.and_then(Transfer::run),
            false => {
                dunlin_runtime::block_on(|| self.comm.blocked(call), run_together(self.comm.team(), transfer))
            }
        };
        if may_chain {
            let finished = self.comm.start_collective(call, Call::Barrier);
            self.state.lock().chain = Some(finished);
        }
        outcome
    }

    /// Whether the latest collective access was a write without gaps. If so, all ranks have now finished it.
    pub(super) fn end_chain(&self, call: &'static str) -> bool {
        let finished = self.state.lock().chain.take();
        finished.map(|barrier| barrier.wait(call)).is_some()
    }

    pub fn start(self: &Arc<Self>, access: Access) -> Result<Request> {
        let call = access.call;
        let transfer = self.plan(access, false)?;
        // A conversion may call the program, which expects that on its own threads.
        if transfer.range.len() < WORTH_A_THREAD || transfer.staged.is_some() {
            return transfer.run().map(Request::ready);
        }
        Ok(self.spawn(call, self.worker.run(Box::new(|| transfer.run()))))
    }

    /// Collective.
    pub fn start_all(self: &Arc<Self>, access: Access) -> Result<Request> {
        if self.view().datarep.converts(access.direction) || self.is_atomic() {
            return self.start(access);
        }
        let (call, team) = (access.call, self.comm.team().fork());
        let transfer = self.plan(access, true);
        Ok(self.spawn(call, async move { run_together(&team, transfer).await }))
    }

    /// Begins a split collective, which the standard lets us finish right here.
    pub fn begin(&self, access: Access) -> Result<()> {
        self.check_quiet()?;
        let call = access.call;
        let status = self.access_all(access)?;
        self.state.lock().split = Some((call, status));
        Ok(())
    }

    /// Ends the split collective that the call named `begin` began.
    pub fn end(&self, begin: &str) -> Result<Status> {
        let split = self.state.lock().split.take_if(|(call, _)| *call == begin);
        split.map(|(_, status)| status).ok_or_else(|| error!(Io, "no {begin} on {self} awaits its end"))
    }

    /// The individual pointer, in etypes.
    pub fn position(&self) -> Result<usize> {
        self.check_random_access()?;
        Ok(self.state.lock().position)
    }

    pub fn seek(&self, distance: isize, whence: Whence) -> Result<()> {
        let offset = self.destination(distance, whence, || self.position())?;
        self.state.lock().position = offset;
        Ok(())
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<usize> {
        self.shared.get("MPI_File_get_position_shared")
    }

    /// Collective.
    pub fn seek_shared(&self, distance: isize, whence: Whence) -> Result<()> {
        const CALL: &str = "MPI_File_seek_shared";
        self.require_same(CALL, distance as u64, "offsets")?;
        self.on_first_rank(CALL, || {
            self.shared.set(CALL, self.destination(distance, whence, || self.shared.get(CALL))?)
        })
    }

    fn destination(
        &self,
        distance: isize,
        whence: Whence,
        current: impl FnOnce() -> Result<usize>,
    ) -> Result<usize> {
        self.check_random_access()?;
        let origin = match whence {
            Whence::Start => 0,
            Whence::Current => current()?,
            Whence::End => self.view().end_offset(self.size()?),
        };
        origin
            .checked_add_signed(distance)
            .ok_or_else(|| error!(Arg, "{distance} etypes from offset {origin} is before the view"))
    }

    /// Checks an access, converts what it writes, and moves its pointer past it.
    fn plan(&self, access: Access, collective: bool) -> Result<Transfer> {
        let (view, hints, atomic, aggregate) = {
            let state = self.state.lock();
            (state.view.clone(), state.hints, state.atomic, state.aggregation(access.direction))
        };
        let prepared = self.prepare(&access, &view);
        let etypes = prepared.as_ref().map_or(0, |(data, _)| data.len() / view.unit);
        let offset = match access.at {
            At::Offset(offset) => offset,
            At::Individual => {
                let position = &mut self.state.lock().position;
                std::mem::replace(position, position.saturating_add(etypes))
            }
            At::Shared if collective => self.take_turn(access.call, etypes)?,
            At::Shared => self.shared.advance(access.call, etypes)?,
        };
        let (data, staged) = prepared?;
        let (range, bytes) = (view.range(offset, data.len())?, data.len());
        match access.direction {
            Direction::Read => Occurrence::FileRead { offset, bytes }.raise(),
            Direction::Write => Occurrence::FileWrite { offset, bytes }.raise(),
        }
        Ok(Transfer {
            storage: self.storage.clone(),
            view,
            hints,
            atomic,
            aggregate,
            range,
            data,
            staged,
            access,
        })
    }

    /// The data in the file's representation, and the memory that holds it if that is not the user's.
    fn prepare(&self, access: &Access, view: &View) -> Result<(Buffer, Option<Vec<u8>>)> {
        self.check_permits(access.direction)?;
        if access.at != At::Shared {
            self.check_random_access()?;
        }
        let mut staged =
            view.datarep.converts(access.direction).then(|| view.datarep.stage(access)).transpose()?;
        // SAFETY: the transfer keeps the vector, whose bytes do not move, beside the buffer.
        let data = staged.as_mut().map_or_else(
            || access.buffer.clone(),
            |bytes| unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) },
        );
        let (len, etype) = (data.len(), &view.etype);
        ensure!(len.is_multiple_of(view.unit), Type, "{len} bytes are no whole number of the etype, {etype}");
        Ok((data, staged))
    }

    /// Moves the shared pointer past all ranks' `etypes`, and returns where those of this rank begin.
    fn take_turn(&self, call: &'static str, etypes: usize) -> Result<usize> {
        let (team, last) = (self.comm.team(), self.comm.size() - 1);
        let mut through = etypes;
        // SAFETY: the word outlasts the scan.
        let word = unsafe { Buffer::bytes((&raw mut through).cast(), size_of::<u64>()) };
        let op = Reduction::Kernel(Kernel::new(Operator::Sum, Element::U64).expect("integers have a sum"));
        team.run(call, &Call::Scan { send: word.clone(), recv: word, op, inclusive: true })?;
        // The last rank has now heard from all, so their earlier accesses have moved the pointer.
        let mut start = if team.rank() == last { self.shared.advance(call, through)? } else { 0 };
        team.bcast(call, bytemuck::bytes_of_mut(&mut start), last)?;
        Ok(start + through - etypes)
    }

    fn spawn(
        self: &Arc<Self>,
        call: &'static str,
        future: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Request {
        let (named, blamed) = (self.clone(), self.clone());
        let future = async move { future.await.map_err(|error| error.on(&blamed.identity)) };
        Request::spawn(move || format!("for {call} on {named}"), future)
    }
}

/// An access that is ready to run.
pub(super) struct Transfer {
    pub storage: Arc<Storage>,
    pub view: Arc<View>,
    pub hints: Hints,
    pub atomic: bool,
    pub aggregate: Policy,
    /// Its bytes of the view's stream.
    pub range: Range<usize>,
    /// Those bytes in memory.
    pub data: Buffer,
    staged: Option<Vec<u8>>,
    pub access: Access,
}

impl Transfer {
    pub fn run(self) -> Result<Status> {
        let len = self.alone()?;
        self.finish(len)
    }

    /// `len` bytes of the file were read or written.
    pub fn finish(mut self, len: usize) -> Result<Status> {
        Ok(Status::of_bytes(match (&mut self.staged, self.access.direction) {
            (None, _) => len,
            (Some(_), Direction::Write) => self.access.buffer.len(),
            (Some(file), Direction::Read) => self.view.datarep.deliver(&self.access, file, len)?,
        }))
    }
}
