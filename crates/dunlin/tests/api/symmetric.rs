use dunlin::op::{BitOr, Max, NoOp, Replace, Sum};
use dunlin::{Comm, ErrorClass, Result, Symmetric};

use crate::{Particle, class, particle};

#[dunlin::test(ranks = 3)]
fn puts_and_gets_reach_every_rank_and_are_checked(world: &Comm) -> Result<()> {
    let (rank, next) = (world.rank(), (world.rank() + 1) % 3);
    let (particles, bytes) = (Symmetric::<Particle>::new(3)?, Symmetric::<u8>::new(100_003)?);
    particles.put(&[particle(rank), particle(9)], next, 1)?;
    for len in [100_000, 8, 4, 3, 0] {
        bytes.put(&vec![len as u8; len], next, 3)?;
        bytes.fence();
    }
    particles.barrier()?;
    assert_eq!(particles.get_vec(next, 0..3)?, [Particle::default(), particle(rank), particle(9)]);
    assert_eq!(bytes.get_vec(next, 2..12)?, [0, 3, 3, 3, 4, 8, 8, 8, 8, 100_000_u32 as u8]);
    assert_eq!(bytes.local()[100_002].get(), 100_000_u32 as u8);

    assert_eq!(class(particles.get(1, 3)), ErrorClass::RmaRange);
    assert_eq!(class(particles.put(&[particle(0)], 1, usize::MAX)), ErrorClass::RmaRange);
    assert_eq!(class(particles.get_vec(1, 0..usize::MAX)), ErrorClass::RmaRange);
    assert_eq!(class(bytes.wait_until(100_003, |_| true)), ErrorClass::RmaRange);
    assert_eq!(class(bytes.update(1, 3, 0, Sum)), ErrorClass::Rank);
    assert_eq!(class(Symmetric::<u64>::new(rank)), ErrorClass::Count);
    assert_eq!(class(Symmetric::<u64>::new(usize::MAX)), ErrorClass::NoMem);
    Symmetric::<u64>::new(0)?.put(&[], next, 0)
}

#[dunlin::test(ranks = 4)]
fn atomics_of_every_kind_lose_no_update(world: &Comm) -> Result<()> {
    let (words, floats, narrow) =
        (Symmetric::<i64>::new(3)?, Symmetric::<f32>::new(1)?, Symmetric::<u8>::new(2)?);
    for _ in 0..500 {
        words.fetch_op(1, 0, 0, Sum)?;
        floats.update(0.5, 1, 0, Sum)?;
        narrow.update(1, 2, 1, Sum)?;
    }
    words.update(world.rank() as i64 - 1, 0, 1, Max)?;
    narrow.update(1 << world.rank(), 2, 0, BitOr)?;
    let won = words.compare_and_swap(0, -1, 0, 2)? == 0;
    words.barrier()?;
    assert_eq!(words.get_vec(0, 0..3)?, [2000, 2, -1]);
    assert_eq!(
        (floats.fetch_op(0.0, 1, 0, NoOp)?, narrow.get_vec(2, 0..2)?),
        (1000.0, vec![15, 2000_u32 as u8])
    );
    assert_eq!(world.all_reduce(u8::from(won), Sum)?, 1);
    Ok(())
}

#[dunlin::test(ranks = 3)]
fn a_signal_follows_its_data_round_a_ring(world: &Comm) -> Result<()> {
    let (rank, next) = (world.rank(), (world.rank() + 1) % 3);
    let (data, signal) = (Symmetric::<usize>::new(5000)?, Symmetric::<usize>::new(1)?);
    for turn in (rank..30).step_by(3) {
        signal.wait_until(0, |token| token == turn)?;
        assert!(data.local().iter().all(|slot| slot.get() == turn));
        data.put(&[turn + 1; 5000], next, 0)?;
        data.fence();
        signal.update(turn + 1, next, 0, Replace)?;
    }
    Ok(())
}

#[dunlin::test(ranks = 2)]
fn memory_is_reused_only_once_every_rank_has_dropped_it(world: &Comm) -> Result<()> {
    let first = Symmetric::<u32>::new(100)?;
    let place = first.local().as_ptr();
    first.local()[0].set(7);
    let kept = Some(first).filter(|_| world.rank() == 0);
    let second = Symmetric::<u32>::new(100)?;
    assert_ne!(second.local().as_ptr(), place);
    if let Some(first) = kept {
        assert_eq!(first.get(1, 0)?, 7);
    }
    let third = Symmetric::<u32>::new(100)?;
    assert_eq!((third.local().as_ptr(), third.local()[0].get()), (place, 0));
    third.free()
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "Symmetric::wait_until")]
fn a_wait_that_nobody_ends_is_reported(_: &Comm) -> Result<()> {
    Symmetric::<u8>::new(1)?.wait_until(0, |signal| signal == 1).map(drop)
}
