//! Receives from `MPI_ANY_SOURCE` that could have matched another sender.

use std::collections::VecDeque;

use dunlin_mpi::ANY_TAG;
use dunlin_observer::Message;
use parking_lot::Mutex;

use crate::claim::Claim;
use crate::clock::Moment;
use crate::{Origin, paragraph};

/// Only so many of the latest wildcard receives are kept.
const KEPT: usize = 16;

/// Those that were posted after the rank's last signal.
static RECENT: Mutex<VecDeque<Wildcard>> = Mutex::new(VecDeque::new());

struct Wildcard {
    origin: Origin,
    posted: Moment,
    tag: i32,
    matched: Message,
}

/// Notes an earlier wildcard that would have accepted `message`. The rank has been silent since it posted that one, so the
/// message was not sent in answer to it.
pub(crate) fn received(message: &Message, receive: &Claim) {
    let mut recent = RECENT.lock();
    recent.retain(|wildcard| wildcard.posted.is_silent_since());
    let is_rival = |Wildcard { posted, tag, matched, .. }: &&Wildcard| {
        *posted < receive.made
            && matched.context == message.context
            && matched.peer != message.peer
            && [ANY_TAG, message.tag].contains(tag)
    };
    if let Some(wildcard) = recent.iter().rfind(is_rival) {
        dunlin_runtime::report_note(&paragraph(
            "a receive from MPI_ANY_SOURCE could have matched another sender",
            &[wildcard.origin.to_string(), format!("the other message went to {}", receive.operand.origin)],
        ));
    }
    if let Some(tag) = receive.operand.wildcard_tag {
        if recent.len() == KEPT {
            recent.pop_front();
        }
        let origin = receive.operand.origin.clone();
        recent.push_back(Wildcard { origin, posted: receive.made, tag, matched: *message });
    }
}
