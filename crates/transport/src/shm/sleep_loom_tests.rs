//! The sleep flags, compiled a second time with loom's atomics.

use loom::sync::Arc;
use loom::sync::atomic::{AtomicU32 as SleepWord, Ordering};
use loom::thread;

#[expect(clippy::duplicate_mod, reason = "the same code, on other atomics")]
#[path = "sleep.rs"]
mod sleep;

#[test]
fn a_sleeper_stays_counted_while_another_rank_is_roused_on_its_way_to_sleep() {
    loom::model(|| {
        let words = Arc::new([0, 0, 0].map(SleepWord::new));
        let [sound_asleep, _, sleepers] = &*words;
        sleep::announce(sound_asleep, sleepers);
        let (dozing, waking) = (words.clone(), words.clone());
        let threads = [
            thread::spawn(move || sleep::announce(&dozing[1], &dozing[2])),
            thread::spawn(move || _ = sleep::cancel(&waking[1], &waking[2])),
        ];
        assert!((1..=2).contains(&sleepers.load(Ordering::Relaxed)));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(sleepers.load(Ordering::Relaxed), 1 + words[1].load(Ordering::Relaxed));
    });
}
