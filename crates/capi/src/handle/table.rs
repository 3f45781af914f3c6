//! From ids to objects, with no lock or atomic update for a reader.

use std::cell::UnsafeCell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_mpi::{Alias, Error, Result};
use parking_lot::Mutex;

use super::{ID_BITS, Object, Stored, name};
use crate::values;

/// The first ids need no indirection. Each further chunk doubles the table, and none ever moves.
const NEAR: usize = 256;
const CHUNKS: usize = (ID_BITS - NEAR.ilog2()) as usize;

/// The objects behind one kind of handle.
pub struct Table<K: Stored> {
    near: [Slot<K::Object>; NEAR],
    far: [OnceLock<Chunk<K::Object>>; CHUNKS],
    /// The ids in use. Its lock also serialises all writes to the slots.
    ids: Mutex<Ids>,
}

type Chunk<T> = Box<[Slot<T>]>;

struct Slot<T> {
    /// How many handles the program holds. Its release store publishes `object`.
    handles: AtomicU32,
    object: UnsafeCell<std::mem::MaybeUninit<T>>,
}

struct Ids {
    issued: u32,
    free: Vec<u32>,
}

// SAFETY: a slot is written under the lock while no handle names it, and read only through a handle. The
// objects are those of the mpi crate, which threads may share.
unsafe impl<K: Stored> Sync for Table<K> {}

impl<K: Stored> Table<K> {
    #[expect(clippy::new_without_default, reason = "tables are statics")]
    pub const fn new() -> Self {
        Self {
            near: [const { Slot::new() }; NEAR],
            far: [const { OnceLock::new() }; CHUNKS],
            ids: Mutex::new(Ids { issued: 0, free: Vec::new() }),
        }
    }

    /// The object with this id. The reference is good until the program frees the handle.
    #[inline]
    pub fn get(&'static self, id: u32) -> Result<&'static K::Object> {
        match self.get_quickly(id) {
            Some(object) => Ok(object),
            None => self.get_slowly(id),
        }
    }

    /// Like [`get`](Self::get), for one of the first objects that is already in the table.
    #[inline(always)]
    pub fn get_quickly(&'static self, id: u32) -> Option<&'static K::Object> {
        self.near.get(id as usize)?.get()
    }

    /// Counts one more handle to `object`, and returns its id.
    pub fn insert(&'static self, object: K::Object) -> u32 {
        if let Some(id) = Self::predefined_id(&object) {
            return id;
        }
        let mut ids = self.ids.lock();
        if let Alias(id @ 1..) = object.alias() {
            self.slot(id).handles.fetch_add(1, Relaxed);
            return id;
        }
        let id = ids.free.pop().unwrap_or_else(|| {
            ids.issued += 1;
            K::SET.len() as u32 - 1 + ids.issued
        });
        assert!(id < 1 << ID_BITS, "a process can hold at most 2^{ID_BITS} handles of a kind");
        self.fill(id, object);
        id
    }

    /// Counts one handle less, and drops the object with the last. Predefined objects stay.
    pub fn release(&'static self, id: u32) {
        if id as usize >= K::SET.len() {
            drop(self.take(id));
        }
    }

    /// Makes the handle with this id stand for `object`.
    ///
    /// # Safety
    /// [`get`](Self::get) has found the id, the program holds one handle to it, and nothing uses the old object.
    pub unsafe fn replace(&'static self, id: u32, object: K::Object) {
        let writing = self.ids.lock();
        // SAFETY: the slot is full, and is filled again at once.
        let old = unsafe { (*self.slot(id).object.get()).assume_init_read() };
        self.fill(id, object);
        drop((writing, old));
    }

    /// Whether the program holds just one handle to `object`, so that freeing that ends the object.
    pub fn is_last(&'static self, object: &K::Object) -> bool {
        self.slot(object.alias().0).handles.load(Relaxed) <= 1
    }

    /// Forgets the predefined objects, so that their next use asks for them again.
    pub fn forget_predefined(&'static self) {
        for id in 1..K::SET.len() as u32 {
            drop(self.take(id));
        }
    }

    fn predefined_id(object: &K::Object) -> Option<u32> {
        if let Alias(id @ 1..) = object.alias() {
            return ((id as usize) < K::SET.len()).then_some(id);
        }
        let name = object.predefined_name()?;
        values::NAMES[K::SET].iter().position(|other| *other == name).map(|id| id as u32)
    }

    /// The caller drops the object outside the lock, since that may run the program's destructors.
    fn take(&'static self, id: u32) -> Option<K::Object> {
        let mut ids = self.ids.lock();
        let slot = self.slot(id);
        let handles = slot.handles.load(Relaxed).checked_sub(1)?;
        slot.handles.store(handles, Relaxed);
        if handles > 0 {
            return None;
        }
        // SAFETY: the slot was full, and with no handle left nobody reads it.
        let object = unsafe { (*slot.object.get()).assume_init_read() };
        object.set_alias(Alias(0));
        if id as usize >= K::SET.len() {
            ids.free.push(id);
        }
        Some(object)
    }

    #[inline(never)]
    fn get_slowly(&'static self, id: u32) -> Result<&'static K::Object> {
        if let Some(name) = name::<K>(id).filter(|_| id != 0) {
            let object = K::Object::predefined(name)?;
            let _writing = self.ids.lock();
            if self.slot(id).get().is_none() {
                self.fill(id, object);
            }
        }
        let slot = match Self::locate(id) {
            None => Some(&self.near[id as usize]),
            Some((chunk, index)) => self.far[chunk].get().map(|chunk| &chunk[index]),
        };
        let why = if id == 0 { "the call needs an object" } else { "the handle was freed, or never made" };
        slot.and_then(Slot::get).ok_or_else(|| Error::new(K::CLASS, why))
    }

    /// The caller holds the lock, and the slot is empty.
    fn fill(&'static self, id: u32, object: K::Object) {
        let slot = self.slot(id);
        object.set_alias(Alias(id));
        // SAFETY: no reader looks at the object while the count is 0, and the lock keeps other writers out.
        unsafe { (*slot.object.get()).write(object) };
        slot.handles.store(1, Release);
    }

    fn slot(&'static self, id: u32) -> &'static Slot<K::Object> {
        let Some((chunk, index)) = Self::locate(id) else { return &self.near[id as usize] };
        &self.far[chunk].get_or_init(|| (0..NEAR << chunk).map(|_| Slot::new()).collect())[index]
    }

    /// The chunk of an id that is not near, and its place there.
    fn locate(id: u32) -> Option<(usize, usize)> {
        let chunk = (id as usize / NEAR).checked_ilog2()? as usize;
        Some((chunk, id as usize - (NEAR << chunk)))
    }
}

impl<T> Slot<T> {
    const fn new() -> Self {
        Self { handles: AtomicU32::new(0), object: UnsafeCell::new(std::mem::MaybeUninit::uninit()) }
    }

    #[inline]
    fn get(&self) -> Option<&T> {
        // SAFETY: the acquire load pairs with the release in `fill`, so a count above 0 means a whole object.
        (self.handles.load(Acquire) != 0).then(|| unsafe { (*self.object.get()).assume_init_ref() })
    }
}
