//! Error handlers (MPI 5.0, section 9.3).

use std::fmt;
use std::sync::Arc;

use dunlin_params::settings::runtime::Errhandler as Chosen;

use crate::{Alias, AliasCell, Error, ObjectKind};

/// What happens when a call on an object fails.
#[derive(Clone, Debug, Default)]
pub enum Errhandler {
    /// `MPI_ERRORS_ARE_FATAL`.
    #[default]
    Fatal,
    /// `MPI_ERRORS_ABORT`. A job cannot lose only some of its processes, so this ends all of it too.
    Abort,
    /// `MPI_ERRORS_RETURN`.
    Return,
    /// `MPI::ERRORS_THROW_EXCEPTIONS`. The call returns its error, and the C++ bindings throw it.
    Throw,
    User(Arc<UserErrhandler>),
}

/// A function of the user's, in any language. It is never called under a lock.
pub struct UserErrhandler {
    pub kind: ObjectKind,
    /// Lets a binding hand out the same handle each time that an object is asked for its handler.
    pub alias: AliasCell,
    function: Box<Function>,
}

type Function = dyn Fn(Alias, &Error) -> Option<i32> + Send + Sync;

impl Errhandler {
    /// The initial error handler, as the launch chose it, which also gets errors before `MPI_Init` and after `MPI_Finalize`.
    pub fn initial() -> Self {
        // A snapshot leaves the parameters open to the tool interface. A bad one is reported at the start.
        match dunlin_params::snapshot().map(|resolved| resolved.settings.runtime.initial_errhandler) {
            Ok(Chosen::Return) => Self::Return,
            Ok(Chosen::Abort) => Self::Abort,
            Ok(Chosen::Fatal) | Err(_) => Self::Fatal,
        }
    }

    /// A handler for objects of `kind`. `function` gets the alias of the object at fault, and may give a
    /// number for the failed call to return in place of the error's code.
    pub fn new(
        kind: ObjectKind,
        function: impl Fn(Alias, &Error) -> Option<i32> + Send + Sync + 'static,
    ) -> Self {
        Self::User(Arc::new(UserErrhandler { kind, alias: AliasCell::new(), function: Box::new(function) }))
    }

    pub fn suits(&self, kind: ObjectKind) -> bool {
        match self {
            Self::User(handler) => handler.kind == kind,
            _ => true,
        }
    }

    /// Handles the failure of `call` on the object known as `object`. Returns what a user's handler gave.
    pub fn invoke(&self, call: &str, object: Alias, error: &Error) -> Option<i32> {
        match self {
            Self::Fatal | Self::Abort => crate::abort(error.class() as i32, &format!("{call}: {error}")),
            Self::Return | Self::Throw => None,
            Self::User(handler) => (handler.function)(object, error),
        }
    }
}

impl fmt::Debug for UserErrhandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {} error handler", self.kind)
    }
}

/// An object's handler as it was when an error arose.
#[derive(Clone)]
pub(crate) struct Recipient {
    pub(crate) handler: Errhandler,
    pub(crate) object: Alias,
}

impl Recipient {
    pub(crate) fn deliver(&self, call: &str, error: &Error) -> Option<i32> {
        self.handler.invoke(call, self.object, error)
    }
}
