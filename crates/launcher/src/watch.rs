//! One round of waiting: each part says what it waits for, and one `poll` waits for all of it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use crate::tree::Stream;

/// What has become ready.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Signals,
    Parent,
    Branch(usize),
    Listener,
    Client(u64),
    /// A task has sent a connection over its inherited socket.
    Inherited(usize),
    Output(usize, Stream),
    /// The pipe to a rank that reads standard input has room.
    Feed,
    /// The launcher's own standard input.
    Input,
    /// The printer has made room, or failed.
    Printer,
}

#[derive(Default)]
pub(crate) struct Watch<'a> {
    fds: Vec<PollFd<'a>>,
    events: Vec<Event>,
    deadline: Option<Instant>,
}

impl<'a> Watch<'a> {
    pub(crate) fn readable(&mut self, fd: &'a impl AsFd, event: Event) {
        self.add(fd.as_fd(), PollFlags::IN, event);
    }

    pub(crate) fn writable(&mut self, fd: &'a impl AsFd, event: Event) {
        self.add(fd.as_fd(), PollFlags::OUT, event);
    }

    pub(crate) fn until(&mut self, deadline: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(deadline).min();
    }

    /// Sleeps until something is ready or the earliest deadline has passed.
    pub(crate) fn wait(mut self) -> io::Result<Vec<Event>> {
        let left = self
            .deadline
            .and_then(|deadline| deadline.saturating_duration_since(Instant::now()).try_into().ok());
        match poll(&mut self.fds, left.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(self
            .fds
            .iter()
            .zip(self.events)
            .filter(|(fd, _)| !fd.revents().is_empty())
            .map(|(_, event)| event)
            .collect())
    }

    fn add(&mut self, fd: BorrowedFd<'a>, flags: PollFlags, event: Event) {
        self.fds.push(PollFd::from_borrowed_fd(fd, flags));
        self.events.push(event);
    }
}

/// Whether `deadline` has passed, in which case it is cleared.
pub(crate) fn due(deadline: &mut Option<Instant>) -> bool {
    deadline.take_if(|deadline| *deadline <= Instant::now()).is_some()
}
