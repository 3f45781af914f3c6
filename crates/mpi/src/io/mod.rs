//! Files (MPI 5.0, chapter 14).
//!
//! | module | its job |
//! |---|---|
//! | `access` | the forms of reading and writing, and the individual file pointer |
//! | `view`, `datarep` | where a rank's data lies in the file, and in which representation |
//! | `independent`, `collective`, `short` | turn an access into few system calls, alone or through aggregators |
//! | `storage`, `scatter`, `room` | the system calls, and memory that suits them |
//! | `consistency`, `atomic` | what makes one rank's writes visible to another |
//! | `pending`, `worker` | nonblocking accesses |
//! | `shared` | the shared file pointer |

mod access;
mod atomic;
mod collective;
mod consistency;
mod datarep;
mod hints;
mod independent;
mod pending;
mod room;
mod scatter;
mod shared;
mod short;
mod storage;
mod view;
mod worker;

use std::ops::BitOr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, ptr};

use parking_lot::Mutex;

pub use self::access::{Access, At, Direction, Whence};
use self::atomic::AtomicLock;
use self::collective::agree;
pub use self::datarep::{Converter, register_datarep};
use self::hints::Hints;
pub(crate) use self::pending::finish as finish_accesses;
use self::shared::SharedPointer;
use self::storage::Storage;
pub(crate) use self::storage::bytes_moved;
pub use self::view::View;
use self::worker::Worker;
use crate::datatype::{Datatype, Predefined};
use crate::memory_kinds::KINDS_KEY;
use crate::{Comm, Errhandler, Error, Group, Identity, Info, ObjectKind, Result, Status};

/// A file that a group of processes has opened together.
pub struct File {
    comm: Arc<Comm>,
    mode: Mode,
    storage: Arc<Storage>,
    shared: SharedPointer,
    worker: Worker,
    state: Mutex<State>,
    pub identity: Identity,
}

struct State {
    view: Arc<View>,
    hints: Hints,
    is_atomic: bool,
    /// Made when atomic mode is first set.
    atomic_lock: Option<Arc<AtomicLock>>,
    /// The individual file pointer, in bytes of the view.
    position: usize,
    /// Whether any rank's view has gaps.
    has_gaps: bool,
    /// A write that returned success was lost, so no later sync may succeed.
    lost: Option<Error>,
    /// The call that began a split collective, and how that went.
    split: Option<(&'static str, Status)>,
}

/// How a file is opened: a union of flags, numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode(pub u32);

impl Mode {
    pub const APPEND: Self = Self(1);
    pub const CREATE: Self = Self(2);
    pub const DELETE_ON_CLOSE: Self = Self(4);
    pub const EXCL: Self = Self(8);
    pub const RDONLY: Self = Self(16);
    pub const RDWR: Self = Self(32);
    pub const SEQUENTIAL: Self = Self(64);
    pub const UNIQUE_OPEN: Self = Self(128);
    pub const WRONLY: Self = Self(256);

    /// Whether any of `flags` is set.
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    fn check(self) -> Result<()> {
        let one = (self.0 & (Self::RDONLY | Self::RDWR | Self::WRONLY).0).is_power_of_two();
        ensure!(
            one,
            Amode,
            "the mode needs exactly one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY"
        );
        let creates = self.has(Self::RDONLY) && self.has(Self::CREATE | Self::EXCL);
        ensure!(!creates, Amode, "MPI_MODE_RDONLY goes with neither MPI_MODE_CREATE nor MPI_MODE_EXCL");
        let both = self.has(Self::RDWR) && self.has(Self::SEQUENTIAL);
        ensure!(!both, Amode, "MPI_MODE_RDWR does not go with MPI_MODE_SEQUENTIAL");
        Ok(())
    }
}

impl BitOr for Mode {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl File {
    /// What `MPI_FILE_NULL` has: the error handler of opening and deleting, which new files inherit.
    pub fn null_identity() -> &'static Identity {
        static NULL: Identity = Identity::new(ObjectKind::File, Errhandler::Return);
        &NULL
    }

    /// Collective. It fails on every rank or on none.
    pub fn open(comm: &Comm, path: &Path, mode: Mode, info: &Info) -> Result<Self> {
        const CALL: &str = "MPI_File_open";
        comm.require_intra()?;
        let (comm, path) = (comm.dup(), without_prefix(path));
        comm.identity().set_name(&format!("file {path:?}"));
        let mut modes = [mode.0, !mode.0].map(u64::from);
        comm.team().allreduce(CALL, &mut modes, u64::max)?;
        ensure!(
            modes == [mode.0, !mode.0].map(u64::from),
            NotSame,
            "the ranks open {path:?} in different modes"
        );
        mode.check()?;
        // One rank goes first, so that only it can find the file missing or in the way.
        let first = (comm.rank() == 0).then(|| Storage::open(path, mode, Some(hints::permissions(info))));
        let first = together(&comm, CALL, first.transpose())?;
        let opened = first
            .map_or_else(|| Storage::open(path, mode, None), Ok)
            .and_then(|storage| Ok((if mode.has(Mode::APPEND) { storage.size()? } else { 0 }, storage)));
        let (position, storage) = together(&comm, CALL, opened)?;
        let hints = Hints::agreed(&comm, CALL, &storage, info)?;
        let shared = SharedPointer::new(&comm, CALL, position)?;
        let bytes = Predefined::Byte.datatype();
        let view = Arc::new(View::new(0, bytes, bytes, "native")?);
        Ok(Self {
            comm,
            mode,
            storage: Arc::new(storage),
            shared,
            worker: Worker::default(),
            state: Mutex::new(State {
                view,
                hints,
                is_atomic: false,
                atomic_lock: None,
                position,
                has_gaps: false,
                lost: None,
                split: None,
            }),
            identity: Identity::new(ObjectKind::File, Self::null_identity().errhandler()),
        })
    }

    /// Collective. What was written is on the device, unless the file is deleted now.
    pub fn close(&self) -> Result<()> {
        const CALL: &str = "MPI_File_close";
        let deletes = self.mode.has(Mode::DELETE_ON_CLOSE);
        let flushed = self.together(CALL, self.flush(CALL, !deletes));
        let lock = {
            let mut state = self.state.lock();
            (state.is_atomic, state.lost) = (false, None);
            state.atomic_lock.take()
        };
        let freed = lock.map_or(Ok(()), |lock| lock.free());
        let deleted = if deletes { self.on_first_rank(CALL, || self.storage.delete()) } else { Ok(()) };
        flushed.and(freed).and(deleted)
    }

    pub fn delete(path: &Path) -> Result<()> {
        storage::delete(without_prefix(path))
    }

    /// Collective. What any rank wrote before is on the device, and later reads see what others had put there.
    pub fn sync(&self) -> Result<()> {
        const CALL: &str = "MPI_File_sync";
        self.together(CALL, self.flush(CALL, true).and_then(|()| self.storage.refresh_at_sync()))
    }

    /// The size in bytes.
    pub fn size(&self) -> Result<usize> {
        self.storage.size()
    }

    /// Collective.
    pub fn set_size(&self, size: usize) -> Result<()> {
        self.resize("MPI_File_set_size", size, Storage::set_size)
    }

    /// Collective. Reserves room for the first `size` bytes, and keeps those that are there.
    pub fn preallocate(&self, size: usize) -> Result<()> {
        self.resize("MPI_File_preallocate", size, Storage::preallocate)
    }

    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        let mut info = self.state.lock().hints.to_info();
        info.set(KINDS_KEY, self.comm.group().memory_kinds());
        info
    }

    /// Collective. The hints of rank 0 count.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        self.update_hints("MPI_File_set_info", info)
    }

    pub fn is_atomic(&self) -> bool {
        self.state.lock().is_atomic
    }

    /// Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        self.require_same("MPI_File_set_atomicity", atomic.into(), "flags")?;
        let (is_local, mut lock) = {
            let state = self.state.lock();
            (state.hints.is_local, state.atomic_lock.clone())
        };
        if atomic && lock.is_none() {
            lock = Some(Arc::new(AtomicLock::new(&self.comm, is_local)?));
        }
        let mut state = self.state.lock();
        (state.is_atomic, state.atomic_lock) = (atomic, lock);
        Ok(())
    }

    pub fn view(&self) -> Arc<View> {
        self.state.lock().view.clone()
    }

    /// Collective. Without a displacement, the view begins at the shared pointer. Both pointers return to 0.
    pub fn set_view(
        &self,
        displacement: Option<usize>,
        etype: &Arc<Datatype>,
        filetype: &Arc<Datatype>,
        datarep: &str,
        info: &Info,
    ) -> Result<()> {
        const CALL: &str = "MPI_File_set_view";
        pending::wait(CALL, |file| ptr::eq(file, self));
        // Every rank's earlier accesses have moved the shared pointer by the end of this.
        self.update_hints(CALL, info)?;
        let view = || {
            let sequential = self.mode.has(Mode::SEQUENTIAL);
            ensure!(
                sequential || displacement.is_some(),
                Arg,
                "MPI_DISPLACEMENT_CURRENT needs MPI_MODE_SEQUENTIAL"
            );
            let displacement =
                displacement.map_or_else(|| self.view().byte_offset(self.shared_offset(CALL)?), Ok)?;
            View::new(displacement, etype, filetype, datarep)
        };
        let view = view();
        let has_gaps = view.as_ref().is_ok_and(View::has_gaps);
        let (view, [gaps]) = agreed(&self.comm, CALL, view, [has_gaps.into()])?;
        self.on_first_rank(CALL, || self.shared.set(CALL, 0))?;
        let mut state = self.state.lock();
        (state.view, state.position, state.has_gaps) = (Arc::new(view), 0, gaps == 1);
        Ok(())
    }

    fn update_hints(&self, call: &'static str, info: &Info) -> Result<()> {
        let hints = self.state.lock().hints;
        self.state.lock().hints = hints.updated(&self.comm, call, info)?;
        Ok(())
    }

    fn resize(
        &self,
        call: &'static str,
        size: usize,
        resize: fn(&Storage, usize) -> Result<()>,
    ) -> Result<()> {
        pending::wait(call, |file| ptr::eq(file, self));
        self.require_same(call, size as u64, "sizes")?;
        self.check_permits(Direction::Write)?;
        self.check_random_access()?;
        self.on_first_rank(call, || resize(&self.storage, size))
    }

    /// Fails unless all ranks give the same `value`. No rank returns before all have called it.
    fn require_same(&self, call: &'static str, value: u64, what: &str) -> Result<()> {
        let mut extremes = [value, !value];
        self.comm.team().allreduce(call, &mut extremes, u64::max)?;
        let (least, most) = (!extremes[1], extremes[0]);
        ensure!(least == most, NotSame, "the ranks give different {what}, from {least} to {most}");
        Ok(())
    }

    /// Has rank 0 do something for all, who wait for it.
    fn on_first_rank(&self, call: &'static str, action: impl FnOnce() -> Result<()>) -> Result<()> {
        self.together(call, if self.comm.rank() == 0 { action() } else { Ok(()) })
    }

    fn together<T>(&self, call: &'static str, outcome: Result<T>) -> Result<T> {
        together(&self.comm, call, outcome)
    }

    fn check_permits(&self, direction: Direction) -> Result<()> {
        match direction {
            Direction::Read => {
                ensure!(!self.mode.has(Mode::WRONLY), Access, "{self} is open for writing only")
            }
            Direction::Write => {
                ensure!(!self.mode.has(Mode::RDONLY), ReadOnly, "{self} is open for reading only")
            }
        }
        Ok(())
    }

    fn check_random_access(&self) -> Result<()> {
        ensure!(
            !self.mode.has(Mode::SEQUENTIAL),
            UnsupportedOperation,
            "{self} is open for sequential access only"
        );
        Ok(())
    }

    /// Waits for nonblocking accesses, puts this rank's writes on the device if `syncs`, and reports any lost.
    fn flush(&self, call: &'static str, syncs: bool) -> Result<()> {
        if self.state.lock().split.is_some() {
            crate::tolerate("syncing or closing a file within a split collective");
        }
        let finished = pending::finish(call, |file| ptr::eq(file, self));
        let synced = if syncs { self.storage.sync() } else { Ok(()) };
        let lost = &mut self.state.lock().lost;
        *lost = lost.take().or(finished.and(synced).err());
        lost.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Display for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.comm.fmt(f)
    }
}

/// Waits for all ranks, and fails if any has.
fn together<T>(comm: &Comm, call: &'static str, outcome: Result<T>) -> Result<T> {
    agreed(comm, call, outcome, []).map(|(value, [])| value)
}

/// As [`together`], and also finds the maximum over all ranks of each of the `facts`.
fn agreed<T, const N: usize>(
    comm: &Comm,
    call: &'static str,
    outcome: Result<T>,
    facts: [usize; N],
) -> Result<(T, [usize; N])> {
    dunlin_runtime::block_on(|| comm.blocked(call), agree(comm.team(), outcome, facts))
}

/// Programs name a driver of MPICH's before the path. We reach every file system through the same calls.
fn without_prefix(path: &Path) -> &Path {
    const DRIVERS: [&str; 7] = ["ufs:", "nfs:", "xfs:", "lustre:", "gpfs:", "panfs:", "beegfs:"];
    let bytes = path.as_os_str().as_bytes();
    let named = |driver: &&str| {
        bytes.get(..driver.len()).is_some_and(|start| start.eq_ignore_ascii_case(driver.as_bytes()))
    };
    DRIVERS
        .into_iter()
        .find(named)
        .map_or(path, |driver| Path::new(std::ffi::OsStr::from_bytes(&bytes[driver.len()..])))
}
