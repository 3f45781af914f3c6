//! Parameters of a rank's life and its waiting.

use dunlin_sys::topology::Synthetic;

super::choice! {
    /// What follows a proven deadlock.
    pub enum Deadlock { Abort = "abort", Keep = "keep", Ignore = "ignore" }
}

super::choice! {
    /// One of MPI's predefined error handlers, named as the standard's info key names it.
    pub enum Errhandler { Fatal = "mpi_errors_are_fatal", Abort = "mpi_errors_abort", Return = "mpi_errors_return" }
}

super::settings! {
    /// Parameters of a rank's life and its waiting.
    pub struct Runtime in runtime, prefix "" {
        /// Makes rank 0 print the version, the ABI and the transports in use at start.
        verbose: bool = false, level(User);
        /// Makes rank 0 print a profile of the job when it finalizes, and write it as JSON and HTML.
        profile: bool = false, level(User), scope(Job);
        /// Where rank 0 writes the profile, with `.json` and `.html` added.
        profile_path: String = "dunlin-profile".into(), level(User);
        /// The file to which rank 0 writes a timeline of the job when it finalizes. Empty means none.
        trace: String = String::new(), level(User), scope(Job);
        /// The most calls and messages that each rank keeps for the timeline.
        trace_events: usize = 500_000, level(User);
        /// Reports mistakes in the program's use of MPI, with their source lines, and makes the job fail.
        /// It turns on `coll_check`, and `strict` unless that is set.
        check: bool = false, level(User), scope(Job);
        /// The error handler that MPI's predefined communicators start with, and that gets errors before
        /// `MPI_Init` and after `MPI_Finalize`.
        initial_errhandler: Errhandler = Errhandler::Fatal, level(User);
        /// The kinds of memory that the program asks MPI to support, such as `system,mpi:alloc_mem`.
        memory_alloc_kinds: String = String::new();
        /// How long `MPI_Comm_connect` waits to be accepted, unless the info key `timeout` says. Zero means for ever.
        connect_timeout: Duration = Duration::from_secs(3600), level(User);
        /// The transports that may be used. Empty means the best for each pair of ranks.
        transports: List = Vec::new(), choices(&["shm", "tcp", "ofi"]), level(User), scope(Job);
        /// A made-up host in hwloc's synthetic form, such as `package:2 numa:2 l3:4 core:8`, to place ranks on
        /// and choose algorithms for. The ranks still run on the real CPUs.
        topology: Synthetic = None, level(Developer), scope(Job);
        /// What follows a proven deadlock: `abort` reports it and ends the job, `keep` reports it and keeps
        /// the job for a debugger, `ignore` says nothing.
        deadlock: Deadlock = Deadlock::Abort, level(User), scope(Job);
        /// How long a rank waits with nothing happening before it counts as blocked.
        stall_time: Duration = Duration::from_millis(500);
        /// How long all threads must be idle before a job that is not provably deadlocked is called stuck.
        stuck_time: Duration = Duration::from_secs(60);
        /// How long a rank polls with nothing happening before it sleeps.
        sleep_after: Duration = Duration::from_millis(5);
    }
}
