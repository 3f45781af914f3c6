//! Nonblocking operations as futures, for any executor.
//!
//! A future owns its memory, so forgetting it only leaks. It polls for a short while and then leaves the waiting
//! to one background thread, which wakes it.

use std::pin::Pin;
use std::sync::{Arc, Once};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use dunlin_mpi::{self as mpi, Request};
use dunlin_runtime::{self as runtime, Blocked};
use parking_lot::{Condvar, Mutex};

use crate::address::raw_tag;
use crate::check::Check;
use crate::data::item;
use crate::data::sealed::{Memory, MemoryMut};
use crate::op::Op;
use crate::{Comm, Data, Dest, Origin, Result, Status, Tag};

/// How long a future asks to be polled again at once: about what a hand-over between threads costs.
const POLLING: Duration = Duration::from_micros(50);

/// An operation that has started, and gives back its vector when it is complete.
///
/// Dropping it withdraws a receive that no message has matched; anything else runs to its end.
#[must_use = "the operation has started, but its result would be lost"]
pub struct Transfer<T: Data> {
    flight: Arc<Mutex<Flight<T>>>,
    first_poll: Option<Instant>,
    watched: bool,
}

/// # Futures
///
/// Each call starts its operation at once, in the order of the calls, and needs no particular executor.
///
/// ```
/// # use futures_lite::future::block_on;
/// let world = dunlin::launch(2)?;
/// let peer = 1 - world.rank();
/// block_on(async {
///     let receive = world.recv_async(vec![0; 16], peer, 0)?;
///     world.send_async(vec![world.rank(); 3], peer, 0)?.await?;
///     assert_eq!(receive.await?.0, [peer; 3]);
///     Ok::<(), dunlin::Error>(())
/// })?;
/// # Ok::<(), dunlin::Error>(())
/// ```
impl Comm {
    /// Starts sending `items`.
    pub fn send_async<T: Data>(&self, items: Vec<T>, dest: impl Into<Dest>, tag: u32) -> Result<Transfer<T>> {
        // SAFETY: the flight keeps the vector until the request is over.
        let request = self.start_send(unsafe { items.source() }, item::<T>(), dest.into().0, raw_tag(tag))?;
        Ok(Transfer::new(request, items, false))
    }

    /// Starts receiving at most `room.len()` items. The vector comes back cut to the message's length.
    pub fn recv_async<T: Data>(
        &self,
        mut room: Vec<T>,
        source: impl Into<Origin>,
        tag: impl Into<Tag>,
    ) -> Result<Transfer<T>> {
        // SAFETY: the flight keeps the vector until the request is over.
        let request = self.start_recv(unsafe { room.sink() }, item::<T>(), source.into().0, tag.into().0)?;
        Ok(Transfer::new(request, room, true))
    }

    /// Starts a [barrier](Self::barrier).
    pub fn barrier_async(&self) -> Result<impl Future<Output = Result<()>> + Send + use<>> {
        let transfer = Transfer::<u8>::new(self.start_barrier()?, Vec::new(), false);
        Ok(async { transfer.await.map(drop) })
    }

    /// Starts a [broadcast](Self::broadcast).
    pub fn broadcast_async<T: Data>(&self, mut items: Vec<T>, root: usize) -> Result<Transfer<T>> {
        // SAFETY: the flight keeps the vector until the request is over.
        let request = self.start_broadcast(unsafe { items.sink() }, item::<T>(), root)?;
        Ok(Transfer::new(request, items, false))
    }

    /// Starts a [reduction in place](Self::all_reduce_in_place).
    pub fn all_reduce_async<T: Data>(&self, mut items: Vec<T>, op: impl Op<T>) -> Result<Transfer<T>> {
        let reduction = op.reduction();
        // SAFETY: the flight keeps the vector until the request is over.
        let request = self.start_all_reduce(unsafe { items.sink() }, item::<T>(), reduction)?;
        Ok(Transfer::new(request, items, false))
    }
}

impl<T: Data> Transfer<T> {
    fn new(request: Request, items: Vec<T>, receives: bool) -> Self {
        let flight = Flight { stage: Stage::Started(request), items, receives, waker: None };
        Self { flight: Arc::new(Mutex::new(flight)), first_poll: None, watched: false }
    }

    fn hand_over(&mut self) {
        if !std::mem::replace(&mut self.watched, true) {
            watch(self.flight.clone());
        }
    }
}

impl<T: Data> Future for Transfer<T> {
    type Output = Result<(Vec<T>, Status)>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        // The waker is in place before the last look, so that the watcher cannot complete the flight unseen.
        let previous = self.flight.lock().waker.replace(context.waker().clone());
        drop(previous);
        if runtime::test(|| self.flight.lock().advance().then_some(())).is_some() {
            return Poll::Ready(self.flight.lock().finish());
        }
        if self.first_poll.get_or_insert_with(Instant::now).elapsed() < POLLING {
            context.waker().wake_by_ref();
        } else {
            self.hand_over();
        }
        Poll::Pending
    }
}

impl<T: Data> Drop for Transfer<T> {
    fn drop(&mut self) {
        let mut flight = self.flight.lock();
        if let (Stage::Started(request), true) = (&flight.stage, flight.receives) {
            crate::scope::cancel(request);
        }
        let over = flight.advance();
        drop(flight);
        if !over {
            self.hand_over();
        }
    }
}

/// A request with its memory. Whoever holds one last has seen the request complete.
struct Flight<T> {
    stage: Stage,
    items: Vec<T>,
    receives: bool,
    waker: Option<Waker>,
}

enum Stage {
    Started(Request),
    Complete(Result<mpi::Status>),
    Taken,
}

impl<T: Data> Flight<T> {
    /// Whether the operation is over.
    fn advance(&mut self) -> bool {
        if let Stage::Started(request) = &self.stage {
            let check = Check::completion("MPI_Test", [request]);
            let Some(completion) = request.as_ref().finish() else {
                check.found_pending();
                return false;
            };
            check.ended(completion.error.is_none());
            self.stage = Stage::Complete(completion.into_result().map_err(crate::job::contain));
        }
        true
    }

    fn finish(&mut self) -> Result<(Vec<T>, Status)> {
        let Stage::Complete(completion) = std::mem::replace(&mut self.stage, Stage::Taken) else {
            panic!("a transfer was polled after it had completed");
        };
        let status = Status(completion?);
        if self.receives {
            self.items.truncate(status.whole_count::<T>()?);
        }
        Ok((std::mem::take(&mut self.items), status))
    }
}

/// A flight of any item type.
trait Watched: Send + Sync {
    /// Whether the operation is over. If so, its task has been woken.
    fn wake_if_over(&self) -> bool;
}

impl<T: Data> Watched for Mutex<Flight<T>> {
    fn wake_if_over(&self) -> bool {
        let mut flight = self.lock();
        let over = flight.advance();
        let waker = flight.waker.take_if(|_| over);
        drop(flight);
        waker.into_iter().for_each(Waker::wake);
        over
    }
}

static HANDED_OVER: Mutex<Vec<Arc<dyn Watched>>> = Mutex::new(Vec::new());
static ARRIVAL: Condvar = Condvar::new();

fn watch(flight: Arc<dyn Watched>) {
    static THREAD: Once = Once::new();
    HANDED_OVER.lock().push(flight);
    THREAD.call_once(|| {
        let thread = std::thread::Builder::new().name("dunlin-futures".into());
        thread
            .spawn(|| runtime::abort_on_panic(watcher))
            .expect("cannot start the thread that wakes futures");
    });
    ARRIVAL.notify_one();
    runtime::wake(runtime::Peer(runtime::job().rank));
}

fn watcher() {
    let mut flights = Vec::new();
    loop {
        ARRIVAL.wait_while(&mut HANDED_OVER.lock(), |new| new.is_empty());
        let why = || Blocked::new("MPI_Wait", "for a future");
        runtime::wait(why, || {
            flights.append(&mut HANDED_OVER.lock());
            flights.retain(|flight| !flight.wake_if_over());
            flights.is_empty().then_some(())
        });
    }
}
