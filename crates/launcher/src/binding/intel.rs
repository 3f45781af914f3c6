//! Intel MPI's pinning: the `I_MPI_PIN` variables, `-binding` and `-cpu-bind`.

use anyhow::{Context, Result, bail, ensure};
use dunlin_sys::cpu::MOST_CPUS;
use dunlin_sys::topology::Level;

use super::{CpuList, Policy, Ranking};
use crate::hosts::{count, numbers};

/// Each variable, and the key of `-binding` that means the same. Later ones refine or replace earlier ones.
pub(crate) const VARIABLES: [(&str, &str); 7] = [
    ("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", "exclude"),
    ("I_MPI_PIN_PROCS", "map"),
    ("I_MPI_PIN_PROCESSOR_LIST", "map"),
    ("I_MPI_PIN_DOMAIN", "domain"),
    ("I_MPI_PIN_CELL", "cell"),
    ("I_MPI_PIN_ORDER", "order"),
    ("I_MPI_PIN", "pin"),
];

/// Reads `pin=1;domain=core;order=scatter`.
pub(super) fn binding(text: &str, policy: &mut Policy) -> Result<()> {
    let mut settings = Vec::new();
    for setting in text.split(';').filter(|setting| !setting.trim().is_empty()) {
        let (key, value) =
            setting.split_once('=').with_context(|| format!("expected KEY=VALUE, not {setting:?}"))?;
        let key = key.trim().to_lowercase();
        let place = VARIABLES.iter().position(|(_, known)| *known == key);
        let advice = || format!("cannot honour {setting}; expected pin, cell, map, domain or order");
        settings.push((place.with_context(advice)?, value));
    }
    settings.sort_by_key(|(place, _)| *place);
    settings.into_iter().try_for_each(|(place, value)| set(VARIABLES[place].1, value, None, policy))
}

/// Applies one of the keys in [`VARIABLES`]. `threads` is the value of `OMP_NUM_THREADS`.
pub(crate) fn set(key: &str, value: &str, threads: Option<u32>, policy: &mut Policy) -> Result<()> {
    let value = value.trim().to_lowercase();
    match (key, value.as_str()) {
        ("exclude", list) => policy.excluded = numbers(list)?,
        ("map", list) => map(list, policy)?,
        ("domain", shape) => domain(shape, threads, policy)?,
        ("cell", "unit" | "core") if policy.listed.is_empty() && policy.to.is_some() => {}
        ("cell", "unit") => policy.equal_shares |= policy.listed.is_empty(),
        ("cell", "core") if policy.listed.is_empty() => policy.equal_shares = true,
        ("cell", "core") => policy.to = Some(Level::Core),
        ("order", _) if policy.to.is_none() && policy.listed.is_empty() => {
            order(&value, &mut Policy::default())?;
            policy.equal_shares = true;
        }
        ("order", _) => order(&value, policy)?,
        ("pin", _) => match dunlin_params::switch(&value).context("expected on or off")? {
            true => policy.equal_shares |= policy.to.is_none() && policy.listed.is_empty(),
            false => *policy = Policy { to: Some(Level::Node), ..Policy::default() },
        },
        _ => bail!("expected unit or core, not {value:?}"),
    }
    Ok(())
}

/// Reads the value of `-cpu-bind`: each rank's CPUs, as in `list:0-3:4-7`, or how many each has.
pub(crate) fn cpu_bind(text: &str, policy: &mut Policy) -> Result<()> {
    let Some(lists) = text.strip_prefix("list:") else { return domain(text, None, policy) };
    policy.listed = lists.split(':').map(|list| numbers(list).map(CpuList::Cpus)).collect::<Result<_>>()?;
    Ok(())
}

/// One CPU for each rank: `3,0-1`, or a set and an order, as in `allcores:map=bunch`.
fn map(text: &str, policy: &mut Policy) -> Result<()> {
    if text.starts_with('[') {
        return masks(text, policy);
    }
    if text.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        for item in text.split(',') {
            match item.trim() {
                "-1" => policy.listed.push(CpuList::Cores(vec![(None, None)])),
                run => policy.listed.extend(numbers(run)?.into_iter().map(|cpu| CpuList::Cpus(vec![cpu]))),
            }
            ensure!(policy.listed.len() <= MOST_CPUS, "a list of more than {MOST_CPUS} CPUs");
        }
        return Ok(());
    }
    policy.to = Some(Level::Core);
    order("scatter", policy)?;
    for word in text.split([':', ',']).filter(|word| !word.is_empty()) {
        match word.strip_prefix("map=").unwrap_or(word) {
            "all" => policy.to = Some(Level::Thread),
            "allcores" => policy.to = Some(Level::Core),
            "allsocks" | "allsockets" => policy.to = Some(Level::Package),
            name @ ("bunch" | "scatter" | "spread") => order(name, policy)?,
            _ => bail!("cannot honour {word}; list the CPUs, or give map=bunch, scatter or spread"),
        }
    }
    Ok(())
}

/// A domain for each rank: an object, a number of CPUs and their layout, or masks.
fn domain(text: &str, threads: Option<u32>, policy: &mut Policy) -> Result<()> {
    *policy = Policy { excluded: std::mem::take(&mut policy.excluded), ..Policy::default() };
    if text.starts_with('[') {
        return masks(text, policy);
    }
    let (size, layout) = text.split_once(':').unwrap_or((text, "compact"));
    let (level, width) = match (size, threads) {
        ("auto", _) => {
            policy.equal_shares = true;
            return Ok(());
        }
        ("omp", None) | ("node", _) => (Level::Node, None),
        ("omp", Some(threads)) => (Level::Thread, Some(threads)),
        ("core" | "cell", _) => (Level::Core, None),
        ("socket" | "sock", _) => (Level::Package, None),
        ("numa", _) => (Level::Numa, None),
        ("cache1", _) => (Level::Cache(1), None),
        ("cache2", _) => (Level::Cache(2), None),
        ("cache3" | "cache", _) => (Level::Cache(3), None),
        _ => (
            Level::Thread,
            Some(count(size).context("expected core, socket, numa, cache, auto, omp or a size")?),
        ),
    };
    (policy.to, policy.width, policy.narrows) = (Some(level), width, true);
    match layout {
        "compact" => order("bunch", policy),
        "platform" => order("range", policy),
        _ => bail!("cannot honour the layout {layout}; give each rank's CPUs as masks, such as [55,aa]"),
    }
}

fn order(name: &str, policy: &mut Policy) -> Result<()> {
    let (across, ranking) = match name {
        "compact" | "range" => (None, None),
        "scatter" => (Some(Level::Package), None),
        "bunch" => (Some(Level::Package), Some(Ranking::Fill)),
        "spread" => (Some(Level::Cache(3)), Some(Ranking::Fill)),
        _ => bail!("expected compact, range, scatter, bunch or spread, not {name:?}"),
    };
    (policy.across, policy.ranking) = (across.map(Into::into), ranking);
    policy.by_number |= name == "range";
    Ok(())
}

/// Reads hexadecimal masks, as in `[0f,f0]`.
fn masks(text: &str, policy: &mut Policy) -> Result<()> {
    let mask = |text: &str| {
        let digits = text.trim().trim_start_matches("0x").chars().rev().map(|digit| digit.to_digit(16));
        let digits: Vec<u32> = digits.collect::<Option<_>>()?;
        let cpus = (0..4 * digits.len() as u32).filter(|cpu| digits[*cpu as usize / 4] >> (cpu % 4) & 1 != 0);
        Some(cpus.collect::<Vec<_>>()).filter(|cpus| !cpus.is_empty()).map(CpuList::Cpus)
    };
    let masks: Option<_> = text.trim_matches(['[', ']']).split(',').map(mask).collect();
    policy.listed =
        masks.with_context(|| format!("expected hexadecimal masks such as [0f,f0], not {text:?}"))?;
    Ok(())
}
