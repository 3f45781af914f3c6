//! The external32 representation of numbers: big-endian, with IEEE binary128 for `long double`.

use rustc_apfloat::ieee::{Quad, X87DoubleExtended};
use rustc_apfloat::{Float, FloatConvert};

use crate::Element;

const _: () = assert!(cfg!(target_endian = "little"), "conversion reverses the bytes of each number");

impl Element {
    /// Converts packed numbers, not pairs. If `external` is the shorter, integers lose their upper bytes.
    pub fn encode(self, native: &[u8], external: &mut [u8]) {
        let size = self.part().size();
        if self.is_x87() {
            return convert::<X87DoubleExtended, Quad>(
                native,
                external,
                |bits| bits & ((1 << 80) - 1),
                u128::swap_bytes,
            );
        }
        if external.len() == native.len() {
            return reverse(size, native, external);
        }
        let narrow = external.len() * size / native.len();
        for (from, to) in native.chunks_exact(size).zip(external.chunks_exact_mut(narrow)) {
            to.copy_from_slice(&from[..narrow]);
            to.reverse();
        }
    }

    /// The reverse of [`encode`](Self::encode). Signed integers keep their sign as they widen.
    pub fn decode(self, external: &[u8], native: &mut [u8]) {
        let size = self.part().size();
        if self.is_x87() {
            return convert::<Quad, X87DoubleExtended>(external, native, u128::swap_bytes, |bits| bits);
        }
        if external.len() == native.len() {
            return reverse(size, external, native);
        }
        let narrow = external.len() * size / native.len();
        let signed = matches!(self, Self::I16 | Self::I32 | Self::I64 | Self::I128);
        for (from, to) in external.chunks_exact(narrow).zip(native.chunks_exact_mut(size)) {
            to.fill(if signed && from[0] >= 0x80 { 0xff } else { 0 });
            to[..narrow].copy_from_slice(from);
            to[..narrow].reverse();
        }
    }

    fn is_x87(self) -> bool {
        cfg!(target_arch = "x86_64") && self.part() == Self::LongDouble
    }
}

/// Reverses the bytes of each number of `size` bytes.
fn reverse(size: usize, from: &[u8], to: &mut [u8]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_byte_shuffles(size: usize, from: &[u8], to: &mut [u8]) {
            reverse_each(size, from, to);
        }
        // SAFETY: the CPU has AVX2.
        return unsafe { with_byte_shuffles(size, from, to) };
    }
    reverse_each(size, from, to);
}

#[inline(always)]
fn reverse_each(size: usize, from: &[u8], to: &mut [u8]) {
    match size {
        2 => map(from, to, |bytes| u16::from_le_bytes(bytes).to_be_bytes()),
        4 => map(from, to, |bytes| u32::from_le_bytes(bytes).to_be_bytes()),
        8 => map(from, to, |bytes| u64::from_le_bytes(bytes).to_be_bytes()),
        16 => map(from, to, |bytes| u128::from_le_bytes(bytes).to_be_bytes()),
        _ => to.copy_from_slice(from),
    }
}

/// Converts 16-byte floating-point numbers, passing their bits through `before` and `after`.
fn convert<A: FloatConvert<B>, B: Float>(
    from: &[u8],
    to: &mut [u8],
    before: fn(u128) -> u128,
    after: fn(u128) -> u128,
) {
    map(from, to, |bytes| {
        let converted: B = A::from_bits(before(u128::from_le_bytes(bytes))).convert(&mut false).value;
        after(converted.to_bits()).to_le_bytes()
    });
}

#[inline(always)]
fn map<const N: usize>(from: &[u8], to: &mut [u8], each: impl Fn([u8; N]) -> [u8; N]) {
    for (from, to) in from.as_chunks().0.iter().zip(to.as_chunks_mut().0) {
        *to = each(*from);
    }
}
