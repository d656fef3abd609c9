#!/usr/bin/python3
"""Compare 4 KiB IOPS through a gateway with those of `rbd bench` on the same image, in paired runs.

The cluster is the tests': one OSD in memory, on this machine. Neither side uses librbd's cache.
"""

import argparse
import re
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import MiB, Target, ceph
from support.perf import perf_json


def rbd_bench(cluster, image, kind, depth, count):
    shape = f"--io-type {kind} --io-size 4K --io-pattern rand --io-threads {depth} --io-total {4 * count}K"
    output = cluster.rbd("bench", image, "--rbd-cache=false", *shape.split())
    return float(re.search(r"ops/sec: *([\d.]+)", output)[1])


def compare(cluster, image, export, kind, options):
    """The IOPS of each pair. Who goes first alternates."""
    # This also fills the image, and tells how many operations take about as long as a run of heddle-perf.
    count = int(rbd_bench(cluster, image, kind, options.depth, 12000) * options.seconds)
    flags = f"-q {options.depth} -o 4k -w rand{kind} -t {options.seconds} -E"
    sides = {
        "rbd": lambda: rbd_bench(cluster, image, kind, options.depth, count),
        "heddle": lambda: perf_json(flags, export)["total"]["iops"],
    }
    for pair in range(options.pairs):
        yield {side: sides[side]() for side in sorted(sides, reverse=pair % 2 == 1)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--depth", type=int, default=32)
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2)
    parser.add_argument("--core-mask", help="for Ceph's threads in the gateway")
    parser.add_argument("flags", nargs="*", help="for nvmf_tgt, after --")
    options = parser.parse_args()
    if ceph.missing():
        sys.exit(ceph.missing())
    with (
        tempfile.TemporaryDirectory() as directory,
        ceph.Cluster(directory) as cluster,
        Target(directory, "--module", ceph.MODULE, *options.flags, env=cluster.environment) as gateway,
    ):
        image = cluster.create_image(16 * MiB)
        cluster.register(gateway.start(), **{"core_mask": options.core_mask} if options.core_mask else {})
        export = gateway.export_bdev(ceph.create_bdev(gateway, image))
        for kind in ("write", "read"):
            ratios = []
            for iops in compare(cluster, image, export, kind, options):
                ratios.append(iops["heddle"] / iops["rbd"])
                print(
                    f"{kind:5} rbd bench {iops['rbd']:7.0f}  Heddle {iops['heddle']:7.0f}  {ratios[-1]:4.0%}"
                )
            print(f"{kind:5} median {statistics.median(ratios):.0%}", flush=True)


if __name__ == "__main__":
    main()
