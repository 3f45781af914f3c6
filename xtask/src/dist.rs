//! `cargo xtask dist` and `cargo xtask deb`: installations packed to be copied to other machines.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xtask::install::Abi;
use xtask::{VERSION, glibc, output, root, run, target};

/// Where the Debian package puts the installation. Its scripts name this too.
const DEBIAN_HOME: &str = "usr/lib/dunlin";

pub fn tarball(profile: &str) -> Result<()> {
    let name = format!("dunlin-{VERSION}-{}-linux", std::env::consts::ARCH);
    pack(&name, "tar.gz", |prefix, tarball| {
        glibc::install_portable(prefix, profile, Abi::ALL)?;
        let mut tar = Command::new("tar");
        tar.args(["--owner=0", "--group=0", "--sort=name", "-czf"]).arg(tarball);
        run(tar.arg("-C").arg(prefix.join("..")).arg(&name))
    })
}

pub fn deb(profile: &str) -> Result<()> {
    let ask =
        |program, question| output(Command::new(program).arg(question)).map(|text| text.trim().to_owned());
    let (architecture, multiarch) = (ask("dpkg", "--print-architecture")?, ask("cc", "-print-multiarch")?);
    pack(&format!("dunlin-mpi_{VERSION}_{architecture}"), "deb", |tree, deb| {
        let home = tree.join(DEBIAN_HOME);
        let glibc = format!("2.{}", glibc::install_portable(&home, profile, Abi::ALL)?);
        adapt_to_debian(tree, &home)?;
        fs::create_dir(tree.join("DEBIAN"))?;
        for (name, mode) in [("control", 0o644), ("postinst", 0o755), ("prerm", 0o755)] {
            let text = fs::read_to_string(root().join("packaging/deb").join(name))?
                .replace("@VERSION@", VERSION)
                .replace("@ARCHITECTURE@", &architecture)
                .replace("@MULTIARCH@", &multiarch)
                .replace("@GLIBC@", &glibc);
            let path = tree.join("DEBIAN").join(name);
            fs::write(&path, text)?;
            fs::set_permissions(path, fs::Permissions::from_mode(mode))?;
        }
        run(Command::new("chmod").args(["-R", "go=u-w"]).arg(tree))?;
        output(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).args([tree, deb]))
            .map(drop)
    })
}

/// Makes the installation at `home` usable through links from the system's folders under `tree`.
fn adapt_to_debian(tree: &Path, home: &Path) -> Result<()> {
    // pkg-config takes `pcfiledir` from the link, and not from the file that it leads to.
    for file in files(&home.join("lib/pkgconfig"))? {
        let text = fs::read_to_string(&file)?;
        fs::write(file, text.replace("${pcfiledir}/../..", &format!("/{DEBIAN_HOME}")))?;
    }
    run(Command::new("gzip").arg("-9n").args(files(&home.join("share/man/man1"))?))?;
    for (link, name) in [
        ("usr/bin/dunlin", "bin/dunlin"),
        ("usr/share/man/man1/dunlin.1.gz", "share/man/man1/dunlin.1.gz"),
        ("usr/share/bash-completion/completions/dunlin", "share/bash-completion/completions/dunlin"),
        ("usr/share/doc/dunlin-mpi", "share/doc/dunlin"),
    ] {
        let link = tree.join(link);
        fs::create_dir_all(link.parent().unwrap_or(tree))?;
        symlink(format!("/{DEBIAN_HOME}/{name}"), link)?;
    }
    Ok(())
}

/// Has `make` fill a fresh folder and pack it as `name.extension` in `target/dist`, and prints that path.
fn pack(name: &str, extension: &str, make: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<()> {
    let dist = target().join("dist");
    let (folder, package) = (dist.join(name), dist.join(format!("{name}.{extension}")));
    if folder.exists() {
        fs::remove_dir_all(&folder)?;
    }
    make(&folder, &package)?;
    fs::remove_dir_all(&folder)?;
    println!("{}", package.display());
    Ok(())
}

fn files(folder: &Path) -> Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}
