//! Other people's software, installed on first use and kept in the user's cache.

use std::path::{Path, PathBuf};

use xtask::packages;

use crate::Job;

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

/// The files of the Debian packages `names`, without their dependencies and without installing them. It needs root.
pub fn debian_files(names: &[&str]) -> PathBuf {
    const UNPACK: &str = r#"apt-get -qq update && apt-get -qq -o APT::Sandbox::User=root download "$@" &&
        for deb in *.deb; do dpkg -x "$deb" . || exit; done"#;
    let unpack = |folder: &Path| {
        std::fs::create_dir_all(folder)?;
        Job::new("sh").args(["-c", UNPACK, "sh"]).args(names).dir(folder).run();
        Ok(())
    };
    packages::cached("debs", names, unpack).expect("unpacking Debian packages")
}

/// Installs those of the Debian packages `names` that are missing. It needs root, so it is for the full suite.
pub fn apt(names: &[&str]) {
    packages::apt(names).expect("installing Debian packages");
}
