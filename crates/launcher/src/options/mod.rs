//! The command line of `mpiexec`, in Open MPI's and Hydra's spellings at once.

mod flags;
mod values;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dunlin_params::{Resolved, Settings};

pub use flags::{FLAGS, Flag};

use crate::binding::Binding;
use crate::hosts::Host;
use crate::openmp::OpenMp;
use crate::placement::Mapping;
use crate::root::Layout;

/// What a command line asks for.
pub enum Invocation {
    /// To run a job.
    Job(Box<Options>),
    /// The help text.
    Help,
    /// The version.
    Version,
}

/// A job, as the user described it.
#[derive(Default)]
pub struct Options {
    pub(crate) programs: Vec<Program>,
    /// What applies to every program, under each one's own.
    pub(crate) shared: Surroundings,
    /// The environment that the launcher was given.
    pub(crate) environment: Vec<(OsString, OsString)>,
    pub(crate) settings: Vec<dunlin_params::Flag>,
    pub(crate) mapping: Mapping,
    pub(crate) binding: Binding,
    pub(crate) output: Layout,
    /// The rank that reads standard input.
    pub(crate) reader: Option<u32>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) universe: Option<u32>,
    /// Where Dunlin is on the other hosts, if not where it is here.
    pub(crate) prefix: Option<PathBuf>,
}

/// One of the programs between colons.
#[derive(Default)]
pub(crate) struct Program {
    /// The executable and its arguments.
    pub words: Vec<OsString>,
    pub count: Option<u32>,
    /// If empty, the first program's, or the allocation's, or this host.
    pub hosts: Vec<Host>,
    pub own: Surroundings,
}

/// Where and with what variables a program runs.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub directory: Option<PathBuf>,
    /// Searched for the executable before `PATH`.
    pub path: Option<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub inherit: Option<Inherit>,
}

/// Which of the launcher's variables a program gets.
pub(crate) enum Inherit {
    All,
    Only(Vec<String>),
}

pub(crate) struct Parser {
    words: VecDeque<OsString>,
    options: Options,
    program: Program,
    /// The flag being read, as it was typed.
    flag: String,
    /// Its value, if that came after `=`.
    attached: Option<OsString>,
    /// Set by a flag that asks for something other than a job.
    instead: Option<Invocation>,
    files_read: u32,
    /// The first names of the flags read so far.
    seen: Vec<&'static str>,
}

/// Variables that stand for flags, which the command line then overrides.
const VARIABLES: [(&str, &str); 9] = [
    ("MPIEXEC_TIMEOUT", "-timeout"),
    ("MPIEXEC_UNIVERSE_SIZE", "-usize"),
    ("HYDRA_HOST_FILE", "-f"),
    ("HYDRA_LAUNCHER", "-launcher"),
    ("HYDRA_LAUNCHER_EXEC", "-launcher-exec"),
    ("HYDRA_IFACE", "-iface"),
    ("HYDRA_BINDING", "-bind-to"),
    ("MPIEXEC_PORT_RANGE", "-port-range"),
    ("OMPI_MCA_mca_base_env_list", "--env-list"),
];

impl Invocation {
    /// Reads `mpiexec`'s arguments, and the variables that stand for its flags.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        Parser::new(std::env::vars_os().collect())?.parse(arguments)
    }
}

impl Parser {
    pub(crate) fn new(environment: Vec<(OsString, OsString)>) -> Result<Self> {
        let mut parser = Self {
            words: VecDeque::new(),
            options: Options { environment, reader: Some(0), ..Options::default() },
            program: Program::default(),
            flag: String::new(),
            attached: None,
            instead: None,
            files_read: 0,
            seen: Vec::new(),
        };
        for (variable, flag) in VARIABLES {
            // Our own variable outranks another launcher's.
            let ours =
                flags::parameter_behind(flag).and_then(|param| parser.options.variable(param.variable()));
            if let (None, Some(value)) = (ours, parser.options.variable(variable)) {
                parser.apply(flag, Some(value.into())).with_context(|| format!("the variable {variable}"))?;
            }
        }
        Ok(parser)
    }

    pub(crate) fn parse(mut self, arguments: impl IntoIterator<Item = OsString>) -> Result<Invocation> {
        self.words.extend(arguments);
        while let Some(word) = self.words.pop_front() {
            match word.as_bytes() {
                b":" => bail!("a program is missing before `:`"),
                b"--" => self.take_program()?,
                [b'-', _, ..] => self.take_flag(&word)?,
                _ => {
                    self.words.push_front(word);
                    self.take_program()?;
                }
            }
            if let Some(instead) = self.instead {
                return Ok(instead);
            }
        }
        let complete = !self.options.programs.is_empty() && self.program.count.is_none();
        ensure!(complete, "there is no program to run; try `mpiexec -n 4 ./program`, or `mpiexec --help`");
        self.apply_defaults()?;
        Ok(Invocation::Job(Box::new(self.options)))
    }

    /// Applies the parameters that stand in for flags, where those are missing.
    fn apply_defaults(&mut self) -> Result<()> {
        let options = &mut self.options;
        let Settings { launch, runtime, .. } = options.resolve(&options.programs[0].own)?.settings;
        options.binding.synthetic = runtime.topology;
        let given = &*options;
        let programs =
            given.programs.iter().map(|program| |name: &str| given.variable_of(&program.own, name));
        options.binding.openmp = OpenMp::new(&programs.collect::<Vec<_>>());
        std::mem::swap(&mut self.program, &mut self.options.programs[0]);
        for (name, value, overridden_by) in [
            ("hostfile", launch.hostfile, &["hostfile", "host", "rankfile"][..]),
            ("map-by", launch.map_by, &["map-by", "ppn", "rankfile"]),
            ("bind-to", launch.bind_to, &["bind-to"]),
        ] {
            if !value.is_empty() && !overridden_by.iter().any(|flag| self.seen.contains(flag)) {
                let origin = || format!("the parameter {}", name.replace('-', "_"));
                self.apply(&format!("--{name}"), Some(value.into())).with_context(origin)?;
            }
        }
        std::mem::swap(&mut self.program, &mut self.options.programs[0]);
        Ok(())
    }

    fn take_program(&mut self) -> Result<()> {
        self.program.words =
            std::iter::from_fn(|| self.words.pop_front().filter(|word| word != ":")).collect();
        ensure!(!self.program.words.is_empty(), "a program is missing after `--`");
        self.options.programs.push(std::mem::take(&mut self.program));
        Ok(())
    }

    fn take_flag(&mut self, word: &OsStr) -> Result<()> {
        let (flag, attached) = match split_at_equals(word) {
            Some((flag, value)) => (flag.to_string_lossy(), Some(value.to_owned())),
            None => (word.to_string_lossy(), None),
        };
        let stem = flag.trim_end_matches(|c: char| c.is_ascii_digit());
        if matches!(stem, "-n" | "-np") && stem != flag {
            return self.apply(stem, Some(flag[stem.len()..].into()));
        }
        self.apply(&flag, attached)
    }

    fn apply(&mut self, flag: &str, attached: Option<OsString>) -> Result<()> {
        let name = flag.strip_prefix("--").unwrap_or(&flag[1..]);
        let Some(known) = FLAGS.iter().find(|known| known.names.contains(&name)) else {
            return Err(flags::complaint(flag, name));
        };
        (self.flag, self.attached) = (flag.into(), attached);
        self.seen.push(known.names[0]);
        (known.read)(self).with_context(|| flag.to_owned())?;
        ensure!(self.attached.is_none(), "{flag} takes no value");
        Ok(())
    }

    fn value(&mut self) -> Result<OsString> {
        self.attached.take().or_else(|| self.words.pop_front()).ok_or_else(|| anyhow!("a value is missing"))
    }

    fn text(&mut self) -> Result<String> {
        self.value()?.into_string().map_err(|value| anyhow!("{value:?} is not UTF-8"))
    }

    fn count(&mut self) -> Result<u32> {
        crate::hosts::count(&self.text()?)
    }

    /// Open MPI's flags that follow the first program apply to their own, and those before it to all.
    fn nearest_surroundings(&mut self) -> &mut Surroundings {
        if self.options.programs.is_empty() { &mut self.options.shared } else { &mut self.program.own }
    }
}

impl Options {
    /// The settings of a program that has these surroundings of its own.
    pub(crate) fn resolve(&self, own: &Surroundings) -> dunlin_params::Result<Resolved> {
        let variables = self.environment.iter().chain(&self.shared.variables).chain(&own.variables);
        Resolved::gather(variables.map(|(name, value)| (name, value)), &self.settings)
    }

    /// A variable of a program that has these surroundings of its own.
    fn variable_of(&self, own: &Surroundings, name: &str) -> Option<String> {
        let mut variables = self.environment.iter().chain(&self.shared.variables).chain(&own.variables);
        variables.rfind(|(known, _)| known == name).map(|(_, value)| value.to_string_lossy().into_owned())
    }

    /// One of the launcher's variables, unless it is empty.
    pub(crate) fn variable(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        let found =
            self.environment.iter().find(|(known, value)| known == name.as_ref() && !value.is_empty());
        found.map(|(_, value)| value.as_os_str())
    }
}

fn split_at_equals(word: &OsStr) -> Option<(&OsStr, &OsStr)> {
    let bytes = word.as_bytes();
    let at = bytes.iter().position(|byte| *byte == b'=')?;
    Some((OsStr::from_bytes(&bytes[..at]), OsStr::from_bytes(&bytes[at + 1..])))
}
