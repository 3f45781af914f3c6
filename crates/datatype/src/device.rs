//! The kind of memory that a buffer lies in, where that is not the host's.

use std::any::Any;
use std::fmt::Debug;

use bytemuck::{Pod, Zeroable};

use crate::Buffer;

/// The packed bytes of one [`Buffer`], in memory that only a device's driver can reach.
///
/// Reads and writes do not fail here. The implementation keeps a driver's error for the interface's call to report.
pub trait DeviceMemory: Any + Debug + Send + Sync {
    /// # Safety
    /// The range lies within the buffer, and `to` is writable for `len` bytes.
    unsafe fn read(&self, offset: usize, to: *mut u8, len: usize);

    /// # Safety
    /// The range lies within the buffer, and `from` is readable for `len` bytes.
    unsafe fn write(&self, offset: usize, from: *const u8, len: usize);

    /// See [`Buffer::slice`].
    fn slice(&self, offset: usize, len: usize) -> Buffer;

    /// See [`Buffer::pipelined`]. The pass covers at most the first `len` bytes.
    fn pipelined(&self, len: usize) -> Buffer;

    /// Copies from device to device if the driver can, and tells whether it did.
    fn try_copy_from(
        &self,
        offset: usize,
        source: &dyn DeviceMemory,
        source_offset: usize,
        len: usize,
    ) -> bool;

    /// The allocation that holds the buffer, if a NIC could reach that by [`Buffer::base`]. The device has finished its own
    /// work on the buffer on return.
    fn allocation(&self) -> Option<DeviceAllocation>;

    /// Lets another process of the node write the buffer, if the driver can.
    fn export(&self) -> Option<IpcHandle>;

    /// Starts to copy the first `len` bytes to a buffer that `process` has exported, if the driver can.
    ///
    /// # Safety
    /// This buffer's memory stays valid until the copy has ended or is dropped.
    unsafe fn start_copy_to(
        &self,
        process: u32,
        target: &IpcHandle,
        len: usize,
    ) -> Option<Box<dyn DeviceCopy>>;
}

/// A copy that a device is carrying out. Dropping it waits for its end.
pub trait DeviceCopy: Send {
    /// Whether it has succeeded, once it has ended.
    fn poll(&mut self) -> Option<bool>;
}

/// What a fabric must know of some device memory to register it.
#[derive(Clone, Copy, Debug)]
pub struct DeviceAllocation {
    /// Tells it from all others that this process ever makes.
    pub id: u64,
    pub is_cuda: bool,
    /// The device's number.
    pub ordinal: i32,
}

/// Names a buffer without gaps in device memory to another process of the node.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct IpcHandle {
    /// The driver's handle of the allocation that holds the buffer.
    pub handle: [u8; 64],
    /// Tells that allocation from all others that its process ever makes.
    pub id: u64,
    /// Where its process has the allocation.
    pub base: usize,
    pub len: usize,
    /// Where the buffer begins in it.
    pub offset: usize,
    /// Which driver made the handle.
    pub vendor: u64,
}
