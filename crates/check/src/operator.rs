//! The predefined operators and the types that they are defined for (MPI 5.0, section 6.9.2).
//!
//! The library refuses an operator that has no meaning for the machine type. These are the rest of the standard's rules.

use dunlin_datatype::Operator::*;
use dunlin_mpi::datatype::Predefined::*;
use dunlin_mpi::datatype::{Datatype, Recipe};
use dunlin_mpi::op::Op;

/// Why `op` is undefined for `datatype`, if it is. Only a one-sided call may apply it to the elements of a derived type.
pub(crate) fn objection(op: &Op, datatype: &Datatype, is_one_sided: bool) -> Option<String> {
    let (Op::Predefined(operator), Some(base)) = (op, datatype.base()) else { return None };
    let is_logical = matches!(operator, LogicalAnd | LogicalOr | LogicalXor);
    let is_defined = match base {
        _ if matches!(operator, Replace | NoOp) => true,
        Char | Wchar | Character => false,
        Byte => matches!(operator, BitAnd | BitOr | BitXor),
        CBool | CxxBool | Logical | Logical1 | Logical2 | Logical4 | Logical8 | Logical16 => is_logical,
        Short | Int | Long | LongLong | SignedChar | Int8 | Int16 | Int32 | Int64 => true,
        UnsignedShort | Unsigned | UnsignedLong | UnsignedLongLong | UnsignedChar => true,
        Uint8 | Uint16 | Uint32 | Uint64 => true,
        _ => !is_logical,
    };
    if !is_defined {
        return Some(format!("the standard does not define {op} for {}", base.name()));
    }
    (!is_one_sided && is_derived(datatype))
        .then(|| format!("the standard defines {op} for a derived datatype only in one-sided calls"))
}

fn is_derived(datatype: &Datatype) -> bool {
    match datatype.recipe() {
        Recipe::Dup(old) => is_derived(old),
        _ => !datatype.is_predefined(),
    }
}
