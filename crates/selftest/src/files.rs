//! MPI-IO's consistency: ranks of different hosts write neighbouring records of one page, and read each other's.

use std::path::Path;

use dunlin::Result;
use dunlin_mpi::datatype::Predefined;
use dunlin_mpi::io::{Access, At, Direction, File, Mode};
use dunlin_mpi::{Info, World};

use crate::pattern::{Faults, words};
use crate::ranks::{Ranks, neighbours};

const CALL: &str = "the self-test";
/// In words. Several records share a page, and some cross its end.
const RECORD: usize = 45;

/// A file that cannot be made is a fault like any other.
pub(crate) fn check(ranks: &Ranks, folder: &Path) -> Result<Faults> {
    let path = folder.join(format!("dunlin-selftest-{:016x}", dunlin_runtime::job().id));
    let mode = Mode::CREATE | Mode::EXCL | Mode::RDWR | Mode::DELETE_ON_CLOSE;
    let mut faults = Faults::default();
    let outcome = File::open(&World::get()?.comm, &path, mode, &Info::new()).and_then(|file| {
        let written = write_and_read(ranks, &file, &mut faults);
        written.and(file.close())
    });
    if outcome.is_err() && ranks.world.rank() == 0 {
        // Rank 0 may have made the file in a folder that the others do not see.
        let _ = File::delete(&path);
    }
    // The call failed on every rank. Those that only heard of it have nothing to add.
    faults.0.extend(
        outcome
            .err()
            .filter(|error| !error.message().starts_with("rank "))
            .map(|error| format!("{}: {error}", ranks.name())),
    );
    Ok(faults)
}

/// It fails on every rank or on none, and a failed access of one rank's is recorded in `faults`.
fn write_and_read(ranks: &Ranks, file: &File, faults: &mut Faults) -> Result<()> {
    let (slot, slots) = (ranks.spread.rank(), ranks.spread.size());
    let (_, next) = neighbours(&ranks.spread);
    let alone = |faults: &mut Faults, access| {
        faults.0.extend(file.access(access).err().map(|error| format!("{}: {error}", ranks.name())));
    };
    // The file grows in the first round of each kind. The second overwrites pages that the hosts have read.
    for (round, is_collective) in [false, false, true, true].into_iter().enumerate() {
        let first = if is_collective { slots } else { 0 };
        let record = |slot| words(round * slots + slot, RECORD);
        let mut data = record(slot);
        // SAFETY: the access is over before `data` is used again.
        let write = unsafe { access(Direction::Write, first + slot, &mut data) }?;
        match is_collective {
            true => drop(file.access_all(write)?),
            false => alone(faults, write),
        }
        settle(ranks, file)?;
        for slot in [slot, next] {
            data.fill(0);
            // SAFETY: as above.
            alone(faults, unsafe { access(Direction::Read, first + slot, &mut data) }?);
            faults.compare(&data, &record(slot), || format!("{}, reading after a sync", ranks.name()));
        }
        let size = (first + slots) * RECORD * size_of::<u64>();
        faults
            .compare(&[file.size().ok()], &[Some(size)], || format!("{}, asking for the size", ranks.name()));
        settle(ranks, file)?;
    }
    Ok(())
}

/// The standard's way to make one rank's writes visible to another (MPI 5.0, section 14.6.1).
fn settle(ranks: &Ranks, file: &File) -> Result<()> {
    file.sync()?;
    ranks.world.barrier()?;
    file.sync()
}

/// # Safety
/// `data` is left alone until the access is over.
unsafe fn access(direction: Direction, record: usize, data: &mut [u64]) -> Result<Access> {
    let bytes = (data.as_mut_ptr().cast(), size_of_val(data), Predefined::Byte.datatype());
    // SAFETY: the caller's promise.
    unsafe { Access::new(CALL, direction, At::Offset(record * size_of_val(data)), bytes) }
}
