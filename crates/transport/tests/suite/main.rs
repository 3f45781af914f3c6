//! The conformance suite, run on every transport, and each transport's own behaviour.

#[macro_use]
mod conformance;
#[cfg(feature = "full")]
mod fabrics;
mod job;
#[macro_use]
mod matching;

mod many_senders;
#[cfg(feature = "full")]
mod ofi;
#[cfg(feature = "full")]
mod ofi_job;
mod shm_and_sim;
mod tcp;
