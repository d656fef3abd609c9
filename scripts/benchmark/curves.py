"""What a reactor costs: its CPU time against the load, tracing under full load, and a neighbour."""

import time
from dataclasses import replace

from benchmark import fio, perf
from benchmark.lab import HEDDLE
from benchmark.machine import wait_until
from benchmark.session import Session
from benchmark.table import SECONDS, loopback_hosts
from benchmark.targets import Disk, Target, start_target
from benchmark.workload import Spread, Workload

PERCENTS = [1, 2, 5, 10, 20, 35, 50, 75]
SLICE_SECONDS = 0.02
PAIRS = 11
SLICES_PER_PAIR = 8
ROUNDS_PER_PAIR = 4
CORE_READS_PER_SECOND = 10_000_000  # Roughly. It only sets the length of a run.


def cpu_against_load(session: Session) -> None:
    """fio offers a share of the stack's own full load, at even intervals."""
    for stack in session.lab.stacks:
        with session.attempt(f"load, {stack}"):
            server, client = loopback_hosts(session.lab)
            target = start_target(server, stack, server.cores, [Disk("null")])
            clients = [fio.engine_client(client, stack, target.exports)]
            load = fio.FioLoad(clients, target, Workload())
            # Without them fio, once behind its rate, reaps nothing until it has sent its whole depth singly.
            batches = fio.batches_of(32)
            full = session.measure("load", stack, "tcp", replace(load, options=batches), percent=100)
            for percent in session.axis(PERCENTS):
                options = batches | fio.rate_of(full.iops * percent / 100, load.workload)
                session.measure("load", stack, "tcp", replace(load, options=options), percent=percent)


def read_rate(target: Target, traced: str | None = None) -> float:
    target.rpc("trace_disable_tpoint_group", name="all")
    if traced:
        target.rpc("trace_enable_tpoint_group", name=traced)
    before = target.rpc("heddle_get_counters")
    time.sleep(SLICE_SECONDS)
    after = target.rpc("heddle_get_counters")
    reads = after["reactors"][0]["reads"] - before["reactors"][0]["reads"]
    return float(reads / (after["time_ns"] - before["time_ns"]))


def tracing(session: Session) -> None:
    """The difference is small, so it is taken between neighbouring slices of one load."""
    with session.attempt("tracing"):
        server, client = loopback_hosts(session.lab)
        target = start_target(server, HEDDLE, server.cores, [Disk("null")])
        slices = (session.options.pairs or PAIRS) * SLICES_PER_PAIR
        load = client.machine.start(
            *perf.perf_command(client, HEDDLE, target, Workload()), "-t", 120 + slices
        )

        def rate(traced: str | None = None) -> float:
            load.check_alive()
            return wait_until(lambda: read_rate(target, traced), "the load")

        rate("all")
        for group in ("nvmf_tcp", "all"):
            spread = session.results.tracing[group] = Spread.of([rate(group) / rate() for _ in range(slices)])
            session.say(f"tracing {group}: {spread} of the IOPS without")


def fastest_tenth(rates: list[float]) -> list[float]:
    """The runs that the neighbours of a virtual machine disturbed least."""
    return sorted(rates, reverse=True)[: max(1, len(rates) // 10)]


def compare(session: Session, label: str, two: list[float], one: list[float]) -> None:
    spread = Spread.of([both / alone for both, alone in zip(two, one, strict=True)])
    session.results.reactors[label] = spread
    session.say(f"{label}: {spread} times the work of one")


def reactors(session: Session) -> None:
    """With no network. Two separate processes show how much of twice the work the machine itself allows."""
    with session.attempt("reactors"):
        server, client = loopback_hosts(session.lab)
        first, second = *server.cores, *client.cores
        seconds = (session.options.seconds or SECONDS) / ROUNDS_PER_PAIR

        def rate(*masks: str) -> float:
            reads = round(CORE_READS_PER_SECOND * seconds)
            runs = [
                server.machine.start(server.program(HEDDLE, "core"), f"[{mask}]", reads) for mask in masks
            ]
            # As in one process, the work is done when the slower has finished.
            return len(runs) * min(float(run.finish(seconds)) for run in runs)

        one: list[float] = []
        two: dict[str, list[float]] = {"two reactors": [], "two processes": []}
        for _ in range((session.options.pairs or PAIRS) * ROUNDS_PER_PAIR):
            before = rate(f"{first}")
            two["two reactors"].append(rate(f"{first},{second}"))
            two["two processes"].append(rate(f"{first}", f"{second}"))
            one.append((before + rate(f"{second}")) / 2)
        for name, rates in two.items():
            compare(session, name, rates, one)
            compare(session, f"{name}, fastest tenth", fastest_tenth(rates), fastest_tenth(one))
