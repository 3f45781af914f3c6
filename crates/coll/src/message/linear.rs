//! One message for each block, straight to where it belongs.
//!
//! Any number of ranks and any blocks.
//! One round, in which the root handles `p - 1` messages and `n` bytes.

use dunlin_datatype::Buffer;

use crate::blocks::Blocks;
use crate::buffers::copy;
use crate::error::Result;
use crate::subgroup::Subgroup;

pub(super) async fn gather(group: Subgroup<'_>, own: Option<&Buffer>, all: &Blocks, root: usize) -> Result {
    match own {
        Some(own) if group.rank != root => return group.send(root, own).await,
        Some(own) => copy(&all.get(root), own),
        None => {}
    }
    collect(group, all, Some(root)).await
}

pub(crate) async fn scatter(group: Subgroup<'_>, all: &Blocks, own: Option<&Buffer>, root: usize) -> Result {
    match own {
        Some(own) if group.rank != root => return group.recv(root, own).await,
        _ => deal(group, all, Some(root)).await?,
    }
    own.inspect(|own| copy(own, &all.get(root)));
    Ok(())
}

/// Receives every block but `except` from its rank.
pub(crate) async fn collect(group: Subgroup<'_>, blocks: &Blocks, except: Option<usize>) -> Result {
    let mut batch = group.batch();
    for rank in (0..group.size).filter(|&rank| Some(rank) != except) {
        batch.recv(rank, &blocks.get(rank));
    }
    batch.finish().await
}

/// Sends every block but `except` to its rank.
pub(crate) async fn deal(group: Subgroup<'_>, blocks: &Blocks, except: Option<usize>) -> Result {
    let mut batch = group.batch();
    for rank in (0..group.size).filter(|&rank| Some(rank) != except) {
        batch.send(rank, &blocks.get(rank));
    }
    batch.finish().await
}

pub(crate) async fn neighbors(
    group: Subgroup<'_>,
    sends: &[(usize, Buffer)],
    recvs: &[(usize, Buffer)],
) -> Result {
    let mut batch = group.batch();
    // The receives are posted while the data travels.
    for (rank, buffer) in sends {
        batch.send(*rank, buffer);
    }
    for (rank, buffer) in recvs {
        batch.recv(*rank, buffer);
    }
    batch.finish().await
}
