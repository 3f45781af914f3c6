//! Frames between ranks, agents and commands: a version, a length and one serialised message.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Changes whenever any message does.
pub const VERSION: u32 = 2;

/// The longest message: ample for the addresses, or the dump, of a million ranks.
const LIMIT: usize = 1 << 30;
const HEADER: usize = 8;
const FD_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// The frame that holds `message`.
pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; HEADER]).expect("messages are plain data");
    let length = u32::try_from(frame.len() - HEADER).unwrap_or(u32::MAX);
    frame[..4].copy_from_slice(&VERSION.to_le_bytes());
    frame[4..HEADER].copy_from_slice(&length.to_le_bytes());
    frame
}

/// The message that `bytes` begin with and the size of its frame, or nothing if more bytes are needed.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<Option<(T, usize)>> {
    let Some((header, rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    rest.get(..length(header)?).map(|body| Ok((parse(body)?, HEADER + body.len()))).transpose()
}

/// Sends a whole message, and up to three descriptors with it.
pub fn send(socket: &UnixStream, message: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
    let frame = encode(message);
    let mut sent = send_some(socket, &frame, fds)?;
    while sent < frame.len() {
        sent += send_some(socket, &frame[sent..], &[])?;
    }
    Ok(())
}

/// Waits for a whole message, and any descriptors sent with it.
pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut header = [0; HEADER];
    let (got, fds) = receive_some(socket, &mut header)?;
    if got == 0 {
        return Err(io::Error::new(ErrorKind::UnexpectedEof, "it has closed the connection"));
    }
    socket.read_exact(&mut header[got..])?;
    let mut body = Vec::new();
    socket.take(length(&header)? as u64).read_to_end(&mut body)?;
    Ok((parse(&body)?, fds))
}

/// One `sendmsg`, which never raises SIGPIPE.
pub fn send_some(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    assert!(fds.is_empty() || extra.push(SendAncillaryMessage::ScmRights(fds)), "too many descriptors");
    Ok(retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(bytes)], &mut extra, SendFlags::NOSIGNAL))?)
}

/// One `recvmsg`.
pub fn receive_some(socket: impl AsFd, bytes: &mut [u8]) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); FD_SPACE];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    let got = retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut extra, flags))?;
    let mut fds = Vec::new();
    for message in extra.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            fds.extend(rights);
        }
    }
    Ok((got.bytes, fds))
}

fn length(header: &[u8; HEADER]) -> io::Result<usize> {
    let header = u64::from_le_bytes(*header);
    match (header as u32, (header >> 32) as usize) {
        (VERSION, length @ ..=LIMIT) => Ok(length),
        (VERSION, length) => {
            Err(invalid(format!("a message of {length} bytes is over the limit of {LIMIT}")))
        }
        (other, _) => Err(invalid(format!(
            "the other side speaks version {other} of the launcher's protocol, and this side version \
             {VERSION}: use one release of Dunlin everywhere"
        ))),
    }
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> io::Result<T> {
    postcard::from_bytes(body).map_err(|cause| invalid(format!("a malformed message: {cause}")))
}

fn invalid(message: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}
