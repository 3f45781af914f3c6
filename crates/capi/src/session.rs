//! Sessions (MPI 5.0, section 11.3).

use std::sync::Arc;

use dunlin_mpi::{Errhandler, Group, Identity, Info, Result, Session, error};

use crate::handle::Object;
use crate::{Abi, object};

object!(Session: Arc<Session>, Session);

impl Object for Arc<Session> {
    fn identity(&self) -> Option<&Identity> {
        Some(Session::identity(self))
    }
}

pub fn session_init<A: Abi>(info: Info, handler: Option<&Errhandler>) -> Result<Arc<Session>> {
    crate::env::prepare::<A>()?;
    Session::init(A::NAME, &info, handler.cloned().unwrap_or_else(Errhandler::initial))
}

pub fn session_finalize(session: &Session) -> Result<()> {
    session.finalize()
}

pub fn session_get_info(session: &Arc<Session>) -> Result<Info> {
    Ok(session.info())
}

pub fn session_get_num_psets(_: &Session, _: Info) -> Result<usize> {
    Ok(Session::PSETS.len())
}

pub fn session_get_nth_pset(_: &Session, _: Info, n: usize) -> Result<&'static str> {
    let count = Session::PSETS.len();
    Session::PSETS.get(n).copied().ok_or_else(|| error!(Arg, "n is {n}: there are {count} process sets"))
}

pub fn session_get_pset_info(session: &Session, name: &str) -> Result<Info> {
    session.pset_info(name)
}

pub fn group_from_session_pset(session: &Arc<Session>, name: &str) -> Result<Group> {
    session.group(name)
}
