//! The names under which programs know the procedures that only Fortran has. Most are those of module
//! procedures in MPICH's and Open MPI's own modules, which programs compiled against them import.

use crate::constants::{CONSTANTS, handle_types};
use crate::{Abi, join};

/// Pairs each name with the symbol of the `dunlin-fortran` crate that does the work.
pub(super) fn aliases(abi: Abi) -> Vec<(String, String)> {
    let mut aliases = Vec::new();
    let mut add = |alias: String, target: &str| aliases.push((alias, format!("{target}_")));

    for name in ["mpi_f_sync_reg_f08_", "mpi_f_sync_reg_f08ts_", "pmpi_f_sync_reg_"] {
        add(name.into(), "mpi_f_sync_reg");
    }
    let callbacks = [
        ("dup", "mpi_comm_dup_fn"),
        ("null_copy", "mpi_null_copy_fn"),
        ("null_delete", "mpi_null_delete_fn"),
    ];
    for object in ["comm", "type", "win"] {
        for (action, target) in callbacks {
            add(format!("mpi_{object}_{action}_fn_"), target);
            add(format!("__mpi_f08_callbacks_MOD_mpi_{object}_{action}_fn"), target);
        }
    }
    add("mpi_conversion_fn_null_c_".into(), "mpi_conversion_fn_null");
    for form in ["", "_c"] {
        add(format!("__mpi_f08_callbacks_MOD_mpi_conversion_fn_null{form}"), "mpi_conversion_fn_null");
    }
    match abi {
        Abi::OpenMpi => openmpi(&mut add),
        _ => mpich(&mut add),
    }
    aliases.retain(|(alias, target)| alias != target);
    aliases
}

/// The source of the variables in which the `mpi_f08` of Open MPI 4.1 has the predefined handles.
pub(super) fn variables(abi: Abi) -> String {
    let handles = CONSTANTS.iter().filter(|constant| handle_types().any(|kind| kind == constant.set));
    join(handles.filter(|constant| abi == Abi::OpenMpi && constant.number(abi).is_some()), "", |constant| {
        let name = constant.name.to_lowercase();
        let short = name.strip_suffix("_t").or((name == "cxx_float_complex").then_some("cxx_complex"));
        let value = constant.number(abi).expect("a handle of Open MPI's");
        join([&*name].into_iter().chain(short), "", |name| {
            format!("#[unsafe(no_mangle)] static ompi_f08_mpi_{name}: i32 = {value};\n")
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
            add(format!("mpi_sizeof_{of}_{rank}_"), &format!("dunlin_sizeof_{size}"));
        }
    }
}
