//! The values that ranks publish, such as their addresses.
//!
//! The root holds them all. Any other agent fetches a node's values from its parent when one is first asked for, and
//! keeps them until the next fence. So a job pays for the peers that it talks to, and no link carries a value twice.

use std::collections::{BTreeMap, HashMap};

use dunlin_boot::NodeMap;
use dunlin_boot::protocol::Reply;

use crate::tree::{Asker, Down, Up, Values};

pub(super) struct Store {
    agent: u32,
    /// By node and key.
    values: HashMap<(u32, String), Values>,
    /// The fetches under way, each with who waits for it and for which rank's value.
    waiting: HashMap<(u32, String), Vec<(Asker, u32)>>,
}

impl Store {
    pub(super) fn new(agent: u32) -> Self {
        Self { agent, values: HashMap::new(), waiting: HashMap::new() }
    }

    /// Serves a message on its way to the root, and returns what must go on.
    pub(super) fn handle_up(&mut self, nodes: &NodeMap, up: Up, downs: &mut Vec<Down>) -> Option<Up> {
        let is_root = self.agent == 0;
        match up {
            Up::Publish { rank, key, value } if is_root => {
                self.values.entry((nodes.node_of(rank), key)).or_default().insert(rank, value);
                None
            }
            Up::Fetch { asker, rank, key } => {
                let entry = (nodes.node_of(rank), key);
                if is_root || self.values.get(&entry).is_some_and(|values| values.contains_key(&rank)) {
                    downs.push(self.answer(asker, rank, &entry));
                    return None;
                }
                let waiting = self.waiting.entry(entry.clone()).or_default();
                waiting.push((asker, rank));
                let asker = Asker { agent: self.agent, client: 0 };
                (waiting.len() == 1).then_some(Up::Fetch { asker, rank, key: entry.1 })
            }
            other => Some(other),
        }
    }

    /// Takes the parent's answer to a fetch, and returns the answers for those who waited for it.
    pub(super) fn handle_fetched(&mut self, node: u32, key: String, values: Values) -> Vec<Down> {
        let entry = (node, key);
        self.values.insert(entry.clone(), values);
        let waiting = self.waiting.remove(&entry).unwrap_or_default();
        waiting.into_iter().map(|(asker, rank)| self.answer(asker, rank, &entry)).collect()
    }

    /// Ranks may have replaced their values before the fence. An answer that predates it has arrived by now.
    pub(super) fn handle_fence(&mut self) {
        if self.agent != 0 {
            self.values.clear();
        }
    }

    /// A client gets the one value, and an agent below all that the node has published under the key.
    fn answer(&self, asker: Asker, rank: u32, entry: &(u32, String)) -> Down {
        let values = self.values.get(entry).unwrap_or(const { &BTreeMap::new() });
        if asker.agent == self.agent {
            return Down::Reply(asker, Reply::Value(values.get(&rank).cloned()));
        }
        Down::Fetched { agent: asker.agent, node: entry.0, key: entry.1.clone(), values: values.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Looks up `ranks` from agent 1, all at once. Returns the values, and how many answers the root sent.
    fn look_up(
        [root, below]: &mut [Store; 2],
        nodes: &NodeMap,
        ranks: &[u32],
    ) -> (Vec<Option<Vec<u8>>>, usize) {
        let (mut replies, mut fetched) = (Vec::new(), Vec::new());
        for &rank in ranks {
            let fetch = Up::Fetch { asker: Asker { agent: 1, client: 1 }, rank, key: "k".into() };
            below
                .handle_up(nodes, fetch, &mut replies)
                .and_then(|up| root.handle_up(nodes, up, &mut fetched));
        }
        let sent = fetched.len();
        for down in fetched {
            let Down::Fetched { node, key, values, .. } = down else { panic!("{down:?}") };
            replies.extend(below.handle_fetched(node, key, values));
        }
        let value =
            |down| if let Down::Reply(_, Reply::Value(value)) = down { value } else { panic!("{down:?}") };
        (replies.into_iter().map(value).collect(), sent)
    }

    #[test]
    fn a_node_of_a_large_job_fetches_only_its_peers_nodes_and_each_once() {
        let nodes = NodeMap::from_hosts((0..128_000).map(|rank| rank / 128));
        let mut stores = [Store::new(0), Store::new(1)];
        let publish = |root: &mut Store, rank, byte| {
            root.handle_up(&nodes, Up::Publish { rank, key: "k".into(), value: vec![byte] }, &mut Vec::new());
        };
        assert_eq!(look_up(&mut stores, &nodes, &[256]), (vec![None], 1));
        (0..128_000).for_each(|rank| publish(&mut stores[0], rank, 1));
        let neighbours: Vec<u32> = (256..512).collect();
        assert_eq!(look_up(&mut stores, &nodes, &neighbours), (vec![Some(vec![1]); 256], 2));
        assert_eq!(look_up(&mut stores, &nodes, &neighbours).1, 0);

        publish(&mut stores[0], 256, 2);
        stores.iter_mut().for_each(Store::handle_fence);
        assert_eq!(look_up(&mut stores, &nodes, &[256]), (vec![Some(vec![2])], 1));
    }
}
