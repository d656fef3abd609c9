"""The results as Markdown."""

from collections.abc import Sequence

from benchmark.results import Results, RowResult
from benchmark.workload import Sample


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
    lines = [
        [
            row.title if ratio.figure == "IOPS" else f"{row.title}: {ratio.figure}",
            figure_text(row.heddle, ratio.figure),
            figure_text(row.spdk, ratio.figure),
            str(ratio.spread),
            f"{'≥' if ratio.figure == 'IOPS' else '≤'} {ratio.goal}: {'met' if ratio.met else 'missed'}",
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


def summary(results: Results) -> str:
    return ratio_table(results.table) if results.table else ""
