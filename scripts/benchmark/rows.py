"""The rows of the ratio table, their goals, and what suits SPDK best in each."""

from dataclasses import dataclass, field
from typing import Literal

from benchmark.lab import HEDDLE, SPDK
from benchmark.targets import Disk
from benchmark.workload import Workload, large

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
    Row("aio", "4K read from a file through aio, depth 128", {"IOPS": 1.0}, disk=Disk("aio", 256)),
    Row("fio", "fio engine, 4K read, default batching", {"IOPS": 2.5}, fio_batch=1),
    Row("fio-batch", "fio engine, 4K read, batches of 32", {"IOPS": 1.2}, fio_batch=32),
    Row("our-target", "Heddle's target under SPDK's initiator", {"IOPS": 1.0}, initiator=SPDK),
    Row("our-initiator", "Heddle's initiator on SPDK's target", {"IOPS": 1.0}, target=SPDK),
]
