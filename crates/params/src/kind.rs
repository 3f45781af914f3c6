//! The kinds of value, and how each is read and written.

use std::time::Duration;

use dunlin_sys::topology::Synthetic;

use crate::declare::Param;

/// How the values of one kind are read and written.
pub trait Kind {
    /// The type of the field.
    type Value;
    /// What the values look like.
    const FORM: Form;
    /// The words allowed, if they are few.
    const CHOICES: &[&str] = &[];

    /// Reads `text`, which is trimmed, or says what `param` expects.
    fn parse(text: &str, param: &Param) -> Result<Self::Value, String>;

    /// Writes a value so that [`Kind::parse`] gives it back.
    fn show(value: &Self::Value) -> String;
}

/// What a parameter's values look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// `true` or `false`.
    Flag,
    /// A whole number.
    Count,
    /// A number of bytes, such as `64K`.
    Bytes,
    /// A span of time, such as `200us`.
    Time,
    /// Any text.
    Text,
    /// Words separated by commas.
    List,
    /// One of a few words.
    Choice,
}

/// The kind of a size: a `usize` written with K, M, G or T for powers of 1024.
pub struct Bytes;

/// The kind of a `Vec<String>` written with commas.
pub struct List;

const SIZE_UNITS: [(&str, u32); 5] = [("T", 40), ("G", 30), ("M", 20), ("K", 10), ("", 0)];
const TIME_UNITS: [(&str, u128); 6] = [
    ("h", 3_600_000_000_000),
    ("min", 60_000_000_000),
    ("s", 1_000_000_000),
    ("ms", 1_000_000),
    ("us", 1_000),
    ("ns", 1),
];

impl Kind for bool {
    type Value = bool;
    const FORM: Form = Form::Flag;

    fn parse(text: &str, _: &Param) -> Result<bool, String> {
        match text.to_ascii_lowercase().as_str() {
            "1" | "true" | "yes" | "on" => Ok(true),
            "0" | "false" | "no" | "off" => Ok(false),
            _ => Err("expected true or false (or 1, 0, yes, no, on, off)".into()),
        }
    }

    fn show(value: &bool) -> String {
        value.to_string()
    }
}

impl Kind for usize {
    type Value = usize;
    const FORM: Form = Form::Count;

    fn parse(text: &str, param: &Param) -> Result<usize, String> {
        within::<Self>(text.parse().map_err(|_| "expected a whole number")?, param)
    }

    fn show(value: &usize) -> String {
        value.to_string()
    }
}

impl Kind for Bytes {
    type Value = usize;
    const FORM: Form = Form::Bytes;

    fn parse(text: &str, param: &Param) -> Result<usize, String> {
        within::<Self>(parse_size(text).ok_or("expected a size such as 4096, 64K or 1.5G")?, param)
    }

    fn show(value: &usize) -> String {
        let exact = |(_, shift): &(&str, u32)| *value != 0 && value.trailing_zeros() >= *shift;
        let (unit, shift) = SIZE_UNITS.into_iter().find(exact).unwrap_or(("", 0));
        format!("{}{unit}", value >> shift)
    }
}

impl Kind for Duration {
    type Value = Duration;
    const FORM: Form = Form::Time;

    fn parse(text: &str, _: &Param) -> Result<Duration, String> {
        parse_time(text).ok_or_else(|| "expected a time such as 30s, 200us, 1.5ms or 2min".into())
    }

    fn show(value: &Duration) -> String {
        let nanos = value.as_nanos();
        let exact = |(_, scale): &(&str, u128)| nanos != 0 && nanos.is_multiple_of(*scale);
        let (unit, scale) = TIME_UNITS.into_iter().find(exact).unwrap_or(("s", 1));
        format!("{}{unit}", nanos / scale)
    }
}

impl Kind for String {
    type Value = String;
    const FORM: Form = Form::Text;

    fn parse(text: &str, _: &Param) -> Result<String, String> {
        Ok(text.to_owned())
    }

    fn show(value: &String) -> String {
        value.clone()
    }
}

impl Kind for Synthetic {
    type Value = Option<Synthetic>;
    const FORM: Form = Form::Text;

    fn parse(text: &str, _: &Param) -> Result<Option<Synthetic>, String> {
        (!text.is_empty()).then(|| text.parse()).transpose()
    }

    fn show(value: &Option<Synthetic>) -> String {
        value.as_ref().map(Synthetic::to_string).unwrap_or_default()
    }
}

impl Kind for List {
    type Value = Vec<String>;
    const FORM: Form = Form::List;

    fn parse(text: &str, param: &Param) -> Result<Vec<String>, String> {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        words
            .map(|word| match param.choices {
                [] => Ok(word.to_owned()),
                choices => choose(word, choices).map(|index| choices[index].to_owned()),
            })
            .collect()
    }

    fn show(value: &Vec<String>) -> String {
        value.join(",")
    }
}

pub(crate) fn choose(word: &str, choices: &[&str]) -> Result<usize, String> {
    let found = choices.iter().position(|choice| choice.eq_ignore_ascii_case(word));
    found.ok_or_else(|| format!("expected one of {}", choices.join(", ")))
}

pub(crate) fn parse_size(text: &str) -> Option<usize> {
    let (number, unit) = split_unit(text);
    let unit = unit.to_ascii_uppercase();
    let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(&unit);
    let (_, shift) = SIZE_UNITS.into_iter().find(|(name, _)| *name == unit)?;
    scaled(number, 1 << shift)?.try_into().ok()
}

fn parse_time(text: &str) -> Option<Duration> {
    let (number, unit) = split_unit(text);
    let unit = match unit.to_lowercase().as_str() {
        "" => "s".to_owned(),
        "m" => "min".to_owned(),
        other => other.replace('µ', "u"),
    };
    let (_, scale) = TIME_UNITS.into_iter().find(|(name, _)| *name == unit)?;
    Some(Duration::from_nanos(scaled(number, scale)?.try_into().ok()?))
}

fn split_unit(text: &str) -> (&str, &str) {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    (number, unit.trim_start())
}

/// A decimal number times `scale`, rounded up, with no floating point to lose digits in.
fn scaled(number: &str, scale: u128) -> Option<u128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(scale)?.div_ceil(10u128.checked_pow(fraction.len().try_into().ok()?)?))
}

fn within<K: Kind<Value = usize>>(value: usize, param: &Param) -> Result<usize, String> {
    match param.range {
        Some((least, _)) if value < least => Err(format!("expected at least {}", K::show(&least))),
        Some((_, greatest)) if value > greatest => Err(format!("expected at most {}", K::show(&greatest))),
        _ => Ok(value),
    }
}
