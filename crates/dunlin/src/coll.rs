//! Blocking collectives.
//!
//! Every `unsafe` block here lends memory to a call that is over when `perform` returns.

use dunlin_datatype::{Buffer, Reduction};
use dunlin_mpi::coll::{Blocks, Call, Root, Shares};
use dunlin_mpi::{Request, ensure};
use dunlin_observer::{Site, site};

use crate::address::raw;
use crate::check::Check;
use crate::data::sealed::{Memory, MemoryMut};
use crate::data::{Shape, item, zeroed, zeroed_vec};
use crate::op::Op;
use crate::{Comm, Data, Ragged, Result, Sink};

/// # Collectives that move data
///
/// Every rank makes the same calls in the same order. Those named for slices take a different length from each
/// rank, and first exchange the lengths. An argument that only the root needs is ignored on the other ranks.
///
/// ```
/// let world = dunlin::launch(3)?;
/// assert_eq!(world.all_gather(10 * world.rank())?, [0, 10, 20]);
///
/// let all = world.all_gather_slices(&vec![1.5; world.rank()])?;
/// assert_eq!(all[2], [1.5, 1.5]);
/// assert_eq!(all.into_flat().len(), 3);
/// # Ok::<(), dunlin::Error>(())
/// ```
impl Comm {
    /// Waits until every rank has called it.
    #[inline]
    pub fn barrier(&self) -> Result<()> {
        self.perform(site!("MPI_Barrier"), item::<u8>(), &Call::Barrier)
    }

    /// Overwrites `data` with that of `root`, which has the same length.
    #[inline]
    pub fn broadcast(&self, data: &mut (impl Sink + ?Sized), root: usize) -> Result<()> {
        // SAFETY: see the module.
        let buffer = unsafe { data.sink() };
        self.perform(site!("MPI_Bcast"), data.item(), &Call::Bcast { buffer, root: self.root(root)? })
    }

    /// The `items` of `root`, however many.
    pub fn broadcast_vec<T: Data>(&self, items: Vec<T>, root: usize) -> Result<Vec<T>> {
        let mut count = items.len();
        self.broadcast(&mut count, root)?;
        let mut items = if self.rank() == root { items } else { zeroed_vec(count)? };
        self.broadcast(&mut items, root).map(|()| items)
    }

    /// Every rank's value, on `root`.
    pub fn gather<T: Data>(&self, value: T, root: usize) -> Result<Option<Vec<T>>> {
        let mut all = (self.rank() == root).then(|| zeroed_vec(self.size())).transpose()?;
        // SAFETY: see the module.
        let (send, all_sink) = unsafe { (Some(value.source()), all.as_mut().map(|all| all.sink())) };
        let recv = all_sink.map_or(Blocks::NO_EVEN, |all| self.even(all));
        self.perform(site!("MPI_Gather"), item::<T>(), &Call::Gather { send, recv, root: self.root(root)? })
            .map(|()| all)
    }

    /// Every rank's slice, on `root`.
    pub fn gather_slices<T: Data>(&self, items: &[T], root: usize) -> Result<Option<Ragged<T>>> {
        let mut all = self.gather(items.len(), root)?.map(Ragged::zeroed).transpose()?;
        // SAFETY: see the module.
        let (send, recv) =
            unsafe { (Some(items.source()), all.as_mut().map_or(Blocks::NO_UNEVEN, |all| all.blocks())) };
        self.perform(site!("MPI_Gatherv"), item::<T>(), &Call::Gather { send, recv, root: self.root(root)? })
            .map(|()| all)
    }

    /// Every rank's value.
    pub fn all_gather<T: Data>(&self, value: T) -> Result<Vec<T>> {
        let mut all = zeroed_vec(self.size())?;
        self.all_gather_into(&[value], &mut all).map(|()| all)
    }

    /// Every rank's slice.
    pub fn all_gather_slices<T: Data>(&self, items: &[T]) -> Result<Ragged<T>> {
        let mut all = Ragged::zeroed(self.all_gather(items.len())?)?;
        // SAFETY: see the module.
        let call = unsafe { Call::Allgather { send: Some(items.source()), recv: all.blocks() } };
        self.perform(site!("MPI_Allgatherv"), item::<T>(), &call).map(|()| all)
    }

    /// Fills `all` with every rank's `items`, which are as many on each.
    #[inline]
    pub fn all_gather_into<T: Data>(&self, items: &[T], all: &mut [T]) -> Result<()> {
        let (each, room) = (items.len(), all.len());
        ensure!(
            self.share(room)? == each,
            Count,
            "{} ranks give {each} items each, not {room} in all",
            self.size()
        );
        // SAFETY: see the module.
        let call = unsafe { Call::Allgather { send: Some(items.source()), recv: self.even(all.sink()) } };
        self.perform(site!("MPI_Allgather"), item::<T>(), &call)
    }

    /// This rank's item of the root's `values`, which hold one for each rank.
    pub fn scatter<T: Data>(&self, values: &[T], root: usize) -> Result<T> {
        let mut value = zeroed::<T>();
        let send = if self.rank() == root {
            self.one_each(values.len())?;
            // SAFETY: see the module.
            self.even(unsafe { values.source() })
        } else {
            Blocks::NO_EVEN
        };
        // SAFETY: see the module.
        let recv = Some(unsafe { value.sink() });
        self.perform(site!("MPI_Scatter"), item::<T>(), &Call::Scatter { send, recv, root: self.root(root)? })
            .map(|()| value)
    }

    /// This rank's slice of the root's `slices`, which hold one for each rank.
    pub fn scatter_slices<T: Data>(&self, slices: &[impl AsRef<[T]>], root: usize) -> Result<Vec<T>> {
        // SAFETY: see the module.
        let (counts, send) = unsafe { uneven(if self.rank() == root { slices } else { &[] }) };
        let mut items = zeroed_vec(self.scatter(&counts, root)?)?;
        // SAFETY: see the module.
        let recv = Some(unsafe { items.sink() });
        self.perform(
            site!("MPI_Scatterv"),
            item::<T>(),
            &Call::Scatter { send, recv, root: self.root(root)? },
        )
        .map(|()| items)
    }

    /// Divides `items` equally among the ranks, and returns the parts that they had for this one.
    pub fn all_to_all<T: Data>(&self, items: &[T]) -> Result<Vec<T>> {
        let mut received = zeroed_vec(items.len())?;
        self.all_to_all_into(items, &mut received).map(|()| received)
    }

    /// As [`all_to_all`](Self::all_to_all), into `room` of the same length.
    #[inline]
    pub fn all_to_all_into<T: Data>(&self, items: &[T], room: &mut [T]) -> Result<()> {
        self.share(items.len())?;
        ensure!(
            room.len() == items.len(),
            Count,
            "{} items are sent, with room for {}",
            items.len(),
            room.len()
        );
        // SAFETY: see the module.
        let (send, recv) = unsafe { (Some(self.even(items.source())), self.even(room.sink())) };
        self.perform(site!("MPI_Alltoall"), item::<T>(), &Call::Alltoall { send, recv })
    }

    /// Sends each rank its slice, and returns those that the ranks had for this one.
    pub fn all_to_all_slices<T: Data>(&self, slices: &[impl AsRef<[T]>]) -> Result<Ragged<T>> {
        self.one_each(slices.len())?;
        // SAFETY: see the module.
        let (counts, send) = unsafe { uneven(slices) };
        let mut all = Ragged::zeroed(self.all_to_all(&counts)?)?;
        // SAFETY: see the module.
        let recv = unsafe { all.blocks() };
        self.perform(site!("MPI_Alltoallv"), item::<T>(), &Call::Alltoall { send: Some(send), recv })
            .map(|()| all)
    }
}

/// # Reductions
///
/// `op` is one of [`op`](crate::op) or a closure. Slices have the same length on every rank, and are combined
/// item by item.
impl Comm {
    /// The ranks' values combined, on `root`.
    pub fn reduce<T: Data>(&self, value: T, op: impl Op<T>, root: usize) -> Result<Option<T>> {
        let mut result = (self.rank() == root).then(|| [zeroed()]);
        self.reduce_into(&[value], result.as_mut().map_or(&mut [], |room| room), op, root)?;
        Ok(result.map(|[value]| value))
    }

    /// The ranks' slices combined, on `root`.
    pub fn reduce_slice<T: Data>(&self, items: &[T], op: impl Op<T>, root: usize) -> Result<Option<Vec<T>>> {
        let mut result = (self.rank() == root).then(|| zeroed_vec::<T>(items.len())).transpose()?;
        self.reduce_into(items, result.as_deref_mut().unwrap_or_default(), op, root).map(|()| result)
    }

    /// The ranks' values combined.
    #[inline]
    pub fn all_reduce<T: Data>(&self, mut value: T, op: impl Op<T>) -> Result<T> {
        self.all_reduce_in_place(std::slice::from_mut(&mut value), op).map(|()| value)
    }

    /// The ranks' slices combined.
    pub fn all_reduce_slice<T: Data>(&self, items: &[T], op: impl Op<T>) -> Result<Vec<T>> {
        let mut result = zeroed_vec::<T>(items.len())?;
        // SAFETY: see the module.
        let call =
            unsafe { Call::Allreduce { send: items.source(), recv: result.sink(), op: op.reduction() } };
        self.perform(site!("MPI_Allreduce"), item::<T>(), &call).map(|()| result)
    }

    /// Overwrites `items` with the ranks' slices combined.
    #[inline]
    pub fn all_reduce_in_place<T: Data>(&self, items: &mut [T], op: impl Op<T>) -> Result<()> {
        // SAFETY: see the module.
        self.perform(site!("MPI_Allreduce"), item::<T>(), &in_place(unsafe { items.sink() }, op.reduction()))
    }

    /// This rank's equal share of the ranks' slices combined.
    pub fn reduce_scatter<T: Data>(&self, items: &[T], op: impl Op<T>) -> Result<Vec<T>> {
        let mut share = zeroed_vec::<T>(self.share(items.len())?)?;
        // SAFETY: see the module.
        let (send, recv) = unsafe { (items.source(), share.sink()) };
        let call = Call::ReduceScatter { shares: Shares::Even(recv.len()), send, recv, op: op.reduction() };
        self.perform(site!("MPI_Reduce_scatter_block"), item::<T>(), &call).map(|()| share)
    }

    /// The values of the ranks up to this one combined.
    pub fn scan<T: Data>(&self, value: T, op: impl Op<T>) -> Result<T> {
        self.prefix(site!("MPI_Scan"), value, op, true)
    }

    /// The values of the ranks before this one combined; `None` on rank 0.
    pub fn exclusive_scan<T: Data>(&self, value: T, op: impl Op<T>) -> Result<Option<T>> {
        Ok(Some(self.prefix(site!("MPI_Exscan"), value, op, false)?).filter(|_| self.rank() > 0))
    }
}

impl Comm {
    pub(crate) fn start_barrier(&self) -> Result<Request> {
        self.start(site!("MPI_Ibarrier"), item::<u8>(), Call::Barrier)
    }

    pub(crate) fn start_broadcast(
        &self,
        buffer: Buffer,
        item: &'static Shape,
        root: usize,
    ) -> Result<Request> {
        self.start(site!("MPI_Ibcast"), item, Call::Bcast { buffer, root: self.root(root)? })
    }

    pub(crate) fn start_all_reduce(
        &self,
        items: Buffer,
        item: &'static Shape,
        op: Reduction,
    ) -> Result<Request> {
        self.start(site!("MPI_Iallreduce"), item, in_place(items, op))
    }

    #[inline(always)]
    pub(crate) fn perform(&self, site: &'static Site, item: &'static Shape, call: &Call) -> Result<()> {
        let _span = site.span();
        self.in_turn(|comm| {
            let check = Check::collective(site.name(), comm, item, call);
            let result = comm.collective(site.name(), call);
            check.ended(result.is_ok());
            result
        })
    }

    fn start(&self, site: &'static Site, item: &'static Shape, call: Call) -> Result<Request> {
        let _span = site.span();
        self.in_turn(|comm| {
            let check = Check::collective(site.name(), comm, item, &call);
            let request = comm.start_collective(site.name(), call);
            check.started(&request);
            Ok(request)
        })
    }

    /// `room` is as long as `items` on the root.
    #[inline]
    fn reduce_into<T: Data>(&self, items: &[T], room: &mut [T], op: impl Op<T>, root: usize) -> Result<()> {
        // SAFETY: see the module.
        let (send, recv) = unsafe { (items.source(), room.sink()) };
        self.perform(
            site!("MPI_Reduce"),
            item::<T>(),
            &Call::Reduce { send, recv, op: op.reduction(), root: self.root(root)? },
        )
    }

    fn prefix<T: Data>(&self, site: &'static Site, value: T, op: impl Op<T>, inclusive: bool) -> Result<T> {
        let mut result = zeroed::<T>();
        // SAFETY: see the module.
        let call = unsafe {
            Call::Scan { send: value.source(), recv: result.sink(), op: op.reduction(), inclusive }
        };
        self.perform(site, item::<T>(), &call).map(|()| result)
    }

    #[inline]
    fn root(&self, root: usize) -> Result<Root> {
        self.raw.root(raw(root))
    }

    #[inline]
    fn even(&self, all: Buffer) -> Blocks {
        Blocks::Even { each: all.len() / self.size(), all }
    }

    /// Each rank's part of `count` items.
    #[inline]
    fn share(&self, count: usize) -> Result<usize> {
        let size = self.size();
        ensure!(
            count.is_multiple_of(size),
            Count,
            "{count} items cannot be divided equally among {size} ranks"
        );
        Ok(count / size)
    }

    fn one_each(&self, count: usize) -> Result<()> {
        ensure!(count == self.size(), Count, "there are {count} parts for {} ranks", self.size());
        Ok(())
    }
}

#[inline]
fn in_place(items: Buffer, op: Reduction) -> Call {
    Call::Allreduce { send: items.clone(), recv: items, op }
}

/// The length and memory of each slice. `as_ref` is asked once, since it may answer differently each time.
///
/// # Safety
/// The blocks are only read, and only while `slices` stays borrowed.
unsafe fn uneven<T: Data>(slices: &[impl AsRef<[T]>]) -> (Vec<usize>, Blocks) {
    // SAFETY: as the caller promises.
    let (counts, blocks) =
        slices.iter().map(AsRef::as_ref).map(|items| (items.len(), unsafe { items.source() })).unzip();
    (counts, Blocks::Uneven(blocks))
}
