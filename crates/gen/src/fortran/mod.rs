//! Fortran: `mpif.h`, the source of the modules `mpi` and `mpi_f08`, and the entry points of all three.

mod descriptors;
mod entries;
mod modules;
mod prebuilt;
mod spellings;

use std::io;
use std::process::Command;

pub(crate) use self::modules::synopsis;
pub use self::modules::{header, modules};
use crate::calls::{CALLS, Call, Param};
use crate::{Abi, library};

/// The calls that MPI 3.0 removed. They have default integers for addresses.
const REMOVED: [&str; 10] = [
    "Address",
    "Errhandler_create",
    "Errhandler_get",
    "Errhandler_set",
    "Type_extent",
    "Type_hindexed",
    "Type_hvector",
    "Type_lb",
    "Type_struct",
    "Type_ub",
];

/// An ABI's Fortran library.
pub struct Library {
    /// The Cargo package that builds it.
    pub package: &'static str,
    pub soname: &'static str,
    /// The other names under which programs ask for it.
    pub other_sonames: &'static [&'static str],
    /// The folder of `mpif.h` and the modules, below an installation's root.
    pub include: &'static str,
}

impl Library {
    /// The name after `-l`.
    pub fn link_name(&self) -> &'static str {
        self.soname["lib".len()..].split('.').next().unwrap_or_default()
    }

    /// The source of the modules, below an installation's root.
    pub fn source(&self) -> String {
        format!("share/dunlin/{}_modules.F90", self.link_name())
    }
}

impl Abi {
    pub fn fortran(self) -> Option<Library> {
        let (package, soname, other_sonames): (_, _, &[_]) = match self {
            Self::Standard => return None,
            Self::Mpich => ("dunlin-mpich-fortran", "libmpifort.so.12", &["libmpichfort.so.12"]),
            Self::OpenMpi => (
                "dunlin-openmpi-fortran",
                "libmpi_mpifh.so.40",
                &["libmpi_usempi_ignore_tkr.so.40", "libmpi_usempif08.so.40"],
            ),
        };
        let include = if self == Self::Mpich { "include" } else { "include/openmpi-abi" };
        Some(Library { package, soname, other_sonames, include })
    }
}

/// Writes `entries.rs` for the package that is being built, and tells Cargo how to link it.
pub fn build_library() -> io::Result<()> {
    let mut libraries = Abi::ALL.iter().filter_map(|abi| Some((*abi, abi.fortran()?)));
    let (abi, library) =
        libraries.find(|(_, library)| library.package == library::package()).expect("a package");

    let mut source = entries::handle_kinds(abi) + &prebuilt::variables(abi) + &prebuilt::types(abi);
    let mut aliases = prebuilt::aliases(abi);
    for procedure in procedures() {
        if !procedure.shares_body() {
            source += &entries::body(abi, procedure);
        }
        source += &match procedure.style {
            Style::Described => descriptors::symbols(abi, procedure),
            Style::Plain | Style::F08 => entries::symbols(procedure),
        };
        aliases.add_procedure(abi, procedure);
    }
    library::link(source, &aliases.into_vec(), library.soname)?;

    // Cargo cannot make one shared library need another, so an empty one with the same soname stands in.
    let stand_in = library::out_dir().join(abi.soname());
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-shared", "-x", "c", "/dev/null", &format!("-Wl,-soname,{}", abi.soname()), "-o"]);
    if !compiler.arg(&stand_in).status()?.success() {
        return Err(io::Error::other(format!("{compiler:?} failed")));
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,--no-as-needed,{},-rpath,$ORIGIN", stand_in.display());
    Ok(())
}

/// A call as one symbol of a Fortran library has it.
#[derive(Clone, Copy)]
struct Procedure {
    call: &'static Call,
    style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Style {
    /// A procedure of `mpif.h` and `use mpi`. `mpi_f08` calls it too where the arguments are the same.
    Plain,
    /// A procedure of `mpi_f08` alone: a large-count form, or a call that gives back a buffer's address.
    F08,
    /// A procedure of `mpi_f08` that takes descriptors for its buffers.
    Described,
}

fn procedures() -> impl Iterator<Item = Procedure> {
    let is_for_c = |call: &Call| match call.chapter {
        "convert" => !matches!(call.name, "Status_f082f" | "Status_f2f08"),
        chapter => matches!(chapter, "tool" | "extension") || call.name.ends_with("_c"),
    };
    CALLS.iter().filter(move |call| !is_for_c(call)).flat_map(|call| {
        let plain = (!call.large).then_some(Style::Plain);
        let f08 = f08_style(call).filter(|style| *style != Style::Plain);
        plain.into_iter().chain(f08).map(move |style| Procedure { call, style })
    })
}

/// How `mpi_f08` reaches a call, unless the call is too old for it.
fn f08_style(call: &Call) -> Option<Style> {
    if REMOVED.contains(&call.name) || call.name.starts_with("Attr_") || call.name.starts_with("Keyval_") {
        None
    } else if call.params.iter().any(Param::is_choice) {
        Some(Style::Described)
    } else if call.large || call.params.iter().any(|param| param.kind.name == "Attached") {
        Some(Style::F08)
    } else {
        Some(Style::Plain)
    }
}

impl Procedure {
    /// The name in the standard's scheme (section 19.1.5), without `MPI_`.
    fn name(self) -> String {
        match self.style {
            Style::Plain => self.call.name.into(),
            Style::F08 | Style::Described => self.f08_name(),
        }
    }

    fn f08_name(self) -> String {
        let large = if self.call.large { "_c" } else { "" };
        format!("{}{large}_f08{}", self.call.name, if self.style == Style::Described { "ts" } else { "" })
    }

    /// Whether it works through the body of the plain procedure, once it has read its descriptors.
    fn shares_body(self) -> bool {
        self.style == Style::Described && !self.call.large
    }

    /// The name of the Rust function that converts its arguments and calls C.
    fn body_name(self) -> String {
        format!("body_{}", if self.shares_body() { self.call.name.into() } else { self.name() })
            .to_lowercase()
    }

    /// The names of the parameters that are strings.
    fn texts(self) -> impl Iterator<Item = &'static str> {
        let is_text = |param: &&Param| param.kind.name.starts_with("Text") && !param.kind.is_scalar();
        self.params().filter(is_text).map(|param| param.name)
    }

    /// The parameters that Fortran has, but for the error code.
    fn params(self) -> impl Iterator<Item = &'static Param> {
        let has_none = matches!(self.call.name, "Init" | "Init_thread" | "Info_create_env");
        self.call.params.iter().filter(move |param| !(has_none && matches!(param.name, "argc" | "argv")))
    }

    fn has_ierror(self) -> bool {
        self.call.returns.is_none() && self.call.name != "Pcontrol"
    }

    /// Whether the parameter is an address that this call has as a default integer.
    fn is_narrowed(self, param: &Param) -> bool {
        param.kind.name == "OldValue" || (param.kind.name == "Aint" && REMOVED.contains(&self.call.name))
    }

    /// Whether it has a twin in `use mpi` that gives an address as a `C_PTR`.
    fn has_pointer_twin(self) -> bool {
        self.style == Style::Plain && self.params().any(|param| param.kind.name == "Base")
    }
}

impl Param {
    /// Whether Fortran passes a variable of any type.
    fn is_choice(&self) -> bool {
        match self.kind.name {
            "Pointer" => !self.name.starts_with("logical_"),
            "Attached" => !self.is_indirect(),
            kind => matches!(kind, "Buffer" | "ConstPointer"),
        }
    }
}
