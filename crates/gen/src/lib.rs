//! The table of MPI's calls and constants (the files in `api/`), and what is made from it: the headers and
//! the entry points of every ABI. Build scripts and the installer call this crate; no output is committed.

mod calls;
mod checks;
mod constants;
mod entries;
pub mod fortran;
mod header;
mod kinds;
mod library;
mod synopsis;
mod values;

pub use header::{c_header, extension_header};
pub use library::build_library;
pub use synopsis::{Synopsis, synopses};
pub use values::rust_values;

/// A binary interface that Dunlin can be built for.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Abi {
    /// That of MPI 5.0, chapter 20.
    Standard,
    /// MPICH's, which Intel MPI shares.
    Mpich,
    /// That of Open MPI 4.1 and 5.0.
    OpenMpi,
}

impl Abi {
    pub const ALL: &[Self] = &[Self::Mpich, Self::Standard, Self::OpenMpi];

    pub fn name(self) -> &'static str {
        match self {
            Self::Standard => "standard",
            Self::Mpich => "mpich",
            Self::OpenMpi => "openmpi",
        }
    }

    /// The Cargo package that builds the library.
    pub fn package(self) -> &'static str {
        match self {
            Self::Standard => "dunlin-standard",
            Self::Mpich => "dunlin-mpich",
            Self::OpenMpi => "dunlin-openmpi",
        }
    }

    pub fn soname(self) -> &'static str {
        match self {
            Self::Standard => "libmpi_abi.so.1",
            Self::Mpich => "libmpi.so.12",
            Self::OpenMpi => "libmpi.so.40",
        }
    }

    pub fn header(self) -> &'static str {
        match self {
            Self::Standard => "mpi_abi.h",
            Self::Mpich => "mpi.h",
            Self::OpenMpi => "mpi_openmpi.h",
        }
    }

    /// What makes a compiler wrapper build for this ABI.
    pub fn wrapper_flag(self) -> Option<&'static str> {
        match self {
            Self::Standard => Some("-mpi-abi"),
            Self::Mpich => None,
            Self::OpenMpi => Some("-openmpi-abi"),
        }
    }

    /// The names under which the linker looks for the library.
    pub fn link_names(self) -> &'static [&'static str] {
        match self {
            Self::Standard => &["libmpi_abi.so"],
            Self::Mpich => &["libmpi.so"],
            Self::OpenMpi => &["libmpi_openmpi.so"],
        }
    }

    /// The other names under which programs ask for the same library.
    pub fn other_sonames(self) -> &'static [&'static str] {
        match self {
            Self::Mpich => &["libmpich.so.12"],
            Self::Standard | Self::OpenMpi => &[],
        }
    }
}

impl std::str::FromStr for Abi {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let found = Self::ALL.iter().copied().find(|abi| abi.name() == name);
        found.ok_or("the ABIs are mpich, standard and openmpi")
    }
}

/// The lines of a table that are neither blank nor comments.
fn rows(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().filter(|line| !line.trim().is_empty() && !line.starts_with('#'))
}

/// Joins what `format` makes of each item.
fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, format: impl FnMut(T) -> String) -> String {
    items.into_iter().map(format).collect::<Vec<_>>().join(separator)
}
