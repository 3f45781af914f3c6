//! What only AMD's HIP has.

use std::ffi::{c_char, c_int, c_uint};
use std::mem::offset_of;
use std::sync::OnceLock;

use libloading::os::unix::Library;

use super::table::{Status, table};
use super::{Copy2d, Owner, Stream};

/// The runtime tells by the addresses which way a copy goes.
const COPY_DEFAULT: c_uint = 4;
const HSA_VERSION_MAJOR: c_uint = 0;
/// `hipMemoryTypeDevice` is 1 before this version, and 2 from it on.
const RENUMBERED: c_int = 60_000_000;

table! {
    pub(super) Hip {
        hsa_info = hsa_system_get_info(attribute: c_uint, value: *mut u16);
        version = hipRuntimeGetVersion(version: *mut c_int);
        clear_error = hipGetLastError();
        current = hipGetDevice(ordinal: *mut c_int);
        set_current = hipSetDevice(ordinal: c_int);
        describe = hipPointerGetAttributes(attributes: *mut Attributes, address: usize);
        copy = hipMemcpyAsync(to: usize, from: usize, len: usize, kind: c_uint, stream: Stream);
        copy_2d = hipMemcpy2DAsync(
            to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, height: usize, kind: c_uint,
            stream: Stream
        );
    }
}

pub(super) struct Runtime {
    pub functions: Hip,
    pub error_name: extern "C" fn(c_int) -> *const c_char,
    /// `hipMemoryTypeDevice`, once the program has started the runtime.
    device_kind: OnceLock<c_uint>,
}

/// `hipPointerAttribute_t`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Attributes {
    kind: c_uint,
    ordinal: c_int,
    on_device: usize,
    on_host: usize,
    is_managed: c_int,
    flags: c_uint,
}

impl Runtime {
    /// C expressions, and the values that this file takes them to have.
    pub const VALUES: &[(&str, usize)] = &[
        ("hipMemcpyDefault", COPY_DEFAULT as usize),
        ("HSA_SYSTEM_INFO_VERSION_MAJOR", HSA_VERSION_MAJOR as usize),
        ("hipMemoryTypeDevice - (HIP_VERSION >= 60000000)", 1),
        ("sizeof(hipPointerAttribute_t)", size_of::<Attributes>()),
        ("offsetof(hipPointerAttribute_t, device)", offset_of!(Attributes, ordinal)),
        ("offsetof(hipPointerAttribute_t, isManaged)", offset_of!(Attributes, is_managed)),
    ];

    pub fn load(library: &Library) -> Result<Self, libloading::Error> {
        // SAFETY: the function has this type, and takes any code.
        let error_name = *unsafe { library.get(b"hipGetErrorName") }?;
        Ok(Self { functions: Hip::load(library, 0)?, error_name, device_kind: OnceLock::new() })
    }

    pub fn owner(&self, address: usize) -> Option<Owner> {
        let (device_kind, mut found) = (self.device_kind()?, Attributes::default());
        // SAFETY: it takes any address, and fills in the structure.
        if unsafe { self.functions.describe(&mut found, address) }.code != 0 {
            // Before version 6, host memory is an error.
            self.forget_error();
            return None;
        }
        let is_on_device = found.kind == device_kind || found.is_managed != 0;
        is_on_device.then_some(Owner { context: 0, ordinal: found.ordinal })
    }

    /// Keeps the program's next `hipGetLastError` from reporting an error of ours.
    pub fn forget_error(&self) {
        // SAFETY: it only resets a variable of this thread's.
        let _ = unsafe { self.functions.clear_error() };
    }

    /// # Safety
    /// As for [`Current::start_copy`](super::Current::start_copy).
    pub unsafe fn start_copy(&self, copy: &Copy2d, stream: Stream) -> Status {
        let Copy2d { to, from, width, height } = *copy;
        // SAFETY: the caller's promise.
        unsafe {
            match height {
                1 => self.functions.copy(to.0, from.0, width, COPY_DEFAULT, stream),
                _ => self.functions.copy_2d(to.0, to.1, from.0, from.1, width, height, COPY_DEFAULT, stream),
            }
        }
    }

    /// `None` until the program has started the runtime. Any call of HIP's would start it, perhaps before the program
    /// has set `ROCR_VISIBLE_DEVICES`, whereas one of HSA's beneath it just fails.
    fn device_kind(&self) -> Option<c_uint> {
        if let Some(&kind) = self.device_kind.get() {
            return Some(kind);
        }
        let mut version = 0;
        // SAFETY: each call stores one number of the type given.
        unsafe {
            self.functions.hsa_info(HSA_VERSION_MAJOR, &mut 0).check().ok()?;
            self.functions.version(&mut version).check().ok()?;
        }
        Some(*self.device_kind.get_or_init(|| if version < RENUMBERED { 1 } else { 2 }))
    }
}
