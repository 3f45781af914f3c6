//! The files that tell pkg-config of an installation, wherever it has been moved.

use super::Abi;
use crate::VERSION;

/// The name and text of each file for `abi`. Besides our own, the names are those that build tools look for.
pub(super) fn files(abi: Abi) -> impl Iterator<Item = (&'static str, String)> {
    // The names, what follows the folder of the headers in the compiler's flags, and the libraries.
    let packages: &[(&[&str], &str, &str)] = match abi {
        Abi::Mpich => &[
            (&["dunlin", "mpi", "mpi-c", "mpi-cxx", "mpich", "oshmem"], "", "-lmpi"),
            (&["mpi-fort"], "", "-lmpifort -lmpi"),
        ],
        Abi::Standard => &[(&["mpi_abi"], " -DMPI_ABI", "-lmpi_abi")],
        Abi::OpenMpi => &[
            (&["ompi", "ompi-c", "ompi-cxx"], " -DDUNLIN_OPENMPI_ABI", "-lmpi_openmpi"),
            (&["ompi-fort"], "/openmpi-abi", "-lmpi_mpifh -lmpi_openmpi"),
        ],
    };
    packages.iter().flat_map(|&(names, defines, libraries)| {
        let text = format!(
            "prefix=${{pcfiledir}}/../..\n\
             includedir=${{prefix}}/include\n\
             libdir=${{prefix}}/lib\n\n\
             Name: Dunlin\n\
             Description: MPI 5.0 and OpenSHMEM 1.6\n\
             Version: {VERSION}\n\
             Cflags: -I${{includedir}}{defines}\n\
             Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} {libraries}\n"
        );
        names.iter().map(move |&name| (name, text.clone()))
    })
}
