//! One message for each block, straight to where it belongs.
//!
//! Any number of ranks and any blocks.
//! One round, in which the root handles `p - 1` messages and `n` bytes.

use dunlin_datatype::Buffer;

use crate::buffers::copy;
use crate::party::Party;
use crate::{Blocks, Result};

pub(super) async fn gather(party: Party<'_>, own: Option<&Buffer>, all: &Blocks, root: usize) -> Result {
    match own {
        Some(own) if party.rank != root => return party.send(root, own).await,
        Some(own) => copy(&all.get(root), own),
        None => {}
    }
    collect(party, all, Some(root)).await
}

pub(crate) async fn scatter(party: Party<'_>, all: &Blocks, own: Option<&Buffer>, root: usize) -> Result {
    match own {
        Some(own) if party.rank != root => return party.recv(root, own).await,
        _ => deal(party, all, Some(root)).await?,
    }
    own.inspect(|own| copy(own, &all.get(root)));
    Ok(())
}

/// Receives every block but `except` from its rank.
pub(crate) async fn collect(party: Party<'_>, blocks: &Blocks, except: Option<usize>) -> Result {
    let mut batch = party.batch();
    for rank in (0..party.size).filter(|&rank| Some(rank) != except) {
        batch.recv(rank, &blocks.get(rank));
    }
    batch.finish().await
}

/// Sends every block but `except` to its rank.
pub(crate) async fn deal(party: Party<'_>, blocks: &Blocks, except: Option<usize>) -> Result {
    let mut batch = party.batch();
    for rank in (0..party.size).filter(|&rank| Some(rank) != except) {
        batch.send(rank, &blocks.get(rank));
    }
    batch.finish().await
}

pub(crate) async fn neighbors(
    party: Party<'_>,
    sends: &[(usize, Buffer)],
    recvs: &[(usize, Buffer)],
) -> Result {
    let mut batch = party.batch();
    for (rank, buffer) in recvs {
        batch.recv(*rank, buffer);
    }
    for (rank, buffer) in sends {
        batch.send(*rank, buffer);
    }
    batch.finish().await
}
