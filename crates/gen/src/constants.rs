//! The constants of each ABI: `api/constants.txt`.

use std::ops::Range;
use std::sync::LazyLock;

use crate::calls::c_name;
use crate::kinds::{KINDS, Rule};
use crate::{Abi, rows};

pub(crate) static CONSTANTS: LazyLock<Vec<Constant>> = LazyLock::new(|| {
    let (mut set, mut c_type) = ("", "");
    let mut constants = Vec::new();
    for row in rows(include_str!("../api/constants.txt")) {
        if let Some(heading) = row.strip_prefix('[') {
            (set, c_type) = heading.split_once(']').expect("a closed heading");
            continue;
        }
        let (name, values) = match row.split_whitespace().collect::<Vec<_>>()[..] {
            [name, "=", other] => (name, [Value::Same(other); 3]),
            [name, standard, mpich, openmpi] => (name, [standard, mpich, openmpi].map(Value::parse)),
            _ => panic!("bad constant: {row}"),
        };
        constants.push(Constant { name, set, c_type: c_type.trim(), values });
    }
    constants
});

pub(crate) struct Constant {
    /// Without `MPI_`.
    pub name: &'static str,
    pub set: &'static str,
    /// Empty for `int`.
    pub c_type: &'static str,
    values: [Value; 3],
}

#[derive(Clone, Copy)]
pub(crate) enum Value {
    Absent,
    Number(i64),
    /// The address of a symbol, and the value of that handle in Fortran.
    Symbol(&'static str, Option<i64>),
    /// An exported variable, and the value that it holds if that is a number.
    Variable(Option<i64>),
    /// Another name for this constant.
    Same(&'static str),
}

/// The position of a constant in [`CONSTANTS`].
pub(crate) fn row(name: &str) -> usize {
    CONSTANTS.iter().position(|constant| constant.name == name).unwrap_or_else(|| panic!("no MPI_{name}"))
}

/// The positions of a set's constants, but for second names, which come last.
pub(crate) fn rows_of(set: &str) -> Range<usize> {
    let belongs = |constant: &Constant| constant.set == set && !matches!(constant.values[0], Value::Same(_));
    let start = CONSTANTS.iter().position(belongs).unwrap_or(0);
    start..start + CONSTANTS.iter().filter(|constant| belongs(constant)).count()
}

/// The kinds of handles that have a type of their own.
pub(crate) fn handle_types() -> impl Iterator<Item = &'static str> {
    KINDS.iter().filter(|kind| kind.rule == Rule::Handle && kind.name != "Keyval").map(|kind| kind.name)
}

impl Constant {
    /// With its `MPI_` or `MPIX_`.
    pub fn full_name(&self) -> String {
        c_name(self.name, false)
    }

    pub fn value(&self, abi: Abi) -> Value {
        self.values[abi as usize]
    }

    /// The value as an integer; for a handle that is an address, its value in Fortran.
    pub fn number(&self, abi: Abi) -> Option<i64> {
        match self.value(abi) {
            Value::Absent => None,
            Value::Number(number) => Some(number),
            Value::Symbol(_, number) | Value::Variable(number) => number,
            Value::Same(other) => CONSTANTS[row(other)].number(abi),
        }
    }
}

impl Value {
    fn parse(text: &'static str) -> Self {
        let text = text.trim_start_matches('+');
        let (text, extra) = text.split_once(':').map_or((text, None), |(text, n)| (text, Some(number(n))));
        match text {
            "-" => Self::Absent,
            "var" => Self::Variable(extra),
            _ => {
                text.strip_prefix('&').map_or_else(|| Self::Number(number(text)), |s| Self::Symbol(s, extra))
            }
        }
    }
}

/// A hexadecimal number gives the bits of an `int`.
fn number(text: &str) -> i64 {
    let parsed = match text.strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16).map(|bits| bits.cast_signed().into()),
        None => text.parse(),
    };
    parsed.unwrap_or_else(|_| panic!("bad number: {text}"))
}
