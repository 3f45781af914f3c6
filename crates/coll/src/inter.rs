//! Collectives between two groups (MPI 5.0, section 6.2.2).
//!
//! Data that all of a group gives or gets passes through its rank 0, with a collective inside the group.
//! Data for single ranks goes directly.

use dunlin_datatype::{Buffer, Reduction};

use crate::blocks::Blocks;
use crate::call::{Call, Root};
use crate::error::Result;
use crate::message::{self, linear, pairwise};
use crate::scratch::Scratch;
use crate::subgroup::Subgroup;

const LEADER: usize = 0;

pub(crate) async fn perform(local: Subgroup<'_>, call: &Call) -> Result {
    let remote = local.remote();
    match call {
        Call::Barrier => {
            message::perform(local, call).await?;
            swap(local, &Buffer::EMPTY, &Buffer::EMPTY).await?;
            bcast(local, &Buffer::EMPTY).await
        }
        Call::Bcast { root: Root::Beside, .. }
        | Call::Gather { root: Root::Beside, .. }
        | Call::Scatter { root: Root::Beside, .. }
        | Call::Reduce { root: Root::Beside, .. } => Ok(()),
        Call::Bcast { buffer, root: Root::Here } => remote.send(LEADER, buffer).await,
        Call::Bcast { buffer, root: Root::Rank(root) } => {
            if local.rank == LEADER {
                remote.recv(*root, buffer).await?;
            }
            bcast(local, buffer).await
        }
        Call::Gather { recv, root: Root::Here, .. } => linear::collect(remote, recv, None).await,
        Call::Gather { send: Some(send), root: Root::Rank(root), .. } => remote.send(*root, send).await,
        Call::Scatter { send, root: Root::Here, .. } => linear::deal(remote, send, None).await,
        Call::Scatter { recv: Some(recv), root: Root::Rank(root), .. } => remote.recv(*root, recv).await,
        Call::Allgather { send: Some(send), recv } => allgather(local, send, recv).await,
        Call::Alltoall { send: Some(send), recv } => pairwise::across(remote, send, recv).await,
        Call::Reduce { recv, root: Root::Here, .. } => remote.recv(LEADER, recv).await,
        Call::Reduce { send, op, root: Root::Rank(root), .. } => {
            let ours = reduce(local, send, op).await?;
            if local.rank == LEADER { remote.send(*root, &ours).await } else { Ok(()) }
        }
        Call::Allreduce { send, recv, op } => {
            let ours = reduce(local, send, op).await?;
            swap(local, &ours, recv).await?;
            bcast(local, recv).await
        }
        Call::ReduceScatter { send, recv, op, shares } => {
            let ours = reduce(local, send, op).await?;
            let theirs = local.scratch(ours.len());
            swap(local, &ours, &theirs).await?;
            let send =
                if local.rank == LEADER { shares.divide(&theirs, local.size) } else { Blocks::NO_EVEN };
            linear::scatter(local, &send, Some(recv), LEADER).await
        }
        _ => unreachable!("between two groups there is no scan, no topology and nothing in place"),
    }
}

async fn allgather(local: Subgroup<'_>, send: &Buffer, recv: &Blocks) -> Result {
    let remote = local.remote();
    let mut batch = remote.batch();
    batch.send(LEADER, send);
    let packed = local.scratch(recv.total());
    if local.rank == LEADER {
        for rank in 0..remote.size {
            batch.recv(rank, &recv.get(rank));
        }
    }
    batch.finish().await?;
    if local.rank == LEADER {
        recv.pack(0..remote.size, &packed);
    }
    bcast(local, &packed).await?;
    recv.unpack(0..remote.size, &packed);
    Ok(())
}

/// The group's result at its leader, and nothing elsewhere.
async fn reduce<'a>(local: Subgroup<'a>, send: &Buffer, op: &Reduction) -> Result<Scratch<'a>> {
    let result = local.scratch(if local.rank == LEADER { send.len() } else { 0 });
    let call =
        Call::Reduce { send: send.clone(), recv: result.clone(), op: op.clone(), root: Root::Rank(LEADER) };
    message::perform(local, &call).await?;
    Ok(result)
}

async fn swap(local: Subgroup<'_>, ours: &Buffer, theirs: &Buffer) -> Result {
    if local.rank == LEADER { local.remote().sendrecv(LEADER, ours, LEADER, theirs).await } else { Ok(()) }
}

async fn bcast(local: Subgroup<'_>, buffer: &Buffer) -> Result {
    message::perform(local, &Call::Bcast { buffer: buffer.clone(), root: Root::Rank(LEADER) }).await
}
