//! Compiles the redirect library. It has neither `std` nor a C library, which takes flags that Cargo
//! cannot give to one package of a workspace.

use std::env;
use std::path::Path;
use std::process::Command;

use dunlin_gen::Abi;

fn main() {
    println!("cargo::rerun-if-changed=redirect");
    // A debugger finds these even in an executable that has been stripped.
    println!("cargo::rustc-link-arg-bins=-Wl,--export-dynamic-symbol=MPIR_*");
    let variable = |name| env::var(name).expect("Cargo sets it");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["redirect/lib.rs", "--crate-name=dunlin_redirect", "--crate-type=cdylib", "--edition=2024"]);
    rustc
        .args(["--target", &variable("TARGET"), "-o"])
        .arg(Path::new(&variable("OUT_DIR")).join("redirect.so"));
    rustc.args(["-Copt-level=2", "-Clto", "-Cpanic=abort", "-Cstrip=symbols"]);
    rustc.arg("-Clink-args=-nostdlib -Wl,-z,defs,-z,noseparate-code");
    println!("cargo::rustc-env=ALIASES={}", aliases());
    rustc.env("ALIASES", aliases());
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().expect("rustc runs").success(), "the redirect library does not compile");
}

/// `name=soname` for each other name of a library, separated by spaces. A wheel has no links to say this.
fn aliases() -> String {
    let c = Abi::ALL.iter().map(|abi| (abi.soname(), [abi.other_sonames(), abi.link_names()].concat()));
    let fortran = Abi::ALL.iter().filter_map(|abi| abi.fortran());
    let libraries = c.chain(fortran.map(|library| (library.soname, library.other_sonames.to_vec())));
    libraries
        .flat_map(|(soname, names)| names.into_iter().map(move |name| format!("{name}={soname} ")))
        .collect()
}
