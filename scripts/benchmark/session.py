"""What every part of a run shares: the machines, the user's choices, the results so far, and the progress."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from benchmark.errors import UnavailableError
from benchmark.fio import FioLoad
from benchmark.lab import Lab
from benchmark.results import Point, Results
from benchmark.ssds import Ssds
from benchmark.workload import Sample, median_sample

T = TypeVar("T")

# Of a test case's run, without and with a configuration file.
SECONDS, SECONDS_IN_A_LAB = 1, 30
RAMP_SHARE = 0.2


@dataclass
class Session:
    lab: Lab
    options: argparse.Namespace
    results: Results
    ssds: Ssds
    lent_ssds: Ssds  # None or one, which the first initiator has over a PCIe fabric.
    started: float = field(default_factory=time.monotonic)

    def say(self, text: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self.started), 60)
        print(f"[{minutes:2}:{seconds:02}] {text}", file=sys.stderr, flush=True)

    def note(self, text: str) -> None:
        """For the report's list of what differs from the whole matrix."""
        if text not in self.results.left_out:
            self.results.left_out.append(text)
            self.say(f"left out: {text}")

    @contextlib.contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """A scope on every machine, which is left out if they lack something for it."""
        with contextlib.ExitStack() as stack:
            # The initiators let go first.
            for machine in self.lab.machines:
                stack.enter_context(machine.scope())
            try:
                yield
            except UnavailableError as error:
                self.note(f"{what}: {error}")

    def axis(self, values: list[T]) -> list[T]:
        if not self.options.quick or len(values) <= 2:
            return values
        self.note("all but the ends of each range: --quick is given")
        return [values[0], values[-1]]

    def condition_ssds(self, ssds: Ssds, empty: bool) -> None:
        wanted = "empty" if empty else "full"
        if not ssds.addresses or ssds.condition == wanted:
            return
        self.say(f"{'deallocating' if empty else 'preconditioning'} {', '.join(ssds.addresses)}")
        for step in [ssds.deallocate] if empty else [ssds.fill, ssds.fill]:
            step()
        # Random writes leave them neither empty nor full.
        ssds.condition = None if empty else wanted

    def measure(
        self, part: str, stack: str, network: str, load: FioLoad, workload: str = "", **setting: float
    ) -> Sample:
        """One point of a test case: its runs, each after a ramp."""
        seconds = self.options.seconds or (SECONDS_IN_A_LAB if self.options.config else SECONDS)
        runs = [load.run(seconds, RAMP_SHARE * seconds) for _ in range(self.options.runs)]
        median = median_sample(runs)
        point = Point(part, stack, network, workload or load.workload.name, setting, median, runs)
        self.results.points.append(point)
        words = [stack, network, point.workload, *(f"{key} {value}" for key, value in setting.items())]
        self.say(f"{part}: {', '.join(words)}: {median.iops:,.0f} IOPS, {median.average_us:,.1f} µs")
        return median
