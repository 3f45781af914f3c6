//! Parameters of buffers in GPU memory.

super::settings! {
    /// Parameters of buffers in GPU memory.
    pub struct Gpu in gpu, prefix "gpu_" {
        /// Lets buffers lie in GPU memory once the program has loaded CUDA's or HIP's library. Without it, no call asks
        /// the driver where a buffer lies.
        support: bool = true, mca(&["opal_cuda_support", "mpi_cuda_support"]);
        /// The size of each pinned host buffer that copies to and from a device go through.
        chunk_size: Bytes = 512 << 10, range(64, 1 << 30);
        /// How many such buffers a rank makes at most, for each device that it has buffers on.
        chunks: usize = 32, range(1, 1 << 16);
        /// Lets a long message between the ranks of a node go from device to device.
        ipc: bool = true, mca(&["btl_smcuda_use_cuda_ipc"]);
        /// How many of other ranks' allocations a rank keeps open for that.
        ipc_handles: usize = 64, range(1, 1 << 16);
    }
}
