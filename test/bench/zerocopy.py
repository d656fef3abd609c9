#!/usr/bin/python3
"""Measure the target's zero-copy send on loopback, where the kernel copies anyway.

"on" is the product, whose connections stop asking. "unstopped" never learns of the kernel's copies.
"""

import argparse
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

LOADS = {"4 KiB, depth 128": "-q 128 -o 4k -d 120000", "128 KiB, depth 8": "-q 8 -o 128k -d 6000"}
UNSTOPPED = {"LD_PRELOAD": str(BUILD / "test/e2e/preload/libnotices.so")}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        exports = {}
        for name, env in {"off": {}, "on": {}, "unstopped": UNSTOPPED}.items():
            target = stack.enter_context(Target(directory, "--wait-for-rpc", env=env)).start()
            exports[name] = tune(target, enable_zerocopy_send_server=name != "off").export("null")
        for title, load in LOADS.items():
            flags = f"{load} -w randread -c [{core_list(2)[1]}]"
            runs = [
                {name: perf_json(flags, export)["total"]["iops"] for name, export in exports.items()}
                for _ in range(rounds)
            ]
            print(f"{title}: off {statistics.median(run['off'] for run in runs):,.0f} IOPS")
            for name in ("on", "unstopped"):
                low, median, high = statistics.quantiles([run[name] / run["off"] for run in runs])
                print(f"  {name}: {median:.2f} of that ({low:.2f} to {high:.2f})")


if __name__ == "__main__":
    main()
