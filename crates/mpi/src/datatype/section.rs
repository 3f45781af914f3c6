//! Fortran's array sections as message buffers (MPI 5.0, section 19.1.12).
//!
//! A call treats a section as if its elements lay in a row from the address of the first: counts, displacements
//! and the datatype all refer to that imagined copy. The binding passes a duplicate of the program's datatype
//! that knows the section, and [`Datatype::buffer`] turns imagined addresses into real ones. Nothing is staged,
//! so a request reads and writes only the elements that it transfers, whoever completes or frees it.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Layout};

use super::{Datatype, Recipe};
use crate::Result;

/// A buffer argument of a call.
#[derive(Clone, Debug)]
pub struct Section {
    /// The address of the first element.
    base: usize,
    /// The places of all its bytes, from `base`. `None` if it has no gaps.
    layout: Option<Layout>,
}

impl Section {
    /// Each dimension is a length and a stride in bytes, the fastest first, and the very first counts the bytes
    /// of an element. Without dimensions, this is contiguous memory of unknown size.
    pub fn new(base: usize, dimensions: impl IntoIterator<Item = (usize, isize)>) -> Result<Self> {
        let mut layout = None;
        for (len, stride) in dimensions {
            layout = Some(layout.unwrap_or(Layout::dense(1)).repeated(len, stride)?);
        }
        Ok(Self { base, layout })
    }
}

impl Datatype {
    /// A duplicate for a buffer in `section`. Where one datatype serves several buffers, as in a reduction,
    /// each adds its section, and their addresses tell them apart.
    pub fn in_section(self: &Arc<Self>, section: Section) -> Arc<Self> {
        let declared = self.declared();
        let sections = self.sections.iter().cloned().chain([section]).collect();
        Arc::new(Self { dense: 0, sections, ..declared.with_recipe(Recipe::Dup(declared.clone())) })
    }

    /// Whether [`in_section`](Self::in_section) made this type.
    #[inline]
    pub fn is_in_section(&self) -> bool {
        !self.sections.is_empty()
    }

    /// The datatype that the program named, which is the one for its callbacks to see.
    #[inline]
    pub fn declared(self: &Arc<Self>) -> &Arc<Self> {
        if self.is_in_section() { &self.recipe.types()[0] } else { self }
    }

    /// Like [`check`](Self::check), and refuses items that reach outside their array section.
    #[inline]
    pub fn check_at(&self, address: *const u8, count: usize) -> Result<usize> {
        let len = self.check(count)?;
        if self.is_in_section() && len > 0 {
            self.check_section(address, count)?;
        }
        Ok(len)
    }

    #[cold]
    fn check_section(&self, address: *const u8, count: usize) -> Result<()> {
        let Some((section, offset)) = self.locate(address) else { return Ok(()) };
        let span = self.layout.span(count)?;
        let (start, end) = (span.start.saturating_add(offset), span.end.saturating_add(offset));
        ensure!(
            start >= 0 && end as usize <= section.size(),
            Buffer,
            "{count} items of {self} cover the bytes from {start} to {end} of an array section that has {}",
            section.size()
        );
        Ok(())
    }

    /// # Safety
    /// As for [`buffer`](Self::buffer).
    #[cold]
    pub(super) unsafe fn section_buffer(&self, address: *const u8, count: usize) -> Buffer {
        let Some((section, offset)) = self.locate(address) else {
            // SAFETY: the memory has no gaps, so the items are where the caller says.
            return unsafe { Buffer::typed(address, count, &self.layout) };
        };
        let layout = section.select(offset, count, &self.layout).expect("the items lie within the section");
        // SAFETY: the layout names the real places of the items that the caller lends.
        unsafe { Buffer::typed(address.wrapping_offset(-offset), 1, &Arc::new(layout)) }
    }

    /// Shows `count` items at `base` to a callback that finds them by the declared datatype. If they are in a
    /// section or on a device, it gets a copy, of which the first `written` packed bytes go back.
    ///
    /// # Safety
    /// As for [`buffer`](Self::buffer).
    pub(crate) unsafe fn show(
        self: &Arc<Self>,
        (base, count): (*mut u8, usize),
        written: usize,
        callback: impl FnOnce(*mut u8, &Arc<Self>) -> Result<()>,
    ) -> Result<()> {
        // SAFETY: the caller lends the items.
        let items = unsafe { self.buffer(base, count) };
        if self.locate(base).is_none() && items.device().is_none() {
            return callback(base, self.declared());
        }
        // The copy is aligned as its origin would be.
        let span = self.layout.span(count)?;
        let first = span.start.div_euclid(size_of::<u128>() as isize) * size_of::<u128>() as isize;
        let mut memory = vec![0_u128; span.end.abs_diff(first).div_ceil(size_of::<u128>())];
        let origin = memory.as_mut_ptr().cast::<u8>().wrapping_offset(-first);
        // SAFETY: `memory` holds the items' span.
        let copy = unsafe { Buffer::typed(origin, count, self.declared().layout()) };
        copy.copy_from(&items, items.len());
        callback(origin, self.declared()).map(|()| items.copy_from(&copy, written))
    }

    /// The layout of the section with gaps that `address` refers to, and its offset in the imagined copy.
    fn locate(&self, address: *const u8) -> Option<(&Layout, isize)> {
        let exact = self.sections.iter().find(|section| section.base == address.addr());
        let section = exact.or(self.sections.first())?;
        Some((section.layout.as_ref()?, address.addr().wrapping_sub(section.base) as isize))
    }
}
