//! Which memory a collective uses, and between which ranks its data flows.

use dunlin_datatype::Buffer;
use dunlin_mpi::Comm;
use dunlin_mpi::coll::{Blocks, Call, Root};

use crate::notice::Block;
use crate::signature::Signature;

/// The signatures of one side of a collective.
#[derive(Clone)]
pub enum Types {
    Same(Option<Signature>),
    /// By the index of the block.
    Each(Vec<Option<Signature>>),
}

impl Types {
    fn get(&self, index: usize) -> Option<Signature> {
        match self {
            Self::Same(signature) => signature.clone(),
            Self::Each(signatures) => signatures.get(index)?.clone(),
        }
    }
}

/// The buffers that `call` reads, and those that it writes. Memory that is both counts as written.
pub(crate) fn buffers(comm: &Comm, call: &Call, is_in_place: bool) -> [Vec<Buffer>; 2] {
    let all = |blocks: &Blocks| match blocks {
        Blocks::Even { all, .. } => vec![all.clone()],
        Blocks::Uneven(blocks) => blocks.clone(),
    };
    let listed = |blocks: &[(usize, Buffer)]| blocks.iter().map(|(_, block)| block.clone()).collect();
    match call {
        Call::Barrier | Call::Bcast { root: Root::Beside, .. } => [vec![], vec![]],
        Call::Bcast { buffer, root } if comm.is_root(*root) => [vec![buffer.clone()], vec![]],
        Call::Bcast { buffer, .. } => [vec![], vec![buffer.clone()]],
        Call::Gather { send, recv, .. } | Call::Allgather { send, recv } => {
            [send.iter().cloned().collect(), all(recv)]
        }
        Call::Scatter { send, recv, .. } => [all(send), recv.iter().cloned().collect()],
        Call::Alltoall { send, recv } => [send.as_ref().map(all).unwrap_or_default(), all(recv)],
        Call::Neighbors { sends, recvs } => [listed(sends), listed(recvs)],
        Call::Reduce { send, recv, .. }
        | Call::Allreduce { send, recv, .. }
        | Call::ReduceScatter { send, recv, .. }
        | Call::Scan { send, recv, .. } => match is_in_place {
            true => [vec![], vec![send.clone()]],
            false => [vec![send.clone()], vec![recv.clone()]],
        },
    }
}

/// The blocks that this rank sends, and those that it receives. Where all ranks of a group have the same signature, each
/// compares with the one before it only.
pub(crate) fn blocks(comm: &Comm, call: &Call, [sendtypes, recvtypes]: [&Types; 2]) -> [Vec<Block>; 2] {
    let (me, size) = (comm.rank(), comm.peers().len());
    let block = |rank: usize, index: usize, bytes: usize, types: &Types| Block {
        peer: comm.peers().peer(rank),
        bytes,
        signature: types.get(index),
    };
    let each = |len: &dyn Fn(usize) -> usize, types| {
        (0..size).map(|rank| block(rank, rank, len(rank), types)).collect()
    };
    let with_root = |root: &Root, buffer: Option<&Buffer>, types| match (root, buffer) {
        (Root::Rank(rank), Some(buffer)) => vec![block(*rank, 0, buffer.len(), types)],
        _ => vec![],
    };
    // A root that works in place has no block from itself.
    let at_root = |root: &Root, blocks: &Blocks, own: &Option<Buffer>, types| {
        let ranks =
            (0..size).filter(|&rank| comm.is_root(*root) && (comm.is_inter() || own.is_some() || rank != me));
        ranks.map(|rank| block(rank, rank, blocks.len_of(rank), types)).collect()
    };
    let ring = |sent: usize, types, received: &dyn Fn(usize) -> usize| {
        let before = (me + size - 1) % size;
        [vec![block((me + 1) % size, 0, sent, types)], vec![block(before, 0, received(before), recvtypes)]]
    };
    match call {
        Call::Barrier => [vec![], vec![]],
        Call::Bcast { buffer, root } if comm.is_root(*root) => {
            let others = (0..size).filter(|&rank| comm.is_inter() || rank != me);
            [others.map(|rank| block(rank, 0, buffer.len(), sendtypes)).collect(), vec![]]
        }
        Call::Bcast { buffer, root } => [vec![], with_root(root, Some(buffer), recvtypes)],
        Call::Gather { send, recv, root } => {
            [with_root(root, send.as_ref(), sendtypes), at_root(root, recv, send, recvtypes)]
        }
        Call::Scatter { send, recv, root } => {
            [at_root(root, send, recv, sendtypes), with_root(root, recv.as_ref(), recvtypes)]
        }
        Call::Allgather { send: Some(send), recv } if comm.is_inter() => {
            [each(&|_| send.len(), sendtypes), each(&|rank| recv.len_of(rank), recvtypes)]
        }
        Call::Allgather { send: Some(send), recv } => ring(send.len(), sendtypes, &|rank| recv.len_of(rank)),
        Call::Allgather { send: None, recv } => ring(recv.len_of(me), recvtypes, &|rank| recv.len_of(rank)),
        Call::Alltoall { send, recv } => {
            let (send, types) = send.as_ref().map_or((recv, recvtypes), |send| (send, sendtypes));
            [each(&|rank| send.len_of(rank), types), each(&|rank| recv.len_of(rank), recvtypes)]
        }
        Call::Neighbors { sends, recvs } => {
            let (sources, destinations) = comm.require_topology().map(|it| it.links(me)).unwrap_or_default();
            [(destinations, sends, sendtypes), (sources, recvs, recvtypes)].map(|(links, blocks, types)| {
                let linked = links.into_iter().zip(blocks);
                linked.map(|((index, rank), (_, buffer))| block(rank, index, buffer.len(), types)).collect()
            })
        }
        Call::Reduce { root: Root::Here, recv, .. } => [vec![], each(&|_| recv.len(), recvtypes)],
        Call::Reduce { send, root, .. } if comm.is_inter() => {
            [with_root(root, Some(send), sendtypes), vec![]]
        }
        Call::Allreduce { send, .. } | Call::ReduceScatter { send, .. } if comm.is_inter() => {
            [(); 2].map(|()| (me == 0).then(|| block(0, 0, send.len(), sendtypes)).into_iter().collect())
        }
        Call::Reduce { send, .. }
        | Call::Allreduce { send, .. }
        | Call::ReduceScatter { send, .. }
        | Call::Scan { send, .. } => ring(send.len(), sendtypes, &|_| send.len()),
    }
}
