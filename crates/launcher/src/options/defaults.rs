//! The parameters and variables that stand for flags. Each applies only if nothing stronger has set the same thing.

use anyhow::{Context, Result};
use dunlin_params::{Resolved, Source, Warning};

use super::{Parser, flags};
use crate::allocation;
use crate::binding::{Policy, intel};

/// Flags that set the same thing, by their first names.
const HOSTS: &[&str] = &["hostfile", "host", "hosts-group", "rankfile", "machine"];
const MAPPING: &[&str] =
    &["map-by", "ppn", "rankfile", "rankmap", "pernode", "npersocket", "ppr", "bynode", "bycore", "bysocket"];
const BINDING: &[&str] = &["bind-to", "cpu-bind", "bind-to-core", "bind-to-socket"];
const SLOTS: &[&str] = &["oversubscribe", "nooversubscribe"];

/// What a variable or one of Open MPI's parameters means.
enum Meaning {
    /// This flag, with the same value.
    Value(&'static str),
    /// This flag, if the value is on.
    Switch(&'static str),
    /// If the value is the first word: this flag, with this value.
    If(&'static str, &'static str, Option<&'static str>),
    /// Nothing that we can do, unless the value is off. This is what to do instead.
    Unmet(&'static str),
}
use Meaning::{If, Switch, Unmet, Value};

/// Open MPI's parameters, in its releases 4 and 5. The strongest is first.
const PARAMETERS: &[(&[&str], Meaning)] = &[
    (&["rmaps_rank_file_path", "orte_rankfile"], Value("--rankfile")),
    (&["rmaps_rank_file_physical"], Switch("--rankfile-physical")),
    (&["orte_default_dash_host", "prte_default_dash_host"], Value("--host")),
    (&["orte_set_default_slots", "prte_set_default_slots"], Value("--default-slots")),
    (&["rmaps"], If("seq", "--map-by", Some("seq"))),
    (&["rmaps_ppr_pattern", "rmaps_base_pattern"], Value("--ppr")),
    (&["rmaps_ppr_n_pernode", "rmaps_base_n_pernode"], Value("--npernode")),
    (&["rmaps_ppr_n_persocket", "rmaps_base_n_persocket"], Value("--npersocket")),
    (&["rmaps_ppr_pernode", "rmaps_base_pernode"], Switch("--pernode")),
    (&["rmaps_base_schedule_policy"], Value("--map-by")),
    (&["rmaps_base_bynode"], Switch("--bynode")),
    (&["rmaps_base_bycore"], Switch("--bycore")),
    (&["rmaps_base_ranking_policy", "rmaps_default_ranking_policy"], Value("--rank-by")),
    (&["rmaps_base_cpus_per_proc", "rmaps_base_cpus_per_rank"], Value("--cpus-per-proc")),
    (&["rmaps_base_no_schedule_local"], Switch("--nolocal")),
    (&["rmaps_base_oversubscribe"], Switch("--oversubscribe")),
    (&["rmaps_base_no_oversubscribe"], Switch("--nooversubscribe")),
    (&["hwloc_base_bind_to_core", "mpi_paffinity_alone"], Switch("--bind-to-core")),
    (&["hwloc_base_bind_to_socket"], Switch("--bind-to-socket")),
    (
        &["hwloc_base_cpu_list", "hwloc_base_cpu_set", "hwloc_base_slot_list", "hwloc_default_cpu_list"],
        Value("--cpu-list"),
    ),
    (&["hwloc_base_use_hwthreads_as_cpus", "hwloc_use_hwthreads_as_cpus"], Switch("--use-hwthread-cpus")),
    (&["hwloc_base_report_bindings", "rmaps_base_display_map"], Switch("--report-bindings")),
    (&["orte_do_not_launch"], Switch("--do-not-launch")),
    (&["orte_startup_timeout"], Value("--spawn-timeout")),
    (&["orte_tag_output"], Switch("--tag-output")),
    (&["orte_timestamp_output"], Switch("--timestamp-output")),
    (&["orte_output_filename"], Value("--output-filename")),
    (&["iof_base_redirect_app_stderr_to_stdout"], Switch("--merge-stderr-to-stdout")),
    (&["orte_fork_agent", "odls_base_exec_agent", "prte_exec_agent"], Value("--exec-agent")),
    (&["orte_max_vm_size", "prte_max_vm_size"], Value("--max-vm-size")),
    (&["plm"], If("rsh", "-launcher", Some("ssh"))),
    (&["plm"], If("ssh", "-launcher", Some("ssh"))),
];

/// Hydra's and Intel MPI's variables. The strongest is first.
const VARIABLES: &[(&[&str], Meaning)] = &[
    (&["HYDRA_HOST_FILE"], Value("-f")),
    (&["I_MPI_HYDRA_HOST_FILE"], Value("--hostfile")),
    (&["I_MPI_HYDRA_HOSTS_GROUP"], Value("-hosts-group")),
    (&["HYDRA_RMK", "I_MPI_HYDRA_RMK"], Value("-rmk")),
    (&["HYDRA_MAPPING"], Value("-map-by")),
    (&["HYDRA_PPN", "I_MPI_PERHOST"], Value("-ppn")),
    (&["HYDRA_BINDING"], Value("-bind-to")),
    (&["HYDRA_MEMBIND"], Value("-membind")),
    (&["HYDRA_ENV"], If("none", "-genvnone", None)),
    (&["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT", "I_MPI_MPIEXEC_TIMEOUT"], Value("-timeout")),
    (&["MPIEXEC_TIMEOUT_SIGNAL", "I_MPI_JOB_TIMEOUT_SIGNAL"], Value("-timeout-signal")),
    (&["I_MPI_JOB_STARTUP_TIMEOUT"], Value("--spawn-timeout")),
    (&["MPIEXEC_UNIVERSE_SIZE"], Value("-usize")),
    (&["HYDRA_LAUNCHER", "HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"], Value("-launcher")),
    (&["HYDRA_LAUNCHER_EXEC", "HYDRA_BOOTSTRAP_EXEC", "I_MPI_HYDRA_BOOTSTRAP_EXEC"], Value("-launcher-exec")),
    (
        &["HYDRA_LAUNCHER_EXTRA_ARGS", "HYDRA_LAUNCH_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"],
        Value("-bootstrap-exec-args"),
    ),
    (&["I_MPI_HYDRA_BRANCH_COUNT"], Value("-branch-count")),
    (&["HYDRA_IFACE", "I_MPI_HYDRA_IFACE"], Value("-iface")),
    (
        &[
            "MPIEXEC_PORT_RANGE",
            "MPIEXEC_PORTRANGE",
            "MPICH_PORT_RANGE",
            "MPIR_CVAR_CH3_PORT_RANGE",
            "I_MPI_PORT_RANGE",
        ],
        Value("-port-range"),
    ),
    (
        &["I_MPI_BIND_NUMA", "I_MPI_BIND_ORDER", "I_MPI_HBW_POLICY", "I_MPI_HBM_POLICY"],
        Unmet(flags::USE_NUMACTL),
    ),
    (&["I_MPI_GTOOL"], Unmet(flags::START_THE_TOOL)),
    (&["I_MPI_FAULT_CONTINUE", "MPIR_CVAR_ENABLE_FT"], Switch("--enable-recovery")),
    (&["LSB_TASK_GEOMETRY"], Unmet("use -rankmap or --rankfile")),
];

/// Slurm and sites' modules set these values for Hydra in every job. We find Slurm by ourselves, and they would stand in the way of
/// a user's choice of ssh.
const FROM_SLURM: [&str; 3] = ["slurm", "srun", "--external-launcher"];

impl Parser {
    /// `resolved` holds the first program's settings.
    pub(super) fn apply_defaults(&mut self, resolved: &Resolved) -> Result<()> {
        self.export_from_parameters(resolved);
        for (name, flag) in [("hostfile", "--hostfile"), ("map_by", "--map-by"), ("bind_to", "--bind-to")] {
            let param = dunlin_params::find(name).expect("it is declared");
            let (value, source) = (param.value(&resolved.settings), resolved.source(param));
            if !value.is_empty() && (name, value.as_str()) != ("hostfile", "none") {
                self.obey(&Value(flag), name, &value, source, resolved)?;
            }
        }
        for (names, meaning) in PARAMETERS {
            for (name, (value, source)) in names.iter().filter_map(|name| resolved.mca.get_key_value(*name)) {
                self.obey(meaning, name, value, source, resolved)?;
            }
        }
        for (names, meaning) in VARIABLES {
            for name in *names {
                if let Some(value) = self.first_programs(name).filter(|value| self.is_heeded(name, value)) {
                    self.obey(meaning, name, &value, &Source::Variable(name.to_string()), resolved)?;
                }
            }
        }
        self.pin_as_intel()
    }

    /// Puts the variables from parameter files and from `mca_base_env_list` under those of flags.
    fn export_from_parameters(&mut self, resolved: &Resolved) {
        let value = |name| resolved.mca.get(name).map(|(value, _)| value.as_str());
        let separator = value("mca_base_env_list_delimiter").filter(|mark| !mark.is_empty()).unwrap_or(";");
        let listed = value("mca_base_env_list").unwrap_or_default().split(separator);
        let words = resolved.exports.iter().map(String::as_str).chain(listed);
        let variables: Vec<_> = words.flat_map(|word| self.exported(word.as_ref())).collect();
        self.options.shared.variables.splice(..0, variables);
    }

    fn is_heeded(&self, name: &str, value: &str) -> bool {
        if name == "I_MPI_PERHOST" {
            // Inside an allocation, Intel MPI goes by the batch system unless it is told not to.
            let respects = self.first_programs("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT");
            let names_hosts = self.seen.iter().any(|flag| HOSTS.contains(flag));
            return names_hosts
                || respects.as_deref().and_then(dunlin_params::switch) == Some(false)
                || !allocation::exists(|name| self.options.text(name));
        }
        !(name.contains("BOOTSTRAP") || name.contains("LAUNCH"))
            || !FROM_SLURM.contains(&value.rsplit('/').next().unwrap_or(value))
    }

    fn obey(
        &mut self,
        meaning: &Meaning,
        name: &str,
        value: &str,
        source: &Source,
        resolved: &Resolved,
    ) -> Result<()> {
        let origin = match source {
            Source::Variable(variable) if variable == name => source.to_string(),
            _ => format!("the parameter {name}, from {source}"),
        };
        let is_on = dunlin_params::switch(value);
        let outcome = match *meaning {
            Value(flag) if !value.is_empty() => self.apply_default(flag, Some(value), resolved),
            Switch(flag) if is_on == Some(true) => self.apply_default(flag, None, resolved),
            If(wanted, flag, given) if value.eq_ignore_ascii_case(wanted) => {
                self.apply_default(flag, given, resolved)
            }
            Unmet(advice) if is_on != Some(false) => {
                self.warn(format!("cannot honour {origin}: {advice}"));
                Ok(())
            }
            _ => Ok(()),
        };
        let is_open_mpis_file =
            matches!(source, Source::File(_)) && resolved.mca.values().any(|(_, from)| from == source);
        match outcome.context(origin) {
            Err(error) if is_open_mpis_file => self.warn(format!("{error:#}; going on without it")),
            outcome => outcome?,
        }
        Ok(())
    }

    fn apply_default(&mut self, flag: &str, value: Option<&str>, resolved: &Resolved) -> Result<()> {
        let name = flags::find(flag)?.names[0];
        let rivals = [HOSTS, MAPPING, BINDING, SLOTS].into_iter().find(|group| group.contains(&name));
        let is_set = |param| matches!(resolved.source(param), Source::Flag(_) | Source::Variable(_));
        if self.seen.iter().any(|seen| *seen == name || rivals.is_some_and(|rivals| rivals.contains(seen)))
            || flags::parameter_behind(flag).is_some_and(is_set)
        {
            return Ok(());
        }
        // The first program's flags are everyone's, but for those of binding, which each has a copy of.
        for index in 0..self.sections.len() {
            let before = self.sections[index].clone();
            self.section = before.clone();
            self.apply(flag, value.map(Into::into))?;
            self.sections[index].policy = self.section.policy.clone();
            if index == 0 {
                self.sections[0].hosts = self.section.hosts.clone();
                if self.section.policy == before.policy {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Applies the `I_MPI_PIN` variables to the programs that nothing else has bound.
    fn pin_as_intel(&mut self) -> Result<()> {
        let threads = self.first_programs("OMP_NUM_THREADS");
        let threads = threads.and_then(|list| crate::hosts::count(list.split(',').next()?).ok());
        let mut pinned = Policy::default();
        for (name, key) in intel::VARIABLES {
            if let Some(value) = self.first_programs(name) {
                intel::set(key, &value, threads, &mut pinned)
                    .with_context(|| format!("the variable {name}"))?;
            }
        }
        let unbound = self.sections.iter_mut().filter(|section| section.policy == Policy::default());
        unbound.for_each(|section| section.policy = pinned.clone());
        Ok(())
    }

    /// A variable of the first program's, so that `-genv` can give it too.
    fn first_programs(&self, name: &str) -> Option<String> {
        let value = self.options.variable_of(&self.options.programs[0].own, name)?;
        Some(value.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn warn(&mut self, message: String) {
        self.options.warnings.push(Warning { name: String::new(), message });
    }
}
