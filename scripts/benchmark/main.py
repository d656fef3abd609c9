"""The command line."""

import argparse
import contextlib
import dataclasses
import datetime
import json
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from benchmark import config, report, table
from benchmark.errors import BenchError
from benchmark.lab import ROOT, Lab, open_lab
from benchmark.results import Results
from benchmark.rows import ROWS
from benchmark.session import Session

PARTS: dict[str, Callable[[Session], None]] = {
    "table": table.run,
}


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
    add("--rows", type=names_from(rows), metavar="A,B", help=f"only these of the table: {', '.join(rows)}")
    add("--pairs", type=count, metavar="N", default=11, help="pairs to keep for each row (11)")
    add("--seconds", type=number_within(float, 0.01, 3600), metavar="S", help="the length of one run")
    options = parser.parse_args()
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
        session = Session(lab, options, new_results(lab))
        try:
            for part in options.parts:
                PARTS[part](session)
        except BenchError as error:
            session.results.error = str(error)
        except KeyboardInterrupt:
            session.results.error = "interrupted"
    return session.results


def main() -> int:
    options = parse_arguments()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        results = measure(options)
        (options.output / "results.json").write_text(json.dumps(dataclasses.asdict(results), indent=1) + "\n")
        print(report.summary(results), end="")
    except (BenchError, OSError) as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 1
    if results.error:
        print(f"bench: {results.error}", file=sys.stderr)
    return 1 if results.error else 0
