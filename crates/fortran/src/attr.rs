//! Attributes, whose values are integers in Fortran (MPI 5.0, section 19.3.7).

use crate::{Function, Handle};

/// The integer type of a value: address-sized, or a default one in the deprecated calls.
pub trait Value: Copy + Into<i64> {
    /// The number of this form in the `MPII_` calls.
    const FORM: i32;

    fn narrow(value: i64) -> Self;
}

impl Value for i64 {
    const FORM: i32 = 1;

    fn narrow(value: i64) -> Self {
        value
    }
}

impl Value for i32 {
    const FORM: i32 = 3;

    fn narrow(value: i64) -> Self {
        value as i32
    }
}

/// Tells the C library that the copy and delete callbacks of `keyval` are Fortran subroutines.
pub unsafe fn use_subroutines<H: Handle, V: Value>(keyval: i32) {
    // SAFETY: the call takes a keyval and functions of these two types.
    unsafe { c!(MPII_Keyval_set_proxy(keyval, copy::<H, V> as *const (), delete::<H, V> as *const ())) };
}

unsafe extern "C" fn copy<H: Handle, V: Value>(
    subroutine: Function,
    object: H::C,
    keyval: i32,
    state: i64,
    _form: i32,
    old: i64,
    new: &mut i64,
    keep: &mut i32,
) -> i32 {
    let (object, state, old, mut code) = (H::to_fortran(object), V::narrow(state), V::narrow(old), 0);
    let mut value = old;
    // SAFETY: the program gave a subroutine with these arguments.
    unsafe { c!([subroutine](&object, &keyval, &state, &old, &raw mut value, keep, &raw mut code) -> ()) };
    *new = value.into();
    code
}

unsafe extern "C" fn delete<H: Handle, V: Value>(
    subroutine: Function,
    object: H::C,
    keyval: i32,
    _form: i32,
    value: i64,
    state: i64,
) -> i32 {
    let (object, value, state, mut code) = (H::to_fortran(object), V::narrow(value), V::narrow(state), 0);
    // SAFETY: the program gave a subroutine with these arguments.
    unsafe { c!([subroutine](&object, &keyval, &value, &state, &raw mut code) -> ()) };
    code
}
