//! Reading settings from files, the environment and flags.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::iter::repeat;
use std::path::{Path, PathBuf};

use crate::declare::params;
use crate::error::{Error, Result};
use crate::resolve::{Resolved, Source};

/// Set by the launcher, which has read the files for the whole job, to the unknown names it has reported.
pub const CHECKED: &str = "_DUNLIN_CHECKED";

/// Names a settings file, read after the usual ones.
const CONFIG: &str = "DUNLIN_CONFIG";

/// Begin the variables of Open MPI's run-time layer and of Open MPI itself, the weaker first.
const MCA_PREFIXES: [&str; 2] = ["PRTE_MCA_", "OMPI_MCA_"];
/// Open MPI's parameters that name more parameter files, the weakest first. The last two are `--am` and `--tune`.
const MCA_FILES: [&str; 3] =
    ["mca_base_param_files", "mca_base_param_file_prefix", "mca_base_envar_file_prefix"];

/// The variables by which MPICH, Cray MPICH, Intel MPI and MVAPICH turn GPU buffers on or off. The last has the last word.
const GPU_SWITCHES: [&str; 4] =
    ["MV2_USE_CUDA", "I_MPI_OFFLOAD", "MPICH_GPU_SUPPORT_ENABLED", "MPIR_CVAR_ENABLE_GPU"];

/// A setting given on the launcher's command line.
#[derive(Clone, Debug, PartialEq)]
pub struct Flag {
    /// The flag, as messages should name it.
    pub flag: String,
    /// Whether `name` is Open MPI's.
    pub mca: bool,
    /// The parameter.
    pub name: String,
    /// Its value.
    pub value: String,
}

type Environment = BTreeMap<String, String>;

/// The numbered lines of a file that say something: trimmed, without a byte order mark or `#` comments.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(text.trim_start_matches('\u{feff}').split('\n'));
    let split = numbered.flat_map(|(number, line)| line.split('\r').map(move |line| (number, line)));
    let bare = split.map(|(number, line)| (number, line.split('#').next().unwrap_or_default().trim()));
    bare.filter(|(_, line)| !line.is_empty())
}

impl Resolved {
    /// Reads files, then the environment, then flags, each over the last, and in each Open MPI's before ours.
    pub fn gather<S: AsRef<OsStr>>(
        environment: impl IntoIterator<Item = (S, S)>,
        flags: &[Flag],
    ) -> Result<Self> {
        let environment = relevant(environment);
        let mut resolved = Self::default();
        if !environment.contains_key(CHECKED) {
            resolved.read_files(&environment)?;
        }
        for flag in flags.iter().filter(|flag| flag.mca && MCA_FILES.contains(&flag.name.as_str())) {
            resolved.read_mca_files(&flag.value, read)?;
        }
        // An empty variable is how shells and CI systems say "not set".
        let given = || environment.iter().filter(|(_, value)| !value.is_empty());
        for variable in GPU_SWITCHES {
            if let Some(is_on) = environment.get(variable).and_then(|value| crate::switch(value)) {
                resolved.set("gpu_support", &is_on.to_string(), Source::Variable(variable.into()))?;
            }
        }
        for (prefix, (variable, value)) in
            MCA_PREFIXES.into_iter().flat_map(|prefix| repeat(prefix).zip(given()))
        {
            if let Some(name) = variable.strip_prefix(prefix) {
                resolved.set_mca(name, value, Source::Variable(variable.clone()))?;
            }
        }
        for (variable, value) in given().filter(|(name, _)| name.starts_with("DUNLIN_") && *name != CONFIG) {
            resolved.set(variable, value, Source::Variable(variable.clone()))?;
        }
        for Flag { flag, mca, name, value } in flags {
            let set = if *mca { Self::set_mca } else { Self::set };
            set(&mut resolved, name, value, Source::Flag(flag.clone()))?;
        }
        if let Some(reported) = environment.get(CHECKED) {
            let is_reported = |name: &str| !name.is_empty() && reported.split(',').any(|known| known == name);
            resolved.warnings.retain(|warning| !is_reported(&warning.name));
        }
        Ok(resolved)
    }

    /// The variables that give a rank these settings, on any host, without reading a file or warning again.
    pub fn variables(&self) -> Vec<(String, String)> {
        let handed = params().filter(|param| matches!(self.source(param), Source::File(_) | Source::Flag(_)));
        let mut variables: Vec<_> =
            handed.map(|param| (param.variable(), param.value(&self.settings))).collect();
        let reported: Vec<_> = self.warnings.iter().map(|warning| warning.name.as_str()).collect();
        variables.push((CHECKED.to_owned(), reported.join(",")));
        variables
    }

    fn read_files(&mut self, environment: &Environment) -> Result<()> {
        let path = |name| environment.get(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let home = path("HOME");
        let usual =
            [".prte", ".openmpi"].map(|folder| Some(home.as_ref()?.join(folder).join("mca-params.conf")));
        let user = path("XDG_CONFIG_HOME").or(home.map(|home| home.join(".config")));
        let user = user.map(|folder| folder.join("dunlin/settings.toml"));

        for path in usual.into_iter().flatten() {
            self.read_mca(&path, &read_if_present(&path)?.unwrap_or_default());
        }
        for list in MCA_FILES.iter().filter_map(|name| environment.get(&format!("OMPI_MCA_{name}"))) {
            self.read_mca_files(list, |path| Ok(read_if_present(path)?.unwrap_or_default()))?;
        }
        for path in [Some("/etc/dunlin/settings.toml".into()), user].into_iter().flatten() {
            if let Some(text) = read_if_present(&path)? {
                self.read_toml(&path, &text)?;
            }
        }
        path(CONFIG).map_or(Ok(()), |path| self.read_toml(&path, &read(&path)?))
    }

    /// Reads a list of files, of which the first has the last word.
    fn read_mca_files(&mut self, list: &str, read: fn(&Path) -> Result<String>) -> Result<()> {
        let mut paths = list.rsplit([',', ':']).filter(|path| !path.is_empty()).map(Path::new);
        paths.try_for_each(|path| read(path).map(|text| self.read_mca(path, &text)))
    }

    fn read_toml(&mut self, path: &Path, text: &str) -> Result<()> {
        let table = text.trim_start_matches('\u{feff}').parse().map_err(|cause| file_error(path, cause))?;
        self.read_table(path, "", &table)
    }

    /// A table's name begins the names in it: `interfaces` under `[tcp]` is `tcp_interfaces`.
    fn read_table(&mut self, path: &Path, prefix: &str, table: &toml::Table) -> Result<()> {
        table.iter().try_for_each(|(key, value)| match value {
            toml::Value::Table(inner) => self.read_table(path, &format!("{prefix}{key}_"), inner),
            value => self.set(&format!("{prefix}{key}"), &plain(value), Source::File(path.into())),
        })
    }
}

fn relevant<S: AsRef<OsStr>>(environment: impl IntoIterator<Item = (S, S)>) -> Environment {
    const PREFIXES: [&str; 6] =
        ["DUNLIN_", MCA_PREFIXES[0], MCA_PREFIXES[1], CHECKED, "HOME", "XDG_CONFIG_HOME"];
    let text = |text: S| text.as_ref().to_string_lossy().into_owned();
    let wanted = |name: &S| {
        PREFIXES
            .iter()
            .chain(&GPU_SWITCHES)
            .any(|prefix| name.as_ref().as_encoded_bytes().starts_with(prefix.as_bytes()))
    };
    environment
        .into_iter()
        .filter(|(name, _)| wanted(name))
        .map(|(name, value)| (text(name), text(value)))
        .collect()
}

/// A TOML value as it would be written in a variable.
fn plain(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => number.to_string(),
        toml::Value::Boolean(flag) => flag.to_string(),
        toml::Value::Datetime(time) => time.to_string(),
        toml::Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        toml::Value::Table(_) => "{table}".to_owned(),
    }
}

fn read(path: &Path) -> Result<String> {
    read_if_present(path)?.ok_or_else(|| file_error(path, "there is no such file"))
}

fn read_if_present(path: &Path) -> Result<Option<String>> {
    match std::fs::read(path) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into_owned())),
        // A home that is missing or closed to us, as in many containers, holds no settings.
        Err(error) if error.kind() == ErrorKind::NotFound || !path.exists() => Ok(None),
        Err(error) => Err(file_error(path, error)),
    }
}

fn file_error(path: &Path, cause: impl ToString) -> Error {
    Error::File { path: path.into(), cause: cause.to_string() }
}
