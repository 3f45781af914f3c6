//! What the engine relies on in a transport that matches tags.

use std::collections::VecDeque;

use dunlin_datatype::Buffer;
use dunlin_transport::{Matcher, Payload, Peer, Transport};

use crate::job::{Job, bytes, head};

/// Makes a module of tests for the matcher of the transport that `$make(ranks)` gives a job of.
macro_rules! matching {
    ($name:ident, $make:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn tags_match_in_order_whichever_side_comes_first() {
                crate::matching::tags_match_in_order_whichever_side_comes_first($make(2))
            }

            #[test]
            fn a_recalled_receive_takes_nothing() {
                crate::matching::a_recalled_receive_takes_nothing($make(2))
            }
        }
    };
}

/// Compares with a plain list.
pub fn tags_match_in_order_whichever_side_comes_first<T: Transport>(mut job: Job<T>) {
    // As the exchange of context ids does. The `tcp` provider keeps unmatched messages only from peers that it knows.
    job.signal(0, 1);
    job.signal(1, 0);
    let mut random = fastrand::Rng::with_seed(3);
    let limits = matcher(&mut job, 1).limits();
    let top = 1 << (limits.tag_bits - 1);
    for round in 0..60 {
        let count = random.usize(1..=limits.receives.min(12));
        let tags: Vec<u64> = (0..count).map(|_| [1, 2, top][random.usize(..3)]).collect();
        let mut unmatched: VecDeque<_> = (0..).zip(tags.iter().copied()).collect();
        let mut receives = Vec::new();
        while !unmatched.is_empty() {
            let (tag, ignored) =
                (unmatched[random.usize(..unmatched.len())].1, [0, 3, top | 3][random.usize(..3)]);
            let oldest = unmatched.iter().position(|&(_, sent)| (sent ^ tag) & !ignored == 0).unwrap();
            receives.push((tag, ignored, unmatched.remove(oldest).unwrap().0));
        }
        for is_sending in [round % 2 == 0, round % 2 == 1] {
            for (number, (&sent, &(tag, ignored, _))) in (0..).zip(tags.iter().zip(&receives)) {
                match is_sending {
                    true => send(&mut job, sent, number.into(), limits.payload >> random.u8(..12)),
                    false => job.until(|job| matcher(job, 1).post(tag, ignored, number).is_ok()),
                }
            }
            job.signal(0, 1);
        }
        job.until(|job| job.ends[1].matched.len() == count);
        for token in std::mem::take(&mut job.ends[1].matched) {
            let (packet, number) = (matcher(&mut job, 1).take(token).unwrap(), receives[token as usize].2);
            assert_eq!((packet.peer, packet.head), (Peer(0), head(number)), "round {round}");
            // SAFETY: a payload stays in place until the next post or take.
            assert!(unsafe { &*packet.payload } == bytes(number, packet.payload.len()));
        }
    }
}

pub fn a_recalled_receive_takes_nothing<T: Transport>(mut job: Job<T>) {
    job.until(|job| matcher(job, 1).post(7, 0, 1).is_ok());
    matcher(&mut job, 1).recall(1);
    job.until(|job| job.ends[1].matched == [1]);
    assert!(matcher(&mut job, 1).take(1).is_none());

    send(&mut job, 7, 5, 8);
    job.until(|job| matcher(job, 1).post(7, 0, 2).is_ok());
    job.until(|job| job.ends[1].matched == [1, 2]);
    matcher(&mut job, 1).recall(2);
    assert_eq!(matcher(&mut job, 1).take(2).unwrap().head, head(5));
}

fn matcher<T: Transport>(job: &mut Job<T>, rank: usize) -> &mut dyn Matcher {
    job.ends[rank].transport.matcher().expect("the transport matches tags")
}

fn send<T: Transport>(job: &mut Job<T>, tag: u64, number: u64, len: usize) {
    let data = bytes(number, len);
    // SAFETY: `data` outlives the buffer.
    let buffer = unsafe { Buffer::bytes(data.as_ptr(), len) };
    job.until(|job| matcher(job, 0).send(Peer(1), tag, head(number), Payload::all(&buffer)).is_ok());
}
