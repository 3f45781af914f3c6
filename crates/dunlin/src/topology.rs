//! Communicators whose ranks know their neighbours.

use std::ops::Deref;

use dunlin_mpi::ensure;
use dunlin_mpi::topology::{Axis, Cart, DistGraph, Neighbor, fill_dims};
use dunlin_observer::site;

use crate::address::raw;
use crate::data::{self, Data};
use crate::{Comm, Result};

/// The ranks of a communicator on a grid of `D` axes, in row-major order.
///
/// ```
/// let grid = dunlin::launch(4)?.grid([0, 0], [false, true])?;
/// assert_eq!(grid.shape(), [2, 2]);
///
/// // Beyond an edge the neighbour is `None`, and a message to or from it does nothing.
/// let [above, below] = grid.neighbors(0);
/// let mut from_above = usize::MAX;
/// grid.send_recv(&grid.rank(), below, &mut from_above, above, 0)?;
/// assert_eq!(from_above, above.unwrap_or(usize::MAX));
/// # Ok::<(), dunlin::Error>(())
/// ```
#[derive(Debug)]
pub struct Grid<const D: usize>(Comm);

/// The ranks of a communicator, joined by directed edges.
#[derive(Debug)]
pub struct Graph(Comm);

/// # Topologies
impl Comm {
    /// Arranges all the ranks on a grid. The axes whose length is given as 0 are made as equal as can be.
    pub fn grid<const D: usize>(&self, shape: [usize; D], periodic: [bool; D]) -> Result<Grid<D>> {
        let mut lengths = shape.map(|len| raw(len) as u32);
        fill_dims(self.size() as u32, &mut lengths)?;
        let axes = lengths.iter().zip(periodic).map(|(&len, periodic)| Axis { len: len as usize, periodic });
        let cart = Cart::new(axes.collect())?;
        ensure!(cart.size() == self.size(), Dims, "a grid of {shape:?} does not hold {} ranks", self.size());
        let comm = self.in_turn(|comm| comm.create_cart(cart))?;
        Ok(Grid(Comm::new(comm.expect("the grid holds every rank"))))
    }

    /// Joins the ranks by edges. Each names those that it hears from and those that it speaks to.
    pub fn graph(&self, sources: &[usize], destinations: &[usize]) -> Result<Graph> {
        let neighbors = |ranks: &[usize]| ranks.iter().map(|&rank| Neighbor { rank, weight: 1 }).collect();
        let graph =
            DistGraph { sources: neighbors(sources), destinations: neighbors(destinations), weighted: false };
        self.in_turn(|comm| comm.create_dist_graph_adjacent(graph)).map(|comm| Graph(Comm::new(comm)))
    }

    /// Sends neighbour `i` the value `outgoing(i)`, and returns `count` values, one from each.
    fn exchange<'a, T: Data>(&self, outgoing: impl Fn(usize) -> &'a T, count: usize) -> Result<Vec<T>> {
        let mut received = data::zeroed_vec::<T>(count)?;
        let first = received.as_mut_ptr();
        // SAFETY: the call is over when `perform` returns, and the caller has counted the neighbours.
        let call = unsafe {
            self.raw
                .neighbor_call(|i| Ok(data::buffer(outgoing(i), 1)), |i| Ok(data::buffer(first.add(i), 1)))?
        };
        self.perform(site!("MPI_Neighbor_alltoall"), data::item::<T>(), &call).map(|()| received)
    }
}

impl<const D: usize> Grid<D> {
    /// The ranks along each axis.
    pub fn shape(&self) -> [usize; D] {
        std::array::from_fn(|axis| self.cart().axes()[axis].len)
    }

    /// This rank's place.
    pub fn coords(&self) -> [usize; D] {
        let mut coords = self.cart().coords(self.rank()).expect("the grid holds every rank");
        std::array::from_fn(|_| coords.next().expect("the grid has `D` axes"))
    }

    /// The rank at a place, if there is one. Periodic axes wrap around.
    pub fn rank_at(&self, coords: [i32; D]) -> Option<usize> {
        self.cart().rank(|axis| Ok(coords[axis])).ok()
    }

    /// The ranks before and after this one along `axis`, which must be below `D`.
    #[track_caller]
    pub fn neighbors(&self, axis: usize) -> [Option<usize>; 2] {
        self.cart().shift(self.rank(), axis, 1).expect("an axis of the grid")
    }

    /// The ranks that differ from this one only along `axis`, which must be below `D`.
    #[track_caller]
    pub fn line(&self, axis: usize) -> Result<Grid<1>> {
        let mut keep = [false; D];
        keep[axis] = true;
        self.in_turn(|comm| comm.cart_sub(&keep)).map(|comm| Grid(Comm::new(comm)))
    }

    /// Sends each neighbour a value and receives one from it, both laid out as [`neighbors`](Self::neighbors).
    pub fn neighbor_all_to_all<T: Data>(&self, values: &[[T; 2]; D]) -> Result<[[Option<T>; 2]; D]> {
        let received = self.exchange(|index| &values.as_flattened()[index], 2 * D)?;
        Ok(std::array::from_fn(|axis| {
            let neighbors = self.neighbors(axis);
            [0, 1].map(|side| neighbors[side].map(|_| received[2 * axis + side]))
        }))
    }

    fn cart(&self) -> &Cart {
        self.raw.cart().expect("a grid is Cartesian")
    }
}

impl Graph {
    /// Sends `value` to every destination, and returns those of the sources, in their order.
    pub fn neighbor_all_gather<T: Data>(&self, value: T) -> Result<Vec<T>> {
        self.exchange(|_| &value, self.raw.dist_graph()?.sources.len())
    }

    /// Sends each destination its value, and returns those of the sources, in their order.
    pub fn neighbor_all_to_all<T: Data>(&self, values: &[T]) -> Result<Vec<T>> {
        let graph = self.raw.dist_graph()?;
        let (given, needed) = (values.len(), graph.destinations.len());
        ensure!(given == needed, Count, "there are {given} values for {needed} destinations");
        self.exchange(|index| &values[index], graph.sources.len())
    }
}

impl<const D: usize> Deref for Grid<D> {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}

impl Deref for Graph {
    type Target = Comm;

    fn deref(&self) -> &Comm {
        &self.0
    }
}
