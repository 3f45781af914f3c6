#!/usr/bin/env python3
"""Time whole programs on Dunlin and on the MPI that each was built for. None is recompiled.

Prints median milliseconds: of the whole job, of the solver's loop as the program reports it, and of the time during
which all ranks are inside MPI at once. In that time no rank can be waiting for another to finish computing.
It needs Debian's gromacs, hpcc, lammps, nwchem-openmpi and openfoam, and installs PETSc from conda-forge.
Exit status 1: Dunlin failed a run, or its answer differs.
"""
import argparse
import math
import re
import shutil
import statistics
import sys
import tempfile
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import report
from cases import numbers
from libraries import CACHE, HERE, MPICH, OB1, Command, Environment, Library, build, dunlin_at, install, launch, run

DEBIAN = replace(OB1, name="ompi-debian", prefix=Path("/usr"), launcher="mpiexec.openmpi")
# PETSc's package brings the MPICH that it was built for.
PETSC = replace(MPICH, package="petsc=3.25.6=real_h1bf4665_0", prefix=CACHE / "petsc")
ENV = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "GMX_MAXBACKUP": "-1",
       "WM_PROJECT_DIR": "/usr/share/openfoam", "NWCHEM_BASIS_LIBRARY": "/usr/share/nwchem/libraries/"}
JOB, LOOP, INSIDE = PARTS = ["whole job", "solver's loop", "all ranks in MPI"]
START = time.monotonic()


@dataclass
class Program:
    title: str
    peer: Library
    prepare: Callable[[int, Path], Command]  # given the ranks, and a folder that holds its files from inputs/
    loop: str  # a pattern for the seconds that it reports; several matches are added up
    answer: str  # a pattern whose last match is a result of the run
    tolerance: float  # by how much, relatively, two libraries' answers may differ
    logs: list[str] = field(default_factory=list)  # files that count as output


def step(folder: Path, *command: str) -> None:
    if failure := run(command, ENV, folder, 60).failure:
        sys.exit(f"{command[0]}: {failure}")


def gromacs(_: int, folder: Path) -> Command:
    step(folder, "gmx", "grompp", "-c", "/usr/share/gromacs/top/spc216.gro", "-p", "water.top")
    return ["gmx_mpi", "mdrun", "-npme", "0", "-notunepme", "-dlb", "no", "-pin", "off", "-noconfout"]


def openfoam(ranks: int, folder: Path) -> Command:
    (folder / "system/decomposeParDict").write_text(
        "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }\n"
        f"numberOfSubdomains {ranks}; method simple; coeffs {{ n ({ranks} 1 1); }}\n")
    step(folder, "blockMesh")
    step(folder, "decomposePar")
    return ["icoFoam", "-parallel"]


def petsc(_: int, folder: Path) -> Command:
    install(PETSC.package, PETSC.prefix)
    return [build(PETSC, "poisson.c", folder, "-lpetsc")]


def hpcc(ranks: int, folder: Path) -> Command:
    rows = max(divisor for divisor in range(1, math.isqrt(ranks) + 1) if ranks % divisor == 0)
    text = Path("/usr/share/doc/hpcc/examples/_hpccinf.txt").read_text()
    for name, value in [("Ps", rows), ("Qs", ranks // rows)]:
        text = re.sub(rf"(?m)^\d+ +{name}$", f"{value} {name}", text)
    (folder / "hpccinf.txt").write_text(text)
    return ["hpcc"]


PROGRAMS = {
    "gromacs": Program("GROMACS", DEBIAN, gromacs, r"Time: +\S+ +(\S+)",
                       r"Total Energy.*\n(?: +\S+){2} +(\S+)", 0.05, ["md.log"]),
    "openfoam": Program("OpenFOAM", DEBIAN, openfoam, r"ExecutionTime = (\S+) s.*\s+End",
                        r"Courant Number mean: (\S+)", 1e-4),
    "lammps": Program("LAMMPS", DEBIAN, lambda *_: ["lmp", "-in", "in.melt"], r"Loop time of (\S+)",
                      r"\n +3000 +\S+ +(\S+)", 0.05),
    "nwchem": Program("NWChem", DEBIAN, lambda *_: ["nwchem.openmpi", "water.nw"], r"Task  times .* wall: +([\d.]+)s",
                      r"CCSD total energy / hartree += +(\S+)", 1e-8),
    "petsc": Program("PETSc", PETSC, petsc, r"(?:jacobi|gamg)=(\S+)", r"(?m)^correct=(1)", 0),
    "hpcc": Program("HPL, in hpcc", DEBIAN, hpcc, r"\nHPL_time=(\S+)", r"\nSuccess=(\d)", 0, ["hpccoutf.txt"]),
}


def seconds_all_inside(logs: Path) -> float:
    """For how long all ranks were inside a call at once, by the logs of calls.c."""
    files = list(logs.iterdir())
    events = sorted((moment, -1 if index % 2 else 1) for file in files
                    for index, moment in enumerate(array("d", file.read_bytes())))
    total, inside, last = 0.0, 0, 0.0
    for moment, change in events:
        total += (moment - last) * (inside == len(files))
        inside, last = inside + change, moment
    return total


@dataclass
class Runs:
    """One program's runs on one library."""
    library: Library
    seconds: dict[str, list[float]] = field(default_factory=lambda: {part: [] for part in PARTS})
    answer: float = math.nan
    failure: str = ""

    def add(self, program: Program, ranks: int, command: Command, folder: Path, limit: int,
            logger: Path | None) -> None:
        with tempfile.TemporaryDirectory() as calls:
            env: Environment = {"LD_PRELOAD": str(logger), "BENCH_CALLS": calls} if logger else {}
            for log in program.logs:
                (folder / log).unlink(missing_ok=True)
            outcome = launch(self.library, ranks, command, ENV | env, folder, limit)
            if outcome.failure:
                self.failure = outcome.failure
                print(f"{self.library.name} failed: {outcome.failure}", file=sys.stderr)
            elif logger:
                self.seconds[INSIDE].append(seconds_all_inside(Path(calls)))
            else:
                output = outcome.output + "".join((folder / log).read_text() for log in program.logs)
                self.answer = float(re.findall(program.answer, output)[-1])
                self.seconds[JOB].append(outcome.seconds)
                self.seconds[LOOP].append(sum(map(float, re.findall(program.loop, output))))


def compare(name: str, ranks: int, args: argparse.Namespace) -> tuple[list[str], bool]:
    """A row of the table, and whether Dunlin's runs ended well with the peer's answer."""
    program = PROGRAMS[name]
    theirs, ours = Runs(program.peer), Runs(dunlin_at(args.dunlin))
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if (HERE / "inputs" / name).exists():
            shutil.copytree(HERE / "inputs" / name, folder, dirs_exist_ok=True)
        command, logger = program.prepare(ranks, folder), build(None, "calls.c", folder, "-shared", "-fPIC")
        for number in range(args.rounds):
            for preload in (None, logger):  # logging costs time, so it has runs of its own
                for runs in (theirs, ours):
                    if not runs.failure:
                        print(f"[{time.monotonic() - START:4.0f} s, round {number + 1} of {args.rounds}] "
                              f"{runs.library.name}: {name}, {ranks} ranks", file=sys.stderr)
                        runs.add(program, ranks, command, folder, args.limit, preload)
    row = [program.title, str(ranks)]
    for part in PARTS:
        peer, own = (statistics.median(runs.seconds[part]) if runs.seconds[part] else None for runs in (theirs, ours))
        row += [report.figure(own and 1e3 * own), report.figure(peer and 1e3 * peer) or theirs.failure.split(":")[0],
                report.ratio(peer / own if peer and own else None)]
    agrees = bool(theirs.failure) or math.isclose(ours.answer, theirs.answer, rel_tol=program.tolerance)
    if not agrees and not ours.failure:
        print(f"{name}: Dunlin's answer is {ours.answer}, and the peer's {theirs.answer}", file=sys.stderr)
    return row, agrees and not ours.failure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"some of {', '.join(PROGRAMS)}; default: all")
    parser.add_argument("--dunlin", type=Path, required=True, metavar="PREFIX", help="an installation with every ABI")
    parser.add_argument("--ranks", type=numbers, default="2,4", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--limit", type=int, default=15, metavar="SECONDS", help="for each job; default: %(default)s")
    parser.add_argument("--page", action="store_true", help="write the figures into docs/performance.md")
    args = parser.parse_args()
    if unknown := set(args.programs) - set(PROGRAMS):
        parser.error(f"there is no program {', '.join(sorted(unknown))}")

    found = [compare(name, ranks, args) for name in args.programs or PROGRAMS for ranks in args.ranks]
    head = ["program", "ranks", *(cell for part in PARTS for cell in [part, "on its own MPI", "lead"])]
    parts = [f"Milliseconds on {report.machine()}, with `--rounds {args.rounds}`.",
             report.table([head, *(row for row, _ in found)])]
    print(*parts, sep="\n\n")
    ended_well = all(well for _, well in found)
    if args.page and ended_well:
        report.rewrite("docs/performance.md", "programs.py", parts)
    return not ended_well


if __name__ == "__main__":
    sys.exit(main())
