//! The builds of libfabric to test on, as values for `ofi_library`. The end-to-end tests share this file.
#![allow(dead_code, reason = "each test program needs only some")]

use std::path::Path;
use std::process::Command;

use xtask::packages;

/// Version 1.17, where `tcp` comes only as `tcp;ofi_rxm`.
pub fn debian() -> String {
    packages::apt(&["libfabric-dev"]).unwrap();
    "libfabric.so.1".into()
}

pub fn version_2() -> String {
    packages::conda(&["libfabric=2.6"]).unwrap().join("lib/libfabric.so.1").display().to_string()
}

/// See `strict_fabric.c`.
pub fn strict(is_faulty: bool) -> String {
    debian();
    let source = xtask::root().join("crates/transport/tests/suite/strict_fabric");
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("strict-fabric-{is_faulty}.so"));
    // Tests in other processes may be loading the last build.
    let fresh = library.with_extension(format!("{}-{:?}", std::process::id(), std::thread::current().id()));
    let built = Command::new("cc")
        .args(["-shared", "-fPIC", "-O1", "-Wall", "-Werror", "-Wl,-Bsymbolic"])
        .arg(format!("-DFAULTY={}", u8::from(is_faulty)))
        .arg(format!("-Wl,--version-script={}.map", source.display()))
        .args([&source.with_extension("c"), Path::new("-o"), &fresh])
        .status();
    assert!(built.unwrap().success());
    std::fs::rename(fresh, &library).unwrap();
    library.display().to_string()
}

/// Has a job in the guest use the verbs libraries that came with `library`, and not Debian's.
pub fn in_guest(job: dunlin_tests::Job, library: &str) -> dunlin_tests::Job {
    match Path::new(library).parent().filter(|folder| folder.is_absolute()) {
        Some(folder) => job.env("LD_LIBRARY_PATH", folder),
        None => job,
    }
}
