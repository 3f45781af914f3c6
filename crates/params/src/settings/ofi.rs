//! Parameters of the libfabric transport.

super::choice! {
    /// How a large message crosses a fabric.
    pub enum Protocol { Auto = "auto", Get = "get", Put = "put", Copy = "copy" }
}

super::choice! {
    /// When to use an ability of the fabric's own.
    pub enum Rdma { Auto = "auto", Always = "always", Never = "never" }
}

super::settings! {
    /// Parameters of the libfabric transport.
    pub struct Ofi in ofi, prefix "ofi_" {
        /// The libfabric to load: a name for the dynamic loader, or a path.
        library: String = "libfabric.so.1".into(), level(User);
        /// The provider, such as `verbs`, `cxi` or `tcp;ofi_rxm`, or several with commas, of which the first that is
        /// usable counts. Empty means the best hardware provider.
        provider: String = String::new(), level(User), scope(Job),
            mca(&["mtl_ofi_provider_include", "opal_common_ofi_provider_include"]);
        /// The provider's domains (NICs or interfaces) to use as rails, at most four. Empty means the nearest NICs
        /// of the fastest fabric, or one interface of a software provider.
        domains: List = Vec::new(), level(User);
        /// How long first contact with a rank may take before TCP is tried instead. One of several rails gets a
        /// quarter of it.
        timeout: Duration = Duration::from_secs(20), level(User);
        /// How large messages travel. `auto` is `put`, registered piece by piece, where registering pins
        /// memory and cannot be cached, and `get` elsewhere.
        protocol: Protocol = Protocol::Auto, scope(Job);
        /// Whether windows and the symmetric heap are reached by the provider's own get and put. `auto` means on
        /// `verbs` and `cxi`.
        rdma: Rdma = Rdma::Auto, scope(Job);
        /// Whether windows with the hint `acc_single_intrinsic` use the provider's atomics. `auto` means on `cxi`.
        atomics: Rdma = Rdma::Auto, scope(Job);
        /// Keeps the registrations of the program's own buffers cached, where the kernel reports their unmapping.
        leave_pinned: bool = true, mca(&["mpi_leave_pinned", "opal_leave_pinned"]);
        /// How many bytes the cached registrations that are not in use may cover.
        cache_size: Bytes = 1 << 30;
        /// The longest message that is sent without waiting for its receive. Zero means 64K, 256K on the
        /// `tcp` and `net` providers, and 16K on `shm`.
        eager_limit: Bytes = 0, range(0, 1 << 20);
        /// The largest payload of an eager fragment.
        eager_fragment: Bytes = 2 << 10, range(64, 1 << 20);
        /// The largest payload of any packet, which is the size of each posted receive. Zero means 64K, 256K on the
        /// `tcp` and `net` providers, and just under 4K on `shm`.
        max_fragment: Bytes = 0, range(0, 1 << 20), scope(Job);
        /// How many receives are posted on each rail. Zero means 64, or 8 on the `tcp` and `net` providers.
        receives: usize = 0, range(0, 1 << 16);
        /// With `matching=fabric`, how many receives the provider holds. Further ones are matched in software.
        matched_receives: usize = 256, range(1, 1 << 16);
        /// With `matching=fabric`, the longest message that comes with its envelope.
        matched_size: Bytes = 16 << 10, range(64, 1 << 20), scope(Job);
        /// How many eager fragments each rail may have in flight.
        eager_fragments: usize = 256, range(1, 1 << 16);
        /// How many larger fragments each rail may have in flight.
        max_fragments: usize = 32, range(1, 1 << 16);
        /// How many gets and puts of the user's buffers each rail may have in flight.
        user_fragments: usize = 64, range(1, 1 << 16);
        /// When large messages go straight between the NIC and GPU memory, by `FI_HMEM`. `auto` is with a fabric's provider
        /// that offers it, and `always` with a software provider too.
        hmem: Rdma = Rdma::Auto;
        /// How much of a large message is registered at a time for puts, and goes to one rail at a time.
        chunk: Bytes = 1 << 20, range(1, 1 << 30);
    }
}
