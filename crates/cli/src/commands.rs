//! The definitions of the commands, from which their help, manuals and completions are made.

use std::path::PathBuf;

use clap::{Arg, ArgAction, Args, CommandFactory, Parser, Subcommand, ValueEnum, ValueHint};
use dunlin_launcher::{FLAGS, Flag};

/// MPI 5.0 and OpenSHMEM 1.6: launch, compile and inspect
#[derive(Parser)]
#[command(name = "dunlin", version, after_help = AS_WRAPPER)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

const AS_WRAPPER: &str =
    "`dunlin mpicc ..` does the same as `mpicc ..`, and so for the other compiler wrappers.";

pub const LAUNCHER_USAGE: &str = "[FLAGS] PROGRAM [ARGUMENTS] [: [FLAGS] PROGRAM [ARGUMENTS]]...";

const LAUNCHING: &str = "\
Starts copies of a program as the ranks of one MPI or OpenSHMEM job, as in `mpiexec -n 4 ./program`. It takes the \
flags of Open MPI and of MPICH, with one dash or two, and programs built for either run without recompiling.

Rank 0 reads standard input, and lines of different ranks never mix. The first rank to fail ends the job, and gives \
it its exit status: 128 + S after signal S, and 110 at the time limit.

`dunlin info` lists the parameters that --set changes. The manual is in share/doc/dunlin of the installation.";

#[derive(Subcommand)]
pub enum Command {
    /// Show the installation, and the parameters with their values and sources
    Info(Query),
    /// Make every program in this shell use Dunlin: eval "$(dunlin env)"
    Env {
        /// The shell whose commands to print
        #[arg(long, default_value = "sh")]
        shell: Shell,
    },
    /// Say which MPI a program or a Python environment needs, and whether it will run on Dunlin
    Doctor {
        /// A program, a library, a Python, or the folder of a Python environment
        program: PathBuf,
    },
    /// List your jobs that run on this host
    Ps {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Show each rank's current call and its queues
    Dump {
        #[command(flatten)]
        job: Job,
        /// Print JSON
        #[arg(long)]
        json: bool,
        /// Show the stacks of all ranks too, folded where they agree
        #[arg(long)]
        stacks: bool,
    },
    /// Drain a job's network, close its connections and stop its ranks
    Suspend(Job),
    /// Let a suspended job reconnect and go on
    Resume(Job),
    /// Make the files that an installation takes from this program
    #[command(subcommand, hide = true)]
    Generate(Generate),
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Shell {
    #[value(aliases = ["bash", "zsh", "ksh"])]
    Sh,
    #[value(alias = "tcsh")]
    Csh,
    Fish,
}

#[derive(Args)]
pub struct Job {
    /// The start of the job's id, or its launcher's process id. With only one job, it can be left out
    pub job: Option<String>,
}

#[derive(Args)]
pub struct Query {
    /// Describe the parameters that have this in their name
    pub name: Option<String>,
    /// List the parameters for tuning and testing too
    #[arg(long, short)]
    pub all: bool,
    /// Show what this setting would do
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Show what this parameter of Open MPI's would do
    #[arg(long, num_args = 2, value_names = ["NAME", "VALUE"], allow_hyphen_values = true)]
    pub mca: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Generate {
    /// Print the other names that this program answers to
    Aliases,
    /// Write the library that makes other MPIs' programs load Dunlin into DIR
    Redirect { dir: PathBuf },
    /// Write the manual pages and shell completions under DIR
    Share { dir: PathBuf },
    /// Print the reference of the parameters, as Markdown
    Parameters,
}

/// All of `dunlin`.
pub fn dunlin() -> clap::Command {
    Cli::command().subcommand(launcher("run").display_order(0)).subcommand(crate::selftest::command())
}

/// The launcher under `name`. It only describes: the launcher reads its flags itself, since clap has no
/// long flags with one dash.
pub fn launcher(name: &str) -> clap::Command {
    let program =
        Arg::new("PROGRAM").num_args(1..).trailing_var_arg(true).value_hint(ValueHint::CommandWithArguments);
    clap::Command::new(name.to_owned())
        .about("Run a job")
        .long_about(LAUNCHING)
        .override_usage(format!("{name} {LAUNCHER_USAGE}"))
        .after_help("Each flag takes one dash or two, and its value after a space or `=`.")
        .disable_help_flag(true)
        .args(FLAGS.iter().filter(|flag| !flag.help.is_empty()).map(argument))
        .arg(program.help("The program and its arguments"))
}

fn argument(flag: &Flag) -> Arg {
    let (short, long): (Vec<&str>, Vec<&str>) = flag.names.iter().partition(|name| name.len() == 1);
    let mut short = short.iter().flat_map(|name| name.chars());
    let mut argument =
        Arg::new(flag.names[0]).help(flag.help).short(short.next()).visible_short_aliases(short);
    if let Some((first, others)) = long.split_first() {
        argument = argument.long(*first).visible_aliases(others.to_vec());
    }
    let hint = match flag.values {
        [] => return argument.action(ArgAction::SetTrue),
        ["FILE"] => ValueHint::FilePath,
        ["DIR"] => ValueHint::DirPath,
        ["HOSTS"] => ValueHint::Hostname,
        _ => ValueHint::Other,
    };
    argument.value_names(flag.values).action(ArgAction::Append).value_hint(hint)
}
