//! Gets, puts and atomics: registered, cut into pieces, and given to whichever rail has room.

use dunlin_datatype::DeviceAllocation;

use super::abi::{self, RmaIov};
use super::cache::Rights;
use super::nic::{Code, Rma};
use super::peers::{Pair, State};
use super::pool::Class;
use super::rail::BOUNCE_SIZE;
use super::{MAX_RAILS, Ofi};
use crate::{Access, DeviceRma, Event, Key, Peer, Refusal, Region, Started, Transfer};

/// Where a key holds the remote address of its region. Each rail's key comes before.
const ADDRESS: usize = MAX_RAILS;
/// How many pieces one of several rails takes before it has finished any, so that a slow one gets fewer.
const DEPTH: usize = 2;

/// A transfer that is not done.
pub(super) struct ActiveTransfer {
    peer: Peer,
    transfer: Transfer,
    local: Local,
    /// How many of its bytes rails have taken, and how many pieces they have yet to finish.
    taken: usize,
    pieces: usize,
    /// The pair that took the last piece of a put, until a get has been posted behind it. The get cannot complete
    /// before the put's data is in the target's memory.
    unflushed: Option<Pair>,
    has_failed: bool,
}

/// How the provider reaches the local memory.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Local {
    Unregistered,
    /// Through this entry of the cache.
    Registered(usize),
    /// Through the buffer of its one fragment.
    Bounced,
}

impl Ofi {
    /// # Safety
    /// The memory stays mapped until the entry is released.
    unsafe fn register(
        &mut self,
        memory: Region,
        device: Option<DeviceAllocation>,
        rights: Rights,
    ) -> Result<usize, Refusal> {
        let writable = if rights == Rights::ReadWrite { abi::READ | abi::REMOTE_WRITE } else { 0 };
        let access = abi::WRITE | abi::REMOTE_READ | writable;
        let on_every_rail = || {
            // SAFETY: the caller's promise; the cache hands an entry out again only while its pages are the same.
            self.rails.iter_mut().map(|rail| unsafe { rail.nic.register(memory, device, access) }).collect()
        };
        self.cache.acquire(memory, device.map(|device| device.id), rights, on_every_rail).map_err(|code| {
            match code {
                Some(Code::AGAIN) => Refusal::Busy,
                _ => Refusal::Failed,
            }
        })
    }

    /// The key serves every peer, and one for puts serves gets too.
    ///
    /// # Safety
    /// As for [`Transport::expose`](crate::Transport::expose).
    pub(super) unsafe fn expose_region(
        &mut self,
        region: Region,
        device: Option<DeviceAllocation>,
        access: Access,
    ) -> Result<Key, Refusal> {
        let rail = self.rails.first().filter(|_| region.len > 0).ok_or(Refusal::Failed)?;
        let uses_addresses = rail.nic.limits.uses_addresses();
        // SAFETY: the caller's promise.
        let id = unsafe {
            self.register(
                region,
                device,
                if access == Access::Get { Rights::Read } else { Rights::ReadWrite },
            )
        }?;
        let (entry, mut key) = (self.cache.get(id), Key { generation: self.generation, ..Key::default() });
        key.words
            .iter_mut()
            .zip(&entry.registrations)
            .for_each(|(word, registration)| *word = registration.key);
        key.words[ADDRESS] = (region.base.addr() - if uses_addresses { 0 } else { entry.range.start }) as u64;
        self.exposed.entry([key.words[0], key.words[ADDRESS]]).or_default().push(id);
        Ok(key)
    }

    pub(super) fn withdraw_key(&mut self, key: Key) {
        let name = [key.words[0], key.words[ADDRESS]];
        if let Some(entries) = self.exposed.get_mut(&name).filter(|_| key.generation == self.generation) {
            entries.pop().into_iter().for_each(|id| self.cache.release(id));
            if entries.is_empty() {
                self.exposed.remove(&name);
            }
        }
    }

    /// # Safety
    /// As for [`Transport::transfer`](crate::Transport::transfer).
    pub(super) unsafe fn start_transfer(
        &mut self,
        peer: Peer,
        transfer: Transfer,
        device: Option<DeviceAllocation>,
    ) -> Result<Started, Refusal> {
        let Transfer { access, local: memory, key, .. } = transfer;
        let state = self.route(peer).state;
        match state {
            // A key from before a suspension may now name other memory. The engine falls back, and gets a new one.
            _ if key.generation != self.generation => return Err(Refusal::Failed),
            State::Lost => return Err(Refusal::Failed),
            _ if memory.len == 0 => return Ok(Started::Done),
            State::Connecting => {
                self.wait_for_contact(peer);
                return Err(Refusal::Busy);
            }
            _ if self.waiting.len() >= self.settings.user_fragments => return Err(Refusal::Busy),
            State::Open | State::Left => {}
        }
        let rights = if access == Access::Get { Rights::ReadWrite } else { Rights::Read };
        let local = match self.rails[0].nic.limits.registers_local() {
            _ if matches!(access, Access::Atomic(_)) => Local::Bounced,
            false if device.is_none() => Local::Unregistered,
            true if device.is_none() && memory.len <= BOUNCE_SIZE => Local::Bounced,
            // SAFETY: the caller's promise.
            _ => Local::Registered(unsafe { self.register(memory, device, rights) }?),
        };
        let active =
            ActiveTransfer { peer, transfer, local, taken: 0, pieces: 0, unflushed: None, has_failed: false };
        self.waiting.push_back(self.transfers.insert(active));
        self.feed_rails();
        self.sleep.interrupt();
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

    /// The pair for a transfer's next piece, if one has room, and the piece's length.
    fn choose_pair(&self, active: &ActiveTransfer) -> Option<(Pair, usize)> {
        let (route, len) = (&self.routes[&active.peer], active.transfer.local.len);
        let up = || route.pairs.iter().copied().filter(Pair::is_up);
        if len <= BOUNCE_SIZE || up().count() < 2 {
            return Some((route.main, len - active.taken));
        }
        let load = |pair: &Pair| self.rails[pair.own].in_flight(Class::User);
        let depth =
            if self.traits.flushes_puts && active.transfer.access == Access::Put { 2 * DEPTH } else { DEPTH };
        let pair = up().filter(|pair| load(pair) < depth).min_by_key(load)?;
        Some((pair, self.settings.chunk.min(len.div_ceil(up().count())).min(len - active.taken)))
    }

    /// Starts the next piece, or the get behind the last one. Returns false if no rail takes it.
    fn start_piece(&mut self, id: usize) -> bool {
        let active = &self.transfers[id];
        let (peer, Transfer { access, local, key, offset, .. }) = (active.peer, active.transfer);
        let is_flush = active.unflushed.is_some();
        let Some((pair, len)) = active.unflushed.map(|pair| (pair, 1)).or_else(|| self.choose_pair(active))
        else {
            return false;
        };
        let rail = &mut self.rails[pair.own];
        let (len, start) = (len.min(rail.nic.limits.message), active.taken - usize::from(is_flush));
        let Some(fragment) = rail.pool(Class::User).free.last().map(|fragment| fragment.as_ptr()) else {
            return false;
        };
        // SAFETY: the fragment is ours until its completion, and the memory until the transfer is done. A bounced
        // transfer fits the fragment's buffer.
        let started = unsafe {
            let (base, descriptor) = match active.local {
                Local::Unregistered if !is_flush => (local.base.add(start), std::ptr::null_mut()),
                Local::Registered(entry) if !is_flush => {
                    (local.base.wrapping_add(start), self.cache.get(entry).registrations[pair.own].descriptor)
                }
                _ => ((*fragment).buffer, rail.pool(Class::User).descriptor),
            };
            if active.local == Local::Bounced && access != Access::Get && !is_flush {
                base.copy_from_nonoverlapping(local.base, len);
            }
            let address = key.words[ADDRESS].wrapping_add((offset + start) as u64);
            let remote = RmaIov { address, len, key: key.words[pair.theirs] };
            (*fragment).rma =
                Rma { local: libc::iovec { iov_base: base.cast(), iov_len: len }, descriptor, remote };
            (*fragment).transfer = id;
            let access = if is_flush { Access::Get } else { access };
            rail.nic.transfer(access, &raw mut (*fragment).rma, pair.address, fragment.cast())
        };
        let active = &mut self.transfers[id];
        match started {
            Ok(_) => {
                rail.pool(Class::User).free.pop();
                active.pieces += 1;
                active.unflushed =
                    Some(pair).filter(|_| access == Access::Put && self.traits.flushes_puts && !is_flush);
                if !is_flush {
                    (active.taken, rail.bytes) = (active.taken + len, rail.bytes + len as u64);
                }
                self.route(peer).refusals = None;
            }
            Err(Code::AGAIN) if self.routes[&peer].state != State::Lost => self.handle_refusal(peer),
            Err(_) => active.has_failed = true,
        }
        started.is_ok()
    }

    /// # Safety
    /// `buffer` is that of the piece's fragment.
    pub(super) unsafe fn handle_piece(&mut self, id: usize, buffer: *const u8, succeeded: bool) {
        let active = &mut self.transfers[id];
        let (Transfer { access, local, .. }, is_waiting) = (active.transfer, active.has_more());
        if succeeded && active.local == Local::Bounced && access != Access::Put {
            let (at, len) = if access == Access::Get { (0, local.len) } else { (local.len, local.len / 2) };
            // SAFETY: the result lies in the buffer, and the transfer's memory is valid until it is done.
            unsafe { local.base.copy_from_nonoverlapping(buffer.add(at), len) };
        }
        active.pieces -= 1;
        active.has_failed |= !succeeded;
        if is_waiting && !succeeded {
            self.waiting.retain(|&other| other != id);
        }
        self.finish_if_done(id);
    }

    fn finish_if_done(&mut self, id: usize) {
        if self.transfers[id].pieces == 0 && !self.transfers[id].has_more() {
            let ActiveTransfer { transfer, local, has_failed, .. } = self.transfers.remove(id);
            if let Local::Registered(entry) = local {
                self.cache.release(entry);
            }
            self.events.push_back(Event::Transferred { token: transfer.token, succeeded: !has_failed });
        }
    }
}

impl DeviceRma for Ofi {
    unsafe fn expose(
        &mut self,
        region: Region,
        allocation: DeviceAllocation,
        access: Access,
    ) -> Result<Key, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.expose_region(region, Some(allocation), access) }
    }

    unsafe fn transfer(
        &mut self,
        peer: Peer,
        transfer: Transfer,
        allocation: DeviceAllocation,
    ) -> Result<Started, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.start_transfer(peer, transfer, Some(allocation)) }
    }
}

impl ActiveTransfer {
    fn has_more(&self) -> bool {
        !self.has_failed && (self.taken < self.transfer.local.len || self.unflushed.is_some())
    }
}
