//! The buffers of the operations under way. None may overlap one that is written, and none that is read may change.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clock::Moment;
use crate::memory::Memory;
use crate::signature::Signature;
use crate::{Origin, report};

/// The operands that are read, and those that are written.
static CLAIMED: Mutex<[Index; 2]> =
    Mutex::new([const { Index { by_start: BTreeMap::new(), longest: 0, serial: 0 } }; 2]);

/// A buffer argument, and what its call does with it.
pub(crate) struct Operand {
    pub origin: Origin,
    pub argument: &'static str,
    pub memory: Memory,
    pub is_written: bool,
    /// If it is sent as a message, the signature for the envelope.
    pub stamp: Option<u32>,
    /// If it receives a message, the types that the message must have.
    pub expected: Option<Signature>,
    /// If it receives from any source, the tag that it accepts.
    pub wildcard_tag: Option<i32>,
}

/// An operand's hold on its memory, until this is dropped.
pub(crate) struct Claim {
    pub operand: Arc<Operand>,
    pub made: Moment,
    key: Option<(usize, u64)>,
    /// A hash of memory that must not change.
    contents: Option<u64>,
}

struct Index {
    /// By first address, and a serial number among those that share it.
    by_start: BTreeMap<(usize, u64), Arc<Operand>>,
    /// No span in the index is longer, which bounds a search.
    longest: usize,
    serial: u64,
}

impl Operand {
    pub fn check_mapping(&self) {
        if !self.memory.is_mapped() {
            report("a buffer lies outside mapped memory", &[self.to_string()]);
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.argument, self.origin)
    }
}

impl Claim {
    /// Reports what is wrong with the operand's memory. `outlives_call` says that the program runs while it is held.
    pub fn new(operand: &Arc<Operand>, outlives_call: bool) -> Self {
        operand.memory.probe(operand.is_written);
        let Some(span) = operand.memory.span().filter(|_| dunlin_runtime::is_checked()) else {
            return Self { operand: operand.clone(), made: Moment::now(), key: None, contents: None };
        };
        // SAFETY: the operation that reads the memory is about to start.
        let contents =
            (outlives_call && !operand.is_written).then(|| unsafe { operand.memory.hash() }).flatten();
        if contents.is_none() {
            operand.check_mapping();
        }
        let mut claimed = CLAIMED.lock();
        let rivals = if operand.is_written { &claimed[..] } else { &claimed[1..] };
        let rival = rivals.iter().find_map(|index| index.overlapping(&operand.memory, &span));
        let key = claimed[usize::from(operand.is_written)].insert(operand, &span);
        drop(claimed);
        if let Some(rival) = rival {
            report(
                "two buffers overlap while one of them is being written",
                &[rival.to_string(), operand.to_string()],
            );
        }
        Self { operand: operand.clone(), made: Moment::now(), key: Some(key), contents }
    }

    /// Says that the operation has written all its results, so that the memory must stay as it is.
    pub fn watch(&mut self) {
        if self.operand.is_written {
            // SAFETY: the memory is lent until the operation is completed.
            self.contents = unsafe { self.operand.memory.hash() };
        }
    }

    /// Reports a change since the claim was made. `completer` names the call that has ended the operation.
    pub fn check_contents(&self, completer: impl FnOnce() -> String) {
        // SAFETY: the memory is lent until the completing call returns.
        if self.contents.is_some() && self.contents != unsafe { self.operand.memory.hash() } {
            let sides = [self.operand.to_string(), format!("completed by {}", completer())];
            let buffer = if self.operand.is_written { "receive" } else { "send" };
            report(&format!("a {buffer} buffer was changed before its operation was completed"), &sides);
        }
    }

    /// Gives the memory back to the program.
    pub fn release(&mut self) {
        self.contents = None;
        if let Some(key) = self.key.take() {
            let index = &mut CLAIMED.lock()[usize::from(self.operand.is_written)];
            index.by_start.remove(&key);
            if index.by_start.is_empty() {
                index.longest = 0;
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

impl Index {
    fn overlapping(&self, memory: &Memory, span: &Range<usize>) -> Option<Arc<Operand>> {
        let near = self.by_start.range((span.start.saturating_sub(self.longest), 0)..(span.end, 0));
        near.map(|(_, operand)| operand).rfind(|operand| operand.memory.overlaps(memory)).cloned()
    }

    fn insert(&mut self, operand: &Arc<Operand>, span: &Range<usize>) -> (usize, u64) {
        (self.serial, self.longest) = (self.serial + 1, self.longest.max(span.len()));
        self.by_start.insert((span.start, self.serial), operand.clone());
        (span.start, self.serial)
    }
}
