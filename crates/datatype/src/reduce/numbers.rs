//! Arithmetic on every element type, including those that Rust lacks.

use rustc_apfloat::{Float, ieee};

/// A real number. Integers wrap, and nothing is below or above a NaN.
pub(super) trait Number: Copy {
    fn plus(self, other: Self) -> Self;
    fn minus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn below(self, other: Self) -> bool;
}

macro_rules! numbers {
    ($($type:ty),+: |$a:ident, $b:ident| $plus:expr, $minus:expr, $times:expr, $below:expr) => {$(
        impl Number for $type {
            numbers!(@ plus $a $b Self, $plus);
            numbers!(@ minus $a $b Self, $minus);
            numbers!(@ times $a $b Self, $times);
            numbers!(@ below $a $b bool, $below);
        }
    )+};
    (@ $name:ident $a:ident $b:ident $result:ty, $body:expr) => {
        #[inline(always)]
        fn $name(self, $b: Self) -> $result {
            let $a = self;
            $body
        }
    };
}

numbers!(i8, i16, i32, i64, i128, u8, u16, u32, u64:
    |a, b| a.wrapping_add(b), a.wrapping_sub(b), a.wrapping_mul(b), a < b);
numbers!(f32, f64: |a, b| a + b, a - b, a * b, a < b);
numbers!(Half, Bfloat: |a, b|
    Self::round(a.wide() + b.wide()), Self::round(a.wide() - b.wide()), Self::round(a.wide() * b.wide()),
    a.wide() < b.wide());
numbers!(Quad: |a, b|
    Quad((a.soft() + b.soft()).value.to_bits()), Quad((a.soft() - b.soft()).value.to_bits()),
    Quad((a.soft() * b.soft()).value.to_bits()), a.soft() < b.soft());

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Complex<T> {
    pub re: T,
    pub im: T,
}

/// A value and its index, as they are packed.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub(super) struct Pair<V: Copy, I: Copy> {
    pub value: V,
    pub index: I,
}

impl<V: Number, I: Number> Pair<V, I> {
    /// Whichever wins; in a tie, the one with the lower index.
    #[inline(always)]
    pub fn or(self, other: Self, wins: bool, loses: bool) -> Self {
        if wins || !loses && self.index.below(other.index) { self } else { other }
    }
}

/// IEEE binary16. Single precision has over twice its digits, so computing there and rounding again is exact.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Half(u16);

impl Half {
    /// The difference between the two exponent biases, in the position of a single's exponent.
    const REBIAS: u32 = (127 - 15) << 23;

    #[inline(always)]
    fn wide(self) -> f32 {
        let (sign, magnitude) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff));
        let bits = match magnitude {
            0..0x400 => (magnitude as f32 / (1 << 24) as f32).to_bits(),
            0x400..0x7c00 => (magnitude << 13) + Self::REBIAS,
            _ => magnitude << 13 | 0x7f80_0000,
        };
        f32::from_bits(sign | bits)
    }

    #[inline(always)]
    fn round(value: f32) -> Self {
        let magnitude = value.abs().to_bits();
        let bits = match magnitude {
            // The last digit of 0.5 is worth the least subnormal half, so the addition does the rounding.
            0..0x3880_0000 => (value.abs() + 0.5).to_bits() - 0.5f32.to_bits(),
            0x3880_0000..0x4780_0000 => (magnitude - Self::REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13,
            0x4780_0000..=0x7f80_0000 => 0x7c00,
            // A NaN keeps its upper bits, as it does in the processor's conversion.
            _ => 0x7e00 | magnitude >> 13 & 0x1ff,
        };
        Self((value.to_bits() >> 16 & 0x8000 | bits) as u16)
    }
}

/// bfloat16. As for [`Half`], computing in single precision and rounding again is exact.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Bfloat(u16);

impl Bfloat {
    #[inline(always)]
    fn wide(self) -> f32 {
        f32::from_bits(u32::from(self.0) << 16)
    }

    /// To the nearest, and to even in a tie. A NaN that comes of two of these has no low bits to round.
    #[inline(always)]
    fn round(value: f32) -> Self {
        let bits = value.to_bits();
        Self((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16)
    }
}

/// IEEE binary128, in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(u128);

impl Quad {
    fn soft(self) -> ieee::Quad {
        ieee::Quad::from_bits(self.0)
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(super) type LongDouble = Quad;
#[cfg(target_arch = "x86_64")]
pub(super) use x87::LongDouble;

#[cfg(target_arch = "x86_64")]
mod x87 {
    use super::Number;

    /// Ten bytes of extended precision and six of padding.
    #[derive(Clone, Copy)]
    #[repr(transparent)]
    pub struct LongDouble(u128);

    /// Pushes `b` and then `a` on the x87 stack, and runs instructions that empty it and store to `{out}`.
    macro_rules! x87 {
        ($a:ident, $b:ident, $($line:literal),+) => {{
            let mut out = 0u128;
            // SAFETY: the code touches only the three locals, and leaves the x87 stack empty as it found it.
            unsafe {
                std::arch::asm!(
                    "fld tbyte ptr [{b}]", "fld tbyte ptr [{a}]", $($line,)+
                    a = in(reg) &$a, b = in(reg) &$b, out = in(reg) &mut out,
                    out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                    out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                    options(nostack),
                );
            }
            out
        }};
    }

    numbers!(LongDouble: |a, b|
        LongDouble(x87!(a, b, "faddp", "fstp tbyte ptr [{out}]")),
        LongDouble(x87!(a, b, "fxch", "fchs", "faddp", "fstp tbyte ptr [{out}]")),
        LongDouble(x87!(a, b, "fmulp", "fstp tbyte ptr [{out}]")),
        x87!(b, a, "fucomip st, st(1)", "seta byte ptr [{out}]", "fstp st(0)") != 0);
}
