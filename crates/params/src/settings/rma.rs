//! Parameters of one-sided communication.

super::settings! {
    /// Parameters of one-sided communication.
    pub struct Rma in rma, prefix "rma_" {
        /// Lets the ranks of a node reach allocated windows and symmetric data with loads and stores. Without it,
        /// they send messages as to another node.
        map: bool = true, scope(Job);
        /// From this size on, contiguous data for an unmapped target travels like a large message: by RDMA or a
        /// single copy where the link offers one, and on every rail.
        bulk_size: Bytes = 64 << 10, range(1, usize::MAX);
        /// How many packets a rank copies aside while their links are busy, before it waits.
        bounce_buffers: usize = 1024, range(1, 1 << 24), mca(&["spml_yoda_free_list_max"]);
        /// With no bounce buffer free, how many to wait for. Zero means all.
        bounce_wait: usize = 3, mca(&["spml_yoda_bml_alloc_threshold"]);
        /// How many gets, fetching atomics and bulk puts may await their answer from one target.
        max_active: usize = 256, range(1, 1 << 24);
        /// Up to this many ranks, making a window or starting OpenSHMEM tells each rank where all others have their
        /// memory. Beyond, a rank asks another when it first accesses it.
        allgather_ranks: usize = 1024, scope(Job);
    }
}
