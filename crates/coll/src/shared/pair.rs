//! A saving for a team of two, where each post has one reader: long posts travel in the transport's
//! [`parcels`], which the reader keeps for its own next post.
//!
//! Such a post leaves its slot's own bytes unused, so those name the parcel: one more than its number, or 0.

use dunlin_runtime::memory::{self, bounce};

use super::board::{Board, Post, Step};
use super::lane::INLINE;

impl Board {
    /// Whether a post of `room` bytes may come in a parcel.
    #[inline(always)]
    pub(super) fn may_use_parcel(&self, room: usize) -> bool {
        (INLINE + 1..=bounce::SIZE).contains(&room) && self.is_pair
    }

    /// Turns the vacant `post` of `step` into a parcel, if `is_wanted` and one is at hand.
    #[inline(never)]
    pub(super) fn wrap(&self, step: Step, room: usize, post: Post, is_wanted: bool) -> Post {
        let number = is_wanted.then(|| memory::take_bounce_buffer(room)).flatten();
        // SAFETY: the slot is vacant, and its bytes are aligned.
        unsafe { self.slot(self.rank, step).inline.get().cast::<usize>().write(number.map_or(0, |n| n + 1)) };
        number.map_or(post, |number| Post { start: memory::bounce_buffer_address(number), past_cache: false })
    }

    /// Has `drain` read the other rank's post of `step`, which has arrived, and keeps any parcel.
    #[inline(never)]
    pub(super) fn unwrap(&self, step: Step, room: usize, drain: &dyn Fn()) {
        // SAFETY: the other rank has wrapped the post before it published it.
        let number =
            unsafe { self.slot(1 - self.rank, step).inline.get().cast::<usize>().read() }.checked_sub(1);
        self.parcel.set(number.map_or(0, |number| memory::bounce_buffer_address(number).expose_provenance()));
        drain();
        self.parcel.set(0);
        // SAFETY: the other rank gave the parcel up with its post.
        unsafe { memory::keep_bounce_buffer(number, room) };
    }
}
