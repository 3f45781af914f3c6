//! Views of the caller's arrays.

use dunlin_mpi::{Error, Result, ensure, error};

use super::{FromArg, Kind, ToArg, check_pointer, read, write};
use crate::abi::Word;
use crate::{Abi, kind, row};

/// An input array whose length the chapter knows. It reads as many elements as the standard says are there.
pub struct Array<T> {
    base: *mut (),
    name: &'static str,
    get: unsafe fn(*mut (), usize, &'static str) -> Result<T>,
    read: unsafe fn(*mut (), usize, &'static str) -> Result<Vec<T>>,
}

/// An output array.
pub struct ArrayOut<T> {
    base: *mut (),
    name: &'static str,
    capacity: Option<usize>,
    set: unsafe fn(*mut (), usize, T),
}

/// One request handle or an array of them, to read and to replace.
pub struct Requests<A: Abi> {
    base: *mut A::Handle,
    len: usize,
    name: &'static str,
}

impl<T> Array<T> {
    #[inline]
    pub unsafe fn new<A: Abi, K: Kind, W: Word>(base: *mut W, name: &'static str) -> Self
    where
        T: FromArg<K>,
    {
        Self { base: base.cast(), name, get: element::<A, K, W, T>, read: elements::<A, K, W, T> }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Result<T> {
        check_pointer(self.base, self.name)?;
        // SAFETY: the chapter asks only for elements that the standard makes the caller provide.
        unsafe { (self.get)(self.base, index, self.name) }
    }

    /// The first `len` elements.
    pub fn read(&self, len: usize) -> Result<Vec<T>> {
        if len > 0 {
            check_pointer(self.base, self.name)?;
        }
        // SAFETY: as in `get`.
        unsafe { (self.read)(self.base, len, self.name) }
    }
}

/// `base` is an array of `W` that has this index.
#[inline]
unsafe fn element<A: Abi, K: Kind, W: Word, T: FromArg<K>>(
    base: *mut (),
    index: usize,
    name: &'static str,
) -> Result<T> {
    // SAFETY: the caller's promise.
    read::<A, K, T>(unsafe { *base.cast::<W>().add(index) }.into(), name)
        .map_err(|error| at(index, name, &error))
}

/// `base` is an array of `len` of `W`.
unsafe fn elements<A: Abi, K: Kind, W: Word, T: FromArg<K>>(
    base: *mut (),
    len: usize,
    name: &'static str,
) -> Result<Vec<T>> {
    let mut all = Vec::new();
    all.try_reserve_exact(len)
        .map_err(|_| error!(NoMem, "{name} has {len} elements: there is not so much memory"))?;
    for index in 0..len {
        // SAFETY: the caller's promise.
        all.push(unsafe { element::<A, K, W, T>(base, index, name) }?);
    }
    Ok(all)
}

impl Array<i32> {
    /// The first `len` triples.
    pub fn ranges(&self, len: usize) -> Result<Vec<[i32; 3]>> {
        Ok(self.read(3 * len)?.as_chunks().0.to_vec())
    }
}

impl<T> ArrayOut<T> {
    #[inline]
    pub unsafe fn new<A: Abi, K: Kind, W: Word>(
        base: *mut W,
        capacity: Option<usize>,
        name: &'static str,
    ) -> Self
    where
        T: ToArg<K>,
    {
        // SAFETY: `set` passes `base` back, with an index that the C caller's array has.
        let set = |base: *mut (), index, value| unsafe { write::<A, K>(base.cast::<W>().add(index), value) };
        Self { base: base.cast(), name, capacity, set }
    }

    /// The length, if the call has a parameter for it.
    pub fn capacity(&self) -> Option<usize> {
        self.capacity
    }

    /// Whether the caller passed null, as `MPI_ERRCODES_IGNORE` is.
    pub fn is_null(&self) -> bool {
        self.base.is_null()
    }

    /// Fails if the array is too short.
    #[inline]
    pub fn set(&self, index: usize, value: T) -> Result<()> {
        check_pointer(self.base, self.name)?;
        let capacity = self.capacity.unwrap_or(usize::MAX);
        ensure!(index < capacity, Arg, "{} has room for only {capacity} elements", self.name);
        // SAFETY: the index is within the stated length, or else within what the standard asks of the caller.
        unsafe { (self.set)(self.base, index, value) };
        Ok(())
    }

    /// Stores as many of `values` as there is room for.
    pub fn write(&self, values: impl IntoIterator<Item = T>) -> Result<()> {
        let values = values.into_iter().take(self.capacity.unwrap_or(usize::MAX));
        values.enumerate().try_for_each(|(index, value)| self.set(index, value))
    }
}

impl<A: Abi> Requests<A> {
    #[inline]
    pub unsafe fn new(base: *mut A::Handle, len: usize, name: &'static str) -> Result<Self> {
        if len > 0 {
            check_pointer(base, name)?;
        }
        Ok(Self { base, len, name })
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn get<T: FromArg<kind::Request>>(&self, index: usize) -> Result<T> {
        read::<A, kind::Request, T>(self.raw(index), self.name)
    }

    #[inline]
    pub fn raw(&self, index: usize) -> i64 {
        assert!(index < self.len);
        // SAFETY: the C caller gave `len` handles.
        unsafe { *self.base.add(index) }.into()
    }

    #[inline]
    pub fn set(&self, index: usize, request: impl ToArg<kind::Request>) {
        assert!(index < self.len);
        // SAFETY: the C caller gave `len` handles.
        unsafe { write::<A, kind::Request>(self.base.add(index), request) }
    }

    /// Stores `MPI_REQUEST_NULL`.
    #[inline]
    pub fn clear(&self, index: usize) {
        assert!(index < self.len);
        // SAFETY: the C caller gave `len` handles.
        unsafe { *self.base.add(index) = Word::narrow(A::handle::<kind::Request>(row::REQUEST_NULL)) }
    }
}

/// Whether an array of weights is anything but `MPI_UNWEIGHTED`.
pub fn is_weighted<A: Abi>(weights: *mut i32) -> bool {
    weights as i64 != A::VALUES[row::UNWEIGHTED]
}

/// Puts the index into a message that begins with the array's name.
#[cold]
fn at(index: usize, name: &str, error: &Error) -> Error {
    Error::new(error.code(), error.message().replacen(name, &format!("{name}[{index}]"), 1))
}
