//! Our Fortran libraries export whatever a program may import from MPICH's and Open MPI's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use dunlin_tests::{Abi, Job, packages, prefix_with_fortran};

/// Parts of the names that we leave out: extensions, calls that no standard has, and what only those
/// libraries' own code uses.
const EXCUSED: &[&str] = &[
    "mpix_",
    "mpixr_",
    "mpiext_",
    "mod_stream",
    "delete_error_",
    "ineighbor_alltoallv_init",
    "mpir_",
    "mpirinit",
    "mpi_f_arg",
    "mpi_f_errcodes",
    "mpi_c_interface_",
    "ompi_intercept_",
    "ompi_buffer_detach_f08",
    "_c2f",
    "_f2c",
    "_f082c",
    "_assign_",
];

#[test]
fn nothing_of_mpichs_is_missing() {
    packages::apt(&["libmpich-dev"]);
    let recent = packages::conda(&["mpich=5.0.2"]).join("lib/libmpifort.so.12");
    assert_exported(Abi::Mpich, [debian("libmpichfort.so.12"), recent]);
}

#[test]
fn nothing_of_open_mpis_is_missing() {
    packages::apt(&["libopenmpi-dev"]);
    let (library, recent) =
        (Abi::OpenMpi.fortran().unwrap(), packages::conda(&["openmpi=5.0.11"]).join("lib"));
    let names = library.other_sonames.iter().chain([&library.soname]);
    assert_exported(Abi::OpenMpi, names.flat_map(|name| [debian(name), recent.join(name)]));
}

fn assert_exported(abi: Abi, libraries: impl IntoIterator<Item = PathBuf>) {
    let lib = prefix_with_fortran(abi).join("lib");
    let ours = &exports(&lib.join(abi.fortran().unwrap().soname)) | &exports(&lib.join(abi.soname()));
    let theirs: BTreeSet<_> = libraries.into_iter().flat_map(|library| exports(&library)).collect();
    assert!(theirs.len() > 3000, "only {} symbols", theirs.len());
    let is_wanted = |name: &&String| {
        let name = name.to_lowercase();
        let is_excused = EXCUSED.iter().any(|part| name.replace("pmpir_", "").contains(part));
        name.contains("mpi") && !is_excused
    };
    let missing: Vec<_> = theirs.difference(&ours).filter(is_wanted).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

fn exports(library: &Path) -> BTreeSet<String> {
    let listing = Job::new("nm").args(["-D", "--defined-only", "--just-symbols"]).arg(library).run().stdout;
    listing.lines().map(Into::into).collect()
}

fn debian(library: &str) -> PathBuf {
    Path::new(&format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH)).join(library)
}
