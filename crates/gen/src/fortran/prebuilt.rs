//! What programs import besides the calls: the procedures that only Fortran has, and the procedures, constants
//! and type descriptions of MPICH's and Open MPI's own modules.

use super::spellings::Aliases;
use crate::constants::{self, CONSTANTS, handle_types};
use crate::{Abi, join};

/// Pairs each name with the symbol of the `dunlin-fortran` crate that does the work.
pub(super) fn aliases(abi: Abi) -> Aliases {
    let mut aliases = Aliases::default();
    for prefix in ["", "P"] {
        for suffix in ["", "_f08", "_f08ts"] {
            aliases.add_external(&format!("{prefix}MPI_F_sync_reg{suffix}"), "mpi_f_sync_reg_");
        }
    }
    let bound =
        "MPI_F_sync_reg_f08ts MPI_F_sync_reg_f08 PMPI_F_sync_reg_f08 MPI_F_sync_reg_f PMPI_F_sync_reg_f";
    for name in bound.split(' ').chain(["ompi_f_sync_reg_f", "pmpir_f_sync_reg_f08ts_"]) {
        aliases.add(name.into(), "mpi_f_sync_reg_");
    }
    aliases.add_external("dunlin_sizeof", "dunlin_sizeof_");

    let actions = [
        ("dup", "mpi_comm_dup_fn_"),
        ("null_copy", "mpi_null_copy_fn_"),
        ("null_delete", "mpi_null_delete_fn_"),
    ];
    let typed = ["comm", "type", "win"]
        .map(|of| actions.map(|(action, target)| (format!("mpi_{of}_{action}_fn"), target)));
    let null = ["", "_c"].map(|form| (format!("mpi_conversion_fn_null{form}"), "mpi_conversion_fn_null_"));
    for (name, target) in typed.into_iter().flatten().chain(null) {
        aliases.add_external(&name, target);
        aliases.add_external(&format!("p{name}"), target);
        aliases.add(format!("__mpi_f08_callbacks_MOD_{name}"), target);
    }
    for (action, _) in actions {
        for prefix in ["mpi", "pmpi"] {
            aliases.add_external(&format!("{prefix}_{action}_fn"), &format!("mpi_{action}_fn_"));
        }
    }
    let mut add = |alias, target: &str| aliases.add(alias, &format!("{target}_"));
    match abi {
        Abi::OpenMpi => openmpi(&mut add),
        _ => mpich(&mut add),
    }
    aliases
}

/// The source of the variables in which other libraries' `mpi_f08` has the predefined handles.
pub(super) fn variables(abi: Abi) -> String {
    let prefixes: &[_] = match abi {
        Abi::OpenMpi => &["ompi_f08_", "__mpi_f08_types_MOD_"],
        _ => &["__mpi_f08_compile_constants_MOD_"],
    };
    let handles = CONSTANTS.iter().filter(|constant| handle_types().any(|kind| kind == constant.set));
    join(handles.filter_map(|constant| Some((constant, constant.number(abi)?))), "", |(constant, value)| {
        let name = constant.full_name().to_lowercase();
        let short =
            name.strip_suffix("_t").or((name == "mpi_cxx_float_complex").then_some("mpi_cxx_complex"));
        join([&*name].into_iter().chain(short), "", |name| {
            join(prefixes, "", |prefix| {
                format!("#[unsafe(no_mangle)] static {prefix}{name}: i32 = {value};\n")
            })
        })
    })
}

/// The source of the three symbols that gfortran makes for each derived type in other libraries' modules.
pub(super) fn types(abi: Abi) -> String {
    let status = CONSTANTS[constants::row("F_STATUS_SIZE")].number(abi).expect("the size of a status");
    let modules = ["mpi_f08_types", if abi == Abi::OpenMpi { "mpi_types" } else { "mpi_constants" }];
    join(modules, "", |module| {
        let kinds = handle_types().map(|kind| (kind, 1)).chain([("Status", status)]);
        let own = kinds.map(|(kind, ints)| (format!("{module}_Mpi_{}", kind.to_lowercase()), ints));
        let pointers = ["ptr", "funptr"].map(|name| (format!("__iso_c_binding_C_{name}"), 2));
        join(own.chain(pointers), "", |(name, ints)| {
            let [vtab, default, copy] =
                ["vtab", "def_init", "copy"].map(|of| format!("__{module}_MOD___{of}_{name}"));
            format!(
                "#[unsafe(no_mangle)] static {default}: [i32; {ints}] = [0; _];
                 #[unsafe(no_mangle)] extern \"C\" fn {copy}(from: &[i32; {ints}], to: &mut [i32; {ints}]) {{ *to = *from }}
                 #[unsafe(no_mangle)] static {vtab}: Vtable<{ints}> = Vtable::new({name:?}, &{default}, {copy});\n"
            )
        })
    })
}

fn mpich(add: &mut impl FnMut(String, &str)) {
    for kind in handle_types().map(str::to_lowercase) {
        for (operator, target) in [("eq", "dunlin_handles_equal"), ("neq", "dunlin_handles_differ")] {
            add(format!("__mpi_constants_MOD_{kind}{operator}"), target);
            for operands in [operator.into(), format!("f08_{operator}_f"), format!("f_{operator}_f08")] {
                add(format!("__mpi_f08_types_MOD_mpi_{kind}_{operands}"), target);
            }
        }
    }
    let described = "character logical xint8 xint16 xint32 xint64 xreal32 xreal64 xreal128 xcomplex32 xcomplex64 xcomplex128";
    for of in described.split(' ') {
        add(format!("__mpi_f08_types_MOD_mpi_sizeof_{of}"), "dunlin_sizeof");
    }
    // MPICH 4.0 names the default kinds without their sizes.
    let defaults = [("ch", "1"), ("l", "4"), ("i", "4"), ("r", "4"), ("d", "8"), ("cx", "8")];
    let sized = ["ch1", "l4", "i1", "i2", "i4", "i8", "r4", "r8", "cx8", "cx16"];
    for (of, size) in
        sized.map(|of| (of, of.trim_start_matches(char::is_alphabetic))).into_iter().chain(defaults)
    {
        let target = format!("dunlin_sizeof_{size}");
        add(format!("__mpi_sizeofs_MOD_mpi_sizeof_{of}"), &target);
        add(format!("__mpi_sizeofs_MOD_mpi_sizeof_{of}v"), &target);
    }
    for name in ["mpi_status_f082f", "mpi_status_f2f08", "pmpi_status_f082f", "pmpi_status_f2f08"] {
        add(format!("__mpi_f08_types_MOD_{name}"), name);
    }
}

fn openmpi(add: &mut impl FnMut(String, &str)) {
    // The operators moved to another module in Open MPI 5.0.
    for module in ["mpi_types", "mpi_f08_types"] {
        for kind in handle_types().map(str::to_lowercase) {
            add(format!("__{module}_MOD_ompi_{kind}_op_eq"), "dunlin_handles_equal");
            add(format!("__{module}_MOD_ompi_{kind}_op_ne"), "dunlin_handles_differ");
        }
    }
    let integers = [("character", 1), ("logical", 4), ("int8", 1), ("int16", 2), ("int32", 4), ("int64", 8)];
    let reals = [
        ("real32", 4),
        ("real64", 8),
        ("real128", 16),
        ("complex32", 8),
        ("complex64", 16),
        ("complex128", 32),
    ];
    for (of, size) in integers.into_iter().chain(reals) {
        for rank in (1..=15).map(|rank| format!("r{rank}")).chain(["scalar".into()]) {
            for prefix in ["mpi", "pmpi"] {
                add(format!("{prefix}_sizeof_{of}_{rank}_"), &format!("dunlin_sizeof_{size}"));
            }
        }
    }
}
