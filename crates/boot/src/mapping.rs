//! `PMI_process_mapping`, in which Hydra and Slurm say which ranks share a node.
//!
//! ```text
//! mapping = "(vector," item {"," item} ")"
//! item    = block | "[" block {"," block} "]x" times
//! block   = "(" first node "," nodes "," ranks on each ")" | node
//! ```
//!
//! The list repeats until the ranks run out.

use crate::NodeMap;
use crate::nodes::Block;

/// The map of a job of `size` ranks. Anything that is not a mapping gives nothing.
///
/// It costs time by the length of the text, if that repeats only single blocks and numbers the nodes in order.
pub fn parse_mapping(text: &str, size: u32) -> Option<NodeMap> {
    let text: String = text.split_whitespace().collect();
    let mut rest = text.strip_prefix("(vector,")?;
    let mut items = list(&mut rest, item)?;
    if rest != ")" {
        return None;
    }
    if let [(_, times)] = &mut items[..] {
        *times = u32::MAX;
    }
    // A block that repeats alone is a longer block.
    let blocks = items.iter().cycle().flat_map(|(blocks, times)| {
        let (rounds, passes) = if blocks.len() == 1 { (*times, 1) } else { (1, *times) };
        let lengthen = move |block: &Block| Block { ranks: block.ranks.saturating_mul(rounds), ..*block };
        (0..passes).flat_map(move |_| blocks.iter().map(lengthen))
    });
    Some(NodeMap::from_blocks(blocks, size))
}

fn list<T>(rest: &mut &str, element: fn(&mut &str) -> Option<T>) -> Option<Vec<T>> {
    let mut elements = vec![element(rest)?];
    while skip(rest, ",").is_some() {
        elements.push(element(rest)?);
    }
    Some(elements)
}

/// Blocks, and how many times they come.
fn item(rest: &mut &str) -> Option<(Vec<Block>, u32)> {
    if skip(rest, "[").is_none() {
        return Some((vec![block(rest)?], 1));
    }
    let blocks = list(rest, block)?;
    skip(rest, "]x")?;
    Some((blocks, number(rest).filter(|times| *times > 0)?))
}

fn block(rest: &mut &str) -> Option<Block> {
    let [first_node, nodes, per_node] = match skip(rest, "(") {
        Some(()) => list(rest, number).filter(|_| skip(rest, ")").is_some())?.try_into().ok()?,
        None => [number(rest)?, 1, 1],
    };
    first_node.checked_add(nodes)?;
    let ranks = nodes.checked_mul(per_node).filter(|ranks| *ranks > 0)?;
    Some(Block { first_rank: 0, ranks, first_node, nodes, per_node })
}

fn number(rest: &mut &str) -> Option<u32> {
    let (digits, after) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    *rest = after;
    digits.parse().ok()
}

fn skip(rest: &mut &str, expected: &str) -> Option<()> {
    *rest = rest.strip_prefix(expected)?;
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(text: &str, size: u32) -> Option<(Vec<u32>, u32)> {
        parse_mapping(text, size).map(|map| ((0..size).map(|rank| map.node_of(rank)).collect(), map.count()))
    }

    #[test]
    fn a_mapping_repeats_until_the_ranks_run_out() {
        for (text, expected) in [
            ("(vector,(0,2,2),(2,2,4))", &[0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3][..]),
            ("(vector,(0,2,1))", &[0, 1, 0, 1, 0]),
            ("(vector,(0,4,2))", &[0, 0, 1]),
            ("(vector,[(0,2,1)]x2)", &[0, 1, 0, 1]),
            ("(vector, [(0,1,2), 1]x2, 2, [(1,2,1)]x2, 0)", &[0, 0, 1, 0, 0, 1, 2, 1, 2, 1, 2, 0]),
            ("(vector,(5,1,1),(2,2,1))", &[0, 1, 2, 0]),
        ] {
            let count = expected.iter().max().unwrap() + 1;
            assert_eq!(nodes(text, expected.len() as u32), Some((expected.into(), count)), "{text}");
        }
        for bad in [
            "",
            "(vector)",
            "(vector,(0,0,1))",
            "(vector,(0,1))",
            "(vector,(4294967295,2,1))",
            "(vector,[0]x0)",
        ] {
            assert_eq!(nodes(bad, 4), None, "{bad}");
        }
    }

    #[test]
    fn a_regular_mapping_costs_nothing_for_each_rank() {
        let map = parse_mapping("(vector,[(0,1000,2)]x2000000)", 4_000_000_000).unwrap();
        assert_eq!((map.count(), map.node_of(3_999_999_999), map.size_of(7)), (1000, 999, 4_000_000));
    }
}
