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

mod tagger;

use dunlin_params::settings::engine::{Engine as Settings, Matching};
use dunlin_transport::{Head, Matcher, Packet};
use hashbrown::{HashMap, HashSet};

pub(crate) use self::tagger::Tagger;
use crate::endpoint::Endpoints;
use crate::matching::Key;
use crate::request::Phase;
use crate::wire::{self, Eager, Rts};
use crate::{ANY_SOURCE, ANY_TAG, Context, Engine, Peer, Purpose, RequestId, Transport};

/// The bits of an MPI tag, which is never negative.
const TAG_BITS: u32 = 31;
/// However large the job, one envelope can travel while the slot of another comes back.
const LEAST_SLOTS: usize = 2;
/// The token of the sweeping receive. No receive has this request.
const SWEEP: u32 = RequestId::DONE.to_raw();

/// The receiver's side of offload.
pub(crate) struct Offload {
    format: TagFormat,
    /// How many receives the matcher holds.
    capacity: usize,
    /// Slots go back to a sender in batches of so many.
    slot_batch: u64,
    /// This rank's id for each context, and how many of the matcher's receives use it.
    ids: HashMap<Context, (u32, usize)>,
    free_ids: Vec<u32>,
    senders: HashMap<Peer, Seen>,
    /// The receives that are posted to the matcher, the sweeping one aside.
    posted: HashSet<RequestId>,
    is_sweeping: bool,
    /// Reasons to sweep: a probe or a long wait, an epoch that found envelopes, and peers that asked.
    is_probing: bool,
    was_overrun: bool,
    insistent: HashSet<Peer>,
}

/// How many of a sender's envelopes have been seen, how many of those it has been told of, and how many it wants seen.
#[derive(Clone, Copy, Default)]
struct Seen {
    seen: u64,
    told: u64,
    wanted: u64,
}

/// How a context's id, a source and an MPI tag make the matcher's tag.
#[derive(Clone, Copy)]
struct TagFormat {
    bits: u32,
    source_bits: u32,
}

/// The two sides of offload, if the settings ask for it and the transport has a matcher.
pub(crate) fn open(
    transport: &mut impl Transport,
    ranks: u32,
    settings: &Settings,
) -> Option<(Box<Offload>, Box<Tagger>)> {
    let limits = transport.matcher().filter(|_| settings.matching == Matching::Fabric)?.limits();
    let format = TagFormat { bits: limits.tag_bits, source_bits: ranks.next_power_of_two().ilog2() };
    let id_bits = format.bits.saturating_sub(TAG_BITS + format.source_bits).min(31);
    let ids = (1 << id_bits).min(settings.context_ids as u32 + 1);
    // A provider may spend a whole buffer on the shortest message, and all ranks may send to one.
    let affordable = settings.unexpected_budget / limits.payload / ranks as usize;
    let slots = settings.send_slots.min(affordable.max(LEAST_SLOTS)) as u64;
    let offload = Offload {
        format,
        capacity: limits.receives,
        slot_batch: slots.div_ceil(2),
        ids: HashMap::new(),
        free_ids: (1..ids).collect(),
        senders: HashMap::new(),
        posted: HashSet::new(),
        is_sweeping: false,
        is_probing: false,
        was_overrun: false,
        insistent: HashSet::new(),
    };
    Some((
        Box::new(offload),
        Box::new(Tagger::new(format, limits.payload, slots, settings.overflow_patience)),
    ))
}

impl TagFormat {
    /// The matcher's tag, and the bits of it that are wildcards.
    fn tag(self, id: u32, source: i32, tag: i32) -> (u64, u64) {
        let (tags, sources) = ((1 << TAG_BITS) - 1, ((1 << self.source_bits) - 1) << TAG_BITS);
        let bits = u64::from(id) << (TAG_BITS + self.source_bits)
            | (source as u64) << TAG_BITS & sources
            | tag as u64 & tags;
        let ignored = if source == ANY_SOURCE { sources } else { 0 } | if tag == ANY_TAG { tags } else { 0 };
        if id == 0 { (0, 0) } else { (bits & !ignored, ignored) }
    }
}

impl Offload {
    /// This rank's id for `context`, and whether an epoch should take back the idle ones. That is asked once when the
    /// ids run out, and then each time that the contexts have doubled.
    fn own_id(&mut self, context: Context) -> (u32, bool) {
        if let Some(&(id, _)) = self.ids.get(&context) {
            return (id, false);
        }
        let id = self.free_ids.pop().unwrap_or(0);
        self.ids.insert(context, (id, 0));
        let has_idle = || self.ids.values().any(|&(id, users)| id != 0 && users == 0);
        (id, id == 0 && self.ids.len().is_power_of_two() && has_idle())
    }

    fn users(&mut self, context: Context) -> &mut usize {
        &mut self.ids.get_mut(&context).expect("an id in use is kept").1
    }

    /// Counts an envelope from `peer` as seen, and returns the count if it is time to give back the slots.
    fn see(&mut self, peer: Peer) -> Option<u64> {
        let sender = self.senders.entry(peer).or_default();
        sender.seen += 1;
        if sender.seen == sender.wanted {
            self.insistent.remove(&peer);
        }
        (sender.seen - sender.told >= self.slot_batch).then(|| {
            sender.told = sender.seen;
            sender.told
        })
    }

    fn handle_insist(&mut self, peer: Peer, wanted: u64) {
        let sender = self.senders.entry(peer).or_default();
        sender.wanted = sender.wanted.max(wanted);
        if sender.seen < sender.wanted {
            self.insistent.insert(peer);
        }
    }
}

impl<T: Transport> Engine<T> {
    /// Moves the newest posted receive from the engine's queue to the matcher, if that keeps their order.
    #[inline(never)]
    pub(crate) fn offload_receive(&mut self, request: RequestId) {
        let pattern = self.requests[request].pattern();
        let id = self.own_id(pattern.context);
        let offload = self.offload.as_mut().expect("matching is offloaded");
        let (tag, ignored) = offload.format.tag(id, pattern.source, pattern.tag);
        offload.is_probing = false;
        // The last of the matcher's receives is kept for sweeping.
        if id != 0
            && self.requests.count_posted() == 1
            && offload.posted.len() + 1 < offload.capacity
            && !offload.is_sweeping
            && matcher(&mut self.endpoints).post(tag, ignored, request.to_raw()).is_ok()
        {
            self.requests.unpost(request);
            offload.posted.insert(request);
            *offload.users(pattern.context) += 1;
        }
        self.sweep_as_needed();
    }

    /// Starts to cancel a receive if it is the matcher's, and tells whether it is.
    pub(crate) fn recall_from_matcher(&mut self, request: RequestId) -> bool {
        let is_offloaded = self.offload.as_ref().is_some_and(|offload| offload.posted.contains(&request));
        if is_offloaded {
            matcher(&mut self.endpoints).recall(request.to_raw());
        }
        is_offloaded
    }

    #[inline(never)]
    pub(crate) fn sweep_until_next_receive(&mut self) {
        self.offload().is_probing = true;
        self.sweep_as_needed();
    }

    /// Returns false if there is more to be tried.
    pub(crate) fn advance_offload(&mut self) -> bool {
        if self.endpoints.tagger.as_mut().is_some_and(|tagger| tagger.take_overflow()) {
            self.trigger(Purpose::Recover);
        }
        self.offload.is_none() || self.sweep_as_needed()
    }

    #[inline(never)]
    pub(crate) fn handle_matched(&mut self, token: u32) {
        let request = (token != SWEEP).then(|| RequestId::from_raw(token));
        match request {
            Some(request) => {
                let context = self.requests[request].pattern().context;
                self.offload().posted.remove(&request);
                *self.offload().users(context) -= 1;
            }
            None => self.offload().is_sweeping = false,
        }
        match matcher(&mut self.endpoints).take(token) {
            Some(Packet { peer, head, payload }) => {
                // SAFETY: the payload stays in place until the matcher's next post or take, which come after this.
                if self.handle_tagged(peer, head, unsafe { &*payload }, request).is_none() {
                    let cause =
                        format!("the fabric matched a packet from process {} that makes no sense", peer.0);
                    self.handle_failure(Some(peer), cause.into());
                }
                self.offload().was_overrun |= request.is_none() && self.endpoints.is_paused;
            }
            None => request.into_iter().for_each(|request| self.requests.end(request, Phase::Cancelled)),
        }
        self.sweep_as_needed();
    }

    pub(crate) fn handle_offload_control(&mut self, peer: Peer, head: Head) -> Option<()> {
        let ([word, id, last_drain], tagger) = (head.words, self.endpoints.tagger.as_mut()?);
        match head.kind {
            wire::ASK_ID => {
                let words = [word, self.own_id(Context(word)).into(), self.epoch.last_drain()];
                self.endpoints.control(peer, Head { kind: wire::ID, words }, &[]);
            }
            // An answer from before an epoch is void, and one from after it is early: the send asks again.
            wire::ID => tagger.handle_id(
                peer,
                Context(word),
                (last_drain == self.epoch.last_drain()).then_some(id as u32),
            ),
            wire::SLOTS => tagger.handle_slots(peer, word),
            _ => {
                self.offload().handle_insist(peer, word);
                self.sweep_as_needed();
            }
        }
        Some(())
    }

    /// Takes back the context ids, now that an epoch has drained the network and no tag is under way.
    pub(crate) fn recycle_context_ids(&mut self) {
        let (Some(offload), Some(tagger)) = (self.offload.as_deref_mut(), &mut self.endpoints.tagger) else {
            return;
        };
        tagger.forget_ids();
        let idle = offload.ids.extract_if(|_, (_, users)| *users == 0);
        offload.free_ids.extend(idle.map(|(_, (id, _))| id).filter(|&id| id != 0));
    }

    /// Returns false if that must be tried again.
    fn sweep_as_needed(&mut self) -> bool {
        let offload = self.offload.as_mut().expect("matching is offloaded");
        offload.was_overrun &= !self.unexpected.is_empty();
        let has_reason = offload.is_probing || offload.was_overrun || !offload.insistent.is_empty();
        if offload.is_sweeping || !(has_reason || self.endpoints.is_paused || self.requests.has_posted()) {
            return true;
        }
        let everything = u64::MAX >> (64 - offload.format.bits);
        offload.is_sweeping = matcher(&mut self.endpoints).post(0, everything, SWEEP).is_ok();
        self.endpoints.has_pending_work |= !offload.is_sweeping;
        offload.is_sweeping
    }

    /// Handles an envelope that the matcher has given to the receive `matched`, or else to the sweep.
    fn handle_tagged(
        &mut self,
        peer: Peer,
        head: Head,
        data: &[u8],
        matched: Option<RequestId>,
    ) -> Option<()> {
        self.endpoints.count_unordered_received(peer, data.len());
        if let Some(seen) = self.offload().see(peer) {
            self.endpoints.control(peer, wire::word(wire::SLOTS, seen), &[]);
        }
        let envelope = wire::envelope(&head);
        match (matched, head.kind) {
            (None, wire::EAGER | wire::RTS | wire::CANCEL) => self.dispatch(peer, head, data),
            (Some(request), _)
                if !Key::from(&self.requests[request].pattern()).accepts(Key::from(&envelope)) =>
            {
                return None;
            }
            (Some(request), wire::EAGER) => {
                self.requests.deliver(
                    request,
                    Eager::decode(peer, &head, data),
                    &mut self.endpoints.transport,
                );
                self.acknowledge(peer, RequestId::DONE, data.len());
            }
            (Some(request), wire::RTS) => {
                let (rts, key) = Rts::decode(data)?;
                self.receive_rts(request, peer, envelope, rts, key);
            }
            _ => return None,
        }
        Some(())
    }

    fn own_id(&mut self, context: Context) -> u32 {
        let (id, needs_epoch) = self.offload().own_id(context);
        if needs_epoch {
            self.trigger(Purpose::Recover);
        }
        id
    }

    fn offload(&mut self) -> &mut Offload {
        self.offload.as_mut().expect("matching is offloaded")
    }
}

fn matcher<T: Transport>(endpoints: &mut Endpoints<T>) -> &mut dyn Matcher {
    endpoints.transport.matcher().expect("matching is offloaded")
}
