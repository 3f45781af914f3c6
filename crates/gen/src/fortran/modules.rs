//! `mpif.h` and the source of the modules.

use super::{Procedure, Style, f08_style, procedures};
use crate::calls::{CALLBACKS, Call, Direction, Param, c_name};
use crate::constants::{CONSTANTS, Constant, handle_types};
use crate::kinds::Rule;
use crate::{Abi, join};

/// The variables of `mpi_f08` that stand for constants: the type, the name and the shape of each.
const SENTINELS: [(&str, &str, &str); 10] = [
    ("integer(c_int)", "BOTTOM", ""),
    ("integer(c_int)", "IN_PLACE", ""),
    ("type(MPI_Status)", "STATUS_IGNORE", ""),
    ("type(MPI_Status)", "STATUSES_IGNORE", "(1)"),
    ("integer(c_int)", "BUFFER_AUTOMATIC", ""),
    ("integer(c_int)", "ERRCODES_IGNORE", "(1)"),
    ("integer(c_int)", "UNWEIGHTED", "(1)"),
    ("integer(c_int)", "WEIGHTS_EMPTY", "(1)"),
    ("character(kind=c_char)", "ARGV_NULL", "(1)"),
    ("character(kind=c_char)", "ARGVS_NULL", "(1, 1)"),
];

/// The text of `mpif.h`, which is valid in fixed and in free form.
pub fn header(abi: Abi) -> String {
    let constants = join(constants(abi), "\n", |(constant, name, value)| {
        let of = if constant.c_type == "MPI_Offset" { "INTEGER(KIND=8)" } else { "INTEGER" };
        format!("      {of} {name}\n      PARAMETER ({name}={value})")
    });
    include_str!("../../fortran/mpif.h").replace("@SHARED@", &(constants + "\n" + &shared(abi)))
}

/// The source of the modules `mpi` and `mpi_f08`, which needs the preprocessor.
pub fn modules(abi: Abi) -> String {
    let declare =
        |is_f08: bool, (Constant { set, c_type, .. }, name, value): (&Constant, String, i64)| match *c_type {
            "MPI_Offset" => format!("  integer(8), parameter :: {name} = {value}"),
            _ if is_f08 && !c_type.is_empty() => {
                format!("  type(MPI_{set}), parameter :: {name} = MPI_{set}({value})")
            }
            _ => format!("  integer, parameter :: {name} = {value}"),
        };
    // What is the same in both modules is declared once, so that a program may use both.
    let constants = |is_f08: bool, are_handles: bool| {
        let is_handle = |constant: &Constant| handle_types().any(|kind| kind == constant.set);
        let wanted = constants(abi).filter(|(constant, ..)| is_handle(constant) == are_handles);
        join(wanted, "\n", |constant| declare(is_f08, constant))
    };
    let status = match abi {
        Abi::OpenMpi => "MPI_SOURCE, MPI_TAG, MPI_ERROR, MPI_internal(3)",
        _ => "MPI_internal(2), MPI_SOURCE, MPI_TAG, MPI_ERROR",
    };
    let each_handle = |part: &str| join(handle_types(), "", |kind| part.replace("@KIND@", kind));
    let (types, operators) =
        include_str!("../../fortran/handle.f90").split_once("!contains\n").expect("two parts");
    let plain = procedures().filter(|procedure| procedure.style == Style::Plain);
    let callbacks =
        CALLBACKS.iter().filter(|call| !call.name.starts_with("T_") && !call.name.starts_with("X_"));
    include_str!("../../fortran/modules.f90")
        .replace("@NUMBERS@", &constants(false, false))
        .replace("@STATUS@", status)
        .replace("@TYPES@", &each_handle(types))
        .replace("@OPERATORS@", &each_handle(operators))
        .replace("@CONSTANTS@", &constants(false, true))
        .replace("@SHARED@", &shared(abi))
        .replace("@INTERFACES@", &join(plain, "", plain_interfaces))
        .replace("@F08 CONSTANTS@", &constants(true, true))
        .replace("@F08 SENTINELS@", &f08_sentinels(abi))
        .replace("@F08 CALLBACKS@", &join(callbacks, "", callback))
        .replace("@F08 INTERFACES@", &f08_interfaces())
}

/// The declarations that `mpif.h` and the module `mpi` have word for word.
fn shared(abi: Abi) -> String {
    let common_blocks = match abi {
        Abi::OpenMpi => include_str!("../../fortran/openmpi.h"),
        _ => include_str!("../../fortran/mpich.h"),
    };
    include_str!("../../fortran/shared.h").replace("@COMMON@", common_blocks)
}

fn f08_sentinels(abi: Abi) -> String {
    join(SENTINELS, "\n", |(of, name, shape)| {
        let symbol = match (abi, name) {
            (Abi::OpenMpi, _) => format!("mpi_fortran_{}_", name.to_lowercase()),
            (_, "BOTTOM" | "IN_PLACE") => format!("MPIR_F08_MPI_{name}"),
            (_, "STATUS_IGNORE" | "STATUSES_IGNORE") => format!("MPIR_F08_MPI_{name}_OBJ"),
            _ => format!("__mpi_f08_link_constants_MOD_mpi_{}", name.to_lowercase()),
        };
        format!("  {of}, bind(C, name=\"{symbol}\") :: MPI_{name}{shape}")
    })
}

/// The constants that are numbers or handles, with their names and values in Fortran.
fn constants(abi: Abi) -> impl Iterator<Item = (&'static Constant, String, i64)> {
    let is_number = |constant: &&Constant| {
        let has_type =
            matches!(constant.c_type, "" | "MPI_Offset") || handle_types().any(|kind| kind == constant.set);
        has_type && !constant.name.starts_with("T_") && !constant.name.starts_with("R_")
    };
    CONSTANTS.iter().filter(is_number).filter_map(move |constant| {
        let (name, value) = (constant.full_name(), constant.number(abi)?);
        let shift = match constant.set {
            // C's `MPI_F_SOURCE` is Fortran's `MPI_SOURCE`, whose indices count from 1.
            "FortranStatus" => i64::from(constant.name != "F_STATUS_SIZE"),
            // MPICH numbers the predefined keyvals one higher.
            "Keyval" => i64::from(abi == Abi::Mpich && constant.name != "KEYVAL_INVALID"),
            // Strings have no terminator.
            _ => -i64::from(constant.name.starts_with("MAX_")),
        };
        Some((constant, name.replace("MPI_F_", "MPI_"), value + shift))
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
    join(["", "P"], "", |prefix| {
        let name = format!("{prefix}{}", c_name(&procedure.name(), false));
        let own = interface(&name, procedure, Module::Mpi);
        if !procedure.has_pointer_twin() {
            return format!("  interface\n{own}  end interface\n");
        }
        let twin = interface(&format!("{name}_cptr"), procedure, Module::MpiWithPointer);
        format!("  interface {name}\n{own}{twin}  end interface\n")
    })
}

/// Whether `mpi_f08` declares the procedure. A large-count form whose arguments have the types of the ordinary
/// form's cannot join it in a generic interface, and is not needed there.
fn is_in_f08(&Procedure { call, style }: &Procedure) -> bool {
    let differs = call.params.iter().any(|param| param.kind.grows() && param.kind.rust_type(false) != "i64");
    f08_style(call) == Some(style) && (!call.large || differs)
}

/// Whether this is a large-count form that programs call by its `_c` name, as only its callbacks differ.
fn has_own_name(call: &Call) -> bool {
    call.large && call.params.iter().any(|param| param.kind.rule == Rule::Function)
}

/// A generic interface for each call.
fn f08_interfaces() -> String {
    join(procedures().filter(is_in_f08), "", |procedure| {
        let Procedure { call, .. } = procedure;
        join(["", "P"], "", |prefix| {
            let specific = interface(
                &format!("{prefix}{}", c_name(&procedure.f08_name(), false)),
                procedure,
                Module::F08,
            );
            format!(
                "  interface {prefix}{}\n{specific}  end interface\n",
                c_name(call.name, has_own_name(call))
            )
        })
    })
}

/// The interfaces that have the call named `name` in the table, each with its declarations as a reader wants them.
pub(crate) fn synopsis(name: &str) -> Vec<(&'static str, String)> {
    let forms: Vec<_> = procedures().filter(|procedure| procedure.call.name == name).collect();
    let show = |procedure: &Procedure, module| {
        let lines = arguments(*procedure, module);
        let declarations =
            join(&lines, "", |(_, text)| format!("\n    {}", text.lines().last().unwrap_or_default().trim()));
        let result = result(procedure.call).map_or(String::new(), |of| format!("{of} function "));
        let name = c_name(name, has_own_name(procedure.call));
        format!("{result}{name}({}){declarations}", join(&lines, ", ", |(name, _)| (*name).into()))
    };
    let f08 =
        join(forms.iter().filter(|procedure| is_in_f08(procedure)), "\n\n", |form| show(form, Module::F08));
    let plain =
        join(forms.iter().filter(|form| form.style == Style::Plain), "", |form| show(form, Module::Mpi));
    let both = [("Fortran: use mpi_f08", f08), ("Fortran: use mpi, or include 'mpif.h'", plain)];
    both.into_iter().filter(|(_, text)| !text.is_empty()).collect()
}

/// The name and the declaration of each argument.
fn arguments(procedure: Procedure, module: Module) -> Vec<(&'static str, String)> {
    let mut lines: Vec<_> =
        procedure.params().map(|param| (param.name, declaration(procedure, param, module))).collect();
    let optional = if module == Module::F08 { ", optional" } else { "" };
    lines.extend(
        procedure.has_ierror().then(|| ("ierror", format!("integer{optional}, intent(out) :: ierror"))),
    );
    lines
}

/// The type of a function's result.
fn result(call: &Call) -> Option<&'static str> {
    call.returns.map(|kind| if kind.name == "Seconds" { "real(8)" } else { "integer(8)" })
}

fn interface(name: &str, procedure: Procedure, module: Module) -> String {
    let is_described = module == Module::F08 && procedure.style == Style::Described;
    let binding = if is_described { format!(" WITH_C_DESCRIPTORS(\"{name}\")") } else { String::new() };
    body(name, result(procedure.call), &binding, &arguments(procedure, module))
}

/// The abstract interface of a callback. Its arguments have no intent, as in the standard, or a program's
/// subroutines would not match it.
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
    body(&call.c_name(), None, "", &lines)
}

/// An interface body, from the name and the declaration of each argument.
fn body(name: &str, returns: Option<&str>, binding: &str, lines: &[(&str, String)]) -> String {
    let head = returns.map_or("subroutine".into(), |of| format!("{of} function"));
    let names = join(lines, ", ", |(name, _)| (*name).into());
    let declarations = join(lines, "", |(_, line)| format!("      {line}\n"));
    format!("    {head} {name}({names}){binding}\n      import\n{declarations}    end\n")
}

fn declaration(procedure: Procedure, param: &Param, module: Module) -> String {
    let Param { name, kind, .. } = param;
    if param.is_choice() || (kind.name == "Attached" && module != Module::F08) {
        let call = procedure.call;
        let outlives = call.chapter == "win" || call.name.ends_with("_begin") || call.name.ends_with("_end");
        let asynchronous = if outlives || call.param("request").is_some() { ", asynchronous" } else { "" };
        // Without `target`, gfortran assumes that the library forgets the address when the call returns, and
        // moves or drops the program's loads and stores around later calls.
        return match module {
            Module::F08 => format!("type(*), dimension(..), target{asynchronous} :: {name}"),
            _ => format!(
                "!GCC$ ATTRIBUTES NO_ARG_CHECK :: {name}\n      !DIR$ IGNORE_TKR {name}\n      \
                 type(*), dimension(*), target :: {name}"
            ),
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
        _ => match kind.c_type(large) {
            "MPI_Count" => "integer(MPI_COUNT_KIND)".into(),
            "MPI_Offset" => "integer(MPI_OFFSET_KIND)".into(),
            _ => "integer(MPI_ADDRESS_KIND)".into(),
        },
    }
}
