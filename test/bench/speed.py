#!/usr/bin/python3
"""4 KiB random reads at depth 128 from a null device, one core a side: against the floor, and traced.

usage: speed.py [ROUNDS]    (after scripts/build, on a quiet machine with two cores)

A virtual machine's speed drifts, so runs are short and interleaved, and each is compared with its neighbour.
"""

import collections
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import BUILD, Process, run, wait_until
from support.perf import perf_command, perf_json
from support.target import Target

LOAD = "-q 128 -o 4096 -w randread"
SLICE_SECONDS = 0.02
SLICES_PER_ROUND = 8


def against_the_floor(export, cores, rounds, results):
    for _ in range(rounds):
        floor = float(run(BUILD / "test/bench/floor", *cores, 300).stdout)
        heddle = perf_json(f"{LOAD} -d 400000 -c [{cores[1]}]", export)["total"]["iops"]
        results["floor, IOPS"].append(floor)
        results["Heddle, IOPS"].append(heddle)
        results["Heddle, % of the floor"].append(100 * heddle / floor)


def rate(target, traced=None):
    target.rpc("trace_disable_tpoint_group", name="all")
    if traced:
        target.rpc("trace_enable_tpoint_group", name=traced)
    before = target.rpc("heddle_get_counters")
    time.sleep(SLICE_SECONDS)
    after = target.rpc("heddle_get_counters")
    return (after["reactors"][0]["reads"] - before["reactors"][0]["reads"]) / (
        after["time_ns"] - before["time_ns"]
    )


def with_tracing(target, export, cores, rounds, results):
    """The difference is small, so it is taken between neighbouring slices of one load."""
    with Process(*perf_command(f"{LOAD} -t {rounds + 10} -c [{cores[1]}]", export)):
        wait_until(lambda: rate(target, "all"), "the load")
        for _ in range(rounds * SLICES_PER_ROUND):
            for group in ("nvmf_tcp", "all"):
                results[f"tracing {group}, % of untraced"].append(100 * rate(target, group) / rate(target))


def main():
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 21
    cores = sorted(os.sched_getaffinity(0))[:2]
    results = collections.defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as directory,
        Target(directory, "-m", f"[{cores[0]}]", cores=None) as target,
    ):
        export = target.start().export("null", 1 << 30, 4096)
        against_the_floor(export, cores, rounds, results)
        with_tracing(target, export, cores, rounds, results)
    print(f"{'':32} {'median':>10} {'quartiles':>22}")
    for name, values in results.items():
        low, middle, high = statistics.quantiles(values, n=4)
        print(f"{name:32} {middle:10.1f} {low:10.1f} {high:11.1f}")


if __name__ == "__main__":
    main()
