//! Reading the flags that name hosts, and that map and number ranks.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use dunlin_sys::topology::Level;

use super::{Options, Parser};
use crate::binding::{Across, Ranking, complete, level};
use crate::hosts::{self, Dialect, Host, MOST, count, numbers};
use crate::placement::{self, Numbering, Order};

const MAPPINGS: [&str; 14] = [
    "slot",
    "node",
    "seq",
    "sequential",
    "ppr",
    "rankfile",
    "pe-list",
    "none",
    "numa",
    "package",
    "socket",
    "core",
    "hwthread",
    "board",
];
const MODIFIERS: [&str; 12] = [
    "pe",
    "span",
    "oversubscribe",
    "nooversubscribe",
    "nolocal",
    "hwtcpus",
    "corecpus",
    "inherit",
    "noinherit",
    "file",
    "ordered",
    "display",
];

/// The flags that name one program's hosts. They are read last, once it is known what counts as a core.
#[derive(Clone, Default)]
pub(super) struct HostFlags {
    pub file: Option<(PathBuf, Dialect)>,
    /// The file of `--map-by seq:file=`, which outranks the other.
    pub sequence: Option<(PathBuf, Dialect)>,
    /// Lists, joined by commas. They outrank a file, and may refer to its hosts.
    pub list: String,
    /// Whether a name alone in a list has a slot for each core.
    pub list_has_cores: bool,
    /// Hosts that come on top of the others.
    pub added: Vec<Host>,
}

impl HostFlags {
    /// `first` is the first program's flags, whose file the others may refer to.
    pub(super) fn read(
        &self,
        first: &Self,
        options: &Options,
        default_slots: Option<u32>,
    ) -> Result<Vec<Host>> {
        let cores =
            std::cell::LazyCell::new(|| default_slots.unwrap_or_else(|| options.binding.count_cores()));
        let file = self
            .sequence
            .as_ref()
            .or(self.file.as_ref())
            .or(first.file.as_ref().filter(|_| !self.list.is_empty()));
        let mut hosts = match file {
            Some((path, dialect)) => {
                hosts::read_file_with(path, || if *dialect == Dialect::OpenMpi { *cores } else { 1 })?
            }
            None if self.list.contains('+') || self.list.is_empty() && !self.added.is_empty() => {
                placement::unnamed_hosts(options)?
            }
            None => Vec::new(),
        };
        if !self.list.is_empty() {
            let bare_slots = if self.list_has_cores { *cores } else { 1 };
            hosts = hosts::select(&self.list, &hosts, bare_slots, || *cores).context("the list of hosts")?;
        }
        hosts.extend(self.added.iter().cloned());
        Ok(hosts)
    }
}

impl Parser {
    pub(super) fn host_list(&mut self) -> Result<()> {
        let list = self.text()?;
        self.section.hosts.list += &format!("{list},");
        Ok(())
    }

    /// To Intel MPI `-machine` names a file, and to Hydra hosts.
    pub(super) fn machine(&mut self) -> Result<()> {
        let word = self.value()?;
        if Path::new(&word).exists() || word.as_encoded_bytes().contains(&b'/') {
            self.section.hosts.file = Some((word.into(), Dialect::Hydra));
            return Ok(());
        }
        self.alias("-hosts", word)
    }

    /// A count, or Intel's `all` and `allcores`.
    pub(super) fn per_host(&mut self) -> Result<()> {
        self.options.mapping.per = Some(match self.text()?.trim().to_lowercase().as_str() {
            "all" => (1, Level::Thread),
            "allcores" => (1, Level::Core),
            each => (count(each)?, Level::Node),
        });
        Ok(())
    }

    pub(super) fn map_by(&mut self) -> Result<()> {
        let text = self.text()?;
        let mut words = split_policy(&text).into_iter();
        let first = words.next().unwrap_or_default();
        let (name, value) = first.split_once('=').unwrap_or((first, ""));
        let (mapping, policy) = (&mut self.options.mapping, &mut self.section.policy);
        match complete(name, &MAPPINGS).as_str() {
            "" => {}
            "slot" | "none" | "rankfile" | "board" | "machine" => mapping.order = Order::Slot,
            "node" => mapping.order = Order::Node,
            "seq" | "sequential" => mapping.order = Order::Listed,
            "pe-list" => policy.cores = numbers(value)?,
            "ppr" => {
                let hand = count(words.next().unwrap_or_default())?;
                let level = level(words.next().unwrap_or_default())?;
                mapping.per = Some((hand, level));
                policy.across = (level != Level::Node).then_some(Across { hand, ..level.into() });
            }
            object => policy.across = Some(level(object)?.into()),
        }
        words.try_for_each(|word| self.modify_mapping(word))
    }

    fn modify_mapping(&mut self, word: &str) -> Result<()> {
        let (name, value) = word.split_once('=').unwrap_or((word, ""));
        let (mapping, policy) = (&mut self.options.mapping, &mut self.section.policy);
        match (complete(name, &MODIFIERS).as_str(), &mut policy.across) {
            ("pe", _) => policy.width = Some(count(value)?),
            ("pe-list", _) => policy.cores = numbers(value)?,
            ("ordered", _) => policy.ordered = true,
            ("hwtcpus", _) => self.options.binding.threads = true,
            ("corecpus", _) => self.options.binding.threads = false,
            ("oversubscribe", _) => mapping.strict = false,
            ("nooversubscribe", _) => mapping.strict = true,
            ("nolocal", _) => mapping.avoid_local = true,
            ("span", _) => mapping.order = Order::Balanced,
            ("display", _) => self.options.binding.report = true,
            ("file", _) if mapping.order == Order::Listed => {
                self.section.hosts.sequence = Some((value.into(), Dialect::Hydra))
            }
            ("file", _) => self.rank_file(value.as_ref())?,
            ("" | "inherit" | "noinherit", _) => {}
            // Hydra's `core:2`.
            (_, Some(across)) if name.starts_with(|c: char| c.is_ascii_digit()) => {
                across.objects = count(name)?
            }
            _ => bail!("cannot honour the modifier {word}; expected one of {}", MODIFIERS.join(", ")),
        }
        Ok(())
    }

    pub(super) fn rank_by(&mut self) -> Result<()> {
        let text = self.text()?;
        let (order, modifier) = text.split_once(':').unwrap_or((&text, ""));
        let (spans, fills) = match complete(modifier, &["span", "fill"]).as_str() {
            "" => (false, false),
            "span" => (true, false),
            "fill" => (false, true),
            _ => bail!("expected span or fill after the object, not {modifier:?}"),
        };
        self.ranks_span_mapping = false;
        (self.options.mapping.numbering, self.section.policy.ranking) =
            match complete(order, &["slot", "span", "socket", "node", "numa", "fill"]).as_str() {
                "slot" | "board" => (Numbering::ByHost, None),
                "node" => (Numbering::Span(Level::Node), None),
                "fill" => (Numbering::ByHost, Some(Ranking::Fill)),
                "span" => {
                    self.ranks_span_mapping = true;
                    (Numbering::Dealt, None)
                }
                object => match level(object)? {
                    _ if fills => (Numbering::ByHost, Some(Ranking::Fill)),
                    level if spans => (Numbering::Span(level), Some(Ranking::Turns(level))),
                    level => (Numbering::ByHost, Some(Ranking::Turns(level))),
                },
            };
        Ok(())
    }

    /// `--rank-by span` goes round the objects that ranks are mapped by, which a later flag may name.
    pub(super) fn span_mapping(&mut self) {
        let level = self.sections[0].policy.across.map_or(Level::Core, |across| across.level);
        self.options.mapping.numbering = Numbering::Span(level);
        self.sections.iter_mut().for_each(|section| section.policy.ranking = Some(Ranking::Turns(level)));
    }

    pub(super) fn rank_file(&mut self, path: &Path) -> Result<()> {
        let ranks = hosts::parse_ranks(&hosts::read(path)?).with_context(|| path.display().to_string())?;
        (self.options.mapping.listed, self.options.binding.by_rank) =
            ranks.into_iter().map(|rank| (rank.host, rank.cpus)).unzip();
        self.options.mapping.listed_repeats = false;
        Ok(())
    }

    /// Hydra's list of each rank's host by number, in which `(FIRST,HOSTS,EACH)` stands for a block.
    pub(super) fn rank_map(&mut self) -> Result<()> {
        let text = self.text()?.replace(' ', "");
        let bare = text.strip_prefix("(vector,").and_then(|rest| rest.strip_suffix(')')).unwrap_or(&text);
        let mut listed = Vec::new();
        for (index, part) in bare.split(['(', ')']).enumerate() {
            let numbers = part.split(',').filter(|number| !number.is_empty()).map(str::parse::<usize>);
            let numbers = numbers
                .collect::<Result<Vec<_>, _>>()
                .ok()
                .filter(|all| all.iter().all(|n| *n <= MOST as usize));
            match (index % 2, numbers.as_deref()) {
                (0, Some(hosts)) => listed.extend(hosts),
                (_, Some(&[first, hosts, each])) => {
                    ensure!(listed.len() + hosts * each <= MOST as usize, "a job has at most {MOST} ranks");
                    listed.extend((first..first + hosts).flat_map(|host| std::iter::repeat_n(host, each)));
                }
                _ => bail!("expected numbers of hosts, or blocks such as (0,4,2), not {part:?}"),
            }
        }
        self.options.mapping.listed = listed.iter().map(|host| format!("+n{host}")).collect();
        (self.options.mapping.listed_repeats, self.options.binding.by_rank) = (true, Vec::new());
        Ok(())
    }

    pub(super) fn order_nodes(&mut self) -> Result<()> {
        self.options.mapping.most_slots_first = Some(match self.text()?.to_lowercase().as_str() {
            "ascending" => false,
            "descending" => true,
            other => bail!("expected ascending or descending, not {other:?}"),
        });
        Ok(())
    }
}

/// Splits at colons, and at the commas that are not inside a list of numbers.
fn split_policy(text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    let mut start = 0;
    for (at, mark) in text.match_indices([':', ',']) {
        if mark == ":" || !text[at + 1..].starts_with(|c: char| c.is_ascii_digit()) {
            words.push(&text[start..at]);
            start = at + 1;
        }
    }
    words.push(&text[start..]);
    words
}
