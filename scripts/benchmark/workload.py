"""What a load asks for, and what comes of one."""

import statistics
from dataclasses import dataclass, field

KIB, MIB = 1 << 10, 1 << 20
PERCENTILES = ("1", "10", "25", "50", "75", "90", "99", "99.9", "99.99", "99.999")


def size_text(size: int) -> str:
    return f"{size // MIB}M" if size >= MIB else f"{size // KIB}K"


@dataclass(frozen=True)
class Workload:
    size: int = 4 * KIB
    read_percent: int = 100
    depth: int = 128  # For each disk, over all of its connections.
    connections: int = 1
    digests: bool = False
    sequential: bool = False

    @property
    def write_size(self) -> int:
        return self.size if self.read_percent < 100 else 0

    @property
    def pattern(self) -> str:
        kind = {100: "read", 0: "write"}.get(self.read_percent, "rw")
        return kind if self.sequential else f"rand{kind}"

    @property
    def name(self) -> str:
        return f"{size_text(self.size).lower()}-{self.pattern}"


def large(read_percent: int) -> Workload:
    return Workload(128 * KIB, read_percent, depth=8, sequential=True)


# Random writes come first, since they alone want SSDs that are not preconditioned.
WORKLOADS = [*(Workload(read_percent=share) for share in (0, 100, 70)), *map(large, (100, 0, 70))]


@dataclass
class Sample:
    """One run. Cores are CPU seconds per second; a machine's include the kernel's threads."""

    seconds: float
    iops: float
    mib_per_second: float
    average_us: float
    percentiles_us: dict[str, float] = field(default_factory=dict)
    target_cores: float | None = None
    initiator_cores: float | None = None
    target_machine_cores: float | None = None


def median_of(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def median_sample(samples: list[Sample]) -> Sample:
    """Each figure's own median."""
    return Sample(
        statistics.median(sample.seconds for sample in samples),
        statistics.median(sample.iops for sample in samples),
        statistics.median(sample.mib_per_second for sample in samples),
        statistics.median(sample.average_us for sample in samples),
        {key: statistics.median(sample.percentiles_us[key] for sample in samples) for key in PERCENTILES},
        median_of([sample.target_cores for sample in samples]),
        median_of([sample.initiator_cores for sample in samples]),
        median_of([sample.target_machine_cores for sample in samples]),
    )


@dataclass(frozen=True)
class Spread:
    median: float
    least: float
    most: float

    @classmethod
    def of(cls, values: list[float]) -> "Spread":
        return cls(statistics.median(values), min(values), max(values))

    def __str__(self) -> str:
        return f"{self.median:.2f} ({self.least:.2f} to {self.most:.2f})"
