//! Communicators (MPI 5.0, chapter 7).

use std::sync::Arc;

use dunlin_mpi::comm::SplitType;
use dunlin_mpi::{
    ANY_SOURCE, Comm, Errhandler, ErrorCode, Group, Identity, Info, ObjectKind, PROC_NULL, Request, Result,
    Similarity, TAG_UB, World, ensure,
};

use crate::arg::{self, FromArg};
use crate::handle::Object;
use crate::info::Shared;
use crate::{Abi, consts, kind, object};

object!(Comm: Arc<Comm>, Comm);

impl Object for Arc<Comm> {
    fn predefined(name: &'static str) -> Result<Self> {
        let world = World::get()?;
        Ok(if name == "MPI_COMM_WORLD" { &world.comm } else { &world.this }.clone())
    }

    fn identity(&self) -> Option<&Identity> {
        Some(Comm::identity(self))
    }

    /// Every communicator has the attributes of `MPI_COMM_WORLD`, since libraries look for them on their own
    /// communicators.
    fn predefined_attr(&self, key: i32) -> Option<isize> {
        let job = dunlin_runtime::job();
        let value = match key {
            consts::TAG_UB => TAG_UB,
            consts::HOST => PROC_NULL,
            consts::IO => ANY_SOURCE,
            consts::WTIME_IS_GLOBAL => 0,
            consts::X_FT => dunlin_runtime::failure::is_tolerated().into(),
            consts::APPNUM => job.appnum as i32,
            consts::UNIVERSE_SIZE => job.universe as i32,
            consts::LASTUSEDCODE => consts::ERR_LASTCODE + ErrorCode::last_class() as i32,
            _ => return None,
        };
        Some(value as isize)
    }
}

impl FromArg<kind::SplitType> for SplitType {
    fn from_arg(value: i64) -> Result<Self> {
        Ok(match value as i32 {
            consts::COMM_TYPE_HW_GUIDED => Self::HardwareGuided,
            consts::COMM_TYPE_HW_UNGUIDED => Self::HardwareUnguided,
            consts::COMM_TYPE_RESOURCE_GUIDED => Self::ResourceGuided,
            _ => Self::Shared,
        })
    }
}

#[inline]
pub fn comm_rank(comm: &Comm) -> Result<usize> {
    Ok(comm.rank())
}

#[inline]
pub fn comm_size(comm: &Comm) -> Result<usize> {
    Ok(comm.size())
}

pub fn comm_group(comm: &Comm) -> Result<Group> {
    Ok(comm.group().clone())
}

pub fn comm_test_inter(comm: &Comm) -> Result<bool> {
    Ok(comm.is_inter())
}

pub fn comm_remote_size(comm: &Comm) -> Result<usize> {
    Ok(comm.require_inter()?.size())
}

pub fn comm_remote_group(comm: &Comm) -> Result<Group> {
    comm.require_inter().cloned()
}

pub fn comm_compare(first: &Comm, second: &Comm) -> Result<Similarity> {
    Ok(first.compare(second))
}

pub fn comm_get_name(comm: Option<&Comm>) -> Result<String> {
    Ok(comm.map_or_else(|| "MPI_COMM_NULL".into(), |comm| comm.identity().name()))
}

pub fn comm_set_name(comm: &Comm, name: String) -> Result<()> {
    comm.identity().set_name(&name);
    Ok(())
}

pub fn comm_get_info(comm: &Comm) -> Result<Info> {
    Ok(comm.info())
}

pub fn comm_set_info(comm: &Comm, hints: &Shared) -> Result<()> {
    comm.set_info(&hints.info.lock());
    Ok(())
}

pub fn comm_dup(comm: &Comm) -> Result<Arc<Comm>> {
    comm.dup_with_attrs(Info::EMPTY)
}

pub fn comm_dup_with_info(comm: &Comm, info: Info) -> Result<Arc<Comm>> {
    comm.dup_with_attrs(&info)
}

pub fn comm_idup(comm: &Comm) -> Result<(Arc<Comm>, Request)> {
    comm_idup_with_info(comm, Info::new())
}

/// Duplicating sends no message, so the request is complete at once.
pub fn comm_idup_with_info(comm: &Comm, info: Info) -> Result<(Arc<Comm>, Request)> {
    Ok((comm.dup_with_attrs(&info)?, Request::DONE))
}

pub fn comm_split(comm: &Comm, color: Option<i32>, key: i32) -> Result<Option<Arc<Comm>>> {
    comm.split(color, key)
}

pub fn comm_split_type<A: Abi>(
    comm: &Comm,
    raw: i32,
    key: i32,
    info: Option<&Shared>,
) -> Result<Option<Arc<Comm>>> {
    let kind = match A::OWN_SPLITS.iter().find(|(value, _)| *value == raw) {
        Some((_, resource)) => Some(SplitType::Named(resource)),
        None => arg::read::<A, kind::SplitType, _>(raw.into(), "split_type")?,
    };
    let mut hints = info.map(|shared| shared.info.lock().clone()).unwrap_or_default();
    let part = comm.split_type(kind, key, &mut hints)?;
    if let (Some(SplitType::HardwareUnguided), Some(shared)) = (kind, info) {
        *shared.info.lock() = hints;
    }
    Ok(part)
}

pub fn comm_create(comm: &Comm, group: &Group) -> Result<Option<Arc<Comm>>> {
    comm.create(group)
}

pub fn comm_create_group(comm: &Comm, group: &Group, tag: i32) -> Result<Option<Arc<Comm>>> {
    comm.create_group(group, tag)
}

pub fn comm_create_from_group(
    group: &Group,
    tag: String,
    info: Info,
    handler: Option<&Errhandler>,
) -> Result<Option<Arc<Comm>>> {
    Comm::from_group(group, &tag, &info, for_comm(handler)?)
}

pub fn intercomm_create(
    local: &Comm,
    leader: i32,
    common: impl FnOnce() -> Result<&'static Comm>,
    remote_leader: impl FnOnce() -> Result<i32>,
    tag: impl FnOnce() -> Result<i32>,
) -> Result<Arc<Comm>> {
    local.create_inter(leader, || Ok((common()?, remote_leader()?, tag()?)))
}

pub fn intercomm_create_from_groups(
    local: &Group,
    leader: i32,
    remote: &Group,
    remote_leader: i32,
    tag: String,
    info: Info,
    handler: Option<&Errhandler>,
) -> Result<Option<Arc<Comm>>> {
    let sides = [(local, leader), (remote, remote_leader)];
    Comm::inter_from_groups(sides, &tag, &info, for_comm(handler)?)
}

fn for_comm(handler: Option<&Errhandler>) -> Result<Errhandler> {
    let handler = handler.cloned().unwrap_or_default();
    ensure!(handler.suits(ObjectKind::Comm), Errhandler, "the error handler was not made for a communicator");
    Ok(handler)
}

pub fn intercomm_merge(comm: &Comm, high: bool) -> Result<Arc<Comm>> {
    comm.merge(high)
}

pub fn comm_free(comm: &Comm) -> Result<()> {
    comm.free()
}

/// Follows a `call` that has stored a new communicator's handle, or the null one, at `place`.
pub unsafe fn note_origin<A: Abi>(place: *mut A::Handle, call: &'static str) {
    // SAFETY: the call has just written there.
    let handle = unsafe { crate::arg::peek(place) };
    let comm =
        handle.and_then(|handle| crate::arg::read::<A, crate::kind::Comm, Option<&Comm>>(handle, "").ok()?);
    comm.inspect(|comm| comm.note_origin(call));
}
