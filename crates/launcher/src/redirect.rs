//! The variables that make a program which was built for another MPI load Dunlin.

use std::ffi::OsString;

use anyhow::{Context, Result};

use crate::REDIRECT_LIBRARY;

/// Valgrind has glibc free its own memory at exit, and with an auditor glibc then frees what `malloc` never gave.
const FOR_VALGRIND: &str = "--run-libc-freeres=no ";

/// The variables that make a program load Dunlin's libraries, given their `current` values. There are none
/// if this installation lacks the redirecting library.
pub fn redirect_variables(
    current: impl Fn(&str) -> Option<OsString>,
) -> Result<Vec<(&'static str, OsString)>> {
    let library = crate::prefix()?.join("lib").join(REDIRECT_LIBRARY);
    if !library.exists() {
        return Ok(Vec::new());
    }
    let others = current("LD_AUDIT").unwrap_or_default();
    let others = std::env::split_paths(&others)
        .filter(|other| other.file_name().is_some_and(|name| name != REDIRECT_LIBRARY));
    let auditors = std::env::join_paths(others.chain([library]))
        .context("the loader cannot use a path with a colon in it: move Dunlin, or set redirect=false")?;
    // The user's options follow, and so win.
    let given = current("VALGRIND_OPTS").unwrap_or_default();
    let is_there = given.as_encoded_bytes().starts_with(FOR_VALGRIND.as_bytes());
    let valgrind = [if is_there { "" } else { FOR_VALGRIND }.into(), given].join("".as_ref());
    Ok(vec![("LD_AUDIT", auditors), ("VALGRIND_OPTS", valgrind)])
}
