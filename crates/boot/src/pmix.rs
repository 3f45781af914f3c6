//! PMIx, through the system's library, which alone knows the wire format.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use crate::foreign::{JobInfo, Manager};
use crate::protocol::Naming;
use crate::{Error, Result, pmi};

const WILDCARD: u32 = 0xffff_fffe;
const GLOBAL_SCOPE: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const BYTES: u16 = 27;

/// `pmix_proc_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}

/// `pmix_value_t`, with its union as the words that we use of it.
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    string: *const c_char,
    bytes: [usize; 3],
}

/// `pmix_info_t`
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

/// `pmix_pdata_t`
#[repr(C)]
struct Published {
    owner: Proc,
    key: [u8; 512],
    value: Value,
}

/// A value, copied out of the library.
enum Owned {
    Number(u32),
    Bytes(Vec<u8>),
}

macro_rules! api {
    ($($field:ident = $symbol:ident($($parameter:ty),*);)+) => {
        struct Api {
            $($field: unsafe extern "C" fn($($parameter),*) -> c_int,)+
        }

        impl Api {
            fn load(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the signatures of the PMIx standard.
                unsafe { Ok(Self { $($field: *library.get(stringify!($symbol).as_bytes())?,)+ }) }
            }
        }
    };
}

api! {
    init = PMIx_Init(*mut Proc, *const Info, usize);
    finalize = PMIx_Finalize(*const Info, usize);
    abort = PMIx_Abort(c_int, *const c_char, *const Proc, usize);
    put = PMIx_Put(u8, *const c_char, *const Value);
    commit = PMIx_Commit();
    fence = PMIx_Fence(*const Proc, usize, *const Info, usize);
    get = PMIx_Get(*const Proc, *const c_char, *const Info, usize, *mut *mut Value);
    publish = PMIx_Publish(*const Info, usize);
    unpublish = PMIx_Unpublish(*const *const c_char, *const Info, usize);
    lookup = PMIx_Lookup(*mut Published, usize, *const Info, usize);
}

struct Pmix {
    api: Api,
    me: Proc,
}

pub(crate) fn is_offered() -> bool {
    std::env::var_os("PMIX_NAMESPACE").is_some()
}

pub(crate) fn connect() -> Result<(Box<dyn Manager>, JobInfo)> {
    let path = &dunlin_params::load()?.launch.pmix_library;
    let unusable = |cause| {
        Error::Launcher(format!(
            "the launcher offers PMIx, but its library does not load: {cause}. \
             Install libpmix, or name it in DUNLIN_PMIX_LIBRARY"
        ))
    };
    // SAFETY: libpmix's initialisers are harmless. Its plug-ins look for its symbols in the global scope.
    let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) }.map_err(unusable)?;
    let mut pmix =
        Pmix { api: Api::load(&library).map_err(unusable)?, me: Proc { namespace: [0; 256], rank: 0 } };
    // Its thread runs until the process exits.
    std::mem::forget(library);
    // SAFETY: `me` is writable, and there are no infos.
    check("PMIx_Init", unsafe { (pmix.api.init)(&mut pmix.me, null(), 0) })?;

    let rank = pmix.me.rank;
    let size = pmix.number(WILDCARD, "pmix.job.size");
    let size = size.ok_or_else(|| Error::Launcher("the PMIx server does not know the job's size".into()))?;
    let nodes = match pmix.fetch(WILDCARD, "pmix.anlmap") {
        Some(Owned::Bytes(text)) => pmi::parse_mapping(&String::from_utf8_lossy(&text), size),
        _ => None,
    };
    let (appnum, universe) = (pmix.number(rank, "pmix.appnum"), pmix.number(WILDCARD, "pmix.univ.size"));
    Ok((Box::new(pmix), JobInfo { rank, size, appnum, universe, nodes }))
}

impl Pmix {
    /// A value that the server already has. Without `pmix.immediate` it would wait for a missing one.
    fn fetch(&self, rank: u32, key: &str) -> Option<Owned> {
        let (owner, key) = (Proc { rank, ..self.me }, padded(key));
        let mut value = null_mut();
        // SAFETY: the key ends in a zero. On success `value` is ours, and was allocated with `malloc`.
        unsafe {
            let status = (self.api.get)(&owner, key.as_ptr().cast(), &flag("pmix.immediate"), 1, &mut value);
            if status != 0 || value.is_null() {
                return None;
            }
            let owned = take(&*value);
            libc::free(value.cast());
            owned
        }
    }

    fn number(&self, rank: u32, key: &str) -> Option<u32> {
        match self.fetch(rank, key)? {
            Owned::Number(number) => Some(number),
            Owned::Bytes(_) => None,
        }
    }
}

impl Manager for Pmix {
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let key = padded(&format!("dunlin.{key}"));
        // SAFETY: the key ends in a zero, and the library copies the value.
        check("PMIx_Put", unsafe { (self.api.put)(GLOBAL_SCOPE, key.as_ptr().cast(), &bytes(value)) })
    }

    fn fence(&mut self) -> Result<()> {
        let all = Proc { rank: WILDCARD, ..self.me };
        // SAFETY: the library is initialised, and each array has the one element stated.
        unsafe {
            check("PMIx_Commit", (self.api.commit)())?;
            check("PMIx_Fence", (self.api.fence)(&all, 1, &flag("pmix.collect"), 1))
        }
    }

    fn get(&mut self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.fetch(rank, &format!("dunlin.{key}")).and_then(Owned::into_bytes))
    }

    fn name(&mut self, request: Naming) -> Result<Option<String>> {
        let key = |service: &str| padded(&format!("dunlin.{service}"));
        // SAFETY: keys end in a zero, each array has the length stated or ends in null, the library
        // copies what it is given, and a value that it looks up is ours.
        let port = unsafe {
            match request {
                Naming::Publish { service, port } => {
                    let info = Info { key: key(&service), flags: 0, value: bytes(port.as_bytes()) };
                    ((self.api.publish)(&info, 1) == 0).then(Vec::new)
                }
                Naming::Unpublish { service } => {
                    let key = key(&service);
                    ((self.api.unpublish)([key.as_ptr().cast(), null()].as_ptr(), null(), 0) == 0)
                        .then(Vec::new)
                }
                Naming::Lookup { service } => {
                    let mut found = Published { key: key(&service), ..std::mem::zeroed() };
                    let status = (self.api.lookup)(&mut found, 1, null(), 0);
                    (status == 0).then(|| take(&found.value)?.into_bytes()).flatten()
                }
            }
        };
        Ok(port.map(|port| String::from_utf8_lossy(&port).into_owned()))
    }

    fn abort(&mut self, status: u8) {
        // SAFETY: the message is a C string, and no list of processes means all of the job's.
        unsafe { (self.api.abort)(status.into(), c"Dunlin ended the job".as_ptr(), null(), 0) };
    }

    fn finalize(&mut self) {
        // SAFETY: the library is initialised, and there are no infos.
        unsafe { (self.api.finalize)(null(), 0) };
    }
}

impl Owned {
    fn into_bytes(self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Number(_) => None,
        }
    }
}

/// Copies a value out, and frees what it points to.
///
/// # Safety
/// The library must have filled `value` and handed it over.
unsafe fn take(value: &Value) -> Option<Owned> {
    // SAFETY: `kind` says which field is live, and the library allocates with `malloc`.
    unsafe {
        let (start, length) = match (value.kind, &value.data) {
            (UINT32, data) => return Some(Owned::Number(data.number)),
            (STRING, data) if !data.string.is_null() => {
                (data.string.cast(), CStr::from_ptr(data.string).count_bytes())
            }
            (BYTES, data) => (data.bytes[0] as *const u8, data.bytes[1]),
            _ => return None,
        };
        let copy =
            if start.is_null() { Vec::new() } else { std::slice::from_raw_parts(start, length).to_vec() };
        libc::free(start as *mut c_void);
        Some(Owned::Bytes(copy))
    }
}

/// A value that borrows `data`, for the length of one call.
fn bytes(data: &[u8]) -> Value {
    Value { kind: BYTES, data: Data { bytes: [data.as_ptr() as usize, data.len(), 0] } }
}

fn flag(key: &str) -> Info {
    Info { key: padded(key), flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } }
}

fn padded(key: &str) -> [u8; 512] {
    let mut padded = [0; 512];
    padded[..511].iter_mut().zip(key.bytes()).for_each(|(slot, byte)| *slot = byte);
    padded
}

fn check(call: &str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::Launcher(format!("{call} failed with PMIx status {status}"))),
    }
}

const _: () = assert!(size_of::<Proc>() == 260 && size_of::<Value>() == 32 && size_of::<Info>() == 552);
