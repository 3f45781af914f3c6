//! `dunlin env`: the shell commands that make every program in a shell use Dunlin.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::commands::Shell;

pub fn script(shell: Shell) -> Result<Vec<u8>> {
    let prefix = dunlin_launcher::prefix()?;
    let mut variables = redirection()?;
    for (name, folder) in [("PATH", "bin"), ("PKG_CONFIG_PATH", "lib/pkgconfig")] {
        variables.push((name, put_first(prefix.join(folder), std::env::var_os(name))?));
    }
    let mut script = Vec::new();
    for (name, value) in variables {
        let start = match shell {
            Shell::Sh => format!("export {name}="),
            Shell::Csh => format!("setenv {name} "),
            Shell::Fish => format!("set -gx {name} "),
        };
        script.extend([start.as_bytes(), &quote(&value), b";\n"].concat());
    }
    Ok(script)
}

/// The variables that make a program which this process starts load Dunlin for any MPI.
pub fn redirection() -> Result<Vec<(&'static str, OsString)>> {
    let variables = dunlin_launcher::redirect_variables(|name| std::env::var_os(name))?;
    ensure!(!variables.is_empty(), "this installation has no lib/{}", dunlin_launcher::REDIRECT_LIBRARY);
    Ok(variables)
}

/// `list` with `folder` at its start and nowhere else, so that a second `dunlin env` changes nothing.
fn put_first(folder: PathBuf, list: Option<OsString>) -> Result<OsString> {
    let others = list.iter().filter(|list| !list.is_empty()).flat_map(std::env::split_paths);
    let others: Vec<_> = others.filter(|other| *other != folder).collect();
    std::env::join_paths([folder].into_iter().chain(others))
        .context("a search path cannot hold a colon: move Dunlin")
}

/// One word in all three shells. Inside single quotes fish reads `\` and csh reads `!`, so those go outside.
fn quote(value: &OsStr) -> Vec<u8> {
    let escape = |byte: &u8| match byte {
        b'\'' | b'\\' | b'!' => vec![b'\'', b'\\', *byte, b'\''],
        _ => vec![*byte],
    };
    b"'".iter().copied().chain(value.as_bytes().iter().flat_map(escape)).chain(*b"'").collect()
}
