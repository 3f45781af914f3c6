#!/usr/bin/env python3
"""Time Dunlin and MPICH's OFI device on one build of libfabric, beside the provider alone (fi_pingpong).

Prints the least nanoseconds per message of all rounds, apart for near and far CPUs as compare.py does. "adds" is a
library's latency less the provider's. Everything stays on loopback. It needs Debian's libfabric-bin.
Exit status 1: Dunlin adds more than half of what MPICH adds, or moves large messages more slowly.
"""
import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from compare import (
    FAR,
    LEAST_LEAD,
    LOOPBACK,
    MPICH_TCP,
    PEERS,
    Library,
    Sample,
    build,
    dunlin_at,
    install,
    leads,
    medians,
    run,
    show,
)

LATENCY = "p2p.pingpong:8"
LARGE = [f"p2p.{case}:{size}" for case in ("stream", "pingpong") for size in (32 << 10, 128 << 10, 1 << 20, 16 << 20)]
BARE = "provider"


def bare_latency(provider: str, libfabric: Path) -> float:
    """Nanoseconds one way for 8 bytes, with no MPI."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    env = {**os.environ, **LOOPBACK, "LD_LIBRARY_PATH": str(libfabric.parent)}
    trips = "200000" if provider == "shm" else "15000"
    serving, calling = (["timeout", "60", "taskset", "-c", str(cpu), "fi_pingpong", "-p", provider, "-e", "rdm",
                         "-m", "tagged", "-S", "8", "-I", trips] for cpu in sorted(os.sched_getaffinity(0))[:2])
    with subprocess.Popen([*serving, "-B", port], env=env, stdout=subprocess.DEVNULL) as server:
        while server.poll() is None:  # until the server listens
            time.sleep(0.05)
            client = subprocess.run([*calling, "-P", port, "127.0.0.1"], env=env, text=True, check=False,
                                    capture_output=True)
            if not client.returncode:
                return 1000 * float(client.stdout.split()[-2])
    sys.exit(f"fi_pingpong failed on {provider}")


def sample(library: Library, binary: Path, cases: list[str]) -> list[Sample]:
    ok, rows = run(library, "tcp", binary, cases)
    if not ok:
        sys.exit(f"{library.name} failed")
    return [Sample(library.name, case, float(nanoseconds), float(distance)) for case, nanoseconds, distance in rows]


def measure(provider: str, mpich: Library, dunlin: Library, rounds: int) -> list[str]:
    """Prints one provider's table, and returns where Dunlin falls short."""
    libfabric = mpich.prefix / "lib/libfabric.so.1"
    theirs = replace(mpich, tcp={**MPICH_TCP, "FI_PROVIDER": provider})
    ours = replace(dunlin, tcp={**LOOPBACK, "DUNLIN_TRANSPORTS": "ofi", "DUNLIN_OFI_LIBRARY": str(libfabric),
                                "DUNLIN_OFI_PROVIDER": provider})
    samples: list[Sample] = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sweep").mkdir()
        their_binary, our_binary = (build(library, "sweep/mpi", Path(folder)) for library in (theirs, ours))
        for _ in range(rounds):
            before = sample(theirs, their_binary, [*LARGE, LATENCY])
            bare = bare_latency(provider, libfabric)
            after = sample(ours, our_binary, [LATENCY, *LARGE])
            samples += before + after
            # fi_pingpong cannot tell how far apart the CPUs are, so its neighbours must agree on that.
            if (before[-1].distance > FAR) == (after[0].distance > FAR):
                samples.append(Sample(BARE, LATENCY, bare, after[0].distance))
    # Both libraries spend most of the time in the kernel, and a busy host slows that by more than they differ.
    slowest_first = sorted(samples, key=lambda each: -each.nanoseconds)
    table = medians(list({(each.library, each.case, each.distance > FAR): each for each in slowest_first}.values()))
    print(f"\n=== {provider}")
    show("tcp", table, [theirs.name, ours.name, BARE], {theirs.name})
    short = [f"{case} {placement} {lead:.2f}x" for case, placement, lead in leads(table, {theirs.name})
             if lead < LEAST_LEAD]
    latencies = {placement: rows[LATENCY] for placement, rows in table.items() if len(rows.get(LATENCY, ())) == 3}
    for placement, row in latencies.items():
        their_share, our_share = row[theirs.name] - row[BARE], row[ours.name] - row[BARE]
        print(f"{placement}: MPICH adds {their_share:.0f}, Dunlin adds {our_share:.0f}")
        short += [f"latency {placement}"] * (our_share > their_share / 2)
    return [f"{provider} {what}" for what in short + ["latency not compared"] * (not latencies)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dunlin", type=Path, required=True, help="an installation of Dunlin")
    parser.add_argument("--providers", default="tcp,tcp;ofi_rxm,shm", help="default: %(default)s")
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    args = parser.parse_args()

    mpich = next(peer for peer in PEERS if peer.name == "mpich5")
    install(mpich)
    short = [what for provider in args.providers.split(",")
             for what in measure(provider, mpich, dunlin_at(args.dunlin), args.rounds)]
    if short:
        print("\nshort:", ", ".join(short))
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
