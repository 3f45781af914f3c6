//! Handles arriving packets. As a target, this process checks each request's range, acts on it and answers.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Builder, Layout};
use dunlin_engine::{Mode, Pace, Payload, Peer};

use crate::segment::Exposed;
use crate::station::{Engine, Station};
use crate::wire::{Bulk, Header, Kind, Series};
use crate::{Error, Result};

const ANSWER: Header = Header::bare(Kind::Answer);

#[inline]
pub(crate) fn handle(station: &mut Station, engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) {
    match header.kind {
        Kind::Answer => station.links.to(peer, engine).handle_answer(engine, payload),
        Kind::Refusal => station.links.to(peer, engine).refusal.extend_from_slice(payload),
        Kind::Ping => station.links.send_bytes(engine, peer, ANSWER, &[]),
        Kind::BulkPut | Kind::BulkGet => serve_bulk(station, engine, peer, header, payload),
        _ => {
            if let Err(error) = serve(station, engine, peer, header, payload) {
                refuse(station, engine, peer, &error);
                if header.is_answered {
                    station.links.send_bytes(engine, peer, ANSWER, &[]);
                }
            }
        }
    }
}

#[inline]
fn serve(
    station: &mut Station,
    engine: &mut Engine,
    peer: Peer,
    header: Header,
    payload: &[u8],
) -> Result<()> {
    let Station { segments, links, scratch, .. } = station;
    let segment = segments.get(header.segment)?;
    let (memory, data) = if header.scattered {
        let (series, data) = payload.split_at(header.at as usize * size_of::<Series>());
        (scattered(segment, bytemuck::cast_slice(series))?, data)
    } else {
        (contiguous(segment, header.at, header.len)?, payload)
    };
    match header.kind {
        Kind::Put => memory.unpack(0, data),
        Kind::Get => links.send(engine, peer, ANSWER, Payload::all(&memory), Pace::Now),
        Kind::Combine => segment.atomics.combine(header.kernel(), &memory, 0, data, &mut []),
        _ => {
            scratch.resize(header.len, 0);
            if header.kind == Kind::Fetch {
                segment.atomics.combine(header.kernel(), &memory, 0, data, scratch);
            } else {
                let (new, expected) = data.split_at(header.len);
                // SAFETY: the range was checked, and the engine is held.
                unsafe { segment.atomics.compare_swap(memory.base(), new, expected, scratch) };
            }
            links.send_bytes(engine, peer, ANSWER, scratch);
        }
    }
    if header.is_answered && !header.kind.needs_answer() {
        links.send_bytes(engine, peer, ANSWER, &[]);
    }
    Ok(())
}

/// A refused transfer still meets its message, with no memory behind it.
fn serve_bulk(station: &mut Station, engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) {
    let bulk: Bulk = bytemuck::pod_read_unaligned(payload);
    let segment = station.segments.get(header.segment);
    let memory = segment.and_then(|segment| contiguous(segment, header.at, bulk.len as usize));
    let memory = memory.inspect_err(|error| refuse(station, engine, peer, error)).unwrap_or(Buffer::EMPTY);
    if header.kind == Kind::BulkPut {
        let receive = engine.irecv(bulk.pattern(), &memory);
        station.links.park(engine, peer, ANSWER, Payload::NONE, Some(receive));
    } else {
        let send = engine.isend(peer, bulk.envelope(), &memory, Mode::Standard);
        engine.detach(send);
        station.links.send_bytes(engine, peer, ANSWER, &[]);
    }
}

#[inline]
fn contiguous(segment: &Exposed, offset: u64, len: usize) -> Result<Buffer> {
    let start = i128::from(offset as i64);
    segment.check(start..start + len as i128)?;
    // SAFETY: the range is exposed, and its owner keeps it so until the origin has seen its request complete.
    Ok(unsafe { Buffer::bytes(segment.base.wrapping_add(offset as usize), len) })
}

#[inline(never)]
fn scattered(segment: &Exposed, all: &[Series]) -> Result<Buffer> {
    let mut layout = Builder::new(all.len());
    for &series in all {
        let (first, last, len) = (series.run(0), series.run(series.count - 1), i128::from(series.len));
        // The gaps between runs need not be attached to a dynamic segment.
        if segment.check(first.min(last)..first.max(last) + len).is_err() {
            (0..series.count)
                .try_for_each(|index| segment.check(series.run(index)..series.run(index) + len))?;
        }
        let run = Layout::dense(series.len as usize).with_extent(series.stride as isize);
        layout.push(first as isize, series.count as usize, &run).expect("exposed memory has addresses");
    }
    // SAFETY: as in `contiguous`, for every run.
    Ok(unsafe { Buffer::typed(segment.base, 1, &Arc::new(layout.finish())) })
}

#[cold]
fn refuse(station: &mut Station, engine: &mut Engine, peer: Peer, error: &Error) {
    let text = format!("{error}\n");
    for part in text.as_bytes().chunks(station.links.to(peer, engine).fragment) {
        station.links.send_bytes(engine, peer, Header::bare(Kind::Refusal), part);
    }
}
