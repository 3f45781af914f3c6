//! What a file system promises when several hosts share a file, and so what Dunlin must add to it.
//!
//! | file system | its promise | method |
//! |---|---|---|
//! | local | one page cache | none |
//! | Lustre, GPFS, CephFS | POSIX: the servers recall a client's cached ranges | none |
//! | NFS | close-to-open. A client may write back a whole stale page for one changed byte | `O_DIRECT` |
//! | BeeGFS, and any other | taken to be none. BeeGFS buffers writes and reads in each client | flush |
//!
//! `fcntl` locks are never relied on between hosts: they hold only within a host on BeeGFS by default, on Lustre
//! mounted with `localflock`, and on NFS mounted with `nolock`.

use dunlin_params::settings::io::Consistency as Chosen;

use super::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Consistency {
    /// This kernel runs the file system on its own disks or memory.
    Local,
    /// The file system keeps its clients' caches coherent.
    Coherent,
    /// The client's cache is bypassed. Unlike others, NFS allows that at any alignment.
    Direct,
    /// Each access drops the file from the client's cache first, and a write is flushed before it returns.
    Flush,
    /// The handle only reads, so the client's cache may serve it from one `MPI_File_sync` to the next.
    ReadCached,
}

/// The `f_type` that `statfs` gives, where libc has no name for it.
const RAMFS: i64 = 0x8584_58f6;
const ZFS: i64 = 0x2fc1_2fc1;
const LUSTRE: i64 = 0x0bd0_0bd0;
const GPFS: i64 = 0x4750_4653;
const CEPHFS: i64 = 0x00c3_6400;

impl Consistency {
    /// The method for a regular file on the file system with this magic number.
    pub fn choose(magic: i64, mode: Mode, chosen: Chosen) -> Self {
        use libc::{
            BTRFS_SUPER_MAGIC as BTRFS, EXT4_SUPER_MAGIC as EXT4, F2FS_SUPER_MAGIC as F2FS,
            NFS_SUPER_MAGIC as NFS, OVERLAYFS_SUPER_MAGIC as OVERLAYFS, TMPFS_MAGIC as TMPFS,
            XFS_SUPER_MAGIC as XFS,
        };
        match (chosen, magic) {
            (
                Chosen::Auto | Chosen::Coherent,
                BTRFS | EXT4 | F2FS | OVERLAYFS | RAMFS | TMPFS | XFS | ZFS,
            ) => Self::Local,
            (Chosen::Auto, LUSTRE | GPFS | CEPHFS) | (Chosen::Coherent, _) => Self::Coherent,
            _ if mode.has(Mode::RDONLY) => Self::ReadCached,
            (Chosen::Auto, NFS) => Self::Direct,
            _ => Self::Flush,
        }
    }

    /// Whether the size that this host has cached is the file's.
    pub fn has_true_size(self) -> bool {
        matches!(self, Self::Local | Self::Coherent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_file_systems_known_to_be_coherent_are_trusted() {
        const BEEGFS: i64 = 0x1983_0326;
        let choose = |magic, mode| Consistency::choose(magic, mode, Chosen::Auto);
        assert_eq!(choose(libc::EXT4_SUPER_MAGIC, Mode::RDWR), Consistency::Local);
        assert_eq!(choose(LUSTRE, Mode::RDWR), Consistency::Coherent);
        assert_eq!(choose(libc::NFS_SUPER_MAGIC, Mode::WRONLY), Consistency::Direct);
        for magic in [BEEGFS, libc::FUSE_SUPER_MAGIC, 0] {
            assert_eq!(choose(magic, Mode::RDWR), Consistency::Flush);
            assert_eq!(choose(magic, Mode::RDONLY), Consistency::ReadCached);
            assert_eq!(Consistency::choose(magic, Mode::RDWR, Chosen::Coherent), Consistency::Coherent);
        }
    }
}
