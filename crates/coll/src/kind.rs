//! The kinds of collective.

use std::fmt;

macro_rules! kinds {
    ($($kind:ident = $name:literal,)+) => {
        /// Which collective a call is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $(#[doc = $name] $kind,)+
        }

        impl Kind {
            pub(crate) const ALL: &[(Self, &str)] = &[$((Self::$kind, $name)),+];
        }
    };
}

kinds! {
    Barrier = "a barrier",
    Bcast = "a broadcast",
    Gather = "a gather",
    Gatherv = "a gatherv",
    Scatter = "a scatter",
    Scatterv = "a scatterv",
    Allgather = "an allgather",
    Allgatherv = "an allgatherv",
    Alltoall = "an alltoall",
    Alltoallv = "an alltoallv or alltoallw",
    Reduce = "a reduce",
    Allreduce = "an allreduce",
    ReduceScatter = "a reduce-scatter",
    Scan = "a scan",
    Exscan = "an exclusive scan",
    Neighbors = "a neighbourhood collective",
}

impl Kind {
    pub(crate) fn is_rooted(self) -> bool {
        matches!(
            self,
            Self::Bcast | Self::Gather | Self::Gatherv | Self::Scatter | Self::Scatterv | Self::Reduce
        )
    }

    /// Whether a receiver may offer more room than there is data, as Open MPI and MPICH let it.
    #[inline(always)]
    pub(crate) fn allows_spare_room(self) -> bool {
        matches!(
            self,
            Self::Gather | Self::Gatherv | Self::Scatter | Self::Scatterv | Self::Alltoallv | Self::Neighbors
        )
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::ALL[*self as usize].1)
    }
}
