//! What ranks and commands say to the launcher's agent on their host.

use std::ffi::OsString;
use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use dunlin_sys::topology::Locality;
use serde::{Deserialize, Serialize};

use crate::job::{Job, Tenancy};

/// The variable that holds a rank's [`Ticket`].
pub const TICKET: &str = "_DUNLIN_TICKET";

/// Begins the first argument of a launcher that is started in one of its inner roles.
pub const ROLE: &str = "--dunlin-role=";

/// What a rank needs in order to reach its agent. It is passed in a variable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    /// The rank to claim.
    pub rank: u32,
    /// An inherited datagram socket that takes a connection to the agent, even from another namespace.
    pub fd: i32,
    /// That socket's inode, which tells whether a wrapper has closed it.
    pub inode: u64,
    /// The name of the agent's handover socket, which serves if it has been closed.
    pub socket_name: String,
}

/// What a rank or a command asks.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Claims a rank. The reply is `Welcome` or `Alone`.
    Join { rank: u32 },
    /// No reply.
    Publish { key: String, value: Vec<u8> },
    /// Waits for every rank. The reply is `Done`.
    Fence,
    /// The reply is `Value`.
    Lookup { rank: u32, key: String },
    /// Whether the rank may exit. No reply.
    Finalized(bool),
    /// Ends the job. No reply.
    Abort { code: i32, message: String },
    /// The rank's answer to an order, as JSON. No reply.
    Answer { order: Order, json: String },
    /// The reply is `Done`, with a socket to a new launcher that takes a [`SpawnRequest`] and replies if it fails.
    Spawn,
    /// A question for the root of the agents' tree.
    Ask(Question),
    /// Something to print, once for all the ranks that say the same. No reply.
    Report(String),
}

/// What only the root of the agents' tree can answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Question {
    /// The reply is `Port`.
    Name(Naming),
    /// The reply is `Summary`.
    Describe,
    /// Gives every rank an order. The reply is `Answers`.
    Order(Order),
    /// A spawned job has disconnected from its parents. Its root passes that on to their agent. The reply is `Done`.
    Detach,
}

/// A request to the name service.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Naming {
    Publish { service: String, port: String },
    Unpublish { service: String },
    Lookup { service: String },
}

/// What an agent replies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Comes with the node's memory, the socket of orders, and a lifeline to keep open.
    Welcome {
        job: Job,
        locality: Box<Locality>,
    },
    /// A living process already is this rank, so the caller is its child and runs as a job of its own.
    Alone,
    Done,
    Value(Option<Vec<u8>>),
    Port(Option<String>),
    Summary(Summary),
    /// Each rank's answer, by rank.
    Answers(Vec<Answer>),
    /// The request failed, for this reason.
    Refused(String),
}

/// What an agent sends a rank unasked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Directive {
    /// It wants an answer.
    Order(Order),
    /// Every rank sees the same growing sets in the same order, though one that is stopped or starts late may miss some.
    Gone(Gone),
}

/// All the ranks that have ended so far, each list in rising order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gone {
    /// They have finalized and exited.
    pub departed: Vec<Range<u32>>,
    /// They have died, in a job that tolerates that.
    pub failed: Vec<Range<u32>>,
}

/// What the user can ask of a running rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// Describe the current call and the queues.
    Dump,
    /// Give the stack of each thread, as a list of lines.
    Stacks,
    /// Give the profile's record so far.
    Profile,
    /// Drain the network and close every endpoint. Once all have answered, the launcher stops them.
    Suspend,
    /// Exchange addresses afresh and go on.
    Resume,
}

impl Order {
    /// Whether the order only asks, and changes nothing.
    pub fn is_query(self) -> bool {
        matches!(self, Self::Dump | Self::Stacks | Self::Profile)
    }
}

/// What became of an order to one rank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    /// The rank's own answer.
    Json(String),
    /// It has not started the library yet.
    NotStarted,
    /// It has finalized or exited.
    Finished,
    /// It did not answer in time: it is stopped, perhaps by a debugger.
    Silent,
}

/// A line of `dunlin ps`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Summary {
    /// The job's id, in hexadecimal.
    pub job: String,
    /// The launcher's process id.
    pub pid: u32,
    /// The launcher's host.
    pub host: String,
    pub ranks: u32,
    pub hosts: u32,
    /// How long it has run.
    pub seconds: u64,
    pub suspended: bool,
    pub command: String,
}

/// A job for `MPI_Comm_spawn` to start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spawn {
    /// Its programs, in the order of their ranks.
    pub programs: Vec<Program>,
    /// Becomes each child's [`Job::parent_port`].
    pub parent_port: String,
    /// The places in the caller's node memory for the children on its host. That memory then comes with the request.
    pub tenancy: Option<Tenancy>,
}

/// One program of a spawned job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// The executable.
    pub command: OsString,
    /// Its arguments, without its name.
    pub args: Vec<OsString>,
    /// The number of ranks that run it.
    pub count: u32,
    /// The caller's info.
    pub info: Vec<(String, String)>,
}

/// A [`Spawn`], with what the children inherit from the rank that asked for them.
#[derive(Debug, Serialize, Deserialize)]
pub struct SpawnRequest {
    pub spawn: Spawn,
    pub directory: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{},{}", self.rank, self.fd, self.inode, self.socket_name)
    }
}

impl FromStr for Ticket {
    type Err = crate::Error;

    fn from_str(text: &str) -> crate::Result<Self> {
        let parse = || {
            let mut fields = text.splitn(4, ',');
            let (rank, fd) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Self { rank, fd, inode: fields.next()?.parse().ok()?, socket_name: fields.next()?.into() })
        };
        parse().ok_or_else(|| {
            crate::Error::Launcher(format!("{TICKET}={text} is not from this release's launcher"))
        })
    }
}
