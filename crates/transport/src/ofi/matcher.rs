//! Tag matching by the provider, on the first rail.

use std::ptr::NonNull;

use super::Ofi;
use super::nic::Code;
use super::pool::{Class, Fragment};
use super::rail::unpack;
use crate::{Busy, Event, Head, Matcher, MatcherLimits, Packet, Payload, Peer};

/// A tagged receive that the engine has not taken.
pub(super) struct Posted {
    /// Its place in the order of posting, which is kept when endpoints are opened anew.
    serial: u64,
    tag: u64,
    ignored: u64,
    fragment: NonNull<Fragment>,
    is_recalled: bool,
    /// The bytes that it has received.
    len: Option<usize>,
}

impl Ofi {
    pub(super) fn handle_matched(&mut self, token: u32, len: Option<usize>) -> Event {
        self.posted.entry(token).and_modify(|posted| posted.len = len);
        Event::Matched(token)
    }

    /// Posts on new endpoints what was posted on the old ones.
    pub(super) fn post_again(&mut self) -> Result<(), String> {
        let mut earlier: Vec<_> = self.posted.drain().collect();
        earlier.sort_by_key(|(_, posted)| posted.serial);
        for (token, Posted { tag, ignored, is_recalled, .. }) in earlier {
            // A provider that is busy for a moment does not stay so with nothing in flight.
            let is_posted = (0..100).any(|_| self.post(tag, ignored, token).is_ok());
            if !is_posted {
                return Err("the provider no longer has room for the posted receives".into());
            }
            if is_recalled {
                self.recall(token);
            }
        }
        Ok(())
    }
}

impl Matcher for Ofi {
    fn limits(&self) -> MatcherLimits {
        self.rails[0].matcher_limits()
    }

    fn send(&mut self, peer: Peer, tag: u64, head: Head, payload: Payload<'_>) -> Result<(), Busy> {
        self.send_packet(peer, Some((tag, 0)), head, payload, crate::Pace::Now)
    }

    fn post(&mut self, tag: u64, ignored: u64, token: u32) -> Result<(), Busy> {
        match self.rails.first_mut().ok_or(Busy)?.post_tagged((tag, ignored), token) {
            Ok(fragment) => {
                self.serial += 1;
                self.posted.insert(
                    token,
                    Posted { serial: self.serial, tag, ignored, fragment, is_recalled: false, len: None },
                );
                Ok(())
            }
            Err(Code::AGAIN) => Err(Busy),
            Err(code) => {
                self.lose_packet(code);
                Err(Busy)
            }
        }
    }

    fn recall(&mut self, token: u32) {
        if let Some(posted) = self.posted.get_mut(&token) {
            posted.is_recalled = true;
            self.rails.iter_mut().take(1).for_each(|rail| rail.nic.cancel(posted.fragment.as_ptr().cast()));
        }
    }

    fn take(&mut self, token: u32) -> Option<Packet> {
        let Posted { fragment, len, .. } = self.posted.remove(&token)?;
        self.rails[0].pool(Class::Tagged).free.push(fragment);
        // SAFETY: the receive has completed, so the fragment is ours.
        let packet =
            unpack(unsafe { fragment.as_ref() }.buffer, len?).filter(|packet| packet.peer.0 < self.size);
        if packet.is_none() {
            self.lose_packet(Code(libc::EPROTO));
        }
        packet
    }
}
