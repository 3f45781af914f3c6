//! Where the bytes of one item lie, in a normal form that is quick to copy and to seek in.

mod build;
mod rectangle;
mod select;
mod stride;
mod walk;

use std::ops::Range;
use std::sync::Arc;

pub use build::Builder;
pub use rectangle::Rectangle;
pub use stride::Stride;
pub(crate) use walk::{Visitor, nth, walk};

use crate::DeviceMemory;

/// A size or place does not fit in an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the layout is larger than the address space")]
pub struct Overflow;

/// An ordered list of byte runs, placed relative to an origin, and the distance to the next item's origin.
///
/// Methods that take a packed offset see the layout repeated without end. A clone shares the tables.
#[derive(Clone, Debug)]
pub struct Layout {
    node: Node,
    extent: isize,
    span: Range<isize>,
    /// Set only in the layout that a buffer in device memory keeps. A buffer so stays three words long, and one test
    /// tells a fast path that it is plain host memory.
    pub(crate) device: Option<Arc<dyn DeviceMemory>>,
}

impl Layout {
    /// `size` bytes at the origin, with the next item right behind them.
    pub const fn dense(size: usize) -> Self {
        Self { node: Node::dense(0, size), extent: size as isize, span: 0..size as isize, device: None }
    }

    /// `count` copies of this layout, `stride` bytes apart, with the extent that would continue the series.
    pub fn repeated(&self, count: usize, stride: isize) -> Result<Self, Overflow> {
        let span = self.span_of(count, stride)?;
        self.size_of(count)?;
        Ok(Self {
            node: self.node.repeated(count, stride),
            extent: stride.wrapping_mul(count as isize),
            span,
            device: None,
        })
    }

    /// This layout moved `by` bytes from its origin.
    pub fn shifted(mut self, by: isize) -> Result<Self, Overflow> {
        if self.size() > 0 {
            self.span = shift(self.span, by)?;
            self.node.place = self.node.place.wrapping_add(by);
        }
        Ok(self)
    }

    /// The same runs, with items `extent` bytes apart.
    pub fn with_extent(self, extent: isize) -> Self {
        Self { extent, ..self }
    }

    /// The packed size of one item in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.node.size
    }

    /// The distance from one item to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// From the lowest byte of `count` items to just past the highest; `0..0` if they hold none.
    #[inline]
    pub fn span(&self, count: usize) -> Result<Range<isize>, Overflow> {
        self.span_of(count, self.extent)
    }

    /// The place of the first byte, if `count` items make one run.
    #[inline]
    pub fn contiguous(&self, count: usize) -> Option<isize> {
        let abutting = count == 1 || self.extent == self.size() as isize || self.size() == 0;
        (count == 0 || abutting && matches!(self.node.shape, Shape::Dense)).then_some(self.node.place)
    }

    /// At least the number of runs in one item: some may abut.
    pub fn runs(&self) -> usize {
        self.node.runs()
    }

    /// The place of packed byte `offset`. The layout must not be empty.
    pub fn place_of(&self, offset: usize) -> isize {
        let mut found = 0;
        self.for_each_run(offset, 1, |place, _| found = place);
        found
    }

    /// Calls `each` with the place and length of every maximal run of the given packed bytes, in order.
    pub fn for_each_run(&self, offset: usize, len: usize, mut each: impl FnMut(isize, usize)) {
        let mut open: (isize, usize) = (0, 0);
        walk(self, offset, len, &mut |place: isize, len: usize| {
            if open.0.wrapping_add_unsigned(open.1) == place {
                open.1 += len;
                return;
            }
            if open.1 > 0 {
                each(open.0, open.1);
            }
            open = (place, len);
        });
        if open.1 > 0 {
            each(open.0, open.1);
        }
    }

    #[inline]
    fn size_of(&self, count: usize) -> Result<usize, Overflow> {
        self.size().checked_mul(count).filter(|&size| size <= isize::MAX as usize).ok_or(Overflow)
    }

    #[inline]
    fn span_of(&self, count: usize, stride: isize) -> Result<Range<isize>, Overflow> {
        if count == 0 || self.size() == 0 {
            return Ok(0..0);
        }
        let reach =
            isize::try_from(count - 1).ok().and_then(|last| last.checked_mul(stride)).ok_or(Overflow)?;
        let last = shift(self.span.clone(), reach)?;
        Ok(self.span.start.min(last.start)..self.span.end.max(last.end))
    }
}

#[inline]
fn shift(span: Range<isize>, by: isize) -> Result<Range<isize>, Overflow> {
    Ok(span.start.checked_add(by).ok_or(Overflow)?..span.end.checked_add(by).ok_or(Overflow)?)
}

/// `size` packed bytes, arranged as `shape` says from `place` on. Only the root of a tree may be empty.
#[derive(Clone, Debug)]
struct Node {
    place: isize,
    size: usize,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    /// One run.
    Dense,
    /// Runs of one length at even distances.
    Strided { count: usize, stride: isize, block: usize },
    /// Runs of one length anywhere nearby. Narrow places leave more of the cache to the data.
    Indexed { block: usize, places: Arc<[i32]> },
    /// Any runs.
    Runs(Arc<[Run]>),
    /// A shape with gaps at even distances.
    Repeated { count: usize, stride: isize, child: Arc<Node> },
    /// Shapes too large to flatten, each with the packed offset of its end.
    Parts(Arc<[(Node, usize)]>),
}

/// A run in a table, whose length is the difference between its `end` and that of the run before.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub place: isize,
    /// The packed offset just past the run.
    pub end: usize,
}

impl Node {
    const fn dense(place: isize, size: usize) -> Self {
        Self { place, size, shape: Shape::Dense }
    }

    fn runs(&self) -> usize {
        match &self.shape {
            Shape::Dense => 1,
            Shape::Strided { count, .. } => *count,
            Shape::Indexed { places, .. } => places.len(),
            Shape::Runs(runs) => runs.len(),
            Shape::Repeated { count, child, .. } => count * child.runs(),
            Shape::Parts(parts) => parts.iter().map(|(part, _)| part.runs()).sum(),
        }
    }

    /// `times` copies, `step` bytes apart; a series that the copies continue just grows longer.
    fn repeated(&self, times: usize, step: isize) -> Self {
        let size = self.size * times;
        if size == 0 {
            return Self::dense(0, 0);
        }
        let continues = |count: usize, stride: isize| stride.checked_mul(count as isize) == Some(step);
        let shape = match self.shape {
            _ if times == 1 => self.shape.clone(),
            Shape::Dense if step == self.size as isize => Shape::Dense,
            Shape::Dense => Shape::Strided { count: times, stride: step, block: self.size },
            Shape::Strided { count, stride, block } if continues(count, stride) => {
                Shape::Strided { count: count * times, stride, block }
            }
            Shape::Repeated { count, stride, ref child } if continues(count, stride) => {
                Shape::Repeated { count: count * times, stride, child: Arc::clone(child) }
            }
            _ => Shape::Repeated {
                count: times,
                stride: step,
                child: Arc::new(Self { place: 0, ..self.clone() }),
            },
        };
        Self { place: self.place, size, shape }
    }
}
