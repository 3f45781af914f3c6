//! Telling a parallel debugger which processes are the job's ranks.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::tree::Down;

/// What the launcher's executable offers to a parallel debugger.
#[derive(Clone, Copy)]
pub struct Debugger {
    /// Whether one has started the launcher. No rank then gets past `MPI_Init` before it has been told of all.
    pub is_waiting: bool,
    /// Called once, with each rank's process in order, when all have called `MPI_Init`.
    pub announce: fn(&[Process]),
}

/// The first process to start the library as some rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub host: String,
    pub executable: OsString,
    pub pid: i32,
}

pub(super) struct Acquisition {
    debugger: Debugger,
    processes: Vec<Option<Process>>,
    missing: u32,
}

impl Acquisition {
    pub(super) fn new(debugger: Debugger, ranks: u32) -> Self {
        Self { debugger, processes: vec![None; ranks as usize], missing: ranks }
    }

    pub(super) fn record(&mut self, rank: u32, process: Process, downs: &mut Vec<Down>) {
        let Some(slot @ None) = self.processes.get_mut(rank as usize) else { return };
        (*slot, self.missing) = (Some(process), self.missing - 1);
        if self.missing == 0 {
            (self.debugger.announce)(
                &std::mem::take(&mut self.processes).into_iter().flatten().collect::<Vec<_>>(),
            );
            self.release(downs);
        }
    }

    /// Lets the ranks that are held for the debugger go on.
    pub(super) fn release(&mut self, downs: &mut Vec<Down>) {
        downs.extend(std::mem::take(&mut self.debugger.is_waiting).then_some(Down::Release));
    }
}
