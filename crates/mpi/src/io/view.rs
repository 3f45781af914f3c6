//! File views (MPI 5.0, section 14.3). A view shows some of a file's bytes as one stream.

use std::ops::Range;
use std::sync::Arc;

use dunlin_datatype::{Buffer, Layout, Stride};

use super::datarep::Datarep;
use crate::Result;
use crate::datatype::Datatype;

pub struct View {
    pub displacement: usize,
    pub etype: Arc<Datatype>,
    pub filetype: Arc<Datatype>,
    pub(super) datarep: Datarep,
    /// The filetype, placed in the file and with the sizes of the representation.
    layout: Arc<Layout>,
    /// The size of an etype in the file.
    pub(super) unit: usize,
}

/// What planning an access needs to know of its place in the file.
#[derive(Clone, Debug)]
pub(super) struct Footprint {
    /// From the lowest byte to just past the highest.
    pub span: Range<usize>,
    pub runs: usize,
    /// Whether each byte lies after the one before. The standard allows overlap in files that are only
    /// read, and programs get away with more.
    pub ascends: bool,
}

impl View {
    pub(super) fn new(
        displacement: usize,
        etype: &Arc<Datatype>,
        filetype: &Arc<Datatype>,
        datarep: &str,
    ) -> Result<Self> {
        etype.check(1)?;
        filetype.check(1)?;
        let datarep = Datarep::named(datarep)?;
        let (unit, layout) = (datarep.layout(etype)?.size(), datarep.layout(filetype)?);
        ensure!(unit > 0 || layout.size() == 0, Type, "the etype, {etype}, holds no data");
        let unit = unit.max(1);
        ensure!(
            layout.size().is_multiple_of(unit),
            Type,
            "the filetype, {filetype}, is no whole number of the etype, {etype}"
        );
        let layout = layout.shifted(displacement as isize)?;
        ensure!(
            layout.span(1)?.start >= 0,
            Type,
            "the filetype, {filetype}, has data before the start of the file"
        );
        Ok(Self {
            displacement,
            etype: etype.clone(),
            filetype: filetype.clone(),
            datarep,
            layout: Arc::new(layout),
            unit,
        })
    }

    pub fn datarep(&self) -> &str {
        self.datarep.name()
    }

    /// The extent of `datatype` in the file.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.datarep.layout(datatype)?.extent())
    }

    /// Where in the file the etype at `offset` begins.
    pub fn byte_offset(&self, offset: usize) -> Result<usize> {
        if self.layout.size() == 0 {
            return Ok(self.displacement);
        }
        Ok(self.place(self.range(offset.saturating_mul(self.unit), 1)?.start))
    }

    /// The `len` bytes of the stream from byte `start` on, if a file can hold them.
    pub(super) fn range(&self, start: usize, len: usize) -> Result<Range<usize>> {
        if len == 0 {
            return Ok(0..0);
        }
        ensure!(!self.is_empty(), Io, "the view is empty, so it has no room for {len} bytes");
        let (offset, end) = (start / self.unit, start.checked_add(len));
        let fits = |end: &usize| {
            self.layout.span(end.div_ceil(self.layout.size())).is_ok_and(|span| span.start >= 0)
        };
        let end = end
            .filter(fits)
            .ok_or_else(|| error!(Arg, "{len} bytes at offset {offset} lie outside any file"))?;
        Ok(end - len..end)
    }

    /// The offset of the first etype that begins at or after byte `size` of the file.
    pub(super) fn end_offset(&self, size: usize) -> usize {
        let (Ok(first), Ok(extent @ 1..)) = (self.layout.span(1), usize::try_from(self.layout.extent()))
        else {
            return 0;
        };
        let tiles = size.saturating_sub(first.start as usize).div_ceil(extent);
        self.reaching(0..tiles.saturating_mul(self.layout.size()), size).div_ceil(self.unit)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.layout.size() == 0
    }

    pub(super) fn has_gaps(&self) -> bool {
        self.layout.size() > 0 && self.layout.contiguous(2).is_none()
    }

    /// Where a byte of the stream lies in the file.
    pub(super) fn place(&self, byte: usize) -> usize {
        self.layout.place_of(byte) as usize
    }

    /// From the first to just past the last of some ascending bytes, at least one.
    pub(super) fn span(&self, range: &Range<usize>) -> Range<usize> {
        self.place(range.start)..self.place(range.end - 1) + 1
    }

    /// The first of some ascending bytes that lies at or after `place`, or else their end.
    pub(super) fn reaching(&self, Range { mut start, mut end }: Range<usize>, place: usize) -> usize {
        while start < end {
            let middle = start.midpoint(end);
            if self.place(middle) < place { start = middle + 1 } else { end = middle }
        }
        start
    }

    /// The footprint of some bytes, at least one.
    pub(super) fn footprint(&self, range: &Range<usize>) -> Footprint {
        let (mut low, mut high, mut runs, mut ascends) = (isize::MAX, 0, 0, true);
        self.for_each_stride(range, |stride| {
            ascends &= stride.place >= high && (stride.count == 1 || stride.step >= stride.block as isize);
            low = low.min(stride.place).min(stride.end() - stride.block as isize);
            high = high.max(stride.end()).max(stride.place + stride.block as isize);
            runs += stride.count;
        });
        Footprint { span: low as usize..high as usize, runs, ascends }
    }

    pub(super) fn for_each_stride(&self, range: &Range<usize>, each: impl FnMut(Stride)) {
        self.layout.for_each_stride(range.start, range.len(), each);
    }

    pub(super) fn for_each_run(&self, range: &Range<usize>, mut each: impl FnMut(usize, usize)) {
        self.layout.for_each_run(range.start, range.len(), |place, len| each(place as usize, len));
    }

    /// The stream up to byte `end`, in a copy of the file whose byte `first` is at `copy`.
    ///
    /// # Safety
    /// The buffer is used only for bytes that the copy holds, and only while that lasts.
    pub(super) unsafe fn over(&self, copy: *mut u8, first: usize, end: usize) -> Buffer {
        // SAFETY: the caller's promise.
        unsafe { Buffer::typed(copy.wrapping_sub(first), end.div_ceil(self.layout.size()), &self.layout) }
    }
}
