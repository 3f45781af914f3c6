//! Parameters of the collectives.

super::choice! {
    /// The algorithm of a barrier.
    pub enum Barrier { Auto = "auto", Dissemination = "dissemination", Binomial = "binomial" }
}

super::choice! {
    /// The algorithm of a broadcast.
    pub enum Bcast { Auto = "auto", Binomial = "binomial", ScatterAllgather = "scatter_allgather" }
}

super::choice! {
    /// The algorithm of a gather or a scatter.
    pub enum Gather { Auto = "auto", Binomial = "binomial", Linear = "linear" }
}

super::choice! {
    /// The algorithm of an allgather.
    pub enum Allgather { Auto = "auto", Bruck = "bruck", Ring = "ring" }
}

super::choice! {
    /// The algorithm of an all-to-all.
    pub enum Alltoall { Auto = "auto", Bruck = "bruck", Pairwise = "pairwise" }
}

super::choice! {
    /// The algorithm of a reduction to one rank.
    pub enum Reduce { Auto = "auto", Binomial = "binomial", Halving = "halving" }
}

super::choice! {
    /// The algorithm of an allreduce.
    pub enum Allreduce { Auto = "auto", Doubling = "doubling", Halving = "halving", Ring = "ring" }
}

super::choice! {
    /// The algorithm of a reduce-scatter.
    pub enum ReduceScatter { Auto = "auto", Doubling = "doubling", Halving = "halving", Pairwise = "pairwise" }
}

super::choice! {
    /// The algorithm of a barrier, reduce or allreduce in shared memory.
    pub enum SharedReduce { Auto = "auto", Flat = "flat", Grouped = "grouped", Sliced = "sliced" }
}

super::settings! {
    /// Parameters of the collectives.
    pub struct Coll in coll, prefix "coll_" {
        /// Before each collective, compare its kind, root, lengths and operator on all ranks. Without this,
        /// ranks compare only what their messages carry anyway.
        check: bool = false, level(User), scope(Job);
        /// Across nodes, work within each node first and then between one leader of each.
        hierarchy: bool = true, scope(Job);
        /// Give a floating-point reduction the same bits however the ranks are placed, even where that costs time.
        reproducible: bool = false, level(User), scope(Job);
        /// How many communicators, teams and persistent collectives of a rank may use shared memory at
        /// once, at 292 KiB each. The others use messages.
        shared_teams: usize = 32, range(0, 1 << 16);
        /// How many collectives a communicator runs with messages before it takes shared memory.
        shared_after: usize = 8, range(0, 1 << 30), scope(Job);
        /// The algorithm of barrier, reduce and allreduce in shared memory, wherever it applies. A forced one
        /// ignores the node's caches and packages.
        shared_reduce: SharedReduce = SharedReduce::Auto, scope(Job);
        /// Runs barriers with messages and this algorithm.
        barrier: Barrier = Barrier::Auto, scope(Job);
        /// Runs broadcasts with messages and this algorithm.
        bcast: Bcast = Bcast::Auto, scope(Job);
        /// Runs gathers and scatters with messages and this algorithm. That includes their `v` forms.
        gather: Gather = Gather::Auto, scope(Job);
        /// Runs allgathers with messages and this algorithm.
        allgather: Allgather = Allgather::Auto, scope(Job);
        /// Runs all-to-alls with messages and this algorithm. The `v` and `w` forms are always pairwise.
        alltoall: Alltoall = Alltoall::Auto, scope(Job);
        /// Runs reductions to one rank with messages and this algorithm.
        reduce: Reduce = Reduce::Auto, scope(Job);
        /// Runs allreduces with messages and this algorithm. For an operator that does not commute, `ring`
        /// means `halving`.
        allreduce: Allreduce = Allreduce::Auto, scope(Job);
        /// Runs reduce-scatters with messages and this algorithm.
        reduce_scatter: ReduceScatter = ReduceScatter::Auto, scope(Job);
    }
}
