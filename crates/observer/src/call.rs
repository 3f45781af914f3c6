//! The call that a thread is in, and what the profile makes of the events within it.

use std::cell::Cell;

use dunlin_sys::sanitizer;

use crate::clock::{self, ticks};
use crate::phases::Group;
use crate::tally::{self, Thread};
use crate::{Event, Message, Observer, Site, activity, call_sites, trace};

/// A call is timed for itself once it has polled so often, or moves so many bytes.
const MANY_POLLS: u32 = 64;
const MANY_BYTES: usize = 32 << 10;
/// Short of that, a call takes less than this many readings of the clock. If a sampled one takes longer, it has lost
/// its CPU, which is not to be multiplied.
const LONGEST_SAMPLE: u64 = 5000;

/// The number of no process.
const NOBODY: u32 = u32::MAX;

/// The owner's call. Thread-local storage would cost a shared library a function call.
static OWNERS: Owners = Owners(Call::new());

thread_local! {
    static OTHERS: Call = const { Call::new() };
}

struct Owners(Call);

// SAFETY: only `with_call` reaches it, and only on the owner's thread.
unsafe impl Sync for Owners {}

/// A call that is being recorded. It ends on the thread that began it.
pub struct Span {
    /// A bit for each [`Observer`] that records it.
    observers: u8,
    not_send: std::marker::PhantomData<*const ()>,
}

/// The outermost call that a thread is in.
struct Call {
    site: Cell<Option<&'static Site>>,
    /// Whom the rest of its time is put down to. These are apart, since copying an enum reads two fresh stores as
    /// one, which must then wait for every store before them, such as a message to a far CPU.
    group: Cell<Option<&'static Group>>,
    peer: Cell<u32>,
    polls: Cell<u32>,
    /// For how many calls the time from `since` on stands; 0 while the clock is not running.
    weight: Cell<u64>,
    since: Cell<u64>,
    /// Whether it began as a timed call, and so has yet to be counted.
    is_sample: Cell<bool>,
    /// Its weighted time before `since`, and how much of that has been put down to some peer.
    spent: Cell<u64>,
    blamed: Cell<u64>,
}

/// The profile's part of the [hook](crate::observe).
#[inline(always)]
pub(crate) fn handle(event: &Event<'_>) {
    match *event {
        Event::Sent { peer, bytes } | Event::Posted(Message { peer, bytes, .. }) => {
            with_call(move |call, thread| {
                tally::count_messages(thread, 1, peer, bytes);
                call.peer.set(peer);
                call.gives(thread, bytes);
            })
        }
        Event::Completed { peer } | Event::Received { message: Message { peer, .. }, .. } => {
            with_call(move |call, thread| {
                if call.weight.get() > 0 {
                    call.read_clock();
                    call.blame(thread, peer);
                }
            })
        }
        Event::Collective { ledger, bytes, describe } => {
            let group = ledger.group(describe);
            with_call(move |call, thread| {
                call.group.set(group);
                call.gives(thread, bytes);
            });
        }
        Event::Moving { bytes } if bytes < MANY_BYTES => {}
        Event::Polled => with_call(|call, _| {
            if call.polls.replace(call.polls.get().saturating_add(1)) == MANY_POLLS {
                time_exactly();
            }
        }),
        Event::Moving { .. } | Event::Lingering => time_exactly(),
    }
}

impl Span {
    pub const NONE: Self = Self { observers: 0, not_send: std::marker::PhantomData };
}

impl Drop for Span {
    #[inline(always)]
    fn drop(&mut self) {
        if self.observers != 0 {
            close(self.observers);
        }
    }
}

#[cold]
#[inline(never)]
pub(crate) fn open(site: &'static Site) -> Span {
    let is_traced = Observer::Trace.is_on() && trace::open(site.name());
    let is_profiled = Observer::Profile.is_on() && open_profiled(site);
    let is_hidden = Observer::ThreadSanitizer.is_on() && sanitizer::enter();
    let observers = u8::from(is_traced) * Observer::Trace as u8
        + u8::from(is_profiled) * Observer::Profile as u8
        + u8::from(is_hidden) * Observer::ThreadSanitizer as u8;
    Span { observers, not_send: std::marker::PhantomData }
}

/// Tells whether the call is the outermost.
#[inline(always)]
fn open_profiled(site: &'static Site) -> bool {
    with_call(|call, thread| {
        if call.site.get().is_some() {
            return false;
        }
        call.site.set(Some(site));
        call.group.set(None);
        call.peer.set(NOBODY);
        call.polls.set(0);
        if !site.skip(thread) {
            call.is_sample.set(true);
            call.weight.set(site.weight(thread));
            call.since.set(ticks());
        }
        true
    })
}

#[cold]
#[inline(never)]
fn close(observers: u8) {
    if observers & Observer::Trace as u8 != 0 {
        trace::close();
    }
    if observers & Observer::Profile as u8 != 0 {
        with_call(|call, thread| {
            let ends_phase = call.group.get().is_some_and(Group::count);
            if call.weight.get() > 0 || ends_phase {
                call.settle(thread);
            }
            call.site.set(None);
        });
    }
    if observers & Observer::ThreadSanitizer as u8 != 0 {
        sanitizer::leave();
    }
}

#[cold]
#[inline(never)]
fn time_exactly() {
    with_call(|call, _| {
        if call.site.get().is_some() && call.weight.get() != 1 {
            call.read_clock();
            call.weight.set(1);
        }
    });
}

#[inline(always)]
fn with_call<R>(action: impl FnOnce(&Call, Thread) -> R) -> R {
    #[cold]
    #[inline(never)]
    fn on_other<R>(action: impl FnOnce(&Call, Thread) -> R) -> R {
        OTHERS.with(|call| action(call, Thread::Other))
    }
    match Thread::current() {
        Thread::Owner => action(&OWNERS.0, Thread::Owner),
        Thread::Other => on_other(action),
    }
}

impl Call {
    const fn new() -> Self {
        Self {
            site: Cell::new(None),
            group: Cell::new(None),
            peer: Cell::new(NOBODY),
            polls: Cell::new(0),
            weight: Cell::new(0),
            since: Cell::new(0),
            is_sample: Cell::new(false),
            spent: Cell::new(0),
            blamed: Cell::new(0),
        }
    }

    #[inline(always)]
    fn gives(&self, thread: Thread, bytes: usize) {
        let Some(site) = self.site.get() else { return };
        site.tally.bytes.add(thread, bytes as u64);
        if bytes >= MANY_BYTES {
            time_exactly();
        }
    }

    /// Brings `spent` up to now.
    #[inline(never)]
    fn read_clock(&self) {
        let (now, cost) = (ticks(), clock::cost());
        let elapsed = now.saturating_sub(self.since.replace(now));
        if let Some(skipped) = self.weight.get().checked_sub(1) {
            // The skipped calls did not read the clock, and only part of a reading overlaps with the call.
            let each = elapsed.saturating_sub(cost / 2).min(LONGEST_SAMPLE * cost);
            self.spent.update(|spent| spent + elapsed + skipped * each);
        }
    }

    #[inline(never)]
    fn blame(&self, thread: Thread, peer: u32) {
        let ticks = self.spent.get() - self.blamed.replace(self.spent.get());
        tally::of_peer(peer).inspect(|tally| tally.ticks.add(thread, ticks));
    }

    /// Books the time of a call that ends.
    #[inline(never)]
    fn settle(&self, thread: Thread) {
        let Some(site) = self.site.get() else { return };
        self.read_clock();
        let (now, spent) = (self.since.get(), self.spent.get());
        match self.group.get() {
            Some(group) => group.add(now, spent),
            None => self.blame(thread, self.peer.get()),
        }
        site.tally.ticks.add(thread, spent);
        if self.is_sample.take() {
            site.count_timed(thread, now);
        }
        [&self.weight, &self.spent, &self.blamed].into_iter().for_each(|cell| cell.set(0));
        activity::add(now, spent);
        call_sites::add(site.name(), spent);
    }
}
