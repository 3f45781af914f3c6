//! Temporary memory.

use std::mem::MaybeUninit;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_datatype::Buffer;

/// Uninitialised bytes, aligned for any element. Slices of it must not outlive it.
pub(crate) struct Scratch<'a> {
    /// Whether the team has given up a send after an error. The engine may yet read that from here.
    has_abandoned_sends: &'a AtomicBool,
    memory: Vec<MaybeUninit<u128>>,
    buffer: Buffer,
}

impl<'a> Scratch<'a> {
    pub fn new(has_abandoned_sends: &'a AtomicBool, len: usize) -> Self {
        let mut memory = Vec::<MaybeUninit<u128>>::with_capacity(len.div_ceil(size_of::<u128>()));
        // SAFETY: the allocation lives as long as the buffer, and is reached only through it.
        let buffer = unsafe { Buffer::bytes(memory.as_mut_ptr().cast(), len) };
        Self { has_abandoned_sends, memory, buffer }
    }
}

impl Deref for Scratch<'_> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        if self.has_abandoned_sends.load(Relaxed) {
            std::mem::take(&mut self.memory).leak();
        }
    }
}
