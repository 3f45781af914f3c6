//! Parameters of the launcher and the compiler wrappers.

super::choice! {
    /// What follows from a rank's nonzero exit status.
    pub enum NonzeroStatus { Abort = "abort", Report = "report", Ignore = "ignore" }
}

super::choice! {
    /// How the launcher starts its agent on another host.
    pub enum Launcher { Auto = "auto", Ssh = "ssh", Slurm = "slurm", Pbs = "pbs", Lsf = "lsf", Sge = "sge", Flux = "flux", Fork = "fork" }
}

super::choice! {
    /// One of the binary interfaces of the C library.
    pub enum WrapperAbi { Mpich = "mpich", Standard = "standard", OpenMpi = "openmpi" }
}

super::settings! {
    /// Parameters of the launcher and the compiler wrappers.
    pub struct Launch in launch, prefix "" {
        /// The host file to use when the command line names no hosts.
        hostfile: String = String::new(), level(User), mca(&["orte_default_hostfile", "prte_default_hostfile"]);
        /// The value of `--map-by` when the command line has none.
        map_by: String = String::new(), level(User),
            mca(&["rmaps_base_mapping_policy", "rmaps_default_mapping_policy"]);
        /// The value of `--bind-to` when the command line has none.
        bind_to: String = String::new(), level(User),
            mca(&["hwloc_base_binding_policy", "hwloc_default_binding_policy"]);
        /// How to reach other hosts. `auto` is the batch system inside one of its jobs, and `ssh` elsewhere;
        /// `fork` starts every host's ranks on this machine.
        launcher: Launcher = Launcher::Auto, level(User);
        /// The remote shell, with any arguments of its own.
        ssh: String = "ssh".into(), level(User), mca(&["plm_rsh_agent", "plm_ssh_agent", "orte_rsh_agent"]);
        /// More arguments for the remote shell, quoted as in a shell.
        ssh_args: String = String::new(), level(User), mca(&["plm_rsh_args", "plm_ssh_args"]);
        /// How many agents each agent starts. With at least the number of hosts, the first host starts all.
        launch_fanout: usize = 32, range(1, 1 << 20), mca(&["routed_radix"]);
        /// How long another host may take to start its agent.
        launch_timeout: Duration = Duration::from_secs(120);
        /// The longest outage of a host that a job survives. It ends after twice this silence. Zero means never.
        host_timeout: Duration = Duration::from_secs(20);
        /// How long ranks have between a request to end and SIGKILL.
        kill_grace: Duration = Duration::from_secs(1), mca(&["odls_base_sigkill_timeout"]);
        /// What follows when a rank that has not called `MPI_Init` exits with a nonzero status: `abort` ends the job,
        /// `report` lets the others finish, and `ignore` counts it as 0, also after `MPI_Finalize`.
        nonzero_status: NonzeroStatus = NonzeroStatus::Abort, level(User);
        /// Makes programs that were built for another MPI load Dunlin in its place.
        redirect: bool = true, level(User);
        /// The PMIx library to load under `srun --mpi=pmix` or Open MPI's `mpirun`.
        pmix_library: String = "libpmix.so.2".into(), level(User);
        /// The C compiler behind `mpicc` and `oshcc`. Empty means `cc`.
        cc: String = String::new(), level(User);
        /// The C++ compiler behind `mpicxx` and `oshc++`. Empty means `c++`.
        cxx: String = String::new(), level(User);
        /// The Fortran compiler behind `mpifort`. Empty means `gfortran`.
        fc: String = String::new(), level(User);
        /// The ABI that the compiler wrappers build for, unless a flag names another.
        wrapper_abi: WrapperAbi = WrapperAbi::Mpich, level(User);
    }
}
