//! Other people's software, installed on first use and kept in the user's cache.

use std::path::PathBuf;

use xtask::packages;

/// A Python virtual environment that holds `requirements`. It is shared: install nothing more into it.
pub fn venv(requirements: &[&str]) -> PathBuf {
    packages::venv(requirements).expect("installing from PyPI")
}

/// The unpacked source distribution of `requirement`, such as `mpi4py==4.1.2`.
pub fn sdist(requirement: &str) -> PathBuf {
    packages::sdist(requirement).expect("fetching sources from PyPI")
}

/// A conda-forge environment that holds `specs`. It needs `micromamba`, so it is for the full suite.
pub fn conda(specs: &[&str]) -> PathBuf {
    packages::conda(specs).expect("installing from conda-forge")
}

/// The files of the package `name` of a Debian `release`, which is not installed.
pub fn unpacked_deb(release: &str, name: &str) -> PathBuf {
    packages::unpacked_deb(release, name).expect("unpacking a Debian package")
}

/// Installs those of the Debian packages `names` that are missing. It needs root, so it is for the full suite.
pub fn apt(names: &[&str]) {
    packages::apt(names).expect("installing Debian packages");
}
