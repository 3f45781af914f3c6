//! Sparing long messages their handshake, where that has lately decided nothing.
//!
//! A receiver that had its receive posted, and then asked for plain fragments within a node, *invites* the sender with its
//! `CTS`. The sender's next few long messages then follow their envelopes at once, like eager ones and under the same credit.
//! The one after those is a rendezvous again, so a program whose habits change wastes a bounded number of copies.

use crate::Pace;

/// The payload of a `CTS` that invites.
pub(super) const INVITING: &[u8] = &[1];
const MESSAGES: u8 = 15;
/// In eager limits. A longer message does not notice its handshake.
const LONGEST: usize = 8;

/// What a sender knows of one receiver's invitation.
#[derive(Default)]
pub(crate) struct Invitation {
    left: u8,
    /// Whether the latest rendezvous was a nonblocking send's. A blocking one does not show that the program would stay to
    /// finish a nonblocking one.
    covers_nonblocking: bool,
}

impl Invitation {
    pub fn covers(&self, len: usize, eager_limit: usize, pace: Pace) -> bool {
        self.left > 0
            && len / LONGEST <= eager_limit
            && eager_limit > 0
            && (self.covers_nonblocking || pace == Pace::Now)
    }

    pub fn spend(&mut self) {
        self.left -= 1;
    }

    /// Follows the `RTS` of a long message, whose answer decides anew.
    pub fn lapse(&mut self, pace: Pace) {
        *self = Self { left: 0, covers_nonblocking: pace != Pace::Now };
    }

    pub(super) fn renew(&mut self) {
        self.left = MESSAGES;
    }
}
