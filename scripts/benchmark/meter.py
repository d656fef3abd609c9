"""Runs loads side by side, and measures the CPU time that they and their target take."""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchmark.lab import Host
from benchmark.targets import Target
from benchmark.workload import Sample


@dataclass(frozen=True)
class Command:
    host: Host
    words: list[str]
    environment: dict[str, str] = field(default_factory=dict)


def run_metered(
    commands: list[Command], target: Target, seconds: float, parse: Callable[[list[str]], Sample]
) -> Sample:
    """Each command has a machine of its own, which may be the target's, and takes about `seconds`.

    A load's start and end are no part of it, and its tool does not say when they are over. So each figure is
    that of the busiest stretch of four fifths of the measured time.
    """
    loads = [
        command.host.machine.start(*command.words, environment=command.environment) for command in commands
    ]
    watched = {target.host.machine: [0, target.process.pid] if target.process else [0]}
    for load in loads:
        watched.setdefault(load.machine, []).append(load.pid)
    for machine, pids in watched.items():
        machine.call("start_meter", pids, max(0.04, seconds / 50))
    sample = parse([load.finish(seconds) for load in loads])
    cores = {
        (machine, pid): used
        for machine, pids in watched.items()
        for pid, used in zip(pids, machine.call("stop_meter", 0.8 * sample.seconds), strict=True)
    }
    sample.target_machine_cores = cores[target.host.machine, 0]
    if target.process:
        sample.target_cores = cores[target.host.machine, target.process.pid]
    sample.initiator_cores = sum(cores[load.machine, load.pid] or 0 for load in loads) or None
    return sample
