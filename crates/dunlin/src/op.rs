//! How reductions combine values: a predefined operator, or any closure.

use std::marker::PhantomData;
use std::sync::Arc;

use dunlin_datatype::{Element, Kernel, Operator, Reduction, UserFunction};

use crate::data::{Data, packed_size, zeroed};

/// An associative way to combine two `T`s.
///
/// A closure `Fn(T, T) -> T` is one; its first argument comes from the lower ranks. If it panics, the job ends.
///
/// ```
/// let world = dunlin::launch(3)?;
/// assert_eq!(world.all_reduce(world.rank(), dunlin::op::Sum)?, 3);
///
/// let mine = (world.rank() as f64 * 0.5, world.rank());
/// let (_, owner) = world.all_reduce(mine, |a: (f64, usize), b: (f64, usize)| if b.0 > a.0 { b } else { a })?;
/// assert_eq!(owner, 2);
/// # Ok::<(), dunlin::Error>(())
/// ```
///
/// An operator applies only where it has a meaning:
///
/// ```compile_fail,E0277
/// dunlin::world()?.all_reduce(1.5, dunlin::op::BitXor)?;
/// # Ok::<(), dunlin::Error>(())
/// ```
pub trait Op<T>: sealed::Op<T> {}

impl<T, O: sealed::Op<T>> Op<T> for O {}

/// An operator of this module, which applies atomically to remote memory.
///
/// [`Replace`] and [`NoOp`] have a meaning only there:
///
/// ```compile_fail,E0277
/// dunlin::world()?.all_reduce(1, dunlin::op::Replace)?;
/// # Ok::<(), dunlin::Error>(())
/// ```
pub trait Predefined<T>: sealed::Predefined<T> {}

impl<T, O: sealed::Predefined<T>> Predefined<T> for O {}

/// A closure whose arguments may be swapped, which lets a reduction choose among more algorithms.
#[derive(Clone, Copy, Debug)]
pub struct Commutative<F>(pub F);

/// A type that the predefined operators compute with.
pub trait Number: Data + sealed::Number {}

/// A [`Number`] that the bitwise operators compute with.
pub trait Integer: Number {}

pub(crate) mod sealed {
    pub trait Op<T> {
        fn reduction(self) -> super::Reduction;
    }

    pub trait Predefined<T> {
        const OPERATOR: super::Operator;

        fn kernel() -> super::Kernel;
    }

    pub trait Number {
        /// The unsigned integer of its size.
        type Word: dunlin_shmem::Word + super::Number;

        const ELEMENT: super::Element;
    }
}

macro_rules! numbers {
    ($($number:ty: $element:ident $word:ident $($integer:ident)?,)+) => {$(
        impl sealed::Number for $number {
            type Word = $word;

            const ELEMENT: Element = Element::$element;
        }
        impl Number for $number {}
        $(impl $integer for $number {})?
    )+};
}

const _: () = assert!(usize::BITS == 64);

numbers! {
    i8: I8 u8 Integer, i16: I16 u16 Integer, i32: I32 u32 Integer, i64: I64 u64 Integer, isize: I64 u64 Integer,
    u8: U8 u8 Integer, u16: U16 u16 Integer, u32: U32 u32 Integer, u64: U64 u64 Integer, usize: U64 u64 Integer,
    f32: F32 u32, f64: F64 u64,
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident: $bound:ident $($reduces:ident)?,)+) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        pub struct $name;

        impl<T: $bound> sealed::Predefined<T> for $name {
            const OPERATOR: Operator = Operator::$name;

            #[inline]
            fn kernel() -> Kernel {
                Kernel::new(Operator::$name, T::ELEMENT).expect("the bound gives the operator a meaning")
            }
        }

        $(impl<T: $bound> sealed::$reduces<T> for $name {
            #[inline]
            fn reduction(self) -> Reduction {
                Reduction::Kernel(<Self as sealed::Predefined<T>>::kernel())
            }
        })?
    )+};
}

operators! {
    /// `a + b`; integers wrap.
    Sum: Number Op,
    /// `a * b`; integers wrap.
    Product: Number Op,
    /// The lesser.
    Min: Number Op,
    /// The greater.
    Max: Number Op,
    /// `a & b`.
    BitAnd: Integer Op,
    /// `a | b`.
    BitOr: Integer Op,
    /// `a ^ b`.
    BitXor: Integer Op,
    /// `b`: an atomic store or swap.
    Replace: Number,
    /// `a`: an atomic load.
    NoOp: Number,
}

impl<T: Data, F: Fn(T, T) -> T + Send + Sync + 'static> sealed::Op<T> for F {
    fn reduction(self) -> Reduction {
        Closure::reduction(self, false)
    }
}

impl<T: Data, F: Fn(T, T) -> T + Send + Sync + 'static> sealed::Op<T> for Commutative<F> {
    fn reduction(self) -> Reduction {
        Closure::reduction(self.0, true)
    }
}

struct Closure<T, F>(F, PhantomData<T>);

impl<T: Data, F: Fn(T, T) -> T + Send + Sync + 'static> Closure<T, F> {
    fn reduction(function: F, commutes: bool) -> Reduction {
        Reduction::User {
            function: Arc::new(Self(function, PhantomData)),
            unit: packed_size::<T>(),
            commutes,
        }
    }
}

impl<T: Data, F: Fn(T, T) -> T + Send + Sync> UserFunction for Closure<T, F> {
    unsafe fn apply(&self, out: *mut u8, a: *const u8, b: *const u8, len: usize) {
        // Unwinding would free the buffers of transfers that the collective has in flight.
        // SAFETY: `combine` has the same contract.
        dunlin_runtime::abort_on_panic(|| unsafe { self.combine(out, a, b, len) });
    }
}

impl<T: Data, F: Fn(T, T) -> T> Closure<T, F> {
    /// # Safety
    /// As for [`UserFunction::apply`].
    #[inline]
    unsafe fn combine(&self, out: *mut u8, a: *const u8, b: *const u8, len: usize) {
        let unit = packed_size::<T>();
        let mut operands = [zeroed::<T>(); 3];
        let first = operands.as_mut_ptr();
        // SAFETY: the operands outlive the buffer, and are otherwise reached only through the same pointer.
        let packed = unsafe { crate::data::buffer(first, 3) };
        for at in (0..len / unit).map(|index| index * unit) {
            // SAFETY: the caller lends `len` bytes of each, and any bytes make a `T`.
            unsafe {
                if T::SHAPE.dense {
                    let value = self.0(
                        a.add(at).cast::<T>().read_unaligned(),
                        b.add(at).cast::<T>().read_unaligned(),
                    );
                    out.add(at).cast::<T>().write_unaligned(value);
                } else {
                    packed.unpack_from(0, a.add(at), unit);
                    packed.unpack_from(unit, b.add(at), unit);
                    first.add(2).write(self.0(first.read(), first.add(1).read()));
                    packed.pack_to(2 * unit, out.add(at), unit);
                }
            }
        }
    }
}
