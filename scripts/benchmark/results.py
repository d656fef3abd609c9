"""All that a run has measured. results.json holds exactly this."""

from dataclasses import dataclass, field

from benchmark.machine import Facts
from benchmark.workload import Sample, Spread


@dataclass
class Pair:
    """Neighbouring runs, and the round trips between the two cores before, between and after them."""

    heddle: Sample
    spdk: Sample | None
    floor_iops: float | None
    round_trips_ns: list[float]
    kept: bool
    clear_iops: float | None = None  # With TLS, the floor follows from these two.
    cipher_bytes_per_second: float | None = None


@dataclass
class Ratio:
    figure: str
    spread: Spread
    goal: float
    met: bool | None  # No verdict if no pair was kept.


@dataclass
class RowResult:
    """The figures are medians of the pairs that were kept, or of all if none was."""

    name: str
    title: str
    heddle: Sample
    spdk: Sample | None
    floor_iops: float | None
    ratios: list[Ratio]
    of_floor: Spread | None
    floor_goal: float | None
    floor_met: bool | None
    verified_bytes: int
    spdk_settings: dict[str, object]
    pairs: list[Pair]


@dataclass
class Point:
    """One setting of a test case."""

    part: str
    stack: str
    network: str
    workload: str
    setting: dict[str, float]
    median: Sample
    runs: list[Sample]


@dataclass
class Isolation:
    """A healthy host beside one neighbour. Lists are by read, write and flush, and None is no answer."""

    case: str
    stack: str
    size: int
    alone_median_us: list[float | None]
    median_us: list[float | None]
    median_ratio: float | None  # This and the next three are the worst of the three commands.
    alone_p99_us: float | None
    p99_us: float | None
    longest_us: float | None
    greedy_mib_per_second: float | None  # Alone. These two are None for the other neighbours.
    greedy_keeps: float | None
    connect_us: float | None
    rpc_us: float | None
    restart_us: float | None
    met: bool = False


@dataclass
class Results:
    command: list[str]
    date: str
    versions: dict[str, str]
    machines: dict[str, Facts]
    table: list[RowResult] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    tracing: dict[str, Spread] = field(default_factory=dict)
    reactors: dict[str, Spread] = field(default_factory=dict)
    isolation: list[Isolation] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    error: str | None = None

    def parts(self) -> dict[str, list[Point]]:
        names = dict.fromkeys(point.part for point in self.points)
        return {name: [point for point in self.points if point.part == name] for name in names}
