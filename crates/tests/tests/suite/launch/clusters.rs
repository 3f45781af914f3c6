//! Jobs on test hosts, started through a real `sshd`, a real Slurm, Hydra and Open MPI's `mpirun`.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use dunlin_tests::{Hosts, Job, Program, Running, packages, prefix};
use rustix::process::{Pid, Signal, kill_process};

use super::{assert_all_end, eventually, pids, ranks};

/// What `ranks where` prints with two ranks on each of three hosts.
fn two_on_each() -> Vec<String> {
    (0..6).map(|rank| format!("{rank}: program 0, among 2 on h{}", rank / 2)).collect()
}

/// Runs some of Intel's prebuilt benchmarks, of both kinds, after `launcher`.
fn run_intels_benchmarks(launcher: Job) {
    let benchmarks = packages::venv(&["impi-rt==2021.18.1"]).join("bin/IMB-MPI1");
    // Only our own launcher redirects; under any other the user names the library.
    let preload = format!("LD_PRELOAD={}", prefix().join("lib/libmpi.so.12").display());
    let job = launcher.args(["env", &preload, "DUNLIN_VERBOSE=1"]).arg(benchmarks);
    let outcome = job.args("-npmin 6 -iter 2 -msglog 17:18 Sendrecv Allreduce Alltoall".split(' ')).run();
    outcome.assert_prints("All processes entering MPI_Finalize").assert_prints("#processes = 6");
    assert!(outcome.stderr.contains("dunlin:") && outcome.stderr.contains("tcp"), "{outcome}");
}

/// Three hosts, each with an `sshd` that admits one key, made for the purpose.
struct Ssh {
    _servers: Vec<Running>,
    hosts: Hosts,
}

impl Ssh {
    fn start() -> Self {
        packages::apt(&["openssh-client", "libwrap0"]);
        let hosts = Hosts::new(3, 1);
        let folder = hosts.folder().display().to_string();
        // The server is unpacked and not installed, which would start it on the real machine.
        let prepare = format!(
            "apt-get -qq download openssh-server && dpkg -x openssh-server*.deb server
             ssh-keygen -qt ed25519 -N '' -f key && echo \"* $(cat key.pub)\" > known
             printf 'root:*:0:0::{folder}:/bin/sh\\nsshd:*:999:65534::/:/bin/false\\n' > passwd
             mkdir .ssh && echo 'echo noise from a login script' > .ssh/rc
             printf 'IdentityFile {folder}/key\\nIdentitiesOnly yes\\nUserKnownHostsFile {folder}/known\\n' > client"
        );
        Job::new("sh").args(["-ec", &prepare]).dir(&folder).run();
        // A mount on /etc/passwd alone would be undone when another test's package adds a user.
        let serve = format!(
            "cp -a /etc {folder}/etc$$; cp {folder}/passwd {folder}/etc$$; mount --bind {folder}/etc$$ /etc
             mount -t tmpfs none /run; mkdir /run/sshd
             exec {folder}/server/usr/sbin/sshd -De -f /dev/null -h {folder}/key \
                  -o AuthorizedKeysFile={folder}/key.pub -o StrictModes=no -o PasswordAuthentication=no"
        );
        let mut servers: Vec<_> =
            (0..3).map(|host| hosts.job(host, "sh").args(["-ec", &serve]).spawn()).collect();
        servers.iter_mut().for_each(|server| server.wait_for("Server listening on 0.0.0.0", 1));
        Self { _servers: servers, hosts }
    }

    /// With a fan-out of one, h0 starts h1, and h1 starts h2.
    fn mpiexec(&self) -> Job {
        let arguments = format!("-F {}/client", self.hosts.folder().display());
        let job = self
            .hosts
            .job(0, prefix().join("bin/mpiexec"))
            .set("ssh_args", arguments)
            .set("launch_fanout", 1);
        job.args(["--host", "h0:2,h1:2,root@h2:2"])
    }

    /// A job that waits, and its ranks' processes in order.
    fn waiting(&self, launcher: Job) -> (Running, Vec<i32>) {
        let mut job = launcher.arg(ranks()).args(["wait_for_file", "/never"]).spawn();
        job.wait_for("ready", 6);
        let mut lines: Vec<_> = job.stdout().lines().map(String::from).collect();
        lines.sort();
        (job, pids(&lines.join("\n")))
    }
}

fn parent_of(pid: i32) -> i32 {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    status.rsplit_once(") ").unwrap().1.split(' ').nth(1).unwrap().parse().unwrap()
}

fn kill(pid: i32) {
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
}

#[test]
fn jobs_run_over_ssh() {
    let ssh = Ssh::start();
    assert_eq!(
        ssh.mpiexec().arg(ranks()).arg("where").run().assert_no_stderr().sorted_lines(),
        two_on_each()
    );
    run_intels_benchmarks(ssh.mpiexec());

    let odd = OsStr::from_bytes(b"a b'\"$(x)\\;\n\xff");
    let check = r#"[ "$0" = "$ODD" ] && printf %s "$0" | wc -c && cat"#;
    let outcome = ssh
        .mpiexec()
        .args(["--stdin", "5", "sh", "-c", check])
        .arg(odd)
        .env("ODD", odd)
        .stdin("input\n")
        .run();
    assert_eq!(outcome.sorted_lines(), ["13", "13", "13", "13", "13", "13", "input"]);

    let spawned = ssh.mpiexec().args(["-n", "1"]).arg(ranks()).args(["spawn", "h2"]).run();
    assert_eq!(spawned.sorted_lines(), ["0: program 0, among 2 on h2", "1: program 0, among 2 on h2"]);
    ssh.mpiexec().arg(ranks()).arg("names").run();
    ssh.mpiexec()
        .arg(ranks())
        .arg("deadlock")
        .outcome()
        .assert_failed_with("deadlock")
        .assert_failed_with("MPI_Recv");

    let (_job, _) = ssh.waiting(ssh.mpiexec());
    let dump_on_h2 = || ssh.hosts.job(2, prefix().join("bin/dunlin")).arg("dump").run().stdout;
    eventually("the receives show", || dump_on_h2().contains("tag 77"));
}

#[test]
fn every_fault_ends_a_job_over_ssh_and_leaves_nothing() {
    let ssh = Ssh::start();
    let (job, processes) = ssh.waiting(ssh.mpiexec());
    kill(processes[5]);
    assert_eq!(job.wait().assert_failed_with("rank 5 on h2 was killed by signal 9").code(), 137);
    assert_all_end(&processes);

    let (job, processes) = ssh.waiting(ssh.mpiexec());
    kill(parent_of(processes[2]));
    job.wait().assert_failed_with("lost h1, the host of ranks 2-3");
    assert_all_end(&processes);

    let (job, processes) = ssh.waiting(ssh.mpiexec());
    job.signal(Signal::KILL);
    assert_all_end(&processes);

    let (job, processes) = ssh.waiting(ssh.mpiexec().set("host_timeout", "2s"));
    ssh.hosts.cut(2, 0);
    job.wait().assert_failed_with("lost h2, the host of ranks 4-5: it has been silent");
    assert_all_end(&processes);
}

#[test]
fn a_job_over_ssh_outlives_an_outage_within_the_timeouts() {
    let ssh = Ssh::start();
    let stop = ssh.hosts.folder().join("stop");
    let launcher = ssh.mpiexec().set("host_timeout", "4s").set("tcp_timeout", "4s");
    let mut job = launcher.arg(Program::new("network/traffic.c").build()).arg("stream").arg(&stop).spawn();
    job.wait_for("streaming", 6);
    // The kernel retransmits after 3 s and next after 6.2 s, so the host is silent for longer than the timeouts.
    ssh.hosts.cut(2, 0);
    std::thread::sleep(std::time::Duration::from_millis(3500));
    ssh.hosts.mend(2, 0);
    fs::write(stop, "").unwrap();
    let outcome = job.wait();
    assert!(outcome.status.success(), "{outcome}");
}

#[test]
fn jobs_run_under_slurm() {
    packages::apt(&["slurmctld", "slurmd", "slurm-client", "munge", "libpmix-dev"]);
    let hosts = Hosts::new(3, 1);
    let folder = hosts.folder().display().to_string();
    let settings = format!(
        "ClusterName=test\nSlurmctldHost=h0\nSlurmUser=root\nAuthInfo=socket={folder}/munge\nMailProg=/bin/true
         ProctrackType=proctrack/pgid\nTaskPlugin=task/none\nSelectType=select/cons_tres\nReturnToService=2
         StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/%n\nTmpFS={folder}/%n
         SlurmctldPidFile={folder}/ctld.pid\nSlurmdPidFile={folder}/%n.pid\nSlurmdParameters=config_overrides
         NodeName=h[0-2] CPUs=2\nPartitionName=all Nodes=ALL Default=YES\n"
    );
    fs::write(hosts.folder().join("slurm.conf"), settings).unwrap();
    fs::write(hosts.folder().join("cgroup.conf"), "CgroupPlugin=cgroup/v1\n").unwrap();
    let on = |host, line: &str| {
        let mut words = line.split(' ');
        hosts
            .job(host, words.next().unwrap())
            .args(words)
            .env("SLURM_CONF", format!("{folder}/slurm.conf"))
            .dir(&folder)
    };
    on(0, &format!("mungekey --keyfile={folder}/munge.key")).run();
    let files = ["socket=/munge", "key-file=/munge.key", "pid-file=/munge.pid", "seed-file=/munge.seed"];
    let files = files.map(|option| format!("--{}", option.replace('=', &format!("={folder}")))).join(" ");
    let _munge = on(0, &format!("munged --foreground --force {files}")).spawn();
    eventually("munged listens", || hosts.folder().join("munge").exists());
    let _daemons =
        [on(0, "slurmctld -D"), on(0, "slurmd -D"), on(1, "slurmd -D"), on(2, "slurmd -D")].map(Job::spawn);
    eventually("the nodes are up", || {
        on(0, "sinfo --noheader --format=%t,%D").outcome().stdout == "idle,3\n"
    });

    let inside = format!("salloc --quiet -N3 -n6 {}", prefix().join("bin/mpiexec").display());
    for launcher in ["srun -N3 -n6 --mpi=pmi2", "srun -N3 -n6 --mpi=pmix", &inside] {
        assert_eq!(
            on(0, launcher).arg(ranks()).arg("where").run().sorted_lines(),
            two_on_each(),
            "{launcher}"
        );
        run_intels_benchmarks(on(0, launcher));
        on(0, launcher).arg(ranks()).args(["end", "abort7"]).outcome().assert_failed_with("MPI_Abort");
    }
    let steps = on(0, &inside).set("launch_fanout", 1).args(["printenv", "SLURM_STEP_ID"]).run();
    assert_eq!(steps.sorted_lines(), ["0"; 6]);
    on(0, "srun -N3 -n3 --mpi=pmi2").arg(ranks()).arg("names").run();
    xtask::run(&mut xtask::cargo(&["build", "--package", "dunlin", "--example", "pi"])).unwrap();
    let in_rust = on(0, "srun -N3 -n6 --mpi=pmix").arg(xtask::target().join("debug/examples/pi"));
    assert_eq!(in_rust.run().stdout, "6 ranks: 3.1415926536\n");
    let every_byte = on(0, &inside)
        .args(["--stdin", "5", "od", "-An", "-v", "-tu1", "-w1"])
        .stdin(Vec::from_iter(0..=255))
        .run();
    assert!(every_byte.stdout.split_whitespace().eq((0..=255).map(|byte| byte.to_string())), "{every_byte}");
    on(0, "srun -n2 --mpi=none").arg(ranks()).arg("hello").outcome().assert_failed_with("srun --mpi=pmi2");
}

#[test]
fn jobs_run_under_hydra() {
    let (hosts, mpich) = (Hosts::new(3, 1), packages::conda(&["mpich=5.0.2"]));
    let hydra = || {
        let job = hosts.job(0, mpich.join("bin/mpiexec.hydra")).args(["-hosts", "h0:2,h1:2,h2:2", "-n", "6"]);
        job.args(["-launcher", "rsh", "-launcher-exec"]).arg(hosts.folder().join("shell"))
    };
    assert_eq!(hydra().arg(ranks()).arg("where").run().assert_no_stderr().sorted_lines(), two_on_each());
    assert_eq!(hydra().arg("-pmi-port").arg(ranks()).arg("where").run().sorted_lines(), two_on_each());
    run_intels_benchmarks(hydra());
    assert_eq!(
        hydra().arg(ranks()).args(["nest", &format!("{} hello", ranks().display())]).run().sorted_lines(),
        ["0 of 1"; 6]
    );
    assert_eq!(hydra().arg(ranks()).args(["end", "abort7"]).outcome().code(), 7);
    hydra().arg(ranks()).arg("names").run();
}

#[test]
fn jobs_run_under_open_mpis_mpirun() {
    let (hosts, open_mpi) = (Hosts::new(1, 1), packages::conda(&["openmpi=5.0.11"]));
    let mpirun = || {
        let job = hosts
            .job(0, open_mpi.join("bin/mpirun"))
            .set("pmix_library", open_mpi.join("lib/libpmix.so.2").display());
        job.args(["--allow-run-as-root", "--oversubscribe", "-n", "3"]).arg(ranks())
    };
    assert_eq!(mpirun().arg("hello").run().assert_no_stderr().sorted_lines(), ["0 of 3", "1 of 3", "2 of 3"]);
    assert_eq!(
        mpirun().args(["nest", &format!("{} hello", ranks().display())]).run().sorted_lines(),
        ["0 of 1"; 3]
    );
    assert_eq!(mpirun().args(["end", "abort7"]).outcome().code(), 7);
    mpirun().arg("names").run();
}
