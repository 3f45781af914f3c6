//! Test hosts: network namespaces with names of their own, joined by bridges. They need root.
//!
//! Host `n` is called `h{n}`. On network `k` it has the interface `eth{k}`, with the address `10.77.{k}.{n + 1}`.
//! Names resolve to network 0. Nothing leads out of the namespaces, and all hosts see this machine's files.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::{Pid, Signal, kill_process};

use crate::{Job, TempDir, packages, prefix, scratch};

/// The namespace that holds the bridges.
const SWITCH: &str = "switch";

/// Dropping them ends every process on them.
pub struct Hosts {
    count: usize,
    /// Starts the name of each namespace.
    prefix: String,
    folder: TempDir,
}

impl Hosts {
    pub fn new(count: usize, networks: usize) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        packages::apt(&["iproute2"]);
        let prefix = format!("dunlin-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let hosts = Self { count, prefix, folder: scratch() };
        hosts.write_files();

        let switch = hosts.namespace(SWITCH);
        let mut script = format!("ip netns add {switch}\n");
        for k in 0..networks {
            script += &format!("ip -n {switch} link add net{k} up type bridge\n");
        }
        for n in 0..count {
            let host = hosts.namespace(&Self::name(n));
            script += &format!("ip netns add {host}\nip -n {host} link set lo up\n");
            for k in 0..networks {
                script += &format!(
                    "ip -n {switch} link add h{n}net{k} up master net{k} type veth peer name eth{k} netns {host}
                     ip -n {host} address add {}/24 dev eth{k}
                     ip -n {host} link set eth{k} up\n",
                    Self::address(n, k)
                );
            }
        }
        // The kernel takes up to a second to call a new link operational.
        for namespace in hosts.namespaces() {
            script +=
                &format!("while ip -n {namespace} link | grep -q '@.*state [^U]'; do sleep 0.05; done\n");
        }
        Job::new("sh").args(["-ec", &script]).run();
        hosts
    }

    pub fn name(host: usize) -> String {
        format!("h{host}")
    }

    pub fn address(host: usize, network: usize) -> String {
        format!("10.77.{network}.{}", host + 1)
    }

    /// A program that takes a host's name and a command, and becomes that command on that host.
    pub fn enter(&self) -> PathBuf {
        self.folder.path().join("enter")
    }

    /// A folder that lasts as long as the hosts.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A command on a host.
    pub fn job(&self, host: usize, program: impl AsRef<OsStr>) -> Job {
        Job::new(self.enter()).arg(Self::name(host)).arg(program)
    }

    /// Runs a shell script on a host, and returns what it printed.
    #[track_caller]
    pub fn run(&self, host: usize, script: &str) -> String {
        self.job(host, "sh").args(["-ec", script]).run().stdout
    }

    /// The launcher on host 0, set to put `ranks_each` ranks on every host. It needs no `sshd`: its remote
    /// shell is a script, so the launcher's own traffic passes through no interface.
    pub fn mpiexec(&self, ranks_each: usize) -> Job {
        let slots: Vec<_> =
            (0..self.count).map(|host| format!("{}:{ranks_each}", Self::name(host))).collect();
        self.job(0, prefix().join("bin/mpiexec"))
            .set("ssh", self.folder.path().join("shell").display())
            .args(["--host", &slots.join(","), "-n", &(self.count * ranks_each).to_string()])
    }

    /// Makes a host's traffic on a network vanish, while its interface stays up.
    pub fn cut(&self, host: usize, network: usize) {
        let port = format!("h{host}net{network}");
        Job::new("ip").args(["-n", &self.namespace(SWITCH), "link", "set", &port, "nomaster"]).run();
    }

    /// Undoes [`cut`](Self::cut).
    pub fn mend(&self, host: usize, network: usize) {
        let (port, bridge) = (format!("h{host}net{network}"), format!("net{network}"));
        Job::new("ip").args(["-n", &self.namespace(SWITCH), "link", "set", &port, "master", &bridge]).run();
    }

    /// The processes on a host.
    pub fn processes(&self, host: usize) -> Vec<Pid> {
        let listed = Job::new("ip").args(["netns", "pids", &self.namespace(&Self::name(host))]).outcome();
        listed.stdout.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?)).collect()
    }

    fn write_files(&self) {
        let (folder, prefix) = (self.folder.path(), &self.prefix);
        let names = (0..self.count).map(|host| format!("{} {}\n", Self::address(host, 0), Self::name(host)));
        fs::write(folder.join("hosts"), names.collect::<String>() + "127.0.0.1 localhost\n").unwrap();
        // `ip netns exec` makes a mount namespace, so the mount is the command's own.
        let enter = format!(
            r#"exec ip netns exec "{prefix}-$1" unshare --uts sh -ec \
               'hostname "$1"; mount --bind "$0" /etc/hosts; shift; exec "$@"' "${{0%/*}}/hosts" "$@""#
        );
        let shell = r#"while case $1 in -o) shift ;; -*) ;; *) false ;; esac; do shift; done
                       host=$1; shift; exec "${0%/*}/enter" "$host" sh -c "$*""#;
        for (name, text) in [("enter", &*enter), ("shell", shell)] {
            fs::write(folder.join(name), format!("#!/bin/sh\n{text}\n")).unwrap();
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
    }

    fn namespace(&self, name: &str) -> String {
        format!("{}-{name}", self.prefix)
    }

    fn namespaces(&self) -> Vec<String> {
        (0..self.count).map(Self::name).chain([SWITCH.into()]).map(|name| self.namespace(&name)).collect()
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        for process in (0..self.count).flat_map(|host| self.processes(host)) {
            // It may have ended since it was listed.
            let _ = kill_process(process, Signal::KILL);
        }
        for namespace in self.namespaces() {
            Job::new("ip").args(["netns", "delete", &namespace]).outcome();
        }
    }
}
