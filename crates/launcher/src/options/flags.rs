//! The table of `mpiexec`'s flags. The parser, the help, the manual and the completions all read it.

use anyhow::{Result, bail};
use dunlin_sys::topology::Level;

use super::{Inherit, Invocation, Parser};
use crate::binding::intel;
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
    "n" | "np" | "c" <COUNT>, "Run this many ranks of the program. Without it, or with 0, one for each slot", |p| p.ranks()?;
    "host" | "H" | "hosts" | "hostlist" <HOSTS>, "Run on these hosts, such as a:4,b:4 or n[01-16]:*", |p| p.host_list()?;
    "hostfile" | "machinefile" | "f" | "default-hostfile" <FILE>, "Run on the hosts in this file", |p| {
        let dialect = if p.flag.starts_with("--") { Dialect::OpenMpi } else { Dialect::Hydra };
        p.section.hosts.file = Some((p.value()?.into(), dialect))
    };
    "ppn" | "N" | "npernode" | "perhost" | "grr" <COUNT>, "Put this many ranks on each host", |p| p.per_host()?;
    "map-by" | "mapby" <POLICY>, "Deal ranks by slot, node, seq, package, numa or core, or as ppr:COUNT:OBJECT; add :PE=COUNT for several cores each",
        |p| p.map_by()?;
    "rank-by" | "rankby" <POLICY>, "Number ranks by slot, node, fill, span or an object such as package", |p| p.rank_by()?;
    "bind-to" | "binding" | "bindto" <OBJECT>, "Bind each rank to a hwthread, core, l1cache, l2cache, l3cache, numa or package; to user:0,1,..; or to none", |p| {
        let text = p.text()?;
        p.options.binding.report |= p.section.policy.bind_to(&text)?
    };
    "cpu-list" | "cpu-set" <CORES>, "Use only these cores of each host, such as 0-3,8", |p| p.section.policy.cores = hosts::numbers(&p.text()?)?;
    "rankfile" | "rf" <FILE>, "Place and bind each rank as this file says", |p| {
        let path = p.value()?;
        p.rank_file(path.as_ref())?
    };
    "gpus-per-proc" <COUNT>, "Show each rank only this many of its host's GPUs, and each rank others", |p| p.gpus_per_rank()?;
    "use-hwthread-cpus", "Count and bind to hardware threads in place of cores", |p| p.options.binding.threads = true;
    "report-bindings" | "display-map" | "print-rank-map", "Print each rank's host and CPUs", |p| p.options.binding.report = true;
    "do-not-launch", "Print where each rank would run, and start none", |p| p.options.report.instead_of_launch = true;
    "nolocal" | "skip-launch-node", "Put no rank on this host", |p| p.options.mapping.avoid_local = true;
    "nooversubscribe", "Refuse to run more ranks than there are slots", |p| p.options.mapping.strict = true;

    "x" | "set-env" <VARIABLE>, "Give the ranks NAME=VALUE. They get all of the launcher's variables anyway", |p| p.export()?;
    "unset-env" <NAME>, "Withhold this variable, or with PREFIX* several", |p| p.unset()?;
    "prepend-env" <NAME> <VALUE>, "Put a value before that of a variable, named with its separator as PATH[:]", |p| p.extend_variable(true)?;
    "append-env" <NAME> <VALUE>, "Put a value after that of a variable", |p| p.extend_variable(false)?;
    "genv" <NAME> <VALUE>, "Give every program this variable", |p| {
        let variable = p.assignment()?;
        p.options.shared.variables.push(variable)
    };
    "env" <NAME> <VALUE>, "Give this program this variable", |p| {
        let variable = p.assignment()?;
        p.program.own.variables.push(variable)
    };
    "genvlist" <NAMES>, "Pass on only these of the launcher's variables", |p| p.options.shared.inherit = p.only()?;
    "envlist" <NAMES>, "As -genvlist, for this program", |p| p.program.own.inherit = p.only()?;
    "genvnone", "Pass on none of the launcher's variables", |p| p.options.shared.inherit = Some(Inherit::Only(Vec::new()));
    "envnone", "As -genvnone, for this program", |p| p.program.own.inherit = Some(Inherit::Only(Vec::new()));
    "wdir" | "wd" <DIR>, "Run this program in this directory", |p| p.program.own.directory = Some(p.value()?.into());
    "gwdir" <DIR>, "Run every program in this directory", |p| p.options.shared.directory = Some(p.value()?.into());
    "path" <DIRS>, "Look for the program here before PATH", |p| p.nearest_surroundings().path = Some(p.value()?);
    "exec-agent" <COMMAND>, "Start each rank through this command", |p| p.exec_agent()?;
    "app" | "configfile" <FILE>, "Read programs and their flags from this file, one on each line", |p| {
        let path = p.value()?;
        p.insert_file(path.as_ref())?
    };

    "set" <SETTING>, "Set a parameter, as NAME=VALUE. `dunlin info` lists them", |p| p.set()?;
    "mca" | "gmca" | "omca" | "prtemca" | "pmixmca" | "gpmixmca" <NAME> <VALUE>, "Set the counterpart of one of Open MPI's parameters", |p| p.mca()?;
    "tune" <FILES>, "Read Open MPI's parameters, and -x flags, from these files", |p| p.mca_named("mca_base_envar_file_prefix")?;
    "timeout" <SECONDS>, "After this long, print where each rank is, and end the job with status 110", |p| p.timeout()?;
    "with-ft" <KIND>, "With ulfm, let the job go on when a rank dies", |p| p.fault_tolerance()?;
    "enable-recovery" | "disable-auto-cleanup" | "dac", "", |p| p.push_setting(false, "fault_tolerance", "true");
    "profile", "Report where the time went, as text, JSON and a web page", |p| p.push_setting(false, "profile", "true");
    "trace" <FILE>, "Write a timeline of all ranks to this file, for Perfetto", |p| p.trace()?;
    "check" | "check_mpi" | "check-mpi", "Report mistakes in the program's use of MPI, with their source lines", |p| p.push_setting(false, "check", "true");
    "gdb" <RANK>, "Run this rank under gdb, which gets standard input and Ctrl-C", |p| p.gdb()?;
    "initial-errhandler" <HANDLER>, "Start with mpi_errors_are_fatal, mpi_errors_abort or mpi_errors_return", |p| p.parameter()?;
    "memory-alloc-kinds" <KINDS>, "Ask for these kinds of memory, such as system,mpi:alloc_mem", |p| p.parameter()?;
    "usize" <COUNT>, "Give MPI_UNIVERSE_SIZE this value", |p| p.universe()?;
    "report-pid" <FILE>, "Write the launcher's process id to this file, or with - to standard output", |p| p.options.report.pid = Some(p.value()?.into());

    "l" | "prepend-rank" | "label", "Begin each line of output with its rank", |p| p.options.output.label = "[%r] ".into();
    "tag-output", "Begin each line with its rank and stream, as Open MPI does", |p| p.output_directive("tag")?;
    "timestamp-output", "Begin each line with the time", |p| p.output_directive("timestamp")?;
    "prepend-pattern" <PATTERN>, "Begin each line with this, where %r is the rank, %h the host, %s the stream and %t the time",
        |p| p.options.output.label = p.text()?;
    "outfile-pattern" | "outfile" <PATTERN>, "Write standard output to these files", |p| p.options.output.files[0] = Some(p.text()?);
    "errfile-pattern" | "errfile" <PATTERN>, "Write standard error to these files", |p| p.options.output.files[1] = Some(p.text()?);
    "output-filename" | "output-directory" <DIR>, "Also write each rank's output under DIR/1/rank.N; with DIR:nocopy, only there", |p| {
        let directive = format!("dir={}", p.text()?);
        p.output_directive(&directive)?
    };
    "output" <DIRECTIVES>, "Any of tag, timestamp, merge, dir=DIR and file=NAME, as in Open MPI 5",
        |p| p.text()?.split(',').try_for_each(|directive| p.output_directive(directive))?;
    "merge-stderr-to-stdout", "Send standard error to standard output", |p| p.output_directive("merge")?;
    "stdin" | "s" <RANKS>, "Give standard input to these ranks in place of rank 0, to all, or to none", |p| p.stdin()?;

    "launcher" | "bootstrap" <KIND>, "Reach other hosts by ssh, slurm or fork", |p| p.launcher()?;
    "launcher-exec" | "bootstrap-exec" <PROGRAM>, "Use this in place of ssh", |p| p.parameter()?;
    "iface" <INTERFACES>, "Keep TCP traffic to these interfaces", |p| p.parameter()?;
    "prefix" <DIR>, "Where Dunlin is installed on the other hosts, if not as here", |p| p.options.prefix = Some(p.value()?.into());

    "help" | "h", "Print this help", |p| p.instead = Some(Invocation::Help);
    "version" | "V" | "info", "Print the version", |p| p.instead = Some(Invocation::Version);

    // Open MPI's other spellings.
    // The time limit always prints both.
    "report-state-on-timeout" | "get-stack-traces", "", |_p| {};
    "pernode", "", |p| p.options.mapping.per = Some((1, Level::Node));
    "npersocket" <COUNT>, "", |p| {
        let count = p.count()?;
        p.alias("--map-by", format!("ppr:{count}:package"))?
    };
    "ppr" <PATTERN>, "", |p| {
        let pattern = p.text()?;
        p.alias("--map-by", format!("ppr:{pattern}"))?
    };
    "bynode" | "rr", "", |p| p.options.mapping.order = Order::Node;
    "byslot", "", |p| p.options.mapping.order = Order::Slot;
    "bycore", "", |p| p.alias("--map-by", "core")?;
    "bysocket", "", |p| p.alias("--map-by", "package")?;
    "bind-to-core", "", |p| p.section.policy.to = Some(Level::Core);
    "bind-to-socket", "", |p| p.section.policy.to = Some(Level::Package);
    "cpus-per-proc" | "cpus-per-rank" <COUNT>, "", |p| p.section.policy.width = Some(p.count()?);
    "oversubscribe", "", |p| p.options.mapping.strict = false;
    "add-host" <HOSTS>, "", |p| {
        let hosts = hosts::parse_list(&p.text()?)?;
        p.section.hosts.added.extend(hosts)
    };
    "add-hostfile" <FILE>, "", |p| {
        let hosts = hosts::read_file(p.value()?.as_ref(), Dialect::OpenMpi)?;
        p.section.hosts.added.extend(hosts)
    };
    "max-vm-size" <COUNT>, "", |p| p.options.mapping.most_hosts = Some(p.count()?);
    "am" <FILES>, "", |p| p.mca_named("mca_base_param_file_prefix")?;
    "runtime-options" | "rtos" <OPTIONS>, "", |p| p.names()?.iter().try_for_each(|option| p.runtime_option(option))?;
    "spawn-timeout" <SECONDS>, "", |p| p.parameter()?;
    "forward-signals" <SIGNALS>, "", |p| p.forward_signals()?;
    "preload-binary", "", |p| p.preload_binary();
    "display" <WHAT>, "", |p| p.display()?;
    "display-devel-map" | "display-diffable-map" | "display-topo", "", |p| p.options.binding.report = true;
    "display-allocation" | "display-devel-allocation", "", |p| p.options.report.hosts = true;

    // Hydra's.
    "machine" <FILE>, "", |p| p.machine()?;
    "machines" | "machinelist" <HOSTS>, "", |p| {
        let list = p.value()?;
        p.alias("-hosts", list)?
    };
    "rankmap" <MAP>, "", |p| p.rank_map()?;
    "order-nodes" <ORDER>, "", |p| p.order_nodes()?;
    "rmk" <SYSTEM>, "", |p| p.options.mapping.ignore_allocation = p.text()?.eq_ignore_ascii_case("user");
    "membind" <POLICY>, "", |p| p.membind()?;
    "output-from" <RANK>, "", |p| p.options.output.only_from = Some(p.text()?.parse()?);
    "genvall", "", |p| p.options.shared.inherit = Some(Inherit::All);
    "envall", "", |p| p.program.own.inherit = Some(Inherit::All);
    "enable-x", "", |p| p.options.forward_x11 = true;
    "disable-x", "", |p| p.options.forward_x11 = false;

    // Intel MPI's.
    "hosts-group" <HOSTS>, "", |p| {
        p.section.hosts.list_has_cores = true;
        p.host_list()?
    };
    "cpu-bind" <CPUS>, "", |p| {
        let text = p.text()?;
        intel::cpu_bind(&text, &mut p.section.policy)?
    };
    "genvexcl" <NAMES>, "", |p| p.options.shared.withheld = p.names()?;
    "envexcl" <NAMES>, "", |p| p.program.own.withheld = p.names()?;
    "prepend-timestamp", "", |p| p.options.output.label.insert_str(0, "%t : ");
    "bootstrap-exec-args" <ARGUMENTS>, "", |p| p.parameter()?;
    "rsh" | "r" <PROGRAM>, "", |p| p.parameter()?;
    "branch-count" <COUNT>, "", |p| p.branch_count()?;

    // What other launchers take only as a variable or a parameter.
    "port-range" <PORTS>, "", |p| p.port_range()?;
    "timeout-signal" <NUMBER>, "", |p| p.timeout_signal()?;
    "default-slots" <COUNT>, "", |p| p.default_slots()?;
    "rankfile-physical", "", |p| p.options.binding.physical = true;

    // These lift a restriction that we do not have, tune another launcher's own workings, or make it say more or less.
    "allow-run-as-root" | "q" | "quiet" | "v" | "verbose" | "noprefix" | "no-app-prefix" | "novm" | "hetero-nodes"
        | "do-not-resolve" | "use-regexp" | "fwd-mpirun-port" | "enable-instant-on-support" | "set-sid" | "no-ready-msg"
        | "d" | "debug-devel" | "debug-daemons" | "debug-daemons-file" | "leave-session-attached" | "show-progress"
        | "output-proctable" | "no-aggregate-help" | "disable-recovery"
        | "report-child-jobs-separately" | "print-all-exitcodes" | "enable-stdin" | "pmi-port" | "ordered-output"
        | "disable-hostname-propagation" | "enable-hostname-propagation" | "enable-auto-cleanup" | "hybrid-hosts"
        | "silent-abort" | "prot" | "noconf" | "cleanup" | "pmi-aggregate" | "pmi-noaggregate", "", |_p| {};
    "demux" | "topolib" | "tmpdir" | "localhost" | "personality" | "pmix-prefix" | "app-pmix-prefix" | "launch-agent"
        | "fwd-environment" | "pmi-connect" <IGNORED>, "", |p| p.value()?;
}

pub(super) const NO_COPYING: &str = "Dunlin copies no files; use a shared file system";
pub(super) const NO_RESTART: &str =
    "no rank is restarted; with --with-ft ulfm the program can spawn replacements";
pub(super) const USE_NUMACTL: &str = "run the program under numactl";
pub(super) const START_THE_TOOL: &str =
    "use --gdb RANK, or start the tool as the program, as in `mpiexec -n 2 xterm -e gdb ./a.out`";

/// Flags that would change the outcome, and that we cannot honour.
const REFUSED: &[(&[&str], &str)] = &[
    (
        &["ompi-server", "nameserver"],
        "names reach related jobs, and your other jobs on the same host, with no server",
    ),
    (&["continuous", "max-restarts"], NO_RESTART),
    (&["preload-files"], NO_COPYING),
    (&["xterm", "debug", "debugger", "tv", "gdba", "gdb-args", "gtool", "gtoolfile"], START_THE_TOOL),
    (&["stop-on-exec", "stop-in-init", "stop-in-app"], START_THE_TOOL),
    (
        &["aps", "mps", "trace-imbalance", "trace_imbalance", "trace-pt2pt", "trace-collectives"],
        "use --profile or --trace FILE",
    ),
    (&["ilp64"], "build the program with 4-byte integers for MPI's arguments"),
    (&["xml", "xml-file"], "output is plain text; label it with --tag-output"),
    (
        &["dvm", "hnp", "terminate", "system-server", "keepalive", "singleton"],
        "each job has its own launcher; leave it out",
    ),
    (&["report-uri", "report-events"], "the launcher has no address; use --report-pid and `dunlin ps`"),
    (&["pset"], "split mpi://WORLD by MPI_APPNUM, or by a variable given with -env"),
    (&["set-cwd-to-session-dir"], "a job has no directory of its own; use -wdir"),
    (&["cf", "cartofile"], "use --rankfile"),
    (&["index-argv-by-rank"], "read the rank from PMI_RANK, or use a wrapper with `exec -a`"),
    (&["umask"], "set the umask in a wrapper script"),
    (
        &["gpu-subdevs-per-proc", "gpu-support"],
        "use -gpus-per-proc; buffers in CUDA and HIP memory need no flag",
    ),
];

/// The flag that `flag` names, with its dashes.
pub(super) fn find(flag: &str) -> Result<&'static Flag> {
    let name = flag.strip_prefix("--").unwrap_or(&flag[1..]);
    if let Some(known) = FLAGS.iter().find(|known| known.names.contains(&name)) {
        return Ok(known);
    }
    if let Some((_, reason)) = REFUSED.iter().find(|(names, _)| names.contains(&name)) {
        bail!("cannot honour {flag}: {reason}");
    }
    let nearest = dunlin_params::nearest(name, FLAGS.iter().flat_map(|known| known.names.iter().copied()));
    bail!(
        "unknown flag {flag}; the nearest is {}{}",
        &flag[..flag.len() - name.len()],
        nearest.unwrap_or_default()
    )
}

/// The parameter that a flag merely sets.
pub(super) fn parameter_behind(flag: &str) -> Option<&'static dunlin_params::Param> {
    dunlin_params::find(match flag.trim_start_matches('-') {
        "launcher" | "bootstrap" => "launcher",
        "launcher-exec" | "bootstrap-exec" | "rsh" | "r" => "ssh",
        "bootstrap-exec-args" => "ssh_args",
        "branch-count" => "launch_fanout",
        "spawn-timeout" => "launch_timeout",
        "initial-errhandler" => "initial_errhandler",
        "memory-alloc-kinds" => "memory_alloc_kinds",
        "iface" => "tcp_interfaces",
        "port-range" => "tcp_first_port",
        _ => return None,
    })
}
