"""The results as pictures."""

import collections
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, NullFormatter, NullLocator

from benchmark.lab import HEDDLE, SPDK
from benchmark.results import Point, Results, RowResult
from benchmark.workload import PERCENTILES, Sample, size_text

Lines = dict[str, list[tuple[float, float]]]
BLUE, ORANGE = "#0072b2", "#d55e00"
VERDICTS = {True: "#8fc3e3", False: "#f0b088", None: "#cccccc"}
COLOURS = [BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"]


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    x_label: str
    y_label: str
    lines: Lines
    x_ticks: dict[float, str] | None = None
    log_x: bool = False
    log_y: bool = False


def new_axes(title: str, height: float = 3.8) -> Any:
    axes = Figure(figsize=(7.2, height), dpi=100, layout="constrained").subplots()
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_axisbelow(True)
    return axes


def draw_chart(chart: Chart) -> Any:
    axes = new_axes(chart.title)
    for number, (label, line) in enumerate(chart.lines.items()):
        dashes = ("-", "--", ":")[number // len(COLOURS) % 3]
        colour = COLOURS[number % len(COLOURS)]
        axes.plot(*zip(*line, strict=True), dashes, marker="o", markersize=4, color=colour, label=label)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    heights = [y for line in chart.lines.values() for _, y in line]
    plain = FuncFormatter(lambda value, _: f"{value:,.10g}")
    if chart.log_y:
        axes.set_yscale("log")
        axes.set_ylim(min(heights) / 1.6, max(heights) * 1.6)
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, 1.08 * max(heights) or 1)
    if chart.log_x:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(plain)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    if chart.x_ticks:
        axes.set_xticks(list(chart.x_ticks), list(chart.x_ticks.values()))
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return axes.figure


def draw_ratios(rows: list[RowResult]) -> Any:
    bars = [(row, ratio) for row in rows for ratio in row.ratios]
    axes = new_axes("Heddle ÷ SPDK: median and range; ◆ is the goal", 1 + 0.28 * len(bars))
    for place, (_, ratio) in enumerate(bars):
        spread = ratio.spread
        axes.barh(place, spread.median, height=0.65, color=VERDICTS[ratio.met])
        axes.plot([spread.least, spread.most], [place, place], color="#555555", linewidth=1)
        axes.plot(ratio.goal, place, "D", color="black", markersize=4)
        axes.annotate(f" {spread.median:.2f}", (1, place), xycoords=("axes fraction", "data"), va="center")
    labels = [row.title + ("" if ratio.figure == "IOPS" else f": {ratio.figure}") for row, ratio in bars]
    axes.set_yticks(range(len(bars)), labels, fontsize=8)
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xlabel("IOPS: more is better. Latency: less is better", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.6)
    return axes.figure


def lines_of(points: Iterable[Point], place: Callable[[Point], tuple[float, float]]) -> Lines:
    lines: Lines = collections.defaultdict(list)
    for point in points:
        lines[f"{point.stack}, {point.network}"].append(place(point))
    return lines


def best_of(points: list[Point], key: str, figure: Callable[[Sample], float]) -> Lines:
    """For each value of one setting, the best figure over the other settings."""
    lines = lines_of(points, lambda point: (point.setting[key], figure(point.median)))
    return {label: list(dict(sorted(line)).items()) for label, line in lines.items()}


def distribution(name: str, title: str, samples: dict[str, Sample]) -> Chart:
    """The axis counts nines, to give the tail room."""
    places = {key: -math.log10(1 - float(key) / 100) for key in PERCENTILES}
    lines = {
        label: [(place, sample.percentiles_us[key]) for key, place in places.items()]
        for label, sample in samples.items()
    }
    ticks = {place: key for key, place in places.items() if key not in ("10", "25", "75")}
    return Chart(name, title, "percentile", "latency, µs", lines, ticks, log_y=True)


def scaling(part: str, points: list[Point], key: str, label: str) -> Chart:
    lines = best_of(points, key, lambda sample: sample.iops / 1000)
    ticks = {point.setting[key]: f"{point.setting[key]:g}" for point in points}
    return Chart(part, f"{part}: {points[0].workload}", label, "thousand IOPS", lines, ticks)


def charts_of(part: str, points: list[Point]) -> list[Chart]:
    workload = points[0].workload
    if part == "target-scaling":
        cores = max(point.setting["cores"] for point in points)
        widest = [point for point in points if point.setting["cores"] == cores]
        lines = lines_of(widest, lambda point: (point.median.iops, point.median.average_us))
        title = f"Latency against IOPS as the depth grows: {workload}, target cores: {cores:g}"
        curve = Chart("iops-latency", title, "IOPS", "average latency, µs", lines, log_y=True)
        return [curve, scaling(part, points, "cores", "target cores, each at its best depth")]
    if part == "initiator-scaling":
        return [scaling(part, points, "threads", "fio threads")]
    if part == "connections":
        return [scaling(part, points, "connections", "connections per subsystem")]
    if part in ("latency", "placement-latency"):
        samples = {f"{point.stack}, {point.network}": point.median for point in points}
        return [distribution(part, f"Latency at depth 1: {workload}", samples)]
    if part == "placement-sweep":
        lines = best_of(points, "block", lambda sample: sample.mib_per_second)
        ticks = {point.setting["block"]: size_text(int(point.setting["block"])) for point in points}
        title = f"Throughput at the best jobs and depth: {workload}"
        return [Chart(part, title, "block size", "MiB/s", lines, ticks, log_x=True)]
    if part == "load":
        ordered = sorted(points, key=lambda point: point.setting["percent"])
        lines = lines_of(ordered, lambda point: (point.median.iops, 100 * (point.median.target_cores or 0)))
        return [
            Chart(
                part, "The target's CPU time against load: 4K reads", "IOPS", "% of a core", lines, log_x=True
            )
        ]
    return []


def draw(results: Results, folder: Path) -> dict[str, list[str]]:
    """Returns the files of each part. A part's plots show random reads, or else its first workload."""
    figures: list[tuple[str, str, Any]] = []
    if any(row.ratios for row in results.table):
        figures.append(("table", "ratios", draw_ratios(results.table)))
    for row in results.table:
        if row.name == "depth1":
            samples = {HEDDLE: row.heddle} | ({SPDK: row.spdk} if row.spdk else {})
            figures.append(("table", "depth1", draw_chart(distribution("depth1", row.title, samples))))
    for part, points in results.parts().items():
        shown = min(points, key=lambda point: not point.workload.endswith("read")).workload
        for chart in charts_of(part, [point for point in points if point.workload == shown]):
            figures.append((part, chart.name, draw_chart(chart)))
    files = collections.defaultdict(list)
    for part, name, figure in figures:
        figure.savefig(folder / f"{name}.png", metadata={"Software": None})
        files[part].append(f"{name}.png")
    return files
