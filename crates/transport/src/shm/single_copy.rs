//! Copying a message once, straight out of the sender's memory: by loads where it lies in the node's heap,
//! else through the kernel.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_sys::memory::Mapping;
use dunlin_sys::{CopyKernel, process};

use super::{Extent, Local, Node};
use crate::{Access, Key, Refusal, Region, Transfer};

/// How many of other ranks' blocks stay mapped.
const KEPT_MAPPINGS: usize = 64;

pub(super) struct SingleCopy {
    /// Differs between jobs; with the rank added it marks a process.
    job: u64,
    /// Other ranks read this to be sure that a process id means us, which across pid namespaces it may not.
    _badge: Box<u64>,
    /// Whether the kernel lets us read each rank, once we know.
    readable: Vec<Option<bool>>,
    /// The most recently used first.
    mappings: VecDeque<(Extent, Mapping)>,
}

impl SingleCopy {
    pub fn new(node: &Node, job: u64, ranks: usize, use_kernel: bool) -> Self {
        let badge = Box::new(job.wrapping_add(node.me.0.into()));
        if use_kernel && ranks > 1 {
            process::admit_siblings();
        }
        node.own().badge.store(&raw const *badge as u64, Relaxed);
        node.own().pid.store(std::process::id(), Release);
        let readable = vec![if use_kernel { None } else { Some(false) }; ranks];
        Self { job, _badge: badge, readable, mappings: VecDeque::new() }
    }

    /// The key's words are the address, and for heap memory the extent and the offset in it.
    pub fn expose(node: &Node, to: Local, region: Region) -> Key {
        let found = node.locate(region.base, region.len);
        let (extent, offset) = found.unwrap_or_default();
        let words = [region.base as u64, extent.offset, extent.len, offset as u64, 0];
        Key { words, mapped: (found.is_some() || to == node.me).into(), generation: 0 }
    }

    /// # Safety
    /// The local region is valid for the access, and rank `from` still exposes the key.
    pub unsafe fn transfer(
        &mut self,
        node: &Node,
        from: Local,
        transfer: Transfer,
        kernel: CopyKernel,
    ) -> Result<(), Refusal> {
        let Transfer { access, local, key, offset, .. } = transfer;
        let [address, file_offset, len, start, _] = key.words;
        let source = if access == Access::Put && key.is_mapped() {
            return Err(Refusal::Failed);
        } else if from == node.me {
            address as *const u8
        } else if key.is_mapped() {
            self.map(node, Extent { offset: file_offset, len })?.wrapping_add(start as usize)
        } else {
            // SAFETY: the caller's promise.
            return unsafe { self.through_kernel(node, from, access, address + offset as u64, local) };
        };
        // SAFETY: the caller's promise.
        unsafe { kernel.copy(local.base, source.add(offset), local.len) };
        Ok(())
    }

    /// False once the kernel has refused to read `rank`.
    pub fn may_read(&self, rank: Local) -> bool {
        self.readable[usize::from(rank.0)] != Some(false)
    }

    fn map(&mut self, node: &Node, extent: Extent) -> Result<*const u8, Refusal> {
        let kept = self.mappings.iter().position(|(mapped, _)| *mapped == extent);
        let entry = match kept.and_then(|index| self.mappings.remove(index)) {
            Some(entry) => entry,
            None => (extent, node.attach(extent).map_err(|_| Refusal::Failed)?),
        };
        let base = entry.1.as_ptr();
        self.mappings.truncate(KEPT_MAPPINGS - 1);
        self.mappings.push_front(entry);
        Ok(base)
    }

    unsafe fn through_kernel(
        &mut self,
        node: &Node,
        from: Local,
        access: Access,
        address: u64,
        local: Region,
    ) -> Result<(), Refusal> {
        let control_block = node.control_block(from);
        // Pairs with the release in `new`.
        let pid = control_block.pid.load(Acquire);
        let readable = self.readable[usize::from(from.0)].get_or_insert_with(|| {
            let mut badge = [0; 8];
            // SAFETY: `badge` has that length.
            let read =
                unsafe { process::read(pid, control_block.badge.load(Relaxed), badge.as_mut_ptr(), 8) };
            read.is_ok() && u64::from_ne_bytes(badge) == self.job.wrapping_add(from.0.into())
        });
        // SAFETY: the caller of `transfer` vouches for the local region.
        *readable = *readable
            && unsafe {
                match access {
                    Access::Get => process::read(pid, address, local.base, local.len),
                    Access::Put => process::write(pid, address, local.base, local.len),
                }
            }
            .is_ok();
        if *readable { Ok(()) } else { Err(Refusal::Failed) }
    }
}
