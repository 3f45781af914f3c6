//! Reading the flags for settings, output, input and files of programs.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dunlin_params::Kind;

use super::{END_OF_LINE, Parser, flags};
use crate::binding::complete;
use crate::hosts::{self, MOST, count, numbers};
use crate::plan::Readers;

const OUTPUTS: [&str; 10] = [
    "tag",
    "tag-detailed",
    "tag-fullname",
    "rank",
    "timestamp",
    "merge-stderr-to-stdout",
    "directory",
    "filename",
    "raw",
    "xml",
];
const RUNTIME_OPTIONS: [&str; 17] = [
    "error-nonzero-status",
    "abort-nonzero-status",
    "donotlaunch",
    "show-progress",
    "notifyerrors",
    "recoverable",
    "autorestart",
    "continuous",
    "max-restarts",
    "exec-agent",
    "default-exec-agent",
    "output-proctable",
    "timeout",
    "spawn-timeout",
    "report-state-on-timeout",
    "get-stack-traces",
    "fwd-environment",
];

/// Files of programs may name each other, but not for ever.
const MOST_PROGRAM_FILES: u32 = 100;

impl Parser {
    pub(super) fn membind(&mut self) -> Result<()> {
        let policy = self.text()?;
        let usual = ["none", "firsttouch", "local"].contains(&policy.as_str());
        ensure!(usual, "cannot honour {policy}; {}", flags::USE_NUMACTL);
        Ok(())
    }

    /// Puts the words of a file of programs before those still to be read.
    pub(super) fn insert_file(&mut self, path: &Path) -> Result<()> {
        self.files_read += 1;
        ensure!(
            self.files_read <= MOST_PROGRAM_FILES,
            "more than {MOST_PROGRAM_FILES} files: does one name itself?"
        );
        let text = hosts::read(path)?.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        ensure!(!text.contains(END_OF_LINE), "{} is not UTF-8 text", path.display());
        let (mut words, mut line) = (Vec::new(), String::new());
        for (number, part) in (1..).zip(text.split(['\n', '\r']).chain([""])) {
            let part = part.trim();
            if part.starts_with('#') || part.starts_with("//") {
                continue;
            }
            line += part.strip_suffix('\\').unwrap_or(part);
            line.push(' ');
            if !part.ends_with('\\') {
                let split = shlex::split(&std::mem::take(&mut line));
                words.extend(split.with_context(|| format!("line {number} of {path:?} has an open quote"))?);
                words.push(END_OF_LINE.into());
            }
        }
        // A colon beside the end of a line adds nothing to it.
        words.dedup_by(|word, before| before == END_OF_LINE && (word == ":" || word == END_OF_LINE));
        words.into_iter().rev().for_each(|word| self.words.push_front(word.into()));
        Ok(())
    }

    /// Open MPI's 0 means one rank for each slot.
    pub(super) fn ranks(&mut self) -> Result<()> {
        let text = self.text()?;
        self.program.count = (text.trim() != "0").then(|| count(&text)).transpose()?;
        Ok(())
    }

    pub(super) fn universe(&mut self) -> Result<()> {
        self.options.universe = match self.text()?.to_lowercase().as_str() {
            "system" | "infinite" => None,
            size => Some(count(size)?),
        };
        Ok(())
    }

    pub(super) fn fault_tolerance(&mut self) -> Result<()> {
        let kind = self.text()?.trim().to_ascii_lowercase();
        let is_on =
            matches!(kind.as_str(), "ulfm" | "mpi").then_some(true).or_else(|| dunlin_params::switch(&kind));
        let Some(is_on) = is_on else { bail!("expected ulfm, mpi, yes or no, not {kind:?}") };
        self.push_setting(false, "fault_tolerance", &is_on.to_string());
        Ok(())
    }

    pub(super) fn gpus_per_rank(&mut self) -> Result<()> {
        /// Far more than any host has.
        const MOST: u32 = 1024;
        let text = self.text()?;
        let count = text.trim().parse().ok().filter(|count| *count <= MOST);
        ensure!(
            count.is_some() || text.trim().eq_ignore_ascii_case("auto"),
            "expected auto or 0 to {MOST} GPUs, not {text:?}"
        );
        self.options.gpus_per_rank = count;
        Ok(())
    }

    pub(super) fn default_slots(&mut self) -> Result<()> {
        let text = self.text()?;
        self.default_slots = Some(match crate::binding::level(text.trim_end_matches('s')) {
            Ok(level) => self.options.binding.count(level),
            Err(_) => count(&text)?,
        });
        Ok(())
    }

    /// Takes Hydra's names for the ways to reach a host.
    pub(super) fn launcher(&mut self) -> Result<()> {
        let name = self.text()?.to_lowercase();
        if name == "rsh" && !self.seen.contains(&"launcher-exec") {
            // First, so that any other choice of the program wins.
            self.push_setting(false, "ssh", "rsh");
            self.options.settings.rotate_right(1);
        }
        let ours = match name.as_str() {
            "rsh" => "ssh",
            "srun" => "slurm",
            "pbsdsh" => "pbs",
            "blaunch" => "lsf",
            "qrsh" => "sge",
            other => other,
        };
        self.push_setting(false, "launcher", ours);
        Ok(())
    }

    /// Intel's 0 and -1 mean that the launcher starts every agent itself.
    pub(super) fn branch_count(&mut self) -> Result<()> {
        let text = self.text()?;
        let fanout = if matches!(text.trim(), "0" | "-1") { MOST } else { count(&text)? };
        self.push_setting(false, "launch_fanout", &fanout.min(1 << 20).to_string());
        Ok(())
    }

    pub(super) fn exec_agent(&mut self) -> Result<()> {
        let words = shlex::split(&self.text()?).context("a quote is open")?;
        self.options.exec_agent = words.into_iter().map(Into::into).collect();
        Ok(())
    }

    pub(super) fn preload_binary(&mut self) {
        let refusal = format!("cannot honour {} on other hosts: {}", self.flag, flags::NO_COPYING);
        self.options.only_on_this_host = Some(refusal);
    }

    pub(super) fn forward_signals(&mut self) -> Result<()> {
        const FORWARDED: [&str; 13] =
            ["USR1", "USR2", "TSTP", "CONT", "INT", "TERM", "HUP", "QUIT", "10", "12", "18", "20", "15"];
        for signal in self.names()? {
            let is_forwarded = FORWARDED.contains(&signal.to_uppercase().trim_start_matches("SIG"));
            ensure!(
                is_forwarded,
                "cannot honour {signal}; SIGUSR1 and SIGUSR2 are always passed on, so use one of them"
            );
        }
        Ok(())
    }

    pub(super) fn runtime_option(&mut self, option: &str) -> Result<()> {
        let (name, value) = option.split_once('=').unwrap_or((option, "true"));
        let is_on = dunlin_params::switch(value) != Some(false);
        match complete(name, &RUNTIME_OPTIONS).as_str() {
            "error-nonzero-status" | "abort-nonzero-status" => {
                self.push_setting(false, "nonzero_status", if is_on { "abort" } else { "ignore" });
            }
            "donotlaunch" => self.options.report.instead_of_launch = is_on,
            name @ ("exec-agent" | "timeout" | "spawn-timeout") => self.alias(&format!("--{name}"), value)?,
            "default-exec-agent" => self.options.exec_agent.clear(),
            "show-progress"
            | "output-proctable"
            | "report-state-on-timeout"
            | "get-stack-traces"
            | "fwd-environment"
            | "aggregate-help"
            | "report-child-jobs-separately" => {}
            "notifyerrors" | "recoverable" => self.push_setting(false, "fault_tolerance", &is_on.to_string()),
            "autorestart" | "continuous" | "max-restarts" => {
                ensure!(!is_on, "cannot honour {option}: {}", flags::NO_RESTART);
            }
            name if name.starts_with("stop-") => bail!("cannot honour {option}: {}", flags::START_THE_TOOL),
            _ => bail!("expected one of {}, not {option:?}", RUNTIME_OPTIONS.join(", ")),
        }
        Ok(())
    }

    pub(super) fn display(&mut self) -> Result<()> {
        for what in self.names()? {
            match complete(what.split([':', '=']).next().unwrap_or_default(), &["allocation"]).as_str() {
                "allocation" => self.options.report.hosts = true,
                _ => self.options.binding.report = true,
            }
        }
        Ok(())
    }

    pub(super) fn set(&mut self) -> Result<()> {
        let setting = self.text()?;
        let (name, value) =
            setting.split_once('=').ok_or_else(|| anyhow!("expected NAME=VALUE, not {setting:?}"))?;
        self.push_setting(false, name, value);
        Ok(())
    }

    pub(super) fn mca(&mut self) -> Result<()> {
        let (name, value) = (self.text()?, self.text()?);
        self.push_setting(true, &name, &value);
        Ok(())
    }

    /// A flag that is short for one of Open MPI's parameters.
    pub(super) fn mca_named(&mut self, name: &str) -> Result<()> {
        let value = self.text()?;
        self.push_setting(true, name, &value);
        Ok(())
    }

    pub(super) fn parameter(&mut self) -> Result<()> {
        let param = flags::parameter_behind(&self.flag).expect("the flag stands for a parameter");
        let value = self.text()?;
        self.push_setting(false, param.name, &value);
        Ok(())
    }

    /// Hydra's `LOW:HIGH`.
    pub(super) fn port_range(&mut self) -> Result<()> {
        let ports = numbers(&self.text()?.replace(':', "-"))?;
        self.push_setting(false, "tcp_first_port", &ports[0].to_string());
        self.push_setting(false, "tcp_port_count", &ports.len().to_string());
        Ok(())
    }

    pub(super) fn trace(&mut self) -> Result<()> {
        // Intel MPI's `-trace` takes no value, so the next word would be the program.
        ensure!(self.flag.starts_with("--"), "use --profile, or --trace FILE with two dashes");
        let path = std::path::absolute(self.text()?)?;
        self.push_setting(false, "trace", &path.to_string_lossy());
        Ok(())
    }

    pub(super) fn gdb(&mut self) -> Result<()> {
        // Intel MPI's `-gdb` takes no value, so the next word may be anything.
        let Ok(rank) = self.text()?.trim().parse() else {
            anyhow::bail!("name one rank to debug, as in --gdb 0")
        };
        (self.options.gdb, self.options.readers) = (Some(rank), Readers::Only([rank].into()));
        Ok(())
    }

    pub(super) fn timeout(&mut self) -> Result<()> {
        let any_time = dunlin_params::find("kill_grace").expect("it is declared");
        let text = self.text()?;
        // Hydra writes "no limit" as -1.
        let limit = Duration::parse(if text.trim() == "-1" { "0" } else { text.trim() }, any_time)
            .map_err(anyhow::Error::msg)?;
        self.options.timeout = Some(limit).filter(|limit| !limit.is_zero());
        Ok(())
    }

    pub(super) fn timeout_signal(&mut self) -> Result<()> {
        let signal = self.count()? as i32;
        ensure!(signal <= libc::SIGRTMAX(), "there is no signal {signal}");
        self.options.timeout_signal = Some(signal);
        Ok(())
    }

    pub(super) fn stdin(&mut self) -> Result<()> {
        // Open MPI's `-s` takes no value, and Intel's takes ranks.
        let names_ranks = |word: &str| ["all", "none"].contains(&word) || numbers(word).is_ok();
        let next = self.attached.as_ref().or(self.words.front());
        if self.flag == "-s" && !next.and_then(|word| word.to_str()).is_some_and(names_ranks) {
            self.preload_binary();
            return Ok(());
        }
        self.options.readers = match self.text()?.as_str() {
            "none" => Readers::default(),
            "all" => Readers::All,
            ranks => Readers::Only(numbers(ranks)?.into_iter().collect()),
        };
        Ok(())
    }

    pub(super) fn output_directive(&mut self, directive: &str) -> Result<()> {
        let output = &mut self.options.output;
        let (mut bare, mut copies) = (directive, true);
        while let Some((rest, qualifier)) = bare.rsplit_once(':') {
            match qualifier.to_lowercase().as_str() {
                "nocopy" => copies = false,
                "copy" | "raw" | "" => {}
                _ => break,
            }
            bare = rest;
        }
        let (name, value) = bare.split_once('=').unwrap_or((bare, ""));
        let path = || value.replace('%', "%%");
        match complete(name, &OUTPUTS).as_str() {
            "tag" | "tag-detailed" | "tag-fullname" => output.label.push_str("[1,%r]<%s>: "),
            "rank" => output.label.push_str("[%r] "),
            "timestamp" => output.label.insert_str(0, "[%t]"),
            "merge-stderr-to-stdout" => output.merge = true,
            "directory" => output.files = [(); 2].map(|()| Some(format!("{}/1/rank.%r/%s", path()))),
            "filename" => output.files = ["out", "err"].map(|end| Some(format!("{}.%r.{end}", path()))),
            "raw" | "" => {}
            _ => bail!("cannot honour {directive}; expected tag, rank, timestamp, merge, dir= or file="),
        }
        output.copy |= !value.is_empty() && copies;
        Ok(())
    }

    pub(super) fn push_setting(&mut self, mca: bool, name: &str, value: &str) {
        let flag = self.flag.clone();
        self.options.settings.push(dunlin_params::Flag { flag, mca, name: name.into(), value: value.into() });
    }
}
