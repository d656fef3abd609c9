"""The rows of the ratio table, their goals, and what suits SPDK best in each."""

import functools
from dataclasses import dataclass, field
from typing import Literal

from benchmark.lab import HEDDLE, SPDK
from benchmark.targets import Disk
from benchmark.workload import KIB, Workload, large

Figure = Literal["IOPS", "average latency", "p99 latency"]


@dataclass(frozen=True)
class Row:
    """A goal is the least ratio of Heddle to SPDK for IOPS, and the most for a latency."""

    name: str
    title: str
    goals: dict[Figure, float]
    workload: Workload = field(default_factory=Workload)
    disk: Disk = field(default_factory=lambda: Disk("null"))
    fio_batch: int = 0  # 0: the perf tool.
    target: str = HEDDLE  # Of the side that is compared with SPDK at both ends.
    initiator: str = HEDDLE
    spdk_batch: int = 32  # Its perf tool's -C.
    spdk_initiator: str = SPDK  # Of the other side.
    tmpfs: bool = False  # Where the file of `aio` is.
    rate: int = 0  # The IOPS that fio offers.
    tls: bool = False
    floor_goal: float | None = None  # The least share of the floor.


# Of the rows that load both targets with Heddle's initiator.
shared = functools.partial(Row, spdk_initiator=HEDDLE)
FILE = Disk("aio", 256)


def ram(name: str, title: str, goal: float, workload: Workload) -> Row:
    return shared(name, f"RAM disk, {title}", {"IOPS": goal}, workload, Disk("malloc"))


def file(name: str, title: str, goal: float, workload: Workload, tmpfs: bool = False) -> Row:
    place = "tmpfs" if tmpfs else "a disk"
    return shared(name, f"File on {place}, {title}", {"IOPS": goal}, workload, FILE, tmpfs=tmpfs)


def paced(rate: int) -> Row:
    title = f"RAM disk, 4K read at {rate:,} IOPS"
    goals: dict[Figure, float] = {"average latency": 1.05}
    disk = Disk("malloc", 256)
    return shared(f"rate-{rate // 1000}k", title, goals, Workload(depth=32), disk, fio_batch=1, rate=rate)


def tls(name: str, title: str, workload: Workload) -> Row:
    return shared(name, f"TLS, {title}", {"IOPS": 1.0}, workload, tls=True, floor_goal=0.9)


ROWS = [
    Row("read", "4K random read, depth 128", {"IOPS": 1.5}),
    Row("ram", "The same on a 1 GiB RAM disk", {"IOPS": 1.5}, disk=Disk("malloc")),
    Row("write", "4K random write, depth 128", {"IOPS": 1.3}, Workload(read_percent=0)),
    Row("mixed", "4K random 70/30, depth 128", {"IOPS": 1.3}, Workload(read_percent=70)),
    Row("digests", "4K read with both digests", {"IOPS": 1.4}, Workload(digests=True)),
    Row("16x8", "4K read, 16 connections of depth 8", {"IOPS": 1.3}, Workload(connections=16)),
    Row("128x1", "4K read, 128 connections of depth 1", {"IOPS": 1.0}, Workload(connections=128)),
    Row("depth1", "4K read, depth 1", {"average latency": 1.0, "p99 latency": 1.0}, Workload(depth=1)),
    Row("128k-read", "128K read, depth 8", {"IOPS": 1.0}, large(100), spdk_batch=1),
    Row("128k-write", "128K write, depth 8", {"IOPS": 1.0}, large(0), spdk_batch=2),
    Row("aio", "4K read from a file through aio, depth 128", {"IOPS": 1.0}, disk=FILE),
    Row("fio", "fio engine, 4K read, default batching", {"IOPS": 2.5}, fio_batch=1),
    Row("fio-batch", "fio engine, 4K read, batches of 32", {"IOPS": 1.2}, fio_batch=32),
    Row("our-target", "Heddle's target under SPDK's initiator", {"IOPS": 1.15}, initiator=SPDK),
    Row("our-initiator", "Heddle's initiator on SPDK's target", {"IOPS": 1.0}, target=SPDK),
    ram("ram-read", "4K read, depth 128", 1.7, Workload()),
    ram("ram-write", "4K write, depth 128", 1.8, Workload(read_percent=0)),
    ram("16k-write", "16K write, depth 32", 1.25, Workload(16 * KIB, 0, 32)),
    ram("16k-write-depth1", "16K write, depth 1", 1.0, Workload(16 * KIB, 0, 1)),
    ram("16k-mixed", "16K 70/30, depth 32", 1.3, Workload(16 * KIB, 70, 32)),
    ram("64k-write", "64K write, depth 16", 1.1, Workload(64 * KIB, 0, 16)),
    ram("128k-ram-read", "128K read, depth 8", 1.2, large(100)),
    ram("128k-ram-write", "128K write, depth 8", 1.2, large(0)),
    ram("32x1", "4K 70/30, 32 connections of depth 1", 1.3, Workload(4 * KIB, 70, 32, connections=32)),
    file("tmpfs-read", "4K read, depth 128", 1.5, Workload(), tmpfs=True),
    file("tmpfs-write", "4K write with write_cache, depth 128", 1.3, Workload(read_percent=0), tmpfs=True),
    file("file-read", "4K read, depth 1", 1.0, Workload(depth=1)),
    file("file-write", "4K write, depth 1", 1.0, Workload(read_percent=0, depth=1)),
    *map(paced, (5000, 20000, 60000)),
    tls("tls-read", "4K read, depth 128", Workload()),
    tls("128k-tls-read", "128K read, depth 8", large(100)),
]
