//! A long broadcast to a few large caches. The root publishes each piece to its own cache alone. A few ranks there, its
//! *relays*, each publish a slice to their like in every other cache, and those publish it to the rest of theirs.
//!
//! More ranks than relays in each cache.
//! One wait for each piece, or two at a relay. A line that crosses between caches is slow to read and to write again,
//! and each relay has only its slice of those, where the root of a flat broadcast has them all.

use std::ops::Range;

use dunlin_datatype::Buffer;
use hashbrown::HashMap;
use smallvec::SmallVec;

use super::fold::pass_on;
use super::hierarchy::Domains;
use super::ring::{MAX_PAYLOAD, Ranks};
use super::segment::{Audience, Flow, Outgoing, Segment, Tag, copy_out};
use crate::error::Result;
use crate::grain::LINE;

/// Of each cache. A rank reads all those of its own.
const RELAYS: usize = 15;

/// The ranks of each last-level cache.
pub(super) struct Caches {
    ranks: Vec<Vec<u32>>,
    cache_of: Vec<usize>,
}

impl Caches {
    pub fn new(domains: &[Domains]) -> Self {
        let (mut places, mut ranks, mut cache_of) = (HashMap::new(), Vec::<Vec<u32>>::new(), Vec::new());
        for (rank, [cache, ..]) in (0..).zip(domains) {
            let place = *places.entry(cache).or_insert(ranks.len());
            ranks.resize_with(ranks.len().max(place + 1), Vec::new);
            ranks[place].push(rank);
            cache_of.push(place);
        }
        Self { ranks, cache_of }
    }

    pub fn count(&self) -> usize {
        self.ranks.len()
    }

    /// Whether each cache has its relays, none of which is the root.
    pub fn have_relays(&self) -> bool {
        self.ranks.iter().all(|ranks| ranks.len() > RELAYS)
    }

    /// The buffer is not empty, and there are [relays](Self::have_relays).
    pub async fn bcast(&self, segment: &Segment, tag: Tag, buffer: &Buffer, root: usize) -> Result {
        let me = segment.rank();
        let (here, home) = (self.cache_of[me], self.cache_of[root]);
        let relays_of =
            |cache: usize| self.ranks[cache].iter().copied().filter(|&rank| rank as usize != root);
        let relays: SmallVec<[_; RELAYS]> = relays_of(here).take(RELAYS).collect();
        let own = relays.iter().position(|&rank| rank as usize == me);
        let like = |cache| relays_of(cache).nth(own?);
        let abroad: SmallVec<[_; 8]> =
            (0..self.count()).filter(|&cache| cache != home).filter_map(like).collect();
        let neighbours = Ranks::Listed(&self.ranks[here]);
        let (source, audience) = match like(home) {
            Some(relay) if here != home => {
                (relay as usize, Audience { readers: neighbours, writers: Ranks::Listed(&relays) })
            }
            _ => (root, Audience::of(Ranks::Listed(&abroad))),
        };
        let longest = buffer.len().div_ceil(buffer.len().div_ceil(MAX_PAYLOAD)).next_multiple_of(LINE);
        for offset in (0..buffer.len()).step_by(longest) {
            let (step, len) = (segment.step(), longest.min(buffer.len() - offset));
            let bound = |index: usize| (index * len.div_ceil(LINE) / RELAYS * LINE).min(len);
            let slice = |index: usize| bound(index)..bound(index + 1);
            // SAFETY: it is called once `rank` has published that range of the piece to this one.
            let store = |rank: usize, Range { start, end }| unsafe {
                copy_out(
                    segment.default_read(),
                    buffer,
                    offset + start..offset + end,
                    segment.payload(rank, step),
                );
            };
            if let Some(own) = own.map(slice) {
                segment.receive(step, tag, Ranks::only(source)).await?;
                let start = if source == root { own.start } else { 0 };
                // SAFETY: the source has published the slice, and the payload has room for it.
                let fill = |outgoing: Outgoing| unsafe {
                    pass_on(outgoing.start, segment.payload(source, step).add(start), own.len());
                };
                segment.send((step, own.len(), Flow::Local), tag, audience, fill).await;
            }
            if me == root {
                // SAFETY: the payload has room for the piece.
                let fill = |outgoing: Outgoing| unsafe { outgoing.copy_in(0, buffer, offset..offset + len) };
                segment.send((step, len, Flow::Local), tag, Audience::of(neighbours), fill).await;
            } else if here == home {
                segment.receive(step, tag, Ranks::only(root)).await?;
                store(root, 0..len);
            } else {
                segment.receive(step, tag, Ranks::Listed(&relays)).await?;
                relays.iter().enumerate().for_each(|(index, &relay)| store(relay as usize, slice(index)));
            }
            segment.finish(step, false);
        }
        Ok(())
    }
}
