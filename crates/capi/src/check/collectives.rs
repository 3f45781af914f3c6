//! The arguments of collectives, as the chapter's own functions convert them.

use std::sync::Arc;

use dunlin_check::{Signature, Types};
use dunlin_mpi::coll::{Blocks, Call, Root};
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::op::Op;
use dunlin_mpi::{Comm, Result};

use super::{Entry, data, object};
use crate::abi::Word;
use crate::arg::{self, Array};
use crate::coll::Form;
use crate::{Abi, kind};

/// The form that only describes a collective.
pub struct Describing;

impl Form for Describing {
    type Output = (Arc<Comm>, Call);

    fn perform(self, comm: &Arc<Comm>, call: Call) -> Result<Self::Output> {
        Ok((comm.clone(), call))
    }
}

/// The datatype argument of one side of a collective. It need not be valid where that side has no data.
pub enum Datatypes {
    One(i64),
    Each(Array<&'static Datatype>),
}

impl Datatypes {
    pub unsafe fn each<A: Abi>(first: *mut impl Word) -> Self {
        // SAFETY: the C caller gave a datatype for each block, and no other is read.
        Self::Each(unsafe { Array::new::<A, kind::Datatype, _>(first, "") })
    }

    fn of_blocks<A: Abi>(&self, blocks: usize) -> Types {
        match self {
            Self::One(handle) => Types::Same(object::<A, kind::Datatype, _>(*handle).and_then(Signature::of)),
            Self::Each(all) => {
                Types::Each((0..blocks).map(|index| Signature::of(all.get(index).ok()?)).collect())
            }
        }
    }
}

impl<A: Abi> Entry<A> {
    /// `op` is the operator of a reduction.
    pub fn collective(
        mut self,
        described: Result<(Arc<Comm>, Call)>,
        [sendtypes, recvtypes]: [Datatypes; 2],
        sendbuf: Option<i64>,
        op: Option<i64>,
    ) -> Self {
        let Ok((comm, call)) = described else { return self };
        let [sent, received] = match &call {
            Call::Alltoall { send: Some(Blocks::Uneven(_)), .. } => [comm.peers().len(); 2],
            Call::Neighbors { .. } => {
                let (sources, destinations) =
                    comm.require_topology().map(|it| it.links(comm.rank())).unwrap_or_default();
                [destinations, sources]
                    .map(|links| links.iter().map(|(index, _)| index + 1).max().unwrap_or(0))
            }
            _ => [0, comm.peers().len()],
        };
        let is_in_place = sendbuf.is_some() && sendbuf == arg::none_of::<A, kind::Buffer>();
        let types = [&sendtypes.of_blocks::<A>(sent), &recvtypes.of_blocks::<A>(received)];
        self.call.collective(&comm, &call, types, is_in_place);
        match (op, recvtypes) {
            (Some(op), Datatypes::One(datatype))
                if !matches!(call, Call::Reduce { root: Root::Beside, .. }) =>
            {
                self.combines(op, datatype, false)
            }
            _ => self,
        }
    }

    pub unsafe fn reduces_locally(
        mut self,
        [input, inout]: [i64; 2],
        count: i64,
        datatype: i64,
        op: i64,
    ) -> Self {
        for (argument, address, is_written) in [("inbuf", input, false), ("inoutbuf", inout, true)] {
            // SAFETY: the C caller lends this memory.
            if let Some(data) = unsafe { data::<A>((argument, [address, count, datatype])) } {
                self.call.uses(argument, &[data.buffer], is_written);
            }
        }
        self.combines(op, datatype, false)
    }

    /// An operator that the call itself refuses is passed over.
    pub(super) fn combines(self, op: i64, datatype: i64, is_one_sided: bool) -> Self {
        if let Some(op) = object::<A, kind::Op, &Op>(op)
            && let Some(datatype) = object::<A, kind::Datatype, &Datatype>(datatype)
            && op.kernel(datatype).is_ok()
        {
            self.call.combines(op, datatype, is_one_sided);
        }
        self
    }
}
