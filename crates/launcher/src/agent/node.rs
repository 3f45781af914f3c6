//! One host's processes: starting them, reporting how they end, and ending them.

use std::collections::HashMap;
use std::io::{ErrorKind, IsTerminal};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixDatagram, UnixListener};
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dunlin_boot::handover;
use dunlin_boot::protocol::{Order, Ticket};
use dunlin_sys::topology::Locality;
use libc::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM, SIGTSTP};
use rustix::process::{Pid, WaitStatus};

use super::clients::{Client, RankProcess};
use super::command::Template;
use super::input::Input;
use super::task::{self, Start, Task};
use crate::binding::Assignment;
use crate::plan::Plan;
use crate::signals;
use crate::tree::{Down, Failure, Source, Stream, Up};
use crate::watch::{Event, Watch, due};

/// After a failure, how long the other ranks may take to fail in their own words, as when all of them
/// find the same bad argument and only one explains.
const FAILURE_GRACE: Duration = Duration::from_millis(100);
/// How long a wrapper has to report how the program inside it ended, and a rank's background
/// processes have to finish their output.
const EXIT_GRACE: Duration = Duration::from_secs(1);

pub(super) struct Node {
    pub plan: Rc<Plan>,
    pub agent: u32,
    /// What is on its way to the root.
    pub ups: Vec<Up>,
    /// The ranks, by local index, and then the launchers of spawned jobs.
    pub slots: Vec<Slot>,
    /// The number of ranks that this host has.
    pub ranks: usize,
    /// Where they are, once they start.
    pub locality: Option<Locality>,
    pub socket_name: String,
    pub listener: UnixListener,
    pub clients: HashMap<u64, Client>,
    pub next_client: u64,
    pub shared: super::clients::Shared,
    /// Set once the job is ending.
    pub ending: bool,
    /// Whether detached jobs are to end as well, as they are on the user's signal and at the time limit.
    ends_detached: bool,
    /// The next step in ending it.
    escalation: Option<(Instant, i32)>,
    input: Input,
    idle: bool,
}

/// A task, and what has become of it.
pub(super) struct Slot {
    /// Absent once it is over, and its process group killed.
    pub task: Option<Task>,
    pub source: Source,
    /// Takes connections from the rank's processes.
    pub inherited: Option<UnixDatagram>,
    /// The latest process to start the library as this rank.
    pub process: Option<RankProcess>,
    /// Whether it launches a spawned job that has disconnected, so that neither job's failure ends the other.
    pub is_detached: bool,
    exit: Option<WaitStatus>,
    reported: bool,
    /// When to stop waiting for the rest, once some part of the task has ended.
    deadline: Option<Instant>,
}

impl Slot {
    pub(super) fn new(task: Task) -> Self {
        let source = task.source;
        let (inherited, process, exit, deadline) = (None, None, None, None);
        Self {
            task: Some(task),
            source,
            inherited,
            process,
            is_detached: false,
            exit,
            reported: false,
            deadline,
        }
    }

    pub(super) fn is_over(&self) -> bool {
        self.task.is_none()
    }

    fn signal(&self, signal: i32) {
        let Some(task) = &self.task else { return };
        // A spawned job's launcher must first stop its own ranks.
        task.signal(if signal == SIGSTOP && self.source.spawned != 0 { SIGTSTP } else { signal });
        if let Some(stray) = self.process.as_ref().and_then(RankProcess::stray) {
            signals::send(stray.as_raw_pid(), signal);
        }
    }
}

impl Node {
    pub(super) fn new(plan: Rc<Plan>, agent: u32) -> Result<Self> {
        let socket_name = handover::agent_name(plan.job.id, agent);
        let listener = handover::listen(&socket_name).context("cannot open the agent's socket")?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            ranks: plan.ranks_of(agent).count(),
            locality: None,
            plan,
            agent,
            ups: Vec::new(),
            slots: Vec::new(),
            socket_name,
            listener,
            clients: HashMap::new(),
            next_client: 0,
            shared: Default::default(),
            ending: false,
            ends_detached: false,
            escalation: None,
            input: Input::default(),
            idle: false,
        })
    }

    pub(super) fn start(&mut self) {
        let Err(error) = self.start_ranks() else { return };
        let kind = error.downcast_ref::<std::io::Error>().map(std::io::Error::kind);
        // The exit statuses that a shell gives.
        let status = match kind {
            Some(ErrorKind::NotFound) => 127,
            Some(ErrorKind::PermissionDenied) => 126,
            _ => 1,
        };
        let hint = match kind {
            Some(ErrorKind::WouldBlock) => {
                "; the limit on processes is reached: see `ulimit -u` and the cgroup's pids.max"
            }
            _ => "",
        };
        self.ups.push(Up::fatal(status, format!("{error:#}{hint}")));
        self.ending = true;
    }

    pub(super) fn watch<'a>(&'a self, watch: &mut Watch<'a>, throttled: bool) {
        for (index, slot) in self.slots.iter().enumerate() {
            let Some(task) = &slot.task else { continue };
            if !throttled {
                task.watch(watch, index);
            }
            if let Some(inherited) = &slot.inherited {
                watch.readable(inherited, Event::Inherited(index));
            }
            watch.until(slot.deadline);
        }
        for (id, client) in &self.clients {
            client.link.watch(watch, Event::Client(*id));
        }
        self.input.watch(watch);
        watch.readable(&self.listener, Event::Listener);
        watch.until(self.escalation.map(|(when, _)| when));
    }

    pub(super) fn handle(&mut self, event: Event) {
        match event {
            Event::Output(index, stream) => {
                self.slots[index].task.as_mut().map(|task| task.read(stream, &mut self.ups));
            }
            Event::Inherited(index) => self.receive_client(index),
            Event::Listener => self.accept_client(),
            Event::Client(id) => self.read_client(id),
            Event::Feed => self.ups.extend(self.input.flush()),
            _ => {}
        }
    }

    pub(super) fn obey(&mut self, down: Down) {
        match down {
            Down::Signal(signal) => self.slots.iter().for_each(|slot| slot.signal(signal)),
            Down::Release => self.release_ranks(),
            Down::Interrupt => {
                let tasks = self.slots.iter().take(self.ranks).filter_map(|slot| slot.task.as_ref());
                let debuggers = tasks.filter(|task| Some(task.source.rank) == self.plan.gdb);
                debuggers.for_each(|gdb| signals::send(gdb.pid.as_raw_pid(), libc::SIGINT));
            }
            Down::End(signal) => {
                self.ending = true;
                self.ends_detached |= signal.is_some();
                let delay = if signal.is_some() { Duration::ZERO } else { FAILURE_GRACE };
                self.escalation.get_or_insert((Instant::now() + delay, signal.unwrap_or(SIGTERM)));
                self.tick();
            }
            Down::Input { bytes, .. } => {
                self.input.push(&bytes);
                self.ups.extend(self.input.flush());
            }
            Down::Fenced { generation } => self.release_fence(generation),
            Down::Departed { generation, ranks } => self.note_departures(generation, ranks),
            Down::Died(ranks) => self.note_deaths(ranks),
            Down::Order(order) => self.relay(order),
            Down::Reply(asker, reply) => self.reply(asker.client, &reply),
            Down::Heartbeat | Down::Throttle(_) | Down::Fetched { .. } => {}
        }
    }

    pub(super) fn reaped(&mut self, pid: Pid, status: WaitStatus) {
        let is_it =
            |slot: &Slot| slot.exit.is_none() && slot.task.as_ref().is_some_and(|task| task.pid == pid);
        if let Some(index) = self.slots.iter().position(is_it) {
            // What it said and printed last comes before the news of its end.
            self.catch_up(index);
            self.drain(index);
            self.slots[index].exit = Some(status);
        }
    }

    pub(super) fn tick(&mut self) {
        if let Some((_, signal)) = self.escalation.take_if(|(when, _)| *when <= Instant::now()) {
            for slot in self.slots.iter().filter(|slot| self.ends_detached || !slot.is_detached) {
                slot.signal(signal);
                slot.signal(SIGCONT);
            }
            self.escalation = (signal != SIGKILL).then(|| (Instant::now() + self.plan.kill_grace, SIGKILL));
        }
        self.tell_departures();
        (0..self.slots.len()).for_each(|index| self.check_exit(index));
        if !self.idle && self.slots.iter().all(Slot::is_over) && (self.ending || !self.has_singleton()) {
            self.idle = true;
            self.ups.push(Up::Idle(self.agent..self.agent + 1));
        }
    }

    /// After a job that did not end well, kills whatever is left of it.
    pub(super) fn kill_remains(&mut self) {
        if self.ending || !self.idle {
            self.slots.iter().for_each(|slot| slot.signal(SIGKILL));
            task::kill_orphans(&self.socket_name);
        }
    }

    pub(super) fn drain(&mut self, index: usize) {
        if let Some(task) = &mut self.slots[index].task {
            task.drain(&mut self.ups);
        }
    }

    fn start_ranks(&mut self) -> Result<()> {
        let plan = self.plan.clone();
        let host = plan.host_of(self.agent);
        let ranks: Vec<u32> = plan.ranks_of(self.agent).collect();
        let assignment =
            plan.binding.assign(&ranks).with_context(|| format!("cannot bind ranks on {host}"))?;
        self.locality = Some(assignment.locality.clone());
        for group in ranks.chunk_by(|a, b| plan.appnum_of(*a) == plan.appnum_of(*b)) {
            let program = &plan.programs[plan.appnum_of(group[0])];
            let failed =
                |rank| format!("cannot start {} as rank {rank} on {host}", program.words[0].display());
            let template =
                Template::new(&plan, program, self.agent != 0).with_context(|| failed(group[0]))?;
            for &rank in group {
                self.start_rank(&template, rank, &assignment).with_context(|| failed(rank))?;
            }
        }
        self.ups.extend(self.input.flush());
        Ok(())
    }

    fn start_rank(&mut self, template: &Template, rank: u32, assignment: &Assignment) -> Result<()> {
        let index = self.slots.len();
        let (inherited, theirs) = UnixDatagram::pair()?;
        inherited.set_nonblocking(true)?;
        let inode = rustix::fs::fstat(&theirs)?.st_ino;
        let ticket = Ticket { rank, fd: theirs.as_raw_fd(), inode, socket_name: self.socket_name.clone() };
        let source = Source { rank, spawned: 0 };
        let (mut command, cpus) = (template.command(&self.plan.job, &ticket)?, assignment.mask(index));
        command.envs(cpus.and_then(|cpus| self.plan.binding.openmp.confine(cpus)));
        let task = Task::start(Start {
            command,
            source,
            input: self.input_of(rank)?,
            terminal: self.plan.terminal,
            cpus,
            inherited: Some(theirs.as_fd()),
        })?;
        self.slots.push(Slot { inherited: Some(inherited), ..Slot::new(task) });
        if self.plan.binding.report {
            let place = assignment.describe(index);
            let line = format!("dunlin: rank {rank} on {} is {place}\n", self.plan.host_of(self.agent));
            self.ups.push(Up::Output { source, stream: Stream::Stderr, bytes: line.into() });
        }
        Ok(())
    }

    /// A sole reader beside the launcher takes its input as it is, unless that is a terminal, which a process
    /// in another group may not read.
    fn input_of(&mut self, rank: u32) -> std::io::Result<Stdio> {
        let readers = &self.plan.readers;
        if !readers.contains(rank) {
            Ok(Stdio::null())
        } else if !readers.are_several() && self.agent == 0 && !std::io::stdin().is_terminal() {
            Ok(Stdio::inherit())
        } else {
            self.input.open(readers.are_several())
        }
    }

    /// Reports how a task ended once that is known, and drops it once its output has ended too.
    fn check_exit(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let Some(task) = &slot.task else { return };
        let process = slot.process.as_ref();
        let vanished = process.is_some_and(RankProcess::has_vanished);
        // A wrapper may put the program in the background and leave.
        let carries_on =
            !self.ending && process.is_some_and(|process| process.is_running() && process.pid != task.pid);
        let ended = slot.exit.is_some_and(|exit| !carries_on || exit.exit_status() != Some(0));
        if !ended && (!vanished || slot.reported) {
            slot.deadline = None;
            return;
        }
        slot.deadline.get_or_insert_with(|| Instant::now() + EXIT_GRACE);
        let waited = due(&mut slot.deadline);
        let finished = ended && (waited || task.is_silent());
        // The survivors must not hear of a death while some part of the rank may still write to their memory.
        let lingers = self.plan.tolerates_failures && process.is_some_and(RankProcess::is_running);
        if self.plan.tolerates_failures && (lingers || vanished && waited) {
            slot.signal(SIGKILL);
        }
        if lingers && !waited {
            return;
        }
        if (ended || waited) && !std::mem::replace(&mut slot.reported, true) {
            self.report_exit(index);
        }
        if finished {
            self.drain(index);
            self.slots[index].signal(SIGKILL);
            self.slots[index].task = None;
            [Order::Dump, Order::Stacks, Order::Profile, Order::Suspend, Order::Resume]
                .into_iter()
                .for_each(|order| self.excuse(index, order));
        }
    }

    fn report_exit(&mut self, index: usize) {
        let slot = &self.slots[index];
        let (rank, process) = (slot.source.rank, slot.process.as_ref());
        let finalized = process.is_some_and(|process| process.finalized);
        let signal = slot.exit.and_then(WaitStatus::terminating_signal);
        // A rank that leaves while it is in the library would keep the others waiting.
        let may_leave = slot.source.spawned == 0 && signal.is_none() && (finalized || process.is_none());
        let (status, what) = match (signal, slot.exit.and_then(WaitStatus::exit_status)) {
            (Some(signal), _) => (128 + signal, format!("was killed by {}", signals::describe(signal))),
            (_, Some(status @ 1..)) if self.plan.status_counts || !may_leave => {
                (status, format!("exited with status {status}"))
            }
            _ if finalized || slot.source.spawned != 0 => return,
            _ if process.is_some() => (1, "ended without calling MPI_Finalize".into()),
            _ => return self.ups.push(Up::Absent { rank }),
        };
        let host = self.plan.host_of(self.agent);
        let message = match (slot.source.spawned, signal) {
            (0, _) => format!("rank {rank} on {host} {what}"),
            (_, Some(_)) => format!("the launcher of a job that rank {rank} spawned on {host} {what}"),
            // That launcher has said why.
            (_, None) => String::new(),
        };
        // A job that this one has spawned reports its own deaths, so its launcher's status is that of an abort.
        if self.plan.tolerates_failures && !may_leave && (slot.source.spawned == 0 || signal.is_some()) {
            let ranks = Vec::from_iter((slot.source.spawned == 0 && !finalized).then_some(rank));
            ranks.iter().for_each(|_| self.count_as_started(index));
            return self.ups.push(Up::Died { ranks, status: status as u8, message });
        }
        let fatal = !finalized && !slot.is_detached && (self.plan.status_aborts || !may_leave);
        self.ups.push(Up::Failed(Failure { status: status as u8, message, fatal }));
        if may_leave && !finalized && !fatal {
            self.ups.push(Up::Absent { rank });
        }
    }
}
