//! Calls of other libraries' own: those that let another language's binding be built on the C interface, and the
//! questions about GPUs.

use std::sync::Arc;

use dunlin_mpi::datatype::{Datatype, Section};
use dunlin_mpi::op::Op;
use dunlin_mpi::{Alias, Errhandler, Identity, Result};

use crate::arg::{Callback, IfAny};
pub use crate::attr::get_attr_as as get_attr;
use crate::attr::{Form, Key};
pub use crate::cxx::{set_errhandler_proxy, set_op_proxy};
use crate::errors::Identified;
use crate::{Abi, handle, row};

/// What a callback is given last. The destructor, if there is one, runs when the callback is no longer needed.
struct State<A: Abi> {
    value: usize,
    destructor: Callback<A>,
}

impl<A: Abi> State<A> {
    /// Through a method, a closure captures the whole state.
    fn value(&self) -> usize {
        self.value
    }
}

impl<A: Abi> Drop for State<A> {
    fn drop(&mut self) {
        if !self.destructor.is_null() {
            // SAFETY: the program gave a function of this type.
            unsafe { self.destructor.cast::<unsafe extern "C" fn(usize)>()(self.value) }
        }
    }
}

pub fn op_create<A: Abi>(
    function: Callback<A>,
    destructor: Callback<A>,
    commutes: bool,
    value: usize,
) -> Result<Op> {
    type Function<H> = unsafe extern "C" fn(*const u8, *mut u8, usize, H, usize);
    let (function, state) = (function.required("user_fn")?, State { value, destructor });
    Ok(crate::op::user::<A>(commutes, usize::MAX, move |input, inout, count, datatype| {
        // SAFETY: the program gave a function of this type.
        unsafe { function.cast::<Function<_>>()(input, inout, count, datatype, state.value()) }
    }))
}

pub fn create_errhandler<A: Abi, K: Identified>(
    function: Callback<A>,
    destructor: Callback<A>,
    value: usize,
) -> Result<Errhandler> {
    let (function, state) = (function.required("function")?, State { value, destructor });
    Ok(Errhandler::new(K::KIND, move |Alias(id), error| {
        let (object, code) = (handle::encode::<A, K>(id), crate::code::<A>(error.code()));
        // SAFETY: the program gave such a function. One that takes an `int` finds it in the same register.
        unsafe { function.cast::<unsafe extern "C" fn(i64, i32, usize)>()(object, code, state.value()) };
        None
    }))
}

pub fn set_attr(object: &Identity, key: &Key, value: usize, form: Form) -> Result<()> {
    object.set_attr(key.user()?, form.value(value))
}

/// From now on the key's callbacks are called through these two functions.
pub fn set_proxy(key: &Key, copy: usize, delete: usize) -> Result<()> {
    key.set_proxies([copy, delete])
}

/// A duplicate of a datatype for a buffer that is an array section. A handle that is no datatype gets none: the
/// call that it is meant for either ignores it or reports it.
pub fn type_create_section<'a>(
    old: impl FnOnce() -> Result<&'a Arc<Datatype>>,
    base: usize,
    lengths: Vec<usize>,
    strides: Vec<isize>,
) -> Result<IfAny<Arc<Datatype>>> {
    let section = Section::new(base, lengths.into_iter().zip(strides))?;
    Ok(IfAny(old().ok().map(|old| old.in_section(section))))
}

pub fn gpu_query_support<A: Abi>(kind: i32) -> Result<bool> {
    let is_kind = |row: usize| A::VALUES[row] == i64::from(kind);
    Ok((is_kind(row::X_GPU_SUPPORT_CUDA) || is_kind(row::X_GPU_SUPPORT_HIP)) && query_gpu_support())
}

/// For CUDA and for HIP. Programs ask before they load the driver.
pub fn query_gpu_support() -> bool {
    dunlin_gpu::is_supported()
}

pub fn query_ze_support() -> bool {
    false
}
