//! Data representations (MPI 5.0, section 14.5).

use std::sync::Arc;

use dunlin_datatype::{Buffer, Layout};
use parking_lot::Mutex;

use super::{Access, Direction};
use crate::Result;
use crate::datatype::{Datatype, Predefined};

/// A representation of the user's.
pub trait Converter: Send + Sync {
    /// The size in the file of a predefined type.
    fn size_of(&self, named: Predefined) -> Result<usize>;

    /// Whether data is converted in this direction, as opposed to being the same in the file and in memory.
    fn converts(&self, direction: Direction) -> bool;

    /// Converts the first `elements` basic elements of the items at `base`, from or to `file`.
    fn convert(
        &self,
        direction: Direction,
        base: *mut u8,
        datatype: &Arc<Datatype>,
        elements: usize,
        file: &mut [u8],
    ) -> Result<()>;
}

#[derive(Clone)]
pub(super) enum Datarep {
    /// With its name, which is "native" or "internal".
    Native(&'static str),
    External32,
    User(String, Arc<dyn Converter>),
}

static REGISTERED: Mutex<Vec<Datarep>> = Mutex::new(Vec::new());
const PREDEFINED: [Datarep; 3] =
    [Datarep::Native("native"), Datarep::Native("internal"), Datarep::External32];

/// About the bytes that are converted at a time.
const BATCH: usize = 256 << 10;

pub fn register_datarep(name: &str, converter: Arc<dyn Converter>) -> Result<()> {
    let mut registered = REGISTERED.lock();
    let known = PREDEFINED.iter().chain(&*registered).any(|datarep| datarep.name() == name);
    ensure!(!known, DupDatarep, "a data representation is already called {name:?}");
    registered.push(Datarep::User(name.to_owned(), converter));
    Ok(())
}

impl Datarep {
    /// Programs spell the predefined names in either case.
    pub fn named(name: &str) -> Result<Self> {
        let predefined = PREDEFINED.into_iter().find(|datarep| datarep.name().eq_ignore_ascii_case(name));
        let found =
            predefined.or_else(|| REGISTERED.lock().iter().find(|datarep| datarep.name() == name).cloned());
        found.ok_or_else(|| error!(UnsupportedDatarep, "no data representation is called {name:?}"))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Native(name) => name,
            Self::External32 => "external32",
            Self::User(name, _) => name,
        }
    }

    pub fn converts(&self, direction: Direction) -> bool {
        match self {
            Self::Native(_) => false,
            Self::External32 => true,
            Self::User(_, converter) => converter.converts(direction),
        }
    }

    /// How `datatype` lies in a file.
    pub fn layout(&self, datatype: &Datatype) -> Result<Layout> {
        match self {
            Self::Native(_) => Ok(Layout::clone(datatype.layout())),
            _ => datatype.layout_with(&|named| self.size_of(named)),
        }
    }

    /// The file's form of the data to write, or room for that of the data to read.
    pub fn stage(&self, access: &Access) -> Result<Vec<u8>> {
        let Access { direction, base, count, datatype, .. } = access;
        let size = self.layout(datatype)?.size();
        let mut file = vec![0; count.saturating_mul(size)];
        match self {
            _ if *direction == Direction::Read || file.is_empty() => {}
            Self::User(_, converter) => {
                let elements = datatype.elements_in(access.buffer.len()).unwrap_or(0);
                let convert =
                    |base, datatype: &_| converter.convert(*direction, base, datatype, elements, &mut file);
                // SAFETY: the access was lent these items.
                unsafe { datatype.show((*base, *count), 0, convert) }?;
            }
            _ => for_each_batch(&access.buffer, datatype, &mut file, |offset, native, external| {
                access.buffer.pack(offset, native);
                datatype.encode(native, external)
            })?,
        }
        Ok(file)
    }

    /// Stores the whole elements among the first `len` bytes of `file`, and returns their size in memory.
    pub fn deliver(&self, access: &Access, file: &mut [u8], len: usize) -> Result<usize> {
        let Access { base, count, datatype, buffer, .. } = access;
        if len == 0 {
            return Ok(0);
        }
        let size = file.len() / count;
        let stored = len / size * datatype.size() + self.whole_elements(datatype, len % size)?;
        match self {
            Self::User(_, converter) => {
                let elements = datatype.elements_in(stored).unwrap_or(0);
                let convert =
                    |base, datatype: &_| converter.convert(Direction::Read, base, datatype, elements, file);
                // SAFETY: the access was lent these items.
                unsafe { datatype.show((*base, *count), stored, convert) }?;
            }
            _ => for_each_batch(buffer, datatype, file, |offset, native, external| {
                if offset < stored {
                    datatype.decode(external, native)?;
                    buffer.unpack(offset, &native[..native.len().min(stored - offset)]);
                }
                Ok(())
            })?,
        }
        Ok(stored)
    }

    /// The size in memory of the elements of one item that lie wholly in its first `len` bytes in the file.
    fn whole_elements(&self, datatype: &Datatype, mut len: usize) -> Result<usize> {
        let mut stored = 0;
        datatype.for_each_stretch(usize::from(len > 0), &mut |named, count| {
            let size = self.size_of(named)?;
            stored += count.min(len / size) * named.size();
            len = len.saturating_sub(count * size);
            Ok(())
        })?;
        Ok(stored)
    }

    fn size_of(&self, named: Predefined) -> Result<usize> {
        match (self, named.members()) {
            (Self::Native(_), _) => Ok(named.size()),
            (Self::External32, _) => Ok(named.datatype().external_size()),
            (Self::User(..), Some((value, index))) => Ok(self.size_of(value)? + self.size_of(index)?),
            (Self::User(_, converter), None) => converter.size_of(named),
        }
    }
}

/// Calls `each` for some items at a time, with their packed offset, room for them, and their external32 form.
fn for_each_batch(
    buffer: &Buffer,
    datatype: &Datatype,
    file: &mut [u8],
    mut each: impl FnMut(usize, &mut [u8], &mut [u8]) -> Result<()>,
) -> Result<()> {
    let items = BATCH.div_ceil(datatype.size());
    let step = items * datatype.size();
    let mut native = vec![0; step.min(buffer.len())];
    let mut batches = file.chunks_mut(items * datatype.external_size()).zip((0..).step_by(step));
    batches.try_for_each(|(external, offset)| {
        each(offset, &mut native[..step.min(buffer.len() - offset)], external)
    })
}
