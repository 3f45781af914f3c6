//! Ports, and the handshake by which two leaders meet at one.
//!
//! ```text
//! client                         server
//!   Request(port, context)  ->   queued until MPI_Comm_accept
//!                           <-   Answer(yes), or no if the port is closed
//!   Confirm(yes)            ->   or no at any time, once the client has timed out
//! ```
//!
//! Until both have said yes the two are not connected, so either may give up or die without harm to the other. The
//! steps are active messages, which leave nothing to match or to complete when that happens.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use dunlin_engine::{Active, Context, Peer};
use dunlin_runtime::{self as runtime, Blocked, network};
use parking_lot::Mutex;

use super::{contact, peer_of};
use crate::comm::Link;
use crate::{Error, Result, contexts};

/// The number of the active messages' handler.
const HANDLER: u8 = 7;

/// It is locked under the engine's lock, and never the other way round.
static STATE: Mutex<State> = Mutex::new(State { ports: BTreeMap::new(), awaited: BTreeMap::new() });

struct State {
    /// The open ports by number, each with the clients that wait at it.
    ports: BTreeMap<u64, VecDeque<(Peer, Context)>>,
    /// The answers and confirmations that threads wait for, and whether each said yes once it has come.
    awaited: BTreeMap<(Context, Step), Option<bool>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    Request,
    Answer,
    Confirm,
}

impl State {
    /// Takes a client off a port's queue. From then on its confirmation is awaited, so that none is missed.
    fn next_client(&mut self, number: u64) -> Result<Option<(Peer, Context)>> {
        let client = self.ports.get_mut(&number).ok_or_else(|| not_open(number))?.pop_front();
        self.awaited.extend(client.map(|(_, context)| ((context, Step::Confirm), None)));
        Ok(client)
    }
}

fn listen() {
    // SAFETY: the handler does not poll.
    unsafe { runtime::enter().set_handler(HANDLER, handle_step) };
}

/// A port's name is its process's contact and a number.
pub fn open_port() -> Result<String> {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    let (contact, number) = (contact()?, OPENED.fetch_add(1, Relaxed));
    listen();
    STATE.lock().ports.insert(number, VecDeque::new());
    Ok(format!("{contact};{number}"))
}

/// Clients that still wait are refused.
pub fn close_port(name: &str) -> Result<()> {
    let number = own_port(name)?;
    let waiting = STATE.lock().ports.remove(&number).ok_or_else(|| not_open(number))?;
    waiting.into_iter().for_each(|(peer, context)| send(peer, context, Step::Answer, false.into()));
    Ok(())
}

/// The client's side. Without a `timeout` it waits for as long as the port is open.
pub(super) fn connect(call: &'static str, name: &str, timeout: Option<Duration>) -> Result<Link> {
    let (peer, number) = parse(name)?;
    listen();
    let (context, began) = (contexts::fresh(), Instant::now());
    let gone = || error!(Port, "the process that opened the port has ended, or cannot be reached");
    let give_up = || match timeout {
        _ if network::is_lost(peer) => Some(gone()),
        Some(limit) if began.elapsed() >= limit => Some(error!(
            Port,
            "nobody accepted within {limit:?}: the info key timeout or DUNLIN_CONNECT_TIMEOUT allows longer"
        )),
        _ => None,
    };
    let answer = exchange(call, peer, context, (Step::Request, number), Step::Answer, give_up);
    let outcome = answer.and_then(|yes| if yes { Ok(()) } else { Err(not_open(number)) });
    let outcome = outcome.and_then(|()| if network::connect(peer) { Ok(()) } else { Err(gone()) });
    send(peer, context, Step::Confirm, outcome.is_ok().into());
    outcome.map(|()| Link::direct(call, peer, context))
}

/// The server's side. It passes over clients that have given up, and ends early if `failure` gives an error.
pub(super) fn accept(
    call: &'static str,
    name: &str,
    mut failure: impl FnMut() -> Option<Error>,
) -> Result<Link> {
    let number = own_port(name)?;
    let _outside = runtime::expect_outside();
    loop {
        let next = || {
            let client = STATE.lock().next_client(number).transpose();
            client.or_else(|| failure().map(Err))
        };
        let (peer, context) = runtime::wait(|| Blocked::new(call, "for another job"), next)?;
        let is_lost = || network::is_lost(peer).then_some(());
        let confirmed = exchange(call, peer, context, (Step::Answer, true.into()), Step::Confirm, is_lost);
        if confirmed == Ok(true) && network::connect(peer) {
            return Ok(Link::direct(call, peer, context));
        }
    }
}

/// Sends one step, and waits for the `reply` unless `give_up` gives a reason not to.
fn exchange<E>(
    call: &'static str,
    peer: Peer,
    context: Context,
    (step, word): (Step, u64),
    reply: Step,
    give_up: impl Fn() -> Option<E>,
) -> Result<bool, E> {
    let _outside = runtime::expect_outside();
    STATE.lock().awaited.entry((context, reply)).or_default();
    send(peer, context, step, word);
    let ready = || {
        let said = STATE.lock().awaited[&(context, reply)];
        said.map(Ok).or_else(|| give_up().map(Err))
    };
    let outcome = runtime::wait(|| Blocked::new(call, "for another job"), ready);
    STATE.lock().awaited.remove(&(context, reply));
    outcome
}

fn send(peer: Peer, context: Context, step: Step, word: u64) {
    runtime::enter().post_active(peer, HANDLER, [context.0, word], &[step as u8]);
    runtime::summon(peer);
}

fn handle_step(engine: &mut runtime::Engine, Active { peer, words: [context, word], payload }: Active<'_>) {
    let (state, context) = (&mut *STATE.lock(), Context(context));
    let step = [Step::Request, Step::Answer, Step::Confirm].into_iter().find(|step| payload == [*step as u8]);
    match step {
        Some(Step::Request) => match state.ports.get_mut(&word) {
            Some(waiting) => waiting.push_back((peer, context)),
            None => engine.post_active(peer, HANDLER, [context.0, false.into()], &[Step::Answer as u8]),
        },
        Some(step) if let Some(said) = state.awaited.get_mut(&(context, step)) => *said = Some(word != 0),
        // The client has timed out while it was queued.
        Some(Step::Confirm) => {
            state.ports.values_mut().for_each(|waiting| waiting.retain(|client| *client != (peer, context)));
        }
        _ => {}
    }
}

/// White space around a name is ignored, since names are passed through files and terminals.
fn parse(name: &str) -> Result<(Peer, u64)> {
    let parts =
        name.trim().split_once(';').and_then(|(contact, number)| Some((contact, number.parse().ok()?)));
    let (contact, number) = parts.ok_or_else(|| error!(Port, "{name:?} is not the name of a port"))?;
    Ok((peer_of(contact.as_bytes())?, number))
}

fn own_port(name: &str) -> Result<u64> {
    let (peer, number) = parse(name)?;
    ensure!(peer == crate::me(), Port, "the port was opened by another process");
    Ok(number)
}

/// The rest of a port's name lets its holder in, so messages leave it out.
fn not_open(number: u64) -> Error {
    error!(Port, "port number {number} is not open")
}
