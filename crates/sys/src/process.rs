//! Other processes' memory.

use std::io;

use rustix::process::{self, PTracer};

/// Lets the processes that share our parent [`read`] this one where Yama would forbid it.
pub fn admit_siblings() {
    if let Some(parent) = process::getppid().filter(|parent| !parent.is_init()) {
        // Without Yama this fails, and is not needed.
        let _ = process::set_ptracer(PTracer::ProcessID(parent));
    }
}

/// Copies `len` bytes at `from` in process `pid` to `to`.
///
/// # Safety
/// `to` is writable for `len` bytes.
pub unsafe fn read(pid: u32, from: u64, to: *mut u8, len: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { copy(libc::process_vm_readv, pid, from, to, len) }
}

/// Copies `len` bytes at `from` to `to` in process `pid`.
///
/// # Safety
/// `from` is readable for `len` bytes, and that process has lent the memory at `to`.
pub unsafe fn write(pid: u32, to: u64, from: *const u8, len: usize) -> io::Result<()> {
    // SAFETY: the caller's promise.
    unsafe { copy(libc::process_vm_writev, pid, to, from.cast_mut(), len) }
}

type Vectors = *const libc::iovec;
type CopyCall = unsafe extern "C" fn(libc::pid_t, Vectors, u64, Vectors, u64, u64) -> isize;

/// # Safety
/// `here` is valid for what `call` does with `len` bytes.
unsafe fn copy(call: CopyCall, pid: u32, there: u64, here: *mut u8, len: usize) -> io::Result<()> {
    let mut done = 0;
    // One call moves less than 2 GiB.
    while done < len {
        let local = libc::iovec { iov_base: here.wrapping_add(done).cast(), iov_len: len - done };
        let remote = libc::iovec { iov_base: (there as usize + done) as *mut _, iov_len: len - done };
        // SAFETY: the kernel checks the remote range, and the caller vouches for the local one.
        match unsafe { call(pid as libc::pid_t, &local, 1, &remote, 1, 0) } {
            ..0 => return Err(io::Error::last_os_error()),
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            moved => done += moved as usize,
        }
    }
    Ok(())
}
