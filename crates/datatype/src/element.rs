//! The machine types that reductions compute with.

/// A machine type. Pairs are a value and then an index, packed without padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Element {
    I8,
    I16,
    I32,
    I64,
    I128,
    U8,
    U16,
    U32,
    U64,
    F16,
    /// bfloat16: the upper half of an `F32`.
    BF16,
    F32,
    F64,
    /// C's `long double` in 16 bytes: x87 extended precision on x86-64, elsewhere the same as `F128`.
    LongDouble,
    F128,
    ComplexF16,
    ComplexF32,
    ComplexF64,
    ComplexLongDouble,
    ComplexF128,
    PairI16I32,
    PairI32I32,
    PairI64I32,
    PairF32I32,
    PairF64I32,
    PairLongDoubleI32,
    PairF32F32,
    PairF64F64,
}

impl Element {
    /// Every type, in the order of the discriminants.
    #[rustfmt::skip]
    pub const ALL: [Self; 28] = {
        use Element::*;
        [
            I8, I16, I32, I64, I128, U8, U16, U32, U64, F16, BF16, F32, F64, LongDouble, F128, ComplexF16,
            ComplexF32, ComplexF64, ComplexLongDouble, ComplexF128, PairI16I32, PairI32I32, PairI64I32, PairF32I32,
            PairF64I32, PairLongDoubleI32, PairF32F32, PairF64F64,
        ]
    };

    /// The packed size in bytes.
    #[inline]
    pub const fn size(self) -> usize {
        use Element::*;
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 | ComplexF16 => 4,
            PairI16I32 => 6,
            I64 | U64 | F64 | ComplexF32 | PairI32I32 | PairF32I32 | PairF32F32 => 8,
            PairI64I32 | PairF64I32 => 12,
            I128 | LongDouble | F128 | ComplexF64 | PairF64F64 => 16,
            PairLongDoubleI32 => 20,
            ComplexLongDouble | ComplexF128 => 32,
        }
    }

    /// The type of a complex number's parts; any other type is its own part.
    pub const fn part(self) -> Self {
        match self {
            Self::ComplexF16 => Self::F16,
            Self::ComplexF32 => Self::F32,
            Self::ComplexF64 => Self::F64,
            Self::ComplexLongDouble => Self::LongDouble,
            Self::ComplexF128 => Self::F128,
            _ => self,
        }
    }

    /// Whether this is a signed or unsigned integer.
    #[inline]
    pub const fn is_integer(self) -> bool {
        self as u8 <= Self::U64 as u8
    }
}
