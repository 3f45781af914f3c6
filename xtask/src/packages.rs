//! Other people's software, installed on first use and kept in the user's cache.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{digest, lock, output, run};

/// A Python virtual environment that holds `requirements`.
pub fn venv(requirements: &[&str]) -> Result<PathBuf> {
    cached("venv", requirements, |folder| {
        run(Command::new("python3").args(["-m", "venv"]).arg(folder))?;
        run(pip(folder, "install").args(requirements))
    })
}

/// The unpacked source distribution of `requirement`, such as `mpi4py==4.1.2`.
pub fn sdist(requirement: &str) -> Result<PathBuf> {
    let name = requirement.split("==").next().unwrap_or(requirement);
    let tools = venv(&["pip"])?;
    cached("sdist", &[requirement], |folder| {
        run(pip(&tools, "download")
            .args(["--no-deps", "--no-binary", name, requirement, "--dest"])
            .arg(folder))?;
        let archive = fs::read_dir(folder)?.next().context("pip fetched nothing")??.path();
        run(Command::new("tar").arg("--strip-components=1").arg("-xf").arg(archive).current_dir(folder))
    })
}

/// A conda-forge environment that holds `specs`.
pub fn conda(specs: &[&str]) -> Result<PathBuf> {
    cached("conda", specs, |folder| {
        run(Command::new("micromamba")
            .args(["create", "-qy", "-c", "conda-forge", "-p"])
            .arg(folder)
            .args(specs))
    })
}

/// Installs those of the Debian packages `names` that are missing.
pub fn apt(names: &[&str]) -> Result<()> {
    let _lock = lock(&cache()?.join("apt"))?;
    let known = output(Command::new("dpkg-query").args(["-W", "-f", "${db:Status-Status} ${Package}\n"]))?;
    let installed = |name: &str| known.lines().any(|line| line.strip_prefix("installed ") == Some(name));
    if names.iter().all(|name| installed(name)) {
        return Ok(());
    }
    run(Command::new("apt-get").args(["-qq", "update"]))?;
    run(Command::new("apt-get")
        .args(["-qq", "-o", "DPkg::Lock::Timeout=300", "install", "--no-install-recommends"])
        .args(names)
        .env("DEBIAN_FRONTEND", "noninteractive"))
}

/// The files of one package of another Debian release, such as `trixie`. Nothing is installed.
pub fn unpacked_deb(release: &str, name: &str) -> Result<PathBuf> {
    const SCRIPT: &str = r#"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $1 main" >sources
        apt() {
            apt-get -qq -o Dir::Etc::SourceList="$PWD/sources" -o Dir::Etc::SourceParts=- -o Dir::Cache="$PWD/apt" \
                -o Dir::State::Lists="$PWD/apt" -o APT::Sandbox::User=root "$@"
        }
        mkdir -p apt/partial; apt update; apt download "$2/$1"; dpkg -x ./*.deb .; rm -r apt ./*.deb"#;
    cached("deb", &[release, name], |folder| {
        fs::create_dir_all(folder)?;
        run(Command::new("sh").args(["-ec", SCRIPT, "sh", release, name]).current_dir(folder))
    })
}

fn pip(venv: &Path, verb: &str) -> Command {
    let mut command = Command::new(venv.join("bin/pip"));
    command.args([verb, "--quiet", "--disable-pip-version-check"]);
    command
}

/// A folder that `make` fills once. An interrupted attempt is thrown away.
pub fn cached(kind: &str, contents: &[&str], make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let home = cache()?.join(format!("{kind}-{}", digest(&contents)));
    let _lock = lock(&home)?;
    let (folder, finished) = (home.join(kind), home.join("contents"));
    if !finished.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        make(&folder)?;
        fs::write(finished, contents.join("\n"))?;
    }
    Ok(folder)
}

/// The folder that holds all of it.
pub fn cache() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    let base = given.or_else(|| Some(std::env::home_dir()?.join(".cache"))).context("no home folder")?;
    Ok(base.join("dunlin-tests"))
}
