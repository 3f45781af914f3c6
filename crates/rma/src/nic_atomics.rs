//! Atomics by the network adapter.
//!
//! An adapter's atomics are not atomic to a CPU's. So on a segment that uses them, every aligned integer of 4 or 8
//! bytes goes that way, one at a time, whatever the operator and the origin: the owner's own too. Other elements keep
//! the CPU's mechanism, since updates need be atomic only among those of one type.

use dunlin_datatype::{Buffer, Kernel, Operator};
use dunlin_engine::Peer;
use dunlin_runtime::Blocked;
use dunlin_transport::{Access, AtomicOp, Key, Refusal, Region, Started, Transfer};

use crate::context::await_peer;
use crate::rdma::handle_end;
use crate::{Context, Error, Place, Result, Target};

/// An integer in its first bytes.
type Word = [u8; 8];

/// An atomic transfer that has been started.
pub(crate) struct Update {
    words: Box<[u8; 2 * size_of::<Word>()]>,
    /// Whether it has succeeded, once it has ended.
    pub outcome: Option<bool>,
}

impl Target {
    /// The key through which elements of this kind are updated, if the adapter does that.
    #[inline]
    pub(crate) fn nic_key(&self, is_integer: bool, size: usize) -> Option<&Key> {
        self.nic_key.as_deref().filter(|_| is_integer && matches!(size, 4 | 8))
    }
}

impl Context {
    /// Completes an [`Operation::Combine`](crate::Operation::Combine) whose range has been checked.
    #[cold]
    pub(crate) fn combine_by_nic(
        &self,
        (target, key): (&Target, &Key),
        place: Place,
        kernel: Kernel,
        source: &Buffer,
        old: &Buffer,
    ) -> Result<()> {
        let (size, mut runs) = (kernel.element().size(), Vec::new());
        match place.layout {
            Some(layout) => layout.for_each_run(0, place.len, |at, len| runs.push((at, len))),
            None => runs.push((0, place.len)),
        }
        let elements = runs.into_iter().flat_map(|(at, len)| (at..at + len as isize).step_by(size));
        for (index, offset) in elements.map(|at| place.offset.wrapping_add_signed(at)).enumerate() {
            let (mut operand, mut earlier) = (Word::default(), Word::default());
            if kernel.operator() != Operator::NoOp {
                source.pack(index * size, &mut operand[..size]);
            }
            match combine_word(target.peer(), key, offset, kernel, operand)? {
                Some(found) => earlier = found,
                None => {
                    // SAFETY: both words outlive the wait.
                    let [source, old] = [&mut operand, &mut earlier]
                        .map(|it| unsafe { Buffer::bytes(it.as_mut_ptr(), size) });
                    let ticket =
                        self.combine_by_cpu(target, Place::bytes(offset, size), kernel, &source, &old)?;
                    self.wait(target.peer(), ticket, || why(target.peer()))?;
                }
            }
            if !old.is_empty() {
                old.unpack(index * size, &earlier[..size]);
            }
        }
        Ok(())
    }
}

/// [`update`] with any operator.
fn combine_word(peer: Peer, key: &Key, offset: usize, kernel: Kernel, operand: Word) -> Result<Option<Word>> {
    let size = kernel.element().size();
    let update =
        |op, first: Word, second: Word| update(peer, key, offset, op, [&first[..size], &second[..size]]);
    let op = match kernel.operator() {
        Operator::NoOp => Some(AtomicOp::Read),
        Operator::Replace => Some(AtomicOp::Swap),
        Operator::Sum => Some(AtomicOp::Add),
        Operator::BitAnd => Some(AtomicOp::And),
        Operator::BitOr => Some(AtomicOp::Or),
        Operator::BitXor => Some(AtomicOp::Xor),
        _ => None,
    };
    if let Some(op) = op {
        return update(op, operand, operand);
    }
    let mut guess = Word::default();
    loop {
        let mut new = Word::default();
        // SAFETY: each word holds an element.
        unsafe { kernel.apply(new.as_mut_ptr(), guess.as_ptr(), operand.as_ptr(), size) };
        match update(AtomicOp::CompareSwap, new, guess)? {
            Some(found) if found != guess => guess = found,
            outcome => return Ok(outcome),
        }
    }
}

/// Updates a word with an operand and a comparand, and gives its earlier value. `None` if every origin leaves the
/// word to the CPU: it is not aligned, or a suspension has ended the key.
pub(crate) fn update(
    peer: Peer,
    key: &Key,
    offset: usize,
    op: AtomicOp,
    operands: [&[u8]; 2],
) -> Result<Option<Word>> {
    let (size, why) = (operands[0].len(), || why(peer));
    if !offset.is_multiple_of(size) {
        return Ok(None);
    }
    let mut started = None;
    let found = await_peer(peer, &why, |state, engine| {
        let transfers = &mut state.links.to(peer, engine).transfers;
        if let Some(number) = started {
            let has_succeeded = transfers.updates[&number].outcome?;
            return Some(transfers.updates.remove(&number).filter(|_| has_succeeded).map(|it| it.words));
        }
        let mut words = Box::new([0; 2 * size_of::<Word>()]);
        words[..size].copy_from_slice(operands[0]);
        words[size..2 * size].copy_from_slice(operands[1]);
        let (number, token) = transfers.next(peer);
        let local = Region { base: words.as_mut_ptr(), len: 2 * size };
        let transfer = Transfer { access: Access::Atomic(op), local, key: *key, offset, token };
        // SAFETY: the link keeps the words until the transfer has ended.
        match unsafe { engine.start_transfer(peer, transfer, handle_end) } {
            Ok(Started::Pending) => {
                transfers.issued = number;
                transfers.updates.insert(number, Update { words, outcome: None });
                started = Some(number);
                None
            }
            Ok(Started::Done) => Some(Some(words)),
            Err(Refusal::Failed) => Some(None),
            Err(Refusal::Busy) => None,
        }
    });
    match found {
        Some(words) => Ok(Some(std::array::from_fn(|at| if at < size { words[at] } else { 0 }))),
        None if started.is_none() && !dunlin_runtime::network::has_atomics(Some(key)) => Ok(None),
        None => Err(Error::new(format!(
            "the fabric has failed an atomic operation on rank {}; DUNLIN_OFI_ATOMICS=never does without the fabric's",
            peer.0
        ))),
    }
}

fn why(peer: Peer) -> Blocked {
    Blocked::new("a one-sided operation", format!("for an atomic operation on rank {}", peer.0))
}
