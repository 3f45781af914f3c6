//! The tarball, the wheel, the crates and the packages. They are built without optimisation, and share what builds they can.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use dunlin_tests::{Job, Program, TempDir, mpiexec, packages, root, scratch};

use super::{compile_and_run, heat, on_a_copy_of_the_system};

const BUILD_SECONDS: u64 = 1200;

#[test]
fn the_tarball_works_where_it_is_unpacked_and_on_the_oldest_glibc() {
    let folder = scratch();
    Job::new("tar").args(["--strip-components=1", "-xf", &pack("dist")]).dir(folder.path()).run();
    compile_and_run(folder.path(), folder.path());
    check_symbol_versions(folder.path());

    let environment = xtask::glibc::environment().unwrap();
    let old = xtask::glibc::sysroot(&environment).join("lib64");
    let path = std::env::join_paths([&old, &environment.join("lib"), &folder.path().join("lib")]).unwrap();
    let loader = || Job::new(old.join("ld-2.28.so")).arg("--library-path").arg(&path).dir(folder.path());
    loader().args(["bin/dunlin", "info"]).run().assert_no_stderr();
    for library in ["libmpi.so.12", "libmpi.so.40", "libmpi_abi.so.1", "libmpifort.so.12"] {
        let job = loader().arg(format!("lib/{library}")).env("LD_TRACE_LOADED_OBJECTS", "1");
        let bound = job.env("LD_BIND_NOW", "1").env("LD_WARN", "1").run();
        bound.assert_no_stderr().assert_prints(old.join("libc.so.6").to_str().unwrap());
    }
}

#[test]
fn the_debian_package_becomes_the_default_when_chosen_and_leaves_no_trace() {
    const SCRIPT: &str = r#"
        set -ex
        before=$(readlink -f /usr/bin/mpicc /usr/bin/mpiexec)
        dpkg -i --no-triggers "$0"
        [ "$(readlink -f /usr/bin/mpicc /usr/bin/mpiexec)" = "$before" ]
        update-alternatives --set mpi /usr/lib/dunlin/bin/mpicc
        update-alternatives --set mpirun /usr/lib/dunlin/bin/mpirun
        update-alternatives --set "mpi-$(cc -print-multiarch)" /usr/lib/dunlin/include
        mpicc "$1" -lm -o wrapped
        cc "$1" $(pkg-config --cflags --libs mpi-c) -lm -o plain
        for program in wrapped plain; do
            ldd $program | grep /usr/lib/dunlin/lib/libmpi.so.12
            mpiexec -n 3 ./$program 32 10
        done
        dunlin --version
        zcat /usr/share/man/man1/mpiexec.1.gz | grep -qi dunlin
        dpkg --purge --no-triggers dunlin-mpi
        [ "$(readlink -f /usr/bin/mpicc /usr/bin/mpiexec)" = "$before" ]
        [ ! -e /usr/lib/dunlin ]"#;
    packages::apt(&["mpich", "pkg-config"]);
    let folder = scratch();
    let job = on_a_copy_of_the_system(SCRIPT).arg(pack("deb")).arg(heat());
    assert_eq!(job.dir(folder.path()).run().stdout.matches(": correct").count(), 2);
}

/// It builds everything once more, with conda-forge's compilers.
#[cfg(feature = "long")]
#[test]
fn the_conda_recipe_builds_and_its_package_passes_its_test() {
    let (tools, folder) = (packages::conda(&["rattler-build"]), scratch());
    let build =
        Job::new(tools.join("bin/rattler-build")).args(["build", "--channel", "conda-forge", "--recipe"]);
    let build = build.arg(root().join("packaging/conda")).arg("--output-dir").arg(folder.path());
    let log = build.env("XTASK_PROFILE", "dev").limit(BUILD_SECONDS).run();
    assert!(log.stderr.contains("all tests passed"), "{log}");
}

#[test]
fn the_conda_recipe_has_the_version_of_the_crates() {
    let recipe = fs::read_to_string(root().join("packaging/conda/recipe.yaml")).unwrap();
    assert!(recipe.contains(&format!("  version: {}\n", xtask::VERSION)));
}

#[test]
fn the_wheel_serves_python_and_c() {
    let (venv, wheels) = (venv(), scratch());
    pip(&venv, "wheel").arg(root()).arg("--wheel-dir").arg(wheels.path()).run();
    let wheel = fs::read_dir(wheels.path()).unwrap().next().unwrap().unwrap().path();
    assert!(wheel.to_str().unwrap().contains("-manylinux_2_28_"), "{wheel:?}");
    pip(&venv, "install").arg(wheel).run();
    check_symbol_versions(venv.path());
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

/// Runs the xtask that makes a package, and returns its path.
fn pack(command: &str) -> String {
    let job = Job::new("cargo").args(["xtask", command, "--profile", "dev"]).dir(root());
    job.limit(BUILD_SECONDS).run().stdout.lines().last().unwrap().into()
}

fn check_symbol_versions(prefix: &Path) {
    let script =
        r"objdump -T bin/dunlin lib/*.so.* | grep -o 'GLIBC_2\.[0-9]*' | cut -d. -f2 | sort -n | tail -1";
    let newest = Job::new("sh").args(["-c", script]).dir(prefix).run();
    assert!(newest.stdout.trim().parse::<u32>().unwrap() <= 28, "{newest}");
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
