//! An open file of the operating system, and the error classes of its failures.
//!
//! A sieve reads a range, changes some of it and writes it all back, so no other write may come between. Locking
//! every write would triple the cost of a short one. So a descriptor whose group has no use for sieves makes a
//! *claim* instead, once: a shared lock on a byte that no file reaches. Nobody sieves while there is a claim.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::FallocateFlags;

use super::room::{DETOUR, Room, needs_detour};
use super::{Direction, Mode};
use crate::{Error, ErrorClass, Result};

/// By direction.
static MOVED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// The byte that a claim locks.
const CLAIM: Range<usize> = i64::MAX as usize - 1..i64::MAX as usize;
/// A write this long is worth announcing to the file system.
pub(super) const LONG_WRITE: usize = 2 << 20;
/// A read this long would only flush the caches.
const LONG_READ: usize = 8 << 20;

pub(super) struct Storage {
    file: fs::File,
    /// Absolute, so that it still names the file after the program has changed its directory.
    pub path: PathBuf,
    /// The magic number of its file system, or 0.
    system: i64,
    /// Whether the descriptor can read, which sieving needs even of a file that the program only writes.
    pub readable: bool,
    /// Whether writes may be sieved. Every write then needs a lock or the claim.
    pub sieves: bool,
    /// Whether the group's views call for sieves. It changes only while no access is under way.
    expects_sieves: AtomicBool,
    has_claim: AtomicBool,
    unsynced: AtomicBool,
    /// A range lock belongs to the descriptor, so threads take turns.
    locking: Mutex<()>,
}

impl Storage {
    /// Only a rank that gives `permissions` creates the file.
    pub fn open(path: &Path, mode: Mode, permissions: Option<u32>) -> Result<Self> {
        let failed = |cause| failure("open", path, cause);
        let creates = permissions.is_some() && mode.has(Mode::CREATE);
        let mut options = fs::OpenOptions::new();
        options.read(true).write(!mode.has(Mode::RDONLY)).mode(permissions.unwrap_or(0));
        options.create(creates).create_new(creates && mode.has(Mode::EXCL));
        let (file, readable) = match options.open(path) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied && mode.has(Mode::WRONLY) => {
                (options.read(false).open(path).map_err(failed)?, false)
            }
            opened => (opened.map_err(failed)?, true),
        };
        if file.metadata().map_err(failed)?.is_dir() {
            return Err(failed(ErrorKind::IsADirectory.into()));
        }
        let path = std::path::absolute(path).map_err(failed)?;
        let system = rustix::fs::fstatfs(&file).map_or(0, |system| system.f_type);
        let [expects_sieves, has_claim, unsynced] = Default::default();
        Ok(Self {
            file,
            path,
            system,
            readable,
            sieves: false,
            expects_sieves,
            has_claim,
            unsynced,
            locking: Mutex::new(()),
        })
    }

    /// Whether the file system is one that this kernel runs on its own disks or memory.
    pub fn is_local(&self) -> bool {
        const ZFS_SUPER_MAGIC: i64 = 0x2fc1_2fc1;
        use libc::{
            BTRFS_SUPER_MAGIC, EXT4_SUPER_MAGIC, F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, TMPFS_MAGIC,
            XFS_SUPER_MAGIC,
        };
        let local = [
            BTRFS_SUPER_MAGIC,
            EXT4_SUPER_MAGIC,
            F2FS_SUPER_MAGIC,
            OVERLAYFS_SUPER_MAGIC,
            TMPFS_MAGIC,
            XFS_SUPER_MAGIC,
            ZFS_SUPER_MAGIC,
        ];
        local.contains(&self.system)
    }

    pub fn size(&self) -> Result<usize> {
        self.outcome("find the size of", self.file.metadata()).map(|metadata| metadata.len() as usize)
    }

    pub fn set_size(&self, size: usize) -> Result<()> {
        self.unsynced.store(true, Relaxed);
        self.outcome("resize", self.file.set_len(size as u64))
    }

    pub fn preallocate(&self, size: usize) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.unsynced.store(true, Relaxed);
        // SAFETY: the call takes only numbers. Where the file system cannot reserve, the C library writes.
        match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
            0 => Ok(()),
            code => self.outcome("reserve room for", Err(io::Error::from_raw_os_error(code))),
        }
    }

    /// Announces that all of `range` will be written. ext4 then finds its blocks at once, and not page by page.
    pub fn expect_writes(&self, range: Range<usize>) {
        if self.system == libc::EXT4_SUPER_MAGIC {
            // The writes will meet, and report, whatever is wrong.
            let _ = rustix::fs::fallocate(
                &self.file,
                FallocateFlags::KEEP_SIZE,
                range.start as u64,
                range.len() as u64,
            );
        }
    }

    /// Reads up to the end of the file, and returns how much that was.
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<usize> {
        if !needs_detour(bytes.as_ptr().addr(), offset, bytes.len()) {
            return self.read_directly(offset, bytes);
        }
        let copy = if bytes.len() >= LONG_READ { dunlin_sys::copy_past_cache } else { dunlin_sys::copy };
        Room::lend(|room| {
            let mut done = 0;
            for piece in bytes.chunks_mut(DETOUR) {
                let detour = room.at(offset + done, piece.len());
                let len = self.read_directly(offset + done, detour)?;
                // SAFETY: the two slices are apart, and hold at least what was read.
                unsafe { copy(piece.as_mut_ptr(), detour.as_ptr(), len) };
                done += len;
                if len < piece.len() {
                    break;
                }
            }
            Ok(done)
        })
    }

    fn read_directly(&self, offset: usize, bytes: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            match self.file.read_at(&mut bytes[done..], (offset + done) as u64) {
                Ok(0) => break,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => {}
                outcome => done += self.outcome("read", outcome)?,
            }
        }
        MOVED[Direction::Read as usize].fetch_add(done as u64, Relaxed);
        Ok(done)
    }

    /// Reads, with zeros for what lies beyond the end of the file.
    pub fn read_padded(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        let len = self.read(offset, bytes)?;
        bytes[len..].fill(0);
        Ok(())
    }

    /// The caller holds whatever lock the write needs.
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        if !needs_detour(offset, bytes.as_ptr().addr(), bytes.len()) {
            return self.write_directly(offset, bytes);
        }
        Room::lend(|room| {
            (offset..).step_by(DETOUR).zip(bytes.chunks(DETOUR)).try_for_each(|(place, piece)| {
                let detour = room.at(place, piece.len());
                // SAFETY: the two slices are apart, and equally long.
                unsafe { dunlin_sys::copy(detour.as_mut_ptr(), piece.as_ptr(), piece.len()) };
                self.write_directly(place, detour)
            })
        })
    }

    fn write_directly(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        let outcome = self.file.write_all_at(bytes, offset as u64);
        self.unsynced.store(true, Relaxed);
        self.outcome("write", outcome)?;
        MOVED[Direction::Write as usize].fetch_add(bytes.len() as u64, Relaxed);
        Ok(())
    }

    /// Runs `write`, which changes nothing outside `range`, apart from any sieve.
    pub fn writing<T>(&self, range: Range<usize>, write: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.sieves && !self.claim() { self.locked(range, true, write) } else { write() }
    }

    /// Says whether the group's new views call for sieves. No access is under way.
    pub fn expect_sieves(&self, expected: bool) -> Result<()> {
        self.expects_sieves.store(expected, Relaxed);
        if expected && self.has_claim.swap(false, Relaxed) {
            self.lock(&CLAIM, libc::F_UNLCK)
        } else {
            Ok(())
        }
    }

    /// Whether the caller, who is [writing](Self::writing), may sieve its range.
    pub fn may_sieve(&self) -> bool {
        let is_unclaimed = || {
            let found = self.fcntl(libc::F_OFD_GETLK, &CLAIM, libc::F_WRLCK);
            found.is_ok_and(|kind| kind == libc::F_UNLCK)
        };
        self.sieves && self.expects_sieves.load(Relaxed) && is_unclaimed()
    }

    /// Whether this descriptor has the claim, which it takes unless sieves are expected or a lock is in the way.
    fn claim(&self) -> bool {
        if !self.has_claim.load(Relaxed) && !self.expects_sieves.load(Relaxed) {
            let _turn = self.locking.lock();
            // While the whole file is locked no sieve is at work, and a later one sees the claim.
            let taken = self.fcntl(libc::F_OFD_SETLK, &(0..CLAIM.end), libc::F_RDLCK).is_ok()
                && self.lock(&(0..CLAIM.start), libc::F_UNLCK).is_ok();
            self.has_claim.fetch_or(taken, Relaxed);
        }
        self.has_claim.load(Relaxed)
    }

    /// Runs `body` with a range, not empty, locked against other processes and threads.
    pub fn locked<T>(
        &self,
        range: Range<usize>,
        exclusive: bool,
        body: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let _turn = self.locking.lock();
        self.lock(&range, if exclusive { libc::F_WRLCK } else { libc::F_RDLCK })?;
        let outcome = body();
        self.lock(&range, libc::F_UNLCK).and(outcome)
    }

    /// Puts on the device whatever this process has changed.
    pub fn sync(&self) -> Result<()> {
        if !self.unsynced.swap(false, Relaxed) {
            return Ok(());
        }
        match self.file.sync_data() {
            // The file is something like /dev/null, which keeps nothing.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => self.outcome("flush", outcome),
        }
    }

    pub fn delete(&self) -> Result<()> {
        delete(&self.path)
    }

    fn lock(&self, range: &Range<usize>, kind: i32) -> Result<()> {
        self.outcome("lock a part of", self.fcntl(libc::F_OFD_SETLKW, range, kind)).map(drop)
    }

    /// Gives a command about a kind of lock, and returns the kind that the system leaves in its place.
    fn fcntl(&self, command: i32, range: &Range<usize>, kind: i32) -> io::Result<i32> {
        let (l_start, l_len) = (range.start as i64, range.len() as i64);
        let mut lock =
            libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
        // SAFETY: the commands about locks take a pointer to an `flock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), command, &raw mut lock) } != 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != ErrorKind::Interrupted {
                return Err(cause);
            }
        }
        Ok(lock.l_type.into())
    }

    fn outcome<T>(&self, verb: &str, outcome: io::Result<T>) -> Result<T> {
        outcome.map_err(|cause| failure(verb, &self.path, cause))
    }
}

/// The bytes that this process has read from or written to all its files.
pub(crate) fn bytes_moved(direction: Direction) -> u64 {
    MOVED[direction as usize].load(Relaxed)
}

pub(super) fn delete(path: &Path) -> Result<()> {
    fs::remove_file(path).map_err(|cause| failure("delete", path, cause))
}

/// The classes are those of section 14.8.
fn failure(verb: &str, path: &Path, cause: io::Error) -> Error {
    let class = match cause.kind() {
        ErrorKind::NotFound => ErrorClass::NoSuchFile,
        ErrorKind::AlreadyExists => ErrorClass::FileExists,
        ErrorKind::PermissionDenied => ErrorClass::Access,
        ErrorKind::StorageFull => ErrorClass::NoSpace,
        ErrorKind::QuotaExceeded => ErrorClass::Quota,
        ErrorKind::ReadOnlyFilesystem => ErrorClass::ReadOnly,
        ErrorKind::ResourceBusy | ErrorKind::ExecutableFileBusy => ErrorClass::FileInUse,
        ErrorKind::InvalidFilename | ErrorKind::IsADirectory | ErrorKind::NotADirectory => {
            ErrorClass::BadFile
        }
        _ if cause.raw_os_error() == Some(libc::ELOOP) => ErrorClass::BadFile,
        _ => ErrorClass::Io,
    };
    Error::new(class, format_args!("cannot {verb} {path:?}: {cause}"))
}
