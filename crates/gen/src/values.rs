//! The constants and kinds as Rust, for capi.

use crate::constants::{self, CONSTANTS, Constant};
use crate::kinds::{KINDS, Kind, Rule};
use crate::{Abi, join};

/// The source of capi's modules `consts`, `row`, `values` and `kind`.
pub fn rust_values() -> String {
    // Datatypes are found by name, and some of their names are no identifiers.
    let named = || CONSTANTS.iter().enumerate().filter(|(_, constant)| constant.set != "Datatype");
    let standard = named().filter_map(|(_, constant)| Some((constant.name, constant.number(Abi::Standard)?)));
    let consts = join(standard, "\n", |(name, value)| format!("pub const {name}: i32 = {value};"));

    let rows =
        join(named(), "\n", |(row, Constant { name, .. })| format!("pub const {name}: usize = {row};"));
    let names = join(&*CONSTANTS, ", ", |constant| format!("{:?}", constant.full_name()));
    let columns = join(Abi::ALL, "\n", |abi| column(*abi));
    let sonames = Abi::ALL.iter().flat_map(|abi| {
        abi.other_sonames().iter().copied().chain([abi.soname()]).map(|soname| (abi.name(), soname))
    });
    let sonames: Vec<_> = sonames.collect();
    let mut handles = 0;
    let kinds = join(KINDS.iter().filter(|kind| kind.is_scalar()), "\n", |kind| {
        handles += u32::from(kind.rule == Rule::Handle);
        marker(kind, handles)
    });
    format!(
        "/// The constants, numbered as in the standard ABI. Chapters see only these numbers.
         pub mod consts {{ {consts} }}
         /// Where each constant is in the lists of [`values`].
         pub mod row {{ {rows} }}
         /// The name of each constant, and its value in each ABI.
         pub mod values {{
             pub const NAMES: &[&str] = &[{names}];
             /// The name of an ABI, and a file name of its library.
             pub const SONAMES: &[(&str, &str)] = &{sonames:?};
             {columns}
         }}
         /// The kinds of parameters.
         pub mod kind {{ use crate::arg::{{Integer, Kind, Rule}}; use dunlin_mpi::ErrorClass; {kinds} }}"
    )
}

fn column(abi: Abi) -> String {
    let values = join(&*CONSTANTS, ", ", |constant| {
        constant.number(abi).map_or("crate::abi::ABSENT".into(), |number| number.to_string())
    });
    format!("pub const {}: &[i64] = &[{values}];", abi.name().to_uppercase())
}

/// Kinds of handles are numbered from 1, in the order of their table.
fn marker(kind: &Kind, handles: u32) -> String {
    let Kind { name, class, rule, .. } = kind;
    let (rule, integer) = match rule {
        Rule::Handle => (format!("Handle({handles})"), String::new()),
        Rule::Address => ("Address".into(), String::new()),
        _ => (format!("{rule:?}"), format!("impl Integer for {name} {{}}")),
    };
    let set = constants::rows_of(kind.set);
    let none = kind.none.map(constants::row);
    format!(
        "pub enum {name} {{}}
         impl Kind for {name} {{
             const RULE: Rule = Rule::{rule};
             const CLASS: ErrorClass = ErrorClass::{class};
             const SET: std::ops::Range<usize> = {set:?};
             const NONE: Option<usize> = {none:?};
         }}
         {integer}"
    )
}
