"""A healthy host beside bad neighbours. test/bench/isolation.py runs each case on the target's machine."""

import json
import statistics
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmark.errors import UnavailableError
from benchmark.lab import HEDDLE, SPDK
from benchmark.results import Isolation
from benchmark.session import SECONDS, Session
from benchmark.table import loopback_hosts
from benchmark.workload import KIB

SIZES = (4 * KIB, 128 * KIB)
COMMANDS = ("read", "write", "flush")

MOST_OF_MEDIAN = 2
LONGEST_US = 100_000
GREEDY_P99_US = 1000
GREEDY_KEEPS = 0.85
ANSWER_US = 3_000_000  # For a Connect, a saved RPC and a restart.


def worst(times: Iterable[float | None]) -> float | None:
    """None stands for no answer."""
    known = list(times)
    return None if None in known else max(time or 0 for time in known)


def figure(runs: list[Any], side: str, size: int, command: str, name: str) -> float | None:
    """The median of the runs, or None if one has never got to that command."""
    values = [run[side].get(str(size), {}).get(command, {}).get(name) for run in runs]
    return None if None in values else float(statistics.median(values))


def meets_goal(result: Isolation) -> bool:
    slowest = worst((result.connect_us, result.rpc_us, result.restart_us))
    if slowest is None or slowest > ANSWER_US:
        return False
    if result.p99_us is None or result.median_ratio is None or result.longest_us is None:
        return False
    if result.greedy_keeps is not None:
        return result.p99_us <= GREEDY_P99_US and result.greedy_keeps >= GREEDY_KEEPS
    return result.median_ratio <= MOST_OF_MEDIAN and result.longest_us < LONGEST_US


def summarize(case: str, stack: str, size: int, runs: list[Any]) -> Isolation:
    def each(side: str, name: str) -> list[float | None]:
        return [figure(runs, side, size, command, name) for command in COMMANDS]

    alone, beside = each("alone", "median"), each("beside", "median")
    sides = [
        (run, side)
        for run in runs
        for side in ("at_start", "beside")
        if side == "beside" or str(size) in run[side]
    ]
    rates = [
        run["greedy_mib_per_second"][str(size)]
        for run in runs
        if str(size) in run.get("greedy_mib_per_second", {})
    ]
    result = Isolation(
        case=case,
        stack=stack,
        size=size,
        alone_median_us=alone,
        median_us=beside,
        median_ratio=worst(b / a if a and b else None for a, b in zip(alone, beside, strict=True)),
        alone_p99_us=worst(each("alone", "p99")),
        p99_us=worst(each("beside", "p99")),
        longest_us=worst(
            figure([run], side, size, name, "longest") for run, side in sides for name in COMMANDS
        ),
        greedy_mib_per_second=statistics.median(rate["alone"] for rate in rates) if rates else None,
        greedy_keeps=statistics.median(rate["beside"] / rate["alone"] for rate in rates) if rates else None,
        connect_us=worst(run["connect"] for run in runs),
        rpc_us=worst(run["rpc"] for run in runs),
        restart_us=worst(run["restart"] for run in runs),
    )
    result.met = meets_goal(result)
    return result


def run(session: Session) -> None:
    server, client = loopback_hosts(session.lab)
    machine = server.machine
    build = server.program(HEDDLE, "probe").parents[2]
    script = ["env", f"HEDDLE_BUILD={build}", server.source / "test/bench/isolation.py"]
    cores = list(dict.fromkeys([server.cores[0], client.cores[0], *machine.facts.cores]))[:3]
    seconds = session.options.seconds or SECONDS
    for case in session.axis(machine.run(*script, "list").split()):
        with session.attempt(f"isolation, {case}"):
            if case.startswith("hung") and not (machine.facts.root and machine.exists(Path("/dev/fuse"))):
                raise UnavailableError(f"it needs root and FUSE on {machine.name}")
            for stack in session.lab.stacks:
                words = [*script, case, "--seconds", seconds, "--program", server.program(stack, "target")]
                words += ["--cores", *cores, *(["--spdk"] if stack == SPDK else [])]
                outputs = [machine.run(*words, seconds=6 * seconds) for _ in range(session.options.runs)]
                results = [summarize(case, stack, size, list(map(json.loads, outputs))) for size in SIZES]
                session.results.isolation += results
                verdict = "met" if all(result.met for result in results) else "missed"
                session.say(f"isolation: {stack}, {case}: {verdict}")
