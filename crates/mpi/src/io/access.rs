//! The forms of reading and writing (MPI 5.0, section 14.4), which differ in three independent ways: where the
//! access begins, whether all ranks take part, and when it is over.

use std::ops::Range;
use std::sync::Arc;

use dunlin_coll::Call;
use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};
use dunlin_params::settings::io::Policy;

use super::atomic::AtomicLock;
use super::collective::{conclude, run_together};
use super::hints::Hints;
use super::storage::Storage;
use super::view::View;
use super::{File, pending, short};
use crate::datatype::Datatype;
use crate::tools::event::Occurrence;
use crate::{Request, Result, Status, tolerate};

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
        let (team, why) = (self.comm.team(), || self.comm.blocked(call));
        // Every rank knows the same about all of this.
        let (may_be_short, is_local) = {
            let state = self.state.lock();
            let is_plain = !state.has_gaps && state.aggregation(Direction::Write) == Policy::Auto;
            let is_small = (2..=short::MOST_RANKS).contains(&team.size());
            (access.direction == Direction::Write && is_plain && is_small, state.hints.is_local)
        };
        let transfer = self.plan(access, true);
        if may_be_short {
            if short::write(team, call, transfer.as_ref().ok())? {
                return transfer.and_then(Transfer::finish_whole);
            }
            if is_local {
                return dunlin_runtime::block_on(why, conclude(team, transfer.and_then(Transfer::run)));
            }
        }
        dunlin_runtime::block_on(why, run_together(team, transfer))
    }

    pub fn start(self: &Arc<Self>, access: Access) -> Result<Request> {
        let call = access.call;
        let transfer = self.plan(access, false)?;
        // A conversion may call the program, which expects that on its own threads.
        let needs_this_thread =
            transfer.staged.is_some() || transfer.atomic.as_ref().is_some_and(|lock| lock.communicates());
        if transfer.range.len() < WORTH_A_THREAD || needs_this_thread {
            return transfer.run().map(Request::ready);
        }
        Ok(pending::spawn(self, call, self.worker.run(Box::new(|| transfer.run()))))
    }

    /// Collective.
    pub fn start_all(self: &Arc<Self>, access: Access) -> Result<Request> {
        let (call, team) = (access.call, self.comm.team().fork());
        // The progress loop may neither call the program nor wait for a lock.
        if self.view().datarep.converts(access.direction) || self.is_atomic() {
            let outcome = self.access(access);
            return Ok(pending::spawn(self, call, async move { conclude(&team, outcome).await }));
        }
        let transfer = self.plan(access, true);
        Ok(pending::spawn(self, call, async move { run_together(&team, transfer).await }))
    }

    /// Begins a split collective, which the standard lets us finish right here.
    pub fn begin(&self, access: Access) -> Result<()> {
        if let Some((call, _)) = self.state.lock().split {
            return Err(error!(Io, "{call} on {self} has not been ended"));
        }
        let call = access.call;
        let status = self.access_all(access)?;
        self.state.lock().split = Some((call, status));
        Ok(())
    }

    /// Ends a split collective, which `begin` should have begun. As in other libraries, any other will do.
    pub fn end(&self, begin: &str) -> Result<Status> {
        let split = self.state.lock().split.take();
        let (call, status) = split.ok_or_else(|| error!(Io, "no {begin} on {self} awaits its end"))?;
        if call != begin {
            tolerate("ending a split collective with the end of another kind");
        }
        Ok(status)
    }

    /// The individual pointer, in etypes.
    pub fn position(&self) -> Result<usize> {
        self.check_random_access()?;
        let state = self.state.lock();
        Ok(state.position / state.view.unit)
    }

    pub fn seek(&self, distance: isize, whence: Whence) -> Result<()> {
        let position = self.destination(distance, whence, || self.position())?;
        self.state.lock().position = position;
        Ok(())
    }

    /// The shared pointer, in etypes.
    pub fn shared_position(&self) -> Result<usize> {
        self.shared_offset("MPI_File_get_position_shared")
    }

    /// Collective.
    pub fn seek_shared(&self, distance: isize, whence: Whence) -> Result<()> {
        const CALL: &str = "MPI_File_seek_shared";
        self.require_same(CALL, distance as u64, "offsets")?;
        self.on_first_rank(CALL, || {
            self.shared.set(CALL, self.destination(distance, whence, || self.shared_offset(CALL))?)
        })
    }

    pub(super) fn shared_offset(&self, call: &'static str) -> Result<usize> {
        Ok(self.shared.get(call)? / self.view().unit)
    }

    /// The byte of the view that a seek leads to. `current` gives the pointer in etypes.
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
            .map(|offset| offset.saturating_mul(self.view().unit))
            .ok_or_else(|| error!(Arg, "{distance} etypes from offset {origin} is before the view"))
    }

    /// Checks an access, converts what it writes, and moves its pointer past it.
    fn plan(&self, access: Access, collective: bool) -> Result<Transfer> {
        let (view, hints, atomic, aggregate) = {
            let state = self.state.lock();
            let atomic = state.atomic_lock.clone().filter(|_| state.is_atomic);
            (state.view.clone(), state.hints, atomic, state.aggregation(access.direction))
        };
        let prepared = self.prepare(&access, &view);
        // An empty view ends where it begins, so a read finds nothing.
        let has_nothing = view.is_empty() && access.direction == Direction::Read;
        let bytes = prepared.as_ref().map_or(0, |(data, _)| if has_nothing { 0 } else { data.len() });
        let start = match access.at {
            At::Offset(offset) => offset.saturating_mul(view.unit),
            At::Individual => {
                let position = &mut self.state.lock().position;
                std::mem::replace(position, position.saturating_add(bytes))
            }
            At::Shared if collective => self.advance_in_order(access.call, bytes)?,
            At::Shared => self.shared.advance(access.call, bytes)?,
        };
        let (data, staged) = prepared?;
        let (range, offset) = (view.range(start, bytes)?, start / view.unit);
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
        match self.check_permits(access.direction) {
            Err(_) if access.buffer.is_empty() => tolerate("an empty access that the file's mode forbids"),
            permitted => permitted?,
        }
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
        if !data.len().is_multiple_of(view.unit) {
            tolerate("a file access that is no whole number of etypes");
        }
        Ok((data, staged))
    }

    /// Moves the shared pointer past all ranks' `len` bytes, and returns where those of this rank begin.
    fn advance_in_order(&self, call: &'static str, len: usize) -> Result<usize> {
        let (team, last) = (self.comm.team(), self.comm.size() - 1);
        let mut through = len;
        // SAFETY: the word outlasts the scan.
        let word = unsafe { Buffer::bytes((&raw mut through).cast(), size_of::<u64>()) };
        let op = Reduction::Kernel(Kernel::new(Operator::Sum, Element::U64).expect("integers have a sum"));
        team.run(call, &Call::Scan { send: word.clone(), recv: word, op, inclusive: true })?;
        // The last rank has now heard from all, so their earlier accesses have moved the pointer.
        let mut start = if team.rank() == last { self.shared.advance(call, through)? } else { 0 };
        team.bcast(call, bytemuck::bytes_of_mut(&mut start), last)?;
        Ok(start + through - len)
    }
}

/// An access that is ready to run.
pub(super) struct Transfer {
    pub storage: Arc<Storage>,
    pub view: Arc<View>,
    pub hints: Hints,
    /// In atomic mode.
    pub atomic: Option<Arc<AtomicLock>>,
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

    /// Another rank has written all of it.
    fn finish_whole(self) -> Result<Status> {
        let len = self.range.len();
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
