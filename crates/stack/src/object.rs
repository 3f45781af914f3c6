//! Whose code lies at an address, as far as the dynamic loader knows.

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use crate::python;

/// How the names of Dunlin's Fortran and C++ libraries begin.
const BINDINGS: [&str; 5] = ["libmpi_", "libmpifort.", "libmpichfort.", "libfmpich.", "libmpicxx."];
const SYSTEM: [&str; 5] = ["libc.", "libc-", "libpthread", "libgcc_s.", "linux-vdso."];

/// Where Dunlin's shared library is loaded. There is none in a Rust program.
static OWN_BASE: LazyLock<Option<usize>> = LazyLock::new(|| {
    // SAFETY: `getauxval` has no precondition.
    let program_headers = unsafe { libc::getauxval(libc::AT_PHDR) } as usize;
    let own = Place::of((&raw const OWN_BASE).addr()).base;
    (own != Place::of(program_headers).base).then_some(own)
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Dunlin,
    Mpi4py,
    Interpreter,
    /// The C library, or Rust's.
    System,
    Program,
}

#[derive(Default)]
pub(crate) struct Place {
    path: String,
    pub base: usize,
    /// The exported function that holds the address.
    pub symbol: Option<String>,
}

/// Whether Dunlin is part of the executable, so that only a function's name tells whose it is.
pub(crate) fn is_linked_statically() -> bool {
    OWN_BASE.is_none()
}

impl Place {
    pub fn of(address: usize) -> Self {
        let mut info = MaybeUninit::<libc::Dl_info>::uninit();
        // SAFETY: `dladdr` takes any address, and fills `info` if it succeeds. The names in it are null or C strings.
        unsafe {
            if libc::dladdr(address as *const _, info.as_mut_ptr()) == 0 {
                return Self::default();
            }
            let info = info.assume_init();
            let text = |name: *const c_char| {
                (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            let path = text(info.dli_fname).unwrap_or_default();
            Self { path, base: info.dli_fbase.addr(), symbol: text(info.dli_sname) }
        }
    }

    pub fn file(&self) -> &str {
        file_name(&self.path)
    }

    pub fn owner(&self) -> Owner {
        let is_among = |starts: &[&str]| starts.iter().any(|start| self.file().starts_with(start));
        if Some(self.base) == *OWN_BASE || is_among(&BINDINGS) {
            Owner::Dunlin
        } else if self.path.contains("/mpi4py/") {
            Owner::Mpi4py
        } else if Some(self.base) == python::interpreter_base() {
            Owner::Interpreter
        } else if is_among(&SYSTEM) {
            Owner::System
        } else {
            Owner::Program
        }
    }
}

pub(crate) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
