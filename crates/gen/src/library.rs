//! What the build script of each library does.

use std::path::PathBuf;
use std::{env, fs, io};

use crate::constants::{CONSTANTS, Value};
use crate::{Abi, calls, entries, join};

/// Writes `entries.rs` for the package that is being built, and tells Cargo how to link it.
///
/// `aliases` pairs further names to export with the symbols that they stand for.
pub fn build_library(aliases: impl IntoIterator<Item = (String, String)>) -> io::Result<()> {
    let abi = *Abi::ALL.iter().find(|abi| abi.package() == package()).expect("the package of an ABI");

    let mut source = predefined_objects(abi);
    let mut aliases: Vec<_> = aliases.into_iter().collect();

    for call in calls::of(abi) {
        source += &entries::entry(call);
        aliases.push((call.c_name(), format!("P{}", call.c_name())));
    }

    // The helper thread and the engine outlive `MPI_Finalize`, so `dlclose` must not take their code away.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    link(source, &aliases, abi.soname())
}

/// The package that is being built.
pub(crate) fn package() -> String {
    env::var("CARGO_PKG_NAME").expect("a build script's environment")
}

pub(crate) fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("a build script's environment").into()
}

/// Writes `source` as `entries.rs`, and has the library export each alias at the address of its target.
pub(crate) fn link(mut source: String, aliases: &[(String, String)], soname: &str) -> io::Result<()> {
    let out = out_dir();
    // Cargo runs the script again when the generator changes, and nothing else matters.
    println!("cargo::rerun-if-changed=Cargo.toml");
    // rustc exports only what it has seen defined, and knows no aliases. So each alias is defined as a byte,
    // and a linker script, whose assignments override definitions, moves it onto its target.
    // The byte is mutable, or the optimiser would use it for every constant zero byte, such as `c""`.
    source += &join(aliases, "", |(alias, _)| format!("#[unsafe(no_mangle)] static mut {alias}: u8 = 0;\n"));
    let script = out.join("aliases.ld");
    fs::write(&script, join(aliases, "", |(alias, target)| format!("{alias} = {target};\n")))?;
    fs::write(out.join("entries.rs"), source)?;
    println!("cargo::rustc-cdylib-link-arg={}", script.display());
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{soname}");
    Ok(())
}

/// Names the objects whose addresses are an ABI's predefined handles, for the library's macro to define.
fn predefined_objects(abi: Abi) -> String {
    let objects = join(CONSTANTS.iter().enumerate(), "", |(row, constant)| match constant.value(abi) {
        Value::Symbol(symbol, Some(_)) => format!("{} {row} {symbol};\n", constant.set),
        _ => String::new(),
    });
    if objects.is_empty() { objects } else { format!("predefined! {{\n{objects}}}\n") }
}
