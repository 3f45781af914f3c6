//! Dunlin's byte transports: they move packets and expose memory, and know nothing of matching.

mod component;
mod interface;
pub mod ofi;
mod peer_map;
pub mod select;
pub mod shm;
pub mod sim;
pub mod tcp;

pub use component::*;
pub use interface::*;
pub use peer_map::PeerMap;
