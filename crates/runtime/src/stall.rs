//! This rank's part in finding stalls: how sure it is of being stuck, and the report once all are.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use dunlin_engine::{Active, Certainty, Link, Stance};
use dunlin_params::settings::runtime::Deadlock;
use dunlin_report::Rank;
use parking_lot::Mutex;

use crate::state::{self, Listing};
use crate::{Engine, abort, enter, job, progress, relief};

/// Carries pieces of each rank's state to the lowest rank.
const HANDLER: u8 = 15;
/// The gap between the ticks of a rank that polls.
const POLLING_TICK: Duration = Duration::from_millis(10);

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static THREADS_ALLOWED: AtomicBool = AtomicBool::new(false);
static OUTSIDERS: AtomicUsize = AtomicUsize::new(0);
/// The long waits that have ended.
static UNBLOCKED: AtomicU64 = AtomicU64::new(0);
/// A verdict that a blocked thread has yet to act on.
static VERDICT: Mutex<Option<Certainty>> = Mutex::new(None);
static POLLING: Mutex<Quiet> = Mutex::new(Quiet::NEW);
static OTHER_THREADS: Mutex<Quiet> = Mutex::new(Quiet::NEW);
static GATHERED: Mutex<Gathered> = Mutex::new(Gathered { texts: Vec::new(), whole: 0 });

/// While one exists, something outside the job may end a wait, so no deadlock can be proven.
pub struct Outside(());

pub fn expect_outside() -> Outside {
    OUTSIDERS.fetch_add(1, Relaxed);
    Outside(())
}

impl Drop for Outside {
    fn drop(&mut self) {
        OUTSIDERS.fetch_sub(1, Relaxed);
    }
}

pub(crate) fn prepare(engine: &mut Engine) {
    // SAFETY: the handler does not poll.
    unsafe { engine.set_handler(HANDLER, gather) };
}

pub(crate) fn allow_threads() {
    THREADS_ALLOWED.store(true, Relaxed);
}

/// Whether the program has asked for `MPI_THREAD_MULTIPLE` or its like.
pub fn has_threads() -> bool {
    THREADS_ALLOWED.load(Relaxed)
}

/// Called by a thread that is about to sleep, just after it found that it must still wait.
pub(crate) fn blocked(listing: &Listing, idle_for: Duration) {
    let is_blocked = idle_for >= dunlin_params::get().runtime.stall_time;
    if is_blocked {
        relief::consider(idle_for, |peer| listing.involves(peer));
    }
    tick(is_blocked.then(|| certainty(idle_for)));
    let verdict = VERDICT.lock().take();
    if let Some(certainty) = verdict {
        listing.find_caller();
        send_state(certainty);
    }
}

pub(crate) fn unblocked() {
    UNBLOCKED.fetch_add(1, Relaxed);
}

/// Called now and then by a thread whose tests find nothing. That counts as blocked for the budget's sake.
#[cold]
pub(crate) fn polling() {
    let now = START.elapsed();
    let Some(mut quiet) = POLLING.try_lock().filter(|quiet| now >= quiet.checked + POLLING_TICK) else {
        return;
    };
    let idle_for = quiet.update(now, enter().activity());
    drop(quiet);
    let is_blocked = idle_for >= dunlin_params::get().runtime.stall_time;
    if is_blocked {
        relief::consider(idle_for, |_| false);
    }
    tick(is_blocked.then_some(Certainty::None));
}

/// The whole job stood still for the budget, and every rank that held a sender back has raised its own.
pub(crate) fn budget_raised(engine: &Engine) {
    if engine.remaining_ranks().0 == engine.identity().rank {
        relief::announce();
    }
}

pub(crate) fn stalled(certainty: Certainty) {
    if dunlin_params::get().runtime.deadlock != Deadlock::Ignore {
        *VERDICT.lock() = Some(certainty);
    }
}

fn tick(certainty: Option<Certainty>) {
    let generation = UNBLOCKED.load(Relaxed) + progress::stirs();
    let mut engine = enter();
    engine.tick(START.elapsed(), certainty.map(|certainty| Stance { generation, certainty }));
    if engine.has_notice() {
        progress::follow_up(&mut engine);
    }
}

fn certainty(idle_for: Duration) -> Certainty {
    let others = if THREADS_ALLOWED.load(Relaxed) { other_threads_idle_for() } else { None };
    if others.is_none() && OUTSIDERS.load(Relaxed) == 0 {
        Certainty::Proven
    } else if others.unwrap_or(idle_for).min(idle_for) >= dunlin_params::get().runtime.stuck_time {
        Certainty::Likely
    } else {
        Certainty::None
    }
}

/// How long the program's other threads have used next to no CPU, unless it has none.
fn other_threads_idle_for() -> Option<Duration> {
    /// A thread that only wakes to look around stays below this share of a CPU.
    const BUSY_SHARE: u32 = 100;
    if !dunlin_sys::thread::others_run() {
        return None;
    }
    let used = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let used = Duration::try_from(used).unwrap_or_default();
    let (now, mut quiet) = (START.elapsed(), OTHER_THREADS.lock());
    if now >= quiet.checked + Duration::from_secs(1) {
        let is_busy =
            used.saturating_sub(Duration::from_nanos(quiet.mark)) > (now - quiet.checked) / BUSY_SHARE;
        *quiet = Quiet {
            mark: used.as_nanos() as u64,
            since: if is_busy { now } else { quiet.since },
            checked: now,
        };
    }
    Some(quiet.checked - quiet.since)
}

/// Since when a count has shown no activity.
struct Quiet {
    mark: u64,
    since: Duration,
    checked: Duration,
}

impl Quiet {
    const NEW: Self = Self { mark: u64::MAX, since: Duration::ZERO, checked: Duration::ZERO };

    fn update(&mut self, now: Duration, mark: u64) -> Duration {
        *self = Self { mark, since: if mark == self.mark { self.since } else { now }, checked: now };
        now - self.since
    }
}

fn send_state(certainty: Certainty) {
    let text = serde_json::to_vec(&state::snapshot()).expect("a state is plain data");
    let (mut engine, mut pieces) = (enter(), text.chunks(Link::MIN_FRAGMENT).peekable());
    let (root, _) = engine.remaining_ranks();
    while let Some(piece) = pieces.next() {
        engine.post_active(root, HANDLER, [pieces.peek().is_none().into(), certainty as u64], piece);
    }
}

/// The states that the lowest rank has of each rank, and how many are whole.
struct Gathered {
    texts: Vec<Vec<u8>>,
    whole: usize,
}

fn gather(engine: &mut Engine, Active { peer, words: [is_last, certainty], payload }: Active<'_>) {
    let (mut gathered, size) = (GATHERED.lock(), job().size as usize);
    gathered.texts.resize(size, Vec::new());
    gathered.texts[peer.index()].extend(payload);
    gathered.whole += is_last as usize;
    if gathered.whole == engine.remaining_ranks().1 as usize {
        gathered.whole = 0;
        let texts = std::mem::take(&mut gathered.texts);
        let ranks: Vec<Rank> = texts.iter().filter_map(|text| serde_json::from_slice(text).ok()).collect();
        report(&ranks, certainty == Certainty::Proven as u64);
    }
}

fn report(ranks: &[Rank], is_proven: bool) {
    let (body, settings) = (dunlin_report::deadlock(ranks, job().size), &dunlin_params::get().runtime);
    if !is_proven {
        let time = settings.stuck_time;
        eprintln!(
            "dunlin: this job may be stuck: every rank has been blocked for {time:?}, and no message is under way."
        );
        return eprintln!("{body}  Another thread or job could still free it, so it is left running.");
    }
    let report = format!("deadlock: every rank is blocked, and no message is under way.\n{body}");
    if settings.deadlock == Deadlock::Abort {
        abort(1, &format!("{report}  To keep the job for a debugger, set DUNLIN_DEADLOCK=keep."));
    }
    let places = ranks
        .iter()
        .take(16)
        .map(|rank| format!("rank {} is process {} on {}", rank.rank, rank.pid, rank.host));
    eprintln!("dunlin: {report}  The job is kept for a debugger: {}.", places.collect::<Vec<_>>().join(", "));
}
