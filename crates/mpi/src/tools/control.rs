//! Control variables (MPI 5.0, section 15.3.6): Dunlin's parameters. They can be written until MPI starts.

use std::sync::LazyLock;

use dunlin_params::settings::AREAS;
use dunlin_params::{Form, Param};
pub use dunlin_params::{Level, Scope};

use super::Listed;
use crate::Result;
use crate::datatype::Predefined;

/// The room for a variable that is text, unless its value needs more.
const TEXT_ROOM: usize = 1024;

pub struct Control {
    pub param: &'static Param,
    pub(super) area: &'static str,
}

/// A variable's value, by its [datatype](Control::datatype).
pub enum Value {
    /// An index into the variable's [items](Control::items).
    Item(i32),
    Number(u64),
    Text(String),
}

impl Listed for Control {
    fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Control>> = LazyLock::new(|| {
            AREAS
                .iter()
                .flat_map(|&(area, params)| params.iter().map(move |param| Control { param, area }))
                .collect()
        });
        &ALL
    }

    fn name(&self) -> &'static str {
        self.param.name
    }
}

impl Control {
    pub fn datatype(&self) -> Predefined {
        match self.param.form {
            Form::Flag | Form::Choice => Predefined::Int,
            Form::Count | Form::Bytes => Predefined::UnsignedLongLong,
            Form::Time | Form::Text | Form::List => Predefined::Char,
        }
    }

    /// The names of its values, if it is an enumeration.
    pub fn items(&self) -> Option<&'static [&'static str]> {
        match self.param.form {
            Form::Flag => Some(&["false", "true"]),
            Form::Choice => Some(self.param.choices),
            _ => None,
        }
    }

    /// The elements of its datatype that a value needs.
    pub fn room(&self) -> Result<usize> {
        Ok(if let Value::Text(text) = self.read()? { TEXT_ROOM.max(text.len() + 1) } else { 1 })
    }

    pub fn read(&self) -> Result<Value> {
        let settings =
            dunlin_params::snapshot().map_err(|cause| error!(ToolNotAccessible, "{cause}"))?.settings;
        let text = self.param.value(&settings);
        let item = self.items().and_then(|items| items.iter().position(|item| *item == text));
        Ok(match (item, self.param.number(&settings)) {
            (Some(index), _) => Value::Item(index as i32),
            (None, Some(number)) => Value::Number(number as u64),
            (None, None) => Value::Text(text),
        })
    }

    pub fn write(&self, value: Value) -> Result<()> {
        let text = match value {
            Value::Item(index) => {
                let item = self.items().and_then(|items| items.get(index as usize));
                item.ok_or_else(|| error!(ToolInvalid, "{} has no value {index}", self.name()))?.to_string()
            }
            Value::Number(number) => number.to_string(),
            Value::Text(text) => text,
        };
        // Tools that hold a handle have sized their buffers for this much.
        ensure!(text.len() < TEXT_ROOM, ToolInvalid, "a value may have at most {} bytes", TEXT_ROOM - 1);
        dunlin_params::set(self.name(), &text).map_err(|cause| match cause {
            dunlin_params::Error::TooLate(_) => error!(ToolCvarSetNever, "{cause}"),
            _ => error!(ToolInvalid, "{cause}"),
        })
    }
}
