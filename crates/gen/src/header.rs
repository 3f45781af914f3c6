//! `mpi.h` and `mpi-ext.h`.

use crate::calls::{self, CALLBACKS, Call, Direction, Param};
use crate::constants::{CONSTANTS, Constant, Value, handle_types};
use crate::kinds::Rule;
use crate::{Abi, join};

/// `mpi.h` is the header of MPICH's ABI, unless a macro asks for another.
const SWITCH: &str = "\
#if defined(MPI_ABI)
#include \"mpi_abi.h\"
#elif defined(DUNLIN_OPENMPI_ABI)
#include \"mpi_openmpi.h\"
#endif

";

/// The text of an ABI's header, which is installed as [`Abi::header`].
pub fn c_header(abi: Abi) -> String {
    let types = match abi {
        Abi::Standard => include_str!("../c/standard.h"),
        Abi::Mpich => include_str!("../c/mpich.h"),
        Abi::OpenMpi => include_str!("../c/openmpi.h"),
    };

    let handles = join(handle_types(), "\n", |kind| format!("typedef {}MPI_{kind};", handle_type(abi, kind)));
    let Declarations { callbacks, constants, calls } = Declarations::new(abi, |name| !is_extension(name));
    let extensions = if abi == Abi::Standard { "" } else { "\n#include \"mpi-ext.h\"\n" };
    include_str!("../c/mpi.h")
        .replace("@OTHERS@", if abi == Abi::Mpich { SWITCH } else { "" })
        .replace("@SONAME@", abi.soname())
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@TYPES@", &format!("{types}\n{handles}"))
        .replace("@CALLBACKS@", &callbacks)
        .replace("@CONSTANTS@", &constants)
        .replace("@CALLS@", &calls)
        .replace("@EXTENSIONS@", extensions)
}

/// The text of `mpi-ext.h`: everything that is called `MPIX_`. Open MPI's programs include it by name, and
/// MPICH's find the same in `mpi.h`, so each header includes the other.
pub fn extension_header() -> String {
    let [mpich, openmpi] = [Abi::Mpich, Abi::OpenMpi].map(|abi| Declarations::new(abi, is_extension));
    include_str!("../c/mpi-ext.h")
        .replace("@OPEN MPI CONSTANTS@", &openmpi.constants)
        .replace("@MPICH CONSTANTS@", &mpich.constants)
        .replace("@CALLBACKS@", &mpich.callbacks)
        .replace("@CALLS@", &mpich.calls)
}

fn is_extension(name: &str) -> bool {
    name.starts_with("X_")
}

struct Declarations {
    callbacks: String,
    constants: String,
    calls: String,
}

impl Declarations {
    /// Those whose names in the tables are `wanted`. The `MPII_` calls are private, and never declared.
    fn new(abi: Abi, wanted: fn(&str) -> bool) -> Self {
        let callbacks = CALLBACKS.iter().filter(|call| wanted(call.name));
        let constants = CONSTANTS.iter().filter(|constant| wanted(constant.name));
        let mut set = "";
        let constants =
            join(constants.filter_map(|constant| definition(abi, constant)), "\n", |(of, line)| {
                format!("{}{line}", if std::mem::replace(&mut set, of) == of { "" } else { "\n" })
            });
        let calls = join(["", "P"], "\n\n", |prefix| {
            let calls = calls::of(abi).filter(|call| wanted(call.name) && !call.name.starts_with("I_"));
            join(calls, "\n", |call| prototype(call, prefix) + ";")
        });
        Self {
            callbacks: join(callbacks, "\n", |call| format!("typedef {};", prototype(call, ""))),
            constants: constants.trim_start().into(),
            calls,
        }
    }
}

/// C++ mangles these names into its symbols, so they are part of an ABI.
fn handle_type(abi: Abi, kind: &str) -> String {
    match (abi, kind) {
        (Abi::Standard, _) => format!("struct MPI_ABI_{kind} *"),
        (Abi::Mpich, "File") => "struct ADIOI_FileD *".into(),
        (Abi::Mpich, _) => "int ".into(),
        (Abi::OpenMpi, "Comm") => "struct ompi_communicator_t *".into(),
        (Abi::OpenMpi, "Session") => "struct ompi_instance_t *".into(),
        (Abi::OpenMpi, _) => format!("struct ompi_{}_t *", kind.to_lowercase()),
    }
}

/// A constant's set, and the lines that define it.
fn definition(abi: Abi, constant: &Constant) -> Option<(&'static str, String)> {
    let (name, c_type) = (constant.full_name(), constant.c_type);
    let text = match constant.value(abi) {
        Value::Absent => return None,
        Value::Same(_) if constant.number(abi).is_none() => return None,
        Value::Same(other) => format!("#define {name} {}", calls::c_name(other, false)),
        Value::Number(number) if !c_type.is_empty() => format!("#define {name} (({c_type}){number})"),
        Value::Number(number @ 0..) => format!("#define {name} {number}"),
        Value::Number(number) => format!("#define {name} ({number})"),
        Value::Variable(Some(_)) => format!("extern {c_type} const {name};"),
        Value::Variable(None) => format!("extern {c_type}{name};"),
        Value::Symbol(symbol, Some(_)) => {
            format!("extern struct dunlin_predefined {symbol};\n#define {name} (({c_type})(void *)&{symbol})")
        }
        // MPICH has one function for every kind of object, as their handles are all of one type.
        Value::Symbol(symbol, None) => {
            format!("{} {symbol};\n#define {name} {symbol}", c_type.trim_end_matches(" *"))
        }
    };
    Some((constant.set, text))
}

pub(crate) fn prototype(call: &Call, prefix: &str) -> String {
    let mut params: Vec<_> = call.params.iter().map(|param| declaration(param, call.large)).collect();
    params.extend(call.variadic.then(|| "...".into()));
    let params = if params.is_empty() { "void".into() } else { params.join(", ") };
    let returns = call.returns.map_or("int", |kind| kind.c_type(call.large));
    format!("{returns} {prefix}{}({params})", call.c_name())
}

fn declaration(param: &Param, large: bool) -> String {
    let Param { name, kind, .. } = param;
    let c_type = kind.c_type(large);
    let is_memory =
        param.is_array() || kind.name == "Buffer" || matches!(kind.rule, Rule::Text | Rule::Status);
    let constant = if is_memory && param.direction == Direction::In { "const " } else { "" };
    match kind.name {
        "Range" => format!("int {name}[][3]"),
        // Compilers warn when a constant such as `MPI_STATUSES_IGNORE` is passed for an array.
        "Status" | "Weight" => format!("{constant}{c_type} *{name}"),
        _ if param.is_array() => format!("{constant}{c_type} {name}[]"),
        // The standard spells the address of a pointer `void *`, to spare its users a cast.
        _ if c_type.ends_with('*') => format!("{constant}{c_type}{name}"),
        _ if param.is_indirect() => format!("{constant}{c_type} *{name}"),
        _ => format!("{c_type} {name}"),
    }
}
