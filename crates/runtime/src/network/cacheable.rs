//! Memory whose life the library knows, so that a fabric's registrations of it can be cached.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_transport::{Component, Region};

use crate::enter;

/// Whether any component registers memory.
static IS_WANTED: AtomicBool = AtomicBool::new(false);

pub(super) fn enable() {
    IS_WANTED.store(true, Relaxed);
}

/// The promise that some memory stays mapped until this is dropped. Make it only for memory that the library itself
/// frees, or that the standard forbids the program to free.
///
/// It must be neither made nor dropped while the engine is held.
#[derive(Debug, Default)]
pub struct Cacheable {
    address: usize,
    /// 0 if no component registers memory.
    len: usize,
}

impl Cacheable {
    /// Without a fabric it costs one load.
    #[inline]
    pub fn new(base: *const u8, len: usize) -> Self {
        let this = Self { address: base.addr(), len: if IS_WANTED.load(Relaxed) { len } else { 0 } };
        this.notify(|component, memory| component.begin_cacheable(memory));
        this
    }

    #[inline]
    fn notify(&self, notify: fn(&mut dyn Component, Region)) {
        if self.len > 0
            && let Some(remote) = &mut enter().transport().remote
        {
            let memory = Region { base: std::ptr::without_provenance_mut(self.address), len: self.len };
            remote.components().for_each(|component| notify(component, memory));
        }
    }
}

impl Drop for Cacheable {
    fn drop(&mut self) {
        self.notify(|component, memory| component.end_cacheable(memory));
    }
}
