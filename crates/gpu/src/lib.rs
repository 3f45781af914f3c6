//! Buffers in GPU memory, through the driver that the program has loaded.
//!
//! [`place`] asks the driver where a buffer lies. If that is on a device, the buffer gets a
//! [`DeviceMemory`](dunlin_datatype::DeviceMemory) that does all its reads and writes, and the layers above treat it as
//! they treat memory with gaps.
//!
//! | module | its job |
//! |---|---|
//! | `loaded` | notices that the program has loaded a driver, at the cost of testing one word |
//! | `driver` | CUDA's and HIP's functions behind one interface |
//! | `call` | the queries and the errors of one call of the program's |
//! | `context` | our streams and pinned buffers in each of the program's contexts |
//! | `pipeline` | reads ahead and writes behind, through the pinned buffers |
//! | `ipc` | copies into other processes' device memory |

mod buffer;
mod call;
mod context;
mod driver;
mod ipc;
mod loaded;
mod own;
mod pipeline;
mod sentinel;

use dunlin_datatype::Buffer;

pub use self::call::Call;
pub use self::driver::{Error, Result, Vendor};
pub use self::loaded::{is_loaded, may_be_loaded};
pub use self::own::{Gpu, GpuArray};

/// Whether buffers may lie in GPU memory, be a driver loaded yet or not.
pub fn is_supported() -> bool {
    // The question may come before the settings are fixed.
    dunlin_params::snapshot().is_ok_and(|resolved| resolved.settings.gpu.support)
}

/// The makers of the drivers that the program has loaded.
pub fn vendors() -> impl Iterator<Item = Vendor> {
    loaded::drivers().map(|driver| driver.vendor())
}

/// Gives a buffer that was made from bare addresses its kind of memory, which is that of its first byte. Within one
/// [`Call`], all buffers that were cut from the same `argument` share one query, unless that is null.
#[inline(always)]
pub fn place(buffer: Buffer, argument: *const u8) -> Buffer {
    #[cold]
    #[inline(never)]
    fn look_up(buffer: Buffer, argument: *const u8) -> Buffer {
        let mut first = None;
        buffer.for_each_run(0, buffer.len().min(1), |start, _| first = Some(start.addr()));
        match first.and_then(|first| call::remember(argument.addr(), || context::Context::of(first))) {
            Some(context) => buffer::DeviceBuffer::lend(context, buffer),
            None => buffer,
        }
    }
    if may_be_loaded() { look_up(buffer, argument) } else { buffer }
}

/// Whether `address` lies in device memory or managed memory.
pub fn is_on_device(address: *const u8) -> bool {
    !address.is_null() && loaded::drivers().any(|driver| driver.owner(address.addr()).is_some())
}
