//! Memory that the kernel copies to and from the page cache at full speed.
//!
//! Linux copies with `rep movsb`. AMD's cores do that up to ten times slower if the destination lies 1 to 31 bytes
//! further into its page than the source. A large block from `malloc` begins 16 bytes into a page, so that is the
//! usual case for a read.

use std::cell::Cell;

const PAGE: usize = 4096;
/// A shorter copy loses less than a second copy would cost.
const LEAST_DETOUR: usize = 1 << 10;
/// The size of the buffer that a detour goes through, which stays in the second-level cache.
pub(super) const DETOUR: usize = 128 << 10;

/// A buffer for parts of a file, to be used again and again.
#[derive(Default)]
pub(super) struct Room(Vec<u8>);

impl Room {
    /// Room for the `len` bytes from `place` on, half a page out of step with them.
    pub fn at(&mut self, place: usize, len: usize) -> &mut [u8] {
        let bytes = grown(&mut self.0, len + PAGE);
        let skip = (place + PAGE / 2).wrapping_sub(bytes.as_ptr().addr()) % PAGE;
        &mut bytes[skip..skip + len]
    }

    /// Lends the calling thread's room for detours.
    pub fn lend<R>(body: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static ROOM: Cell<Room> = const { Cell::new(Room(Vec::new())) });
        // A call from a thread's destructors finds the variable gone, and does without.
        let mut room = ROOM.try_with(Cell::take).unwrap_or_default();
        let result = body(&mut room);
        let _ = ROOM.try_with(|kept| kept.set(room));
        result
    }
}

/// Whether the kernel would be slow to copy `len` bytes. One end is an address, the other a place in a file.
pub(super) fn needs_detour(to: usize, from: usize, len: usize) -> bool {
    len >= LEAST_DETOUR && (1..32).contains(&(to.wrapping_sub(from) % PAGE)) && is_amd()
}

/// The first `len` elements of a buffer that is used again and again.
pub(super) fn grown<T: bytemuck::Pod>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    if buffer.len() < len {
        buffer.resize(len, T::zeroed());
    }
    &mut buffer[..len]
}

/// No other maker's cores have SSE4a.
fn is_amd() -> bool {
    #[cfg(target_arch = "x86_64")]
    return std::arch::is_x86_feature_detected!("sse4a");
    #[cfg(not(target_arch = "x86_64"))]
    false
}
