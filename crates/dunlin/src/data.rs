//! What can be sent and received.

use std::any::TypeId;
use std::cell::RefCell;
use std::sync::Arc;

use dunlin_datatype::{Buffer, Builder, Layout};
use dunlin_mpi::datatype::Predefined;

/// How many layouts a thread keeps. A halo exchange uses a few again and again.
const RECENT_LAYOUTS: usize = 16;

/// A type that travels as its bytes: a number, or an array, tuple or derived struct of such types.
///
/// The fields travel in the order of their declaration, without padding, so a C program receives them with the
/// matching struct datatype.
///
/// ```
/// #[derive(Clone, Copy, dunlin::Data)]
/// struct Particle {
///     kind: u8,
///     position: [f64; 3],
/// }
/// ```
///
/// A peer may send any bytes, so a type with invalid bit patterns is refused. Such values travel through
/// [`send_value`](crate::Comm::send_value), which checks them.
///
/// ```compile_fail,E0277
/// #[derive(Clone, Copy, dunlin::Data)]
/// struct Cell {
///     alive: bool,
/// }
/// ```
///
/// # Safety
/// Every bit pattern of the bytes that `SHAPE` names is a value, and the type has no other bytes but padding.
/// Derive the trait: that is always sound.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel as its bytes",
    note = "derive `dunlin::Data` for a struct of numbers; `send_value` and `recv_value` carry any serde value"
)]
pub unsafe trait Data: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    const SHAPE: Shape;
}

/// Memory that a message is read from: one [`Data`] value, a slice or vector of them, or a
/// [`Strided`](crate::Strided) view.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent as its bytes",
    note = "derive `dunlin::Data` for a struct of numbers; `send_value` sends any serde value"
)]
pub trait Source: sealed::Memory {}

/// Memory that a message is written to: as [`Source`].
///
/// ```compile_fail,E0277
/// let mut flag = false;
/// dunlin::world()?.recv_into(&mut flag, 0, 0)?;
/// # Ok::<(), dunlin::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be received as its bytes",
    note = "derive `dunlin::Data` for a struct of numbers; `recv_value` receives any serde value"
)]
pub trait Sink: sealed::MemoryMut {}

impl<M: sealed::Memory + ?Sized> Source for M {}
impl<M: sealed::MemoryMut + ?Sized> Sink for M {}

pub(crate) mod sealed {
    use dunlin_datatype::Buffer;

    pub trait Items {
        fn item(&self) -> &'static super::Shape;
    }

    pub trait Memory: Items {
        /// # Safety
        /// The buffer is only read, and only while `self` stays borrowed.
        unsafe fn source(&self) -> Buffer;
    }

    pub trait MemoryMut: Items {
        /// # Safety
        /// The buffer is used only while `self` stays borrowed.
        unsafe fn sink(&mut self) -> Buffer;
    }
}

macro_rules! memory {
    ($($memory:ty, |$this:ident| $slice:expr, $slice_mut:expr;)+) => {$(
        impl<T: Data> sealed::Items for $memory {
            #[inline(always)]
            fn item(&self) -> &'static Shape {
                item::<T>()
            }
        }

        impl<T: Data> sealed::Memory for $memory {
            #[inline(always)]
            unsafe fn source(&self) -> Buffer {
                let $this = self;
                let items: &[T] = $slice;
                // SAFETY: the caller keeps the items borrowed.
                unsafe { buffer(items.as_ptr(), items.len()) }
            }
        }

        impl<T: Data> sealed::MemoryMut for $memory {
            #[inline(always)]
            unsafe fn sink(&mut self) -> Buffer {
                let $this = self;
                let items: &mut [T] = $slice_mut;
                // SAFETY: the caller keeps the items borrowed, and any bytes make values of them.
                unsafe { buffer(items.as_mut_ptr(), items.len()) }
            }
        }
    )+};
}

memory! {
    T, |item| std::slice::from_ref(item), std::slice::from_mut(item);
    [T], |items| items, items;
    Vec<T>, |items| items, items;
}

/// Where a type's bytes lie.
#[derive(Clone, Copy)]
pub struct Shape {
    /// The bytes that travel.
    pub(crate) packed: usize,
    /// Whether those are the value's own bytes, in order.
    pub(crate) dense: bool,
    extent: usize,
    parts: Parts,
}

#[derive(Clone, Copy)]
enum Parts {
    /// `MPI_BYTE` stands for `u8`, in which any data may travel, and for a number that MPI has no name for.
    Number(Predefined),
    Fields(&'static [(usize, Shape)]),
    Items(usize, &'static Shape),
}

impl Shape {
    /// Of a struct of `extent` bytes, whose fields have these offsets and shapes.
    pub const fn fields(extent: usize, fields: &'static [(usize, Shape)]) -> Self {
        let (mut packed, mut dense, mut index) = (0, true, 0);
        while index < fields.len() {
            let (offset, field) = fields[index];
            dense &= field.dense && offset == packed;
            packed += field.packed;
            index += 1;
        }
        Self { packed, dense: dense && packed == extent, extent, parts: Parts::Fields(fields) }
    }

    const fn number(size: usize, basic: Predefined) -> Self {
        Self { packed: size, dense: true, extent: size, parts: Parts::Number(basic) }
    }

    const fn array(count: usize, item: &'static Shape) -> Self {
        let (packed, extent) = (count * item.packed, count * item.extent);
        Self { packed, dense: item.dense, extent, parts: Parts::Items(count, item) }
    }

    /// Calls `each` with every stretch of one basic type in `count` values, and its length.
    pub(crate) fn for_each_stretch(
        &self,
        count: usize,
        each: &mut dyn FnMut(Predefined, usize) -> crate::Result<()>,
    ) -> crate::Result<()> {
        match self.parts {
            _ if self.packed == 0 => Ok(()),
            Parts::Number(basic) => each(basic, count * self.packed / basic.size()),
            Parts::Items(items, item) => item.for_each_stretch(count * items, each),
            Parts::Fields(fields) => (0..count)
                .try_for_each(|_| fields.iter().try_for_each(|(_, field)| field.for_each_stretch(1, each))),
        }
    }

    fn layout(&self) -> Layout {
        if self.dense {
            return Layout::dense(self.packed);
        }
        let mut builder = Builder::new(0);
        match self.parts {
            Parts::Number(_) => unreachable!("a number is dense"),
            Parts::Fields(fields) => fields
                .iter()
                .try_for_each(|(offset, field)| builder.push(*offset as isize, 1, &field.layout())),
            Parts::Items(count, item) => builder.push(0, count, &item.layout()),
        }
        .expect("a type fits in memory");
        builder.finish().with_extent(self.extent as isize)
    }
}

macro_rules! numbers {
    ($($number:ty: $basic:ident),+) => {$(
        // SAFETY: any bytes make a number.
        unsafe impl Data for $number {
            const SHAPE: Shape = Shape::number(size_of::<Self>(), Predefined::$basic);
        }
    )+};
}
numbers!(u8: Byte, u16: Uint16, u32: Uint32, u64: Uint64, u128: Byte, usize: Uint64, f32: Float, f64: Double);
numbers!(i8: Int8, i16: Int16, i32: Int32, i64: Int64, i128: Integer16, isize: Int64);

// SAFETY: an array is its items and nothing else.
unsafe impl<T: Data, const N: usize> Data for [T; N] {
    const SHAPE: Shape = Shape::array(N, &T::SHAPE);
}

macro_rules! tuples {
    ($(($($index:tt $field:ident),+))+) => {$(
        // SAFETY: a tuple is its fields and padding.
        unsafe impl<$($field: Data),+> Data for ($($field,)+) {
            const SHAPE: Shape =
                Shape::fields(size_of::<Self>(), &[$((std::mem::offset_of!(Self, $index), $field::SHAPE)),+]);
        }
    )+};
}
tuples!((0 A, 1 B) (0 A, 1 B, 2 C) (0 A, 1 B, 2 C, 3 D));

/// `count` items from `first` on.
///
/// # Safety
/// As for [`Buffer::bytes`].
#[inline(always)]
pub(crate) unsafe fn buffer<T: Data>(first: *const T, count: usize) -> Buffer {
    // SAFETY: the shape names only bytes of the items, for which the caller vouches.
    unsafe {
        if T::SHAPE.dense {
            Buffer::bytes(first.cast(), count * size_of::<T>())
        } else {
            rows(first, count, 1, 1)
        }
    }
}

/// `count` rows of `columns` items, each `width` items after the one before.
///
/// # Safety
/// As for [`Buffer::bytes`].
pub(crate) unsafe fn rows<T: Data>(first: *const T, count: usize, columns: usize, width: usize) -> Buffer {
    type Key = (TypeId, usize, usize);
    thread_local! {
        static RECENT: RefCell<Vec<(Key, Arc<Layout>)>> = const { RefCell::new(Vec::new()) };
    }
    let make = || {
        let row = T::SHAPE.layout().repeated(columns, size_of::<T>() as isize).expect("a row fits in memory");
        Arc::new(row.with_extent((width * size_of::<T>()) as isize))
    };
    // SAFETY: the rows name only bytes of the items, for which the caller vouches.
    let lend = |row: &Arc<Layout>| unsafe { Buffer::typed(first.cast(), count, row) };
    let key = (TypeId::of::<T>(), columns, width);
    let remembered = RECENT.try_with(|recent| {
        let mut recent = recent.borrow_mut();
        if let Some((_, row)) = recent.iter().find(|(other, _)| *other == key) {
            return lend(row);
        }
        recent.truncate(RECENT_LAYOUTS - 1);
        lend(&recent.insert_mut(0, (key, make())).1)
    });
    // A destructor may send as its thread ends.
    remembered.unwrap_or_else(|_| lend(&make()))
}

#[inline(always)]
pub(crate) fn item<T: Data>() -> &'static Shape {
    const { &T::SHAPE }
}

/// The bytes of one `T` in a message.
pub(crate) const fn packed_size<T: Data>() -> usize {
    const { assert!(T::SHAPE.packed > 0, "values of an empty type cannot be counted") };
    T::SHAPE.packed
}

/// Room for a result. Zeroes keep it valid whatever part of it a peer then fills.
#[inline(always)]
pub(crate) fn zeroed<T: Data>() -> T {
    // SAFETY: any bytes make a `T`.
    unsafe { std::mem::zeroed() }
}

/// Room for `count` results; a count that a peer chose may be too large.
pub(crate) fn zeroed_vec<T: Data>(count: usize) -> crate::Result<Vec<T>> {
    let refused = || dunlin_mpi::error!(NoMem, "no memory for {count} items of {} bytes", size_of::<T>());
    let room = std::alloc::Layout::array::<T>(count).map_err(|_| refused())?;
    if room.size() == 0 {
        return Ok(vec![zeroed(); count]);
    }
    // SAFETY: the size is not zero.
    let first = std::ptr::NonNull::new(unsafe { std::alloc::alloc_zeroed(room) }).ok_or_else(refused)?;
    // SAFETY: the global allocator gave exactly this room, and zeroes make values.
    Ok(unsafe { Vec::from_raw_parts(first.as_ptr().cast(), count, count) })
}

#[cfg(test)]
mod tests {
    use super::sealed::{Memory, MemoryMut};
    use super::*;

    #[derive(Clone, Copy, Debug, PartialEq, crate::Data)]
    struct Padded<T> {
        kind: u8,
        values: [T; 2],
    }

    #[derive(Clone, Copy, crate::Data)]
    #[repr(C)]
    struct Tight(u32, [u16; 2]);

    #[test]
    fn fields_travel_in_their_declared_order_without_padding() {
        let sent = [Padded { kind: 1, values: [(2u8, 3u32), (4, 5)] }; 2];
        let one = [&[1, 2][..], &3u32.to_ne_bytes(), &[4], &5u32.to_ne_bytes()].concat();
        // SAFETY: the buffer is gone at the end of the statement.
        let packed = unsafe { sent.source() }.to_vec();
        assert_eq!(packed, one.repeat(2));
        let mut received = zeroed_vec::<Padded<(u8, u32)>>(2).unwrap();
        // SAFETY: as above.
        unsafe { received.sink() }.unpack(0, &packed);
        assert_eq!(received, sent);
    }

    #[test]
    fn a_struct_without_gaps_needs_no_layout() {
        // SAFETY: the buffer is gone at the end of the statement.
        assert!(unsafe { Tight(1, [2, 3]).source() }.layout().is_none());
    }

    #[test]
    fn an_impossible_count_is_an_error() {
        assert_eq!(zeroed_vec::<u64>(usize::MAX / 4).unwrap_err().class(), crate::ErrorClass::NoMem);
    }
}
