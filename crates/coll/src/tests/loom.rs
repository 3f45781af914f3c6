//! Every interleaving of a few steps on the rings, with each cache line of a payload as one of loom's cells.
//!
//! The protocol's own source is compiled here a second time, beside an `access` module that is made of loom's types.

#[path = "../shared/ring.rs"]
#[expect(dead_code, clippy::duplicate_mod, reason = "see the module")]
mod ring;

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ptr::NonNull;

use loom::thread;

use self::access::{Access, observe};
use self::ring::{INLINE, MAX_PAYLOAD, Place, Ranks, Ring, Rings, Step};

mod access {
    use std::cell::RefCell;
    use std::collections::HashMap;

    use loom::cell::UnsafeCell;
    pub use loom::sync::atomic::AtomicU64;

    pub(crate) use crate::shared::access::Access;

    // All of loom's threads run on the thread of the test.
    thread_local!(pub static LINES: RefCell<HashMap<usize, UnsafeCell<()>>> = RefCell::default());

    /// Loom fails if the access to the line at `start` is not ordered with all others that conflict.
    pub fn observe<T>(access: Access, start: *const T, _: usize) {
        LINES.with_borrow_mut(|lines| match access {
            Access::Read => lines[&(start.addr() / 64)].with(|_| ()),
            Access::Write => {
                lines.entry(start.addr() / 64).or_insert_with(|| UnsafeCell::new(())).with_mut(|_| ())
            }
            _ => {}
        });
    }
}

/// Runs `program` on `size` ranks whose rings have `N` cells. All but rank 0 run one after another on one thread,
/// since loom cannot bound two threads that spin for a third.
fn model<const N: usize>(size: usize, program: fn(&Rings<N>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(2);
    let layout = Layout::array::<Ring<N>>(size).unwrap();
    // SAFETY: a ring is not empty.
    let memory = unsafe { alloc_zeroed(layout) }.expose_provenance();
    model.check(move || {
        let ring = move |rank| std::ptr::with_exposed_provenance_mut::<Ring<N>>(memory).wrapping_add(rank);
        // SAFETY: the threads of the run before have ended, and each ring gets one view that ends before the memory.
        let run = move |rank| unsafe {
            program(&Rings::new((0..size).filter_map(|rank| NonNull::new(ring(rank))).collect(), rank));
        };
        // SAFETY: as above.
        (0..size).for_each(|rank| unsafe { Ring::clear(ring(rank)) });
        let others = thread::spawn(move || (1..size).for_each(run));
        run(0);
        others.join().unwrap();
        access::LINES.take();
    });
    // SAFETY: it was allocated above with this layout.
    unsafe { dealloc(std::ptr::with_exposed_provenance_mut(memory), layout) };
}

fn until<T>(mut ready: impl FnMut() -> Option<T>) -> T {
    loop {
        match ready() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// Publishes `len` bytes, of which the first is the number of the step.
fn write<const N: usize>(rings: &Rings<N>, step: Step, len: usize, readers: Ranks<'_>) {
    until(|| rings.is_vacant(step).then_some(()));
    let place = if len <= INLINE { Place::Inline } else { until(|| rings.take_chunks(step, len)) };
    let payload = rings.address(rings.own(), step, place);
    observe(Access::Write, payload, len);
    // SAFETY: the cell is vacant, and the payload is this rank's to write.
    unsafe {
        payload.write(step as u8);
        rings.publish(step, place, step, readers);
    }
}

/// Reads what `write` published, and tells whether it did: the writer may have skipped the step.
fn read<const N: usize>(rings: &Rings<N>, writer: usize, step: Step) -> bool {
    let Some(tag) =
        until(|| rings.arrival(writer, step).map(Some).or_else(|| rings.absence(writer, step).map(|_| None)))
    else {
        return false;
    };
    // SAFETY: the writer has published to this rank.
    let payload = rings.address(rings.of(writer), step, unsafe { rings.place(writer, step) });
    observe(Access::Read, payload, 1);
    // SAFETY: as above.
    assert_eq!((tag, unsafe { payload.read() }), (step, step as u8));
    true
}

#[test]
fn a_root_reuses_a_cell_only_after_its_reader() {
    model::<2>(2, |rings| {
        for step in 0..4 {
            if rings.rank() == 0 {
                write(rings, step, 8, Ranks::only(1))
            } else {
                assert!(read(rings, 0, step))
            }
            rings.finish(step);
        }
    });
}

#[test]
fn a_root_reuses_chunks_only_after_its_reader() {
    model::<8>(2, |rings| {
        for step in 0..5 {
            if rings.rank() == 0 {
                write(rings, step, MAX_PAYLOAD, Ranks::below(2))
            } else {
                assert!(read(rings, 0, step))
            }
            rings.finish(step);
        }
    });
}

#[test]
fn having_heard_from_all_ranks_frees_the_cells_before() {
    model::<2>(2, |rings| {
        for step in 0..3 {
            write(rings, step, 8, Ranks::below(2));
            assert!(read(rings, 1 - rings.rank(), step));
            rings.mark_all_reached(step);
            rings.finish(step);
        }
    });
}

#[test]
fn a_writer_waits_for_the_readers_of_each_cell() {
    model::<1>(3, |rings| {
        for (step, reader) in [(0, 1), (1, 2)] {
            match rings.rank() {
                0 => write(rings, step, 8, Ranks::only(reader)),
                rank => assert!(rank != reader || read(rings, 0, step)),
            }
            rings.finish(step);
        }
    });
}

#[test]
fn a_later_skip_does_not_hide_an_earlier_cell() {
    model::<2>(2, |rings| {
        for step in 0..2 {
            match (rings.rank(), step) {
                (0, 0) => write(rings, step, 8, Ranks::only(1)),
                (0, _) => rings.skip(step, 0),
                _ => assert_eq!(read(rings, 0, step), step == 0),
            }
            rings.finish(step);
        }
    });
}

#[test]
fn a_result_behind_a_payload_is_released_by_its_own_stamp() {
    model::<2>(2, |rings| {
        let result = rings.address(rings.of(0), 0, Place::Inline).wrapping_add(64);
        if rings.rank() == 0 {
            write(rings, 0, 8, Ranks::only(1));
            observe(Access::Write, result, 8);
            rings.publish_result(0);
        } else if read(rings, 0, 0) && rings.has_result(0, 0) {
            observe(Access::Read, result, 8);
        }
    });
}
