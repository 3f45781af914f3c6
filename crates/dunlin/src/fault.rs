//! Going on after a rank has died.

use crate::{Comm, Result};

/// # Failures
///
/// Under `mpiexec --with-ft ulfm` a job survives the death of ranks. A call that needs a dead rank then returns an error
/// of the class [`ProcFailed`](crate::ErrorClass::ProcFailed), and the survivors can make a communicator without it:
///
/// ```
/// let mut comm = dunlin::launch(3)?.duplicate()?;
/// while comm.barrier().is_err() {
///     comm.revoke()?;
///     comm = comm.shrink()?;
/// }
/// assert_eq!(comm.size(), 3);
/// # Ok::<(), dunlin::Error>(())
/// ```
impl Comm {
    /// Makes every rank's calls on this communicator fail with [`Revoked`](crate::ErrorClass::Revoked), those that are
    /// waiting too. Only [`agree`](Self::agree) and [`shrink`](Self::shrink) still work.
    pub fn revoke(&self) -> Result<()> {
        self.raw.revoke()
    }

    /// Whether this rank has heard that the communicator is revoked.
    pub fn is_revoked(&self) -> bool {
        self.raw.is_revoked()
    }

    /// The ranks that this one knows to have failed, in the order in which it learnt that.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.raw.failed().members().iter().filter_map(|peer| self.raw.peers().rank_of(peer)).collect()
    }

    /// Acknowledges the first `count` [failed ranks](Self::failed_ranks). Until then a receive from any rank fails,
    /// and so does [`agree`](Self::agree). Returns how many are acknowledged in all.
    pub fn acknowledge_failures(&self, count: usize) -> usize {
        self.raw.acknowledge_failures(count)
    }

    /// The bitwise and of the survivors' flags. Either all of them get it, or all get an error because some rank's
    /// failure was not acknowledged by every one.
    pub fn agree(&self, flag: u32) -> Result<u32> {
        self.in_turn(|comm| {
            let (value, outcome) = comm.agree(flag);
            outcome.map(|()| value)
        })
    }

    /// A communicator of the survivors, in their order. All of them get the same, whoever fails meanwhile.
    pub fn shrink(&self) -> Result<Comm> {
        self.in_turn(|comm| comm.shrink()).map(Self::new)
    }
}
