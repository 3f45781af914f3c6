//! The target's side of an epoch: what the origins did to this rank's part of a window, and what it did itself.

use dunlin_mpi::win::{Flavor, Win};

use super::footprint::Footprint;
use super::{Assertions, Opening};
use crate::memory::Memory;
use crate::report;

/// A larger part is not copied, so its owner's stores go unseen.
const LARGEST_SNAPSHOT: usize = 1 << 20;

/// This rank's part of a window, if only its owner stores there.
#[derive(Clone)]
pub(super) struct Snapshot(Vec<u8>);

/// The accesses of one epoch by all origins.
#[derive(Default)]
pub(super) struct Exposure {
    accesses: Footprint,
    has_conflict: bool,
}

impl Snapshot {
    pub fn of(win: &Win) -> Option<Self> {
        let part = win.part();
        let is_own =
            matches!(win.flavor(), Flavor::Create | Flavor::Allocate) && !dunlin_gpu::is_on_device(part.base);
        let is_usable = is_own && (1..=LARGEST_SNAPSHOT).contains(&part.size);
        // SAFETY: the part is mapped, and lent to the window.
        (is_usable && Memory::bytes(part.base, part.size).is_mapped())
            .then(|| Self(unsafe { std::slice::from_raw_parts(part.base, part.size) }.to_vec()))
    }
}

impl Exposure {
    pub fn add(&mut self, accesses: &Footprint) {
        if let Some(sides) = self.accesses.absorb(accesses) {
            self.has_conflict = true;
            report("two ranks' accesses to this rank's window conflict in one epoch", &sides);
        }
    }

    /// Reports a write in spite of `MPI_MODE_NOPUT`.
    pub fn check_assertion(&self, opening: &Opening) {
        if opening.assertions.contains(Assertions::NOPUT)
            && let Some((.., call)) = self.accesses.iter().find(|(_, effect, _)| effect.writes())
        {
            report(
                "the window was written in spite of MPI_MODE_NOPUT",
                &[opening.origin.to_string(), call.into()],
            );
        }
    }

    /// Reports a store to bytes that an origin has read. Tells whether the owner has stored anything at all.
    pub fn check_stores(&self, opening: &Opening, Snapshot(after): &Snapshot) -> bool {
        let Some(Snapshot(before)) = &opening.snapshot else { return false };
        if self.has_conflict || self.accesses.is_partial || before == after {
            return false;
        }
        let mut stored = after.clone();
        for (bytes, ..) in self.accesses.iter().filter(|(_, effect, _)| effect.writes()) {
            stored
                .get_mut(bytes.clone())
                .zip(before.get(bytes))
                .into_iter()
                .for_each(|(to, old)| to.copy_from_slice(old));
        }
        if let Some((.., call)) =
            self.accesses.iter().find(|(bytes, ..)| stored.get(bytes.clone()) != before.get(bytes.clone()))
        {
            let sides = [call.into(), format!("the epoch was opened by {}", opening.origin)];
            report(
                "this rank stored into bytes of its window that another call read in the same epoch",
                &sides,
            );
        }
        stored != *before
    }
}
