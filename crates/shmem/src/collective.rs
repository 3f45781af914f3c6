//! Collectives on teams and on active sets.
//!
//! A PE reads and writes only its own buffers, so the work arrays of the active-set routines stay untouched.
//! Routines on teams return nonzero for `SHMEM_TEAM_INVALID`.

use dunlin_coll::{Blocks, Call, Root};
use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};
use dunlin_observer::{Site, site, span};

use crate::context::{self, DEFAULT};
use crate::team::{Team, TeamHandle};
use crate::{OrFail, setup, strided};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scan {
    Inclusive,
    Exclusive,
}

/// Completes the operations of the default context.
#[inline]
pub(crate) fn quiet(routine: &'static str) {
    // SAFETY: the default context.
    unsafe { context::complete(routine, DEFAULT, None) };
}

pub(crate) fn barrier_all() {
    let _span = span!("shmem_barrier_all");
    quiet("shmem_barrier_all");
    setup::world("shmem_barrier_all").all.barrier("shmem_barrier_all");
}

pub(crate) unsafe fn barrier(set: TeamHandle) {
    quiet("shmem_barrier");
    // SAFETY: the caller's handle.
    unsafe { perform(site!("shmem_barrier"), set, |_| Call::Barrier) };
}

pub(crate) unsafe fn sync(team: TeamHandle) -> i32 {
    // SAFETY: the caller's handle.
    unsafe { perform(site!("shmem_sync"), team, |_| Call::Barrier) }
}

/// On a team, the root's `dest` is written too.
pub(crate) unsafe fn broadcast(
    size: usize,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    root: i32,
) -> i32 {
    // SAFETY: the caller's arguments.
    unsafe {
        let failed = broadcast_to_others(size, team, dest, source, count, root);
        if failed == 0 && crate::team::my_pe(team) == root && dest != source {
            dunlin_sys::copy(dest, source, size * count);
        }
        failed
    }
}

pub(crate) unsafe fn broadcast_to_others(
    size: usize,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    root: i32,
) -> i32 {
    const ROUTINE: &str = "shmem_broadcast";
    // SAFETY: the caller's arguments.
    unsafe {
        perform(site!(ROUTINE), team, |team| {
            if team.peer(root).is_none() {
                fail!(ROUTINE, "the root is {root}, but the team has PEs 0 to {}", team.size() - 1);
            }
            let base = if team.rank() == root as usize { source } else { dest };
            Call::Bcast { buffer: Buffer::bytes(base, size * count), root: Root::Rank(root as usize) }
        })
    }
}

/// Each PE may bring another number of elements.
pub(crate) unsafe fn collect(
    size: usize,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
) -> i32 {
    const ROUTINE: &str = "shmem_collect";
    // SAFETY: the caller's arguments.
    unsafe {
        perform(site!(ROUTINE), team, |team| {
            let (len, mut next) = (size * count, dest);
            let mut lens = vec![0usize; team.size()];
            team.coll
                .allgather(ROUTINE, bytemuck::bytes_of(&len), bytemuck::cast_slice_mut(&mut lens))
                .or_fail(ROUTINE);
            let blocks = lens.into_iter().map(|len| {
                next = next.wrapping_add(len);
                Buffer::bytes(next.wrapping_sub(len), len)
            });
            Call::Allgather { send: Some(Buffer::bytes(source, len)), recv: Blocks::Uneven(blocks.collect()) }
        })
    }
}

pub(crate) unsafe fn fcollect(
    size: usize,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
) -> i32 {
    // SAFETY: the caller's arguments.
    unsafe {
        perform(site!("shmem_fcollect"), team, |team| {
            let each = size * count;
            let send = (source != dest.wrapping_add(team.rank() * each)).then(|| Buffer::bytes(source, each));
            Call::Allgather {
                send,
                recv: Blocks::Even { all: Buffer::bytes(dest, each * team.size()), each },
            }
        })
    }
}

pub(crate) unsafe fn alltoall(
    size: usize,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
) -> i32 {
    // SAFETY: the caller's arguments.
    unsafe { alltoalls(size, team, dest, source, 1, 1, count) }
}

pub(crate) unsafe fn alltoalls(
    size: usize,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    dst: isize,
    sst: isize,
    count: usize,
) -> i32 {
    // SAFETY: the caller's arguments.
    unsafe {
        perform(site!("shmem_alltoall"), team, |team| {
            let blocks = |base, stride| {
                let all = match stride {
                    1 => Buffer::bytes(base, size * count * team.size()),
                    _ => Buffer::typed(
                        base,
                        count * team.size(),
                        &strided::layout(size, stride * size as isize),
                    ),
                };
                Blocks::Even { all, each: size * count }
            };
            let in_place = (source, sst) == (dest, dst);
            Call::Alltoall { send: (!in_place).then(|| blocks(source, sst)), recv: blocks(dest, dst) }
        })
    }
}

pub(crate) unsafe fn reduce(
    operator: Operator,
    element: Element,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
) -> i32 {
    // SAFETY: the caller's arguments.
    unsafe {
        perform(site!("shmem_reduce"), team, |_| Call::Allreduce {
            send: Buffer::bytes(source, count * element.size()),
            recv: Buffer::bytes(dest, count * element.size()),
            op: reduction(operator, element),
        })
    }
}

pub(crate) unsafe fn to_all(
    operator: Operator,
    element: Element,
    set: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: i32,
) {
    let count = usize::try_from(count).unwrap_or_else(|_| fail!("shmem_to_all", "nreduce is {count}"));
    // SAFETY: the caller's arguments.
    unsafe { reduce(operator, element, set, dest, source, count) };
}

/// An exclusive scan gives the first PE zeros.
pub(crate) unsafe fn scan(
    scan: Scan,
    element: Element,
    team: TeamHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
) -> i32 {
    let (len, inclusive) = (count * element.size(), scan == Scan::Inclusive);
    // SAFETY: the caller's arguments.
    unsafe {
        let failed = perform(site!("shmem_sum_scan"), team, |_| Call::Scan {
            send: Buffer::bytes(source, len),
            recv: Buffer::bytes(dest, len),
            op: reduction(Operator::Sum, element),
            inclusive,
        });
        if !inclusive && len > 0 && crate::team::my_pe(team) == 0 {
            dest.write_bytes(0, len);
        }
        failed
    }
}

#[inline]
fn reduction(operator: Operator, element: Element) -> Reduction {
    Reduction::Kernel(
        Kernel::new(operator, element).expect("the table pairs operators only with their types"),
    )
}

#[inline(always)]
unsafe fn perform(site: &'static Site, team: TeamHandle, call: impl FnOnce(&Team) -> Call) -> i32 {
    let (_span, routine) = (site.span(), site.name());
    // SAFETY: the caller's handle.
    let Some(team) = (unsafe { team.get(routine) }) else { return 1 };
    team.run(routine, &call(team));
    0
}
