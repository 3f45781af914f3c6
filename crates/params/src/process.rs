//! The settings of this process. They can be set until the library starts, and are fixed from then on.

use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::declare::{Param, find};
use crate::error::{Error, Result, Warning};
use crate::resolve::{Resolved, Source, unknown};
use crate::settings::Settings;

static FIXED: OnceLock<(Resolved, Option<Error>)> = OnceLock::new();
static SET_BY_PROGRAM: Mutex<Vec<(&Param, String)>> = Mutex::new(Vec::new());

/// Reads the settings on the first call, and fixes them.
pub fn load() -> Result<&'static Settings> {
    match fixed() {
        (resolved, None) => Ok(&resolved.settings),
        (_, Some(error)) => Err(error.clone()),
    }
}

/// The settings, for code that runs after [`load`] has succeeded. Where it has failed, the defaults.
#[inline]
pub fn get() -> &'static Settings {
    &fixed().0.settings
}

/// The unknown names that the launcher has not already reported. One rank prints them.
pub fn warnings() -> &'static [Warning] {
    &fixed().0.warnings
}

/// The settings as they stand, without fixing them.
pub fn snapshot() -> Result<Resolved> {
    match FIXED.get() {
        None => resolve(),
        Some((resolved, _)) => load().map(|_| resolved.clone()),
    }
}

/// Sets a parameter over every other source, provided that the settings are not yet fixed.
pub fn set(name: &str, value: &str) -> Result<()> {
    let param = find(name).ok_or_else(|| Error::Unknown(unknown(name, Source::Program)))?;
    Resolved::default().set(name, value, Source::Program)?;
    let mut assignments = set_by_program();
    if FIXED.get().is_some() {
        return Err(Error::TooLate(param.name));
    }
    assignments.push((param, value.to_owned()));
    Ok(())
}

#[inline]
fn fixed() -> &'static (Resolved, Option<Error>) {
    FIXED.get_or_init(|| match resolve() {
        Ok(resolved) => (resolved, None),
        Err(error) => (Resolved::default(), Some(error)),
    })
}

fn resolve() -> Result<Resolved> {
    let mut resolved = Resolved::gather(std::env::vars_os(), &[])?;
    for (param, value) in set_by_program().iter() {
        resolved.set(param.name, value, Source::Program)?;
    }
    if resolved.settings.runtime.check {
        resolved.settings.coll.check = true;
        // A program that leans on buffering can be checked for its other mistakes only without `strict`.
        resolved.settings.engine.strict |=
            crate::find("strict").is_some_and(|it| *resolved.source(it) == Source::Default);
    }
    Ok(resolved)
}

fn set_by_program() -> MutexGuard<'static, Vec<(&'static Param, String)>> {
    SET_BY_PROGRAM.lock().unwrap_or_else(PoisonError::into_inner)
}
