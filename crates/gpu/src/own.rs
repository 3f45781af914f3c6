//! GPUs for Dunlin's own programs, which load the driver themselves.

use std::fmt;

use dunlin_datatype::Buffer;
use libloading::os::unix::Library;

use crate::driver::{Driver, Owner};
use crate::{Result, Vendor, loaded};

/// One device of this machine.
#[derive(Clone, Copy)]
pub struct Gpu {
    driver: &'static Driver,
    owner: Owner,
}

/// Bytes in a device's memory.
pub struct GpuArray {
    gpu: Gpu,
    base: usize,
    len: usize,
}

impl Gpu {
    /// Loads and starts the vendor's driver, and gives its devices. `None` if the machine has no such driver.
    pub fn all(vendor: Vendor) -> Option<Result<Vec<Self>>> {
        // SAFETY: a driver's initialisers ask nothing of the program.
        let _library = vendor.sonames().iter().find_map(|name| unsafe { Library::new(name) }.ok())?;
        let driver = loaded::drivers().find(|driver| driver.vendor() == vendor)?;
        Some(driver.start().map(|owners| owners.map(|owner| Self { driver, owner }).collect()))
    }

    /// It makes a context on the device.
    pub fn allocate(self, len: usize) -> Result<GpuArray> {
        let owner = self.driver.resolve(self.owner)?;
        Ok(GpuArray { base: self.driver.enter(owner)?.allocate(len)?, gpu: Self { owner, ..self }, len })
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} device {}", self.driver.vendor(), self.owner.ordinal)
    }
}

impl GpuArray {
    /// # Safety
    /// The array outlives the buffer's use.
    pub unsafe fn buffer(&self) -> Buffer {
        let base = std::ptr::without_provenance(self.base);
        // SAFETY: the caller's promise, and once it is placed only the driver follows the address.
        crate::place(unsafe { Buffer::bytes(base, self.len) }, base)
    }
}

impl Drop for GpuArray {
    fn drop(&mut self) {
        // SAFETY: the memory is this array's, which outlives its buffers' use.
        let _ = self.gpu.driver.enter(self.gpu.owner).and_then(|current| unsafe { current.free(self.base) });
    }
}
