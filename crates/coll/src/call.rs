//! The description of one collective, as one rank sees it.

use dunlin_datatype::{Buffer, Reduction};

use crate::blocks::{Blocks, Shares};
use crate::kind::Kind;
use crate::signature::Signature;

/// A collective and this rank's arguments to it.
///
/// `None` for a buffer is `MPI_IN_PLACE`. A reduction works in place when `send` is the same memory as
/// `recv`. A buffer that has no meaning at this rank is empty.
#[derive(Clone)]
pub enum Call {
    Barrier,
    Bcast {
        buffer: Buffer,
        root: Root,
    },
    Gather {
        send: Option<Buffer>,
        recv: Blocks,
        root: Root,
    },
    Scatter {
        send: Blocks,
        recv: Option<Buffer>,
        root: Root,
    },
    Allgather {
        send: Option<Buffer>,
        recv: Blocks,
    },
    Alltoall {
        send: Option<Blocks>,
        recv: Blocks,
    },
    Reduce {
        send: Buffer,
        recv: Buffer,
        op: Reduction,
        root: Root,
    },
    Allreduce {
        send: Buffer,
        recv: Buffer,
        op: Reduction,
    },
    /// In place, `recv` is the start of `send`.
    ReduceScatter {
        send: Buffer,
        recv: Buffer,
        op: Reduction,
        shares: Shares,
    },
    /// An exclusive scan leaves `recv` alone on rank 0.
    Scan {
        send: Buffer,
        recv: Buffer,
        op: Reduction,
        inclusive: bool,
    },
    /// A message to and from each listed rank. Several between the same ranks match in list order.
    Neighbors {
        sends: Vec<(usize, Buffer)>,
        recvs: Vec<(usize, Buffer)>,
    },
}

/// The root of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank of the team or, between two groups, of the other group.
    Rank(usize),
    /// Between two groups: this process.
    Here,
    /// Between two groups: another process of this group.
    Beside,
}

impl Root {
    /// The rank, within one group.
    #[inline(always)]
    pub(crate) fn rank(self) -> usize {
        match self {
            Self::Rank(rank) => rank,
            Self::Here | Self::Beside => unreachable!("within one group, a root is a rank"),
        }
    }
}

impl Call {
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        use Blocks::Even;
        match self {
            Self::Barrier => Kind::Barrier,
            Self::Bcast { .. } => Kind::Bcast,
            Self::Gather { recv: Even { .. }, .. } => Kind::Gather,
            Self::Gather { .. } => Kind::Gatherv,
            Self::Scatter { send: Even { .. }, .. } => Kind::Scatter,
            Self::Scatter { .. } => Kind::Scatterv,
            Self::Allgather { recv: Even { .. }, .. } => Kind::Allgather,
            Self::Allgather { .. } => Kind::Allgatherv,
            Self::Alltoall { recv: Even { .. }, .. } => Kind::Alltoall,
            Self::Alltoall { .. } => Kind::Alltoallv,
            Self::Reduce { .. } => Kind::Reduce,
            Self::Allreduce { .. } => Kind::Allreduce,
            Self::ReduceScatter { .. } => Kind::ReduceScatter,
            Self::Scan { inclusive: true, .. } => Kind::Scan,
            Self::Scan { inclusive: false, .. } => Kind::Exscan,
            Self::Neighbors { .. } => Kind::Neighbors,
        }
    }

    /// What all ranks of one group must agree on, in the form that rides in every message.
    #[inline(always)]
    pub(crate) fn signature(&self) -> Signature {
        let detail = match self {
            Self::Bcast { root, .. }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
            | Self::Reduce { root, .. } => root.rank(),
            _ => self.len(),
        };
        Signature::new(self.kind(), detail)
    }

    /// The length that all ranks of one group must agree on; 0 if there is none.
    #[inline(always)]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::Barrier | Self::Neighbors { .. } => 0,
            Self::Bcast { buffer, .. } => buffer.len(),
            Self::Gather { send: own, recv: blocks, .. } | Self::Scatter { send: blocks, recv: own, .. } => {
                blocks.each().map_or(0, |each| own.as_ref().map_or(each, Buffer::len))
            }
            Self::Allgather { recv, .. } => recv.each().unwrap_or_else(|| recv.total()),
            Self::Alltoall { recv, .. } => recv.each().unwrap_or(0),
            Self::Reduce { send, .. }
            | Self::Allreduce { send, .. }
            | Self::ReduceScatter { send, .. }
            | Self::Scan { send, .. } => send.len(),
        }
    }

    /// Whether this rank can tell from its own arguments that no rank of one group has any data. In a gather or
    /// scatter it cannot, since the other end of a block may have spare room.
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        match self {
            Self::Barrier | Self::Neighbors { .. } | Self::Gather { .. } | Self::Scatter { .. } => false,
            Self::Allgather { recv, .. } | Self::Alltoall { recv, .. } => recv.each() == Some(0),
            _ => self.len() == 0,
        }
    }

    /// The bytes that `rank` of one group sends to itself and that it expects from itself, if they differ.
    #[inline(always)]
    pub(crate) fn own_mismatch(&self, rank: usize) -> Option<(usize, usize)> {
        let lengths = match self {
            Self::Gather { send: Some(send), recv, root } if *root == Root::Rank(rank) => {
                Some((send.len(), recv.len_of(rank)))
            }
            Self::Scatter { send, recv: Some(recv), root } if *root == Root::Rank(rank) => {
                Some((send.len_of(rank), recv.len()))
            }
            Self::Allgather { send: Some(send), recv } => Some((send.len(), recv.len_of(rank))),
            Self::Alltoall { send: Some(send), recv } => Some((send.len_of(rank), recv.len_of(rank))),
            _ => None,
        };
        lengths.filter(|(sent, expected)| sent != expected)
    }

    /// The input, output and operator of a reduction.
    #[inline(always)]
    pub(crate) fn operands(&self) -> Option<(&Buffer, &Buffer, &Reduction)> {
        match self {
            Self::Reduce { send, recv, op, .. }
            | Self::Allreduce { send, recv, op }
            | Self::ReduceScatter { send, recv, op, .. }
            | Self::Scan { send, recv, op, .. } => Some((send, recv, op)),
            _ => None,
        }
    }

    /// Whether this is a reduction on memory with gaps, which operators cannot work on.
    #[inline(always)]
    pub(crate) fn needs_packing(&self) -> bool {
        self.operands().is_some_and(|(send, recv, _)| send.contiguous().and(recv.contiguous()).is_none())
    }

    /// Whether the algorithms can take it from `rank` as it is.
    #[inline(always)]
    pub(crate) fn is_plain(&self, rank: usize) -> bool {
        !self.needs_packing() && self.own_mismatch(rank).is_none()
    }

    /// The same reduction on other memory.
    pub(crate) fn with_operands(&self, input: &Buffer, output: &Buffer) -> Self {
        let mut call = self.clone();
        if let Self::Reduce { send, recv, .. }
        | Self::Allreduce { send, recv, .. }
        | Self::ReduceScatter { send, recv, .. }
        | Self::Scan { send, recv, .. } = &mut call
        {
            (*send, *recv) = (input.clone(), output.clone());
        }
        call
    }
}
