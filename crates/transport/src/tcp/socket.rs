//! The system calls: nonblocking sockets and timers, and the one epoll set that watches them.

use std::cell::Cell;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// The kernel's limit on keepalive probes.
const MOST_PROBES: u64 = 127;
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(900);

/// What a watched descriptor is for, and its index among its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Token {
    Stream(usize),
    Call(usize),
    Listener(usize),
    Clock,
}

impl Token {
    fn encode(self) -> EventData {
        EventData::new_u64(match self {
            Self::Stream(index) => index << 2,
            Self::Call(index) => index << 2 | 1,
            Self::Listener(index) => index << 2 | 2,
            Self::Clock => 3,
        } as u64)
    }

    fn decode(data: EventData) -> Self {
        let index = data.u64() as usize >> 2;
        match data.u64() & 3 {
            0 => Self::Stream(index),
            1 => Self::Call(index),
            2 => Self::Listener(index),
            _ => Self::Clock,
        }
    }
}

/// A level-triggered epoll set.
#[derive(Clone, Debug)]
pub(super) struct Poller(Arc<OwnedFd>);

impl Poller {
    pub fn new() -> Result<Self> {
        Ok(Self(Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?)))
    }

    pub fn add(&self, fd: impl AsFd, token: Token) -> Result<()> {
        epoll::add(self, fd, token.encode(), EventFlags::IN)
    }

    /// Appends what is ready now, and whether each has more to tell than that it has room.
    pub fn ready(&self, into: &mut impl Extend<(Token, bool)>) {
        let mut events = [MaybeUninit::<epoll::Event>::uninit(); 64];
        if let Ok((events, _)) = epoll::wait(self, &mut events, Some(&Timespec::default())) {
            into.extend(
                events.iter().map(|event| (Token::decode(event.data), { event.flags } != EventFlags::OUT)),
            );
        }
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A socket that is in an epoll set for as long as it lives.
#[derive(Debug)]
pub(super) struct Socket {
    fd: OwnedFd,
    poller: Poller,
    written: Cell<u64>,
    outage: Cell<Option<Outage>>,
}

/// A time in which the other host has acknowledged nothing.
#[derive(Clone, Copy, Debug)]
struct Outage {
    since: Instant,
    /// When the kernel's count of attempts was last read, and that count.
    checked: Instant,
    attempts: u32,
    /// When the first attempt after the timeout was noticed.
    last_chance: Option<Instant>,
}

pub(super) enum Delivery {
    Acknowledged,
    Pending,
    /// The other host has been silent for this long.
    CutOff(Duration),
}

impl Socket {
    pub fn listen(poller: &Poller, token: Token, address: SocketAddr) -> Result<Self> {
        let fd = open(address)?;
        sockopt::set_socket_reuseaddr(&fd, true)?;
        avoid_pacing(&fd, address);
        net::bind(&fd, &address)?;
        net::listen(&fd, i32::MAX)?;
        Self::watched(fd, poller, token)
    }

    /// Starts to connect. The socket is ready once that has succeeded or failed.
    pub fn connect(poller: &Poller, token: Token, address: SocketAddr) -> Result<Self> {
        let fd = open(address)?;
        avoid_pacing(&fd, address);
        match net::connect(&fd, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error),
        }
        let socket = Self::watched(fd, poller, token)?;
        socket.watch(token, true)?;
        Ok(socket)
    }

    pub fn accept(&self, token: Token) -> Result<Self> {
        Self::watched(with_descriptors(|| net::accept_with(&self.fd, FLAGS))?, &self.poller, token)
    }

    fn watched(fd: OwnedFd, poller: &Poller, token: Token) -> Result<Self> {
        poller.add(&fd, token)?;
        Ok(Self { fd, poller: poller.clone(), written: Cell::new(0), outage: Cell::new(None) })
    }

    /// Sets the token, and whether room for output makes the socket ready.
    pub fn watch(&self, token: Token, for_room: bool) -> Result<()> {
        let flags = if for_room { EventFlags::IN | EventFlags::OUT } else { EventFlags::IN };
        epoll::modify(&self.poller, &self.fd, token.encode(), flags)
    }

    /// Turns off Nagle's delay, and has the kernel end an idle connection after an outage of over `timeout`.
    pub fn configure(&self, timeout: Duration) -> Result<()> {
        let seconds = |span: Duration| span.as_secs().clamp(1, i16::MAX as u64);
        let interval = seconds(timeout / 8);
        sockopt::set_tcp_nodelay(&self.fd, true)?;
        sockopt::set_tcp_keepidle(&self.fd, Duration::from_secs(seconds(timeout / 4)))?;
        sockopt::set_tcp_keepintvl(&self.fd, Duration::from_secs(interval))?;
        // The outage may begin just before the first probe, so the probes alone must outlast the timeout.
        sockopt::set_tcp_keepcnt(&self.fd, (timeout.as_secs() / interval + 2).min(MOST_PROBES) as u32)?;
        sockopt::set_socket_keepalive(&self.fd, true)
    }

    /// Makes the socket refuse output while `bytes` of it have yet to reach the wire.
    pub fn limit_unsent(&self, bytes: usize) {
        let bytes = libc::c_int::try_from(bytes).unwrap_or(libc::c_int::MAX);
        let (value, len) = ((&raw const bytes).cast(), size_of_val(&bytes) as libc::socklen_t);
        // SAFETY: the option takes an int. Without it rails only balance less well.
        unsafe {
            libc::setsockopt(self.fd.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, value, len)
        };
    }

    pub fn local_address(&self) -> Result<SocketAddr> {
        net::getsockname(&self.fd)?.try_into()
    }

    pub fn local_ip(&self) -> Option<IpAddr> {
        self.local_address().ok().map(|address| address.ip())
    }

    /// Writes what fits, which may be nothing.
    #[inline]
    pub fn write(&self, parts: [&[u8]; 2]) -> Result<usize> {
        let written = match parts {
            [only, []] | [[], only] => net::send(&self.fd, only, SendFlags::NOSIGNAL),
            _ => {
                net::sendmsg(&self.fd, &parts.map(IoSlice::new), &mut Default::default(), SendFlags::NOSIGNAL)
            }
        };
        self.written.update(|total| total + written.unwrap_or(0) as u64);
        if written == Err(Errno::AGAIN) { Ok(0) } else { written }
    }

    /// How many bytes it has taken in all.
    pub fn written(&self) -> u64 {
        self.written.get()
    }

    /// Reads what has come, which may be nothing. The end of the stream is [`Errno::PIPE`].
    #[inline]
    pub fn read(&self, parts: [&mut [u8]; 2]) -> Result<usize> {
        let read = match parts {
            [only, []] | [[], only] => net::recv(&self.fd, only, RecvFlags::empty()).map(|(len, _)| len),
            _ => net::recvmsg(
                &self.fd,
                &mut parts.map(IoSliceMut::new),
                &mut Default::default(),
                RecvFlags::empty(),
            )
            .map(|message| message.bytes),
        };
        match read {
            Ok(0) => Err(Errno::PIPE),
            Err(Errno::AGAIN) => Ok(0),
            other => other,
        }
    }

    /// What has become of the output. Call it about once a second until that is acknowledged.
    ///
    /// Silence alone proves no outage, since the kernel waits ever longer between its attempts: the link may be back.
    /// So the host counts as cut off only if it ignores an attempt that was made `timeout` after the first it ignored.
    /// A stopped process closes its window, but its kernel answers every probe. `TCP_USER_TIMEOUT` would end that too.
    pub fn delivery(&self, timeout: Duration) -> Delivery {
        let fd = self.fd.as_raw_fd();
        let mut queued: libc::c_int = 0;
        let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: zeroes are a valid `tcp_info`, and each call writes no more than the place it is given.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            libc::ioctl(fd, libc::TIOCOUTQ, &raw mut queued);
            libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &raw mut len);
            info
        };
        let attempts = u32::from(info.tcpi_retransmits) + u32::from(info.tcpi_probes);
        let (now, silence) = (Instant::now(), Duration::from_millis(info.tcpi_last_ack_recv.into()));
        let earlier = self.outage.take().filter(|outage| now - outage.since <= silence);
        if queued == 0 || attempts == 0 {
            return if queued == 0 { Delivery::Acknowledged } else { Delivery::Pending };
        }
        let mut outage = earlier.unwrap_or(Outage { since: now, checked: now, attempts, last_chance: None });
        if attempts != outage.attempts && outage.checked - outage.since >= timeout {
            outage.last_chance.get_or_insert(now);
        }
        self.outage.set(Some(Outage { checked: now, attempts, ..outage }));
        let is_cut_off = outage.last_chance.is_some_and(|sent| now - sent >= LONGEST_ROUND_TRIP);
        if is_cut_off { Delivery::CutOff(silence) } else { Delivery::Pending }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // A forked child may hold the socket too, and then closing it would do neither.
        let _ = epoll::delete(&self.poller, &self.fd);
        let _ = net::shutdown(&self.fd, net::Shutdown::Both);
    }
}

fn open(address: SocketAddr) -> Result<OwnedFd> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    with_descriptors(|| net::socket_with(family, SocketType::STREAM, FLAGS, None))
}

/// Loopback has no congestion, and an algorithm that paces, such as BBR, only slows it.
fn avoid_pacing(fd: &OwnedFd, address: SocketAddr) {
    if address.ip().is_loopback() {
        let _ = sockopt::set_tcp_congestion(fd, "reno");
    }
}

/// Raises the soft limit on open files if `make` runs into it: a rank may talk to thousands of peers.
fn with_descriptors(make: impl Fn() -> Result<OwnedFd>) -> Result<OwnedFd> {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    match make() {
        Err(Errno::MFILE) => {
            let maximum = getrlimit(Resource::Nofile).maximum;
            let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
            make()
        }
        other => other,
    }
}

/// A descriptor that becomes readable at a set time.
#[derive(Debug)]
pub(super) struct Timer(OwnedFd);

impl Timer {
    pub fn new() -> Result<Self> {
        rustix::time::timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
        )
        .map(Self)
    }

    /// Makes it unreadable until `delay` from now, or for good if that is zero.
    pub fn set(&self, delay: Duration) {
        let it_value = Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let time = Itimerspec { it_interval: Timespec::default(), it_value };
        rustix::time::timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &time)
            .expect("a valid timer and time");
    }

    /// Makes it unreadable if it has run out, and leaves it running otherwise.
    pub fn acknowledge(&self) {
        let _ = rustix::io::read(&self.0, &mut [0; 8]);
    }
}

impl AsFd for Timer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// An error of [`Socket::read`] or [`Socket::write`], in words.
pub(super) fn explain(error: Errno) -> String {
    match error {
        Errno::PIPE | Errno::CONNRESET => "the other end closed the connection".into(),
        Errno::TIMEDOUT => "its host stopped answering".into(),
        Errno::MFILE => "too many open files: raise the hard limit (ulimit -Hn)".into(),
        other => other.to_string().to_lowercase(),
    }
}
