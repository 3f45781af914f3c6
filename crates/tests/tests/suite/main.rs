//! The end-to-end tests, a module an area. Slow ones carry `#[cfg(feature = "full")]`.

mod abi;
mod coll;
mod comm;
mod datatype;
mod debug;
mod fault;
mod flow;
#[cfg(feature = "full")]
mod fortran;
mod gpu;
mod install;
mod io;
mod launch;
mod network;
mod p2p;
mod profile;
mod programs;
mod rma;
mod runtime;
mod selftest;
mod shmem;
mod tools;
