//! Process creation and connection (MPI 5.0, sections 11.8 to 11.10).

use std::ffi::c_char;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;

use dunlin_mpi::dynamic::{self, Program};
use dunlin_mpi::{Comm, ErrorClass, ErrorCode, Info, Result, ensure};

use crate::arg::{self, Array, ArrayOut};

/// An argument that counts only at the root.
pub trait AtRoot<T>: FnOnce() -> Result<T> {}

impl<T, F: FnOnce() -> Result<T>> AtRoot<T> for F {}

type Texts = *mut *mut c_char;

pub fn open_port(_: Info) -> Result<String> {
    dynamic::open_port()
}

pub fn close_port(port: String) -> Result<()> {
    dynamic::close_port(&port)
}

pub fn comm_accept(
    port: impl AtRoot<String>,
    _: impl AtRoot<Info>,
    root: i32,
    comm: &Comm,
) -> Result<Arc<Comm>> {
    comm.accept(check_root(comm, root)?, port)
}

pub fn comm_connect(
    port: impl AtRoot<String>,
    info: impl AtRoot<Info>,
    root: i32,
    comm: &Comm,
) -> Result<Arc<Comm>> {
    comm.connect(check_root(comm, root)?, || Ok((port()?, info()?)))
}

pub fn comm_disconnect(comm: &Comm) -> Result<()> {
    comm.disconnect()
}

pub fn comm_get_parent() -> Result<Option<Arc<Comm>>> {
    Ok(dynamic::parent())
}

pub unsafe fn comm_join(fd: i32) -> Result<Arc<Comm>> {
    ensure!(fd >= 0, Arg, "fd is {fd}: it must not be negative");
    // SAFETY: the C caller keeps the descriptor open during the call.
    dynamic::join(unsafe { BorrowedFd::borrow_raw(fd) })
}

pub fn publish_name(service: &str, _: Info, port: &str) -> Result<()> {
    dynamic::publish_name(service, port)
}

pub fn unpublish_name(service: &str, _: Info, _port: &str) -> Result<()> {
    dynamic::unpublish_name(service)
}

pub fn lookup_name(service: &str, _: Info) -> Result<String> {
    dynamic::lookup_name(service)
}

pub unsafe fn comm_spawn(
    command: impl AtRoot<&'static Path>,
    args: impl AtRoot<Texts>,
    count: impl AtRoot<u32>,
    info: impl AtRoot<Info>,
    root: i32,
    comm: &Comm,
    codes: ArrayOut<ErrorCode>,
) -> Result<Arc<Comm>> {
    // SAFETY: the C caller gave a list that ends with null, or none.
    spawn(comm, root, &codes, || Ok(vec![unsafe { program(command()?, args()?, count()?, &info()?) }]))
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn comm_spawn_multiple(
    len: impl AtRoot<usize>,
    commands: impl AtRoot<Texts>,
    args: impl AtRoot<*mut Texts>,
    counts: impl AtRoot<Array<u32>>,
    infos: impl AtRoot<Array<Info>>,
    root: i32,
    comm: &Comm,
    codes: ArrayOut<ErrorCode>,
) -> Result<Arc<Comm>> {
    spawn(comm, root, &codes, || {
        let (len, args, counts, infos) = (len()?, args()?, counts()?, infos()?);
        // SAFETY: the C caller gave `len` commands.
        let commands = unsafe { arg::texts(commands()?, Some(len)) };
        ensure!(commands.len() == len, Arg, "array_of_commands has a null pointer");
        let programs = commands.iter().enumerate().map(|(index, command)| {
            let (count, info) = (counts.get(index)?, infos.get(index)?);
            // SAFETY: the C caller gave a list for each command, or `MPI_ARGVS_NULL`.
            Ok(unsafe {
                program(
                    command.as_ref(),
                    if args.is_null() { args.cast() } else { *args.add(index) },
                    count,
                    &info,
                )
            })
        });
        programs.collect()
    })
}

fn spawn(
    comm: &Comm,
    root: i32,
    codes: &ArrayOut<ErrorCode>,
    programs: impl AtRoot<Vec<Program>>,
) -> Result<Arc<Comm>> {
    let (kept, children) = comm.spawn_job(check_root(comm, root)?, programs);
    if !codes.is_null() {
        let code = children.as_ref().map_or_else(|error| error.code(), |_| ErrorClass::Success.into());
        codes.write(kept.into_iter().map(|kept| if kept { code } else { ErrorClass::Spawn.into() }))?;
    }
    children
}

unsafe fn program(command: &Path, args: Texts, count: u32, info: &Info) -> Program {
    // SAFETY: the caller passes a list that ends with null, or null.
    let args = unsafe { arg::texts(args, None) };
    let info = info.iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    Program { command: command.into(), args, count, info }
}

fn check_root(comm: &Comm, root: i32) -> Result<usize> {
    comm.check_rank("root", root).map_err(|error| dunlin_mpi::Error::new(ErrorClass::Root, error.message()))
}
