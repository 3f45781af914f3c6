//! The sizes of packets and pools that suit each kind of provider.

use dunlin_params::settings::ofi::Ofi as Settings;

use super::rail::Header;
use super::survey::Provider;
use crate::Link;

/// The values of the settings that are left at zero.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    eager_limit: usize,
    max_fragment: usize,
    receives: usize,
}

impl Sizes {
    pub const FABRIC: Self = Self { eager_limit: 64 << 10, max_fragment: 64 << 10, receives: 64 };
    /// Receives are filled in turn, so a few stay in the cache where many would not. A socket holds what comes meanwhile.
    const SOCKETS: Self = Self { receives: 8, ..Self::FABRIC };
    /// With no layer above the sockets, the two trips of a rendezvous cost as much as copying four times more.
    const BARE_SOCKETS: Self = Self { eager_limit: 256 << 10, max_fragment: 256 << 10, ..Self::SOCKETS };
    /// `shm` copies up to 4 KiB through its own memory. For more it makes a system call, as it does for a get, which
    /// needs no further copies.
    const SHM: Self = Self { eager_limit: 16 << 10, max_fragment: (4 << 10) - Header::LEN, ..Self::FABRIC };

    pub fn of(provider: &Provider) -> Self {
        match provider.core() {
            _ if provider.is_bare_sockets() => Self::BARE_SOCKETS,
            "tcp" | "net" => Self::SOCKETS,
            "shm" => Self::SHM,
            _ => Self::FABRIC,
        }
    }

    pub fn fill_in(self, settings: &Settings) -> Settings {
        let size = |set: usize, usual| if set == 0 { usual } else { set.max(Link::MIN_FRAGMENT) };
        Settings {
            eager_limit: size(settings.eager_limit, self.eager_limit),
            max_fragment: size(settings.max_fragment, self.max_fragment),
            receives: if settings.receives == 0 { self.receives } else { settings.receives },
            ..settings.clone()
        }
    }
}
