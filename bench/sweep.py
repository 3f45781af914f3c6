#!/usr/bin/env python3
"""Time Dunlin beside the peers on work that nobody tuned for: `cargo xtask bench`.

Prints each point's median nanoseconds, the mean lead by family and interface, the points where Dunlin is
behind, and those where its time grows faster than the message. The lead is the best peer's time over Dunlin's.
The default is a sample that takes a few minutes; --all takes hours. Exit status 1: Dunlin failed a run.
"""
import argparse
import contextlib
import itertools
import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from compare import CACHE, FAR, HERE, LEAST_LEAD, PEERS, Library, dunlin_at, install

PORTABLE = "p2p.pingpong p2p.ring coll.barrier coll.bcast coll.allreduce coll.alltoall"
CASES = {interface: names.split() for interface, names in {
    "c": f"""{PORTABLE} p2p.synchronous p2p.persistent p2p.probed p2p.wildcard p2p.tested p2p.buffered p2p.stream
        p2p.stream_any p2p.stream_some p2p.sendrecv p2p.replace p2p.self datatype.strided datatype.pack
        progress.overlap progress.wake threads.pingpong coll.reduce coll.iallreduce coll.scan coll.reduce_scatter
        coll.gather coll.scatter coll.allgather coll.allgatherv coll.alltoallv coll.neighbours comm.dup comm.split
        comm.brief rma.put rma.get rma.accumulate rma.swap rma.fence rma.pscw rma.busy_target rma.new_window
        rma.created_put rma.created_get rma.created_accumulate rma.created_fence io.write_all""",
    "fortran": PORTABLE,
    "mpi4py": f"{PORTABLE} p2p.pickled",
    "rust": f"{PORTABLE} p2p.stream",
    "shmem": "rma.put rma.get rma.fetch_add rma.lock coll.barrier coll.bcast",
    "imb": "p2p.P2P coll.MPI1 coll.NBC rma.RMA",
}.items()}
FAMILIES = sorted({case.split(".")[0] for cases in CASES.values() for case in cases})
UNSIZED = re.compile("barrier|comm|threads|wake|fetch_add|lock|swap")
# These hold a message for each rank.
WIDE = re.compile("gather|scatter|alltoall|MPI1|NBC")
# A point is left out if the messages of all its ranks together would be larger.
MOST_BYTES = 2 << 30
# Peers otherwise keep shared memory for windows and short collectives when told to use TCP.
NO_SHARED_MEMORY = {"OMPI_MCA_osc": "^sm", "I_MPI_COLL_INTRANODE": "pt2pt"}
QUICK = {"interfaces": "c,rust,shmem", "ranks": "2", "transports": "shm", "sizes": "13,5003,300007"}
ALL = {"interfaces": ",".join(CASES), "ranks": "2,3,8,32", "transports": "shm,tcp",
       "sizes": "0,1,13,100,777,5003,40009,300007,2500009,20000003,268435456"}

# How often a library runs cases again because its CPUs were placed unlike the others'.
RETRIES = 2

Command = list[str | Path]
Row = tuple[str, float, float]  # CASE:BYTES, nanoseconds, distance between the CPUs


@dataclass(frozen=True)
class Point:
    interface: str
    transport: str
    ranks: int
    case: str
    size: int
    far: bool

    def __str__(self) -> str:
        return f"{self.interface} {self.transport} n={self.ranks} {self.case} {self.size}{' far' * self.far}"


Times = dict[Point, dict[str, float]]  # library -> nanoseconds


@dataclass
class Sweep:
    libraries: list[Library]
    rust: Path
    folder: Path
    sizes: list[int]
    limit: int
    failed: bool = False

    def program(self, library: Library, interface: str) -> Command | None:
        """What runs `interface` on `library`, or None if it has no such interface."""
        dunlin, open_mpi = library.name == "dunlin", library.name.startswith("ompi")
        if interface == "imb":
            return None if open_mpi else []
        if interface == "mpi4py":
            return [mpi4py(), HERE / "sweep/through_mpi4py.py"]
        if interface == "rust" and dunlin:  # the peers run the same cases from C
            return [self.rust]
        if interface == "shmem" and library.name not in ("dunlin", "ompi-ucx"):
            return None
        source, compiler, wrapper, names = {
            "fortran": ("mpi.f90", "gfortran", "mpifort", ["-lmpi_mpifh" if open_mpi else "-lmpifort"]),
            "shmem": ("shmem.c", "cc", "oshcc", ["-loshmem"]),
        }.get(interface, ("mpi.c", "cc", "mpicc", []))
        binary, lib = self.folder / f"{source}.{library.name}", library.prefix / "lib"
        if not binary.exists():
            flags = ["-fallow-argument-mismatch"] if interface == "fortran" else ["-pthread"]
            if not dunlin:
                flags += [f"-I{library.prefix}/include", f"-L{lib}", f"-Wl,-rpath,{lib}",
                          "-Wl,--allow-shlib-undefined", *names, "-lmpi"]
            subprocess.run([library.prefix / "bin" / wrapper if dunlin else compiler, "-O2", "-w", "-o", binary,
                            HERE / "sweep" / source, *flags], check=True)
        return [binary]

    def launch(self, library: Library, transport: str, ranks: int, program: Command) -> str:
        """A job's output. What it printed before a failure or the time limit still counts."""
        lib, probe = library.prefix / "lib", self.folder / "probe"
        probe.write_bytes(bytes(4096))
        env = {**os.environ, "LD_LIBRARY_PATH": str(lib), "MPI4PY_LIBMPI": str(lib),
               "SHMEM_SYMMETRIC_SIZE": str(2 * max(self.sizes) + (64 << 20)), **library.env,
               **({**library.tcp, **NO_SHARED_MEMORY} if transport == "tcp" else {}),
               **({"YARDSTICK_PROBE": str(probe)} if ranks == 2 else {})}
        flags = library.crowded if ranks > len(os.sched_getaffinity(0)) else library.pinned
        job = subprocess.Popen([library.prefix / "bin/mpiexec", *flags, "-n", str(ranks), *program], env=env,
                               cwd=self.folder, text=True, start_new_session=True, stdin=subprocess.DEVNULL,
                               stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        try:
            output, errors = job.communicate(timeout=self.limit)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)
            output, errors = job.communicate()[0], f"over {self.limit} s"
        if job.returncode:
            self.failed |= library.name == "dunlin"
            print(f"{library.name} failed on {program[-1]}: {errors.strip()[-300:]}", file=sys.stderr)
        return output

    def distance(self) -> float:
        """The nanoseconds that a cache line takes between two CPUs just now."""
        binary, probe = self.folder / "distance", self.folder / "probe"
        if not binary.exists():
            subprocess.run(["cc", "-O2", "-w", "-o", binary, HERE / "sweep/distance.c"], check=True)
        probe.write_bytes(bytes(4096))
        return float(subprocess.check_output([binary], env={"YARDSTICK_PROBE": str(probe)}, timeout=self.limit))

    def sizes_of(self, case: str, ranks: int) -> list[int]:
        copies = ranks * (ranks if WIDE.search(case) else 1)
        return [8] if UNSIZED.search(case) else [size for size in self.sizes if size * copies <= MOST_BYTES]

    def rows(self, library: Library, interface: str, transport: str, ranks: int, cases: list[str]) -> Iterable[Row]:
        program = self.program(library, interface)
        if program is None:
            return
        if interface == "imb":
            for case in cases:
                family, name = case.split(".")
                lengths = self.folder / "lengths"
                lengths.write_text("".join(f"{size}\n" for size in self.sizes_of(case, ranks)))
                options = [] if name == "P2P" else ["-npmin", str(ranks), "-time", "0.2", "-mem", "2"]
                command: Command = [CACHE / f"impi/bin/IMB-{name}", *options, "-msglen", lengths]
                yield from imb_rows(family, self.launch(library, transport, ranks, command))
            return
        points = [f"{case}:{size}" for case in cases for size in self.sizes_of(case, ranks)]
        for line in self.launch(library, transport, ranks, [*program, *points]).splitlines():
            if match := re.fullmatch(r"(\S+:\d+) ([\d.]+) (\d+)", line):
                yield match[1], float(match[2]), float(match[3])

    def sample(self, library: Library, interface: str, transport: str, ranks: int,
               cases: list[str]) -> Iterable[tuple[Point, float]]:
        """A row that lacks its distance gets that from around its job, and is dropped if the CPUs moved."""
        was_far = self.distance() > FAR
        rows = list(self.rows(library, interface, transport, ranks, cases))
        is_far = self.distance() > FAR
        for name, nanoseconds, distance in rows:
            case, size = name.split(":")
            far = distance > FAR if distance else is_far
            if distance or was_far == is_far:
                yield Point(interface, transport, ranks, case, int(size), far), nanoseconds

    def measure(self, interface: str, transport: str, ranks: int, cases: list[str], rounds: int) -> Times:
        """Repeats the cases until all libraries have had the same placement, or the retries are spent."""
        entrants = [library for library in self.libraries if self.program(library, interface) is not None]
        samples: dict[Point, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        whole: list[Point] = []
        for done in range(1, rounds + RETRIES + 1):
            for library in entrants:
                for point, nanoseconds in self.sample(library, interface, transport, ranks, cases):
                    samples[point][library.name].append(nanoseconds)
            whole = [point for point, row in samples.items() if len(row) == len(entrants)]
            if done >= rounds and interface != "imb":
                settled = {(point.case, point.size) for point in whole}
                cases = [case for case in cases if {(case, size) for size in self.sizes_of(case, ranks)} - settled]
            if done >= rounds and (whole if interface == "imb" else not cases):
                break
        # A point that some library never had in one placement stands without that library.
        settled = {(point.case, point.size) for point in whole}
        return {point: {name: statistics.median(times) for name, times in row.items()}
                for point, row in samples.items() if point in whole or (point.case, point.size) not in settled}


def mpi4py() -> Path:
    python = CACHE / "mpi4py/bin/python"
    if not any(CACHE.glob("mpi4py/lib/*/site-packages/mpi4py")):
        subprocess.run([sys.executable, "-m", "venv", CACHE / "mpi4py"], check=True)
        subprocess.run([python, "-m", "pip", "-q", "install", "mpi4py==4.1.2"], check=True)
    return python


def imb_rows(family: str, output: str) -> Iterable[Row]:
    """The times in the tables of one of Intel's benchmarks."""
    kind, name, columns, tables = family, "", [], 0
    for line in output.splitlines():
        cells = line.split()
        if line.startswith("# Benchmarking "):
            name, tables = cells[2], 0
            kind = "p2p" if re.fullmatch("Ping.*|Sendrecv|Exchange", name) else family
        elif "#repetitions" in cells:
            columns, tables = cells, tables + 1
        elif cells and cells[0].isdigit() and len(cells) == len(columns):
            row = dict(zip(columns, cells, strict=True))
            time = next((row[c] for c in ("t_max[usec]", "t[usec]", "t_pure[usec]") if c in row), "0")
            if float(time) > 0:
                yield f"{kind}.{name}{f'/{tables}' * (tables > 1)}:{row.get('#bytes', 0)}", 1e3 * float(time), 0


def leads(times: Times) -> dict[Point, float]:
    return {point: min(time for name, time in row.items() if name != "dunlin") / row["dunlin"]
            for point, row in times.items() if "dunlin" in row and len(row) > 1}


def show(times: Times, names: list[str]) -> None:
    ahead = leads(times)
    for point, row in times.items():
        cells = [f"{row[name]:.0f}" if name in row else "-" for name in names]
        cells.append(f"{ahead[point]:.2f}x" if point in ahead else "")
        print(f"{point!s:52}" + "".join(f"{cell:>12}" for cell in cells).rstrip(), flush=True)


def steep(times: Times) -> Iterable[str]:
    """Where Dunlin's time grows over three times as much as the message, which is more than caches explain."""
    series: dict[tuple[object, ...], list[Point]] = defaultdict(list)
    for point, row in times.items():
        if "dunlin" in row and point.size:
            series[point.interface, point.transport, point.ranks, point.case, point.far].append(point)
    for points in series.values():
        for small, large in itertools.pairwise(sorted(points, key=lambda point: point.size)):
            growth = times[large]["dunlin"] / times[small]["dunlin"]
            if growth > 3 * large.size / small.size:
                yield f"{large}: {growth:.0f}x the time of {small.size} bytes"


def summarise(times: Times) -> None:
    ahead = leads(times)
    groups: dict[str, list[float]] = defaultdict(list)
    for point, lead in ahead.items():
        groups[f"{point.interface} {point.case.split('.')[0]}"].append(lead)
        groups["all"].append(lead)
    worst = sorted(ahead, key=ahead.__getitem__)
    shown = max(10, sum(lead < LEAST_LEAD for lead in ahead.values()))
    for title, lines in {
        "Mean lead": [f"{group:20}{statistics.geometric_mean(found):8.2f}x over {len(found)} points"
                      for group, found in sorted(groups.items())],
        "Worst points, and all where Dunlin is behind": [f"{point!s:52}{ahead[point]:8.2f}x"
                                                         for point in worst[:shown]],
        "Growing faster than the work": list(steep(times)),
    }.items():
        print(f"\n{title}", *(lines or ["none"]), sep="\n  ")


def some_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))}: choose among {', '.join(known)}")
        return text.split(",")
    return parse


def numbers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("cargo xtask bench", description=__doc__, allow_abbrev=False,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    defaults, peers = ALL if "--all" in sys.argv else QUICK, [peer.name for peer in PEERS]
    parser.add_argument("--all", action="store_true", help="sweep everything that the flags below do not narrow")
    parser.add_argument("--families", type=some_of(FAMILIES), default=FAMILIES, help=",".join(FAMILIES))
    for name, kind in {"interfaces": some_of(CASES), "transports": some_of(["shm", "tcp"]),
                       "ranks": numbers, "sizes": numbers}.items():
        parser.add_argument(f"--{name}", type=kind, default=defaults[name], help=f"{QUICK[name]}; all: {ALL[name]}")
    parser.add_argument("--peers", type=some_of([*peers, "none"]), default=peers, help=f"{','.join(peers)}, or none")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--limit", type=int, default=300, metavar="SECONDS", help="for each job")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every time here")
    parser.add_argument("--dunlin", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--rust", type=Path, required=True, help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> int:
    args = arguments()
    for peer in PEERS:
        if peer.name in args.peers or (peer.name == "intel" and "imb" in args.interfaces):
            install(peer)
    libraries = [*(peer for peer in PEERS if peer.name in args.peers), dunlin_at(args.dunlin)]
    names = [library.name for library in libraries]
    print(" " * 52 + "".join(f"{name:>12}" for name in [*names, "lead"]))
    times: Times = {}
    with tempfile.TemporaryDirectory() as folder:
        sweep = Sweep(libraries, args.rust.resolve(), Path(folder), args.sizes, args.limit)
        for interface, transport, ranks, family in itertools.product(args.interfaces, args.transports,
                                                                     args.ranks, args.families):
            if cases := [case for case in CASES[interface] if case.startswith(f"{family}.")]:
                found = sweep.measure(interface, transport, ranks, cases, args.rounds)
                show(found, names)
                times |= found
    summarise(times)
    if args.json:
        args.json.write_text(json.dumps([{**asdict(point), "nanoseconds": row} for point, row in times.items()]))
    return sweep.failed


if __name__ == "__main__":
    sys.exit(main())
