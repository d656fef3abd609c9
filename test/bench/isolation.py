#!/usr/bin/python3
"""One case of `scripts/bench isolation`: a healthy host's latency, alone and beside a bad neighbour.

The target has one reactor and its default settings. The result is printed as JSON. Times are in microseconds,
and null stands for no answer within 5 s.
"""

import argparse
import contextlib
import json
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import BUILD, NVMF_TGT, KiB, MiB, Process, RpcClient, Target, wait_until
from support.neighbours import DISK_SIZE, Neighbour, export_many
from support.perf import perf_command
from support.raw import Closed, Host, Identity
from support.raw.queue import Queue

SIZES = (4 * KiB, 128 * KiB)
TIMEOUT = 5
SHARED_CORE_INTERVAL_US = 500
SHORT_TURN_SECONDS = 2  # For so long after the healthy host's last command, Heddle's turns stay short.
STEP = 0.01
SPDK_FLAGS = ["--no-huge", "-s", 1024, "--no-pci", "--disable-cpumask-locks"]

# For the hung: disks and file systems. Then, for all but the greedy, the arguments of Neighbour.
CASES = {
    "hung-disk": ((1, 1), {"queues": 64}),
    "hung-64-disks": ((64, 1), {"queues": 64}),
    "hung-8-file-systems": ((64, 8), {"queues": 64}),
    "hung-64-hosts": ((64, 8), {"queues": 64, "hosts": 64}),
    "hung-retrying": ((1, 1), {"queues": 64, "retry": 0.5}),
    "rate-limited": (None, {"queues": 32, "rate": 64 * MiB}),
    "slow-reader": (None, {"queues": 32, "rate": 4 * MiB}),
    "never-reading": (None, {"queues": 32, "retry": 4}),
    "greedy-reads": (None, None),
    "greedy-writes": (None, None),
}


class ExpiredError(Exception):
    pass


def expire(*_):
    raise ExpiredError


def timed(action):
    start = time.monotonic()
    signal.setitimer(signal.ITIMER_REAL, TIMEOUT)
    try:
        action()
    except (ExpiredError, Closed, ConnectionError):
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    return round((time.monotonic() - start) * 1e6)


def kill(target):
    if target.process:
        target.process.send_signal(signal.SIGKILL)
        target.wait(status=None)


class Run(contextlib.ExitStack):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="heddle-bench-")))
        self.result = {"alone": {}, "at_start": {}, "beside": {}}

    def make_target(self):
        flags = SPDK_FLAGS if self.options.spdk else ["--state-dir", self.directory / "state"]
        target = Target(self.directory, *flags, program=self.options.program, prefix=self.pinned(0, 1))
        target.cores = self.options.cores[:1]
        self.enter_context(target)
        self.callback(kill, target)
        return target

    def pinned(self, *places):
        """Places 0 to 2 are the target, the neighbour and the healthy host. The last two may share a core."""
        cores = self.options.cores
        return ["taskset", "-c", ",".join(str(cores[min(place, len(cores) - 1)]) for place in places)]

    def start_probe(self, size):
        way = f"{self.healthy.trid} hostnqn:{Identity().nqn}"
        case, place, interval = self.options.case, 2, 0
        if case.startswith("greedy-") and len(self.options.cores) <= place:
            # It shares the core of the side that receives the bulk, since a kernel may not preempt a long
            # send. Without an interval it would take most of that core from the greedy stream.
            place, interval = int(case == "greedy-reads"), SHARED_CORE_INTERVAL_US
        program = BUILD / "test/bench/probe"
        probe = Process(*self.pinned(place), program, way, size, self.options.seconds, interval)
        self.enter_context(probe)
        wait_until(lambda: "connected" in probe.output or not probe.running, "the healthy host")
        # Otherwise it would measure its own wait for the core that the neighbour runs on.
        with contextlib.suppress(PermissionError, ProcessLookupError):
            os.sched_setscheduler(probe.pid, os.SCHED_FIFO, os.sched_param(1))
        return probe

    def finish_probe(self, probe, side, size, step=lambda: None):
        while probe.running:
            step()
            time.sleep(STEP)
        probe.wait()
        self.result[side][size] = json.loads(probe.output.splitlines()[-1])

    def measure_alone(self):
        for size in SIZES:
            self.finish_probe(self.start_probe(size), "alone", size)

    def visit(self):
        with Host(self.healthy) as host:
            host.io.read(0, 256)

    def restart(self, old, new):
        """As a supervisor would, it tries again if the old process is still in the way."""
        old.process.send_signal(signal.SIGKILL)
        while True:
            with contextlib.suppress(AssertionError, OSError, Closed):
                if not (new.process and new.process.running):
                    kill(new)
                    new.start(*(["-c", old.write_config()] if self.options.spdk else []))
                return self.visit()
            time.sleep(STEP)

    def measure_management(self, target, successor):
        self.result["connect"] = timed(self.visit)
        with RpcClient(target.socket) as client:
            admission = {"nqn": self.healthy.nqn, "host": Identity().nqn}
            self.result["rpc"] = timed(lambda: client("nvmf_subsystem_add_host", **admission))
        self.result["restart"] = timed(lambda: self.restart(target, successor))

    def measure_beside(self, neighbour):
        probe = self.start_probe(SIZES[-1])
        self.enter_context(neighbour).start()
        self.finish_probe(probe, "at_start", SIZES[-1], neighbour.step)
        for size in SIZES:
            self.finish_probe(self.start_probe(size), "beside", size, neighbour.step)

    def tolerating_the_peer(self):
        """A target that takes no more connections is a result, unless it is ours."""
        return contextlib.suppress(*((AssertionError, OSError, Closed) if self.options.spdk else ()))

    def beside_hung(self, disks, file_systems, settings):
        from support.hung import HungStorage  # Only these cases need pytest.

        storage = self.enter_context(HungStorage("fuse", self.directory, file_systems))
        memory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="heddle-bench-", dir="/dev/shm")))
        (memory / "disk").write_bytes(bytes(MiB))
        target, successor = self.make_target().start(), self.make_target()
        cache = {} if self.options.spdk else {"write_cache": True}
        self.healthy = target.export("aio", path=memory / "disk", bdev=cache)
        files = [target.create_bdev("aio", path=storage.create(DISK_SIZE))[0] for _ in range(disks)]
        neighbour = Neighbour(export_many(target, files), namespaces=disks, is_mixed=True, **settings)
        self.measure_alone()
        with storage.hung():
            with self.tolerating_the_peer():
                self.measure_beside(neighbour)
            self.measure_management(target, successor)

    def beside_greedy(self, target, export):
        def moved():
            (bdev,) = [each for each in target.rpc("bdev_get_iostat")["bdevs"] if each["name"] == export.bdev]
            return bdev["bytes_read"] + bdev["bytes_written"], time.monotonic()

        def rate_during(action):
            before, start = moved()
            action()
            after, end = moved()
            return (after - before) / (end - start) / MiB

        def rate_alone():
            time.sleep(SHORT_TURN_SECONDS)
            return rate_during(lambda: time.sleep(self.options.seconds / 2))

        pattern = self.options.case.removeprefix("greedy-").removesuffix("s")
        flags = f"-q 508 -P 4 -o 128k -w {pattern} -t {round(10 * self.options.seconds) + 60}"
        self.enter_context(Process(*self.pinned(1), *perf_command(flags, export)))
        wait_until(lambda: moved()[0] > 16 * DISK_SIZE, "the greedy host")
        self.result["greedy_mib_per_second"] = rates = {}
        before = rate_alone()
        for size in SIZES:
            probe = self.start_probe(size)
            beside = rate_during(lambda probe=probe, size=size: self.finish_probe(probe, "beside", size))
            after = rate_alone()
            rates[size] = {"alone": (before + after) / 2, "beside": beside}
            before = after

    def beside_healthy_disk(self, settings):
        target, successor = self.make_target().start(), self.make_target()
        self.healthy, export = target.export(size=MiB), target.export(size=DISK_SIZE)
        with Host(export) as host:  # A RAM disk that was never written may be read from a single page.
            for lba in range(0, DISK_SIZE // 512, 256):
                host.io.write(lba, b"n" * 128 * KiB)
        if self.options.case == "rate-limited":
            target.rpc("bdev_set_qos_limit", name=export.bdev, rw_mbytes_per_sec=10)
        self.measure_alone()
        with self.tolerating_the_peer():
            if settings:
                self.measure_beside(Neighbour(export, **settings))
            else:
                self.beside_greedy(target, export)
        self.measure_management(target, successor)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("case", choices=[*CASES, "list"])
    parser.add_argument("--seconds", type=float, default=1, help="of each measurement")
    parser.add_argument("--program", type=Path, default=NVMF_TGT)
    parser.add_argument("--spdk", action="store_true", help="the program is SPDK's")
    parser.add_argument("--cores", type=int, nargs="+", default=sorted(os.sched_getaffinity(0))[:3])
    options = parser.parse_args()
    if options.case == "list":
        print(*CASES)
        return
    Queue.checks_sqid = not options.spdk
    signal.signal(signal.SIGALRM, expire)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.sched_setaffinity(0, options.cores[1:2] or options.cores)
    hung, settings = CASES[options.case]
    with Run(options) as run:
        if hung:
            run.beside_hung(*hung, settings)
        else:
            run.beside_healthy_disk(settings)
    print(json.dumps(run.result))


if __name__ == "__main__":
    main()
