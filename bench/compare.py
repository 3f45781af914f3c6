#!/usr/bin/env python3
"""Time an installed Dunlin beside other MPI libraries, in interleaved rounds on this machine.

Peers are installed on first use (conda-forge and PyPI) and all their sockets stay on loopback.
Prints median nanoseconds per operation; "lead" is the best peer's time over Dunlin's.
Exit status 1: Dunlin failed a run, lost a case, or a group's lead is under its target.
"""
import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("YARDSTICK_PEERS", Path.home() / ".cache/yardstick"))
LOOPBACK = {
    "UCX_NET_DEVICES": "lo", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo", "PRTE_MCA_if_include": "lo", "I_MPI_HYDRA_IFACE": "lo",
    "HYDRA_IFACE": "lo",
}
AS_ROOT = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}


@dataclass
class Library:
    name: str
    package: str = ""
    pinned: list[str] = field(default_factory=list)  # launcher flags with a core for each rank
    crowded: list[str] = field(default_factory=list)  # and with more ranks than cores
    env: dict[str, str] = field(default_factory=dict)
    tcp: dict[str, str] = field(default_factory=dict)
    prefix: Path = Path()


OMPI_UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any",
            "UCX_TLS": "posix,sysv,self"}
MPICH_TCP = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
IMPI = {"LD_LIBRARY_PATH": f"{CACHE}/impi/lib", "FI_PROVIDER_PATH": f"{CACHE}/impi/lib", "FI_PROVIDER": "tcp"}
PEERS = [
    Library("ompi-ob1", "openmpi=5.0.11", [], ["--oversubscribe"], {**LOOPBACK, **AS_ROOT, "OMPI_MCA_pml": "ob1"},
            {"OMPI_MCA_btl": "tcp,self"}, CACHE / "openmpi"),
    Library("ompi-ucx", "openmpi=5.0.11", [], ["--oversubscribe"], {**LOOPBACK, **AS_ROOT, **OMPI_UCX},
            {"UCX_TLS": "tcp,self"}, CACHE / "openmpi"),
    Library("mpich5", "mpich=5.0.2", ["-bind-to", "core"], [], LOOPBACK, MPICH_TCP, CACHE / "mpich"),
    Library("mpich4", "mpich=4.3.2", ["-bind-to", "core"], [], LOOPBACK, MPICH_TCP, CACHE / "mpich4"),
    Library("intel", "impi-devel==2021.18.1", [], ["-genv", "I_MPI_WAIT_MODE", "1"], {**LOOPBACK, **IMPI},
            {"I_MPI_FABRICS": "ofi"}, CACHE / "impi"),
]


@dataclass
class Suite:
    program: str
    ranks: int
    cases: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)


SMALL = ["latency.8", "stream.8", "halo.64"]
SUITES = {
    "node": Suite("mpi", 2),
    "threads": Suite("mpi", 2, [*SMALL, "coll.allreduce.8"], ["--multiple"]),
    "crowded": Suite("mpi", 4 * len(os.sched_getaffinity(0)),
                     ["halo.64", "halo.8k", "coll.barrier", "coll.allreduce.4k", "coll.alltoall.64"]),
    "tcp": Suite("mpi", 2, [*SMALL, "stream.512", "transfer.128k", "transfer.1m", "halo.256k"]),
    "shmem": Suite("shmem", 2),
    "start": Suite("hello", 2),
    "start32": Suite("hello", 32),
}
# Two CPUs are "far" where a cache line takes longer than this between them, in ns; else "near".
FAR = 120
# The least geometric mean of each group's leads, (near, far): the farther, the less of the time is
# software's. No single case may lose by more than noise.
TARGETS = {
    "node:latency": (2, 1.5), "node:transfer": (1.1, 1), "node:stream": (2, 2), "node:halo": (1.5, 1.25),
    "node:resend": (1.2, 1.2), "node:match": (4, 4), "node:datatype": (3, 3), "node:coll": (2, 1.7), "node:rma": (3, 3),
    "threads": (2, 1.8), "crowded": (2, 2), "tcp": (2.5, 2.5), "shmem": (8, 8), "start": (30, 30), "start32": (30, 30),
}
LEAST_LEAD = 0.95


@dataclass
class Sample:
    library: str
    case: str
    nanoseconds: float
    distance: float


def dunlin_at(prefix: Path) -> Library:
    return Library("dunlin", tcp={"DUNLIN_TRANSPORTS": "tcp", "DUNLIN_TCP_INTERFACES": "lo"}, prefix=prefix.resolve())


def install(peer: Library) -> None:
    if (peer.prefix / "include/mpi.h").exists():
        return
    if "==" in peer.package:
        subprocess.run([sys.executable, "-m", "venv", peer.prefix], check=True)
        subprocess.run([peer.prefix / "bin/pip", "-q", "install", peer.package], check=True)
    else:
        subprocess.run(["micromamba", "create", "-qy", "-p", peer.prefix, "-c", "conda-forge", peer.package],
                       check=True)


def build(library: Library, program: str, folder: Path, *flags: str) -> Path:
    binary = folder / f"{Path(program).name}.{library.name}"
    source = HERE / f"{program}.c"
    command: list[str | Path]
    if library.name == "floor":
        command = ["cc", "-march=native", source]
    elif library.name == "dunlin":
        command = [library.prefix / "bin" / ("oshcc" if program == "shmem" else "mpicc"), source]
    else:  # the peers' own wrappers want compilers that their packages do not bring
        lib = library.prefix / "lib"
        names = ["-loshmem", "-lmpi"] if program == "shmem" else ["-lmpi"]
        command = ["cc", source, f"-I{library.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}",
                   "-Wl,--allow-shlib-undefined", *names]
    subprocess.run([*command, *flags, "-O2", "-o", binary], check=True)
    return binary


def run(library: Library, name: str, binary: Path, cases: list[str]) -> tuple[bool, list[list[str]]]:
    """One job: whether it ended well, and its "case nanoseconds distance" rows."""
    suite = SUITES[name]
    env = {**os.environ, **library.env, **(library.tcp if name == "tcp" else {})}
    crowded = suite.ranks > len(os.sched_getaffinity(0))
    command: list[str | Path] = [binary, *suite.flags, *cases]
    if library.name != "floor":
        flags = library.crowded if crowded else library.pinned
        command = [library.prefix / "bin/mpiexec", *flags, "-n", str(suite.ranks), *command]
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as probe:
        probe.truncate(4096)
        if suite.ranks == 2:
            env["YARDSTICK_PROBE"] = probe.name
        start = time.perf_counter_ns()
        job = subprocess.Popen(command, env=env, text=True, start_new_session=True,
                               stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            output, errors = job.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            os.killpg(job.pid, signal.SIGTERM)
            output, errors = job.communicate()
        elapsed = time.perf_counter_ns() - start
    if job.returncode:
        print(f"{library.name} {name}: exit {job.returncode}: {errors.strip()[-200:]}", file=sys.stderr)
    if suite.program == "hello":
        return not job.returncode, [] if job.returncode else [[name, str(elapsed), "0"]]
    rows = [line.split() for line in output.splitlines()]
    return not job.returncode, [row for row in rows if len(row) == 3 and row[2].isdigit()]


Table = dict[str, dict[str, dict[str, float]]]  # placement -> case -> library -> nanoseconds
Lead = tuple[str, str, float]  # case, placement, lead


def medians(samples: list[Sample]) -> Table:
    grouped: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for s in samples:
        grouped["far" if s.distance > FAR else "near", s.case, s.library].append(s.nanoseconds)
    table: Table = {"near": defaultdict(dict), "far": defaultdict(dict)}
    for (placement, variant, library), times in grouped.items():
        row = table[placement][variant.split("/")[0]]
        row[library] = min(statistics.median(times), row.get(library, float("inf")))
    return table


def lead(row: dict[str, float], rivals: set[str]) -> float | None:
    if rivals and rivals | {"dunlin"} <= row.keys():
        return min(row[rival] for rival in rivals) / row["dunlin"]
    return None


def leads(table: Table, rivals: set[str]) -> list[Lead]:
    """The lead wherever Dunlin and every rival were seen in the same placement."""
    return [(case, placement, ahead) for placement, rows in table.items() for case, row in rows.items()
            if (ahead := lead(row, rivals))]


def losses(table: Table, rivals: set[str]) -> list[str]:
    """The cases that Dunlin loses in either placement, or that cannot be compared in any."""
    found = leads(table, rivals)
    timed = {case for rows in table.values() for case, row in rows.items() if row.keys() != {"floor"}}
    lost = [f"{case} {placement} {ahead:.2f}x" for case, placement, ahead in found if ahead < LEAST_LEAD]
    return lost + [f"{case} not compared" for case in sorted(timed - {case for case, *_ in found})]


def show(name: str, table: Table, columns: list[str], rivals: set[str]) -> None:
    for placement, rows in table.items():
        if rows:
            title = f"{name}, {placement}" if SUITES[name].ranks == 2 and name != "start" else name
            print(f"\n{title:26}" + "".join(f"{c:>12}" for c in [*columns, "lead"]))
        for case, row in rows.items():
            cells = [f"{row[c]:.{0 if row[c] >= 100 else 1}f}" if c in row else "-" for c in columns]
            cells.append(f"{lead(row, rivals):.2f}x" if lead(row, rivals) else "")
            print(f"{case:26}" + "".join(f"{cell:>12}" for cell in cells).rstrip())


def measure(name: str, cases: list[str], libraries: list[Library], rounds: int) -> tuple[list[Lead], list[str]]:
    """Run one suite and print its table. Returns Dunlin's leads and its losses."""
    program = SUITES[name].program
    entrants = [lib for lib in libraries if program != "shmem" or lib.name in ("ompi-ucx", "dunlin")]
    rivals = {lib.name for lib in entrants} - {"dunlin"}
    judged = "dunlin" in {lib.name for lib in entrants} and len(libraries) > 1
    entrants += [Library("floor")] if name == "node" else []
    samples: list[Sample] = []
    with tempfile.TemporaryDirectory() as folder:
        binaries = [build(lib, "floor" if lib.name == "floor" else program, Path(folder)) for lib in entrants]
        for done in range(1, 2 * rounds + 1):  # a loss is measured again before it counts
            for library, binary in zip(entrants, binaries, strict=True):
                ok, rows = run(library, name, binary, cases)
                if not ok and library.name == "dunlin":
                    sys.exit(f"short: {name} failed")
                samples += [Sample(library.name, case, float(ns), float(far)) for case, ns, far in rows]
            table = medians(samples)
            if done >= rounds and not (judged and losses(table, rivals)):
                break
    if not samples:
        sys.exit(f"short: {name} measured nothing")
    show(name, table, [lib.name for lib in entrants], rivals)
    return (leads(table, rivals), losses(table, rivals)) if judged else ([], [])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE[:CASE,...]", default=list(SUITES),
                        help=f"{', '.join(SUITES)}; a CASE is a name or its first words: node:latency,coll.bcast")
    parser.add_argument("--dunlin", type=Path, metavar="PREFIX", help="where Dunlin is installed")
    parser.add_argument("--peers", default=",".join(p.name for p in PEERS), help="comma-separated, or none")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    libraries = [peer for peer in PEERS if peer.name in args.peers.split(",")]
    if args.peers != "none" and len(libraries) != len(args.peers.split(",")):
        parser.error(f"the peers are {', '.join(peer.name for peer in PEERS)}")
    for peer in libraries:
        install(peer)
    if args.dunlin:
        libraries.append(dunlin_at(args.dunlin))
    short: list[str] = []
    groups: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for choice in args.suites:
        name, _, chosen = choice.partition(":")
        cases = chosen.split(",") if chosen else SUITES[name].cases
        found, lost = measure(name, cases, libraries, args.rounds)
        short += [f"{name}:{loss}" for loss in lost]
        for case, placement, ahead in found:
            group = f"node:{case.split('.')[0]}" if name == "node" else name
            groups[group].append((ahead, TARGETS[group][placement == "far"]))
    means = {group: [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
             for group, rows in groups.items()}
    short = [f"{g} {mean:.2f}x of {target:.2f}x" for g, (mean, target) in means.items() if mean < target] + short
    if means:
        print("\nlead:", ", ".join(f"{group} {mean:.2f}x" for group, (mean, _) in means.items()))
    if short:
        print("short:", ", ".join(short))
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
