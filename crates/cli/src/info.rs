//! `dunlin info`, and the reference of the parameters.

use anyhow::{Context, Result, bail};
use dunlin_gpu::{Gpu, Vendor};
use dunlin_params::settings::AREAS;
use dunlin_params::{Flag, Form, Level, Param, Resolved, Scope, Settings, Source, params};
use dunlin_transport::select::Selection;
use serde_json::json;

use crate::VERSION;
use crate::commands::Query;

/// The libraries that an installation may have, and the ABI of each.
const LIBRARIES: [(&str, &str); 3] =
    [("libmpi.so.12", "MPICH"), ("libmpi_abi.so.1", "MPI 5.0 standard"), ("libmpi.so.40", "Open MPI")];

pub fn report(query: &Query) -> Result<String> {
    let resolved = Resolved::gather(std::env::vars_os(), &flags(query)?)?;
    resolved.warnings.iter().for_each(|warning| eprintln!("dunlin: {warning}"));
    let chosen = choose(query, &resolved)?;
    let prefix = dunlin_launcher::prefix()?;
    let libraries = LIBRARIES.into_iter().filter(|(file, _)| prefix.join("lib").join(file).exists());
    if query.json {
        let entries: Vec<_> = chosen.iter().map(|param| entry(param, &resolved)).collect();
        let libraries: Vec<_> = libraries.map(|(file, abi)| json!({ "file": file, "abi": abi })).collect();
        let all = json!({ "version": VERSION, "prefix": prefix.to_string_lossy(), "libraries": libraries, "parameters": entries });
        return Ok(format!("{all:#}\n"));
    }
    if query.name.is_some() {
        return Ok(chosen.iter().map(|param| describe(param, &resolved)).collect::<Vec<_>>().join("\n"));
    }
    let mut text = format!("Dunlin {VERSION}: MPI 5.0 and OpenSHMEM 1.6, in {}\n", prefix.display());
    text.extend(libraries.map(|(file, abi)| format!("  lib/{file}: the {abi} ABI\n")));
    text += "\nTransports from this host, in a job on several (each supports threads and suspending):\n";
    text.extend(Selection::probe(&resolved.settings, true).components().map(|each| format!("  {each}\n")));
    text += "\nGPUs on this host, whose memory buffers may lie in:\n";
    text.extend(Vendor::ALL.map(|vendor| format!("  {vendor}: {}\n", gpus(vendor, &resolved.settings))));
    let row = |param: &&Param| {
        [param.name.into(), param.value(&resolved.settings), resolved.source(param).to_string()]
    };
    text += &format!("\n{}\n", table(["PARAMETER", "VALUE", "FROM"], chosen.iter().map(row)));
    Ok(text + "`dunlin info NAME` describes a parameter, and `dunlin info --all` lists every one.\n")
}

fn gpus(vendor: Vendor, settings: &Settings) -> String {
    match settings.gpu.support.then(|| Gpu::all(vendor)) {
        None => "turned off by gpu_support".into(),
        Some(None) => "no driver found".into(),
        Some(Some(Err(error))) => format!("none, since {error}"),
        Some(Some(Ok(gpus))) => format!("{} visible", gpus.len()),
    }
}

/// A table of each area's parameters.
pub fn markdown() -> String {
    let defaults = Settings::default();
    let code = |words: &[&str]| words.iter().map(|word| format!("`{word}`")).collect::<Vec<_>>().join(", ");
    let row = |param: &Param| {
        let default = Some(param.value(&defaults)).filter(|value| !value.is_empty());
        let scope = if param.scope == Scope::Job { " The same on all ranks." } else { "" };
        let default = default.map_or("empty".into(), |value| format!("`{value}`"));
        let cells = [code(&[param.name]), default, values(param), param.help() + scope, code(param.mca)];
        format!("| {} |\n", cells.map(|cell| cell.replace('|', "\\|")).join(" | "))
    };
    let area = |(name, params): &(&str, &[Param])| {
        let rows: String = params.iter().map(row).collect();
        format!(
            "\n### {name}\n\n| name | default | values | meaning | in Open MPI |\n|---|---|---|---|---|\n{rows}"
        )
    };
    AREAS.iter().filter(|(_, params)| !params.is_empty()).map(area).collect()
}

/// Columns as wide as their contents.
pub fn table<const N: usize>(head: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        format!("{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

fn flags(query: &Query) -> Result<Vec<Flag>> {
    let flag = |flag: &str, name: &str, value: &str| Flag {
        flag: flag.into(),
        mca: flag == "--mca",
        name: name.into(),
        value: value.into(),
    };
    let set = query.set.iter().map(|setting| {
        let (name, value) = setting
            .split_once('=')
            .with_context(|| format!("--set: expected NAME=VALUE, not {setting:?}"))?;
        Ok(flag("--set", name, value))
    });
    query.mca.chunks_exact(2).map(|pair| Ok(flag("--mca", &pair[0], &pair[1]))).chain(set).collect()
}

fn choose(query: &Query, resolved: &Resolved) -> Result<Vec<&'static Param>> {
    let Some(name) = &query.name else {
        let everything = query.all || query.json;
        return Ok(params()
            .filter(|param| {
                everything || param.level == Level::User || *resolved.source(param) != Source::Default
            })
            .collect());
    };
    let part = name.to_lowercase();
    let chosen: Vec<_> = match dunlin_params::find(name) {
        Some(param) => vec![param],
        None => params()
            .filter(|param| param.name.contains(&part) || param.mca.contains(&part.as_str()))
            .collect(),
    };
    if chosen.is_empty() {
        let nearest = dunlin_params::nearest(&part, params().map(|param| param.name)).unwrap_or_default();
        bail!("no parameter has {name:?} in its name; the nearest name is {nearest}");
    }
    Ok(chosen)
}

fn describe(param: &Param, resolved: &Resolved) -> String {
    let (value, source) = (param.value(&resolved.settings), resolved.source(param));
    let mut text = format!("{} = {value:?}, from {source}\n  {}\n", param.name, param.help());
    text += &format!("  Variable: {}\n  Values: {}\n", param.variable(), values(param));
    text += &format!("  Default: {:?}\n", param.value(&Settings::default()));
    text += &format!("  Level: {}; scope: {}\n", word(param.level), word(param.scope));
    if !param.mca.is_empty() {
        text += &format!("  In Open MPI: {}\n", param.mca.join(", "));
    }
    text
}

fn entry(param: &Param, resolved: &Resolved) -> serde_json::Value {
    json!({
        "name": param.name,
        "value": param.value(&resolved.settings),
        "source": resolved.source(param).to_string(),
        "default": param.value(&Settings::default()),
        "values": values(param),
        "help": param.help(),
        "level": word(param.level),
        "scope": word(param.scope),
        "mca": param.mca,
    })
}

fn word(variant: impl std::fmt::Debug) -> String {
    format!("{variant:?}").to_lowercase()
}

fn values(param: &Param) -> String {
    let kind = match param.form {
        Form::Flag => "true, false",
        Form::Count => "count",
        Form::Bytes => "size",
        Form::Time => "time",
        Form::Text => "text",
        Form::List if param.choices.is_empty() => "list",
        Form::List => &format!("list of {}", param.choices.join(", ")),
        Form::Choice => &param.choices.join(", "),
    };
    let show = |number| match param.form {
        Form::Bytes => <dunlin_params::Bytes as dunlin_params::Kind>::show(&number),
        _ => usize::to_string(&number),
    };
    match param.range {
        Some((least, usize::MAX)) => format!("{kind}, at least {}", show(least)),
        Some((least, greatest)) => format!("{kind}, {} to {}", show(least), show(greatest)),
        None => kind.into(),
    }
}
