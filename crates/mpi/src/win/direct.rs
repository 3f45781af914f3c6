//! The commonest operations, in a few instructions: contiguous data, in the mapped memory of an open member.
//!
//! Each tells whether it has done its work. If not, it has done nothing, and the general form does the work or
//! finds the error. What it has done, it tells the `witness`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::fence;

use dunlin_datatype::{Element, Operator};
use dunlin_observer::Witness;

use super::Win;
use super::member::Member;

impl Win {
    /// # Safety
    /// `origin` is readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn try_put(
        &self,
        origin: *const u8,
        len: usize,
        rank: i32,
        disp: usize,
        witness: impl Witness,
    ) -> bool {
        let Some((member, at)) = self.locate(rank, disp, len).filter(|_| witness.admits(len)) else {
            return false;
        };
        witness.sent(member.data.peer.0, len);
        self.note_store();
        // SAFETY: the caller's promise, and the target's range was checked.
        unsafe { dunlin_sys::copy(at, origin, len) };
        true
    }

    /// # Safety
    /// `origin` is writable for `len` bytes.
    #[inline(always)]
    pub unsafe fn try_get(
        &self,
        origin: *mut u8,
        len: usize,
        rank: i32,
        disp: usize,
        witness: impl Witness,
    ) -> bool {
        let Some((member, at)) = self.locate(rank, disp, len).filter(|_| witness.admits(len)) else {
            return false;
        };
        witness.sent(member.data.peer.0, len);
        // SAFETY: the caller's promise, and the target's range was checked.
        unsafe { dunlin_sys::copy(origin, at, len) };
        self.operations.count_read();
        true
    }

    /// `MPI_Fetch_and_op`, if one instruction can do it.
    ///
    /// # Safety
    /// Both pointers are valid for an element.
    #[inline(always)]
    pub unsafe fn try_fetch(
        &self,
        operator: Operator,
        element: Element,
        (origin, result): (*const u8, *mut u8),
        rank: i32,
        disp: usize,
        witness: impl Witness,
    ) -> bool {
        let Some((member, at)) = self.locate(rank, disp, element.size()) else { return false };
        // SAFETY: the caller's promise, and the target's range was checked.
        let done = unsafe { member.data.atomics.try_instruction(operator, element, at, origin, result) };
        if done {
            witness.sent(member.data.peer.0, element.size());
            self.operations.count_read();
        }
        done
    }

    /// `MPI_Win_flush`, if no request is outstanding.
    #[inline(always)]
    pub fn try_flush(&self, rank: i32) -> bool {
        if self.opened(rank).is_none() || !self.passive.load(Relaxed) || !self.operations.is_idle() {
            return false;
        }
        // Only a thread itself puts its identity there, and its every store takes it away again.
        let me = dunlin_sys::thread::identity();
        if self.fenced.load(Relaxed) == me {
            fence(Acquire);
        } else {
            self.fenced.store(me, Relaxed);
            fence(SeqCst);
        }
        true
    }

    #[inline(always)]
    pub(super) fn note_store(&self) {
        self.fenced.store(0, Relaxed);
    }

    /// The member at `rank`, if the access epoch has opened it.
    #[inline(always)]
    pub(super) fn opened(&self, rank: i32) -> Option<&Member> {
        self.members.get(rank as usize)?.get().map(Box::as_ref).filter(|member| member.is_open())
    }

    #[inline(always)]
    fn locate(&self, rank: i32, disp: usize, len: usize) -> Option<(&Member, *mut u8)> {
        let member = self.opened(rank)?;
        Some((member, member.data.address(disp.checked_mul(member.disp_unit)?, len)?))
    }
}
