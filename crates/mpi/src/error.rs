//! Errors, their classes, and the classes and codes that users add (MPI 5.0, sections 9.4 and 9.5).

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;

use crate::errhandler::Recipient;
use crate::identity::Identity;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Makes an [`Error`] of a class, with a formatted message: `error!(Rank, "rank {rank} is negative")`.
#[macro_export]
macro_rules! error {
    ($class:ident, $($message:tt)+) => {
        $crate::Error::new($crate::ErrorClass::$class, format_args!($($message)+))
    };
}

/// Returns an [`error!`] unless a condition holds: `ensure!(rank >= 0, Rank, "rank {rank} is negative")`.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        if !$condition {
            return Err($crate::error!($($error)+));
        }
    };
}

/// Why a call failed. It is one pointer wide, so that success costs nothing.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    code: ErrorCode,
    message: String,
    recipient: Option<Recipient>,
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn new(code: impl Into<ErrorCode>, message: impl fmt::Display) -> Self {
        Self(Box::new(Details { code: code.into(), message: message.to_string(), recipient: None }))
    }

    pub fn code(&self) -> ErrorCode {
        self.0.code
    }

    /// The predefined class; [`ErrorClass::Other`] for a code in a class of the user's.
    pub fn class(&self) -> ErrorClass {
        match self.0.code.class() {
            Ok(ErrorCode::Class(class)) => class,
            _ => ErrorClass::Other,
        }
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Sends the error to the handler of `object`, whichever call reports it. A request's errors need this,
    /// since the call that completes it names no object.
    #[cold]
    #[must_use]
    pub fn on(mut self, object: &Identity) -> Self {
        self.0.recipient.get_or_insert_with(|| object.recipient());
        self
    }

    /// Sends the error to the same handler as `other`.
    #[must_use]
    pub fn beside(mut self, other: &Error) -> Self {
        self.0.recipient.clone_from(&other.0.recipient);
        self
    }

    /// Calls the error handler: that of the object named by [`on`](Self::on), or else that of `object`.
    /// It returns unless the handler ends the job, and passes on any number that a user's handler gave.
    #[cold]
    pub fn raise(&self, call: &str, object: &Identity) -> Option<i32> {
        match &self.0.recipient {
            Some(recipient) => recipient.deliver(call, self),
            None => object.recipient().deliver(call, self),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.code {
            ErrorCode::Class(class) => write!(f, "{} ({})", self.0.message, class.name()),
            ErrorCode::User(index) => write!(f, "{} (user-defined error {index})", self.0.message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

macro_rules! classes {
    ($($variant:ident = $value:literal, $name:literal, $meaning:literal;)+) => {
        /// The predefined error classes, numbered as in the standard ABI. Those of ULFM have MPICH's numbers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i32)]
        pub enum ErrorClass {
            $(#[doc = $meaning] $variant = $value,)+
        }

        impl ErrorClass {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The inverse of a cast to an integer.
            pub fn with_number(number: usize) -> Option<Self> {
                match number { $($value => Some(Self::$variant),)+ _ => None }
            }

            /// The name of the C constant.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            pub const fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)+ }
            }

            const fn name_and_meaning(self) -> &'static str {
                match self { $(Self::$variant => concat!($name, ": ", $meaning),)+ }
            }
        }
    };
}

classes! {
    Success = 0, "MPI_SUCCESS", "no error";
    Buffer = 1, "MPI_ERR_BUFFER", "invalid buffer";
    Count = 2, "MPI_ERR_COUNT", "invalid count";
    Type = 3, "MPI_ERR_TYPE", "invalid datatype";
    Tag = 4, "MPI_ERR_TAG", "invalid tag";
    Comm = 5, "MPI_ERR_COMM", "invalid communicator";
    Rank = 6, "MPI_ERR_RANK", "invalid rank";
    Request = 7, "MPI_ERR_REQUEST", "invalid request";
    Root = 8, "MPI_ERR_ROOT", "invalid root";
    Group = 9, "MPI_ERR_GROUP", "invalid group";
    Op = 10, "MPI_ERR_OP", "invalid operator";
    Topology = 11, "MPI_ERR_TOPOLOGY", "invalid topology";
    Dims = 12, "MPI_ERR_DIMS", "invalid dimensions";
    Arg = 13, "MPI_ERR_ARG", "invalid argument";
    Unknown = 14, "MPI_ERR_UNKNOWN", "unknown error";
    Truncate = 15, "MPI_ERR_TRUNCATE", "message longer than its receive buffer";
    Other = 16, "MPI_ERR_OTHER", "error of no other class";
    Intern = 17, "MPI_ERR_INTERN", "fault inside the MPI library";
    Pending = 18, "MPI_ERR_PENDING", "request still pending";
    InStatus = 19, "MPI_ERR_IN_STATUS", "the statuses hold the errors";
    Access = 20, "MPI_ERR_ACCESS", "permission denied";
    Amode = 21, "MPI_ERR_AMODE", "invalid file access mode";
    Assert = 22, "MPI_ERR_ASSERT", "invalid assertion";
    BadFile = 23, "MPI_ERR_BAD_FILE", "invalid file name";
    Base = 24, "MPI_ERR_BASE", "invalid base address";
    Conversion = 25, "MPI_ERR_CONVERSION", "a data conversion function failed";
    Disp = 26, "MPI_ERR_DISP", "invalid displacement";
    DupDatarep = 27, "MPI_ERR_DUP_DATAREP", "data representation already registered";
    FileExists = 28, "MPI_ERR_FILE_EXISTS", "file exists";
    FileInUse = 29, "MPI_ERR_FILE_IN_USE", "file in use";
    File = 30, "MPI_ERR_FILE", "invalid file handle";
    InfoKey = 31, "MPI_ERR_INFO_KEY", "invalid info key";
    InfoNokey = 32, "MPI_ERR_INFO_NOKEY", "no such info key";
    InfoValue = 33, "MPI_ERR_INFO_VALUE", "invalid info value";
    Info = 34, "MPI_ERR_INFO", "invalid info object";
    Io = 35, "MPI_ERR_IO", "input or output failed";
    Keyval = 36, "MPI_ERR_KEYVAL", "invalid attribute key";
    Locktype = 37, "MPI_ERR_LOCKTYPE", "invalid lock type";
    Name = 38, "MPI_ERR_NAME", "no such service name";
    NoMem = 39, "MPI_ERR_NO_MEM", "out of memory";
    NotSame = 40, "MPI_ERR_NOT_SAME", "the processes of a collective call disagree";
    NoSpace = 41, "MPI_ERR_NO_SPACE", "no space left";
    NoSuchFile = 42, "MPI_ERR_NO_SUCH_FILE", "no such file";
    Port = 43, "MPI_ERR_PORT", "invalid port";
    Quota = 44, "MPI_ERR_QUOTA", "quota exceeded";
    ReadOnly = 45, "MPI_ERR_READ_ONLY", "read-only file or file system";
    RmaAttach = 46, "MPI_ERR_RMA_ATTACH", "memory cannot be attached to the window";
    RmaConflict = 47, "MPI_ERR_RMA_CONFLICT", "conflicting accesses to a window";
    RmaRange = 48, "MPI_ERR_RMA_RANGE", "access outside the window";
    RmaShared = 49, "MPI_ERR_RMA_SHARED", "memory cannot be shared";
    RmaSync = 50, "MPI_ERR_RMA_SYNC", "wrong synchronisation of a window";
    Service = 51, "MPI_ERR_SERVICE", "invalid service name";
    Size = 52, "MPI_ERR_SIZE", "invalid size";
    Spawn = 53, "MPI_ERR_SPAWN", "processes could not be started";
    UnsupportedDatarep = 54, "MPI_ERR_UNSUPPORTED_DATAREP", "unsupported data representation";
    UnsupportedOperation = 55, "MPI_ERR_UNSUPPORTED_OPERATION", "unsupported operation";
    Win = 56, "MPI_ERR_WIN", "invalid window";
    RmaFlavor = 57, "MPI_ERR_RMA_FLAVOR", "wrong kind of window";
    ProcAborted = 58, "MPI_ERR_PROC_ABORTED", "a peer process aborted";
    ValueTooLarge = 59, "MPI_ERR_VALUE_TOO_LARGE", "value too large for its output argument";
    Session = 60, "MPI_ERR_SESSION", "invalid session";
    Errhandler = 61, "MPI_ERR_ERRHANDLER", "invalid error handler";
    Abi = 62, "MPI_ERR_ABI", "ABI property already set";
    ProcFailed = 101, "MPIX_ERR_PROC_FAILED", "a process has failed";
    ProcFailedPending = 102, "MPIX_ERR_PROC_FAILED_PENDING", "a process has failed, and the request stays pending";
    Revoked = 103, "MPIX_ERR_REVOKED", "the communicator has been revoked";
    ToolCannotInit = 1001, "MPI_T_ERR_CANNOT_INIT", "the tool interface cannot be initialised";
    ToolNotAccessible = 1002, "MPI_T_ERR_NOT_ACCESSIBLE", "not accessible at this time";
    ToolNotInitialized = 1003, "MPI_T_ERR_NOT_INITIALIZED", "the tool interface is not initialised";
    ToolNotSupported = 1004, "MPI_T_ERR_NOT_SUPPORTED", "not supported by the tool interface";
    ToolMemory = 1005, "MPI_T_ERR_MEMORY", "the tool interface is out of memory";
    ToolInvalid = 1006, "MPI_T_ERR_INVALID", "invalid use of the tool interface";
    ToolInvalidIndex = 1007, "MPI_T_ERR_INVALID_INDEX", "invalid index";
    ToolInvalidItem = 1008, "MPI_T_ERR_INVALID_ITEM", "invalid item of an enumeration";
    ToolInvalidSession = 1009, "MPI_T_ERR_INVALID_SESSION", "invalid performance session";
    ToolInvalidHandle = 1010, "MPI_T_ERR_INVALID_HANDLE", "invalid tool handle";
    ToolInvalidName = 1011, "MPI_T_ERR_INVALID_NAME", "no variable or category of that name";
    ToolOutOfHandles = 1012, "MPI_T_ERR_OUT_OF_HANDLES", "no more tool handles";
    ToolOutOfSessions = 1013, "MPI_T_ERR_OUT_OF_SESSIONS", "no more performance sessions";
    ToolCvarSetNotNow = 1014, "MPI_T_ERR_CVAR_SET_NOT_NOW", "the variable cannot be set now";
    ToolCvarSetNever = 1015, "MPI_T_ERR_CVAR_SET_NEVER", "the variable can no longer be set";
    ToolPvarNoWrite = 1016, "MPI_T_ERR_PVAR_NO_WRITE", "the variable cannot be written or reset";
    ToolPvarNoStartstop = 1017, "MPI_T_ERR_PVAR_NO_STARTSTOP", "the variable cannot be started or stopped";
    ToolPvarNoAtomic = 1018, "MPI_T_ERR_PVAR_NO_ATOMIC", "the variable cannot be read and reset at once";
}

/// An error code. Every class is a code too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorCode {
    Class(ErrorClass),
    /// A class or code that the user added, counted from 1. An ABI adds its `MPI_ERR_LASTCODE`.
    User(u32),
}

impl From<ErrorClass> for ErrorCode {
    fn from(class: ErrorClass) -> Self {
        Self::Class(class)
    }
}

struct Added {
    /// The class of an added code. An added class is its own class.
    class: ErrorCode,
    text: Option<String>,
}

static ADDED: Mutex<BTreeMap<u32, Added>> = Mutex::new(BTreeMap::new());

impl ErrorCode {
    pub fn add_class() -> Self {
        Self::add(None)
    }

    pub fn add_code(class: Self) -> Result<Self> {
        ensure!(class.class()? == class, Arg, "{class} is an error code, not a class");
        Ok(Self::add(Some(class)))
    }

    /// The largest index of a class that the user added, or 0.
    pub fn last_class() -> u32 {
        let added = ADDED.lock();
        added.iter().rev().find(|(index, entry)| entry.class == Self::User(**index)).map_or(0, |(i, _)| *i)
    }

    pub fn class(self) -> Result<Self> {
        match self {
            Self::Class(_) => Ok(self),
            Self::User(_) => self.with_added(|entry| entry.class),
        }
    }

    /// What `MPI_Error_string` tells.
    #[inline]
    pub fn text(self) -> Result<Cow<'static, str>> {
        match self {
            Self::Class(class) => Ok(class.name_and_meaning().into()),
            Self::User(_) => self.with_added(|entry| entry.text.clone().unwrap_or_default().into()),
        }
    }

    pub fn set_text(self, text: &str) -> Result<()> {
        self.with_added(|entry| entry.text = Some(text.to_owned()))
    }

    pub fn remove_text(self) -> Result<()> {
        let removed = self.with_added(|entry| entry.text.take())?;
        ensure!(removed.is_some(), Arg, "{self} has no string");
        Ok(())
    }

    pub fn remove_class(self) -> Result<()> {
        ensure!(self.class()? == self, Arg, "{self} is an error code, not a class");
        let members = ADDED.lock().values().filter(|entry| entry.class == self).count();
        ensure!(members <= 1, Arg, "{self} still has error codes");
        self.remove()
    }

    pub fn remove_code(self) -> Result<()> {
        ensure!(self.class()? != self, Arg, "{self} is an error class, not a code");
        self.remove()
    }

    fn add(class: Option<Self>) -> Self {
        let mut added = ADDED.lock();
        let index = added.last_key_value().map_or(1, |(last, _)| last + 1);
        added.insert(index, Added { class: class.unwrap_or(Self::User(index)), text: None });
        Self::User(index)
    }

    fn remove(self) -> Result<()> {
        ensure!(self.with_added(|entry| entry.text.is_none())?, Arg, "{self} still has a string");
        ADDED.lock().retain(|index, _| Self::User(*index) != self);
        Ok(())
    }

    fn with_added<R>(self, visit: impl FnOnce(&mut Added) -> R) -> Result<R> {
        let Self::User(index) = self else { return Err(error!(Arg, "{self} is predefined")) };
        ADDED.lock().get_mut(&index).map(visit).ok_or_else(|| error!(Arg, "{self} does not exist"))
    }
}

impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Class(class) => f.write_str(class.name()),
            Self::User(index) => write!(f, "user-defined error {index}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_removed_only_after_its_codes_and_strings() {
        let class = ErrorCode::add_class();
        let code = ErrorCode::add_code(class).unwrap();
        code.set_text("out of coffee").unwrap();
        assert_eq!(code.class().unwrap(), class);
        assert_eq!(code.text().unwrap(), "out of coffee");
        assert!(ErrorCode::add_code(code).is_err());
        assert!(class.remove_class().is_err());
        assert!(code.remove_code().is_err());
        code.remove_text().unwrap();
        code.remove_code().unwrap();
        class.remove_class().unwrap();
        assert!(class.text().is_err());
    }
}
