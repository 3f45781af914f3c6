//! Standard input on its way to this host's ranks.
//!
//! The agent asks the root for one chunk at a time, and the root reads one once every host with a reader has asked.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;

use super::task;
use crate::link::Backlog;
use crate::tree::Up;
use crate::watch::{Event, Watch};

/// How far one of several readers may fall behind before the others wait for it.
const MOST_LAG: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Input {
    /// The pipe to each reader, and what it has not yet taken.
    pipes: Vec<(OwnedFd, Backlog)>,
    /// Whether the job has more than one reader.
    is_shared: bool,
    /// Whether the root has yet to be asked for the next chunk.
    is_due: bool,
    ended: bool,
}

impl Input {
    /// Adds a reader, and returns its standard input.
    pub(super) fn open(&mut self, is_shared: bool) -> io::Result<Stdio> {
        let (theirs, pipe) = task::open_pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        self.pipes.push((pipe, Backlog::default()));
        (self.is_shared, self.is_due) = (is_shared, true);
        Ok(theirs.into())
    }

    pub(super) fn watch<'a>(&'a self, watch: &mut Watch<'a>) {
        for (pipe, _) in self.pipes.iter().filter(|(_, backlog)| backlog.len() > 0) {
            watch.writable(pipe, Event::Feed);
        }
    }

    /// Takes a chunk from the root. An empty one is the end.
    pub(super) fn push(&mut self, bytes: &[u8]) {
        (self.ended, self.is_due) = (bytes.is_empty(), !bytes.is_empty());
        self.pipes.iter_mut().for_each(|(_, backlog)| backlog.push(bytes));
    }

    /// Writes what the pipes have room for, and returns the request for more if that is due.
    pub(super) fn flush(&mut self) -> Option<Up> {
        self.pipes
            .retain_mut(|(pipe, backlog)| backlog.flush(pipe).is_ok() && !(self.ended && backlog.len() == 0));
        let lag = self.pipes.iter().map(|(_, backlog)| backlog.len()).max();
        let has_room = if self.is_shared { lag.is_none_or(|lag| lag <= MOST_LAG) } else { lag == Some(0) };
        (has_room && std::mem::take(&mut self.is_due)).then_some(Up::InputWanted)
    }
}
