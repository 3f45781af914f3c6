//! Collective communication (MPI 5.0, chapter 6, and section 8.6).
//!
//! A [`Call`] describes a collective once. A communicator performs it in any of the three forms.

use std::sync::Arc;

pub use dunlin_coll::{Blocks, Call, Root, Shares};
use dunlin_coll::{Cause, Difference, Team, Ticket};
use dunlin_datatype::{Buffer, Reduction};
use dunlin_runtime::Threads;

use crate::request::Request;
use crate::topology::Links;
use crate::{Comm, Error, ErrorClass, PROC_NULL, ROOT, Result};

impl Comm {
    /// Performs `call` and waits for it. Reports of a hang show `name`.
    #[inline(always)]
    pub fn collective(&self, name: &'static str, call: &Call) -> Result<()> {
        Ok(self.team().run_as(&|| self.blocked(name), call)?)
    }

    /// Starts `call`.
    #[inline(always)]
    pub fn start_collective(self: &Arc<Self>, name: &'static str, call: Call) -> Request {
        let team = self.team().background();
        let ticket = team.ticket(&call);
        match team.try_perform(&ticket, &call) {
            Some(result) => self.ended(result),
            None => self.spawn_collective(name, ticket, call),
        }
    }

    /// A persistent request that performs `call` at each start.
    pub fn init_collective(self: &Arc<Self>, name: &'static str, call: Call) -> Request {
        let (comm, plan): (_, Arc<(Team, Call)>) = (self.clone(), Arc::new((self.team().fork(), call)));
        Request::persistent(move || {
            let ticket = plan.0.ticket(&plan.1);
            if let Some(result) = plan.0.try_perform(&ticket, &plan.1) {
                return Ok(comm.ended(result));
            }
            let plan = plan.clone();
            Ok(comm.spawn_on(threads_for(&plan.1), name, async move {
                plan.0.perform(ticket, &plan.1).await.map_err(Error::from)
            }))
        })
    }

    fn spawn_collective(self: &Arc<Self>, name: &'static str, ticket: Ticket, call: Call) -> Request {
        let comm = self.clone();
        self.spawn_on(threads_for(&call), name, async move {
            comm.team().background().perform(ticket, &call).await.map_err(Error::from)
        })
    }

    /// The request of a collective that is over already.
    #[inline(always)]
    fn ended(&self, result: dunlin_coll::Result) -> Request {
        match result {
            Ok(()) => Request::DONE,
            Err(error) => Request::ready(Err::<(), _>(Error::from(error).on(self.identity()))),
        }
    }

    /// Checks the `root` argument of a collective.
    #[inline(always)]
    pub fn root(&self, root: i32) -> Result<Root> {
        match root {
            0.. if (root as usize) < self.peers().len() => Ok(Root::Rank(root as usize)),
            ROOT if self.is_inter() => Ok(Root::Here),
            PROC_NULL if self.is_inter() => Ok(Root::Beside),
            0.. => Err(error!(Root, "root is {root}, but the last rank is {}", self.peers().len() - 1)),
            _ if self.is_inter() => Err(error!(Root, "root must be a rank, MPI_ROOT or MPI_PROC_NULL")),
            _ => Err(error!(Root, "root must be a rank, since {self} is an intracommunicator")),
        }
    }

    /// Whether this process is `root`.
    #[inline(always)]
    pub fn is_root(&self, root: Root) -> bool {
        root == if self.is_inter() { Root::Here } else { Root::Rank(self.rank()) }
    }

    /// A neighbourhood collective. Each function gives the block for the neighbour at an index.
    #[inline]
    pub fn neighbor_call(
        &self,
        send: impl Fn(usize) -> Result<Buffer>,
        recv: impl Fn(usize) -> Result<Buffer>,
    ) -> Result<Call> {
        #[inline(always)]
        fn with(links: &Links, block: impl Fn(usize) -> Result<Buffer>) -> Result<Vec<(usize, Buffer)>> {
            let mut blocks = Vec::with_capacity(links.len());
            for &(index, rank) in links {
                blocks.push((rank, block(index)?));
            }
            Ok(blocks)
        }
        let topology = self.require_topology()?;
        let (sources, destinations) = &**self.links.get_or_init(|| Box::new(topology.links(self.rank())));
        Ok(Call::Neighbors { sends: with(destinations, send)?, recvs: with(sources, recv)? })
    }
}

/// Below `MPI_THREAD_MULTIPLE`, a user's operator need not expect to run on another thread while the program does.
fn threads_for(call: &Call) -> Threads {
    match call {
        Call::Reduce { op, .. }
        | Call::Allreduce { op, .. }
        | Call::ReduceScatter { op, .. }
        | Call::Scan { op, .. }
            if matches!(op, Reduction::User { .. }) && !dunlin_runtime::has_threads() =>
        {
            Threads::Program
        }
        _ => Threads::Any,
    }
}

impl From<dunlin_coll::Error> for Error {
    #[cold]
    fn from(error: dunlin_coll::Error) -> Self {
        let difference = match error.cause() {
            Cause::Disagreement(_, difference) => difference,
            Cause::Interrupted(cause) => return (*cause).into(),
        };
        let class = match difference {
            Difference::Kind(_) => ErrorClass::NotSame,
            Difference::Root(_) => ErrorClass::Root,
            Difference::Length([ours, theirs]) if theirs > ours => ErrorClass::Truncate,
            Difference::Length(_) | Difference::Counts => ErrorClass::Count,
            Difference::Operator => ErrorClass::Op,
        };
        Self::new(class, error)
    }
}
