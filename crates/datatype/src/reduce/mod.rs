//! Reductions. They work on packed bytes, at any alignment.

mod kernels;
mod numbers;

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::Arc;

use crate::buffer::STAGE;
use crate::{Buffer, Element};

/// A predefined operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Operator {
    Sum,
    Min,
    Max,
    Product,
    BitAnd,
    BitOr,
    BitXor,
    LogicalAnd,
    LogicalOr,
    LogicalXor,
    MinLoc,
    MaxLoc,
    /// Gives its second operand.
    Replace,
    /// Gives its first operand.
    NoOp,
}

impl Operator {
    /// Every operator, in the order of the discriminants.
    pub const ALL: [Self; 14] = {
        use Operator::*;
        [
            Sum, Min, Max, Product, BitAnd, BitOr, BitXor, LogicalAnd, LogicalOr, LogicalXor, MinLoc, MaxLoc,
            Replace, NoOp,
        ]
    };
}

/// A predefined operator on one machine type, compiled for this CPU.
#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    function: kernels::Function,
    operator: Operator,
    element: Element,
}

impl Kernel {
    /// `None` if the operator has no meaning for the type.
    #[inline]
    pub fn new(operator: Operator, element: Element) -> Option<Self> {
        Some(Self { function: kernels::find(operator, element)?, operator, element })
    }

    /// What the kernel computes.
    #[inline]
    pub fn operator(&self) -> Operator {
        self.operator
    }

    /// What it computes with.
    #[inline]
    pub fn element(&self) -> Element {
        self.element
    }

    /// `out = a op b` over `len` bytes, a whole number of elements.
    ///
    /// # Safety
    /// `a` and `b` are readable and `out` writable for `len` bytes; `out` equals or does not overlap each.
    #[inline]
    pub unsafe fn apply(&self, out: *mut u8, a: *const u8, b: *const u8, len: usize) {
        // SAFETY: the caller's promise; `find` chose a function that this CPU can run.
        unsafe { (self.function)(out, a, b, len) }
    }

    /// `target = target op data`, on the packed bytes from `offset` on.
    pub fn accumulate(&self, target: &Buffer, offset: usize, data: &[u8]) {
        assert!(offset <= target.len() && data.len() <= target.len() - offset, "range outside the buffer");
        if let Some(base) = target.contiguous() {
            // SAFETY: the range lies within the memory that the buffer was lent.
            return unsafe { self.apply(base.add(offset), base.add(offset), data.as_ptr(), data.len()) };
        }
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        let stage = stage.as_mut_ptr().cast::<u8>();
        let step = STAGE - STAGE % self.element.size();
        for (index, piece) in data.chunks(step).enumerate() {
            // SAFETY: the stage holds a piece, and is written before it is read.
            unsafe {
                target.pack_to(offset + index * step, stage, piece.len());
                self.apply(stage, stage, piece.as_ptr(), piece.len());
                target.unpack_from(offset + index * step, stage, piece.len());
            }
        }
    }
}

/// A user's operator, bound to a type.
pub trait UserFunction: Send + Sync {
    /// `out = a op b` over `len` packed bytes, a whole number of items.
    ///
    /// # Safety
    /// As for [`Kernel::apply`].
    unsafe fn apply(&self, out: *mut u8, a: *const u8, b: *const u8, len: usize);
}

/// How a collective combines packed data.
#[derive(Clone)]
// A tag hidden in a byte of the kernel would make every move of the value a slow, unaligned one.
#[repr(usize)]
pub enum Reduction {
    /// A predefined operator.
    Kernel(Kernel),
    /// A user's operator on items of `unit` packed bytes. Do not call it with the engine locked.
    #[allow(missing_docs)]
    User { function: Arc<dyn UserFunction>, unit: usize, commutes: bool },
}

impl Reduction {
    /// The data may be split at multiples of this many bytes, which is never 0.
    #[inline]
    pub fn unit(&self) -> usize {
        match self {
            Self::Kernel(kernel) => kernel.element.size(),
            Self::User { unit, .. } => (*unit).max(1),
        }
    }

    /// Whether the operands may be swapped.
    #[inline]
    pub fn commutes(&self) -> bool {
        match self {
            Self::Kernel(kernel) => !matches!(kernel.operator, Operator::Replace | Operator::NoOp),
            Self::User { commutes, .. } => *commutes,
        }
    }

    /// `out = a op b` over `len` packed bytes, a multiple of the unit. `a` comes from the lower ranks.
    ///
    /// # Safety
    /// As for [`Kernel::apply`].
    #[inline]
    pub unsafe fn apply(&self, out: *mut u8, a: *const u8, b: *const u8, len: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Kernel(kernel) => kernel.apply(out, a, b, len),
                Self::User { function, .. } => function.apply(out, a, b, len),
            }
        }
    }
}

impl fmt::Debug for Reduction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kernel(kernel) => write!(f, "{:?} on {:?}", kernel.operator, kernel.element),
            Self::User { unit, .. } => write!(f, "a user's operator on items of {unit} bytes"),
        }
    }
}
