//! What MPICH's library of C++ bindings needs beyond the C interface.
//!
//! The bindings make an operator or an error handler by the C call, from a function that takes C++ objects. At
//! once they then name a proxy, through which that function must be called.

use std::cell::Cell;

use dunlin_mpi::op::Op;
use dunlin_mpi::{Alias, Errhandler, ObjectKind, Result, error};

use crate::arg::{Callback, FromArg, Kind};
use crate::handle::{self, Stored};
use crate::{Abi, kind};

thread_local! {
    /// The function from which this thread last made an operator or an error handler.
    static LATEST: Cell<usize> = const { Cell::new(0) };
}

/// Notes `function` in case the bindings go on to name a proxy for it.
pub(crate) fn remember<A: Abi>(function: Callback<A>) {
    LATEST.set(function.address());
}

/// The id of a handle that the program has made.
pub struct Made(u32);

impl<K: Kind> FromArg<K> for Made {
    fn from_arg(id: i64) -> Result<Self> {
        if (id as usize) < K::SET.len() { Err(error!(Arg, "it is predefined")) } else { Ok(Self(id as u32)) }
    }
}

pub unsafe fn set_op_proxy<A: Abi>(Made(id): Made, proxy: Callback<A>) -> Result<()> {
    type Proxy<H> = unsafe extern "C" fn(*const u8, *mut u8, i32, H, usize);
    let (table, proxy, function) = (kind::Op::table(), proxy.required("proxy")?, LATEST.get());
    let op: Op =
        crate::op::user::<A>(table.get(id)?.commutes(), i32::MAX as usize, move |input, inout, len, of| {
            // SAFETY: the bindings gave a proxy of this type.
            unsafe { proxy.cast::<Proxy<_>>()(input, inout, len as i32, of, function) }
        });
    // SAFETY: the bindings have not yet let the program see the handle.
    unsafe { table.replace(id, op) };
    Ok(())
}

pub unsafe fn set_errhandler_proxy<A: Abi>(Made(id): Made, proxy: Callback<A>) -> Result<()> {
    type Proxy = unsafe extern "C" fn(i32, &mut i64, &mut i32, usize);
    let (table, proxy, function) = (kind::Errhandler::table(), proxy.required("proxy")?, LATEST.get());
    let Errhandler::User(old) = table.get(id)? else {
        unreachable!("only predefined handlers have no function")
    };
    // The proxy knows the kinds of objects by these numbers.
    let (number, encode): (_, fn(u32) -> i64) = match old.kind {
        ObjectKind::File => (1, handle::encode::<A, kind::File>),
        ObjectKind::Win => (2, handle::encode::<A, kind::Win>),
        _ => (0, handle::encode::<A, kind::Comm>),
    };
    let handler = Errhandler::new(old.kind, move |Alias(object), error| {
        let mut code = crate::code::<A>(error.code());
        // SAFETY: the bindings gave a proxy of this type. One that reads an `int` gets the handle's low half.
        unsafe { proxy.cast::<Proxy>()(number, &mut encode(object), &mut code, function) };
        // The bindings would call the handler again if the call returned an error.
        Some(0)
    });
    // SAFETY: the bindings have not yet let the program see the handle.
    unsafe { table.replace(id, handler) };
    Ok(())
}
