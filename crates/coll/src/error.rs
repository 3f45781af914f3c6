//! How a collective fails.

use std::fmt;

use dunlin_engine::Interruption;

use crate::kind::Kind;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// It is one pointer wide, so that success costs nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Cause>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The rank that noticed, and the other. They are equal if a rank's own arguments disagree.
    Disagreement([usize; 2], Difference),
    Interrupted(Interruption),
}

/// What two ranks disagree on, in their order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Difference {
    Kind([Kind; 2]),
    Root([usize; 2]),
    /// In bytes.
    Length([usize; 2]),
    /// The same total, divided differently among the ranks.
    Counts,
    /// The operator, or the type that it works on.
    Operator,
}

impl Error {
    #[cold]
    pub(crate) fn new(ranks: [usize; 2], difference: Difference) -> Self {
        Self(Box::new(Cause::Disagreement(ranks, difference)))
    }

    pub fn cause(&self) -> &Cause {
        &self.0
    }
}

impl From<Interruption> for Error {
    #[cold]
    fn from(cause: Interruption) -> Self {
        Self(Box::new(Cause::Interrupted(cause)))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Cause::Disagreement([this, other], difference) = self.cause() else {
            return f.write_str("a rank has failed, or the communicator has been revoked");
        };
        match difference {
            Difference::Kind([ours, theirs]) => write!(
                f,
                "ranks disagree on the collective: rank {this} is in {ours}, but rank {other} is in {theirs}"
            ),
            Difference::Root([ours, theirs]) => write!(
                f,
                "ranks disagree on the root: rank {this} passes {ours}, but rank {other} passes {theirs}"
            ),
            Difference::Length([room, sent]) if this == other => write!(
                f,
                "rank {this} disagrees with itself on the length: its sendcount makes {sent} bytes, but its recvcount {room}"
            ),
            Difference::Length([ours, theirs]) => write!(
                f,
                "ranks disagree on the length: rank {this} has {ours} bytes where rank {other} has {theirs}"
            ),
            Difference::Counts => write!(f, "rank {this} and rank {other} pass different arrays of counts"),
            Difference::Operator => {
                write!(f, "rank {this} and rank {other} pass different operators or datatypes")
            }
        }
    }
}

impl std::error::Error for Error {}
