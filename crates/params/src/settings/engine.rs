//! Parameters of matching, protocols and flow control.

super::choice! {
    /// Who pairs messages with receives.
    pub enum Matching { Software = "software", Fabric = "fabric" }
}

super::settings! {
    /// Parameters of matching, protocols and flow control.
    pub struct Engine in engine, prefix "" {
        /// The most unexpected data that a rank holds before senders must keep theirs.
        unexpected_budget: Bytes = 128 << 20, range(0, 1 << 46), level(User), scope(Job);
        /// Unexpected messages up to this size are kept inside their descriptor.
        unexpected_inline: Bytes = 40, range(0, 40), level(Developer);
        /// Makes every standard send wait for its receive, to expose programs that lean on buffering.
        strict: bool = false, level(User);
        /// Lowers every transport's limit on messages that are sent without waiting for their receive.
        eager_limit: Bytes = 1 << 30, range(0, 1 << 30);
        /// The fragments of one message that are sent before the rank looks for input again.
        send_pipeline_depth: usize = 16, range(1, 1 << 20), mca(&["pml_ob1_send_pipeline_depth"]);
        /// The gets or puts that one receive has under way.
        recv_pipeline_depth: usize = 4, range(1, 1 << 20), mca(&["pml_ob1_recv_pipeline_depth"]);
        /// How often a failed put is tried again before its bytes are sent in packets.
        rdma_put_retries: usize = 5, range(0, 1000), mca(&["pml_ob1_rdma_put_retries_limit"]);
        /// The entries that each pool starts with.
        free_list_num: usize = 64, range(0, 1 << 24), mca(&["pml_ob1_free_list_num"]);
        /// The least that a pool grows by.
        free_list_inc: usize = 64, range(1, 1 << 20), mca(&["pml_ob1_free_list_inc"]);
        /// The most gets, puts and parked control packets, of each; further work waits for one to end.
        free_list_max: usize = 4096, range(1, 1 << 24), mca(&["pml_ob1_free_list_max"]);
        /// Who pairs messages with receives. `fabric` has libfabric's provider do it, and sends all of the
        /// job's messages through libfabric, also within a node.
        matching: Matching = Matching::Software, level(User), scope(Job);
        /// With `matching=fabric`, how many messages to one rank may be unmatched before sends are held back.
        /// It is lowered, to 2 at least, until those of all ranks fit `unexpected_budget`.
        send_slots: usize = 48, range(1, 1 << 20), scope(Job);
        /// With `matching=fabric`, how often a send finds no slot before the whole job pauses to clear them.
        overflow_patience: usize = 4000, range(1, 1 << 30), level(Developer);
        /// With `matching=fabric`, how many contexts of a rank the provider tells apart, if its tags have room.
        context_ids: usize = 4095, range(0, 1 << 20), level(Developer);
        /// Lets the job go on when a rank dies. The others' calls then return the errors of ULFM.
        fault_tolerance: bool = false, level(User), scope(Job),
            mca(&["mpi_ft_enable", "orte_enable_recovery", "prte_enable_recovery", "prte_enable_ft"]);
    }
}
