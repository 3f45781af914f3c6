//! The named datatypes (MPI 5.0, sections 3.2.2 and 6.9.4), and those of Fortran's kinds (section 19.1.9).

use std::sync::{Arc, LazyLock};

use dunlin_datatype::Element::{self, *};
use parking_lot::Mutex;

use super::{Datatype, Recipe};
use crate::Result;

/// Whether C's `char` has a sign depends on the processor.
const CHAR: Element = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };

macro_rules! predefined {
    ($($variant:ident = $id:literal, $name:literal $(, $element:ident)?;)+) => {
        /// A named datatype. The discriminant is its id, and 0 stands for `MPI_DATATYPE_NULL`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Predefined {
            $(#[doc = concat!("`", $name, "`")] $variant = $id,)+
        }

        impl Predefined {
            /// In the order of their ids.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name of the C constant.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The machine type, if an operator can compute with it.
            #[inline]
            pub const fn element(self) -> Option<Element> {
                match self {
                    $($(Self::$variant => Some($element),)?)+
                    _ => None,
                }
            }
        }
    };
}

predefined! {
    Aint = 1, "MPI_AINT", I64;
    Count = 2, "MPI_COUNT", I64;
    Offset = 3, "MPI_OFFSET", I64;
    Packed = 4, "MPI_PACKED", U8;
    Short = 5, "MPI_SHORT", I16;
    Int = 6, "MPI_INT", I32;
    Long = 7, "MPI_LONG", I64;
    LongLong = 8, "MPI_LONG_LONG", I64;
    UnsignedShort = 9, "MPI_UNSIGNED_SHORT", U16;
    Unsigned = 10, "MPI_UNSIGNED", U32;
    UnsignedLong = 11, "MPI_UNSIGNED_LONG", U64;
    UnsignedLongLong = 12, "MPI_UNSIGNED_LONG_LONG", U64;
    Float = 13, "MPI_FLOAT", F32;
    CFloatComplex = 14, "MPI_C_FLOAT_COMPLEX", ComplexF32;
    CxxFloatComplex = 15, "MPI_CXX_FLOAT_COMPLEX", ComplexF32;
    Double = 16, "MPI_DOUBLE", F64;
    CDoubleComplex = 17, "MPI_C_DOUBLE_COMPLEX", ComplexF64;
    CxxDoubleComplex = 18, "MPI_CXX_DOUBLE_COMPLEX", ComplexF64;
    Logical = 19, "MPI_LOGICAL", I32;
    Integer = 20, "MPI_INTEGER", I32;
    Real = 21, "MPI_REAL", F32;
    Complex = 22, "MPI_COMPLEX", ComplexF32;
    DoublePrecision = 23, "MPI_DOUBLE_PRECISION", F64;
    DoubleComplex = 24, "MPI_DOUBLE_COMPLEX", ComplexF64;
    Character = 25, "MPI_CHARACTER", U8;
    LongDouble = 26, "MPI_LONG_DOUBLE", LongDouble;
    CLongDoubleComplex = 27, "MPI_C_LONG_DOUBLE_COMPLEX", ComplexLongDouble;
    CxxLongDoubleComplex = 28, "MPI_CXX_LONG_DOUBLE_COMPLEX", ComplexLongDouble;
    FloatInt = 29, "MPI_FLOAT_INT", PairF32I32;
    DoubleInt = 30, "MPI_DOUBLE_INT", PairF64I32;
    LongInt = 31, "MPI_LONG_INT", PairI64I32;
    TwoInt = 32, "MPI_2INT", PairI32I32;
    ShortInt = 33, "MPI_SHORT_INT", PairI16I32;
    LongDoubleInt = 34, "MPI_LONG_DOUBLE_INT", PairLongDoubleI32;
    TwoReal = 35, "MPI_2REAL", PairF32F32;
    TwoDoublePrecision = 36, "MPI_2DOUBLE_PRECISION", PairF64F64;
    TwoInteger = 37, "MPI_2INTEGER", PairI32I32;
    CBool = 38, "MPI_C_BOOL", U8;
    CxxBool = 39, "MPI_CXX_BOOL", U8;
    Wchar = 40, "MPI_WCHAR", U32;
    Int8 = 41, "MPI_INT8_T", I8;
    Uint8 = 42, "MPI_UINT8_T", U8;
    Char = 43, "MPI_CHAR", CHAR;
    SignedChar = 44, "MPI_SIGNED_CHAR", I8;
    UnsignedChar = 45, "MPI_UNSIGNED_CHAR", U8;
    Byte = 46, "MPI_BYTE", U8;
    Int16 = 47, "MPI_INT16_T", I16;
    Uint16 = 48, "MPI_UINT16_T", U16;
    Int32 = 49, "MPI_INT32_T", I32;
    Uint32 = 50, "MPI_UINT32_T", U32;
    Int64 = 51, "MPI_INT64_T", I64;
    Uint64 = 52, "MPI_UINT64_T", U64;
    Logical1 = 53, "MPI_LOGICAL1", I8;
    Integer1 = 54, "MPI_INTEGER1", I8;
    Logical2 = 55, "MPI_LOGICAL2", I16;
    Integer2 = 56, "MPI_INTEGER2", I16;
    Real2 = 57, "MPI_REAL2", F16;
    Logical4 = 58, "MPI_LOGICAL4", I32;
    Integer4 = 59, "MPI_INTEGER4", I32;
    Real4 = 60, "MPI_REAL4", F32;
    Complex4 = 61, "MPI_COMPLEX4", ComplexF16;
    Logical8 = 62, "MPI_LOGICAL8", I64;
    Integer8 = 63, "MPI_INTEGER8", I64;
    Real8 = 64, "MPI_REAL8", F64;
    Complex8 = 65, "MPI_COMPLEX8", ComplexF32;
    Logical16 = 66, "MPI_LOGICAL16", I128;
    Integer16 = 67, "MPI_INTEGER16", I128;
    Real16 = 68, "MPI_REAL16", F128;
    Complex16 = 69, "MPI_COMPLEX16", ComplexF64;
    Complex32 = 70, "MPI_COMPLEX32", ComplexF128;
    TwoComplex = 71, "MPI_2COMPLEX";
    TwoDoubleComplex = 72, "MPI_2DOUBLE_COMPLEX";
    Lb = 73, "MPI_LB";
    Ub = 74, "MPI_UB";
    Float16 = 75, "MPIX_C_FLOAT16", F16;
    CShortFloatComplex = 76, "MPIX_C_SHORT_FLOAT_COMPLEX", ComplexF16;
    CxxShortFloatComplex = 77, "MPIX_CXX_SHORT_FLOAT_COMPLEX", ComplexF16;
    Bfloat16 = 78, "MPIX_BFLOAT16", BF16;
    IntelBfloat16 = 79, "MPIX_C_BF16", BF16;
}

/// A family of Fortran's numeric types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

impl Predefined {
    #[inline]
    pub const fn from_id(id: u32) -> Option<Self> {
        let index = id.wrapping_sub(1) as usize;
        if index < Self::ALL.len() { Some(Self::ALL[index]) } else { None }
    }

    /// The size of the type with this id, if it is predefined, holds data and has no gaps. It costs one load.
    #[inline(always)]
    pub fn dense_size(id: u32) -> Option<usize> {
        static SIZES: [u8; Predefined::ALL.len() + 1] = {
            let mut sizes = [0; Predefined::ALL.len() + 1];
            let mut id = 1;
            while id < sizes.len() {
                sizes[id] = Predefined::ALL[id - 1].size_without_gaps();
                id += 1;
            }
            sizes
        };
        SIZES.get(id as usize).map(|size| usize::from(*size)).filter(|size| *size != 0)
    }

    #[inline]
    pub fn datatype(self) -> &'static Arc<Datatype> {
        static ALL: LazyLock<Vec<Arc<Datatype>>> =
            LazyLock::new(|| Predefined::ALL.iter().map(|&named| Arc::new(Datatype::named(named))).collect());
        &ALL[self as usize - 1]
    }

    /// [`size`](Self::size), or 0 for a pair with padding.
    pub const fn size_without_gaps(self) -> u8 {
        if matches!(self.members(), Some((a, b)) if a.size() != b.size()) { 0 } else { self.size() as u8 }
    }

    /// The bytes of data in one item.
    pub const fn size(self) -> usize {
        match (self.members(), self.element()) {
            (Some((value, index)), _) => value.size() + index.size(),
            (None, Some(element)) => element.size(),
            (None, None) => 0,
        }
    }

    /// The value and index types of a pair.
    pub const fn members(self) -> Option<(Self, Self)> {
        Some(match self {
            Self::FloatInt => (Self::Float, Self::Int),
            Self::DoubleInt => (Self::Double, Self::Int),
            Self::LongInt => (Self::Long, Self::Int),
            Self::TwoInt => (Self::Int, Self::Int),
            Self::ShortInt => (Self::Short, Self::Int),
            Self::LongDoubleInt => (Self::LongDouble, Self::Int),
            Self::TwoReal => (Self::Real, Self::Real),
            Self::TwoDoublePrecision => (Self::DoublePrecision, Self::DoublePrecision),
            Self::TwoInteger => (Self::Integer, Self::Integer),
            Self::TwoComplex => (Self::Complex, Self::Complex),
            Self::TwoDoubleComplex => (Self::DoubleComplex, Self::DoubleComplex),
            _ => return None,
        })
    }

    /// The pair of a value and an index, if there is one.
    pub fn pair(value: Self, index: Self) -> Option<Self> {
        let ordered = Self::ALL.iter().filter(|pair| pair.element().is_some());
        ordered.copied().find(|pair| pair.members() == Some((value, index)))
    }

    /// Fortran's type of a class with this many bytes.
    pub fn with_size(class: TypeClass, size: usize) -> Result<Self> {
        use Predefined::*;
        let family: &[Self] = match class {
            TypeClass::Integer => &[Integer1, Integer2, Integer4, Integer8, Integer16],
            TypeClass::Real => &[Real2, Real4, Real8, Real16],
            TypeClass::Complex => &[Complex4, Complex8, Complex16, Complex32],
        };
        let found = family.iter().copied().find(|named| named.size() == size);
        found.ok_or_else(|| error!(Arg, "no type of class {class:?} has {size} bytes"))
    }

    /// The size in the external32 representation (section 14.5.2).
    pub(super) fn external_size(self) -> usize {
        match (self, self.members()) {
            (_, Some((value, index))) => value.external_size() + index.external_size(),
            (Self::Long | Self::UnsignedLong, _) => 4,
            (Self::Wchar, _) => 2,
            _ => self.size(),
        }
    }

    /// The type that gfortran's `selected_int_kind` or `selected_real_kind` picks.
    fn of_kind(class: TypeClass, precision: Option<i32>, range: Option<i32>) -> Option<Self> {
        use Predefined::*;
        let extended = if cfg!(target_arch = "x86_64") { 18 } else { -1 };
        let kinds: &[(i32, i32, Self)] = match class {
            TypeClass::Integer => {
                &[(0, 2, Integer1), (0, 4, Integer2), (0, 9, Integer4), (0, 18, Integer8), (0, 38, Integer16)]
            }
            TypeClass::Real => {
                &[(6, 37, Real4), (15, 307, Real8), (extended, 4931, LongDouble), (33, 4931, Real16)]
            }
            TypeClass::Complex => &[
                (6, 37, Complex8),
                (15, 307, Complex16),
                (extended, 4931, CLongDoubleComplex),
                (33, 4931, Complex32),
            ],
        };
        precision.or(range)?;
        let suffices =
            |&&(p, r, _): &&(i32, i32, Self)| precision.unwrap_or(0) <= p && range.unwrap_or(0) <= r;
        kinds.iter().find(suffices).map(|&(.., named)| named)
    }
}

impl Datatype {
    /// The type of Fortran's numbers with at least this decimal precision and exponent range. It counts as
    /// predefined, so equal arguments give the same object.
    pub fn fortran_kind(class: TypeClass, precision: Option<i32>, range: Option<i32>) -> Result<Arc<Self>> {
        type Key = (TypeClass, Option<i32>, Option<i32>);
        static MADE: Mutex<Vec<(Key, Arc<Datatype>)>> = Mutex::new(Vec::new());
        let mut made = MADE.lock();
        if let Some((_, known)) = made.iter().find(|(key, _)| *key == (class, precision, range)) {
            return Ok(known.clone());
        }
        let Some(named) = Predefined::of_kind(class, precision, range) else {
            let show = |limit: Option<i32>| limit.map_or("undefined".to_owned(), |limit| limit.to_string());
            return Err(error!(
                Arg,
                "no {class:?} kind has precision {} and range {}",
                show(precision),
                show(range)
            ));
        };
        let new =
            Arc::new(Self::build(Recipe::Kind { class, precision, range, old: named.datatype().clone() })?);
        new.commit();
        made.push(((class, precision, range), new.clone()));
        Ok(new)
    }
}
