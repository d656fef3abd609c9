#!/usr/bin/python3
"""Measure the target's zero-copy send on loopback, where the kernel copies anyway.

"on" is the product, whose connections stop asking. "unstopped" never learns of the kernel's copies.
The figure is reads for each second of processor time, that of both ends together. Neither end spins.
"""

import argparse
import resource
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import Target
from support.paths import BUILD
from support.perf import perf_json
from support.sockets import tune
from support.target import core_list

LOADS = {"-q 128 -o 4k": 100_000, "-q 8 -o 128k": 5000}
UNSTOPPED = {"LD_PRELOAD": str(BUILD / "test/e2e/preload/libnotices.so")}


def processor_time(target):
    return target.process.cpu_seconds() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def efficiency(target, export, load):
    before = processor_time(target)
    perf_json(f"{load} -d {LOADS[load]} -w randread -E -c [{core_list(2)[1]}]", export)
    return LOADS[load] / (processor_time(target) - before)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        ways = {}
        for name, env in {"off": {}, "on": {}, "unstopped": UNSTOPPED}.items():
            target = stack.enter_context(Target(directory, "--wait-for-rpc", "--idle-spin", "0", env=env))
            tune(target.start(), enable_zerocopy_send_server=name != "off")
            ways[name] = (target, target.export("null"))
        for load in LOADS:
            runs = [{name: efficiency(*way, load) for name, way in ways.items()} for _ in range(rounds)]
            print(f"{load}: off {statistics.median(run['off'] for run in runs):,.0f}", flush=True)
            for name in ("on", "unstopped"):
                low, median, high = statistics.quantiles([run[name] / run["off"] for run in runs])
                print(f"  {name}: {median:.2f} of that ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
