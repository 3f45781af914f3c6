//! Communicators.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_mpi::{self as mpi, ensure};

use crate::Result;
use crate::address::raw;

/// A group of ranks, with a space of messages that no other communicator sees.
///
/// Any number of threads may send and receive on it at once. Its collectives, which include the calls that make
/// other communicators, must begin in the same order on every rank, so one that overlaps another thread's is an
/// error: give each thread a [`duplicate`](Self::duplicate).
///
/// Dropping a communicator frees it, sends nothing, and lets its operations in flight go on.
pub struct Comm {
    pub(crate) raw: Arc<mpi::Comm>,
    in_collective: AtomicBool,
}

/// The right to begin a collective on a communicator.
struct Turn<'a>(&'a AtomicBool);

/// # Ranks and new communicators
impl Comm {
    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.raw.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.raw.size()
    }

    /// Gives the communicator the name that errors and reports of a hang show.
    pub fn set_name(&self, name: &str) {
        self.raw.identity().set_name(name);
    }

    /// The same ranks, with a space of messages of their own.
    pub fn duplicate(&self) -> Result<Comm> {
        self.in_turn(|comm| comm.check_health().map(|()| Self::new(comm.dup())))
    }

    /// A communicator for each `color`, whose ranks are ordered by `key` and then by their rank here.
    ///
    /// ```
    /// let world = dunlin::launch(4)?;
    /// let half = world.split(world.rank() % 2, 0)?;
    /// assert_eq!((half.rank(), half.size()), (world.rank() / 2, 2));
    /// # Ok::<(), dunlin::Error>(())
    /// ```
    pub fn split(&self, color: usize, key: i32) -> Result<Comm> {
        ensure!(color <= i32::MAX as usize, Arg, "the color is {color}, but it must be below 2^31");
        let part = self.in_turn(|comm| comm.split(Some(color as i32), key))?;
        Ok(Self::new(part.expect("a rank with a color gets a communicator")))
    }

    /// The ranks that share this one's node.
    pub fn split_by_node(&self) -> Result<Comm> {
        self.in_turn(|comm| comm.split_shared()).map(Self::new)
    }

    /// A communicator of these ranks, in this order; `None` on the others. Every rank passes the same list.
    pub fn subset(&self, ranks: &[usize]) -> Result<Option<Comm>> {
        let group = self.raw.group().include(&ranks.iter().map(|&rank| raw(rank)).collect::<Vec<_>>())?;
        Ok(self.in_turn(|comm| comm.create(&group))?.map(Self::new))
    }

    pub(crate) fn new(raw: Arc<mpi::Comm>) -> Self {
        Self { raw, in_collective: AtomicBool::new(false) }
    }

    /// Calls `collective` unless another is under way.
    #[inline(always)]
    pub(crate) fn in_turn<R>(&self, collective: impl FnOnce(&Arc<mpi::Comm>) -> Result<R>) -> Result<R> {
        let _turn = self.turn()?;
        collective(&self.raw).map_err(crate::job::contain)
    }

    #[inline(always)]
    fn turn(&self) -> Result<Turn<'_>> {
        // The engine's lock makes these two one step, without an atomic instruction.
        let engine = dunlin_runtime::enter();
        let busy = self.in_collective.load(Acquire);
        if !busy {
            self.in_collective.store(true, Relaxed);
        }
        drop(engine);
        ensure!(!busy, Comm, "another collective is under way on {}; give each thread a duplicate", self.raw);
        Ok(Turn(&self.in_collective))
    }
}

impl Drop for Turn<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank(), self.raw)
    }
}
