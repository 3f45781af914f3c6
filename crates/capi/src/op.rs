//! Reduction operators (MPI 5.0, section 6.9).

use std::sync::Arc;

use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::op::{Op, Operator};
use dunlin_mpi::{Result, ensure};

use crate::abi::Word;
use crate::arg::Callback;
use crate::handle::{self, Object};
use crate::{Abi, kind, object};

object!(Op: Op);

impl Object for Op {
    fn predefined(name: &'static str) -> Result<Self> {
        let mut all = Operator::ALL.map(Self::Predefined).into_iter();
        Ok(all.find(|op| op.predefined_name() == Some(name)).expect("a predefined operator"))
    }

    fn predefined_name(&self) -> Option<&str> {
        self.name()
    }
}

pub fn op_create<A: Abi>(function: Callback<A>, commutes: bool) -> Result<Op> {
    type Function<Count, H> = unsafe extern "C" fn(*const u8, *mut u8, &mut Count, &mut H);
    let function = function.required("user_fn")?;
    crate::cxx::remember(function);
    let limit = if function.is_large() { usize::MAX } else { i32::MAX as usize };
    Ok(user::<A>(commutes, limit, move |input, inout, count, mut datatype| {
        // SAFETY: the program gave a function of this type.
        unsafe {
            if function.is_large() {
                function.cast::<Function<i64, _>>()(input, inout, &mut (count as i64), &mut datatype);
            } else {
                function.cast::<Function<i32, _>>()(input, inout, &mut (count as i32), &mut datatype);
            }
        }
    }))
}

/// An operator that gives `function` at most `limit` items at a time, with the handle of their datatype.
pub fn user<A: Abi>(
    commutes: bool,
    limit: usize,
    function: impl Fn(*const u8, *mut u8, usize, A::Handle) + Send + Sync + 'static,
) -> Op {
    let function = move |input: *const u8, inout: *mut u8, count: usize, datatype: &Arc<Datatype>| {
        handle::lend::<kind::Datatype, _>(datatype, |id| {
            let handle = Word::narrow(handle::encode::<A, kind::Datatype>(id));
            for first in (0..count).step_by(limit) {
                let at = (first as isize).wrapping_mul(datatype.extent());
                function(
                    input.wrapping_offset(at),
                    inout.wrapping_offset(at),
                    limit.min(count - first),
                    handle,
                );
            }
        });
    };
    Op::user(Arc::new(function), commutes)
}

pub fn op_free(op: &Op) -> Result<()> {
    ensure!(op.name().is_none(), Op, "{op} is predefined, and cannot be freed");
    Ok(())
}

pub fn op_commutative(op: &Op) -> Result<bool> {
    Ok(op.commutes())
}

pub unsafe fn reduce_local(
    input: *mut u8,
    (inout, count, datatype): (*mut u8, usize, &Arc<Datatype>),
    op: &Op,
) -> Result<()> {
    // SAFETY: the C caller lends both buffers.
    unsafe {
        crate::datatype::buffer(input, count, datatype)?;
        crate::datatype::buffer(inout, count, datatype)?;
        op.reduce_local(input, inout, count, datatype)
    }
}
