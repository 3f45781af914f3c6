//! An emulated Linux machine with a real verbs stack (Soft-RoCE) and a real NFS server. It needs root and Debian 12.
//!
//! The guest has no network device, and nothing is loaded into this machine's kernel. It sees `/usr`, the
//! installation, Cargo's target folder and the cache of packages read-only at their usual paths, so a [`Job`] runs
//! there as it is. A boot is costly: give each many steps.
//!
//! ```text
//! let mut guest = Guest::new();
//! guest.script("devices", "nic 0; nic 1");
//! guest.job("order", Guest::two_nodes().arg(Program::new("p2p/order.c").build()).set("transports", "ofi"));
//! guest.job("as a user", Guest::two_nodes().arg(program).under(["as_user"]));
//! guest.run()["order"].assert_no_stderr();
//! ```
//!
//! `guest/helpers` describes the commands `nic`, `nfs` and `as_user`. Debian's libfabric is on the library path.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use crate::{Job, Outcome, mpiexec, packages, prefix, root, scratch};

const BOOT_SECONDS: u64 = 300;

/// The steps of one boot. They run in order, as root, in `/tmp`; a failure does not stop the later ones.
#[must_use]
pub struct Guest {
    /// Folders of this machine, and whether the guest may write them.
    shares: Vec<(PathBuf, bool)>,
    steps: Vec<(String, Job)>,
}

impl Default for Guest {
    fn default() -> Self {
        Self::new()
    }
}

impl Guest {
    pub fn new() -> Self {
        let cache = xtask::packages::cache().expect("the cache of packages");
        let folders = ["/usr".into(), prefix().into(), xtask::target(), cache];
        Self { shares: folders.map(|folder| (folder, false)).into(), steps: Vec::new() }
    }

    /// The launcher, set to start one rank on each of two nodes. They share the kernel and its devices.
    pub fn two_nodes() -> Job {
        mpiexec().args(["-launcher", "fork", "--host", "a,b"])
    }

    /// Lets the guest read and write `folder`, at the same path.
    pub fn share(&mut self, folder: impl Into<PathBuf>) {
        self.shares.push((folder.into(), true));
    }

    /// Adds a step. Past the job's time limit it is ended, with the status 124 or 137.
    pub fn job(&mut self, name: impl Into<String>, job: Job) {
        let name = name.into();
        assert!(self.steps.iter().all(|(other, _)| *other != name), "two steps are called {name:?}");
        self.steps.push((name, job));
    }

    /// Adds a step for BusyBox's shell, which stops at the first command that fails.
    pub fn script(&mut self, name: impl Into<String>, script: &str) {
        self.job(name, Job::new("/bin/sh").args(["-ec", script]));
    }

    /// Boots the guest, in which every step must succeed.
    #[track_caller]
    pub fn run(self) -> BTreeMap<String, Outcome> {
        let outcomes = self.outcomes();
        let failed = outcomes.values().filter(|outcome| !outcome.status.success());
        let report: String = failed.map(|outcome| format!("\n{outcome}")).collect();
        assert!(report.is_empty(), "steps failed in the guest:{report}");
        outcomes
    }

    /// Boots the guest, and returns how each step ended, by name.
    #[track_caller]
    pub fn outcomes(self) -> BTreeMap<String, Outcome> {
        let boot = scratch();
        for name in ["init", "helpers"] {
            fs::copy(scripts().join(name), boot.path().join(name)).unwrap();
        }
        let folder = |index: usize| boot.path().join(format!("steps/{index:04}"));
        for (index, (_, job)) in self.steps.iter().enumerate() {
            fs::create_dir_all(folder(index)).unwrap();
            fs::write(folder(index).join("command"), job.to_shell()).unwrap();
            fs::write(folder(index).join("stdin"), job.input()).unwrap();
        }
        let seconds = self.steps.iter().map(|(_, job)| job.seconds()).sum::<u64>();
        let console = self.emulator(boot.path()).limit(BOOT_SECONDS + seconds).run();

        let outcome = |(index, (name, job)): (usize, (String, Job))| {
            let read = |file| match fs::read(folder(index).join(file)) {
                Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
                Err(_) => panic!("the guest stopped in the step {name:?}: {console}"),
            };
            let outcome = Outcome {
                status: ExitStatus::from_raw(read("status").trim().parse::<i32>().unwrap() << 8),
                stdout: read("stdout"),
                stderr: read("stderr"),
                command: format!("{name}: {}", job.to_shell()),
            };
            (name, outcome)
        };
        self.steps.into_iter().enumerate().map(outcome).collect()
    }

    /// The emulator's command. It also lists the shared folders in `boot`, for the guest to mount.
    fn emulator(&self, boot: &Path) -> Job {
        let image = image();
        let export = |tag: &str, folder: &Path, is_writable: bool| {
            let path = folder.display().to_string().replace(',', ",,");
            let readonly = if is_writable { "off" } else { "on" };
            let options = format!("security_model=none,multidevs=remap,readonly={readonly}");
            ["-virtfs".into(), format!("local,mount_tag={tag},path={path},{options}")]
        };
        let mut qemu = Job::new("qemu-system-x86_64")
            .args("-accel tcg -cpu max -smp 2 -m 3G -nic none -nographic -no-reboot -monitor none".split(' '))
            .args(["-kernel", "vmlinuz", "-initrd", "initrd.cpio"])
            .args(["-append", "console=ttyS0 quiet panic=-1 mitigations=off"])
            .args(export("boot", boot, true))
            .args(export("image", &image, false))
            .dir(&image);
        let mut mounts = String::from("image ro,cache=loose /image\n");
        // A folder is mounted before those inside it.
        let mut shares = self.shares.clone();
        shares.sort();
        for (index, (folder, is_writable)) in shares.iter().enumerate() {
            qemu = qemu.args(export(&format!("share{index}"), folder, *is_writable));
            let options = if *is_writable { "cache=mmap" } else { "ro,cache=loose" };
            mounts += &format!("share{index} {options} {}\n", folder.display());
        }
        fs::write(boot.join("shares"), mounts).unwrap();
        qemu
    }
}

fn scripts() -> PathBuf {
    root().join("crates/tests/guest")
}

/// The folder that `guest/unpack` has filled.
fn image() -> PathBuf {
    packages::apt(&["qemu-system-x86"]);
    let unpack = scripts().join("unpack");
    let make = |folder: &Path| {
        fs::create_dir_all(folder)?;
        xtask::run(Command::new(&unpack).current_dir(folder))
    };
    xtask::packages::cached("guest", &[&fs::read_to_string(&unpack).unwrap()], make)
        .expect("the guest's image")
}
