//! Waiting for and testing local variables that other PEs update.

use std::cmp::Ordering;
use std::fmt::Display;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};
use std::{ptr, slice};

use dunlin_runtime::Blocked;

/// `SHMEM_CMP_EQ` and its kin, from 1 on, with the outcomes of a comparison that satisfy each.
const COMPARISONS: [(&str, u8); 6] = [
    ("==", EQUAL),
    ("!=", LESS | GREATER),
    (">", GREATER),
    (">=", GREATER | EQUAL),
    ("<", LESS),
    ("<=", LESS | EQUAL),
];
const LESS: u8 = 1;
const EQUAL: u8 = 2;
const GREATER: u8 = 4;
const CMP_NE: i32 = 2;

/// What `_any` routines return when no variable is satisfied.
const NONE: usize = usize::MAX;

pub(crate) trait Integer: Copy + Ord + Display {}

impl<I: Copy + Ord + Display> Integer for I {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Patience {
    Wait,
    Test,
}

/// Variables, and what each is compared with.
pub(crate) struct Watch<'a, I> {
    variables: *const I,
    len: usize,
    /// A variable is left out where this is not 0. It is empty if none is.
    status: &'a [i32],
    comparison: (&'static str, u8),
    values: Values<'a, I>,
}

enum Values<'a, I> {
    One(I),
    Each(&'a [I]),
}

impl<I: Integer> Watch<'_, I> {
    #[inline]
    pub(crate) unsafe fn one(variables: *mut u8, len: usize, status: *const i32, cmp: i32, value: I) -> Self {
        let Some(&comparison) = COMPARISONS.get((cmp as usize).wrapping_sub(1)) else { bad_comparison(cmp) };
        // SAFETY: the caller's array.
        let status = if status.is_null() { &[] } else { unsafe { slice::from_raw_parts(status, len) } };
        Self { variables: variables.cast(), len, status, comparison, values: Values::One(value) }
    }

    #[inline]
    pub(crate) unsafe fn each(
        variables: *mut u8,
        len: usize,
        status: *const i32,
        cmp: i32,
        values: *mut u8,
    ) -> Self
    where
        I: Default,
    {
        // SAFETY: the caller's arrays.
        unsafe {
            let values = if len == 0 { &[] } else { slice::from_raw_parts(values.cast(), len) };
            Self { values: Values::Each(values), ..Self::one(variables, len, status, cmp, I::default()) }
        }
    }

    /// Returns 1 once every variable has been seen satisfied.
    #[inline(never)]
    pub(crate) fn all(&self, patience: Patience) -> i32 {
        let mut open = self.included(0..self.len).peekable();
        let done = self.poll(patience, || {
            while open.next_if(|&index| self.satisfied(index).is_some()).is_some() {}
            open.peek().is_none().then_some(())
        });
        i32::from(done.is_some())
    }

    /// The search starts at a random place, so that repeated calls find every satisfied variable.
    #[inline(never)]
    pub(crate) fn any(&self, patience: Patience) -> usize {
        static STATE: AtomicU64 = AtomicU64::new(0);
        if self.included(0..self.len).next().is_none() {
            return NONE;
        }
        let state = STATE.load(Relaxed).wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        STATE.store(state, Relaxed);
        let start = ((u128::from(state) * self.len as u128) >> 64) as usize;
        let search = || {
            self.included((start..self.len).chain(0..start)).find(|&index| self.satisfied(index).is_some())
        };
        self.poll(patience, search).unwrap_or(NONE)
    }

    /// Stores the indices of the satisfied variables, and counts them.
    #[inline(never)]
    pub(crate) unsafe fn some(&self, patience: Patience, indices: *mut usize) -> usize {
        if self.included(0..self.len).next().is_none() {
            return 0;
        }
        let found = self.poll(patience, || {
            let satisfied = self.included(0..self.len).filter(|&index| self.satisfied(index).is_some());
            // SAFETY: the caller has room for an index of each variable.
            let count =
                satisfied.enumerate().map(|(slot, index)| unsafe { *indices.add(slot) = index }).count();
            (count > 0).then_some(count)
        });
        found.unwrap_or(0)
    }

    #[inline]
    fn included(&self, indices: impl Iterator<Item = usize>) -> impl Iterator<Item = usize> {
        indices.filter(|&index| self.status.get(index).is_none_or(|&status| status == 0))
    }

    #[inline]
    fn operands(&self, index: usize) -> (I, I) {
        // SAFETY: the constructor's caller vouched for the variables.
        let found = unsafe { self.variables.add(index).read_volatile() };
        match self.values {
            Values::One(value) => (found, value),
            Values::Each(values) => (found, values[index]),
        }
    }

    /// The variable's value, if that satisfies the comparison.
    #[inline]
    fn satisfied(&self, index: usize) -> Option<I> {
        let (found, value) = self.operands(index);
        let outcome = match found.cmp(&value) {
            Ordering::Less => LESS,
            Ordering::Equal => EQUAL,
            Ordering::Greater => GREATER,
        };
        (self.comparison.1 & outcome != 0).then_some(found)
    }

    #[inline]
    fn poll<R>(&self, patience: Patience, ready: impl FnMut() -> Option<R>) -> Option<R> {
        let result = match patience {
            Patience::Wait => {
                let _span = dunlin_observer::span!("shmem_wait_until");
                Some(dunlin_runtime::wait(|| self.describe(), ready))
            }
            Patience::Test => dunlin_runtime::test(ready),
        };
        // Acquires what the writer put before its fence.
        fence(Acquire);
        result
    }

    #[cold]
    fn describe(&self) -> Blocked {
        let index = self.included(0..self.len).find(|&index| self.satisfied(index).is_none()).unwrap_or(0);
        let ((found, value), address) = (self.operands(index), self.variables.wrapping_add(index));
        let among = if self.len > 1 { format!(" (number {index} of {})", self.len) } else { String::new() };
        let wanted = self.comparison.0;
        Blocked::new(
            "shmem_wait_until",
            format!("for the variable at {address:p}{among} to be {wanted} {value}; it is {found}"),
        )
    }
}

#[cold]
#[inline(never)]
fn bad_comparison(cmp: i32) -> ! {
    fail!("shmem_wait_until", "{cmp} is none of the SHMEM_CMP_ constants")
}

/// Returns the value that satisfied the comparison.
#[inline(never)]
pub(crate) unsafe fn wait_until<I: Integer>(variable: *mut u8, cmp: i32, value: I) -> I {
    // SAFETY: the caller's variable.
    let watch = unsafe { Watch::one(variable, 1, ptr::null(), cmp, value) };
    watch.poll(Patience::Wait, || watch.satisfied(0)).expect("a wait ends with a value")
}

pub(crate) unsafe fn wait_for_change<I: Integer>(variable: *mut u8, value: I) {
    // SAFETY: the caller's variable.
    unsafe { wait_until(variable, CMP_NE, value) };
}

pub(crate) unsafe fn test<I: Integer>(variable: *mut u8, cmp: i32, value: I) -> i32 {
    // SAFETY: the caller's variable.
    let watch = unsafe { Watch::one(variable, 1, ptr::null(), cmp, value) };
    i32::from(watch.poll(Patience::Test, || watch.satisfied(0)).is_some())
}

pub(crate) unsafe fn signal_fetch(address: *mut u8) -> u64 {
    dunlin_rma::mapped::count_read();
    // SAFETY: the caller's aligned word.
    unsafe { AtomicU64::from_ptr(address.cast()) }.load(Acquire)
}
