//! The packets between an origin and a target.
//!
//! Packets to one peer arrive in order, and the peer answers in order, so an answer needs no label and also
//! confirms every earlier request.

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::{Element, Kernel, Operator};
use dunlin_engine::{Context, Envelope, Pattern};

use crate::Place;
use crate::segment::SegmentId;

/// Segment ids are below this.
pub(crate) const SEGMENTS: u32 = 1 << 24;
/// The most data that one packet names.
pub(crate) const MAX_LEN: usize = (1 << 24) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Carries the data.
    Put,
    /// Answered with the data.
    Get,
    /// Carries the operands.
    Combine,
    /// Carries the operands, unless the operator ignores them. Answered with the earlier values.
    Fetch,
    /// Carries the new value and the expected one. Answered with the earlier value.
    CompareSwap,
    /// Carries a [`Bulk`], whose message the target receives. Answered once it has.
    BulkPut,
    /// Carries a [`Bulk`], whose message the target sends. Answered at once.
    BulkGet,
    /// Gives back the lock, in the mode `at`.
    Unlock,
    /// Answered with a piece of the descriptor that has the key `at`, from byte `len` on.
    Describe,
    /// Only asks for an answer.
    Ping,
    Answer,
    /// Carries a part of the text that says why a request was refused. Any answer follows, without data.
    Refusal,
    /// Asks for the lock, in the mode `at`. It has no number, so that requests and answers pass while it waits.
    Lock,
    /// Has the owner try again for those who wait for the lock.
    RetryLocks,
    /// `at` is a [`Reply`](crate::lock::Reply) to a `Lock`.
    LockReply,
}

/// What a packet's two words say.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub kind: Kind,
    /// The [kernel](Self::kernel), if the kind has one. For `CompareSwap`, `element` is 1 for an integer.
    pub operator: u8,
    pub element: u8,
    pub segment: SegmentId,
    /// The packed size in bytes of the data at the target.
    pub len: usize,
    /// Whether the payload starts with `at` [`Series`]. If not, `at` is the offset of the data.
    pub scattered: bool,
    /// Whether the target answers. Most kinds always have it do so.
    pub is_answered: bool,
    pub at: u64,
}

/// Runs of equal length at equal distances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Series {
    pub offset: u64,
    pub len: u32,
    pub count: u32,
    pub stride: i32,
}

/// Names the engine message that carries large data.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Bulk {
    pub context: u64,
    pub tag: u64,
    pub len: u64,
}

impl Kind {
    const ALL: [Self; 15] = {
        use Kind::*;
        [
            Put,
            Get,
            Combine,
            Fetch,
            CompareSwap,
            BulkPut,
            BulkGet,
            Unlock,
            Describe,
            Ping,
            Answer,
            Refusal,
            Lock,
            RetryLocks,
            LockReply,
        ]
    };

    /// Whether the request may change the target's memory.
    #[inline]
    pub(crate) const fn writes(self) -> bool {
        matches!(self, Self::Put | Self::Combine | Self::Fetch | Self::CompareSwap | Self::BulkPut)
    }

    /// Whether a request is of no use without its answer.
    #[inline]
    pub(crate) const fn needs_answer(self) -> bool {
        use Kind::*;
        matches!(self, Get | Fetch | CompareSwap | BulkPut | BulkGet | Describe | Ping)
    }
}

impl Header {
    #[inline]
    pub(crate) const fn new(kind: Kind, segment: SegmentId) -> Self {
        Self {
            kind,
            operator: 0,
            element: 0,
            segment,
            len: 0,
            scattered: false,
            is_answered: kind.needs_answer(),
            at: 0,
        }
    }

    /// A packet that concerns no segment.
    #[inline]
    pub(crate) const fn bare(kind: Kind) -> Self {
        Self::new(kind, SegmentId(0))
    }

    #[inline]
    pub(crate) fn with_kernel(self, kernel: Kernel) -> Self {
        Self { operator: kernel.operator() as u8, element: kernel.element() as u8, ..self }
    }

    #[inline]
    pub(crate) fn kernel(self) -> Kernel {
        Kernel::new(Operator::ALL[self.operator as usize], Element::ALL[self.element as usize])
            .expect("the origin had this kernel")
    }

    #[inline(always)]
    pub(crate) fn encode(self) -> [u64; 2] {
        let what = self.kind as u64 | u64::from(self.operator) << 4 | u64::from(self.element) << 8;
        [
            what | u64::from(self.is_answered) << 14
                | u64::from(self.scattered) << 15
                | u64::from(self.segment.0) << 16
                | (self.len as u64) << 40,
            self.at,
        ]
    }

    #[inline(always)]
    pub(crate) fn decode([bits, at]: [u64; 2]) -> Self {
        Self {
            kind: Kind::ALL[bits as usize & 0xf],
            operator: (bits >> 4) as u8 & 0xf,
            element: (bits >> 8) as u8 & 0x3f,
            is_answered: bits >> 14 & 1 != 0,
            scattered: bits >> 15 & 1 != 0,
            segment: SegmentId((bits >> 16) as u32 % SEGMENTS),
            len: (bits >> 40) as usize,
            at,
        }
    }
}

impl Bulk {
    pub(crate) fn envelope(self) -> Envelope {
        Envelope { context: Context(self.context), source: 0, tag: self.tag as i32, signature: 0 }
    }

    pub(crate) fn pattern(self) -> Pattern {
        Pattern { context: Context(self.context), source: 0, tag: self.tag as i32 }
    }
}

impl Series {
    /// Describes `len` packed bytes of a place with gaps, from `start` on.
    pub(crate) fn describe(place: Place, start: usize, len: usize, all: &mut Vec<Self>) {
        all.clear();
        let layout = place.layout.expect("a place with gaps");
        layout.for_each_run(start, len, |at, len| {
            let (offset, len) = (place.offset.wrapping_add_signed(at) as u64, len as u32);
            if !all.last_mut().is_some_and(|last| last.extend(offset, len)) {
                all.push(Self { offset, len, count: 1, stride: 0 });
            }
        });
    }

    /// The offset of run `index`.
    pub(crate) fn run(self, index: u32) -> i128 {
        i128::from(self.offset as i64) + i128::from(index) * i128::from(self.stride)
    }

    fn extend(&mut self, offset: u64, len: u32) -> bool {
        if self.count == 1 {
            self.stride = i32::try_from(offset.wrapping_sub(self.offset) as i64).unwrap_or(0);
        }
        let fits = len == self.len && self.run(self.count) == i128::from(offset as i64);
        self.count += u32::from(fits);
        fits
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dunlin_datatype::Layout;

    use super::*;

    #[test]
    fn headers_survive_their_largest_values() {
        let kernel = Kernel::new(Operator::NoOp, *Element::ALL.last().unwrap()).unwrap();
        for kind in Kind::ALL {
            let header = Header::new(kind, SegmentId(SEGMENTS - 1)).with_kernel(kernel);
            let header = Header { len: MAX_LEN, scattered: true, at: u64::MAX, ..header };
            assert_eq!(Header::decode(header.encode()), header);
        }
    }

    #[test]
    fn a_falling_stride_is_one_series_between_its_cut_ends() {
        let layout = Arc::new(Layout::dense(8).with_extent(-24));
        let mut all = Vec::new();
        Series::describe(Place::typed(2400, 100, &layout), 4, 790, &mut all);
        let shapes: Vec<_> = all.iter().map(|series| (series.offset, series.len, series.count)).collect();
        assert_eq!(shapes, [(2404, 4, 1), (2376, 8, 98), (24, 2, 1)]);
        assert_eq!(all[1].run(97), 48);
    }
}
