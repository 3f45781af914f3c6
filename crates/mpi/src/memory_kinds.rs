//! The kinds of memory that calls accept (MPI 5.0, section 11.4.3).

/// The info key that asks for kinds, and tells those that are supported.
pub const KINDS_KEY: &str = "mpi_memory_alloc_kinds";

const DEFAULT: [&str; 2] = ["mpi", "system"];
const RESTRICTED: [&str; 3] = ["mpi:alloc_mem", "mpi:win_allocate", "mpi:win_allocate_shared"];

/// Lists the supported kinds: first those that were `requested`, as they were spelt there, and then the others.
pub fn supported_kinds(requested: &str) -> String {
    let is_supported = |kind: &&str| DEFAULT.contains(kind) || RESTRICTED.contains(kind);
    let mut kinds: Vec<_> = requested.split(',').map(str::trim).filter(is_supported).collect();
    let rest: Vec<_> = DEFAULT.into_iter().filter(|kind| !kinds.contains(kind)).collect();
    kinds.extend(rest);
    kinds.join(",")
}

impl crate::Group {
    /// The kinds of the session or the world that the group derives from.
    pub fn memory_kinds(&self) -> String {
        let launched = &dunlin_params::get().runtime.memory_alloc_kinds;
        supported_kinds(self.session().and_then(crate::Session::requested_kinds).unwrap_or(launched))
    }
}
