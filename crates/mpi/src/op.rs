//! Reduction operators (MPI 5.0, section 6.9).

use std::fmt;
use std::mem::MaybeUninit;
use std::sync::{Arc, OnceLock};

pub use dunlin_datatype::Operator;
use dunlin_datatype::{Buffer, Element, Kernel, Reduction, UserFunction};
use smallvec::{SmallVec, smallvec};

use crate::Result;
use crate::datatype::{Datatype, Predefined};

/// A user's operator: `inout = input op inout` on a count of items that are laid out as the datatype says.
pub type Function = dyn Fn(*const u8, *mut u8, usize, &Arc<Datatype>) + Send + Sync;

#[derive(Clone)]
pub enum Op {
    Predefined(Operator),
    User { function: Arc<Function>, commutes: bool, first: FirstBinding },
}

/// A user's operator bound to the datatype that it was first used with, which for most is the only one.
#[derive(Clone, Default)]
pub struct FirstBinding(OnceLock<Arc<Bound>>);

impl Op {
    pub fn user(function: Arc<Function>, commutes: bool) -> Self {
        Self::User { function, commutes, first: FirstBinding::default() }
    }

    /// The predefined operator with an id: 1 more than its place in [`Operator::ALL`].
    #[inline]
    pub fn from_id(id: u32) -> Option<Self> {
        Operator::ALL.get(id.wrapping_sub(1) as usize).map(|&operator| Self::Predefined(operator))
    }

    /// The name of the C constant, if the operator is predefined.
    pub fn name(&self) -> Option<&'static str> {
        let Self::Predefined(operator) = self else { return None };
        Some(match operator {
            Operator::Sum => "MPI_SUM",
            Operator::Min => "MPI_MIN",
            Operator::Max => "MPI_MAX",
            Operator::Product => "MPI_PROD",
            Operator::BitAnd => "MPI_BAND",
            Operator::BitOr => "MPI_BOR",
            Operator::BitXor => "MPI_BXOR",
            Operator::LogicalAnd => "MPI_LAND",
            Operator::LogicalOr => "MPI_LOR",
            Operator::LogicalXor => "MPI_LXOR",
            Operator::MinLoc => "MPI_MINLOC",
            Operator::MaxLoc => "MPI_MAXLOC",
            Operator::Replace => "MPI_REPLACE",
            Operator::NoOp => "MPI_NO_OP",
        })
    }

    pub fn commutes(&self) -> bool {
        match self {
            Self::Predefined(operator) => !matches!(operator, Operator::Replace | Operator::NoOp),
            Self::User { commutes, .. } => *commutes,
        }
    }

    /// How a collective combines items of `datatype`.
    #[inline(always)]
    pub fn reduction(&self, datatype: &Arc<Datatype>) -> Result<Reduction> {
        match self {
            Self::Predefined(Operator::Replace | Operator::NoOp) => {
                Err(error!(Op, "{self} is for one-sided calls only"))
            }
            Self::Predefined(_) => self.kernel(datatype).map(Reduction::Kernel),
            Self::User { function, commutes, first } => {
                let function = match first.0.get() {
                    Some(bound) if Arc::ptr_eq(&bound.datatype, datatype.declared()) => bound.clone(),
                    _ => first.bind(function, datatype.declared())?,
                };
                Ok(Reduction::User { function, unit: datatype.size(), commutes: *commutes })
            }
        }
    }

    /// [`reduction`](Self::reduction) of a named datatype, for which a table has the predefined operators.
    #[inline(always)]
    pub fn reduction_of_named(&self, named: Predefined) -> Result<Reduction> {
        static KERNELS: [[OnceLock<Kernel>; Operator::ALL.len()]; Predefined::ALL.len() + 1] =
            [const { [const { OnceLock::new() }; _] }; _];
        #[inline(never)]
        fn look_up(op: &Op, named: Predefined) -> Result<Reduction> {
            let reduction = op.reduction(named.datatype())?;
            if let Reduction::Kernel(kernel) = reduction {
                KERNELS[named as usize][kernel.operator() as usize].get_or_init(|| kernel);
            }
            Ok(reduction)
        }
        match self {
            Self::Predefined(operator)
                if let Some(&kernel) = KERNELS[named as usize][*operator as usize].get() =>
            {
                Ok(Reduction::Kernel(kernel))
            }
            _ => look_up(self, named),
        }
    }

    /// How an accumulation combines items of `datatype`.
    ///
    /// Programs lean on what other libraries allow beyond the standard's table, such as sums of `MPI_CHAR`, so
    /// an operator applies wherever it has a meaning for the machine type.
    #[inline(always)]
    pub fn kernel(&self, datatype: &Datatype) -> Result<Kernel> {
        let &Self::Predefined(operator) = self else {
            return Err(error!(Op, "the operator must be a predefined one"));
        };
        let copies = matches!(operator, Operator::Replace | Operator::NoOp);
        let kernel = match datatype.element() {
            Some(_) if datatype.base() == Some(Predefined::Packed) && !copies => None,
            Some(element) => Kernel::new(operator, element),
            None if copies || datatype.size() == 0 => {
                Kernel::new(if copies { operator } else { Operator::NoOp }, Element::U8)
            }
            None => None,
        };
        kernel.ok_or_else(|| error!(Op, "{self} is not defined for {datatype}"))
    }

    /// `MPI_Reduce_local`.
    ///
    /// # Safety
    /// `input` is readable and `inout` writable for `count` items of `datatype`, and they do not overlap.
    pub unsafe fn reduce_local(
        &self,
        input: *const u8,
        inout: *mut u8,
        count: usize,
        datatype: &Arc<Datatype>,
    ) -> Result<()> {
        let len = datatype.check(count)?;
        // SAFETY: the caller's promise.
        let operands = unsafe { [input, inout].map(|base| datatype.buffer(base, count)) };
        if let Self::User { function, .. } = self
            && !datatype.is_in_section()
            && operands.iter().all(|operand| operand.device().is_none())
        {
            if count > 0 {
                function(input, inout, count, datatype);
            }
            return Ok(());
        }
        let reduction = self.reduction(datatype)?;
        // SAFETY: the caller's promise; the packed copies are as long as the data.
        unsafe {
            let [input, inout] = operands;
            if let (Some(input), Some(inout)) = (input.contiguous(), inout.contiguous()) {
                reduction.apply(inout, input, inout, len);
            } else {
                let mut result = inout.to_vec();
                let out = result.as_mut_ptr();
                reduction.apply(out, input.to_vec().as_ptr(), out, len);
                inout.unpack(0, &result);
            }
        }
        Ok(())
    }
}

impl From<Operator> for Op {
    fn from(operator: Operator) -> Self {
        Self::Predefined(operator)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name().unwrap_or("a user-defined operator"))
    }
}

impl fmt::Debug for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Shows packed data to a user's function as it expects it: laid out by the datatype, and aligned.
struct Bound {
    function: Arc<Function>,
    datatype: Arc<Datatype>,
    /// Whether packed items are laid out as the datatype says already.
    is_dense: bool,
    /// Items handed over at a time, so that the copies stay in the cache.
    batch: usize,
    /// The words of memory that hold a batch, and where its origin lies in them.
    words: usize,
    origin: isize,
}

/// As strictly aligned as any type that a function may load.
#[derive(Clone, Copy)]
#[repr(align(16))]
struct Word(#[expect(dead_code, reason = "only its size counts")] [u8; 16]);

impl FirstBinding {
    #[inline(never)]
    fn bind(&self, function: &Arc<Function>, datatype: &Arc<Datatype>) -> Result<Arc<Bound>> {
        let bound = Arc::new(Bound::new(function, datatype)?);
        self.0.get_or_init(|| bound.clone());
        Ok(bound)
    }
}

impl Bound {
    const BATCH_BYTES: usize = 16 << 10;

    fn new(function: &Arc<Function>, datatype: &Arc<Datatype>) -> Result<Self> {
        // Items that overlap or interleave go one by one.
        let apart = datatype.extent() >= datatype.true_bounds().1.max(1);
        let batch = if apart { (Self::BATCH_BYTES / datatype.extent() as usize).max(1) } else { 1 };
        let data = datatype.layout().span(batch)?;
        // A function may assign whole structs, padding included.
        let (mut low, mut high) = (data.start, data.end);
        if apart
            && datatype.extent() as usize <= Self::BATCH_BYTES
            && low.abs_diff(datatype.lower_bound()) <= Self::BATCH_BYTES
        {
            low = low.min(datatype.lower_bound());
            high = high.max(datatype.lower_bound().saturating_add(batch as isize * datatype.extent()));
        }
        low -= low.rem_euclid(size_of::<Word>() as isize);
        let words = high.abs_diff(low).div_ceil(size_of::<Word>());
        Ok(Self {
            function: function.clone(),
            datatype: datatype.clone(),
            is_dense: datatype.layout().contiguous(2) == Some(0),
            batch,
            words,
            origin: low.wrapping_neg(),
        })
    }

    /// # Safety
    /// As for [`UserFunction::apply`], with `items` for the length.
    #[inline(never)]
    unsafe fn apply_to_copies(&self, out: *mut u8, a: *const u8, b: *const u8, items: usize) {
        let (datatype, size) = (&self.datatype, self.datatype.size());
        let unused =
            (self.batch - self.batch.min(items)) * datatype.extent().unsigned_abs() / size_of::<Word>();
        let mut memory: [SmallVec<[Word; 16]>; 2] =
            std::array::from_fn(|_| smallvec![Word([0; 16]); self.words - unused]);
        let [input, inout] =
            memory.each_mut().map(|words| words.as_mut_ptr().cast::<u8>().wrapping_offset(self.origin));
        for first in (0..items).step_by(self.batch) {
            let (at, count) = (first * size, self.batch.min(items - first));
            // SAFETY: each piece of memory holds the span of `count` items; the caller vouches for the rest.
            unsafe {
                let (left, right) = (
                    Buffer::typed(input, count, datatype.layout()),
                    Buffer::typed(inout, count, datatype.layout()),
                );
                left.unpack_from(0, a.add(at), left.len());
                right.unpack_from(0, b.add(at), right.len());
                (self.function)(input, inout, count, datatype);
                right.pack_to(0, out.add(at), right.len());
            }
        }
    }
}

impl UserFunction for Bound {
    unsafe fn apply(&self, out: *mut u8, mut a: *const u8, b: *const u8, len: usize) {
        let size = self.datatype.size();
        let Some(items) = len.checked_div(size).filter(|&items| items > 0) else { return };
        let align = 1 << size.trailing_zeros().min(align_of::<Word>().ilog2());
        let mut saved = MaybeUninit::<[Word; 16]>::uninit();
        let is_aligned = (out.addr() | a.addr()) & (align - 1) == 0;
        // SAFETY: the caller's promise, and `saved` is written before it is read, for no more than its length.
        unsafe {
            if !self.is_dense || !is_aligned || a == out && len > size_of_val(&saved) {
                return self.apply_to_copies(out, a, b, items);
            }
            if a == out {
                dunlin_sys::copy(saved.as_mut_ptr().cast(), a, len);
                a = saved.as_ptr().cast();
            }
            if b != out {
                dunlin_sys::copy(out, b, len);
            }
        }
        (self.function)(a, out, items, &self.datatype);
    }
}
