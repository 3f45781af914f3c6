//! Fragments: buffers with the contexts of their operations, in memory that never moves.

use std::ffi::c_void;
use std::ptr::NonNull;

use super::abi::Context;
use super::nic::{Code, Nic, Rma};
use crate::{Peer, Region};

/// What an operation's context belongs to. A completion points at it.
#[repr(C)]
pub(super) struct Fragment {
    context: Context,
    pub class: Class,
    pub buffer: *mut u8,
    /// For a send, while it is in flight.
    pub peer: Option<Peer>,
    /// For a get or put: its arguments, and the transfer that it is a piece of.
    pub rma: Rma,
    pub transfer: usize,
    /// For a zero-copy send: the header and the payload, and the token to give back.
    pub pieces: [libc::iovec; 2],
    pub zero_copy_token: Option<u64>,
    /// For a tagged receive, its token. For a signal, 1 if it is awaited.
    pub token: u32,
}

/// Which of a rail's pools a fragment is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Receive,
    Eager,
    Max,
    /// A get or put of the user's memory. A short one goes through its buffer.
    User,
    /// A receive that the provider matches. It is free only once the engine has taken it.
    Tagged,
    /// A packet of the transport's own, or one to a peer that may have exited.
    Signal,
}

pub(super) struct Pool {
    fragments: *mut [Fragment],
    buffers: *mut [u8],
    /// The most recently used last, as its memory is warmest.
    pub free: Vec<NonNull<Fragment>>,
    /// The size of each buffer.
    pub size: usize,
    pub descriptor: *mut c_void,
}

impl Pool {
    pub fn new(class: Class, count: usize, size: usize) -> Self {
        let stride = size.next_multiple_of(64);
        let buffers = Box::into_raw(vec![0u8; count * stride].into_boxed_slice());
        let fragment = |index: usize| Fragment {
            context: Context::default(),
            class,
            buffer: buffers.cast::<u8>().wrapping_add(index * stride),
            peer: None,
            // SAFETY: it holds only numbers and raw pointers.
            rma: unsafe { std::mem::zeroed() },
            transfer: 0,
            pieces: [libc::iovec { iov_base: std::ptr::null_mut(), iov_len: 0 }; 2],
            zero_copy_token: None,
            token: 0,
        };
        let fragments = Box::into_raw((0..count).map(fragment).collect::<Box<[_]>>());
        let free =
            (0..count).filter_map(|index| NonNull::new(fragments.cast::<Fragment>().wrapping_add(index)));
        Self { fragments, buffers, free: free.collect(), size, descriptor: std::ptr::null_mut() }
    }

    /// # Safety
    /// The pool outlives `nic`.
    pub unsafe fn register(&mut self, nic: &mut Nic) -> Result<(), Code> {
        if !self.buffers.is_empty() {
            // SAFETY: the caller's promise.
            self.descriptor =
                unsafe { nic.register_pool(Region { base: self.buffers.cast(), len: self.buffers.len() }) }?;
        }
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.fragments.len()
    }

    /// The peers of the sends in flight.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        // SAFETY: the index is in range, and the provider touches only a fragment's context.
        (0..self.len()).filter_map(|index| unsafe { (*self.fragments.cast::<Fragment>().add(index)).peer })
    }

    pub fn in_use(&self) -> usize {
        self.len() - self.free.len()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: both came from boxes, and the endpoint that used them is closed.
        unsafe { drop((Box::from_raw(self.fragments), Box::from_raw(self.buffers))) }
    }
}
