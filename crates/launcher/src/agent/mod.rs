//! An agent: it runs one host's share of the job, and relays between its parent and its branches.

mod branch;
mod clients;
mod command;
mod input;
mod node;
mod store;
mod task;

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use libc::{SIGCHLD, SIGCONT, SIGSTOP};
use rustix::process::{WaitOptions, getpid, set_child_subreaper};

use dunlin_boot::Tenancy;

use self::branch::{Branch, GREETING, Heartbeat};
use self::node::Node;
use self::store::Store;
use crate::link::Link;
use crate::plan::Plan;
use crate::remote::{self, rendezvous};
use crate::root::Root;
use crate::signals::{self, Signals};
use crate::tree::{self, Down, Up};
use crate::watch::{Event, Watch};

/// With this much output waiting to go up or be printed, no more is read.
pub(crate) const BACKLOG: usize = 4 << 20;

pub(crate) struct Agent {
    plan: Rc<Plan>,
    /// This agent's number and those of all below it.
    agents: Range<u32>,
    parent: Parent,
    branches: Vec<Branch>,
    /// At the root, the agents that a batch system has started.
    batch: rendezvous::Started,
    node: Node,
    store: Store,
    signals: Signals,
    /// Whether the parent has asked for a pause in the output.
    held_from_above: bool,
    /// Whether this agent and its branches have paused it.
    throttled: bool,
    /// Whether the job is stopped, so that a silent host need not be a dead one.
    stopped: bool,
}

enum Parent {
    Root(Box<Root>),
    Link(Link, Heartbeat),
    /// It has closed the link or fallen silent. Either way the job is over.
    Gone,
}

impl Agent {
    /// The launcher's own agent.
    pub(crate) fn at_root(plan: Plan, root: Root) -> Result<Self> {
        let agents = 0..plan.sites.len() as u32;
        Self::new(plan, agents, Parent::Root(Box::new(root)))
    }

    /// An agent whose parent is at the other end of `input` and `output`, and will send the plan.
    pub(crate) fn below(input: OwnedFd, output: OwnedFd) -> Result<Self> {
        let mut link = Link::new(input, Some(output))?;
        link.send_bytes(GREETING);
        let (plan, agents): (Plan, Range<u32>) = loop {
            let mut watch = Watch::default();
            link.watch(&mut watch, Event::Parent);
            watch.wait()?;
            link.exchange();
            match link.next()? {
                Some(start) => break start,
                None if link.is_closed() => bail!("the launcher left before it sent the job"),
                None => {}
            }
        };
        let heartbeat = Heartbeat::new(plan.host_timeout);
        Self::new(plan, agents, Parent::Link(link, heartbeat))
    }

    /// Has this host's ranks take these places in the memory of the job that spawns them.
    pub(crate) fn with_invitation(mut self, invitation: Option<(Tenancy, OwnedFd)>) -> Self {
        invitation.into_iter().for_each(|(tenancy, memory)| self.node.shared.accept(tenancy, memory));
        self
    }

    /// Makes this the agent of the process on `socket`, which has no launcher.
    pub(crate) fn serving_singleton(mut self, socket: UnixStream) -> Result<Self> {
        self.node.adopt(socket)?;
        Ok(self)
    }

    /// Runs this agent's part of the job to its end. At the root, returns the job's exit status.
    pub(crate) fn run(mut self) -> Result<u8> {
        for subtree in tree::subtrees(&self.agents, self.plan.fanout) {
            let call = self.batch.calls.remove(&subtree.start);
            self.branches.extend(Branch::start(&self.plan, subtree, call, &mut self.node.ups));
        }
        self.node.start();
        // The parent's first messages may have come with the plan.
        let mut events = vec![Event::Parent];
        loop {
            events.into_iter().for_each(|event| self.handle(event));
            self.tick();
            if self.is_over() {
                break;
            }
            events = self.watch().wait().context("cannot wait for the ranks")?;
        }
        drop(self.batch.calls);
        branch::close_all(self.branches);
        remote::await_exit(self.batch.commands);
        self.node.kill_remains();
        let status = if let Parent::Root(root) = self.parent { root.finish() } else { 0 };
        self.node.dismiss_singleton(status);
        Ok(status)
    }

    fn new(mut plan: Plan, agents: Range<u32>, parent: Parent) -> Result<Self> {
        let signals = Signals::take_over().context("cannot take over signals")?;
        // Where this is refused, only descendants that have left their rank's process group can outlive it.
        let _ = set_child_subreaper(Some(getpid()));
        LazyLock::force(&task::GIVEN_FILES);
        let batch =
            if agents.start == 0 { rendezvous::gather(&mut plan, &signals)? } else { Default::default() };
        let plan = Rc::new(plan);
        let node = Node::new(plan.clone(), agents.start)?;
        let (held_from_above, throttled, stopped) = (false, false, false);
        Ok(Self {
            plan,
            store: Store::new(agents.start),
            agents,
            parent,
            branches: Vec::new(),
            batch,
            node,
            signals,
            held_from_above,
            throttled,
            stopped,
        })
    }

    fn is_over(&self) -> bool {
        match &self.parent {
            Parent::Root(root) => root.is_over(),
            Parent::Link(..) => false,
            Parent::Gone => true,
        }
    }

    fn watch(&self) -> Watch<'_> {
        let mut watch = Watch::default();
        self.node.watch(&mut watch, self.throttled);
        for (index, branch) in self.branches.iter().enumerate() {
            branch.watch(&mut watch, index);
        }
        match &self.parent {
            Parent::Root(root) => root.watch(&mut watch),
            Parent::Link(link, heartbeat) => {
                link.watch(&mut watch, Event::Parent);
                watch.until(heartbeat.next());
            }
            Parent::Gone => {}
        }
        watch.readable(&self.signals, Event::Signals);
        watch
    }

    fn handle(&mut self, event: Event) {
        match (event, &mut self.parent) {
            (Event::Signals, _) => {
                while let Some(signal) = self.signals.next() {
                    self.handle_signal(signal);
                }
            }
            (Event::Parent, _) => self.read_parent(),
            (Event::Branch(index), _) => self.branches[index].read(&self.plan, &mut self.node.ups),
            (Event::Input | Event::Printer, Parent::Root(root)) => root.handle_event(event),
            _ => self.node.handle(event),
        }
    }

    fn handle_signal(&mut self, signal: i32) {
        if signal == SIGCHLD {
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                self.node.reaped(pid, status);
                self.batch.commands.retain(|command| *command != pid);
                self.branches.iter_mut().for_each(|branch| branch.reaped(pid));
            }
        } else if let Parent::Root(root) = &mut self.parent {
            root.handle_signal(signal);
            if signal == libc::SIGTSTP {
                self.pump();
                signals::send(getpid().as_raw_pid(), SIGSTOP);
            }
        } else if signals::ENDING.contains(&signal) {
            let (host, what) = (self.plan.host_of(self.agents.start), signals::describe(signal));
            self.node.ups.push(Up::fatal(128 + signal as u8, format!("the agent on {host} got {what}")));
        }
    }

    fn read_parent(&mut self) {
        let Parent::Link(link, heartbeat) = &mut self.parent else { return };
        if link.exchange() {
            heartbeat.heard();
        }
        let downs: Result<Vec<Down>, _> = std::iter::from_fn(|| link.next().transpose()).collect();
        if downs.is_err() || link.is_closed() {
            self.parent = Parent::Gone;
        }
        downs.into_iter().flatten().for_each(|down| self.obey(down));
    }

    fn tick(&mut self) {
        self.node.tick();
        for branch in &mut self.branches {
            branch.tick(&self.plan, self.stopped, &mut self.node.ups);
        }
        match &mut self.parent {
            Parent::Root(root) => root.tick(),
            Parent::Link(link, heartbeat) => {
                if !heartbeat.beat(self.stopped, || link.send(&Up::Heartbeat)) {
                    self.parent = Parent::Gone;
                }
            }
            Parent::Gone => {}
        }
        self.pump();
        let backlog = match &self.parent {
            Parent::Root(root) => root.backlog(),
            Parent::Link(link, _) => link.unsent(),
            Parent::Gone => 0,
        };
        if self.throttled != (self.held_from_above || backlog >= BACKLOG) {
            self.throttled = !self.throttled;
            self.branches.iter_mut().for_each(|branch| branch.send(&Down::Throttle(self.throttled)));
        }
    }

    /// Delivers what is on its way up, and at the root whatever that sends down, until nothing is left.
    fn pump(&mut self) {
        loop {
            let (nodes, mut downs) = (&self.plan.job.nodes, Vec::new());
            let ups = self.node.ups.drain(..).filter_map(|up| self.store.handle_up(nodes, up, &mut downs));
            let ups: Vec<_> = ups.collect();
            match &mut self.parent {
                Parent::Root(root) => downs.extend(root.handle(ups)),
                Parent::Link(link, _) => ups.iter().for_each(|up| link.send(up)),
                Parent::Gone => return,
            }
            if downs.is_empty() {
                return;
            }
            downs.into_iter().for_each(|down| self.obey(down));
        }
    }

    fn obey(&mut self, down: Down) {
        match down {
            Down::Heartbeat => return,
            Down::Throttle(held) => return self.held_from_above = held,
            Down::Fetched { agent, node, key, values } if agent == self.agents.start => {
                return self
                    .store
                    .handle_fetched(node, key, values)
                    .into_iter()
                    .for_each(|down| self.obey(down));
            }
            Down::Fenced { .. } => self.store.handle_fence(),
            Down::Signal(signal @ (SIGSTOP | SIGCONT)) => self.stopped = signal == SIGSTOP,
            Down::End(_) => {
                self.stopped = false;
                self.branches.iter_mut().for_each(|branch| branch.give_up_if_unreached(&mut self.node.ups));
            }
            _ => {}
        }
        let addressee = down.addressee();
        for branch in &mut self.branches {
            if addressee.is_none_or(|agent| branch.agents.contains(&agent)) {
                branch.send(&down);
            }
        }
        if addressee.is_none_or(|agent| agent == self.agents.start) {
            self.node.obey(down);
        }
    }
}
