//! Virtual topologies (MPI 5.0, chapter 8). Processes keep their ranks, as the standard allows.

mod cart;
mod dims;
mod distributed;
mod graph;

use std::sync::Arc;

pub use self::cart::{Axis, Cart};
pub use self::dims::fill_dims;
pub use self::distributed::{DistGraph, Neighbor};
pub use self::graph::Graph;
use crate::{Comm, Group, Result};

/// The arrangement of a communicator's processes.
pub enum Topology {
    Cart(Cart),
    Graph(Graph),
    DistGraph(DistGraph),
}

/// For each neighbour that exists: the index of its block in a neighbourhood collective, and its rank.
pub type Links = Vec<(usize, usize)>;

impl Topology {
    /// The sources and the destinations of `rank`, each in the order in which their messages match.
    pub fn links(&self, rank: usize) -> (Links, Links) {
        let of =
            |neighbors: &[Neighbor]| neighbors.iter().map(|neighbor| neighbor.rank).enumerate().collect();
        match self {
            Self::Cart(cart) => cart.links(rank),
            Self::Graph(graph) => {
                let links: Links = graph.row(rank).iter().copied().enumerate().collect();
                (links.clone(), links)
            }
            Self::DistGraph(graph) => (of(&graph.sources), of(&graph.destinations)),
        }
    }
}

impl Comm {
    pub fn topology(&self) -> Option<&Topology> {
        self.topology_slot().get().map(|topology| &**topology)
    }

    pub fn require_topology(&self) -> Result<&Topology> {
        self.topology().ok_or_else(|| error!(Topology, "{self} has no topology"))
    }

    pub fn cart(&self) -> Result<&Cart> {
        match self.topology() {
            Some(Topology::Cart(cart)) => Ok(cart),
            _ => Err(error!(Topology, "{self} has no Cartesian topology")),
        }
    }

    pub fn graph(&self) -> Result<&Graph> {
        match self.topology() {
            Some(Topology::Graph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "{self} has no graph topology")),
        }
    }

    pub fn dist_graph(&self) -> Result<&DistGraph> {
        match self.topology() {
            Some(Topology::DistGraph(graph)) => Ok(graph),
            _ => Err(error!(Topology, "{self} has no distributed graph topology")),
        }
    }

    /// This process's rank in a topology of `size` processes, if it gets one.
    pub fn map_onto(&self, size: usize) -> Result<Option<usize>> {
        self.require_intra()?;
        ensure!(
            size <= self.size(),
            Arg,
            "the topology needs {size} processes, but {self} has {}",
            self.size()
        );
        Ok(Some(self.rank()).filter(|&rank| rank < size))
    }

    /// Gives the first `size` processes a communicator with `topology`. It sends nothing.
    fn arrange_first(&self, size: usize, topology: Topology) -> Result<Option<Arc<Comm>>> {
        self.map_onto(size)?;
        let all: &[_] = &[[0, size as i32 - 1, 1]];
        self.arrange(&self.group().include_ranges(if size > 0 { all } else { &[] })?, topology)
    }

    fn arrange(&self, group: &Group, topology: Topology) -> Result<Option<Arc<Comm>>> {
        let comm = self.create(group)?;
        if let Some(comm) = &comm {
            comm.topology_slot().get_or_init(|| Arc::new(topology));
        }
        Ok(comm)
    }
}

/// Checks that the element of the array `name` is one of `size` ranks.
fn check_rank(name: &str, rank: usize, size: usize) -> Result<()> {
    ensure!(rank < size, Rank, "{name} holds {rank}, but there are only {size} processes");
    Ok(())
}
