//! Buffers of `mpi_f08` that are array sections with gaps (MPI 5.0, section 19.1.12).
//!
//! C is given the address of the first element, and a duplicate of the program's datatype that knows the
//! section. The C library then finds each element in place, so a request needs nothing more from this crate.

use std::ops::Range;

use crate::{Descriptor, Function, Handle};

/// A buffer argument of a call in which some buffer may have gaps.
pub struct Section {
    pub base: *mut u8,
    /// Of each dimension, the fastest first. The very first is a run of bytes. Empty if there are no gaps.
    lengths: Vec<usize>,
    /// In bytes.
    strides: Vec<isize>,
}

impl Section {
    pub unsafe fn new<D: Descriptor>(descriptor: *const D) -> Self {
        // SAFETY: the compiler passed a whole descriptor.
        let (head, dimensions) = unsafe { (&*descriptor, D::dimensions(descriptor)) };
        let (mut lengths, mut strides) = (vec![head.element_len()], vec![1]);
        for (len, stride) in dimensions.filter(|(len, _)| *len != 1) {
            let (len, last) = (len.max(0) as usize, lengths.len() - 1);
            if stride == strides[last] * lengths[last] as isize {
                lengths[last] *= len;
            } else {
                lengths.push(len);
                strides.push(stride);
            }
        }
        if lengths.len() == 1 || lengths.contains(&0) {
            lengths.clear();
        }
        Self { base: head.base(), lengths, strides }
    }

    /// A window is `size` bytes in a row. If the section does not begin with that many, this says so, calls the
    /// error handler of `object` through `raise`, and gives the error code.
    pub unsafe fn refuse_window<C>(&self, call: &str, size: i64, raise: Function, object: C) -> Option<i32> {
        /// `MPI_ERR_BUFFER`, in every ABI.
        const CODE: i32 = 1;
        self.lengths.first().filter(|&&run| size > run as i64)?;
        eprintln!("dunlin: {call}: base is an array section with gaps, but a window must be contiguous");
        // SAFETY: `raise` takes such a handle and a code.
        unsafe { c!([raise](object, CODE)) };
        Some(CODE)
    }

    fn has_gaps(&self) -> bool {
        !self.lengths.is_empty()
    }

    /// Calls `each` with the address of every run that holds part of `bytes`, and with that part.
    fn for_each_run(&self, mut bytes: Range<usize>, mut each: impl FnMut(*mut u8, Range<usize>)) {
        while !bytes.is_empty() {
            let (mut address, mut rest) = (self.base, bytes.start);
            for (len, stride) in self.lengths.iter().zip(&self.strides) {
                (address, rest) = (address.wrapping_offset((rest % len) as isize * stride), rest / len);
            }
            let end = (bytes.start + 1).next_multiple_of(self.lengths[0]).min(bytes.end);
            each(address, std::mem::replace(&mut bytes.start, end)..end);
        }
    }
}

/// What a call is given in place of a datatype, or of an array of them, whose buffers may have gaps.
pub struct SectionTypes<Datatype: Handle> {
    given: *mut i32,
    /// Empty if the given ones serve.
    replaced: Vec<i32>,
    /// The duplicates, which are freed after the call. An operation in progress does not need them.
    made: Vec<Datatype::C>,
}

impl<Datatype: Handle> SectionTypes<Datatype> {
    /// Each of the `len` datatypes at `given` describes data in all of `sections`.
    pub unsafe fn new(given: *mut i32, len: impl FnOnce() -> i64, sections: &[&Section]) -> Self {
        let mut types = Self { given, replaced: Vec::new(), made: Vec::new() };
        if sections.iter().any(|section| section.has_gaps()) {
            // SAFETY: the caller's array has `len` handles.
            let handles = unsafe { std::slice::from_raw_parts(given, len().max(0) as usize) };
            for equal in handles.chunk_by(PartialEq::eq) {
                let new = sections.iter().fold(equal[0], |old, section| types.duplicate(old, section));
                types.replaced.extend(equal.iter().map(|_| new));
            }
        }
        types
    }

    pub fn as_fortran(&mut self) -> *mut i32 {
        if self.replaced.is_empty() { self.given } else { self.replaced.as_mut_ptr() }
    }

    /// A handle that names no datatype stays as it is, for the call to ignore or to report.
    fn duplicate(&mut self, old: i32, Section { base, lengths, strides }: &Section) -> i32 {
        let (mut new, rank) = (Datatype::C::default(), lengths.len() as i32);
        let (lengths, strides) = (lengths.as_ptr(), strides.as_ptr());
        // SAFETY: the arguments are as `gen/api/extension.api` lists them, and both arrays have `rank` elements.
        unsafe {
            c!(PMPII_Type_create_section(Datatype::to_c(old), *base, rank, lengths, strides, &raw mut new))
        };
        if new == Datatype::C::default() {
            return old;
        }
        self.made.push(new);
        Datatype::to_fortran(new)
    }
}

impl<Datatype: Handle> Drop for SectionTypes<Datatype> {
    fn drop(&mut self) {
        for datatype in &mut self.made {
            // SAFETY: the call takes the address of a handle, and this one is ours.
            unsafe { c!(PMPI_Type_free(datatype)) };
        }
    }
}

/// The packed buffer of `MPI_Pack`, `MPI_Unpack` and their kin. It has no datatype to describe gaps with, and
/// these calls are over when they return, so a section with gaps is copied.
pub struct Packed<'a> {
    section: &'a Section,
    copy: Option<Vec<u8>>,
    /// The size to pass to C.
    pub size: i64,
    /// The position at which the call begins.
    start: usize,
}

impl<'a> Packed<'a> {
    pub fn new(section: &'a Section, mut size: i64, position: i64) -> Self {
        let copy = section.has_gaps().then(|| {
            size = size.min(section.lengths.iter().product::<usize>() as i64);
            vec![0; size.max(0) as usize]
        });
        Self { section, copy, size, start: position.max(0) as usize }
    }

    pub fn address(&mut self) -> *mut u8 {
        self.copy.as_mut().map_or(self.section.base, Vec::as_mut_ptr)
    }

    /// Copies in what the call may unpack.
    pub unsafe fn load(&mut self) {
        let Some(copy) = &mut self.copy else { return };
        self.section.for_each_run(self.start..copy.len(), |run, bytes| {
            // SAFETY: the run lies in the caller's section, and is as long as this part of the copy.
            unsafe { run.copy_to_nonoverlapping(copy[bytes.clone()].as_mut_ptr(), bytes.len()) }
        });
    }

    /// Copies out what the call has packed, which ends at `position`.
    pub unsafe fn store(&self, position: i64) {
        let Some(copy) = &self.copy else { return };
        self.section.for_each_run(self.start..position.max(0) as usize, |run, bytes| {
            // SAFETY: the run lies in the caller's section, and is as long as this part of the copy.
            unsafe { run.copy_from_nonoverlapping(copy[bytes.clone()].as_ptr(), bytes.len()) }
        });
    }
}
