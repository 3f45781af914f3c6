//! Long copies that a thread times by itself, where no other process shares in the choice.

use std::cell::RefCell;
use std::time::Instant;

use super::{Chooser, CopyKernel, Cost, UNCACHED};

/// Shorter copies are too quick to time, and alike with any kernel.
pub(super) const SHORTEST: usize = 4 << 10;
const POWERS: usize = (UNCACHED / SHORTEST).ilog2() as usize;
/// A turn is at most this long, so that a round ends within a few long copies.
const LONGEST_TURN: usize = 256 << 10;
/// Streaming stores would look cheap here, and cost whoever reads the data.
const CACHED: u8 = (1 << CopyKernel::Streaming as u8) - 1;

/// Which memory of a copy another CPU has used last. The quickest kernel differs between these.
#[derive(Clone, Copy)]
pub(super) enum Sharing {
    Neither,
    Destination,
    Source,
}

/// By [`Sharing`], and by the power of two of the length.
type Choosers = [[Option<Chooser<1>>; POWERS]; 3];

thread_local! {
    /// Boxed, since the redirecting library must start a program twice if its libraries have much thread-local storage.
    static CHOOSERS: RefCell<Box<Choosers>> = RefCell::default();
}

/// # Safety
/// As for [`copy`](super::copy).
#[inline(never)]
pub(super) unsafe fn copy(sharing: Sharing, to: *mut u8, from: *const u8, len: usize) {
    let measure = |choosers: &RefCell<Box<Choosers>>| {
        let chooser = &mut choosers.borrow_mut()[sharing as usize][(len / SHORTEST).ilog2() as usize];
        let chooser = chooser.get_or_insert_with(|| Chooser::new([CACHED], [CopyKernel::FIRST_GUESS as u8]));
        // SAFETY: the caller's promise.
        unsafe { copy_in_turns(chooser, to, from, len) }
    };
    // An exit handler finds its thread's choosers gone.
    if !(SHORTEST..UNCACHED).contains(&len) || CHOOSERS.try_with(measure).is_err() {
        // SAFETY: the caller's promise.
        unsafe { CopyKernel::for_whole(len, CopyKernel::Braided).copy(to, from, len) }
    }
}

/// # Safety
/// As for [`copy`](super::copy).
unsafe fn copy_in_turns(chooser: &mut Chooser<1>, to: *mut u8, from: *const u8, len: usize) {
    let mut done = 0;
    while done < len {
        // Turns end between lines of the destination, so no word is cut.
        let end = done + LONGEST_TURN + to.align_offset(crate::LINE) * usize::from(done == 0);
        let turn = if chooser.is_timed() && end + SHORTEST <= len { end - done } else { len - done };
        let (kernel, start) =
            (CopyKernel::ALL[usize::from(chooser.way()[0])], chooser.is_timed().then(Instant::now));
        // SAFETY: the turn is a part of the caller's copy.
        unsafe { kernel.copy(to.add(done), from.add(done), turn) };
        chooser.finish_turn(start.map(|start| Cost::only(start.elapsed().as_nanos() as f32 / turn as f32)));
        done += turn;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_is_exact_through_every_trial() {
        let source: Vec<u8> = (0..1_000_000u32).map(|i| (i % 251 + 1) as u8).collect();
        for (len, shift) in [(SHORTEST, 0), (70_001, 3), (LONGEST_TURN + 9, 8), (999_000, 17)].repeat(30) {
            let mut got = vec![0; len + 100];
            // SAFETY: both ranges lie within their vectors.
            unsafe { copy(Sharing::Neither, got.as_mut_ptr().add(shift), source.as_ptr(), len) };
            assert!(got[shift..shift + len] == source[..len]);
            assert!(got[..shift].iter().chain(&got[shift + len..]).all(|&byte| byte == 0));
        }
    }
}
