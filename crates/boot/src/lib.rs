//! How a Dunlin rank finds the others: through our launcher, PMI-1 or PMIx, or by being alone.

mod agent;
mod alone;
mod control;
mod error;
mod foreign;
pub mod handover;
mod job;
mod mapping;
mod nodes;
pub mod pmi;
mod pmix;
mod process;
pub mod protocol;
mod services;
pub mod wire;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

pub use agent::SpawnedJob;
pub use alone::announced_size;
pub use control::Control;
use dunlin_sys::topology::Locality;
pub use error::{Error, Result};
pub use job::{Job, Tenancy};
pub use nodes::NodeMap;
pub use process::{exit_status, new_node_memory};
pub use protocol::{Directive, Order, Program, Spawn};
pub use services::launch_with_this_program;

use crate::protocol::Naming;

/// This process's job, and its connection to the launcher.
pub struct Boot {
    job: Job,
    locality: Locality,
    memory: OwnedFd,
    launcher: Arc<dyn Launcher>,
    control: Option<Control>,
}

/// What every way of starting a job offers.
trait Launcher: Send + Sync {
    fn publish(&self, key: &str, value: &[u8]) -> Result<()>;
    fn offer(&self, key: &str, value: &[u8]) -> Result<()> {
        self.publish(key, value)
    }
    fn fence(&self) -> Result<()>;
    fn lookup(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>>;

    /// Says whether the process may now exit without that being a failure.
    fn set_finalized(&self, finalized: bool);

    /// Asks for the job to be ended and for `message` to be shown.
    fn abort(&self, code: i32, message: &str);

    /// Returns the port that the request is about, or nothing if it does not apply to the names held.
    fn name(&self, request: Naming) -> Result<Option<String>> {
        services::agent()?.name(request)
    }

    fn spawn(&self, spawn: Spawn, memory: BorrowedFd<'_>) -> Result<SpawnedJob> {
        services::agent()?.spawn(spawn, memory)
    }

    /// Only our own launcher starts spawned jobs.
    fn detach_from_parent(&self) {}
}

/// Ends this process alone, with its output flushed and no handler run.
pub fn exit_at_once(code: i32) -> ! {
    process::flush_output();
    process::exit_now(code)
}

/// Whether some launcher started this process or one of its ancestors.
pub fn is_launched() -> bool {
    std::env::var_os(protocol::TICKET).is_some()
        || pmi::is_offered()
        || pmix::is_offered()
        || alone::announced().is_some()
}

impl Boot {
    /// Joins the job that this process was started in. Call it once in a process.
    ///
    /// It also loads the settings, and on rank 0 prints any warning about them.
    pub fn connect() -> Result<Self> {
        process::reserve_standard_streams();
        let boot = match foreign::connect()? {
            Some(boot) => boot,
            None => agent::connect()?.map_or_else(alone::connect, Ok)?,
        };
        if boot.locality.places().len() > 1 && boot.locality.synthetic().is_none() {
            let index = boot.job.nodes.local_index(boot.job.rank) as usize;
            dunlin_sys::cpu::move_to(boot.locality.places()[index].cpu);
        }
        dunlin_params::load()?;
        if boot.job.rank == 0 {
            dunlin_params::warnings().iter().for_each(|warning| process::say(&warning.to_string()));
        }
        Ok(boot)
    }

    /// The job, and this rank's place in it.
    #[inline]
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// Where this node's ranks are.
    #[inline]
    pub fn locality(&self) -> &Locality {
        &self.locality
    }

    /// The one memory file that this node's ranks share. It is empty until one of them sizes it.
    pub fn node_memory(&self) -> Result<OwnedFd> {
        Ok(self.memory.try_clone()?)
    }

    /// Shows `value` to every rank, from the next fence on at the latest, in place of any earlier value.
    ///
    /// A key is up to 24 letters, digits and dots.
    pub fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        self.launcher.publish(key, value)
    }

    /// Offers `value` to every rank with no fence of the caller's, for [`find`](Self::find). Each rank calls it.
    ///
    /// Under our launcher it waits for nobody, and a value that replaces another is sure to show only after a fence.
    /// Under another launcher it is itself a fence.
    pub fn offer(&self, key: &str, value: &[u8]) -> Result<()> {
        self.launcher.offer(key, value)
    }

    /// What `rank` has offered, or nothing if that has not arrived yet. It waits for the launcher, never for the rank.
    pub fn find(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        self.launcher.lookup(rank, key)
    }

    /// Waits until every rank of the job has called it.
    pub fn fence(&self) -> Result<()> {
        self.launcher.fence()
    }

    /// Fetches what `rank` published before the last fence.
    pub fn lookup(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        self.launcher.lookup(rank, key)?.ok_or_else(|| Error::NotPublished { rank, key: key.into() })
    }

    /// Says that the library has stopped, so that this process may exit.
    pub fn finalized(&self) {
        self.launcher.set_finalized(true);
    }

    /// Takes back [`Boot::finalized`], when the library starts once more.
    pub fn restarted(&self) {
        self.launcher.set_finalized(false);
    }

    /// Ends the whole job with the [`exit_status`] of `code`.
    ///
    /// Unless it is empty, `message` is printed after `dunlin: `. Our launcher prints only the job's first.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        process::flush_output();
        self.launcher.abort(code, message);
        process::exit_now(code)
    }

    /// The orders of `dunlin dump`, `suspend` and `resume`. Only our launcher relays them.
    pub fn control(&self) -> Option<&Control> {
        self.control.as_ref()
    }

    /// Has a new job started. One rank calls it.
    pub fn spawn(&self, spawn: Spawn) -> Result<SpawnedJob> {
        self.launcher.spawn(spawn, self.memory.as_fd())
    }

    /// Says that this spawned job has disconnected from its parents. Neither's failure then ends the other.
    pub fn detach_from_parent(&self) {
        self.launcher.detach_from_parent();
    }

    /// Gives `port` the name `service`. Returns false if the name is taken.
    pub fn publish_name(&self, service: &str, port: &str) -> Result<bool> {
        Ok(self.launcher.name(Naming::Publish { service: service.into(), port: port.into() })?.is_some())
    }

    /// Withdraws a name. Returns false if it was not published.
    pub fn unpublish_name(&self, service: &str) -> Result<bool> {
        Ok(self.launcher.name(Naming::Unpublish { service: service.into() })?.is_some())
    }

    /// The port of this name, in this job, its relatives, or another job of this user on this host.
    pub fn lookup_name(&self, service: &str) -> Result<Option<String>> {
        let request = Naming::Lookup { service: service.into() };
        Ok(self.launcher.name(request.clone())?.or_else(|| services::ask_other_jobs(&request)))
    }
}
