//! How both ends of a new connection prove who they are. There is no I/O here.
//!
//! ```text
//! caller   -> Greeting   both identities, a nonce, MAC(greeting)
//! listener -> Reply      a nonce, MAC(greeting, nonce); or a refusal
//! caller   -> Proof      MAC(greeting, nonce) under another label
//! ```
//!
//! Within a job the key is the job's secret; between jobs it is the key in the listener's contact.
//! The first MAC could be a replay, so it only tells a slow peer from a stranger.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use dunlin_sys::random;
use hmac_sha256::HMAC;

use super::card::{Card, Identity, host_name};

/// Changes with any layout here or in `frame`, and with the meaning of the engine's packets.
const WIRE_VERSION: u32 = 1;
const MAGIC: [u8; 8] = *b"dunlin\0t";

pub(super) type Secret = [u8; 32];
type Mac = [u8; 32];

/// Who this process is, and what it takes as proof.
pub(super) struct Credentials {
    pub identity: Identity,
    pub host: String,
    pub job_secret: Secret,
    /// Admits processes of other jobs.
    pub port_key: u128,
}

/// What a handshake has established about the other end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PeerInfo {
    pub identity: Identity,
    pub host: String,
    /// Its own number for its interface.
    pub interface: u32,
}

/// One end of a handshake.
pub(super) struct Handshake {
    stage: Stage,
    key: Secret,
    greeting: Greeting,
    challenge: [u8; 16],
    input: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    AwaitGreeting,
    AwaitReply,
    AwaitProof,
    Proven,
}

/// Why a handshake ends badly, and what to tell the other end.
#[derive(Debug)]
pub(super) struct Rejection {
    pub reason: String,
    pub reply: Vec<u8>,
}

/// Starts a greeting and a reply in every version.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Preamble {
    magic: [u8; 8],
    version: u32,
    refusal: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Greeting {
    preamble: Preamble,
    /// The caller's, then the listener's.
    jobs: [u64; 2],
    ranks: [u32; 2],
    interface: u64,
    host: [u8; Card::HOST_LEN],
    nonce: [u8; 16],
}

const WRONG_PROCESS: u32 = 1;
const WRONG_KEY: u32 = 2;
const WRONG_VERSION: u32 = 3;

impl Handshake {
    /// The caller's end, and its first message.
    pub fn call(own: &Credentials, interface: u32, callee: Identity, key: Secret) -> (Self, Vec<u8>) {
        let mut greeting = Greeting {
            preamble: Preamble::new(0),
            jobs: [own.identity.job, callee.job],
            ranks: [own.identity.rank, callee.rank],
            interface: interface.into(),
            host: [0; _],
            nonce: random(),
        };
        greeting.host[..own.host.len()].copy_from_slice(own.host.as_bytes());
        let this = Self { stage: Stage::AwaitReply, key, greeting, ..Self::listen() };
        let message = [bytes_of(&greeting), &this.mac(b"greeting").finalize()].concat();
        (this, message)
    }

    /// The listener's end.
    pub fn listen() -> Self {
        Self {
            stage: Stage::AwaitGreeting,
            key: [0; _],
            greeting: Zeroable::zeroed(),
            challenge: [0; _],
            input: vec![],
        }
    }

    /// How many more bytes may be read for [`Self::handle`]; none once the other end is proven.
    pub fn wanted(&self) -> usize {
        let len = match self.stage {
            Stage::AwaitGreeting => size_of::<Greeting>() + size_of::<Mac>(),
            Stage::AwaitReply => size_of::<Preamble>() + self.challenge.len() + size_of::<Mac>(),
            Stage::AwaitProof => size_of::<Mac>(),
            Stage::Proven => 0,
        };
        len - self.input.len()
    }

    /// The nonce of a greeting whose MAC was right.
    pub fn nonce(&self) -> Option<[u8; 16]> {
        (self.stage != Stage::AwaitGreeting).then_some(self.greeting.nonce)
    }

    /// Who the greeting says is calling.
    pub fn caller(&self) -> PeerInfo {
        let Greeting { jobs: [job, _], ranks: [rank, _], interface, host, .. } = self.greeting;
        PeerInfo { identity: Identity { job, rank }, host: host_name(&host), interface: interface as u32 }
    }

    /// Takes input, and returns what to send.
    pub fn handle(&mut self, own: &Credentials, bytes: &[u8]) -> Result<Vec<u8>, Rejection> {
        assert!(bytes.len() <= self.wanted());
        self.input.extend_from_slice(bytes);
        if matches!(self.stage, Stage::AwaitGreeting | Stage::AwaitReply) {
            Preamble::check(&self.input)?;
        }
        if self.wanted() > 0 || self.stage == Stage::Proven {
            return Ok(Vec::new());
        }
        let message = std::mem::take(&mut self.input);
        let (body, mac) = message.split_last_chunk().expect("every message ends with a MAC");
        match self.stage {
            Stage::AwaitGreeting => self.handle_greeting(own, pod_read_unaligned(body), mac),
            Stage::AwaitReply => {
                self.challenge = pod_read_unaligned(&body[size_of::<Preamble>()..]);
                self.verify(b"reply", mac, Stage::Proven)?;
                Ok(self.mac(b"proof").finalize().to_vec())
            }
            Stage::AwaitProof | Stage::Proven => {
                self.verify(b"proof", mac, Stage::Proven).map(|()| Vec::new())
            }
        }
    }

    fn handle_greeting(
        &mut self,
        own: &Credentials,
        greeting: Greeting,
        mac: &Mac,
    ) -> Result<Vec<u8>, Rejection> {
        self.greeting = greeting;
        let callee = Identity { job: greeting.jobs[1], rank: greeting.ranks[1] };
        if callee != own.identity || self.caller().identity == callee {
            return Err(Rejection::new("it wants another process", WRONG_PROCESS));
        }
        self.key =
            if greeting.jobs[0] == own.identity.job { own.job_secret } else { port_secret(own.port_key) };
        self.verify(b"greeting", mac, Stage::AwaitProof)?;
        self.challenge = random();
        Ok([bytes_of(&Preamble::new(0)), &self.challenge, &self.mac(b"reply").finalize()].concat())
    }

    fn verify(&mut self, label: &[u8], mac: &Mac, next: Stage) -> Result<(), Rejection> {
        if !self.mac(label).finalize_verify(mac) {
            return Err(Rejection::new("it does not know the job's secret", WRONG_KEY));
        }
        self.stage = next;
        Ok(())
    }

    fn mac(&self, label: &[u8]) -> HMAC {
        let mut mac = HMAC::new(self.key);
        [bytes_of(&self.greeting), &self.challenge, label].into_iter().for_each(|part| mac.update(part));
        mac
    }
}

impl Preamble {
    fn new(refusal: u32) -> Self {
        Self { magic: MAGIC, version: WIRE_VERSION, refusal }
    }

    /// Judges as much of a preamble as has come.
    fn check(input: &[u8]) -> Result<(), Rejection> {
        let silently = |reason: &str| Err(Rejection { reason: reason.into(), reply: Vec::new() });
        if input.iter().zip(MAGIC).any(|(&got, expected)| got != expected) {
            return silently("something other than Dunlin answers there");
        }
        let Some(bytes) = input.get(..size_of::<Self>()) else { return Ok(()) };
        match pod_read_unaligned(bytes) {
            Self { version: WIRE_VERSION, refusal: 0, .. } => Ok(()),
            Self { version: WIRE_VERSION, refusal: WRONG_KEY, .. } => {
                silently("it does not accept our secret")
            }
            Self { version: WIRE_VERSION, .. } => silently("another process answers there"),
            Self { version, .. } => Err(Rejection::new(
                &format!("it speaks wire version {version}, and this Dunlin version {WIRE_VERSION}"),
                WRONG_VERSION,
            )),
        }
    }
}

impl Rejection {
    fn new(reason: &str, refusal: u32) -> Self {
        Self { reason: reason.into(), reply: bytes_of(&Preamble::new(refusal)).to_vec() }
    }
}

pub(super) fn port_secret(key: u128) -> Secret {
    bytemuck::cast([key, 0])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(job: u64, rank: u32) -> Credentials {
        Credentials {
            identity: Identity { job, rank },
            host: "h".into(),
            job_secret: [job as u8; 32],
            port_key: 7,
        }
    }

    /// Runs a handshake a byte at a time, letting `tamper` at each, and returns all that was sent.
    fn shake(
        ends: [&Credentials; 2],
        key: Secret,
        tamper: impl Fn(usize, u8) -> u8,
    ) -> Result<Vec<u8>, String> {
        let (caller, mut message) = Handshake::call(ends[0], 3, ends[1].identity, key);
        let (mut states, mut wire) = ([caller, Handshake::listen()], Vec::new());
        for side in [1, 0, 1] {
            for byte in std::mem::take(&mut message) {
                wire.push(tamper(wire.len(), byte));
                message = states[side].handle(ends[side], &wire[wire.len() - 1..]).map_err(|no| no.reason)?;
            }
        }
        assert!(states.iter().all(|state| state.wanted() == 0));
        assert_eq!(
            states[1].caller(),
            PeerInfo { identity: ends[0].identity, host: "h".into(), interface: 3 }
        );
        Ok(wire)
    }

    #[test]
    fn only_the_right_key_is_accepted_and_it_never_travels() {
        let (callee, sibling, foreigner) = (process(1, 0), process(1, 1), process(2, 0));
        let wire = shake([&sibling, &callee], callee.job_secret, |_, byte| byte).unwrap();
        assert!(!wire.windows(8).any(|window| window == &callee.job_secret[..8]));
        shake([&foreigner, &callee], port_secret(7), |_, byte| byte).unwrap();
        shake([&foreigner, &callee], port_secret(8), |_, byte| byte).unwrap_err();
        shake([&sibling, &callee], port_secret(7), |_, byte| byte).unwrap_err();
    }

    #[test]
    fn any_changed_byte_and_any_replay_is_rejected() {
        let (ends, key) = ([&process(1, 1), &process(1, 0)], [1; 32]);
        let recorded = shake(ends, key, |_, byte| byte).unwrap();
        for place in 0..recorded.len() {
            shake(ends, key, |at, byte| byte ^ u8::from(at == place)).unwrap_err();
        }
        let mut listener = Handshake::listen();
        listener.handle(ends[1], &recorded[..listener.wanted()]).unwrap();
        listener.handle(ends[1], recorded.last_chunk::<32>().unwrap()).unwrap_err();
    }

    #[test]
    fn another_version_is_named() {
        let reason =
            shake([&process(1, 1), &process(1, 0)], [1; 32], |at, byte| if at == 8 { 99 } else { byte });
        assert!(reason.unwrap_err().contains("wire version 99"));
    }
}
