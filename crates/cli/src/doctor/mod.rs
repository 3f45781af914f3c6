//! `dunlin doctor`: which MPI a program or a Python environment needs, and whether it will run on Dunlin.

mod binary;
mod python;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::binary::Binary;

/// Begin the symbols that an MPI or OpenSHMEM library should define, in lower case.
const SYMBOLS: [&str; 8] = ["mpi", "pmpi", "ompi_", "opal_", "__mpi", "shmem", "pshmem", "oshmem_"];
/// How many names a line shows.
const SHOWN: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Abi {
    Mpich,
    Standard,
    OpenMpi,
}

/// What loading some binaries under the redirection brings in.
#[derive(Default)]
struct Findings {
    /// The files that ask for each ABI and get Dunlin, with the name under which they ask.
    users: BTreeMap<Abi, BTreeMap<PathBuf, String>>,
    /// The files that hold another MPI's code, and are loaded all the same.
    other_mpis: BTreeSet<PathBuf>,
    /// The names of libraries that are nowhere.
    missing: BTreeSet<String>,
    /// By file, the MPI's symbols that it wants and Dunlin lacks.
    undefined: BTreeMap<PathBuf, BTreeSet<String>>,
    /// The files that have been read.
    seen: BTreeSet<PathBuf>,
}

/// The report, and whether the program will run on Dunlin.
pub fn examine(name: &Path) -> Result<(String, bool)> {
    let program = resolve(name)?;
    let (variables, libraries) = (crate::env::redirection()?, dunlin_launcher::prefix()?.join("lib"));
    let is_python = program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"));
    let python = is_python.then(|| python::inspect(&program, &variables)).transpose()?;
    let mut findings = Findings::default();
    for binary in python.as_ref().map_or(&[program.clone()].into(), |python| &python.binaries) {
        findings.add(binary, &variables, &libraries)?;
    }
    // A package that lacks some library fails with any MPI, and may never be imported.
    findings.missing.retain(|name| !is_python || is_mpi(name));

    let mut text = String::new();
    for (abi, users) in &findings.users {
        text += &format!("{} needs {}:\n", program.display(), abi.describe());
        text.extend(users.iter().map(|(user, name)| format!("  {} asks for {name}\n", user.display())));
    }
    let mut problems = findings.problems(python.as_ref().is_some_and(|python| python.has_choice));
    problems.extend(python.and_then(|python| python.error).map(|error| {
        (
            format!("mpi4py cannot be imported: {error}"),
            "reinstall it: `pip install --force-reinstall mpi4py`.".into(),
        )
    }));
    text.extend(problems.iter().map(|(problem, cure)| format!("Problem: {problem}\n  Cure: {cure}\n")));
    text += &match (problems.is_empty(), findings.users.is_empty()) {
        (false, _) => "It will not run on Dunlin as it is.\n".into(),
        (true, false) => {
            format!("It will run on Dunlin, under Dunlin's mpiexec.\n{}", advise(&findings, &libraries)?)
        }
        (true, true) => format!(
            "{} asks for no MPI library.\nIf it loads one later or starts another program, name that file instead.\n",
            program.display()
        ),
    };
    Ok((text, problems.is_empty() && !findings.users.is_empty()))
}

impl Findings {
    fn add(&mut self, path: &Path, variables: &[(&str, OsString)], ours: &Path) -> Result<()> {
        let loaded = binary::load(path, variables)?;
        let is_ours =
            |file: &Path| file.parent().is_some_and(|folder| is_same(folder, ours)) && is_mpi_file(file);
        let found = loaded.libraries.iter().filter_map(|(_, file)| file.as_deref());
        for file in found.chain([path]).filter(|file| !is_ours(file)) {
            let Some(mut binary) = self.seen.insert(file.into()).then(|| Binary::open(file)).flatten() else {
                continue;
            };
            if binary.contains_mpi() {
                self.other_mpis.insert(file.into());
                continue;
            }
            for name in binary.needed().into_iter().filter(|name| is_mpi(name) && is_served(name, ours)) {
                self.users.entry(Abi::of(&name)).or_default().entry(file.into()).or_insert(name);
            }
        }
        self.missing
            .extend(loaded.libraries.into_iter().filter(|(_, file)| file.is_none()).map(|(name, _)| name));
        for (symbol, file) in loaded.undefined {
            if SYMBOLS.iter().any(|start| symbol.to_ascii_lowercase().starts_with(start)) {
                self.undefined.entry(file).or_default().insert(symbol);
            }
        }
        Ok(())
    }

    /// What keeps the program from running on Dunlin: each problem with its cure.
    fn problems(&self, mpi4py_has_choice: bool) -> Vec<(String, String)> {
        const REBUILD: &str = "with Dunlin's mpicc or mpifort";
        let mut problems = Vec::new();
        if self.users.len() > 1 {
            let is_mpi4py = |file: &&PathBuf| file.parent().is_some_and(|folder| folder.ends_with("mpi4py"));
            // The system's libraries are the hardest to rebuild, and mpi4py the easiest to change.
            let weight = |users: &BTreeMap<PathBuf, _>| {
                let system =
                    users.keys().filter(|file| file.starts_with("/usr/lib") || file.starts_with("/lib"));
                (users.keys().any(|file| !is_mpi4py(&file)), system.count(), users.len())
            };
            let (kept, _) =
                self.users.iter().max_by_key(|(_, users)| weight(users)).expect("there are several");
            let odd: Vec<_> = self
                .users
                .iter()
                .filter(|(abi, _)| *abi != kept)
                .flat_map(|(_, users)| users.keys())
                .collect();
            let cure = match odd.iter().all(is_mpi4py) && mpi4py_has_choice {
                true => format!("set MPI4PY_MPIABI={}.", kept.name()),
                false => format!(
                    "rebuild {} {REBUILD}{}, or install builds for {}.",
                    list(odd.iter().map(|file| file.display())),
                    kept.flag(),
                    kept.describe()
                ),
            };
            problems.push(("these files need different ABIs, and a process can use only one.".into(), cure));
        }
        for file in &self.other_mpis {
            let why = "it is linked in, renamed, or of an ABI that this installation lacks";
            let problem =
                format!("{} holds another MPI, which Dunlin cannot replace: {why}.", file.display());
            problems.push((problem, format!("rebuild what uses it {REBUILD}.")));
        }
        for name in &self.missing {
            let cure = match is_mpi(name) {
                true => format!("Dunlin has no library of that name: rebuild what uses it {REBUILD}."),
                false => "add its folder to LD_LIBRARY_PATH.".into(),
            };
            problems.push((format!("{name} is not found."), cure));
        }
        // Without its library, every symbol is undefined.
        for (file, symbols) in self.undefined.iter().filter(|_| self.missing.is_empty()) {
            let problem = format!("{} wants {}, which Dunlin lacks.", file.display(), list(symbols.iter()));
            problems.push((problem, format!("rebuild it {REBUILD}.")));
        }
        problems
    }
}

impl Abi {
    fn of(library: &str) -> Self {
        match library {
            _ if library.contains("_abi.") => Self::Standard,
            _ if library.ends_with(".40") => Self::OpenMpi,
            _ => Self::Mpich,
        }
    }

    /// As mpi4py spells it.
    fn name(self) -> &'static str {
        ["mpich", "mpiabi", "openmpi"][self as usize]
    }

    fn describe(self) -> &'static str {
        ["the MPICH ABI", "the standard ABI", "the Open MPI ABI"][self as usize]
    }

    fn flag(self) -> &'static str {
        ["", " and -mpi-abi", " and -openmpi-abi"][self as usize]
    }
}

/// What this shell would do without Dunlin's launcher, if that is not to use Dunlin.
fn advise(findings: &Findings, ours: &Path) -> Result<String> {
    let (user, name) = findings.users.values().flatten().next().expect("something uses MPI");
    let plain = binary::load(user, &[])?.libraries.into_iter().find(|(other, _)| other == name);
    let mut text = match plain.map(|(_, file)| file) {
        Some(None) => format!("Started in any other way from this shell, it finds no {name}.\n"),
        Some(Some(file)) if !file.parent().is_some_and(|folder| is_same(folder, ours)) => {
            format!(
                "Started in any other way from this shell, it loads {}, which is not Dunlin.\n",
                file.display()
            )
        }
        _ => String::new(),
    };
    match on_path("mpiexec".as_ref()) {
        Some(first) if is_same(&first, &ours.join("../bin/mpiexec")) => {}
        Some(first) => {
            text += &format!("The first mpiexec on the PATH is {}, which is not Dunlin's.\n", first.display())
        }
        None => text += "No mpiexec is on the PATH.\n",
    }
    Ok(if text.is_empty() { text } else { text + "  Cure: eval \"$(dunlin env)\"\n" })
}

/// The binary that runs for `name`: a program, a script's interpreter, or an environment's Python.
fn resolve(name: &Path) -> Result<PathBuf> {
    let path = match name {
        _ if name.is_dir() => name.join("bin/python"),
        _ if name.is_file() => name.into(),
        _ => on_path(name).with_context(|| format!("there is no program {}", name.display()))?,
    };
    let mut start = Vec::new();
    let read = std::fs::File::open(&path).and_then(|file| file.take(256).read_to_end(&mut start));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    if start.starts_with(b"\x7fELF") {
        return Ok(std::path::absolute(path)?);
    }
    let start = String::from_utf8_lossy(&start);
    let shebang = start.lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    let is_python = |word: &&str| word.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
    let python = shebang.split_whitespace().find(is_python);
    match python.or(path.extension().filter(|extension| *extension == "py").map(|_| "python3")) {
        Some(python) => on_path(python.as_ref()).with_context(|| format!("there is no {python}")),
        // pyenv's Pythons are shell scripts.
        None if is_python(&&*path.to_string_lossy()) => Ok(path),
        None => bail!("{} is neither a binary nor Python: name the program that it starts", path.display()),
    }
}

fn on_path(name: &Path) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn is_mpi(library: &str) -> bool {
    library.starts_with("libmpi") || library.starts_with("liboshmem")
}

fn is_mpi_file(file: &Path) -> bool {
    file.file_name().is_some_and(|name| is_mpi(&name.to_string_lossy()))
}

/// Whether the installation has a library of this name. A wheel has no links for a library's other names.
fn is_served(library: &str, ours: &Path) -> bool {
    let mut aliases = env!("ALIASES").split(' ').filter_map(|alias| alias.split_once('='));
    ours.join(aliases.find(|(alias, _)| *alias == library).map_or(library, |(_, soname)| soname)).exists()
}

fn is_same(first: &Path, second: &Path) -> bool {
    first.canonicalize().is_ok_and(|first| second.canonicalize().is_ok_and(|second| first == second))
}

fn list(names: impl ExactSizeIterator<Item = impl ToString>) -> String {
    let more = names.len().checked_sub(SHOWN + 1).map(|more| format!("{} more", more + 1));
    names.take(SHOWN).map(|name| name.to_string()).chain(more).collect::<Vec<_>>().join(", ")
}
