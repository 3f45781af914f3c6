//! One loop, instantiated for each operator and type.

use super::Operator;
use super::numbers::{Bfloat, Complex, Half, LongDouble, Number, Pair, Quad};
use crate::Element;

/// `(out, a, b, bytes)`, on the terms of [`super::Kernel::apply`].
pub(super) type Function = unsafe fn(*mut u8, *const u8, *const u8, usize);

/// Where the bits of the result do not depend on it, types share a kernel: signed with unsigned integers, a
/// complex sum with a real one, and all bitwise operators with those on bytes.
pub(super) fn find(operator: Operator, element: Element) -> Option<Function> {
    use Element::*;
    macro_rules! table {
        ($op:ty: $($element:pat => $pick:ident $number:ty),+) => {
            match element {
                $($element => Some($pick::<$op, $number>()),)+
                _ => None,
            }
        };
    }
    macro_rules! ordered {
        ($op:ty) => {
            table!($op: I8 => vector i8, I16 => vector i16, I32 => vector i32, I64 => vector i64,
                U8 => vector u8, U16 => vector u16, U32 => vector u32, U64 => vector u64, I128 => scalar i128,
                F16 => vector Half, BF16 => vector Bfloat, F32 => vector f32, F64 => vector f64,
                Element::LongDouble => scalar self::LongDouble, F128 => scalar Quad)
        };
    }
    macro_rules! logical {
        ($op:ty) => {
            table!($op: I8 | U8 => vector u8, I16 | U16 => vector u16, I32 | U32 => vector u32,
                I64 | U64 => vector u64, I128 => scalar i128)
        };
    }
    macro_rules! located {
        ($op:ty) => {
            table!($op: PairI16I32 => scalar Pair<i16, i32>, PairI32I32 => scalar Pair<i32, i32>,
                PairI64I32 => scalar Pair<i64, i32>, PairF32I32 => scalar Pair<f32, i32>,
                PairF64I32 => scalar Pair<f64, i32>, PairLongDoubleI32 => scalar Pair<self::LongDouble, i32>,
                PairF32F32 => scalar Pair<f32, f32>, PairF64F64 => scalar Pair<f64, f64>)
        };
    }
    match operator {
        Operator::Sum => table!(Sum:
            I8 | U8 => vector u8, I16 | U16 => vector u16, I32 | U32 => vector u32, I64 | U64 => vector u64,
            I128 => scalar i128, F16 | ComplexF16 => halves Half, BF16 => vector Bfloat,
            F32 | ComplexF32 => vector f32, F64 | ComplexF64 => vector f64,
            Element::LongDouble | ComplexLongDouble => scalar self::LongDouble, F128 | ComplexF128 => scalar Quad),
        Operator::Product => table!(Product:
            I8 | U8 => vector u8, I16 | U16 => vector u16, I32 | U32 => vector u32, I64 | U64 => scalar u64,
            I128 => scalar i128, F16 => halves Half, BF16 => vector Bfloat, F32 => vector f32, F64 => vector f64,
            Element::LongDouble => scalar self::LongDouble, F128 => scalar Quad,
            ComplexF16 => scalar Complex<Half>, ComplexF32 => vector Complex<f32>, ComplexF64 => vector Complex<f64>,
            ComplexLongDouble => scalar Complex<self::LongDouble>, ComplexF128 => scalar Complex<Quad>),
        Operator::Min => ordered!(Min),
        Operator::Max => ordered!(Max),
        Operator::BitAnd => element.is_integer().then(vector::<BitAnd, u8>),
        Operator::BitOr => element.is_integer().then(vector::<BitOr, u8>),
        Operator::BitXor => element.is_integer().then(vector::<BitXor, u8>),
        Operator::LogicalAnd => logical!(And),
        Operator::LogicalOr => logical!(Or),
        Operator::LogicalXor => logical!(Xor),
        Operator::MinLoc => located!(Min),
        Operator::MaxLoc => located!(Max),
        // SAFETY: the terms of `Function`.
        Operator::Replace => Some(|out, _, b, len| unsafe { keep(out, b, len) }),
        // SAFETY: the terms of `Function`.
        Operator::NoOp => Some(|out, a, _, len| unsafe { keep(out, a, len) }),
    }
}

trait Combine<T> {
    fn combine(a: T, b: T) -> T;
}

macro_rules! operators {
    ($($name:ident [$($generics:tt)*] ($a:ident, $b:ident: $type:ty) $body:block)+) => {$(
        impl<$($generics)*> Combine<$type> for $name {
            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type $body
        }
    )+};
}

struct Sum;
struct Product;
struct Min;
struct Max;
struct BitAnd;
struct BitOr;
struct BitXor;
struct And;
struct Or;
struct Xor;

operators! {
    Sum [T: Number] (a, b: T) { a.plus(b) }
    Product [T: Number] (a, b: T) { a.times(b) }
    Product [T: Number] (a, b: Complex<T>) {
        Complex { re: a.re.times(b.re).minus(a.im.times(b.im)), im: a.re.times(b.im).plus(a.im.times(b.re)) }
    }
    Min [T: Number] (a, b: T) { if a.below(b) { a } else { b } }
    Max [T: Number] (a, b: T) { if b.below(a) { a } else { b } }
    Min [V: Number, I: Number] (a, b: Pair<V, I>) { a.or(b, a.value.below(b.value), b.value.below(a.value)) }
    Max [V: Number, I: Number] (a, b: Pair<V, I>) { a.or(b, b.value.below(a.value), a.value.below(b.value)) }
    BitAnd [] (a, b: u8) { a & b }
    BitOr [] (a, b: u8) { a | b }
    BitXor [] (a, b: u8) { a ^ b }
    And [T: From<bool> + PartialEq] (a, b: T) { T::from((a != false.into()) & (b != false.into())) }
    Or [T: From<bool> + PartialEq] (a, b: T) { T::from((a != false.into()) | (b != false.into())) }
    Xor [T: From<bool> + PartialEq] (a, b: T) { T::from((a != false.into()) ^ (b != false.into())) }
}

fn scalar<O: Combine<T>, T: Copy>() -> Function {
    each::<O, T>
}

fn vector<O: Combine<T>, T: Copy>() -> Function {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        return blocks_avx2::<O, T>;
    }
    blocks::<O, T>
}

/// Like [`vector`] for `T` = [`Half`], with the processor's own conversions if it has them.
fn halves<O: Combine<T> + Combine<Half> + Combine<f32>, T: Copy>() -> Function {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("f16c") {
        return halves_f16c::<O>;
    }
    vector::<O, T>()
}

/// # Safety
/// The terms of [`Function`], on a CPU with F16C.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "f16c")]
unsafe fn halves_f16c<O: Combine<Half> + Combine<f32>>(out: *mut u8, a: *const u8, b: *const u8, len: usize) {
    use std::arch::x86_64::*;
    let whole = len - len % size_of::<__m128i>();
    // SAFETY: each block and the ragged end lie within `len` bytes, and a vector is eight floats.
    unsafe {
        let load = |from: *const u8| -> [f32; 8] {
            std::mem::transmute(_mm256_cvtph_ps(_mm_loadu_si128(from.cast())))
        };
        for at in (0..whole).step_by(size_of::<__m128i>()) {
            let (left, right) = (load(a.add(at)), load(b.add(at)));
            let result: [f32; 8] = std::array::from_fn(|lane| O::combine(left[lane], right[lane]));
            let rounded = _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(result.as_ptr()));
            _mm_storeu_si128(out.add(at).cast(), rounded);
        }
        each::<O, Half>(out.add(whole), a.add(whole), b.add(whole), len - whole);
    }
}

/// # Safety
/// The terms of [`Function`].
#[inline(always)]
unsafe fn each<O: Combine<T>, T: Copy>(out: *mut u8, a: *const u8, b: *const u8, len: usize) {
    let (out, a, b) = (out.cast::<T>(), a.cast::<T>(), b.cast::<T>());
    let mut index = 0;
    while index < len / size_of::<T>() {
        // SAFETY: the element lies within `len` bytes, and every bit pattern is a `T`.
        unsafe {
            out.add(index)
                .write_unaligned(O::combine(a.add(index).read_unaligned(), b.add(index).read_unaligned()))
        };
        index += 1;
    }
}

/// # Safety
/// The terms of [`Function`].
#[inline(always)]
unsafe fn blocks<O: Combine<T>, T: Copy>(out: *mut u8, a: *const u8, b: *const u8, len: usize) {
    // SAFETY: the caller's promise; the ragged end lies within `len`.
    unsafe {
        let done = match const { size_of::<T>() } {
            1 => lanes::<O, T, 32>(out, a, b, len),
            2 | 4 => lanes::<O, T, 16>(out, a, b, len),
            _ => lanes::<O, T, 8>(out, a, b, len),
        };
        each::<O, T>(out.add(done), a.add(done), b.add(done), len - done);
    }
}

/// Combines whole blocks of `N` elements, and returns their bytes. The compiler would vectorise a plain loop
/// only behind a test that the pointers are apart; a block is read before it is written, and needs none.
///
/// # Safety
/// The terms of [`Function`].
#[inline(always)]
unsafe fn lanes<O: Combine<T>, T: Copy, const N: usize>(
    out: *mut u8,
    a: *const u8,
    b: *const u8,
    len: usize,
) -> usize {
    let mut at = 0;
    while len - at >= size_of::<[T; N]>() {
        // SAFETY: the block lies within `len` bytes, and every bit pattern is a `T`.
        unsafe {
            let (mut left, right) =
                (a.add(at).cast::<[T; N]>().read_unaligned(), b.add(at).cast::<[T; N]>().read_unaligned());
            let mut lane = 0;
            while lane < N {
                left[lane] = O::combine(left[lane], right[lane]);
                lane += 1;
            }
            out.add(at).cast::<[T; N]>().write_unaligned(left);
        }
        at += size_of::<[T; N]>();
    }
    at
}

/// # Safety
/// The terms of [`Function`], on a CPU with AVX2.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn blocks_avx2<O: Combine<T>, T: Copy>(out: *mut u8, a: *const u8, b: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { blocks::<O, T>(out, a, b, len) }
}

/// # Safety
/// The terms of [`Function`], with `from` as an operand.
unsafe fn keep(out: *mut u8, from: *const u8, len: usize) {
    if from != out {
        // SAFETY: an operand that is not `out` does not overlap it.
        unsafe { dunlin_sys::copy(out, from, len) }
    }
}
