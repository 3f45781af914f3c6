//! Running a command with a time limit.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::{TempDir, scratch};

const DEFAULT_LIMIT: Duration = Duration::from_secs(120);
/// How long a launcher has to end its ranks before it is killed.
const GRACE: Duration = Duration::from_secs(3);

/// A command to run. It sees none of the caller's own Dunlin settings.
#[must_use]
pub struct Job {
    command: Command,
    input: Vec<u8>,
    limit: Duration,
}

/// A job that has started. Dropping it ends it.
pub struct Running {
    child: Child,
    command: String,
    streams: TempDir,
    deadline: Instant,
}

/// How a job ended, and what it printed.
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub(crate) command: String,
}

impl Job {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os() {
            if ["DUNLIN_", "OMPI_MCA_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        // Cargo points this at its own folders, which would hide a wrong run path.
        command.env_remove("LD_LIBRARY_PATH");
        Self { command, input: Vec::new(), limit: DEFAULT_LIMIT }
    }

    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn env_remove(mut self, name: &str) -> Self {
        self.command.env_remove(name);
        self
    }

    /// Gives the Dunlin parameter `name`, such as `eager_limit`, a value.
    pub fn set(self, name: &str, value: impl Display) -> Self {
        self.env(&format!("DUNLIN_{}", name.to_uppercase()), value.to_string())
    }

    pub fn dir(mut self, folder: impl AsRef<Path>) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { input: input.into(), ..self }
    }

    /// The test fails if the job takes longer than this.
    pub fn limit(self, seconds: u64) -> Self {
        Self { limit: Duration::from_secs(seconds), ..self }
    }

    /// The same job as the arguments of `wrapper`, such as `["taskset", "1"]`.
    pub fn under(self, wrapper: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        let mut words = wrapper.into_iter();
        let mut command = Command::new(words.next().expect("a wrapper has a name"));
        command.args(words).arg(self.command.get_program()).args(self.command.get_args());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        Self { command, ..self }
    }

    /// A shell command that runs the job within its time limit, on a machine with a library path of its own.
    pub(crate) fn to_shell(&self) -> String {
        let quote = |word: &OsStr| format!("'{}'", word.display().to_string().replace('\'', r"'\''"));
        let mut words = Vec::new();
        if let Some(folder) = self.command.get_current_dir() {
            words.push(format!("cd {} &&", quote(folder.as_os_str())));
        }
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => words.push(format!("export {}={} &&", name.display(), quote(value))),
                None if name == "LD_LIBRARY_PATH" => {}
                None => words.push(format!("unset {} &&", name.display())),
            }
        }
        words.push(format!("exec /usr/bin/timeout -k {} {}", GRACE.as_secs(), self.seconds()));
        words.extend([self.command.get_program()].into_iter().chain(self.command.get_args()).map(quote));
        words.join(" ")
    }

    pub(crate) fn input(&self) -> &[u8] {
        &self.input
    }

    pub(crate) fn seconds(&self) -> u64 {
        self.limit.as_secs()
    }

    /// Runs the job, which must succeed.
    #[track_caller]
    pub fn run(self) -> Outcome {
        let outcome = self.outcome();
        assert!(outcome.status.success(), "{outcome}");
        outcome
    }

    /// Runs the job, however it ends.
    #[track_caller]
    pub fn outcome(self) -> Outcome {
        self.spawn().wait()
    }

    #[track_caller]
    pub fn spawn(mut self) -> Running {
        let streams = scratch();
        let path = |name| streams.path().join(name);
        fs::write(path("stdin"), &self.input).unwrap();
        let log = |name| File::options().create(true).append(true).open(path(name)).unwrap();
        self.command.stdin(File::open(path("stdin")).unwrap()).stdout(log("stdout")).stderr(log("stderr"));
        let command = format!("{:?}", self.command);
        let child = self.command.process_group(0).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        Running { child, command, streams, deadline: Instant::now() + self.limit }
    }
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends a signal to the job's first process alone.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("the job is there");
    }

    /// What the job has printed so far.
    pub fn stdout(&self) -> String {
        self.read("stdout")
    }

    pub fn stderr(&self) -> String {
        self.read("stderr")
    }

    /// Waits until `text` has appeared `times` times in the job's output and errors together.
    #[track_caller]
    pub fn wait_for(&mut self, text: &str, times: usize) {
        let seen = |job: &Self| (job.stdout() + &job.stderr()).matches(text).count() >= times;
        self.watch(self.deadline, seen);
        assert!(seen(self), "{text:?} did not appear {times} times: {}", self.end());
    }

    #[track_caller]
    pub fn wait(mut self) -> Outcome {
        assert!(self.watch(self.deadline, |_| false), "over its time limit: {}", self.end());
        self.end()
    }

    /// Waits for the job's end, the deadline or `enough`. Returns whether the job has ended.
    fn watch(&mut self, deadline: Instant, enough: impl Fn(&Self) -> bool) -> bool {
        while self.child.try_wait().unwrap().is_none() {
            if Instant::now() > deadline || enough(self) {
                return false;
            }
            std::thread::sleep(Duration::from_millis(4));
        }
        true
    }

    fn end(&mut self) -> Outcome {
        let status = self.stop();
        Outcome { status, stdout: self.stdout(), stderr: self.stderr(), command: self.command.clone() }
    }

    fn stop(&mut self) -> ExitStatus {
        for signal in [Signal::TERM, Signal::KILL] {
            if self.child.try_wait().unwrap().is_none() {
                // The group may be ending of itself just now.
                let _ = kill_process_group(Pid::from_child(&self.child), signal);
                self.watch(Instant::now() + GRACE, |_| false);
            }
        }
        self.child.wait().unwrap()
    }

    fn read(&self, stream: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.streams.path().join(stream)).unwrap()).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Outcome {
    /// The exit status as a shell reports it: 128 and the signal's number, if one ended the job.
    pub fn code(&self) -> i32 {
        self.status.code().unwrap_or_else(|| 128 + self.status.signal().unwrap())
    }

    /// The lines of the output in sorted order, since ranks print in any.
    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn assert_prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "expected {text:?} on stdout: {self}");
        self
    }

    #[track_caller]
    pub fn assert_failed_with(&self, text: &str) -> &Self {
        assert!(
            !self.status.success() && self.stderr.contains(text),
            "expected a failure with {text:?}: {self}"
        );
        self
    }

    #[track_caller]
    pub fn assert_no_stderr(&self) -> &Self {
        assert!(self.stderr.is_empty(), "expected nothing on stderr: {self}");
        self
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8000;
        writeln!(f, "{}\n{}", self.command, self.status)?;
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let start = text.floor_char_boundary(text.len().saturating_sub(SHOWN));
            writeln!(f, "--- {name}\n{}", &text[start..])?;
        }
        Ok(())
    }
}
