//! Open MPI's parameter names.
//!
//! A name with a counterpart sets it. One that would change what the job does, and that we cannot
//! honour, is refused. Any other tunes a component that Dunlin does not have, and is passed over.

use crate::declare::{Param, params};
use crate::error::{Error, Result};
use crate::kind::parse_size;
use crate::resolve::{Resolved, Source};

/// Open MPI's byte transports, by the transport that does their work here.
const BTLS: [(&str, &[&str]); 3] = [
    ("shm", &["sm", "vader", "smcuda"]),
    ("tcp", &["tcp"]),
    ("ofi", &["ofi", "openib", "uct", "ugni", "usnic", "portals4"]),
];

/// Switches, the position in which each cannot be honoured, and why.
const REFUSED: [(&str, bool, &str); 7] = [
    ("mpi_ft_enable", true, "a failed rank always ends the job"),
    ("orte_enable_recovery", true, "a failed rank always ends the job"),
    ("orte_abort_on_non_zero_status", false, "a failed rank always ends the job"),
    ("orte_allowed_exit_without_sync", true, "a rank that exits without MPI_Finalize has failed"),
    ("opal_cuda_support", true, "buffers in GPU memory are not supported"),
    ("mpi_cuda_support", true, "buffers in GPU memory are not supported"),
    ("pml_monitoring_enable", true, "use the launcher's --profile, or MPI_T"),
];

impl Resolved {
    /// Applies one of Open MPI's parameters.
    pub fn set_mca(&mut self, name: &str, value: &str, origin: Source) -> Result<()> {
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        if let Some((.., reason)) =
            REFUSED.iter().find(|(refused, on, _)| *refused == name && *on == is_on(value))
        {
            return Err(Error::Refused { name, value: value.into(), origin, reason });
        }
        if name == "btl" {
            return self.set_btl(value, origin);
        }
        if name == "pml" {
            return self.set_pml(&value.to_ascii_lowercase(), origin);
        }
        if name == "plm_rsh_no_tree_spawn" && is_on(value) {
            return self.set("launch_fanout", "1048576", origin);
        }
        // Open MPI writes "no limit" and "automatic" as -1, and the defaults here mean just that.
        let mut counterparts = params().filter(|param| param.mca.contains(&name.as_str()) && value != "-1");
        counterparts.try_for_each(|param| self.set(param.name, &fitted(param, value), origin.clone()))
    }

    fn set_btl(&mut self, value: &str, origin: Source) -> Result<()> {
        if let Some(list) = transports(value).filter(|_| !self.bypasses_btl) {
            self.set("transports", &list, origin)?;
            self.of_btl.clone_from(&self.settings.runtime.transports);
        }
        Ok(())
    }

    /// Scripts that choose `ucx` or `cm` often turn off every `btl`, as those carry none of their messages.
    fn set_pml(&mut self, value: &str, origin: Source) -> Result<()> {
        self.bypasses_btl = matches!(value, "ucx" | "cm");
        // All are named, and not none, since a rank may see the `btl` and not the `pml`.
        if self.bypasses_btl && self.settings.runtime.transports == self.of_btl {
            self.set("transports", &BTLS.map(|(ours, _)| ours).join(","), origin.clone())?;
        }
        match value {
            "cm" => self.set("matching", "fabric", origin),
            "ob1" => self.set("matching", "software", origin),
            _ => Ok(()),
        }
    }
}

fn is_on(value: &str) -> bool {
    !["0", "false", "no"].contains(&value.to_ascii_lowercase().as_str())
}

/// A number that suits Open MPI's pools and fragments becomes the nearest that suits ours.
fn fitted(param: &Param, value: &str) -> String {
    let number =
        value.strip_prefix("0x").map_or_else(|| parse_size(value), |hex| usize::from_str_radix(hex, 16).ok());
    match (number, param.range) {
        (Some(number), Some((least, greatest))) => number.clamp(least, greatest).to_string(),
        _ => value.to_owned(),
    }
}

/// The transports that a `btl` list leaves, unless it says nothing about those chosen by default.
fn transports(btl: &str) -> Option<String> {
    let btl = btl.to_ascii_lowercase();
    let named =
        |btls: &[&str]| btl.split(',').any(|word| btls.contains(&word.trim().trim_start_matches('^')));
    let excluding = btl.starts_with('^');
    // Scripts exclude `openib` and `uct` to quiet warnings; Open MPI then reaches the fabric through UCX.
    let kept = |&(ours, btls): &(&str, &[&str])| match (excluding, ours) {
        (true, "ofi") => !named(&["ofi"]),
        (true, "shm") => !named(&["sm", "vader"]),
        _ => named(btls) != excluding,
    };
    let list: Vec<_> = BTLS.into_iter().filter(kept).map(|(ours, _)| ours).collect();
    (!list.is_empty() && list.len() < BTLS.len()).then(|| list.join(","))
}
