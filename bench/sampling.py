"""Runs points on each library in interleaved rounds, and collects the samples."""
import re
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from cases import Point, Setting
from libraries import (
    CACHE,
    CPUS,
    DUNLIN,
    HERE,
    INTEL,
    LIBFABRIC,
    OB1,
    UCX,
    Command,
    Library,
    Outcome,
    build,
    install,
    launch,
    run,
)

# Two CPUs are "far" where a cache line takes longer than this between them, in ns; else "near".
FAR = 120
# The name in place of a library's for bare loops: floor.c, or fi_pingpong on a libfabric provider.
FLOOR = "floor"
# How often a library runs a point again because its CPUs were placed unlike the others'.
RETRIES = 3
# Stands in for the failure of a point that a library did not run.
BYPASS = "it would use shared memory"
SOURCES = {"c": "mpi.c", "rust": "mpi.c", "fortran": "mpi.f90", "shmem": "shmem.c", "start": "hello.c"}

Row = tuple[Point, float, float]  # nanoseconds, and the distance: 0 if not measured, negative if it changed


@dataclass(frozen=True)
class Sample:
    point: Point
    library: str
    placement: str  # near or far for two ranks, else empty
    nanoseconds: float


def placement(distance: float) -> str:
    return "far" if distance > FAR else "near"


def is_placed(setting: Setting) -> bool:
    """Whether samples are told apart by the distance between the CPUs."""
    return setting.ranks == 2 and setting.interface != "start" and not setting.has_threads


def bypasses_network(library: Library, point: Point) -> bool:
    """Whatever its settings, ob1 reaches a window that MPI has allocated on the same host through shared memory."""
    is_allocated = point.case.startswith("rma.") and not point.case.startswith(("rma.created", "rma.new"))
    return library.name == OB1.name and point.setting.transport != "shm" and is_allocated


def unit(point: Point) -> Point:
    """What has to run to time a point: one of Intel's benchmarks runs whole."""
    return Point(point.group, point.setting, "") if point.setting.interface == "imb" else point


@dataclass
class Sampler:
    libraries: list[Library]
    folder: Path
    limit: int
    rust: Path | None
    imb: Path | None
    samples: list[Sample] = field(default_factory=list)
    failures: dict[tuple[Point, str], str] = field(default_factory=dict)
    start: float = field(default_factory=time.monotonic)

    def measure(self, points: list[Point], rounds: int) -> None:
        batches: dict[tuple[Setting, str], list[Point]] = defaultdict(list)
        for point in points:
            batches[point.setting, point.group if point.setting.interface == "imb" else ""].append(point)
        jobs = [(library, batch) for batch in batches.values() for library in self.entrants(batch[0].setting)]
        for number in range(1, rounds + RETRIES + 1):
            stage = f"round {number} of {rounds}" if number <= rounds else f"retry {number - rounds}"
            for done, (library, batch) in enumerate(jobs):
                if due := batch if number <= rounds else self.lacking(library, batch):
                    print(f"[{time.monotonic() - self.start:4.0f} s, {stage}, job {done + 1} of {len(jobs)}] "
                          f"{library.name}: {due[0].setting}: {len(due)} cases", file=sys.stderr)
                    self.sample(library, due)
                if library.name == DUNLIN and number <= rounds:
                    self.sample_floor(batch)

    def entrants(self, setting: Setting) -> list[Library]:
        able = [library.over(setting.transport) for library in self.libraries
                if (setting.interface != "shmem" or library.name in (DUNLIN, UCX.name))
                and (setting.interface != "imb" or not library.is_open_mpi)]
        return [library for library in able if library]

    def lacking(self, library: Library, batch: list[Point]) -> list[Point]:
        """The points that cannot be compared yet, and that `library` has not run in the present placement."""
        setting, names = batch[0].setting, [each.name for each in self.entrants(batch[0].setting)]
        present = placement(self.distance()) if is_placed(setting) else ""
        seen: dict[Point, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for sample in self.samples:
            if sample.library != FLOOR:
                seen[unit(sample.point)][sample.placement].add(sample.library)

        def missing(point: Point, place: str) -> set[str]:
            return {name for name in names if (point, name) not in self.failures} - seen[unit(point)][place]

        return [point for point in batch if library.name in missing(point, present)
                and all(missing(point, place) for place in ("near", "far", ""))]

    def sample(self, library: Library, batch: list[Point]) -> None:
        """After a failure or at the time limit, the remaining points get a new job."""
        self.failures |= {(point, library.name): BYPASS for point in batch if bypasses_network(library, point)}
        while batch := [point for point in batch if (point, library.name) not in self.failures]:
            program = self.program(library, batch)
            before = self.distance() if is_placed(batch[0].setting) else 0
            outcome = self.launch(library, batch, program)
            rows = list(parse(outcome, batch))
            self.keep(library.name, rows, before)
            if not outcome.failure:
                return
            timed = {point for point, *_ in rows}
            left = [point for point in batch if point not in timed]
            is_suite = batch[0].setting.interface == "imb"
            if outcome.timed_out and timed and left and not is_suite:  # the job was only too long as a whole
                batch = left
                continue
            failed = batch if is_suite else left[:1] or batch[-1:]
            print(f"{library.name} failed on {failed[0]}: {outcome.failure}", file=sys.stderr)
            self.failures |= {(point, library.name): outcome.failure for point in failed}
            batch = left

    def keep(self, name: str, rows: list[Row], before: float) -> None:
        """A row without a distance of its own gets that from before its job, unless the CPUs have moved since."""
        if before and not all(distance for *_, distance in rows) and placement(before) != placement(self.distance()):
            before = -1
        for point, nanoseconds, own in rows:
            if (distance := own or before) >= 0:
                self.samples.append(Sample(point, name, placement(distance) if distance else "", nanoseconds))

    def probe(self) -> dict[str, str]:
        (self.folder / "probe").write_bytes(bytes(4096))
        return {"BENCH_PROBE": str(self.folder / "probe")}

    def distance(self) -> float:
        """The nanoseconds that a cache line takes between two CPUs just now."""
        return float(subprocess.check_output([build(None, "distance.c", self.folder)], env=self.probe()))

    def program(self, library: Library, batch: list[Point]) -> Command:
        setting, arguments = batch[0].setting, [point.argument for point in batch]
        if setting.interface == "imb":
            return self.imb_program(batch)
        if setting.interface == "mpi4py":
            prefix = install("mpi4py==4.1.2", CACHE / "mpi4py", "lib/*/site-packages/mpi4py")
            return [prefix / "bin/python", HERE / "through_mpi4py.py", *arguments]
        if setting.interface == "rust" and library.name == DUNLIN and self.rust:
            return [self.rust, *arguments]
        return [build(library, SOURCES[setting.interface], self.folder), *setting.option.split(), *arguments]

    def imb_program(self, batch: list[Point]) -> Command:
        suite, sizes = batch[0].case, [str(point.number) for point in batch]
        binary = (self.imb or install(INTEL.package, INTEL.prefix) / "bin") / f"IMB-{suite}"
        if suite == "MT":
            install("intel-openmp==2025.3.3", CACHE / "openmp", "lib/libiomp5.so")
            return [binary, "-thread_level", "multiple", "-datatype", "char", "-repeat", "50", "-warmup", "5",
                    "-count", ",".join(sizes)]
        (self.folder / "lengths").write_text("\n".join(sizes) + "\n")
        options = [] if suite == "P2P" else ["-npmin", str(batch[0].setting.ranks), "-time", "0.2", "-mem", "2"]
        return [binary, *options, "-msglen", "lengths"]

    def launch(self, library: Library, batch: list[Point], program: Command) -> Outcome:
        setting, lib = batch[0].setting, library.prefix / "lib"
        env = {
            "c": {}, "rust": {}, "fortran": {}, "start": {},
            "mpi4py": {"MPI4PY_LIBMPI": str(lib)},
            "shmem": {"SHMEM_SYMMETRIC_SIZE": str(3 * max(point.number or 0 for point in batch) + (64 << 20))},
            "imb": {"LD_LIBRARY_PATH": f"{lib}:{CACHE}/openmp/lib", "OMP_NUM_THREADS": "2"},
        }[setting.interface]
        probe = self.probe() if is_placed(setting) else {}
        return launch(library, setting.ranks, program, env | probe, self.folder, self.limit, setting.has_threads)

    def sample_floor(self, batch: list[Point]) -> None:
        setting = batch[0].setting
        if setting == Setting():
            floor = build(None, "floor.c", self.folder, "-march=native")
            command: Command = [floor, *(point.argument for point in batch)]
            self.keep(FLOOR, list(parse(run(command, self.probe(), self.folder, self.limit), batch)), 0)
        provider = setting.transport.partition(":")[2]
        for point in batch:
            if provider and setting == Setting(transport=setting.transport) and point.argument == "p2p.pingpong:8":
                before = self.distance()
                self.keep(FLOOR, [(point, self.provider_latency(provider), 0)], before)

    def provider_latency(self, provider: str) -> float:
        """Nanoseconds one way for 8 bytes, with no MPI."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = str(free.getsockname()[1])

        def fi_pingpong(cpu: int, *role: str) -> Outcome:
            command = ["taskset", "-c", str(cpu), "fi_pingpong", "-p", provider, "-e", "rdm", "-m", "tagged", "-S", "8",
                       "-I", "200000" if provider == "shm" else "15000", *role]
            return run(command, {"LD_LIBRARY_PATH": str(LIBFABRIC.parent)}, self.folder, self.limit)

        with ThreadPoolExecutor() as pool:
            server = pool.submit(fi_pingpong, CPUS[0], "-B", port)
            while not server.done():  # until the server listens
                time.sleep(0.05)
                if not (client := fi_pingpong(CPUS[1], "-P", port, "127.0.0.1")).failure:
                    return 1000 * float(client.output.split()[-2])
        sys.exit(f"fi_pingpong (Debian's libfabric-bin) failed on {provider}: {server.result().failure}")


def parse(outcome: Outcome, batch: list[Point]) -> Iterator[Row]:
    interface = batch[0].setting.interface
    if interface == "imb":
        yield from parse_imb(outcome.output, batch[0])
    elif interface == "start":
        yield from [(batch[0], 1e9 * outcome.seconds, 0)] * (not outcome.failure)
    else:
        points = {point.argument: point for point in batch}
        for argument, nanoseconds, distance in re.findall(r"(?m)^(\S+:\d+) ([\d.]+) (-?\d+)$", outcome.output):
            yield points[argument], float(nanoseconds), float(distance)


def parse_imb(output: str, suite: Point) -> Iterator[Row]:
    """The times in the tables of one of Intel's benchmarks."""
    name, columns, tables = "", [], 0
    for line in output.splitlines():
        cells = line.split()
        if line.startswith("# Benchmarking "):
            name, tables = cells[2], 0
        elif "#repetitions" in cells:
            columns, tables = cells, tables + 1
        elif cells and cells[0].isdigit() and len(cells) == len(columns):
            row = dict(zip(columns, cells, strict=True))
            micros = next((float(row[c]) for c in ("t_max[usec]", "t[usec]", "t_pure[usec]", "t_avg[usec]")
                           if c in row), 0)
            size = int(row["#bytes"]) if "#bytes" in row else None
            if micros > 0:
                yield replace(suite, case=name + f"/{tables}" * (tables > 1), number=size), 1e3 * micros, 0
