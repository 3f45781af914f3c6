//! A job of one rank, with no launcher.

use std::collections::HashMap;
use std::sync::Arc;

use dunlin_sys::CpuSet;
use dunlin_sys::topology::{Locality, Topology};
use parking_lot::Mutex;

use crate::{Boot, Error, Job, Launcher, NodeMap, Result, process, services};

/// The variables by which launchers announce a job's size. Slurm sets `SLURM_NTASKS` in a batch script
/// too, where a lone process is in order, and the one here only in the tasks of `srun`.
const SIZES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];
/// Where no size is announced, these show that there are other ranks if they are above the number beside them.
const SIGNS: [(&str, u32); 7] = [
    ("PMI_RANK", 0),
    ("PMIX_RANK", 0),
    ("PALS_RANKID", 0),
    ("PALS_LOCAL_SIZE", 1),
    ("ALPS_APP_PE", 0),
    ("OMPI_COMM_WORLD_RANK", 0),
    ("MV2_COMM_WORLD_RANK", 0),
];

#[derive(Default)]
struct Alone {
    values: Mutex<HashMap<String, Vec<u8>>>,
}

/// Runs alone, unless a launcher meant this process to be one of several.
pub(crate) fn connect() -> Result<Boot> {
    match announced() {
        Some((variable, value)) => Err(Error::Mismatch { variable, value }),
        None => boot(),
    }
}

/// The size of the job as its launcher's variables give it, for use before joining. It is 1 if they do not.
pub fn announced_size() -> u32 {
    SIZES.into_iter().find_map(process::number).unwrap_or(1)
}

/// The variable by which some launcher says that there are several ranks, and its value.
pub(crate) fn announced() -> Option<(&'static str, u32)> {
    let mut signs = SIZES.map(|variable| (variable, 1)).into_iter().chain(SIGNS);
    signs.find_map(|(variable, alone)| {
        Some((variable, process::number(variable).filter(|value| *value > alone)?))
    })
}

pub(crate) fn boot() -> Result<Boot> {
    let cpus = CpuSet::allowed();
    let job = Job { universe: cpus.len() as u32, ..Job::new(NodeMap::single(1)) };
    let here = cpus.iter().position(|cpu| cpu == dunlin_sys::cpu::current_cpu());
    let locality = Locality::new(Topology::host(), &[cpus], here.unwrap_or(0));
    Ok(Boot {
        job,
        locality,
        memory: process::new_node_memory()?,
        launcher: Arc::new(Alone::default()),
        control: None,
    })
}

impl Launcher for Alone {
    fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        self.values.lock().insert(key.into(), value.into());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn lookup(&self, _: u32, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.values.lock().get(key).cloned())
    }

    fn set_finalized(&self, finalized: bool) {
        services::set_finalized(finalized);
    }

    fn abort(&self, _: i32, message: &str) {
        process::say(message);
    }
}
