//! Making an intercommunicator from two groups whose leaders can talk (MPI 5.0, section 7.6.2).
//!
//! The dynamic-process calls end here too: they differ only in how the leaders find each other.

use std::sync::Arc;

use dunlin_coll::Members;
use dunlin_engine::{Context, Peer};
use dunlin_runtime as runtime;

use super::Link;
use crate::{Comm, Errhandler, Error, ErrorClass, Group, Info, Result, contexts};

impl Comm {
    /// `remote` is read at the leader only: a communicator that has both leaders, the other's rank in it,
    /// and a tag.
    pub fn create_inter<'a>(
        &self,
        leader: i32,
        remote: impl FnOnce() -> Result<(&'a Comm, i32, i32)>,
    ) -> Result<Arc<Comm>> {
        const CALL: &str = "MPI_Intercomm_create";
        self.require_intra()?;
        self.bridge(CALL, self.check_rank("local_leader", leader)?, || {
            let (common, rank, tag) = remote()?;
            crate::p2p::check_tag(tag)?;
            let link = common.link(CALL, common.check_rank("remote_leader", rank)?, tag);
            ensure!(!self.group.contains(link.peer), Rank, "remote_leader {rank} is in the local group");
            Ok(link)
        })
    }

    /// Each side is a group and its leader's rank. There is no communicator if a group is empty.
    pub fn inter_from_groups(
        [(local, leader), (remote, remote_leader)]: [(&Group, i32); 2],
        tag: &str,
        info: &Info,
        handler: Errhandler,
    ) -> Result<Option<Arc<Comm>>> {
        const CALL: &str = "MPI_Intercomm_create_from_groups";
        if local.size() == 0 || remote.size() == 0 {
            return Ok(None);
        }
        let other = remote.members().peer(remote.check(remote_leader.into())?);
        let side = Comm::from_group(local, tag, Info::EMPTY, handler)?;
        let side = side.ok_or_else(|| error!(Group, "this process is not in local_group"))?;
        let comm = side.bridge(CALL, local.check(leader.into())?, || Ok(Link::by_tag(CALL, other, tag)))?;
        comm.set_info(info);
        Ok(Some(comm))
    }

    /// Collective over this group and another. Only the leader runs `meet`; all get its error.
    pub(crate) fn bridge(
        &self,
        call: &'static str,
        leader: usize,
        meet: impl FnOnce() -> Result<Link>,
    ) -> Result<Arc<Comm>> {
        let (mut link, mut owes_contacts) = (None, false);
        let descriptions = self.bcast_result(call, leader, || {
            let mine = self.description();
            let theirs = link.insert(meet()?).swap(bytemuck::cast_slice(&mine))?;
            owes_contacts = !is_one_job(&mine, &words_of(&theirs));
            Ok([bytemuck::cast_slice(&mine[..RANKS]), &theirs[..]].concat())
        });
        if let (Err(_), Some(link)) = (&descriptions, link.filter(|_| owes_contacts)) {
            // The other leader is about to wait for this group's contacts.
            let _ = link.swap(&[]);
        }
        let words = words_of(&descriptions?);
        let (mine, theirs) = words.split_at(RANKS);
        let members = if is_one_job(mine, theirs) {
            theirs[RANKS..].iter().map(|&rank| Peer(rank as u32)).collect()
        } else {
            self.exchange_contacts(call, leader, link)?
        };
        let remote = self.group.derive(members);
        ensure!(remote.intersection(&self.group).size() == 0, Group, "the two groups overlap");
        let context = Context(mine[CONTEXT].min(theirs[CONTEXT]));
        let first = context.0 == mine[CONTEXT];
        Ok(Comm::inter(context, [self.group.clone(), remote], first, self.identity.errhandler()))
    }

    /// Gives every member what `make` returns at `root`, be it bytes or an error.
    pub(crate) fn bcast_result(
        &self,
        call: &'static str,
        root: usize,
        make: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let (class, mut bytes) = match (self.rank() == root).then(make) {
            Some(Err(error)) => (error.class(), error.message().into()),
            Some(Ok(bytes)) => (ErrorClass::Success, bytes),
            None => (ErrorClass::Success, Vec::new()),
        };
        let mut head = [class as usize, bytes.len()];
        self.team.bcast(call, bytemuck::bytes_of_mut(&mut head), root)?;
        bytes.resize(head[1], 0);
        self.team.bcast(call, &mut bytes, root)?;
        match ErrorClass::with_number(head[0]) {
            Some(ErrorClass::Success) | None => Ok(bytes),
            Some(class) => Err(Error::new(class, String::from_utf8_lossy(&bytes))),
        }
    }

    /// What a leader tells the other: a proposed context, the id of its members' job, and their ranks in that job.
    fn description(&self) -> Vec<u64> {
        let members = self.group.members();
        let job = if members.iter().all(crate::in_job) { runtime::job().id } else { MIXED };
        [contexts::fresh().0, job].into_iter().chain(members.iter().map(|peer| peer.0.into())).collect()
    }

    /// Where several jobs are involved, processes are known by how to reach them.
    fn exchange_contacts(&self, call: &'static str, leader: usize, link: Option<Link>) -> Result<Members> {
        use crate::dynamic::{CONTACT_BYTES, connect_to, contact_card};
        let mut cards = vec![0; self.size() * CONTACT_BYTES];
        let gathered = self.team.allgather(call, &contact_card()?, &mut cards);
        let theirs = self.bcast_result(call, leader, || {
            let theirs =
                link.expect("the leader has a link").swap(if gathered.is_ok() { &cards } else { &[] })?;
            ensure!(!theirs.is_empty(), ProcFailed, "a process of the other group has failed");
            Ok(theirs)
        })?;
        theirs.chunks_exact(CONTACT_BYTES).map(connect_to).collect()
    }
}

fn words_of(description: &[u8]) -> Vec<u64> {
    description.chunks_exact(size_of::<u64>()).map(bytemuck::pod_read_unaligned).collect()
}

fn is_one_job(mine: &[u64], theirs: &[u64]) -> bool {
    mine[JOB] == theirs[JOB] && mine[JOB] != MIXED
}

/// The indexes of the words in a [description](Comm::description).
const CONTEXT: usize = 0;
const JOB: usize = 1;
const RANKS: usize = 2;

/// In place of a job's id, for a group with processes of several.
const MIXED: u64 = 0;
