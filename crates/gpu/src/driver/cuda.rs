//! What only NVIDIA's driver API has.

use std::ffi::{c_char, c_int, c_uint};
use std::mem::offset_of;
use std::ptr::null;

use super::table::{Status, table};
use super::{Common, Copy2d, Owner, Stream, attribute};

const MEMORY_DEVICE: c_uint = 2;
/// The driver tells by the address which kind of memory it is.
const MEMORY_UNIFIED: c_uint = 4;

table! {
    pub(super) Cuda {
        init = cuInit(flags: c_uint);
        error_name = cuGetErrorName(code: c_int, name: *mut *const c_char);
        device = cuDeviceGet(device: *mut c_int, ordinal: c_int);
        primary_state = cuDevicePrimaryCtxGetState(device: c_int, flags: *mut c_uint, is_active: *mut c_int);
        retain_primary = cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int);
        current = cuCtxGetCurrent(context: *mut usize);
        push = cuCtxPushCurrent_v2(context: usize);
        pop = cuCtxPopCurrent_v2(context: *mut usize);
        copy = cuMemcpyAsync(to: usize, from: usize, len: usize, stream: Stream);
        copy_2d = cuMemcpy2DAsync_v2(copy: *const Memcpy2d, stream: Stream);
    }
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(super) struct Memcpy2d {
    from: Side,
    to: Side,
    width: usize,
    height: usize,
}

#[derive(Default)]
#[repr(C)]
struct Side {
    x: usize,
    y: usize,
    kind: c_uint,
    host: usize,
    address: usize,
    array: usize,
    pitch: usize,
}

impl Cuda {
    /// C expressions, and the values that this file takes them to have.
    pub const VALUES: &[(&str, usize)] = &[
        ("CU_MEMORYTYPE_DEVICE", MEMORY_DEVICE as usize),
        ("CU_MEMORYTYPE_UNIFIED", MEMORY_UNIFIED as usize),
        ("sizeof(CUDA_MEMCPY2D)", size_of::<Memcpy2d>()),
        ("offsetof(CUDA_MEMCPY2D, srcMemoryType)", offset_of!(Memcpy2d, from.kind)),
        ("offsetof(CUDA_MEMCPY2D, srcDevice)", offset_of!(Memcpy2d, from.address)),
        ("offsetof(CUDA_MEMCPY2D, srcPitch)", offset_of!(Memcpy2d, from.pitch)),
        ("offsetof(CUDA_MEMCPY2D, dstMemoryType)", offset_of!(Memcpy2d, to.kind)),
        ("offsetof(CUDA_MEMCPY2D, dstDevice)", offset_of!(Memcpy2d, to.address)),
        ("offsetof(CUDA_MEMCPY2D, dstPitch)", offset_of!(Memcpy2d, to.pitch)),
        ("offsetof(CUDA_MEMCPY2D, WidthInBytes)", offset_of!(Memcpy2d, width)),
        ("offsetof(CUDA_MEMCPY2D, Height)", offset_of!(Memcpy2d, height)),
    ];

    /// The query needs no context. It fails until the program has initialised the driver, and there is then no
    /// device memory either.
    pub fn owner(common: &Common, address: usize) -> Option<Owner> {
        use attribute::{CONTEXT, DEVICE_ORDINAL, IS_MANAGED, MEMORY_TYPE};
        let ([kind, is_managed, context, ordinal], status) =
            common.attributes([MEMORY_TYPE, IS_MANAGED, CONTEXT, DEVICE_ORDINAL], address);
        let is_on_device = status.code == 0 && (kind == MEMORY_DEVICE.into() || is_managed != 0);
        is_on_device.then_some(Owner { context: context as usize, ordinal: ordinal as c_int })
    }

    /// A context for memory that has none, as that of pools and of the virtual memory API: the device's primary one
    /// if the program uses that or has no other, and else the current one.
    pub fn context_for(&self, ordinal: c_int) -> Result<usize, Status> {
        let (mut device, mut flags, mut is_active, mut context) = (0, 0, 0, 0);
        // SAFETY: each call stores through its pointers only.
        unsafe {
            self.device(&mut device, ordinal).check()?;
            self.primary_state(device, &mut flags, &mut is_active).check()?;
            self.current(&mut context).check()?;
            if is_active != 0 || context == 0 {
                self.retain_primary(&mut context, device).check()?;
            }
        }
        Ok(context)
    }

    pub fn name_of(&self, code: c_int) -> *const c_char {
        let mut name = null();
        // SAFETY: it stores a static string, or null for a code that it does not know.
        let _ = unsafe { self.error_name(code, &mut name) };
        name
    }

    /// # Safety
    /// As for [`Current::start_copy`](super::Current::start_copy).
    pub unsafe fn start_copy(&self, copy: &Copy2d, stream: Stream) -> Status {
        let Copy2d { to, from, width, height } = *copy;
        let side = |(address, pitch)| Side { kind: MEMORY_UNIFIED, address, pitch, ..Side::default() };
        // SAFETY: the caller's promise.
        unsafe {
            match height {
                1 => self.copy(to.0, from.0, width, stream),
                _ => self.copy_2d(&Memcpy2d { from: side(from), to: side(to), width, height }, stream),
            }
        }
    }
}
