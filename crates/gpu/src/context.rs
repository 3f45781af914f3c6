//! What we keep in each context that the program has buffers in: streams, pinned buffers and opened IPC handles.
//!
//! None of it is ever freed. Programs destroy their contexts before `MPI_Finalize` as often as after it, and the driver
//! then frees all of it.

use std::fmt;
use std::ops::{Deref, DerefMut};

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::driver::{Current, Driver, Event, Owner, Stream};
use crate::ipc::Mappings;
use crate::{Error, Result, loaded};

static CONTEXTS: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());

/// One life of a CUDA context or of a HIP device.
pub(crate) struct Context {
    pub driver: &'static Driver,
    pub owner: Owner,
    /// Made by the first copy.
    resources: Mutex<Option<Resources>>,
}

pub(crate) struct Resources {
    /// The owner with the context that the resources are in.
    owner: Owner,
    /// A stream for each way, so that all three run at once.
    pub to_host: Stream,
    pub to_device: Stream,
    pub across: Stream,
    /// For a copy that finds the pool empty. It is free again whenever the context is unlocked.
    pub reserve: Slot,
    /// The driver's id of the reserve's memory.
    reserve_id: Option<u64>,
    pool: Vec<Slot>,
    /// How many more slots the pool may make.
    unmade: usize,
    pub spare_events: Vec<Event>,
    pub mappings: Mappings,
}

/// A pinned buffer of `gpu_chunk_size` bytes, and the event that follows its latest copies.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slot {
    pub base: *mut u8,
    pub event: Event,
}

// SAFETY: pinned memory belongs to no thread.
unsafe impl Send for Slot {}

/// A context that is locked, and current on this thread.
pub(crate) struct Entered {
    pub current: Current,
    pub resources: MappedMutexGuard<'static, Resources>,
}

impl Context {
    /// `None` for host memory.
    pub fn of(address: usize) -> Option<&'static Self> {
        let (driver, owner) = loaded::drivers().find_map(|driver| Some((driver, driver.owner(address)?)))?;
        let mut contexts = CONTEXTS.lock();
        let is_it = |it: &&Self| it.driver.vendor() == driver.vendor() && it.owner == owner;
        if let Some(index) = contexts.iter().position(is_it) {
            if !contexts[index].was_destroyed() {
                return Some(contexts[index]);
            }
            contexts.swap_remove(index);
        }
        Some(*contexts.push_mut(Box::leak(Box::new(Self { driver, owner, resources: Mutex::new(None) }))))
    }

    pub fn enter(&'static self) -> Result<Entered> {
        let mut resources = self.resources.lock();
        let owner =
            resources.as_ref().map_or_else(|| self.driver.resolve(self.owner), |made| Ok(made.owner))?;
        let current = self.driver.enter(owner)?;
        if resources.is_none() {
            *resources = Some(Resources::new(self.driver, owner, &current)?);
        }
        Ok(Entered {
            current,
            resources: MutexGuard::map(resources, |made| made.as_mut().expect("made above")),
        })
    }

    /// Adds the device's name to an error of a copy, and has the program told.
    #[cold]
    pub fn fail(&self, error: Error) {
        crate::call::fail(Error(format!("a copy to or from {self:?} was lost: {error}")));
    }

    /// After `cudaDeviceReset` a context has the same handle as before, but none of its allocations.
    fn was_destroyed(&self) -> bool {
        let reserve = self.resources.lock().as_ref().map(|made| (made.reserve.base.addr(), made.reserve_id));
        reserve.is_some_and(|(address, id)| self.driver.buffer_id(address) != id)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} device {}", self.driver.vendor(), self.owner.ordinal)
    }
}

impl Resources {
    fn new(driver: &Driver, owner: Owner, current: &Current) -> Result<Self> {
        let reserve = Slot::new(current)?;
        Ok(Self {
            owner,
            to_host: current.new_stream()?,
            to_device: current.new_stream()?,
            across: current.new_stream()?,
            reserve,
            reserve_id: driver.buffer_id(reserve.base.addr()),
            pool: Vec::new(),
            unmade: dunlin_params::get().gpu.chunks - 1,
            spare_events: Vec::new(),
            mappings: Mappings::default(),
        })
    }
}

impl Slot {
    fn new(current: &Current) -> Result<Self> {
        Ok(Self {
            base: current.allocate_pinned(dunlin_params::get().gpu.chunk_size)?,
            event: current.new_event()?,
        })
    }
}

impl Entered {
    /// A slot of the pool, if it has one left. A pool that cannot grow makes do with what it has.
    pub fn take_slot(&mut self) -> Option<Slot> {
        if self.pool.is_empty() && self.unmade > 0 {
            let slot = Slot::new(&self.current).ok();
            self.unmade = if slot.is_some() { self.unmade - 1 } else { 0 };
            return slot;
        }
        self.pool.pop()
    }

    pub fn return_slot(&mut self, slot: Slot) {
        if slot.base != self.reserve.base {
            self.pool.push(slot);
        }
    }
}

impl Deref for Entered {
    type Target = Resources;

    fn deref(&self) -> &Resources {
        &self.resources
    }
}

impl DerefMut for Entered {
    fn deref_mut(&mut self) -> &mut Resources {
        &mut self.resources
    }
}
