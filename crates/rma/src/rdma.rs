//! Puts and gets by the network adapter, or on a node by the kernel, which need nothing of the target's CPU.
//!
//! They are numbered apart from a link's requests, and end in any order. One that the adapter fails is made again as a
//! bulk request. [Atomic transfers](crate::nic_atomics) share the numbers, and are never repeated.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_datatype::Buffer;
use dunlin_engine::Peer;
use dunlin_runtime::Blocked;
use dunlin_transport::{Access, Key, Presence, Refusal, Region, Started, Transfer, Transport};

use crate::context::await_peer;
use crate::marks::Stage;
use crate::nic_atomics::Update;
use crate::segment::SegmentId;
use crate::state::{self, Engine, State};
use crate::wire::Kind;
use crate::{Context, Place, Target, Ticket};

/// A put of up to this many bytes is copied, so that its source is free at once.
const COPIED: usize = 4096;
/// A token has the peer above the transfer's number.
const NUMBER_BITS: u32 = 36;

/// A link's transfers that have not ended.
#[derive(Default)]
pub(crate) struct Transfers {
    pub issued: u64,
    pub updates: BTreeMap<u64, Update>,
    pending: BTreeMap<u64, Pending>,
    /// How many of them are being repeated as requests.
    repeated: usize,
}

struct Pending {
    kind: Kind,
    segment: SegmentId,
    offset: usize,
    local: Buffer,
    /// What `local` points into, if not the caller's memory.
    copy: Option<Vec<u8>>,
    /// The number of the request that has taken its place.
    request: Option<u64>,
}

impl Context {
    /// Puts or gets `local`, unless this must be left to requests.
    #[inline(never)]
    pub(crate) fn try_rdma(
        &self,
        kind: Kind,
        target: &Target,
        key: Key,
        place: Place,
        local: &Buffer,
    ) -> Option<Ticket> {
        local.contiguous().filter(|_| place.layout.is_none() && place.len > 0)?;
        let (peer, local) = (target.peer(), local.prefix(place.len));
        // Two ranks that copy at once, through shared memory, are quicker than the kernel's one copy.
        if crate::can_map(peer) && would_share_copying(peer, &key, place.len) {
            return None;
        }
        let copy = (kind == Kind::Put && place.len <= COPIED).then(|| local.to_vec());
        // SAFETY: the copy is kept with the buffer.
        let local = copy.as_ref().map_or(local, |copy| unsafe { Buffer::bytes(copy.as_ptr(), copy.len()) });
        let (is_copied, region) = (copy.is_some(), Region { base: local.base(), len: place.len });
        let mut pending =
            Some(Pending { kind, segment: target.segment, offset: place.offset, local, copy, request: None });

        let why = || Blocked::new("a one-sided operation", format!("for room on the way to rank {}", peer.0));
        await_peer(peer, &why, |state, engine| {
            let link = state.links.to(peer, engine);
            // A put must not overtake an update that a fence has ordered before it.
            if kind == Kind::Put && link.has_unconfirmed_writes(engine) {
                return Some(None);
            }
            link.forget_repeated_transfers(engine);
            let transfers =
                Some(&mut link.transfers).filter(|it| it.pending.len() < state.settings.max_active)?;
            let (number, token) = transfers.next(peer);
            let access = if kind == Kind::Put { Access::Put } else { Access::Get };
            let transfer = Transfer { access, local: region, key, offset: place.offset, token };
            // SAFETY: the memory is the copy, which stays until the transfer has ended, or is lent for as long.
            match unsafe { engine.start_transfer(peer, transfer, handle_end) } {
                Ok(Started::Pending) => {
                    transfers.issued = number;
                    transfers.pending.extend(pending.take().map(|pending| (number, pending)));
                    self.transfers.with(engine, |last, _| last.insert(peer, number));
                    self.has_transfers.store(true, Relaxed);
                    Some(Some(if is_copied { Ticket::DONE } else { Ticket::of_transfer(number) }))
                }
                Ok(Started::Done) => Some(Some(Ticket::DONE)),
                Err(Refusal::Failed) => Some(None),
                Err(Refusal::Busy) => None,
            }
        })
    }

    /// Waits until this context's transfers to `peer`, or to all, have reached `stage`.
    #[inline(never)]
    pub(crate) fn complete_transfers(&self, peer: Option<Peer>, stage: Stage, why: &dyn Fn() -> Blocked) {
        let awaited: Vec<_> = self.transfers.with(&mut dunlin_runtime::enter(), |all, _| match peer {
            Some(peer) => all.get(&peer).map(|&last| (peer, last)).into_iter().collect(),
            None => all.iter().map(|(&peer, &last)| (peer, last)).collect(),
        });
        for (peer, last) in awaited {
            await_peer(peer, why, |state, engine| {
                let link = state.links.to(peer, engine);
                link.forget_repeated_transfers(engine);
                let mut earlier =
                    link.transfers.pending.range(..=last).map(|(_, pending)| pending).peekable();
                if earlier.peek().is_none() {
                    self.forget_transfers(engine, peer, last);
                }
                earlier.all(|pending| stage == Stage::Local && pending.copy.is_some()).then_some(())
            });
        }
    }

    fn forget_transfers(&self, engine: &mut Engine, peer: Peer, last: u64) {
        self.transfers.with(engine, |all, _| {
            if all.get(&peer) == Some(&last) {
                all.remove(&peer);
            }
            self.has_transfers.store(!all.is_empty(), Relaxed);
        });
    }
}

impl Transfers {
    /// The number and the token of the next one.
    pub fn next(&self, peer: Peer) -> (u64, u64) {
        let number = self.issued + 1;
        (number, (u64::from(peer.0) << NUMBER_BITS) + number % (1 << NUMBER_BITS))
    }

    /// Forgets those whose requests are complete, given the last that is.
    pub fn forget_repeated(&mut self, completed: u64) {
        if self.repeated > 0 {
            let before = self.pending.len();
            self.pending.retain(|_, pending| pending.request.is_none_or(|request| request > completed));
            self.repeated -= before - self.pending.len();
        }
    }
}

/// Whether a rank of this node is in the library, or enters it within a fraction of the time that `len` bytes take.
fn would_share_copying(peer: Peer, key: &Key, len: usize) -> bool {
    let mut looks = (0..).filter_map(|polls| {
        dunlin_runtime::test_for_input(|engine| {
            Some(engine.transport().presence(peer, key, len, polls)).filter(|&it| it != Presence::Expected)
        })
    });
    looks.next() == Some(Presence::Present)
}

/// Whether transfer `number` to `peer` has ended.
pub(crate) fn has_ended(state: &mut State, engine: &mut Engine, peer: Peer, number: u64) -> bool {
    let link = state.links.to(peer, engine);
    link.forget_repeated_transfers(engine);
    !link.transfers.pending.contains_key(&number)
}

pub(crate) fn handle_end(engine: &mut Engine, token: u64, succeeded: bool) {
    let peer = Peer((token >> NUMBER_BITS) as u32);
    state::with_engine(engine, |state, engine| {
        let transfers = &mut state.links.to(peer, engine).transfers;
        let number = transfers.issued - transfers.issued.wrapping_sub(token) % (1 << NUMBER_BITS);
        if let Some(update) = transfers.updates.get_mut(&number) {
            return update.outcome = Some(succeeded);
        }
        let Some(failed) = transfers.pending.remove(&number).filter(|_| !succeeded) else { return };
        let (header, bulk, sink) =
            state.start_bulk(engine, failed.kind, peer, failed.segment, failed.offset, &failed.local);
        let link = state.links.to(peer, engine);
        let request = Some(link.number(header, sink));
        link.transfers.pending.insert(number, Pending { request, ..failed });
        link.transfers.repeated += 1;
        state.links.send_bytes(engine, peer, header, bytemuck::bytes_of(&bulk));
    });
}
