#!/usr/bin/python3
"""What tracing costs: 4 KiB random reads at depth 128 from a null device, one core a side.

usage: trace_cost.py [ROUNDS]    (on a quiet machine with two cores)

The groups are switched between short runs against one target, and each run is paired with an untraced one.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from support.perf import perf_json
from support.target import Target


def main():
    rounds = int(sys.argv[1]) if len(sys.argv) > 1 else 15
    cores = sorted(os.sched_getaffinity(0))
    ratios = {"nvmf_tcp": [], "all": []}
    with tempfile.TemporaryDirectory() as directory, Target(directory, "-m", f"[{cores[0]}]", cores=None) as target:
        export = target.start().export("null", 1 << 30, 4096)

        def iops(group=None):
            target.rpc("trace_disable_tpoint_group", name="all")
            if group:
                target.rpc("trace_enable_tpoint_group", name=group)
            return perf_json(f"-q 128 -o 4096 -w randread -d 300000 -c [{cores[1]}]", export)["total"]["iops"]

        for _ in range(rounds):
            for group, found in ratios.items():
                found.append(iops(group) / iops())
    for group, found in ratios.items():
        low, middle, high = statistics.quantiles(found, n=4)
        print(f"{group}: {middle:.3f} of the untraced IOPS (median; quartiles {low:.3f} to {high:.3f})")


if __name__ == "__main__":
    main()
