//! Dunlin's byte transports: they move packets and expose memory, and know nothing of matching.

mod component;
mod interface;
pub mod ofi;
pub mod select;
pub mod shm;
pub mod sim;
pub mod tcp;

pub use component::*;
pub use interface::*;
