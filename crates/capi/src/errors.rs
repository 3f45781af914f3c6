//! Error codes and error handlers (MPI 5.0, sections 9.3 to 9.5).

use std::borrow::Cow;

use dunlin_mpi::{Alias, Errhandler, Error, ErrorCode, Identity, ObjectKind, Result, tolerate};

use crate::arg::{self, Callback, Kind};
use crate::handle::{self, Object};
use crate::{Abi, kind, object, row};

object!(Errhandler: Errhandler);

impl Object for Errhandler {
    fn predefined(name: &'static str) -> Result<Self> {
        let mut all = [Self::Fatal, Self::Abort, Self::Return, Self::Throw].into_iter();
        Ok(all.find(|handler| handler.predefined_name() == Some(name)).expect("a predefined handler"))
    }

    fn predefined_name(&self) -> Option<&str> {
        match self {
            Self::Fatal => Some("MPI_ERRORS_ARE_FATAL"),
            Self::Abort => Some("MPI_ERRORS_ABORT"),
            Self::Return => Some("MPI_ERRORS_RETURN"),
            Self::Throw => Some("MPIR_ERRORS_THROW_EXCEPTIONS"),
            Self::User(_) => None,
        }
    }

    fn alias(&self) -> Alias {
        if let Self::User(handler) = self { handler.alias.get() } else { Alias(0) }
    }

    fn set_alias(&self, alias: Alias) {
        if let Self::User(handler) = self {
            handler.alias.set(alias);
        }
    }
}

/// A kind of handle whose objects have an [`Identity`].
pub trait Identified: Kind {
    const KIND: ObjectKind;
}

macro_rules! identified {
    ($($kind:ident),+) => {
        $(impl Identified for kind::$kind { const KIND: ObjectKind = ObjectKind::$kind; })+
    };
}

identified!(Comm, Datatype, Win, File, Session);

pub fn create_errhandler<A: Abi, K: Identified>(function: Callback<A>) -> Result<Errhandler> {
    type Function<H> = unsafe extern "C" fn(&mut H, &mut i32, ...);
    let function = function.required("the error handler function")?;
    crate::cxx::remember(function);
    Ok(Errhandler::new(K::KIND, move |Alias(id), error| {
        let raised = crate::code::<A>(error.code());
        let mut code = raised;
        // SAFETY: the program gave a function of this type. Variadic arguments are optional.
        unsafe {
            if K::KIND == ObjectKind::File {
                function.cast::<Function<i64>>()(&mut handle::encode::<A, K>(id), &mut code);
            } else {
                function.cast::<Function<A::Handle>>()(&mut function.handle::<K>(id), &mut code);
            }
        }
        // MPICH returns the code that the handler leaves behind, and programs recover from errors that way.
        (code != raised).then_some(code)
    }))
}

pub fn set_errhandler(object: &Identity, handler: &Errhandler) -> Result<()> {
    object.set_errhandler(handler.clone())
}

pub fn get_errhandler(object: &Identity) -> Result<Errhandler> {
    Ok(object.errhandler())
}

pub fn call_errhandler<A: Abi>(object: &Identity, raw: i32) -> Result<()> {
    let code = arg::read::<A, kind::Code, _>(raw.into(), "errorcode").unwrap_or_else(|_| {
        tolerate("calling an error handler with a number that is no error code");
        // Encoding adds `MPI_ERR_LASTCODE` and keeps 32 bits, so the handler sees `raw` again.
        ErrorCode::User((i64::from(raw) - A::VALUES[row::ERR_LASTCODE]) as u32)
    });
    let text = code.text().unwrap_or_else(|_| "an unknown error".into());
    Error::new(code, text).raise("the program called the error handler", object);
    Ok(())
}

pub fn errhandler_free(_: &Errhandler) -> Result<()> {
    Ok(())
}

pub fn error_class<A: Abi>(raw: i32) -> Result<i32> {
    read_code::<A>(raw)?.map_or(Ok(raw), |code| code.class().map(crate::code::<A>))
}

/// `None` for a class of another library's extension that its header defines.
fn read_code<A: Abi>(raw: i32) -> Result<Option<ErrorCode>> {
    let classes = 0..=A::VALUES[row::ERR_LASTCODE].min(127);
    match arg::read::<A, kind::Code, _>(raw.into(), "errorcode") {
        Err(_) if classes.contains(&i64::from(raw)) => Ok(None),
        code => code.map(Some),
    }
}

/// The string of a predefined class goes on to tell what this thread's latest error of that class was.
pub fn error_string<A: Abi>(raw: i32) -> Result<Cow<'static, str>> {
    let code = match read_code::<A>(raw) {
        Ok(Some(code)) => code,
        Ok(None) => return Ok("an error that Dunlin never raises".into()),
        Err(_) => {
            tolerate("asking for the string of a number that is no error code");
            return Ok(format!("unknown error code {raw}").into());
        }
    };
    let text = code.text()?;
    Ok(match (code, crate::raise::latest(code)) {
        (ErrorCode::Class(_), Some(latest)) => format!("{text} (latest: {latest})").into(),
        _ => text,
    })
}

pub fn add_error_class() -> Result<ErrorCode> {
    Ok(ErrorCode::add_class())
}

pub fn add_error_code(class: ErrorCode) -> Result<ErrorCode> {
    ErrorCode::add_code(class)
}

pub fn add_error_string(code: ErrorCode, text: String) -> Result<()> {
    code.set_text(&text)
}

pub fn remove_error_class(class: ErrorCode) -> Result<()> {
    class.remove_class()
}

pub fn remove_error_code(code: ErrorCode) -> Result<()> {
    code.remove_code()
}

pub fn remove_error_string(code: ErrorCode) -> Result<()> {
    code.remove_text()
}
