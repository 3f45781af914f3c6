//! The transports that leave the node: opening them, choosing between them, and how often to poll them.

use std::thread::JoinHandle;
use std::time::Duration;

use dunlin_sys::host_name;
use dunlin_transport::ofi::{self, Ofi, Survey};
use dunlin_transport::select::Selection;
use dunlin_transport::tcp::{self, Identity, Reach, Tcp};
use dunlin_transport::{Busy, Directory, Event, Head, Link, Pace, Payload, Peer, Transport};
use hashbrown::HashMap;

use super::watch;
use crate::life::node;
use crate::{boot, job, memory, progress};

/// Each rank publishes its TCP card and its libfabric card under this key, with a separator between.
const KEY: &str = "network";
const SEPARATOR: char = '|';
/// For how many polls, or messages within the node, after its last use a transport is looked at in every poll.
const WARM: u32 = 4096;
/// How many polls pass over a cold transport while something else is busy. A look costs a system call.
const GAP: u32 = 1024;
/// When a rank dies, its launcher knows more than its peers do, and should be the one to report.
const LAUNCHER_FIRST: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Remote {
    pub tcp: Option<Tcp>,
    pub ofi: Option<Ofi>,
    /// Whether TCP listens on every interface for the sake of other jobs.
    pub admits_guests: bool,
    /// Whether each linked peer is reached through libfabric.
    by_fabric: HashMap<Peer, bool>,
    has_tcp_peers: bool,
    /// The polls to pass over, and those left until all is cold.
    gap: u32,
    warmth: u32,
    polls: u32,
    /// The messages within the node since the last poll.
    local_traffic: u32,
    /// The runtime's and TCP's counts at the last poll.
    stirs: u64,
    tcp_stirs: u64,
    /// Whether the ranks exchange cards, which they do not if TCP is only for other jobs.
    is_published: bool,
    /// Whether any rank of the job uses libfabric.
    has_fabric: bool,
    /// Ends once every rank is ready to close its fabric endpoints.
    fence: Option<JoinHandle<()>>,
}

impl Remote {
    /// Opens what was selected, together with all other ranks. What fails is noted in `selection`.
    pub fn open(selection: &mut Selection) -> Result<Box<Self>, String> {
        let (job, mut this) = (job(), Box::new(Self { is_published: true, ..Self::default() }));
        if let Some(survey) = selection.survey.take() {
            let (settings, spans_hosts) = (dunlin_params::get().ofi.clone(), job.nodes.count() > 1);
            let mut ofi = Ofi::new(ofi::Config {
                rank: Peer(job.rank),
                size: job.size,
                spans_hosts,
                settings,
                directory: directory(1),
            });
            match ofi.open(survey) {
                Ok(()) => this.ofi = Some(ofi),
                Err(cause) => selection.ofi.verdict = Err(cause),
            }
        }
        if selection.tcp.verdict.is_ok()
            && let Err(cause) = this.listen(reach())
        {
            (this.tcp, selection.tcp.verdict) = (None, Err(cause));
        }
        match (&selection.ofi.verdict, &selection.tcp.verdict) {
            (Err(_), Err(_)) => {
                return Err(format!(
                    "no transport reaches the other ranks\n  {}\n  {}",
                    selection.tcp, selection.ofi
                ));
            }
            (Err(cause), Ok(_)) if selection.expects_fabric && job.nodes.local_index(job.rank) == 0 => {
                eprintln!("dunlin: {} falls back to TCP, as its fabric is unusable: {cause}", host_name());
            }
            _ => {}
        }
        this.publish()?;
        // Every rank must agree on whether the job closes with a fence, so rank 0 decides for all.
        this.has_fabric = directory(1)(0).is_ok();
        if !this.has_fabric && this.ofi.take().is_some() {
            selection.ofi.verdict = Err("rank 0 cannot use it".into());
            this.tcp.as_ref().ok_or("rank 0 cannot use libfabric, and this rank cannot use TCP")?;
        }
        if this.ofi.is_some() {
            watch::set_fabric();
        }
        Ok(this)
    }

    /// Starts TCP if it has not been, and widens its reach.
    pub fn listen(&mut self, reach: Reach) -> Result<&mut Tcp, String> {
        if self.tcp.is_none() {
            let (job, settings) = (job(), dunlin_params::get().tcp.clone());
            let identity = Identity { job: job.id, rank: job.rank };
            let tcp = Tcp::new(tcp::Config {
                identity,
                size: job.size,
                secret: job.secret,
                settings,
                directory: directory(0),
            })?;
            watch::set_sockets(&tcp).map_err(|cause| format!("cannot watch the sockets: {cause}"))?;
            self.tcp = Some(tcp);
        }
        let tcp = self.tcp.as_mut().expect("made above");
        tcp.listen(reach)?;
        Ok(tcp)
    }

    fn publish(&self) -> Result<(), String> {
        let (tcp, ofi) = (self.tcp.as_ref().map(Tcp::card), self.ofi.as_ref().map(Ofi::card));
        let cards = format!("{}{SEPARATOR}{}", tcp.unwrap_or_default(), ofi.unwrap_or_default());
        boot().publish(KEY, cards.as_bytes()).and_then(|()| boot().fence()).map_err(|cause| cause.to_string())
    }

    pub fn close(&mut self) -> bool {
        self.gap = 0;
        !self.is_published || self.tcp.as_mut().is_none_or(Tcp::close) && self.close_fabric()
    }

    pub fn reopen(&mut self) -> Result<(), String> {
        if !self.is_published {
            return Ok(());
        }
        let reach = if self.admits_guests { Reach::Everywhere } else { reach() };
        self.tcp.iter_mut().try_for_each(|tcp| tcp.listen(reach))?;
        self.reopen_fabric()
    }

    pub fn take_leave(&mut self) -> bool {
        self.gap = 0;
        self.tcp.as_mut().is_none_or(Tcp::take_leave) && self.close_fabric()
    }

    pub fn come_back(&mut self) -> Result<(), String> {
        self.tcp.iter_mut().for_each(Tcp::come_back);
        if self.has_fabric { self.reopen_fabric() } else { Ok(()) }
    }

    /// Closing an endpoint discards what it has yet to deliver, and an inject never says when that is. So
    /// all ranks go on polling until the launcher says that each has all it needs.
    fn close_fabric(&mut self) -> bool {
        if !self.has_fabric {
            return true;
        }
        let fence = self.fence.get_or_insert_with(|| {
            let wait = || {
                // It fails only if the job is being ended.
                let _ = boot().fence();
                node().wake_self();
            };
            dunlin_sys::thread::spawn_unsignalled("dunlin-fence", wait).expect("a thread can be started")
        });
        if fence.is_finished() {
            self.ofi.iter_mut().for_each(Ofi::close);
        }
        fence.is_finished()
    }

    fn reopen_fabric(&mut self) -> Result<(), String> {
        self.fence = None;
        self.ofi
            .iter_mut()
            .try_for_each(|ofi| ofi.open(Survey::take(&dunlin_params::get().ofi, super::is_offloaded())?))?;
        self.publish()
    }

    pub fn link(&mut self, peer: Peer) -> Link {
        // Both ends decide alike: by fabric exactly if both have opened the same provider.
        let by_fabric = self.ofi.as_ref().is_some_and(|ofi| {
            self.tcp.is_none()
                || peer.0 < job().size && directory(1)(peer.0).is_ok_and(|card| ofi.reaches(&card))
        });
        self.by_fabric.insert(peer, by_fabric);
        self.has_tcp_peers |= !by_fabric;
        self.way_to(peer).link(peer)
    }

    #[inline(never)]
    pub fn serves(&self, peer: Peer) -> bool {
        self.by_fabric.contains_key(&peer) || !memory::is_shared_with(peer)
    }

    /// The transport for `peer`, which is about to be used.
    #[inline]
    pub fn way_to(&mut self, peer: Peer) -> &mut dyn Transport {
        (self.gap, self.warmth) = (0, WARM);
        match (&mut self.ofi, &mut self.tcp) {
            (Some(ofi), None) => ofi,
            (Some(ofi), Some(_)) if self.by_fabric.get(&peer) != Some(&false) => ofi,
            (_, tcp) => tcp.as_mut().expect("there is a transport"),
        }
    }

    #[inline(never)]
    pub fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        self.way_to(peer).send(peer, head, payload, pace)
    }

    pub fn flush(&mut self) -> bool {
        self.tcp.as_mut().is_none_or(Tcp::flush) & self.ofi.as_mut().is_none_or(Ofi::flush)
    }

    #[inline(always)]
    pub fn note_local_traffic(&mut self) {
        self.local_traffic = self.local_traffic.wrapping_add(1);
    }

    /// Counts a poll, and tells whether it should look here.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        let is_due = self.gap == 0 || watch::has_news();
        self.gap = self.gap.saturating_sub(1);
        is_due
    }

    #[inline(never)]
    pub fn poll(&mut self) -> Option<Event> {
        let has_news = watch::take_news();
        self.polls = self.polls.wrapping_add(1);
        let mut event = None;
        // Where TCP only backs up a fabric, it has a turn now and then.
        if let Some(tcp) = &mut self.tcp
            && (self.ofi.is_none() || self.has_tcp_peers || has_news || self.polls.is_multiple_of(GAP))
        {
            event = tcp.poll();
        }
        let event = event.or_else(|| self.ofi.as_mut()?.poll());

        let stirs = progress::stirs();
        let local_traffic = std::mem::take(&mut self.local_traffic);
        let is_node_busy = (std::mem::replace(&mut self.stirs, stirs) != stirs) | (local_traffic > 0);
        self.warmth = self.warmth.saturating_sub(local_traffic.max(1));
        self.gap = if self.warmth == 0 && is_node_busy { GAP } else { 0 };
        self.conclude(event)
    }

    #[inline(never)]
    pub fn poll_from(&mut self, peer: Peer) -> Option<Event> {
        let event = self.way_to(peer).poll_from(peer);
        self.conclude(event)
    }

    #[inline]
    fn conclude(&mut self, event: Option<Event>) -> Option<Event> {
        watch::count_poll();
        let stirs = self.tcp.as_ref().map_or(0, Tcp::stirs);
        let has_moved = std::mem::replace(&mut self.tcp_stirs, stirs) != stirs;
        if has_moved && event.is_none() {
            // A long put shows no event, and must not be taken for idleness.
            progress::stir();
        }
        if has_moved || event.is_some() {
            (self.gap, self.warmth) = (0, WARM);
        }
        match event {
            Some(Event::Failed { peer, cause }) => self.handle_failure(peer, &cause),
            other => other,
        }
    }

    #[cold]
    fn handle_failure(&self, peer: Option<Peer>, cause: &str) -> Option<Event> {
        // Once this rank needs nothing more, its peers may close their endpoints.
        self.fence.is_none().then(|| {
            std::thread::sleep(LAUNCHER_FIRST);
            Event::Failed { peer, cause: format!("rank {} on {}: {cause}", job().rank, host_name()).into() }
        })
    }
}

fn reach() -> Reach {
    if job().nodes.count() > 1 { Reach::Everywhere } else { Reach::Loopback }
}

/// Looks up the first or second of a rank's cards.
fn directory(which: usize) -> Directory {
    Box::new(move |rank| {
        let cards = boot().lookup(rank, KEY).map_err(|cause| cause.to_string())?;
        let card = String::from_utf8_lossy(&cards).split(SEPARATOR).nth(which).unwrap_or_default().to_owned();
        if card.is_empty() { Err("it could not open this transport".into()) } else { Ok(card) }
    })
}
