//! Copying a message once, straight out of the sender's memory: by loads where it lies in the node's heap,
//! else through the kernel.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_sys::memory::Mapping;
use dunlin_sys::{CopyKernel, process};

use super::{Extent, Local, Node};
use crate::{Access, Key, LongCopy, Refusal, Region, Transfer};

/// How many of other ranks' blocks stay mapped.
const KEPT_MAPPINGS: usize = 64;

pub(super) struct SingleCopy {
    /// Differs between nodes' memories; with the place added it marks a process.
    memory: u64,
    /// Other ranks read this to be sure that a process id means us, which across pid namespaces it may not.
    _badge: Box<u64>,
    /// Whether the kernel lets us read each rank, once we know.
    readable: Vec<Option<bool>>,
    /// The most recently used first.
    mappings: VecDeque<(Extent, Arc<Mapping>)>,
}

/// A transfer whose other end has been found.
pub(super) struct Plan {
    local: Region,
    remote: Remote,
    kernel: CopyKernel,
}

enum Remote {
    Mapped { source: *const u8, _mapping: Option<Arc<Mapping>> },
    Process { pid: u32, address: u64, access: Access },
}

// SAFETY: it only holds addresses, which whoever runs it vouches for.
unsafe impl Send for Plan {}
// SAFETY: as for `Send`.
unsafe impl Sync for Plan {}

impl LongCopy for Plan {
    unsafe fn run(&self, range: Range<usize>) -> bool {
        let (local, offset, len) = (self.local.base.wrapping_add(range.start), range.start, range.len());
        // SAFETY: the caller's promise.
        unsafe {
            match self.remote {
                Remote::Mapped { source, .. } => {
                    self.kernel.copy(local, source.add(offset), len);
                    true
                }
                Remote::Process { pid, address, access } => match access {
                    Access::Get => process::read(pid, address + offset as u64, local, len).is_ok(),
                    Access::Put => process::write(pid, address + offset as u64, local, len).is_ok(),
                    Access::Atomic(_) => false,
                },
            }
        }
    }
}

impl SingleCopy {
    pub fn new(node: &Node, memory: u64, ranks: usize, use_kernel: bool) -> Self {
        let badge = Box::new(memory.wrapping_add(node.me.0.into()));
        if use_kernel && ranks > 1 {
            process::admit_siblings();
        }
        node.own().badge.store(&raw const *badge as u64, Relaxed);
        node.own().pid.store(std::process::id(), Release);
        let readable = vec![if use_kernel { None } else { Some(false) }; ranks];
        Self { memory, _badge: badge, readable, mappings: VecDeque::new() }
    }

    /// The key's words are the address, for heap memory the extent and the offset in it, and the length.
    pub fn expose(node: &Node, to: Local, region: Region) -> Key {
        let found = node.locate(region.base, region.len);
        let (extent, offset) = found.unwrap_or_default();
        let words = [region.base as u64, extent.offset, extent.len, offset as u64, region.len as u64];
        Key { words, mapped: (found.is_some() || to == node.me).into(), generation: 0 }
    }

    /// Where the region that `key` exposes starts, in its own process.
    pub fn address(key: &Key) -> usize {
        key.words[0] as usize
    }

    /// The length of the region that `key` exposes.
    pub fn exposed_len(key: &Key) -> usize {
        key.words[4] as usize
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
        let plan = self.plan(node, from, transfer, kernel)?;
        // SAFETY: the caller's promise.
        if unsafe { plan.run(0..transfer.local.len) } {
            return Ok(());
        }
        self.readable[usize::from(from.0)] = Some(false);
        Err(Refusal::Failed)
    }

    pub fn plan(
        &mut self,
        node: &Node,
        from: Local,
        transfer: Transfer,
        kernel: CopyKernel,
    ) -> Result<Plan, Refusal> {
        let Transfer { access, local, key, offset, .. } = transfer;
        let [address, file_offset, len, start, _] = key.words;
        let remote = if access == Access::Put && key.is_mapped() {
            return Err(Refusal::Failed);
        } else if from == node.me {
            Remote::Mapped { source: (address as *const u8).wrapping_add(offset), _mapping: None }
        } else if key.is_mapped() {
            let mapping = self.map(node, Extent { offset: file_offset, len })?;
            Remote::Mapped {
                source: mapping.as_ptr().wrapping_add(start as usize + offset),
                _mapping: Some(mapping),
            }
        } else {
            Remote::Process { pid: self.process_of(node, from)?, address: address + offset as u64, access }
        };
        Ok(Plan { local, remote, kernel })
    }

    /// False once the kernel has refused to read `rank`.
    pub fn may_read(&self, rank: Local) -> bool {
        self.readable[usize::from(rank.0)] != Some(false)
    }

    fn map(&mut self, node: &Node, extent: Extent) -> Result<Arc<Mapping>, Refusal> {
        let kept = self.mappings.iter().position(|(mapped, _)| *mapped == extent);
        let entry = match kept.and_then(|index| self.mappings.remove(index)) {
            Some(entry) => entry,
            None => (extent, Arc::new(node.attach(extent).map_err(|_| Refusal::Failed)?)),
        };
        let mapping = entry.1.clone();
        self.mappings.truncate(KEPT_MAPPINGS - 1);
        self.mappings.push_front(entry);
        Ok(mapping)
    }

    /// The process id of a rank, if the kernel lets this one reach its memory.
    fn process_of(&mut self, node: &Node, from: Local) -> Result<u32, Refusal> {
        let control_block = node.control_block(from);
        // Pairs with the release in `new`.
        let pid = control_block.pid.load(Acquire);
        let readable = self.readable[usize::from(from.0)].get_or_insert_with(|| {
            let mut badge = [0; 8];
            // SAFETY: `badge` has that length.
            let read =
                unsafe { process::read(pid, control_block.badge.load(Relaxed), badge.as_mut_ptr(), 8) };
            read.is_ok() && u64::from_ne_bytes(badge) == self.memory.wrapping_add(from.0.into())
        });
        if *readable { Ok(pid) } else { Err(Refusal::Failed) }
    }
}
