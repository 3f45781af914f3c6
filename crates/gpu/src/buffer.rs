//! The [`DeviceMemory`] of a buffer on a GPU.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use dunlin_datatype::{Buffer, DeviceAllocation, DeviceCopy, DeviceMemory, IpcHandle};
use parking_lot::Mutex;

use crate::context::{Context, Entered};
use crate::pipeline::{Pipeline, Way, start_copies};
use crate::{Result, Vendor, ipc};

#[derive(Debug)]
pub(crate) struct DeviceBuffer {
    context: &'static Context,
    /// The same buffer as if it were in host memory. The CPU must not follow its addresses.
    addresses: Buffer,
    /// Set if the buffer is [pipelined](Buffer::pipelined). Otherwise each read or write is a pass of its own.
    pass: Option<Mutex<Pipeline>>,
}

impl DeviceBuffer {
    pub fn lend(context: &'static Context, addresses: Buffer) -> Buffer {
        Self { context, addresses, pass: None }.into_buffer()
    }

    fn into_buffer(self) -> Buffer {
        self.addresses.clone().on_device(Arc::new(self))
    }

    /// Readies the buffer for access from outside this context, which waits for none of its streams. Gives the id and the
    /// addresses of its allocation, unless it has gaps, spans several or is managed.
    fn hand_out(&self) -> Option<(Entered, u64, Range<usize>)> {
        let (address, driver) = (self.addresses.contiguous()?.addr(), self.context.driver);
        let entered = self.context.enter().ok().filter(|_| !driver.is_managed(address))?;
        let (current, event) = (&entered.current, entered.reserve.event);
        let (base, len) = current.allocation(address).ok()?;
        // Our streams wait for the default one.
        current.record(event, entered.to_device).and_then(|()| current.await_event(event)).ok()?;
        (address + self.addresses.len() <= base + len).then_some((
            entered,
            driver.buffer_id(base)?,
            base..base + len,
        ))
    }

    /// Tells whether `action` has succeeded.
    fn in_pass(&self, bytes: Range<usize>, action: impl FnOnce(&mut Pipeline) -> Result) -> bool {
        let outcome = match &self.pass {
            Some(pass) => action(&mut pass.lock()),
            None => action(&mut Pipeline::new(self.context, self.addresses.clone(), bytes)),
        };
        outcome.map_err(|error| self.context.fail(error)).is_ok()
    }
}

impl DeviceMemory for DeviceBuffer {
    unsafe fn read(&self, offset: usize, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.in_pass(offset..offset + len, |pass| pass.read(offset, to, len)) {
                // Whatever was there before must not travel on as data.
                to.write_bytes(0, len);
            }
        }
    }

    unsafe fn write(&self, offset: usize, from: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        self.in_pass(offset..offset + len, |pass| unsafe { pass.write(offset, from, len) });
    }

    fn slice(&self, offset: usize, len: usize) -> Buffer {
        Self::lend(self.context, self.addresses.slice(offset, len))
    }

    fn pipelined(&self, len: usize) -> Buffer {
        let (context, addresses) = (self.context, self.addresses.prefix(len));
        let pass = Some(Mutex::new(Pipeline::new(context, addresses.clone(), 0..len)));
        Self { context, addresses, pass }.into_buffer()
    }

    fn try_copy_from(
        &self,
        offset: usize,
        source: &dyn DeviceMemory,
        source_offset: usize,
        len: usize,
    ) -> bool {
        let Some(source) = (source as &dyn Any).downcast_ref::<Self>() else { return false };
        let (to, from) = (self.addresses.slice(offset, len), source.addresses.slice(source_offset, len));
        let (spread, way, packed) = match (to.contiguous(), from.contiguous()) {
            _ if !std::ptr::eq(self.context, source.context) => return false,
            (Some(to), Some(from)) if to == from || len == 0 => return true,
            (Some(to), _) => (from, Way::FromBuffer, to),
            (None, Some(from)) => (to, Way::ToBuffer, from),
            (None, None) => return false,
        };
        // Within a device, a driver may refuse a pitch that it takes to and from the host.
        crate::pipeline::is_ascending(&spread, len)
            && self.context.enter().is_ok_and(|entered| {
                // SAFETY: both buffers were lent their memory, and the copies are awaited.
                let started = unsafe {
                    start_copies(&entered.current, entered.across, &spread, 0..len, way, packed.addr())
                };
                started.and(entered.current.await_stream(entered.across)).is_ok()
            })
    }

    fn allocation(&self) -> Option<DeviceAllocation> {
        let Context { driver, owner, .. } = self.context;
        let (_, id, _) = self.hand_out()?;
        Some(DeviceAllocation { id, is_cuda: driver.vendor() == Vendor::Cuda, ordinal: owner.ordinal })
    }

    fn export(&self) -> Option<IpcHandle> {
        let (entered, id, whole) = dunlin_params::get().gpu.ipc.then(|| self.hand_out())??;
        Some(IpcHandle {
            handle: entered.current.export(whole.start).ok()?,
            id,
            base: whole.start,
            len: whole.len(),
            offset: self.addresses.base().addr() - whole.start,
            vendor: self.context.driver.vendor() as u64,
        })
    }

    unsafe fn start_copy_to(
        &self,
        process: u32,
        target: &IpcHandle,
        len: usize,
    ) -> Option<Box<dyn DeviceCopy>> {
        // SAFETY: the caller's promise.
        Some(Box::new(unsafe {
            ipc::PeerCopy::start(self.context, &self.addresses.prefix(len), process, target)
        }?))
    }
}
