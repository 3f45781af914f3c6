//! Receiving: which sockets to look at, and what to do with their bytes.

use std::ptr::slice_from_raw_parts_mut;

use super::Tcp;
use super::frame::{Decoder, Frame, Header, Malformed};
use super::socket::{Token, explain};
use crate::{Event, Head, Packet, Payload, Region};

/// How far to read beyond the frame at hand.
const AHEAD: usize = 128 << 10;
/// How far to read ahead where a long payload is likely to come, whose bytes should go straight to their place.
const AHEAD_OF_LONG: usize = 2 << 10;
/// For how many packets after a long one another is thought likely.
const LONG_MEMORY: u8 = 4;
/// How many polls in a row may read one socket directly, which saves a system call when it has input.
const STREAK: u32 = 7;
/// The streak for the only connection, where epoll could add nothing but new connections.
const LONE_STREAK: u32 = 63;
/// How many input buffers are kept for reuse.
const SPARE_BUFFERS: usize = 4;

/// The place of a packet's payload, as the engine has announced it.
pub(super) struct Destination {
    head: Head,
    place: Region,
    /// How much is in place, once the packet has begun to arrive. The place is then cut to its length.
    filled: Option<usize>,
}

impl Destination {
    pub fn new(head: Head, place: Region) -> Self {
        Self { head, place, filled: None }
    }

    /// Takes over the packet if the decoder holds its start.
    fn begin(&mut self, decoder: &mut Decoder) {
        if let Some((start, len)) = decoder.divert(self.head, self.place.len) {
            // SAFETY: the engine keeps the place valid, and the packet fits it.
            unsafe { dunlin_sys::copy_once(self.place.base, start.as_ptr(), start.len()) };
            (self.filled, self.place.len) = (Some(start.len()), len);
        }
    }

    /// What is missing of a packet that has begun.
    fn due(&self) -> Option<*mut [u8]> {
        let (filled, Region { base, len }) = (self.filled?, self.place);
        Some(slice_from_raw_parts_mut(base.wrapping_add(filled), len - filled))
    }
}

impl Tcp {
    /// Returns the next event. The stream `likely` is where the caller expects it.
    #[inline]
    pub(super) fn next_event(&mut self, likely: Option<usize>) -> Option<Event> {
        let had_input = self.current.is_some();
        if let Some(event) = self.deliver() {
            return Some(event);
        }
        self.send_batches();
        if self.ready.is_empty() {
            // The socket was just read dry. Callers poll until they get `None`, so give that without a system call.
            if had_input && self.was_read_dry {
                return self.events.pop_front();
            }
            let most = if self.streams.len() == 1 { LONE_STREAK } else { STREAK };
            match likely {
                Some(id)
                    if self.streak < most
                        && (self.spin.may_read() || self.expects_long(id))
                        && self.blocked == 0 =>
                {
                    self.streak += 1;
                    self.read(id);
                    return self.deliver();
                }
                _ => {
                    self.streak = 0;
                    self.poller.ready(&mut self.ready);
                }
            }
        }
        while let Some((token, has_input)) = self.ready.pop_front() {
            self.handle_ready(token, has_input);
            if let Some(event) = self.deliver() {
                return Some(event);
            }
        }
        self.events.pop_front()
    }

    fn handle_ready(&mut self, token: Token, has_input: bool) {
        match token {
            Token::Stream(id) => {
                if let Some(peer) =
                    self.streams.get(id).filter(|stream| stream.is_blocked).map(|stream| stream.peer)
                {
                    self.write(id);
                    self.feed_rails(peer);
                }
                self.activity += 1;
                if has_input {
                    self.read(id);
                }
                return;
            }
            Token::Call(id) => self.manager.handle_call(id),
            Token::Listener(index) => self.manager.handle_listener(index),
            Token::Clock => self.handle_time(),
        }
        self.take_outcomes();
    }

    #[inline]
    fn expects_long(&self, id: usize) -> bool {
        !self.exposures.is_empty()
            || self.streams.get(id).is_some_and(|stream| stream.since_long < LONG_MEMORY)
    }

    /// Reads once from a stream, and makes it the current one if anything came.
    #[inline]
    fn read(&mut self, id: usize) {
        let expects_long = self.expects_long(id);
        let Some(stream) = self.streams.get_mut(id) else { return };
        let of_packet = stream.destination.as_ref().and_then(Destination::due).map(Ok);
        let of_put = || Some(self.exposures.locate(stream.peer, stream.decoder.due()?));
        let place = match of_packet.or_else(of_put) {
            // SAFETY: whoever announced or exposed the memory keeps it valid.
            Some(Ok(place)) => unsafe { &mut *place },
            // The rest of a put that is being dropped. Only the pages that this read fills are ever touched.
            Some(Err(_)) if self.is_leaving => {
                &mut vec![0; stream.decoder.due().map_or(0, |chunk| chunk.len)][..]
            }
            Some(Err(malformed)) => return self.reject(id, malformed),
            None => &mut [],
        };
        if stream.decoder.buffer.capacity() == 0 {
            stream.decoder.buffer = self.spare_buffers.pop().unwrap_or_default();
        }
        let room = stream.decoder.room(if expects_long { AHEAD_OF_LONG } else { AHEAD });
        let (due, asked) = (place.len(), place.len() + room.len());
        let len = match stream.socket.read([place, room]) {
            Ok(0) => return self.reclaim_buffer(id),
            Ok(len) => len,
            Err(error) => return self.lose(id, &explain(error)),
        };
        self.activity += 1;
        self.spin.found_input();
        stream.decoder.filled(len.saturating_sub(due));
        let receipt = stream.decoder.landed(len.min(due));
        if let Some(Destination { filled: Some(filled), .. }) = &mut stream.destination {
            *filled += len.min(due);
        }
        (self.current, self.latest, self.was_read_dry) = (Some(id), Some(id), len < asked);
        self.send_receipt(id, receipt);
    }

    /// Returns a queued event, or the next packet that has been read.
    #[inline]
    fn deliver(&mut self) -> Option<Event> {
        while let Some(id) = self.current {
            let stream = &mut self.streams[id];
            let peer = stream.peer;
            if let Some(Destination { head, place, .. }) =
                stream.destination.take_if(|destination| destination.filled == Some(destination.place.len))
            {
                let payload = slice_from_raw_parts_mut(place.base, place.len);
                return Some(Event::Packet(Packet { peer, head, payload }));
            }
            let handled = match stream.decoder.next() {
                Ok(Some(Frame::Packet(head, payload))) => {
                    stream.destination.take_if(|destination| destination.head == head);
                    stream.since_long = stream.since_long.saturating_add(1);
                    return Some(Event::Packet(Packet { peer, head, payload }));
                }
                Ok(Some(Frame::Data(chunk, data))) => {
                    stream.carries_data = true;
                    // SAFETY: whoever exposed the memory keeps it valid for puts.
                    let copied = self
                        .exposures
                        .locate(peer, chunk)
                        .map(|place| unsafe { (*place).copy_from_slice(data) });
                    // A process that leaves has withdrawn the memory of receives that it never finished.
                    let copied = if self.is_leaving { Ok(()) } else { copied };
                    copied.map(|()| self.send_receipt(id, chunk.receipt))
                }
                Ok(Some(Frame::Receipt(put))) => self.handle_receipt(peer, put),
                Ok(Some(Frame::Goodbye)) => {
                    self.handle_goodbye(id);
                    Ok(())
                }
                Ok(Some(Frame::Leave(step))) => {
                    self.handle_leave(peer, step);
                    Ok(())
                }
                Ok(None) => {
                    stream
                        .destination
                        .iter_mut()
                        .for_each(|destination| destination.begin(&mut stream.decoder));
                    self.current = None;
                    self.reclaim_buffer(id);
                    Ok(())
                }
                Err(malformed) => Err(malformed),
            };
            if let Err(malformed) = handled {
                self.reject(id, malformed);
            }
        }
        self.events.pop_front()
    }

    fn send_receipt(&mut self, id: usize, receipt: Option<u64>) {
        if let Some(put) = receipt.filter(|_| !self.streams[id].said_goodbye) {
            let peer = self.streams[id].peer;
            self.streams[id].push(Header::receipt(put), Payload::NONE);
            self.write(id);
            self.feed_rails(peer);
        }
    }

    #[inline]
    fn reclaim_buffer(&mut self, id: usize) {
        let decoder = &mut self.streams[id].decoder;
        if decoder.is_empty() {
            self.spare_buffers.truncate(SPARE_BUFFERS);
            self.spare_buffers.push(decoder.take_buffer());
        }
    }

    #[cold]
    fn reject(&mut self, id: usize, Malformed(what): Malformed) {
        self.lose(id, &format!("it sent {what}"));
    }
}
