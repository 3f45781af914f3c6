//! Parameters of the TCP transport.

super::settings! {
    /// Parameters of the TCP transport.
    pub struct Tcp in tcp, prefix "tcp_" {
        /// The interfaces to use, by name or as CIDR. Empty means all.
        interfaces: List = Vec::new(), level(User), mca(&["btl_tcp_if_include"]);
        /// The interfaces to leave alone, by name or as CIDR.
        exclude: List = Vec::new(), level(User), mca(&["btl_tcp_if_exclude"]);
        /// Its rank among the transports. Shared memory has 40, a hardware or named libfabric provider 30,
        /// and any other provider 10.
        priority: usize = 20, range(0, 39), scope(Job), mca(&["btl_tcp_priority"]);
        /// The lowest port to listen on. Zero lets the kernel choose.
        first_port: usize = 0, range(0, 65535), level(User), mca(&["btl_tcp_port_min_v4"]);
        /// How many ports from `tcp_first_port` on may be used. Each rank of a host needs one.
        port_count: usize = 1000, range(1, 65535), level(User), mca(&["btl_tcp_port_range_v4"]);
        /// How many connections to one peer share each rail.
        connections: usize = 1, range(1, 16), scope(Job), mca(&["btl_tcp_links"]);
        /// The longest outage of a link that a job outlives. Noticing a longer one may take twice this time.
        timeout: Duration = Duration::from_secs(20), level(User);
        /// The longest message that is sent without waiting for its receive. On a host with several rails it
        /// is `tcp_chunk` at most.
        eager_limit: Bytes = 1 << 20, range(0, 1 << 30), mca(&["btl_tcp_eager_limit"]);
        /// The largest payload of one packet.
        fragment: Bytes = 1 << 20, range(64, 1 << 20), mca(&["btl_tcp_max_send_size"]);
        /// How much of a large message a rail takes at a time, where there are several.
        chunk: Bytes = 256 << 10, range(1, 1 << 30);
        /// How much output may wait in the process for one peer before sends are held back.
        backlog: Bytes = 256 << 10, range(1, 1 << 30);
        /// How many bytes of nonblocking sends may wait to leave together. Zero sends each at once.
        batch: Bytes = 192 << 10, range(0, 1 << 20);
    }
}
