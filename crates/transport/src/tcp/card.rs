//! Who a process is and where it listens, as text that others can be handed.

use std::fmt;
use std::net::SocketAddr;

/// Names a process among all jobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// The job's random id.
    pub job: u64,
    /// The rank in that job.
    pub rank: u32,
}

/// One listening socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Address {
    pub socket: SocketAddr,
    /// The listener's own number for the interface.
    pub interface: u32,
}

/// What a process publishes. It holds nothing secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Card {
    pub identity: Identity,
    /// Equal for processes that share a loopback interface.
    pub stack: u64,
    pub host: String,
    pub addresses: Vec<Address>,
}

/// A card with the key that admits processes of other jobs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Contact {
    pub key: u128,
    pub card: Card,
}

impl Card {
    /// The longest host name on a card.
    pub const HOST_LEN: usize = 48;

    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        let job = u64::from_str_radix(fields.next()?, 16).ok()?;
        let identity = Identity { job, rank: fields.next()?.parse().ok()? };
        let stack = u64::from_str_radix(fields.next()?, 16).ok()?;
        let host = host_name(fields.next()?.as_bytes());
        let address = |field: &str| {
            let (socket, interface) = field.split_once('/')?;
            Some(Address { socket: socket.parse().ok()?, interface: interface.parse().ok()? })
        };
        Some(Self { identity, stack, host, addresses: fields.map(address).collect::<Option<_>>()? })
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x},{},{:x},{}", self.identity.job, self.identity.rank, self.stack, self.host)?;
        self.addresses.iter().try_for_each(|address| write!(f, ",{}/{}", address.socket, address.interface))
    }
}

impl Contact {
    /// Leaves room for a port's number within MPICH's `MPI_MAX_PORT_NAME`.
    const MAX_LEN: usize = crate::LONGEST_CONTACT;

    pub fn parse(text: &str) -> Option<Self> {
        let (key, card) = text.trim().split_once(',')?;
        Some(Self { key: u128::from_str_radix(key, 16).ok()?, card: Card::parse(card)? })
    }

    /// The text, with as many of the addresses as fit.
    pub fn into_text(mut self) -> String {
        loop {
            let text = format!("{:x},{}", self.key, self.card);
            if text.len() <= Self::MAX_LEN || self.card.addresses.pop().is_none() {
                return text;
            }
        }
    }
}

/// What of a host's name is fit for a card and for a terminal.
pub(super) fn host_name(raw: &[u8]) -> String {
    let plain = raw.iter().filter(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte));
    plain.take(Card::HOST_LEN).map(|&byte| char::from(byte)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_contact_with_many_addresses_keeps_the_first_ones() {
        let address = |n| Address { socket: format!("[fd00::{n}]:40000").parse().unwrap(), interface: n };
        let card = Card {
            identity: Identity { job: u64::MAX, rank: u32::MAX },
            stack: u64::MAX,
            host: host_name(b"a host;with,odd\x1bbytes"),
            addresses: (1..40).map(address).collect(),
        };
        assert_eq!(Card::parse(&card.to_string()).as_ref(), Some(&card));

        let text = Contact { key: u128::MAX, card: card.clone() }.into_text();
        assert!(text.len() <= Contact::MAX_LEN && !text.contains([' ', ';']));
        let kept = Contact::parse(&text).unwrap().card.addresses;
        assert!(kept.len() > 3 && card.addresses.starts_with(&kept));
    }
}
