//! Types and lengths for the data that has no envelope of its own: that of collectives and partitioned requests.
//!
//! Before such a call, a rank sends a notice to those that get its data. Once the call has succeeded, every notice has been
//! sent, and the receivers compare them with their own arguments.

use std::sync::{Arc, LazyLock, Weak};

use dunlin_engine::Context;
use dunlin_mpi::Comm;
use dunlin_runtime::Peer;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::channel::{Channel, Purpose};
use crate::signature::Signature;
use crate::{Origin, message, report};

/// How many calls each [`Series`] of a communicator has had.
static TURNS: LazyLock<Mutex<HashMap<(Context, Series), Turns>>> = LazyLock::new(Mutex::default);

type Turns = (Weak<Comm>, u64);

/// Calls that match those of other ranks in their order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Series {
    Collectives,
    /// With a peer and a tag.
    PartitionedSends(Peer, i32),
    PartitionedReceives(Peer, i32),
}

/// The data that a call sends to one peer, or receives from it.
pub(crate) struct Block {
    pub peer: Peer,
    pub bytes: usize,
    pub signature: Option<Signature>,
}

/// The notices that a call has yet to get.
pub(crate) struct Awaited {
    origin: Origin,
    channel: Channel,
    blocks: Vec<Block>,
}

/// Sends the notices of the next call of a series.
pub(crate) fn exchange(
    origin: &Origin,
    (comm, series): (&Arc<Comm>, Series),
    sent: Vec<Block>,
    received: Vec<Block>,
) -> Option<Awaited> {
    let purpose = match series {
        Series::Collectives => Purpose::Collective,
        Series::PartitionedSends(_, tag) | Series::PartitionedReceives(_, tag) => Purpose::Partitions(tag),
    };
    let channel = Channel::new(comm, purpose, next_turn(comm, series))?;
    for Block { peer, bytes, signature } in sent {
        channel.post(peer, &(message::stamp(origin, signature, peer), bytes));
    }
    Some(Awaited { origin: origin.clone(), channel, blocks: received })
}

impl Awaited {
    /// For a call that has succeeded.
    pub fn compare(mut self) {
        let origin = &self.origin;
        for Block { peer, bytes: room, signature } in std::mem::take(&mut self.blocks) {
            let notice = self.channel.receive::<(u32, usize)>(Some(peer), origin.name);
            let Some((stamp, bytes)) = notice else { continue };
            let Some(sender) = message::sender(peer, stamp, origin.name) else { continue };
            let is_alike = signature.is_none_or(|ours| sender.compare(&ours, bytes.min(room), origin));
            if is_alike && bytes != room {
                let sides =
                    [format!("{} sends {bytes} bytes", sender.origin), format!("{origin} expects {room}")];
                report("the lengths do not match", &sides);
            }
        }
    }
}

impl Drop for Awaited {
    fn drop(&mut self) {
        if !self.blocks.is_empty() && dunlin_runtime::is_running() {
            self.blocks.iter().for_each(|block| self.channel.discard(block.peer));
        }
    }
}

fn next_turn(comm: &Arc<Comm>, series: Series) -> u64 {
    let mut turns = TURNS.lock();
    if turns.len() == turns.capacity() {
        turns.retain(|_, (comm, _)| comm.strong_count() > 0);
        let live = turns.len();
        turns.reserve(live);
    }
    let (owner, count) = turns.entry((comm.context(), series)).or_default();
    // A communicator that is made again from the same group and tag has the same context.
    if owner.as_ptr() != Arc::as_ptr(comm) {
        (*owner, *count) = (Arc::downgrade(comm), 0);
    }
    *count += 1;
    *count
}
