//! What can be wrong with settings.

use std::fmt;
use std::path::PathBuf;

use crate::resolve::Source;

/// A result whose error stops the job.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A fault in the settings that stops the job.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    /// A value does not parse, or is out of range.
    #[error("bad value {value:?} for {name}, from {origin}: {expected}")]
    BadValue {
        /// The parameter.
        name: String,
        /// The text given.
        value: String,
        /// Where it was given.
        origin: Source,
        /// What would have done.
        expected: String,
    },
    /// An Open MPI parameter would change the outcome, and has no counterpart.
    #[error("cannot honour Open MPI's {name}={value}, from {origin}: {reason}")]
    Refused {
        /// The parameter.
        name: String,
        /// The text given.
        value: String,
        /// Where it was given.
        origin: Source,
        /// Why not, or what to do instead.
        reason: &'static str,
    },
    /// A settings file cannot be read or parsed.
    #[error("cannot read the settings file {}: {cause}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// No parameter has the name given to [`set`](crate::set).
    #[error("{0}")]
    Unknown(Warning),
    /// [`set`](crate::set) came after the library had started.
    #[error("{0} cannot change once the library has started")]
    TooLate(&'static str),
}

/// A setting that the job goes on without.
#[derive(Clone, Debug, PartialEq)]
pub struct Warning {
    /// The parameter as it was given, if no parameter has that name.
    pub name: String,
    /// What is wrong, and where it was given.
    pub message: String,
}

/// The candidate that the fewest edits turn `word` into.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates.into_iter().min_by_key(|candidate| strsim::osa_distance(word, candidate))
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}
