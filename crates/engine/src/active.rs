//! Active messages, which run a handler on arrival and are never matched.

use dunlin_transport::{Head, Refusal, Started, Transfer};

use crate::{Busy, Engine, Pace, Payload, Peer, Transport, wire};

const HANDLERS: usize = 16;
/// Marks the tokens of the transfers that a layer above has started.
pub(crate) const ABOVE: u64 = 1 << 63;

#[derive(Clone, Copy, Debug)]
pub struct Active<'a> {
    pub peer: Peer,
    pub words: [u64; 2],
    pub payload: &'a [u8],
}

/// Runs inside a poll, on whichever thread makes it. It may use the engine.
pub type Handler<T> = fn(&mut Engine<T>, Active<'_>);

/// Is told the token of a [transfer](Engine::start_transfer) that has ended, and whether it succeeded.
pub type TransferHandler<T> = fn(&mut Engine<T>, u64, bool);

/// Work of a layer above that waits for resources. Returns whether some is still left.
type Chore<T> = fn(&mut Engine<T>) -> bool;

pub(crate) struct Actives<T> {
    handlers: [Option<Handler<T>>; HANDLERS],
    chores: Vec<Chore<T>>,
    transfer_handler: Option<TransferHandler<T>>,
    transfers_under_way: usize,
    ends_batch: bool,
}

impl<T> Actives<T> {
    /// With one handler set, which does not poll.
    pub fn with(number: u8, handler: Handler<T>) -> Self {
        let mut handlers = [None; HANDLERS];
        handlers[usize::from(number)] = Some(handler);
        Self {
            handlers,
            chores: Vec::new(),
            transfer_handler: None,
            transfers_under_way: 0,
            ends_batch: false,
        }
    }

    /// Whether a handler has [ended the batch](Engine::end_batch) since the last call.
    #[inline(always)]
    pub fn take_batch_end(&mut self) -> bool {
        std::mem::take(&mut self.ends_batch)
    }

    pub fn has_chores(&self) -> bool {
        !self.chores.is_empty()
    }

    pub fn has_transfers_under_way(&self) -> bool {
        self.transfers_under_way > 0
    }
}

impl<T: Transport> Engine<T> {
    /// Sets handler `number`, before any peer can send to it. The engine uses 14, and the runtime 15, the last.
    ///
    /// # Safety
    /// The handler never polls the engine or its transport, which would free the payload that it was lent.
    pub unsafe fn set_handler(&mut self, number: u8, handler: Handler<T>) {
        self.actives.handlers[usize::from(number)] = Some(handler);
    }

    /// Sends an active message of at most one fragment, after all earlier ones to `peer`.
    #[inline]
    pub fn send_active(
        &mut self,
        peer: Peer,
        handler: u8,
        words: [u64; 2],
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        if self.endpoints.connect(peer).has_parked_ordered() {
            return Err(Busy);
        }
        self.endpoints.send_ordered(peer, head(handler, words), payload, pace)
    }

    /// Like [`send_active`](Self::send_active), but parks a copy if there is no room. The caller bounds how many.
    #[inline]
    pub fn post_active(&mut self, peer: Peer, handler: u8, words: [u64; 2], data: &[u8]) {
        self.endpoints.post_ordered(peer, head(handler, words), data);
    }

    /// Starts a get or put for a layer above, whose token is below 2^63. If it is [pending](Started::Pending), a poll
    /// will tell the `handler` of its end. All such transfers have the same handler.
    ///
    /// # Safety
    /// The local region stays valid until the transfer is done.
    pub unsafe fn start_transfer(
        &mut self,
        peer: Peer,
        transfer: Transfer,
        handler: TransferHandler<T>,
    ) -> Result<Started, Refusal> {
        self.endpoints.connect(peer);
        if self.endpoints.is_paused {
            return Err(Refusal::Busy);
        }
        // SAFETY: the transport has the same contract.
        let started = unsafe {
            self.endpoints.transport.transfer(peer, Transfer { token: transfer.token | ABOVE, ..transfer })
        }?;
        self.actives.transfer_handler = Some(handler);
        match started {
            Started::Pending => self.actives.transfers_under_way += 1,
            Started::Done => self.endpoints.counters.transfers += 1,
        }
        Ok(started)
    }

    pub(crate) fn handle_transfer_from_above(&mut self, token: u64, succeeded: bool) {
        self.actives.transfers_under_way -= 1;
        self.endpoints.counters.transfers += 1;
        self.actives.transfer_handler.expect("starting the transfer set it")(self, token ^ ABOVE, succeeded);
    }

    /// For a handler that has brought what the poll's caller waits for: the poll then looks for no further packet.
    #[inline(always)]
    pub fn end_batch(&mut self) {
        self.actives.ends_batch = true;
    }

    /// Has every poll call `chore`, until it returns false.
    pub fn add_chore(&mut self, chore: Chore<T>) {
        self.actives.chores.push(chore);
        self.endpoints.has_pending_work = true;
    }

    pub(crate) fn run_chores(&mut self) {
        if self.actives.has_chores() {
            let mut chores = std::mem::take(&mut self.actives.chores);
            chores.retain(|chore| chore(self));
            chores.append(&mut self.actives.chores);
            self.actives.chores = chores;
        }
    }

    #[inline]
    pub(crate) fn handle_active(&mut self, peer: Peer, head: &Head, payload: &[u8]) -> Option<()> {
        let [first, second, last] = head.words;
        let handler = (*self.actives.handlers.get((last >> 32) as usize)?)?;
        handler(self, Active { peer, words: [first, second], payload });
        Some(())
    }
}

#[inline]
fn head(handler: u8, [first, second]: [u64; 2]) -> Head {
    Head { kind: wire::ACTIVE, words: [first, second, u64::from(handler) << 32] }
}
