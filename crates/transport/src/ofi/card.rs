//! A process's endpoints as text, and how two processes pair their rails.

use std::fmt;

/// Written as `provider,address@subnet,address@subnet`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Card {
    pub provider: String,
    pub rails: Vec<Endpoint>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Endpoint {
    pub address: Vec<u8>,
    /// Empty if the NIC has no IP address.
    pub subnet: String,
}

impl Card {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split(',');
        let provider = fields.next()?.into();
        let endpoint = |field: &str| {
            let (hex, subnet) = field.split_once('@')?;
            let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok());
            Some(Endpoint { address: bytes.collect::<Option<_>>()?, subnet: subnet.into() })
        };
        let rails: Vec<_> = fields.map(endpoint).collect::<Option<_>>()?;
        (1..=super::MAX_RAILS).contains(&rails.len()).then_some(Self { provider, rails })
    }

    /// Pairs own rails with a peer's: those on one subnet, and then the rest in order. The peer comes to the same
    /// pairs, though perhaps in another order.
    pub fn pair(&self, theirs: &Self) -> Vec<(usize, usize)> {
        let mut pairs: Vec<(usize, usize)> = Vec::new();
        for by_subnet in [true, false] {
            for (own, endpoint) in self.rails.iter().enumerate() {
                let is_free = |other: usize| pairs.iter().all(|pair| pair.0 != own && pair.1 != other);
                let fits = |&other: &usize| {
                    is_free(other) && (!by_subnet || theirs.rails[other].subnet == endpoint.subnet)
                };
                pairs.extend((0..theirs.rails.len()).find(fits).map(|other| (own, other)));
            }
        }
        pairs
    }
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.provider)?;
        self.rails.iter().try_for_each(|Endpoint { address, subnet }| {
            f.write_str(",")?;
            address.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
            write!(f, "@{subnet}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rails_pair_by_subnet_and_both_ends_agree() {
        let card = |subnets: &str| {
            let text = subnets.chars().fold("p".to_owned(), |text, subnet| format!("{text},0aff@{subnet}"));
            Card::parse(&text).filter(|card| card.to_string() == text).unwrap()
        };
        assert_eq!(card("ab").pair(&card("ba")), [(0, 1), (1, 0)]);
        assert_eq!(card("sab").pair(&card("b")), [(2, 0)]);
        assert_eq!(card("ab").pair(&card("xyz")), [(0, 0), (1, 1)]);
        let mut random = fastrand::Rng::with_seed(1);
        let mut any = || card(&(0..random.u8(1..=4)).map(|_| random.char('a'..='d')).collect::<String>());
        for _ in 0..500 {
            let (one, other) = (any(), any());
            let (mut pairs, mut mirrored) = (one.pair(&other), other.pair(&one));
            mirrored.iter_mut().for_each(|pair| *pair = (pair.1, pair.0));
            pairs.sort();
            mirrored.sort();
            assert_eq!((pairs.len(), pairs), (one.rails.len().min(other.rails.len()), mirrored));
        }
    }
}
