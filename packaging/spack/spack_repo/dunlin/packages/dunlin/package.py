"""For Spack 1.0 and later. It builds the checkout that holds it."""
from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Executable,
    LibraryList,
    Prefix,
    Spec,
    depends_on,
    find_libraries,
    license,
    provides,
    requires,
    version,
)
from spack_repo.builtin.build_systems.generic import Package

WRAPPERS = {"MPICC": "mpicc", "MPICXX": "mpicxx", "MPIF77": "mpif77", "MPIF90": "mpif90", "MPIFC": "mpifort"}


class Dunlin(Package):
    """MPI 5.0 and OpenSHMEM 1.6. Programs built for Open MPI, MPICH or Intel MPI run on it as they are."""

    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT OR Apache-2.0")
    version("main", branch="main")

    provides("mpi@:5.0")
    requires("platform=linux")
    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build")
    depends_on("rust@1.95:", type="build")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        Executable("cargo")("xtask", "install", "--prefix", prefix)

    @property
    def libs(self) -> LibraryList:
        wanted = ["libmpifort"] if "fortran" in self.spec.last_query.extra_parameters else []
        return find_libraries([*wanted, "libmpi"], root=self.prefix.lib)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        for variable, wrapper in WRAPPERS.items():
            env.set(variable, self.prefix.bin.join(wrapper))

    def setup_dependent_build_environment(self, env: EnvironmentModifications, dependent_spec: Spec) -> None:
        self.setup_run_environment(env)
        # The wrappers call the compilers of the package that is being built.
        for language, ours, spacks in [("c", "CC", "cc"), ("cxx", "CXX", "cxx"), ("fortran", "FC", "fc")]:
            if dependent_spec.has_virtual_dependency(language):
                env.set(f"DUNLIN_{ours}", getattr(dependent_spec.package.module, f"spack_{spacks}"))

    def setup_dependent_package(self, module: object, dependent_spec: Spec) -> None:
        self.spec.mpicc = self.prefix.bin.mpicc
        self.spec.mpicxx = self.prefix.bin.mpicxx
        self.spec.mpif77 = self.prefix.bin.mpif77
        self.spec.mpifc = self.prefix.bin.mpifort
