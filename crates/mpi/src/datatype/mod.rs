//! Datatypes (MPI 5.0, chapter 5).

mod geometry;
mod pack;
mod predefined;
mod recipe;
mod section;
mod signature;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use dunlin_datatype::{Buffer, Element, Layout, Overflow};
use geometry::{Bounds, Geometry};
pub use predefined::{Predefined, TypeClass};
pub use recipe::{Axis, Distribution, Lengths, Order, Recipe, Slice, Unit};
pub use section::Section;
use signature::Signature;

use crate::tools::event::Occurrence;
use crate::{Alias, Errhandler, Error, Identity, ObjectKind, Result};

/// A type map: where the data of one item lies, and of which basic types it is.
pub struct Datatype {
    /// The size, if an item is one run that starts at its origin and abuts the next; else 0.
    dense: usize,
    committed: AtomicBool,
    layout: Arc<Layout>,
    bounds: Bounds,
    signature: Signature,
    recipe: Recipe,
    large: AtomicBool,
    /// The array sections of the one Fortran call that this duplicate was made for. Usually empty.
    sections: Box<[Section]>,
    pub identity: Identity,
}

impl Datatype {
    /// A derived type, not yet committed.
    pub fn new(recipe: Recipe) -> Result<Arc<Self>> {
        recipe.check()?;
        let new = Self::build(recipe)?;
        Occurrence::DatatypeCreated { size: new.size(), extent: new.extent() }.raise();
        Ok(Arc::new(new))
    }

    #[inline]
    pub fn predefined(named: Predefined) -> &'static Arc<Self> {
        named.datatype()
    }

    /// `MPI_Type_dup`, but for the attributes: copy those once the duplicate has its alias.
    pub fn duplicate(self: &Arc<Self>) -> Result<Arc<Self>> {
        let new = Self::new(Recipe::Dup(self.clone()))?;
        new.committed.store(self.is_committed(), Relaxed);
        Ok(new)
    }

    /// An equal type for a call to hand out, which the user frees; a predefined type is its own equal.
    pub fn equal(self: &Arc<Self>) -> Arc<Self> {
        if self.is_predefined() {
            return self.clone();
        }
        let new = self.with_recipe(self.recipe.clone());
        new.identity.set_name(&self.identity.name());
        Arc::new(new)
    }

    /// The same type map, without a name or attributes.
    fn with_recipe(&self, recipe: Recipe) -> Self {
        Self {
            committed: self.is_committed().into(),
            layout: self.layout.clone(),
            recipe,
            large: self.is_large().into(),
            sections: Box::default(),
            identity: Identity::new(ObjectKind::Datatype, Errhandler::Return),
            ..*self
        }
    }

    /// A type is in its normal form from the start, so this only permits its use.
    pub fn commit(&self) {
        self.committed.store(true, Relaxed);
    }

    #[inline]
    pub fn is_committed(&self) -> bool {
        self.committed.load(Relaxed)
    }

    /// Whether the type is named or of a Fortran kind, and so cannot be freed.
    #[inline]
    pub fn is_predefined(&self) -> bool {
        matches!(self.recipe, Recipe::Named(_) | Recipe::Kind { .. })
    }

    /// Records that a large-count constructor made the type, which changes how its contents are told.
    pub fn mark_large(&self) {
        self.large.store(true, Relaxed);
    }

    #[inline]
    pub fn is_large(&self) -> bool {
        self.large.load(Relaxed)
    }

    #[inline]
    pub fn recipe(&self) -> &Recipe {
        &self.recipe
    }

    #[inline]
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// The bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.layout.size()
    }

    /// The distance from one item to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.layout.extent()
    }

    #[inline]
    pub fn lower_bound(&self) -> isize {
        self.bounds.lower()
    }

    /// The place of the lowest byte of data, and the distance from there to just past the highest.
    pub fn true_bounds(&self) -> (isize, isize) {
        let span = self.layout.span(1).unwrap_or_default();
        (span.start, span.end.wrapping_sub(span.start))
    }

    /// The predefined type that all the data is of, if there is just one.
    #[inline]
    pub fn base(&self) -> Option<Predefined> {
        self.signature.base
    }

    /// The machine type that all the data is of, if there is just one.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        self.base()?.element()
    }

    /// The packed size of `count` items, once it is clear that they may be communicated.
    #[inline]
    pub fn check(&self, count: usize) -> Result<usize> {
        ensure!(self.is_committed(), Type, "{self} is not committed");
        self.packed_size(count)
    }

    #[inline]
    pub fn packed_size(&self, count: usize) -> Result<usize> {
        let size = self.size().checked_mul(count).filter(|&size| size <= isize::MAX as usize);
        size.ok_or_else(|| error!(Count, "{count} items of {self} are larger than the address space"))
    }

    /// `count` items at `base`, for which [`check_at`](Self::check_at) has passed. A call reaches the
    /// program's memory only through this, since the type may stand for an array section, and the memory be a GPU's.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline]
    pub unsafe fn buffer(&self, base: *const u8, count: usize) -> Buffer {
        // SAFETY: the caller's promise.
        unsafe { self.block(base, base, count) }
    }

    /// As [`buffer`](Self::buffer), for one of several blocks that a call's `argument` holds.
    ///
    /// # Safety
    /// As for [`Buffer::typed`].
    #[inline]
    pub unsafe fn block(&self, argument: *const u8, base: *const u8, count: usize) -> Buffer {
        // SAFETY: the caller's promise.
        let addresses = unsafe {
            match self.dense {
                0 if self.is_in_section() => self.section_buffer(base, count),
                0 => Buffer::typed(base, count, &self.layout),
                size => Buffer::bytes(base, count * size),
            }
        };
        dunlin_gpu::place(addresses, argument)
    }

    /// The layout in a file whose representation gives each predefined type the size that `size_of` tells
    /// (section 14.5.1): distances given in items follow those sizes, and distances given in bytes stay.
    pub fn layout_with(&self, size_of: &dyn Fn(Predefined) -> Result<usize>) -> Result<Layout> {
        Ok(self.geometry_with(size_of)?.layout)
    }

    fn geometry_with(&self, size_of: &dyn Fn(Predefined) -> Result<usize>) -> Result<Geometry> {
        match self.recipe {
            Recipe::Named(named) if named.size() > 0 => Ok(Geometry::basic(size_of(named)?, 1)),
            _ => Geometry::of(&self.recipe, &|old| old.geometry_with(size_of)),
        }
    }

    fn named(named: Predefined) -> Self {
        let new = Self::build(Recipe::Named(named)).expect("a named type is a few bytes long");
        new.commit();
        // Of two synonyms, Open MPI and MPICH report the older.
        new.identity.set_name(match named {
            Predefined::LongLong => "MPI_LONG_LONG_INT",
            Predefined::CFloatComplex => "MPI_C_COMPLEX",
            _ => named.name(),
        });
        new.identity.set_alias(Alias(named as u32));
        new
    }

    fn build(recipe: Recipe) -> Result<Self> {
        let native = |old: &Self| Ok(Geometry { layout: Layout::clone(&old.layout), bounds: old.bounds });
        let Geometry { layout, bounds } = Geometry::of(&recipe, &native)?;
        Ok(Self {
            dense: if layout.contiguous(2) == Some(0) { layout.size() } else { 0 },
            committed: false.into(),
            signature: Signature::of(&recipe, layout.size()),
            layout: Arc::new(layout),
            bounds,
            recipe,
            large: false.into(),
            sections: Box::default(),
            identity: Identity::new(ObjectKind::Datatype, Errhandler::Return),
        })
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.identity.name() {
            _ if self.is_in_section() => fmt::Display::fmt(&self.recipe.types()[0], f),
            name if name.is_empty() => write!(f, "the derived datatype of {} bytes", self.size()),
            name => f.write_str(&name),
        }
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl From<Overflow> for Error {
    fn from(Overflow: Overflow) -> Self {
        error!(Arg, "the datatype is larger than the address space")
    }
}
