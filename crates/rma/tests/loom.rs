//! The fences and the lock, under every interleaving and reordering that loom knows. The payloads are loom's cells,
//! so an access that is not ordered after the last write fails the model.

#[allow(dead_code)]
#[path = "../src/order.rs"]
mod order;
#[allow(dead_code)]
#[path = "../src/lock/word.rs"]
mod word;

use loom::cell::Cell;
use loom::sync::Arc;
use loom::sync::atomic as sync;
use loom::thread::spawn;

use self::sync::AtomicU64;
use self::sync::Ordering::Relaxed;
use self::word::LockMode::{Exclusive, Shared};
use self::word::{Attempt, Lock};

const MS: u64 = 1_000_000;

/// A segment's data, and the word that guards it.
#[derive(Default)]
struct Guarded<T>(Cell<u64>, T);

// SAFETY: loom checks every access to the cell.
unsafe impl<T> Sync for Guarded<T> {}

/// `write` puts 7 and then the flag, while another thread gets the flag and then the data.
fn check_flag_covers_data(write: fn(&Guarded<AtomicU64>)) {
    loom::model(move || {
        let segment = Arc::new(Guarded::<AtomicU64>::default());
        let writer = spawn({
            let segment = segment.clone();
            move || write(&segment)
        });
        if order::read(|| segment.1.load(Relaxed)) == 1 {
            assert_eq!(order::read(|| segment.0.get()), 7);
        }
        writer.join().unwrap();
    });
}

#[test]
fn a_get_that_sees_a_served_put_sees_those_before_it() {
    check_flag_covers_data(|Guarded(data, flag)| {
        order::serve_write(|| data.set(7));
        order::serve_write(|| flag.store(1, Relaxed));
    });
}

#[test]
fn a_get_that_sees_a_mapped_put_sees_those_before_a_fence_or_flush() {
    check_flag_covers_data(|Guarded(data, flag)| {
        data.set(7);
        order::separate();
        flag.store(1, Relaxed);
    });
    check_flag_covers_data(|Guarded(data, flag)| {
        data.set(7);
        order::drain(false);
        flag.store(1, Relaxed);
    });
}

#[test]
fn of_two_ranks_that_put_flush_and_get_one_sees_the_other() {
    loom::model(|| {
        let words = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
        let run = |words: &[AtomicU64; 2], me: usize| {
            words[me].store(1, Relaxed);
            order::drain(true);
            order::read(|| words[1 - me].load(Relaxed))
        };
        let other = spawn({
            let words = words.clone();
            move || run(&words, 1)
        });
        assert!(run(&words, 0) + other.join().unwrap() > 0);
    });
}

#[test]
fn a_waiter_takes_the_lock_with_the_holders_data_or_is_woken() {
    for mode in [Shared, Exclusive] {
        loom::model(move || {
            let segment = Arc::new(Guarded::<Lock>::default());
            assert!(segment.1.try_take(Exclusive));
            let holder = spawn({
                let segment = segment.clone();
                move || {
                    segment.0.set(7);
                    segment.1.release(Exclusive)
                }
            });
            let is_taken = matches!(segment.1.attempt(mode, 1, 5, 5), Attempt::Taken(_));
            assert!(!is_taken || segment.0.get() == 7);
            let woken = holder.join().unwrap();
            assert!(is_taken || woken == 1);
        });
    }
}

#[test]
fn the_oldest_request_reserves_the_lock_in_doubling_turns() {
    loom::model(|| {
        let lock = Lock::default();
        let reader = |now| lock.attempt(Shared, 2, now, now);
        assert!(lock.try_take(Shared));
        assert_eq!(lock.attempt(Exclusive, 1, 10 * MS, 10 * MS), Attempt::Held);
        assert_eq!(reader(11 * MS), Attempt::Reserved(13 * MS));
        assert_eq!(reader(13 * MS), Attempt::Taken(0));
        assert_eq!(reader(17 * MS), Attempt::Reserved(25 * MS));
        assert_eq!([lock.release(Shared), lock.release(Shared)], [0, 3]);
        assert!(!lock.try_take(Shared));
        assert_eq!(lock.attempt(Exclusive, 4, 18 * MS, 18 * MS), Attempt::Reserved(25 * MS));
        assert_eq!(lock.attempt(Exclusive, 1, 10 * MS, 19 * MS), Attempt::Taken(0));
    });
}
