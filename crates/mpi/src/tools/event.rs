//! Events (MPI 5.0, section 15.3.8). Each is delivered at once, on the thread of the call that caused it and
//! under no lock. None arises on the path of a message.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use parking_lot::Mutex;
use slab::Slab;

use super::category::ROOT;
use super::{Listed, require_init};
use crate::{Result, ThreadLevel, World};

/// A kind of event. Its data is an `MPI_COUNT` for each field.
pub struct Event {
    name: &'static str,
    pub help: &'static str,
    pub fields: &'static [&'static str],
    pub(super) area: &'static str,
}

/// An event with its data, in the order of [`Event::all`].
#[derive(Clone, Copy)]
pub(crate) enum Occurrence {
    CommCreated { rank: usize, size: usize },
    DatatypeCreated { size: usize, extent: isize },
    FileRead { offset: usize, bytes: usize },
    FileWrite { offset: usize, bytes: usize },
}

impl Listed for Event {
    fn all() -> &'static [Self] {
        const ACCESS: &[&str] = &["offset", "bytes"];
        &[
            Self {
                name: "comm_created",
                help: "A communicator was made.",
                fields: &["rank", "size"],
                area: ROOT,
            },
            Self {
                name: "datatype_created",
                help: "A derived datatype was made.",
                fields: &["size", "extent"],
                area: ROOT,
            },
            Self {
                name: "file_read",
                help: "A read begins, so many etypes into its view.",
                fields: ACCESS,
                area: "io",
            },
            Self {
                name: "file_write",
                help: "A write begins, so many etypes into its view.",
                fields: ACCESS,
                area: "io",
            },
        ]
    }

    fn name(&self) -> &'static str {
        self.name
    }
}

/// The one clock, which stamps every event. Threads may deliver their events in another order.
pub struct Source;

impl Listed for Source {
    fn all() -> &'static [Self] {
        &[Self]
    }

    fn name(&self) -> &'static str {
        "monotonic_clock"
    }
}

impl Source {
    pub const HELP: &str = "The system's monotonic clock, from this process's first use of it.";
    pub const TICKS_PER_SECOND: i64 = 1_000_000_000;

    pub fn now(&self) -> i64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as i64
    }
}

/// One occurrence of an event, as a callback sees it.
pub struct Instance {
    pub values: [i64; 2],
    pub timestamp: i64,
}

/// The contexts in which a callback must be safe to call, from the fewest to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Safety {
    None,
    Restricted,
    Threads,
    Signals,
}

/// A tool's callback. It is told the safety that this call requires.
pub type Callback = dyn Fn(Safety, &Instance) + Send + Sync;
/// A tool's handler of dropped events. Besides the safety it gets the number of events
/// that had no callback safe enough, and the latest callback's user data.
pub type DroppedHandler = dyn Fn(Safety, i64, usize) + Send + Sync;
type FreeCallback = Box<dyn FnOnce(Safety) + Send>;

/// A tool's interest in one kind of event.
pub struct Registration {
    event: &'static Event,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The callbacks, indexed by their safety.
    callbacks: [Option<Arc<Callback>>; 4],
    on_dropped: Option<Arc<DroppedHandler>>,
    dropped: i64,
    user_data: usize,
    on_free: Option<FreeCallback>,
}

static REGISTRATIONS: Mutex<Slab<Arc<Registration>>> = Mutex::new(Slab::new());
static WATCHED: AtomicBool = AtomicBool::new(false);

impl Registration {
    /// Registers for an event, and returns the registration's id.
    pub fn create(event: &'static Event) -> usize {
        WATCHED.store(true, Relaxed);
        REGISTRATIONS.lock().insert(Arc::new(Self { event, state: Mutex::default() }))
    }

    pub fn find(id: usize) -> Result<Arc<Self>> {
        require_init()?;
        REGISTRATIONS
            .lock()
            .get(id)
            .cloned()
            .ok_or_else(|| error!(ToolInvalidHandle, "there is no such registration"))
    }

    /// `on_free` runs once no callback is running any more.
    pub fn free(id: usize, on_free: Option<FreeCallback>) -> Result<()> {
        let registration = Self::find(id)?;
        REGISTRATIONS.lock().try_remove(id);
        registration.report_dropped(needed_safety());
        registration.state.lock().on_free = on_free;
        Ok(())
    }

    pub fn set_callback(&self, safety: Safety, user_data: usize, callback: Option<Arc<Callback>>) {
        let mut state = self.state.lock();
        (state.callbacks[safety as usize], state.user_data) = (callback, user_data);
    }

    pub fn set_dropped_handler(&self, handler: Option<Arc<DroppedHandler>>) {
        self.state.lock().on_dropped = handler;
    }

    fn deliver(&self, safety: Safety, instance: &Instance) {
        let callback = self.state.lock().callbacks[safety as usize..].iter().flatten().next().cloned();
        let Some(callback) = callback else { return self.state.lock().dropped += 1 };
        self.report_dropped(safety);
        callback(safety, instance);
    }

    fn report_dropped(&self, safety: Safety) {
        let mut state = self.state.lock();
        if let (Some(handler), count @ 1..) = (state.on_dropped.clone(), std::mem::take(&mut state.dropped)) {
            let user_data = state.user_data;
            drop(state);
            handler(safety, count, user_data);
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(on_free) = self.state.get_mut().on_free.take() {
            on_free(needed_safety());
        }
    }
}

impl Occurrence {
    #[inline]
    pub(crate) fn raise(self) {
        if WATCHED.load(Relaxed) {
            self.deliver();
        }
    }

    #[cold]
    fn deliver(self) {
        let (index, values) = match self {
            Self::CommCreated { rank, size } => (0, [rank as i64, size as i64]),
            Self::DatatypeCreated { size, extent } => (1, [size as i64, extent as i64]),
            Self::FileRead { offset, bytes } => (2, [offset as i64, bytes as i64]),
            Self::FileWrite { offset, bytes } => (3, [offset as i64, bytes as i64]),
        };
        let instance = Instance { values, timestamp: Source.now() };
        let all = REGISTRATIONS.lock().clone();
        let interested =
            all.iter().filter(|(_, registration)| registration.event.name == Event::all()[index].name);
        interested.for_each(|(_, registration)| registration.deliver(needed_safety(), &instance));
    }
}

pub(super) fn forget_registrations() {
    REGISTRATIONS.lock().clear();
    WATCHED.store(false, Relaxed);
}

/// Without the world model, sessions may have any number of threads.
fn needed_safety() -> Safety {
    let one_thread = World::get().is_ok_and(|world| world.thread_level < ThreadLevel::Multiple);
    if one_thread { Safety::None } else { Safety::Threads }
}
