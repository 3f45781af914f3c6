//! Dealing a host's GPUs to its ranks, for `-gpus-per-proc`.

use std::ffi::OsStr;

use anyhow::{Result, ensure};

/// HIP reads CUDA's variable too, unless its own is set.
const VARIABLES: [&str; 2] = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"];

/// The variables that show a host's rank number `local` only its own `each` GPUs. They come from those that a variable
/// shows already, as when a batch system has granted some. `present` gives a variable's value.
pub(crate) fn variables<'a>(
    each: u32,
    local: u32,
    present: impl Fn(&str) -> Option<&'a OsStr>,
) -> Result<Vec<(&'static str, String)>> {
    let own = local as usize * each as usize..(local as usize + 1) * each as usize;
    let share = |name: &'static str| {
        let Some(list) = present(name).map(OsStr::to_string_lossy) else {
            return Ok((name, own.clone().map(|index| index.to_string()).collect::<Vec<_>>().join(",")));
        };
        let gpus: Vec<_> = list.split(',').map(str::trim).filter(|gpu| !gpu.is_empty()).collect();
        ensure!(
            own.end <= gpus.len(),
            "-gpus-per-proc {each} needs {} GPUs or more, but {name} is {list:?}",
            own.end
        );
        Ok((name, gpus[own.clone()].join(",")))
    };
    VARIABLES.into_iter().filter(|&name| name == VARIABLES[0] || present(name).is_some()).map(share).collect()
}
