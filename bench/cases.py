"""The table of cases.

`NAME:A,B` is a case at two sizes in bytes, which `--sizes` replaces. `NAME=A,B` is one with numbers that stay, such
as a queue's depth. The program of a group's interface defines the names.
"""
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from libraries import CPUS


@dataclass(frozen=True)
class Setting:
    """How a job is launched. Points with the same setting share jobs."""
    interface: str = "c"
    ranks: int = 2
    transport: str = "shm"
    option: str = ""  # of mpi.c
    has_threads: bool = False

    def __str__(self) -> str:
        parts = [self.interface, f"{self.ranks} ranks", self.transport, self.option, "threads" * self.has_threads]
        return ", ".join(filter(None, parts))


@dataclass(frozen=True)
class Point:
    group: str
    setting: Setting
    case: str
    number: int | None = None
    is_sized: bool = False

    @property
    def argument(self) -> str:
        return f"{self.case}:{self.number or 0}"

    def __str__(self) -> str:
        return self.case if self.number is None else f"{self.case}{':' if self.is_sized else '='}{short(self.number)}"


@dataclass(frozen=True)
class Group:
    title: str
    cases: str
    setting: Setting = Setting()


PORTABLE = "p2p.pingpong:8,5003 p2p.ring:8,300007 coll.barrier coll.bcast:8 coll.allreduce:8 coll.alltoall:64"

# What runs by default, and makes the performance page.
HEADLINE = {
    "latency": Group("small messages", "p2p.pingpong:8,64,256,2k"),
    "calls": Group("other ways to send and receive", """p2p.beside_wildcard:8 p2p.struct p2p.padded_struct
        p2p.synchronous:8 p2p.probed:8 p2p.mprobed:8 p2p.waited:8 p2p.any_source:8 p2p.sendrecv:24 p2p.persistent=1,6
        p2p.halo_3d=2k"""),
    "rate": Group("message rate", "p2p.stream:8,512,2k"),
    "halo": Group("halo exchange", "p2p.halo:64,8k"),
    "large": Group("large messages", """p2p.pingpong:16k,128k,1m,20000003 p2p.pingpong/unaligned:300007 p2p.stream:32k
        p2p.halo:256k p2p.self:40009"""),
    "unchanged": Group("large messages, unchanged buffers",
                       "p2p.pingpong/unchanged:64k,1m p2p.stream/unchanged:40009,256k"),
    "cold": Group("large messages, cold buffers", "p2p.pingpong/cold:40009,2500009 p2p.halo/cold:256k"),
    "matching": Group("matching", "match.posted=64,4096 match.wildcard=4096 match.unexpected=4096 match.iprobe"),
    "datatypes": Group("datatypes", "datatype.strided:64k datatype.face datatype.gathered datatype.structs"),
    "collectives": Group("small collectives", """coll.barrier coll.bcast:8 coll.allreduce:8,4k coll.iallreduce:8
        coll.user_op:16 coll.allgather:64 coll.alltoall:64 coll.gatherv:64 coll.scatterv:64"""),
    "large-collectives": Group("large collectives",
                               "coll.bcast:64k,4m coll.allreduce:256k,8m coll.allgather:64k coll.alltoall:64k"),
    "communicators": Group("communicators", "comm.dup comm.split comm.short_lived=20"),
    "windows": Group("MPI one-sided", """rma.put_get:8 rma.fetch_add rma.fence:8 rma.created_put_get:8
        rma.created_fetch_add rma.created_fence:8"""),
    "multiple": Group("MPI_THREAD_MULTIPLE, one thread", "p2p.pingpong:8 p2p.stream:8 p2p.halo:64 coll.allreduce:8",
                      Setting(option="--multiple")),
    "threads": Group("threads that communicate at once",
                     "threads.pingpong=2 threads.stream=1,2 threads.allreduce=2 threads.listener=2",
                     Setting(option="--multiple", has_threads=True)),
    "oversubscribed": Group("four ranks to a CPU", "p2p.halo:64,8k coll.barrier coll.allreduce:4k coll.alltoall:64",
                            Setting(ranks=4 * len(CPUS))),
    "tcp": Group("TCP on loopback", "p2p.pingpong:8,128k,1m p2p.stream:8,512 p2p.halo:64,256k coll.allreduce:8",
                 Setting(transport="tcp")),
    "shmem": Group("OpenSHMEM, against Open MPI", """shmem.pingpong:8,64k shmem.put_get:5003 shmem.scattered_words
        shmem.fetch_add shmem.fetch_add_static shmem.strided shmem.lock shmem.barrier shmem.bcast:8 shmem.sum:8,256k""",
                   Setting("shmem")),
    "start": Group("a job that only starts and ends", "start", Setting("start")),
}

GROUPS = HEADLINE | {
    "more-calls": Group("yet other ways to send and receive", """p2p.tested:8 p2p.buffered:8,300007 p2p.replace:8
        p2p.stream_any:8 p2p.stream_some:8 p2p.ring:5003"""),
    "more-collectives": Group("other collectives", """coll.reduce:64 coll.scan:64 coll.reduce_scatter:64 coll.gather:64
        coll.scatter:64 coll.allgatherv:64 coll.alltoallv:64 coll.neighbours:64 coll.bcast/cold:300007
        coll.bcast/unchanged:300007 coll.gather/unchanged:300007"""),
    "more-windows": Group("other one-sided calls", """rma.accumulate:8,64k rma.created_accumulate:8,64k
        rma.compare_swap rma.lock_put:8 rma.pscw:8 rma.busy_target:8 rma.new_window:64k"""),
    "progress": Group("progress while a rank computes", "progress.overlap:300007 progress.wake=8"),
    "local": Group("calls that do not communicate", """local.dims_create=360 local.attribute local.error_string
        datatype.pack:64k datatype.pack_external:64k"""),
    "files": Group("MPI-IO", "io.write_block:5003 io.write=4k,1m io.write_sync=1m io.read=4k,1m"),
    "start32": Group("a job of 32 ranks that only starts and ends", "start", Setting("start", 32)),
    "idle": Group("two ranks of 32, while the rest wait", "p2p.pingpong=8", Setting(ranks=32, option="--pair")),
    "fabric": Group("libfabric's tcp provider, against MPICH",
                    "p2p.pingpong:8,32k,128k,1m,16m p2p.stream:32k,128k,1m,16m", Setting(transport="ofi:tcp")),
    "fortran": Group("Fortran", PORTABLE, Setting("fortran")),
    "mpi4py": Group("mpi4py", f"{PORTABLE} p2p.pickled:300007", Setting("mpi4py")),
    "rust": Group("Rust, against the peers from C", f"{PORTABLE} p2p.stream:8", Setting("rust")),
    **{f"imb-{suite.lower()}": Group(f"IMB-{suite}", f"{suite}:8,5003,300007",
                                     Setting("imb", has_threads=suite == "MT"))
       for suite in ["MPI1", "P2P", "NBC", "RMA", "MT", "EXT", "IO"]},
}
# Intel MPI's package lacks these two of Intel's benchmarks.
UNPACKAGED = ["imb-ext", "imb-io"]

SWEEP_RANKS, SWEEP_TRANSPORTS = [2, 3, 8, 32], ["shm", "tcp"]
SWEEP_SIZES = [0, 1, 13, 100, 777, 5003, 40009, 300007, 2500009, 20000003, 256 << 20]
# A point is left out if the messages of all its ranks together would be larger.
MOST_BYTES = 2 << 30
# These hold a message for each rank.
WIDE = re.compile("gather|scatter|alltoall|MPI1|NBC")
UNITS = {"m": 1 << 20, "k": 1 << 10}


def numbers(text: str) -> list[int]:
    return [int(word[:-1]) * UNITS[word[-1]] if word[-1:] in UNITS else int(word) for word in text.split(",")]


def short(number: int) -> str:
    return next((f"{number // unit}{name}" for name, unit in UNITS.items() if number and not number % unit),
                str(number))


def points_of(name: str, setting: Setting, sizes: list[int]) -> Iterator[Point]:
    for word in GROUPS[name].cases.split():
        case, sign, text = re.split("([:=])", word) if re.search("[:=]", word) else (word, "", "")
        point = Point(name, setting, case, is_sized=sign == ":")
        copies = setting.ranks ** (2 if WIDE.search(case) else 1)
        if not sign:
            yield point
            continue
        for number in (point.is_sized and sizes) or numbers(text):
            if number * copies <= MOST_BYTES:
                yield replace(point, number=number)


def select(choices: list[str], ranks: list[int], transports: list[str], sizes: list[int]) -> list[Point]:
    """The points of each GROUP[:CASE,...]. An empty list keeps each group's own ranks, transport or sizes."""
    points: dict[tuple[Setting, str], Point] = {}
    for choice in choices:
        name, _, chosen = choice.partition(":")
        if name not in GROUPS:
            raise ValueError(f"there is no group {name}; --list shows them")
        own = GROUPS[name].setting
        found = [point for count in ranks or [own.ranks] for transport in transports or [own.transport]
                 for point in points_of(name, replace(own, ranks=count, transport=transport), sizes)
                 if point.case.startswith(tuple(chosen.split(",")))]
        if not found:
            raise ValueError(f"{choice} selects nothing; --list shows the cases")
        for point in found:
            points.setdefault((point.setting, point.argument), point)
    return list(points.values())
