"""Failing the Nth allocation or system call of an operation, for each N. See test/e2e/failures/failing.c.

def attempt(point):
    with point:
        outcome = operation()
    ...  # Judge the outcome by point.error, and go back to the start.

failures.sweep(attempt, process)
"""

import contextlib
import ctypes
import errno
import itertools
import mmap
import os
import random

from support.paths import BUILD, SANITIZED
from support.process import preloading, run, wait_until

ALLOCATION, SYSTEM_CALL = 1, 2

# What fails, and whether all that follow it fail too.
MODES = {
    "one allocation": (ALLOCATION, False),
    "all allocations": (ALLOCATION, True),
    "one system call": (SYSTEM_CALL, False),
}

SEED = os.environ.get("HEDDLE_SEED", "1")

# Such as "all allocations:140", to go on from where a whole sweep has failed.
FIRST_MODE, _, FIRST_NTH = os.environ.get("HEDDLE_FROM", "").partition(":")

# Caches fill, some of them once for each thread. Only a leak grows this many times in a row.
LEAK_ROUNDS = 24


class _Plan(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int64) for name in ("kind", "nth", "lasts", "kills", "calls")),
        *((name, ctypes.c_int64) for name in ("live_allocations", "error")),
        ("name", ctypes.c_char * 32),
        ("stack", ctypes.c_char * 4096),
        ("places", ctypes.c_uint32 * 65536),
    )


class Point:
    """In its `with` block the Nth call fails. Then `call` and `error` say which and how, or are empty."""

    def __init__(self, plan, mode, nth):
        self._plan, self.mode, self.nth = plan, mode, nth
        self.kind, self.lasts = MODES[mode]

    def __enter__(self):
        plan = self._plan
        plan.nth, plan.lasts = self.nth, self.lasts
        plan.calls = plan.error = 0
        plan.name = plan.stack = b""
        plan.kind = self.kind  # Last, since this arms it.
        return self

    def __exit__(self, *_):
        self._plan.kind = 0
        # The thread that failed may still be noting where, unless its process has ended.
        with contextlib.suppress(AssertionError):
            wait_until(lambda: self.call or not 0 < self.nth <= self._plan.calls, timeout=2)

    @property
    def error(self):
        return os.strerror(self._plan.error) if self._plan.error else ""

    @property
    def call(self):
        return self._plan.name.decode()

    def is_named_in(self, message):
        """OpenSSL does not always tell why it failed, and pthread_create() calls a want of memory EAGAIN."""
        words = [{errno.ENOMEM: "memory", errno.EMFILE: "open files"}.get(self._plan.error, self.error)]
        if b"libcrypto" in self._plan.stack or b"libssl" in self._plan.stack:
            words += ["OpenSSL", "TLS"]
        if self.kind == ALLOCATION and b"ld-linux" in self._plan.stack:
            words.append(os.strerror(errno.EAGAIN))
        if self.call == "io_setup":  # Its EAGAIN means this limit.
            words.append("fs.aio-max-nr")
        return bool(self.error) and any(word in message for word in words)

    def __str__(self):
        lines = [f"{self.mode}, number {self.nth}, seed {SEED}: {self.call} failed with '{self.error}' in"]
        for frame in self._plan.stack.decode().split("\n")[:-1]:
            path, offset = frame.rsplit(" ", 1)
            if path.startswith(str(BUILD)) and "libfailing" not in path:
                lines += run("addr2line", "-fips", "-e", path, offset).stdout.splitlines()
        return "\n    ".join(lines)


class Failures:
    """`environment` puts a process under it. A sweep is whole, or else a seeded sample of distinct stacks."""

    def __init__(self, directory, is_whole):
        path = directory / "failures"
        with path.open("w+b") as file:
            file.truncate(ctypes.sizeof(_Plan))
            self._plan = _Plan.from_buffer(mmap.mmap(file.fileno(), 0))
        self._is_whole = is_whole
        self.environment = preloading(BUILD / "test/e2e/failures/libfailing.so")
        self.environment["FAILURES_FILE"] = str(path)

    def nowhere(self):
        """A point that fails nothing."""
        return Point(self._plan, "one allocation", 1 << 62)

    @contextlib.contextmanager
    def killing(self, nth):
        """In its `with` block the process is killed in place of its Nth system call."""
        self._plan.kills = True
        try:
            with Point(self._plan, "one system call", nth) as point:
                yield point
        finally:
            self._plan.kills = False

    def sweep(self, attempt, process=None, sample=2):
        """Call attempt(point) for each point. `process` must hold no more after any than before it."""
        held = _Holdings(self._plan, process) if process else None
        failed = 0
        for mode in itertools.dropwhile(lambda mode: FIRST_MODE not in ("", mode), MODES):
            for point in self._points(attempt, mode, int(os.environ.get("HEDDLE_SAMPLE", sample))):
                try:
                    for _ in range(LEAK_ROUNDS):
                        attempt(point)
                        if not held or not held.have_grown():
                            break
                    else:
                        raise AssertionError(
                            f"a leak: {held.growth} more (descriptors, allocations) each time"
                        )
                except BaseException as error:
                    error.add_note(str(point))
                    raise
                failed += bool(point.error)
        assert failed, "nothing was made to fail"
        print(f"{failed} failures were injected")

    def _points(self, attempt, mode, sample):
        attempt(Point(self._plan, mode, 0))
        places = self._plan.places[: self._plan.calls]
        if not self._is_whole:
            firsts = sorted({place: nth for nth, place in reversed(list(enumerate(places, 1)))}.values())
            chooser = random.Random(f"{SEED} {mode} {os.environ.get('PYTEST_CURRENT_TEST')}")
            for nth in sorted(chooser.sample(firsts, min(sample, len(firsts)))):
                yield Point(self._plan, mode, nth)
            return
        point = Point(self._plan, mode, int(FIRST_NTH) - 1 if mode == FIRST_MODE else 0)
        while point.nth < len(places) or point.error:
            point = Point(self._plan, mode, point.nth + 1)
            yield point


class _Holdings:
    """A process's descriptors and live allocations. LeakSanitizer looks after the second, where it runs."""

    def __init__(self, plan, process):
        self._plan, self._process = plan, process
        self._last = self._count()
        self.growth = None

    def _count(self):
        return self._process.open_descriptors(), 0 if SANITIZED else self._plan.live_allocations

    def _are_back(self):
        now = self._count()
        self.growth = tuple(new - old for new, old in zip(now, self._last, strict=True))
        return max(self.growth) <= 0

    def have_grown(self):
        """What is only freed late costs another round, and no failure."""
        with contextlib.suppress(AssertionError):
            wait_until(self._are_back, timeout=0.05)
        self._last = tuple(old + more for old, more in zip(self._last, self.growth, strict=True))
        return max(self.growth) > 0
