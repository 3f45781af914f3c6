//! The helper thread. It sleeps until it is summoned, given an order, or needed by the network or a task. It polls only if the
//! program's own threads have not done so for a tick.

use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use crate::inquiries::Inquiries;
use crate::life::node;
use crate::network::Watch;
use crate::{Guard, Peer, boot, enter, job, lock, memory, orders, progress, task};

/// How long the program's threads have to answer a summons themselves.
const TICK: Duration = Duration::from_micros(300);
/// How long the helper goes on polling after the last thing that happened.
const LINGER: Duration = Duration::from_micros(300);
/// How often the helper looks whether the program has left tasks alone. A look takes the CPU for some microseconds.
const TASK_TICK: Duration = Duration::from_millis(4);

/// Any rank of the node wakes the helper with a datagram, whose contents mean nothing.
static BELL: OnceLock<UnixDatagram> = OnceLock::new();
/// Raised by the helper, and lowered by a poll of the program's that leaves nothing to do.
static UNATTENDED: AtomicBool = AtomicBool::new(false);
/// Whether the helper is taking those looks. It changes only under the engine's lock.
static WATCHES_TASKS: AtomicBool = AtomicBool::new(false);
/// Whether a task has begun since the last look.
static HAS_NEW_TASK: AtomicBool = AtomicBool::new(false);

/// Has what was sent to `peer` handled even if it computes. It costs a system call at most once a tick.
#[inline]
pub fn summon(peer: Peer) {
    if memory::local(peer).is_some_and(|local| node().control_block(local).summon()) {
        // A helper that has not started looks for a summons when it does, and a full socket wakes it anyway.
        let _ = knock(peer);
    }
}

/// Whether `peer` is a rank of this node that has left the library and then exited.
pub(crate) fn has_exited(peer: Peer) -> bool {
    memory::local(peer).is_some_and(|local| node().control_block(local).has_left()) && is_gone(peer)
}

/// Whether a rank of this node, which is known to have started, has no helper any more.
pub(crate) fn is_gone(peer: Peer) -> bool {
    knock(peer).is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

pub(crate) fn start() -> io::Result<()> {
    let bell = UnixDatagram::bind_addr(&address(Peer(job().rank))?)?;
    bell.set_nonblocking(true)?;
    let bell = BELL.get_or_init(|| bell);
    dunlin_sys::thread::spawn_unsignalled("dunlin-helper", || run(bell)).map(drop)
}

#[inline(always)]
pub(crate) fn stand_down() {
    UNATTENDED.store(false, Relaxed);
}

/// Follows the start of a task that the helper may poll. While tasks keep coming, it costs no system call.
#[inline]
pub(crate) fn watch_tasks(_engine: &Guard) {
    HAS_NEW_TASK.store(true, Relaxed);
    if !is_watching_tasks() {
        WATCHES_TASKS.store(true, Relaxed);
        // As for a summons.
        let _ = knock(Peer(job().rank));
    }
}

#[inline]
pub(crate) fn is_watching_tasks() -> bool {
    WATCHES_TASKS.load(Relaxed)
}

#[cold]
fn knock(peer: Peer) -> io::Result<usize> {
    BELL.get().ok_or(io::ErrorKind::NotConnected)?.send_to_addr(&[0], &address(peer)?)
}

fn address(peer: Peer) -> io::Result<SocketAddr> {
    let place = memory::local(peer).ok_or(io::ErrorKind::NotFound)?;
    SocketAddr::from_abstract_name(format!("dunlin-helper-{:016x}-{}", job().tenancy().memory, place.0))
}

fn run(bell: &UnixDatagram) {
    lock::enrol_helper();
    let (mut control, mut network) = (boot().control(), Watch::new());
    let (inquiries, mut next_look) = (Inquiries::open(), None);
    loop {
        while bell.recv(&mut [0]).is_ok() {}
        let is_look_due = next_look.take_if(|at| Instant::now() >= *at).is_some();
        if node().own().answer_summons() || is_look_due && has_old_tasks() {
            attend(&mut network);
        }
        if is_watching_tasks() {
            next_look.get_or_insert_with(|| Instant::now() + TASK_TICK);
        }
        let limit = next_look.map(|at| at.saturating_duration_since(Instant::now()));
        let questions = control.map(AsFd::as_fd).or(inquiries.as_ref().map(AsFd::as_fd));
        let watched: Vec<_> = [bell.as_fd()].into_iter().chain(questions).collect();
        if network.wait(&watched, limit).get(1) == Some(&true) {
            inquiries.iter().for_each(|inquiries| _ = inquiries.serve());
            // Without the launcher there are no more orders, and this process is about to be killed.
            control = control.filter(|control| orders::obey(control).is_ok());
        }
    }
}

/// Whether a task has been running for a whole tick, with no other begun. If none is left, the looks end.
fn has_old_tasks() -> bool {
    // A rank that sleeps in a wait polls its own tasks.
    if HAS_NEW_TASK.swap(false, Relaxed) || node().own().is_waiting() {
        return false;
    }
    let mut engine = enter();
    let has_some = task::any_wants_help(&mut engine);
    WATCHES_TASKS.store(has_some, Relaxed);
    has_some
}

/// Polls in the program's place, until things have gone quiet or the program is back.
fn attend(network: &mut Watch) {
    UNATTENDED.store(true, SeqCst);
    network.wait(&[], Some(TICK));
    let mut last = Instant::now();
    while UNATTENDED.load(Relaxed) {
        let mut engine = enter();
        let (mut moved, is_parked) = (progress::poll(&mut engine), engine.has_parked_work());
        drop(engine);
        if is_watching_tasks() {
            let before = progress::stirs();
            moved |= task::help() || progress::stirs() != before;
        }
        match last.elapsed() {
            _ if moved => last = Instant::now(),
            quiet if quiet < LINGER => std::thread::yield_now(),
            quiet if is_parked && quiet < Duration::from_secs(1) => _ = network.wait(&[], Some(quiet / 4)),
            _ => return,
        }
    }
}
