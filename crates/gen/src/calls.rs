//! The calls: `api/*.api`, a file for each chapter. An entry goes on in lines that are indented.
//!
//! ```text
//! [fast] Name(parameter, ...) [-> Kind] [= function]
//! parameter:  [large] [out | inout | ref | free] name[: Kind][[length]][?]
//! ```
//!
//! | part | meaning |
//! |---|---|
//! | `fast` | the entry point has a copy for the commonest arguments, into which the whole fast path is inlined |
//! | `-> Kind` | the call returns this, not an error code |
//! | `= function` | the function in capi's module of the chapter, if not the call's name in lower case |
//! | `large` | only the large-count form has the parameter |
//! | `ref` | an input that C passes by address |
//! | `free` | a handle that the call takes away |
//! | `Kind` | see `api/kinds.txt`; left out if it is the parameter's name |
//! | `[length]` | an array, or a string to fill; its length is a parameter, a constant or not stated |
//! | `[1]` | a single output that the function stores itself, since it counts even if the call fails |
//! | `?` | not every process has to give a valid value |

use std::sync::LazyLock;

use crate::Abi;
use crate::kinds::{Kind, Rule};

macro_rules! chapters {
    ($($name:ident)+) => {
        [$((stringify!($name), include_str!(concat!("../api/", stringify!($name), ".api")))),+]
    };
}

const CALLBACK_TABLE: &str = include_str!("../api/callbacks.api");

/// Every call, in each of its forms.
pub(crate) static CALLS: LazyLock<Vec<Call>> = LazyLock::new(|| {
    let chapters = chapters!(
        p2p request partitioned datatype coll op group comm attr topo env errors info session dynamic win io
        tool convert fault extension
    );
    chapters.into_iter().flat_map(|(chapter, table)| Call::parse_table(chapter, table)).collect()
});

pub(crate) static CALLBACKS: LazyLock<Vec<Call>> = LazyLock::new(|| Call::parse_table("", CALLBACK_TABLE));

#[derive(Clone)]
pub(crate) struct Call {
    pub chapter: &'static str,
    /// Without `MPI_`, and without the `_c` of a large-count form.
    pub name: &'static str,
    pub large: bool,
    pub is_fast: bool,
    pub params: Vec<Param>,
    pub variadic: bool,
    pub returns: Option<&'static Kind>,
    pub function: Option<&'static str>,
}

#[derive(Clone)]
pub(crate) struct Param {
    pub name: &'static str,
    pub kind: &'static Kind,
    pub direction: Direction,
    /// Empty if it is not stated.
    pub length: Option<&'static str>,
    /// A single output that the function stores itself, as if into an array.
    pub is_stored: bool,
    pub lazy: bool,
    pub large_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    In,
    Out,
    InOut,
    Ref,
    Free,
}

/// The C name of a call, a callback type or a constant.
pub(crate) fn c_name(name: &str, large: bool) -> String {
    let prefix = if ["X_", "I_", "R_"].iter().any(|start| name.starts_with(start)) { "MPI" } else { "MPI_" };
    format!("{prefix}{name}{}", if large { "_c" } else { "" })
}

/// The name of each callback type, and whether it has a large-count form.
pub(crate) fn callback_names() -> impl Iterator<Item = (&'static str, bool)> {
    entries(CALLBACK_TABLE).into_iter().map(|entry| {
        let (name, params) = entry.split_once('(').expect("a parameter list");
        (name, params.contains(": Count") || params.contains(" count,"))
    })
}

/// The calls that an ABI has. The standard ABI has no extensions, and nothing that depends on a Fortran
/// compiler.
pub(crate) fn of(abi: Abi) -> impl Iterator<Item = &'static Call> {
    CALLS.iter().filter(move |call| {
        abi != Abi::Standard || !(call.has_fortran_types() || matches!(call.chapter, "fault" | "extension"))
    })
}

impl Call {
    pub fn c_name(&self) -> String {
        c_name(self.name, self.large)
    }

    pub fn param(&self, name: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.name == name)
    }

    pub fn has_fortran_types(&self) -> bool {
        let mut kinds = self.params.iter().map(|param| param.kind).chain(self.returns);
        kinds.any(|kind| matches!(kind.name, "Fint" | "FStatus" | "F08Status"))
    }

    fn parse_table(chapter: &'static str, table: &'static str) -> Vec<Self> {
        let mut calls = Vec::new();
        for entry in entries(table) {
            let mut call = Self::parse(chapter, entry).unwrap_or_else(|| panic!("bad entry: {entry}"));
            let large = call.params.iter().any(|param| param.kind.grows()).then(|| call.clone());
            call.params.retain(|param| !param.large_only);
            calls.push(call);
            calls.extend(large.map(|call| Self { large: true, ..call }));
        }
        calls
    }

    fn parse(chapter: &'static str, entry: &'static str) -> Option<Self> {
        let (entry, is_fast) = entry.strip_prefix("fast ").map_or((entry, false), |entry| (entry, true));
        let (name, rest) = entry.split_once('(')?;
        let (params, rest) = rest.split_once(')')?;
        let (rest, function) =
            rest.split_once('=').map_or((rest, None), |(rest, to)| (rest, Some(to.trim())));
        let returns = rest.trim().strip_prefix("->").map(|kind| Kind::named(kind.trim()));
        let variadic = params.ends_with("...");
        let params = params.split(',').map(str::trim).filter(|param| !matches!(*param, "" | "..."));
        let params = params.map(Param::parse).collect::<Option<_>>()?;
        Some(Self { chapter, name, large: false, is_fast, params, variadic, returns, function })
    }
}

impl Param {
    pub fn is_array(&self) -> bool {
        self.length.is_some() && self.kind.rule != Rule::Text
    }

    /// Whether C passes the address of the value.
    pub fn is_indirect(&self) -> bool {
        let is_memory = self.kind.name == "Buffer" || self.kind.rule == Rule::Text;
        self.is_array() || self.kind.rule == Rule::Status || (self.direction != Direction::In && !is_memory)
    }

    fn parse(text: &'static str) -> Option<Self> {
        let (text, lazy) = text.strip_suffix('?').map_or((text, false), |text| (text, true));
        let (text, large_only) = text.strip_prefix("large ").map_or((text, false), |text| (text, true));
        let (text, length) = match text.split_once('[') {
            Some((text, length)) => (text, Some(length.strip_suffix(']')?)),
            None => (text, None),
        };
        let (text, kind) =
            text.split_once(':').map_or((text, None), |(text, kind)| (text, Some(kind.trim())));
        let (direction, name) = match text.split_once(' ') {
            None => (Direction::In, text),
            Some(("out", name)) => (Direction::Out, name),
            Some(("inout", name)) => (Direction::InOut, name),
            Some(("ref", name)) => (Direction::Ref, name),
            Some(("free", name)) => (Direction::Free, name),
            Some(_) => return None,
        };
        let (kind, is_stored) = (Kind::named(kind.unwrap_or(name)), length == Some("1"));
        Some(Self {
            name,
            kind,
            direction,
            length: length.filter(|_| !is_stored),
            is_stored,
            lazy,
            large_only,
        })
    }
}

/// Splits a table where a line begins that is not indented.
fn entries(table: &'static str) -> Vec<&'static str> {
    let breaks = table.match_indices('\n').map(|(at, _)| at + 1).filter(|at| !table[*at..].starts_with(' '));
    let mut start = 0;
    let pieces = breaks.map(|end| table[std::mem::replace(&mut start, end)..end].trim());
    pieces.filter(|piece| !piece.is_empty() && !piece.starts_with('#')).collect()
}
