//! Type signatures: the basic types of an item in order, whatever their places (MPI 5.0, section 5.1.11).

use super::{Datatype, Predefined, Recipe};
use crate::Result;

/// A summary of a signature. The whole of it is read from the recipe.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Signature {
    /// The one predefined type that all the data is of.
    pub base: Option<Predefined>,
    /// Basic elements; a pair is two.
    elements: usize,
    external_size: usize,
}

impl Signature {
    pub fn of(recipe: &Recipe, size: usize) -> Self {
        if let Recipe::Named(named) = *recipe {
            let elements = if named.members().is_some() { 2 } else { usize::from(size > 0) };
            return Self { base: Some(named), elements, external_size: named.external_size() };
        }
        let each = blocks(recipe, size).map(|(count, Datatype { signature, .. })| Self {
            base: signature.base,
            elements: count * signature.elements,
            external_size: count * signature.external_size,
        });
        let joined = each.reduce(|a, b| Self {
            base: a.base.filter(|_| a.base == b.base),
            elements: a.elements + b.elements,
            external_size: a.external_size + b.external_size,
        });
        joined.unwrap_or_default()
    }
}

impl Datatype {
    /// The items in `bytes` of packed data, if they are whole.
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        match self.size() {
            0 => (bytes == 0).then_some(0),
            size => bytes.is_multiple_of(size).then(|| bytes / size),
        }
    }

    /// The basic elements in `bytes` of packed data, if they are whole.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.convert(bytes, Self::size, |datatype| datatype.signature.elements)
    }

    /// The packed size of the first `elements` basic elements.
    pub fn size_of_elements(&self, elements: usize) -> Result<usize> {
        let bytes = self.convert(elements, |datatype| datatype.signature.elements, Self::size);
        bytes.ok_or_else(|| error!(Count, "no message holds {elements} elements of {self}"))
    }

    /// The size of one item in the external32 representation.
    pub fn external_size(&self) -> usize {
        self.signature.external_size
    }

    /// Calls `each` with every stretch of one predefined type in `count` items, and its length.
    pub fn for_each_stretch(
        &self,
        count: usize,
        each: &mut dyn FnMut(Predefined, usize) -> Result<()>,
    ) -> Result<()> {
        match self.base() {
            _ if count == 0 || self.size() == 0 => Ok(()),
            Some(base) => each(base, count * (self.size() / base.size())),
            None => (0..count).try_for_each(|_| {
                blocks(&self.recipe, self.size())
                    .try_for_each(|(count, old)| old.for_each_stretch(count, each))
            }),
        }
    }

    /// Turns the length of a beginning of the signature from one measure into another.
    fn convert(&self, amount: usize, from: fn(&Self) -> usize, to: fn(&Self) -> usize) -> Option<usize> {
        if amount == 0 {
            return Some(0);
        }
        let mut done = amount.checked_div(from(self))?.checked_mul(to(self))?;
        let mut rest = amount % from(self);
        if let Recipe::Named(named) = self.recipe {
            let value =
                named.members().map(|(value, _)| value.datatype()).filter(|value| from(value) == rest);
            return if rest == 0 { Some(done) } else { done.checked_add(to(value?)) };
        }
        for (count, old) in blocks(&self.recipe, self.size()) {
            if rest < count * from(old) {
                return done.checked_add(old.convert(rest, from, to)?);
            }
            rest -= count * from(old);
            done = done.checked_add(count * to(old))?;
        }
        Some(done)
    }
}

/// The old types that hold a derived type's `size` bytes, in order, each with its number of items.
fn blocks(recipe: &Recipe, size: usize) -> impl Iterator<Item = (usize, &Datatype)> {
    let counted =
        recipe.types().iter().enumerate().filter(|(_, old)| old.size() > 0).map(move |(index, old)| {
            match recipe {
                Recipe::Struct { lengths, .. } => (lengths[index], &**old),
                _ => (size / old.size(), &**old),
            }
        });
    counted.filter(|(count, _)| *count > 0)
}
