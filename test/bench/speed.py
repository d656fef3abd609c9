#!/usr/bin/python3
"""4 KiB random reads at depth 128 from a null device, one core a side: against the floor, and traced.

usage: speed.py [ROUNDS]    (after scripts/build, on a quiet machine with two cores)

A virtual machine's speed drifts, so runs are short and interleaved, and each is compared with its neighbour.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import BUILD, run
from support.perf import perf_json
from support.target import Target


def measure(target, export, cores):
    def heddle(traced=None):
        target.rpc("trace_disable_tpoint_group", name="all")
        if traced:
            target.rpc("trace_enable_tpoint_group", name=traced)
        return perf_json(f"-q 128 -o 4096 -w randread -d 400000 -c [{cores[1]}]", export)["total"]["iops"]

    floor = float(run(BUILD / "test/bench/floor", *cores, 300).stdout)
    plain, one_group, all_groups, plain_again = heddle(), heddle("nvmf_tcp"), heddle("all"), heddle()
    return {
        "floor, IOPS": floor,
        "Heddle, IOPS": plain,
        "Heddle, % of the floor": 100 * plain / floor,
        "tracing nvmf_tcp, % of untraced": 100 * one_group / plain,
        "tracing all, % of untraced": 100 * all_groups / plain_again,
    }


def main():
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 21
    cores = sorted(os.sched_getaffinity(0))[:2]
    with (
        tempfile.TemporaryDirectory() as directory,
        Target(directory, "-m", f"[{cores[0]}]", cores=None) as target,
    ):
        export = target.start().export("null", 1 << 30, 4096)
        results = [measure(target, export, cores) for _ in range(rounds)]
    print(f"{'':32} {'median':>10} {'quartiles':>22}")
    for name in results[0]:
        low, middle, high = statistics.quantiles([result[name] for result in results], n=4)
        print(f"{name:32} {middle:10.1f} {low:10.1f} {high:11.1f}")


if __name__ == "__main__":
    main()
