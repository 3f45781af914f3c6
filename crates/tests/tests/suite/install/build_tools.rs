//! CMake, Meson and pkg-config find an installation.

use std::fs;

use dunlin_tests::{Abi, Job, TempDir, packages, prefix, prefix_with, scratch};

use super::{heat, run_heat};

#[test]
fn cmake_finds_every_language_from_a_hint() {
    packages::apt(&["cmake", "make", "g++", "gfortran"]);
    dunlin_tests::prefix_with_fortran(Abi::Mpich);
    let project = project(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\n\
         project(heat C CXX Fortran)\n\
         find_package(MPI 5.0 REQUIRED COMPONENTS C)\n\
         find_package(MPI REQUIRED COMPONENTS CXX Fortran)\n\
         add_executable(heat heat.c)\n\
         target_link_libraries(heat MPI::MPI_C m)\n\
         enable_testing()\n\
         add_test(heat ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3 ./heat 16 4)\n",
    );
    let step = |tool| Job::new(tool).dir(project.path());
    step("cmake").args(["-B", "build"]).arg(format!("-DMPI_HOME={}", prefix().display())).run();
    step("cmake").args(["--build", "build"]).run();
    step("ctest").args(["--test-dir", "build", "--verbose"]).run().assert_prints("3 ranks");
    run_heat(prefix(), &project.path().join("build/heat"));
}

#[test]
fn meson_finds_it_through_the_wrapper_and_through_pkg_config() {
    packages::apt(&["meson", "pkg-config"]);
    // Meson asks pkg-config for Open MPI.
    let pkgconfig = prefix_with(Abi::OpenMpi).join("lib/pkgconfig");
    let path = format!("{}/bin:{}", prefix().display(), std::env::var("PATH").unwrap());
    for (name, value) in [("PATH", path.into()), ("PKG_CONFIG_LIBDIR", pkgconfig)] {
        let project = project(
            "meson.build",
            "project('heat', 'c')\n\
             needs = [dependency('mpi', language: 'c'), meson.get_compiler('c').find_library('m')]\n\
             executable('heat', 'heat.c', dependencies: needs)\n",
        );
        // Meson prefers any Open MPI that pkg-config knows, and other tests install Debian's.
        let meson = || Job::new("meson").dir(project.path()).env("PKG_CONFIG_LIBDIR", project.path());
        meson().args(["setup", "build"]).env(name, value).run();
        meson().args(["compile", "-C", "build"]).run();
        run_heat(prefix(), &project.path().join("build/heat"));
    }
}

#[test]
fn pkg_config_gives_the_flags_for_each_abi() {
    packages::apt(&["pkg-config"]);
    for (package, abi) in [("mpi-c", Abi::Mpich), ("mpi_abi", Abi::Standard), ("ompi-c", Abi::OpenMpi)] {
        let (prefix, project) =
            (prefix_with(abi), project("build", "cc heat.c $(pkg-config --cflags --libs $1) -lm"));
        let build = Job::new("sh").args(["build", package]).dir(project.path());
        build.env("PKG_CONFIG_PATH", prefix.join("lib/pkgconfig")).run();
        Job::new("ldd").arg(project.path().join("a.out")).run().assert_prints(abi.soname());
        run_heat(prefix, &project.path().join("a.out"));
    }
}

/// A folder with the heat example and one build file.
fn project(name: &str, text: &str) -> TempDir {
    let folder = scratch();
    fs::copy(heat(), folder.path().join("heat.c")).unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    folder
}
