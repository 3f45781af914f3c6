//! The engine's way to each peer: it numbers and counts packets, spends credit, and parks what finds no room.

mod outbox;
mod sequencer;

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Index, IndexMut};

use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Engine as Settings;
use dunlin_transport::{Head, PeerMap, Refusal, Region};

pub(crate) use self::outbox::{Ordered, Outbox};
use self::sequencer::Sequencer;
use crate::fault::Filter;
use crate::flow::Account;
use crate::matching::charge;
use crate::offload::Tagger;
use crate::rendezvous::Invitation;
use crate::{Busy, Context, Identity, Link, Pace, Payload, Peer, RequestId, Transport, wire};

/// A message is not cut into pieces smaller than this for the sake of overlap.
const MIN_PIECE: usize = 16 << 10;

pub(crate) struct Endpoints<T> {
    pub transport: T,
    pub counters: Counters,
    /// Whether a poll has more to do than read input. Whoever parks work anywhere in the engine sets it.
    pub has_pending_work: bool,
    /// While an epoch drains the network, only its own packets leave.
    pub is_paused: bool,
    /// The contexts that are revoked, and those in which nothing leaves inline: the same, or in a pause all.
    revoked: Filter,
    barred: Filter,
    /// Under offload, envelopes leave through it.
    pub tagger: Option<Box<Tagger>>,
    table: PeerMap<Endpoint>,
    /// Peers with parked packets, in the order of their next turn.
    backlog: VecDeque<Peer>,
    parked_controls: usize,
    /// The peers that are gone, whether or not they have an endpoint.
    closed: BTreeMap<Peer, State>,
    eager_limit: usize,
    job_size: u32,
    starting_credit: usize,
}

/// What a short message touches comes first.
#[repr(C)]
pub(crate) struct Endpoint {
    /// The ordered packets that have left.
    sent: u64,
    /// The bytes that the peer has promised to hold for this rank.
    pub credit: usize,
    /// Shorter messages may leave without a request. It is 0 while work is parked, and under offload.
    inline_below: usize,
    pub account: Account,
    pub sequencer: Sequencer,
    /// Shorter messages leave in one packet.
    pub whole_below: usize,
    pub link: Link,
    /// The receive that the peer's `MORE` packets belong to.
    pub streaming: RequestId,
    /// The bytes that have left in `MORE` packets of the message that is being streamed to the peer.
    pub streamed: usize,
    pub invitation: Invitation,
    outbox: Outbox,
    is_backlogged: bool,
    /// Once the peer is gone, packets for it are dropped.
    state: State,
    /// The packets without a sequence number that have left, and come.
    unordered: (u64, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum State {
    Open,
    /// The process has exited in good order.
    Departed,
    Failed,
}

/// Running totals, of everything but the epochs' own packets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub packets_sent: u64,
    pub packets_received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Gets and puts that have ended.
    pub transfers: u64,
    /// Sends that left only their envelope, for want of credit.
    pub held_sends: u64,
}

impl Counters {
    #[inline(always)]
    fn count_sent(&mut self, bytes: usize) {
        self.packets_sent += 1;
        self.bytes_sent += bytes as u64;
    }

    #[inline(always)]
    pub(crate) fn count_received(&mut self, bytes: usize) {
        self.packets_received += 1;
        self.bytes_received += bytes as u64;
    }
}

impl Endpoint {
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.state == State::Failed
    }

    /// Whether a new ordered packet would have to wait behind a parked one.
    #[inline]
    pub fn has_parked_ordered(&self) -> bool {
        !self.outbox.ordered.is_empty()
    }

    /// Gives an ordered packet the next sequence number and any credit that waits for a ride, and has `send` try it.
    #[inline(always)]
    fn send_ordered<E>(&mut self, mut head: Head, send: impl FnOnce(Head) -> Result<(), E>) -> Result<(), E> {
        head.words[2] |= u64::from(wire::sequence(self.sent) | self.account.riding());
        send(head)?;
        self.sent += 1;
        self.account.clear_riding();
        Ok(())
    }
}

impl<T: Transport> Endpoints<T> {
    /// Each rank of the job has `starting_credit` with each other.
    pub fn new(
        transport: T,
        identity: Identity,
        settings: &Settings,
        starting_credit: usize,
        tagger: Option<Box<Tagger>>,
    ) -> Self {
        let payload_limit = tagger.as_ref().map_or(usize::MAX, |tagger| tagger.payload_limit());
        Self {
            transport,
            counters: Counters::default(),
            has_pending_work: false,
            is_paused: false,
            revoked: Filter::default(),
            barred: Filter::default(),
            tagger,
            table: PeerMap::default(),
            backlog: VecDeque::new(),
            parked_controls: 0,
            closed: BTreeMap::new(),
            eager_limit: settings.eager_limit.min(payload_limit),
            job_size: identity.size,
            starting_credit,
        }
    }

    /// The endpoint for `peer`, which is made on first use.
    #[inline(always)]
    pub fn connect(&mut self, peer: Peer) -> &mut Endpoint {
        if self.table.get(peer).is_none() {
            self.add(peer);
        }
        &mut self.table[peer]
    }

    /// The size of the nearly equal pieces in which the message in `buffer` travels to `peer`.
    #[inline]
    pub fn piece(&mut self, peer: Peer, buffer: &Buffer) -> usize {
        let (Link { overlap, fragment, .. }, len) = (self.table[peer].link, buffer.len());
        let longest =
            self.transport.piece(peer, buffer).unwrap_or((len / overlap).max(MIN_PIECE)).min(fragment);
        len.div_ceil(len.div_ceil(longest).max(1)).max(1).next_multiple_of(64).min(fragment)
    }

    /// Whether the transport has found that cutting up this message does not pay.
    pub fn is_one_piece(&mut self, peer: Peer, buffer: &Buffer) -> bool {
        let Link { whole, fragment, .. } = self.table[peer].link;
        // A link that keeps its packets short does so for a reason of its own.
        whole >= MIN_PIECE
            && self.transport.piece(peer, buffer).is_some_and(|piece| buffer.len() <= piece.min(fragment))
    }

    /// The one inline send: has `send` put a whole message of `len` bytes in one packet if nothing stands in its way, and
    /// tells whether it did.
    #[inline(always)]
    pub fn send_inline(
        &mut self,
        peer: Peer,
        head: Head,
        len: usize,
        send: impl FnOnce(&mut T, Head) -> Result<(), Busy>,
    ) -> bool {
        let Some(endpoint) = self.table.get_mut(peer) else { return false };
        if len >= endpoint.inline_below
            || endpoint.credit < charge(len)
            || self.barred.may_hold(Context(head.words[0]))
        {
            return false;
        }
        let sent = endpoint.send_ordered(
            head,
            #[inline(always)]
            |head| send(&mut self.transport, head),
        );
        if sent.is_ok() {
            endpoint.credit -= charge(len);
            self.counters.count_sent(len);
        }
        sent.is_ok()
    }

    /// Sends the next ordered packet. The caller has seen to it that none is parked before it.
    #[inline(never)]
    pub fn send_ordered(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let endpoint = &mut self.table[peer];
        if endpoint.state != State::Open {
            return Ok(());
        } else if self.is_paused {
            return Err(Busy);
        } else if self.tagger.is_some() && head.kind != wire::ACTIVE {
            return Tagger::send(self, peer, head, payload);
        }
        endpoint.send_ordered(head, |head| self.transport.send(peer, head, payload, pace))?;
        self.counters.count_sent(payload.len);
        Ok(())
    }

    /// Like [`send_ordered`](Self::send_ordered), straight from `payload`. The transport reports `token` when that is free.
    ///
    /// # Safety
    /// The payload stays valid until then.
    pub unsafe fn send_zero_copy(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Region,
        token: u64,
    ) -> Result<(), Refusal> {
        let endpoint = &mut self.table[peer];
        if self.is_paused || endpoint.state != State::Open || payload.len > endpoint.link.fragment {
            return Err(Refusal::Failed);
        }
        // SAFETY: the caller keeps the payload valid.
        endpoint.send_ordered(head, |head| unsafe {
            self.transport.send_zero_copy(peer, head, payload, token)
        })?;
        self.counters.count_sent(payload.len);
        Ok(())
    }

    /// Sends a packet that may overtake others.
    #[inline(always)]
    pub fn send_unordered(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        if self.table[peer].state != State::Open {
            return Ok(());
        } else if self.is_paused {
            return Err(Busy);
        }
        self.transport.send(peer, head, payload, pace)?;
        self.count_unordered_sent(peer, payload.len);
        Ok(())
    }

    /// Sends a packet of an epoch, which is not counted and ignores a pause.
    pub fn send_uncounted(&mut self, peer: Peer, head: Head, data: &[u8]) -> Result<(), Busy> {
        if self.connect(peer).state != State::Open {
            return Ok(());
        }
        wire::with_payload(data, |payload| self.transport.send(peer, head, payload, Pace::Control))
    }

    #[inline(always)]
    pub fn count_unordered_sent(&mut self, peer: Peer, len: usize) {
        self.table[peer].unordered.0 += 1;
        self.counters.count_sent(len);
    }

    #[inline(always)]
    pub fn count_unordered_received(&mut self, peer: Peer, len: usize) {
        self.connect(peer).unordered.1 += 1;
        self.counters.count_received(len);
    }

    /// Whether [`admit`](Self::admit) would count a packet, whose sender is not gone.
    #[inline(always)]
    pub fn would_admit(&self, peer: Peer, head: &Head) -> bool {
        let is_next =
            |endpoint: &Endpoint| endpoint.sequencer.is_next_alone(head) && endpoint.state == State::Open;
        self.table.get(peer).is_some_and(is_next)
    }

    /// Counts an ordered packet if it is the next from its peer, has no credit riding on it, and none has overtaken it.
    #[inline(always)]
    pub fn admit(&mut self, peer: Peer, head: &Head, len: usize) -> bool {
        let is_next = self.table.get_mut(peer).is_some_and(|endpoint| endpoint.sequencer.admit_alone(head));
        if is_next {
            self.counters.count_received(len);
        }
        is_next
    }

    /// The packets sent to, and handled from, the peers that `is_counted`.
    pub fn traffic(&self, is_counted: impl Fn(Peer) -> bool) -> (u64, u64) {
        let counted = self.table.iter().filter(|&(peer, _)| is_counted(peer));
        counted.fold((0, 0), |(sent, received), (_, endpoint)| {
            (
                sent + endpoint.sent + endpoint.unordered.0,
                received + endpoint.sequencer.count() + endpoint.unordered.1,
            )
        })
    }

    /// Drops all packets for `peer` from now on.
    pub fn close(&mut self, peer: Peer, state: State) {
        let known = self.closed.entry(peer).or_insert(state);
        *known = state.max(*known);
        if let Some(endpoint) = self.table.get_mut(peer) {
            (endpoint.state, endpoint.inline_below) = (*known, 0);
        }
    }

    pub fn set_paused(&mut self, is_paused: bool) {
        (self.is_paused, self.barred) = (is_paused, if is_paused { Filter::ALL } else { self.revoked });
    }

    pub fn set_revoked(&mut self, revoked: Filter) {
        self.revoked = revoked;
        self.set_paused(self.is_paused);
    }

    /// The peers that are gone, ascending, and whether each has failed.
    pub fn gone(&self) -> impl Iterator<Item = (Peer, bool)> {
        self.closed.iter().map(|(&peer, &state)| (peer, state == State::Failed))
    }

    pub fn state(&self, peer: Peer) -> State {
        self.closed.get(&peer).copied().unwrap_or(State::Open)
    }

    #[cold]
    fn add(&mut self, peer: Peer) {
        let (mut link, state) = (self.transport.link(peer), self.state(peer));
        link.eager_limit = link.eager_limit.min(self.eager_limit);
        let whole_below =
            1 + if self.tagger.is_some() { link.eager_limit } else { link.whole.min(link.eager_limit) };
        // Another job's ranks may have another budget, so they start with nothing, and get credit on demand.
        let credit = if peer.0 < self.job_size { self.starting_credit } else { 0 };
        let endpoint = Endpoint {
            sent: 0,
            credit,
            inline_below: if self.tagger.is_some() || state != State::Open { 0 } else { whole_below },
            account: Account::new(credit),
            sequencer: Sequencer::default(),
            whole_below,
            link,
            streaming: RequestId::DONE,
            streamed: 0,
            invitation: Invitation::default(),
            outbox: Outbox::default(),
            is_backlogged: false,
            state,
            unordered: (0, 0),
        };
        self.table.insert(peer, endpoint);
    }
}

impl<T> Index<Peer> for Endpoints<T> {
    type Output = Endpoint;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &Endpoint {
        &self.table[peer]
    }
}

impl<T> IndexMut<Peer> for Endpoints<T> {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut Endpoint {
        &mut self.table[peer]
    }
}
