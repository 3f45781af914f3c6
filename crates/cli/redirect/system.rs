//! What a C library would provide: strings, the environment and a few system calls.

use core::arch::asm;

use crate::Strings;

const AT_FDCWD: isize = -100;
const X86: bool = cfg!(target_arch = "x86_64");
const READLINKAT: usize = if X86 { 267 } else { 78 };
const MMAP: usize = if X86 { 9 } else { 222 };
const MSYNC: usize = if X86 { 26 } else { 227 };
const EXECVE: usize = if X86 { 59 } else { 221 };

/// The slice's own comparison would call the C library.
pub fn begins(text: &[u8], start: &[u8]) -> bool {
    text.len() >= start.len() && text.iter().zip(start).all(|(a, b)| a == b)
}

/// # Safety
/// `string` must be a C string that outlives the result.
pub unsafe fn text<'a>(string: *const u8) -> &'a [u8] {
    // SAFETY: every byte up to the first zero is there.
    unsafe { core::slice::from_raw_parts(string, (0..).take_while(|at| *string.add(*at) != 0).count()) }
}

/// # Safety
/// `list` must be null, or end with null and outlive the result.
pub unsafe fn strings<'a>(list: Strings) -> &'a [*const u8] {
    if list.is_null() {
        return &[];
    }
    // SAFETY: every pointer up to the first null is there.
    unsafe { core::slice::from_raw_parts(list, (0..).take_while(|at| !(*list.add(*at)).is_null()).count()) }
}

/// The value of the variable whose entry begins with `start`. A zero follows it in memory.
///
/// # Safety
/// `environment` must be as for [`strings`], and hold C strings that outlive the result.
pub unsafe fn variable<'a>(environment: Strings, start: &[u8]) -> Option<&'a [u8]> {
    // SAFETY: the caller's promise.
    let mut entries = unsafe { strings(environment).iter().map(|entry| text(*entry)) };
    entries.find(|entry| begins(entry, start))?.get(start.len()..)
}

/// The length of the link's target, or a negative error number.
///
/// # Safety
/// `path` must be a C string.
pub unsafe fn read_link(path: *const u8, target: &mut [u8]) -> isize {
    // SAFETY: the kernel writes no more than the length given.
    unsafe {
        call(READLINKAT, [AT_FDCWD as usize, path as usize, target.as_mut_ptr() as usize, target.len(), 0, 0])
    }
}

/// `count` zeroed elements, which are never freed.
///
/// # Safety
/// Zeroes must be a valid `T`.
pub unsafe fn allocate<T>(count: usize) -> Option<&'static mut [T]> {
    const READ_WRITE: usize = 3;
    const PRIVATE_ANONYMOUS: usize = 0x22;
    // SAFETY: a new anonymous mapping is zeroed, and overlaps nothing.
    unsafe {
        let start = call(MMAP, [0, count * size_of::<T>(), READ_WRITE, PRIVATE_ANONYMOUS, usize::MAX, 0]);
        (start > 0).then(|| core::slice::from_raw_parts_mut(start as *mut T, count))
    }
}

/// Whether the page that begins at `address` is mapped.
pub fn is_mapped(address: usize) -> bool {
    const ASYNC: usize = 1;
    // SAFETY: with this flag the call only checks the range.
    unsafe { call(MSYNC, [address, 1, ASYNC, 0, 0, 0]) == 0 }
}

/// Returns only if it fails.
///
/// # Safety
/// `path` must be a C string, and the lists must be C strings up to a null.
pub unsafe fn execute(path: *const u8, arguments: Strings, environment: Strings) {
    // SAFETY: the caller's promise.
    unsafe { call(EXECVE, [path as usize, arguments as usize, environment as usize, 0, 0, 0]) };
}

/// Has Valgrind go on to watch the next program that this process executes. Without Valgrind, it does nothing.
pub fn have_valgrind_follow() {
    const CHANGE_OPTION: usize = 0x1203;
    let request = [CHANGE_OPTION, c"--trace-children=yes".as_ptr() as usize, 0, 0, 0, 0];
    // SAFETY: these are the client requests of `valgrind.h`. The rotations add up to whole turns.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") request.as_ptr(), inout("rdx") 0usize => _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("ror x12, x12, 3", "ror x12, x12, 13", "ror x12, x12, 51", "ror x12, x12, 61", "orr x10, x10, x10",
            in("x4") request.as_ptr(), inout("x3") 0usize => _, options(nostack));
    }
}

/// # Safety
/// The arguments must be valid for that system call.
unsafe fn call(number: usize, [a, b, c, d, e, f]: [usize; 6]) -> isize {
    let result;
    // SAFETY: this is the kernel's calling convention.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b, in("rdx") c,
            in("r10") d, in("r8") e, in("r9") f, lateout("rcx") _, lateout("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number, inlateout("x0") a as isize => result, in("x1") b, in("x2") c,
            in("x3") d, in("x4") e, in("x5") f, options(nostack));
    }
    result
}
