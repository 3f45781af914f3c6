//! A task: a process that an agent has started, with its process group and its output.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use dunlin_sys::CpuSet;
use rustix::buffer::spare_capacity;
use rustix::io::{Errno, FdFlags, fcntl_setfd, ioctl_fionbio};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getpid, getrlimit, setrlimit, waitpid};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, OutputModes};

use crate::link::CHUNK;
use crate::signals;
use crate::tree::{Source, Stream, Up};
use crate::watch::{Event, Watch};

/// The limit on open files that the agent was given, and that its tasks get. It raises its own,
/// since it holds several for each rank.
pub(super) static GIVEN_FILES: LazyLock<Rlimit> = LazyLock::new(|| {
    let given = getrlimit(Resource::Nofile);
    // Without the higher limit, a large job fails with "too many open files", which says it all.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: given.maximum, ..given });
    given
});

pub(super) struct Task {
    /// Also the number of its process group.
    pub pid: Pid,
    pub source: Source,
    /// By stream, until each ends.
    outputs: [Option<OwnedFd>; 2],
    /// Closing this, as the agent's death does, kills the group.
    _lifeline: OwnedFd,
}

/// How to start a task.
pub(super) struct Start<'a> {
    pub command: Command,
    pub source: Source,
    pub input: Stdio,
    /// Whether its standard output should be a terminal.
    pub terminal: bool,
    pub cpus: Option<&'a CpuSet>,
    /// A descriptor for it to inherit.
    pub inherited: Option<BorrowedFd<'a>>,
}

impl Task {
    pub(super) fn start(
        Start { mut command, source, input, terminal, cpus, inherited }: Start<'_>,
    ) -> io::Result<Self> {
        let files = *GIVEN_FILES;
        // Containers may have no pseudo-terminals, or too few.
        let (stdout, their_stdout) =
            terminal.then(open_terminal).and_then(Result::ok).map_or_else(open_pipe, Ok)?;
        let (stderr, their_stderr) = open_pipe()?;
        let (their_lifeline, lifeline) = open_pipe()?;
        let cpus = cpus.cloned();
        let kept = [Some(their_lifeline.as_fd()), inherited].map(|fd| fd.map(|fd| fd.as_raw_fd()));
        command.stdin(input).stdout(their_stdout).stderr(their_stderr).process_group(0);
        // SAFETY: the hook only makes system calls, on descriptors that stay open until `spawn` returns.
        unsafe { command.pre_exec(move || prepare(kept, cpus.as_ref(), files)) };
        let pid = Pid::from_child(&command.spawn()?);
        ioctl_fionbio(&stdout, true)?;
        ioctl_fionbio(&stderr, true)?;
        Ok(Self { pid, source, outputs: [Some(stdout), Some(stderr)], _lifeline: lifeline })
    }

    pub(super) fn watch<'a>(&'a self, watch: &mut Watch<'a>, index: usize) {
        for (output, stream) in self.outputs.iter().zip([Stream::Stdout, Stream::Stderr]) {
            if let Some(output) = output {
                watch.readable(output, Event::Output(index, stream));
            }
        }
    }

    /// Passes on one chunk of output. Returns whether there was one.
    pub(super) fn read(&mut self, stream: Stream, ups: &mut Vec<Up>) -> bool {
        let Some(output) = &self.outputs[stream as usize] else { return false };
        let mut bytes = Vec::with_capacity(CHUNK);
        match rustix::io::read(output, spare_capacity(&mut bytes)) {
            Err(Errno::AGAIN | Errno::INTR) => return false,
            Ok(1..) => bytes.shrink_to_fit(),
            // A terminal ends with an error.
            Ok(0) | Err(_) => (self.outputs[stream as usize], bytes) = (None, Vec::new()),
        }
        ups.push(Up::Output { source: self.source, stream, bytes });
        self.outputs[stream as usize].is_some()
    }

    /// Passes on what has been written so far, so that it is printed before any news of the writer.
    pub(super) fn drain(&mut self, ups: &mut Vec<Up>) {
        // More than any pipe holds, yet a bound on a descendant that is still writing.
        const MOST_READS: usize = 64;
        for stream in [Stream::Stdout, Stream::Stderr] {
            (0..MOST_READS).take_while(|_| self.read(stream, ups)).count();
        }
    }

    pub(super) fn is_silent(&self) -> bool {
        self.outputs.iter().all(Option::is_none)
    }

    pub(super) fn signal(&self, signal: i32) {
        signals::send(-self.pid.as_raw_pid(), signal);
    }
}

/// A reading and a writing end.
pub(super) fn open_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))
}

/// Kills the orphans that have come to this agent and have `mark` in their environment, and theirs in turn.
///
/// The mark spares children that the process had before it became the launcher, such as a shell's `tee`.
pub(super) fn kill_orphans(mark: &str) {
    let me = getpid().as_raw_pid().to_string();
    let is_orphan = |pid: &Pid| {
        let read = |file| std::fs::read(format!("/proc/{}/{file}", pid.as_raw_pid())).unwrap_or_default();
        let has = |file, test: &dyn Fn(&str) -> bool| test(&String::from_utf8_lossy(&read(file)));
        has("stat", &|status| {
            status.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)) == Some(&me)
        }) && has("environ", &|environment| environment.contains(mark))
    };
    while rustix::process::wait(WaitOptions::NOHANG).is_ok() {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        let orphans: Vec<Pid> = pids.filter(is_orphan).collect();
        if orphans.is_empty() {
            return;
        }
        orphans.iter().for_each(|pid| signals::send(pid.as_raw_pid(), libc::SIGKILL));
        // Only once they are dead do their own children come to us.
        orphans.iter().for_each(|pid| _ = waitpid(Some(*pid), WaitOptions::empty()));
    }
}

/// Runs in the child, between `fork` and `exec`. The first of `kept` is its lifeline.
fn prepare(kept: [Option<RawFd>; 2], cpus: Option<&CpuSet>, files: Rlimit) -> io::Result<()> {
    // SAFETY: the child has inherited these, and nothing closes them before `exec`.
    let kept = kept.map(|fd| fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) }));
    kept.iter().flatten().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?;
    kept[0].map_or(Ok(()), |lifeline| signals::arm_lifeline(lifeline, -getpid().as_raw_pid()))?;
    cpus.map_or(Ok(()), CpuSet::bind)?;
    setrlimit(Resource::Nofile, files)?;
    signals::unblock();
    Ok(())
}

/// A pseudo-terminal that passes bytes unchanged: our end and the task's.
fn open_terminal() -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let ours = pty::openpt(flags)?;
    pty::unlockpt(&ours)?;
    let theirs = pty::ioctl_tiocgptpeer(&ours, flags)?;
    let mut modes = termios::tcgetattr(&theirs)?;
    modes.output_modes.remove(OutputModes::OPOST);
    termios::tcsetattr(&theirs, OptionalActions::Now, &modes)?;
    if let Ok(size) = termios::tcgetwinsize(io::stdout()) {
        termios::tcsetwinsize(&theirs, size)?;
    }
    Ok((ours, theirs))
}
