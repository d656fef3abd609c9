"""Many connections at once, and running a target short of descriptors or memory."""

import contextlib
import os
import resource
import selectors
from pathlib import Path

from support.process import DEADLINE
from support.raw import Host, Io, nvme

QUEUES_PER_HOST = 99
DEPTH = 127


@contextlib.contextmanager
def soft_limit(pid, kind, value):
    """A pid of 0 is this process, and a value of None the hard limit."""
    soft, hard = resource.prlimit(pid, kind)
    resource.prlimit(pid, kind, (hard if value is None else value, hard))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, kind, (soft, hard))


def descriptors_left(target, count):
    """While this lasts the target can open `count` more."""
    taken = {int(name) for name in os.listdir(f"/proc/{target.pid}/fd")}
    free = [number for number in range(len(taken) + count + 1) if number not in taken]
    return soft_limit(target.pid, resource.RLIMIT_NOFILE, free[count])


def memory_left(target, size):
    """While this lasts the target can map `size` bytes more."""
    pages = int(Path(f"/proc/{target.pid}/statm").read_text().split()[0])
    return soft_limit(target.pid, resource.RLIMIT_AS, pages * resource.getpagesize() + size)


def connect_crowd(stack, export, count):
    """Hosts with `count` connections in all, the admin queues among them. Returns hosts and I/O queues."""
    stack.enter_context(soft_limit(0, resource.RLIMIT_NOFILE, None))
    hosts = []
    while count > 0:
        hosts.append(stack.enter_context(Host(export)))
        for _ in range(min(count - 1, QUEUES_PER_HOST)):
            hosts[-1].add_queue(sqsize=DEPTH)
        count -= 1 + len(hosts[-1].queues)
    return hosts, [queue for host in hosts for queue in host.queues]


def finish_all(queues):
    """Serve whichever queue has something to say, until none has a command outstanding."""
    with selectors.DefaultSelector() as selector:
        for queue in queues:
            if queue.outstanding:
                selector.register(queue.socket, selectors.EVENT_READ, queue)
        while selector.get_map():
            ready = selector.select(DEADLINE)
            assert ready, f"{len(selector.get_map())} queues hang"
            for key, _ in ready:
                key.data.step()
                if not key.data.outstanding:
                    selector.unregister(key.fileobj)


def write_at_full_depth(queues, size=4096):
    """Every queue sends all that it may, in capsules, before any completion is read."""
    entry, data = nvme.blocks(Io.WRITE, 0, size // 512), os.urandom(size)
    writes = []
    for queue in queues:
        burst = [queue.prepare(entry, data, in_capsule=True) for _ in range(DEPTH)]
        queue.send(b"".join(write.capsule for write in burst))
        for write in burst:
            write.capsule = b""
        writes += burst
    finish_all(queues)
    assert all(write.status == 0 for write in writes)
