//! Communication contexts, and ordering and completion on them.

use std::{ptr, slice};

use dunlin_coll::Members;
use dunlin_engine::Peer;
use dunlin_rma::Delivery;
use dunlin_runtime::Blocked;

use crate::team::{Team, TeamHandle};
use crate::{OrFail, setup};

/// `shmem_ctx_t`: a small number for a predefined context, or the address of another.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub(crate) struct ContextHandle(pub usize);

pub(crate) const DEFAULT: ContextHandle = ContextHandle(1);
const INVALID: ContextHandle = ContextHandle(0);
/// `SHMEM_CTX_SERIALIZED`, `SHMEM_CTX_PRIVATE` and `SHMEM_CTX_NOSTORE`. They are promises that we have no use for.
const OPTIONS: i64 = 7;

/// On a cache line of its own, since threads have contexts to keep out of each other's way.
#[repr(align(64))]
pub(crate) struct Context {
    stream: dunlin_rma::Context,
    /// What its PE numbers mean.
    members: Members,
    team: TeamHandle,
}

static DEFAULT_STREAM: dunlin_rma::Context = dunlin_rma::Context::new(Delivery::Prompt);

impl ContextHandle {
    #[inline(always)]
    pub(crate) unsafe fn stream<'a>(self, routine: &str) -> &'a dunlin_rma::Context {
        // SAFETY: the caller's handle.
        unsafe { self.get(routine) }.map_or(&DEFAULT_STREAM, |context| &context.stream)
    }

    /// The process that `pe` names on this context. The default context leaves the check to the address's.
    #[inline(always)]
    pub(crate) unsafe fn peer(self, routine: &str, pe: i32) -> Peer {
        // SAFETY: the caller's handle.
        let Some(Context { members, .. }) = (unsafe { self.get(routine) }) else { return Peer(pe as u32) };
        if pe as usize >= members.len() {
            no_such_pe(routine, pe, members.len());
        }
        members.peer(pe as usize)
    }

    /// `None` for the default context.
    #[inline(always)]
    unsafe fn get<'a>(self, routine: &str) -> Option<&'a Context> {
        match self {
            DEFAULT => None,
            INVALID => fail!(routine, "the context is SHMEM_CTX_INVALID"),
            // SAFETY: the caller's handle, of a context that has not been destroyed.
            Self(address) => Some(unsafe { &*ptr::with_exposed_provenance(address) }),
        }
    }

    fn of(context: &Context) -> Self {
        Self(ptr::from_ref(context).expose_provenance())
    }
}

#[cold]
#[inline(never)]
fn no_such_pe(routine: &str, pe: i32, size: usize) -> ! {
    fail!(routine, "there is no PE {pe}: the context's team has PEs 0 to {}", size - 1)
}

/// What a hang report says of a wait for one-sided operations.
pub(crate) fn awaiting(routine: &'static str, peer: Option<Peer>) -> impl Fn() -> Blocked {
    move || Blocked::new(routine, peer.map_or("for its targets".into(), |peer| format!("for PE {}", peer.0)))
}

pub(crate) unsafe fn create(team: TeamHandle, options: i64, handle: *mut ContextHandle) -> i32 {
    // SAFETY: the caller's handle and pointer.
    let (parent, handle) = unsafe { (team.get("shmem_ctx_create"), &mut *handle) };
    *handle = parent.filter(|_| options & !OPTIONS == 0).map_or(INVALID, |parent| {
        let context = Context {
            stream: dunlin_rma::Context::new(Delivery::Prompt),
            members: parent.coll.members().clone(),
            team,
        };
        ContextHandle::of(parent.contexts.lock().push_mut(Box::new(context)))
    });
    i32::from(*handle == INVALID)
}

pub(crate) unsafe fn destroy(handle: ContextHandle) {
    const ROUTINE: &str = "shmem_ctx_destroy";
    if handle == INVALID {
        return;
    }
    // SAFETY: the caller's handle, and a team outlives its contexts.
    let team = unsafe { handle.get(ROUTINE).and_then(|context| context.team.get(ROUTINE)) };
    let Some(team) = team else { fail!(ROUTINE, "the default context cannot be destroyed") };
    // SAFETY: the caller's handle.
    unsafe { complete(ROUTINE, handle, None) };
    let mut contexts = team.contexts.lock();
    if let Some(index) = contexts.iter().rposition(|context| ContextHandle::of(context) == handle) {
        contexts.swap_remove(index);
    }
}

pub(crate) fn destroy_all(team: &Team) {
    for context in std::mem::take(&mut *team.contexts.lock()) {
        // SAFETY: the handle of a context that is still here.
        unsafe { complete("shmem_ctx_destroy", ContextHandle::of(&context), None) };
    }
}

pub(crate) unsafe fn get_team(handle: ContextHandle, team: *mut TeamHandle) -> i32 {
    // SAFETY: the caller's handle and pointer.
    unsafe {
        *team = match handle {
            INVALID => TeamHandle::INVALID,
            _ => handle.get("shmem_ctx_get_team").map_or(TeamHandle::WORLD, |context| context.team),
        };
    }
    i32::from(handle == INVALID)
}

/// Starts or stops a session. It would be a hint to batch small operations, which they are in any case.
pub(crate) fn session(_: ContextHandle) {
    setup::world("shmem_ctx_session");
}

#[inline]
pub(crate) unsafe fn fence(handle: ContextHandle) {
    const ROUTINE: &str = "shmem_fence";
    if handle != INVALID {
        // SAFETY: the caller's handle.
        unsafe { handle.stream(ROUTINE) }.fence(None, awaiting(ROUTINE, None)).or_fail(ROUTINE);
    }
}

#[inline]
pub(crate) unsafe fn quiet(handle: ContextHandle) {
    const ROUTINE: &str = "shmem_quiet";
    #[inline(never)]
    unsafe fn await_targets(handle: ContextHandle) {
        let _span = dunlin_observer::span!(ROUTINE);
        // SAFETY: the caller's handle.
        unsafe { complete(ROUTINE, handle, None) };
    }
    // SAFETY: the caller's handle.
    unsafe {
        match handle {
            INVALID => {}
            _ if handle.stream(ROUTINE).is_idle() => complete(ROUTINE, handle, None),
            _ => await_targets(handle),
        }
    }
}

pub(crate) unsafe fn pe_quiet(handle: ContextHandle, pes: *const i32, count: usize) {
    const ROUTINE: &str = "shmem_pe_quiet";
    if handle != INVALID && count > 0 {
        // SAFETY: the caller's handle and array.
        unsafe {
            for &pe in slice::from_raw_parts(pes, count) {
                complete(ROUTINE, handle, Some(handle.peer(ROUTINE, pe)));
            }
        }
    }
}

/// Completes a context's operations on `peer`, or on all PEs.
#[inline]
pub(crate) unsafe fn complete(routine: &'static str, handle: ContextHandle, peer: Option<Peer>) {
    // SAFETY: the caller's handle.
    unsafe { handle.stream(routine) }.quiet(peer, awaiting(routine, peer)).or_fail(routine);
}
