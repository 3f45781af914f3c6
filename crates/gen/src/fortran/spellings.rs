//! The other names under which a Fortran library exports its procedures.

use std::collections::BTreeMap;

use super::{Procedure, Style, f08_style};
use crate::Abi;
use crate::calls::c_name;

/// Names to export, each with the symbol that it stands for.
#[derive(Default)]
pub(super) struct Aliases(BTreeMap<String, String>);

impl Aliases {
    pub fn add(&mut self, alias: String, target: &str) {
        if alias != target {
            self.0.insert(alias, target.into());
        }
    }

    /// Adds an external procedure as compilers spell it: in lower case with one underscore, none
    /// (`-fno-underscoring`) or two (`-fsecond-underscore`), and in upper case.
    pub fn add_external(&mut self, name: &str, target: &str) {
        for suffix in ["_", "", "__"] {
            self.add(name.to_lowercase() + suffix, target);
        }
        if !name.contains("_f08") || name.contains("_f082") {
            self.add(name.to_uppercase(), target);
        }
    }

    /// Adds the names of a procedure, and those of its profiling twin.
    pub fn add_procedure(&mut self, abi: Abi, procedure: Procedure) {
        let [own, f08] = [procedure.name(), procedure.f08_name()].map(|name| c_name(&name, false));
        // Open MPI's own `mpi_f08` passes buffers by address.
        let serves_f08 = match f08_style(procedure.call) {
            Some(Style::Described) if abi == Abi::OpenMpi => true,
            style => style == Some(procedure.style),
        };
        for prefix in ["", "P"] {
            let target = &format!("{prefix}{own}_").to_lowercase();
            let plain =
                [own.clone()].into_iter().chain(procedure.has_pointer_twin().then(|| format!("{own}_cptr")));
            for name in plain {
                self.add_external(&format!("{prefix}{name}"), target);
                if abi == Abi::OpenMpi && procedure.style == Style::Plain {
                    // Open MPI's names for the C functions behind its modules, which tools call.
                    self.add(format!("{prefix}{name}_f"), target);
                    self.add(format!("{prefix}{name}_f08"), target);
                    self.add(format!("{prefix}o{name}_f").to_lowercase(), target);
                }
            }
            if serves_f08 {
                self.add_external(&format!("{prefix}{f08}"), target);
            }
            if serves_f08 && abi == Abi::Mpich {
                // MPICH calls the profiling twins `PMPIR_`, and 4.0 called the large-count forms `_large`.
                let f08 = if prefix.is_empty() {
                    f08.clone()
                } else {
                    format!("P{}", f08.replace("MPI_", "MPIR_"))
                };
                self.add(format!("{f08}_").to_lowercase(), target);
                if procedure.call.large {
                    self.add(format!("{}_large_", f08.replace("_c_f08", "_f08")).to_lowercase(), target);
                }
            }
        }
    }

    pub fn into_vec(self) -> Vec<(String, String)> {
        self.0.into_iter().collect()
    }
}
