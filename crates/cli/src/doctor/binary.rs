//! What an executable or a library says of itself, and what the loader makes of it.

use std::ffi::OsString;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use elf::ElfStream;
use elf::abi::DT_NEEDED;
use elf::endian::AnyEndian;

/// An ELF file.
pub struct Binary(ElfStream<AnyEndian, File>);

/// The outcome of loading a binary, without running it.
#[derive(Default)]
pub struct Loaded {
    /// Each library's name as it was asked for, and the file that the loader took, if it found one.
    pub libraries: Vec<(String, Option<PathBuf>)>,
    /// The symbols that nothing defines, each with the file that wants it.
    pub undefined: Vec<(String, PathBuf)>,
}

impl Binary {
    pub fn open(path: &Path) -> Option<Self> {
        ElfStream::open_stream(File::open(path).ok()?).ok().map(Self)
    }

    /// The names of the libraries that it asks for itself.
    pub fn needed(&mut self) -> Vec<String> {
        let entries = self.0.dynamic().ok().flatten().into_iter().flatten();
        let offsets: Vec<_> =
            entries.filter(|entry| entry.d_tag == DT_NEEDED).map(|entry| entry.d_val()).collect();
        let Ok(Some((_, strings))) = self.0.dynamic_symbol_table() else { return Vec::new() };
        offsets.into_iter().filter_map(|offset| Some(strings.get(offset as usize).ok()?.into())).collect()
    }

    /// Whether an MPI's own code is in it. A profiler defines `MPI_Init` too, but not its twin.
    pub fn contains_mpi(&mut self) -> bool {
        [true, false].into_iter().any(|dynamic| {
            let table = if dynamic { self.0.dynamic_symbol_table() } else { self.0.symbol_table() };
            let Ok(Some((symbols, strings))) = table else { return false };
            let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined());
            defined.any(|symbol| strings.get(symbol.st_name as usize).is_ok_and(|name| name == "PMPI_Init"))
        })
    }
}

/// Asks the system's loader, with `variables` added to this process's.
pub fn load(path: &Path, variables: &[(&str, OsString)]) -> Result<Loaded> {
    let mut ldd = Command::new("ldd");
    ldd.arg("-r").arg(path).envs(variables.iter().cloned()).env("LC_ALL", "C");
    let output = ldd.output().context("cannot run ldd")?;
    let mut loaded = Loaded::default();
    for line in String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).lines() {
        if let Some((symbol, file)) =
            line.strip_prefix("undefined symbol: ").and_then(|rest| rest.split_once("\t("))
        {
            loaded.undefined.push((symbol.into(), file.strip_suffix(')').unwrap_or(file).into()));
        } else if let Some(name) = line.trim().strip_suffix(" => not found") {
            loaded.libraries.push((name.into(), None));
        } else if let Some((found, _address)) = line.trim().rsplit_once(" (0x") {
            let (name, file) = found.split_once(" => ").unwrap_or((found, found));
            loaded.libraries.push((name.into(), Some(file.into())));
        }
    }
    Ok(loaded)
}
