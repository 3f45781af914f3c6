//! Parameters of MPI-IO.

super::choice! {
    /// When to use a technique that does not always pay.
    pub enum Policy { Auto = "auto", Always = "always", Never = "never" }
}

super::choice! {
    /// What keeps a file consistent between hosts.
    pub enum Consistency { Auto = "auto", Coherent = "coherent", Flush = "flush" }
}

super::settings! {
    /// Parameters of MPI-IO.
    pub struct Io in io, prefix "io_" {
        /// Whether a collective access passes through aggregators, which make few large system calls. With
        /// `auto` it does if some rank's part of the file comes in short pieces.
        aggregate: Policy = Policy::Auto, scope(Job);
        /// The number of aggregators of a file. With 0, four for each node.
        aggregators: usize = 0, range(0, 1 << 20), scope(Job), mca(&["io_ompio_num_aggregators"]);
        /// The bytes of a file that an aggregator, or a rank that sieves, holds at a time. With 0, 512K on
        /// a local file system and 16M on any other.
        buffer_size: Bytes = 0, range(0, 1 << 30), scope(Job), mca(&["io_ompio_bytes_per_agg"]);
        /// Whether many short writes to a local file system go through a mapping of the file, in few system
        /// calls. With `auto`, if they lie close enough for that to pay.
        sieve_writes: Policy = Policy::Auto, scope(Job);
        /// With `auto`, Dunlin trusts the caches of local file systems, Lustre, GPFS and CephFS, bypasses those of
        /// NFS, and flushes any other's at each access. `coherent` trusts every file system, and `flush` none.
        consistency: Consistency = Consistency::Auto, scope(Job);
    }
}
