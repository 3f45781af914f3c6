//! Reading the values of flags.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use dunlin_params::Kind;
use dunlin_sys::topology::Level;

use super::{Inherit, Parser, flags, split_at_equals};
use crate::binding::CpuList;
use crate::hosts::{self, count, numbers};
use crate::placement::Order;

/// Files of programs may name each other, but not for ever.
const MOST_PROGRAM_FILES: u32 = 100;

impl Parser {
    pub(super) fn map_by(&mut self) -> Result<()> {
        let policy = self.text()?;
        let mut words = policy.split([':', ',']);
        let (mapping, binding) = (&mut self.options.mapping, &mut self.options.binding);
        match words.next().unwrap_or_default().to_lowercase().as_str() {
            "" | "slot" | "none" | "rankfile" => mapping.order = Order::Slot,
            "node" => mapping.order = Order::Node,
            "seq" => mapping.order = Order::Listed,
            "ppr" => {
                let each = count(words.next().unwrap_or_default())?;
                let level = words.next().unwrap_or_default().parse()?;
                mapping.per = Some((each, level));
                binding.across = (level != Level::Node).then_some((level, each));
            }
            object => binding.across = Some((object.parse()?, 1)),
        }
        for word in words {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            match name.to_lowercase().as_str() {
                "pe" => self.options.binding.width = Some(count(value)?),
                "hwtcpus" => self.options.binding.threads = true,
                "nooversubscribe" => self.options.mapping.strict = true,
                "nolocal" => self.options.mapping.avoid_local = true,
                "file" => self.rank_file(value.as_ref())?,
                "oversubscribe" | "corecpus" | "inherit" | "noinherit" => {}
                "span" => self.options.mapping.order = Order::Balanced,
                _ => bail!("cannot honour the modifier {word}"),
            }
        }
        Ok(())
    }

    pub(super) fn rank_by(&mut self) -> Result<()> {
        let policy = self.text()?.to_lowercase();
        match policy.as_str() {
            "node" => self.options.mapping.order = Order::Node,
            "slot" | "core" | "hwthread" | "fill" => self.options.mapping.renumber = true,
            _ => bail!("cannot honour {policy}; expected slot, core, fill or node"),
        }
        Ok(())
    }

    pub(super) fn bind_to(&mut self) -> Result<()> {
        let policy = self.text()?.to_lowercase();
        let binding = &mut self.options.binding;
        let (object, detail) = policy.split_once(':').unwrap_or((&policy, ""));
        match object {
            "none" | "board" => binding.to = Some(Level::Node),
            "rr" => binding.to = Some(Level::Thread),
            "cpu-list" => binding.to = Some(Level::Core),
            "user" => {
                let list = |cpus: &str| Ok(CpuList::Cpus(numbers(&cpus.replace('+', ","))?));
                binding.by_local_index = detail.split(',').map(list).collect::<Result<_>>()?;
            }
            _ => {
                binding.to = Some(object.parse()?);
                // Hydra's `core:2`. Open MPI's words here only allow what we allow anyway.
                if detail.starts_with(|c: char| c.is_ascii_digit()) {
                    binding.width = Some(count(detail)?);
                }
            }
        }
        Ok(())
    }

    pub(super) fn cpu_list(&mut self) -> Result<()> {
        self.options.binding.cores = numbers(&self.text()?)?;
        Ok(())
    }

    pub(super) fn membind(&mut self) -> Result<()> {
        let policy = self.text()?;
        let usual = ["none", "firsttouch", "local"].contains(&policy.as_str());
        ensure!(usual, "cannot honour {policy}; run the program under numactl");
        Ok(())
    }

    pub(super) fn rank_file(&mut self, path: &Path) -> Result<()> {
        let ranks = hosts::parse_ranks(&hosts::read(path)?).with_context(|| path.display().to_string())?;
        (self.options.mapping.listed, self.options.binding.by_rank) =
            ranks.into_iter().map(|rank| (rank.host, rank.cpus)).unzip();
        Ok(())
    }

    /// `-x NAME` alone has nothing to do, unless the rest of the environment is withheld.
    pub(super) fn export(&mut self, word: &OsStr) {
        let given = split_at_equals(word).or_else(|| Some((word, self.options.variable(word)?)));
        if let Some((name, value)) = given.map(|(name, value)| (name.to_owned(), value.to_owned())) {
            self.nearest_surroundings().variables.push((name, value));
        }
    }

    /// `NAME VALUE`, or `NAME=VALUE`.
    pub(super) fn assignment(&mut self) -> Result<(OsString, OsString)> {
        let word = self.value()?;
        match split_at_equals(&word) {
            Some((name, value)) => Ok((name.into(), value.into())),
            None => Ok((word, self.value()?)),
        }
    }

    pub(super) fn names(&mut self) -> Result<Inherit> {
        Ok(Inherit::Only(self.text()?.split(',').map(|name| name.trim().into()).collect()))
    }

    pub(super) fn program_file(&mut self) -> Result<()> {
        self.files_read += 1;
        ensure!(
            self.files_read <= MOST_PROGRAM_FILES,
            "more than {MOST_PROGRAM_FILES} files: does one name itself?"
        );
        let path = self.value()?;
        let text = hosts::read(path.as_ref())?;
        let mut words: Vec<String> = Vec::new();
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let line =
                shlex::split(line).with_context(|| format!("line {number} of {path:?} has an open quote"))?;
            if !line.is_empty() {
                let ended = line.last().is_some_and(|word| word == ":");
                words.extend(line.into_iter().chain((!ended).then(|| ":".into())));
            }
        }
        words.into_iter().rev().for_each(|word| self.words.push_front(word.into()));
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
        if name == "mca_base_env_list" {
            return self.apply("--env-list", Some(value.into()));
        }
        self.push_setting(true, &name, &value);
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

    pub(super) fn timeout(&mut self) -> Result<()> {
        let any_time = dunlin_params::find("kill_grace").expect("it is declared");
        let limit = Duration::parse(self.text()?.trim(), any_time).map_err(anyhow::Error::msg)?;
        self.options.timeout = Some(limit).filter(|limit| !limit.is_zero());
        Ok(())
    }

    pub(super) fn stdin(&mut self) -> Result<()> {
        self.options.reader = match self.text()?.as_str() {
            "none" => None,
            rank => {
                Some(rank.parse().map_err(|_| anyhow!("cannot honour {rank}; expected one rank, or none"))?)
            }
        };
        Ok(())
    }

    pub(super) fn output_directive(&mut self, directive: &str) -> Result<()> {
        let output = &mut self.options.output;
        let bare = directive.strip_suffix(":nocopy");
        let (name, value) = directive.split_once('=').unwrap_or((directive, ""));
        let path = || value.trim_end_matches(":nocopy").trim_end_matches(":copy").replace('%', "%%");
        match name.to_lowercase().as_str() {
            "tag" | "tag-detailed" | "tag-fullname" => output.label.push_str("[1,%r]<%s>: "),
            "rank" => output.label.push_str("[%r] "),
            "timestamp" => output.label.insert_str(0, "[%t]"),
            "merge" | "merge-stderr-to-stdout" => output.merge = true,
            "dir" | "directory" => output.files = [(); 2].map(|()| Some(format!("{}/1/rank.%r/%s", path()))),
            "file" | "filename" => {
                output.files = ["out", "err"].map(|end| Some(format!("{}.%r.{end}", path())))
            }
            "raw" => {}
            _ => bail!("cannot honour {directive}"),
        }
        output.copy |= !value.is_empty() && bare.is_none();
        Ok(())
    }

    pub(super) fn push_setting(&mut self, mca: bool, name: &str, value: &str) {
        let flag = self.flag.clone();
        self.options.settings.push(dunlin_params::Flag { flag, mca, name: name.into(), value: value.into() });
    }
}
