//! Comparing a message's types with those of its receive.
//!
//! A rank numbers the pairs of a call site and a signature that it sends with, and the number travels in the envelope as
//! the message's stamp. Before the first message with a stamp, the peer is sent what it stands for.

use std::sync::{Arc, LazyLock};

use dunlin_observer::Message;
use dunlin_runtime::{Blocked, Peer, job, mail};
use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::claim::Operand;
use crate::signature::Signature;
use crate::{Origin, report};

/// A rank's further kinds of send go unchecked.
const MOST_STAMPS: usize = 1 << 16;

static ISSUED: LazyLock<Mutex<HashMap<(Origin, Signature), Issued>>> = LazyLock::new(Mutex::default);
/// What the stamps of other ranks stand for, by rank and stamp.
static LEARNT: LazyLock<Mutex<Learnt>> = LazyLock::new(Mutex::default);

type Learnt = HashMap<(u32, u32), Arc<Sender>>;

struct Issued {
    stamp: u32,
    /// The [`Sender`] as JSON.
    text: &'static [u8],
    told: HashSet<u32>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Sender {
    pub origin: String,
    signature: Signature,
}

/// The stamp for a message to `peer`, or 0 if it cannot be checked.
pub(crate) fn stamp(origin: &Origin, signature: Option<Signature>, peer: Peer) -> u32 {
    let Some(signature) = signature.filter(|_| peer.0 < job().size && dunlin_runtime::is_checked()) else {
        return 0;
    };
    let (key, mut all) = ((origin.clone(), signature), ISSUED.lock());
    let count = all.len();
    if count == MOST_STAMPS && !all.contains_key(&key) {
        return 0;
    }
    let issued = all.entry(key).or_insert_with_key(|(origin, signature)| {
        let sender = Sender { origin: origin.to_string(), signature: signature.clone() };
        let text = serde_json::to_vec(&sender).expect("it has only plain values").leak();
        Issued { stamp: count as u32 + 1, text, told: HashSet::new() }
    });
    if issued.told.insert(peer.0) {
        mail::post(peer, tag(issued.stamp), issued.text);
    }
    issued.stamp
}

/// Reports if `message` does not have the types that `operand` expects.
pub(crate) fn check(message: &Message, operand: &Operand) {
    let Message { peer, signature: stamp, bytes, .. } = *message;
    let Some(expected) = operand.expected.as_ref() else { return };
    if let Some(sender) = sender(Peer(peer), stamp, operand.origin.name) {
        sender.compare(expected, bytes, &operand.origin);
    }
}

/// What a stamp of `peer` stands for, unless it is 0 or a rank has died. `call` names the wait in reports.
pub(crate) fn sender(peer: Peer, stamp: u32, call: &'static str) -> Option<Arc<Sender>> {
    let learn = || {
        let text = mail::receive(peer, tag(stamp), || Blocked::new(call, "for its message's types"))?;
        Some(Arc::new(serde_json::from_slice::<Sender>(&text).expect("a rank of this job made it")))
    };
    if stamp == 0 {
        return None;
    }
    let mut learnt = LEARNT.lock();
    let sender = learnt.get(&(peer.0, stamp)).cloned().or_else(learn)?;
    Some(learnt.entry((peer.0, stamp)).or_insert(sender).clone())
}

impl Sender {
    /// Reports a difference in the first `bytes`, and tells whether there was none.
    pub fn compare(&self, expected: &Signature, bytes: usize, receiver: &Origin) -> bool {
        let Some((mistake, [sent, received])) = self.signature.difference(expected, bytes) else {
            return true;
        };
        report(
            &mistake,
            &[format!("{} sends {sent}", self.origin), format!("{receiver} receives {received}")],
        );
        false
    }
}

fn tag(stamp: u32) -> i32 {
    mail::CHECK + stamp as i32
}
