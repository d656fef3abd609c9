"""Running programs and waiting for conditions. Deadlines only bound a failure; they measure nothing."""

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from pathlib import Path

DEADLINE = 120 if "HEDDLE_IN_GUEST" in os.environ else 60

_SANITIZER_REPORT = re.compile(r"(ERROR|WARNING|SUMMARY): \w+Sanitizer|: runtime error: ")


def wait_until(condition, what=None, timeout=DEADLINE):
    """Call condition() until it gives a true value, and return that."""
    __tracebackhide__ = True
    end = time.monotonic() + timeout
    pause = 0.002
    while not (value := condition()):
        if time.monotonic() > end:
            raise AssertionError(f"waited {timeout} s in vain for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def preloading(library):
    """The environment that puts a library into a program, ahead of ASan's if it has that."""
    return {
        "LD_PRELOAD": str(library),
        "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0",
    }


def _judge(command, status, expected, output):
    __tracebackhide__ = True
    if _SANITIZER_REPORT.search(output):
        raise AssertionError(f"a sanitizer report from {shlex.join(command)}:\n{output[-16000:]}")
    if expected is not None and status != expected:
        raise AssertionError(f"{shlex.join(command)} ended with {status}, not {expected}:\n{output[-8000:]}")


def run(*command, status=0, timeout=2 * DEADLINE, env=None, text=True, **options):
    """Run a command to its end and return the CompletedProcess. It must exit with `status` (None: any)."""
    __tracebackhide__ = True
    command = [str(word) for word in command]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    done = subprocess.run(
        command,
        capture_output=True,
        timeout=timeout,
        env=os.environ | (env or {}),
        errors="replace" if text else None,
        check=False,
        **options,
    )
    output = done.stdout + done.stderr if text else done.stderr.decode(errors="replace")
    _judge(command, done.returncode, status, output)
    return done


class ProcessId:
    """A process that need not be our child."""

    def __init__(self, pid):
        self.pid = pid

    def send_signal(self, number):
        os.kill(self.pid, number)

    def resident_bytes(self, field="VmRSS"):
        return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{self.pid}/status").read_text())[1]) * 1024

    def open_descriptors(self):
        return len(os.listdir(f"/proc/{self.pid}/fd"))


class Process(ProcessId):
    """A program in the background, its output in a file. Leaving a `with` block kills it if it still runs."""

    def __init__(self, *command, env=None, **options):
        self.command = [str(word) for word in command]
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed by __exit__)
        options.setdefault("stdin", subprocess.DEVNULL)
        self._popen = subprocess.Popen(
            self.command,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            env=os.environ | (env or {}),
            **options,
        )
        super().__init__(self._popen.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._popen.kill()
        self._popen.wait()
        self._output.close()

    @property
    def running(self):
        return self._popen.poll() is None

    @property
    def output(self):
        """Standard output and standard error so far."""
        descriptor = self._output.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def send_signal(self, number):
        self._popen.send_signal(number)

    def freeze(self):
        """SIGSTOP. Until one thread has had a processor to take it, the others go on, so this waits."""

        def states():
            for task in Path(f"/proc/{self.pid}/task").iterdir():
                with contextlib.suppress(OSError):  # The thread has ended.
                    yield (task / "stat").read_text().rpartition(")")[2].split()[0]

        self.send_signal(signal.SIGSTOP)
        wait_until(lambda: set(states()) == {"T"}, "every thread to stop")

    @contextlib.contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.send_signal(signal.SIGCONT)

    def wait(self, status=0, timeout=2 * DEADLINE):
        """Wait for the end and return the exit status, which must be `status` (None: any)."""
        __tracebackhide__ = True
        try:
            self._popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self._popen.kill()
            raise AssertionError(f"{shlex.join(self.command)} did not end:\n{self.output[-8000:]}") from None
        _judge(self.command, self._popen.returncode, status, self.output)
        return self._popen.returncode

    def kill(self):
        """SIGKILL. Fails if the program had ended by itself."""
        self._popen.kill()
        self.wait(-signal.SIGKILL)

    def cpu_seconds(self, with_waits=False):
        """Processor time used so far by the threads that are alive; or also that spent waiting for one."""
        nanoseconds = 0
        for task in Path(f"/proc/{self.pid}/task").iterdir():
            with contextlib.suppress(OSError):  # The thread has ended.
                nanoseconds += sum(map(int, (task / "schedstat").read_text().split()[: 1 + with_waits]))
        return nanoseconds / 1e9
