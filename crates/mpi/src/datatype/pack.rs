//! Explicit packing, in the native and the external32 representation (MPI 5.0, sections 5.2 and 5.3).

use std::borrow::Cow;
use std::ops::Range;

use dunlin_datatype::{Buffer, Element};
use smallvec::SmallVec;

use super::{Datatype, Predefined};
use crate::Result;

impl Datatype {
    /// Appends `data` to `packed` at `position`, and returns the position after it.
    pub fn pack(data: &Buffer, packed: &Buffer, position: usize) -> Result<usize> {
        let range = room(packed, position, data.len())?;
        packed.copy_range(position, data, 0, data.len());
        Ok(range.end)
    }

    /// Fills `data` from `packed` at `position`, and returns the position after it.
    pub fn unpack(packed: &Buffer, position: usize, data: &Buffer) -> Result<usize> {
        let range = room(packed, position, data.len())?;
        data.copy_range(0, packed, position, data.len());
        Ok(range.end)
    }

    /// As [`pack`](Self::pack), in external32; `data` holds items of this type.
    pub fn pack_external(&self, data: &Buffer, packed: &Buffer, position: usize) -> Result<usize> {
        let range = room(packed, position, self.external_len(data.len()))?;
        convert(data, &packed.slice(position, range.len()), |native, external| {
            self.encode(native, external)
        })?;
        Ok(range.end)
    }

    /// As [`unpack`](Self::unpack), from external32; `data` holds items of this type.
    pub fn unpack_external(&self, packed: &Buffer, position: usize, data: &Buffer) -> Result<usize> {
        let range = room(packed, position, self.external_len(data.len()))?;
        convert(&packed.slice(position, range.len()), data, |external, native| {
            self.decode(external, native)
        })?;
        Ok(range.end)
    }

    /// Converts whole packed items to external32.
    pub(crate) fn encode(&self, native: &[u8], external: &mut [u8]) -> Result<()> {
        self.for_each_field(native.len(), |element, here, there| {
            element.encode(&native[here], &mut external[there])
        })
    }

    /// Converts whole items from external32 to their packed form.
    pub(crate) fn decode(&self, external: &[u8], native: &mut [u8]) -> Result<()> {
        self.for_each_field(native.len(), |element, here, there| {
            element.decode(&external[there], &mut native[here])
        })
    }

    fn external_len(&self, native: usize) -> usize {
        native.checked_div(self.size()).unwrap_or(0) * self.external_size()
    }

    /// Calls `each` with every stretch of one machine type, and its place in either representation.
    fn for_each_field(
        &self,
        len: usize,
        mut each: impl FnMut(Element, Range<usize>, Range<usize>),
    ) -> Result<()> {
        let element = |named: Predefined| named.element().unwrap_or(Element::U8);
        if let Some(base) = self.base().filter(|base| base.members().is_none()) {
            each(element(base), 0..len, 0..self.external_len(len));
            return Ok(());
        }
        // The fields of the unit that repeats, each with its two sizes.
        let (unit, mut fields) =
            (self.base().map_or(self, |pair| pair.datatype()), SmallVec::<[_; 8]>::new());
        let mut add = |named, count: usize| {
            fields.push((element(named), count * named.size(), count * named.external_size()))
        };
        unit.for_each_stretch(usize::from(len > 0), &mut |named, count| {
            match named.members() {
                Some((value, index)) => {
                    (0..count).flat_map(|_| [value, index]).for_each(|member| add(member, 1))
                }
                None => add(named, count),
            }
            Ok(())
        })?;
        let (mut here, mut there) = (0..0, 0..0);
        for _ in 0..len.checked_div(unit.size()).unwrap_or(0) {
            for &(element, native, external) in fields.as_slice() {
                (here, there) = (here.end..here.end + native, there.end..there.end + external);
                each(element, here.clone(), there.clone());
            }
        }
        Ok(())
    }
}

/// Fills `to` from `from` with a function on their packed bytes, which are copied unless they are contiguous.
fn convert(from: &Buffer, to: &Buffer, function: impl FnOnce(&[u8], &mut [u8]) -> Result<()>) -> Result<()> {
    // SAFETY: the buffer lends these bytes.
    let input = from.as_slice().map_or_else(|| Cow::from(from.to_vec()), |bytes| unsafe { &*bytes }.into());
    if let Some(output) = to.as_slice() {
        // SAFETY: the buffer lends these bytes.
        return function(&input, unsafe { &mut *output });
    }
    let mut output = vec![0; to.len()];
    function(&input, &mut output).map(|()| to.unpack(0, &output))
}

fn room(packed: &Buffer, position: usize, len: usize) -> Result<Range<usize>> {
    let size = packed.len();
    ensure!(position <= size, Arg, "position {position} is beyond the {size} bytes of the packed buffer");
    ensure!(
        len <= size - position,
        Truncate,
        "{len} bytes at position {position} exceed the packed buffer of {size}"
    );
    Ok(position..position + len)
}
