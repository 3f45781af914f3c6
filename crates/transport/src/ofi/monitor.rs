//! Learns from the kernel when memory is unmapped, moved or discarded, through `userfaultfd(2)`.
//!
//! Mappings are registered in write-protect mode, but no page is ever protected. So no page fault is intercepted,
//! which would break system calls on that memory, and only the events remain. An unprivileged process may do this
//! since Linux 5.11.
//!
//! The kernel holds a thread that unmaps watched memory until the event has been read. That thread may hold the
//! allocator's lock, so the reader is a thread of its own, which never allocates or frees.

use std::ffi::c_void;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::mm::{MapFlags, ProtFlags, UserfaultfdFlags, mmap_anonymous, userfaultfd};

/// From `linux/userfaultfd.h`. Each request's argument is an array of 64-bit words.
const USER_MODE_ONLY: UserfaultfdFlags = UserfaultfdFlags::from_bits_retain(1);
const API: u32 = 0xaa;
const REQUEST_API: u32 = 0x3f;
const REQUEST_REGISTER: u32 = 0;
const REQUEST_WRITEPROTECT: u32 = 6;
const FEATURE_REMAP_REMOVE_UNMAP: u64 = 1 << 2 | 1 << 3 | 1 << 6;
const REGISTER_MODE_WP: u64 = 1 << 1;
const EVENT_REMAP: u8 = 0x14;

/// How many events are kept apart between two looks. Further ones widen the last.
const LOG_LEN: usize = 64;
/// How many mappings are remembered, to spare reading `/proc/self/maps`.
const REMEMBERED: usize = 64;
/// For how long a mapping that cannot be watched is assumed to be still there.
const REFUSAL_LIFE: Duration = Duration::from_secs(1);

pub(super) struct Monitor {
    shared: Arc<Shared>,
    /// A watched page that is never unmapped, for asking whether an event is on its way.
    probe: Range<usize>,
    /// Private anonymous mappings that are watched, the oldest first.
    watched: Vec<Range<usize>>,
    refused: Vec<(Range<usize>, Instant)>,
}

struct Shared {
    fd: OwnedFd,
    /// Locked from before an event is read until it is in here.
    log: Mutex<Log>,
    has_events: AtomicBool,
}

#[derive(Clone, Copy)]
struct Log {
    ranges: [(usize, usize); LOG_LEN],
    len: usize,
}

impl Monitor {
    /// `None` if the kernel or a container refuses. The thread lasts as long as the process.
    pub fn start() -> Option<Self> {
        let (page, flags) =
            (rustix::param::page_size(), UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK);
        // SAFETY: the descriptor is never used to change memory.
        let fd = unsafe { userfaultfd(flags | USER_MODE_ONLY) }.ok()?;
        let log = Mutex::new(Log { ranges: [(0, 0); _], len: 0 });
        let shared = Arc::new(Shared { fd, log, has_events: AtomicBool::new(false) });
        shared.request(REQUEST_API, [API.into(), FEATURE_REMAP_REMOVE_UNMAP, 0]).then_some(())?;
        // SAFETY: the kernel chooses the address.
        let probe = unsafe {
            mmap_anonymous(std::ptr::null_mut(), page, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE)
        };
        let probe = probe.ok().map(|start| start.addr()..start.addr() + page)?;
        shared.register(&probe).then_some(())?;

        // A thread allocates as it starts, so nothing else is watched until it has.
        let started = Arc::new(std::sync::Barrier::new(2));
        let (reader, barrier) = (shared.clone(), started.clone());
        let body = move || {
            barrier.wait();
            reader.read_events()
        };
        dunlin_sys::thread::spawn_unsignalled("dunlin-unmaps", body).ok()?;
        started.wait();
        Some(Self { shared, probe, watched: Vec::new(), refused: Vec::new() })
    }

    /// Whether [`Self::take_events`] has anything. It may lag behind.
    #[inline]
    pub fn has_events(&self) -> bool {
        self.shared.has_events.load(Relaxed)
    }

    /// Whether every change so far has been logged. The kernel reports an unmapping only after it has happened, when
    /// another thread may already have new memory at that address; until then it refuses this request.
    pub fn is_current(&self) -> bool {
        self.shared.request(REQUEST_WRITEPROTECT, [self.probe.start as u64, self.probe.len() as u64, 0])
    }

    /// The ranges whose pages have changed since the last call.
    pub fn take_events(&mut self) -> Vec<Range<usize>> {
        let log = {
            let mut log = self.shared.log.lock().unwrap_or_else(PoisonError::into_inner);
            self.shared.has_events.store(false, Relaxed);
            let taken = *log;
            log.len = 0;
            taken
        };
        let ranges: Vec<_> = log.ranges[..log.len].iter().map(|&(start, end)| start..end).collect();
        self.watched.retain(|mapping| !ranges.iter().any(|range| overlap(range, mapping)));
        ranges
    }

    /// Has changes to `memory` reported from now on, if it is private and anonymous. Pages of a file or of shared
    /// memory can be replaced with no event.
    ///
    /// Whole mappings are watched: watching a part would split one, and `mremap` refuses to span two.
    pub fn watch(&mut self, memory: &Range<usize>) -> bool {
        let page = rustix::param::page_size();
        let pages = memory.start / page * page..memory.end.next_multiple_of(page);
        if self.watched.iter().any(|mapping| mapping.start <= pages.start && pages.end <= mapping.end) {
            // Another thread may have replaced this part between the reading of the list and the registering.
            return self.shared.register(&pages);
        }
        self.refused.retain(|(_, when)| when.elapsed() < REFUSAL_LIFE);
        if self.refused.iter().any(|(range, _)| overlap(range, &pages)) {
            return false;
        }
        match anonymous_mappings(&pages).filter(|mappings| self.shared.register(mappings)) {
            Some(mappings) => remember(&mut self.watched, mappings),
            None => {
                remember(&mut self.refused, (pages, Instant::now()));
                return false;
            }
        }
        true
    }
}

impl Shared {
    fn request<const WORDS: usize>(&self, number: u32, mut argument: [u64; WORDS]) -> bool {
        let request = libc::_IOWR::<[u64; WORDS]>(API, number);
        // SAFETY: the request's number holds the argument's size, and none of the requests used changes memory.
        unsafe { libc::ioctl(self.fd.as_raw_fd(), request, argument.as_mut_ptr().cast::<c_void>()) == 0 }
    }

    fn register(&self, pages: &Range<usize>) -> bool {
        self.request(REQUEST_REGISTER, [pages.start as u64, pages.len() as u64, REGISTER_MODE_WP, 0])
    }

    fn read_events(&self) {
        loop {
            let _ = poll(&mut [PollFd::new(&self.fd, PollFlags::IN)], None);
            let (mut log, mut message) = (self.log.lock().unwrap_or_else(PoisonError::into_inner), [0u64; 4]);
            match rustix::io::read(&self.fd, bytemuck::bytes_of_mut(&mut message)) {
                Ok(_) => {}
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => continue,
                // The program has closed the descriptor. Nothing is watched now, and `is_current` says no.
                Err(_) => return,
            }
            let [_, start, end, moved] = message.map(|word| word as usize);
            log.push(start, if message[0].to_ne_bytes()[0] == EVENT_REMAP { start + moved } else { end });
            self.has_events.store(true, Relaxed);
        }
    }
}

impl Log {
    fn push(&mut self, start: usize, end: usize) {
        if self.len < LOG_LEN {
            self.ranges[self.len] = (start, end);
            self.len += 1;
        } else {
            let last = &mut self.ranges[LOG_LEN - 1];
            *last = (last.0.min(start), last.1.max(end));
        }
    }
}

pub(super) fn overlap(one: &Range<usize>, other: &Range<usize>) -> bool {
    one.start < other.end && other.start < one.end
}

fn remember<T>(list: &mut Vec<T>, item: T) {
    if list.len() == REMEMBERED {
        list.remove(0);
    }
    list.push(item);
}

/// The extent of the mappings that hold `pages`, if all of them are private and anonymous.
fn anonymous_mappings(pages: &Range<usize>) -> Option<Range<usize>> {
    let mut first = None;
    for line in BufReader::new(std::fs::File::open("/proc/self/maps").ok()?).split(b'\n') {
        let line = line.ok()?;
        let line = String::from_utf8_lossy(&line);
        // The fields are the range, the permissions, the offset, the device and the inode.
        let mut fields = line.split(' ');
        let (start, end) = fields.next()?.split_once('-')?;
        let (start, end) = (usize::from_str_radix(start, 16).ok()?, usize::from_str_radix(end, 16).ok()?);
        if end > pages.start {
            (fields.next()?.ends_with('p') && fields.nth(2)? == "0").then_some(())?;
            let first = *first.get_or_insert(start);
            if end >= pages.end {
                return Some(first..end);
            }
        }
    }
    None
}
