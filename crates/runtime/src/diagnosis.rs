//! What a rank tells the user about its program: backtraces, mistakes, and what was left undone at the end.

use std::collections::BTreeSet;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use dunlin_engine::{Context, Peer};
use dunlin_observer::Observer;
use dunlin_sys::sanitizer;
use parking_lot::Mutex;

use crate::state::{NAMER, explain};
use crate::{abort, boot, enter, progress, rank};

/// The most different mistakes that a rank reports.
const MOST_MISTAKES: usize = 100;
/// Enough to take in what has arrived, and a bound if another job goes on sending.
const LAST_POLLS: usize = 1000;

static SENDER_NAMER: OnceLock<SenderNamer> = OnceLock::new();

/// Gives the call that has sent a message, from its process and the signature in its envelope.
pub type SenderNamer = fn(Peer, u32) -> Option<String>;

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// As [`abort`], with the calling thread's backtrace.
pub fn abort_with_backtrace(code: i32, message: &str) -> ! {
    dunlin_stack::defer_termination();
    let message = &explain(message);
    let text = backtrace_text("backtrace", &dunlin_stack::of_this_thread());
    if send_to_launcher(&text) { abort(code, message) } else { abort(code, &format!("{message}\n  {text}")) }
}

/// Reports a mistake that the parameter `check` has found, once. The process goes on, but cannot exit with 0.
pub fn report_mistake(text: &str) {
    extern "C" fn fail(status: c_int, pid: *mut c_void) {
        if status == 0 && pid.addr() == std::process::id() as usize {
            // SAFETY: glibc lets a handler call `exit`, and then runs the remaining ones with the new status.
            unsafe { libc::exit(1) }
        }
    }
    static REPORTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut reported = REPORTED.lock();
    if reported.is_empty() {
        // SAFETY: the library is never unloaded, and the handler takes its argument for a number.
        unsafe { on_exit(fail, std::ptr::without_provenance_mut(std::process::id() as usize)) };
    }
    if reported.len() < MOST_MISTAKES && reported.insert(text.into()) {
        let last = if reported.len() == MOST_MISTAKES { "\n  Further mistakes are not shown." } else { "" };
        report(&format!("check: {text}{last}"));
    }
}

/// Tells of something that the parameter `check` has found and that may well be intended, once.
pub fn report_note(text: &str) {
    static NOTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut noted = NOTED.lock();
    if noted.len() < MOST_MISTAKES && noted.insert(text.into()) {
        report(&format!("note: {text}"));
    }
}

pub fn set_sender_namer(namer: SenderNamer) {
    SENDER_NAMER.get_or_init(|| namer);
}

/// Whether mistakes are to be reported. Calls may be described to the checker without that.
pub fn is_checked() -> bool {
    Observer::Check.is_on() && dunlin_params::get().runtime.check
}

pub(crate) fn start_checks() {
    dunlin_sys::valgrind::tidy_up_at_exit();
    if dunlin_params::get().runtime.check || sanitizer::checks_addresses() {
        Observer::Check.turn_on();
    }
    if sanitizer::checks_threads() {
        Observer::ThreadSanitizer.turn_on();
    }
}

pub(crate) fn watch_for_crashes() {
    dunlin_stack::watch_for_crashes(|cause, lines| {
        report(&backtrace_text(&format!("backtrace of {cause}"), lines))
    });
}

/// Says that `call` found messages that were never received, or requests that were never completed. Every rank of the
/// job has made that call.
pub(crate) fn note_leftovers(call: &str) {
    (0..LAST_POLLS).take_while(|_| progress()).count();
    let (messages, requests) = enter().leftovers();
    // A message on no known communicator may be an early one, for a session that this rank has yet to begin.
    let mut known = messages.iter().filter_map(|(message, signature)| {
        let (communicator, _) = NAMER.get()?(Context(message.context), message.source)?;
        Some((message, *signature, communicator))
    });
    let is_checked = is_checked();
    if let Some((first, signature, communicator)) = known.next() {
        let communicator = explain(&communicator);
        let (count, bytes, tag) = (counted(1 + known.count(), "message"), first.bytes, first.tag);
        let text = format!(
            "{call}: {count} never received; the first has {bytes} bytes and tag {tag}, on {communicator}"
        );
        let sender = first.peer.and_then(|peer| SENDER_NAMER.get()?(Peer(peer), signature));
        let text = sender.into_iter().fold(text, |text, sender| format!("{text}\n    sent by {sender}"));
        if is_checked { report_mistake(&text) } else { report(&text) }
    }
    // The checker names each request's line instead.
    if requests > 0 && !is_checked {
        report(&format!(
            "{call}: {} never completed; mpiexec --check tells which",
            counted(requests, "request")
        ));
    }
}

/// Our launcher prints `text` once for all the ranks that give the same. Under another, each rank prints it.
fn report(text: &str) {
    if !send_to_launcher(text) {
        let rank = rank().map(|rank| format!("rank {rank}: ")).unwrap_or_default();
        // One write keeps it in one piece. With no standard error there is nowhere to complain.
        let _ = rustix::io::write(rustix::stdio::stderr(), format!("dunlin: {rank}{text}\n").as_bytes());
    }
}

fn send_to_launcher(text: &str) -> bool {
    rank().and_then(|_| boot().control()).is_some_and(|control| control.report(text).is_ok())
}

fn backtrace_text(heading: &str, lines: &[String]) -> String {
    lines.iter().fold(format!("{heading}:"), |text, line| text + "\n    " + line)
}

fn counted(count: usize, noun: &str) -> String {
    if count == 1 { format!("1 {noun} was") } else { format!("{count} {noun}s were") }
}
