//! The kinds of memory that calls accept (MPI 5.0, section 11.4.3).

use dunlin_gpu::Vendor;

/// The info key that asks for kinds, and tells those that are supported.
pub const KINDS_KEY: &str = "mpi_memory_alloc_kinds";

const DEFAULT: [&str; 2] = ["mpi", "system"];
const RESTRICTED: [&str; 3] = ["mpi:alloc_mem", "mpi:win_allocate", "mpi:win_allocate_shared"];

/// By [`Vendor`], as the standard's side document on memory allocation kinds names them. Both have these restrictors.
const GPU: [&str; 2] = ["cuda", "rocm"];
const GPU_RESTRICTORS: [&str; 3] = ["host", "device", "managed"];

/// Lists the supported kinds: first those that were `requested`, as they were spelt there, and then the others. Of
/// GPUs' kinds, those others are the ones whose driver is loaded.
pub fn supported_kinds(requested: &str) -> String {
    let is_of_gpu = |kind: &str| {
        let (name, restrictor) = kind.split_once(':').unwrap_or((kind, GPU_RESTRICTORS[0]));
        GPU.contains(&name) && GPU_RESTRICTORS.contains(&restrictor) && dunlin_gpu::is_supported()
    };
    let is_supported = |kind: &&str| DEFAULT.contains(kind) || RESTRICTED.contains(kind) || is_of_gpu(kind);
    let mut kinds: Vec<_> = requested.split(',').map(str::trim).filter(is_supported).collect();
    let loaded = dunlin_runtime::has_started().then(dunlin_gpu::vendors).into_iter().flatten();
    let others = DEFAULT.into_iter().chain(loaded.map(|vendor: Vendor| GPU[vendor as usize]));
    let rest: Vec<_> = others.filter(|kind| !kinds.contains(kind)).collect();
    kinds.extend(rest);
    kinds.join(",")
}

impl From<dunlin_gpu::Error> for crate::Error {
    #[cold]
    fn from(error: dunlin_gpu::Error) -> Self {
        error!(Other, "{error}")
    }
}

impl crate::Group {
    /// The kinds of the session or the world that the group derives from.
    pub fn memory_kinds(&self) -> String {
        let launched = &dunlin_params::get().runtime.memory_alloc_kinds;
        supported_kinds(self.session().and_then(crate::Session::requested_kinds).unwrap_or(launched))
    }
}
