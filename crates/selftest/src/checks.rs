//! Messages, collectives and windows, at lengths that take each of their protocols.

use dunlin::op::{BitXor, Sum};
use dunlin::{Comm, Result};

use crate::pattern::{Faults, words};
use crate::ranks::{Ranks, neighbours};

type Run = fn(&Ranks) -> Result<Faults>;

pub(crate) const ALL: [(&str, Run); 3] =
    [("messages", messages), ("collectives", collectives), ("windows", windows)];

/// In words of 8 bytes: inline, eager, in fragments, by rendezvous, and striped over every rail.
const LENGTHS: [usize; 6] = [1, 13, 625, 8_193, 70_001, 600_011];
/// An all-to-all of more ranks is left to smaller communicators, to keep the test short.
const MOST_IN_ALL_TO_ALL: usize = 256;

fn messages(ranks: &Ranks) -> Result<Faults> {
    let mut faults = Faults::default();
    for ring in ranks.rings() {
        let (before, after) = neighbours(ring);
        let sender = name_before(ranks, ring)?;
        for len in LENGTHS {
            let mut room = vec![0; len];
            ring.send_recv(&words(ring.rank(), len), after, &mut room, before, 0)?;
            faults.compare(&room, &words(before, len), || format!("{}, from {sender}", ranks.name()));
        }
    }
    Ok(faults)
}

fn collectives(ranks: &Ranks) -> Result<Faults> {
    let (world, mut faults) = (ranks.world, Faults::default());
    let (rank, size) = (world.rank(), world.size());
    let after = |call: &'static str| move || format!("{}, after {call}", ranks.name());
    for (turn, &len) in LENGTHS[..5].iter().enumerate() {
        let (root, expected) = (turn * (size - 1) / 4, words(turn, len));
        let mut data = if rank == root { expected.clone() } else { vec![0; len] };
        world.broadcast(&mut data, root)?;
        faults.compare(&data, &expected, after("a broadcast"));

        // Every rank's words but the first's and the last's cancel out, and each is needed for that.
        let mut data = words(rank, len);
        xor(&mut data, &words(rank + 1, len));
        world.all_reduce_in_place(&mut data, BitXor)?;
        xor(&mut data, &words(size, len));
        faults.compare(&data, &words(0, len), after("an allreduce"));
    }
    faults.compare(&[world.scan(rank, Sum)?], &[rank * (rank + 1) / 2], after("a scan"));
    faults.compare(&world.all_gather(rank)?, &Vec::from_iter(0..size), after("an allgather"));

    let comms = if size <= MOST_IN_ALL_TO_ALL { vec![world] } else { vec![&ranks.node, &ranks.column] };
    for comm in comms {
        let block = |from: usize, to: usize| words(from * comm.size() + to, 5);
        let out: Vec<_> = (0..comm.size()).flat_map(|to| block(comm.rank(), to)).collect();
        let expected: Vec<_> = (0..comm.size()).flat_map(|from| block(from, comm.rank())).collect();
        faults.compare(&comm.all_to_all(&out)?, &expected, after("an all-to-all"));
    }
    Ok(faults)
}

fn windows(ranks: &Ranks) -> Result<Faults> {
    const ADDITIONS: u64 = 20;
    let (lengths, mut faults) = (&LENGTHS[..5], Faults::default());
    for ring in ranks.rings() {
        let ((before, after), rank) = (neighbours(ring), ring.rank());
        let sender = name_before(ranks, ring)?;
        let what = |call| format!("{}, after {call} with {sender}", ranks.name());
        // Word 0 is a counter, and the data follows it.
        let window = ring.window::<u64>(1 + lengths[lengths.len() - 1])?;
        for &len in lengths {
            window.put(&words(rank, len), after, 1)?;
            window.barrier()?;
            faults.compare(&window.get_vec(rank, 1..1 + len)?, &words(before, len), || what("a put"));
            let second_before = (before + ring.size() - 1) % ring.size();
            faults
                .compare(&window.get_vec(before, 1..1 + len)?, &words(second_before, len), || what("a get"));
            window.barrier()?;
        }
        // The owner competes with its neighbour for the counter.
        for target in (0..ADDITIONS).flat_map(|_| [after, rank]) {
            window.fetch_op(1, target, 0, Sum)?;
        }
        window.barrier()?;
        faults.compare(&[window.get(rank, 0)?], &[2 * ADDITIONS], || what("atomic additions"));
    }
    Ok(faults)
}

/// The name of the rank before this one.
fn name_before(ranks: &Ranks, ring: &Comm) -> Result<String> {
    let ((before, after), mut room) = (neighbours(ring), [0u8; 512]);
    ring.send_recv(ranks.name().as_bytes(), after, &mut room[..], before, 0)?;
    Ok(String::from_utf8_lossy(&room).trim_end_matches('\0').into())
}

fn xor(data: &mut [u64], other: &[u64]) {
    data.iter_mut().zip(other).for_each(|(word, other)| *word ^= other);
}
