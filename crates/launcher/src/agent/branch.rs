//! The link to an agent on another host, and through it to those below that.

use std::net::TcpStream;
use std::ops::Range;
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::process::Pid;

use crate::link::Link;
use crate::plan::Plan;
use crate::roles::Role;
use crate::tree::{Down, Up};
use crate::watch::{Event, Watch, due};
use crate::{remote, signals};

/// An agent's first line. Whatever comes before it is from the user's login scripts.
pub(super) const GREETING: &[u8] = b"dunlin agent ready\n";

/// How many beats make up a host's timeout.
const BEATS: u32 = 8;

pub(super) struct Branch {
    pub agents: Range<u32>,
    /// The link to its first agent, until that is lost.
    link: Option<Link>,
    /// The `ssh` that carries the link, if one does, until it is reaped.
    shell: Option<Pid>,
    /// The deadline for the agent's greeting, until that has come.
    greet_by: Option<Instant>,
    heartbeat: Heartbeat,
}

/// Finds out that a link has been cut, which no kernel reports.
///
/// It counts beats and not seconds, so that it does not blame the other side for its own time asleep.
pub(super) struct Heartbeat {
    interval: Duration,
    next: Option<Instant>,
    unanswered: u32,
}

impl Branch {
    /// `call` is the connection to the first of `agents`, if that has called this one.
    pub(super) fn start(
        plan: &Plan,
        agents: Range<u32>,
        call: Option<TcpStream>,
        ups: &mut Vec<Up>,
    ) -> Option<Self> {
        let (mut link, shell) = match connect(plan, agents.start, call) {
            Ok(connected) => connected,
            Err(error) => {
                ups.push(Up::fatal(1, format!("cannot reach {}: {error:#}", plan.host_of(agents.start))));
                ups.push(Up::Idle(agents));
                return None;
            }
        };
        link.send(&(plan, &agents));
        let (greet_by, heartbeat) =
            (Some(Instant::now() + plan.launch_timeout), Heartbeat::new(plan.host_timeout));
        Some(Self { agents, link: Some(link), shell, greet_by, heartbeat })
    }

    pub(super) fn watch<'a>(&'a self, watch: &mut Watch<'a>, index: usize) {
        if let Some(link) = &self.link {
            link.watch(watch, Event::Branch(index));
            watch.until(self.greet_by.or(self.heartbeat.next()));
        }
    }

    pub(super) fn send(&mut self, down: &Down) {
        if let Some(link) = &mut self.link {
            link.send(down);
        }
    }

    pub(super) fn read(&mut self, plan: &Plan, ups: &mut Vec<Up>) {
        let Some(link) = &mut self.link else { return };
        if link.exchange() {
            self.heartbeat.heard();
        }
        while self.greet_by.is_some()
            && let Some(line) = link.next_line()
        {
            self.greet_by.take_if(|_| line.ends_with(GREETING));
        }
        while self.greet_by.is_none() {
            match link.next() {
                Ok(Some(Up::Heartbeat)) => {}
                Ok(Some(up)) => ups.push(up),
                Ok(None) => break,
                Err(error) => return self.lose(plan, &error.to_string(), ups),
            }
        }
        if link.is_closed() {
            let unreached = format!("{} did not start there", plan.executable.display());
            self.lose(plan, if self.greet_by.is_some() { &unreached } else { "its agent has died" }, ups);
        }
    }

    pub(super) fn tick(&mut self, plan: &Plan, stopped: bool, ups: &mut Vec<Up>) {
        let Some(link) = &mut self.link else { return };
        if self.greet_by.is_some_and(|deadline| deadline <= Instant::now()) {
            self.lose(plan, &format!("no agent started in {:?} (launch_timeout)", plan.launch_timeout), ups);
        } else if self.greet_by.is_none() && !self.heartbeat.beat(stopped, || link.send(&Down::Heartbeat)) {
            self.lose(
                plan,
                &format!("it has been silent for {:?}, twice host_timeout", 2 * plan.host_timeout),
                ups,
            );
        }
    }

    pub(super) fn reaped(&mut self, pid: Pid) {
        self.shell.take_if(|shell| *shell == pid);
    }

    /// A job that is ending need not wait for a host that has not answered yet.
    pub(super) fn give_up_if_unreached(&mut self, ups: &mut Vec<Up>) {
        if self.greet_by.is_some() && self.link.is_some() {
            self.cut(ups);
        }
    }

    fn lose(&mut self, plan: &Plan, cause: &str, ups: &mut Vec<Up>) {
        let verb = if self.greet_by.is_some() { "cannot reach" } else { "lost" };
        let host = plan.host_of(self.agents.start);
        let ranks: Vec<_> = plan.ranks_of(self.agents.start).collect();
        let message = format!("{verb} {host}, the host of {}: {cause}", dunlin_report::name_ranks(&ranks));
        let is_tolerated = plan.tolerates_failures && self.greet_by.is_none();
        ups.push(if is_tolerated { Up::Died { ranks, status: 1, message } } else { Up::fatal(1, message) });
        self.cut(ups);
    }

    fn cut(&mut self, ups: &mut Vec<Up>) {
        self.link = None;
        self.signal(libc::SIGTERM);
        ups.push(Up::Idle(self.agents.clone()));
    }

    fn signal(&self, signal: i32) {
        if let Some(shell) = self.shell {
            signals::send(-shell.as_raw_pid(), signal);
        }
    }
}

impl Heartbeat {
    pub(super) fn new(timeout: Duration) -> Self {
        let interval = timeout / BEATS;
        Self { interval, next: (!timeout.is_zero()).then(|| Instant::now() + interval), unanswered: 0 }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.next
    }

    pub(super) fn heard(&mut self) {
        self.unanswered = 0;
    }

    /// Sends a beat if one is due. Returns whether the other side still counts as alive.
    pub(super) fn beat(&mut self, excused: bool, send: impl FnOnce()) -> bool {
        if due(&mut self.next) {
            self.next = Some(Instant::now() + self.interval);
            self.unanswered = if excused { 0 } else { self.unanswered + 1 };
            send();
        }
        // TCP doubles the time between its attempts, so after an outage it may stay silent for as long again.
        self.unanswered <= 2 * BEATS
    }
}

/// Dismisses the agents below, which end whatever they still run, and waits for them to go.
pub(super) fn close_all(mut branches: Vec<Branch>) {
    branches.iter_mut().for_each(|branch| branch.link = None);
    remote::await_exit(branches.iter().filter_map(|branch| branch.shell));
}

/// Nothing of the job is on an agent's command line: all that goes over the link.
fn connect(plan: &Plan, agent: u32, call: Option<TcpStream>) -> Result<(Link, Option<Pid>)> {
    if let Some(directory) = &plan.directory {
        let stream = call.map_or_else(|| directory.call(agent), Ok)?;
        return Ok((Link::new(stream.into(), None)?, None));
    }
    let mut command = plan.method.command(&plan.executable, &plan.sites, agent)?;
    let mut child =
        remote::start(command.arg(Role::Agent.argument()).stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let (input, output) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
    Ok((Link::new(input.into(), Some(output.into()))?, Some(Pid::from_child(&child))))
}
