//! The binaries of a Python environment that could bring in an MPI.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::binary::Binary;

/// Prints the search path, and the extension that mpi4py picks or why it has none. It starts no MPI.
const QUESTION: &str = r#"
import importlib.util, json, sys
del sys.path[0]
answer = {"path": sys.path}
if importlib.util.find_spec("mpi4py"):
    try:
        import mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        answer["mpi4py"] = MPI.__file__
    except Exception as error:
        answer["error"] = str(error).splitlines()[0]
print("\n" + json.dumps(answer))
"#;

/// Begin the names of libraries that bring in no MPI. Most extensions need no other, which spares asking the loader.
const PLAIN: [&str; 12] = [
    "ld-linux",
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libutil.",
    "libz.",
    "libgcc_s.",
    "libgomp",
    "libstdc++.",
    "libpython",
];

pub struct Environment {
    pub binaries: BTreeSet<PathBuf>,
    /// Whether mpi4py has an extension for each ABI, and picks one when it is imported.
    pub has_choice: bool,
    /// Why mpi4py cannot be imported.
    pub error: Option<String>,
}

/// Asks `interpreter`, with `variables` added to this process's.
pub fn inspect(interpreter: &Path, variables: &[(&str, OsString)]) -> Result<Environment> {
    let failed = || format!("{} does not answer as Python 3 does", interpreter.display());
    let output = Command::new(interpreter).args(["-c", QUESTION]).envs(variables.iter().cloned()).output();
    let output = output.with_context(failed)?;
    ensure!(output.status.success(), "{}: {}", failed(), String::from_utf8_lossy(&output.stderr).trim());
    let last_line = output.stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    let answer: serde_json::Value = serde_json::from_slice(last_line).with_context(failed)?;

    let mut binaries = BTreeSet::new();
    for folder in answer["path"].as_array().into_iter().flatten().filter_map(|folder| folder.as_str()) {
        collect(folder.as_ref(), &mut binaries);
    }
    let is_of_mpi4py = |path: &PathBuf| path.parent().is_some_and(|folder| folder.ends_with("mpi4py"));
    let has_choice = binaries.extract_if(.., is_of_mpi4py).count() > 1;
    binaries.extend(answer["mpi4py"].as_str().map(PathBuf::from));
    Ok(Environment { binaries, has_choice, error: answer["error"].as_str().map(String::from) })
}

/// Goes through packages only: a folder whose name Python could not import, such as `site-packages`, is on the path
/// itself if it counts.
fn collect(folder: &Path, binaries: &mut BTreeSet<PathBuf>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) && !name.contains(['-', '.']) {
            collect(&path, binaries);
        } else if let Some(mut binary) = name.ends_with(".so").then(|| Binary::open(&path)).flatten() {
            let is_plain = |library: &String| PLAIN.iter().any(|start| library.starts_with(start));
            if !binary.needed().iter().all(is_plain) || binary.contains_mpi() {
                binaries.insert(path);
            }
        }
    }
}
