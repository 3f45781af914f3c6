//! The PMI-1 wire protocol, which Hydra, Flux and `srun --mpi=pmi2` all serve.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{FdFlags, fcntl_setfd};

use crate::foreign::{JobInfo, Manager};
pub use crate::mapping::parse_mapping;
use crate::protocol::Naming;
use crate::{Error, Result, process, wire};

/// Bytes of a value under one key. Slurm reads a request in one `read` of 1024 bytes, and this much in
/// hexadecimal leaves room for the longest key and store name.
const PIECE: usize = 300;
/// Ends a piece that another follows. It also keeps an empty value from being an empty word.
const MORE: char = '+';
const LAST: char = '.';
const LONGEST_LINE: u64 = 1 << 20;

/// One line from the server: `key=value` words.
pub struct Line(pub String);

struct Pmi {
    socket: BufReader<File>,
    store: String,
    rank: u32,
}

impl Line {
    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    /// Whether the request succeeded. Slurm's name service says so in `info`.
    pub fn succeeded(&self) -> bool {
        self.get("rc").is_none_or(|code| code == "0") && self.get("info") != Some("fail")
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.get(key)?.parse().ok()
    }
}

pub(crate) fn is_offered() -> bool {
    ["PMI_FD", "PMI_PORT"].iter().any(|variable| std::env::var_os(variable).is_some())
}

/// Whether `PMI_FD` has reached this process open. A rank keeps it from its children.
pub(crate) fn is_inherited() -> bool {
    inherited().is_some()
}

pub(crate) fn connect() -> Result<(Box<dyn Manager>, JobInfo)> {
    let (mut pmi, size) = match (inherited(), std::env::var("PMI_PORT")) {
        (Some(fd), _) => {
            fcntl_setfd(fd, FdFlags::CLOEXEC)?;
            (Pmi::new(fd.try_clone_to_owned()?, variable("PMI_RANK")?), variable("PMI_SIZE")?)
        }
        (None, Ok(address)) => dial(&address)?,
        (None, Err(_)) => {
            return Err(Error::Launcher("PMI_FD names no open socket: has a wrapper closed it?".into()));
        }
    };
    pmi.demand("cmd=init pmi_version=1 pmi_subversion=1")?;
    pmi.store = pmi.demand("cmd=get_my_kvsname")?.get("kvsname").unwrap_or_default().into();
    let info = JobInfo {
        rank: pmi.rank,
        size,
        appnum: pmi.call("cmd=get_appnum")?.number("appnum"),
        universe: pmi.call("cmd=get_universe_size")?.number("size"),
        nodes: pmi.fetch("PMI_process_mapping")?.and_then(|text| parse_mapping(&text, size)),
    };
    Ok((Box::new(pmi), info))
}

fn inherited() -> Option<BorrowedFd<'static>> {
    Some(process::inherited_socket(process::number("PMI_FD")?.try_into().ok()?)?.0)
}

fn variable(name: &str) -> Result<u32> {
    process::number(name)
        .ok_or_else(|| Error::Launcher(format!("the launcher offers PMI but sets no {name}")))
}

/// Hydra's `-pmi-port`: the server says over the connection what it would have put in variables.
fn dial(address: &str) -> Result<(Pmi, u32)> {
    let mut pmi = Pmi::new(TcpStream::connect(address)?.into(), 0);
    pmi.demand(&format!("cmd=initack pmiid={}", variable("PMI_ID")?))?;
    let told = Line([pmi.read()?.0, pmi.read()?.0, pmi.read()?.0].concat());
    let (Some(rank), Some(size)) = (told.number("rank"), told.number("size")) else {
        return Err(Error::Launcher(format!("the PMI server gave no rank and size in {:?}", told.0)));
    };
    pmi.rank = rank;
    Ok((pmi, size))
}

impl Pmi {
    fn new(socket: OwnedFd, rank: u32) -> Self {
        Self { socket: BufReader::new(socket.into()), store: String::new(), rank }
    }

    fn write(&mut self, request: &str) -> Result<()> {
        let line = format!("{request}\n");
        let mut rest = line.as_bytes();
        while !rest.is_empty() {
            rest = &rest[wire::send_some(self.socket.get_ref(), rest, &[])?..];
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Line> {
        let mut line = String::new();
        self.socket.by_ref().take(LONGEST_LINE).read_line(&mut line)?;
        if !line.ends_with('\n') {
            return Err(Error::Launcher("the PMI server has closed the connection".into()));
        }
        Ok(Line(line))
    }

    fn call(&mut self, request: &str) -> Result<Line> {
        self.write(request)?;
        self.read()
    }

    /// A call that must succeed. The error leaves out the request's values, which may be secret.
    fn demand(&mut self, request: &str) -> Result<Line> {
        let reply = self.call(request)?;
        if !reply.succeeded() {
            let command = request.split(' ').next().unwrap_or_default();
            return Err(Error::Launcher(format!("the PMI server refused {command}: {}", reply.0.trim_end())));
        }
        Ok(reply)
    }

    fn fetch(&mut self, key: &str) -> Result<Option<String>> {
        let reply = self.call(&format!("cmd=get kvsname={} key={key}", self.store))?;
        Ok(reply.get("value").filter(|_| reply.succeeded()).map(String::from))
    }
}

impl Manager for Pmi {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let last = value.len().saturating_sub(1) / PIECE;
        for index in 0..=last {
            let piece = hex::encode(&value[index * PIECE..value.len().min((index + 1) * PIECE)]);
            let end = if index == last { LAST } else { MORE };
            let key = piece_key(self.rank, key, index);
            self.demand(&format!("cmd=put kvsname={} key={key} value={piece}{end}", self.store))?;
        }
        Ok(())
    }

    fn fence(&mut self) -> Result<()> {
        self.demand("cmd=barrier_in").map(drop)
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        loop {
            let Some(piece) = self.fetch(&piece_key(rank, key, value.len() / PIECE))? else {
                return Ok(None);
            };
            let bytes = unhex(piece.trim_end_matches([MORE, LAST]))?;
            let more = piece.ends_with(MORE) && bytes.len() == PIECE;
            value.extend(bytes);
            if !more {
                return Ok(Some(value));
            }
        }
    }

    fn name(&mut self, request: Naming) -> Result<Option<String>> {
        let (command, service, port) = match &request {
            Naming::Publish { service, port } => ("publish", service, format!(" port={}", hex::encode(port))),
            Naming::Unpublish { service } => ("unpublish", service, String::new()),
            Naming::Lookup { service } => ("lookup", service, String::new()),
        };
        let reply = self.call(&format!("cmd={command}_name service={}{port}", hex::encode(service)))?;
        let port =
            || Ok(String::from_utf8_lossy(&unhex(reply.get("port").unwrap_or_default())?).into_owned());
        reply.succeeded().then(port).transpose()
    }

    fn abort(&mut self, status: u8) {
        // If the server is gone, so is the job.
        let _ = self.write(&format!("cmd=abort exitcode={status}"));
    }

    fn finalize(&mut self) {
        // The process is exiting, and has nobody to report to.
        let _ = self.call("cmd=finalize");
    }
}

fn piece_key(rank: u32, key: &str, index: usize) -> String {
    format!("dunlin.{rank}.{key}.{index}")
}

fn unhex(text: &str) -> Result<Vec<u8>> {
    hex::decode(text)
        .map_err(|cause| Error::Launcher(format!("the PMI server gave a damaged value: {cause}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn failure_is_read_in_each_servers_spelling() {
        assert!(Line("cmd=barrier_out tag=0\n".into()).succeeded());
        assert!(!Line("cmd=get_result rc=-1 value=unknown\n".into()).succeeded());
        assert!(!Line("cmd=lookup_result info=fail\n".into()).succeeded());
    }
}
