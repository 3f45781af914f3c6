//! A topology in hwloc's synthetic form, such as `package:2 numa:2 l3:4 core:8 pu:2`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Level;
use crate::CpuSet;
use crate::cpu::MOST_CPUS;

/// A symmetric host whose CPUs are numbered in the order of the tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Synthetic {
    text: String,
    /// From the top, how many objects each one above has. Dies and groups are no [`Level`].
    levels: Vec<(Option<Level>, usize)>,
}

impl Synthetic {
    pub(super) fn sharing(&self, cpu: usize, level: Level) -> CpuSet {
        let span = self.span(level);
        (cpu / span * span..).take(span).collect()
    }

    pub(super) fn near_device(&self, name: &str) -> CpuSet {
        let number = name.rsplit(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok());
        let span = self.span(Level::Numa);
        self.sharing(number.unwrap_or(0usize) % (self.span(Level::Node) / span) * span, Level::Numa)
    }

    /// How many CPUs an object of `level` has.
    fn span(&self, level: Level) -> usize {
        let below = |depth: usize| self.levels[depth..].iter().map(|(_, count)| count).product();
        match (self.levels.iter().position(|(known, _)| *known == Some(level)), level) {
            (Some(depth), _) => below(depth + 1),
            (None, Level::Thread | Level::Core) => 1,
            (None, Level::Cache(..3)) => self.span(Level::Core),
            (None, Level::Cache(_)) => self.span(Level::Numa).min(self.span(Level::Package)),
            (None, _) => below(0),
        }
    }
}

/// Also takes what `lstopo --of synthetic` prints. Attributes, in parentheses, are ignored.
impl FromStr for Synthetic {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bare: Vec<&str> = text.split(['(', ')']).step_by(2).collect();
        let bare = bare.concat().replace('[', " [").to_lowercase();
        let (mut levels, mut cpus) = (Vec::new(), 1usize);
        for word in bare.split_whitespace() {
            // Memory in brackets is attached to each object of the level before it.
            let attached = word.strip_prefix('[').and_then(|word| word.strip_suffix(']'));
            let (name, count) = attached.map(|name| (name, "1")).or(word.split_once(':')).unwrap_or_default();
            let count = count.parse().ok().filter(|count| *count > 0).ok_or_else(|| {
                format!("expected objects and counts such as package:2 l3:4 core:8, not {word:?}")
            })?;
            let level = match name.trim_end_matches(|c: char| name.starts_with("group") && c.is_ascii_digit())
            {
                "die" | "group" | "machine" | "l1i" | "l1icache" | "l4" | "l4cache" => None,
                "node" => Some(Level::Numa),
                name => Some(name.parse().map_err(|_| {
                    format!("expected package, die, group, numa, l3, l2, l1, core or pu, not {name:?}")
                })?),
            };
            let above = |wanted| levels.iter().any(|(known, _)| *known == Some(wanted));
            if attached.is_none() && level.is_some_and(above) {
                return Err(format!("expected {name} only once"));
            }
            let outermost = [Level::Thread, Level::Core].into_iter().find(|inner| above(*inner));
            if count > 1
                && outermost.is_some_and(|inner| inner == Level::Thread || level != Some(Level::Thread))
            {
                return Err(format!("expected the widest object first, and {name} before core and pu"));
            }
            cpus = cpus.saturating_mul(count);
            if cpus > MOST_CPUS {
                return Err(format!("expected at most {MOST_CPUS} CPUs"));
            }
            levels.push((level, count));
        }
        Ok(Self { text: text.into(), levels })
    }
}

impl fmt::Display for Synthetic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
