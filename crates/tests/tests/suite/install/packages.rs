//! The tarball, the wheel and the crates. They are built without optimisation, and share what builds they can.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use dunlin_tests::{Job, Program, TempDir, mpiexec, root, scratch};

use super::{compile_and_run, heat};

const BUILD_SECONDS: u64 = 1200;

#[test]
fn the_tarball_works_where_it_is_unpacked() {
    let made =
        Job::new("cargo").args(["xtask", "dist", "--profile", "dev"]).dir(root()).limit(BUILD_SECONDS).run();
    let folder = scratch();
    Job::new("tar").args(["--strip-components=1", "-xf", made.stdout.trim()]).dir(folder.path()).run();
    compile_and_run(folder.path(), folder.path());
}

#[test]
fn the_wheel_serves_python_and_c() {
    let (venv, wheels) = (venv(), scratch());
    pip(&venv, "wheel").arg(root()).arg("--wheel-dir").arg(wheels.path()).run();
    let wheel = fs::read_dir(wheels.path()).unwrap().next().unwrap().unwrap().path();
    pip(&venv, "install").arg(wheel).run();
    check_environment(&venv);

    Job::new(venv.path().join("bin/pip")).args(["uninstall", "--yes", "dunlin-mpi"]).run();
    assert!(!venv.path().join("lib/libmpi.so.12").exists());
}

#[test]
fn pip_installs_from_git() {
    let (venv, repository) = (venv(), Repository::new());
    repository.building(pip(&venv, "install")).arg(format!("git+{}", repository.url())).run();
    check_environment(&venv);
}

#[test]
fn cargo_installs_the_launcher_and_a_new_project_depends_on_the_crate() {
    let (repository, folder) = (Repository::new(), scratch());
    let cargo =
        |arguments: &[&str]| repository.building(Job::new("cargo").args(arguments).dir(folder.path()));
    cargo(&["install", "--debug", "--locked", "--root", ".", "--git", &repository.url(), "dunlin-cli"]).run();

    cargo(&["init", "--vcs", "none", "--name", "pi"]).run();
    cargo(&["add", "dunlin", "--git", &repository.url()]).run();
    fs::copy(root().join("crates/dunlin/examples/pi.rs"), folder.path().join("src/main.rs")).unwrap();
    cargo(&["run"]).run().assert_prints("4 ranks: 3.14159");
    let launcher = Job::new(folder.path().join("bin/dunlin")).args(["run", "-n", "3"]);
    launcher.arg(shared_target().join("debug/pi")).run().assert_prints("3 ranks: 3.14159");
    mpiexec().args(["-n", "2"]).arg(shared_target().join("debug/pi")).run().assert_prints("2 ranks: 3.14159");

    let launcher = Job::new(folder.path().join("bin/dunlin")).args(["run", "-n", "4"]);
    launcher.arg(Program::new(heat()).build()).args(["32", "10"]).run().assert_prints("4 ranks");
}

#[test]
fn the_crates_can_be_packaged_and_built_from_their_packages() {
    let repository = Repository::new();
    let package =
        Job::new("cargo").args(["package", "--workspace", "--locked"]).dir(repository.folder.path());
    let metadata = Job::new("cargo").args(["metadata", "--no-deps", "--format-version=1"]).dir(root()).run();
    let metadata: serde_json::Value = serde_json::from_str(&metadata.stdout).unwrap();
    let unpublished =
        metadata["packages"].as_array().unwrap().iter().filter(|each| !each["publish"].is_null());
    let exclusions = unpublished.flat_map(|each| ["--exclude", each["name"].as_str().unwrap()]);
    // Cargo takes a packaged version never to change, so a shared folder would serve an earlier run's crates.
    let target = scratch();
    let made = repository.building(package).args(exclusions).arg("--target-dir").arg(target.path()).run();
    assert!(made.stderr.contains("Verifying dunlin v"), "{made}");
}

fn venv() -> TempDir {
    let folder = scratch();
    Job::new("python3").args(["-m", "venv"]).arg(folder.path()).run();
    folder
}

fn pip(venv: &TempDir, verb: &str) -> Job {
    Job::new(venv.path().join("bin/pip"))
        .args([verb, "--config-settings", "profile=dev"])
        .limit(BUILD_SECONDS)
}

/// What a user does next, in an environment that has the wheel.
fn check_environment(venv: &TempDir) {
    const APP: &str = "from mpi4py import MPI\n\
                       total = MPI.COMM_WORLD.allreduce(MPI.COMM_WORLD.rank + 1)\n\
                       print(MPI.Get_library_version().split()[0], total)";
    pip(venv, "install").arg("mpi4py==4.1.2").run();
    fs::write(venv.path().join("app.py"), APP).unwrap();
    let shell =
        |command| Job::new("sh").args(["-c", &format!(". bin/activate && {command}")]).dir(venv.path());
    assert_eq!(shell("mpiexec -n 4 python app.py").run().stdout, "Dunlin 10\n".repeat(4));
    assert_eq!(shell("python app.py").run().stdout, "Dunlin 1\n");
    compile_and_run(venv.path(), venv.path());
    // Debian's name for the library, which is a link in other installations.
    shell("python -c \"import ctypes; ctypes.CDLL('lib/libmpich.so.12').MPI_Init\"").run();
}

/// The working tree as a git repository of its own. There is one at a time, as their builds share a folder.
struct Repository {
    folder: TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl Repository {
    fn new() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let (_turn, folder) = (TURN.lock().unwrap_or_else(PoisonError::into_inner), scratch());
        let git = |tree: &Path| Job::new("git").env("GIT_DIR", folder.path().join(".git")).dir(tree);
        Job::new("git").args(["init", "--quiet"]).arg(folder.path()).run();
        git(root()).args(["--work-tree=.", "add", "--all"]).run();
        git(root())
            .args(["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-qm", "Snapshot"])
            .run();
        git(folder.path()).args(["reset", "--quiet", "--hard"]).run();
        Self { folder, _turn }
    }

    fn url(&self) -> String {
        format!("file://{}", self.folder.path().display())
    }

    fn building(&self, job: Job) -> Job {
        let job = job.env("CARGO_TARGET_DIR", shared_target()).env("CARGO_INCREMENTAL", "0");
        job.env("CARGO_PROFILE_DEV_DEBUG", "false").limit(BUILD_SECONDS)
    }
}

fn shared_target() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages")
}
