//! One NIC with its fragments: packets out by inject or from a pool, and in through posted receives.

use std::ops::Range;
use std::ptr::NonNull;

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_params::settings::ofi::Ofi as Settings;

use super::abi::{self, Completion};
use super::domains::Domain;
use super::nic::{Code, Limits, Nic, Target};
use super::pool::{Class, Fragment, Pool};
use super::sizes::Sizes;
use super::survey::{Provider, Survey};
use crate::{Head, MatcherLimits, Pace, Packet, Payload, Peer, Region};

/// The eager fragments that only control packets may take.
const CONTROL_FRAGMENTS: usize = 4;
/// How many signals may be in flight, and the room for each: a header and a card.
const SIGNALS: usize = 64;
const SIGNAL_SIZE: usize = 2560;
/// Gets and puts up to this size are copied, where the user's buffer would otherwise have to be registered.
pub(super) const BOUNCE_SIZE: usize = 4 << 10;
/// An atomic's operand, comparand and result.
const ATOMIC_SIZE: usize = 3 * size_of::<u64>();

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
    /// It has not reached some peer in time.
    pub has_failed: bool,
    /// The payloads that it has sent, and the bytes that it has got or put.
    pub bytes: u64,
    /// By [`Class`]. The free receives are those to be posted again.
    pools: [Pool; 6],
    /// Where a packet to inject is put together.
    scratch: Vec<u8>,
    completions: [Completion; 16],
    unread: Range<usize>,
}

/// What a rail has to report.
pub(super) enum RailEvent {
    Packet(Packet),
    /// A piece of this transfer has ended. The buffer is its fragment's, and keeps its data until the next piece starts.
    Piece {
        transfer: usize,
        buffer: *const u8,
        succeeded: bool,
    },
    /// A send from the pool of signals has ended.
    Signalled {
        peer: Peer,
        was_awaited: bool,
        error: Option<Code>,
    },
    /// The zero-copy send with this token has completed.
    ZeroCopyDone(u64),
    /// A tagged receive has ended, with this many bytes unless it was cancelled.
    Matched(u32, Option<usize>),
    /// A packet was lost, to this peer if that is known. A zero-copy send gives its token back.
    Lost(Option<Peer>, Code, Option<u64>),
}

/// The count and the buffer size of each pool, by [`Class`].
fn pool_shapes(limits: &Limits, matches_tags: bool, settings: &Settings) -> [(Class, usize, usize); 6] {
    let max = (Header::LEN + settings.max_fragment).min(limits.message);
    // Tagged and plain receives may share the provider's queue.
    let tagged = if matches_tags { settings.matched_receives.min(limits.receives / 2) } else { 0 };
    [
        (Class::Receive, settings.receives.min(limits.receives - tagged), max.max(SIGNAL_SIZE)),
        (
            Class::Eager,
            settings.eager_fragments + CONTROL_FRAGMENTS,
            max.min(Header::LEN + settings.eager_fragment),
        ),
        (Class::Max, settings.max_fragments, max),
        (
            Class::User,
            settings.user_fragments,
            if limits.registers_local() { BOUNCE_SIZE } else { ATOMIC_SIZE },
        ),
        (Class::Tagged, tagged, max.min(Header::LEN + settings.matched_size)),
        (Class::Signal, SIGNALS, SIGNAL_SIZE),
    ]
}

/// How much memory one rail's pools take.
pub(super) fn pool_bytes(limits: &Limits, matches_tags: bool, settings: &Settings) -> usize {
    let settings = Sizes::FABRIC.fill_in(settings);
    pool_shapes(limits, matches_tags, &settings).iter().map(|(_, count, size)| count * size).sum()
}

impl Rail {
    pub fn open(
        survey: &Survey,
        provider: &Provider,
        domain: &Domain,
        matches_tags: bool,
        settings: &Settings,
    ) -> Result<Self, String> {
        let Domain { name, info, .. } = domain;
        let failed = |(call, code): (&str, Code)| {
            let hint = if code == Code(libc::ENOMEM) { " (see `ulimit -l`)" } else { "" };
            format!("{call} failed on {name}: {}{hint}", survey.library.explain(code.0))
        };
        // SAFETY: a domain's entry is in its survey's list.
        let shapes = pool_shapes(&unsafe { Limits::of(*info) }, matches_tags, settings);
        // `cxi` sizes the NIC's event queue by this. That also holds unexpected messages, and must not overflow.
        let queue_len = if provider.core() == "cxi" { 0 } else { shapes.iter().map(|shape| shape.1).sum() };
        // Other providers have no descriptor that tells of messages, or start a thread to have one.
        let wants_wait_fd =
            matches!(provider.core(), "verbs" | "tcp" | "net") && !provider.name.ends_with("ofi_rxd");
        // SAFETY: as above.
        let nic = unsafe { Nic::open(&survey.library, *info, survey.needs.ranks, queue_len, wants_wait_fd) }
            .map_err(failed)?;
        let pools = shapes.map(|(class, count, size)| Pool::new(class, count, size));
        let mut rail = Self {
            scratch: vec![0; nic.limits.inject.min(pools[Class::Eager as usize].size)],
            nic,
            name: name.clone(),
            has_failed: false,
            bytes: 0,
            pools,
            completions: Default::default(),
            unread: 0..0,
        };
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

    /// The peers that packets are in flight to.
    pub fn receivers(&self) -> impl Iterator<Item = Peer> {
        self.pools[Class::Eager as usize].peers().chain(self.pools[Class::Max as usize].peers())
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
        may_inject: bool,
    ) -> Result<usize, Code> {
        let len = Header::LEN + payload.len;
        if let Some(packet) = self.scratch.get_mut(..len).filter(|_| may_inject) {
            header.write(payload, packet);
            return self.nic.inject(packet, to).inspect(|_| self.bytes += payload.len as u64);
        }
        let is_eager = len <= self.pools[Class::Eager as usize].size;
        let class = if is_eager { Class::Eager } else { Class::Max };
        if self.pool(class).free.len()
            <= if is_eager && pace != Pace::Control { CONTROL_FRAGMENTS } else { 0 }
        {
            return Err(Code::AGAIN);
        }
        self.send_from(class, (peer, to), header, payload, 0).inspect(|_| self.bytes += payload.len as u64)
    }

    /// Sends a packet whose completion or failure is reported as [`RailEvent::Signalled`].
    pub fn signal(
        &mut self,
        (peer, address): (Peer, u64),
        header: Header,
        data: &[u8],
        is_awaited: bool,
    ) -> Result<(), Code> {
        // SAFETY: the buffer is only read, and does not outlive `data`.
        let buffer = unsafe { Buffer::bytes(data.as_ptr(), data.len()) };
        let to = (peer, Target { address, tag: None });
        self.send_from(Class::Signal, to, header, Payload::all(&buffer), is_awaited.into()).map(drop)
    }

    #[inline]
    fn send_from(
        &mut self,
        class: Class,
        (peer, to): (Peer, Target),
        header: Header,
        payload: Payload<'_>,
        token: u32,
    ) -> Result<usize, Code> {
        let (pool, len) = (&mut self.pools[class as usize], Header::LEN + payload.len);
        assert!(len <= pool.size);
        let fragment = pool.free.last().ok_or(Code::AGAIN)?.as_ptr();
        // SAFETY: a free fragment and its buffer are ours, and stay off the list until their completion.
        unsafe {
            let base = (*fragment).buffer;
            header.write(payload, std::slice::from_raw_parts_mut(base, len));
            self.nic.post(Region { base, len }, pool.descriptor, to, fragment.cast())?;
            ((*fragment).peer, (*fragment).zero_copy_token, (*fragment).token) = (Some(peer), None, token);
        }
        pool.free.pop();
        Ok(0)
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
        let fragment = pool.free.last().ok_or(Code::AGAIN)?.as_ptr();
        let piece = |base: *mut u8, iov_len| libc::iovec { iov_base: base.cast(), iov_len };
        // SAFETY: a free fragment and its buffer are ours, and stay off the list until their completion.
        unsafe {
            let buffer = (*fragment).buffer;
            buffer.cast::<Header>().write_unaligned(header);
            (*fragment).pieces = [piece(buffer, Header::LEN), piece(payload.base, payload.len)];
            self.nic.gather(&(*fragment).pieces, address, fragment.cast())?;
            ((*fragment).peer, (*fragment).zero_copy_token) = (Some(peer), Some(token));
        }
        pool.free.pop();
        self.bytes += payload.len as u64;
        Ok(0)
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
                    return Some(lost(code));
                }
                match self.nic.read(&mut self.completions) {
                    Ok(0) => return self.post_receives().err().map(lost),
                    Ok(count) => self.unread = 0..count,
                    Err((completion, code)) => return Some(self.handle_failure(completion, code)),
                }
            }
            let Completion { context, len, .. } = self.completions[self.unread.next()?];
            let Some((fragment, peer)) = self.release(context) else { continue };
            return Some(match fragment.class {
                Class::Receive => {
                    unpack(fragment.buffer, len).map_or(lost(Code(libc::EPROTO)), RailEvent::Packet)
                }
                Class::Tagged => RailEvent::Matched(fragment.token, Some(len)),
                Class::User => {
                    RailEvent::Piece { transfer: fragment.transfer, buffer: fragment.buffer, succeeded: true }
                }
                Class::Signal => {
                    RailEvent::Signalled { peer: peer?, was_awaited: fragment.token != 0, error: None }
                }
                Class::Eager | Class::Max => match fragment.zero_copy_token {
                    Some(token) => RailEvent::ZeroCopyDone(token),
                    None => continue,
                },
            });
        }
    }

    /// Arms the NIC's wait object. Returns false if a poll must come first.
    pub fn try_wait(&mut self) -> bool {
        self.unread.is_empty() && self.pools[Class::Receive as usize].free.is_empty() && self.nic.try_wait()
    }

    #[cold]
    fn handle_failure(&mut self, completion: Completion, code: Code) -> RailEvent {
        let Some((fragment, peer)) = self.release(completion.context) else { return lost(code) };
        match (fragment.class, peer) {
            (Class::User, _) => {
                RailEvent::Piece { transfer: fragment.transfer, buffer: fragment.buffer, succeeded: false }
            }
            (Class::Signal, Some(peer)) => {
                RailEvent::Signalled { peer, was_awaited: fragment.token != 0, error: Some(code) }
            }
            (Class::Eager | Class::Max, _) => RailEvent::Lost(peer, code, fragment.zero_copy_token),
            (Class::Tagged, _) if code == Code(libc::ECANCELED) => RailEvent::Matched(fragment.token, None),
            _ => lost(code),
        }
    }

    /// Takes back the fragment of a completed operation, and gives the peer of a send. An inject has no fragment.
    #[inline]
    fn release(&mut self, context: usize) -> Option<(&Fragment, Option<Peer>)> {
        let mut pointer = NonNull::new(std::ptr::with_exposed_provenance_mut::<Fragment>(context))?;
        // SAFETY: every context that the provider is given starts a fragment, and it is done with this one.
        let fragment = unsafe { pointer.as_mut() };
        if fragment.class != Class::Tagged {
            self.pool(fragment.class).free.push(pointer);
        }
        let peer = fragment.peer.take();
        Some((fragment, peer))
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

fn lost(code: Code) -> RailEvent {
    RailEvent::Lost(None, code, None)
}

/// The packet in a receive's buffer, unless it is malformed.
#[inline]
pub(super) fn unpack(buffer: *mut u8, len: usize) -> Option<Packet> {
    // SAFETY: a receive's buffer is longer than a header, and initialised.
    let Header { words, source, kind } = unsafe { buffer.cast::<Header>().read_unaligned() };
    let kind = u8::try_from(kind).ok()?;
    let payload =
        std::ptr::slice_from_raw_parts(buffer.wrapping_add(Header::LEN), len.checked_sub(Header::LEN)?);
    Some(Packet { peer: Peer(source), head: Head { kind, words }, payload })
}
