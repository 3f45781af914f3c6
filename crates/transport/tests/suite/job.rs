//! Several ends of one transport, stepped by one thread.

use std::time::{Duration, Instant};

use dunlin_datatype::Buffer;
use dunlin_transport::{Busy, Event, Head, Pace, Payload, Peer, Transport};

pub struct Job<T> {
    pub ends: Vec<End<T>>,
    /// Advances a simulated clock.
    pub tick: Box<dyn Fn()>,
}

/// A transport, and all that it has reported.
pub struct End<T> {
    pub transport: T,
    pub packets: Vec<(Peer, Head, Vec<u8>)>,
    pub transfers: Vec<(u64, bool)>,
    pub matched: Vec<u32>,
    pub breaks: Vec<String>,
}

impl<T: Transport> Job<T> {
    pub fn new(transports: impl IntoIterator<Item = T>) -> Self {
        Self { ends: transports.into_iter().map(End::new).collect(), tick: Box::new(|| ()) }
    }

    /// Polls every end until `is_done`.
    #[track_caller]
    pub fn until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_done(self) {
            let breaks: Vec<_> = self.ends.iter().flat_map(|end| &end.breaks).collect();
            assert!(breaks.is_empty() && Instant::now() < deadline, "stuck, after the failures {breaks:?}");
            (self.tick)();
            self.ends.iter_mut().for_each(End::poll);
        }
    }

    /// Sends a packet as soon as there is room.
    #[track_caller]
    pub fn send(&mut self, from: usize, to: usize, head: Head, data: &[u8], pace: Pace) {
        self.until(|job| job.ends[from].try_send(to, head, data, pace).is_ok());
    }

    /// Sends an empty packet, waits for it and forgets it.
    #[track_caller]
    pub fn signal(&mut self, from: usize, to: usize) {
        self.send(from, to, head(u64::MAX), &[], Pace::Now);
        self.until(|job| job.ends[to].packets.pop_if(|packet| packet.1 == head(u64::MAX)).is_some());
    }
}

impl<T: Transport> End<T> {
    pub fn new(transport: T) -> Self {
        Self {
            transport,
            packets: Vec::new(),
            transfers: Vec::new(),
            matched: Vec::new(),
            breaks: Vec::new(),
        }
    }

    pub fn try_send(&mut self, to: usize, head: Head, data: &[u8], pace: Pace) -> Result<(), Busy> {
        let mut copy = data.to_vec();
        // SAFETY: `copy` outlives the call, after which the transport has no claim on it.
        let buffer = unsafe { Buffer::bytes(copy.as_ptr(), copy.len()) };
        self.transport.link(Peer(to as u32));
        let sent = self.transport.send(Peer(to as u32), head, Payload::all(&buffer), pace);
        copy.fill(0xdd);
        std::hint::black_box(copy);
        sent
    }

    pub fn poll(&mut self) {
        let event = self.transport.poll();
        self.record(event);
    }

    pub fn record(&mut self, event: Option<Event>) {
        match event {
            Some(Event::Packet(packet)) => {
                // SAFETY: a payload stays in place until the next poll.
                self.packets.push((packet.peer, packet.head, unsafe { &*packet.payload }.to_vec()))
            }
            Some(Event::Transferred { token, succeeded }) => self.transfers.push((token, succeeded)),
            Some(Event::Failed { cause, .. }) => self.breaks.push(cause.into()),
            Some(Event::Matched(token)) => self.matched.push(token),
            None => {}
        }
    }

    /// Checks that the packets are those numbered `0..count`, each once and with its own contents.
    #[track_caller]
    pub fn expect_numbered(&mut self, count: usize) {
        self.packets.sort_by_key(|packet| packet.1.words[0]);
        assert_eq!(self.packets.len(), count);
        for (number, (_, got, data)) in (0..).zip(self.packets.drain(..)) {
            assert_eq!(got, head(number));
            assert!(data == bytes(number, data.len()), "packet {number} of {} bytes is damaged", data.len());
        }
    }
}

/// A head that uses all of its bits.
pub fn head(number: u64) -> Head {
    Head {
        kind: (number % u64::from(Head::RESERVED_KINDS)) as u8,
        words: [number, !number, number.rotate_right(7)],
    }
}

pub fn bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut data = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut data);
    data
}
