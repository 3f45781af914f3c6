//! Type signatures, and whether two match (MPI 5.0, section 3.3.1).

use dunlin_mpi::datatype::{Datatype, Predefined};
use dunlin_mpi::{Result, ensure};
use serde::{Deserialize, Serialize};

/// A datatype whose basic type changes more often than this within one item is not checked.
const MOST_STRETCHES: usize = 1024;

/// The stretches of one item, which repeat for ever: the id of each basic type, and its bytes. A sole stretch is endless.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Signature(Vec<(u8, usize)>);

impl Signature {
    pub fn of(datatype: &Datatype) -> Option<Self> {
        Self::from_stretches(|push| datatype.for_each_stretch(1, push))
    }

    /// `walk` calls its argument with each stretch of one item: a basic type, and how many of it.
    pub fn from_stretches(
        walk: impl FnOnce(&mut dyn FnMut(Predefined, usize) -> Result<()>) -> Result<()>,
    ) -> Option<Self> {
        let mut signature = Self(Vec::new());
        walk(&mut |basic, count| signature.push(basic, count)).ok()?;
        match &mut signature.0[..] {
            [] => return None,
            [(_, bytes)] => *bytes = usize::MAX,
            _ => {}
        }
        Some(signature)
    }

    /// The first difference within so many `bytes`, as words for a report and the name of each side's type.
    pub(crate) fn difference(&self, other: &Self, bytes: usize) -> Option<(String, [&'static str; 2])> {
        // Two periodic sequences that agree for the sum of their periods agree for ever.
        let end = bytes.min(self.period() + other.period());
        let mut streams = [self, other].map(|signature| signature.0.iter().copied().cycle());
        let (mut offset, mut current) = (0, [(0, 0); 2]);
        while offset < end {
            for (stretch, stream) in
                current.iter_mut().zip(&mut streams).filter(|(stretch, _)| stretch.1 == 0)
            {
                *stretch = stream.next()?;
            }
            let [ours, theirs] = [named(current[0].0)?, named(current[1].0)?];
            if class(ours).zip(class(theirs)).is_some_and(|(ours, theirs)| ours != theirs) {
                let place = if offset == 0 { String::new() } else { format!(" from byte {offset} on") };
                return Some((format!("the datatypes do not match{place}"), [ours.name(), theirs.name()]));
            }
            let step = current[0].1.min(current[1].1);
            current.iter_mut().for_each(|(_, left)| *left -= step);
            offset = offset.saturating_add(step);
        }
        None
    }

    fn period(&self) -> usize {
        if self.0.len() == 1 { 1 } else { self.0.iter().map(|(_, bytes)| bytes).sum() }
    }

    fn push(&mut self, basic: Predefined, count: usize) -> Result<()> {
        match (basic.members(), self.0.last_mut()) {
            (Some((value, index)), _) if value == index => self.push(value, 2 * count)?,
            (Some((value, index)), _) => {
                (0..count).try_for_each(|_| self.push(value, 1).and(self.push(index, 1)))?
            }
            (None, Some((last, bytes))) if *last == basic as u8 => *bytes += count * basic.size(),
            (None, _) => self.0.push((basic as u8, count * basic.size())),
        }
        ensure!(self.0.len() <= MOST_STRETCHES, Type, "the signature is too long");
        Ok(())
    }
}

fn named(id: u8) -> Option<Predefined> {
    Predefined::from_id(id.into())
}

/// Equal for the names of one machine type, such as `MPI_INT` and `MPI_INT32_T`. Untyped bytes have none, and match any.
fn class(basic: Predefined) -> Option<u8> {
    match basic {
        Predefined::Byte | Predefined::Packed => None,
        _ => basic.element().map(|element| element as u8),
    }
}
