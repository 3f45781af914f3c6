//! Handles, which Fortran has as integers.

use std::mem::MaybeUninit;
use std::slice;

/// A kind of handle in one ABI. The generated code implements it.
pub trait Handle: 'static {
    /// Its type in C. The default value is no handle.
    type C: Copy + Default + PartialEq;
    /// Whether a handle is the same `int` in C, so that arrays and callbacks need no conversion.
    const IS_INTEGER: bool = size_of::<Self::C>() == size_of::<i32>();

    fn to_c(handle: i32) -> Self::C;
    fn to_fortran(handle: Self::C) -> i32;
}

/// The addresses that are Open MPI's predefined handles of one kind, by their values in Fortran.
pub struct Predefined<const N: usize>(pub [*const u8; N]);

// SAFETY: nothing is read or written through these pointers.
unsafe impl<const N: usize> Sync for Predefined<N> {}

impl<const N: usize> Predefined<N> {
    /// A handle that Dunlin made at run time is the same negative number in C. One that is neither that nor
    /// predefined becomes -1, which C refuses.
    #[inline(always)]
    pub fn to_c(&self, handle: i32) -> i64 {
        self.0.get(handle as usize).map_or(handle.min(-1).into(), |address| *address as i64)
    }
}

/// Space on the stack for the copy of a short array of handles.
pub type Room<H> = MaybeUninit<[<H as Handle>::C; SHORT]>;
const SHORT: usize = 128;

/// An array of handles as C wants it. That is a copy only where handles are no integers in C.
pub struct Handles<'a, H: Handle> {
    fortran: *mut i32,
    short: &'a mut Room<H>,
    /// Holds the copy in its spare capacity if that is too long for the stack.
    long: Vec<H::C>,
    len: usize,
}

impl<'a, H: Handle> Handles<'a, H> {
    /// With `is_input` false, the call only fills the array, whose elements need not be handles yet.
    #[inline(always)]
    pub unsafe fn new(
        room: &'a mut Room<H>,
        fortran: *mut i32,
        len: impl FnOnce() -> i64,
        is_input: bool,
    ) -> Self {
        let len = if H::IS_INTEGER { 0 } else { len().max(0) as usize };
        let long = if len > SHORT { Vec::with_capacity(len) } else { Vec::new() };
        let mut handles = Self { fortran, short: room, long, len };
        let copy = handles.as_c();
        for index in 0..len {
            // SAFETY: the caller's array has `len` elements, and so has the copy.
            unsafe {
                copy.add(index).write(if is_input { H::to_c(*fortran.add(index)) } else { H::C::default() })
            };
        }
        handles
    }

    #[inline(always)]
    pub fn as_c(&mut self) -> *mut H::C {
        match self.len {
            _ if H::IS_INTEGER => self.fortran.cast(),
            ..=SHORT => self.short.as_mut_ptr().cast(),
            _ => self.long.as_mut_ptr(),
        }
    }

    /// Stores the handles that the call has left in the copy.
    #[inline(always)]
    pub unsafe fn write_back(&mut self) {
        if !H::IS_INTEGER {
            // SAFETY: `new` has filled the copy, which is as long as the caller's array.
            for (index, handle) in unsafe { slice::from_raw_parts(self.as_c(), self.len) }.iter().enumerate()
            {
                // SAFETY: the caller's array has this index.
                unsafe { *self.fortran.add(index) = H::to_fortran(*handle) };
            }
        }
    }
}

/// The number of processes that an all-to-all on `comm` reaches.
pub unsafe fn peers<Comm: Handle>(comm: i32) -> i64 {
    let (comm, mut inter, mut size) = (Comm::to_c(comm), 0, 0);
    // SAFETY: each call takes a handle and the address of an int.
    unsafe {
        c!(PMPI_Comm_test_inter(comm, &raw mut inter));
        match inter {
            0 => c!(PMPI_Comm_size(comm, &raw mut size)),
            _ => c!(PMPI_Comm_remote_size(comm, &raw mut size)),
        };
    }
    i64::from(size)
}

/// The numbers of sources and of destinations in a neighbourhood collective. `cart` and `graph` are the
/// values of `MPI_CART` and `MPI_GRAPH`.
pub unsafe fn neighbors<Comm: Handle>(comm: i32, cart: i32, graph: i32) -> [i64; 2] {
    let (comm, mut topology, mut rank, mut weighted) = (Comm::to_c(comm), crate::UNDEFINED, 0, 0);
    let [mut sources, mut destinations] = [0, 0];
    // SAFETY: each call takes a handle, perhaps a rank, and addresses of ints.
    unsafe {
        c!(PMPI_Topo_test(comm, &raw mut topology));
        if topology == cart {
            c!(PMPI_Cartdim_get(comm, &raw mut sources));
            [sources, destinations] = [2 * sources; 2];
        } else if topology == graph {
            c!(PMPI_Comm_rank(comm, &raw mut rank));
            c!(PMPI_Graph_neighbors_count(comm, rank, &raw mut sources));
            destinations = sources;
        } else if topology != crate::UNDEFINED {
            c!(PMPI_Dist_graph_neighbors_count(
                comm,
                &raw mut sources,
                &raw mut destinations,
                &raw mut weighted
            ));
        }
    }
    [sources, destinations].map(i64::from)
}
