//! Cartesian topologies (MPI 5.0, sections 8.5.1, 8.5.6 and 8.5.7).

use std::sync::Arc;

use super::{Links, Topology};
use crate::{Comm, Result};

/// A grid in row-major order. With no axes it is a single process.
pub struct Cart {
    axes: Vec<Axis>,
    size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    pub len: usize,
    pub periodic: bool,
}

impl Cart {
    pub fn new(axes: Vec<Axis>) -> Result<Self> {
        if let Some(index) = axes.iter().position(|axis| axis.len == 0) {
            return Err(error!(Dims, "dims[{index}] is 0, but it must be positive"));
        }
        let size = axes.iter().fold(1, |size: usize, axis| size.saturating_mul(axis.len));
        Ok(Self { axes, size })
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn coords(&self, rank: usize) -> Result<impl Iterator<Item = usize>> {
        ensure!(rank < self.size, Rank, "rank is {rank}, but the grid has only {} processes", self.size);
        Ok((0..self.axes.len()).map(move |axis| self.coord(rank, axis)))
    }

    /// The rank at the coordinates that `coords` gives for each axis. They wrap around on periodic axes.
    pub fn rank(&self, coords: impl Fn(usize) -> Result<i32>) -> Result<usize> {
        self.axes.iter().enumerate().try_fold(0, |rank, (index, axis)| {
            let coord = coords(index)?;
            let outside = || error!(Arg, "coords[{index}] is {coord}, outside a dimension of {}", axis.len);
            Ok(rank * axis.len + axis.wrap(coord.into()).ok_or_else(outside)?)
        })
    }

    /// The ranks `distance` before and after `rank` along `axis`, where the grid has them.
    pub fn shift(&self, rank: usize, axis: usize, distance: i32) -> Result<[Option<usize>; 2]> {
        let axes = self.axes.len();
        let class = if axes == 0 { crate::ErrorClass::Topology } else { crate::ErrorClass::Dims };
        if axis >= axes {
            return Err(crate::Error::new(
                class,
                format_args!("direction is {axis}, but the grid has {axes} dimensions"),
            ));
        }
        Ok([-i64::from(distance), distance.into()].map(|distance| self.step(rank, axis, distance)))
    }

    /// A block sent down an axis arrives as the one from above, and the other way round (section 8.6). That
    /// matters where both neighbours are one process, so the upward block goes first.
    pub(super) fn links(&self, rank: usize) -> (Links, Links) {
        let link = |index: usize| Some((index, self.step(rank, index / 2, [-1, 1][index % 2])?));
        let indexes = 0..2 * self.axes.len();
        (indexes.clone().filter_map(link).collect(), indexes.filter_map(|index| link(index ^ 1)).collect())
    }

    fn stride(&self, axis: usize) -> usize {
        self.axes[axis + 1..].iter().map(|axis| axis.len).product()
    }

    fn coord(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride(axis) % self.axes[axis].len
    }

    fn step(&self, rank: usize, axis: usize, distance: i64) -> Option<usize> {
        let (from, stride) = (self.coord(rank, axis), self.stride(axis));
        Some(rank - from * stride + self.axes[axis].wrap(from as i64 + distance)? * stride)
    }
}

impl Axis {
    fn wrap(self, coord: i64) -> Option<usize> {
        match usize::try_from(coord) {
            Ok(inside) if inside < self.len => Some(inside),
            _ => self.periodic.then(|| coord.rem_euclid(self.len as i64) as usize),
        }
    }
}

impl Comm {
    /// Processes beyond the grid get no communicator.
    pub fn create_cart(&self, cart: Cart) -> Result<Option<Arc<Comm>>> {
        self.arrange_first(cart.size, Topology::Cart(cart))
    }

    /// The part of the grid that holds this process and extends along the axes to `keep`.
    pub fn cart_sub(&self, keep: &[bool]) -> Result<Arc<Comm>> {
        let cart = self.cart()?;
        ensure!(keep.len() == cart.axes.len(), Dims, "the grid has {} dimensions", cart.axes.len());
        let (mut ranks, mut axes) = (vec![0], Vec::new());
        for (index, (&axis, &kept)) in cart.axes.iter().zip(keep).enumerate() {
            let own = cart.coord(self.rank(), index) as i32;
            let coords = if kept { 0..axis.len as i32 } else { own..own + 1 };
            ranks = ranks
                .iter()
                .flat_map(|rank| coords.clone().map(move |c| rank * axis.len as i32 + c))
                .collect();
            axes.extend(kept.then_some(axis));
        }
        let sub = self.arrange(&self.group().include(&ranks)?, Topology::Cart(Cart::new(axes)?))?;
        Ok(sub.expect("a process lies in its own part of the grid"))
    }
}
