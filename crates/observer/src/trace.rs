//! `mpiexec --trace`: each rank's calls and messages in time, as events of the JSON trace format that Perfetto opens.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};

use crate::{Event, Message, Observer};

static TIMELINE: Mutex<Timeline> = Mutex::new(Timeline::EMPTY);

thread_local! {
    /// The outermost call that the thread is in, and when it began.
    static CALL: Cell<Option<(&'static str, i64)>> = const { Cell::new(None) };
    static THREAD: i32 = rustix::thread::gettid().as_raw_pid();
}

/// One rank's events.
pub struct Timeline {
    entries: Vec<Entry>,
    limit: usize,
    /// How many came after the limit was reached.
    pub dropped: u64,
}

struct Entry {
    time: i64,
    thread: i32,
    what: What,
}

enum What {
    Call { name: &'static str, duration: i64 },
    Departure(Message),
    Arrival(Message),
}

/// Nanoseconds on a clock that all processes of a host share.
pub fn now() -> i64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec * 1_000_000_000 + time.tv_nsec
}

/// Begins to keep the first `limit` events.
pub fn start(limit: usize) {
    TIMELINE.lock().limit = limit;
    Observer::Trace.turn_on();
}

/// Ends the recording, if there is one.
pub fn stop() -> Option<Timeline> {
    Observer::Trace.turn_off().then(|| std::mem::replace(&mut *TIMELINE.lock(), Timeline::EMPTY))
}

/// Tells whether the call is the thread's outermost, and so is to be closed.
pub(crate) fn open(name: &'static str) -> bool {
    let is_outermost = CALL.get().is_none();
    if is_outermost {
        CALL.set(Some((name, now())));
    }
    is_outermost
}

pub(crate) fn close() {
    if let Some((name, began)) = CALL.take() {
        record(began, What::Call { name, duration: now() - began });
    }
}

pub(crate) fn handle(event: &Event<'_>) {
    match *event {
        Event::Posted(message) => record(now(), What::Departure(message)),
        Event::Received { message, .. } => record(now(), What::Arrival(message)),
        _ => {}
    }
}

fn record(time: i64, what: What) {
    let (thread, mut timeline) = (THREAD.with(|thread| *thread), TIMELINE.lock());
    if timeline.entries.len() < timeline.limit {
        timeline.entries.push(Entry { time, thread, what });
    } else {
        timeline.dropped += 1;
    }
}

impl Timeline {
    const EMPTY: Self = Self { entries: Vec::new(), limit: 0, dropped: 0 };

    /// The events of `rank` as JSON objects between commas, with `shift` nanoseconds added to their times.
    pub fn to_json(&self, rank: u32, shift: i64) -> Vec<u8> {
        let mut title = format!("rank {rank} on {}", dunlin_sys::host_name());
        if self.dropped > 0 {
            title += &format!(" (its last {} events are dropped)", self.dropped);
        }
        // Process 0 would be taken for the kernel's idle task.
        let pid = rank + 1;
        let title =
            serde_json::json!({ "ph": "M", "name": "process_name", "pid": pid, "args": { "name": title } });
        let (mut json, mut counts) = (title.to_string().into_bytes(), HashMap::<_, u64>::new());
        // Messages with one envelope keep their order, so both ends give the same id to the arrow of each.
        let mut arrow = |is_departure: bool, Message { peer, context, tag, .. }| {
            let ends = if is_departure { (rank, peer) } else { (peer, rank) };
            let count = counts.entry((is_departure, peer, context, tag)).or_default();
            *count += 1;
            let mut id = DefaultHasher::new();
            (ends, context, tag, *count).hash(&mut id);
            format!(r#""name":"message","cat":"message","id":"{:#x}""#, id.finish())
        };
        for Entry { time, thread, what } in &self.entries {
            let fields = match *what {
                What::Call { name, duration } => {
                    format!(r#""ph":"X","name":"{name}","dur":{}"#, microseconds(duration))
                }
                What::Departure(message @ Message { tag, bytes, .. }) => {
                    format!(r#""ph":"s",{},"args":{{"tag":{tag},"bytes":{bytes}}}"#, arrow(true, message))
                }
                What::Arrival(message) => format!(r#""ph":"f","bp":"e",{}"#, arrow(false, message)),
            };
            let time = microseconds(time + shift);
            write!(json, ",\n{{{fields},\"ts\":{time},\"pid\":{pid},\"tid\":{thread}}}")
                .expect("a vector takes any text");
        }
        json
    }
}

fn microseconds(nanoseconds: i64) -> String {
    format!("{:.3}", nanoseconds as f64 / 1e3)
}
