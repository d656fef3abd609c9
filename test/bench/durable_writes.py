#!/usr/bin/python3
"""Compare a file bdev's durable writes with those of fio with sync=dsync on the same file.

Both write 4 KiB at random, at depth 32, and take turns to go first. The bdev is written over loopback TCP.
It also counts the cache flushes of the disk beneath, which nothing else should use meanwhile.
The exit status is 1 if the median of the pairs is below fio's IOPS for any engine and layout.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import MiB, Target, run
from support.perf import perf_json
from support.target import core_list

SIZE = 512 * MiB
FIO_ENGINES = {"aio": "libaio", "uring": "io_uring"}


def lay_out(path, layout):
    with path.open("wb") as file:
        file.truncate(SIZE)
        if layout == "written":
            file.writelines([os.urandom(MiB)] * (SIZE // MiB))
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fio_iops(_target, path, engine, seconds):
    flags = "--name=dsync --rw=randwrite --bs=4k --iodepth=32 --direct=1 --sync=dsync --norandommap"
    flags += f" --ioengine={FIO_ENGINES[engine]} --time_based --runtime={seconds} --output-format=json"
    return json.loads(run("fio", *flags.split(), f"--filename={path}").stdout)["jobs"][0]["write"]["iops"]


def heddle_iops(target, path, engine, seconds):
    export = target.export(engine, path=path)
    report = perf_json(f"-q 32 -o 4k -w randwrite -t {seconds} -E -c [{core_list(2)[1]}]", export)
    target.rpc(f"bdev_{engine}_delete", name=export.bdev)
    return report["total"]["iops"]


def flushes(path):
    """Those that the disk beneath a file has done; 0 if there is no single disk."""
    device = path.stat().st_dev
    counters = Path(f"/sys/dev/block/{os.major(device)}:{os.minor(device)}/stat")
    if counters.with_name("partition").exists():
        counters = counters.resolve().parents[1] / "stat"
    return int(counters.read_text().split()[15]) if counters.exists() else 0


def measure(target, path, engine, layout, options):
    """Returns the median ratio."""
    iops = {fio_iops: [], heddle_iops: []}
    flushed = dict.fromkeys(iops, 0)
    lay_out(path, layout)
    for pair in range(options.pairs):
        for way in list(iops)[:: -1 if pair % 2 else 1]:
            if layout == "sparse":
                lay_out(path, layout)
            flushed[way] -= flushes(path)
            iops[way].append(way(target, path, engine, options.seconds))
            flushed[way] += flushes(path)
    ratios = [ours / theirs for ours, theirs in zip(iops[heddle_iops], iops[fio_iops], strict=True)]
    median = statistics.median(ratios)
    theirs, ours = (100 * flushed[way] / (sum(iops[way]) * options.seconds) for way in iops)
    print(
        f"{engine}, {layout}: fio {statistics.median(iops[fio_iops]):,.0f} IOPS, "
        f"Heddle {median:.2f} of that ({min(ratios):.2f} to {max(ratios):.2f}); "
        f"flushes for 100 writes: fio {theirs:.1f}, Heddle {ours:.1f}",
        flush=True,
    )
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directory", default="/var/tmp", help="where the file is made")
    parser.add_argument("--pairs", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.directory) as directory, Target(directory) as target:
        target.start()
        medians = [
            measure(target, Path(directory, "disk.img"), engine, layout, options)
            for engine in FIO_ENGINES
            for layout in ("written", "sparse")
        ]
    return int(min(medians) < 1)


if __name__ == "__main__":
    sys.exit(main())
