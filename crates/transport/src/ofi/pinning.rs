//! How much memory may be pinned (`ulimit -l`), and how many rails fit in that.

use dunlin_params::settings::ofi::Ofi as Settings;
use rustix::mm::{MapFlags, MlockFlags, ProtFlags, mlock_with, mmap_anonymous, munmap};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// `ofi_rxm` pins its buffers this many at a time. If it cannot, it refuses connections and reports nothing, so
/// room for them is set aside at the start.
const RXM_CHUNK: usize = 1024;
/// Its bookkeeping in each buffer, rounded up.
const RXM_OVERHEAD: usize = 512;
/// Where each connection has buffers of its own, room is set aside for this many. Ranks of a larger job seldom talk to more.
const MOST_CONNECTIONS: usize = 1024;

/// Raises the soft limit to the hard one, and returns how many bytes may be pinned.
pub(super) fn raise_limit() -> usize {
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Memlock).current.and_then(|limit| usize::try_from(limit).ok());
    limit.filter(|&limit| !can_lock(limit.saturating_add(rustix::param::page_size()))).unwrap_or(usize::MAX)
}

/// `CAP_IPC_LOCK` lifts the limit, but not in a user namespace, so only trying tells. No page is touched.
fn can_lock(len: usize) -> bool {
    // SAFETY: the mapping is new, and is used only here.
    unsafe {
        mmap_anonymous(std::ptr::null_mut(), len, ProtFlags::READ, MapFlags::PRIVATE).is_ok_and(|base| {
            let locked = mlock_with(base, len, MlockFlags::ONFAULT);
            let _ = munmap(base, len);
            locked.is_ok()
        })
    }
}

/// The most that `ofi_rxm` pins on one rail in a job of `ranks`.
pub(super) fn of_rxm(ranks: usize) -> usize {
    let (buffer, receives) = super::library::rxm_buffers(ranks.min(MOST_CONNECTIONS));
    (RXM_CHUNK + receives.next_multiple_of(RXM_CHUNK)) * (buffer + RXM_OVERHEAD)
}

/// How many of the `wanted` rails fit in `limit` if each pins `fixed` bytes, and what each then has left for the
/// user's buffers.
pub(super) fn fit(
    limit: usize,
    wanted: usize,
    fixed: usize,
    settings: &Settings,
) -> Result<(usize, usize), String> {
    let least = fixed + 2 * settings.chunk.min(1 << 20);
    match wanted.min(limit / least) {
        0 => Err(format!(
            "`ulimit -l` lets a process pin {} KiB, and one NIC needs {} KiB. Raise the hard limit, best to unlimited",
            limit >> 10,
            least >> 10
        )),
        rails => Ok((rails, limit / rails - fixed)),
    }
}
