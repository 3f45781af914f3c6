//! The root of the tree: the one place that sees the whole job, and speaks to the user.

mod acquisition;
mod departures;
mod lines;
mod orders;
mod printer;
mod reports;

use std::collections::{HashMap, HashSet};
use std::io::Stdin;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use dunlin_boot::protocol::{Answer, Naming, Order, Question, Reply, Summary};
use dunlin_boot::{handover, wire};
use libc::{SIGCONT, SIGSTOP, SIGTSTP};
use rustix::buffer::spare_capacity;
use rustix::io::Errno;

use self::acquisition::Acquisition;
pub use self::acquisition::{Debugger, Process};
use self::departures::Departures;
use self::orders::Orders;
pub(crate) use self::printer::Layout;
use self::printer::Printer;
use self::reports::Reports;
use crate::answers::{Answers, Profile, Stacks};
use crate::link::CHUNK;
use crate::plan::Plan;
use crate::signals;
use crate::tree::{Down, Failure, Up};
use crate::watch::{Event, Watch, due};

/// The status of a job that ran out of time, as under Open MPI.
const TIMED_OUT: u8 = 110;
/// How often a launcher in the background looks whether it has been given the terminal.
const TERMINAL_RETRY: Duration = Duration::from_millis(250);
/// How long an interrupted launcher waits for the rest of its output to be read.
const READER_TIMEOUT: Duration = Duration::from_secs(1);
/// How long ranks have to say where they are: at the time limit, and after `SIGTERM`, whose sender may not wait long.
const STATE_AT_LIMIT: Duration = Duration::from_secs(10);
const STATE_AT_SIGNAL: Duration = Duration::from_secs(2);
/// How long the launcher of a parent job has to answer.
const PARENT_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Root {
    summary: Summary,
    began: Instant,
    downs: Vec<Down>,
    printer: Printer,
    input: Input,
    orders: Orders,
    reports: Reports,
    acquisition: Option<Acquisition>,
    /// Whether a rank runs under gdb, to which Ctrl-C then belongs.
    has_gdb: bool,
    tolerates_failures: bool,
    has_profile: bool,
    /// While the ranks are asked where they are: when to stop waiting, and the signal that then ends them.
    postponed_end: Option<(Instant, i32)>,
    names: HashMap<String, String>,
    parents: Option<Parents>,
    /// By agent, whether it still has something running.
    busy: Vec<bool>,
    /// How many agents have a rank that is outside the library.
    outside: usize,
    /// By generation, the ranks that wait in the fence.
    fenced: HashMap<u32, HashSet<u32>>,
    departures: Departures,
    /// Whether any rank has started the library.
    joined: bool,
    verbose: bool,
    /// A rank that has exited with 0 without starting it.
    absent: Option<u32>,
    /// The exit status of the first failure.
    status: Option<u8>,
    /// That of the first death that was tolerated.
    status_of_death: Option<u8>,
    ending: bool,
    interrupted: bool,
    /// After a signal, when to stop waiting for a reader that does not take the rest of the output.
    leave_by: Option<Instant>,
    leaving: bool,
    timeout: Option<(Instant, Duration)>,
    timeout_signal: i32,
}

/// The job that spawned this one.
pub(crate) struct Parents {
    /// Its agent on this host, which keeps the names of both.
    socket_name: String,
    /// The rank that asked for this job. It listens for a failure until the two have met.
    asker: Option<UnixStream>,
    /// Whether that agent has been told that this job's failure is not its own.
    is_detached: bool,
}

/// The launcher's standard input, on its way to the ranks that read it.
struct Input {
    stdin: Stdin,
    /// The agents that have a reader.
    agents: Vec<u32>,
    /// How many of them have asked for the next chunk.
    asking: usize,
    not_before: Option<Instant>,
}

impl Parents {
    pub(crate) fn new(socket_name: String, asker: UnixStream) -> Self {
        Self { socket_name, asker: Some(asker), is_detached: false }
    }

    fn detach(&mut self) {
        if !std::mem::replace(&mut self.is_detached, true) {
            // If the agent is gone, so is this job.
            let _ = handover::ask(&self.socket_name, Question::Detach, PARENT_TIMEOUT);
        }
    }
}

impl Root {
    pub(crate) fn new(plan: &Plan, layout: Layout, timeout: Option<Duration>) -> std::io::Result<Self> {
        let programs = plan
            .programs
            .iter()
            .map(|program| program.words.join(" ".as_ref()).to_string_lossy().into_owned());
        let summary = Summary {
            job: format!("{:016x}", plan.job.id),
            pid: std::process::id(),
            host: plan.host_of(0).into(),
            ranks: plan.job.size,
            hosts: plan.job.nodes.count(),
            seconds: 0,
            suspended: false,
            command: programs.collect::<Vec<_>>().join(" : "),
        };
        let (began, agents) = (Instant::now(), plan.reading_agents());
        Ok(Self {
            summary,
            began,
            downs: Vec::new(),
            printer: Printer::new(layout, plan)?,
            input: Input { stdin: std::io::stdin(), agents, asking: 0, not_before: None },
            orders: Orders::new(plan.job.size),
            reports: Reports::default(),
            acquisition: None,
            has_gdb: plan.gdb.is_some(),
            tolerates_failures: plan.tolerates_failures,
            has_profile: plan.profile,
            postponed_end: None,
            names: HashMap::new(),
            parents: None,
            busy: vec![true; plan.sites.len()],
            outside: plan.job.nodes.count() as usize,
            fenced: HashMap::new(),
            departures: Departures::default(),
            joined: false,
            verbose: plan.verbose,
            absent: None,
            status: None,
            status_of_death: None,
            ending: false,
            interrupted: false,
            leave_by: None,
            leaving: false,
            timeout: timeout.map(|limit| (began + limit, limit)),
            timeout_signal: plan.timeout_signal,
        })
    }

    pub(crate) fn spawned_by(mut self, parents: Parents) -> Self {
        self.printer.speak_for(&format!("spawned job {:.8} ({})", self.summary.job, self.summary.command));
        Self { parents: Some(parents), ..self }
    }

    pub(crate) fn debugged_by(self, debugger: Option<Debugger>) -> Self {
        Self { acquisition: debugger.map(|debugger| Acquisition::new(debugger, self.summary.ranks)), ..self }
    }

    /// Whether all is printed and nothing runs, or the user has insisted.
    pub(crate) fn is_over(&self) -> bool {
        self.leaving || !self.busy.contains(&true) && self.printer.is_done()
    }

    /// The job's exit status.
    pub(crate) fn finish(mut self) -> u8 {
        // The ranks have all finalized, so their status is news for the user and no reason to end the parents.
        if self.status.is_some() && !self.ending {
            self.parents.iter_mut().for_each(Parents::detach);
        }
        let ranks = self.summary.ranks;
        if self.verbose && ranks > 1 && !self.joined && !self.interrupted {
            eprintln!(
                "dunlin: none of the {ranks} ranks called MPI_Init on Dunlin. If this is an MPI program, it has used \
                 another MPI: `dunlin doctor PROGRAM` tells why"
            );
        }
        let has_perished = !self.departures.has_any_exited() && self.parents.is_none();
        self.status.or(self.status_of_death.filter(|_| has_perished)).unwrap_or(0)
    }

    pub(crate) fn backlog(&self) -> usize {
        self.printer.backlog()
    }

    pub(crate) fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        if self.input.asking >= self.input.agents.len().max(1) && self.input.not_before.is_none() {
            watch.readable(&self.input.stdin, Event::Input);
        }
        self.printer.watch(watch);
        watch.until(self.input.not_before);
        watch.until(self.leave_by);
        watch.until(self.reports.deadline);
        watch.until(self.postponed_end.map(|(deadline, _)| deadline));
        watch.until(self.departures.deadline());
        watch.until(self.orders.deadline());
        watch.until(self.timeout.map(|(deadline, _)| deadline));
    }

    /// Takes in what the agents have said, and returns all that is to be said to them.
    pub(crate) fn handle(&mut self, ups: Vec<Up>) -> Vec<Down> {
        ups.into_iter().for_each(|up| self.hear(up));
        self.orders.advance(self.outside == 0, &mut self.downs);
        self.orders.take_own().into_iter().for_each(|(order, answers)| self.show_state(order, answers));
        if !self.busy.contains(&true) {
            self.print_reports();
            self.printer.flush();
            if self.interrupted {
                self.leave_by.get_or_insert_with(|| Instant::now() + READER_TIMEOUT);
            }
        }
        std::mem::take(&mut self.downs)
    }

    pub(crate) fn handle_event(&mut self, event: Event) {
        if let Event::Input = event {
            return self.read_input();
        }
        match self.printer.take_error() {
            // As any writer into a closed pipe: quietly.
            Some((_, error)) if error.kind() == std::io::ErrorKind::BrokenPipe => {
                self.end(128 + libc::SIGPIPE as u8, "", Some(libc::SIGTERM));
            }
            Some((target, error)) => self.end(1, &format!("cannot write to {target}: {error}"), None),
            None => {}
        }
    }

    pub(crate) fn handle_signal(&mut self, signal: i32) {
        if signal == libc::SIGINT && self.has_gdb && !self.ending {
            self.downs.push(Down::Interrupt);
        } else if signals::ENDING.contains(&signal) {
            self.leaving |= std::mem::replace(&mut self.interrupted, true);
            let message = format!("ending the job on {}", signals::describe(signal));
            if signal == libc::SIGTERM && self.parents.is_none() {
                return self.end_with_state(128 + signal as u8, &message, signal, STATE_AT_SIGNAL);
            }
            self.end(128 + signal as u8, if self.parents.is_none() { &message } else { "" }, Some(signal));
        } else if signals::FORWARDED.contains(&signal) || signal == SIGCONT && !self.orders.is_suspended() {
            self.downs.push(Down::Signal(signal));
        } else if signal == SIGTSTP {
            self.downs.push(Down::Signal(SIGSTOP));
        }
    }

    pub(crate) fn tick(&mut self) {
        due(&mut self.input.not_before);
        self.leaving |= due(&mut self.leave_by);
        self.printer.tick();
        // The backtraces of a job that has failed wait for its end, so that those of all ranks are folded.
        if due(&mut self.reports.deadline) && !self.ending {
            self.print_reports();
        }
        if let Some((_, signal)) = self.postponed_end.take_if(|(deadline, _)| *deadline <= Instant::now()) {
            self.downs.push(Down::End(Some(signal)));
        }
        self.departures.tick(&mut self.downs);
        if let Some((_, limit)) = self.timeout.take_if(|(deadline, _)| *deadline <= Instant::now())
            && self.busy.contains(&true)
        {
            let message = format!("the job has reached its time limit of {limit:?}");
            self.end_with_state(TIMED_OUT, &message, self.timeout_signal, STATE_AT_LIMIT);
        }
    }

    fn hear(&mut self, up: Up) {
        match up {
            // The root's own agent has dealt with these.
            Up::Heartbeat | Up::Publish { .. } | Up::Fetch { .. } => {}
            Up::Departed { generation, rank } => {
                self.departures.record(generation, rank, self.summary.ranks);
                self.review_fence(generation);
            }
            Up::Output { source, stream, bytes } => self.printer.print(source, stream, bytes),
            Up::InputWanted => self.input.asking += 1,
            Up::Joined => {
                self.joined = true;
                // A death is printed before the survivors hear of it, and they must not wait for a thread to start.
                if self.tolerates_failures {
                    self.printer.prepare();
                }
            }
            Up::Process { rank, process } => {
                if let Some(acquisition) = &mut self.acquisition {
                    acquisition.record(rank, process, &mut self.downs);
                }
            }
            Up::Absent { rank } => {
                self.absent.get_or_insert(rank);
                self.acquisition.iter_mut().for_each(|acquisition| acquisition.release(&mut self.downs));
            }
            Up::Running(running) => {
                self.outside = self.outside.saturating_add_signed(if running { -1 } else { 1 })
            }
            Up::Fence { generation, rank } => {
                self.fenced.entry(generation).or_default().insert(rank);
                self.review_fence(generation);
            }
            Up::Answer { order, rank, answer } => self.orders.record(order, rank, answer),
            Up::Ask(asker, Question::Order(order)) => self.orders.enqueue(Some(asker), order),
            Up::Report { rank, text } => self.reports.add(rank, text),
            Up::Ask(asker, Question::Name(request)) => {
                let reply = self.name(request);
                self.downs.push(Down::Reply(asker, reply));
            }
            Up::Ask(asker, Question::Detach) => {
                self.parents.iter_mut().for_each(Parents::detach);
                self.downs.push(Down::Reply(asker, Reply::Done));
            }
            Up::Ask(asker, Question::Describe) => {
                let (seconds, suspended) = (self.began.elapsed().as_secs(), self.orders.is_suspended());
                self.downs.push(Down::Reply(
                    asker,
                    Reply::Summary(Summary { seconds, suspended, ..self.summary.clone() }),
                ));
            }
            Up::Failed(Failure { status, message, fatal: true }) => self.end(status, &message, None),
            Up::Failed(Failure { status, message, fatal: false }) => {
                if self.status.is_none() {
                    self.status = Some(status);
                    self.printer.say(&message);
                }
            }
            Up::Died { ranks, status, message } => self.handle_deaths(&ranks, status, &message),
            Up::Idle(agents) => self
                .busy
                .iter_mut()
                .take(agents.end as usize)
                .skip(agents.start as usize)
                .for_each(|busy| *busy = false),
        }
        if let Some(rank) = self.absent.take_if(|_| self.joined) {
            self.end(
                1,
                &format!("rank {rank} exited without calling MPI_Init, and others have called it"),
                None,
            );
        }
    }

    fn handle_deaths(&mut self, ranks: &[u32], status: u8, message: &str) {
        if self.ending {
            return;
        } else if self.tell_parents(message) {
            // They have yet to meet this job, and their call fails as a whole.
            (self.ending, self.status) = (true, Some(0));
            return self.downs.push(Down::End(None));
        }
        self.departures.record_deaths(ranks, &mut self.downs);
        self.orders.excuse(ranks);
        self.status_of_death.get_or_insert(status);
        let whose = if self.parents.is_some() { "in a spawned job, " } else { "" };
        self.printer.say(&format!("{whose}{message}; the others go on"));
        self.fenced.values_mut().for_each(|waiting| waiting.retain(|rank| !ranks.contains(rank)));
        self.fenced.keys().copied().collect::<Vec<_>>().into_iter().for_each(|it| self.review_fence(it));
    }

    /// Releases the ranks in a fence once all others have departed.
    fn review_fence(&mut self, generation: u32) {
        let present = self.summary.ranks - self.departures.count(generation);
        if self.fenced.get(&generation).is_some_and(|waiting| waiting.len() == present as usize) {
            self.fenced.remove(&generation);
            self.downs.push(Down::Fenced { generation });
        }
    }

    /// Ends the job, unless it is ending already. Later failures follow from the first, and are not reported.
    fn end(&mut self, status: u8, message: &str, signal: Option<i32>) {
        if std::mem::replace(&mut self.ending, true) {
            // Detached jobs outlive a failure, but not a signal or the time limit.
            return self.downs.extend(signal.map(|signal| Down::End(Some(signal))));
        }
        if self.tell_parents(message) {
            self.status = Some(0);
        } else {
            self.status.get_or_insert(status);
            self.printer.say(message);
        }
        self.downs.push(Down::End(signal));
    }

    /// As [`end`](Self::end), but the ranks first have some time to say where they are.
    fn end_with_state(&mut self, status: u8, message: &str, signal: i32, patience: Duration) {
        if self.ending || !self.joined || self.parents.is_some() || self.orders.is_suspended() {
            return self.end(status, message, Some(signal));
        }
        self.ending = true;
        self.status.get_or_insert(status);
        self.printer.say(message);
        self.postponed_end = Some((Instant::now() + patience, signal));
        let orders =
            self.has_profile.then_some(Order::Profile).into_iter().chain([Order::Dump, Order::Stacks]);
        orders.for_each(|order| self.orders.enqueue(None, order));
    }

    fn show_state(&mut self, order: Order, answers: Vec<Answer>) {
        let (heading, text) = match order {
            Order::Profile => {
                ("the profile so far", Answers::<Profile>::parse(answers).map(|all| all.publish()))
            }
            Order::Dump => (
                "the ranks' calls",
                Answers::<dunlin_report::Rank>::parse(answers).map(|all| all.into_text()),
            ),
            _ => {
                self.downs.extend(self.postponed_end.take().map(|(_, signal)| Down::End(Some(signal))));
                ("the ranks' stacks", Answers::<Stacks>::parse(answers).map(|all| all.into_text()))
            }
        };
        let text = text.unwrap_or_else(|error| format!("{error:#}"));
        if !text.is_empty() {
            self.printer.say(&text.lines().fold(format!("{heading}:"), |all, line| all + "\n  " + line));
        }
    }

    fn print_reports(&mut self) {
        self.reports.take().iter().for_each(|message| self.printer.say(message));
    }

    /// Returns whether a parent was still waiting to hear.
    fn tell_parents(&mut self, failure: &str) -> bool {
        let asker = self.parents.as_mut().and_then(|parents| parents.asker.take());
        asker.is_some_and(|asker| wire::send(&asker, &Reply::Refused(failure.into()), &[]).is_ok())
    }

    fn name(&mut self, request: Naming) -> Reply {
        if let Some(parents) = &self.parents {
            let reply = handover::ask(&parents.socket_name, Question::Name(request), PARENT_TIMEOUT);
            return reply
                .unwrap_or_else(|error| Reply::Refused(format!("cannot reach the parent job: {error}")));
        }
        Reply::Port(match request {
            Naming::Publish { service, .. } if self.names.contains_key(&service) => None,
            Naming::Publish { service, port } => Some(self.names.entry(service).or_insert(port).clone()),
            Naming::Unpublish { service } => self.names.remove(&service),
            Naming::Lookup { service } => self.names.get(&service).cloned(),
        })
    }

    fn read_input(&mut self) {
        let mut bytes = Vec::with_capacity(CHUNK);
        match rustix::io::read(&self.input.stdin, spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            Err(Errno::IO) => self.input.not_before = Some(Instant::now() + TERMINAL_RETRY),
            Ok(_) | Err(_) => {
                self.input.asking = 0;
                self.downs.extend(
                    self.input.agents.iter().map(|&agent| Down::Input { agent, bytes: bytes.clone() }),
                );
            }
        }
    }
}
