//! The compiler wrappers, and the questions that build tools ask them.

mod fortran;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use clap::{Arg, ArgAction};

use dunlin_gen::Abi;
use dunlin_params::settings::launch::{Launch, WrapperAbi};

use crate::VERSION;

const WRAPPERS: [(&str, Language); 12] = [
    ("mpicc", Language::C),
    ("mpicc_abi", Language::C),
    ("mpicxx", Language::Cxx),
    ("mpicxx_abi", Language::Cxx),
    ("mpic++", Language::Cxx),
    ("mpiCC", Language::Cxx),
    ("mpifort", Language::Fortran),
    ("mpif90", Language::Fortran),
    ("mpif77", Language::Fortran),
    ("oshcc", Language::C),
    ("oshc++", Language::Cxx),
    ("oshcxx", Language::Cxx),
];

/// Each question's names, with one dash or two and `_` for `-`, and its help.
const QUERIES: [(&[&str], Query, &str); 12] = [
    (&["show", "showme"], Query::Command, "Print the command, and do not run it"),
    (&["compile-info"], Query::CompileCommand, "Print the command that compiles"),
    (&["link-info"], Query::LinkCommand, "Print the command that links"),
    (&["showme:compile", "show-compile-info"], Query::CompileFlags, "Print the flags for compiling"),
    (&["showme:link", "show-link-info"], Query::LinkFlags, "Print the flags for linking"),
    (&["showme:command"], Query::Compiler, "Print the compiler"),
    (&["showme:incdirs"], Query::Includes, "Print the folder of the headers"),
    (&["showme:libdirs"], Query::Folders, "Print the folder of the libraries"),
    (&["showme:libs"], Query::Libraries, "Print the names of the libraries"),
    (&["showme:modules"], Query::Modules, "Print the folder of the Fortran modules for the compiler"),
    (&["showme:version"], Query::Version, "Print Dunlin's version"),
    (&["showme:help"], Query::Help, "Print this help"),
];

/// With any of these, the compiler does not link.
const NO_LINK: [&str; 6] = ["-c", "-S", "-E", "-M", "-MM", "-fsyntax-only"];

pub struct Wrapper {
    name: &'static str,
    language: Language,
}

#[derive(Clone, Copy, PartialEq)]
enum Language {
    C,
    Cxx,
    Fortran,
}

#[derive(Clone, Copy, PartialEq)]
enum Query {
    Command,
    CompileCommand,
    LinkCommand,
    CompileFlags,
    LinkFlags,
    Compiler,
    Includes,
    Folders,
    Libraries,
    Modules,
    Version,
    Help,
}

/// A command line, with the wrapper's own flags taken out.
struct Request {
    query: Option<Query>,
    abi: Option<Abi>,
    compiler: Option<String>,
    arguments: Vec<OsString>,
}

/// What the wrapper adds to a command line.
struct Additions {
    /// The folders of headers and modules, in the order of search.
    includes: Vec<PathBuf>,
    flags: Vec<&'static str>,
    /// The folders of libraries, in the order of search.
    folders: Vec<PathBuf>,
    libraries: Vec<&'static str>,
}

pub fn names() -> impl Iterator<Item = &'static str> {
    WRAPPERS.into_iter().map(|(name, _)| name)
}

/// The description of the wrapper called `name`.
pub fn manual(name: &'static str) -> clap::Command {
    let flag = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).help(help).action(ArgAction::SetTrue)
    };
    clap::Command::new(name)
        .about("Compile and link a program with Dunlin")
        .after_help(
            "Each flag takes one dash or two. DUNLIN_CC, DUNLIN_CXX and DUNLIN_FC choose the compiler.",
        )
        .disable_help_flag(true)
        .arg(flag(
            "mpich-abi",
            "Use MPICH's ABI. This is the default, unless DUNLIN_WRAPPER_ABI names another",
        ))
        .arg(flag("mpi-abi", "Use the MPI 5.0 standard ABI"))
        .arg(flag("openmpi-abi", "Use Open MPI's ABI"))
        .arg(
            Arg::new("cc")
                .long("cc")
                .visible_aliases(["cxx", "fc"])
                .require_equals(true)
                .help("Use this compiler"),
        )
        .args(QUERIES.map(|(names, _, help)| flag(names[0], help).visible_aliases(names[1..].to_vec())))
        .arg(Arg::new("ARGUMENTS").num_args(0..).help("For the compiler"))
}

impl Wrapper {
    pub fn called(name: &str) -> Option<Self> {
        WRAPPERS.into_iter().find(|(known, _)| *known == name).map(|(name, language)| Self { name, language })
    }

    pub fn run(&self, words: &[OsString]) -> Result<u8> {
        let (request, settings) = (self.read(words)?, &dunlin_params::load()?.launch);
        let (given, compiler) = (&request.arguments, self.compiler(request.compiler.as_deref(), settings)?);
        // As in `mpicc --version`: with nothing to work on, libraries would make the compiler try to link.
        let has_input = given.iter().any(|word| {
            word == "-" || !word.as_bytes().starts_with(b"-") || word.as_bytes().starts_with(b"-l")
        });
        match request.query {
            None if !has_input => return self.execute(&[&compiler[..], given].concat(), given),
            Some(Query::Version) => return crate::print(&format!("{}: Dunlin {VERSION}\n", self.name)),
            Some(Query::Help) => return crate::print(&manual(self.name).render_help().to_string()),
            _ => {}
        }
        let abi = request.abi.unwrap_or(match settings.wrapper_abi {
            WrapperAbi::Mpich => Abi::Mpich,
            WrapperAbi::Standard => Abi::Standard,
            WrapperAbi::OpenMpi => Abi::OpenMpi,
        });
        let prefix = dunlin_launcher::prefix()?;
        let extra =
            ["OMPI_CPPFLAGS", ["OMPI_CFLAGS", "OMPI_CXXFLAGS", "OMPI_FCFLAGS"][self.language as usize]];
        let extra: Vec<_> = added(extra).collect();
        let additions = match self.language {
            Language::C | Language::Cxx => Additions::for_c(&prefix, abi),
            Language::Fortran => {
                fortran::check_kinds(compiler.iter().chain(&extra).chain(given))?;
                fortran::additions(&prefix, abi, &compiler)?
            }
        };
        let (compile, link) = ([additions.compile(), extra].concat(), additions.link(&prefix.join("lib")));
        let links = !given.iter().any(|word| NO_LINK.iter().any(|flag| word == flag));
        let command =
            |links: bool| [&compiler[..], &compile, given, if links { &link } else { &[] }].concat();
        let answer = match request.query {
            None => return self.execute(&command(links), given),
            Some(Query::Command) => command(links),
            Some(Query::CompileCommand) => command(false),
            Some(Query::LinkCommand) => command(true),
            Some(Query::CompileFlags) => compile,
            Some(Query::LinkFlags) => link,
            Some(Query::Compiler) => compiler,
            Some(Query::Includes) => additions.includes.iter().map(Into::into).collect(),
            Some(Query::Folders) => additions.folders.iter().map(Into::into).collect(),
            Some(Query::Libraries) => additions.libraries.iter().map(Into::into).collect(),
            Some(Query::Modules) => return crate::print(&format!("{}\n", additions.includes[0].display())),
            Some(Query::Version | Query::Help) => unreachable!("answered above"),
        };
        crate::print(&(answer.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ") + "\n"))
    }

    fn read(&self, words: &[OsString]) -> Result<Request> {
        let abi = self.name.ends_with("_abi").then_some(Abi::Standard);
        let mut request = Request { query: None, abi, compiler: None, arguments: Vec::new() };
        for word in words {
            let flag = word
                .to_str()
                .filter(|word| word.starts_with('-'))
                .unwrap_or_default()
                .trim_start_matches('-');
            let name = flag.replace('_', "-");
            if let Some((_, query, _)) = QUERIES.iter().find(|(names, ..)| names.contains(&name.as_str())) {
                request.query = Some(*query);
            } else if name == "mpi-abi" {
                request.abi = Some(Abi::Standard);
            } else if name == "mpich-abi" {
                request.abi = Some(Abi::Mpich);
            } else if name == "openmpi-abi" {
                request.abi = Some(Abi::OpenMpi);
            } else if let Some(("cc" | "cxx" | "fc" | "f77" | "f90", compiler)) = flag.split_once('=') {
                request.compiler = Some(compiler.into());
            } else {
                ensure!(!name.starts_with("showme"), "unknown query {}; try -showme:help", word.display());
                request.arguments.push(word.clone());
            }
        }
        Ok(request)
    }

    fn compiler(&self, given: Option<&str>, settings: &Launch) -> Result<Vec<OsString>> {
        let (ours, theirs, usual) = match self.language {
            Language::C => (&settings.cc, &["MPICH_CC", "OMPI_CC", "I_MPI_CC", "MPI_CC"][..], "cc"),
            Language::Cxx => (&settings.cxx, &["MPICH_CXX", "OMPI_CXX", "I_MPI_CXX", "MPI_CXX"][..], "c++"),
            Language::Fortran => {
                (&settings.fc, &["MPICH_FC", "OMPI_FC", "I_MPI_FC", "MPICH_F77"][..], "gfortran")
            }
        };
        let theirs = theirs.iter().filter_map(|name| std::env::var(name).ok());
        let mut choices = given.map(String::from).into_iter().chain([ours.clone()]).chain(theirs);
        let choice = choices.find(|choice| !choice.trim().is_empty()).unwrap_or(usual.into());
        let words = shlex::split(&choice).filter(|words| !words.is_empty());
        Ok(words
            .with_context(|| format!("cannot read the compiler {choice:?}"))?
            .into_iter()
            .map(Into::into)
            .collect())
    }

    fn execute(&self, command: &[OsString], given: &[OsString]) -> Result<u8> {
        // Makefiles often export CC=mpicc, and scripts then hand it on as the compiler to wrap.
        const WRAPPING: &str = "_DUNLIN_WRAPPING";
        let again = std::env::var_os(WRAPPING).is_some_and(|compiler| compiler == command[0]);
        let is_wrapper =
            || PathBuf::from(&command[0]).file_name().is_some_and(|file| names().any(|name| file == name));
        ensure!(
            !(again && is_wrapper()),
            "the compiler behind {} is {}, which is a wrapper itself",
            self.name,
            command[0].display()
        );
        if given == ["-v"] {
            crate::print(&format!("{} for Dunlin {VERSION}\n", self.name))?;
        }
        let error = Command::new(&command[0]).args(&command[1..]).env(WRAPPING, &command[0]).exec();
        Err(error).with_context(|| format!("cannot run the compiler {}", command[0].display()))
    }
}

impl Additions {
    fn for_c(prefix: &Path, abi: Abi) -> Self {
        let (flags, library) = match abi {
            Abi::Mpich => (vec![], "mpi"),
            Abi::Standard => (vec!["-DMPI_ABI"], "mpi_abi"),
            Abi::OpenMpi => (vec!["-DDUNLIN_OPENMPI_ABI"], "mpi_openmpi"),
        };
        Self {
            includes: vec![prefix.join("include")],
            flags,
            folders: vec![prefix.join("lib")],
            libraries: vec![library],
        }
    }

    fn compile(&self) -> Vec<OsString> {
        self.includes
            .iter()
            .map(|folder| joined("-I", folder))
            .chain(self.flags.iter().map(Into::into))
            .collect()
    }

    /// `lib` is where the program is to find the libraries when it runs.
    fn link(&self, lib: &Path) -> Vec<OsString> {
        let mut link: Vec<_> = self.folders.iter().map(|folder| joined("-L", folder)).collect();
        match lib.as_os_str().as_bytes().contains(&b',') {
            false => link.push(joined("-Wl,-rpath,", lib)),
            true => link.extend(["-Xlinker".into(), joined("-rpath=", lib)]),
        }
        link.extend(
            added(["OMPI_LDFLAGS"]).chain(self.libraries.iter().map(|name| format!("-l{name}").into())),
        );
        link
    }
}

fn joined(flag: &str, path: &Path) -> OsString {
    [flag.as_ref(), path.as_os_str()].join(OsStr::new(""))
}

/// The flags that the user has put in `variables`, such as Open MPI's `OMPI_CFLAGS`.
fn added<const N: usize>(variables: [&str; N]) -> impl Iterator<Item = OsString> {
    variables
        .into_iter()
        .filter_map(|name| shlex::split(&std::env::var(name).ok()?))
        .flatten()
        .map(Into::into)
}

/// Quotes for a shell, but only where it must: tools that merely split at spaces read this too.
fn quote(word: &OsStr) -> String {
    let word = word.to_string_lossy();
    let plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "+,-./:=@_%".contains(c));
    if plain(&word) && !word.is_empty() {
        return word.into();
    }
    // CMake understands `-I"/a b"`, and neither `'-I/a b'` nor `"-I/a b"`.
    let (flag, rest) = word.split_at(if word.starts_with("-I") || word.starts_with("-L") { 2 } else { 0 });
    let (flag, rest) = word.strip_prefix("-Wl,-rpath,").map_or((flag, rest), |path| ("-Wl,-rpath,", path));
    let escaped: String =
        rest.chars().flat_map(|c| "\"$`\\".contains(c).then_some('\\').into_iter().chain([c])).collect();
    format!("{flag}\"{escaped}\"")
}
