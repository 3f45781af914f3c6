//! Registrations of the user's memory, and which of them may outlast their use.
//!
//! A registration of memory that has since been unmapped leads to the old pages. So one is kept only if the
//! [`Monitor`] watches its memory, or if the library has declared that memory cacheable. One of GPU memory is
//! kept with the driver's id of its allocation, and serves only that.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Once;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use slab::Slab;

use super::monitor::{Monitor, overlap};
use crate::Region;

/// How many registrations that are not in use are kept, at most: NICs have room for only so many.
const MAX_IDLE: usize = 1024;

/// Changes at each `fork`. Before Linux 5.12, a write after a fork may move the parent off its pinned page.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// What a registration allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rights {
    /// Being read, which is all that read-only memory can be registered for.
    Read,
    ReadWrite,
}

/// A cache of `R`, a registration on every rail.
pub(super) struct Cache<R> {
    entries: Slab<Entry<R>>,
    /// The entries that may be used again, by rights and start.
    index: BTreeMap<(Rights, usize), usize>,
    /// Those of them that are not in use, by when they last were.
    idle: BTreeMap<u64, usize>,
    clock: u64,
    /// The bytes of the idle entries, and how many there may be.
    idle_bytes: usize,
    budget: usize,
    /// The bytes of all entries.
    pinned: usize,
    /// How many bytes may be pinned without taking what the provider needs of `ulimit -l`.
    pub allowance: usize,
    /// How often each range (start, end) was declared cacheable.
    cacheable: BTreeMap<(usize, usize), usize>,
    pub monitor: Option<Monitor>,
    forks: usize,
}

pub(super) struct Entry<R> {
    pub registrations: R,
    pub range: Range<usize>,
    /// The id of a device's allocation, or `None` for host memory.
    device: Option<u64>,
    rights: Rights,
    users: usize,
    released_at: u64,
}

impl<R> Cache<R> {
    pub fn new(budget: usize) -> Self {
        extern "C" fn count_fork() {
            FORKS.fetch_add(1, SeqCst);
        }
        static HOOK: Once = Once::new();
        // SAFETY: the handler only changes an atomic.
        HOOK.call_once(|| _ = unsafe { libc::pthread_atfork(Some(count_fork), Some(count_fork), None) });
        Self {
            entries: Slab::new(),
            index: BTreeMap::new(),
            idle: BTreeMap::new(),
            clock: 0,
            idle_bytes: 0,
            budget,
            pinned: 0,
            allowance: usize::MAX,
            cacheable: BTreeMap::new(),
            monitor: None,
            forks: 0,
        }
    }

    /// Finds or makes an entry that covers `memory`. The error is `None` if the allowance has no room.
    pub fn acquire<E>(
        &mut self,
        memory: Region,
        device: Option<u64>,
        rights: Rights,
        mut register: impl FnMut() -> Result<R, E>,
    ) -> Result<usize, Option<E>> {
        let range = memory.base.addr()..memory.base.addr() + memory.len;
        let is_current = self.monitor.as_ref().is_none_or(Monitor::is_current);
        self.invalidate();
        let found =
            [Rights::ReadWrite, rights].into_iter().find_map(|rights| self.find(&range, device, rights));
        if let Some(id) = found.filter(|_| is_current) {
            self.take_from_idle(id);
            self.entries[id].users += 1;
            return Ok(id);
        }
        let in_use = self.pinned - self.idle_bytes;
        let room = self.allowance.checked_sub(in_use + range.len()).ok_or(None)?;
        self.trim(MAX_IDLE, room);
        let is_watched = device.is_some()
            || is_current && self.monitor.as_mut().is_some_and(|monitor| monitor.watch(&range));
        let registrations = match register() {
            // What is cached may be what uses up the NIC's resources.
            Err(_) if !self.idle.is_empty() => {
                self.drop_idle();
                register()?
            }
            other => other?,
        };
        let declared = self.cacheable.range(..=(range.start, usize::MAX)).next_back();
        let is_kept = is_watched || declared.is_some_and(|(&(_, end), _)| end >= range.end);
        let place = (rights, range.start);
        self.pinned += range.len();
        let id =
            self.entries.insert(Entry { registrations, range, device, rights, users: 1, released_at: 0 });
        if is_kept {
            self.forget(place);
            self.index.insert(place, id);
        }
        Ok(id)
    }

    pub fn get(&self, id: usize) -> &Entry<R> {
        &self.entries[id]
    }

    pub fn release(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        entry.users -= 1;
        if entry.users > 0 {
            return;
        }
        if self.index.get(&(entry.rights, entry.range.start)) != Some(&id) {
            return self.remove(id);
        }
        self.clock += 1;
        entry.released_at = self.clock;
        self.idle_bytes += entry.range.len();
        self.idle.insert(self.clock, id);
        self.trim(MAX_IDLE, self.budget);
    }

    /// Unpins the pages that the program has given back.
    #[inline]
    pub fn poll(&mut self) {
        if self.monitor.as_ref().is_some_and(Monitor::has_events) {
            self.invalidate();
        }
    }

    /// Notes that `memory` stays mapped until [`Self::end_cacheable`].
    pub fn begin_cacheable(&mut self, memory: Region) {
        *self.cacheable.entry((memory.base.addr(), memory.base.addr() + memory.len)).or_default() += 1;
    }

    pub fn end_cacheable(&mut self, memory: Region) {
        let (start, end) = (memory.base.addr(), memory.base.addr() + memory.len);
        match self.cacheable.get_mut(&(start, end)) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.cacheable.remove(&(start, end))),
        }
        self.forget_overlapping(std::slice::from_ref(&(start..end)));
    }

    /// Closes the registrations that are not in use.
    pub fn drop_idle(&mut self) {
        self.trim(0, 0);
    }

    /// Closes every registration.
    pub fn clear(&mut self) {
        self.drop_idle();
        self.entries.clear();
        self.index.clear();
        self.pinned = 0;
    }

    fn find(&self, range: &Range<usize>, device: Option<u64>, rights: Rights) -> Option<usize> {
        let (_, &id) = self.index.range((rights, 0)..=(rights, range.start)).next_back()?;
        (self.entries[id].range.end >= range.end && self.entries[id].device == device).then_some(id)
    }

    fn invalidate(&mut self) {
        let mut changed = self.monitor.as_mut().map(Monitor::take_events).unwrap_or_default();
        if std::mem::replace(&mut self.forks, FORKS.load(SeqCst)) != self.forks {
            changed.push(0..usize::MAX);
        }
        if !changed.is_empty() {
            self.forget_overlapping(&changed);
        }
    }

    fn forget_overlapping(&mut self, ranges: &[Range<usize>]) {
        let is_hit = |id: usize| ranges.iter().any(|range| overlap(range, &self.entries[id].range));
        let places: Vec<_> =
            self.index.iter().filter(|&(_, &id)| is_hit(id)).map(|(&place, _)| place).collect();
        places.into_iter().for_each(|place| self.forget(place));
    }

    fn trim(&mut self, count: usize, bytes: usize) {
        while let Some((_, &oldest)) =
            self.idle.first_key_value().filter(|_| self.idle.len() > count || self.idle_bytes > bytes)
        {
            self.forget((self.entries[oldest].rights, self.entries[oldest].range.start));
        }
    }

    /// Keeps an entry from being used again.
    fn forget(&mut self, place: (Rights, usize)) {
        if let Some(id) = self.index.remove(&place)
            && self.take_from_idle(id)
        {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: usize) {
        self.pinned -= self.entries.remove(id).range.len();
    }

    fn take_from_idle(&mut self, id: usize) -> bool {
        let Entry { ref range, users: 0, released_at, .. } = self.entries[id] else { return false };
        self.idle.remove(&released_at);
        self.idle_bytes -= range.len();
        true
    }
}

#[cfg(test)]
mod tests;
