//! An open file of the operating system, and the error classes of its failures.

use std::fs;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use dunlin_sys::CopyKernel;
use parking_lot::Mutex;
use rustix::fs::{Advice, AtFlags, FallocateFlags, OFlags, StatxFlags};

use super::consistency::Consistency;
use super::room::{DETOUR, Room, needs_detour};
use super::{Direction, Mode, scatter};
use crate::{Error, ErrorClass, Result};

/// By direction.
static MOVED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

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
    consistency: Consistency,
    /// Whether the descriptor can read, which mapping needs even of a file that the program only writes.
    pub readable: bool,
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
        let (file, readable) = match revalidating(path, || options.open(path)) {
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied && mode.has(Mode::WRONLY) => {
                (options.read(false).open(path).map_err(failed)?, false)
            }
            opened => (opened.map_err(failed)?, true),
        };
        let kind = file.metadata().map_err(failed)?.file_type();
        if kind.is_dir() {
            return Err(failed(ErrorKind::IsADirectory.into()));
        }
        let path = std::path::absolute(path).map_err(failed)?;
        let system = rustix::fs::fstatfs(&file).map_or(0, |system| system.f_type);
        let consistency = match kind.is_file() {
            true => Consistency::choose(system, mode, dunlin_params::get().io.consistency),
            false => Consistency::Local,
        };
        let prepared = match consistency {
            Consistency::Direct => rustix::fs::fcntl_setfl(&file, OFlags::DIRECT),
            // A page that is still being read ahead cannot be dropped, and would arrive stale.
            Consistency::Flush => rustix::fs::fadvise(&file, 0, None, Advice::Random),
            _ => Ok(()),
        };
        prepared.map_err(|cause| failed(cause.into()))?;
        let (unsynced, locking) = Default::default();
        Ok(Self { file, path, system, consistency, readable, unsynced, locking })
    }

    pub fn is_local(&self) -> bool {
        self.consistency == Consistency::Local
    }

    pub fn size(&self) -> Result<usize> {
        let size = match self.consistency.has_true_size() {
            true => self.file.metadata().map(|metadata| metadata.len()),
            false => revalidate(&self.file, Path::new("")),
        };
        self.outcome("find the size of", size).map(|size| size as usize)
    }

    pub fn set_size(&self, size: usize) -> Result<()> {
        // An NFS client does not pass on a size that equals the one it has cached.
        self.size()?;
        self.unsynced.store(true, Relaxed);
        self.outcome("resize", self.file.set_len(size as u64))
    }

    pub fn preallocate(&self, size: usize) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.unsynced.store(true, Relaxed);
        // Where the file system cannot reserve, the C library writes, going by the size that is cached.
        self.size()?;
        self.writing(0..size, || {
            // SAFETY: the call takes only numbers.
            match unsafe { libc::posix_fallocate(self.file.as_raw_fd(), 0, size as i64) } {
                0 => Ok(()),
                code => self.outcome("reserve room for", Err(io::Error::from_raw_os_error(code))),
            }
        })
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

    /// Reads up to the end of the file, and returns how much that was. The caller has [refreshed](Self::refresh).
    pub fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<usize> {
        if !(self.is_local() && needs_detour(bytes.as_ptr().addr(), offset, bytes.len())) {
            return self.read_directly(offset, bytes);
        }
        let kernel = if bytes.len() >= LONG_READ { CopyKernel::Streaming } else { CopyKernel::Braided };
        Room::lend(|room| {
            let mut done = 0;
            for piece in bytes.chunks_mut(DETOUR) {
                let detour = room.at(offset + done, piece.len());
                let len = self.read_directly(offset + done, detour)?;
                // SAFETY: the two slices are apart, and hold at least what was read.
                unsafe { kernel.copy(piece.as_mut_ptr(), detour.as_ptr(), len) };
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

    /// The caller is [writing](Self::writing).
    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        if !(self.is_local() && needs_detour(offset, bytes.as_ptr().addr(), bytes.len())) {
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
        self.outcome("write", self.file.write_all_at(bytes, offset as u64))?;
        self.count_written(bytes.len());
        Ok(())
    }

    /// Writes `packed` to ascending `runs`, through a mapping of the file if `maps`. The caller is writing.
    pub fn write_runs(&self, runs: &[Range<usize>], mut packed: &[u8], maps: bool) -> Result<()> {
        let Some((last, runs)) = runs.split_last() else { return Ok(()) };
        // The last run goes first, so that the file reaches past the others.
        self.write(last.start, packed.split_off(packed.len() - last.len()..).expect("data for the run"))?;
        if maps && !runs.is_empty() && scatter::write(&self.file, runs, packed).is_ok() {
            self.count_written(packed.len());
            return Ok(());
        }
        // If the mapping failed for a lasting reason, these calls name it.
        runs.iter().try_for_each(|run| {
            self.write(run.start, packed.split_off(..run.len()).expect("data for the run"))
        })
    }

    fn count_written(&self, len: usize) {
        self.unsynced.store(true, Relaxed);
        MOVED[Direction::Write as usize].fetch_add(len as u64, Relaxed);
    }

    /// Makes the next reads see what other hosts have written.
    pub fn refresh(&self) -> Result<()> {
        if self.consistency == Consistency::Flush { self.drop_cache() } else { Ok(()) }
    }

    /// Makes a handle that reads from its host's cache see what other hosts have flushed.
    pub fn refresh_at_sync(&self) -> Result<()> {
        if self.consistency == Consistency::ReadCached { self.drop_cache() } else { Ok(()) }
    }

    /// Runs `write`, which changes nothing outside `span`, so that other hosts can read the result at once.
    pub fn writing<T>(&self, span: Range<usize>, write: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.consistency != Consistency::Flush {
            return write();
        }
        // A client may write back whole pages, so writers to one page take turns where the file system has locks.
        let (pages, _turn) = (whole_pages(&span), self.locking.lock());
        let is_locked = self.lock(&pages, libc::F_WRLCK).is_ok();
        let outcome = self.drop_cache().and_then(|()| write());
        let outcome = outcome.and_then(|value| self.flush().map(|()| value));
        if is_locked { self.lock(&pages, libc::F_UNLCK).and(outcome) } else { outcome }
    }

    /// All of it, since the kernel keeps a large folio that reaches outside the range that it is told to drop.
    fn drop_cache(&self) -> Result<()> {
        // This also empties the buffers that BeeGFS keeps outside the page cache.
        self.flush()?;
        self.size()?;
        let dropped = rustix::fs::fadvise(&self.file, 0, None, Advice::DontNeed);
        self.outcome("drop the cache of", dropped.map_err(Into::into))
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
        if self.unsynced.swap(false, Relaxed) { self.flush() } else { Ok(()) }
    }

    fn flush(&self) -> Result<()> {
        match self.file.sync_data() {
            // The file is something like /dev/null, which keeps nothing, or its file system cannot be written.
            Err(cause) if cause.raw_os_error() == Some(libc::EINVAL) => Ok(()),
            outcome => self.outcome("flush", outcome),
        }
    }

    pub fn delete(&self) -> Result<()> {
        delete(&self.path)
    }

    fn lock(&self, range: &Range<usize>, kind: i32) -> Result<()> {
        let (l_start, l_len) = (range.start as i64, range.len() as i64);
        let lock =
            libc::flock { l_type: kind as i16, l_whence: libc::SEEK_SET as i16, l_start, l_len, l_pid: 0 };
        // SAFETY: the command takes a pointer to an `flock`.
        while unsafe { libc::fcntl(self.file.as_raw_fd(), libc::F_OFD_SETLKW, &raw const lock) } != 0 {
            let cause = io::Error::last_os_error();
            if cause.kind() != ErrorKind::Interrupted {
                return self.outcome("lock a part of", Err(cause));
            }
        }
        Ok(())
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
    revalidating(path, || fs::remove_file(path)).map_err(|cause| failure("delete", path, cause))
}

/// A client remembers that a name was missing, though another host may have created it since. So if `action` does
/// not find `path`, it is tried again after the server has been asked about the folder.
fn revalidating<T>(path: &Path, action: impl Fn() -> io::Result<T>) -> io::Result<T> {
    action().or_else(|cause| match path.parent() {
        Some(folder) if cause.kind() == ErrorKind::NotFound => {
            revalidate(rustix::fs::CWD, folder).or(Err(cause))?;
            action()
        }
        _ => Err(cause),
    })
}

/// Fetches the attributes of `base`, or of `path` within it, from the server. Returns the size.
fn revalidate(base: impl AsFd, path: &Path) -> io::Result<u64> {
    let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_FORCE_SYNC;
    Ok(rustix::fs::statx(base, path, flags, StatxFlags::SIZE | StatxFlags::MTIME)?.stx_size)
}

fn whole_pages(span: &Range<usize>) -> Range<usize> {
    let page = rustix::param::page_size();
    span.start - span.start % page..span.end.next_multiple_of(page).min(i64::MAX as usize)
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
