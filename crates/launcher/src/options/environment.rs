//! Reading the flags that change the ranks' environment.

use std::ffi::{OsStr, OsString};

use anyhow::{Context, Result};

use super::{Inherit, Parser, Surroundings, split_at_equals};

impl Surroundings {
    /// Whether the variable `name` is not to be passed on.
    pub(crate) fn withholds(&self, name: &OsStr) -> bool {
        self.withheld.iter().any(|pattern| matches(pattern.as_ref(), name))
    }
}

impl Parser {
    /// `NAME=VALUE`; or `NAME` or `PREFIX*`, which matter only if the rest of the environment is withheld.
    pub(super) fn exported(&self, word: &OsStr) -> Vec<(OsString, OsString)> {
        match split_at_equals(word) {
            Some((name, value)) => vec![(name.into(), value.into())],
            None => {
                self.options.environment.iter().filter(|(name, _)| matches(word, name)).cloned().collect()
            }
        }
    }

    pub(super) fn export(&mut self) -> Result<()> {
        let word = self.value()?;
        let variables = self.exported(&word);
        self.nearest_surroundings().variables.extend(variables);
        Ok(())
    }

    pub(super) fn unset(&mut self) -> Result<()> {
        let pattern = self.text()?;
        let surroundings = self.nearest_surroundings();
        surroundings.variables.retain(|(name, _)| !matches(pattern.as_ref(), name));
        surroundings.withheld.push(pattern);
        Ok(())
    }

    /// `NAME[SEPARATOR] VALUE`, which goes before or after the variable's present value.
    pub(super) fn extend_variable(&mut self, before: bool) -> Result<()> {
        let (word, value) = (self.text()?, self.value()?);
        let parts = word.strip_suffix(']').and_then(|rest| rest.split_once('['));
        let (name, separator) = parts.with_context(|| format!("expected the form PATH[:], not {word:?}"))?;
        let present = self.options.variable_of(&self.program.own, name).filter(|present| !present.is_empty());
        let mut parts: Vec<&OsStr> = present.into_iter().collect();
        parts.insert(if before { 0 } else { parts.len() }, &value);
        let variable = (name.into(), parts.join(separator.as_ref()));
        self.nearest_surroundings().variables.push(variable);
        Ok(())
    }

    /// `NAME VALUE`, or `NAME=VALUE`.
    pub(super) fn assignment(&mut self) -> Result<(OsString, OsString)> {
        let word = self.value()?;
        match split_at_equals(&word) {
            Some((name, value)) => Ok((name.into(), value.into())),
            None => Ok((word, self.value()?)),
        }
    }

    pub(super) fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.text()?.split(',').map(|name| name.trim().into()).collect())
    }

    pub(super) fn only(&mut self) -> Result<Option<Inherit>> {
        Ok(Some(Inherit::Only(self.names()?)))
    }

    /// Open MPI's flags that follow the first program apply to their own, and those before it to all.
    pub(super) fn nearest_surroundings(&mut self) -> &mut Surroundings {
        if self.options.programs.is_empty() { &mut self.options.shared } else { &mut self.program.own }
    }
}

/// Whether `name` is `pattern`, or begins with what `pattern` has before a final `*`.
fn matches(pattern: &OsStr, name: &OsStr) -> bool {
    let prefix = pattern.as_encoded_bytes().strip_suffix(b"*");
    prefix.map_or(pattern == name, |prefix| name.as_encoded_bytes().starts_with(prefix))
}
