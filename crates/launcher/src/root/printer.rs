//! Printing the ranks' output: labels, files, and a thread that does the writing.
//!
//! A reader that stalls, such as a pager, then holds up only the output, and never signals or heartbeats.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use dunlin_boot::NodeMap;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;

use super::lines::{Lines, Piece};
use crate::agent::BACKLOG;
use crate::plan::Plan;
use crate::tree::{Source, Stream};
use crate::watch::{Event, Watch};

/// The writer of the launcher's own messages.
const LAUNCHER: Source = Source { rank: u32::MAX, spawned: 0 };

/// What the user asked for. In patterns, `%r` is the rank, `%h` its host, `%s` the stream and `%t` the time.
#[derive(Default)]
pub(crate) struct Layout {
    /// The pattern that begins each line.
    pub label: String,
    /// By stream, the pattern of the files that take it.
    pub files: [Option<String>; 2],
    /// Whether output that goes to files is printed as well.
    pub copy: bool,
    /// Whether standard error is treated as standard output.
    pub merge: bool,
    /// The only rank whose standard output is kept.
    pub only_from: Option<u32>,
}

pub(super) struct Printer {
    /// Goes before each of the launcher's own messages.
    subject: String,
    /// By file. Standard error uses the entry of standard output if they are the same file.
    lines: HashMap<Target, Lines>,
    one_file: bool,
    out: Out,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Target {
    /// Standard error if true, and otherwise standard output.
    Standard(bool),
    File(PathBuf),
}

struct Out {
    layout: Layout,
    nodes: NodeMap,
    /// By node.
    hosts: HashMap<u32, String>,
    shared: Arc<Shared>,
    /// To the thread that writes, which the first output starts. Many jobs never make any.
    queue: Option<mpsc::Sender<(Target, Vec<u8>)>>,
}

struct Shared {
    backlog: AtomicUsize,
    files: Mutex<HashMap<PathBuf, File>>,
    error: Mutex<Option<(Target, io::Error)>>,
    /// Rung when the backlog has fallen below its limit or to nothing, and on an error.
    wakeup: OwnedFd,
}

impl Printer {
    pub(super) fn new(layout: Layout, plan: &Plan) -> io::Result<Self> {
        let identity = |fd: BorrowedFd<'_>| rustix::fs::fstat(fd).ok().map(|file| (file.st_dev, file.st_ino));
        let hosts = plan.sites.iter().filter_map(|site| Some((site.node?, site.host.name.clone()))).collect();
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let shared = Shared { backlog: 0.into(), files: Mutex::default(), error: Mutex::default(), wakeup };
        Ok(Self {
            subject: String::new(),
            lines: HashMap::new(),
            one_file: identity(io::stdout().as_fd()) == identity(io::stderr().as_fd()),
            out: Out { layout, nodes: plan.job.nodes.clone(), hosts, shared: Arc::new(shared), queue: None },
        })
    }

    pub(super) fn print(&mut self, source: Source, stream: Stream, bytes: Vec<u8>) {
        let layout = &self.out.layout;
        if stream == Stream::Stdout && layout.only_from.is_some_and(|rank| rank != source.rank) {
            return;
        }
        let stream = if layout.merge && source != LAUNCHER { Stream::Stdout } else { stream };
        let pattern = layout.files[stream as usize].as_ref().filter(|_| source != LAUNCHER);
        let file = pattern.map(|pattern| Target::File(self.out.expand(pattern, source, stream).into()));
        let standard = Target::Standard(stream == Stream::Stderr && !self.one_file);
        let Some(file) = file else { return self.offer(standard, Piece { source, stream, bytes }) };
        if layout.copy {
            self.offer(standard, Piece { source, stream, bytes: bytes.clone() });
        }
        if !self.lines.contains_key(&file) {
            // A rank that prints nothing still replaces the file of an earlier run.
            self.out.write(file.clone(), Vec::new());
        }
        self.offer(file, Piece { source, stream, bytes });
    }

    /// Prints a message of the launcher's own, unless it is empty.
    pub(super) fn say(&mut self, message: &str) {
        if !message.is_empty() {
            self.print(
                LAUNCHER,
                Stream::Stderr,
                format!("dunlin: {}{}\n", self.subject, message.trim_end()).into(),
            );
        }
    }

    /// Starts the thread that writes ahead of time. Otherwise the first output does that.
    pub(super) fn prepare(&mut self) {
        self.out.start();
    }

    /// Names the job in all that is said from now on.
    pub(super) fn speak_for(&mut self, job: &str) {
        self.subject = format!("{job}: ");
    }

    pub(super) fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        watch.readable(&self.out.shared.wakeup, Event::Printer);
        self.lines.values().for_each(|lines| watch.until(lines.deadline()));
    }

    pub(super) fn tick(&mut self) {
        let excused = self.backlog() >= BACKLOG / 2;
        for (target, lines) in &mut self.lines {
            lines.tick(excused, &mut |piece, begins| self.out.emit(target, piece, begins));
        }
    }

    /// Stops waiting for lines to be finished.
    pub(super) fn flush(&mut self) {
        for (target, lines) in &mut self.lines {
            lines.release(true, &mut |piece, begins| self.out.emit(target, piece, begins));
        }
    }

    /// The bytes not yet written.
    pub(super) fn backlog(&self) -> usize {
        self.out.shared.backlog.load(SeqCst)
    }

    /// Whether everything has been written, and any error in that has been taken.
    pub(super) fn is_done(&self) -> bool {
        self.backlog() == 0 && !self.out.shared.error.lock().is_ok_and(|error| error.is_some())
    }

    pub(super) fn take_error(&mut self) -> Option<(Target, io::Error)> {
        let shared = &self.out.shared;
        rustix::io::read(&shared.wakeup, &mut [0; 8]).ok();
        shared.error.lock().ok()?.take()
    }

    fn offer(&mut self, target: Target, piece: Piece) {
        let lines = self.lines.entry(target.clone()).or_default();
        lines.offer(piece, &mut |piece, begins| self.out.emit(&target, piece, begins));
    }
}

impl Out {
    fn emit(&mut self, target: &Target, Piece { source, stream, mut bytes }: Piece, begins: bool) {
        if !self.layout.label.is_empty() && source != LAUNCHER {
            let label = self.expand(&self.layout.label, source, stream);
            let lines = bytes.split_inclusive(|byte| *byte == b'\n').enumerate();
            let labelled = lines
                .flat_map(|(index, line)| [if index > 0 || begins { label.as_bytes() } else { b"" }, line]);
            bytes = labelled.collect::<Vec<_>>().concat();
        }
        let target = match target {
            Target::Standard(_) => Target::Standard(stream == Stream::Stderr),
            file => file.clone(),
        };
        self.write(target, bytes);
    }

    fn write(&mut self, target: Target, bytes: Vec<u8>) {
        self.shared.backlog.fetch_add(weight(&bytes), SeqCst);
        // At the limit on processes there is no thread to be had, and the message that says so must still get out.
        self.start();
        match &self.queue {
            Some(queue) => queue.send((target, bytes)).expect("the thread outlives its queue"),
            None => self.shared.write(target, &bytes),
        }
    }

    fn start(&mut self) {
        self.queue = self.queue.take().or_else(|| start_writer(self.shared.clone()).ok());
    }

    fn expand(&self, pattern: &str, source: Source, stream: Stream) -> String {
        let node = || self.nodes.node_of(source.rank);
        let mut parts = pattern.chars();
        let mut text = String::new();
        while let Some(character) = parts.next() {
            match (character, (character == '%').then(|| parts.next()).flatten()) {
                (_, Some('r')) => text += &source.rank.to_string(),
                (_, Some('h')) => text += self.hosts.get(&node()).map_or("", String::as_str),
                (_, Some('p')) => text += &node().to_string(),
                (_, Some('g')) => text += &source.spawned.to_string(),
                (_, Some('s')) => text += ["stdout", "stderr"][stream as usize],
                (_, Some('t')) => text += &now(),
                (character, None | Some('%')) => text.push(character),
                (character, Some(other)) => text.extend([character, other]),
            }
        }
        text
    }
}

impl Shared {
    fn write(&self, target: Target, bytes: &[u8]) {
        let written = match &target {
            Target::Standard(false) => write_patiently(io::stdout().as_fd(), bytes),
            Target::Standard(true) => write_patiently(io::stderr().as_fd(), bytes),
            Target::File(path) => {
                write_file(&mut self.files.lock().expect("writing does not panic"), path, bytes)
            }
        };
        let failed = written.is_err();
        if let (Err(error), Ok(mut slot)) = (written, self.error.lock()) {
            slot.get_or_insert((target, error));
        }
        let before = self.backlog.fetch_sub(weight(bytes), SeqCst);
        let after = before - weight(bytes);
        if failed || after == 0 || (after < BACKLOG) != (before < BACKLOG) {
            rustix::io::write(&self.wakeup, &1u64.to_ne_bytes()).expect("an eventfd's count has room");
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Standard(errors) => f.write_str(if *errors { "standard error" } else { "standard output" }),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// What a write adds to the backlog. Even an empty one must be waited for.
fn weight(bytes: &[u8]) -> usize {
    bytes.len() + 64
}

fn start_writer(shared: Arc<Shared>) -> io::Result<mpsc::Sender<(Target, Vec<u8>)>> {
    let (queue, work) = mpsc::channel::<(Target, Vec<u8>)>();
    let write_all = move || work.into_iter().for_each(|(target, bytes)| shared.write(target, &bytes));
    std::thread::Builder::new().name("printer".into()).spawn(write_all).map(|_| queue)
}

fn write_file(files: &mut HashMap<PathBuf, File>, path: &PathBuf, bytes: &[u8]) -> io::Result<()> {
    let file = match files.entry(path.clone()) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            entry.insert(File::create(path)?)
        }
    };
    file.write_all(bytes)
}

/// Writes it all, even where another process has made the stream non-blocking.
fn write_patiently(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(fd, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&fd, PollFlags::OUT)], None),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// The local time, as in `2027-01-02 15:04:05`.
fn now() -> String {
    let mut text = [0u8; 32];
    // SAFETY: zeroes are a valid `tm`, and `strftime` writes no more than the size that it is given.
    let length = unsafe {
        let mut parts: libc::tm = std::mem::zeroed();
        libc::localtime_r(&libc::time(std::ptr::null_mut()), &mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), c"%F %T".as_ptr(), &parts)
    };
    String::from_utf8_lossy(&text[..length]).into_owned()
}
