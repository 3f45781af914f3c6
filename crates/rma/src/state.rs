//! This process's one-sided state. It lives under the engine's lock, since requests are served inside progress.

use std::cell::RefCell;

use dunlin_datatype::Buffer;
use dunlin_engine::{Active, Context, Pace, Payload, Peer, PeerMap, RequestId};
use dunlin_params::settings::rma::Rma as Settings;
pub(crate) use dunlin_runtime::Engine;

use crate::link::Link;
use crate::segment::Segments;
use crate::serve;
use crate::wire::Header;

/// The number of the engine's active-message handler for one-sided packets.
pub(crate) const HANDLER: u8 = 1;

static STATE: UnderEngine<Option<State>> = UnderEngine::new(None);

/// A value that belongs to whoever holds the engine.
pub(crate) struct UnderEngine<T>(RefCell<T>);

// SAFETY: only the holder of the process's one engine reaches the cell, and no value here belongs to a thread.
unsafe impl<T> Sync for UnderEngine<T> {}

pub(crate) struct State {
    pub segments: Segments,
    pub links: Links,
    /// Where a packet's payload is put together.
    pub scratch: Vec<u8>,
    /// The context and the next tag of the messages that carry this origin's large data.
    pub bulk: (Context, u32),
    pub settings: &'static Settings,
}

/// A link for each peer that has had one-sided traffic with this process.
#[derive(Default)]
pub(crate) struct Links {
    by_peer: PeerMap<Link>,
    /// The peers whose links have parked packets.
    backlog: Vec<Peer>,
    /// Bounce buffers in use.
    pub parked: usize,
}

/// Locks the engine.
#[inline(always)]
pub(crate) fn with<R>(visit: impl FnOnce(&mut State, &mut Engine) -> R) -> R {
    with_engine(&mut dunlin_runtime::enter(), visit)
}

/// # Panics
/// If `visit` polls the engine, or comes back here in another way.
#[inline(always)]
pub(crate) fn with_engine<R>(engine: &mut Engine, visit: impl FnOnce(&mut State, &mut Engine) -> R) -> R {
    STATE.with(
        engine,
        #[inline(always)]
        |state, engine| visit(state.get_or_insert_with(|| State::new(engine)), engine),
    )
}

impl<T> UnderEngine<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, engine: &mut Engine, visit: impl FnOnce(&mut T, &mut Engine) -> R) -> R {
        visit(&mut self.0.borrow_mut(), engine)
    }
}

impl State {
    #[cold]
    fn new(engine: &mut Engine) -> Self {
        // SAFETY: the handler does not poll.
        unsafe {
            engine.set_handler(HANDLER, |engine, Active { peer, words, payload }| {
                with_engine(engine, |state, engine| {
                    serve::handle(state, engine, peer, Header::decode(words), payload)
                });
            })
        };
        Self {
            segments: Segments::default(),
            links: Links::default(),
            scratch: Vec::new(),
            bulk: (engine.new_context(), 0),
            settings: &dunlin_params::get().rma,
        }
    }
}

impl Links {
    #[inline(always)]
    pub(crate) fn to(&mut self, peer: Peer, engine: &mut Engine) -> &mut Link {
        if self.by_peer.get(peer).is_none() {
            return self.add(peer, engine);
        }
        self.by_peer.get_mut(peer).expect("checked above")
    }

    #[cold]
    fn add(&mut self, peer: Peer, engine: &mut Engine) -> &mut Link {
        self.by_peer.insert(peer, Link::new(peer, engine));
        self.by_peer.get_mut(peer).expect("inserted above")
    }

    /// Sends a packet, or copies it to a bounce buffer from which progress will.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        engine: &mut Engine,
        peer: Peer,
        header: Header,
        payload: Payload,
        pace: Pace,
    ) {
        if !self.to(peer, engine).try_send(engine, header, payload, pace) {
            self.park(engine, peer, header, payload, None);
        }
    }

    #[inline]
    pub(crate) fn send_bytes(&mut self, engine: &mut Engine, peer: Peer, header: Header, bytes: &[u8]) {
        // SAFETY: the slice outlives the buffer, which is only read.
        let payload = unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) };
        self.send(engine, peer, header, Payload::all(&payload), Pace::Now);
    }

    #[cold]
    pub(crate) fn park(
        &mut self,
        engine: &mut Engine,
        peer: Peer,
        header: Header,
        payload: Payload,
        after: Option<RequestId>,
    ) {
        let link = self.to(peer, engine);
        link.park(header, payload, after);
        if link.parked() == 1 {
            self.backlog.push(peer);
        }
        self.parked += 1;
        if self.parked == 1 {
            engine.add_chore(|engine| with_engine(engine, |state, engine| state.links.unpark(engine)));
        }
    }

    /// Tells whether packets are still parked.
    fn unpark(&mut self, engine: &mut Engine) -> bool {
        self.backlog.retain(|&peer| {
            let link = self.by_peer.get_mut(peer).expect("a backlog has its link");
            self.parked -= link.unpark(engine);
            dunlin_runtime::summon(peer);
            link.parked() > 0
        });
        self.parked > 0
    }
}
