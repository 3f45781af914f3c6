//! Generates OpenSHMEM's C headers and entry points from one table of routine families.

mod entry;
mod header;
mod routine;
mod synopsis;
mod table;
mod types;

use routine::{Prototype, prototypes};
pub use synopsis::{Synopsis, synopses};

/// Each header's path below `include`, and its text.
pub fn headers() -> Vec<(String, String)> {
    let prototypes = prototypes();
    let headers = [
        ("shmem.h", header::shmem(&prototypes)),
        ("pshmem.h", header::pshmem(&prototypes)),
        ("shmemx.h", include_str!("../include/shmemx.h").to_owned()),
    ];
    let deprecated = |name| {
        (format!("mpp/{name}"), format!("/* The deprecated place of {name}. */\n#include \"../{name}\"\n"))
    };
    headers.into_iter().flat_map(|(name, text)| [(name.to_owned(), text), deprecated(name)]).collect()
}

/// Rust source that defines the entry points, for crate `dunlin-shmem` to include.
pub fn entry_points() -> String {
    entry::entries(&prototypes()).source
}

/// Every exported name that is not a function of its own, with the function that it stands for.
pub fn aliases() -> Vec<(String, String)> {
    entry::entries(&prototypes()).aliases
}

/// The name of every routine, without its profiling twin.
pub fn routine_names() -> Vec<String> {
    prototypes().iter().flat_map(Prototype::routines).map(|routine| routine.name()).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::{HashMap, HashSet};

    use super::*;

    #[test]
    fn names_are_unique_and_spelt_as_in_the_specification() {
        let names = routine_names();
        let unique: HashSet<_> = names.iter().map(String::as_str).collect();
        assert_eq!(unique.len(), names.len());
        for name in [
            "shmem_ctx_put128_signal_nbi",
            "shmem_ulonglong_test_some_vector",
            "shmem_alltoallsmem",
            "_my_pe",
        ] {
            assert!(unique.contains(name), "{name}");
        }
    }

    #[test]
    fn routines_share_code_only_where_the_type_makes_no_difference() {
        let function: HashMap<_, _> = aliases().into_iter().collect();
        assert_eq!(function["shmem_long_p"], function["shmem_size_p"]);
        assert_eq!(function["shmem_long_fadd"], function["pshmem_uint64_atomic_fetch_add"]);
        assert_eq!(function["shmem_double_put"], function["shmem_put64"]);
        assert_ne!(function["shmem_long_p"], function["shmem_double_p"]);
        assert_ne!(function["shmem_long_test"], function["shmem_ulong_test"]);
        assert_ne!(function["shmem_long_max_reduce"], function["shmem_ulong_max_reduce"]);
    }
}
