//! From a failed call to its error handler and its return code.

use std::cell::RefCell;
use std::mem::discriminant;

use dunlin_mpi::{Errhandler, Error, ErrorCode, Identity, ObjectKind, Result, error};

use crate::arg::{self, ToArg};
use crate::errors::Identified;
use crate::handle::{Object, Stored};
use crate::{Abi, kind, row};

thread_local! {
    /// A code is only a class, so `MPI_Error_string` looks here for the call and the message.
    static LATEST: RefCell<Option<(&'static str, Error)>> = const { RefCell::new(None) };
}

/// Hands `error` to the handler of the object that `handle` names, and returns its code.
#[cold]
#[inline(never)]
pub fn raise<A: Abi, K: Stored>(error: Error, call: &'static str, handle: Option<i64>) -> i32 {
    let object = match handle {
        Some(handle) => arg::read::<A, K, &Identity>(handle, "").ok(),
        None => K::Object::null_identity(),
    };
    deliver::<A>(&error, call, object)
}

/// As [`raise`], for a call that makes an object of kind `K` and takes the error handler that it is to have.
/// That handler gets the call's errors too, unless it is itself at fault (section 9.3).
#[cold]
#[inline(never)]
pub fn raise_to<A: Abi, K: Identified>(error: Error, call: &'static str, handler: i64) -> i32 {
    let handler = arg::read::<A, kind::Errhandler, &Errhandler>(handler, "").ok();
    let handler = handler.filter(|handler| handler.suits(K::KIND));
    deliver::<A>(&error, call, handler.map(|handler| Identity::new(K::KIND, handler.clone())).as_ref())
}

fn deliver<A: Abi>(error: &Error, call: &'static str, object: Option<&Identity>) -> i32 {
    dunlin_observer::exchange::fail();
    // A call from a thread's destructors finds the variable gone, and does without.
    let _ = LATEST.try_with(|latest| latest.replace(Some((call, error.clone()))));
    let replaced = match object.or_else(|| fallback::<A>()) {
        Some(object) => error.raise(call, object),
        None => error.raise(call, &Identity::new(ObjectKind::Comm, Errhandler::initial())),
    };
    replaced.unwrap_or_else(|| code::<A>(error.code()))
}

/// The return code of a failed call of the tool interface, which has error classes of its own.
#[cold]
pub fn tool_code<A: Abi>(error: Error) -> i32 {
    let is_own = error.class().name().starts_with("MPI_T_");
    if is_own { code::<A>(error.code()) } else { A::VALUES[row::T_ERR_INVALID] as i32 }
}

/// Fails a call that exists only because a loader insists on its symbol.
#[cold]
pub fn unsupported<A: Abi>(call: &'static str) -> i32 {
    raise::<A, kind::Comm>(error!(UnsupportedOperation, "Dunlin does not provide this call"), call, None)
}

/// An error code as the ABI numbers it.
pub fn code<A: Abi>(code: ErrorCode) -> i32 {
    code.encode::<A>().expect("an error code is always a value") as i32
}

/// What a function of the user's means by its return value.
pub(crate) fn outcome<A: Abi>(code: i32, function: &str) -> Result<()> {
    if code == 0 {
        return Ok(());
    }
    let known = arg::read::<A, kind::Code, ErrorCode>(code.into(), "");
    let class = known.unwrap_or(dunlin_mpi::ErrorClass::Other.into());
    Err(Error::new(class, format_args!("{function} returned {code}")))
}

/// The call and the message of this thread's latest error, if it had this code.
pub(crate) fn latest(code: ErrorCode) -> Option<String> {
    let describe = |latest: &RefCell<Option<(&str, Error)>>| {
        let latest = latest.borrow();
        let (call, error) = latest.as_ref().filter(|(_, error)| error.code() == code)?;
        Some(format!("{call}: {}", error.message()))
    };
    LATEST.try_with(describe).ok().flatten()
}

/// An error that concerns no object belongs to `MPI_COMM_SELF`. Before MPI 4.0 it belonged to
/// `MPI_COMM_WORLD`, so that handler serves unless the program has chosen one for `MPI_COMM_SELF`.
fn fallback<A: Abi>() -> Option<&'static Identity> {
    let comm = |row| arg::read::<A, kind::Comm, &Identity>(A::handle::<kind::Comm>(row), "").ok();
    let chosen = |comm: &&Identity| discriminant(&comm.errhandler()) != discriminant(&Errhandler::initial());
    comm(row::COMM_SELF).filter(chosen).or_else(|| comm(row::COMM_WORLD))
}
