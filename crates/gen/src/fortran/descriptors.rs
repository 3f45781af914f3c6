//! The entry points of `mpi_f08` whose buffers come as descriptors. If every buffer is contiguous, they pass the
//! addresses on to the procedure's body. Otherwise they first replace the datatypes with ones that know the gaps.

use super::Procedure;
use super::entries::{Signature, handle_count};
use crate::calls::{Direction, Param};
use crate::{Abi, join};

/// The source of four symbols: with gfortran's descriptors and with `bind(C)`, each with its profiling twin.
pub(super) fn symbols(abi: Abi, procedure: Procedure) -> String {
    let (name, body, generic) = (procedure.name(), procedure.body_name(), Signature::new(procedure, "D"));
    let (lower, declared, passed) = (name.to_lowercase(), generic.declared(), generic.passed());
    let contiguous = join(buffers(procedure), " && ", |buffer| format!("D::is_contiguous({})", buffer.name));
    let addresses =
        join(buffers(procedure), "", |Param { name, .. }| format!("let {name} = (*{name}).base();"));
    let mut source = format!(
        "#[inline] unsafe fn described_{lower}<D: Descriptor, const P: bool>({declared}) {{ unsafe {{
             if !({contiguous}) {{ return with_gaps_{lower}::<D, P>({passed}); }}
             {addresses} {body}::<P>({passed})
         }} }}
         #[cold] #[inline(never)] unsafe extern \"C\" fn with_gaps_{lower}<D: Descriptor, const P: bool>({declared}) {{
             unsafe {{ {} }}
         }}\n",
        with_gaps(abi, procedure, &format!("{body}::<P>({passed});"))
    );

    // With `bind(C)`, a string comes as a descriptor too, and has no hidden length.
    let mut bound = Signature::new(procedure, "Cfi");
    bound.0.retain(|(name, _)| !name.ends_with("_chars"));
    let texts = join(procedure.texts(), "", |name| {
        format!(
            "let text = &*{name}.cast::<Cfi>(); let ({name}, {name}_chars) = (text.base(), text.element_len());"
        )
    });
    for (prefix, is_profiling) in [("MPI", false), ("PMPI", true)] {
        let call = format!("described_{lower}::<_, {is_profiling}>({passed})");
        source += &format!(
            "#[unsafe(no_mangle)] unsafe extern \"C\" fn {}_{lower}_({}) {{ unsafe {{ {call} }} }}
             #[unsafe(no_mangle)] unsafe extern \"C\" fn {prefix}_{name}({}) {{ unsafe {{ {texts} {call} }} }}\n",
            prefix.to_lowercase(),
            Signature::new(procedure, "Gfortran").declared(),
            bound.declared()
        );
    }
    source
}

fn buffers(procedure: Procedure) -> impl Iterator<Item = &'static Param> {
    procedure.params().filter(|param| param.is_choice())
}

/// Statements that shadow the parameters with what C is to get, around `invoke`.
fn with_gaps(abi: Abi, procedure: Procedure, invoke: &str) -> String {
    let Procedure { call, .. } = procedure;
    let (mut before, mut after) = (String::new(), String::new());
    for buffer @ Param { name, direction, .. } in buffers(procedure) {
        before += &format!("let {name}_section = Section::new({name}); let {name} = {name}_section.base;\n");
        if let Some(size) = packed_size(procedure, buffer) {
            let is_output = *direction == Direction::Out;
            before += &format!(
                "let mut packed = Packed::new(&{name}_section, (*{size}).into(), (*position).into());
                 {} let ({name}, {size}) = (packed.address(), &mut (packed.size as _));\n",
                if is_output { "" } else { "packed.load();" }
            );
            after += if is_output { "packed.store((*position).into());" } else { "" };
        }
    }
    if matches!(call.name, "Win_create" | "Win_attach") {
        let (kind, object) = if call.param("comm").is_some() { ("Comm", "comm") } else { ("Win", "win") };
        before += &format!(
            "unsafe extern \"C\" {{ fn PMPI_{kind}_call_errhandler(); }}
             let refused = base_section.refuse_window({:?}, *size, PMPI_{kind}_call_errhandler, {kind}::to_c(*{object}));
             if let Some(code) = refused {{ return finish(ierror, code); }}\n",
            call.c_name()
        );
    }
    for datatype @ Param { name, .. } in procedure.params().filter(|param| param.kind.name == "Datatype") {
        let described = buffers(procedure).filter(|buffer| datatype_of(procedure, buffer) == Some(name));
        let sections = join(described, ", ", |buffer| format!("&{}_section", buffer.name));
        let len = if datatype.is_array() { handle_count(abi, call, datatype) } else { "1".into() };
        if !sections.is_empty() {
            before += &format!(
                "let mut types = SectionTypes::<Datatype>::new({name}, || {len}, &[{sections}]);
                 let {name} = types.as_fortran();\n"
            );
        }
    }
    before + invoke + &after
}

/// The parameter that gives the size in bytes of `buffer`, if that is the packed buffer of a call that packs.
fn packed_size(procedure: Procedure, buffer: &Param) -> Option<&'static str> {
    Some(procedure.call.param(&format!("{}size", buffer.name.strip_suffix("buf")?))?.name)
}

/// The parameter that gives the datatype or datatypes of `buffer`. Of a buffer with none, only the address counts.
fn datatype_of(procedure: Procedure, buffer: &Param) -> Option<&'static str> {
    let side = buffer.name.trim_end_matches("buf").trim_end_matches("addr");
    let names = [format!("{side}type"), format!("{side}types"), format!("{side}datatype"), "datatype".into()];
    let datatype = names.iter().find_map(|name| procedure.call.param(name))?;
    packed_size(procedure, buffer).is_none().then_some(datatype.name)
}
