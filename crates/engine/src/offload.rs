//! Matching offload: the transport's [`Matcher`] pairs envelopes with receives.
//!
//! An envelope travels under a tag made of a short id for its context, its source and its MPI tag. Once it is
//! matched it is handled as any other. What the matcher holds unmatched is out of sight, so the engine
//! *sweeps* when it must see it: it posts a receive for anything, and files what that catches in its own
//! queues. A receive that is started meanwhile, or for which the matcher has no room, waits in those queues
//! too. So the matcher's receives are always older than the engine's, and its messages younger.
//!
//! Providers buffer without bound, stall or fail when messages pile up. So a sender has a few *slots* for each
//! peer, which come back as the receiver sees its envelopes. One that stays without triggers an epoch, in
//! which every rank sweeps. A rank that finds something then goes on sweeping until it has caught up.
//!
//! Portals rejects what overflows, and must then reject all later messages too. Here that latch is the sender's:
//! behind a send without a slot, all later ones wait in order. Rejecting would save nothing, since a provider
//! shows a message only once it has stored it, and the data has credit as in software matching. And a receive
//! for a late message could never end while the early ones kept being rejected.
//!
//! Each receiver gives out its own context ids, and senders ask for them. An epoch takes back all that are
//! not in use. A context that finds none has id 0, which only a sweep receives.

use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::{Engine as Settings, Matching};
use dunlin_transport::{Head, Matcher, MatcherLimits, Packet};
use hashbrown::{HashMap, HashSet};

use crate::receive::fill;
use crate::request::Phase;
use crate::storage::charge;
use crate::wire::{self, Offer};
use crate::{
    ANY_SOURCE, ANY_TAG, Busy, Context, Engine, Notice, Pattern, Payload, Peer, Purpose, RequestId, Transport,
};

/// The bits of an MPI tag, which is never negative.
const TAG_BITS: u32 = 31;
/// However large the job, one envelope can travel while the slot of another comes back.
const LEAST_SLOTS: usize = 2;
/// The token of the sweeping receive. No receive has this request.
const SWEEP: u32 = RequestId::DONE.to_raw();

pub(crate) struct Offload {
    pub limits: MatcherLimits,
    source_bits: u32,
    /// How many envelopes may be unseen at each peer.
    send_slots: u64,
    /// This rank's id for each context, and how many of the matcher's receives use it.
    ids: HashMap<Context, (u32, usize)>,
    free_ids: Vec<u32>,
    /// The id that each peer has for a context; `None` while it is being asked.
    their_ids: HashMap<(Peer, Context), Option<u32>>,
    slots: HashMap<Peer, Slots>,
    /// The receives that are posted to the matcher, the sweeping one aside.
    posted: HashSet<RequestId>,
    is_sweeping: bool,
    /// Reasons to sweep: a probe or a long wait, an epoch that found envelopes, and peers that asked.
    is_curious: bool,
    was_overrun: bool,
    insistent: HashSet<Peer>,
}

/// Counts of the envelopes between this rank and a peer.
#[derive(Default)]
struct Slots {
    sent: u64,
    /// How many of those the peer is known to have seen.
    returned: u64,
    /// The tries to send since a slot was last free.
    refusals: usize,
    seen: u64,
    /// How many of the peer's it has been told are seen, and how many it wants to be.
    told: u64,
    wanted: u64,
}

impl Offload {
    /// `None` unless the settings ask for it.
    pub fn new(transport: &mut impl Transport, ranks: u32, settings: &Settings) -> Option<Box<Self>> {
        let limits = transport.matcher().filter(|_| settings.matching == Matching::Fabric)?.limits();
        let source_bits = ranks.next_power_of_two().ilog2();
        let id_bits = limits.tag_bits.saturating_sub(TAG_BITS + source_bits).min(31);
        let ids = (1 << id_bits).min(settings.context_ids as u32 + 1);
        // A provider may spend a whole buffer on the shortest message, and all ranks may send to one.
        let affordable = settings.unexpected_budget / limits.payload / ranks as usize;
        Some(Box::new(Self {
            limits,
            send_slots: settings.send_slots.min(affordable.max(LEAST_SLOTS)) as u64,
            source_bits,
            ids: HashMap::new(),
            free_ids: (1..ids).collect(),
            their_ids: HashMap::new(),
            slots: HashMap::new(),
            posted: HashSet::new(),
            is_sweeping: false,
            is_curious: false,
            was_overrun: false,
            insistent: HashSet::new(),
        }))
    }

    /// The matcher's tag, and the bits of it that are wildcards.
    fn tag(&self, id: u32, source: i32, tag: i32) -> (u64, u64) {
        let (tags, sources) = ((1 << TAG_BITS) - 1, ((1 << self.source_bits) - 1) << TAG_BITS);
        let bits = u64::from(id) << (TAG_BITS + self.source_bits)
            | (source as u64) << TAG_BITS & sources
            | tag as u64 & tags;
        let ignored = if source == ANY_SOURCE { sources } else { 0 } | if tag == ANY_TAG { tags } else { 0 };
        if id == 0 { (0, 0) } else { (bits & !ignored, ignored) }
    }
}

/// The sender's side.
impl<T: Transport> Engine<T> {
    /// Sends an envelope, or the withdrawal of one, which must not overtake it.
    pub(crate) fn transmit_tagged(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
    ) -> Result<(), Busy> {
        if self.epoch.is_paused() {
            return Err(Busy);
        }
        let envelope = wire::envelope(&head);
        let id =
            if head.kind == wire::CANCEL { 0 } else { self.their_id(peer, envelope.context).ok_or(Busy)? };
        let (tag, _) = self.offload().tag(id, envelope.source, envelope.tag);
        self.await_slot(peer)?;
        self.matcher().send(peer, tag, head, payload)?;
        self.slots(peer).sent += 1;
        self.counters.packets_sent += 1;
        self.counters.bytes_sent += payload.len as u64;
        if head.kind == wire::CANCEL {
            self.insist(peer);
        }
        Ok(())
    }

    /// Has `peer` look at all envelopes so far, since the last one needs an answer even if it is not received.
    pub(crate) fn insist(&mut self, peer: Peer) {
        let sent = self.slots(peer).sent;
        self.control(peer, wire::word(wire::INSIST, sent), &[]);
    }

    fn their_id(&mut self, peer: Peer, context: Context) -> Option<u32> {
        if let Some(&known) = self.offload().their_ids.get(&(peer, context)) {
            return known;
        }
        self.offload().their_ids.insert((peer, context), None);
        self.control(peer, wire::word(wire::ASK_ID, context.0), &[]);
        None
    }

    fn await_slot(&mut self, peer: Peer) -> Result<(), Busy> {
        let (send_slots, overflow_patience) = (self.offload().send_slots, self.settings.overflow_patience);
        let slots = self.slots(peer);
        if slots.sent - slots.returned < send_slots {
            slots.refusals = 0;
            return Ok(());
        }
        slots.refusals += 1;
        if slots.refusals.is_multiple_of(overflow_patience) {
            self.trigger(Purpose::Recover);
        }
        Err(Busy)
    }
}

/// The receiver's side.
impl<T: Transport> Engine<T> {
    /// Posts a receive to the matcher if it can, and otherwise to the engine's queue.
    #[inline(never)]
    pub(crate) fn post_offloaded(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        let (id, is_next) = (self.own_id(pattern.context), self.requests.queue.is_empty());
        let place = self.requests.allocate();
        let request = self.requests.post(place, &pattern, buffer.clone());
        let offload = self.offload();
        let (tag, ignored) = offload.tag(id, pattern.source, pattern.tag);
        offload.is_curious = false;
        // The last of the matcher's receives is kept for sweeping.
        let has_room = offload.posted.len() + 1 < offload.limits.receives;
        if id != 0
            && is_next
            && has_room
            && !offload.is_sweeping
            && self.matcher().post(tag, ignored, place).is_ok()
        {
            self.requests.queue.unlink(place);
            self.offload().posted.insert(request);
            *self.users(pattern.context) += 1;
        }
        self.sweep_as_needed();
        request
    }

    /// Starts to cancel a receive if it is the matcher's, and tells whether it is.
    pub(crate) fn recall(&mut self, request: RequestId) -> bool {
        let is_offloaded = self.offload.as_ref().is_some_and(|offload| offload.posted.contains(&request));
        if is_offloaded {
            self.matcher().recall(request.to_raw());
        }
        is_offloaded
    }

    /// Sweeps until the next receive is posted.
    #[inline]
    pub(crate) fn look_at_unmatched(&mut self) {
        if let Some(offload) = &mut self.offload {
            offload.is_curious = true;
            self.sweep_as_needed();
        }
    }

    /// Returns false if that must be tried again.
    #[inline(never)]
    pub(crate) fn sweep_as_needed(&mut self) -> bool {
        let Some(offload) = &mut self.offload else { return true };
        offload.was_overrun &= !self.unexpected.is_empty();
        let has_reason = offload.is_curious || offload.was_overrun || !offload.insistent.is_empty();
        if offload.is_sweeping || !(has_reason || self.epoch.is_paused() || !self.requests.queue.is_empty()) {
            return true;
        }
        let everything = u64::MAX >> (64 - offload.limits.tag_bits);
        let is_posted = self.matcher().post(0, everything, SWEEP).is_ok();
        self.offload().is_sweeping = is_posted;
        self.has_chores |= !is_posted;
        is_posted
    }

    #[inline(never)]
    pub(crate) fn handle_matched(&mut self, token: u32) {
        let request = (token != SWEEP).then(|| RequestId::from_raw(token));
        match request {
            Some(request) => {
                self.offload().posted.remove(&request);
                *self.users(self.requests[request].envelope.context) -= 1;
            }
            None => self.offload().is_sweeping = false,
        }
        match self.matcher().take(token) {
            Some(packet) if self.handle_tagged(packet, request).is_none() => {
                let cause =
                    format!("the fabric matched a packet from process {} that makes no sense", packet.peer.0);
                self.notices.push_back(Notice::Fatal(cause.into()));
            }
            Some(_) => self.offload().was_overrun |= request.is_none() && self.epoch.is_paused(),
            None => request.into_iter().for_each(|request| self.requests.finish(request, Phase::Cancelled)),
        }
        self.sweep_as_needed();
    }

    fn handle_tagged(
        &mut self,
        Packet { peer, head, payload }: Packet,
        matched: Option<RequestId>,
    ) -> Option<()> {
        // SAFETY: the payload stays in place until the matcher's next post, which comes after this.
        let (data, envelope) = (unsafe { &*payload }, wire::envelope(&head));
        self.peer(peer);
        self.counters.count_received(1, data.len());
        self.return_slot(peer);
        let Some(request) = matched else {
            return matches!(head.kind, wire::EAGER | wire::OFFER | wire::CANCEL)
                .then(|| self.dispatch(peer, head, data));
        };
        let wanted = self.requests[request].envelope;
        if !(Pattern { context: wanted.context, source: wanted.source, tag: wanted.tag }).matches(&envelope) {
            return None;
        }
        match head.kind {
            wire::EAGER => {
                fill(&mut self.requests, request, peer, &envelope, data);
                self.release(peer, charge(data.len()));
            }
            wire::OFFER => {
                let (offer, key) = Offer::decode(data)?;
                self.receive_offer(request, peer, envelope, offer, key);
            }
            _ => return None,
        }
        Some(())
    }

    fn return_slot(&mut self, peer: Peer) {
        let batch = self.offload().send_slots.div_ceil(2);
        let slots = self.slots(peer);
        slots.seen += 1;
        let Slots { seen, told, wanted, .. } = *slots;
        if seen - told >= batch {
            slots.told = seen;
            self.control(peer, wire::word(wire::SLOTS, seen), &[]);
        }
        if seen == wanted {
            self.offload().insistent.remove(&peer);
        }
    }

    fn own_id(&mut self, context: Context) -> u32 {
        let offload = self.offload();
        if let Some(&(id, _)) = offload.ids.get(&context) {
            return id;
        }
        let id = offload.free_ids.pop().unwrap_or(0);
        // Asks once when the ids run out, and then each time that the contexts without one have doubled.
        let contexts = offload.ids.len();
        offload.ids.insert(context, (id, 0));
        if id == 0
            && (contexts + 1).is_power_of_two()
            && offload.ids.values().any(|&(id, users)| id != 0 && users == 0)
        {
            self.trigger(Purpose::Recover);
        }
        id
    }

    fn users(&mut self, context: Context) -> &mut usize {
        &mut self.offload().ids.get_mut(&context).expect("an id in use is kept").1
    }
}

/// Both sides.
impl<T: Transport> Engine<T> {
    pub(crate) fn handle_offload_control(&mut self, peer: Peer, head: Head) -> Option<()> {
        let ([word, id, drains], _) = (head.words, self.offload.as_ref()?);
        match head.kind {
            wire::ASK_ID => {
                let words = [word, self.own_id(Context(word)).into(), self.epoch.count];
                self.control(peer, Head { kind: wire::ID, words }, &[]);
            }
            // An answer from before an epoch is void, and one from after it is early: the send asks again.
            wire::ID if drains != self.epoch.count => {
                _ = self.offload().their_ids.remove(&(peer, Context(word)))
            }
            wire::ID => _ = self.offload().their_ids.insert((peer, Context(word)), Some(id as u32)),
            wire::SLOTS => {
                let slots = self.slots(peer);
                slots.returned = slots.returned.max(word.min(slots.sent));
            }
            _ => {
                let slots = self.slots(peer);
                slots.wanted = slots.wanted.max(word);
                if slots.seen < slots.wanted {
                    self.offload().insistent.insert(peer);
                    self.sweep_as_needed();
                }
            }
        }
        Some(())
    }

    /// Takes back the context ids, now that an epoch has drained the network and no tag is under way.
    pub(crate) fn recycle_context_ids(&mut self) {
        let Some(offload) = self.offload.as_deref_mut() else { return };
        offload.their_ids.clear();
        let idle = offload.ids.extract_if(|_, (_, users)| *users == 0);
        offload.free_ids.extend(idle.map(|(_, (id, _))| id).filter(|&id| id != 0));
    }

    fn offload(&mut self) -> &mut Offload {
        self.offload.as_mut().expect("matching is offloaded")
    }

    fn matcher(&mut self) -> &mut dyn Matcher {
        self.transport.matcher().expect("matching is offloaded")
    }

    fn slots(&mut self, peer: Peer) -> &mut Slots {
        self.offload().slots.entry(peer).or_default()
    }
}
