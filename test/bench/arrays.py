#!/usr/bin/python3
"""Measure arrays and moves over loopback TCP, with one core for the target and one for heddle-perf.

levels   raid1 and raid0 on two RAM disks, against the SPDK whose nvmf_tgt is given.
rebuild  The IOPS that a host keeps while a mirror is rebuilt, on RAM disks and on files.
move     The longest that an I/O takes while its disk moves, also if the destination hangs.

A ratio is the median of pairs of short turns, so a slow spell of the machine strikes both sides alike.
The exit status is 1 if a median is below SPDK's, a host keeps under 70%, or a move holds an I/O for 100 ms.
"""

import argparse
import contextlib
import dataclasses
import json
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import KiB, MiB, Process, Target, wait_until
from support.arrays import describe, move_of, wait_in_sync
from support.perf import perf_command, perf_json
from support.target import core_list

LOADS = [
    ("4k", 128, "randread"),
    ("4k", 128, "randwrite"),
    ("128k", 32, "randread"),
    ("128k", 32, "randwrite"),
]
HOST_CORE = f"-c [{core_list(2)[1]}]"
SETTLING_SECONDS = 0.03
WARM_UP_SECONDS = 0.25  # After a rest, a slow start would flatter the turn that follows.
REBUILT_SIZES = {"malloc": 512 * MiB, "aio": 64 * MiB}  # So that a rebuild outlasts a turn, but not by much.


def fill(export):
    perf_json(f"-q 8 -o 128k -w write -d 100% --verify {HOST_CORE}", export)


def spread(values):
    low, middle, high = statistics.quantiles(values, method="inclusive")
    return f"{middle:.2f} (quartiles {low:.2f} and {high:.2f})"


def count_ios(target, export):
    """With the target's own time, so that a late answer does no harm."""
    answer = target.rpc("bdev_get_iostat")
    (stats,) = (each for each in answer["bdevs"] if each["name"] == export.bdev)
    return stats["num_read_ops"] + stats["num_write_ops"], answer["ticks"] / answer["tick_rate"]


@contextlib.contextmanager
def running(target, export, size, depth, pattern):
    """A load that has begun. Afterwards its `total` has the results."""
    flags = f"-q {depth} -o {size} -w {pattern} -t 120 {HOST_CORE} --json"
    before, _ = count_ios(target, export)
    with Process(*perf_command(flags, export)) as perf:
        wait_until(lambda: count_ios(target, export)[0] > before + depth, "the load")
        yield perf
        perf.send_signal(signal.SIGINT)
        perf.wait(status=None)
        perf.total = json.loads(perf.output)["total"]
    assert not perf.total["io_errors"]


def take_turn(target, export, seconds):
    """The IOPS. Nothing asks the target anything meanwhile, since that would take the host's core."""
    time.sleep(SETTLING_SECONDS)
    before, start = count_ios(target, export)
    time.sleep(seconds)
    after, end = count_ios(target, export)
    return max(after - before, 1) / (end - start)


def export_array(target, level, kind, size):
    members = [target.create_bdev(kind, size, 4 * KiB)[0] for _ in range(2)]
    name = f"{level}-{members[0]}"
    strip = {"strip_size_kb": 64} if level == "raid0" else {}
    target.rpc("bdev_raid_create", name=name, raid_level=level, base_bdevs=members, **strip)
    export = target.export_bdev(name)
    fill(export)
    return export, members


def export_levels(target, names):
    """A plain RAM disk shows how much of a ratio is the transport's."""
    exports = {name: export_array(target, name, "malloc", 128 * MiB)[0] for name in names if name != "plain"}
    if "plain" in names:
        exports["plain"] = target.export("malloc", 128 * MiB, 4 * KiB)
        fill(exports["plain"])
    return exports


@contextlib.contextmanager
def spdk(directory, program, write_size):
    """At its best: a write comes whole with its command."""
    flags = ["--no-huge", "-s", "2048", "--no-pci", "--disable-cpumask-locks"]
    with Target(directory, *flags, program=program) as target:
        target.start().rpc("framework_wait_init")
        target.create_transport(max_queue_depth=256, in_capsule_data_size=max(8 * KiB, write_size))
        yield target
        target.kill()  # Its orderly stop takes seconds.


def compare(exports, name, load, options):
    """Both have a load all the while. The side whose turn it is not is stopped."""
    ours, theirs = exports
    iops = {ours: [], theirs: []}
    with contextlib.ExitStack() as stack:
        perfs = {side: stack.enter_context(running(side, exports[side][name], *load)) for side in exports}
        for pair in range(options.pairs):
            for side, other in [(ours, theirs), (theirs, ours)][:: -1 if pair % 2 else 1]:
                with perfs[other].frozen(), other.process.frozen():
                    iops[side].append(take_turn(side, exports[side][name], options.seconds))
    ratios = [one / other for one, other in zip(iops[ours], iops[theirs], strict=True)]
    rate = statistics.median(iops[ours])
    print(f"{name} {load[0]} {load[2]}: {rate:,.0f} IOPS, {spread(ratios)} of SPDK's", flush=True)
    return statistics.median(ratios) >= 1 or name == "plain"


def levels(directory, options):
    passed = []
    with Target(directory) as ours:
        own = export_levels(ours.start(), options.levels)
        for write_size in (0, 128 * KiB):
            loads = [load for load in options.loads if (load == LOADS[-1]) == bool(write_size)]
            if not loads:
                continue
            with spdk(directory, options.spdk, write_size) as theirs:
                exports = {ours: own, theirs: export_levels(theirs, options.levels)}
                passed += [compare(exports, name, load, options) for load in loads for name in options.levels]
    return all(passed)


def while_rebuilding(target, export, member, seconds):
    """The IOPS, and the MiB/s of the rebuild. A turn that outlasts the rebuild does not count."""
    while True:
        target.rpc("bdev_raid_remove_base_bdev", name=member)
        target.rpc("bdev_raid_add_base_bdev", raid_bdev=export.bdev, base_bdev=member)
        before, start = describe(target, export.bdev)["copied_bytes"], time.monotonic()
        iops = take_turn(target, export, seconds)
        array = describe(target, export.bdev)
        if "process" in array:
            return iops, (array["copied_bytes"] - before) / MiB / (time.monotonic() - start)
        seconds /= 2
        assert seconds > 0.001, "the rebuild ends too soon to be measured"


def rebuild(directory, options):
    passed = []
    for kind in options.kinds:
        with Target(directory, "--state-dir", directory / f"state-{kind}") as target:
            export, members = export_array(target.start(), "raid1", kind, REBUILT_SIZES[kind])
            for load in options.loads:
                ratios, rates = [], []
                with running(target, export, *load) as perf:
                    for _ in range(options.pairs):
                        with perf.frozen():
                            wait_in_sync(target, export.bdev)
                        time.sleep(WARM_UP_SECONDS)
                        alone = take_turn(target, export, options.seconds)
                        iops, rate = while_rebuilding(target, export, members[1], options.seconds)
                        ratios.append(iops / alone)
                        rates.append(rate)
                print(
                    f"rebuild on {kind}, {load[0]} {load[2]}: hosts keep {spread(ratios)}, "
                    f"at {statistics.median(rates):.0f} MiB/s",
                    flush=True,
                )
                passed.append(statistics.median(ratios) >= 0.7)
    return all(passed)


def longest_ms(target, export, action):
    with running(target, export, "4k", 32, "randrw -M 50") as perf:
        action()
    return perf.total["latency_us"]["max"] / 1000


def move_back_and_forth(target, export, other, hangs):
    """The longest I/O of each of three moves. A destination that hangs does so once, for 0.3 s."""

    def move_once():
        target.rpc("heddle_start_move", name=export.bdev, destination=other, force=True)
        if hangs:
            target.rpc("bdev_error_inject_error", name=other, io_type="write", error_type="pending", num=1)
            time.sleep(0.3)
            target.rpc("bdev_error_resume_pending", name=other)
        while move_of(target, export.bdev)["state"] in ("preparing", "copying", "switching"):
            time.sleep(0.1)
        assert move_of(target, export.bdev)["state"] == "done"

    for _ in range(3):
        yield longest_ms(target, export, move_once)
        export, other = dataclasses.replace(export, bdev=other), export.bdev


def move(directory, options):
    passed = []
    for kind, hangs in [(kind, False) for kind in options.kinds] + [("malloc", True)]:
        with Target(directory, "--state-dir", directory / f"moves-{kind}-{hangs}") as target:
            target.start()
            sides = [target.create_bdev(kind, REBUILT_SIZES[kind] // 4, 4 * KiB)[0] for _ in range(2)]
            for side in sides if hangs else []:
                target.rpc("bdev_error_create", base_name=side)
            source, destination = (f"EE_{side}" if hangs else side for side in sides)
            # The first touch of a RAM disk's pages holds I/O up with or without a move.
            if kind == "malloc":
                fill(touched := target.export_bdev(destination))
                target.rpc("nvmf_delete_subsystem", nqn=touched.nqn)
            export = target.export_bdev(source)
            fill(export)
            alone = longest_ms(target, export, lambda: time.sleep(0.5))
            moving = list(move_back_and_forth(target, export, destination, hangs))
            print(
                f"move on {kind}{', whose destination hangs' * hangs}: the longest I/O of each took "
                f"{', '.join(f'{each:.1f}' for each in moving)} ms; {alone:.1f} ms without",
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
    loads = {f"{load[0]}-{load[2]}": load for load in LOADS}
    parser.add_argument("--loads", nargs="+", choices=loads, default=list(loads))
    parser.add_argument(
        "--levels", nargs="+", choices=["raid1", "raid0", "plain"], default=["raid1", "raid0"]
    )
    parser.add_argument("--kinds", nargs="+", choices=REBUILT_SIZES, default=list(REBUILT_SIZES))
    parser.add_argument("--pairs", type=int, choices=range(2, 100), default=7, metavar="N")
    parser.add_argument("--seconds", type=float, default=0.15, help="of a turn")
    options = parser.parse_args()
    options.loads = [loads[name] for name in options.loads]
    chosen = [options.only] if options.only else [name for name in parts if options.spdk or name != "levels"]
    if "levels" in chosen and not options.spdk:
        parser.error("the levels need --spdk")
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        passed = [parts[name](Path(directory), options) for name in chosen]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
