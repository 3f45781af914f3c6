#!/usr/bin/env python3
"""Time whole programs on Dunlin, beside the libraries that can run them: hpcc, a PETSc solve and examples/heat.c.

It needs Debian's hpcc, and installs the peers and PETSc on first use. Prints median milliseconds; "lead" is the
best peer's time over Dunlin's, and "in MPI" the share of Dunlin's run that its profile finds in the library's calls.
Exit status 1: Dunlin failed a run.
"""
import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from compare import CACHE, PEERS, Library, build, dunlin_at, install

Command = list[str | Path]
NAMED = {peer.name: peer for peer in PEERS}
# PETSc's package brings the MPICH that it was built for.
PETSC = replace(NAMED["mpich5"], package="petsc=3.25.6=real_h1bf4665_0", prefix=CACHE / "petsc")
JOB = "whole job"


@dataclass
class Program:
    peers: list[Library]
    prepare: Callable[[Library, int, Path], Command]  # given the ranks and the job's folder
    parts: dict[str, str]  # patterns for the seconds that it reports


def hpcc(_: Library, ranks: int, folder: Path) -> Command:
    rows = max(divisor for divisor in range(1, math.isqrt(ranks) + 1) if ranks % divisor == 0)
    text = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    for name, value in [("Ps", rows), ("Qs", ranks // rows)]:
        text = re.sub(rf"(?m)^\d+ +{name}$", f"{value} {name}", text)
    (folder / "hpccinf.txt").write_text(text)
    return ["hpcc"]


def petsc(_: Library, __: int, folder: Path) -> Command:
    return [build(PETSC, "poisson", folder, "-lpetsc")]


def heat(library: Library, _: int, folder: Path) -> Command:
    return [build(library, "../examples/heat", folder, "-lm"), "128", "20000"]


def programs() -> dict[str, Program]:
    # Debian's hpcc finds its library on the search path.
    open_mpi = [replace(peer, env={**peer.env, "LD_LIBRARY_PATH": f"{peer.prefix}/lib"})
                for peer in [NAMED["ompi-ob1"], NAMED["ompi-ucx"]]]
    return {
        "hpcc": Program(open_mpi, hpcc,
                        {part: rf"\n{part}_time=(\S+)" for part in ["HPL", "PTRANS", "MPIRandomAccess"]}),
        "petsc": Program([PETSC], petsc, {part: rf"{part}=(\S+)" for part in ["jacobi", "gamg"]}),
        "heat": Program([NAMED[name] for name in ["ompi-ob1", "ompi-ucx", "mpich5", "intel"]], heat,
                        {"steps": r"ranks, (\S+) s"}),
    }


def run(program: Program, library: Library, ranks: int, limit: int) -> dict[str, float]:
    """The seconds of the job and its parts, and any profile's share; nothing if it fails or passes the limit."""
    flags = library.crowded if ranks > len(os.sched_getaffinity(0)) else library.pinned
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = program.prepare(library, ranks, folder)
        launcher: Command = ["timeout", str(limit), library.prefix / "bin/mpiexec", *flags, "-n", str(ranks)]
        start = time.perf_counter()
        job = subprocess.run([*launcher, *command], env={**os.environ, **library.env, "OMP_NUM_THREADS": "1"},
                             cwd=folder, text=True, check=False, stdin=subprocess.DEVNULL, capture_output=True)
        figures = {JOB: time.perf_counter() - start}
        output = job.stdout + "".join(file.read_text() for file in folder.glob("hpccoutf.txt"))
        if job.returncode or "\nSuccess=0" in output:
            print(f"{library.name}: exit {job.returncode}: {job.stderr.strip()[-200:]}", file=sys.stderr)
            return {}
        figures |= {part: float(re.findall(pattern, output)[0]) for part, pattern in program.parts.items()}
        for file in folder.glob("dunlin-profile.json"):
            rows = json.loads(file.read_text())["ranks"]
            figures["share"] = sum(row["seconds_in_calls"] for row in rows) / sum(row["seconds"] for row in rows)
        return figures


def compare(name: str, program: Program, dunlin: Library, ranks: int, options: argparse.Namespace) -> bool:
    """Prints a table, and tells whether all of Dunlin's runs ended well."""
    libraries = [*program.peers, dunlin]
    samples: list[list[dict[str, float]]] = [[] for _ in libraries]
    for _ in range(options.rounds):
        for library, own in zip(libraries, samples, strict=True):
            if all(own):  # one that has failed gets no second try
                own.append(run(program, library, ranks, options.limit))
    profiled = run(program, replace(dunlin, env={"DUNLIN_PROFILE": "1"}), ranks, options.limit)
    title = f"{name}, {ranks} ranks, {profiled.get('share', math.nan):.0%} in MPI"
    print(f"\n{title:30}" + "".join(f"{library.name:>10}" for library in libraries) + f"{'lead':>10}")
    for part in [JOB, *program.parts]:
        times = [statistics.median(sample.get(part, math.inf) for sample in own) for own in samples]
        lead = min(times[:-1]) / times[-1]
        print(f"  {part:28}" + "".join(f"{1e3 * each:10.1f}" for each in times) + f"{lead:9.2f}x")
    return all(samples[-1])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dunlin", type=Path, required=True, help="an installation of Dunlin, with every ABI")
    parser.add_argument("--programs", default=",".join(programs()), help="default: %(default)s")
    parser.add_argument("--ranks", default="2,4", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--limit", type=int, default=20, help="seconds for one job (default: %(default)s)")
    options = parser.parse_args()
    ended_well = True
    for name in options.programs.split(","):
        program = programs()[name]
        for peer in program.peers:
            install(peer)
        for ranks in options.ranks.split(","):
            ended_well &= compare(name, program, dunlin_at(options.dunlin), int(ranks), options)
    return int(not ended_well)


if __name__ == "__main__":
    sys.exit(main())
