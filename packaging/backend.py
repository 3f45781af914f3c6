"""Builds the `dunlin-mpi` wheel (PEP 517): an installation that pip unpacks into an environment's prefix.

`--config-settings profile=NAME` chooses the Cargo profile.
"""
import io
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

Settings = dict[str, str] | None

# A wheel cannot hold symbolic links. These commands become copies, to start as fast; the others, scripts.
COPIED = {"mpiexec", "mpirun", "oshrun"}
SCRIPT = '#!/usr/bin/env bash\nexec -a "${0##*/}" "$(dirname "$(readlink -f "$0")")/dunlin" "$@"\n'


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    profile = (config_settings or {}).get("profile", "release")
    with tempfile.TemporaryDirectory() as folder:
        prefix, info = Path(folder, f"{stem()}.data/data"), Path(folder, f"{stem()}.dist-info")
        glibc = cargo("xtask", "install", "--portable", "--prefix", str(prefix), "--profile", profile).split()[-1]
        tag = f"py3-none-manylinux_{glibc.replace('.', '_')}_{platform.machine()}"
        for link in [path for path in prefix.rglob("*") if path.is_symlink()]:
            replace_link(link)
        (info / "licenses").mkdir(parents=True)
        for licence in Path().glob("LICENSE-*"):
            shutil.copy(licence, info / "licenses")
        (info / "METADATA").write_text(metadata())
        (info / "WHEEL").write_text(f"Wheel-Version: 1.0\nGenerator: dunlin\nRoot-Is-Purelib: false\nTag: {tag}\n")
        subprocess.run([sys.executable, "-m", "wheel", "pack", "--dest-dir", wheel_directory, folder], check=True)
    return f"{stem()}-{tag}.whl"


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    name, text = f"{stem()}.tar.gz", metadata().encode()
    with tarfile.open(Path(sdist_directory, name), "w:gz") as archive:
        for file in subprocess.check_output(["git", "ls-files", "-z"], text=True).split("\0")[:-1]:
            archive.add(file, f"{stem()}/{file}")
        entry = tarfile.TarInfo(f"{stem()}/PKG-INFO")
        entry.size = len(text)
        archive.addfile(entry, io.BytesIO(text))
    return name


def replace_link(link: Path) -> None:
    """Puts an ordinary file in the place of a link."""
    target = link.resolve()
    link.unlink()
    if link.name in COPIED:
        shutil.copy(target, link)
    elif link.parent.name == "bin":
        link.write_text(SCRIPT)
        link.chmod(0o755)
    elif link.suffix == ".so":
        link.write_text(f"INPUT({target.name})\n")
    else:  # a copy would be a second library in any process that loads both names; an empty one leads to the first
        subprocess.run(["cc", "-shared", "-nostdlib", "-o", link, "-Wl,--no-as-needed,-rpath,$ORIGIN",
                        f"-Wl,-soname,{link.name}", target], check=True)


def metadata() -> str:
    return f"""Metadata-Version: 2.4
Name: dunlin-mpi
Version: {version()}
Summary: MPI 5.0 and OpenSHMEM 1.6: the libraries, the launcher and the compiler wrappers
License-Expression: MIT OR Apache-2.0
License-File: LICENSE-APACHE
License-File: LICENSE-MIT
Classifier: Operating System :: POSIX :: Linux
"""


def stem() -> str:
    return f"dunlin_mpi-{version()}"


def version() -> str:
    """The end of an id such as `path+file:///src/crates/cli#dunlin-cli@1.2.3`."""
    return cargo("pkgid", "dunlin-cli").strip().rpartition("@")[2]


def cargo(*arguments: str) -> str:
    if not shutil.which("cargo"):
        sys.exit("dunlin-mpi is built from Rust sources, but cargo is not on PATH: install Rust, or use a wheel")
    return subprocess.check_output(["cargo", *arguments], text=True)
