//! Sending: packets on the main connection, and puts in chunks on whichever rail has room.

use super::Tcp;
use super::frame::{Chunk, Header, Malformed};
use super::routes::State;
use super::socket::explain;
use super::stream::{SMALL, append, bytes_of};
use crate::{Busy, Event, Head, Pace, Payload, Peer, Refusal, Started, Transfer};

/// What control packets may add to a full backlog.
const CONTROL_ROOM: usize = 16 << 10;

/// The longest payload that is batched. Copying more would cost what sharing a write saves.
pub(super) const BATCHED: usize = 48 << 10;

/// A put that is not done.
pub(super) struct Put {
    pub peer: Peer,
    pub transfer: Transfer,
    /// How many of its bytes rails have taken.
    taken: usize,
    /// Its chunks that a later packet could still overtake.
    unsettled: usize,
}

impl Tcp {
    #[inline]
    pub(super) fn send_packet(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let header = Header::packet(head, payload.len);
        let limit = self.backlog(pace);
        let Some(&State::Open { main: id }) = self.routes.get(&peer).map(|route| &route.state) else {
            return self.send_unconnected(peer, header, payload, pace);
        };
        let stream = &mut self.streams[id];
        if stream.queued() >= limit {
            return Err(Busy);
        }
        if payload.len > SMALL || stream.queued() > SMALL {
            stream.borrow_queue(&mut self.spare_queues);
        }
        let queued = stream.queued() + Header::LEN + payload.len;
        let waits = match pace {
            // The packet that follows must not be refused.
            Pace::Followed => payload.len <= SMALL && queued < limit,
            Pace::Batched if payload.len <= BATCHED && queued < self.settings.batch && !stream.is_blocked => {
                self.batches.hold(id, &mut stream.burst)
            }
            _ => false,
        };
        if !waits
            && payload.len > SMALL
            && let Some(data) = bytes_of(payload)
        {
            match stream.write_through(header, data) {
                Ok(()) => self.after_write(id),
                Err(error) => self.lose(id, &explain(error)),
            }
            return Ok(());
        }
        stream.push(header, payload);
        if !(waits || stream.is_blocked) {
            self.write(id);
        }
        Ok(())
    }

    #[cold]
    fn send_unconnected(
        &mut self,
        peer: Peer,
        header: Header,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let limit = self.backlog(pace);
        self.route(peer).is_needed |= pace != Pace::Control;
        match &mut self.connect(peer).state {
            State::Dialing { queue } if queue.len() >= limit => return Err(Busy),
            State::Dialing { queue } => append(queue, header, payload),
            // A peer that has left needs nothing more, and a failure has been reported.
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn backlog(&self, pace: Pace) -> usize {
        self.settings.backlog + if pace == Pace::Control { CONTROL_ROOM } else { 0 }
    }

    /// Writes the batched sends.
    #[inline]
    pub(super) fn send_batches(&mut self) {
        while let Some(id) = self.batches.release() {
            if let Some(stream) = self.streams.get_mut(id) {
                stream.burst.end();
                self.write(id);
            }
        }
    }

    /// Writes a stream's output, as far as the socket takes it.
    pub(super) fn write(&mut self, id: usize) {
        match self.streams[id].write() {
            Ok(finished) => {
                finished.into_iter().for_each(|put| self.settle(put));
                self.after_write(id);
            }
            Err(error) => self.lose(id, &explain(error)),
        }
    }

    #[inline]
    fn after_write(&mut self, id: usize) {
        let stream = &mut self.streams[id];
        let is_blocked = !stream.is_drained();
        stream.return_queue(&mut self.spare_queues);
        if stream.heard_goodbye && !is_blocked {
            return self.retire(id);
        }
        if is_blocked != stream.is_blocked {
            self.blocked = if is_blocked { self.blocked + 1 } else { self.blocked - 1 };
            if let Err(error) = stream.set_blocked(id, is_blocked) {
                return self.lose(id, &explain(error));
            }
        }
        if !std::mem::replace(&mut stream.is_watched, true) {
            self.watched.push(id);
            self.arm_clock();
        }
    }

    pub(super) fn start_put(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        match self.connect(peer).state {
            State::Open { .. } if transfer.local.len == 0 => return Ok(Started::Done),
            State::Open { .. } => {}
            State::Dialing { .. } => return Err(Refusal::Busy),
            State::Idle | State::Gone => return Err(Refusal::Failed),
        }
        self.find_rails(peer);
        let id = self.puts.insert(Put { peer, transfer, taken: 0, unsettled: 0 });
        self.route(peer).puts.push_back(id);
        let earlier = self.events.len();
        self.feed_rails(peer);
        let is_this_one = |event: &mut Event| matches!(*event, Event::Transferred { token, succeeded: true } if token == transfer.token);
        let is_done = self.events.len() > earlier && self.events.pop_back_if(is_this_one).is_some();
        Ok(if is_done { Started::Done } else { Started::Pending })
    }

    /// Hands chunks to the peer's connections in turn, until none is left or none has room.
    pub(super) fn feed_rails(&mut self, peer: Peer) {
        loop {
            let Some(route) = self.routes.get_mut(&peer) else { return };
            let (State::Open { main }, Some(&put_id)) = (&route.state, route.puts.front()) else { return };
            let Some(place) = route.streams.iter().position(|&id| !self.streams[id].is_blocked) else {
                return;
            };
            let id = route.streams[place];
            route.streams[place..].rotate_left(1);
            if self.streams[id].is_drained() {
                let put = &mut self.puts[put_id];
                let Transfer { local, key, offset, .. } = put.transfer;
                let most = if route.streams.len() > 1 { self.settings.chunk } else { local.len };
                let len = most.min(local.len - put.taken).min(u32::MAX as usize);
                // Packets follow the main connection's chunks, but could overtake any other's.
                let receipt = (id != *main).then_some(put_id as u64);
                let chunk = Chunk { key: key.words[0], offset: (offset + put.taken) as u64, len, receipt };
                let data = std::ptr::slice_from_raw_parts(local.base.wrapping_add(put.taken), len);
                let report_to = receipt.is_none().then_some(put_id);
                self.streams[id].start(Header::chunk(chunk), data, report_to);
                put.taken += len;
                put.unsettled += 1;
                if put.taken == local.len {
                    route.puts.pop_front();
                }
            }
            self.write(id);
        }
    }

    pub(super) fn handle_receipt(&mut self, peer: Peer, id: u64) -> Result<(), Malformed> {
        match self.puts.get(id as usize) {
            Some(put) if put.peer == peer && put.unsettled > 0 => self.settle(id as usize),
            _ => return Err(Malformed("a receipt for nothing")),
        }
        Ok(())
    }

    fn settle(&mut self, id: usize) {
        let Some(put) = self.puts.get_mut(id).filter(|put| put.unsettled > 0) else { return };
        put.unsettled -= 1;
        if put.unsettled == 0 && put.taken == put.transfer.local.len {
            let token = self.puts.remove(id).transfer.token;
            self.events.push_back(Event::Transferred { token, succeeded: true });
        }
    }
}
