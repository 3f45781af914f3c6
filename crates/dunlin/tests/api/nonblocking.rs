use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use dunlin::op::Sum;
use dunlin::{Comm, ErrorClass, Result};
use futures_lite::future::{block_on, poll_fn, zip};

use crate::class;

const LARGE: usize = 1 << 20;

#[dunlin::test(ranks = 2)]
fn a_scope_completes_what_was_forgotten(world: &Comm) -> Result<()> {
    let (peer, sent, mut received) = (1 - world.rank(), vec![world.rank() as u8; LARGE], vec![9; LARGE]);
    world.scope(|scope| {
        #[expect(clippy::forget_non_drop, reason = "that is the point")]
        std::mem::forget((scope.recv(&mut received, peer, 0)?, scope.send(&sent, peer, 0)?));
        Ok(())
    })?;
    assert!(received == vec![peer as u8; LARGE]);
    Ok(())
}

#[dunlin::test(ranks = 3)]
fn waiting_gives_the_memory_back(world: &Comm) -> Result<()> {
    let (rank, mut word, mut terms, mut unused) = (world.rank(), world.rank(), [1, 2], 0);
    world.scope(|scope| {
        let (never, sums) = (scope.recv(&mut unused, 0, 9)?, scope.all_reduce(&mut terms, Sum)?);
        let (word, _) = scope.broadcast(&mut word, 2)?.wait()?;
        *word += rank;
        let barrier = scope.barrier()?;
        while !barrier.is_complete() {}
        assert_eq!(sums.wait()?.0, [3, 6]);
        never.cancel();
        assert_eq!(never.wait()?.1.source(), None);
        Ok(())
    })?;
    assert_eq!(word, 2 + rank);
    Ok(())
}

#[dunlin::test(ranks = 1)]
fn an_error_or_a_panic_withdraws_a_scope_s_receives(world: &Comm) -> Result<()> {
    let mut room = 0;
    assert_eq!(
        class(world.scope(|scope| scope.recv(&mut room, 0, 0).and(scope.send(&1, 5, 0)).map(drop))),
        ErrorClass::Rank
    );
    let panicking = || {
        world.scope::<()>(|scope| {
            scope.recv(&mut room, 0, 0)?;
            panic!("on purpose")
        })
    };
    assert!(catch_unwind(AssertUnwindSafe(panicking)).is_err());
    world.send(&7, 0, 0)?;
    assert_eq!((world.recv(0, 0)?.0, room), (7, 0));
    Ok(())
}

#[dunlin::test(ranks = 2)]
fn a_future_that_must_wait_is_woken_and_not_spun(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        world.recv::<u8>(1, 0)?;
        std::thread::sleep(Duration::from_millis(200));
        return world.send(&[1, 2, 3], 1, 0);
    }
    let (mut receive, mut polls) = (world.recv_async(vec![0; 8], 0, 0)?, 0);
    world.send(&0u8, 0, 0)?;
    let (items, _) = block_on(poll_fn(|context| {
        polls += 1;
        std::pin::Pin::new(&mut receive).poll(context)
    }))?;
    assert_eq!(items, [1, 2, 3]);
    assert!(polls < 5000, "{polls}");
    Ok(())
}

#[dunlin::test(ranks = 3)]
fn futures_run_together_and_on_other_threads(world: &Comm) -> Result<()> {
    let sums = world.all_reduce_async(vec![world.rank(); 5000], Sum)?;
    let (copy, barrier) = (world.broadcast_async(vec![world.rank()], 1)?, world.barrier_async()?);
    let (copy, sums) = std::thread::spawn(|| block_on(zip(copy, sums))).join().unwrap();
    assert!(copy?.0 == [1] && sums?.0 == [3; 5000]);
    block_on(barrier)
}

#[dunlin::test(ranks = 2)]
fn a_dropped_or_forgotten_future_keeps_its_memory(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        drop(world.send_async(vec![1u8; LARGE], 1, 0)?);
        std::mem::forget(world.send_async(vec![2u8; LARGE], 1, 0)?);
        let reused = std::hint::black_box(vec![3u8; LARGE]);
        return world.barrier().and_then(|()| world.send(&reused, 1, 0));
    }
    drop(world.recv_async(vec![0u8; LARGE], 0, 5)?);
    world.barrier()?;
    for value in 1..=3 {
        assert!(world.recv_vec::<u8>(0, 0)?.0 == vec![value; LARGE]);
    }
    Ok(())
}

#[dunlin::test(ranks = 2)]
fn a_future_refuses_a_message_of_part_of_an_item(world: &Comm) -> Result<()> {
    let receive = world.recv_async(vec![0u32; 4], 1 - world.rank(), 0)?;
    world.send(&[0u8; 6], 1 - world.rank(), 0)?;
    assert_eq!(crate::class(block_on(receive)), dunlin::ErrorClass::Type);
    Ok(())
}
