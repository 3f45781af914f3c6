//! The frames between ranks, agents and commands: no panic, and what is read can be written again.

#![no_main]

use dunlin_boot::protocol::{SpawnRequest, Reply, Request};
use dunlin_boot::wire::{VERSION, decode, encode};
use dunlin_launcher::tree::{Down, Up};

macro_rules! try_each {
    ($frame:expr, $($message:ty),+) => {$(
        if let Ok(Some((message, size))) = decode::<$message>($frame) {
            assert!(size <= $frame.len());
            let again = encode(&message);
            assert_eq!(encode(&decode::<$message>(&again).unwrap().unwrap().0), again);
        }
    )+};
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let framed = [&VERSION.to_le_bytes(), &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    for frame in [bytes, &framed] {
        try_each!(frame, Request, Reply, SpawnRequest, Up, Down);
    }
});
