//! The link to an agent on another host, and through it to those below that.
//!
//! It runs over the standard input and output of `ssh` or `srun`, so the launcher opens no port.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::link::Link;
use crate::plan::{Plan, Reach};
use crate::roles::Role;
use crate::signals;
use crate::tree::{Down, Up};
use crate::watch::{Event, Watch, due};

/// An agent's first line. Whatever comes before it is from the user's login scripts.
pub(super) const GREETING: &[u8] = b"dunlin agent ready\n";

/// How many beats make up a host's timeout.
const BEATS: u32 = 8;
/// How long `ssh` has to exit once its agent has been dismissed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Branch {
    pub agents: Range<u32>,
    /// Absent once the branch is lost.
    link: Option<Link>,
    /// The `ssh`, until it is reaped.
    carrier: Option<Pid>,
    /// Present until the agent has greeted.
    reach_by: Option<Instant>,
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
    pub(super) fn start(plan: &Plan, agents: Range<u32>, ups: &mut Vec<Up>) -> Option<Self> {
        let (mut link, carrier) = match connect(plan, agents.start) {
            Ok(connected) => connected,
            Err(error) => {
                ups.push(Up::fatal(1, format!("cannot reach {}: {error:#}", plan.host_of(agents.start))));
                ups.push(Up::Idle(agents));
                return None;
            }
        };
        link.send(&(plan, &agents));
        let (reach_by, heartbeat) =
            (Some(Instant::now() + plan.launch_timeout), Heartbeat::new(plan.host_timeout));
        Some(Self { agents, link: Some(link), carrier: Some(carrier), reach_by, heartbeat })
    }

    pub(super) fn watch<'a>(&'a self, watch: &mut Watch<'a>, index: usize) {
        if let Some(link) = &self.link {
            link.watch(watch, Event::Branch(index));
            watch.until(self.reach_by.or(self.heartbeat.next()));
        }
    }

    pub(super) fn send(&mut self, down: &Down) {
        if let Some(link) = &mut self.link {
            link.send(down);
        }
    }

    pub(super) fn hear(&mut self, plan: &Plan, ups: &mut Vec<Up>) {
        let Some(link) = &mut self.link else { return };
        if link.exchange() {
            self.heartbeat.heard();
        }
        while self.reach_by.is_some()
            && let Some(line) = link.next_line()
        {
            self.reach_by.take_if(|_| line.ends_with(GREETING));
        }
        while self.reach_by.is_none() {
            match link.next() {
                Ok(Some(Up::Heartbeat)) => {}
                Ok(Some(up)) => ups.push(up),
                Ok(None) => break,
                Err(error) => return self.lose(plan, &error.to_string(), ups),
            }
        }
        if link.is_closed() {
            let unreached = format!("{} did not start there", plan.executable.display());
            self.lose(plan, if self.reach_by.is_some() { &unreached } else { "its agent has died" }, ups);
        }
    }

    pub(super) fn tick(&mut self, plan: &Plan, stopped: bool, ups: &mut Vec<Up>) {
        let Some(link) = &mut self.link else { return };
        if self.reach_by.is_some_and(|deadline| deadline <= Instant::now()) {
            self.lose(plan, &format!("no agent started in {:?} (launch_timeout)", plan.launch_timeout), ups);
        } else if self.reach_by.is_none() && !self.heartbeat.beat(stopped, || link.send(&Down::Heartbeat)) {
            self.lose(plan, &format!("it has been silent for {:?} (host_timeout)", plan.host_timeout), ups);
        }
    }

    pub(super) fn reaped(&mut self, pid: Pid) {
        self.carrier.take_if(|carrier| *carrier == pid);
    }

    /// A job that is ending need not wait for a host that has not answered yet.
    pub(super) fn give_up_if_unreached(&mut self, ups: &mut Vec<Up>) {
        if self.reach_by.is_some() && self.link.is_some() {
            self.cut(ups);
        }
    }

    fn lose(&mut self, plan: &Plan, cause: &str, ups: &mut Vec<Up>) {
        let verb = if self.reach_by.is_some() { "cannot reach" } else { "lost" };
        let host = plan.host_of(self.agents.start);
        let ranks = dunlin_report::name_ranks(&plan.ranks_of(self.agents.start).collect::<Vec<_>>());
        ups.push(Up::fatal(1, format!("{verb} {host}, the host of {ranks}: {cause}")));
        self.cut(ups);
    }

    fn cut(&mut self, ups: &mut Vec<Up>) {
        self.link = None;
        self.signal(libc::SIGTERM);
        ups.push(Up::Idle(self.agents.clone()));
    }

    fn signal(&self, signal: i32) {
        if let Some(carrier) = self.carrier {
            signals::send(-carrier.as_raw_pid(), signal);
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
        self.unanswered <= BEATS
    }
}

/// Dismisses the agents below, which end whatever they still run, and waits for them to go.
pub(super) fn close_all(mut branches: Vec<Branch>) {
    branches.iter_mut().for_each(|branch| branch.link = None);
    let deadline = Instant::now() + EXIT_TIMEOUT;
    for branch in branches {
        while branch.carrier.is_some_and(|pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))) {
            if Instant::now() > deadline {
                branch.signal(libc::SIGKILL);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

fn connect(plan: &Plan, agent: u32) -> Result<(Link, Pid)> {
    let mut command = carrier(plan, agent)?;
    // In a group of its own it is spared the terminal's Ctrl-C, which the root passes on in good order.
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    // SAFETY: the hook makes one system call.
    unsafe {
        command.pre_exec(|| {
            signals::unblock();
            Ok(())
        })
    };
    let mut child =
        command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let (input, output) = child.stdout.take().zip(child.stdin.take()).expect("both are piped");
    Ok((Link::new(input.into(), Some(output.into()))?, Pid::from_child(&child)))
}

/// The command that starts an agent. Nothing of the job is on it: all that goes over the link.
fn carrier(plan: &Plan, agent: u32) -> Result<Command> {
    let host = &plan.sites[agent as usize].host;
    let mut command;
    match &plan.reach {
        Reach::Fork => command = Command::new(&plan.executable),
        Reach::Slurm => {
            command = Command::new("srun");
            command.args(["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", "--overlap", "--whole"]);
            command.args(["--mpi=none", "--cpu-bind=none", "--unbuffered", "--quiet", "--export=ALL"]);
            command.args(["--input=0", "--nodelist", &host.name]).arg(&plan.executable);
            // These would confine the agent, and with it all the host's ranks, to one task's share.
            command
                .env_remove("SLURM_CPUS_PER_TASK")
                .env_remove("SRUN_CPUS_PER_TASK")
                .env_remove("SLURM_TRES_PER_TASK");
            command.env_remove("SLURM_LABELIO").env("SLURM_EXTERNAL_LAUNCHER", "1");
        }
        Reach::Shell(words) => {
            command = Command::new(&words[0]);
            command.args(&words[1..]).args(host.user.iter().flat_map(|user| ["-l", user])).arg(&host.name);
            command.arg(OsString::from_vec(
                shlex::bytes::try_quote(plan.executable.as_os_str().as_bytes())?.into(),
            ));
        }
    }
    command.arg(Role::Agent.argument());
    Ok(command)
}
