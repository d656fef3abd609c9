#!/usr/bin/python3
"""Measure nvmf_tgt's start and its cost when idle, as an ordinary user without hugepages.

For each backend: the time from exec to the first RPC answer with a disk in the configuration, the resident
memory then, and the processor time used while a connected host sends nothing but Keep Alive.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import NVMF_TGT, MiB, Process, RpcClient, Target
from support.raw import Host

NOBODY = 65534
ROW = "{:8} {median_ms:17.1f} ms {slowest_ms:5.1f} ms {resident_mib:6.1f} MiB {idle_percent:15.3f} %"
KEEP_ALIVE_SECONDS = 2.5  # Half of Linux's default keep-alive time.


def first_answer(program, socket, config):
    """Seconds from before exec until the answer, and the resident bytes then."""
    start = time.perf_counter()
    with Process(program, "-r", socket, "--no-huge", "-c", config) as process:
        while True:
            try:
                with RpcClient(socket) as client:
                    client("framework_wait_init")
                    return time.perf_counter() - start, process.resident_bytes()
            except (FileNotFoundError, ConnectionRefusedError):
                if not process.running:
                    sys.exit(process.output)
                time.sleep(0.0002)


def idle_share(target, export, seconds):
    with Host(export) as host:
        host.io.write(0, bytes(128 * 1024))
        start, used = time.perf_counter(), target.process.cpu_seconds()
        while time.perf_counter() < start + seconds:
            host.keep_alive()
            time.sleep(KEEP_ALIVE_SECONDS)
        return (target.process.cpu_seconds() - used) / (time.perf_counter() - start)


def measure(directory, program, kind, options):
    with Target(directory, "--no-huge", cores=None, program=program) as target:
        export = target.start().export(kind, 64 * MiB)
        idle = idle_share(target, export, options.idle)
        target.stop()
        config = target.write_config()
        times, sizes = zip(
            *(first_answer(program, target.socket, config) for _ in range(options.starts)), strict=True
        )
    return {
        "median_ms": statistics.median(times) * 1000,
        "slowest_ms": max(times) * 1000,
        "resident_mib": max(sizes) / MiB,
        "idle_percent": idle * 100,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="*", default=["null", "malloc", "aio", "uring"])
    parser.add_argument("--starts", type=int, default=20, help="starts for each backend (default 20)")
    parser.add_argument("--idle", type=float, default=5, help="idle seconds for each backend (default 5)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        program = shutil.copy(NVMF_TGT, directory)  # The build may lie where only root can go.
        if os.geteuid() == 0:
            os.chown(directory, NOBODY, NOBODY)
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        print("backend  first answer: median  slowest   resident   idle, of a core")
        for kind in options.backends:
            print(ROW.format(kind, **measure(directory, program, kind, options)))


if __name__ == "__main__":
    main()
