"""The ratio table: short runs of Heddle and SPDK in turn, one core a side, over loopback."""

import statistics
from dataclasses import dataclass, replace
from pathlib import Path

from benchmark import fio, perf
from benchmark.errors import BenchError, UnavailableError
from benchmark.lab import HEDDLE, LOOPBACK, SPDK, Host, Lab
from benchmark.results import Pair, Ratio, RowResult
from benchmark.rows import ROWS, Figure, Row
from benchmark.session import RAMP_SHARE, Session
from benchmark.targets import Disk, Parameters, Target, best_transport_options, scratch_disk, start_target
from benchmark.workload import Sample, Spread, median_of, median_sample

PAIRS = 7
SECONDS = 0.4
FLOOR_SECONDS = 0.2
WARM_UP_SECONDS = 0.1
PROBE_MILLISECONDS = 10
CIPHER_MILLISECONDS = 30
# The states that were seen are four times apart.
SAME_STATE = 1.7
BUSY_NS = 3000  # A probe as slow as this had to share its cores.
HUGEPAGES_MIB = 3072  # For SPDK's RAM disk, its pools and its initiator.
MOST_QUEUES = 127  # Of a controller, by default, in both targets.

Load = perf.PerfLoad | fio.FioLoad


def loopback_hosts(lab: Lab) -> tuple[Host, Host]:
    """The target's machine in both roles."""
    target = lab.target
    cores = [
        core for host in (*lab.initiators, target) if host.machine is target.machine for core in host.cores
    ]
    cores = [core for core in cores if core != target.cores[0]]
    if not cores:
        raise UnavailableError("it needs two cores on the target's machine")
    server = replace(target, cores=target.cores[:1], addresses=LOOPBACK[:1])
    return server, replace(server, cores=cores[:1])


def transport_options(row: Row, stack: str) -> Parameters:
    workload = row.workload
    options = best_transport_options(stack, "tcp", workload.write_size)
    if workload.connections > MOST_QUEUES:
        options |= {"max_io_qpairs_per_ctrlr": workload.connections}
    return options


def fio_options(row: Row) -> fio.Options:
    return fio.batches_of(row.fio_batch) if row.fio_batch > 1 else {}


def figure_of(sample: Sample, figure: Figure) -> float:
    values = {"IOPS": sample.iops, "average latency": sample.average_us}
    return values.get(figure, sample.percentiles_us["99"])


def run_alone(load: Load, seconds: float) -> Sample:
    """fio gets a ramp, since SPDK's plugin is still connecting when fio's clock starts."""
    with load.target.resumed():
        return load.run(seconds, RAMP_SHARE * seconds) if isinstance(load, fio.FioLoad) else load.run(seconds)


@dataclass
class Bench:
    """The two cores, and one row's work on them."""

    server: Host
    client: Host
    row: Row
    seconds: float
    libcrypto: Path | None
    clear: Load | None = None  # Of a row with TLS: the same load without it.

    def start(self, stack: str, disk: Disk) -> Target:
        options = transport_options(self.row, stack)
        return start_target(self.server, stack, self.server.cores, [disk], "tcp", options, self.row.tls)

    def load(self, stack: str, target: Target) -> Load:
        row = self.row
        if row.fio_batch:
            client = fio.engine_client(self.client, stack, target.exports)
            rate = fio.rate_of(row.rate, row.workload) if row.rate else {}
            return fio.FioLoad([client], target, row.workload, options=fio_options(row) | rate)
        flags = ("-C", str(row.spdk_batch)) if stack == SPDK else ()
        return perf.PerfLoad(self.client, stack, target, row.workload, flags)

    def prepare(self, sides: list[tuple[str, str]], disk: Disk) -> list[Load]:
        """A load for each target and initiator, after runs that do not count. The targets are paused."""
        targets = {}
        for stack in dict(sides):
            targets[stack] = target = self.start(stack, disk)
            if disk.kind == "malloc":
                perf.fill(self.client, target)
            target.pause()
        loads = [self.load(initiator, targets[stack]) for stack, initiator in sides]
        if self.row.tls:
            target = start_target(self.server, HEDDLE, self.server.cores, [disk])
            target.pause()
            self.clear = self.load(HEDDLE, target)
        for load in [*loads, self.clear] if self.clear else loads:
            # The perf tools' first run only finds the rate.
            for _ in range(2):
                run_alone(load, min(WARM_UP_SECONDS, self.seconds))
        return loads

    def floor(self, milliseconds: int, *shape: int) -> float:
        cores = (*self.server.cores, *self.client.cores)
        return float(
            self.server.machine.run(self.server.program(HEDDLE, "floor"), *cores, milliseconds, *shape)
        )

    def cipher_speed(self) -> float:
        """In bytes per second, of the fastest OpenSSL."""
        machine = self.server.machine
        words = (self.server.program(HEDDLE, "cipher"), *self.server.cores, CIPHER_MILLISECONDS)
        preloads = ["", str(self.libcrypto)] if self.libcrypto else [""]
        return max(
            float(machine.start(*words, environment={"LD_PRELOAD": path}).finish()) for path in preloads
        )

    def floor_iops(self) -> float | None:
        workload, disk = self.row.workload, self.row.disk
        if disk.kind == "aio" or self.row.rate:
            return None
        milliseconds = max(1, round(1000 * min(self.seconds, FLOOR_SECONDS)))
        queues = (workload.depth // workload.connections, workload.connections)
        store = disk.mebibytes if disk.kind == "malloc" else 0
        return self.floor(milliseconds, workload.size, workload.read_percent, *queues, store)

    def pair(self, loads: list[Load], backwards: bool) -> Pair:
        """The floor runs next to Heddle, and counts only if the state held for it too."""
        samples: dict[int, Sample] = {}
        floor = clear = cipher = None
        steps = [-1, *range(len(loads))]
        trips = [self.floor(PROBE_MILLISECONDS)]
        for step in reversed(steps) if backwards else steps:
            if step < 0 and self.clear:
                clear, cipher = run_alone(self.clear, self.seconds).iops, self.cipher_speed()
                floor = 1 / (1 / clear + self.row.workload.size / cipher)
            elif step < 0:
                floor = self.floor_iops()
            else:
                samples[step] = run_alone(loads[step], self.seconds)
            trips.append(self.floor(PROBE_MILLISECONDS))
        ordered = trips[::-1] if backwards else trips
        floor = floor if is_one_state(ordered[:3]) else None
        return Pair(samples[0], samples.get(1), floor, trips, is_one_state(ordered[1:]), clear, cipher)

    def verify(self, disk: Disk) -> int:
        """A RAM disk stands in for the null device, and our initiator for SPDK's, which checks nothing."""
        row = self.row
        target = self.start(row.target, disk if disk.kind == "aio" else Disk("malloc", 64))
        if row.fio_batch:
            client = fio.engine_client(self.client, HEDDLE, target.exports)
            return fio.verify(client, row.workload, fio_options(row))
        return perf.verify(self.client, target, row.workload)


def is_one_state(round_trips: list[float]) -> bool:
    return max(round_trips) <= min(SAME_STATE * min(round_trips), BUSY_NS)


def summarize(row: Row, pairs: list[Pair], verified: int, peer: Target) -> RowResult:
    kept = [pair for pair in pairs if pair.kept] or pairs
    both = [(pair.heddle, pair.spdk) for pair in kept if pair.spdk]
    ratios = []
    for figure, goal in row.goals.items() if both else ():
        spread = Spread.of([figure_of(ours, figure) / figure_of(theirs, figure) for ours, theirs in both])
        met = spread.median >= goal if figure == "IOPS" else spread.median <= goal
        ratios.append(Ratio(figure, spread, goal, met if kept[0].kept else None))
    of_floor = [pair.heddle.iops / pair.floor_iops for pair in pairs if pair.floor_iops]
    floor_met = statistics.median(of_floor) >= row.floor_goal if of_floor and row.floor_goal else None
    has_its_perf = row.spdk_initiator == SPDK and not row.fio_batch
    settings = peer.settings | ({"-C": row.spdk_batch} if has_its_perf else {})
    return RowResult(
        row.name,
        row.title,
        median_sample([pair.heddle for pair in kept]),
        median_sample([theirs for _, theirs in both]) if both else None,
        median_of([pair.floor_iops for pair in pairs]),
        ratios,
        Spread.of(of_floor) if of_floor else None,
        row.floor_goal,
        floor_met,
        verified,
        settings if both else {},
        pairs,
    )


def describe(pair: Pair) -> str:
    text = f"Heddle {pair.heddle.iops:9,.0f} IOPS"
    if pair.spdk:
        text += f", SPDK {pair.spdk.iops:9,.0f} ({pair.heddle.iops / pair.spdk.iops:.2f})"
        text += f", {pair.heddle.average_us:.1f} and {pair.spdk.average_us:.1f} µs"
    if pair.floor_iops:
        text += f", floor {pair.floor_iops:9,.0f}"
    state = (
        f"{statistics.median(pair.round_trips_ns):.0f} ns"
        if pair.kept
        else "not kept: the machine changed, or is busy"
    )
    return f"{text}; {state}"


def choose_sides(session: Session, server: Host, row: Row) -> list[tuple[str, str]]:
    ours = (row.target, row.initiator)
    if not server.spdk:
        session.note("the table's ratios to SPDK: --spdk is not given")
        if SPDK in ours:
            raise UnavailableError("it needs SPDK")
        return [ours]
    if row.workload.digests and not all(
        server.machine.call("contains", server.program(SPDK, role), "crc32_iscsi")
        for role in ("target", "perf")
    ):
        session.note(f"the ratio of row {row.name}: it is void, since SPDK's programs show no sign of ISA-L")
        return [ours]
    if not server.has_hugepages(HUGEPAGES_MIB):
        session.note(f"hugepages for SPDK, in some rows or all: pass --hugepages {HUGEPAGES_MIB}")
        if row.disk.kind == "malloc":
            session.note(f"the ratio of row {row.name}: it is void, since SPDK's RAM disk needs hugepages")
            return [ours]
    return [ours, (SPDK, row.spdk_initiator)]


def measure_row(session: Session, row: Row, place: str) -> RowResult:
    server, client = loopback_hosts(session.lab)
    libcrypto = session.options.libcrypto
    if libcrypto and not server.machine.exists(libcrypto):
        raise BenchError(f"{server.machine.name} has no {libcrypto}")
    bench = Bench(server, client, row, session.options.seconds or SECONDS, libcrypto)
    sides = choose_sides(session, server, row)
    disk = scratch_disk(server, row.disk.mebibytes, row.tmpfs) if row.disk.kind == "aio" else row.disk
    wanted = session.options.pairs or PAIRS
    pairs: list[Pair] = []
    with server.machine.scope():
        loads = bench.prepare(sides, disk)
        while sum(pair.kept for pair in pairs) < wanted and len(pairs) < 2 * wanted:
            pairs.append(bench.pair(loads, backwards=len(pairs) % 2 == 1))
            session.say(f"{place} {row.name}: {describe(pairs[-1])}")
    return summarize(row, pairs, bench.verify(disk), loads[-1].target)


def run(session: Session) -> None:
    rows = [row for row in ROWS if not session.options.rows or row.name in session.options.rows]
    for number, row in enumerate(rows, 1):
        with session.attempt(f"row {row.name}"):
            session.results.table.append(measure_row(session, row, f"row {number}/{len(rows)}"))
