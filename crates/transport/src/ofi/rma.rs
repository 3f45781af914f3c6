//! Gets and puts: registered, cut into pieces, and given to whichever rail has room.

use super::abi::{self, RmaIov};
use super::nic::{Code, Rma};
use super::pool::Class;
use super::{MAX_RAILS, Ofi};
use crate::{Access, Event, Key, Peer, Refusal, Region, Started, Transfer};

/// Where a key holds the remote address of its region. Each rail's key comes before.
const ADDRESS: usize = MAX_RAILS;
/// How many pieces one of several rails takes before it has finished any, so that a slow one gets fewer.
const DEPTH: usize = 2;

/// A transfer that is not done.
pub(super) struct ActiveTransfer {
    peer: Peer,
    transfer: Transfer,
    /// The local memory's entry in the cache, if the provider needs one.
    registration: Option<usize>,
    /// How many of its bytes rails have taken, and how many pieces they have yet to finish.
    taken: usize,
    pieces: usize,
    has_failed: bool,
}

impl Ofi {
    /// # Safety
    /// The memory stays mapped until the entry is released.
    unsafe fn register(&mut self, memory: Region, access: u64) -> Result<usize, Refusal> {
        // SAFETY: the caller's promise; the cache hands an entry out again only while its memory lasts.
        let on_every_rail =
            || self.rails.iter_mut().map(|rail| unsafe { rail.nic.register(memory, access) }).collect();
        self.cache.acquire(memory, access, on_every_rail).map_err(|code| match code {
            Code::AGAIN => Refusal::Busy,
            _ => Refusal::Failed,
        })
    }

    /// # Safety
    /// As for [`Transport::expose`](crate::Transport::expose).
    pub(super) unsafe fn expose_region(&mut self, region: Region, access: Access) -> Result<Key, Refusal> {
        let uses_addresses = self.rails.first().ok_or(Refusal::Failed)?.nic.limits.uses_addresses();
        let access = if access == Access::Get { abi::REMOTE_READ } else { abi::REMOTE_WRITE };
        // SAFETY: the caller's promise.
        let id = unsafe { self.register(region, access) }?;
        let (entry, mut key) = (self.cache.get(id), Key { generation: self.generation, ..Key::default() });
        key.words
            .iter_mut()
            .zip(&entry.registrations)
            .for_each(|(word, registration)| *word = registration.key);
        key.words[ADDRESS] = (region.base.addr() - if uses_addresses { 0 } else { entry.start }) as u64;
        self.exposed.entry(key.words[0]).or_insert((id, 0)).1 += 1;
        Ok(key)
    }

    pub(super) fn withdraw_key(&mut self, key: Key) {
        let Some((id, count)) =
            self.exposed.get_mut(&key.words[0]).filter(|_| key.generation == self.generation)
        else {
            return;
        };
        self.cache.release(*id);
        *count -= 1;
        if *count == 0 {
            self.exposed.remove(&key.words[0]);
        }
    }

    /// # Safety
    /// As for [`Transport::transfer`](crate::Transport::transfer).
    pub(super) unsafe fn start_transfer(
        &mut self,
        peer: Peer,
        transfer: Transfer,
    ) -> Result<Started, Refusal> {
        // A key from before a suspension may now name other memory. The engine falls back, and gets a new one.
        self.route(peer).filter(|_| transfer.key.generation == self.generation).ok_or(Refusal::Failed)?;
        if transfer.local.len == 0 {
            return Ok(Started::Done);
        }
        if self.waiting.len() >= self.settings.user_fragments {
            return Err(Refusal::Busy);
        }
        let access = if transfer.access == Access::Get { abi::READ } else { abi::WRITE };
        let is_needed = self.rails[0].nic.limits.registers_local();
        // SAFETY: the caller's promise.
        let registration = is_needed.then(|| unsafe { self.register(transfer.local, access) }).transpose()?;
        let id = self.transfers.insert(ActiveTransfer {
            peer,
            transfer,
            registration,
            taken: 0,
            pieces: 0,
            has_failed: false,
        });
        self.waiting.push_back(id);
        self.feed_rails();
        Ok(Started::Pending)
    }

    /// Starts as many pieces as the rails take. A peer that takes none holds up no other.
    pub(super) fn feed_rails(&mut self) {
        for _ in 0..self.waiting.len() {
            let Some(id) = self.waiting.pop_front() else { return };
            while self.transfers[id].has_more() && self.start_piece(id) {}
            if self.transfers[id].has_more() {
                self.waiting.push_back(id);
            } else {
                self.finish_if_done(id);
            }
        }
    }

    /// Returns false if no rail has room.
    fn start_piece(&mut self, id: usize) -> bool {
        let active = &mut self.transfers[id];
        let (route, Transfer { access, local, key, offset, .. }) =
            (&self.routes[&active.peer], active.transfer);
        let (depth, most) = if route.rails > 1 {
            (DEPTH, self.settings.chunk.min(local.len.div_ceil(route.rails)))
        } else {
            (usize::MAX, local.len)
        };
        let rails = self.rails[..route.rails].iter_mut().enumerate();
        let roomy = rails.filter(|(_, rail)| rail.in_flight(Class::User) < depth);
        let Some((index, rail)) = roomy.min_by_key(|(_, rail)| rail.in_flight(Class::User)) else {
            return false;
        };
        let Some(fragment) = rail.pool(Class::User).free.pop() else { return false };

        let len = most.min(local.len - active.taken).min(rail.nic.limits.message);
        let descriptor =
            active.registration.map(|entry| self.cache.get(entry).registrations[index].descriptor);
        let address = key.words[ADDRESS].wrapping_add((offset + active.taken) as u64);
        let rma = Rma {
            local: libc::iovec { iov_base: local.base.wrapping_add(active.taken).cast(), iov_len: len },
            descriptor: descriptor.unwrap_or_default(),
            remote: RmaIov { address, len, key: key.words[index] },
        };
        // SAFETY: the fragment is ours until its completion, and the memory until the transfer is done.
        let started = unsafe {
            let fragment = fragment.as_ptr();
            ((*fragment).rma, (*fragment).transfer) = (rma, id);
            rail.nic.transfer(access, &raw mut (*fragment).rma, route.addresses[index], fragment.cast())
        };
        match started {
            Ok(_) => (active.taken, active.pieces) = (active.taken + len, active.pieces + 1),
            Err(code) => {
                rail.pool(Class::User).free.push(fragment);
                active.has_failed = code != Code::AGAIN;
            }
        }
        started.is_ok()
    }

    pub(super) fn handle_piece(&mut self, id: usize, succeeded: bool) {
        let active = &mut self.transfers[id];
        let is_waiting = active.has_more();
        active.pieces -= 1;
        active.has_failed |= !succeeded;
        if is_waiting && !succeeded {
            self.waiting.retain(|&other| other != id);
        }
        self.finish_if_done(id);
    }

    fn finish_if_done(&mut self, id: usize) {
        if self.transfers[id].pieces == 0 && !self.transfers[id].has_more() {
            let ActiveTransfer { transfer, registration, has_failed, .. } = self.transfers.remove(id);
            registration.into_iter().for_each(|entry| self.cache.release(entry));
            self.events.push_back(Event::Transferred { token: transfer.token, succeeded: !has_failed });
        }
    }
}

impl ActiveTransfer {
    fn has_more(&self) -> bool {
        !self.has_failed && self.taken < self.transfer.local.len
    }
}
