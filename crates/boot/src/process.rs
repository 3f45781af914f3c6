//! What joining and leaving a job does to this process.

use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, memfd_create};

unsafe extern "C" {
    static stdout: *mut libc::FILE;
    fn __fbufsize(stream: *mut libc::FILE) -> usize;
}

/// The exit status for an abort code: its low byte, but never 0 for a code that is not.
pub fn exit_status(code: i32) -> u8 {
    (code as u8).max(u8::from(code != 0))
}

/// A node's memory file, still empty.
pub fn new_node_memory() -> io::Result<OwnedFd> {
    Ok(memfd_create("dunlin", MemfdFlags::CLOEXEC)?)
}

/// Prints a message in one write, so that it does not mix with another rank's.
pub(crate) fn say(message: &str) {
    if !message.is_empty() {
        // With no standard error there is nowhere to complain.
        let _ = io::stderr().write_all(format!("dunlin: {}\n", message.trim_end()).as_bytes());
    }
}

/// Opens `/dev/null` in place of a closed standard stream. Otherwise the node's memory or a socket would get its
/// number, and the program's output would be written there.
pub(crate) fn reserve_standard_streams() {
    for stream in 0..3 {
        // SAFETY: `fcntl` takes any number, and the path is a C string. `open` gives the lowest free number.
        unsafe {
            if libc::fcntl(stream, libc::F_GETFD) < 0 {
                libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
            }
        }
    }
}

pub(crate) fn number(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.trim().parse().ok()
}

/// The socket with this number, and its inode, if there is one.
pub(crate) fn inherited_socket(fd: i32) -> Option<(BorrowedFd<'static>, u64)> {
    let mut status = std::mem::MaybeUninit::uninit();
    // SAFETY: `fstat` takes any number, and fills `status` if it is open. A launcher's socket stays open.
    let (status, fd) = unsafe {
        (libc::fstat(fd, status.as_mut_ptr()) == 0)
            .then(|| (status.assume_init(), BorrowedFd::borrow_raw(fd)))?
    };
    (status.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some((fd, status.st_ino))
}

/// Makes C's standard output leave by the line, as on a terminal, although a launcher's pipe takes it.
/// Otherwise a log lags by pages, and loses them when another rank's failure kills this one.
pub(crate) fn buffer_output_by_line() {
    // SAFETY: `stdout` is valid for the life of the process, and with no buffer given `setvbuf` only
    // changes a flag. Any size but these two is the program's own choice, which stands.
    unsafe {
        if matches!(__fbufsize(stdout), 0 | 4096) {
            libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 0);
        }
    }
}

pub(crate) fn flush_output() {
    // SAFETY: `stdout` is valid for the life of the process.
    unsafe { libc::fflush(stdout) };
}

/// Exits without running exit handlers, which might wait for ranks that are being killed.
pub(crate) fn exit_now(code: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(exit_status(code).into()) }
}
