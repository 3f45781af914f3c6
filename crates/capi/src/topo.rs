//! Virtual topologies.

use std::sync::Arc;

use dunlin_mpi::topology::{self, Axis, Cart, DistGraph, Graph, Neighbor, Topology};
use dunlin_mpi::{Comm, Info, PROC_NULL, Result, ensure, error};
use smallvec::SmallVec;

use crate::arg::{Array, ArrayOut};
use crate::consts;

pub fn topo_test(comm: &Comm) -> Result<Option<i32>> {
    Ok(comm.topology().map(|topology| match topology {
        Topology::Cart(_) => consts::CART,
        Topology::Graph(_) => consts::GRAPH,
        Topology::DistGraph(_) => consts::DIST_GRAPH,
    }))
}

#[inline]
pub fn dims_create(processes: u32, count: usize, given: Array<i32>) -> Result<SmallVec<[u32; 8]>> {
    let mut dims = SmallVec::new();
    for index in 0..count {
        dims.push(length(index, given.get(index)?)?);
    }
    topology::fill_dims(processes, &mut dims)?;
    Ok(dims)
}

pub fn cart_create(
    comm: &Comm,
    dims: Vec<i32>,
    periods: Vec<bool>,
    _reorder: bool,
) -> Result<Option<Arc<Comm>>> {
    comm.create_cart(cart(&dims, periods)?)
}

pub fn cart_map(comm: &Comm, dims: Vec<i32>, periods: Vec<bool>) -> Result<Option<usize>> {
    comm.map_onto(cart(&dims, periods)?.size())
}

pub fn cartdim_get(comm: &Comm) -> Result<usize> {
    Ok(comm.cart()?.axes().len())
}

pub fn cart_get(
    comm: &Comm,
    dims: ArrayOut<usize>,
    periods: ArrayOut<bool>,
    coords: ArrayOut<usize>,
) -> Result<()> {
    let axes = comm.cart()?.axes();
    dims.write(axes.iter().map(|axis| axis.len))?;
    periods.write(axes.iter().map(|axis| axis.periodic))?;
    cart_coords(comm, comm.rank(), coords)
}

pub fn cart_coords(comm: &Comm, rank: usize, coords: ArrayOut<usize>) -> Result<()> {
    coords.write(comm.cart()?.coords(rank)?)
}

pub fn cart_rank(comm: &Comm, coords: Array<i32>) -> Result<usize> {
    comm.cart()?.rank(|axis| coords.get(axis))
}

pub fn cart_shift(comm: &Comm, axis: usize, distance: i32) -> Result<(i32, i32)> {
    let ranks = comm.cart()?.shift(comm.rank(), axis, distance)?;
    Ok(ranks.map(|rank| rank.map_or(PROC_NULL, |rank| rank as i32)).into())
}

pub fn cart_sub(comm: &Comm, keep: Array<bool>) -> Result<Arc<Comm>> {
    comm.cart_sub(&keep.read(comm.cart()?.axes().len())?)
}

pub fn graph_create(
    comm: &Comm,
    index: Vec<usize>,
    edges: Array<usize>,
    _reorder: bool,
) -> Result<Option<Arc<Comm>>> {
    comm.create_graph(graph(index, &edges)?)
}

pub fn graph_map(comm: &Comm, index: Vec<usize>, edges: Array<usize>) -> Result<Option<usize>> {
    comm.map_onto(graph(index, &edges)?.index().len())
}

pub fn graphdims_get(comm: &Comm) -> Result<(usize, usize)> {
    comm.graph().map(|graph| (graph.index().len(), graph.edges().len()))
}

pub fn graph_get(comm: &Comm, index: ArrayOut<usize>, edges: ArrayOut<usize>) -> Result<()> {
    let graph = comm.graph()?;
    index.write(graph.index().iter().copied())?;
    edges.write(graph.edges().iter().copied())
}

pub fn graph_neighbors_count(comm: &Comm, rank: usize) -> Result<usize> {
    Ok(comm.graph()?.neighbors(rank)?.len())
}

pub fn graph_neighbors(comm: &Comm, rank: usize, neighbors: ArrayOut<usize>) -> Result<()> {
    neighbors.write(comm.graph()?.neighbors(rank)?.iter().copied())
}

pub fn dist_graph_create_adjacent(
    comm: &Comm,
    sources: Vec<usize>,
    source_weights: Option<Array<u32>>,
    destinations: Vec<usize>,
    destination_weights: Option<Array<u32>>,
    _info: Info,
    _reorder: bool,
) -> Result<Arc<Comm>> {
    let weighted = source_weights.is_some() && destination_weights.is_some();
    let mixed = |weights: &Option<_>, ranks: &[_]| !weighted && weights.is_some() && !ranks.is_empty();
    ensure!(
        !mixed(&source_weights, &sources) && !mixed(&destination_weights, &destinations),
        Arg,
        "only one of sourceweights and destweights is MPI_UNWEIGHTED"
    );
    let (sources, destinations) =
        (weigh(sources, source_weights)?, weigh(destinations, destination_weights)?);
    comm.create_dist_graph_adjacent(DistGraph { sources, destinations, weighted })
}

pub fn dist_graph_create(
    comm: &Comm,
    sources: Vec<usize>,
    degrees: Vec<usize>,
    destinations: Array<usize>,
    weights: Option<Array<u32>>,
    _info: Info,
    _reorder: bool,
) -> Result<Arc<Comm>> {
    let weighted = weights.is_some();
    let destinations = weigh(destinations.read(degrees.iter().sum())?, weights)?;
    let sources =
        sources.into_iter().zip(degrees).flat_map(|(source, degree)| std::iter::repeat_n(source, degree));
    comm.create_dist_graph(&sources.zip(destinations).collect::<Vec<_>>(), weighted)
}

pub fn dist_graph_neighbors_count(comm: &Comm) -> Result<(usize, usize, bool)> {
    comm.dist_graph().map(|graph| (graph.sources.len(), graph.destinations.len(), graph.weighted))
}

pub fn dist_graph_neighbors(
    comm: &Comm,
    sources: ArrayOut<usize>,
    source_weights: Option<ArrayOut<u32>>,
    destinations: ArrayOut<usize>,
    destination_weights: Option<ArrayOut<u32>>,
) -> Result<()> {
    let graph = comm.dist_graph()?;
    let sides =
        [(&graph.sources, sources, source_weights), (&graph.destinations, destinations, destination_weights)];
    for (neighbors, ranks, weights) in sides {
        let neighbors = neighbors.iter().take(ranks.capacity().unwrap_or(usize::MAX));
        ranks.write(neighbors.clone().map(|neighbor| neighbor.rank))?;
        if let Some(weights) = weights.filter(|_| graph.weighted) {
            weights.write(neighbors.map(|neighbor| neighbor.weight))?;
        }
    }
    Ok(())
}

fn length(index: usize, len: i32) -> Result<u32> {
    u32::try_from(len).map_err(|_| error!(Dims, "dims[{index}] is {len}: it must not be negative"))
}

fn lengths(dims: &[i32]) -> Result<Vec<u32>> {
    dims.iter().enumerate().map(|(index, &len)| length(index, len)).collect()
}

fn cart(dims: &[i32], periods: Vec<bool>) -> Result<Cart> {
    let axes = lengths(dims)?.into_iter().zip(periods);
    Cart::new(axes.map(|(len, periodic)| Axis { len: len as usize, periodic }).collect())
}

fn graph(index: Vec<usize>, edges: &Array<usize>) -> Result<Graph> {
    let edges = edges.read(index.last().copied().unwrap_or(0))?;
    Graph::new(index, edges)
}

fn weigh(ranks: Vec<usize>, weights: Option<Array<u32>>) -> Result<Vec<Neighbor>> {
    let weight = |index| weights.as_ref().map_or(Ok(1), |weights| weights.get(index));
    ranks.into_iter().enumerate().map(|(index, rank)| Ok(Neighbor { rank, weight: weight(index)? })).collect()
}
