//! The conformance suite on libfabric 2. It is a program of its own, as no process can load both versions.

#[macro_use]
mod conformance;
mod fabrics;
mod job;
#[macro_use]
mod matching;
mod ofi_job;

use crate::fabrics::version_2;
use crate::ofi_job::{job, on, tagged_job};

conformance!(tcp, |ranks| job(ranks, on(version_2(), "tcp")));
conformance!(rxm, |ranks| job(ranks, on(version_2(), "tcp;ofi_rxm")));
conformance!(shm, |ranks| job(ranks, on(version_2(), "shm")));

matching!(tags_on_tcp, |ranks| tagged_job(ranks, on(version_2(), "tcp")));
matching!(tags_on_rxm, |ranks| tagged_job(ranks, on(version_2(), "tcp;ofi_rxm")));
matching!(tags_on_shm, |ranks| tagged_job(ranks, on(version_2(), "shm")));
