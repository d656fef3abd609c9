"""What every part of a run shares: the machines, the user's choices, the results so far, and the progress."""

import argparse
import contextlib
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmark.errors import UnavailableError
from benchmark.lab import Lab
from benchmark.results import Results


@dataclass
class Session:
    lab: Lab
    options: argparse.Namespace
    results: Results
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
