#!/usr/bin/python3
"""Measure a volume store on a file, and with --spdk SPDK's too.

first:  512 random 4 KiB writes right after a snapshot of a full volume, and the base's I/O for them
mapped: random 4 KiB I/O on a plain file, on a full volume, and on one under 100 snapshots.
        They take short turns in random order, and a figure is the median ratio of neighbouring turns
calls:  snapshot, clone, and snapshot with inflate, of a volume that has data in each cluster of 100 GiB
load:   the load after a kill of a 1 TiB store whose 1,000 volumes have data in each cluster, and its memory

Hosts use loopback TCP at depth 32, and for mapped I/O also at 128. Files have write_cache, since SPDK never
syncs. It needs 10 GiB of disk, and 2 GiB in /dev/shm.
The exit status is 1 if a goal is missed.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import GiB, MiB, Target
from support.lvol import PAGE, Store, pattern
from support.perf import perf_json
from support.raw import Host
from support.raw.queue import Queue
from support.target import core_list

CLUSTER = 4 * MiB
DEPTHS = (32, 128)
SNAPSHOTS = 100
WRITES_PER_SNAPSHOT = 2
missed = []


def goal(text, holds):
    print(text + ("" if holds else "  MISSED"), flush=True)
    if not holds:
        missed.append(text)


@contextlib.contextmanager
def started(options, program=None):
    """Gives a target, the parameters of its files, and a way to connect."""
    flags = {"program": program} if program else {}
    arguments = ("--no-huge", "-s", "1024", "--no-pci") if program else ()
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory(dir=options.directory))
        target = stack.enter_context(Target(directory, *arguments, **flags)).start()
        target.rpc("framework_wait_init")
        file = {"block_size": PAGE} | ({} if program else {"write_cache": True})
        yield target, file, lambda export: stack.enter_context(Host(export))


def perf(export, flags):
    return perf_json(f"-c [{core_list(2)[1]}] {flags}", export)["total"]["iops"]


def fill(export):
    perf(export, f"-q 16 -o 128k -w write -d {export.size // (128 * 1024)} -t 600")
    os.sync()


def thin_volume(store, name, size):
    params = {"lvs_name": store.name, "lvol_name": name, "size_in_mib": size // MiB, "thin_provision": True}
    store.target.rpc("bdev_lvol_create", **params)
    return store.target.export_bdev(store / name)


def first_writes(options, program):
    with started(options, program) as (target, file, connect):
        store = Store(target, connect, 3 * options.size, bdev=file)
        export = thin_volume(store, "a", options.size)
        fill(export)
        store.snapshot("a", "s")
        before = store.base_stats()
        iops = perf(export, "-q 32 -o 4k -w randwrite -d 512 -t 600")
        after = store.base_stats()
    return iops, *((after[key] - before[key]) / MiB for key in ("bytes_read", "bytes_written"))


def first(options):
    text = "first writes, {}: {:,.0f} IOPS, {:.1f} MiB read, {:.2f} MiB written"
    ours = first_writes(options, None)
    goal(text.format("Heddle", *ours), ours[1] == 0 and ours[2] <= 5)
    if options.spdk:
        theirs = first_writes(options, options.spdk)
        ratio = ours[0] / theirs[0]
        goal(text.format("SPDK", *theirs) + f"; Heddle has {ratio:.0f} times its IOPS", ratio >= 50)


class Contender:
    """A target with a full volume. It is stopped between its turns, since SPDK's polls all the time."""

    def __init__(self, stack, options, program=None):
        self.target, self.file, connect = stack.enter_context(started(options, program))
        stack.callback(self.target.process.send_signal, signal.SIGCONT)
        self.size = options.size // 4
        room = 2 * self.size + (SNAPSHOTS * WRITES_PER_SNAPSHOT + 16) * CLUSTER
        with self.running():
            self.store = Store(self.target, connect, room, bdev=self.file)
            self.volume = thin_volume(self.store, "a", self.size)
            fill(self.volume)

    @contextlib.contextmanager
    def running(self):
        self.target.process.send_signal(signal.SIGCONT)
        yield
        self.target.process.send_signal(signal.SIGSTOP)

    def plain_file(self):
        with self.running():
            export = self.target.export_bdev(self.target.create_bdev("aio", self.size, **self.file)[0])
            fill(export)
        return export

    def take_snapshots(self):
        rng = random.Random(0)
        with self.running(), Host(self.volume) as host:
            for number in range(SNAPSHOTS):
                self.store.snapshot("a", f"s{number}")
                for _ in range(WRITES_PER_SNAPSHOT):
                    host.io.write(rng.randrange(self.size // PAGE), pattern(number))

    def refill(self):
        with self.running():
            fill(self.volume)


def take_turns(options, case, way, turns, results):
    """`turns` has a contender and an export by name. A turn's speed depends on the turn before it."""
    for depth in DEPTHS:
        runs = results.setdefault(f"{case}, {way}, depth {depth}", {name: [] for name in turns})
        for number in range(1 + options.runs):
            for name in random.sample(list(turns), len(turns)):
                contender, export = turns[name]
                with contender.running():
                    iops = perf(export, f"-q {depth} -o 4k -w {way} -d {options.ios} -t 600")
                runs[name] += [iops] if number else []


def mapped_round(options, results):
    with contextlib.ExitStack() as stack:
        ours = Contender(stack, options)
        contenders = [ours]
        turns = {"the file": (ours, ours.plain_file()), "volume": (ours, ours.volume)}
        if options.spdk:
            contenders.append(Contender(stack, options, options.spdk))
            turns["SPDK"] = (contenders[1], contenders[1].volume)
        for way in ("randread", "randwrite"):
            take_turns(options, "volume", way, turns, results)
        for contender in contenders:
            contender.take_snapshots()
        take_turns(options, f"{SNAPSHOTS} snapshots", "randread", turns, results)
        for contender in contenders:
            contender.refill()
        take_turns(options, f"{SNAPSHOTS} snapshots", "randwrite", turns, results)


def mapped(options):
    """Each round has new files, since two files on one disk can differ in speed by a third."""
    results = {}
    for _ in range(options.rounds):
        mapped_round(options, results)
    for case, runs in results.items():
        text, holds = f"{case}: {statistics.median(runs['volume']):,.0f} IOPS", True
        for name, least in (("the file", 0.9), ("SPDK", 1)):
            if name in runs:
                ratios = [ours / theirs for ours, theirs in zip(runs["volume"], runs[name], strict=True)]
                low, median, high = statistics.quantiles(ratios, method="inclusive")
                text += f"; {median:.0%} of {name}'s (quartiles {low:.0%} and {high:.0%})"
                holds &= median >= least
        goal(text, holds)


def touch_clusters(io, size, nsid=1):
    data = pattern(0)
    for first_offset in range(0, size, 64 * CLUSTER):
        offsets = range(first_offset, min(first_offset + 64 * CLUSTER, size), CLUSTER)
        for request in [io.submit_write(offset // PAGE, data, nsid) for offset in offsets]:
            io.wait(request)


def milliseconds(*steps):
    start = time.perf_counter()
    for step in steps:
        step()
    return (time.perf_counter() - start) * 1000


def calls(options):
    size = 50 * options.size
    with started(options) as (target, file, connect):
        store = Store(target, connect, 4 * size, bdev=file)
        touch_clusters(connect(thin_volume(store, "a", size)).io, size)
        for name, *steps in [
            ("snapshot", lambda: store.snapshot("a", "s")),
            ("clone", lambda: store.clone("s", "b")),
            ("snapshot with inflate", lambda: store.snapshot("a", "t"), lambda: store.do("inflate", "a")),
        ]:
            taken = milliseconds(*steps)
            goal(f"{name} of {size / GiB:.0f} GiB: {taken:.1f} ms", taken < 100)


def copy_data(source, destination, start, end):
    """What is not a hole between the two offsets."""
    with contextlib.suppress(OSError):  # After the last data.
        while (start := os.lseek(source, start, os.SEEK_DATA)) < end:
            length = min(os.lseek(source, start, os.SEEK_HOLE) - start, MiB)
            os.pwrite(destination, os.pread(source, length, start), start)
            start += length


def fill_and_kill(target, file, connect, options):
    """Returns the store, in a file on the disk.

    A quarter of a million scattered blocks take ext4 minutes to allocate, so the store is filled in memory.
    The file gets its log, and the latest data, which a load verifies.
    """
    size, volumes = options.size // 2, 1000
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as memory:
        memory.truncate(1024 * size)
        store = Store(target, connect, bdev=file | {"path": memory.name})
        export = target.export_bdev(store.create("v1", size), max_namespaces=volumes)
        for number in range(2, volumes + 1):
            target.add_namespace(export.nqn, store.create(f"v{number}", size))
        io = connect(export).io
        for nsid in range(1, volumes + 1):
            touch_clusters(io, size, nsid)
        info = store.info()
        target.kill()
        log_end = 1024 * size - info["total_data_clusters"] * CLUSTER
        data_end = log_end + volumes * size
        store.path = target.directory / "store.img"
        with store.path.open("wb") as disk:
            disk.truncate(1024 * size)
            copy_data(memory.fileno(), disk.fileno(), 0, log_end)
            copy_data(memory.fileno(), disk.fileno(), max(data_end - 4096 * CLUSTER, log_end), data_end)
            os.fsync(disk.fileno())
            os.posix_fadvise(disk.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return store, info["free_clusters"]


def load(options):
    with started(options) as (target, file, connect):
        store, free = fill_and_kill(target, file, connect, options)
        empty = target.start().process.resident_bytes()
        taken = milliseconds(
            lambda: target.create_bdev("aio", path=store.path, name=store.base, **file),
            lambda: target.rpc("bdev_wait_for_examine"),
        )
        memory = (target.process.resident_bytes() - empty) / MiB
        info = store.info()
        assert info["free_clusters"] == free, f"{info['free_clusters'] - free} clusters are lost"
        tebibytes = (info["total_data_clusters"] - info["free_clusters"]) * CLUSTER / (1024 * GiB)
        read = store.base_stats()["bytes_read"] / MiB
    goal(f"load of {info['num_volumes']} volumes: {taken:.0f} ms, {read:.0f} MiB read", taken < 1000)
    goal(f"memory: {memory:.1f} MiB for {tebibytes:.3f} TiB mapped", memory <= 64 * tebibytes)


def main():
    parts = {each.__name__: each for each in (first, mapped, calls, load)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", choices=parts, action="append", help="run this part; may be repeated")
    parser.add_argument("--spdk", type=Path, help="SPDK's nvmf_tgt")
    parser.add_argument("--directory", default="/var/tmp", help="where the files are made")
    parser.add_argument("--mib", type=int, default=2048, help="a full volume's size; the other sizes follow")
    parser.add_argument("--rounds", type=int, default=8, help="of the mapped part, each with new files")
    parser.add_argument("--runs", type=int, default=5, help="the turns of each side in a round")
    parser.add_argument("--ios", type=int, default=10_000, help="in each turn")
    options = parser.parse_args()
    options.size = options.mib * MiB
    Queue.checks_sqid = not options.spdk
    for name in options.only or parts:
        parts[name](options)
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
