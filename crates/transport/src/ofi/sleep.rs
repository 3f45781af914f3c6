//! One descriptor that a thread can sleep on while no rail has anything to do.

use std::io;
use std::os::fd::OwnedFd;

use rustix::event::{EventfdFlags, epoll, eventfd};

use super::rail::Rail;

pub(super) struct Sleep {
    /// An epoll set of the rails' wait objects and `bell`. Closing a rail takes its object out.
    pub fd: OwnedFd,
    bell: OwnedFd,
    /// A thread may be sleeping on the descriptor with no timeout.
    is_armed: bool,
}

impl Sleep {
    pub fn new() -> io::Result<Self> {
        let fd = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let bell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        epoll::add(&fd, &bell, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        Ok(Self { fd, bell, is_armed: false })
    }

    /// Returns false if the rail has no wait object, and so must be polled.
    pub fn add(&self, rail: &Rail) -> bool {
        let add = |object| epoll::add(&self.fd, object, epoll::EventData::new_u64(0), epoll::EventFlags::IN);
        rail.nic.wait_object().is_some_and(|object| add(object).is_ok())
    }

    /// Has the next completion make the descriptor readable. Returns false if a rail has work now.
    pub fn arm(&mut self, rails: &mut [Rail]) -> bool {
        let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        self.is_armed = true;
        rails.iter_mut().all(Rail::try_wait)
    }

    /// Wakes the sleeper, since work has begun that may need retries and not only completions.
    #[inline]
    pub fn interrupt(&mut self) {
        if self.is_armed {
            self.is_armed = false;
            let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        }
    }
}
