//! Nonblocking accesses that are running, or whose failure the program has not seen.
//!
//! A program may free a request, or never complete it. The failure of such an access is reported by
//! `MPI_File_sync` and `MPI_File_close`, or at the latest by `MPI_Finalize`.

use std::sync::Arc;

use dunlin_runtime::Blocked;
use parking_lot::Mutex;

use super::File;
use crate::request::{Operation, State};
use crate::{Completion, Error, Request, Result, Status};

static PENDING: Mutex<slab::Slab<Entry>> = Mutex::new(slab::Slab::new());

struct Entry {
    /// The request's, which tells this entry from a later one in its slot.
    token: Arc<()>,
    file: Arc<File>,
    /// None while the access runs.
    failure: Option<Error>,
}

/// Has the progress loop drive an access to `file`.
pub(super) fn spawn(
    file: &Arc<File>,
    call: &'static str,
    access: impl Future<Output = Result<Status>> + Send + 'static,
) -> Request {
    let token = Arc::new(());
    let slot = PENDING.lock().insert(Entry { token: token.clone(), file: file.clone(), failure: None });
    let (named, blamed) = (file.clone(), file.clone());
    let access = async move {
        let outcome = access.await;
        match &outcome {
            Ok(_) => drop(PENDING.lock().remove(slot)),
            Err(error) => {
                let message =
                    format_args!("{call} failed, and no wait or test reported it: {}", error.message());
                PENDING.lock()[slot].failure = Some(Error::new(error.code(), message));
            }
        }
        outcome.map_err(|error| error.on(&blamed.identity))
    };
    let request = Request::spawn(move || format!("for {call} on {named}"), access);
    Request::custom(Watched { request, slot, token })
}

/// Waits for the accesses to the files that are `chosen`.
pub(super) fn wait(call: &'static str, chosen: impl Fn(&File) -> bool) {
    let is_running = |entry: &Entry| entry.failure.is_none() && chosen(&entry.file);
    let are_over = || (!PENDING.lock().iter().any(|(_, entry)| is_running(entry))).then_some(());
    dunlin_runtime::wait(|| Blocked::new(call, "for nonblocking file accesses"), are_over);
}

/// Waits likewise, and returns one of the failures that the program has not seen. It forgets them all.
pub(crate) fn finish(call: &'static str, chosen: impl Fn(&File) -> bool) -> Result<()> {
    wait(call, &chosen);
    let mut found = None;
    PENDING.lock().retain(|_, entry| {
        let failure = entry.failure.take_if(|_| chosen(&entry.file));
        let stays = failure.is_none();
        found = found.take().or(failure);
        stays
    });
    found.map_or(Ok(()), Err)
}

/// A request that strikes its failure off the list when the program sees it.
struct Watched {
    request: Request,
    slot: usize,
    token: Arc<()>,
}

impl Operation for Watched {
    fn state(&self) -> State {
        self.request.as_ref().state()
    }

    fn peek(&self) -> Completion {
        let mut pending = PENDING.lock();
        if pending.get(self.slot).is_some_and(|entry| Arc::ptr_eq(&entry.token, &self.token)) {
            pending.remove(self.slot);
        }
        self.request.as_ref().peek()
    }

    fn describe(&self) -> String {
        self.request.as_ref().describe()
    }
}
