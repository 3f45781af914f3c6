//! The public interface, on real ranks.

mod coll;
mod failure;
mod nonblocking;
mod one_sided;
mod p2p;
mod symmetric;

/// A type with padding, whose fields the compiler reorders.
#[derive(Clone, Copy, Debug, Default, PartialEq, dunlin::Data)]
struct Particle {
    kind: u8,
    position: [f64; 3],
    id: u32,
}

fn particle(id: usize) -> Particle {
    Particle { kind: id as u8, position: [id as f64, 0.5, -1.0], id: id as u32 }
}

fn class<T>(result: dunlin::Result<T>) -> dunlin::ErrorClass {
    result.err().expect("an error").class()
}
