"""Hosts that are bad neighbours, for the tests and for test/bench/isolation.py. They parse no answers."""

import contextlib
import time

from support.raw import Host, Identity, Io, command, nvme
from support.units import KiB, MiB

DEPTH = 126  # That leaves room for one more command.
DISK_SIZE = 16 * MiB
LARGE = 128 * KiB


def flood(queue, nsid=1, is_mixed=False):
    """Fill a queue with large reads; or with those, small reads, small writes and flushes. None overlap."""
    requests = []
    for index in range(DEPTH):
        lba, kind = index * LARGE // 512, index % 8 if is_mixed else 0
        if kind == 7:
            requests.append(queue.prepare(command(Io.FLUSH, nsid)))
        elif kind == 6:
            requests.append(queue.prepare(nvme.blocks(Io.WRITE, lba, 8, nsid), bytes(4 * KiB)))
        else:
            length = 4 * KiB if kind % 2 else LARGE
            requests.append(queue.prepare(nvme.blocks(Io.READ, lba, length // 512, nsid), length=length))
    queue.send(b"".join(request.capsule for request in requests))


class Neighbour(contextlib.ExitStack):
    """`hosts` with `queues` in all, which take the export's namespaces in turn. Call step() now and then.

    It reads `rate` bytes a second. Every `retry` seconds it drops its connections, and sends all again over
    new ones.
    """

    def __init__(self, export, queues, hosts=1, namespaces=1, is_mixed=False, rate=0, retry=None):
        super().__init__()
        self._export, self._namespaces, self._is_mixed = export, namespaces, is_mixed
        self._rate, self._retry = rate, retry
        self._count = queues
        self._scratch = bytearray(LARGE)
        self._connections = self.enter_context(contextlib.ExitStack())
        self.identities = [Identity() for _ in range(hosts)]
        self.queues = []

    def start(self):
        self._connections.close()
        hosts = [self._connections.enter_context(Host(self._export, each)) for each in self.identities]
        self.queues = [hosts[number % len(hosts)].add_queue() for number in range(self._count)]
        for number, queue in enumerate(self.queues):
            flood(queue, 1 + number % self._namespaces, self._is_mixed)
        self._started = self._last_read = time.monotonic()

    def step(self):
        now = time.monotonic()
        if self._retry is not None and now - self._started >= self._retry:
            self.start()
        elif share := min(int(self._rate * (now - self._last_read) / self._count), LARGE):
            self._last_read = now
            for queue in self.queues:
                if queue.readable():
                    with contextlib.suppress(ConnectionError):
                        queue.socket.recv_into(self._scratch, share)


def export_many(target, bdevs):
    """As the namespaces of one subsystem."""
    export = target.export_bdev(bdevs[0], max_namespaces=len(bdevs))
    for bdev in bdevs[1:]:
        target.add_namespace(export.nqn, bdev)
    return export
