//! Settings together with where each value came from.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use crate::declare::{Param, canonical, find, params};
use crate::error::{Error, Result, Warning, nearest};
use crate::settings::Settings;

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// Nobody set it.
    Default,
    /// A settings file, ours or Open MPI's.
    File(PathBuf),
    /// The environment variable of this name.
    Variable(String),
    /// The launcher flag of this name.
    Flag(String),
    /// The program, through MPI_T.
    Program,
}

/// Settings together with where each value came from.
#[derive(Clone, Debug, Default)]
pub struct Resolved {
    /// The values.
    pub settings: Settings,
    /// The settings that were passed over.
    pub warnings: Vec<Warning>,
    /// The last value of each of Open MPI's parameters. The launcher obeys those that stand for its flags.
    pub mca: BTreeMap<String, (String, Source)>,
    /// The values of `-x` in Open MPI's parameter files.
    pub exports: Vec<String>,
    /// Every assignment, oldest first.
    assigned: Vec<(&'static Param, Source)>,
    /// Whether Open MPI's `pml` names a layer that uses no `btl`.
    pub(crate) bypasses_btl: bool,
    /// The transports that its `btl` last chose.
    pub(crate) of_btl: Vec<String>,
}

impl Resolved {
    /// Where the value of `param` came from.
    pub fn source(&self, param: &Param) -> &Source {
        let latest = self.assigned.iter().rfind(|(assigned, _)| assigned.name == param.name);
        latest.map_or(&Source::Default, |(_, source)| source)
    }

    /// Sets a parameter by name, over any earlier value. An unknown name becomes a warning.
    pub fn set(&mut self, name: &str, value: &str, origin: Source) -> Result<()> {
        let Some(param) = find(name) else {
            self.warnings.push(unknown(name, origin));
            return Ok(());
        };
        if let Err(expected) = param.assign(&mut self.settings, value) {
            return Err(Error::BadValue { name: param.name.into(), value: value.into(), origin, expected });
        }
        self.assigned.push((param, origin));
        Ok(())
    }
}

pub(crate) fn unknown(name: &str, origin: Source) -> Warning {
    let nearest = nearest(&canonical(name), params().map(|param| param.name)).unwrap_or_default();
    let nearest = match origin {
        Source::Variable(_) => format!("DUNLIN_{}", nearest.to_ascii_uppercase()),
        _ => nearest.to_owned(),
    };
    let message = format!("unknown parameter {name}, from {origin}; the nearest name is {nearest}");
    Warning { name: name.to_owned(), message }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.write_str("the default"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Variable(name) => write!(f, "the variable {name}"),
            Self::Flag(name) => write!(f, "the flag {name}"),
            Self::Program => f.write_str("the program"),
        }
    }
}
