//! How the ranks of a node come to have a segment, or agree to do without.

use bytemuck::{Pod, Zeroable};
use dunlin_runtime::memory::Extent;

use super::node::Node;
use super::pool::Mapped;
use super::pool::Proposed;
use super::ring::MAX_RANKS;
use super::segment::Segment;
use crate::error::Result;
use crate::message;
use crate::subgroup::Subgroup;

/// What a rank tells the others when they set up a segment.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Proposal {
    extent: Extent,
    has_ring: u32,
    is_oversubscribed: u32,
}

/// Sets up a segment for `group`. If any rank cannot, none gets one.
pub(super) async fn segment(group: Subgroup<'_>, node: &'static dyn Node) -> Result<Option<Segment>> {
    if !(2..=MAX_RANKS).contains(&group.size) {
        return Ok(None);
    }
    let own = node.pool().take(group.settings().shared_teams, |len| node.allocate(len));
    let proposal = Proposal {
        extent: own.as_ref().map_or_else(Extent::zeroed, |ring| ring.extent),
        has_ring: own.is_some().into(),
        is_oversubscribed: node.is_oversubscribed().into(),
    };
    let mut own = Proposed(node.pool(), own);
    let agreed = map_others(group, node, proposal).await?;
    Ok(match (own.1.take(), agreed) {
        (Some(own), Some((mut rings, is_oversubscribed))) => {
            rings.insert(group.rank, own);
            // SAFETY: each rank has taken an empty ring from its pool for this segment.
            Some(unsafe { Segment::new(group, node, rings, is_oversubscribed) })
        }
        (own, _) => {
            own.into_iter().for_each(|own| node.pool().retire(own, Box::default()));
            None
        }
    })
}

/// The other ranks' rings and whether any rank finds the node oversubscribed, if all ranks could map all rings.
async fn map_others(
    group: Subgroup<'_>,
    node: &dyn Node,
    proposal: Proposal,
) -> Result<Option<(Vec<Mapped>, bool)>> {
    let proposals = message::share(group, proposal).await?;
    if proposals.iter().any(|proposal| proposal.has_ring == 0) {
        return Ok(None);
    }
    let others = proposals.iter().enumerate().filter(|&(rank, _)| rank != group.rank);
    let rings: Option<Vec<_>> =
        others.map(|(_, &Proposal { extent, .. })| node.pool().map(extent, || node.attach(extent))).collect();
    let all_mapped = !message::share(group, u8::from(rings.is_some())).await?.contains(&0);
    let is_oversubscribed = proposals.iter().any(|proposal| proposal.is_oversubscribed != 0);
    Ok(rings.filter(|_| all_mapped).map(|rings| (rings, is_oversubscribed)))
}
