"""A machine, local or behind SSH, as seen through its agent."""

import contextlib
import itertools
import json
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from benchmark.errors import BenchError, UnavailableError

T = TypeVar("T")

# Deadlines only bound a failure.
WAIT_TIMEOUT = 120


def wait_until(condition: Callable[[], T | None], what: str) -> T:
    end = time.monotonic() + WAIT_TIMEOUT
    while not (value := condition()):
        if time.monotonic() > end:
            raise BenchError(f"waited {WAIT_TIMEOUT} s in vain for {what}")
        time.sleep(0.01)
    return value


@dataclass(frozen=True)
class Facts:
    processor: str
    kernel: str
    cores: list[int]
    free_mib: int
    free_hugepages_mib: int
    root: bool


class Machine:
    """All that is started or changed on it ends with the innermost scope(), or with close()."""

    def __init__(self, ssh: Sequence[str] = ()) -> None:
        agent = Path(__file__).with_name("agent.py")
        self.name = ssh[-1] if ssh else "this machine"
        command = [sys.executable, "-I", str(agent)]
        if ssh:
            remote = shlex.join(["python3", "-I", "-c", agent.read_text()])
            command = ["ssh", "-T", "-o", "BatchMode=yes", *ssh[:-1], "--", ssh[-1], remote]
        # In a session of its own, the agent outlives Ctrl-C and can clean up.
        self._agent = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
        )
        self._serials = itertools.count()
        self._modules: set[str] = set()
        self.facts = Facts(**self.call("facts"))

    def close(self) -> None:
        self._agent.communicate()

    def call(self, name: str, *arguments: object) -> Any:
        """Calls a method of the Agent."""
        assert self._agent.stdin and self._agent.stdout
        serial = next(self._serials)
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps([serial, name, arguments], default=str), file=self._agent.stdin, flush=True)
        # Other lines are a login script's, or the answer to a call that was interrupted.
        for line in self._agent.stdout:
            if line.startswith(f"[{serial}, "):
                _, error, result = json.loads(line)
                if error:
                    raise BenchError(f"{self.name}: {error}")
                return result
        raise BenchError(f"{self.name}: no connection. It needs SSH without a password, and python3")

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        mark = self.call("mark")
        try:
            yield
        finally:
            self.call("unwind", mark)

    def start(self, *command: object, environment: dict[str, str] | None = None) -> "Process":
        words = [str(word) for word in command]
        return Process(self, self.call("start", words, environment or {}), words)

    def run(self, *command: object, seconds: float = 0) -> str:
        return self.start(*command).finish(seconds)

    def exists(self, path: Path) -> bool:
        return self.call("resolve", path) is not None

    def temporary_folder(self, parent: Path | None = None) -> Path:
        return Path(self.call("temporary_folder", parent))

    def set_attributes(self, folder: Path, **values: object) -> None:
        """Of sysfs or configfs, in order."""
        for name, value in values.items():
            try:
                self.call("write", folder / name, f"{value}\n")
            except BenchError as error:
                raise BenchError(f"{error}, on setting {folder / name} to {value}") from None

    def add_hugepages(self, mebibytes: int) -> None:
        if not self.facts.root:
            raise BenchError(f"--hugepages needs root on {self.name}")
        count = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")
        before = self.call("read", count)
        self.call("write_later", count, before)
        self.call("write", count, str(int(before) + mebibytes // 2))
        if int(self.call("read", count)) < int(before) + mebibytes // 2:
            raise BenchError(f"{self.name} cannot spare {mebibytes} MiB for hugepages")
        if " hugetlbfs " not in self.call("read", "/proc/mounts"):
            folder = self.temporary_folder()
            self.run("mount", "-t", "hugetlbfs", "-o", "pagesize=2M", "none", folder)
            self.call("defer", ["umount", "--lazy", folder])
        self.facts = Facts(**self.call("facts"))

    def need_module(self, module: str, *parameters: str) -> None:
        if not self.facts.root:
            raise UnavailableError(f"{module} needs root on {self.name}")
        if module not in self._modules and not self.exists(Path("/sys/module", module.replace("-", "_"))):
            try:
                self.run("modprobe", module, *parameters)
            except BenchError:
                raise UnavailableError(f"the kernel of {self.name} has no {module}") from None
        self._modules.add(module)


@dataclass(frozen=True)
class Process:
    machine: Machine
    pid: int
    command: list[str]

    def _failure(self, what: str, output: str = "") -> BenchError:
        return BenchError(f"{self.machine.name}: {shlex.join(self.command)} {what}\n{output[-2000:]}".strip())

    def finish(self, seconds: float = 0) -> str:
        """Waits for a success that should take about `seconds`, and returns the standard output."""
        end = time.monotonic() + 2 * seconds + WAIT_TIMEOUT
        while not (result := self.machine.call("wait", self.pid, 2)):
            if time.monotonic() > end:
                raise self._failure("does not end")
        status, output, errors = result
        if status:
            raise self._failure(f"ended with status {status}:", output[-1000:] + errors)
        return str(output)

    def check_alive(self) -> None:
        if result := self.machine.call("wait", self.pid, 0):
            raise self._failure(f"ended early, with status {result[0]}:", result[1] + result[2])

    def send_signal(self, name: str) -> None:
        self.machine.call("send_signal", self.pid, name)
