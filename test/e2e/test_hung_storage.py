"""Storage that hangs in the kernel holds up nothing but its own disks."""

import contextlib
import errno
import fcntl
import os
import signal
from pathlib import Path

import pytest

from support import KiB, MiB, RpcClient, RpcError, wait_until
from support.control import HOST, pending
from support.hung import KINDS, HungStorage, needs_mounts
from support.raw import Host, Io, Status, command, nvme

pytestmark = needs_mounts

ENGINES = ["aio", "uring"]
DISK_SIZE = MiB
DEPTH = 127


def cases(*short):
    """Engine, kind of storage, disks and file systems. All but the `short` ones are long tests."""
    spreads = [(1, 1), (64, 1), (64, 8)]
    every = [(engine, kind, *spread) for engine in ENGINES for kind in KINDS for spread in spreads]
    return pytest.mark.parametrize(
        ("engine", "kind", "disks", "file_systems"),
        [*short, *(pytest.param(*case, marks=pytest.mark.full) for case in every if case not in short)],
    )


def export_disks(target, storage, engine, count):
    """They are the namespaces of one subsystem."""
    export = target.export(engine, path=storage.create(DISK_SIZE), max_namespaces=count)
    for _ in range(count - 1):
        target.add_namespace(export.nqn, target.create_bdev(engine, path=storage.create(DISK_SIZE))[0])
    return export


def fill(queue, nsid, depth=DEPTH):
    """Commands of every kind that goes another way to the kernel. No two overlap, so none waits for another."""
    requests = []
    for index in range(depth - 1):
        lba = 8 * index
        if index % 16 == 15:
            requests.append(queue.submit(nvme.blocks(Io.WRITE_ZEROES, lba, 8, nsid=nsid)))
        elif index % 16 == 14:
            requests.append(queue.submit(command(Io.FLUSH, nsid)))
        elif index % 2:
            requests.append(queue.submit(nvme.blocks(Io.READ, lba, 8, nsid=nsid), length=4 * KiB))
        else:
            requests.append(queue.submit(nvme.blocks(Io.WRITE, lba, 8, nsid=nsid), b"x" * 4 * KiB))
    queue.execute(command(0x7E, nsid), status=Status.INVALID_OPCODE)  # Commands are taken in their order.
    return [(queue, request) for request in requests]


def fill_all(host, disks, depth=DEPTH):
    return [each for nsid in range(1, disks + 1) for each in fill(host.add_queue(), nsid, depth)]


def assert_stuck(requests):
    """The first command of each queue is a write, which hangs on every kind of storage."""
    for queue, request in dict(reversed(requests)).items():
        queue.execute(command(0x7E, 1), status=Status.INVALID_OPCODE)
        assert not request.done


def check_served(export):
    with Host(export) as host:
        for size in (4 * KiB, 128 * KiB):
            data = os.urandom(size)
            host.io.write(0, data)
            host.io.execute(command(Io.FLUSH, 1))
            assert host.io.read(0, size // 512) == data
        host.io.execute(nvme.blocks(Io.WRITE_ZEROES, 0, 8))
        host.keep_alive()


@cases(("aio", "fuse", 64, 8), ("uring", "fuse", 1, 1), ("aio", "frozen", 1, 1), ("uring", "disk", 2, 1))
def test_healthy_disks_and_calls_go_on(cleanup, make_target, connect, tmp_path, engine, kind, disks, file_systems):
    storage = cleanup.enter_context(HungStorage(kind, tmp_path, file_systems))
    target = make_target("--state-dir", tmp_path / "state")
    healthy = [target.export(each) for each in (*ENGINES, "malloc")]
    host = connect(export_disks(target, storage, engine, disks))
    with storage.hung():
        stuck = fill_all(host, disks, DEPTH if disks < 64 else 24)
        for export in healthy:
            check_served(export)
        host.keep_alive()
        target.rpc("nvmf_subsystem_add_host", nqn=healthy[0].nqn, host=HOST)
        added = target.export(engine)
        check_served(added)
        target.rpc(f"bdev_{engine}_delete", name=added.bdev)
        assert_stuck(stuck)
    for queue, request in stuck:
        queue.wait(request)


def is_unlocked(directory):
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        os.close(descriptor)
    return True


def has_reaper(target):
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            name, _, rest = status.read_text().rpartition(")")
            if name.endswith("(aio_reaper") and int(rest.split()[1]) == target.pid:
                return True
    return False


@cases(("aio", "device", 1, 1), ("uring", "frozen", 2, 2), ("aio", "fuse", 20, 1))
def test_after_a_kill_the_next_target_serves_the_healthy_disks(
    cleanup, make_target, connect, tmp_path, engine, kind, disks, file_systems
):
    """The old process cannot end, and keeps the disks on which its writes may yet land."""
    storage = cleanup.enter_context(HungStorage(kind, tmp_path, file_systems))
    old, new = (make_target("--state-dir", tmp_path / "state", start=first) for first in (True, False))
    healthy = [old.export(each) for each in ENGINES]
    export = export_disks(old, storage, engine, disks)
    host = connect(export)
    for each in healthy:
        check_served(each)
    with storage.hung():
        assert_stuck(fill_all(host, disks, 24))
        if engine == "aio":
            wait_until(lambda: has_reaper(old), "the target to notice that its I/O is stuck")
        old.process.send_signal(signal.SIGKILL)
        wait_until(lambda: is_unlocked(tmp_path / "state"), "the old target to let go of its state")
        new.start()
        for each in healthy:
            check_served(each)
        new.rpc("nvmf_subsystem_add_host", nqn=healthy[0].nqn, host=HOST)
        assert len(new.rpc("bdev_get_bdevs")) == len(healthy)
    old.wait(-signal.SIGKILL)
    wait_until(lambda: not pending(new), "all to be restored")
    check_served(export)
