//! Moving data that the sender kept: by copy, by get or by put.
//!
//! The receiver decides, range by range. A failed get becomes a put, and a put that keeps failing a copy.

mod copies;
mod device;
mod invitation;
mod receiver;
mod sender;

use std::collections::VecDeque;
use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Engine as Settings;
use dunlin_transport::{Access, Key, Refusal, Region, Started, Transfer};
use hashbrown::HashMap;

use self::copies::{Between, Copies, Purpose};
pub use self::copies::{Copied, CopyPiece};
use self::device::PeerCopy;
pub(crate) use self::invitation::Invitation;
use self::receiver::Want;
pub(crate) use self::sender::Put;
use crate::endpoint::Endpoints;
use crate::pool::Pool;
use crate::request::{Phase, Request, Requests, Role};
use crate::{Peer, RequestId, Transport};

/// The token of a get is its place among the pieces. These mark that of a put, and the request of a zero-copy send.
const PUT: u64 = 1 << 32;
const ZERO_COPY: u64 = 1 << 33;

pub(crate) struct Rendezvous {
    me: Peer,
    settings: Settings,
    /// Ranges that this rank wants and has not yet asked for.
    wanted: VecDeque<Want>,
    /// Gets under way, and puts asked for.
    pieces: Pool<Want>,
    /// Puts under way. A pool shared with `pieces` could be filled by ranks that wait for each other.
    puts: Pool<Put>,
    /// Oldest first.
    device_copies: VecDeque<PeerCopy>,
    /// The gets, puts, zero-copy sends and device copies that are being carried out for this rank.
    under_way: usize,
    pub copies: Copies,
    /// The keys of the sends whose buffers are exposed.
    keys: HashMap<RequestId, Key>,
    /// Where the latest RTS went.
    last_destination: Peer,
}

impl Rendezvous {
    pub fn new(me: Peer, settings: &Settings) -> Self {
        Self {
            me,
            settings: settings.clone(),
            wanted: VecDeque::new(),
            pieces: Pool::new(settings, settings.free_list_max),
            puts: Pool::new(settings, settings.free_list_max),
            device_copies: VecDeque::new(),
            under_way: 0,
            copies: Copies::default(),
            keys: HashMap::new(),
            last_destination: me,
        }
    }

    /// Whether it has nothing for a poll to retry or look after.
    pub fn is_idle(&self) -> bool {
        self.wanted.is_empty() && self.device_copies.is_empty()
    }

    #[inline(always)]
    pub fn has_exposed_sends(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn has_transfers_under_way(&self) -> bool {
        self.under_way > 0
    }

    pub fn handle_transferred<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        token: u64,
        succeeded: bool,
    ) {
        self.under_way -= 1;
        if token & ZERO_COPY != 0 {
            let id = RequestId::from_raw(token as u32);
            endpoints.counters.transfers += 1;
            requests[id].transfers -= 1;
            requests.complete(id);
        } else if token & PUT != 0 {
            let put = self.puts.remove((token ^ PUT) as usize);
            requests[put.range.send].transfers -= 1;
            self.end_put(endpoints, requests, put, succeeded);
        } else {
            self.end_piece(endpoints, requests, token as usize, succeeded).expect("a get has its piece");
        }
    }

    /// Copies the first `len` bytes of one of this rank's sends straight to the receive that it has matched.
    pub fn copy_locally<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        receive: RequestId,
        send: RequestId,
        len: usize,
    ) {
        let (to, from) = (&requests[receive].buffer, &requests[send].buffer);
        let fitting = len.min(to.len());
        // An unexpected receive's storage may be replaced at any time, and a device's pipeline serves one thread.
        let is_on_host = to.device().is_none() && from.device().is_none();
        if self.copies.wants(fitting) && requests[receive].role == Role::Receive && is_on_host {
            let copy = Arc::new(Between { to: to.clone(), from: from.clone() });
            self.copies.add(copy, fitting, Purpose::Local { receive, send, len });
            [receive, send].into_iter().for_each(|id| requests[id].transfers += 1);
            self.under_way += 1;
            endpoints.has_pending_work = true;
        } else {
            to.copy_from(from, fitting);
            self.end_local_copy(endpoints, requests, receive, send, len);
        }
    }

    /// [`Transport::transfer`] for a local region of `buffer` in any kind of memory, unless the copy is left to the engine's owner.
    ///
    /// # Safety
    /// The same.
    unsafe fn transfer<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        peer: Peer,
        buffer: &Buffer,
        transfer: Transfer,
    ) -> Result<Started, Refusal> {
        if let Some(device) = buffer.device() {
            let (fabric, allocation) =
                endpoints.transport.device_rma(peer).zip(device.allocation()).ok_or(Refusal::Failed)?;
            // SAFETY: the caller's promise.
            return unsafe { fabric.transfer(peer, transfer, allocation) };
        }
        if self.copies.wants(transfer.local.len)
            && let Some(copy) = endpoints.transport.plan_transfer(peer, transfer)
        {
            self.copies.add(copy, transfer.local.len, Purpose::Transfer(transfer.token));
            endpoints.has_pending_work = true;
            return Ok(Started::Pending);
        }
        // SAFETY: the caller's promise.
        unsafe { endpoints.transport.transfer(peer, transfer) }
    }

    fn end_local_copy<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        receive: RequestId,
        send: RequestId,
        len: usize,
    ) {
        endpoints.counters.transfers += 1;
        requests.account(receive, requests[receive].pending);
        self.account_send(endpoints, requests, send, len);
    }

    /// Fails the requests that are under way with `peer`. One whose memory the transport is still using fails when
    /// that has ended.
    pub fn fail<T: Transport>(&mut self, endpoints: &mut Endpoints<T>, requests: &mut Requests, peer: Peer) {
        self.wanted.retain(|want| want.peer != peer);
        for piece in self
            .pieces
            .iter()
            .filter(|(_, piece)| piece.peer == peer && !piece.is_get())
            .map(|(place, _)| place)
            .collect::<Vec<_>>()
        {
            self.end_piece(endpoints, requests, piece, false);
        }
        let is_stranded = |request: &Request| {
            let has_peer = request.is_under_way() || request.is_send() && request.phase == Phase::Waiting;
            has_peer && request.peer == peer && request.transfers == 0
        };
        for id in
            requests.iter().filter(|(_, request)| is_stranded(request)).map(|(id, _)| id).collect::<Vec<_>>()
        {
            self.abort(endpoints, requests, id, Phase::Failed);
        }
    }
}

/// Whether gets and puts with `peer` can reach `buffer`.
fn is_reachable(transport: &mut impl Transport, peer: Peer, buffer: &Buffer) -> bool {
    buffer.device().map_or(buffer.contiguous().is_some(), |device| {
        transport.device_rma(peer).is_some() && device.allocation().is_some()
    })
}

/// The addresses of some bytes of a buffer without gaps.
fn region(buffer: &Buffer, offset: usize, len: usize) -> Region {
    assert!(
        buffer.contiguous().is_some() || buffer.device().is_some(),
        "only buffers without gaps are got or put"
    );
    assert!(offset <= buffer.len() && len <= buffer.len() - offset);
    Region { base: buffer.base().wrapping_add(offset), len }
}

/// [`Transport::expose`], for a region of `buffer` in any kind of memory.
///
/// # Safety
/// As for that.
unsafe fn expose(
    transport: &mut impl Transport,
    peer: Peer,
    buffer: &Buffer,
    region: Region,
    access: Access,
) -> Result<Key, Refusal> {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(device) = buffer.device() else { return transport.expose(peer, region, access) };
        let (fabric, allocation) =
            transport.device_rma(peer).zip(device.allocation()).ok_or(Refusal::Failed)?;
        fabric.expose(region, allocation, access)
    }
}
