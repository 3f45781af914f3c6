//! How the ranks of a node come to have a board, or agree to do without.

use bytemuck::{Pod, Zeroable};
use dunlin_runtime::memory::Extent;

use super::board::{Board, MAX_POST};
use super::lane::Mapped;
use crate::party::Party;
use crate::{Result, message};

/// With more ranks on a node, a post could not hold a cache line for each.
const MAX_RANKS: usize = MAX_POST / 64;

/// What a rank tells the others when they set up a board.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    extent: Extent,
    has_lane: u32,
    crowded: u32,
}

impl Board {
    /// Sets up a board for `party`, with `turn` as its first. If any rank cannot, none gets one.
    pub async fn agree(party: Party<'_>, turn: u64) -> Result<Option<Box<Self>>> {
        let network = party.team.network();
        if !(2..=MAX_RANKS).contains(&party.size) {
            return Ok(None);
        }
        let lent = network.supply().lend(network);
        let extent = lent.as_ref().map_or_else(Extent::zeroed, |lane| lane.extent);
        let offer =
            Offer { extent, has_lane: lent.is_some().into(), crowded: network.is_oversubscribed().into() };
        match (lent, Self::attach(party, offer).await) {
            (Some(own), Ok(Some((mut lanes, crowded)))) => {
                lanes.insert(party.rank, own);
                Ok(Some(Box::new(Self::new(party, lanes, crowded, turn))))
            }
            (lent, outcome) => {
                if let Some(own) = lent {
                    // After an error, the others may believe in the board.
                    network.supply().retire(own, if outcome.is_ok() { 0 } else { party.size });
                }
                outcome.map(|_| None)
            }
        }
    }

    /// The other ranks' lanes and whether any rank is crowded, if all ranks could map all lanes.
    async fn attach(party: Party<'_>, offer: Offer) -> Result<Option<(Vec<Mapped>, bool)>> {
        let offers = message::share(party, offer).await?;
        if offers.iter().any(|offer| offer.has_lane == 0) {
            return Ok(None);
        }
        let others = offers.iter().enumerate().filter(|&(rank, _)| rank != party.rank);
        let network = party.team.network();
        let lanes: Option<Vec<_>> =
            others.map(|(_, offer)| network.supply().attach(network, offer.extent)).collect();
        let all_mapped = !message::share(party, u8::from(lanes.is_some())).await?.contains(&0);
        let crowded = offers.iter().any(|offer| offer.crowded != 0);
        Ok(lanes.filter(|_| all_mapped).map(|lanes| (lanes, crowded)))
    }
}
