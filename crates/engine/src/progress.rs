//! The poll: read input, put it in order, hand it to its protocol, and retry parked work.

use std::ops::ControlFlow;

use dunlin_transport::{Event, Head, Packet};

use crate::active::ABOVE;
use crate::endpoint::State;
use crate::flow::Account;
use crate::receive::Delivery;
use crate::wire::{self, Eager, Range, Rts};
use crate::{Busy, Engine, Link, Notice, Peer, RequestId, Transport};

/// The most events that one poll handles, so that output and the caller get their turns.
const BATCH: usize = 64;
/// How many peers' parked work one poll retries.
const TURNS: usize = 4;

impl<T: Transport> Engine<T> {
    /// Polls once, and tells whether anything happened. Look for [notices](Self::next_notice) if so.
    #[inline(always)]
    pub fn progress(&mut self) -> bool {
        (self.endpoints.transport.has_input() && self.handle_input())
            | (self.endpoints.has_pending_work && self.retry_pending_work())
    }

    /// Whether a poll would have nothing to do, and no message is waiting for a receive.
    #[inline(always)]
    pub fn is_idle(&mut self) -> bool {
        self.unexpected.is_empty()
            && !self.endpoints.has_pending_work
            && !self.endpoints.transport.has_input()
    }

    /// Whether some receiver may be deciding whether to wait for this rank's share of a copy.
    #[inline(always)]
    pub fn has_exposed_sends(&self) -> bool {
        self.rendezvous.has_exposed_sends()
    }

    /// How many receives wait for their messages.
    #[inline(always)]
    pub fn count_posted(&self) -> usize {
        self.requests.count_posted()
    }

    /// Grows whenever a packet or transfer moves, the epochs' own aside.
    #[inline]
    pub fn activity(&self) -> u64 {
        let counters = self.counters();
        counters.packets_sent + counters.packets_received + counters.transfers
    }

    /// Whether anything is parked, which only this rank's polls will move.
    #[inline]
    pub fn has_parked_work(&self) -> bool {
        self.endpoints.has_pending_work
    }

    /// Whether all that this rank has given up waiting for has left it, or is for a process that is gone.
    pub fn is_settled(&mut self) -> bool {
        self.requests.detached_sends().all(|peer| self.endpoints.state(peer) != State::Open)
            && self.endpoints.backlog().is_empty()
            && self.endpoints.transport.flush()
    }

    /// Counts and decodes a packet that is a whole message and comes in its turn.
    #[inline(always)]
    pub(crate) fn admit_eager<'a>(&mut self, peer: Peer, head: Head, data: &'a [u8]) -> Option<Eager<'a>> {
        let is_admitted = head.kind <= wire::SYNC && self.endpoints.admit(peer, &head, data.len());
        if is_admitted { Some(Eager::decode(peer, &head, data)) } else { None }
    }

    /// Puts any packet in order, and acts on it.
    #[inline(always)]
    pub(crate) fn handle_packet(&mut self, peer: Peer, head: Head, data: &[u8]) {
        // In pieces, the head stays in the caller's registers on the path that does not come here.
        let [first, second, third] = head.words;
        self.sequence_and_dispatch(peer, head.kind, (first, second), third, data);
    }

    /// # Safety
    /// The event is the transport's latest.
    #[inline(never)]
    pub(crate) unsafe fn handle_event(&mut self, event: Event) {
        match event {
            Event::Packet(Packet { peer, head, payload }) => {
                // SAFETY: a payload stays in place until the next poll, and no handler polls.
                self.handle_packet(peer, head, unsafe { &*payload })
            }
            Event::Transferred { token, succeeded } if token & ABOVE != 0 => {
                self.handle_transfer_from_above(token, succeeded)
            }
            Event::Transferred { token, succeeded } => {
                self.rendezvous.handle_transferred(&mut self.endpoints, &mut self.requests, token, succeeded);
            }
            Event::Matched(token) => self.handle_matched(token),
            // No launcher tells of the processes of other jobs.
            Event::Failed { peer: Some(peer), .. }
                if peer.0 >= self.identity.size && self.faults.is_tolerant =>
            {
                self.declare_failed(peer)
            }
            Event::Failed { peer, cause } => self.handle_failure(peer, cause),
        }
    }

    /// Acts on a packet whose turn it is.
    #[inline(never)]
    pub(crate) fn dispatch(&mut self, peer: Peer, head: Head, data: &[u8]) {
        self.dispatch_inline(peer, head, data);
    }

    #[inline(always)]
    fn dispatch_inline(&mut self, peer: Peer, head: Head, data: &[u8]) {
        if self.try_dispatch(peer, head, data).is_none() && !self.endpoints[peer].has_failed() {
            let cause = format!("process {} sent a packet of kind {} that makes no sense", peer.0, head.kind);
            self.handle_failure(Some(peer), cause.into());
        }
    }

    /// Handles a batch of events. It stops early where the caller has something to go on with, and may post the next
    /// message's receive meanwhile, which spares that message a copy. Besides, a look for a packet that has not come can cost
    /// a cache miss, which the caller's next send would wait for.
    #[inline(never)]
    fn handle_input(&mut self) -> bool {
        let mut was_inline = false;
        for handled in 0..BATCH {
            let flow = match self.endpoints.transport.poll_inline() {
                Some(Packet { peer, head, payload }) => {
                    was_inline = true;
                    // SAFETY: a payload stays in place until the next poll.
                    match unsafe { &*payload } {
                        // This copy of the handler needs no call, and no test of the length.
                        data if data.len() <= Link::SHORT => self.handle_in_batch(peer, head, data),
                        data => {
                            let [first, second, third] = head.words;
                            self.handle_longer(peer, head.kind, (first, second), third, data)
                        }
                    }
                }
                None if was_inline => break,
                None => match self.poll_and_handle() {
                    Some(flow) => flow,
                    None => return handled > 0,
                },
            };
            if flow.is_break() {
                break;
            }
        }
        true
    }

    /// `None` if nothing has happened.
    #[inline(never)]
    fn poll_and_handle(&mut self) -> Option<ControlFlow<()>> {
        Some(match self.endpoints.transport.poll()? {
            Event::Packet(Packet { peer, head, payload }) => {
                // SAFETY: a payload stays in place until the next poll.
                self.handle_in_batch(peer, head, unsafe { &*payload })
            }
            event => {
                // SAFETY: the event has just been polled.
                unsafe { self.handle_event(event) };
                ControlFlow::Continue(())
            }
        })
    }

    #[inline(never)]
    fn handle_longer(
        &mut self,
        peer: Peer,
        kind: u8,
        (first, second): (u64, u64),
        third: u64,
        data: &[u8],
    ) -> ControlFlow<()> {
        self.handle_in_batch(peer, Head { kind, words: [first, second, third] }, data)
    }

    #[inline(always)]
    fn handle_in_batch(&mut self, peer: Peer, head: Head, data: &[u8]) -> ControlFlow<()> {
        let is_pause = if let Some(message) = self.admit_eager(peer, head, data) {
            let Delivery::Posted(id) = self.handle_eager(message, None) else {
                return ControlFlow::Continue(());
            };
            id == self.requests.awaited || !self.requests.has_posted()
        } else {
            std::hint::cold_path();
            let (unexpected, ended) = (self.unexpected.len(), self.requests.count_ended());
            self.handle_packet(peer, head, data);
            // Where threads share the engine, a poll copies one long payload.
            self.unexpected.len() > unexpected
                || self.actives.take_batch_end()
                || data.len() >= Link::LONG && self.rendezvous.copies.is_enabled()
                || self.requests.count_ended() != ended && !self.requests.has_posted()
        };
        if is_pause { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    #[inline(never)]
    fn retry_pending_work(&mut self) -> bool {
        let before = self.activity() + self.notices.len() as u64;
        self.advance_epoch();
        self.rendezvous.poll_device_copies(&mut self.endpoints, &mut self.requests);
        self.rendezvous.retry_wanted(&mut self.endpoints, &mut self.requests);
        for _ in 0..self.endpoints.backlog().len().min(TURNS) {
            // A refusal ends the turn, and leaves the rest parked.
            let _ = self.retry_peer(self.endpoints.backlog()[0]);
            self.endpoints.end_turn();
        }
        self.run_chores();
        let has_copies = self.rendezvous.copies.has_untaken();
        if has_copies {
            self.notices.push_back(Notice::Copy);
        }
        self.endpoints.has_pending_work = !(self.advance_offload()
            && self.endpoints.backlog().is_empty()
            && self.rendezvous.is_idle()
            && !self.actives.has_chores()
            && self.epoch.is_quiet());
        self.endpoints.has_pending_work |= has_copies;
        self.activity() + self.notices.len() as u64 != before
    }

    fn retry_peer(&mut self, peer: Peer) -> Result<(), Busy> {
        self.endpoints.retry_controls(peer)?;
        self.rendezvous.start_puts(&mut self.endpoints, &mut self.requests, peer);
        self.retry_ordered(peer)?;
        self.rendezvous.send_fragments(&mut self.endpoints, &mut self.requests, peer)
    }

    #[inline(never)]
    fn sequence_and_dispatch(
        &mut self,
        peer: Peer,
        kind: u8,
        (first, second): (u64, u64),
        third: u64,
        data: &[u8],
    ) {
        let head = Head { kind, words: [first, second, third] };
        if head.kind == wire::EPOCH {
            self.endpoints.connect(peer);
        } else if !wire::is_ordered(head.kind) {
            self.endpoints.count_unordered_received(peer, data.len());
        } else {
            self.endpoints.counters.count_received(data.len());
            let endpoint = self.endpoints.connect(peer);
            endpoint.credit += Account::credit_riding_on(&head);
            if !endpoint.sequencer.admit(head, data) {
                return;
            }
        }
        self.dispatch_inline(peer, head, data);
        while let Some((head, data)) = self.endpoints[peer].sequencer.next_early() {
            self.dispatch(peer, head, &data);
        }
    }

    /// Checks what a packet says, and acts on it.
    #[inline(always)]
    fn try_dispatch(&mut self, peer: Peer, head: Head, data: &[u8]) -> Option<()> {
        let (range, word) = (Range::decode(&head), head.words[0]);
        match head.kind {
            wire::EAGER | wire::SYNC => _ = self.handle_eager(Eager::decode(peer, &head, data), None),
            // The rest of such a message may never come, and agreements rely on the dead staying silent.
            wire::RTS | wire::ACTIVE if self.endpoints[peer].has_failed() => {}
            wire::RTS => {
                let (rts, key) = Rts::decode(data)?;
                self.handle_rts(peer, wire::envelope(&head), rts, key);
            }
            wire::MORE => {
                let id = self.endpoints[peer].streaming;
                let offset = self.moved(id, peer, false, data.len())?;
                self.expect_more(id, offset + data.len());
                self.handle_data(id, offset, data);
            }
            wire::FRAG => {
                let id = RequestId::from_raw(range.receive);
                self.moved(id, peer, false, data.len())?;
                self.handle_data(id, range.offset, data);
            }
            wire::COPIED => {
                let id = RequestId::from_raw(range.receive);
                self.moved(id, peer, false, range.len)?;
                self.requests.account(id, range.len);
            }
            wire::ACTIVE => self.handle_active(peer, &head, data)?,
            wire::CANCEL => self.handle_cancel(peer, RequestId::from_raw(word as u32)),
            wire::CANCELLED => {
                self.moved(range.send, peer, true, 0).filter(|_| !self.endpoints[peer].has_failed())?;
                let phase = self.withdrawn(range.send);
                self.rendezvous.abort(&mut self.endpoints, &mut self.requests, range.send, phase);
            }
            wire::CTS | wire::PUT | wire::FIN => {
                self.moved(range.send, peer, true, range.len)
                    .filter(|_| !self.endpoints[peer].has_failed())?;
                let Self { rendezvous, endpoints, requests, .. } = self;
                match head.kind {
                    wire::CTS => rendezvous.handle_cts(endpoints, requests, peer, range, data),
                    wire::PUT => rendezvous.handle_put(
                        endpoints,
                        peer,
                        range,
                        bytemuck::try_pod_read_unaligned(data).ok()?,
                    ),
                    _ => rendezvous.account_send(endpoints, requests, range.send, range.len),
                }
            }
            wire::PUT_DONE | wire::PUT_FAILED => {
                let (place, succeeded) = (range.receive as usize, head.kind == wire::PUT_DONE);
                self.rendezvous.end_piece(&mut self.endpoints, &mut self.requests, place, succeeded)?;
            }
            wire::CREDIT => self.endpoints[peer].credit += word as usize,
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
    fn moved(&self, id: RequestId, peer: Peer, is_send: bool, len: usize) -> Option<usize> {
        let request = self.requests.get(id)?;
        (request.is_under_way()
            && request.peer == peer
            && request.is_send() == is_send
            && len <= request.pending)
            .then(|| request.len.saturating_sub(request.pending))
    }
}
