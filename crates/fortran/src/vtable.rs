//! gfortran's run-time description of a derived type. A program that puts a handle in a `class(*)` variable
//! imports it from the library of the module that declared the handle's type.

/// gfortran's `__vtype_` for a type with no parent, finaliser or allocatable component.
#[repr(C)]
pub struct Vtable<const INTS: usize> {
    /// What `select type` and `same_type_as` compare.
    hash: i32,
    size: usize,
    parent: usize,
    default: &'static [i32; INTS],
    copy: extern "C" fn(&[i32; INTS], &mut [i32; INTS]),
    finalize: usize,
    deallocate: usize,
}

impl<const INTS: usize> Vtable<INTS> {
    /// `name` is the module's and the type's, as in `mpi_types_Mpi_comm`.
    pub const fn new(
        name: &str,
        default: &'static [i32; INTS],
        copy: extern "C" fn(&[i32; INTS], &mut [i32; INTS]),
    ) -> Self {
        // The sdbm hash, cut to eight decimal digits.
        let (mut hash, mut index) = (0_u32, 0);
        while index < name.len() {
            hash = hash.wrapping_mul(65599).wrapping_add(name.as_bytes()[index] as u32);
            index += 1;
        }
        let (hash, size) = ((hash % 100_000_000) as i32, size_of::<[i32; INTS]>());
        Self { hash, size, parent: 0, default, copy, finalize: 0, deallocate: 0 }
    }
}
