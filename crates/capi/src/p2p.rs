//! Point-to-point communication (MPI 5.0, chapter 3).

use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::p2p::SendMode::{Buffered, Ready, Standard, Synchronous};
use dunlin_mpi::p2p::{Attachment, Message, SendBuffer};
use dunlin_mpi::{Comm, Completion, ErrorClass, Request, Result, Session, Status, ensure, tolerate};

use crate::arg::IfAny;
use crate::handle::Object;
use crate::{Abi, object};

object!(Message: Message);

impl Object for Message {
    fn predefined(_: &'static str) -> Result<Self> {
        Ok(Self::NO_PROC)
    }

    fn predefined_name(&self) -> Option<&str> {
        self.is_no_proc().then_some("MPI_MESSAGE_NO_PROC")
    }
}

#[inline(always)]
pub fn send(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<()> {
    comm.send(&buffer, dest, tag, Standard)
}

pub fn bsend<A: Abi>(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<()> {
    /// Open MPI sends so much at once, before it looks at the attached buffer.
    const UNBUFFERED: usize = 256;
    match comm.send(&buffer, dest, tag, Buffered) {
        Err(error) if A::IS_OPEN_MPI && error.class() == ErrorClass::Buffer && buffer.len() <= UNBUFFERED => {
            tolerate("a short buffered send with no room attached");
            comm.send(&buffer, dest, tag, Standard)
        }
        sent => sent,
    }
}

#[inline(always)]
pub fn ssend(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<()> {
    comm.send(&buffer, dest, tag, Synchronous)
}

pub fn rsend(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<()> {
    comm.send(&buffer, dest, tag, Ready)
}

#[inline(always)]
pub fn isend(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<Request> {
    comm.isend(&buffer, dest, tag, Standard)
}

pub fn ibsend(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<Request> {
    comm.isend(&buffer, dest, tag, Buffered)
}

pub fn issend(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<Request> {
    comm.isend(&buffer, dest, tag, Synchronous)
}

pub fn irsend(buffer: Buffer, dest: i32, tag: i32, comm: &Comm) -> Result<Request> {
    comm.isend(&buffer, dest, tag, Ready)
}

pub fn send_init(buffer: Buffer, dest: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
    comm.send_init(buffer, dest, tag, Standard)
}

pub fn bsend_init(buffer: Buffer, dest: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
    comm.send_init(buffer, dest, tag, Buffered)
}

pub fn ssend_init(buffer: Buffer, dest: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
    comm.send_init(buffer, dest, tag, Synchronous)
}

pub fn rsend_init(buffer: Buffer, dest: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
    comm.send_init(buffer, dest, tag, Ready)
}

#[inline(always)]
pub fn recv(buffer: Buffer, source: i32, tag: i32, comm: &Comm) -> Result<Completion> {
    comm.recv(&buffer, source, tag)
}

#[inline(always)]
pub fn irecv(buffer: Buffer, source: i32, tag: i32, comm: &Comm) -> Result<Request> {
    comm.irecv(&buffer, source, tag)
}

pub fn recv_init(buffer: Buffer, source: i32, tag: i32, comm: &Arc<Comm>) -> Result<Request> {
    comm.recv_init(buffer, source, tag)
}

#[inline(always)]
pub fn sendrecv(
    out: Buffer,
    dest: i32,
    send_tag: i32,
    into: Buffer,
    source: i32,
    recv_tag: i32,
    comm: &Comm,
) -> Result<Completion> {
    comm.sendrecv(&out, (dest, send_tag), &into, (source, recv_tag))
}

pub fn isendrecv(
    out: Buffer,
    dest: i32,
    send_tag: i32,
    into: Buffer,
    source: i32,
    recv_tag: i32,
    comm: &Arc<Comm>,
) -> Result<Request> {
    comm.isendrecv(&out, (dest, send_tag), &into, (source, recv_tag))
}

pub fn sendrecv_replace(
    buffer: Buffer,
    dest: i32,
    send_tag: i32,
    source: i32,
    recv_tag: i32,
    comm: &Comm,
) -> Result<Completion> {
    comm.sendrecv_replace(&buffer, (dest, send_tag), (source, recv_tag))
}

pub fn isendrecv_replace(
    buffer: Buffer,
    dest: i32,
    send_tag: i32,
    source: i32,
    recv_tag: i32,
    comm: &Arc<Comm>,
) -> Result<Request> {
    comm.isendrecv_replace(&buffer, (dest, send_tag), (source, recv_tag))
}

#[inline(always)]
pub fn probe(source: i32, tag: i32, comm: &Comm) -> Result<Status> {
    comm.probe(source, tag)
}

#[inline(always)]
pub fn iprobe(source: i32, tag: i32, comm: &Comm) -> Result<(bool, Option<Status>)> {
    let status = comm.iprobe(source, tag)?;
    Ok((status.is_some(), status))
}

pub fn mprobe(source: i32, tag: i32, comm: &Comm) -> Result<(Message, Status)> {
    comm.mprobe(source, tag)
}

pub fn improbe(source: i32, tag: i32, comm: &Comm) -> Result<(bool, IfAny<Message>, Option<Status>)> {
    let (message, status) = comm.improbe(source, tag)?.unzip();
    Ok((status.is_some(), IfAny(message), status))
}

pub fn mrecv(buffer: Buffer, message: &Message) -> Result<Completion> {
    Ok(message.clone().recv(&buffer))
}

pub fn imrecv(buffer: Buffer, message: &Message) -> Result<Request> {
    Ok(message.clone().irecv(&buffer))
}

/// The address, or `None` for `MPI_BUFFER_AUTOMATIC`, and the size.
type Detached = (Option<usize>, usize);

pub fn buffer_attach(address: Option<usize>, size: i64) -> Result<()> {
    attach(SendBuffer::process(), address, size)
}

pub fn buffer_detach() -> Result<Detached> {
    Ok(detach(SendBuffer::process(), "MPI_Buffer_detach"))
}

pub fn buffer_flush() -> Result<()> {
    SendBuffer::process().flush("MPI_Buffer_flush");
    Ok(())
}

pub fn buffer_iflush() -> Result<Request> {
    Ok(SendBuffer::process().iflush())
}

pub fn comm_attach_buffer(comm: &Comm, address: Option<usize>, size: i64) -> Result<()> {
    attach(comm.send_buffer(), address, size)
}

pub fn comm_detach_buffer(comm: &Comm) -> Result<Detached> {
    Ok(detach(comm.send_buffer(), "MPI_Comm_detach_buffer"))
}

pub fn comm_flush_buffer(comm: &Comm) -> Result<()> {
    comm.send_buffer().flush("MPI_Comm_flush_buffer");
    Ok(())
}

pub fn comm_iflush_buffer(comm: &Comm) -> Result<Request> {
    Ok(comm.send_buffer().iflush())
}

pub fn session_attach_buffer(session: &Session, address: Option<usize>, size: i64) -> Result<()> {
    attach(session.send_buffer(), address, size)
}

pub fn session_detach_buffer(session: &Session) -> Result<Detached> {
    Ok(detach(session.send_buffer(), "MPI_Session_detach_buffer"))
}

pub fn session_flush_buffer(session: &Session) -> Result<()> {
    session.send_buffer().flush("MPI_Session_flush_buffer");
    Ok(())
}

pub fn session_iflush_buffer(session: &Session) -> Result<Request> {
    Ok(session.send_buffer().iflush())
}

fn attach(place: &SendBuffer, address: Option<usize>, size: i64) -> Result<()> {
    let Some(address) = address else { return place.attach(Attachment::Automatic) };
    ensure!(size >= 0, Arg, "size is {size}: it must not be negative");
    ensure!(address != 0, Buffer, "buffer is a null pointer");
    place.attach(Attachment::Memory { address, size: size as usize })
}

fn detach(place: &SendBuffer, call: &'static str) -> Detached {
    match place.detach(call) {
        Some(Attachment::Automatic) => (None, 0),
        Some(Attachment::Memory { address, size }) => (Some(address), size),
        None => (Some(0), 0),
    }
}
