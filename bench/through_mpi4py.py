"""The cases that run through mpi4py. Each argument, CASE:BYTES, is a point to time."""
import sys
from collections.abc import Callable

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
PEER = RANK ^ 1 if RANK ^ 1 < SIZE else MPI.PROC_NULL


def stepper(case: str, length: int) -> Callable[[], object]:
    length = {"coll.alltoall": length * SIZE, "coll.allreduce": -(-length // 8) * 8}.get(case, length)
    sent, got = bytearray(length), bytearray(length)

    def pingpong() -> None:
        if RANK % 2 == 0:
            WORLD.Send(sent, PEER)
        WORLD.Recv(got, PEER)
        if RANK % 2 == 1:
            WORLD.Send(sent, PEER)

    steps: dict[str, Callable[[], object]] = {
        "p2p.pingpong": pingpong,
        "p2p.ring": lambda: WORLD.Sendrecv(sent, (RANK + 1) % SIZE, 0, got),
        "p2p.pickled": lambda: WORLD.sendrecv(sent, (RANK + 1) % SIZE),
        "coll.barrier": WORLD.Barrier,
        "coll.bcast": lambda: WORLD.Bcast(sent),
        "coll.allreduce": lambda: WORLD.Allreduce([sent, MPI.INT64_T], [got, MPI.INT64_T]),
        "coll.alltoall": lambda: WORLD.Alltoall(sent, got),
    }
    return steps[case]


def timed(step: Callable[[], object], steps: int) -> float:
    WORLD.Barrier()
    start = MPI.Wtime()
    for _ in range(steps):
        step()
    return float(WORLD.allreduce(MPI.Wtime() - start, MPI.MAX))


def main() -> None:
    for point in sys.argv[1:]:
        case, length = point.split(":")
        step, steps = stepper(case, int(length)), 1
        timed(step, steps)
        while timed(step, steps) < 0.006:
            steps *= 2
        for _ in range(3):
            seconds = timed(step, steps) / steps / (2 if case == "p2p.pingpong" else 1)
            if RANK == 0:
                print(f"{point} {1e9 * seconds:.2f} 0")


main()
