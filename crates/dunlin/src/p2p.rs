//! Messages between two ranks.

use dunlin_datatype::Buffer;
use dunlin_mpi::p2p::SendMode;
use dunlin_mpi::{Request, ensure};
use dunlin_observer::span;

use crate::address::raw_tag;
use crate::check::Check;
use crate::data::sealed::MemoryMut;
use crate::data::{Shape, item, packed_size, zeroed, zeroed_vec};
use crate::{Comm, Data, Dest, Origin, Result, Sink, Source, Status, Tag};

/// # Messages between two ranks
impl Comm {
    /// Sends `data`, and returns once it may be changed.
    ///
    /// ```
    /// let world = dunlin::launch(2)?;
    /// if world.rank() == 0 {
    ///     world.send(&[1.0, 2.0, 3.0], 1, 7)?;
    /// } else {
    ///     let (values, status) = world.recv_vec::<f64>(dunlin::Any, dunlin::Any)?;
    ///     assert_eq!((values.len(), status.source(), status.tag()), (3, Some(0), 7));
    /// }
    /// # Ok::<(), dunlin::Error>(())
    /// ```
    #[inline(always)]
    pub fn send(&self, data: &(impl Source + ?Sized), dest: impl Into<Dest>, tag: u32) -> Result<()> {
        // SAFETY: the send is over when the call returns.
        self.send_buffer(unsafe { data.source() }, data.item(), dest.into().0, raw_tag(tag))
    }

    /// As [`send`](Self::send), but returns only once the receive has begun.
    pub fn send_synchronous(
        &self,
        data: &(impl Source + ?Sized),
        dest: impl Into<Dest>,
        tag: u32,
    ) -> Result<()> {
        let (dest, _span) = (dest.into().0, span!("MPI_Ssend"));
        let _check = Check::send("MPI_Ssend", &self.raw, data.item(), dest);
        // SAFETY: the send is over when the call returns.
        self.raw.send(&unsafe { data.source() }, dest, raw_tag(tag), SendMode::Synchronous)
    }

    /// Receives a message of exactly one `T`.
    #[inline(always)]
    pub fn recv<T: Data>(&self, source: impl Into<Origin>, tag: impl Into<Tag>) -> Result<(T, Status)> {
        let mut value = zeroed::<T>();
        let status = self.recv_into(&mut value, source, tag)?;
        let (got, wanted) = (status.0.bytes, T::SHAPE.packed);
        ensure!(got == wanted, Count, "the message has {got} bytes, but {} has {wanted}", name::<T>());
        Ok((value, status))
    }

    /// Receives a message of any number of `T`s.
    pub fn recv_vec<T: Data>(
        &self,
        source: impl Into<Origin>,
        tag: impl Into<Tag>,
    ) -> Result<(Vec<T>, Status)> {
        let _span = span!("MPI_Mrecv");
        let (source, tag) = (source.into().0, tag.into().0);
        let _check = Check::receive("MPI_Mrecv", item::<T>(), (source, tag));
        let (message, found) = self.raw.mprobe(source, tag)?;
        // A message that cannot be used is received all the same, so that its sender goes on.
        let mut items = zeroed_vec::<T>(found.bytes / packed_size::<T>());
        // SAFETY: the receive is over when the call returns.
        let received = message.recv(&unsafe { items.as_deref_mut().unwrap_or_default().sink() });
        Status(found).whole_count::<T>()?;
        Ok((items?, Status(received.into_result()?)))
    }

    /// Receives into the start of `room`. A longer message is an error.
    #[inline(always)]
    pub fn recv_into(
        &self,
        room: &mut (impl Sink + ?Sized),
        source: impl Into<Origin>,
        tag: impl Into<Tag>,
    ) -> Result<Status> {
        // SAFETY: the receive is over when the call returns.
        self.recv_buffer(unsafe { room.sink() }, room.item(), source.into().0, tag.into().0)
    }

    /// Sends and receives at once, so that ranks in a ring cannot block each other.
    #[inline]
    pub fn send_recv(
        &self,
        data: &(impl Source + ?Sized),
        dest: impl Into<Dest>,
        room: &mut (impl Sink + ?Sized),
        source: impl Into<Origin>,
        tag: u32,
    ) -> Result<Status> {
        let _span = span!("MPI_Sendrecv");
        // SAFETY: both halves are over when the call returns.
        let (out, into) = unsafe { (data.source(), room.sink()) };
        let (to, from) = ((dest.into().0, raw_tag(tag)), (source.into().0, raw_tag(tag)));
        let _check = Check::send_receive(&self.raw, [data.item(), room.item()], to.0, from);
        self.raw.sendrecv(&out, to, &into, from)?.into_result().map(Status)
    }

    /// Waits for a message, and tells of it without receiving it.
    pub fn probe(&self, source: impl Into<Origin>, tag: impl Into<Tag>) -> Result<Status> {
        let _span = span!("MPI_Probe");
        self.raw.probe(source.into().0, tag.into().0).map(Status)
    }

    /// As [`probe`](Self::probe), without waiting.
    #[inline]
    pub fn try_probe(&self, source: impl Into<Origin>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        let _span = span!("MPI_Iprobe");
        Ok(self.raw.iprobe(source.into().0, tag.into().0)?.map(Status))
    }
}

/// The blocking calls are not inlined into the program, whose spilled registers would delay the answer to a message by
/// more than a call does.
impl Comm {
    #[inline(never)]
    fn send_buffer(&self, data: Buffer, item: &'static Shape, dest: i32, tag: i32) -> Result<()> {
        let _span = span!("MPI_Send");
        let _check = Check::send("MPI_Send", &self.raw, item, dest);
        self.raw.send(&data, dest, tag, SendMode::Standard)
    }

    #[inline(never)]
    fn recv_buffer(&self, room: Buffer, item: &'static Shape, source: i32, tag: i32) -> Result<Status> {
        let _span = span!("MPI_Recv");
        let _check = Check::receive("MPI_Recv", item, (source, tag));
        self.raw.recv(&room, source, tag)?.into_result().map(Status)
    }

    #[inline(always)]
    pub(crate) fn start_send(
        &self,
        data: Buffer,
        item: &'static Shape,
        dest: i32,
        tag: i32,
    ) -> Result<Request> {
        let _span = span!("MPI_Isend");
        let _check = Check::send("MPI_Isend", &self.raw, item, dest);
        self.raw.isend(&data, dest, tag, SendMode::Standard)
    }

    #[inline(always)]
    pub(crate) fn start_recv(
        &self,
        room: Buffer,
        item: &'static Shape,
        source: i32,
        tag: i32,
    ) -> Result<Request> {
        let _span = span!("MPI_Irecv");
        let check = Check::receive("MPI_Irecv", item, (source, tag));
        self.raw.irecv(&room, source, tag).inspect(|request| check.started(request))
    }
}

fn name<T>() -> &'static str {
    std::any::type_name::<T>()
}
