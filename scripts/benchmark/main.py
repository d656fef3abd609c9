"""The command line."""

import argparse
import contextlib
import dataclasses
import datetime
import importlib.util
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from benchmark import cases, config, curves, isolation, report, table
from benchmark.errors import BenchError
from benchmark.lab import ROOT, Lab, open_lab
from benchmark.results import Results
from benchmark.rows import ROWS
from benchmark.session import Session
from benchmark.ssds import Ssds
from benchmark.workload import WORKLOADS

PARTS: dict[str, Callable[[Session], None]] = {
    "table": table.run,
    "load": curves.cpu_against_load,
    "tracing": curves.tracing,
    "reactors": curves.reactors,
    "isolation": isolation.run,
    "latency": cases.latency,
    "target-scaling": cases.target_scaling,
    "initiator-scaling": cases.initiator_scaling,
    "connections": cases.connections,
    "placement": cases.placement,
}
ON_SSDS = {"target-scaling", "initiator-scaling", "connections", "placement"}


def names_from(known: list[str]) -> Callable[[str], list[str]]:
    def read(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(known)}")
        return text.split(",")

    return read


def number_within(kind: Callable[[str], float], least: float, most: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        with contextlib.suppress(ValueError):
            if least <= kind(text) <= most:
                return kind(text)
        raise argparse.ArgumentTypeError(f"{text!r} is no number from {least} to {most}")

    return read


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure Heddle, alone or against SPDK and the kernel: see doc/bench.md.",
    )
    add = parser.add_argument
    rows = [row.name for row in ROWS]
    count = number_within(int, 1, 1000)
    add(
        "parts",
        nargs="*",
        type=names_from([*PARTS]),
        metavar="PART",
        help=f"{', '.join(PARTS)} (default: all)",
    )
    add("--spdk", type=Path, metavar="DIR", help="a folder with nvmf_tgt, spdk_nvme_perf and spdk_bdev")
    add("--config", type=Path, metavar="FILE", help="hosts, NICs, and SSDs whose data is DESTROYED")
    add("--output", type=Path, metavar="DIR", default=ROOT / "build-bench", help="default: build-bench")
    add("--rows", type=names_from(rows), metavar="A,B", help=f"only these table rows: {', '.join(rows)}")
    add("--pairs", type=count, metavar="N", help="pairs of runs (default: 7 per table row, else 11)")
    add("--libcrypto", type=Path, metavar="FILE", help="another OpenSSL for measuring the TLS floor")
    add("--seconds", type=number_within(float, 0.01, 3600), metavar="S", help="the length of one run")
    loads = [workload.name for workload in WORKLOADS]
    add(
        "--workloads",
        type=names_from(loads),
        metavar="A,B",
        default=loads,
        help=f"workloads of the test cases: {', '.join(loads)}",
    )
    add(
        "--hugepages",
        type=number_within(int, 2, 1 << 20),
        metavar="MIB",
        help="reserve this much more hugepage memory during the run",
    )
    add("--runs", type=count, metavar="N", default=3, help="runs for each point of a test case (3)")
    add("--quick", action="store_true", help="take only the ends of each range in the test cases")
    add("--no-plots", action="store_true", help="write the report without plots")
    options = parser.parse_intermixed_args()
    if not options.no_plots and not importlib.util.find_spec("matplotlib"):
        parser.error("the plots need matplotlib: install python3-matplotlib, or pass --no-plots")
    named = [name for names in options.parts for name in names]
    options.parts = list(dict.fromkeys(named or (["table"] if options.rows else PARTS)))
    return options


def new_results(lab: Lab) -> Results:
    host = lab.target
    versions = {
        stack: host.machine.run(host.program(stack, "target"), "--version").strip() for stack in lab.stacks
    }
    machines = {machine.name: machine.facts for machine in lab.machines}
    date = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    return Results(["scripts/bench", *sys.argv[1:]], date, versions, machines)


def measure(options: argparse.Namespace) -> Results:
    """What was measured before a failure or Ctrl-C is kept."""
    settings = config.load(options.config) if options.config else config.Config()
    options.output.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        lab = open_lab(settings, options.spdk and options.spdk.resolve(), stack)
        for machine in lab.machines if options.hugepages else ():
            machine.add_hugepages(options.hugepages)
        borrower = lab.initiators[0]
        lent = Ssds(borrower, [borrower.config.lent_ssd] if borrower.config.lent_ssd else [])
        session = Session(lab, options, new_results(lab), Ssds(lab.target, settings.target.ssds), lent)
        if ON_SSDS.intersection(options.parts):
            session.ssds.claim()
        if "placement" in options.parts:
            lent.claim()
        try:
            for part in options.parts:
                with session.attempt(part):
                    PARTS[part](session)
        except BenchError as error:
            session.results.error = str(error)
        except KeyboardInterrupt:
            session.results.error = "interrupted"
    return session.results


def write_files(results: Results, options: argparse.Namespace) -> None:
    (options.output / "results.json").write_text(json.dumps(dataclasses.asdict(results), indent=1) + "\n")
    pictures = {}
    if not options.no_plots:
        from benchmark import plots  # Only they need matplotlib.

        pictures = plots.draw(results, options.output)
    (options.output / "report.md").write_text(report.whole(results, pictures), encoding="utf-8")


def main() -> int:
    options = parse_arguments()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        results = measure(options)
        write_files(results, options)
        print(f"{report.summary(results)}The report is {options.output / 'report.md'}")
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 1
    if results.error:
        print(f"bench: {results.error}", file=sys.stderr)
    return 1 if results.error else 0
