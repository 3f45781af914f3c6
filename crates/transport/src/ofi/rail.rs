//! One NIC with its fragments: packets out by inject or from a pool, and in through posted receives.

use std::ops::Range;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use dunlin_params::settings::ofi::Ofi as Settings;

use super::abi::{self, Completion, Info};
use super::library::Library;
use super::nic::{Code, Nic, Target};
use super::pool::{Class, Fragment, Pool};
use crate::{Head, MatcherLimits, Pace, Packet, Payload, Peer, Region};

/// The eager fragments that only control packets may take.
const CONTROL_FRAGMENTS: usize = 4;

/// Starts every packet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    words: [u64; 3],
    source: u32,
    kind: u32,
}

impl Header {
    pub const LEN: usize = size_of::<Self>();

    #[inline]
    pub fn new(source: Peer, head: Head) -> Self {
        Self { words: head.words, source: source.0, kind: head.kind.into() }
    }

    #[inline]
    fn write(self, payload: Payload<'_>, into: &mut [u8]) {
        let (header, rest) = into.split_at_mut(Self::LEN);
        header.copy_from_slice(bytemuck::bytes_of(&self));
        payload.buffer.pack(payload.offset, rest);
    }
}

pub(super) struct Rail {
    /// Closed before the pools are freed.
    pub nic: Nic,
    pub name: String,
    /// By [`Class`]. The free receives are those to be posted again.
    pools: [Pool; 5],
    /// Where a packet to inject is put together.
    scratch: Vec<u8>,
    completions: [Completion; 16],
    unread: Range<usize>,
}

/// What a rail has to report.
pub(super) enum RailEvent {
    Packet(Packet),
    /// A piece of this transfer has ended.
    Piece {
        transfer: usize,
        succeeded: bool,
    },
    /// The zero-copy send with this token has completed.
    ZeroCopyDone(u64),
    /// A tagged receive has ended, with this many bytes unless it was cancelled.
    Matched(u32, Option<usize>),
    /// A packet was lost, to this peer if that is known.
    Lost(Option<Peer>, Code),
}

impl Rail {
    /// # Safety
    /// As for [`Nic::open`].
    pub unsafe fn open(
        library: &Library,
        (name, info): &(String, *mut Info),
        peers: usize,
        matches_tags: bool,
        settings: &Settings,
    ) -> Result<Self, String> {
        let eager = settings.eager_fragments + CONTROL_FRAGMENTS;
        let tagged = if matches_tags { settings.matched_receives } else { 0 };
        let operations =
            tagged + settings.receives + eager + settings.max_fragments + settings.user_fragments;
        let failed =
            |(call, code): (&str, Code)| format!("{call} failed on {name}: {}", library.explain(code.0));
        // SAFETY: the caller's promise.
        let nic = unsafe { Nic::open(library, *info, peers, operations) }.map_err(failed)?;
        let max = (Header::LEN + settings.max_fragment).min(nic.limits.message);
        // Tagged and plain receives may share the provider's queue.
        let tagged = tagged.min(nic.limits.receives / 2);
        let receives = settings.receives.min(nic.limits.receives - tagged);
        let pools = [
            Pool::new(Class::Receive, receives, max),
            Pool::new(Class::Eager, eager, max.min(Header::LEN + settings.eager_fragment)),
            Pool::new(Class::Max, settings.max_fragments, max),
            Pool::new(Class::User, settings.user_fragments, 0),
            Pool::new(Class::Tagged, tagged, max.min(Header::LEN + settings.matched_size)),
        ];
        let scratch = vec![0; nic.limits.inject.min(pools[Class::Eager as usize].size)];
        let mut rail =
            Self { nic, name: name.clone(), pools, scratch, completions: Default::default(), unread: 0..0 };
        for pool in &mut rail.pools {
            // SAFETY: a rail drops its NIC first.
            unsafe { pool.register(&mut rail.nic) }.map_err(|code| failed(("fi_mr_reg", code)))?;
        }
        rail.post_receives().map_err(|code| failed(("fi_recv", code)))?;
        Ok(rail)
    }

    #[inline]
    pub fn pool(&mut self, class: Class) -> &mut Pool {
        &mut self.pools[class as usize]
    }

    pub fn max_payload(&self) -> usize {
        self.pools[Class::Max as usize].size - Header::LEN
    }

    pub fn matcher_limits(&self) -> MatcherLimits {
        let pool = &self.pools[Class::Tagged as usize];
        MatcherLimits {
            tag_bits: self.nic.limits.tag_bits,
            payload: pool.size - Header::LEN,
            receives: pool.len(),
        }
    }

    pub fn post_tagged(&mut self, tag: (u64, u64), token: u32) -> Result<NonNull<Fragment>, Code> {
        let fragment = self.post_receive(Class::Tagged, Some(tag))?;
        // SAFETY: the provider has only the fragment's context.
        unsafe { (*fragment.as_ptr()).token = token };
        Ok(fragment)
    }

    pub fn in_flight(&self, class: Class) -> usize {
        self.pools[class as usize].in_use()
    }

    #[inline]
    pub fn send(
        &mut self,
        (peer, to): (Peer, Target),
        header: Header,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<usize, Code> {
        let len = Header::LEN + payload.len;
        if let Some(packet) = self.scratch.get_mut(..len) {
            header.write(payload, packet);
            return self.nic.inject(packet, to);
        }
        let is_eager = len <= self.pools[Class::Eager as usize].size;
        let pool = &mut self.pools[if is_eager { Class::Eager } else { Class::Max } as usize];
        assert!(len <= pool.size);
        if pool.free.len() <= if is_eager && pace != Pace::Control { CONTROL_FRAGMENTS } else { 0 } {
            return Err(Code::AGAIN);
        }
        let fragment = pool.free.pop().expect("counted above");
        // SAFETY: a free fragment and its buffer are ours, and stay off the list until their completion.
        let posted = unsafe {
            ((*fragment.as_ptr()).peer, (*fragment.as_ptr()).zero_copy_token) = (peer, None);
            let base = fragment.as_ref().buffer;
            header.write(payload, std::slice::from_raw_parts_mut(base, len));
            self.nic.post(Region { base, len }, pool.descriptor, to, fragment.as_ptr().cast())
        };
        posted.inspect_err(|_| pool.free.push(fragment))
    }

    /// # Safety
    /// The payload stays valid until the token has come back.
    pub unsafe fn send_zero_copy(
        &mut self,
        (peer, address): (Peer, u64),
        header: Header,
        payload: Region,
        token: u64,
    ) -> Result<usize, Code> {
        let pool = &mut self.pools[Class::Max as usize];
        let pointer = pool.free.pop().ok_or(Code::AGAIN)?;
        let piece = |base: *mut u8, iov_len| libc::iovec { iov_base: base.cast(), iov_len };
        // SAFETY: a free fragment and its buffer are ours, and stay off the list until their completion.
        let posted = unsafe {
            let fragment = pointer.as_ptr();
            let buffer = (*fragment).buffer;
            buffer.cast::<Header>().write_unaligned(header);
            ((*fragment).peer, (*fragment).zero_copy_token) = (peer, Some(token));
            (*fragment).pieces = [piece(buffer, Header::LEN), piece(payload.base, payload.len)];
            self.nic.gather(&(*fragment).pieces, address, fragment.cast())
        };
        posted.inspect_err(|_| pool.free.push(pointer))
    }

    /// A packet's payload stays in place until the next call.
    #[inline]
    pub fn poll(&mut self) -> Option<RailEvent> {
        loop {
            if self.unread.is_empty() {
                // Posting waits for a lull, to keep it from between a message and its answer.
                let receives = &self.pools[Class::Receive as usize];
                let is_short = 2 * receives.free.len() >= receives.len();
                if is_short && let Err(code) = self.post_receives() {
                    return Some(RailEvent::Lost(None, code));
                }
                match self.nic.read(&mut self.completions) {
                    Ok(0) => return self.post_receives().err().map(|code| RailEvent::Lost(None, code)),
                    Ok(count) => self.unread = 0..count,
                    Err((completion, code)) => return Some(self.handle_failure(completion, code)),
                }
            }
            let Completion { context, len, .. } = self.completions[self.unread.next()?];
            let Some(fragment) = self.release(context) else { continue };
            match fragment.class {
                Class::Receive => {
                    return Some(
                        unpack(fragment.buffer, len)
                            .map_or(RailEvent::Lost(None, Code(libc::EPROTO)), RailEvent::Packet),
                    );
                }
                Class::Tagged => return Some(RailEvent::Matched(fragment.token, Some(len))),
                Class::User => {
                    return Some(RailEvent::Piece { transfer: fragment.transfer, succeeded: true });
                }
                Class::Eager | Class::Max => {
                    if let Some(token) = fragment.zero_copy_token {
                        return Some(RailEvent::ZeroCopyDone(token));
                    }
                }
            }
        }
    }

    #[cold]
    fn handle_failure(&mut self, completion: Completion, code: Code) -> RailEvent {
        match self.release(completion.context) {
            Some(&Fragment { class: Class::User, transfer, .. }) => {
                RailEvent::Piece { transfer, succeeded: false }
            }
            Some(&Fragment { class: Class::Eager | Class::Max, peer, .. }) => {
                RailEvent::Lost(Some(peer), code)
            }
            Some(&Fragment { class: Class::Tagged, token, .. }) if code == Code(libc::ECANCELED) => {
                RailEvent::Matched(token, None)
            }
            _ => RailEvent::Lost(None, code),
        }
    }

    /// Takes back the fragment of a completed operation. An inject has none.
    #[inline]
    fn release(&mut self, context: usize) -> Option<&Fragment> {
        let pointer = NonNull::new(std::ptr::with_exposed_provenance_mut::<Fragment>(context))?;
        // SAFETY: every context that the provider is given starts a fragment, and it is done with this one.
        let fragment = unsafe { pointer.as_ref() };
        if fragment.class != Class::Tagged {
            self.pool(fragment.class).free.push(pointer);
        }
        Some(fragment)
    }

    #[inline]
    fn post_receives(&mut self) -> Result<(), Code> {
        loop {
            match self.post_receive(Class::Receive, None) {
                Ok(_) => {}
                Err(Code::AGAIN) => return Ok(()),
                Err(code) => return Err(code),
            }
        }
    }

    #[inline]
    fn post_receive(&mut self, class: Class, tag: Option<(u64, u64)>) -> Result<NonNull<Fragment>, Code> {
        let pool = &mut self.pools[class as usize];
        let &fragment = pool.free.last().ok_or(Code::AGAIN)?;
        // SAFETY: the fragment is free, and leaves the list until its completion.
        unsafe {
            let memory = Region { base: fragment.as_ref().buffer, len: pool.size };
            self.nic.post(
                memory,
                pool.descriptor,
                Target { address: abi::ADDR_UNSPEC, tag },
                fragment.as_ptr().cast(),
            )?;
        }
        pool.free.pop();
        Ok(fragment)
    }
}

/// The packet in a receive's buffer, unless it is malformed.
#[inline]
pub(super) fn unpack(buffer: *mut u8, len: usize) -> Option<Packet> {
    // SAFETY: a receive's buffer is longer than a header, and initialised.
    let Header { words, source, kind } = unsafe { buffer.cast::<Header>().read_unaligned() };
    let kind = u8::try_from(kind).ok().filter(|&kind| kind < Head::RESERVED_KINDS)?;
    let payload =
        std::ptr::slice_from_raw_parts(buffer.wrapping_add(Header::LEN), len.checked_sub(Header::LEN)?);
    Some(Packet { peer: Peer(source), head: Head { kind, words }, payload })
}
