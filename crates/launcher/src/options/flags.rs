//! The table of `mpiexec`'s flags. The parser, the help, the manual and the completions all read it.

use anyhow::{Result, anyhow};
use dunlin_sys::topology::Level;

use super::{Inherit, Invocation, Parser};
use crate::hosts::{self, Dialect};
use crate::placement::Order;

/// One flag. Each of its names is accepted after one dash or two.
pub struct Flag {
    /// Its names, the usual one first.
    pub names: &'static [&'static str],
    /// What to call each of its values.
    pub values: &'static [&'static str],
    /// What it does. Empty for a flag that is only there for other launchers' scripts.
    pub help: &'static str,
    pub(super) read: fn(&mut Parser) -> Result<()>,
}

macro_rules! flags {
    ($($($name:literal)|+ $(<$value:ident>)*, $help:literal, |$parser:ident| $read:expr;)+) => {
        /// Every flag that `mpiexec` accepts.
        pub const FLAGS: &[Flag] = &[$(Flag {
            names: &[$($name),+],
            values: &[$(stringify!($value)),*],
            help: $help,
            read: |$parser| {
                $read;
                Ok(())
            },
        },)+];
    };
}

flags! {
    "n" | "np" | "c" <COUNT>, "Run this many ranks of the program. Without it, one for each slot",
        |p| p.program.count = Some(p.count()?);
    "host" | "H" | "hosts" | "hostlist" <HOSTS>, "Run on these hosts, such as a:4,b:4",
        |p| p.program.hosts = hosts::parse_list(&p.text()?)?;
    "hostfile" | "machinefile" | "f" | "default-hostfile" <FILE>, "Run on the hosts in this file", |p| {
        let dialect = if p.flag.starts_with("--") { Dialect::OpenMpi } else { Dialect::Hydra };
        p.program.hosts = hosts::read_file(p.value()?.as_ref(), dialect)?
    };
    "ppn" | "N" | "npernode" | "perhost" <COUNT>, "Put this many ranks on each host",
        |p| p.options.mapping.per = Some((p.count()?, Level::Node));
    "map-by" <POLICY>, "Deal ranks by slot, node, seq, package, numa or core, or as ppr:COUNT:OBJECT; add :PE=COUNT for several cores each",
        |p| p.map_by()?;
    "rank-by" <POLICY>, "Number ranks by slot or by node", |p| p.rank_by()?;
    "bind-to" | "binding" <OBJECT>, "Bind each rank to a hwthread, core, l1cache, l2cache, l3cache, numa or package; to user:0,1,..; or to none, the default",
        |p| p.bind_to()?;
    "cpu-list" | "cpu-set" <CORES>, "Use only these cores of each host, such as 0-3,8", |p| p.cpu_list()?;
    "rankfile" | "rf" <FILE>, "Place and bind each rank as this file says", |p| {
        let path = p.value()?;
        p.rank_file(path.as_ref())?
    };
    "use-hwthread-cpus", "Count and bind to hardware threads in place of cores", |p| p.options.binding.threads = true;
    "report-bindings" | "display-map" | "print-rank-map", "Print each rank's host and CPUs", |p| p.options.binding.report = true;
    "nolocal", "Put no rank on this host", |p| p.options.mapping.avoid_local = true;
    "nooversubscribe", "Refuse to run more ranks than there are slots", |p| p.options.mapping.strict = true;

    "x" <VARIABLE>, "Give the ranks NAME=VALUE. They get all of the launcher's variables anyway", |p| {
        let word = p.value()?;
        p.export(&word)
    };
    "genv" <NAME> <VALUE>, "Give every program this variable", |p| {
        let variable = p.assignment()?;
        p.options.shared.variables.push(variable)
    };
    "env" <NAME> <VALUE>, "Give this program this variable", |p| {
        let variable = p.assignment()?;
        p.program.own.variables.push(variable)
    };
    "genvlist" <NAMES>, "Pass on only these of the launcher's variables", |p| p.options.shared.inherit = Some(p.names()?);
    "envlist" <NAMES>, "As -genvlist, for this program", |p| p.program.own.inherit = Some(p.names()?);
    "genvnone", "Pass on none of the launcher's variables", |p| p.options.shared.inherit = Some(Inherit::Only(Vec::new()));
    "envnone", "As -genvnone, for this program", |p| p.program.own.inherit = Some(Inherit::Only(Vec::new()));
    "genvall", "", |p| p.options.shared.inherit = Some(Inherit::All);
    "envall", "", |p| p.program.own.inherit = Some(Inherit::All);
    "env-list" <LIST>, "", |p| p.text()?.split(';').for_each(|word| p.export(word.as_ref()));
    "wdir" | "wd" <DIR>, "Run this program in this directory", |p| p.program.own.directory = Some(p.value()?.into());
    "gwdir" <DIR>, "Run every program in this directory", |p| p.options.shared.directory = Some(p.value()?.into());
    "path" <DIRS>, "Look for the program here before PATH", |p| p.nearest_surroundings().path = Some(p.value()?);
    "app" | "configfile" <FILE>, "Read programs and their flags from this file, one on each line", |p| p.program_file()?;

    "set" <SETTING>, "Set a parameter, as NAME=VALUE. `dunlin info` lists them", |p| p.set()?;
    "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" <NAME> <VALUE>, "Set the counterpart of one of Open MPI's parameters", |p| p.mca()?;
    "timeout" <SECONDS>, "End the job after this long, with status 110", |p| p.timeout()?;
    "profile", "Report where the time went, as text, JSON and a web page", |p| p.push_setting(false, "profile", "true");
    "initial-errhandler" <HANDLER>, "Start with mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return", |p| p.parameter()?;
    "memory-alloc-kinds" <KINDS>, "Ask for these kinds of memory, such as system,mpi:alloc_mem", |p| p.parameter()?;
    "usize" <COUNT>, "Give MPI_UNIVERSE_SIZE this value", |p| p.options.universe = p.text()?.parse().ok();

    "l" | "prepend-rank" | "label", "Begin each line of output with its rank", |p| p.options.output.label = "[%r] ".into();
    "tag-output", "Begin each line with its rank and stream, as Open MPI does", |p| p.output_directive("tag")?;
    "timestamp-output", "Begin each line with the time", |p| p.output_directive("timestamp")?;
    "prepend-pattern" <PATTERN>, "Begin each line with this, where %r is the rank, %h the host, %s the stream and %t the time",
        |p| p.options.output.label = p.text()?;
    "outfile-pattern" | "outfile" <PATTERN>, "Write standard output to these files", |p| p.options.output.files[0] = Some(p.text()?);
    "errfile-pattern" | "errfile" <PATTERN>, "Write standard error to these files", |p| p.options.output.files[1] = Some(p.text()?);
    "output-filename" <DIR>, "Also write each rank's output under DIR/1/rank.N; with DIR:nocopy, only there", |p| {
        let directive = format!("dir={}", p.text()?);
        p.output_directive(&directive)?
    };
    "output" <DIRECTIVES>, "Any of tag, timestamp, merge, dir=DIR and file=NAME, as in Open MPI 5",
        |p| p.text()?.split(',').try_for_each(|directive| p.output_directive(directive))?;
    "merge-stderr-to-stdout", "Send standard error to standard output", |p| p.output_directive("merge")?;
    "stdin" | "s" <RANK>, "Give standard input to this rank in place of rank 0, or to none", |p| p.stdin()?;

    "launcher" | "bootstrap" <KIND>, "Reach other hosts by ssh, slurm or fork", |p| p.parameter()?;
    "launcher-exec" | "bootstrap-exec" <PROGRAM>, "Use this in place of ssh", |p| p.parameter()?;
    "iface" <INTERFACES>, "Keep TCP traffic to these interfaces", |p| p.parameter()?;
    "port-range" <PORTS>, "", |p| p.port_range()?;
    "prefix" <DIR>, "Where Dunlin is installed on the other hosts, if not as here", |p| p.options.prefix = Some(p.value()?.into());

    "help" | "h", "Print this help", |p| p.instead = Some(Invocation::Help);
    "version" | "V" | "info", "Print the version", |p| p.instead = Some(Invocation::Version);

    "pernode", "", |p| p.options.mapping.per = Some((1, Level::Node));
    "npersocket" <COUNT>, "", |p| {
        let policy = format!("ppr:{}:package", p.count()?);
        p.apply("--map-by", Some(policy.into()))?
    };
    "bynode" | "rr", "", |p| p.options.mapping.order = Order::Node;
    "bind-to-core", "", |p| p.options.binding.to = Some(Level::Core);
    "bind-to-socket", "", |p| p.options.binding.to = Some(Level::Package);
    "cpus-per-proc" | "cpus-per-rank" <COUNT>, "", |p| p.options.binding.width = Some(p.count()?);
    "membind" <POLICY>, "", |p| p.membind()?;
    "display" <WHAT>, "", |p| p.options.binding.report |= p.text()?.to_lowercase().split(',').any(|what| what != "allocation");
    "oversubscribe" | "allow-run-as-root" | "q" | "quiet" | "v" | "verbose" | "byslot" | "noprefix" | "display-allocation"
        | "print-all-exitcodes" | "enable-x" | "disable-x" | "enable-stdin" | "pmi-port" | "ordered-output"
        | "disable-hostname-propagation" | "enable-hostname-propagation" | "report-state-on-timeout"
        | "get-stack-traces" | "leave-session-attached" | "disable-recovery" | "enable-auto-cleanup", "", |_p| {};
    "rmk" | "demux" | "topolib" | "tmpdir" | "localhost"  <IGNORED>, "", |p| p.value()?;
}

/// Flags that would change the outcome, and that we cannot honour.
const REFUSED: [(&[&str], &str); 8] = [
    (
        &["ompi-server", "nameserver"],
        "names reach related jobs, and your other jobs on the same host, with no server",
    ),
    (
        &["enable-recovery", "disable-auto-cleanup", "with-ft", "continuous", "max-restarts"],
        "a failed rank always ends the job",
    ),
    (&["preload-binary", "preload-files"], "Dunlin copies no files; use a shared file system"),
    (
        &["xterm", "debug", "debugger", "tv", "gdb"],
        "start the debugger as the program, as in `mpiexec -n 2 xterm -e gdb ./a.out`",
    ),
    (&["xml", "xml-file"], "output is plain text"),
    (&["rankmap"], "use --rankfile or a host file"),
    (&["tune", "am"], "give each setting with --mca, or put them in ~/.openmpi/mca-params.conf"),
    (&["gpus-per-proc", "gpu-subdevs-per-proc"], "choose a GPU in a wrapper script, from MPI_LOCALRANKID"),
];

/// The parameter that a flag merely sets.
pub(super) fn parameter_behind(flag: &str) -> Option<&'static dunlin_params::Param> {
    dunlin_params::find(match flag.trim_start_matches('-') {
        "launcher" | "bootstrap" => "launcher",
        "launcher-exec" | "bootstrap-exec" => "ssh",
        "initial-errhandler" => "initial_errhandler",
        "memory-alloc-kinds" => "memory_alloc_kinds",
        "iface" => "tcp_interfaces",
        "port-range" => "tcp_first_port",
        _ => return None,
    })
}

/// Why a flag that is not in the table stops the job.
pub(super) fn complaint(flag: &str, name: &str) -> anyhow::Error {
    if let Some((_, reason)) = REFUSED.iter().find(|(names, _)| names.contains(&name)) {
        return anyhow!("cannot honour {flag}: {reason}");
    }
    let nearest = dunlin_params::nearest(name, FLAGS.iter().flat_map(|known| known.names.iter().copied()));
    anyhow!(
        "unknown flag {flag}; the nearest is {}{}",
        &flag[..flag.len() - name.len()],
        nearest.unwrap_or_default()
    )
}
