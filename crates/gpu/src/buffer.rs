//! The [`DeviceMemory`] of a buffer on a GPU.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use dunlin_datatype::{Buffer, DeviceCopy, DeviceMemory, IpcHandle};
use parking_lot::Mutex;

use crate::context::Context;
use crate::pipeline::{Pipeline, Way, start_copies};
use crate::{Result, ipc};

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

    fn export(&self) -> Option<IpcHandle> {
        ipc::export(self.context, self.addresses.contiguous()?.addr(), self.addresses.len())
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
