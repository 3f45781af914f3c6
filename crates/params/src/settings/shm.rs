//! Parameters of the shared-memory transport.

super::choice! {
    /// The loop that copies a long payload.
    pub enum Kernel { Auto = "auto", Braided = "braided", Straight = "straight", String = "string", Streaming = "streaming" }
}

super::choice! {
    /// How often a message above the eager limit is copied while its sender waits.
    pub enum Copies { Auto = "auto", Two = "two", One = "one", Halves = "halves" }
}

super::choice! {
    /// The length of the pieces that a long message is cut into.
    pub enum Piece { Auto = "auto", Short = "8k", Medium = "16k", Long = "32k" }
}

super::settings! {
    /// Parameters of the shared-memory transport.
    pub struct Shm in shm, prefix "shm_" {
        /// The longest message that is sent within a node without waiting for its receive.
        eager_limit: Bytes = 128 << 10, range(0, 1 << 30), mca(&["btl_sm_eager_limit", "btl_vader_eager_limit"]);
        /// The largest piece of a message; a quarter of `shm_channel_size` at most.
        fragment_size: Bytes = 32 << 10, range(64, 32 << 10),
            mca(&["btl_sm_max_send_size", "btl_vader_max_send_size"]);
        /// The packets that a queue or ring holds, rounded up to a power of two.
        slots: usize = 512, range(8, 1 << 16), scope(Job);
        /// The payload that a queue or ring holds, rounded up to a power of two.
        channel_size: Bytes = 256 << 10, range(1 << 10, 1 << 26), scope(Job);
        /// How many senders may each have a ring to one rank. On a node with more senders, half as many may.
        /// The others use mailboxes.
        rings: usize = 7, range(0, 63), scope(Job), mca(&["btl_sm_fbox_max", "btl_vader_fbox_max"]);
        /// How many senders may each have a mailbox of 4 KiB at one rank, on a node with more senders than `shm_rings`.
        /// The nearest ranks get them, and the others share a queue.
        mailboxes: usize = 256, range(0, 1024), scope(Job);
        /// The packets that a sender sends before it asks for a ring.
        ring_threshold: usize = 16, range(1, 1 << 30),
            mca(&["btl_sm_fbox_threshold", "btl_vader_fbox_threshold"]);
        /// A ring is recalled if it carried none of this many packets that its rank received.
        ring_idle: usize = 4096, range(1, 1 << 30), level(Developer);
        /// How many buffers of 32 KiB a rank contributes to those that change hands with long messages, and how
        /// many it holds at most. On a node with mailboxes, half as many.
        parcels: usize = 32, range(0, 64), scope(Job), level(Developer);
        /// Lets ranks copy a large message between their buffers through the kernel.
        kernel_copy: bool = true;
        /// Lets a sender store long payloads past the caches, where that is found to be quicker.
        past_cache: bool = true;
        /// Forces the way in which senders store long payloads. By default the quickest is measured.
        write: Kernel = Kernel::Auto, scope(Job), level(Developer);
        /// Forces the way in which receivers copy long payloads. By default the quickest is measured.
        read: Kernel = Kernel::Auto, level(Developer);
        /// Forces two copies, one by the receiver, or one by both ends for half each, for a message above the eager limit whose
        /// sender waits. By default the quickest is measured.
        copies: Copies = Copies::Auto, level(Developer);
        /// Forces the length of the pieces in which long messages come. By default the quickest is measured.
        piece: Piece = Piece::Auto, level(Developer);
    }
}
