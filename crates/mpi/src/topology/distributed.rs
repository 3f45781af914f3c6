//! Graph topologies of which each process knows its own edges (MPI 5.0, section 8.5.4).

use std::sync::Arc;

use dunlin_datatype::Buffer;

use super::{Topology, check_rank};
use crate::coll::{Blocks, Call};
use crate::{Comm, Result};

/// The edges that end and that begin at one process.
pub struct DistGraph {
    pub sources: Vec<Neighbor>,
    pub destinations: Vec<Neighbor>,
    /// Whether the program gave weights. If it did not, the neighbours' weights mean nothing.
    pub weighted: bool,
}

/// The other end of an edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Neighbor {
    pub rank: usize,
    pub weight: u32,
}

/// An edge on its way to one of its ends: whether that is its source, the other end, and the weight.
type Record = [u32; 3];

impl Comm {
    /// Each process passes its own edges. It sends nothing.
    pub fn create_dist_graph_adjacent(&self, graph: DistGraph) -> Result<Arc<Comm>> {
        for (name, neighbors) in [("sources", &graph.sources), ("destinations", &graph.destinations)] {
            neighbors.iter().try_for_each(|neighbor| check_rank(name, neighbor.rank, self.size()))?;
        }
        let comm = self.arrange_first(self.size(), Topology::DistGraph(graph))?;
        Ok(comm.expect("every process is in the graph"))
    }

    /// Each process passes any of the edges, as their source and destination.
    pub fn create_dist_graph(&self, edges: &[(usize, Neighbor)], weighted: bool) -> Result<Arc<Comm>> {
        self.require_intra()?;
        let mut outgoing: Vec<Vec<Record>> = vec![Vec::new(); self.size()];
        for &(source, Neighbor { rank, weight }) in edges {
            check_rank("sources", source, self.size())?;
            check_rank("destinations", rank, self.size())?;
            outgoing[source].push([1, rank as u32, weight]);
            outgoing[rank].push([0, source as u32, weight]);
        }
        let mut graph = DistGraph { sources: Vec::new(), destinations: Vec::new(), weighted };
        for [leaves, rank, weight] in self.deliver(outgoing)?.into_iter().flatten() {
            let neighbors = if leaves == 1 { &mut graph.destinations } else { &mut graph.sources };
            neighbors.push(Neighbor { rank: rank as usize, weight });
        }
        self.create_dist_graph_adjacent(graph)
    }

    /// Sends each rank its list, and returns those that the ranks have for this one.
    fn deliver(&self, mut outgoing: Vec<Vec<Record>>) -> Result<Vec<Vec<Record>>> {
        const NAME: &str = "MPI_Dist_graph_create";
        fn lend<T>(items: &mut [T]) -> Buffer {
            // SAFETY: the vectors below outlast the blocking calls that use them, and hold plain numbers.
            unsafe { Buffer::bytes(items.as_mut_ptr().cast(), size_of_val(items)) }
        }
        let blocks =
            |lists: &mut [Vec<Record>]| Blocks::Uneven(lists.iter_mut().map(|list| lend(list)).collect());

        let mut counts: Vec<u64> = outgoing.iter().map(|records| records.len() as u64).collect();
        let recv = Blocks::Even { all: lend(&mut counts), each: size_of::<u64>() };
        self.collective(NAME, &Call::Alltoall { send: None, recv })?;
        let mut incoming: Vec<_> =
            counts.iter().map(|&count| vec![Record::default(); count as usize]).collect();
        self.collective(
            NAME,
            &Call::Alltoall { send: Some(blocks(&mut outgoing)), recv: blocks(&mut incoming) },
        )?;
        Ok(incoming)
    }
}
