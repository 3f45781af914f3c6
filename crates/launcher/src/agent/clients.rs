//! Serving the processes that connect to an agent: its ranks, and commands such as `dunlin dump`.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, bail, ensure};
use dunlin_boot::protocol::{Answer, Directive, Gone, Order, Question, Reply, Request};
use dunlin_boot::{Job, Tenancy, exit_status, handover, new_node_memory, wire};
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, getpgid};

use super::node::{Node, Slot};
use super::task::{self, Start, Task};
use crate::link::Link;
use crate::roles::Role;
use crate::signals;
use crate::spawn::ParentJob;
use crate::tree::{Asker, Source, Up};

pub(super) struct Client {
    pub link: Link,
    pid: Pid,
    /// The slot of the rank that it has claimed.
    slot: Option<usize>,
}

/// A process that has started the library as a rank.
pub(super) struct RankProcess {
    pub pid: Pid,
    pub finalized: bool,
    /// Its connection, while that is open.
    client: Option<u64>,
    /// How many were this rank before it: a script may run several programs in turn, each a job of its own.
    generation: u32,
    orders: UnixStream,
    /// The orders that it has not answered.
    owed: Vec<Order>,
    /// Whether it has yet to be told the latest departures.
    lacks_departures: bool,
    /// Whether a wrapper has moved it out of the task's process group.
    strayed: bool,
    /// Its own, since a wrapper may also have closed the task's.
    _lifeline: OwnedFd,
}

/// What a host's ranks have in common.
#[derive(Default)]
pub(super) struct Shared {
    /// By generation: the node's memory, and how many ranks have taken it.
    memories: HashMap<u32, (OwnedFd, usize)>,
    /// The places of the first generation, if its memory is another job's.
    as_guest: Option<Tenancy>,
    /// By generation, the clients that wait in a fence.
    fenced: HashMap<u32, Vec<u64>>,
    /// By generation, the ranks that have departed.
    departed: HashMap<u32, Vec<Range<u32>>>,
    /// The ranks that have died.
    failed: Vec<Range<u32>>,
    /// How many ranks have started the library.
    started: usize,
    joined: bool,
    /// The clients that wait for a parallel debugger, with their ranks, until it has let them go.
    held: Vec<(u64, u32)>,
    is_released: bool,
    /// The process without a launcher that started this agent: its connection, and whether it has finalized.
    singleton: Option<(u64, bool)>,
}

impl Shared {
    pub(super) fn accept(&mut self, tenancy: Tenancy, memory: OwnedFd) {
        self.as_guest = Some(tenancy);
        self.memories.insert(0, (memory, 0));
    }
}

impl RankProcess {
    pub(super) fn is_running(&self) -> bool {
        self.client.is_some() && !self.finalized
    }

    /// A process that has left the library has no state to show, but helps to drain the network until it exits.
    fn obeys(&self, order: Order) -> bool {
        if order.is_query() { self.is_running() } else { self.client.is_some() }
    }

    /// Whether it is in the library or has left it in good order.
    fn has_started(&self) -> bool {
        self.client.is_some() || self.finalized
    }

    pub(super) fn has_vanished(&self) -> bool {
        self.client.is_none() && !self.finalized
    }

    /// Its id, if a signal to the task's group would miss it.
    pub(super) fn stray(&self) -> Option<Pid> {
        (self.strayed && self.client.is_some()).then_some(self.pid)
    }
}

impl Node {
    pub(super) fn accept_client(&mut self) {
        match handover::accept(&self.listener) {
            Ok(Some(client)) => self.serve_new(client),
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.cannot_serve(&error),
            _ => {}
        }
    }

    pub(super) fn receive_client(&mut self, index: usize) {
        let Some(inherited) = &self.slots[index].inherited else { return };
        if let Ok((_, fds)) = wire::receive_some(inherited, &mut [0]) {
            fds.into_iter().for_each(|fd| self.serve_new(fd.into()));
        }
    }

    pub(super) fn adopt(&mut self, singleton: UnixStream) -> io::Result<()> {
        self.shared.singleton = Some((self.admit(singleton)?, false));
        Ok(())
    }

    pub(super) fn has_singleton(&self) -> bool {
        self.shared.singleton.is_some()
    }

    /// A connected job's failure ends the singleton that spawned it, as it would a rank.
    pub(super) fn dismiss_singleton(&self, status: u8) {
        if let Some((id, false)) = self.shared.singleton.filter(|_| status != 0 && self.ending) {
            signals::send(self.clients[&id].pid.as_raw_pid(), libc::SIGTERM);
        }
    }

    /// Serves all that a client has sent.
    pub(super) fn read_client(&mut self, id: u64) {
        while self.clients.get_mut(&id).is_some_and(|client| client.link.exchange()) {
            while let Some(request) =
                self.clients.get_mut(&id).and_then(|client| client.link.next().transpose())
            {
                let broken = request.is_err();
                if let Err(error) = request.map_err(Into::into).and_then(|request| self.serve(id, request)) {
                    self.reply(id, &Reply::Refused(format!("{error:#}")));
                }
                if broken {
                    return self.drop_client(id);
                }
            }
        }
        if self.clients.get(&id).is_some_and(|client| client.link.is_closed()) {
            self.drop_client(id);
        }
    }

    /// Serves all that a rank has sent, so that what is known of it is up to date.
    pub(super) fn catch_up(&mut self, index: usize) {
        if let Some(id) = self.slots[index].process.as_ref().and_then(|process| process.client) {
            self.read_client(id);
        }
    }

    pub(super) fn reply(&mut self, id: u64, reply: &Reply) {
        if let Some(client) = self.clients.get_mut(&id) {
            client.link.send(reply);
        }
    }

    pub(super) fn note_departures(&mut self, generation: u32, ranks: Vec<Range<u32>>) {
        self.shared.departed.insert(generation, ranks);
        let processes = self.slots.iter_mut().filter_map(|slot| slot.process.as_mut());
        processes.for_each(|process| process.lacks_departures |= process.generation == generation);
        self.tell_departures();
    }

    pub(super) fn note_deaths(&mut self, ranks: Vec<Range<u32>>) {
        self.shared.failed = ranks;
        let processes = self.slots.iter_mut().filter_map(|slot| slot.process.as_mut());
        processes.for_each(|process| process.lacks_departures = true);
        self.tell_departures();
    }

    /// Keeps a rank that has died from holding up an order that needs all ranks in the library.
    pub(super) fn count_as_started(&mut self, index: usize) {
        if !self.slots[index].process.as_ref().is_some_and(RankProcess::has_started) {
            self.set_started(self.shared.started + 1);
        }
    }

    /// A stopped rank's socket may be full. It is then tried again whenever the agent wakes.
    pub(super) fn tell_departures(&mut self) {
        for process in self.slots.iter_mut().filter_map(|slot| slot.process.as_mut()) {
            if process.lacks_departures && process.client.is_some() {
                let departed = self.shared.departed.get(&process.generation).cloned().unwrap_or_default();
                let notice = Directive::Gone(Gone { departed, failed: self.shared.failed.clone() });
                process.lacks_departures = wire::send(&process.orders, &notice, &[]).is_err();
            }
        }
    }

    pub(super) fn release_fence(&mut self, generation: u32) {
        self.shared
            .fenced
            .remove(&generation)
            .into_iter()
            .flatten()
            .for_each(|id| self.reply(id, &Reply::Done));
    }

    pub(super) fn relay(&mut self, order: Order) {
        for slot in self.slots.iter_mut().take(self.ranks) {
            let over = slot.is_over();
            let answer = match &mut slot.process {
                Some(process) if process.obeys(order) && !over => {
                    // One that still owes a dump is stopped: more of them would only pile up.
                    let pending = order.is_query() && process.owed.contains(&order);
                    if pending || wire::send(&process.orders, &Directive::Order(order), &[]).is_ok() {
                        process.owed.extend((!pending).then_some(order));
                        continue;
                    }
                    Answer::Silent
                }
                None if !over => Answer::NotStarted,
                _ => Answer::Finished,
            };
            self.ups.push(Up::Answer { order, rank: slot.source.rank, answer });
        }
    }

    /// Answers for a rank that has finished, if it owes an answer to `order`.
    pub(super) fn excuse(&mut self, index: usize, order: Order) {
        self.settle(index, order, Answer::Finished);
    }

    fn settle(&mut self, index: usize, order: Order, answer: Answer) {
        let slot = &mut self.slots[index];
        if let Some(process) = &mut slot.process
            && let Some(place) = process.owed.iter().position(|owed| *owed == order)
        {
            process.owed.remove(place);
            self.ups.push(Up::Answer { order, rank: slot.source.rank, answer });
        }
    }

    fn serve_new(&mut self, socket: UnixStream) {
        match self.admit(socket) {
            Ok(id) => self.read_client(id),
            Err(error) => self.cannot_serve(&error),
        }
    }

    fn cannot_serve(&mut self, error: &io::Error) {
        let host = self.plan.host_of(self.agent);
        self.ups.push(Up::fatal(1, format!("the agent on {host} cannot take a connection: {error}")));
    }

    fn admit(&mut self, socket: UnixStream) -> io::Result<u64> {
        let pid = socket_peercred(&socket)?.pid;
        self.next_client += 1;
        self.clients
            .insert(self.next_client, Client { link: Link::new(socket.into(), None)?, pid, slot: None });
        Ok(self.next_client)
    }

    fn drop_client(&mut self, id: u64) {
        if let Some(index) = self.clients.remove(&id).and_then(|client| client.slot) {
            self.update(index, |process| process.client = None);
            let Slot { process, source, .. } = &self.slots[index];
            let departed = process.iter().filter(|process| process.finalized);
            self.ups.extend(
                departed.map(|process| Up::Departed { generation: process.generation, rank: source.rank }),
            );
        } else if let Some((_, false)) = self.shared.singleton.take_if(|(singleton, _)| *singleton == id) {
            self.ups.push(Up::fatal(1, String::new()));
        }
    }

    /// Changes a process, and tells the root what follows from that.
    fn update(&mut self, index: usize, change: impl FnOnce(&mut RankProcess)) {
        let Some(process) = &mut self.slots[index].process else { return };
        let had_started = process.has_started();
        change(process);
        let has_started = process.has_started();
        let excused: Vec<_> = process.owed.iter().copied().filter(|&order| !process.obeys(order)).collect();
        excused.into_iter().for_each(|order| self.excuse(index, order));
        self.set_started(self.shared.started + usize::from(has_started) - usize::from(had_started));
    }

    fn set_started(&mut self, count: usize) {
        let was_all = std::mem::replace(&mut self.shared.started, count) == self.ranks;
        if was_all != (count == self.ranks) {
            self.ups.push(Up::Running(!was_all));
        }
    }

    fn serve(&mut self, id: u64, request: Request) -> Result<()> {
        match (request, self.clients[&id].slot) {
            (Request::Join { rank }, None) => self.greet(id, rank)?,
            (Request::Ask(Question::Detach), None) => {
                let pid = self.clients[&id].pid;
                let is_asker = |slot: &&mut Slot| slot.task.as_ref().is_some_and(|task| task.pid == pid);
                self.slots.iter_mut().filter(is_asker).for_each(|slot| slot.is_detached = true);
                self.reply(id, &Reply::Done);
            }
            (Request::Ask(question), _) => {
                self.ups.push(Up::Ask(Asker { agent: self.agent, client: id }, question))
            }
            (Request::Spawn, slot) => self.spawn(id, slot)?,
            (Request::Finalized(finalized), Some(index)) => {
                self.update(index, |process| process.finalized = finalized)
            }
            (Request::Finalized(finalized), None) => {
                self.shared
                    .singleton
                    .iter_mut()
                    .filter(|singleton| singleton.0 == id)
                    .for_each(|singleton| singleton.1 = finalized);
            }
            (Request::Publish { key, value }, Some(index)) => {
                let (rank, key) = (self.slots[index].source.rank, self.scoped(index, &key));
                self.ups.push(Up::Publish { rank, key, value });
            }
            (Request::Fence, Some(index)) => {
                let generation = self.generation(index);
                self.shared.fenced.entry(generation).or_default().push(id);
                self.ups.push(Up::Fence { generation, rank: self.slots[index].source.rank });
            }
            (Request::Lookup { rank, key }, Some(index)) => {
                ensure!(rank < self.plan.job.size, "the job has no rank {rank}");
                let (asker, key) = (Asker { agent: self.agent, client: id }, self.scoped(index, &key));
                self.ups.push(Up::Fetch { asker, rank, key });
            }
            (Request::Abort { code, message }, Some(index)) => {
                self.drain(index);
                self.ups.push(Up::fatal(exit_status(code), message));
            }
            (Request::Report(text), Some(index)) => {
                self.ups.push(Up::Report { rank: self.slots[index].source.rank, text })
            }
            (Request::Answer { order, json }, Some(index)) => self.settle(index, order, Answer::Json(json)),
            _ => bail!("only a rank may ask that, and it joins once"),
        }
        Ok(())
    }

    /// Each program that a script runs as these ranks has keys of its own.
    fn scoped(&self, index: usize, key: &str) -> String {
        format!("{}/{key}", self.generation(index))
    }

    fn generation(&self, index: usize) -> u32 {
        self.slots[index].process.as_ref().map_or(0, |process| process.generation)
    }

    /// Tells the root of a process that claims a rank, and welcomes it unless a debugger is to see it first.
    fn greet(&mut self, id: u64, rank: u32) -> Result<()> {
        let (host, pid) = (self.plan.host_of(self.agent).into(), self.clients[&id].pid.as_raw_pid());
        let executable = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default().into();
        self.ups.push(Up::Process { rank, process: crate::Process { host, executable, pid } });
        if self.plan.holds_ranks && !self.shared.is_released {
            self.shared.held.push((id, rank));
            return Ok(());
        }
        self.join(id, rank)
    }

    pub(super) fn release_ranks(&mut self) {
        self.shared.is_released = true;
        for (id, rank) in std::mem::take(&mut self.shared.held) {
            if self.clients.contains_key(&id)
                && let Err(error) = self.join(id, rank)
            {
                self.reply(id, &Reply::Refused(format!("{error:#}")));
            }
        }
    }

    fn join(&mut self, id: u64, rank: u32) -> Result<()> {
        let job = &self.plan.job;
        let index = if rank < job.size { job.nodes.local_index(rank) as usize } else { usize::MAX };
        let here = self.slots.get(index).is_some_and(|slot| slot.source == Source { rank, spawned: 0 });
        ensure!(here, "rank {rank} does not run on this host");
        self.catch_up(index);
        let slot = &self.slots[index];
        let held = slot.process.as_ref().is_some_and(|process| process.client.is_some());
        let Some(group) = slot.task.as_ref().map(|task| task.pid).filter(|_| !held) else {
            self.reply(id, &Reply::Alone);
            return Ok(());
        };
        ensure!(
            !slot.process.as_ref().is_some_and(RankProcess::has_vanished),
            "this rank's last program did not finalize"
        );
        let generation = slot.process.as_ref().map_or(0, |process| process.generation + 1);
        let job = &self.plan.job;
        let program = self.plan.appnum_of(rank);
        let appnum = self.plan.programs[program].appnum.unwrap_or(program as u32);
        let as_guest = self.shared.as_guest.filter(|_| generation == 0);
        let job = Job { id: job.id.wrapping_add(generation.into()), rank, appnum, as_guest, ..job.clone() };
        let locality = self.locality.clone().context("this host has started no rank")?;
        let welcome = Reply::Welcome { job, locality: Box::new(locality) };

        let memory = self.take_memory(generation).context("cannot make the node's memory")?;
        let (orders, their_orders) = UnixStream::pair()?;
        orders.set_nonblocking(true)?;
        let client = self.clients.get_mut(&id).context("the client has left")?;
        let pid = client.pid;
        let (their_lifeline, _lifeline) = task::open_pipe()?;
        signals::arm_lifeline(their_lifeline.as_fd(), pid.as_raw_pid())?;
        client.link.send_with(&welcome, &[memory.as_fd(), their_orders.as_fd(), their_lifeline.as_fd()])?;
        client.slot = Some(index);

        let (strayed, owed) = (getpgid(Some(pid)) != Ok(group), Vec::new());
        let lacks_departures =
            self.shared.departed.contains_key(&generation) || !self.shared.failed.is_empty();
        let process = RankProcess {
            pid,
            finalized: false,
            client: None,
            generation,
            orders,
            owed,
            lacks_departures,
            strayed,
            _lifeline,
        };
        self.slots[index].process = Some(process);
        self.update(index, |process| process.client = Some(id));
        if !std::mem::replace(&mut self.shared.joined, true) {
            self.ups.push(Up::Joined);
        }
        Ok(())
    }

    /// The agent lets go of the memory when the last rank takes it, so that it is freed with the ranks.
    fn take_memory(&mut self, generation: u32) -> io::Result<OwnedFd> {
        let memories = &mut self.shared.memories;
        let (memory, taken) =
            memories.remove(&generation).map_or_else(|| new_node_memory().map(|new| (new, 0)), Ok)?;
        if taken + 1 < self.ranks {
            memories.insert(generation, (memory.try_clone()?, taken + 1));
        }
        Ok(memory)
    }

    fn spawn(&mut self, id: u64, slot: Option<usize>) -> Result<()> {
        ensure!(!self.ending, "the job is ending");
        let (for_rank, for_launcher) = UnixStream::pair()?;
        let rank = slot.map_or(0, |index| self.slots[index].source.rank);
        let task = Task::start(Start {
            command: Role::Spawned.command()?,
            source: Source { rank, spawned: self.slots.len() as u32 + 1 },
            input: OwnedFd::from(for_launcher).into(),
            terminal: self.plan.terminal,
            cpus: None,
            inherited: None,
        });
        self.slots.push(Slot::new(task.context("cannot start a launcher")?));
        let (socket_name, spare) = (self.socket_name.clone(), self.plan.spare.clone());
        wire::send(&for_rank, &ParentJob { socket_name, spare, universe: self.plan.job.universe }, &[])?;
        let client = self.clients.get_mut(&id).context("the client has left")?;
        Ok(client.link.send_with(&Reply::Done, &[for_rank.as_fd()])?)
    }
}
