//! The poll: read input, put it in order, hand it to its protocol, and retry parked work.

use dunlin_transport::{Event, Head, Packet};

use crate::request::{Phase, Role};
use crate::wire::{self, Offer, Range};
use crate::{Engine, Notice, Peer, RequestId, Transport};

/// The most events that one poll handles, so that output and the caller get their turns.
const BATCH: usize = 32;
/// The most polls in a row that end with the express path, which leaves all else waiting.
const EXPRESS_POLLS: u8 = 8;

impl<T: Transport> Engine<T> {
    /// Polls once, and tells whether anything happened. Look for [notices](Self::next_notice) if so.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        // Looking on after a delivery would wait for lines that the senders are just writing.
        if self.drain_rings() && self.express_polls < EXPRESS_POLLS {
            self.express_polls += 1;
            if self.has_chores {
                self.do_chores();
            }
            return true;
        }
        let was_express = std::mem::take(&mut self.express_polls) == EXPRESS_POLLS;
        let moved = if self.transport.is_silent() {
            self.has_chores && self.do_chores()
        } else {
            self.handle_input()
        };
        moved | was_express
    }

    /// Grows whenever a packet or transfer moves, the epochs' own aside.
    #[inline]
    pub fn activity(&self) -> u64 {
        self.counters.packets_sent + self.counters.packets_received + self.counters.transfers
    }

    #[inline(never)]
    fn handle_input(&mut self) -> bool {
        let mut events = 0;
        while events < BATCH
            && let Some(event) = self.transport.poll()
        {
            self.handle_inline(event);
            events += 1;
        }
        (self.has_chores && self.do_chores()) | (events > 0)
    }

    #[inline(never)]
    fn do_chores(&mut self) -> bool {
        let before = self.activity() + self.notices.len() as u64;
        self.advance_epoch();
        self.retry_wanted();
        self.retry_backlog();
        self.run_chores();
        self.has_chores = !(self.sweep_as_needed()
            && self.backlog.is_empty()
            && self.rendezvous.wanted.is_empty()
            && self.actives.chores.is_empty()
            && self.epoch.is_quiet());
        self.activity() + self.notices.len() as u64 != before
    }

    #[inline(never)]
    pub(crate) fn handle(&mut self, event: Event) {
        match event {
            Event::Packet(Packet { peer, head, payload }) => {
                // SAFETY: a payload stays in place until the next poll.
                self.handle_packet(peer, head, unsafe { &*payload });
            }
            Event::Transferred { token, succeeded } => self.handle_transferred(token, succeeded),
            Event::Matched(token) => self.handle_matched(token),
            Event::Failed { cause, .. } => self.notices.push_back(Notice::Fatal(cause)),
        }
    }

    /// [`handle`](Self::handle), with no call for a short message that comes in its turn.
    #[inline(always)]
    fn handle_inline(&mut self, event: Event) {
        if let Event::Packet(Packet { peer, head, payload }) = event
            && self.admit(peer, &head, payload.len())
        {
            // SAFETY: a payload stays in place until the next poll.
            return self.handle_eager(peer, wire::envelope(&head), unsafe { &*payload });
        }
        self.handle(event);
    }

    /// Counts a packet if it is a whole message, the next from its peer, and none has overtaken it.
    #[inline(always)]
    pub(crate) fn admit(&mut self, peer: Peer, head: &Head, len: usize) -> bool {
        let Some(state) = self.peers.get(peer) else { return false };
        let is_next = state.is_next_eager(head) && state.early.is_empty();
        if is_next {
            state.expecting += 1;
            self.counters.count_received(1, len);
        }
        is_next
    }

    fn handle_packet(&mut self, peer: Peer, head: Head, data: &[u8]) {
        let expecting = self.peer(peer).expecting as u32;
        if head.kind != wire::EPOCH {
            self.counters.count_received(1, data.len());
        }
        if !wire::is_ordered(head.kind) {
            return self.dispatch(peer, head, data);
        }
        if wire::sequence(&head) != expecting {
            self.peers[peer].early.insert(wire::sequence(&head), (head, data.into()));
            return;
        }
        self.peers[peer].expecting += 1;
        self.dispatch(peer, head, data);
        while let state = &mut self.peers[peer]
            && !state.early.is_empty()
            && let Some((head, data)) = state.early.remove(&(state.expecting as u32))
        {
            state.expecting += 1;
            self.dispatch(peer, head, &data);
        }
    }

    pub(crate) fn dispatch(&mut self, peer: Peer, head: Head, data: &[u8]) {
        if self.try_dispatch(peer, head, data).is_none() {
            let cause = format!("process {} sent a packet of kind {} that makes no sense", peer.0, head.kind);
            self.notices.push_back(Notice::Fatal(cause.into()));
        }
    }

    /// Checks what a packet says, and acts on it.
    fn try_dispatch(&mut self, peer: Peer, head: Head, data: &[u8]) -> Option<()> {
        let (range, word) = (Range::decode(&head), head.words[0]);
        match head.kind {
            wire::EAGER => self.handle_eager(peer, wire::envelope(&head), data),
            wire::SYNC => self.handle_sync(peer, wire::envelope(&head), data),
            wire::OFFER => {
                let (offer, key) = Offer::decode(data)?;
                self.handle_offer(peer, wire::envelope(&head), offer, key);
            }
            wire::MORE => {
                let id = self.peers[peer].streaming;
                let offset = self.moving(id, peer, false, data.len())?;
                self.expect_more(peer, id, offset + data.len());
                self.handle_data(id, offset, data);
            }
            wire::FRAG => {
                let id = RequestId::from_raw(range.receive);
                self.moving(id, peer, false, data.len())?;
                self.handle_data(id, range.offset, data);
            }
            wire::ACTIVE => self.handle_active(peer, &head, data)?,
            wire::CANCEL => self.handle_cancel(peer, RequestId::from_raw(word as u32)),
            wire::ACK | wire::PUT | wire::FIN | wire::CANCELLED => {
                self.moving(range.send, peer, true, range.len)?;
                match head.kind {
                    wire::ACK => self.park(peer).ranges.push_back(range),
                    wire::PUT => self.handle_put(peer, range, bytemuck::try_pod_read_unaligned(data).ok()?),
                    wire::FIN => self.account(range.send, range.len),
                    _ => self.finish(range.send, Phase::Cancelled),
                }
            }
            wire::PUT_DONE | wire::PUT_FAILED => {
                self.end_piece(range.receive as usize, head.kind == wire::PUT_DONE)
            }
            wire::CREDIT => self.peers[peer].credit += word as usize,
            wire::RECLAIM => self.handle_reclaim(peer, word as usize),
            wire::YIELD => self.handle_yield(peer, word as usize),
            wire::EPOCH => self.handle_epoch(bytemuck::try_pod_read_unaligned(data).ok()?)?,
            wire::ASK_ID..=wire::INSIST => self.handle_offload_control(peer, head)?,
            _ => return None,
        }
        Some(())
    }

    /// The bytes accounted for in a request, if it is under way with `peer` and has `len` more to come.
    #[inline]
    fn moving(&self, id: RequestId, peer: Peer, is_send: bool, len: usize) -> Option<usize> {
        let request = self.requests.get(id)?;
        let is_moving = request.phase != Phase::Waiting && !request.is_done();
        (is_moving
            && request.peer == peer
            && matches!(request.role, Role::Send(_)) == is_send
            && len <= request.pending)
            .then(|| request.len.saturating_sub(request.pending))
    }
}
