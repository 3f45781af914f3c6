"""Ways to fail in Python. The tests find a line by the comment on it."""

import array
import ctypes
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD


def deadlocks() -> None:
    world.recv(source=1 - world.rank)  # deadlock


def crashes() -> None:
    ctypes.string_at(0)  # crash


def mistypes() -> None:
    if world.rank == 0:
        world.Send(array.array("i", [1]), 1)  # send
    else:
        world.Recv(array.array("f", [0]), 0)  # receive


globals()[sys.argv[1]]()  # outer
