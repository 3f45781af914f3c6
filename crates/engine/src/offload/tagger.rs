//! The sender's side of offload: tags for envelopes, and the slots that bound how many a receiver has not seen.

use dunlin_transport::Head;
use hashbrown::HashMap;

use super::{TagFormat, matcher};
use crate::endpoint::Endpoints;
use crate::{Busy, Context, Payload, Peer, Transport, wire};

pub(crate) struct Tagger {
    format: TagFormat,
    payload_limit: usize,
    /// How many envelopes may be unseen at each peer.
    slots_per_peer: u64,
    overflow_patience: usize,
    /// The id that each peer has for a context; `None` while it is being asked.
    ids: HashMap<(Peer, Context), Option<u32>>,
    slots: HashMap<Peer, Slots>,
    /// Whether a send has found no slot for so long that the job should recover.
    has_overflow: bool,
}

#[derive(Default)]
struct Slots {
    sent: u64,
    /// How many of those the peer is known to have seen.
    returned: u64,
    /// The tries to send since a slot was last free.
    refusals: usize,
}

impl Tagger {
    pub(super) fn new(
        format: TagFormat,
        payload_limit: usize,
        slots_per_peer: u64,
        overflow_patience: usize,
    ) -> Self {
        let (ids, slots) = (HashMap::new(), HashMap::new());
        Self { format, payload_limit, slots_per_peer, overflow_patience, ids, slots, has_overflow: false }
    }

    pub fn payload_limit(&self) -> usize {
        self.payload_limit
    }

    /// Sends an envelope, or the withdrawal of one, which must not overtake it.
    pub fn send<T: Transport>(
        endpoints: &mut Endpoints<T>,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
    ) -> Result<(), Busy> {
        let envelope = wire::envelope(&head);
        let id = if head.kind == wire::CANCEL { 0 } else { Self::id(endpoints, peer, envelope.context)? };
        let tagger = Self::of(endpoints);
        let (tag, _) = tagger.format.tag(id, envelope.source, envelope.tag);
        tagger.require_slot(peer)?;
        matcher(endpoints).send(peer, tag, head, payload)?;
        Self::of(endpoints).slots(peer).sent += 1;
        endpoints.count_unordered_sent(peer, payload.len);
        if head.kind == wire::CANCEL {
            Self::insist(endpoints, peer);
        }
        Ok(())
    }

    /// Has `peer` look at all envelopes so far, since the last one needs an answer even if it is not received.
    pub fn insist<T: Transport>(endpoints: &mut Endpoints<T>, peer: Peer) {
        let sent = Self::of(endpoints).slots(peer).sent;
        endpoints.control(peer, wire::word(wire::INSIST, sent), &[]);
    }

    pub(super) fn take_overflow(&mut self) -> bool {
        std::mem::take(&mut self.has_overflow)
    }

    /// Without an `id`, the next send asks again.
    pub(super) fn handle_id(&mut self, peer: Peer, context: Context, id: Option<u32>) {
        match id {
            Some(_) => _ = self.ids.insert((peer, context), id),
            None => _ = self.ids.remove(&(peer, context)),
        }
    }

    pub(super) fn handle_slots(&mut self, peer: Peer, seen: u64) {
        let slots = self.slots(peer);
        slots.returned = slots.returned.max(seen.min(slots.sent));
    }

    pub(super) fn forget_ids(&mut self) {
        self.ids.clear();
    }

    /// The id that `peer` has for `context`. The first call asks it.
    fn id<T: Transport>(endpoints: &mut Endpoints<T>, peer: Peer, context: Context) -> Result<u32, Busy> {
        let ids = &mut Self::of(endpoints).ids;
        if let Some(known) = ids.get(&(peer, context)) {
            return known.ok_or(Busy);
        }
        ids.insert((peer, context), None);
        endpoints.control(peer, wire::word(wire::ASK_ID, context.0), &[]);
        Err(Busy)
    }

    fn require_slot(&mut self, peer: Peer) -> Result<(), Busy> {
        let slots = self.slots.entry(peer).or_default();
        if slots.sent - slots.returned < self.slots_per_peer {
            slots.refusals = 0;
            return Ok(());
        }
        slots.refusals += 1;
        self.has_overflow |= slots.refusals.is_multiple_of(self.overflow_patience);
        Err(Busy)
    }

    fn slots(&mut self, peer: Peer) -> &mut Slots {
        self.slots.entry(peer).or_default()
    }

    fn of<T>(endpoints: &mut Endpoints<T>) -> &mut Self {
        endpoints.tagger.as_mut().expect("matching is offloaded")
    }
}
