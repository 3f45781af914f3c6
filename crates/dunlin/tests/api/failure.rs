//! One rank fails while the others wait. The job must end, and say where and why.

use dunlin::{Comm, Result};

#[dunlin::test(ranks = 3)]
#[should_panic(expected = "rank 2 panicked: the mesh is inside out")]
fn a_panic_names_its_rank(world: &Comm) -> Result<()> {
    assert!(world.rank() != 2, "the mesh is inside out");
    world.barrier()
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "dest is 7")]
fn an_error_is_shown(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        world.send(&0, 7, 0)?;
    }
    world.barrier()
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "rank 0 panicked: half way")]
fn a_panic_with_a_send_in_flight_does_not_wait_for_it(world: &Comm) -> Result<()> {
    let data = vec![0u8; 1 << 22];
    world.scope(|scope| {
        scope.barrier()?;
        scope.send(&data, 1 - world.rank(), 0)?;
        assert!(world.rank() != 0, "half way");
        Ok(())
    })
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "panicked: no order")]
fn a_panic_in_an_operator_cannot_be_caught(world: &Comm) {
    let reduce = || world.all_reduce(1, |_: u8, _: u8| panic!("no order"));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(reduce)).is_err());
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "giving up")]
fn abort_shows_its_message(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        dunlin::abort(3, "giving up");
    }
    world.barrier()
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "deadlock")]
fn a_deadlock_is_reported(world: &Comm) -> Result<()> {
    world.recv::<u8>(1 - world.rank(), 0).map(drop)
}

#[dunlin::test(ranks = 2, timeout = 1)]
#[should_panic(expected = "time limit")]
fn a_test_has_a_time_limit(_: &Comm) {
    std::thread::sleep(std::time::Duration::from_secs(600));
}

struct Loud;

impl Drop for Loud {
    fn drop(&mut self) {
        panic!("a captured value's destructor");
    }
}

/// Leaves a reduction to end, and its closure to be dropped, inside an unrelated receive.
fn receive_beside_a_loud_reduction(world: &Comm) -> Result<()> {
    if world.rank() == 1 {
        world.recv::<u8>(0, 1)?;
        world.all_reduce_async(vec![1u64], |a: u64, b: u64| a + b).map(std::mem::forget)?;
        return world.recv::<u8>(0, 2).map(drop);
    }
    let loud = Loud;
    let sum = move |a: u64, b: u64| (a + b, &loud).0;
    std::mem::forget(world.all_reduce_async(vec![1u64], sum)?);
    world.send(&0u8, 1, 1)?;
    let receive = || world.recv_into(&mut vec![0u64; 100], 1, 7);
    let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(receive)).is_err();
    dunlin::abort(2, &format!("the receive has returned or unwound ({unwound})"))
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "rank 0 panicked: a captured value's destructor")]
fn a_panic_never_unwinds_through_a_posted_receive(world: &Comm) -> Result<()> {
    receive_beside_a_loud_reduction(world)
}

#[dunlin::test(ranks = 2)]
#[should_panic(expected = "rank 0 panicked: a captured value's destructor")]
fn nor_does_it_on_a_thread_that_is_unwinding_already(world: &Comm) {
    struct Receives<'a>(&'a Comm);
    impl Drop for Receives<'_> {
        fn drop(&mut self) {
            receive_beside_a_loud_reduction(self.0).unwrap();
        }
    }
    let _receives = Receives(world);
    panic!("the first panic");
}

#[dunlin::test(ranks = 3)]
fn a_revocation_ends_waits_and_the_ranks_go_on_in_a_new_communicator(world: &Comm) -> Result<()> {
    let comm = world.duplicate()?;
    assert_eq!(comm.agree(7 - comm.rank() as u32)?, 4);
    if comm.rank() == 0 {
        comm.revoke()?;
    }
    assert_eq!(comm.barrier().unwrap_err().class(), dunlin::ErrorClass::Revoked);
    assert!(comm.is_revoked() && comm.failed_ranks().is_empty());
    comm.shrink()?.barrier()
}

/// Runs another test of this executable with a parameter turned on, and gives all that it printed.
fn run_with(variable: &str, test: &str) -> (bool, String) {
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--include-ignored", "--nocapture", test]).env(variable, "1").output().unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[dunlin::test(ranks = 4)]
fn whoever_lives_adds_up_the_ranks(world: &Comm) -> Result<()> {
    let mut comm = world.duplicate()?;
    if comm.rank() == 2 && std::env::var_os("DUNLIN_FAULT_TOLERANCE").is_some() {
        std::process::abort();
    }
    let sum = loop {
        let sum = comm.all_reduce(world.rank(), |a: usize, b: usize| a + b);
        match (comm.agree(sum.is_ok().into()), sum) {
            (Ok(1), Ok(sum)) => break sum,
            _ => comm = comm.shrink()?,
        }
    };
    assert_eq!(sum, if comm.size() == 4 { 6 } else { 4 });
    println!("{} ranks are left, and {:?} failed", comm.size(), world.failed_ranks());
    Ok(())
}

#[test]
fn survivors_of_a_real_death_go_on() {
    let (_, text) = run_with("DUNLIN_FAULT_TOLERANCE", "whoever_lives");
    assert_eq!(text.matches("3 ranks are left, and [2] failed").count(), 3, "{text}");
}

#[dunlin::test(ranks = 2)]
fn mistyped_data_arrives_unless_it_is_checked(world: &Comm) -> Result<()> {
    if world.rank() == 0 {
        world.send(&1i32, 1, 0)?;
        world.send(&(1u16, 2i64), 1, 0)?;
        return world.broadcast(&mut [7i8], 0);
    }
    assert_eq!(world.recv::<f32>(0, 0)?.0.to_bits(), 1);
    world.scope(|scope| scope.recv(Box::leak(Box::new((0u16, 0f64))), 0, 0).map(drop))?;
    world.broadcast(&mut [0u8], 0)?;
    Ok(())
}

#[test]
fn the_checker_names_both_sides_of_a_mistyped_message() {
    let (has_passed, text) = run_with("DUNLIN_CHECK", "mistyped_data_arrives");
    for words in
        ["sends MPI_INT32_T", "receives MPI_FLOAT", "from byte 2 on", "receives MPI_DOUBLE", "(failure.rs:"]
    {
        assert!(!has_passed && text.contains(words), "{text}");
    }
    assert!(!text.contains("MPI_Bcast"), "{text}");
}

#[test]
fn correct_programs_draw_no_report() {
    let (has_passed, text) = run_with("DUNLIN_CHECK", "coll::");
    assert!(has_passed && !text.contains("check:"), "{text}");
}
