//! `mpif.h` and the source of the modules, over MPICH's ABI.

use super::{Procedure, Style, f08_style, procedures};
use crate::calls::{CALLBACKS, Call, Direction, Param};
use crate::constants::{CONSTANTS, Constant, handle_types};
use crate::kinds::Rule;
use crate::{Abi, join};

/// The text of `mpif.h`, which is valid in fixed and in free form.
pub fn header() -> String {
    let constants = join(constants(), "\n", |(constant, value)| {
        let of = if constant.c_type == "MPI_Offset" { "INTEGER(KIND=8)" } else { "INTEGER" };
        format!("      {of} {0}\n      PARAMETER ({0}={value})", constant.full_name())
    });
    include_str!("../../fortran/mpif.h")
        .replace("@SHARED@", &(constants + "\n" + include_str!("../../fortran/shared.h")))
}

/// The source of the modules `mpi` and `mpi_f08`.
pub fn modules() -> String {
    let constants = |is_f08: bool| {
        join(constants(), "\n", |(constant @ Constant { set, c_type, .. }, value)| {
            let name = constant.full_name();
            match *c_type {
                "MPI_Offset" => format!("  integer(8), parameter :: {name} = {value}"),
                _ if is_f08 && !c_type.is_empty() => {
                    format!("  type(MPI_{set}), parameter :: {name} = MPI_{set}({value})")
                }
                _ => format!("  integer, parameter :: {name} = {value}"),
            }
        })
    };
    let each_handle = |part: &str| join(handle_types(), "", |kind| part.replace("@KIND@", kind));
    let (types, operators) =
        include_str!("../../fortran/handle.f90").split_once("!contains\n").expect("two parts");
    let plain = procedures().filter(|procedure| procedure.style == Style::Plain);
    let callbacks =
        CALLBACKS.iter().filter(|call| !call.name.starts_with("T_") && !call.name.starts_with("X_"));
    include_str!("../../fortran/modules.f90")
        .replace("@TYPES@", &each_handle(types))
        .replace("@OPERATORS@", &each_handle(operators))
        .replace("@CONSTANTS@", &constants(false))
        .replace("@SHARED@", include_str!("../../fortran/shared.h"))
        .replace("@INTERFACES@", &join(plain, "", plain_interfaces))
        .replace("@F08 CONSTANTS@", &constants(true))
        .replace("@F08 CALLBACKS@", &join(callbacks, "", callback))
        .replace("@F08 INTERFACES@", &f08_interfaces())
}

/// The constants that are numbers or handles, with their values in Fortran.
fn constants() -> impl Iterator<Item = (&'static Constant, i64)> {
    let is_number = |constant: &&Constant| {
        let has_type =
            matches!(constant.c_type, "" | "MPI_Offset") || handle_types().any(|kind| kind == constant.set);
        has_type && !constant.name.starts_with("T_") && constant.set != "FortranStatus"
    };
    CONSTANTS.iter().filter(is_number).filter_map(|constant| {
        let value = constant.number(Abi::Mpich)?;
        // Strings have no terminator, and MPICH numbers the predefined keyvals one higher.
        let shift = i64::from(constant.set == "Keyval" && constant.name != "KEYVAL_INVALID")
            - i64::from(constant.name.starts_with("MAX_"));
        Some((constant, value + shift))
    })
}

/// Which module a declaration is for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Module {
    Mpi,
    /// `mpi`, for the twin that gives an address as a `C_PTR`.
    MpiWithPointer,
    F08,
}

fn plain_interfaces(procedure: Procedure) -> String {
    join(["MPI_", "PMPI_"], "", |prefix| {
        let name = format!("{prefix}{}", procedure.name());
        let own = interface(&name, procedure, Module::Mpi);
        if !procedure.has_pointer_twin() {
            return format!("  interface\n{own}  end interface\n");
        }
        let twin = interface(&format!("{name}_cptr"), procedure, Module::MpiWithPointer);
        format!("  interface {name}\n{own}{twin}  end interface\n")
    })
}

/// A generic name for each call, which covers its large-count form where arguments can tell the two apart.
fn f08_interfaces() -> String {
    let own = |procedure: &Procedure| f08_style(procedure.call) == Some(procedure.style);
    let same_as_small = |call: &Call| {
        call.large
            && call.params.iter().all(|param| !param.kind.grows() || param.kind.rust_type(false) == "i64")
    };
    let procedures = procedures().filter(own).filter(|procedure| !same_as_small(procedure.call));
    join(procedures, "", |procedure| {
        let Procedure { call, .. } = procedure;
        let has_own_name = call.large && call.params.iter().any(|param| param.kind.rule == Rule::Function);
        join(["MPI_", "PMPI_"], "", |prefix| {
            let specific = interface(&format!("{prefix}{}", procedure.f08_name()), procedure, Module::F08);
            format!(
                "  interface {prefix}{}{}\n{specific}  end interface\n",
                call.name,
                if has_own_name { "_c" } else { "" }
            )
        })
    })
}

fn interface(name: &str, procedure: Procedure, module: Module) -> String {
    let mut lines: Vec<_> =
        procedure.params().map(|param| (param.name, declaration(procedure, param, module))).collect();
    let optional = if module == Module::F08 { ", optional" } else { "" };
    lines.extend(
        procedure.has_ierror().then(|| ("ierror", format!("integer{optional}, intent(out) :: ierror"))),
    );
    let returns = procedure
        .call
        .returns
        .map(|kind| if kind.name == "Seconds" { "double precision" } else { "integer(8)" });
    body(name, returns, &lines)
}

/// The standard gives the arguments of callbacks no intent, and a program's must match.
fn callback(call: &'static Call) -> String {
    if call.params.iter().any(|param| param.kind.name == "OldValue") {
        return String::new();
    }
    let declare = |param: &Param| match param.kind.name {
        "Pointer" => format!("type(c_ptr), value :: {}", param.name),
        _ => format!(
            "{} :: {}",
            type_of(Procedure { call, style: Style::F08 }, param, Module::F08),
            param.name
        ),
    };
    let mut lines: Vec<_> = call.params.iter().map(|param| (param.name, declare(param))).collect();
    lines.extend(call.returns.is_none().then(|| ("ierror", "integer :: ierror".into())));
    body(&call.c_name(), None, &lines)
}

/// An interface body, from the name and the declaration of each argument.
fn body(name: &str, returns: Option<&str>, lines: &[(&str, String)]) -> String {
    let head = returns.map_or("subroutine".into(), |of| format!("{of} function"));
    let names = join(lines, ", ", |(name, _)| (*name).into());
    let declarations = join(lines, "", |(_, line)| format!("      {line}\n"));
    format!("    {head} {name}({names})\n      import\n{declarations}    end\n")
}

fn declaration(procedure: Procedure, param: &Param, module: Module) -> String {
    let Param { name, kind, .. } = param;
    if param.is_choice() || (kind.name == "Attached" && module != Module::F08) {
        let call = procedure.call;
        let outlives = call.chapter == "win" || call.name.ends_with("_begin") || call.name.ends_with("_end");
        let asynchronous = if outlives || call.param("request").is_some() { ", asynchronous" } else { "" };
        return match module {
            Module::F08 => format!("type(*), dimension(..){asynchronous} :: {name}"),
            _ => format!("!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      type(*), dimension(*) :: {name}"),
        };
    }
    let is_integers = kind.name == "FStatus" || (kind.name == "Status" && module != Module::F08);
    let shape = match kind.name {
        _ if is_integers && param.is_array() => "(MPI_STATUS_SIZE, *)",
        _ if is_integers => "(MPI_STATUS_SIZE)",
        "Range" => "(3, *)",
        "TextLists" => "(count, *)",
        _ if param.is_array() || kind.name == "TextList" => "(*)",
        _ => "",
    };
    let is_input = param.direction == Direction::In && !matches!(kind.rule, Rule::Function | Rule::Address);
    format!(
        "{}{} :: {name}{shape}",
        type_of(procedure, param, module),
        if is_input { ", intent(in)" } else { "" }
    )
}

fn type_of(procedure: Procedure, param: &Param, module: Module) -> String {
    let (kind, large, is_f08) = (param.kind, procedure.call.large, module == Module::F08);
    match (kind.name, kind.rule) {
        (_, Rule::Function) if is_f08 => format!("procedure({})", kind.c_type(large).trim_end_matches(" *")),
        (_, Rule::Function) => "external".into(),
        ("F08Status", _) => "type(MPI_Status)".into(),
        ("Keyval" | "FStatus", _) => "integer".into(),
        (name, Rule::Handle | Rule::Status) if is_f08 => format!("type(MPI_{name})"),
        (_, Rule::Handle | Rule::Status) => "integer".into(),
        ("Bool" | "Pointer", _) => "logical".into(),
        ("Text" | "TextList" | "TextLists", _) => "character(len=*)".into(),
        ("Base" | "Attached", _) if module != Module::Mpi => "type(c_ptr)".into(),
        _ if procedure.is_narrowed(param) || kind.rust_type(large) == "i32" => "integer".into(),
        _ => "integer(8)".into(),
    }
}
