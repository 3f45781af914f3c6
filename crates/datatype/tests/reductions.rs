//! Every operator on every type against a scalar loop: at the extremes, unaligned, and in place.

use dunlin_datatype::{Element, Kernel, Operator};
use fastrand::Rng;
use rustc_apfloat::{Float, ieee};

type Scalar<'a> = &'a dyn Fn(&[u8], &[u8]) -> Vec<u8>;

/// Checks counts from 1 to 130, on operands drawn from `values`.
fn check(operator: Operator, element: Element, values: &[Vec<u8>], scalar: Scalar) {
    let kernel = Kernel::new(operator, element).unwrap();
    let results: Vec<Vec<Vec<u8>>> =
        values.iter().map(|a| values.iter().map(|b| scalar(a, b)).collect()).collect();
    let mut rng = Rng::with_seed(element as u64);
    for count in 1..=130 {
        let [mut a, mut b, mut expected] = [1, 2, 0].map(|shift| vec![0xee; shift]);
        for _ in 0..count {
            let (i, j) = (rng.usize(..values.len()), rng.usize(..values.len()));
            a.extend_from_slice(&values[i]);
            b.extend_from_slice(&values[j]);
            expected.extend_from_slice(&results[i][j]);
        }
        let len = count * element.size();
        let mut apart = vec![0xee; len + 3];
        expected.extend([0xee; 32]);
        let addresses = [(&mut a, 1), (&mut b, 2), (&mut apart, 3)].map(|(bytes, shift)| {
            bytes.extend([0xee; 32]);
            bytes[shift..].as_mut_ptr()
        });
        let out = addresses[count % 3];
        // SAFETY: each vector holds `len + 32` bytes from its address on.
        let got = unsafe {
            kernel.apply(out, addresses[0], addresses[1], len);
            std::slice::from_raw_parts(out, len + 32)
        };
        assert!(got == expected, "{operator:?} on {count} of {element:?}");
    }
}

macro_rules! integers {
    ($($element:ident $type:ty),+) => {$({
        let values = [0, 0, 1, 2, 3, 100, <$type>::MAX, <$type>::MAX / 2 + 1, <$type>::MIN, !0, !6];
        let scalars: [(Operator, fn($type, $type) -> $type); 12] = [
            (Operator::Sum, <$type>::wrapping_add),
            (Operator::Product, <$type>::wrapping_mul),
            (Operator::Min, Ord::min),
            (Operator::Max, Ord::max),
            (Operator::BitAnd, |a, b| a & b),
            (Operator::BitOr, |a, b| a | b),
            (Operator::BitXor, |a, b| a ^ b),
            (Operator::LogicalAnd, |a, b| (a != 0 && b != 0).into()),
            (Operator::LogicalOr, |a, b| (a != 0 || b != 0).into()),
            (Operator::LogicalXor, |a, b| ((a != 0) != (b != 0)).into()),
            (Operator::Replace, |_, b| b),
            (Operator::NoOp, |a, _| a),
        ];
        let read = |bytes: &[u8]| <$type>::from_le_bytes(bytes.try_into().unwrap());
        for (operator, scalar) in scalars {
            let values = values.map(|value| value.to_le_bytes().to_vec());
            check(operator, Element::$element, &values, &|a, b| scalar(read(a), read(b)).to_le_bytes().to_vec());
        }
    })+};
}

#[test]
fn integers_wrap_and_unsigned_is_unsigned() {
    integers!(I8 i8, I16 i16, I32 i32, I64 i64, I128 i128, U8 u8, U16 u16, U32 u32, U64 u64);
}

fn bytes<F: Float>(value: F) -> Vec<u8> {
    value.to_bits().to_le_bytes()[..F::BITS.next_power_of_two() / 8].to_vec()
}

fn float<F: Float>(bytes: &[u8]) -> F {
    F::from_bits(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u128::from(byte)))
}

/// The reference is arithmetic in software. No result is a NaN, whose bits would differ between processors.
fn floats<F: Float>(real: Element, complex: impl Into<Option<Element>>) {
    let plain = ["0", "1", "-1", "0.1", "3.14159", "-7e-3", "19.5"].map(|text| text.parse::<F>().unwrap());
    let extreme = [F::largest(), -F::largest(), F::SMALLEST, F::smallest_normalized(), -F::ZERO];
    let values: Vec<_> = plain.into_iter().chain(extreme).map(bytes).collect();
    let scalars = [
        (Operator::Sum, (|a, b| (a + b).value) as fn(F, F) -> F),
        (Operator::Product, |a, b| (a * b).value),
        (Operator::Min, |a, b| if a < b { a } else { b }),
        (Operator::Max, |a, b| if a > b { a } else { b }),
    ];
    for (operator, scalar) in scalars {
        check(operator, real, &values, &|a, b| bytes(scalar(float(a), float(b))));
    }
    let Some(complex) = complex.into() else { return };
    let join = |re: F, im: F| [bytes(re), bytes(im)].concat();
    let split = |both: &[u8]| (float::<F>(&both[..real.size()]), float::<F>(&both[real.size()..]));
    let values: Vec<_> = plain.windows(2).map(|pair| join(pair[0], pair[1])).collect();
    check(Operator::Sum, complex, &values, &|x, y| {
        let ((a, b), (c, d)) = (split(x), split(y));
        join((a + c).value, (b + d).value)
    });
    check(Operator::Product, complex, &values, &|x, y| {
        let ((a, b), (c, d)) = (split(x), split(y));
        join(((a * c).value - (b * d).value).value, ((a * d).value + (b * c).value).value)
    });
    assert!(Kernel::new(Operator::BitAnd, real).is_none() && Kernel::new(Operator::Max, complex).is_none());
}

#[cfg(target_arch = "x86_64")]
type LongDouble = ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type LongDouble = ieee::Quad;

#[test]
fn floats_of_every_width_round_correctly() {
    floats::<ieee::Half>(Element::F16, Element::ComplexF16);
    floats::<ieee::BFloat>(Element::BF16, None);
    floats::<ieee::Single>(Element::F32, Element::ComplexF32);
    floats::<ieee::Double>(Element::F64, Element::ComplexF64);
    floats::<LongDouble>(Element::LongDouble, Element::ComplexLongDouble);
    floats::<ieee::Quad>(Element::F128, Element::ComplexF128);
}

#[test]
fn every_finite_short_float_is_multiplied_correctly_alone_and_in_a_vector() {
    fn products<F: Float>(element: Element, infinity: u16) {
        let (product, mut rng) = (Kernel::new(Operator::Product, element).unwrap(), Rng::with_seed(1));
        let a: Vec<_> =
            (0..=u16::MAX).filter(|bits| bits & infinity != infinity).map(u16::to_le_bytes).collect();
        let b: Vec<_> = a.iter().map(|_| rng.u16(..infinity).to_le_bytes()).collect();
        let expected: Vec<_> =
            a.iter().zip(&b).flat_map(|(a, b)| bytes((float::<F>(a) * float(b)).value)).collect();
        for step in [2, expected.len()] {
            let mut out = a.concat();
            for (out, b) in out.chunks_mut(step).zip(b.as_flattened().chunks(step)) {
                let out = out.as_mut_ptr();
                // SAFETY: both chunks have `step` bytes.
                unsafe { product.apply(out, out, b.as_ptr(), step) };
            }
            assert!(out == expected, "{element:?}, {step} bytes at a time");
        }
    }
    products::<ieee::Half>(Element::F16, 0x7c00);
    products::<ieee::BFloat>(Element::BF16, 0x7f80);
}

#[test]
fn a_tie_between_pairs_goes_to_the_lower_index() {
    fn real<F: Float>(number: i32) -> Vec<u8> {
        bytes(F::from_i128(number.into()).value)
    }
    type Encode = fn(i32) -> Vec<u8>;
    let int: Encode = |number| number.to_le_bytes().to_vec();
    let pairs: [(Element, Encode, Encode); 8] = [
        (Element::PairI16I32, |number| (number as i16).to_le_bytes().to_vec(), int),
        (Element::PairI32I32, int, int),
        (Element::PairI64I32, |number| i64::from(number).to_le_bytes().to_vec(), int),
        (Element::PairF32I32, real::<ieee::Single>, int),
        (Element::PairF64I32, real::<ieee::Double>, int),
        (Element::PairLongDoubleI32, real::<LongDouble>, int),
        (Element::PairF32F32, real::<ieee::Single>, real::<ieee::Single>),
        (Element::PairF64F64, real::<ieee::Double>, real::<ieee::Double>),
    ];
    let numbers = [(-5, 3), (-5, -1), (0, 0), (7, 2), (7, 9), (32767, 1)];
    for (element, value, index) in pairs {
        let values = numbers.map(|(v, i)| [value(v), index(i)].concat());
        for (operator, sign) in [(Operator::MinLoc, 1), (Operator::MaxLoc, -1)] {
            let key = |pair: &[u8]| {
                values.iter().position(|known| known == pair).map(|at| (sign * numbers[at].0, numbers[at].1))
            };
            check(operator, element, &values, &|a, b| if key(a) < key(b) { a.to_vec() } else { b.to_vec() });
        }
    }
}
