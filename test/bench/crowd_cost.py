#!/usr/bin/python3
"""Measure what idle connections and subsystems cost: resident memory, and work in the loop.

memory: the growth of each side's resident memory, over the number of connections, when they are new and when
they have fallen idle after 4 KiB writes at full depth. The target's backend holds the writes, so that all are
in it at once. Its shared pools count; the initiator's data buffers, which are the caller's, do not. The
initiator also reads at full depth.

loop: callgrind's count for the whole target, over single reads with a sleep before each. So every read pays
for a pass with work, an empty pass, and the way into sleep.
"""

import argparse
import contextlib
import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import KiB, MiB, Target
from support.backends import export_slow
from support.crowd import DEPTH, connect_crowd, write_at_full_depth
from support.initiator import Initiator, Op
from support.raw import Host

SETTLING_SECONDS = 4  # A connection counts as idle after two.
READS = 2000
HOUR_MS = 3_600_000


def start_target(stack, *flags, **options):
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    target = stack.enter_context(Target(directory, "--no-huge", *flags, **options)).start()
    target.create_transport(max_io_qpairs_per_ctrlr=1024)
    return target


def print_memory(side, count, start, **sizes):
    figures = (f"{name} {(size - start) / count / KiB:.1f}" for name, size in sizes.items())
    print(f"{side}, KiB for each of {count} connections:", ", ".join(figures), flush=True)


def measure_target_memory(stack, count):
    target = start_target(stack)
    export = export_slow(target, write=10)
    start = target.process.resident_bytes()
    _, queues = connect_crowd(stack, export, count)
    time.sleep(SETTLING_SECONDS)
    new = target.process.resident_bytes()
    write_at_full_depth(queues)
    time.sleep(SETTLING_SECONDS)
    print_memory(
        "target",
        count,
        start,
        new=new,
        peak=target.process.resident_bytes("VmHWM"),
        after=target.process.resident_bytes(),
    )


def measure_initiator_memory(stack, count):
    export = start_target(stack).export("null")
    initiator = stack.enter_context(Initiator())
    controller = initiator.connect(export)
    start = initiator.process.resident_bytes("RssAnon")
    queues = [controller.queue() for _ in range(count)]
    new = initiator.process.resident_bytes("RssAnon")
    for queue in queues:
        for write in [queue.submit(Op.WRITE, data=bytes(4096)) for _ in range(DEPTH)]:
            queue.finish(write)
        for read in [queue.submit(Op.READ, length=4096) for _ in range(DEPTH)]:
            queue.finish(read)
    print_memory("initiator", count, start, new=new, after=initiator.process.resident_bytes("RssAnon"))


def measure_loop(stack, connections, subsystems, remotes):
    profile = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "profile"
    backend = start_target(stack)
    callgrind = (
        "valgrind --tool=callgrind --quiet --vgdb=no --max-threads=2000 --collect-systime=yes"
        " --dump-before=log_set_level"
    )
    prefix = ["prlimit", "--nofile=8192", *callgrind.split(), f"--callgrind-out-file={profile}"]
    target = start_target(stack, "--idle-spin", "0", prefix=prefix)
    target.rpc("bdev_nvme_set_options", keep_alive_timeout_ms=HOUR_MS)
    export = target.export("null")
    for number in range(subsystems):
        if number < remotes:
            far = backend.export("null")
            way = far.listen_address | {"subnqn": far.nqn}
            (bdev,) = target.rpc("bdev_nvme_attach_controller", name=f"Remote{number}", **way)
        else:
            bdev, _ = target.create_bdev(("null", "malloc", "aio", "uring")[number % 4], MiB)
        target.export_bdev(bdev, port=export.port)
    for queue in connect_crowd(stack, export, connections)[1]:
        queue.read(0)
    io = stack.enter_context(Host(export)).io
    io.read(0)
    time.sleep(SETTLING_SECONDS)

    target.rpc("log_set_level", level="NOTICE")
    for _ in range(READS):
        time.sleep(0.001)
        io.read(0)
    target.rpc("log_set_level", level="NOTICE")
    last = max(profile.parent.glob("profile.*"), key=lambda path: int(path.suffix[1:]))
    instructions, calls = map(int, re.search(r"summary: (\d+) (\d+)", last.read_text()).groups())
    print(
        f"{connections:11} {subsystems:10} {remotes:8} {instructions / READS:12.0f} {calls / READS:12.2f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["memory", "loop"])
    parser.add_argument("--count", type=int, default=1000, help="idle connections and subsystems")
    options = parser.parse_args()
    count = options.count
    if options.what == "memory":
        runs = [(measure_target_memory, count), (measure_initiator_memory, count)]
    else:
        print("connections subsystems nvme too instructions system calls")
        runs = [(measure_loop, 1, 1, 0), (measure_loop, count, count, count // 10)]
    for measure, *arguments in runs:
        with contextlib.ExitStack() as stack:
            measure(stack, *arguments)


if __name__ == "__main__":
    main()
