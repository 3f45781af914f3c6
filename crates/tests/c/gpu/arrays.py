"""Arrays that mpi4py knows by `__cuda_array_interface__`, as CuPy's and PyTorch's. The driver comes after MPI."""

import array
import ctypes
import os

from mpi4py import MPI

world = MPI.COMM_WORLD
world.bcast(None)
cuda = ctypes.CDLL(os.environ["GPU_LIBRARY"])
context = ctypes.c_void_p()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context))


class DeviceArray:
    def __init__(self, values: range) -> None:
        self.host = array.array("i", values)
        self.base, self.size = ctypes.c_void_p(), ctypes.c_size_t(4 * len(values))
        self.staged = ctypes.c_void_p(self.host.buffer_info()[0])
        assert not cuda.cuMemAlloc_v2(ctypes.byref(self.base), self.size)
        assert not cuda.cuMemcpy(self.base, self.staged, self.size)
        data = (self.base.value, False)
        self.__cuda_array_interface__ = {"version": 3, "shape": (len(values),), "typestr": "<i4", "data": data}

    def values(self) -> list[int]:
        assert not cuda.cuMemcpy(self.staged, self.base, self.size)
        return self.host.tolist()


for count in (3, 100_000):
    own, room = DeviceArray(range(world.rank, world.rank + count)), DeviceArray(range(count))
    other = 1 - world.rank
    world.Sendrecv(own, other, recvbuf=room, source=other)
    assert room.values() == list(range(other, other + count))
    world.Allreduce(own, room)
    assert room.values() == list(range(1, 2 * count, 2))
