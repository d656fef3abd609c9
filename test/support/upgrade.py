"""Upgrading a target under test, and hosts that leave it in every state."""

import contextlib
import random
import socket
import time
from errno import ECONNREFUSED, ENOENT
from pathlib import Path

from support.raw import Io, nvme
from support.raw.load import Rounds
from support.units import KiB


def upgrade(target, **params):
    """Returns the method's result. The target's `pid` stays that of the first process."""
    __tracebackhide__ = True
    return target.call("heddle_upgrade", **{"timeout_ms": 30_000} | params)


def daemon_pid(target):
    return target.rpc("framework_get_reactors")["pid"]


def daemons(target):
    """The processes that have the target's command line, and so are not the parent of an upgraded one."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = path.read_bytes().split(b"\0")
            if bytes(target.socket) in words and b"-r" in words:
                found.append(int(path.parent.name))
    return found


def has_ended(target):
    """A process that is dying has no command line any more, but may still have its sockets."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return not daemons(target) and probe.connect_ex(str(target.socket)) in (ECONNREFUSED, ENOENT)


class AwkwardLoad(Rounds):
    """Verifies I/O that is nearly always in mid-flight.

    Each round has a write whose R2T stays open, a fused pair with one half's data missing, and a capsule that
    is sent in pieces. It uses 64 KiB from `lba` on. `slowest` is the longest wait for an answer, in seconds.
    """

    def __init__(self, queue, lba, pause=0.002):
        super().__init__()
        self.slowest = 0.0
        self._queue, self._lba, self._pause = queue, lba, pause
        self._random = random.Random(lba)
        self._counter = bytes(512)
        queue.write(lba, self._counter)

    def _timed(self, wait, *arguments):
        start = time.monotonic()
        result = wait(*arguments)
        self.slowest = max(self.slowest, time.monotonic() - start)
        return result

    def _dribble(self, data):
        cuts = sorted(self._random.randrange(limit) for limit in (80, len(data), len(data)))
        for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True):
            self._queue.send(data[start:end])
            time.sleep(self._pause)

    def _round(self):
        queue, lba = self._queue, self._lba
        new, small, large = (self._random.randbytes(size) for size in (512, 4 * KiB, 48 * KiB))
        held = queue.submit_write(lba + 16, large, hold=True)
        holds = self._random.choice([(True, False), (False, True), (True, True)])
        pair = queue.submit_pair(lba, self._counter, new, hold=holds)
        waiting = [request for request, hold in zip(pair, holds, strict=True) if hold]
        for request in (held, *waiting):
            self._timed(queue.wait_r2t, request)
        capsule = queue.prepare(nvme.blocks(Io.WRITE, lba + 8, 8), small)
        self._dribble(capsule.capsule)
        self._dribble(queue.h2c_data(held.cid, held.unanswered[0], 0, large))
        for request in self._random.sample(waiting, len(waiting)):
            queue.release(request)
        for request in (held, capsule, *pair):
            self._timed(queue.wait, request)
        assert self._timed(queue.read, lba, 112)[:512] == new
        assert self._timed(queue.read, lba + 8, 104) == small + large
        self._counter = new
