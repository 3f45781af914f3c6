//! The command line of `mpiexec`, in the spellings of Open MPI, Hydra and Intel MPI at once.

mod defaults;
mod environment;
mod flags;
mod placing;
mod values;

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dunlin_params::{Resolved, Warning};

pub use flags::{FLAGS, Flag};

use self::placing::HostFlags;
use crate::binding::{Binding, Policy};
use crate::hosts::Host;
use crate::openmp::OpenMp;
use crate::placement::Mapping;
use crate::plan::Readers;
use crate::report::Report;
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
    pub(crate) readers: Readers,
    pub(crate) timeout: Option<Duration>,
    pub(crate) timeout_signal: Option<i32>,
    /// The rank to run under gdb.
    pub(crate) gdb: Option<u32>,
    /// Set by an executable that has the interface for one.
    pub debugger: Option<crate::Debugger>,
    pub(crate) universe: Option<u32>,
    pub(crate) gpus_per_rank: Option<u32>,
    /// Where Dunlin is on the other hosts, if not where it is here.
    pub(crate) prefix: Option<PathBuf>,
    /// The words that go before each program.
    pub(crate) exec_agent: Vec<OsString>,
    pub(crate) forward_x11: bool,
    /// What to say if the job has other hosts, where one of its flags would matter.
    pub(crate) only_on_this_host: Option<String>,
    pub(crate) report: Report,
    pub(crate) warnings: Vec<Warning>,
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
    /// The launcher's variables that it does not get: names, or prefixes with a final `*`.
    pub withheld: Vec<String>,
}

/// Which of the launcher's variables a program gets.
pub(crate) enum Inherit {
    All,
    Only(Vec<String>),
}

#[derive(Default)]
pub(crate) struct Parser {
    words: VecDeque<OsString>,
    options: Options,
    /// The program being read.
    program: Program,
    section: Section,
    /// One for each program that has been read.
    sections: Vec<Section>,
    /// The flag being read, as it was typed.
    flag: String,
    /// Its value, if that came after `=`.
    attached: Option<OsString>,
    /// Set by a flag that asks for something other than a job.
    instead: Option<Invocation>,
    files_read: u32,
    /// The first names of the flags read so far.
    seen: Vec<&'static str>,
    /// The slots of a host that has no count, if not its cores.
    default_slots: Option<u32>,
    /// Set by `--rank-by span`.
    ranks_span_mapping: bool,
}

/// A program's flags that take effect only once the whole line is known.
#[derive(Clone, Default)]
struct Section {
    hosts: HostFlags,
    /// A later program's starts as a copy of the first one's.
    policy: Policy,
}

/// Follows each line of a file of programs. It ends a program as `:` does, but may also follow mere flags.
/// No argument can hold it.
const END_OF_LINE: &str = "\0";

impl Invocation {
    /// Reads `mpiexec`'s arguments, and the variables that stand for its flags.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self> {
        Parser::new(std::env::vars_os().collect()).parse(arguments)
    }
}

impl Parser {
    pub(crate) fn new(environment: Vec<(OsString, OsString)>) -> Self {
        Self {
            options: Options { environment, readers: Readers::Only([0].into()), ..Options::default() },
            ..Self::default()
        }
    }

    pub(crate) fn parse(mut self, arguments: impl IntoIterator<Item = OsString>) -> Result<Invocation> {
        self.words.extend(arguments);
        self.insert_hydras_defaults()?;
        while let Some(word) = self.words.pop_front() {
            match word.as_bytes() {
                _ if word == END_OF_LINE => {}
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
        self.finish()?;
        Ok(Invocation::Job(Box::new(self.options)))
    }

    /// Puts the flags of Hydra's own settings file before those of the command line.
    fn insert_hydras_defaults(&mut self) -> Result<()> {
        let usual = self.options.variable("HOME").map(|home| Path::new(home).join(".mpiexec.hydra.conf"));
        let named = self.options.variable("HYDRA_CONFIG_FILE").map(PathBuf::from);
        let is_wanted = !self.words.iter().any(|word| word == "-noconf");
        match named.into_iter().chain(usual).find(|path| is_wanted && path.is_file()) {
            Some(path) => self.insert_file(&path),
            None => Ok(()),
        }
    }

    /// Settles what depends on several flags, or on parameters.
    fn finish(&mut self) -> Result<()> {
        let resolved = self.options.resolve(&self.options.programs[0].own)?;
        self.options.binding.synthetic.clone_from(&resolved.settings.runtime.topology);
        self.apply_defaults(&resolved)?;
        if self.ranks_span_mapping {
            self.span_mapping();
        }
        self.options.binding.policies = self.sections.iter().map(|section| section.policy.clone()).collect();
        for (index, section) in self.sections.iter().enumerate() {
            let hosts = section.hosts.read(&self.sections[0].hosts, &self.options, self.default_slots)?;
            self.options.programs[index].hosts = hosts;
        }
        Ok(())
    }

    fn take_program(&mut self) -> Result<()> {
        let words =
            std::iter::from_fn(|| self.words.pop_front().filter(|word| word != ":" && word != END_OF_LINE));
        self.program.words = words.collect();
        ensure!(!self.program.words.is_empty(), "a program is missing after `--`");
        self.options.programs.push(std::mem::take(&mut self.program));
        self.sections.push(std::mem::take(&mut self.section));
        self.section.policy = self.sections[0].policy.clone();
        Ok(())
    }

    fn take_flag(&mut self, word: &OsStr) -> Result<()> {
        let (flag, attached) = match split_at_equals(word) {
            Some((flag, value)) => (flag.to_string_lossy(), Some(value.to_owned())),
            None => (word.to_string_lossy(), None),
        };
        let stem = flag.trim_end_matches(|c: char| c.is_ascii_digit());
        if matches!(stem, "-n" | "-np" | "-N" | "-c") && stem != flag {
            return self.apply(stem, Some(flag[stem.len()..].into()));
        }
        self.apply(&flag, attached)
    }

    fn apply(&mut self, flag: &str, attached: Option<OsString>) -> Result<()> {
        let known = flags::find(flag)?;
        (self.flag, self.attached) = (flag.into(), attached);
        self.seen.push(known.names[0]);
        (known.read)(self).with_context(|| flag.to_owned())?;
        ensure!(self.attached.is_none(), "{flag} takes no value");
        Ok(())
    }

    fn value(&mut self) -> Result<OsString> {
        self.attached
            .take()
            .or_else(|| self.words.pop_front().filter(|word| word != END_OF_LINE))
            .ok_or_else(|| anyhow!("a value is missing"))
    }

    fn text(&mut self) -> Result<String> {
        self.value()?.into_string().map_err(|value| anyhow!("{value:?} is not UTF-8"))
    }

    fn count(&mut self) -> Result<u32> {
        crate::hosts::count(&self.text()?)
    }

    /// Reads a flag that is short for another with a value.
    fn alias(&mut self, flag: &str, value: impl Into<OsString>) -> Result<()> {
        self.apply(flag, Some(value.into()))
    }
}

impl Options {
    /// The settings of a program that has these surroundings of its own.
    pub(crate) fn resolve(&self, own: &Surroundings) -> dunlin_params::Result<Resolved> {
        let variables = self.environment.iter().chain(&self.shared.variables).chain(&own.variables);
        Resolved::gather(variables.map(|(name, value)| (name, value)), &self.settings)
    }

    /// What the programs' variables tell their OpenMP runtimes.
    pub(crate) fn openmp(&self) -> OpenMp {
        let variables = self.programs.iter().map(|program| {
            |name: &str| Some(self.variable_of(&program.own, name)?.to_string_lossy().into_owned())
        });
        OpenMp::new(&variables.collect::<Vec<_>>())
    }

    /// A variable of a program that has these surroundings of its own.
    fn variable_of<'a>(&'a self, own: &'a Surroundings, name: &str) -> Option<&'a OsStr> {
        let mut variables = self.environment.iter().chain(&self.shared.variables).chain(&own.variables);
        variables.rfind(|(known, _)| known == name).map(|(_, value)| value.as_os_str())
    }

    /// [`variable`](Self::variable) as text.
    pub(crate) fn text(&self, name: &str) -> Option<String> {
        Some(self.variable(name)?.to_string_lossy().into_owned())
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
