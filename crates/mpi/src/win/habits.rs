//! What the standard forbids on a window, but the library that an ABI stands in for allows with a sound answer.

use std::sync::atomic::Ordering::Relaxed;

use super::epoch::Access;
use super::member::Grant;
use super::{Flavor, Win};
use crate::{Result, tolerate};

/// Whose habits a window allows. Each library's own tests expect errors for the other's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habits {
    OpenMpi,
    Mpich,
}

impl Win {
    /// Only the first call counts. Without one, the window allows none.
    pub fn allow(&self, habits: Habits) {
        self.habits.get_or_init(|| habits);
    }

    /// Whether the window allows the habits of `library`. If so, `habit` is reported as tolerated.
    #[cold]
    pub fn tolerates(&self, library: Habits, habit: &'static str) -> bool {
        (self.habits.get() == Some(&library)).then(|| tolerate(habit)).is_some()
    }

    /// Open MPI checks no epochs on the memory that it allocates for the ranks of one node.
    #[cold]
    pub(super) fn skips_epoch_check(&self, habit: &'static str) -> bool {
        let is_on_node = || self.comm.peers().iter().all(dunlin_rma::can_map);
        (self.flavor == Flavor::Shared || self.flavor == Flavor::Allocate && is_on_node())
            && self.tolerates(Habits::OpenMpi, habit)
    }

    /// Takes a shared lock on a rank that has one from this process already, if that is allowed.
    #[cold]
    pub(super) fn nest_shared_lock(&self, rank: usize) -> bool {
        let mut epochs = self.epochs.lock();
        let is_covered = match epochs.access {
            Access::LockAll(_) => true,
            Access::Locks(_) => {
                self.opened(rank as i32).is_some_and(|it| it.state.grant() != Grant::Exclusive)
            }
            _ => false,
        };
        let is_allowed =
            is_covered && self.tolerates(Habits::OpenMpi, "taking a shared lock that is held already");
        epochs.nested.extend(is_allowed.then_some(rank));
        is_allowed
    }

    /// Ends the passive-target and exposure epochs of a window that is being freed, if that is allowed.
    pub(super) fn close_forgotten_epochs(&self) -> Result<()> {
        let mut epochs = self.epochs.lock();
        let is_open = self.passive.load(Relaxed) || epochs.exposure.is_some();
        if !(is_open && self.tolerates(Habits::OpenMpi, "freeing a window whose epoch is still open")) {
            return Ok(());
        }
        // The barrier that frees the window stands in for the origins' completions.
        epochs.abandon_exposure();
        epochs.nested.clear();
        let locked = match epochs.access {
            Access::LockAll(_) => None,
            Access::Locks(_) => {
                Some((0..self.comm.size() as i32).filter(|&rank| self.opened(rank).is_some()))
            }
            _ => return Ok(()),
        };
        drop(epochs);
        locked.map_or_else(|| self.unlock_all(), |mut ranks| ranks.try_for_each(|rank| self.unlock(rank)))
    }
}
