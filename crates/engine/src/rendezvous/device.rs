//! From device to device within a node: the receiver exports its buffer, and the sender copies there. If either driver
//! refuses, or the copy fails, the data goes in `FRAG`s as if a plain `CTS` had come.

use dunlin_datatype::{Buffer, DeviceCopy, IpcHandle};
use dunlin_transport::{Bulk, Link};

use super::Rendezvous;
use super::invitation::INVITING;
use crate::endpoint::Endpoints;
use crate::request::{Phase, Requests};
use crate::wire::{self, Range};
use crate::{Peer, Transport};

/// A copy that this rank's device is carrying out.
pub(super) struct PeerCopy {
    peer: Peer,
    range: Range,
    copy: Box<dyn DeviceCopy>,
}

/// The handle with which a sender at the other end of `link` could write `buffer`.
pub(super) fn export(link: &Link, buffer: &Buffer) -> Option<IpcHandle> {
    // Only the links within a node have this choice.
    let is_on_node = link.bulk == Bulk::CopyOrGet;
    buffer.device().filter(|_| is_on_node && link.fragment >= size_of::<IpcHandle>())?.export()
}

impl Rendezvous {
    /// Answers a `CTS`, whose `payload` may name the receiver's device memory.
    pub fn handle_cts<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        peer: Peer,
        range: Range,
        payload: &[u8],
    ) {
        if payload == INVITING {
            endpoints[peer].invitation.renew();
        }
        let request = &mut requests[range.send];
        let target =
            bytemuck::try_pod_read_unaligned::<IpcHandle>(payload).ok().filter(|_| range.offset == 0);
        // SAFETY: the send, and so its buffer, lasts until these bytes are accounted for.
        let copy = target
            .and_then(|target| unsafe { request.buffer.device()?.start_copy_to(peer.0, &target, range.len) });
        let Some(copy) = copy else { return endpoints.park(peer).ranges.push_back(range) };
        request.transfers += 1;
        self.under_way += 1;
        self.device_copies.push_back(PeerCopy { peer, range, copy });
        endpoints.has_pending_work = true;
    }

    /// Ends the oldest copies if they are over. A device carries them out in order.
    pub fn poll_device_copies<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
    ) {
        while let Some(succeeded) = self.device_copies.front_mut().and_then(|oldest| oldest.copy.poll()) {
            let PeerCopy { peer, range, .. } = self.device_copies.pop_front().expect("it was polled");
            self.under_way -= 1;
            requests[range.send].transfers -= 1;
            endpoints.counters.transfers += 1;
            if endpoints[peer].has_failed() {
                self.abort(endpoints, requests, range.send, Phase::Failed);
            } else if succeeded {
                endpoints.control(peer, range.head(wire::COPIED), &[]);
                self.account_send(endpoints, requests, range.send, range.len);
            } else {
                endpoints.park(peer).ranges.push_back(range);
            }
        }
    }
}
