//! What each message and cell says about the collective it belongs to, so that disagreement shows at no cost.

use crate::error::{Difference, Error};
use crate::kind::Kind;

/// A collective's kind, with its root if it has one and else its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature(pub u32);

impl Signature {
    const KIND_BITS: u32 = 4;
    /// Stands for this and any greater detail.
    const MANY: usize = (u32::MAX >> Self::KIND_BITS) as usize;

    #[inline]
    pub fn new(kind: Kind, detail: usize) -> Self {
        const { assert!(Kind::ALL.len() == 1 << Self::KIND_BITS) };
        Self((detail.min(Self::MANY) as u32) << Self::KIND_BITS | kind as u32)
    }

    #[inline]
    pub fn kind(self) -> Kind {
        Kind::ALL[self.0 as usize % Kind::ALL.len()].0
    }

    fn detail(self) -> usize {
        (self.0 >> Self::KIND_BITS) as usize
    }
}

/// One side of a disagreement.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub rank: usize,
    pub signature: Signature,
    /// The length of the call or, if that is not known, of one of its messages.
    pub len: usize,
}

impl Claim {
    /// Says how two claims differ, the weightiest difference first.
    #[cold]
    pub fn against(self, other: Self) -> Error {
        let kinds = [self.signature.kind(), other.signature.kind()];
        let details = [self.signature.detail(), other.signature.detail()];
        let difference = if kinds[0] != kinds[1] {
            Difference::Kind(kinds)
        } else if details[0] != details[1] && kinds[0].is_rooted() {
            Difference::Root(details)
        } else if details[0] != details[1] && !details.contains(&Signature::MANY) {
            Difference::Length(details)
        } else {
            Difference::Length([self.len, other.len])
        };
        Error::new([self.rank, other.rank], difference)
    }
}
