//! What the TCP transport reads from outside: cards, handshakes and frames. No panic, nobody let in without
//! the key, no byte stored outside exposed memory, and the same frames however the stream is cut.
//!
//! The parsers are private and do no I/O, so their files are compiled in here.

#![no_main]
#![allow(dead_code, reason = "only the reading halves are used")]

#[path = "../../crates/transport/src/tcp/card.rs"]
mod card;
#[path = "../../crates/transport/src/tcp/exposure.rs"]
mod exposure;
#[path = "../../crates/transport/src/tcp/frame.rs"]
mod frame;
#[path = "../../crates/transport/src/tcp/handshake.rs"]
mod handshake;

use dunlin_transport::{Head, Peer, Region};

use crate::card::{Card, Contact, Identity};
use crate::exposure::Exposures;
use crate::frame::{Decoder, Frame, Malformed};
use crate::handshake::{Credentials, Handshake};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let [choice, cut, input @ ..] = bytes else { return };
    let cut = usize::from(*cut) + 1;
    match choice % 4 {
        0 => read_contact(&String::from_utf8_lossy(input)),
        side @ (1 | 2) => shake_hands(side == 1, input, cut),
        _ => assert_eq!(decode(input, cut), decode(input, 4096)),
    }
});

fn read_contact(text: &str) {
    if let Some(Contact { card, .. }) = Contact::parse(text) {
        assert_eq!(Card::parse(&card.to_string()), Some(card));
    }
}

fn shake_hands(is_caller: bool, mut input: &[u8], cut: usize) {
    let identity = Identity { job: 1, rank: 0 };
    let own = Credentials {
        identity,
        host: "h".into(),
        job_secret: handshake::random(),
        port_key: handshake::random(),
    };
    let mut end =
        if is_caller { Handshake::call(&own, 0, identity, own.job_secret).0 } else { Handshake::listen() };
    while let Some(piece) =
        input.split_off(..cut.min(end.wanted()).min(input.len())).filter(|piece| !piece.is_empty())
    {
        if end.handle(&own, piece).is_err() {
            return;
        }
        assert!(end.wanted() > 0 && (is_caller || end.nonce().is_none()));
    }
}

/// Reads as the transport does, at most `cut` bytes at a time. Gives the frames and the exposed memory.
fn decode(input: &[u8], cut: usize) -> (Vec<String>, Option<[u8; 300]>) {
    let (mut memory, mut frames) = ([0; 300], Vec::new());
    let mut exposures = Exposures::default();
    exposures.insert(Peer(0), Region { base: memory[100..].as_mut_ptr(), len: 100 });
    exposures.insert(Peer(1), Region { base: memory.as_mut_ptr(), len: 100 });
    let outcome = read_all(input, cut, &exposures, &mut frames);
    assert!(memory[..100].iter().chain(&memory[200..]).all(|&byte| byte == 0));
    // How much of a chunk lands before it is found to be too long does depend on the cuts.
    (frames, outcome.is_ok().then_some(memory))
}

fn read_all(
    mut input: &[u8],
    cut: usize,
    exposures: &Exposures,
    frames: &mut Vec<String>,
) -> Result<(), Malformed> {
    let mut decoder = Decoder::default();
    loop {
        // SAFETY: the exposed memory outlives this call.
        let due =
            decoder.due().map(|chunk| exposures.locate(Peer(0), chunk).map(|place| unsafe { &mut *place }));
        let mut piece = input.split_off(..cut.min(input.len())).unwrap_or_default();
        let place = due.transpose()?.unwrap_or_default();
        if piece.is_empty() {
            return Ok(());
        }
        let landed = std::io::Read::read(&mut piece, place).expect("reading a slice");
        decoder.room(cut)[..piece.len()].copy_from_slice(piece);
        decoder.filled(piece.len());
        frames.extend(decoder.landed(landed).map(|receipt| format!("landed {receipt}")));
        while let Some(frame) = decoder.next()? {
            let Frame::Data(chunk, data) = frame else {
                frames.push(format!("{frame:?}"));
                continue;
            };
            // SAFETY: as above.
            unsafe { (*exposures.locate(Peer(0), chunk)?).copy_from_slice(data) };
            frames.extend(chunk.receipt.map(|receipt| format!("landed {receipt}")));
        }
    }
}
