#!/usr/bin/env python3
"""Time an installed Dunlin beside Open MPI, MPICH and Intel MPI, in interleaved rounds on this machine.

Prints median nanoseconds for one operation. The lead is the fastest peer's time over Dunlin's.
Without a group it runs those of the performance page, in a few minutes; --all takes hours.
The peers are installed on first use, and all sockets stay on loopback. Exit status 1: Dunlin failed a run.
"""
import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

import cases
import report
from libraries import DUNLIN, PEERS, dunlin_at, install
from sampling import BYPASS, Sampler


def words(text: str) -> list[str]:
    return text.split(",")


def absolute(text: str) -> Path:
    return Path(text).resolve()


def options() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter,
                                     allow_abbrev=False)
    add = parser.add_argument
    add("groups", nargs="*", metavar="GROUP[:CASE,...]", help="a CASE is a name or its start: collectives:coll.all")
    add("--list", action="store_true", help="show the groups and their cases")
    add("--dunlin", type=absolute, metavar="PREFIX", help="where Dunlin is installed")
    add("--peers", type=words, default=",".join(peer.name for peer in PEERS), help="none, or some of %(default)s")
    add("--ranks", type=cases.numbers, default=[], help="in place of each group's own, as in 2,3,8")
    add("--transports", type=words, default=[], help="likewise: shm, tcp, ofi:PROVIDER")
    add("--sizes", type=cases.numbers, default=[], help="likewise, in bytes, as in 13,64k,1m")
    add("--all", action="store_true", help="sweep ranks, transports and sizes, and without a GROUP all groups")
    add("--rounds", type=int, default=2, help="default: %(default)s")
    add("--limit", type=int, default=120, metavar="SECONDS", help="for each job; default: %(default)s")
    add("--folder", type=absolute, help="where jobs run and write their files; default: a temporary folder")
    add("--rust", type=absolute, metavar="PROGRAM", help="the dunlin crate's example `sweep`, for the group `rust`")
    add("--imb", type=absolute, metavar="FOLDER", help="a build of Intel's benchmarks that has IMB-EXT and IMB-IO")
    add("--json", type=Path, metavar="FILE", help="also write every sample here")
    add("--page", action="store_true", help="write the figures into docs/performance.md, docs/leads.svg and README.md")
    return parser


def selection(args: argparse.Namespace) -> list[cases.Point]:
    lacking = dict.fromkeys(["rust"] * (not args.rust), "--rust") | dict.fromkeys(
        cases.UNPACKAGED * (not args.imb), "--imb")
    for choice in args.groups:
        if flag := lacking.get(choice.partition(":")[0]):
            raise ValueError(f"{choice} needs {flag}")
    for transport in args.transports:
        if transport not in cases.SWEEP_TRANSPORTS and not transport.startswith("ofi:"):
            raise ValueError(f"there is no transport {transport}")
    if args.all:
        return cases.select(args.groups or [name for name in cases.GROUPS if name not in lacking],
                            args.ranks or cases.SWEEP_RANKS, args.transports or cases.SWEEP_TRANSPORTS,
                            args.sizes or cases.SWEEP_SIZES)
    return cases.select(args.groups or list(cases.HEADLINE), args.ranks, args.transports, args.sizes)


def main() -> int:
    parser = options()
    args = parser.parse_args()
    if args.list:
        for name, group in cases.GROUPS.items():
            print(f"{name}{'*' * (name in cases.HEADLINE)}: {group.title} ({group.setting})")
            print("   ", *group.cases.split())
        print("\n* runs by default")
        return 0
    peers = [peer for peer in PEERS if peer.name in args.peers]
    if len(peers) != len(args.peers) and args.peers != ["none"]:
        parser.error(f"the peers are {', '.join(peer.name for peer in PEERS)}")
    if not args.dunlin or not (args.dunlin / "bin/mpiexec").exists():
        parser.error("--dunlin must name an installation of Dunlin")
    if args.page and peers != PEERS:
        parser.error("--page needs all the peers")
    try:
        points = selection(args)
    except ValueError as error:
        parser.error(str(error))

    for peer in peers:
        install(peer.package, peer.prefix)
    libraries = [*peers, dunlin_at(args.dunlin)]
    print(f"{len(points)} cases on {report.machine()}", flush=True)
    with tempfile.TemporaryDirectory(dir=args.folder) as folder:
        sampler = Sampler(libraries, Path(folder), args.limit, args.rust, args.imb)
        sampler.measure(points, args.rounds)

    found = report.results(sampler.samples)
    print("", *report.text(found, [library.name for library in libraries]), sep="\n\n")
    for (point, name), cause in sampler.failures.items():
        print(f"{name} {'was left out of' if cause == BYPASS else 'failed on'} {point} ({point.setting})")
    failed = any(name == DUNLIN for _, name in sampler.failures)
    if args.json:
        args.json.write_text(json.dumps([asdict(sample) for sample in sampler.samples]))
    if args.page and not failed:
        report.publish(found, report.machine(), args.rounds)
    return failed


if __name__ == "__main__":
    sys.exit(main())
