//! Gives a program back the static thread-local storage that being audited takes from it.
//!
//! glibc normally sizes the static TLS block once it has seen all of a program's libraries. With an auditor it does
//! so before it loads the first, and they must share a surplus of under 2 KiB. jemalloc and the sanitizers need far
//! more. A tunable enlarges the surplus, but every thread's stack pays for it, so no one value suits all programs.
//!
//! So this module adds up what the libraries need as they are mapped, and if that is too much, executes the program
//! again with the tunable set to fit. No code of the program's has run by then, not even a constructor.

use core::ffi::{c_long, c_uint};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use crate::system::{self, begins, text};
use crate::{PATH_MAX, Strings};

const VARIABLE: &[u8] = b"GLIBC_TUNABLES=";
const TUNABLE: &[u8] = b"glibc.rtld.optional_static_tls=";
const TUNABLE_DEFAULT: usize = 512;
/// The part of the rest of the surplus that start-up may take. The remainder is left for `dlopen`.
const SPARE: usize = 512;
/// Asked for beyond the need so far, so that the libraries still to come seldom cause another start.
const MARGIN: usize = 8192;

/// Null once the program's libraries are loaded, and where the program cannot be executed again.
static ARGUMENTS: AtomicPtr<*const u8> = AtomicPtr::new(null_mut());
static ENVIRONMENT: AtomicPtr<*const u8> = AtomicPtr::new(null_mut());
static NEEDED: AtomicUsize = AtomicUsize::new(0);

/// The start of `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    base: usize,
    name: *const u8,
}

/// `Elf64_Phdr`
#[repr(C)]
struct Segment {
    kind: u32,
    _flags: u32,
    _places_and_file_size: [usize; 4],
    size: usize,
    alignment: usize,
}

/// # Safety
/// Both lists must be the ones that the kernel gave this process.
pub unsafe fn init(arguments: Strings, environment: Strings) {
    const AT_BASE: usize = 7;
    if environment.is_null() {
        return;
    }
    // SAFETY: the auxiliary vector follows the environment's null, and ends with an entry of type 0.
    let has_interpreter = unsafe {
        let vector = environment.add(system::strings(environment).len() + 1).cast::<[usize; 2]>();
        let mut entries = (0..).map(|at| *vector.add(at)).take_while(|[kind, _]| *kind != 0);
        entries.any(|[kind, value]| kind == AT_BASE && value != 0)
    };
    // If the loader itself was run as the program, it has dropped its own arguments from the list.
    if has_interpreter {
        ARGUMENTS.store(arguments.cast_mut(), Relaxed);
        ENVIRONMENT.store(environment.cast_mut(), Relaxed);
    }
}

/// The first time that the loader calls the set of libraries consistent, start-up is over.
#[unsafe(no_mangle)]
pub extern "C" fn la_activity(_cookie: *mut usize, activity: c_uint) {
    const CONSISTENT: c_uint = 0;
    if activity == CONSISTENT {
        ARGUMENTS.store(null_mut(), Relaxed);
    }
}

/// Counts a library that has just been mapped. The answer asks for no auditing of its symbols.
///
/// # Safety
/// Only the loader may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objopen(object: &LinkMap, _namespace: c_long, _cookie: *mut usize) -> c_uint {
    let (arguments, environment) = (ARGUMENTS.load(Relaxed), ENVIRONMENT.load(Relaxed));
    // SAFETY: the name is a C string, and the lists are as `init` got them, since none of the program has run.
    unsafe {
        // The executable has no name here, and its own storage is already counted.
        if !arguments.is_null() && !text(object.name).is_empty() {
            let needed = NEEDED.load(Relaxed) + storage_of(object.base).unwrap_or(0);
            NEEDED.store(needed, Relaxed);
            let tunables = system::variable(environment, VARIABLE).unwrap_or(&[]);
            if needed > surplus(tunables).saturating_add(SPARE) {
                execute_again(arguments, environment, tunables, needed + MARGIN);
                ARGUMENTS.store(null_mut(), Relaxed);
            }
        }
    }
    0
}

/// The bytes of TLS in the library at `base`. Linkers put the ELF header and the segments' table at its start.
fn storage_of(base: usize) -> Option<usize> {
    const PT_TLS: u32 = 7;
    const PAGE: usize = 4096;
    // SAFETY: the page is mapped.
    let page = (base != 0 && system::is_mapped(base)).then(|| unsafe { &*(base as *const [u8; PAGE]) })?;
    let table = usize::from_ne_bytes(*page.get(32..)?.first_chunk()?);
    let count = usize::from(u16::from_ne_bytes(*page.get(56..)?.first_chunk()?));
    let table =
        page.get(table..)?.get(..count * size_of::<Segment>()).filter(|_| begins(page, b"\x7fELF"))?;
    // SAFETY: the table is within the page, and any bytes are a valid `Segment`.
    let mut segments =
        (0..count).map(|at| unsafe { table.as_ptr().cast::<Segment>().add(at).read_unaligned() });
    segments.find(|segment| segment.kind == PT_TLS).map(|segment| segment.size + segment.alignment)
}

/// The value of the tunable in a list of them. The last counts.
fn surplus(tunables: &[u8]) -> usize {
    let setting = tunables.rsplit(|byte| *byte == b':').find(|setting| begins(setting, TUNABLE));
    let Some(value) = setting.and_then(|setting| setting.get(TUNABLE.len()..)) else {
        return TUNABLE_DEFAULT;
    };
    let radix = if begins(value, b"0x") { 16 } else { 10 };
    let digits = value.iter().filter_map(|byte| char::from(*byte).to_digit(16));
    digits.fold(0, |number: usize, digit| number.saturating_mul(radix).saturating_add(digit as usize))
}

/// Returns only if it fails.
///
/// # Safety
/// The lists must be C strings up to a null.
unsafe fn execute_again(
    arguments: Strings,
    environment: Strings,
    tunables: &[u8],
    surplus: usize,
) -> Option<()> {
    let mut digits = [0; 16];
    for (place, digit) in digits.iter_mut().rev().enumerate() {
        *digit = b"0123456789abcdef"[surplus >> (4 * place) & 15];
    }
    let parts = [VARIABLE, tunables, if tunables.is_empty() { b"" } else { b":" }, TUNABLE, b"0x", &digits];
    // SAFETY: zeroes are valid bytes and pointers, and each buffer keeps one of them as its terminator.
    unsafe {
        let entry = system::allocate::<u8>(parts.iter().map(|part| part.len()).sum::<usize>() + 1)?;
        entry.iter_mut().zip(parts.iter().copied().flatten()).for_each(|(place, byte)| *place = *byte);
        let old = system::strings(environment);
        let new = system::allocate::<*const u8>(old.len() + 2)?;
        let kept = old.iter().copied().filter(|other| !begins(text(*other), VARIABLE));
        new.iter_mut().zip(kept.chain([entry.as_ptr()])).for_each(|(place, entry)| *place = entry);
        // Executing the link itself would rename the process to `exe`.
        let program = system::allocate::<u8>(PATH_MAX + 1)?;
        system::read_link(c"/proc/self/exe".as_ptr().cast(), program.get_mut(..PATH_MAX)?);
        system::have_valgrind_follow();
        system::execute(program.as_ptr(), arguments, new.as_ptr());
    }
    None
}
