//! The calls that take subroutines. Each function here gets the C function to call and the arguments as
//! Fortran passes them, and gives C a function that calls the subroutine with every argument by address.

use crate::intrinsic::mpi_conversion_fn_null_;
use crate::{Function, Handle};

/// `create` is `MPI_Op_create`. `create_x` is `MPIX_Op_create_x`, whose callback takes a state: it serves where
/// handles must be converted on the way to the subroutine.
/// `Len` is the type of the subroutine's count.
pub unsafe fn op_create<Op: Handle, Datatype: Handle, Len: TryFrom<i64>>(
    [create, create_x]: [Function; 2],
    subroutine: Function,
    commute: *mut i32,
    op: *mut i32,
) -> i32 {
    unsafe extern "C" fn reduce<Datatype: Handle, Len: TryFrom<i64>>(
        input: *const u8,
        inout: *mut u8,
        len: i64,
        datatype: Datatype::C,
        subroutine: Function,
    ) {
        let len = Len::try_from(len).ok().expect("a count that came from Fortran");
        // SAFETY: the program gave a subroutine with these arguments.
        unsafe { c!([subroutine](input, inout, &len, &Datatype::to_fortran(datatype)) -> ()) }
    }
    let (reduce, mut made) = (reduce::<Datatype, Len> as *const (), Op::C::default());
    // SAFETY: the arguments are as the C functions list them, and the pointers are the caller's.
    unsafe {
        let code = match Datatype::IS_INTEGER {
            true => c!([create](subroutine, *commute, &raw mut made)),
            false => c!([create_x](reduce, None::<Function>, *commute, subroutine, &raw mut made)),
        };
        *op = Op::to_fortran(made);
        code
    }
}

/// `create` is the standard call, and `create_x` the `MPIX_` one with a state, as for [`op_create`].
pub unsafe fn create_errhandler<Errhandler: Handle, Object: Handle>(
    [create, create_x]: [Function; 2],
    subroutine: Function,
    errhandler: *mut i32,
) -> i32 {
    unsafe extern "C" fn handle<Object: Handle>(object: Object::C, mut code: i32, subroutine: Function) {
        // SAFETY: the program gave a subroutine with these arguments.
        unsafe { c!([subroutine](&mut Object::to_fortran(object), &raw mut code) -> ()) }
    }
    let (handle, mut made) = (handle::<Object> as *const (), Errhandler::C::default());
    // SAFETY: the arguments are as the C functions list them, and the pointer is the caller's.
    unsafe {
        let code = match Object::IS_INTEGER {
            true => c!([create](subroutine, &raw mut made)),
            false => c!([create_x](handle, None::<Function>, subroutine, &raw mut made)),
        };
        *errhandler = Errhandler::to_fortran(made);
        code
    }
}

/// The `extra_state` that C is given: the program's three subroutines, and the address of its state. For a
/// generalised request that is the program's own variable and not a copy, as in MPICH and Open MPI.
struct Subroutines {
    each: [Function; 3],
    state: *mut i64,
}

/// Calls one of [`Subroutines`] and gives the error code that it sets.
macro_rules! invoke {
    ($subroutines:ident[$index:expr]($($argument:expr),*)) => {{
        let mut code = 0;
        // SAFETY: the program gave a subroutine with these arguments.
        unsafe { c!([$subroutines.each[$index]]($($argument,)* &raw mut code) -> ()) };
        code
    }};
}

pub unsafe fn grequest_start<Request: Handle>(
    [start]: [Function; 1],
    query: Function,
    free: Function,
    cancel: Function,
    state: *mut i64,
    request: *mut i32,
) -> i32 {
    extern "C" fn on_query(own: &Subroutines, status: *mut i32) -> i32 {
        invoke!(own[0](own.state, status))
    }
    extern "C" fn on_free(own: Box<Subroutines>) -> i32 {
        invoke!(own[1](own.state))
    }
    extern "C" fn on_cancel(own: &Subroutines, complete: i32) -> i32 {
        invoke!(own[2](own.state, &complete))
    }
    let mut made = Request::C::default();
    // SAFETY: the arguments are as the C function lists them, and the pointers are the caller's.
    unsafe {
        let own = Box::into_raw(Box::new(Subroutines { each: [query, free, cancel], state }));
        let [query, free, cancel] = [on_query as *const (), on_free as _, on_cancel as _];
        let code = c!([start](query, free, cancel, own, &raw mut made));
        *request = Request::to_fortran(made);
        code
    }
}

/// `Len` is the type of the subroutines' count. A representation is never unregistered, so its state stays.
pub unsafe fn register_datarep<Datatype: Handle, Len>(
    [register]: [Function; 1],
    name: *mut u8,
    read: Function,
    write: Function,
    extent: Function,
    state: *mut i64,
    name_len: usize,
) -> i32 {
    extern "C" fn convert<Datatype: Handle, Len, const WHICH: usize>(
        user: *mut u8,
        datatype: Datatype::C,
        count: Len,
        file: *mut u8,
        position: i64,
        own: &Subroutines,
    ) -> i32 {
        invoke!(own[WHICH](user, &Datatype::to_fortran(datatype), &count, file, &position, own.state))
    }
    extern "C" fn measure<Datatype: Handle>(
        datatype: Datatype::C,
        extent: *mut i64,
        own: &Subroutines,
    ) -> i32 {
        invoke!(own[2](&Datatype::to_fortran(datatype), extent, own.state))
    }
    let unless_null = |subroutine: Function, function: *const ()| {
        if subroutine as *const () == mpi_conversion_fn_null_ as *const () {
            std::ptr::null()
        } else {
            function
        }
    };
    let on_read = unless_null(read, convert::<Datatype, Len, 0> as _);
    let on_write = unless_null(write, convert::<Datatype, Len, 1> as _);
    // SAFETY: the arguments are as the C function lists them, and the pointers are the caller's.
    unsafe {
        let name = crate::text::input(name, name_len);
        let state = Box::into_raw(Box::new(*state));
        let own = Box::into_raw(Box::new(Subroutines { each: [read, write, extent], state }));
        c!([register](name.as_ptr(), on_read, on_write, measure::<Datatype> as *const (), own))
    }
}
