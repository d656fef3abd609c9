#!/usr/bin/python3
"""Measure what hosts see of upgrades, and how soon the scheduler parts two busy connections.

load: upgrades under verified load on 64 I/O connections with digests. heddle-perf has 56 of them.
The others are nearly always in the middle of a PDU, an R2T or a fused pair.

crowd: upgrades with many subsystems, each with a bdev and a host with one I/O connection. heddle-perf
loads one more subsystem, and every host reads after each upgrade.

apart: two busy connections are put on one reactor, under the scheduler's defaults.

A disconnect, an error or wrong data ends it. The times are for you to judge.
"""

import argparse
import contextlib
import json
import resource
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import MiB, Process, Target, wait_until
from support.crowd import soft_limit
from support.moves import are_apart, gather, io_queues
from support.perf import perf_command
from support.raw import Host
from support.upgrade import AwkwardLoad, upgrade

AWKWARD_CONNECTIONS = 8
PERF_CONNECTIONS = 56
LONGEST_RUN = 3600


def start_target(stack, cores):
    directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    flags = ["--no-huge", "--silence-noticelog", "--state-dir", directory / "state"]
    return stack.enter_context(Target(directory, *flags, cores=cores)).start()


def start_perf(stack, target, export, connections):
    before = len(io_queues(target.rpc))
    flags = f"-q 4 -o 16384 -w randrw -M 50 -t {LONGEST_RUN} -P {connections} -H -I -E --verify --json"
    perf = stack.enter_context(Process(*perf_command(f"{flags} -c [{max(target.cores)}]", export)))
    wait_until(lambda: len(io_queues(target.rpc)) == before + connections, "heddle-perf's connections")
    return perf


def finish_perf(perf):
    """Returns its slowest I/O, in milliseconds."""
    perf.send_signal(signal.SIGINT)
    perf.wait()
    report = json.loads(perf.output[perf.output.index("{") :])
    assert report["verified_bytes"] > 0, perf.output
    return report["total"]["latency_us"]["max"] / 1000


def run_upgrades(target, count, between):
    queues = {(queue["subnqn"], queue["cntlid"], queue["qid"]) for queue in io_queues(target.rpc)}
    pauses = []
    for _ in range(count):
        result = upgrade(target)
        assert result["connections_closed"] == 0, result
        pauses.append(result["pause_ms"])
        between()
        assert not (incidents := target.rpc("heddle_get_incidents")), (incidents, pauses)
    assert {(queue["subnqn"], queue["cntlid"], queue["qid"]) for queue in io_queues(target.rpc)} == queues
    return (
        f"{count} upgrades with {result['connections_kept']} connections, none lost; "
        f"pause: median {statistics.median(pauses):.1f} ms, longest {max(pauses):.1f} ms"
    )


def measure_load(stack, options):
    target = start_target(stack, options.cores)
    perf = start_perf(stack, target, target.export(options.kind, 64 * MiB), PERF_CONNECTIONS)
    host = stack.enter_context(Host(target.export(options.kind), header_digest=True, data_digest=True))
    with contextlib.ExitStack() as threads:
        queues = [host.add_queue() for _ in range(AWKWARD_CONNECTIONS)]
        loads = [threads.enter_context(AwkwardLoad(queue, 128 * queue.qid)) for queue in queues]
        summary = run_upgrades(target, options.upgrades, lambda: [load.advance() for load in loads])
    slowest = 1000 * max(load.slowest for load in loads)
    print(f"load: {summary}; slowest I/O: heddle-perf {finish_perf(perf):.1f} ms, others {slowest:.1f} ms")


def measure_crowd(stack, options):
    stack.enter_context(soft_limit(0, resource.RLIMIT_NOFILE, None))
    target = start_target(stack, options.cores)
    first = target.export(size=64 * MiB)
    hosts = []
    for _ in range(options.subsystems):
        bdev, _ = target.create_bdev(options.crowd_kind, MiB)
        hosts.append(stack.enter_context(Host(target.export_bdev(bdev, port=first.port))))
        hosts[-1].add_queue()
    perf = start_perf(stack, target, first, 1)
    summary = run_upgrades(target, options.crowd_upgrades, lambda: [host.io.read(0) for host in hosts])
    print(f"crowd of {options.subsystems} subsystems: {summary}; slowest I/O {finish_perf(perf):.1f} ms")


def measure_apart(stack, options):
    times = []
    for _ in range(options.partings):
        with contextlib.ExitStack() as own:
            target = start_target(own, 2)
            target.rpc("framework_set_scheduler", name="static")
            flags = f"-q 32 -o 131072 -w randread -t 60 -P 2 -c [{target.cores[1]}] -E"
            own.enter_context(Process(*perf_command(flags, target.export(size=256 * MiB))))
            wait_until(lambda target=target: gather(target, 2), "two queues")
            forced = sum(queue["moves"] for queue in io_queues(target.rpc))
            target.rpc("framework_set_scheduler", name="dynamic")
            start = time.monotonic()
            wait_until(lambda target=target: are_apart(target), "the queues to part", timeout=20)
            times.append(time.monotonic() - start)
            time.sleep(options.steady_seconds)
            moves = sum(queue["moves"] for queue in io_queues(target.rpc)) - forced
            print(
                f"apart: after {times[-1]:.2f} s; {moves} moves in all after {options.steady_seconds} s more"
            )


def main():
    parts = {"load": measure_load, "crowd": measure_crowd, "apart": measure_apart}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--cores", type=int, default=2, help="reactors, for load and crowd")
    parser.add_argument("--upgrades", type=int, default=100)
    parser.add_argument("--kind", default="malloc", help="of the bdevs under load: malloc, aio or uring")
    parser.add_argument("--subsystems", type=int, default=1000)
    parser.add_argument("--crowd-upgrades", type=int, default=10)
    parser.add_argument("--crowd-kind", default="malloc")
    parser.add_argument("--partings", type=int, default=3)
    parser.add_argument("--steady-seconds", type=float, default=5)
    options = parser.parse_args()
    for name, measure in parts.items():
        if options.only in (None, name):
            with contextlib.ExitStack() as stack:
                measure(stack, options)


if __name__ == "__main__":
    main()
