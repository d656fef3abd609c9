"""Runs on each machine of a benchmark, also the local one, and does what a JSON line on standard input asks.

It is sent as text, so it imports only the standard library. When its input ends, for whatever reason, it ends
its processes and undoes its changes.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any


def machine_cpu_seconds() -> float:
    with open("/proc/stat") as file:
        user, nice, system, _, _, irq, softirq = map(int, file.readline().split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


def process_cpu_seconds(pid: int) -> float:
    """The clock is the one that clock_getcpuclockid() names."""
    return time.clock_gettime(~pid << 3 | 2)


def busiest(samples: list[tuple[float, float]], window: float) -> float | None:
    """The most cores in use over `window` seconds, or over all of the samples if they span less."""
    if len(samples) < 2:
        return None
    rates = []
    end = 0
    for then, used in samples:
        while end < len(samples) and samples[end][0] < then + window:
            end += 1
        if end < len(samples):
            rates.append((samples[end][1] - used) / (samples[end][0] - then))
    return max(rates, default=(samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0]))


class Meter(threading.Thread):
    """Samples the CPU time of some processes, and of the machine under the number 0."""

    def __init__(self, pids: list[int], interval: float) -> None:
        super().__init__(daemon=True)
        self.samples: dict[int, list[tuple[float, float]]] = {pid: [] for pid in pids}
        self.interval = interval
        self.done = threading.Event()
        self._lock = threading.Lock()

    def sample(self) -> None:
        for pid, samples in self.samples.items():
            with self._lock, contextlib.suppress(OSError):
                used = process_cpu_seconds(pid) if pid else machine_cpu_seconds()
                samples.append((time.monotonic(), used))

    def run(self) -> None:
        while not self.done.wait(self.interval):
            self.sample()
        self.sample()


class Agent:
    def __init__(self) -> None:
        self._undo: list[Callable[[], object]] = []
        self._children: dict[int, tuple[subprocess.Popen[bytes], IO[bytes], IO[bytes]]] = {}
        self._meter = Meter([], 1)

    def mark(self) -> int:
        return len(self._undo)

    def unwind(self, mark: int) -> None:
        while len(self._undo) > mark:
            try:
                self._undo.pop()()
            except (OSError, subprocess.SubprocessError) as error:
                with contextlib.suppress(OSError):
                    print(f"bench: {socket.gethostname()}: cannot clean up: {error}", file=sys.stderr)

    def defer(self, command: list[str]) -> None:
        self._undo.append(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=120))

    def facts(self) -> dict[str, Any]:
        lines = (Path("/proc/cpuinfo").read_text() + Path("/proc/meminfo").read_text()).splitlines()
        values = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        # DPDK reaches hugepages only through a mount.
        mounted = " hugetlbfs " in Path("/proc/mounts").read_text()
        hugepage_kib = int(values["Hugepagesize"].split()[0]) if mounted else 0
        return {
            "processor": values.get("model name", os.uname().machine),
            "kernel": os.uname().release,
            "cores": sorted(os.sched_getaffinity(0)),
            "free_mib": int(values["MemAvailable"].split()[0]) // 1024,
            "free_hugepages_mib": int(values.get("HugePages_Free", "0")) * hugepage_kib // 1024,
            "root": os.geteuid() == 0,
        }

    def start(self, command: list[str], environment: dict[str, str]) -> int:
        output, errors = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115 (closed by _end)
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            env={**os.environ, **environment},
            start_new_session=True,
        )
        self._children[child.pid] = (child, output, errors)
        self._undo.append(lambda: self._end(child.pid))
        return child.pid

    def _end(self, pid: int) -> None:
        if pid not in self._children:
            return
        for number in (signal.SIGCONT, signal.SIGTERM):
            os.killpg(pid, number)
        if not self.wait(pid, 15):
            os.killpg(pid, signal.SIGKILL)
            self.wait(pid, 15)

    def wait(self, pid: int, seconds: float) -> tuple[int, str, str] | None:
        """The exit status, standard output and standard error; or None while it runs."""
        descriptor = os.pidfd_open(pid)
        ended = select.select([descriptor], [], [], seconds)[0]
        os.close(descriptor)
        if not ended:
            return None
        self._meter.sample()  # Its clock goes when it is reaped.
        child, output, errors = self._children.pop(pid)
        with output, errors:
            output.seek(0)
            errors.seek(0)
            return (
                child.wait(),
                output.read().decode(errors="replace"),
                errors.read().decode(errors="replace"),
            )

    def send_signal(self, pid: int, name: str) -> None:
        os.kill(pid, signal.Signals[name])

    def start_meter(self, pids: list[int], interval: float) -> None:
        self._meter.done.set()
        self._meter = Meter(pids, interval)
        self._meter.sample()
        self._meter.start()

    def stop_meter(self, window: float) -> list[float | None]:
        self._meter.done.set()
        self._meter.join()
        return [busiest(samples, window) for samples in self._meter.samples.values()]

    def rpc(self, path: str, method: str, params: dict[str, Any]) -> Any:
        request = {"jsonrpc": "2.0", "id": 1, "method": method, **({"params": params} if params else {})}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(120)
            connection.connect(path)
            connection.sendall(json.dumps(request).encode())
            answer = b""
            while piece := connection.recv(1 << 20):
                answer += piece
                with contextlib.suppress(ValueError):
                    return json.loads(answer)
        raise OSError(f"no answer to {method}")

    def reserve_port(self) -> int:
        """The socket is bound but does not listen, which keeps the port for a server with SO_REUSEADDR."""
        holder = socket.socket()
        self._undo.append(holder.close)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        return int(holder.getsockname()[1])

    def temporary_folder(self, parent: str | None) -> str:
        folder = tempfile.TemporaryDirectory(prefix="heddle-bench-", dir=parent)
        self._undo.append(folder.cleanup)
        return folder.name

    def make_folder(self, path: str) -> None:
        os.mkdir(path)
        self._undo.append(lambda: os.rmdir(path))

    def make_link(self, path: str, to: str) -> None:
        os.symlink(to, path)
        self._undo.append(lambda: os.unlink(path))

    def fill_file(self, path: str, mebibytes: int) -> None:
        with open(path, "xb") as file:
            block = os.urandom(1 << 20)
            for _ in range(mebibytes):
                file.write(block)
            file.flush()
            os.fsync(file)

    def read(self, path: str) -> str:
        return Path(path).read_text().strip()

    def write(self, path: str, text: str) -> None:
        Path(path).write_text(text)

    def write_later(self, path: str, text: str) -> None:
        self._undo.append(lambda: self.write(path, text))

    def connect_fabrics(self, options: str) -> str:
        """Returns the name of the kernel's new controller."""
        with open("/dev/nvme-fabrics", "r+b", buffering=0) as fabrics:
            fabrics.write(options.encode())
            name = "nvme" + fabrics.read(256).decode().split(",")[0].removeprefix("instance=")
        self.write_later(f"/sys/class/nvme/{name}/delete_controller", "1")
        return name

    def find(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern))

    def resolve(self, path: str) -> str | None:
        return os.path.realpath(path) if os.path.exists(path) else None

    def contains(self, path: str, text: str) -> bool:
        return text.encode() in Path(path).read_bytes()

    def check_open(self, path: str, exclusive: bool) -> None:
        """A block device that is mounted or otherwise held does not open exclusively."""
        os.close(os.open(path, os.O_RDONLY | (os.O_EXCL if exclusive else 0)))


def serve() -> None:
    agent = Agent()
    os.environ["PATH"] = os.environ.get("PATH", "/usr/bin:/bin") + ":/usr/sbin:/sbin"
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        for line in sys.stdin:
            serial, name, arguments = json.loads(line)
            try:
                answer = [serial, None, getattr(agent, name)(*arguments)]
            except OSError as error:
                answer = [serial, str(error), None]
            print(json.dumps(answer), flush=True)
    except BrokenPipeError:
        pass
    finally:
        agent.unwind(0)


if __name__ == "__main__":
    serve()
