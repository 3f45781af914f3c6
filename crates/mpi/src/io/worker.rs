//! The thread on which a file's long nonblocking accesses run while the program computes.

use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, OnceLock};

use crate::{Result, Status};

type Job = Box<dyn FnOnce() + Send>;

/// A file's thread for nonblocking access. It starts with its first job, does its jobs in order, and ends with
/// the file.
#[derive(Default)]
pub(super) struct Worker(OnceLock<Option<Sender<Job>>>);

impl Worker {
    /// Starts `job`. Where no thread can be had, the job is done on return.
    pub fn run(
        &self,
        job: Box<dyn FnOnce() -> Result<Status> + Send>,
    ) -> impl Future<Output = Result<Status>> + use<> {
        let outcome = Arc::new(OnceLock::new());
        // However long the job takes, a wait for it is no deadlock.
        let (slot, outside) = (outcome.clone(), dunlin_runtime::expect_outside());
        let job: Job = Box::new(move || {
            slot.get_or_init(job);
            dunlin_runtime::wake(crate::me());
            drop(outside);
        });
        match self.0.get_or_init(start) {
            Some(queue) => queue.send(job).expect("the thread lasts as long as its queue"),
            None => job(),
        }
        async move {
            dunlin_runtime::until(|| outcome.get().is_some()).await;
            outcome.wait().clone()
        }
    }
}

fn start() -> Option<Sender<Job>> {
    let (queue, jobs) = mpsc::channel::<Job>();
    let serve = || jobs.into_iter().for_each(|job| job());
    // Started thus, it does not count as a thread of the program's, which would stand in the way of proving a deadlock.
    dunlin_sys::thread::spawn_unsignalled("dunlin-io", serve).ok().map(|_| queue)
}
