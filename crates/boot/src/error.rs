//! What can go wrong in finding the other ranks.

/// The result of talking to a launcher.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong in finding the other ranks.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The settings are bad.
    #[error(transparent)]
    Settings(#[from] dunlin_params::Error),
    /// A system call failed, or the launcher is gone.
    #[error("cannot talk to the launcher: {0}")]
    Io(#[from] std::io::Error),
    /// The launcher refused, or said something that makes no sense.
    #[error("{0}")]
    Launcher(String),
    /// A launcher started several ranks but gave them no way to meet.
    #[error(
        "{variable}={value} says that this is one of several ranks, but their launcher offers neither PMI nor \
         PMIx. Start the job with Dunlin's mpiexec, `srun --mpi=pmi2`, `srun --mpi=pmix` or PALS's `--pmi=pmix`; \
         to run this process alone, unset {variable}"
    )]
    Mismatch {
        /// The variable that announces the ranks.
        variable: &'static str,
        /// Its value.
        value: u32,
    },
    /// A rank did not publish what was looked up.
    #[error("rank {rank} has published no {key:?}: do all ranks have the same settings?")]
    NotPublished {
        /// The rank asked about.
        rank: u32,
        /// The key asked for.
        key: String,
    },
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        Self::Io(errno.into())
    }
}
