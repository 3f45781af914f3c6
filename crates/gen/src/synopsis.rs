//! What the table has to say of each call, for its man page.

use crate::calls::{CALLS, Call, Direction};
use crate::{fortran, header, join};

pub struct Synopsis {
    /// The call's name in the table.
    pub key: &'static str,
    pub chapter: &'static str,
    /// In C: its own, and that of any large-count form.
    pub names: Vec<String>,
    /// The name of each interface that has the call, with the declarations there.
    pub declarations: Vec<(&'static str, String)>,
    /// The name and the direction of each argument.
    pub arguments: Vec<(&'static str, &'static str)>,
    /// Whether it returns an error code.
    pub can_fail: bool,
}

/// One for each public call.
pub fn synopses() -> Vec<Synopsis> {
    let key = |call: &Call| call.name.trim_end_matches("_c");
    let own =
        CALLS.iter().filter(|call| !call.large && key(call) == call.name && !call.name.starts_with("I_"));
    let synopsis = |call: &'static Call| {
        let forms: Vec<_> = CALLS.iter().filter(|form| key(form) == call.name).collect();
        let prototypes = join(&forms, "\n", |form| header::prototype(form, "") + ";");
        let mut declarations = vec![("C", format!("#include <mpi.h>\n\n{prototypes}"))];
        declarations.extend(fortran::synopsis(call.name));
        let params = &forms.last().expect("the call itself").params;
        let arguments = params.iter().map(|param| match param.direction {
            Direction::In | Direction::Ref => (param.name, "in"),
            // The table has these as outputs, since C may write them.
            Direction::Out if is_also_read(call, param.name) => (param.name, "in and out"),
            Direction::Out => (param.name, "out"),
            Direction::InOut | Direction::Free => (param.name, "in and out"),
        });
        let has_ierror = declarations.iter().any(|(_, text)| text.contains("ierror"));
        Synopsis {
            key: call.name,
            chapter: call.chapter,
            names: forms.iter().map(|form| form.c_name()).collect(),
            declarations,
            arguments: arguments.chain(has_ierror.then_some(("ierror", "out"))).collect(),
            can_fail: call.returns.is_none(),
        }
    };
    own.map(synopsis).collect()
}

fn is_also_read(call: &Call, param: &str) -> bool {
    param == "inoutbuf"
        || (call.chapter, param) == ("coll", "buffer")
        || (call.name.ends_with("_replace") && param == "buf")
}
