//! The parameters, an area to a file.

use crate::declare::{Param, choice, settings};

macro_rules! areas {
    ($($member:ident: $area:ident),+) => {
        /// The value of every parameter.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Settings {
            $(
                #[doc = concat!("See [`", stringify!($member), "::", stringify!($area), "`].")]
                pub $member: $member::$area,
            )+
        }

        /// Each area's name and parameters.
        pub const AREAS: &[(&str, &[Param])] = &[$((stringify!($member), $member::PARAMS)),+];
    };
}

pub mod coll;
pub mod engine;
pub mod gpu;
pub mod io;
pub mod launch;
pub mod ofi;
pub mod rma;
pub mod runtime;
pub mod shm;
pub mod tcp;

areas!(runtime: Runtime, launch: Launch, engine: Engine, shm: Shm, tcp: Tcp, ofi: Ofi, coll: Coll, rma: Rma, io: Io, gpu: Gpu);
