//! Handles arriving packets. As a target, this process checks each request's range, acts on it and answers.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Builder, Layout};
use dunlin_engine::{Link, Mode, Pace, Payload, Peer};

use crate::copy::store_once;
use crate::lock::{LockMode, Reply, queue};
use crate::segment::Exposed;
use crate::state::{Engine, State};
use crate::wire::{Bulk, Header, Kind, Series};
use crate::{Error, Result, order};

const ANSWER: Header = Header::bare(Kind::Answer);

#[inline(always)]
pub(crate) fn handle(state: &mut State, engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) {
    match header.kind {
        Kind::Answer => state.links.to(peer, engine).handle_answer(engine, payload),
        Kind::Put | Kind::Get | Kind::Combine | Kind::Fetch | Kind::CompareSwap => {
            if let Err(error) = serve(state, engine, peer, header, payload) {
                refuse(state, engine, peer, &error);
                if header.is_answered {
                    state.links.send_bytes(engine, peer, ANSWER, &[]);
                }
            }
        }
        _ => handle_other(state, engine, peer, header, payload),
    }
}

#[inline(never)]
fn handle_other(state: &mut State, engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) {
    let Header { segment, at, .. } = header;
    match header.kind {
        Kind::BulkPut | Kind::BulkGet => return serve_bulk(state, engine, peer, header, payload),
        Kind::Describe => {
            let descriptor = state.segments.published.get(&at).map_or(&[][..], bytemuck::bytes_of);
            let piece = descriptor.get(header.len..).and_then(|rest| rest.chunks(Link::MIN_FRAGMENT).next());
            return state.links.send_bytes(engine, peer, ANSWER, piece.unwrap_or_default());
        }
        Kind::Refusal => state.links.to(peer, engine).refusal.extend_from_slice(payload),
        Kind::Lock => queue::handle_lock(state, engine, peer, segment, LockMode::decode(at)),
        Kind::Unlock => queue::handle_unlock(state, engine, segment, LockMode::decode(at)),
        Kind::RetryLocks => queue::retry(state, engine, segment),
        Kind::LockReply => state.links.to(peer, engine).replies.push((segment, Reply::decode(at))),
        _ => {}
    }
    if header.is_answered {
        state.links.send_bytes(engine, peer, ANSWER, &[]);
    }
}

#[inline(always)]
fn serve(state: &mut State, engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) -> Result<()> {
    let State { segments, links, scratch, .. } = state;
    let segment = segments.get(header.segment)?;
    let (memory, data) = if header.scattered {
        let (series, data) = payload.split_at(header.at as usize * size_of::<Series>());
        (scattered(segment, bytemuck::cast_slice(series))?, data)
    } else {
        (contiguous(segment, header.at, header.len)?, payload)
    };
    let mut earlier: &mut [u8] = &mut [];
    match header.kind {
        Kind::Put => order::serve_write(|| store_once(&memory, 0, data)),
        Kind::Get => {
            order::read(|| links.send(engine, peer, ANSWER, Payload::all(&memory), Pace::Now));
            return Ok(());
        }
        kind => {
            if kind != Kind::Combine {
                if scratch.len() < header.len {
                    scratch.resize(header.len, 0);
                }
                earlier = &mut scratch[..header.len];
            }
            order::serve_write(|| order::read(|| update(segment, header, &memory, data, earlier)));
        }
    }
    if header.is_answered {
        links.send_bytes(engine, peer, ANSWER, earlier);
    }
    Ok(())
}

#[inline]
fn update(segment: &Exposed, header: Header, memory: &Buffer, data: &[u8], earlier: &mut [u8]) {
    if header.kind == Kind::CompareSwap {
        let (new, expected) = data.split_at(header.len);
        return segment.atomics().compare_swap(memory, header.element == 1, new, expected, earlier);
    }
    segment.atomics().combine(header.kernel(), memory, 0, data, earlier);
}

/// A refused transfer still meets its message, with no memory behind it.
fn serve_bulk(state: &mut State, engine: &mut Engine, peer: Peer, header: Header, payload: &[u8]) {
    let bulk: Bulk = bytemuck::pod_read_unaligned(payload);
    let segment = state.segments.get(header.segment);
    let memory = segment.and_then(|segment| contiguous(segment, header.at, bulk.len as usize));
    let memory = memory.inspect_err(|error| refuse(state, engine, peer, error)).unwrap_or(Buffer::EMPTY);
    if header.kind == Kind::BulkPut {
        let receive = order::serve_write(|| engine.irecv(bulk.pattern(), &memory));
        state.links.park(engine, peer, ANSWER, Payload::NONE, Some(receive));
    } else {
        let send = engine.isend(peer, bulk.envelope(), &memory, Mode::Standard);
        engine.detach(send);
        state.links.send_bytes(engine, peer, ANSWER, &[]);
    }
}

#[inline]
fn contiguous(segment: &Exposed, offset: u64, len: usize) -> Result<Buffer> {
    segment.check_bytes(offset as usize, len)?;
    // SAFETY: the range is exposed, and its owner keeps it so until the origin has seen its request complete.
    Ok(segment.place(unsafe { Buffer::bytes(segment.base.wrapping_add(offset as usize), len) }))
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
    Ok(segment.place(unsafe { Buffer::typed(segment.base, 1, &Arc::new(layout.finish())) }))
}

#[cold]
fn refuse(state: &mut State, engine: &mut Engine, peer: Peer, error: &Error) {
    let text = format!("{error}\n");
    for part in text.as_bytes().chunks(state.links.to(peer, engine).fragment) {
        state.links.send_bytes(engine, peer, Header::bare(Kind::Refusal), part);
    }
}
