//! Every Dunlin setting, declared once.
//!
//! Each area declares its parameters in a file under `settings/`. The declaration yields a plain
//! struct for the code that obeys them, and a [`Param`] for the code that lists or sets them by name.

mod declare;
mod error;
mod kind;
mod mca;
mod mca_file;
mod process;
mod resolve;
pub mod settings;
mod sources;

pub use declare::{Level, Param, Scope, find, params};
pub use error::{Error, Result, Warning, nearest};
pub use kind::{Bytes, Form, Kind, List};
pub use mca::switch;
pub use process::{get, load, set, snapshot, warnings};
pub use resolve::{Resolved, Source};
pub use settings::Settings;
pub use sources::{CHECKED, Flag, lines};
