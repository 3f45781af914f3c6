//! Info objects (MPI 5.0, chapter 10).

use std::ffi::{OsString, c_char};
use std::sync::Arc;

use dunlin_mpi::{Info, KINDS_KEY, Result, World, ensure, supported_kinds};
use parking_lot::Mutex;

use crate::arg::{self, FromArg, IfAny, ToArg};
use crate::handle::{Object, Stored};
use crate::{Abi, kind, object, row};

/// An info object that the program holds, and may change.
#[derive(Clone)]
pub struct Shared {
    pub(crate) info: Arc<Mutex<Info>>,
    is_predefined: bool,
}

object!(Info: Shared);

impl Object for Shared {
    fn predefined(_: &'static str) -> Result<Self> {
        Ok(Self {
            info: Arc::new(Mutex::new(environment(std::env::args_os().collect()))),
            is_predefined: true,
        })
    }
}

impl FromArg<kind::Info> for Info {
    fn none() -> Option<Self> {
        Some(Self::new())
    }

    fn from_arg(id: i64) -> Result<Self> {
        Ok(kind::Info::table().get(id as u32)?.info.lock().clone())
    }
}

impl ToArg<kind::Info> for Info {
    fn to_arg(self) -> i64 {
        Shared { info: Arc::new(Mutex::new(self)), is_predefined: false }.to_arg()
    }
}

pub fn info_create() -> Result<Info> {
    Ok(Info::new())
}

pub unsafe fn info_create_env(argc: usize, argv: *mut *mut c_char) -> Result<Info> {
    // SAFETY: the C caller gave `argc` strings, or null.
    let given = unsafe { arg::texts(argv, Some(argc)) };
    Ok(environment(if given.is_empty() { std::env::args_os().collect() } else { given }))
}

pub fn info_dup(shared: &Shared) -> Result<Info> {
    Ok(shared.info.lock().clone())
}

pub fn info_free(shared: &Shared) -> Result<()> {
    ensure!(!shared.is_predefined, Info, "info is MPI_INFO_ENV: it cannot be freed");
    Ok(())
}

pub fn info_set<A: Abi>(shared: &Shared, key: String, value: String) -> Result<()> {
    check_key::<A>(&key)?;
    let (len, limit) = (arg::text_bytes(&value).len(), A::limit(row::MAX_INFO_VAL));
    ensure!(len <= limit, InfoValue, "value has {len} bytes: the limit is {limit}");
    shared.info.lock().set(&key, value);
    Ok(())
}

pub fn info_delete<A: Abi>(shared: &Shared, key: String) -> Result<()> {
    shared.info.lock().delete(check_key::<A>(&key)?)
}

pub fn info_get_string<A: Abi>(shared: &Shared, key: String) -> Result<(Option<String>, bool)> {
    let value = shared.info.lock().get(check_key::<A>(&key)?).map(str::to_owned);
    let found = value.is_some();
    Ok((value, found))
}

pub fn info_get_valuelen<A: Abi>(shared: &Shared, key: String) -> Result<(IfAny<usize>, bool)> {
    let (value, found) = info_get_string::<A>(shared, key)?;
    Ok((IfAny(value.map(|value| arg::text_bytes(&value).len())), found))
}

fn check_key<A: Abi>(key: &str) -> Result<&str> {
    // The limit counts the terminator: a key must come back whole from `MPI_Info_get_nthkey`.
    let (len, limit) = (arg::text_bytes(key).len(), A::limit(row::MAX_INFO_KEY) - 1);
    ensure!((1..=limit).contains(&len), InfoKey, "key is {key:?}: a key has 1 to {limit} bytes");
    Ok(key)
}

pub fn info_get_nkeys(shared: &Shared) -> Result<usize> {
    Ok(shared.info.lock().len())
}

pub fn info_get_nthkey(shared: &Shared, n: usize) -> Result<String> {
    shared.info.lock().nth_key(n).map(str::to_owned)
}

/// The contents of `MPI_INFO_ENV` for a process with this command line (section 11.2.1).
fn environment(words: Vec<OsString>) -> Info {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let mut info = Info::new();
    if let [command, arguments @ ..] = &words[..] {
        info.set("command", command);
        info.extend((!arguments.is_empty()).then(|| ("argv", arguments.join(" "))));
    }
    info.set("maxprocs", dunlin_mpi::world_size());
    if let Ok(world) = World::get() {
        info.set("thread_level", world.thread_level.name());
    }
    info.set("host", dunlin_sys::host_name());
    let launch = dunlin_params::snapshot().unwrap_or_default().settings.runtime;
    info.set("mpi_initial_errhandler", launch.initial_errhandler.word());
    info.set(KINDS_KEY, supported_kinds(&launch.memory_alloc_kinds));
    info.set("arch", std::env::consts::ARCH);
    info.extend(std::env::current_dir().ok().map(|folder| ("wdir", folder.display().to_string())));
    info
}
