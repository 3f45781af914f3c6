//! Open MPI's parameter names.
//!
//! A name with a counterpart sets it. One that would change what the job does, and that we cannot
//! honour, is refused. Any other tunes a component that Dunlin does not have, and is passed over.

use crate::declare::{Param, params};
use crate::error::{Error, Result};
use crate::kind::{Form, parse_size};
use crate::resolve::{Resolved, Source};

/// Open MPI's byte transports, by the transport that does their work here.
const BTLS: [(&str, &[&str]); 3] = [
    ("shm", &["sm", "vader", "smcuda"]),
    ("tcp", &["tcp"]),
    ("ofi", &["ofi", "openib", "uct", "ugni", "usnic", "portals4"]),
];

/// Switches that cannot be honoured when they are on, and why.
const REFUSED: &[(&str, &str)] = &[
    ("orte_allowed_exit_without_sync", "a rank that exits without MPI_Finalize has failed"),
    ("pml_monitoring_enable", "use the launcher's --profile, or MPI_T"),
];

impl Resolved {
    /// Applies one of Open MPI's parameters.
    pub fn set_mca(&mut self, name: &str, value: &str, origin: Source) -> Result<()> {
        let (name, value) = (name.trim().to_ascii_lowercase(), value.trim());
        if let Some((.., reason)) =
            REFUSED.iter().find(|(refused, _)| *refused == name && switch(value) == Some(true))
        {
            return Err(Error::Refused { name, value: value.into(), origin, reason });
        }
        self.mca.insert(name.clone(), (value.into(), origin.clone()));
        if name == "btl" {
            return self.set_btl(value, origin);
        }
        if name == "pml" {
            return self.set_pml(&value.to_ascii_lowercase(), origin);
        }
        if name.ends_with("rte_abort_on_non_zero_status") && switch(value) == Some(false) {
            return self.set("nonzero_status", "report", origin);
        }
        if name == "state_base_error_non_zero_exit" && switch(value) == Some(false) {
            return self.set("nonzero_status", "ignore", origin);
        }
        if name.ends_with("sh_no_tree_spawn") && switch(value) == Some(true) {
            return self.set("launch_fanout", "1048576", origin);
        }
        // Open MPI writes "no limit" and "automatic" in these ways, and the defaults here mean just that.
        let is_default = |param: &Param| match param.form {
            Form::Text | Form::List => false,
            _ => ["-1", "auto", ""].contains(&value.to_ascii_lowercase().as_str()),
        };
        let mut counterparts =
            params().filter(|param| param.mca.contains(&name.as_str()) && !is_default(param));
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

/// Reads on or off as other MPIs write them, where any number but 0 is on.
pub fn switch(value: &str) -> Option<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "enable" | "enabled" => Some(true),
        "false" | "f" | "no" | "n" | "off" | "disable" | "disabled" => Some(false),
        number => number.parse::<i64>().ok().map(|number| number != 0),
    }
}

/// A number that suits Open MPI's pools and fragments becomes the nearest that suits ours.
fn fitted(param: &Param, value: &str) -> String {
    if let (Form::Flag, Some(on)) = (param.form, switch(value)) {
        return on.to_string();
    }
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
