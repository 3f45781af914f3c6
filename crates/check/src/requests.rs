//! The program's requests, by handle.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock};

use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::claim::{Claim, Operand};
use crate::notice::Awaited;
use crate::{Origin, report};

/// Requests that ended within their call share a handle. A queue stays while its request is [taken](take), so that a
/// fruitless `MPI_Test` allocates nothing here.
static REQUESTS: LazyLock<Mutex<HashMap<i64, VecDeque<Box<Request>>>>> = LazyLock::new(Mutex::default);

/// The address of a session, or `None` for the world model.
pub(crate) type SessionId = Option<usize>;

pub(crate) struct Request {
    origin: Origin,
    /// Those that each start claims, if the request is persistent.
    pub operands: Option<Vec<Arc<Operand>>>,
    /// Those of a partitioned send, each claimed when it is marked ready.
    pub partitions: Vec<Arc<Operand>>,
    /// Present while it is active.
    pub claims: Option<Vec<Claim>>,
    /// Compared at its first completion.
    pub awaited: Option<Awaited>,
    pub session: Option<SessionId>,
}

impl Request {
    pub fn new(origin: Origin) -> Self {
        Self { origin, operands: None, partitions: Vec::new(), claims: None, awaited: None, session: None }
    }
}

pub(crate) fn insert(handle: i64, request: Box<Request>) {
    REQUESTS.lock().entry(handle).or_default().push_back(request);
}

pub(crate) fn session(handle: i64) -> Option<SessionId> {
    REQUESTS.lock().get(&handle)?.back()?.session
}

pub(crate) fn mark_ready(handle: i64, partitions: impl Iterator<Item = usize>) {
    let mut requests = REQUESTS.lock();
    if let Some(Request { partitions: all, claims: Some(claims), .. }) =
        requests.get_mut(&handle).and_then(|all| all.back_mut().map(Box::as_mut))
    {
        claims.extend(partitions.map_while(|index| all.get(index)).map(|part| Claim::new(part, true)));
    }
}

/// Activates a persistent request, and gives the stamp of its send.
pub(crate) fn start(handle: i64) -> Option<u32> {
    let mut requests = REQUESTS.lock();
    let request = requests.get_mut(&handle)?.back_mut().filter(|request| request.claims.is_none())?;
    let operands = request.operands.as_ref()?;
    request.claims = Some(operands.iter().map(|operand| Claim::new(operand, true)).collect());
    operands.iter().find_map(|operand| operand.stamp)
}

pub(crate) fn release_buffers(handle: i64) {
    let mut requests = REQUESTS.lock();
    let claims = requests.get_mut(&handle).and_then(|all| all.back_mut()?.claims.as_mut());
    claims.into_iter().flatten().for_each(Claim::release);
}

/// Takes a request out for a call that may complete it, since another thread may get its handle before that call returns.
pub(crate) fn take(handle: i64) -> Option<Box<Request>> {
    REQUESTS.lock().get_mut(&handle)?.pop_front()
}

/// Says that a request that was taken will not come back.
pub(crate) fn forget(handle: i64) {
    let mut requests = REQUESTS.lock();
    if requests.get(&handle).is_some_and(VecDeque::is_empty) {
        requests.remove(&handle);
    }
}

pub(crate) fn report_leftovers() {
    let requests = std::mem::take(&mut *REQUESTS.lock());
    let kinds: BTreeSet<_> =
        requests.values().flatten().map(|request| (request.claims.is_some(), &request.origin)).collect();
    for (is_active, origin) in kinds {
        let mistake =
            if is_active { "a request was never completed" } else { "a persistent request was never freed" };
        report(mistake, &[format!("made by {origin}")]);
    }
}
