//! Builds a layout from pieces, and finds the simplest shape that describes them.

use std::ops::Range;
use std::sync::Arc;

use super::walk::visit;
use super::{Layout, Node, Overflow, Run, Shape, shift};

/// A piece with at most this many runs is copied into the table; a larger one is referred to, so that a
/// layout's memory follows the length of its description and not the number of its runs.
const FLATTEN: usize = 8;

/// Joins layouts, in packed order, into one.
#[derive(Debug)]
pub struct Builder {
    parts: Vec<(Node, usize)>,
    /// The runs since the last part, with ends counted from there.
    runs: Vec<Run>,
    /// The place just past the last of `runs`.
    next: isize,
    size: usize,
    span: Range<isize>,
}

impl Builder {
    /// A builder with room for `pieces` simple pieces.
    pub fn new(pieces: usize) -> Self {
        let span = Range { start: isize::MAX, end: isize::MIN };
        Self { parts: Vec::new(), runs: Vec::with_capacity(pieces), next: 0, size: 0, span }
    }

    /// Appends `count` consecutive items, the first with its origin at `place`.
    #[inline]
    pub fn push(&mut self, place: isize, count: usize, item: &Layout) -> Result<(), Overflow> {
        let size = item.size_of(count)?;
        if size == 0 {
            return Ok(());
        }
        let span = shift(item.span(count)?, place)?;
        self.size =
            self.size.checked_add(size).filter(|&size| size <= isize::MAX as usize).ok_or(Overflow)?;
        self.span = self.span.start.min(span.start)..self.span.end.max(span.end);
        match item.contiguous(count) {
            Some(_) => self.push_run(span.start, size),
            None => self.push_node(place, item.node.repeated(count, item.extent)),
        }
        Ok(())
    }

    /// The layout, with the distance from its lowest to its highest byte as its extent.
    pub fn finish(mut self) -> Layout {
        if self.size == 0 {
            return Layout::dense(0);
        }
        self.close_runs();
        let node = match self.parts.len() {
            1 => self.parts.remove(0).0,
            _ => Node { place: 0, size: self.size, shape: Shape::Parts(self.parts.into()) },
        };
        Layout { node, extent: self.span.end.wrapping_sub(self.span.start), span: self.span, device: None }
    }

    #[inline]
    fn push_run(&mut self, place: isize, len: usize) {
        match self.runs.last_mut() {
            Some(last) if place == self.next => last.end += len,
            last => {
                let end = last.map_or(0, |last| last.end) + len;
                self.runs.push(Run { place, end });
            }
        }
        self.next = place.wrapping_add_unsigned(len);
    }

    fn push_node(&mut self, place: isize, node: Node) {
        if node.runs() <= FLATTEN {
            return visit(&node, place, 0, node.size, &mut |place: isize, len: usize| {
                self.push_run(place, len)
            });
        }
        self.close_runs();
        self.push_part(Node { place: node.place.wrapping_add(place), ..node });
    }

    fn close_runs(&mut self) {
        if !self.runs.is_empty() {
            self.push_part(simplest(&self.runs));
            self.runs.clear();
        }
    }

    fn push_part(&mut self, node: Node) {
        let end = self.parts.last().map_or(0, |(_, end)| *end) + node.size;
        self.parts.push((node, end));
    }
}

impl Layout {
    /// A copy of this layout at each of `places`, which count `unit` bytes. The extent is as from a [`Builder`].
    pub fn scattered(&self, places: &[isize], unit: isize) -> Result<Self, Overflow> {
        if let Some(layout) = self.scattered_nearby(places, unit) {
            return Ok(layout);
        }
        let mut builder = Builder::new(places.len());
        for place in places {
            builder.push(place.checked_mul(unit).ok_or(Overflow)?, 1, self)?;
        }
        Ok(builder.finish())
    }

    /// The usual case, in loops that vectorise: many copies of one run, all within 2 GiB, seldom abutting.
    fn scattered_nearby(&self, places: &[isize], unit: isize) -> Option<Self> {
        let (block, size) = (self.size(), self.size_of(places.len()).ok()?);
        let start = self.contiguous(1).filter(|_| block > 0 && places.len() > FLATTEN)?;
        let (least, most) = places
            .iter()
            .fold((isize::MAX, isize::MIN), |(least, most), &place| (least.min(place), most.max(place)));
        let (least, most) = (least.checked_mul(unit)?, most.checked_mul(unit)?);
        let (low, reach) = (least.min(most), i32::try_from(least.abs_diff(most)).ok()?);
        let places: Arc<[i32]> = places.iter().map(|place| (place * unit - low) as i32).collect();
        let steps = places.iter().zip(&places[1..]).map(|(place, next)| (next - place) as isize);
        let abutting = steps.clone().filter(|&step| step == block as isize).count();
        let even = steps.clone().all(|step| step == (places[1] - places[0]) as isize);
        if even || 2 * abutting > places.len() {
            return None;
        }
        let (place, extent) = (low.checked_add(start)?, (block as isize).checked_add(reach as isize)?);
        let node = Node { place, size, shape: Shape::Indexed { block, places } };
        Some(Self { node, extent, span: place..place.checked_add(extent)?, device: None })
    }
}

/// The simplest node for a table of at least one run.
fn simplest(runs: &[Run]) -> Node {
    let (first, size) = (runs[0], runs[runs.len() - 1].end);
    let Some(second) = runs.get(1) else { return Node::dense(first.place, size) };
    let (block, stride) = (first.end, second.place.wrapping_sub(first.place));
    let even = |pair: &[Run]| {
        pair[1].end - pair[0].end == block && pair[1].place.wrapping_sub(pair[0].place) == stride
    };
    if runs.windows(2).all(even) {
        return Node { place: first.place, size, shape: Shape::Strided { count: runs.len(), stride, block } };
    }
    match indexed(runs, size) {
        Some(shape) => Node { place: first.place, size, shape },
        None => Node { place: 0, size, shape: Shape::Runs(runs.into()) },
    }
}

/// The runs as blocks of the shortest one's length, placed relative to the first, if that at most doubles
/// their number. Lists of equal blocks have neighbours here and there, and one length copies without branches.
fn indexed(runs: &[Run], size: usize) -> Option<Shape> {
    let block = runs.windows(2).map(|pair| pair[1].end - pair[0].end).fold(runs[0].end, usize::min);
    if runs.len() <= FLATTEN || size / block > 2 * runs.len() {
        return None;
    }
    let mut places = Vec::with_capacity(size / block);
    let mut packed = 0;
    for run in runs {
        let mut place = run.place.checked_sub(runs[0].place)?;
        while packed < run.end {
            places.push(i32::try_from(place).ok()?);
            place = place.wrapping_add_unsigned(block);
            packed += block;
        }
        if packed != run.end {
            return None;
        }
    }
    Some(Shape::Indexed { block, places: places.into() })
}
