//! The program's requests, by handle.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::claim::{Claim, Operand};
use crate::{Origin, report};

/// Oldest first. Requests that ended within their call share a handle, and another thread may be given the handle of a
/// request before the call that completed it has returned.
static REQUESTS: Mutex<BTreeMap<i64, VecDeque<Request>>> = Mutex::new(BTreeMap::new());

struct Request {
    origin: Origin,
    /// Those that each start claims, if the request is persistent.
    operands: Option<Vec<Arc<Operand>>>,
    /// Present while it is active.
    claims: Option<Vec<Claim>>,
}

pub(crate) fn insert(handle: i64, origin: Origin, operands: Option<Vec<Arc<Operand>>>, claims: Vec<Claim>) {
    let claims = operands.is_none().then_some(claims);
    REQUESTS.lock().entry(handle).or_default().push_back(Request { origin, operands, claims });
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

/// Makes a request inactive, or forgets it if its handle `is_gone`. Gives the claims that it held.
pub(crate) fn complete(handle: i64, is_gone: bool) -> Vec<Claim> {
    let mut requests = REQUESTS.lock();
    let Some(all) = requests.get_mut(&handle) else { return Vec::new() };
    let claims = if is_gone {
        all.pop_front().map(|request| request.claims)
    } else {
        all.back_mut().map(|request| request.claims.take())
    };
    if all.is_empty() {
        requests.remove(&handle);
    }
    claims.flatten().unwrap_or_default()
}

/// Whether any active request is more than a send or a receive.
pub(crate) fn may_hold_collective() -> bool {
    let is_message = |name: &str| ["send", "Send", "recv", "Recv"].iter().any(|word| name.contains(word));
    REQUESTS
        .lock()
        .values()
        .flatten()
        .any(|request| request.claims.is_some() && !is_message(request.origin.name))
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
