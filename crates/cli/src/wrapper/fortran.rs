//! What the Fortran wrappers add: the flags that the compiler knows, and modules that it can read.
//!
//! Only the compiler that made a module can read it. So an installation carries the source of the modules, and
//! the wrapper compiles that once for each compiler, into the user's cache.

use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use dunlin_gen::Abi;
use dunlin_gen::fortran::Library;

use super::Additions;

/// Beside compiled modules, this file names the compiler and the source that they came from.
const KEY_FILE: &str = "modules.key";

/// The flags that change the size of a type in the library's interface, without their `-f`.
const CHANGES_OF_KIND: [&str; 5] =
    ["default-integer-8", "integer-4-integer-8", "real-8-real-4", "real-8-real-10", "real-8-real-16"];

/// Refuses flags with which a program would build, and then pass or get numbers of the wrong size.
pub fn check_kinds<'a>(words: impl Iterator<Item = &'a OsString>) -> Result<()> {
    let mut in_force = Vec::new();
    for word in words.filter_map(|word| word.to_str()) {
        // GCC reads `--name` as `-fname`. Other compilers' makefiles bring `-i8`.
        let name = if word == "-i8" { Some(CHANGES_OF_KIND[0]) } else { word.strip_prefix("-f") };
        let Some(name) = name.or(word.strip_prefix("--")) else { continue };
        match name.strip_prefix("no-") {
            Some(undone) => in_force.retain(|(name, _)| *name != undone),
            None => in_force.extend(CHANGES_OF_KIND.contains(&name).then_some((name, word))),
        }
    }
    match in_force.first() {
        None => Ok(()),
        Some((name, word)) if name.contains("integer") => bail!(
            "{word} is not supported: MPI's handles, counts and MPI_INTEGER are 4-byte integers; \
             declare the variables that need more as integer(8)"
        ),
        Some((_, word)) => bail!("{word} is not supported: MPI_WTIME and MPI_REAL8 are 8-byte reals"),
    }
}

pub fn additions(prefix: &Path, abi: Abi, command: &[OsString]) -> Result<Additions> {
    let library =
        abi.fortran().context("the standard ABI has no Fortran library; use -mpich-abi or -openmpi-abi")?;
    let compiler = Compiler::identify(command)?;
    let mut additions = Additions::for_c(prefix, abi);
    additions.includes = vec![prefix.join(library.include)];
    additions.libraries.insert(0, library.link_name());
    // With `mpif.h`, one file passes buffers of different types to the same procedure.
    additions.flags = match compiler.family {
        Family::Gnu { major: 10.. } => vec!["-fallow-argument-mismatch"],
        _ => vec![],
    };
    if let Some(cached) = compiler.modules(prefix, &library)? {
        additions.includes.insert(0, cached.clone());
        additions.folders.insert(0, cached);
    }
    Ok(additions)
}

struct Compiler<'a> {
    command: &'a [OsString],
    /// The first line that `--version` prints.
    version: String,
    family: Family,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Family {
    Gnu {
        major: u32,
    },
    Flang,
    /// It gets `mpif.h` and the libraries, but no modules.
    Other,
}

impl Family {
    fn of(version: &str) -> Self {
        let number = version.strip_prefix("GNU Fortran").and_then(|rest| rest.split_once(") "));
        match number.and_then(|(_, number)| number.split('.').next()?.parse().ok()) {
            Some(major) => Self::Gnu { major },
            None if version.contains("flang") => Self::Flang,
            None => Self::Other,
        }
    }
}

impl<'a> Compiler<'a> {
    fn identify(command: &'a [OsString]) -> Result<Self> {
        let answer = Command::new(&command[0]).args(&command[1..]).arg("--version").output();
        let answer = answer.with_context(|| format!("cannot run the compiler {}", command[0].display()))?;
        let version = String::from_utf8_lossy(&answer.stdout).lines().next().unwrap_or_default().to_owned();
        let family = Family::of(&version);
        // Older ones describe arrays and the lengths of strings in another way.
        ensure!(
            !matches!(family, Family::Gnu { major: ..8 }),
            "{version} is too old: Dunlin needs gfortran 8 or later"
        );
        Ok(Self { command, version, family })
    }

    /// The folder in the user's cache that has the modules, unless those of the installation serve.
    fn modules(&self, prefix: &Path, library: &Library) -> Result<Option<PathBuf>> {
        let source = prefix.join(library.source());
        let text = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;
        let key = format!("{} {}\n", digest(text), self.version);
        let installed = fs::read_to_string(prefix.join(library.include).join(KEY_FILE));
        if self.family == Family::Other || installed.is_ok_and(|installed| installed == key) {
            return Ok(None);
        }
        let folder = cache()?.join(format!("{}-{}", library.link_name(), digest((&key, prefix))));
        if !folder.exists() {
            self.build_once(prefix, library, &key, &folder).with_context(|| {
                format!(
                    "cannot build the modules for {} in {}; XDG_CACHE_HOME chooses the place",
                    self.version,
                    folder.display()
                )
            })?;
        }
        Ok(Some(folder))
    }

    /// Makes `folder` appear whole, however many wrappers a parallel build starts at once.
    fn build_once(&self, prefix: &Path, library: &Library, key: &str, folder: &Path) -> Result<()> {
        let cache = folder.parent().context("the cache has no folder")?;
        fs::create_dir_all(cache)?;
        let lock = File::create(folder.with_extension("lock"))?;
        // The lock only saves work, so a file system without locks does no harm.
        let _ = lock.lock();
        if folder.exists() {
            return Ok(());
        }
        let aside = tempfile::tempdir_in(cache)?;
        let (name, soname, place) = (library.link_name(), library.soname, aside.path());
        // Flags that come with the compiler, such as `-std=f2008`, are meant for the program.
        let mut compile = Command::new(&self.command[0]);
        compile.args(self.command[1..].iter().take_while(|word| !word.as_encoded_bytes().starts_with(b"-")));
        compile.args((self.family != Family::Flang).then_some("-ffree-line-length-none"));
        run(
            compile.args(["-c", "-O2", "-fPIC", "-o", "modules.o"]).arg(prefix.join(library.source())),
            place,
        )?;
        run(Command::new("ar").args(["rcs", &format!("lib{name}_modules.a"), "modules.o"]), place)?;
        // `-l` then links the shared library, and the modules' own few procedures from the archive.
        fs::write(place.join(format!("lib{name}.so")), format!("INPUT({soname} lib{name}_modules.a)\n"))?;
        std::os::unix::fs::symlink(prefix.join("lib").join(soname), place.join(soname))?;
        fs::write(place.join(KEY_FILE), key)?;
        match fs::rename(place, folder) {
            Err(_) if folder.exists() => Ok(()),
            renamed => Ok(renamed?),
        }
    }
}

fn run(command: &mut Command, folder: &Path) -> Result<()> {
    let output = command.current_dir(folder).output().with_context(|| format!("cannot run {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn cache() -> Result<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let root = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    Ok(root.context("the Fortran modules need a cache: set HOME or XDG_CACHE_HOME")?.join("dunlin/fortran"))
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compilers_are_known_by_their_versions() {
        for (version, family) in [
            ("GNU Fortran (GCC) 8.5.0 20210514 (Red Hat 8.5.0-4)", Family::Gnu { major: 8 }),
            ("GNU Fortran (conda-forge gcc 14.2.0-1) 14.2.0", Family::Gnu { major: 14 }),
            ("Debian flang-new version 19.1.7 (3~deb12u1)", Family::Flang),
            ("ifx (IFX) 2025.0.0 20241008", Family::Other),
        ] {
            assert_eq!(Family::of(version), family);
        }
    }
}
