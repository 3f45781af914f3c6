//! Long-lived memory that peers reach with their NIC's own gets and puts.

use dunlin_transport::{Access, Component, Key, Region};

use crate::{Peer, enter, job, memory};

/// Lets every peer for which [`has_rdma`] holds get from and put to this memory, through
/// [`Transport::transfer`](dunlin_transport::Transport::transfer). `None` if there is no such fabric, or if it
/// cannot pin the memory. After a suspension, transfers with the key fail.
///
/// # Safety
/// The memory stays mapped and writable until the key is withdrawn.
pub unsafe fn expose_segment(base: *mut u8, len: usize) -> Option<Key> {
    // SAFETY: the caller's promise.
    with_fabric(|fabric| unsafe { fabric.expose(Peer(job().rank), Region { base, len }, Access::Put) }.ok())?
}

pub fn withdraw_segment(key: Key) {
    with_fabric(|fabric| fabric.withdraw(Peer(job().rank), key));
}

/// Whether gets from and puts to `peer` need nothing of its CPU, once the two have been in contact.
pub fn has_rdma(peer: Peer) -> bool {
    let mut engine = enter();
    let remote = engine.transport().remote.as_mut().filter(|_| !memory::is_shared_with(peer));
    remote.is_some_and(|remote| remote.component_for(peer).has_rdma())
}

/// See [`Component::has_atomics`].
pub fn has_atomics(key: Option<&Key>) -> bool {
    with_fabric(|fabric| fabric.has_atomics(key)) == Some(true)
}

fn with_fabric<R>(action: impl FnOnce(&mut dyn Component) -> R) -> Option<R> {
    let mut engine = enter();
    let fabric = engine.transport().remote.as_mut()?.components().find(|component| component.has_rdma())?;
    Some(action(fabric))
}
