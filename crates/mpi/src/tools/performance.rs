//! Performance variables (MPI 5.0, section 15.3.7). Each reads what the library counts anyway, so having them
//! costs a program nothing.

use dunlin_runtime::Guard;
use parking_lot::Mutex;
use slab::Slab;

use super::{Listed, require_init};
use crate::Result;
use crate::io::{Direction, bytes_moved};

pub struct Variable {
    name: &'static str,
    pub help: &'static str,
    pub class: Class,
    pub(super) area: &'static str,
    read: fn() -> u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// How much of something is in use now.
    Level,
    /// The total size of a resource.
    Size,
    /// How often something has happened.
    Counter,
    /// The sum of a measure over all the times that something has happened.
    Aggregate,
}

impl Class {
    /// Whether a handle adds up what happens while it is started. Others always tell the present value.
    pub fn accumulates(self) -> bool {
        matches!(self, Self::Counter | Self::Aggregate)
    }
}

macro_rules! variables {
    ($($area:literal { $(#[doc = $help:literal] $name:ident: $class:ident = $read:expr;)+ })+) => {
        &[$($(Variable { name: stringify!($name), help: $help.trim_ascii(), class: Class::$class, area: $area, read: || $read },)+)+]
    };
}

impl Listed for Variable {
    fn all() -> &'static [Self] {
        const ALL: &[Variable] = variables! {
            "engine" {
                /// Receives that no message has matched.
                posted_receives: Level = engine(|engine| engine.queue_lengths().0 as u64);
                /// Messages that no receive has matched.
                unexpected_messages: Level = engine(|engine| engine.queue_lengths().1 as u64);
                /// Sends that wait for room in a transport.
                parked_sends: Level = engine(|engine| engine.dump().parked.len as u64);
                /// Requests taken from the pool.
                requests_in_use: Level = engine(|engine| engine.queue_lengths().2 as u64);
                /// The bytes of the budget that unexpected messages take.
                unexpected_bytes: Level = engine(|engine| engine.dump().unexpected_bytes as u64);
                /// The budget for unexpected messages in bytes, which grows if a job stands still for want of it.
                unexpected_budget: Size = engine(|engine| engine.dump().budget as u64);
                /// Packets that the engine has sent.
                packets_sent: Counter = engine(|engine| engine.counters().packets_sent);
                /// Packets that the engine has received.
                packets_received: Counter = engine(|engine| engine.counters().packets_received);
                /// The bytes of data in packets sent.
                bytes_sent: Aggregate = engine(|engine| engine.counters().bytes_sent);
                /// The bytes of data in packets received.
                bytes_received: Aggregate = engine(|engine| engine.counters().bytes_received);
                /// Gets and puts that moved parts of long messages without packets.
                direct_transfers: Counter = engine(|engine| engine.counters().transfers);
                /// Sends that kept their data because the receiver's budget was spent.
                held_sends: Counter = engine(|engine| engine.counters().held_sends);
                /// How often the whole job has paused to drain the network, for an overflow or a suspension.
                epochs: Counter = engine(|engine| engine.epochs().0);
            }
            "io" {
                /// The bytes that system calls have read from files, for sieving and for other ranks too.
                file_bytes_read: Aggregate = bytes_moved(Direction::Read);
                /// The bytes that system calls have written to files, for sieving and for other ranks too.
                file_bytes_written: Aggregate = bytes_moved(Direction::Write);
            }
        };
        ALL
    }

    fn name(&self) -> &'static str {
        self.name
    }
}

fn engine(read: fn(&Guard) -> u64) -> u64 {
    if dunlin_runtime::has_started() { read(&dunlin_runtime::enter()) } else { 0 }
}

/// A tool's handle to one variable. Starting, stopping or writing another handle does not affect it.
pub struct Handle {
    variable: &'static Variable,
    /// The value when it was last started, stopped or written.
    value: u64,
    /// The variable's total at that time, while the handle is started.
    since: Option<u64>,
}

impl Handle {
    pub fn new(variable: &'static Variable) -> Self {
        Self { variable, value: 0, since: None }
    }

    pub fn is_continuous(&self) -> bool {
        !self.variable.class.accumulates()
    }

    pub fn read(&mut self) -> u64 {
        if self.is_continuous() {
            return (self.variable.read)();
        }
        if let Some(since) = &mut self.since {
            let total = (self.variable.read)();
            self.value = self.value.wrapping_add(total - *since);
            *since = total;
        }
        self.value
    }

    pub fn set_started(&mut self, started: bool) -> Result<()> {
        ensure!(!self.is_continuous(), ToolPvarNoStartstop, "{} is continuous", self.variable.name);
        self.read();
        self.since = started.then(|| self.since.unwrap_or_else(self.variable.read));
        Ok(())
    }

    /// Sets the value and returns the old one in one step, so that no event goes uncounted.
    pub fn replace(&mut self, value: u64) -> Result<u64> {
        ensure!(!self.is_continuous(), ToolPvarNoWrite, "{} is read-only", self.variable.name);
        self.read();
        Ok(std::mem::replace(&mut self.value, value))
    }
}

/// A tool's handles.
pub type Session = Slab<Handle>;

static SESSIONS: Mutex<Slab<Session>> = Mutex::new(Slab::new());

pub fn create_session() -> Result<usize> {
    require_init().map(|()| SESSIONS.lock().insert(Session::new()))
}

pub fn free_session(id: usize) -> Result<()> {
    with_session(id, |_| Ok(()))?;
    SESSIONS.lock().try_remove(id);
    Ok(())
}

pub fn with_session<R>(id: usize, visit: impl FnOnce(&mut Session) -> Result<R>) -> Result<R> {
    require_init()?;
    visit(SESSIONS.lock().get_mut(id).ok_or_else(|| error!(ToolInvalidSession, "there is no such session"))?)
}

pub(super) fn forget_sessions() {
    SESSIONS.lock().clear();
}
