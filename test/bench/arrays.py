#!/usr/bin/python3
"""Measure arrays and moves over loopback TCP, with one core for the target and one for heddle-perf.

levels   raid1 and raid0 on two RAM disks, against the SPDK whose nvmf_tgt is given. They take turns.
rebuild  The IOPS that a host keeps while a mirror is rebuilt, on RAM disks and on files.
move     The longest that an I/O takes while its disk moves, and the same without a move.

The exit status is 1 if a median is below SPDK's, a host keeps under 70%, or a move holds an I/O for 100 ms.
"""

import argparse
import contextlib
import json
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import KiB, MiB, Process, Target, wait_until
from support.arrays import describe, wait_in_sync, wait_moved
from support.perf import perf_command, perf_json
from support.target import core_list

LOADS = [
    ("4k", 128, "randread"),
    ("4k", 128, "randwrite"),
    ("128k", 32, "randread"),
    ("128k", 32, "randwrite"),
]
HOST_CORE = f"-c [{core_list(2)[1]}]"


def measure(export, size, depth, pattern, seconds):
    return perf_json(f"-q {depth} -o {size} -w {pattern} -t {seconds} {HOST_CORE}", export)["total"]


def fill(export):
    perf_json(f"-q 8 -o 128k -w write -d 100% --verify {HOST_CORE}", export)


def spread(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def export_array(target, level, kind, size):
    members = [target.create_bdev(kind, size, 4 * KiB)[0] for _ in range(2)]
    name = f"{level}-{members[0]}"
    strip = {"strip_size_kb": 64} if level == "raid0" else {}
    target.rpc("bdev_raid_create", name=name, raid_level=level, base_bdevs=members, **strip)
    export = target.export_bdev(name)
    fill(export)
    return export, members


@contextlib.contextmanager
def spdk(directory, program, write_size):
    """At its best: a write comes whole with its command. It polls, so it is stopped between its turns."""
    flags = ["--no-huge", "-s", "2048", "--no-pci", "--disable-cpumask-locks"]
    with Target(directory, *flags, program=program) as target:
        target.start().rpc("framework_wait_init")
        target.create_transport(max_queue_depth=256, in_capsule_data_size=max(8 * KiB, write_size))
        yield target


def compare(ours, theirs, load, options):
    exports = {target: export_array(target, load[0], "malloc", 128 * MiB)[0] for target in (theirs, ours)}
    iops = {ours: [], theirs: []}
    for pair in range(options.pairs):
        for target in list(iops)[:: -1 if pair % 2 else 1]:
            with theirs.process.frozen() if target is ours else contextlib.nullcontext():
                iops[target].append(measure(exports[target], *load[1:], options.seconds)["iops"])
    ratios = [one / other for one, other in zip(iops[ours], iops[theirs], strict=True)]
    name = f"{load[0]} {load[1]} {load[3]}"
    print(f"{name}: {statistics.median(iops[ours]):,.0f} IOPS, {spread(ratios)} of SPDK's", flush=True)
    return statistics.median(ratios) >= 1


def levels(directory, options):
    passed = []
    for load in [(level, *load) for level in ("raid1", "raid0") for load in LOADS]:
        write_size = 128 * KiB if load[1::2] == ("128k", "randwrite") else 0
        with Target(directory) as ours, spdk(directory, options.spdk, write_size) as theirs:
            passed.append(compare(ours.start(), theirs, load, options))
    return all(passed)


def while_rebuilding(target, export, member, load, seconds):
    """The IOPS and the MiB/s of the rebuild, which is started again whenever it ends."""
    before = describe(target, export.bdev)["copied_bytes"]
    with Process(
        *perf_command(f"-q {load[1]} -o {load[0]} -w {load[2]} -t {seconds} {HOST_CORE} --json", export)
    ) as perf:

        def has_ended():
            time.sleep(0.05)  # Asking more often would take the host's core.
            if not describe(target, export.bdev)["degraded"]:
                target.rpc("bdev_raid_remove_base_bdev", name=member)
                target.rpc("bdev_raid_add_base_bdev", raid_bdev=export.bdev, base_bdev=member)
            return not perf.running

        wait_until(has_ended, "heddle-perf")
        iops = json.loads(perf.output)["total"]["iops"]
    return iops, (describe(target, export.bdev)["copied_bytes"] - before) / MiB / seconds


def rebuild(directory, options):
    passed = []
    for kind in ("malloc", "aio"):
        with Target(directory, "--state-dir", directory / f"state-{kind}") as target:
            export, members = export_array(target.start(), "raid1", kind, options.mebibytes * MiB)
            for load in LOADS:
                ratios, rates = [], []
                for _ in range(options.pairs):
                    wait_in_sync(target, export.bdev)
                    alone = measure(export, *load, options.seconds)["iops"]
                    iops, rate = while_rebuilding(target, export, members[1], load, options.seconds)
                    ratios.append(iops / alone)
                    rates.append(rate)
                print(
                    f"rebuild on {kind}, {load[0]} {load[2]}: hosts keep {spread(ratios)}, "
                    f"at {statistics.median(rates):.0f} MiB/s",
                    flush=True,
                )
                passed.append(statistics.median(ratios) >= 0.7)
    return all(passed)


def longest_ms(export, action):
    flags = f"-q 32 -o 4k -w randrw -M 50 -t 600 {HOST_CORE} --json"
    with Process(*perf_command(flags, export)) as perf:
        action()
        perf.send_signal(signal.SIGINT)
        perf.wait(status=None)
        total = json.loads(perf.output)["total"]
    assert total["ios"] and not total["io_errors"]
    return total["latency_us"]["max"] / 1000


def move(directory, options):
    passed = []
    for kind in ("malloc", "aio"):
        with Target(directory, "--state-dir", directory / f"moves-{kind}") as target:
            export = target.start().export(kind, options.mebibytes * MiB, 4 * KiB)
            sides = [export.bdev, target.create_bdev(kind, options.mebibytes * MiB, 4 * KiB)[0]]
            fill(export)

            def move_once(target=target, sides=sides):
                def reads():
                    return target.rpc("bdev_get_iostat", name=sides[0])["bdevs"][0]["num_read_ops"]

                before = reads()
                wait_until(lambda: reads() > before, "the load")
                target.rpc("heddle_start_move", name=sides[0], destination=sides[1], force=True)
                assert wait_moved(target, sides[0])["state"] == "done"
                sides.reverse()

            moving = [longest_ms(export, move_once) for _ in range(options.pairs)]
            alone = measure(export, "4k", 32, "randrw -M 50", 2 * options.seconds)["latency_us"]["max"] / 1000
            print(
                f"move on {kind}: the longest I/O took {max(moving):.1f} ms; {alone:.1f} ms without",
                flush=True,
            )
            passed.append(max(moving) <= 100)
    return all(passed)


def main():
    parts = {part.__name__: part for part in (levels, rebuild, move)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--spdk", type=Path, help="SPDK's nvmf_tgt. Without it, the levels are left out")
    parser.add_argument("--directory", default="/var/tmp", help="where the files are made")
    parser.add_argument(
        "--mebibytes", type=int, default=256, help="of a member that is rebuilt, or a disk that moves"
    )
    parser.add_argument("--pairs", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=2)
    options = parser.parse_args()
    chosen = [options.only] if options.only else [name for name in parts if options.spdk or name != "levels"]
    if "levels" in chosen and not options.spdk:
        parser.error("the levels need --spdk")
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        passed = [parts[name](Path(directory), options) for name in chosen]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
