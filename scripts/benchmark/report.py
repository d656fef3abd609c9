"""The results as Markdown."""

import shlex
from collections.abc import Sequence

from benchmark.results import Isolation, Point, Results, RowResult
from benchmark.workload import MIB, Sample, size_text

TITLES = {
    "load": "CPU time against load",
    "target-scaling": "Target core scaling",
    "initiator-scaling": "Initiator core scaling",
    "latency": "Latency at depth 1",
    "connections": "Connections from the Linux host",
    "placement-latency": "Placement: latency",
    "placement-iops": "Placement: 8 jobs of depth 128",
    "placement-sweep": "Placement: throughput",
}
VERDICTS = {True: "met", False: "missed", None: "unsure"}
TAIL = ("99", "99.9", "99.99", "99.999")
FIGURES = ["IOPS", "MiB/s", "Average µs", *(f"p{key}" for key in TAIL)]
FIGURES += ["Target cores", "IOPS per target core", "Initiator cores", "IOPS per initiator core"]


def grid(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Padded, so that it can be read in a terminal too."""
    widths = [max(len(row[column]) for row in (headings, *rows)) for column in range(len(headings))]
    lines = [headings, ["-" * width for width in widths], *rows]
    return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)


def count(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value / 1000:,.0f}k" if value >= 100_000 else f"{value:,.0f}"


def microseconds(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{value:,.0f}"


def figure_text(sample: Sample | None, figure: str) -> str:
    if not sample or figure == "IOPS":
        return count(sample.iops if sample else None)
    return microseconds(sample.percentiles_us["99"] if figure == "p99 latency" else sample.average_us) + " µs"


def ratio_lines(row: RowResult) -> list[list[str]]:
    kept = f"{sum(pair.kept for pair in row.pairs)} of {len(row.pairs)}"
    floor = [count(row.floor_iops), f"{row.of_floor.median:.0%}" if row.of_floor else ""]
    if row.floor_goal:
        floor[1] += f" (≥ {row.floor_goal:.0%}: {VERDICTS[row.floor_met]})"
    lines = [
        [
            row.title if ratio.figure == "IOPS" else f"{row.title}: {ratio.figure}",
            figure_text(row.heddle, ratio.figure),
            figure_text(row.spdk, ratio.figure),
            str(ratio.spread),
            f"{'≥' if ratio.figure == 'IOPS' else '≤'} {ratio.goal}: {VERDICTS[ratio.met]}",
            *floor,
            kept,
        ]
        for ratio in row.ratios
    ]
    return lines or [[row.title, count(row.heddle.iops), "", "", "", *floor, kept]]


def ratio_table(rows: list[RowResult]) -> str:
    headings = [
        "Workload",
        "Heddle",
        "SPDK",
        "Heddle ÷ SPDK (range)",
        "Goal",
        "Floor",
        "Of floor",
        "Pairs kept",
    ]
    return grid(headings, [line for row in rows for line in ratio_lines(row)])


def cost(sample: Sample, cores: float | None) -> list[str]:
    return [f"{cores:.2f}", count(sample.iops / cores)] if cores else ["", ""]


def figures(sample: Sample) -> list[str]:
    latencies = [sample.average_us, *(sample.percentiles_us[key] for key in TAIL)]
    costs = cost(sample, sample.target_cores) + cost(sample, sample.initiator_cores)
    return [count(sample.iops), f"{sample.mib_per_second:,.0f}", *map(microseconds, latencies), *costs]


def table_section(rows: list[RowResult]) -> list[str]:
    details = [
        [row.name, side, *figures(sample)]
        for row in rows
        for side, sample in (("Heddle", row.heddle), ("SPDK", row.spdk))
        if sample
    ]
    settings = [
        [
            row.name,
            f"{row.verified_bytes / MIB:.1f}",
            ", ".join(f"{k} {v}" for k, v in row.spdk_settings.items()),
        ]
        for row in rows
    ]
    return [
        "## Ratios\n",
        "Loopback TCP, one core a side, a null device unless said. Heddle has its default settings.\n",
        ratio_table(rows),
        grid(["Row", "Side", *FIGURES], details),
        grid(["Row", "MiB verified", "SPDK's settings"], settings),
    ]


def setting_text(key: str, value: float) -> str:
    return size_text(int(value)) if key == "block" else f"{value:,.0f}" if value else "none"


def points_table(points: list[Point]) -> str:
    """nvmet has no process, so where it takes part, the CPU time of the whole machine is shown too."""
    whole = any(point.median.target_cores is None for point in points)
    headings = ["Workload", "Stack", "Network", *map(str.capitalize, points[0].setting), *FIGURES]
    lines = [
        [
            *(point.workload, point.stack, point.network),
            *(setting_text(key, value) for key, value in point.setting.items()),
            *figures(point.median),
            *(cost(point.median, point.median.target_machine_cores) if whole else []),
        ]
        for point in points
    ]
    return grid(headings + (["Target machine's cores", "IOPS per such core"] if whole else []), lines)


def isolation_line(result: Isolation) -> list[str]:
    def times(*values: float | None, unit: int = 1) -> str:
        return " / ".join("none" if value is None else microseconds(value / unit) for value in values)

    greedy = result.greedy_keeps is not None
    return [
        *(result.case, result.stack, size_text(result.size)),
        *(times(*result.alone_median_us), times(*result.median_us), times(result.median_ratio)),
        *(times(result.alone_p99_us, result.p99_us), times(result.longest_us, unit=1000)),
        f"{result.greedy_keeps:.0%} of {count(result.greedy_mib_per_second)} MiB/s" if greedy else "",
        times(result.connect_us, result.rpc_us, result.restart_us, unit=1000),
        VERDICTS[result.met],
    ]


def isolation_table(results: list[Isolation]) -> str:
    headings = [
        "Neighbour",
        "Stack",
        "Size",
        "Median µs alone (read / write / flush)",
        "Beside",
        "Worst ratio",
    ]
    headings += ["p99 µs alone / beside", "Longest ms", "Greedy keeps", "Connect / RPC / restart ms", "Goal"]
    return grid(headings, [isolation_line(result) for result in results])


def quoted(text: str) -> str:
    """Text from users and other programs stays text."""
    return "".join(f"    {line}\n" for line in text.splitlines())


def preamble(results: Results) -> list[str]:
    lines = [shlex.join(results.command), results.date]
    lines += [f"{stack}: {version}" for stack, version in results.versions.items()]
    lines += [
        f"{name}: {len(facts.cores)} cores of {facts.processor}, Linux {facts.kernel}, "
        f"{facts.free_hugepages_mib} MiB of free hugepages"
        for name, facts in results.machines.items()
    ]
    failure = ["**The run did not finish:**\n", quoted(results.error)] if results.error else []
    return ["# Benchmark\n", quoted("\n".join(lines)), *failure]


def whole(results: Results, pictures: dict[str, list[str]]) -> str:
    def shown(part: str) -> list[str]:
        return [f"![{name.removesuffix('.png')}]({name})\n" for name in pictures.get(part, [])]

    blocks = preamble(results)
    if results.table:
        blocks += table_section(results.table) + shown("table")
    for part, points in results.parts().items():
        blocks += [f"## {TITLES[part]}\n", *shown(part), points_table(points)]
    if results.tracing:
        lines = [[group, str(spread)] for group, spread in results.tracing.items()]
        blocks += ["## Tracing\n", grid(["Groups", "IOPS ÷ IOPS untraced (range)"], lines)]
    if results.reactors:
        lines = [[name, str(spread)] for name, spread in results.reactors.items()]
        blocks += ["## Two reactors\n", grid(["Without a network", "Work ÷ that of one (range)"], lines)]
    if results.isolation:
        blocks += ["## Isolation\n", isolation_table(results.isolation)]
    if results.left_out:
        blocks += ["## Left out\n", quoted("\n".join(results.left_out))]
    return "\n".join(blocks)


def summary(results: Results) -> str:
    isolation = isolation_table(results.isolation) if results.isolation else ""
    return (ratio_table(results.table) if results.table else "") + isolation
