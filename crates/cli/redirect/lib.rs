//! Makes a program that was built for another MPI load Dunlin.
//!
//! The launcher and `dunlin env` name this library in `LD_AUDIT`. The loader then shows it every library that it is about
//! to look for, before any `RPATH`, and takes the answer in its place (see rtld-audit(7)). Unlike a
//! preloaded library, it adds no symbol to the program, and does nothing to one that asks for no MPI.
//!
//! An auditor gets its own copy of all that it depends on, in every process. So it depends on nothing.

#![no_std]
#![no_builtins]

mod static_tls;
mod system;

use core::ffi::{c_int, c_uint};

use system::{begins, text};

const PATH_MAX: usize = 4096;
/// What `readlinkat` says of a file that is there and is no link.
const NOT_A_LINK: isize = -22;
const MOST_LINKS: usize = 8;
const OWN_NAME: &[u8] = b"libdunlin_redirect.so";
/// From the build script.
const ALIASES: &[u8] = env!("ALIASES").as_bytes();

/// This library's own folder, with its last slash. It is a copy, since a program may overwrite its environment.
static mut LIBRARIES: Path = Path { bytes: [0; PATH_MAX], len: 0 };
/// Room for the answer, and for following links. The loader's lock lets one thread search at a time.
static mut PATHS: [Path; 3] = [const { Path { bytes: [0; PATH_MAX], len: 0 } }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static INIT: unsafe extern "C" fn(c_int, Strings, Strings) = init;

/// C strings, up to a null.
type Strings = *const *const u8;

/// A C string.
struct Path {
    bytes: [u8; PATH_MAX],
    len: usize,
}

/// Accepts the first version of the auditing interface, which every loader has.
#[unsafe(no_mangle)]
pub extern "C" fn la_version(_: c_uint) -> c_uint {
    1
}

/// Answers with Dunlin's library if `name`, as asked for or as a path being tried, is an MPI's.
///
/// # Safety
/// Only the loader may call it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn la_objsearch(name: *const u8, _cookie: *mut usize, _stage: c_uint) -> *const u8 {
    // SAFETY: `name` is a C string, `init` has returned, and the loader's lock makes this the only use of `PATHS`.
    let (asked, libraries, paths) = unsafe { (text(name), &*(&raw const LIBRARIES), &mut *(&raw mut PATHS)) };
    let libraries = libraries.bytes.get(..libraries.len).filter(|folder| !folder.is_empty());
    let ours = libraries.and_then(|libraries| substitute(asked, libraries, paths));
    ours.map_or(name, |path| path.bytes.as_ptr())
}

fn substitute<'a>(name: &[u8], libraries: &[u8], paths: &'a mut [Path; 3]) -> Option<&'a Path> {
    let [answer, resolved, scratch] = paths;
    let (folder, file) = split(name);
    if !begins(file, b"libmpi") && !begins(file, b"liboshmem") {
        return None;
    }
    let wanted = match soname(file) {
        Some(soname) => soname,
        // A bare `libmpi.so` does not say which ABI it means. The file that the search leads to may.
        None if folder.is_empty() => return None,
        None => soname(follow(resolved.set(&[name])?, scratch)?).unwrap_or(file),
    };
    let found = read_link(answer.set(&[libraries, unalias(wanted)])?, scratch);
    (found >= 0 || found == NOT_A_LINK).then_some(answer)
}

fn unalias(name: &[u8]) -> &[u8] {
    let mut entries = ALIASES.split(|byte| *byte == b' ').filter(|entry| begins(entry, name));
    let soname =
        entries.find_map(|entry| entry.get(name.len()..)?.split_first().filter(|(mark, _)| **mark == b'='));
    soname.map_or(name, |(_, soname)| soname)
}

/// `libmpi.so.40` for `libmpi.so.40.30.4`, and nothing for a name with no version.
fn soname(file: &[u8]) -> Option<&[u8]> {
    let version = (0..file.len()).find(|at| file.get(*at..).is_some_and(|rest| begins(rest, b".so.")))? + 4;
    file.get(..version + file.get(version..)?.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// The name of the file that `path` leads to, if there is one.
fn follow<'a>(path: &'a mut Path, target: &mut Path) -> Option<&'a [u8]> {
    for _ in 0..MOST_LINKS {
        match read_link(path, target) {
            NOT_A_LINK => return Some(split(path.bytes.get(..path.len)?).1),
            ..0 => return None,
            length => {
                let target = target.bytes.get(..length as usize)?;
                path.len = if begins(target, b"/") { 0 } else { split(path.bytes.get(..path.len)?).0.len() };
                path.push(target)?;
            }
        }
    }
    None
}

impl Path {
    fn set(&mut self, parts: &[&[u8]]) -> Option<&mut Self> {
        self.len = 0;
        parts.iter().try_for_each(|part| self.push(part))?;
        Some(self)
    }

    fn push(&mut self, part: &[u8]) -> Option<()> {
        for byte in part {
            *self.bytes.get_mut(self.len)? = *byte;
            self.len += 1;
        }
        self.bytes.get_mut(self.len).map(|end| *end = 0)
    }
}

/// The folder, with its last slash, and the file.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let file = path.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1);
    path.split_at_checked(file).unwrap_or((&[], path))
}

/// The length of the link's target, or a negative error number.
fn read_link(path: &Path, target: &mut Path) -> isize {
    // SAFETY: a `Path` holds a C string.
    unsafe { system::read_link(path.bytes.as_ptr(), &mut target.bytes) }
}

/// # Safety
/// Only the loader may call it, with the process's arguments and environment.
unsafe extern "C" fn init(_: c_int, arguments: Strings, environment: Strings) {
    // SAFETY: both are C strings up to a null, and the loader calls nothing else of this library meanwhile.
    unsafe {
        let auditors = system::variable(environment, b"LD_AUDIT=").unwrap_or(&[]).split(|byte| *byte == b':');
        if let Some((folder, _)) = auditors.map(split).find(|(_, file)| begins(file, OWN_NAME)) {
            (*(&raw mut LIBRARIES)).set(&[folder]);
        }
        static_tls::init(arguments, environment);
    }
}

/// Nothing here can panic.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
