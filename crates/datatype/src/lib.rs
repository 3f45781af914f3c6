//! Memory layouts, pack and unpack, and reduction kernels.
//!
//! A [`Layout`] says where the bytes of one item lie; a [`Buffer`] is some items in memory, seen as the stream
//! of their packed bytes. Everything above this crate moves and reduces that stream, whether it lies in host memory or in
//! [`DeviceMemory`].

mod buffer;
mod device;
mod element;
mod external;
mod layout;
mod pack;
mod reduce;

pub use buffer::Buffer;
pub use device::{DeviceAllocation, DeviceCopy, DeviceMemory, IpcHandle};
pub use element::Element;
pub use layout::{Builder, Layout, Overflow, Rectangle, Stride};
pub use reduce::{Kernel, Operator, Reduction, UserFunction};
