use super::Rights::{Read, ReadWrite};
use super::*;

fn region(start: usize, len: usize) -> Region {
    Region { base: std::ptr::without_provenance_mut(start), len }
}

/// Uses the memory once, and tells whether that took a registration.
fn misses(cache: &mut Cache<()>, memory: Region, rights: Rights) -> bool {
    let mut missed = false;
    let id = cache.acquire(memory, None, rights, || {
        missed = true;
        Ok::<_, ()>(())
    });
    cache.release(id.unwrap());
    missed
}

#[test]
fn without_a_monitor_only_declared_memory_is_cached() {
    let mut cache = Cache::new(usize::MAX);
    cache.begin_cacheable(region(1000, 1000));
    for outside in [region(500, 100), region(1900, 200)] {
        assert!(misses(&mut cache, outside, Read) && misses(&mut cache, outside, Read));
    }
    assert!(misses(&mut cache, region(1100, 500), Read) && !misses(&mut cache, region(1200, 400), Read));
    assert!(misses(&mut cache, region(1200, 600), ReadWrite) && !misses(&mut cache, region(1300, 500), Read));

    let held = cache.acquire(region(1100, 10), None, Read, || Err(())).unwrap();
    cache.end_cacheable(region(1000, 1000));
    assert!(misses(&mut cache, region(1100, 10), Read));
    cache.release(held);
    assert!(cache.entries.is_empty() && cache.pinned == 0);
}

#[test]
fn the_oldest_go_when_over_a_limit_and_all_when_registering_fails() {
    for (budget, allowance) in [(250, usize::MAX), (usize::MAX, 250)] {
        let mut cache = Cache::new(budget);
        cache.allowance = allowance;
        cache.begin_cacheable(region(0, 9000));
        let [a, b, c] = [0, 1000, 2000].map(|start| region(start, 100));
        assert_eq!(
            [a, b, a, c, a, b].map(|memory| misses(&mut cache, memory, Read)),
            [true, true, false, true, false, true]
        );
        assert_eq!(cache.acquire(c, None, Read, || Err(())), Err(Some(())));
        assert!(cache.entries.is_empty());
        assert_eq!(cache.acquire(region(0, 251), None, Read, || Ok::<_, ()>(())).is_err(), allowance == 250);
    }
}

/// These need a kernel that allows `userfaultfd`.
#[cfg(feature = "full")]
mod monitored {
    use std::ptr::null_mut;

    use libc::{MAP_ANONYMOUS, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, c_void};

    use super::*;

    const LEN: usize = 1 << 20;

    /// Replaces whatever is at `at` if the flags say so, and so must be given only memory of this test's.
    unsafe fn map(at: *mut c_void, len: usize, flags: i32) -> *mut c_void {
        // SAFETY: the caller's promise.
        unsafe { libc::mmap(at, len, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0) }
    }

    #[test]
    fn a_buffer_is_registered_once_until_its_pages_change() {
        let mut cache = Cache::new(usize::MAX);
        cache.monitor = Some(Monitor::start().expect("the kernel allows userfaultfd"));
        // SAFETY: all memory that is changed was mapped here.
        unsafe {
            let base = map(null_mut(), 4 * LEN, MAP_PRIVATE);
            let (middle, buffer) = (base.byte_add(LEN), region(base.addr() + LEN + 16, LEN));
            let changes: [&dyn Fn(); 3] = [
                &|| _ = map(middle, 4096, MAP_PRIVATE | MAP_FIXED),
                &|| _ = libc::madvise(middle.byte_add(LEN), 4096, libc::MADV_DONTNEED),
                &|| {
                    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
                    assert_eq!(libc::mremap(middle.byte_add(4096), 4096, 4096, flags, base), base);
                },
            ];
            for change in changes {
                // Unmappings by other tests' threads make a few lookups pass the cache by.
                assert!((0..100).filter(|_| misses(&mut cache, buffer, Read)).count() < 50);
                change();
                assert!(misses(&mut cache, buffer, Read));
            }
            map(middle, 2 * LEN, MAP_SHARED | MAP_FIXED);
            assert!((0..5).all(|_| misses(&mut cache, buffer, Read)) && cache.pinned == 0);

            let base = map(null_mut(), 4 * LEN, MAP_PRIVATE);
            misses(&mut cache, region(base.addr() + LEN, LEN), Read);
            assert_ne!(libc::mremap(base, 4 * LEN, 8 * LEN, libc::MREMAP_MAYMOVE), libc::MAP_FAILED);
        }
    }
}

#[test]
fn a_registration_of_device_memory_serves_only_its_own_allocation() {
    let mut cache = Cache::new(usize::MAX);
    for (device, is_new) in
        [(Some(1), true), (Some(1), false), (Some(2), true), (Some(2), false), (None, true)]
    {
        let mut has_registered = false;
        let register = || {
            has_registered = true;
            Ok::<_, ()>(())
        };
        let id = cache.acquire(region(4096, 100), device, Read, register).unwrap();
        cache.release(id);
        assert_eq!(has_registered, is_new, "{device:?}");
    }
}
