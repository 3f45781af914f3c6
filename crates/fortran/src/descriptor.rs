//! The two forms in which compilers describe an assumed-rank argument, such as a buffer of `mpi_f08`.

use std::slice;

/// The head of a descriptor. An entry for each dimension follows it in memory.
pub trait Descriptor {
    /// The address of the first element.
    fn base(&self) -> *mut u8;

    /// The size of an element in bytes.
    fn element_len(&self) -> usize;

    /// The length and the stride in bytes of each dimension, the fastest first. The last length of an
    /// assumed-size array is not positive.
    unsafe fn dimensions(this: *const Self) -> impl Iterator<Item = (isize, isize)>;

    /// Whether the elements lie in a row. It may answer no for an array that is empty or has a length of 1.
    #[inline(always)]
    unsafe fn is_contiguous(this: *const Self) -> bool {
        // SAFETY: the compiler passed a whole descriptor.
        let (mut size, dimensions) = unsafe { ((*this).element_len() as isize, Self::dimensions(this)) };
        for (len, stride) in dimensions {
            if stride != size {
                std::hint::cold_path();
                return false;
            }
            size = size.wrapping_mul(len);
        }
        true
    }
}

/// `CFI_cdesc_t` of Fortran 2018, which procedures with `bind(C)` get. gfortran and flang agree on these fields.
#[repr(C)]
pub struct Cfi {
    base: *mut u8,
    element_len: usize,
    _version: i32,
    rank: u8,
}

/// gfortran's own descriptor since version 8, which MPICH's `mpi_f08` takes.
#[repr(C)]
pub struct Gfortran {
    base: *mut u8,
    _offset: isize,
    element_len: usize,
    _version: i32,
    rank: u8,
    /// The unit of the strides in bytes, or 0 for the size of an element.
    span: isize,
}

impl Descriptor for Cfi {
    #[inline(always)]
    fn base(&self) -> *mut u8 {
        self.base
    }

    #[inline(always)]
    fn element_len(&self) -> usize {
        self.element_len
    }

    #[inline(always)]
    unsafe fn dimensions(this: *const Self) -> impl Iterator<Item = (isize, isize)> {
        // SAFETY: three words follow the head for each dimension.
        let entries = unsafe { slice::from_raw_parts(this.add(1).cast::<[isize; 3]>(), (*this).rank.into()) };
        entries.iter().map(|&[_lower, len, stride]| (len, stride))
    }
}

impl Descriptor for Gfortran {
    #[inline(always)]
    fn base(&self) -> *mut u8 {
        self.base
    }

    #[inline(always)]
    fn element_len(&self) -> usize {
        self.element_len
    }

    #[inline(always)]
    unsafe fn dimensions(this: *const Self) -> impl Iterator<Item = (isize, isize)> {
        // SAFETY: three words follow the head for each dimension.
        let (head, entries) =
            unsafe { (&*this, slice::from_raw_parts(this.add(1).cast::<[isize; 3]>(), (*this).rank.into())) };
        entries.iter().map(|&[stride, lower, upper]| {
            let unit = if head.span == 0 { head.element_len as isize } else { head.span };
            (upper.wrapping_sub(lower).wrapping_add(1), stride.wrapping_mul(unit))
        })
    }
}
