//! Turns an operation on an unmapped target into requests.

use dunlin_datatype::Buffer;
use dunlin_engine::{Link, Mode, Pace, Payload, Peer};
use dunlin_runtime::Blocked;

use crate::context::{Context, Delivery, Ticket, await_peer};
use crate::link::Sink;
use crate::marks::Mark;
use crate::segment::SegmentId;
use crate::state::{self, Engine, Links, State};
use crate::wire::{Bulk, Header, Kind, Series};
use crate::{Place, Target};

/// A source of up to this many bytes has been read when its operation has started, whatever the settings.
pub(crate) const ALWAYS_COPIED: usize = 256;

/// The most bytes of one request that combines. The target works on each while the next is on its way.
const LONGEST_COMBINED: usize = 64 << 10;

/// An operation, as one or more requests of one kind.
pub(crate) struct Requests<'a> {
    pub header: Header,
    pub place: Place<'a>,
    /// What the requests carry: as long as the place, or empty.
    pub source: &'a Buffer,
    /// Where their answers go: as long as the place, or empty.
    pub result: &'a Buffer,
    /// The data may be cut at multiples of this.
    pub unit: usize,
}

impl Context {
    /// Puts or gets `local`.
    #[inline(always)]
    pub(crate) fn transfer(&self, kind: Kind, target: &Target, place: Place, local: &Buffer) -> Ticket {
        if let Some(&(key, shortest)) = target.key.as_deref()
            && place.len >= shortest
            && let Some(ticket) = self.try_rdma(kind, target, key, place, local)
        {
            return ticket;
        }
        if place.len > ALWAYS_COPIED
            && place.layout.is_none()
            && place.len >= dunlin_params::get().rma.bulk_size
            && !crate::segment::may_end_abruptly()
        {
            return self.transfer_bulk(kind, target, place, local);
        }
        let (source, result) =
            if kind == Kind::Put { (local, &Buffer::EMPTY) } else { (&Buffer::EMPTY, local) };
        let header = Header::new(kind, target.segment);
        self.request(target.peer(), Requests { header, place, source, result, unit: 1 })
    }

    #[inline(always)]
    pub(crate) fn request(&self, peer: Peer, requests: Requests) -> Ticket {
        let Requests { header, place, source, result, .. } = requests;
        if place.layout.is_some() || !(1..=Link::MIN_FRAGMENT).contains(&place.len) {
            return self.request_pieces(peer, requests);
        }
        let header = Header { len: place.len, at: place.offset as u64, ..header };
        let payload = Payload { buffer: source, offset: 0, len: place.len.min(source.len()) };
        with_room(
            peer,
            #[inline(always)]
            |state, engine| {
                self.issue(&mut state.links, engine, peer, header, payload, Sink::store(result, 0))
            },
        )
    }

    /// Sends a request that carries no data and gets none back.
    pub(crate) fn request_bare(&self, peer: Peer, header: Header) {
        self.request_into(peer, header, &Buffer::EMPTY, 0);
    }

    /// Sends a request that carries no data. Its answer goes to `result`, from `offset` on.
    #[inline(never)]
    pub(crate) fn request_into(&self, peer: Peer, header: Header, result: &Buffer, offset: usize) {
        let _ = with_room(peer, |state, engine| {
            self.issue(&mut state.links, engine, peer, header, Payload::NONE, Sink::store(result, offset))
        });
    }

    #[inline(never)]
    fn request_pieces(&self, peer: Peer, requests: Requests) -> Ticket {
        let (mut done, mut ticket) = (0, Ticket::DONE);
        let mut cutter = Cutter { series: Vec::new(), piece: usize::MAX };
        while done < requests.place.len {
            ticket = with_room(peer, |state, engine| {
                let State { links, scratch, .. } = state;
                let header = cutter.next(&requests, done, links.to(peer, engine).fragment);
                let carried = if requests.source.is_empty() { 0 } else { header.len };
                let mut payload = Payload {
                    buffer: requests.source,
                    offset: done.min(requests.source.len()),
                    len: carried,
                };
                let joined = header.scattered.then(|| join(&cutter.series, payload, scratch));
                payload = joined.as_ref().map_or(payload, Payload::all);
                let sink = Sink::store(requests.result, done);
                done += header.len;
                self.issue(links, engine, peer, header, payload, sink)
            });
        }
        ticket
    }

    /// `operands` holds the new value and then the expected one.
    #[inline(never)]
    pub(crate) fn request_swap(
        &self,
        target: &Target,
        place: Place,
        is_integer: bool,
        operands: &Buffer,
        old: &Buffer,
    ) -> Ticket {
        let header = Header {
            element: is_integer.into(),
            len: place.len,
            at: place.offset as u64,
            ..Header::new(Kind::CompareSwap, target.segment)
        };
        with_room(target.peer(), |state, engine| {
            let sink = Sink::store(old, 0);
            self.issue(&mut state.links, engine, target.peer(), header, Payload::all(operands), sink)
        })
    }

    /// Large data travels as a message, so that the engine picks its protocol and its rails.
    #[inline(never)]
    fn transfer_bulk(&self, kind: Kind, target: &Target, place: Place, local: &Buffer) -> Ticket {
        let peer = target.peer();
        with_room(peer, |state, engine| {
            let (header, bulk, sink) =
                state.start_bulk(engine, kind, peer, target.segment, place.offset, &local.prefix(place.len));
            // SAFETY: the value outlives the buffer, which is only read.
            let payload = unsafe { Buffer::bytes((&raw const bulk).cast(), size_of::<Bulk>()) };
            self.issue(&mut state.links, engine, peer, header, Payload::all(&payload), sink)
        })
    }

    /// Sends one request, and returns what must complete before its local buffers are free.
    #[inline(always)]
    fn issue(
        &self,
        links: &mut Links,
        engine: &mut Engine,
        peer: Peer,
        header: Header,
        payload: Payload,
        sink: Sink,
    ) -> Ticket {
        let link = links.to(peer, engine);
        let header =
            Header { is_answered: header.is_answered | std::mem::take(&mut link.is_stepwise), ..header };
        let number = link.number(header, sink);
        let local = if header.kind.needs_answer() { number } else { 0 };
        let unordered =
            if matches!(header.kind, Kind::BulkPut | Kind::BulkGet) || link.is_near { number } else { 0 };
        let urgent = self.note(engine, peer, Mark { remote: number, local, unordered });
        if !link.try_send(engine, header, payload, if urgent { Pace::Now } else { Pace::Batched }) {
            links.park(engine, peer, header, payload, None);
        }
        if self.delivery == Delivery::Prompt && local == 0 {
            dunlin_runtime::summon(peer);
        }
        Ticket(local)
    }
}

impl State {
    /// Starts this end of the message that puts or gets `local`. Returns the request that starts the other.
    pub(crate) fn start_bulk(
        &mut self,
        engine: &mut Engine,
        kind: Kind,
        peer: Peer,
        segment: SegmentId,
        offset: usize,
        local: &Buffer,
    ) -> (Header, Bulk, Sink) {
        let (context, tag) = &mut self.bulk;
        *tag = (*tag + 1) % (1 << 30);
        let bulk = Bulk { context: context.0, tag: u64::from(*tag), len: local.len() as u64 };
        let (kind, message) = match kind {
            Kind::Put => (Kind::BulkPut, engine.isend(peer, bulk.envelope(), local, Mode::Standard)),
            _ => (Kind::BulkGet, engine.irecv(bulk.pattern(), local)),
        };
        (Header { at: offset as u64, ..Header::new(kind, segment) }, bulk, Sink::Message(message))
    }
}

/// Cuts an operation into pieces that each fit a packet.
struct Cutter {
    /// The runs of the last piece, if the place has gaps.
    series: Vec<Series>,
    /// The most bytes that a piece may have.
    piece: usize,
}

impl Cutter {
    /// The header of the request that starts `done` bytes into the operation.
    #[inline]
    fn next(&mut self, requests: &Requests, done: usize, fragment: usize) -> Header {
        let Requests { header, place, unit, .. } = *requests;
        let whole = |len: usize| (len - len % unit).max(unit);
        let room = if matches!(header.kind, Kind::Put | Kind::Get) {
            fragment
        } else {
            fragment.min(LONGEST_COMBINED)
        };
        let left = place.len - done;
        if place.layout.is_none() {
            let len = if left <= room { left } else { whole(room) };
            return Header { len, at: place.offset.wrapping_add(done) as u64, ..header };
        }
        // A regular layout needs three series at most: a cut run at each end, and those between.
        self.piece = self.piece.min(room.saturating_sub(3 * size_of::<Series>()));
        loop {
            let len = left.min(whole(self.piece));
            Series::describe(place, done, len, &mut self.series);
            if size_of_val(&*self.series) + len <= fragment || len == unit {
                return Header { len, scattered: true, at: self.series.len() as u64, ..header };
            }
            self.piece = len / 2;
        }
    }
}

/// Puts the series and then the data into `scratch`, which must stay as it is while the result is used.
fn join(series: &[Series], data: Payload, scratch: &mut Vec<u8>) -> Buffer {
    let table = bytemuck::cast_slice(series);
    scratch.resize(table.len() + data.len, 0);
    scratch[..table.len()].copy_from_slice(table);
    data.buffer.pack(data.offset, &mut scratch[table.len()..]);
    // SAFETY: the caller leaves `scratch` alone.
    unsafe { Buffer::bytes(scratch.as_ptr(), scratch.len()) }
}

/// Calls `issue` once a bounce buffer is free and the peer does not owe too many answers.
#[inline(always)]
fn with_room(peer: Peer, mut issue: impl FnMut(&mut State, &mut Engine) -> Ticket) -> Ticket {
    loop {
        let issued = state::with(
            #[inline(always)]
            |state, engine| {
                if has_room(state, engine, peer, 1) { Some(issue(state, engine)) } else { None }
            },
        );
        match issued {
            Some(ticket) => return ticket,
            None => await_room(peer),
        }
    }
}

#[inline(always)]
fn has_room(state: &mut State, engine: &mut Engine, peer: Peer, buffers: usize) -> bool {
    state.links.parked + buffers <= state.settings.bounce_buffers
        && state.links.to(peer, engine).active(engine) < state.settings.max_active
}

#[cold]
fn await_room(peer: Peer) {
    let settings = &dunlin_params::get().rma;
    let buffers = match settings.bounce_wait {
        0 => settings.bounce_buffers,
        wanted => wanted.min(settings.bounce_buffers),
    };
    let why = || Blocked::new("a one-sided operation", format!("for room on the way to rank {}", peer.0));
    await_peer(peer, &why, |state, engine| has_room(state, engine, peer, buffers).then_some(()));
}
