//! Copies from device to device between the processes of a node. The receiver exports its buffer, and the sender opens
//! the handle and copies.
//!
//! Drivers refuse this for many good reasons: managed or pooled memory, devices with no path between them, containers.
//! So no error here is reported. The message takes the pipeline instead, which meets any error that is real.

use std::ops::Range;

use dunlin_datatype::{Buffer, DeviceCopy, IpcHandle};

use crate::context::{Context, Entered};
use crate::driver::Event;
use crate::pipeline::{Way, is_ascending, start_copies};

/// The other processes' allocations that a context has opened, the latest used last.
#[derive(Default)]
pub(crate) struct Mappings(Vec<Mapping>);

struct Mapping {
    process: u32,
    /// The driver never gives an id twice, so memory that was freed and allocated again is not taken for this.
    id: u64,
    /// Where that process has the allocation.
    theirs: Range<usize>,
    /// Where this one has it; `None` if the driver has refused, which is not asked again.
    ours: Option<usize>,
}

pub(crate) struct PeerCopy {
    context: &'static Context,
    /// `None` once the copy has ended.
    event: Option<Event>,
}

impl PeerCopy {
    /// # Safety
    /// The source stays valid until the copy has ended or is dropped.
    pub unsafe fn start(
        context: &'static Context,
        source: &Buffer,
        process: u32,
        target: &IpcHandle,
    ) -> Option<Self> {
        let is_possible = dunlin_params::get().gpu.ipc
            && target.vendor == context.driver.vendor() as u64
            && is_ascending(source, source.len());
        let mut entered = is_possible.then(|| context.enter().ok())??;
        let to = map(&mut entered, process, target)? + target.offset;
        let event = entered.spare_events.pop().or_else(|| entered.current.new_event().ok())?;
        let (current, stream) = (&entered.current, entered.across);
        // SAFETY: the caller vouches for the source, and a mapping is closed only once the stream is idle.
        let started = unsafe { start_copies(current, stream, source, 0..source.len(), Way::FromBuffer, to) };
        if started.and_then(|()| current.record(event, stream)).is_err() {
            let _ = current.await_stream(stream);
            entered.spare_events.push(event);
            return None;
        }
        Some(Self { context, event: Some(event) })
    }
}

impl DeviceCopy for PeerCopy {
    fn poll(&mut self) -> Option<bool> {
        let (Some(event), Ok(mut entered)) = (self.event, self.context.enter()) else { return Some(false) };
        let outcome = entered.current.has_happened(event);
        if matches!(outcome, Ok(false)) {
            return None;
        }
        entered.spare_events.extend(self.event.take());
        Some(outcome.is_ok())
    }
}

impl Drop for PeerCopy {
    fn drop(&mut self) {
        if let Some(event) = self.event
            && let Ok(mut entered) = self.context.enter()
        {
            let _ = entered.current.await_event(event);
            entered.spare_events.push(event);
        }
    }
}

/// Where this context has the allocation that `process` has exported.
fn map(entered: &mut Entered, process: u32, target: &IpcHandle) -> Option<usize> {
    let Mappings(mappings) = &mut entered.resources.mappings;
    if let Some(index) = mappings.iter().rposition(|it| (it.process, it.id) == (process, target.id)) {
        mappings[index..].rotate_left(1);
        return mappings.last()?.ours;
    }
    // What lay at these addresses before has been freed, and the driver opens nothing new there until it is closed.
    let theirs = target.base..target.base + target.len;
    let is_freed = |it: &mut Mapping| {
        it.process == process && it.theirs.start < theirs.end && theirs.start < it.theirs.end
    };
    let mut closing: Vec<_> = mappings.extract_if(.., is_freed).collect();
    if mappings.len() >= dunlin_params::get().gpu.ipc_handles {
        closing.push(mappings.remove(0));
    }
    for base in closing.into_iter().filter_map(|mapping| mapping.ours) {
        // SAFETY: the mapping has left the cache, and the only stream that used it is idle.
        let _ = entered
            .current
            .await_stream(entered.across)
            .and_then(|()| unsafe { entered.current.close(base) });
    }
    let ours = entered.current.open(target.handle).ok();
    entered.mappings.0.push(Mapping { process, id: target.id, theirs, ours });
    ours
}
