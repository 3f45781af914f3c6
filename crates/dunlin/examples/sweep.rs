//! The Rust side of `cargo xtask bench`, which times the same steps as its C side. Each argument, `CASE:BYTES`, is
//! a point to time.

use std::time::Instant;

use dunlin::op::{Max, Sum};
use dunlin::{Comm, Result};

const SAMPLE_SECONDS: f64 = 0.006;
const WINDOW: usize = 64;
const STREAM_BYTES: usize = 4 << 20;
const LINE: usize = 64;

struct Bench {
    world: &'static Comm,
    peer: Option<usize>,
    bytes: usize,
    stamp: usize,
    sent: Vec<u8>,
    got: Vec<u8>,
    terms: Vec<f64>,
}

/// Does some operations, and returns how many.
type Step = fn(&mut Bench) -> Result<usize>;

fn main() -> Result<()> {
    let world = dunlin::launch(2)?;
    for point in std::env::args().skip(1) {
        let (case, bytes) = point.split_once(':').expect("CASE:BYTES");
        let bytes: usize = bytes.parse().expect("a size in bytes");
        let (peer, room) = (Some(world.rank() ^ 1), (bytes + LINE) * world.size() + 2 * STREAM_BYTES);
        let (peer, terms) = (peer.filter(|&peer| peer < world.size()), vec![0.0; bytes.div_ceil(8)]);
        let mut bench =
            Bench { world, peer, bytes, stamp: 0, sent: vec![0; room], got: vec![0; room], terms };
        let (step, mut steps) = (step(case), 1);
        bench.time(step, steps)?;
        while bench.time(step, steps)?.0 < SAMPLE_SECONDS {
            steps *= 2;
        }
        for _ in 0..3 {
            let (seconds, operations) = bench.time(step, steps)?;
            if world.rank() == 0 {
                println!("{point} {:.2} 0", 1e9 * seconds / operations as f64);
            }
        }
    }
    Ok(())
}

fn step(case: &str) -> Step {
    match case {
        "p2p.pingpong" => Bench::pingpong,
        "p2p.stream" => Bench::stream,
        "p2p.ring" => Bench::ring,
        "coll.barrier" => |b| b.world.barrier().map(|()| 1),
        "coll.bcast" => Bench::broadcast,
        "coll.allreduce" => Bench::all_reduce,
        "coll.alltoall" => Bench::all_to_all,
        _ => panic!("there is no case {case}"),
    }
}

/// As in a real program, a word of every cache line is written before it is sent, and read once it has come.
fn for_each_line(words: usize, mut visit: impl FnMut(usize)) {
    let mut word = 0;
    while word < words {
        visit(word);
        word += LINE / 8;
    }
}

fn fill(buffer: &mut [u8], stamp: usize) {
    let words = buffer.as_chunks_mut().0;
    for_each_line(words.len(), |word| words[word] = stamp.to_ne_bytes());
}

fn check(buffer: &[u8], stamp: usize) {
    let (words, mut difference) = (buffer.as_chunks().0, 0);
    for_each_line(words.len(), |word| difference |= usize::from_ne_bytes(words[word]) ^ stamp);
    assert_eq!(difference, 0);
}

impl Bench {
    /// The slowest rank's seconds, and the number of operations.
    fn time(&mut self, step: Step, steps: usize) -> Result<(f64, usize)> {
        self.world.barrier()?;
        let (start, mut operations) = (Instant::now(), 0);
        for _ in 0..steps {
            self.stamp += 1;
            operations += step(self)?;
        }
        Ok((self.world.all_reduce(start.elapsed().as_secs_f64(), Max)?, operations))
    }

    fn dirty(&mut self, bytes: usize) -> &mut Self {
        fill(&mut self.sent[..bytes], self.stamp);
        self
    }

    fn broadcast(&mut self) -> Result<usize> {
        let (data, root) = (&mut self.got[..self.bytes], self.stamp % self.world.size());
        if self.world.rank() == root {
            fill(data, self.stamp);
        }
        self.world.broadcast(&mut *data, root)?;
        check(data, self.stamp);
        Ok(1)
    }

    fn all_reduce(&mut self) -> Result<usize> {
        let (term, size) = (self.stamp as f64, self.world.size() as f64);
        for_each_line(self.terms.len(), |word| self.terms[word] = term);
        self.world.all_reduce_in_place(&mut self.terms, Sum)?;
        for_each_line(self.terms.len(), |word| assert!(self.terms[word] == term * size));
        Ok(1)
    }

    fn all_to_all(&mut self) -> Result<usize> {
        let (bytes, size) = (self.bytes, self.world.size());
        (0..size).for_each(|rank| fill(&mut self.sent[rank * bytes..][..bytes], self.stamp));
        self.world.all_to_all_into(&self.sent[..size * bytes], &mut self.got[..size * bytes])?;
        (0..size).for_each(|rank| check(&self.got[rank * bytes..][..bytes], self.stamp));
        Ok(1)
    }

    fn pingpong(&mut self) -> Result<usize> {
        for turn in 0..2 {
            if turn == self.world.rank() % 2 {
                self.dirty(self.bytes).world.send(&self.sent[..self.bytes], self.peer, 1)?;
            } else {
                self.world.recv_into(&mut self.got[..self.bytes], self.peer, 1)?;
                if self.peer.is_some() {
                    check(&self.got[..self.bytes], self.stamp);
                }
            }
        }
        Ok(2)
    }

    fn stream(&mut self) -> Result<usize> {
        let (world, peer, bytes, room) =
            (self.world, self.peer, self.bytes, self.bytes.max(1).next_multiple_of(LINE));
        let count = WINDOW.min(STREAM_BYTES / room + 1);
        if world.rank() % 2 == 0 {
            let parts = self.dirty(count * room).sent.chunks(room).take(count);
            world.scope(|scope| {
                { parts }.try_for_each(|part| scope.send(&part[..bytes], peer, 1).map(drop))
            })?;
            world.recv_into(&mut [0u8; 0], peer, 1)?;
        } else {
            let parts = self.got.chunks_mut(room).take(count);
            world.scope(|scope| {
                { parts }.try_for_each(|part| scope.recv(&mut part[..bytes], peer, 1).map(drop))
            })?;
            self.got.chunks(room).take(count).for_each(|part| check(&part[..bytes], self.stamp));
            world.send(&[0u8; 0], peer, 1)?;
        }
        Ok(count)
    }

    fn ring(&mut self) -> Result<usize> {
        let (rank, size) = (self.world.rank(), self.world.size());
        self.dirty(self.bytes).world.scope(|scope| {
            scope.recv(&mut self.got[..self.bytes], (rank + size - 1) % size, 1)?;
            scope.send(&self.sent[..self.bytes], (rank + 1) % size, 1).map(drop)
        })?;
        check(&self.got[..self.bytes], self.stamp);
        Ok(1)
    }
}
