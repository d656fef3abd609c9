"""Storage that hangs in the kernel holds up nothing but its own disks."""

import contextlib
import errno
import fcntl
import os
import signal
from pathlib import Path

import pytest

from support import KiB, MiB, RpcClient, RpcError, run, wait_until
from support.control import HOST, pending
from support.hung import KINDS, HungStorage, needs_mounts
from support.keys import Key, admit
from support.raw import Host, Identity, Io, Status, command, nvme
from support.raw.guards import enter
from support.raw.host import CC_ENABLE
from support.raw.nvme import Property

pytestmark = needs_mounts

ENGINES = ["aio", "uring"]
DISK_SIZE = MiB
DEPTH = 127
NORMAL_SHUTDOWN = 1 << 14
FATAL, OCCURRING, COMPLETE = 1 << 1, 1 << 2, 2 << 2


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
    """Commands of every kind that goes another way to the kernel. None overlaps another."""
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
def test_healthy_disks_and_calls_go_on(
    cleanup, make_target, connect, tmp_path, engine, kind, disks, file_systems
):
    storage = cleanup.enter_context(HungStorage(kind, tmp_path, file_systems))
    target = make_target("--state-dir", tmp_path / "state")
    healthy = [target.export(each) for each in (*ENGINES, "malloc")]
    key = Key(tmp_path)
    keyed = admit(target, target.export(), dhchap_key=key)
    host = connect(export_disks(target, storage, engine, disks))
    with storage.hung():
        stuck = fill_all(host, disks, DEPTH if disks < 64 else 24)
        for export in healthy:
            check_served(export)
        enter(cleanup, keyed, key)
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


def test_a_killed_target_lets_go_of_a_healthy_file_system(cleanup, make_target, connect, tmp_path):
    """Only the kernel holds its I/O, so all its threads end."""
    stuck, other = (cleanup.enter_context(HungStorage(kind, tmp_path)) for kind in ("device", "frozen"))
    target, path = make_target(), other.create()
    target.create_bdev("aio", path=path)
    io = connect(target.export("aio", path=stuck.create())).io
    with stuck.hung():
        io.submit_write(0, bytes(4 * KiB))
        wait_until(lambda: has_reaper(target), "the target to notice that its I/O is stuck")
        target.kill()
        wait_until(lambda: run("umount", path.parent, status=None).returncode == 0, "it to let go")


@pytest.fixture
def fuse(cleanup, tmp_path):
    return cleanup.enter_context(HungStorage("fuse", tmp_path))


def shutdown_status(host):
    return host.get_property(Property.CSTS) & (FATAL | OCCURRING | COMPLETE)


def test_a_shutdown_is_answered_at_once_and_completes_after_its_flush(fuse, target, connect):
    export = target.export("aio", path=fuse.create(), bdev={"write_cache": True})
    hosts = [connect(export) for _ in range(3)]
    with fuse.hung():
        for host in hosts:
            host.set_property(Property.CC, CC_ENABLE | NORMAL_SHUTDOWN)
        hosts.pop().close()
        assert [shutdown_status(host) for host in hosts] == [OCCURRING] * 2
    for host in hosts:
        wait_until(lambda host=host: shutdown_status(host) == COMPLETE, "the shutdown")


@pytest.mark.parametrize("write_cache", [False, True])
def test_a_shutdown_is_answered_while_a_remote_backend_is_absent(make_target, connect, tmp_path, write_cache):
    backend, target = make_target("--state-dir", tmp_path / "state"), make_target()
    remote = backend.export("aio", bdev={"write_cache": True})
    (name,) = target.rpc(
        "bdev_nvme_attach_controller",
        name="Remote",
        subnqn=remote.nqn,
        write_cache=write_cache,
        **remote.listen_address,
    )
    export = target.export_bdev(name)
    host = connect(export)
    host.io.write(0, b"x" * 512)
    backend.kill()
    host.set_property(Property.CC, CC_ENABLE | NORMAL_SHUTDOWN)
    if write_cache:
        assert not shutdown_status(host) & COMPLETE
        connect(export).keep_alive()
        backend.start()
    wait_until(lambda: shutdown_status(host) != OCCURRING, "the shutdown to end")
    # A new backend cannot vouch for what the cache of the last one held.
    assert write_cache or shutdown_status(host) == COMPLETE


def test_a_shutdown_whose_flush_fails_does_not_complete(fuse, target, connect):
    host = connect(target.export("aio", path=fuse.create(), bdev={"write_cache": True}))
    fuse.fail_next_sync()
    host.set_property(Property.CC, CC_ENABLE | NORMAL_SHUTDOWN)
    wait_until(lambda: shutdown_status(host) == FATAL | OCCURRING, "the fatal status")


@pytest.mark.parametrize("write_cache", [True, False])
def test_a_failed_sync_outlasts_a_restart_if_it_lost_acknowledged_writes(
    fuse, make_target, connect, tmp_path, write_cache
):
    target, flush = make_target("--state-dir", tmp_path / "state"), command(Io.FLUSH, 1)
    export = target.export("aio", path=fuse.create(), bdev={"write_cache": write_cache})
    fuse.fail_next_sync()
    connect(export).io.write(0, b"x" * 512, flags=nvme.FUA, status=Status.WRITE_FAULT)
    for end in (target.kill, target.stop):
        end()
        target.start()
        connect(export).io.execute(flush, status=Status.WRITE_FAULT if write_cache else Status.SUCCESS)

    uuid = target.rpc("bdev_get_bdevs")[0]["uuid"]
    target.rpc("bdev_aio_delete", name=export.bdev)
    assert not list((tmp_path / "state").glob("failed-sync-*"))
    export = target.export("aio", path=export.path, bdev={"write_cache": write_cache, "uuid": uuid})
    connect(export).io.execute(flush)


def test_a_stop_does_not_wait_for_an_opening_that_hangs(cleanup, make_target, tmp_path):
    storage = cleanup.enter_context(HungStorage("frozen", tmp_path))
    old, new = (make_target("--state-dir", tmp_path / "state", start=first) for first in (True, False))
    healthy, path = old.export("aio"), storage.create()
    with storage.hung(), RpcClient(old.socket) as client:
        client.send("bdev_aio_create", name="stuck", filename=str(path))
        wait_until(lambda: f":{path.stat().st_ino} " in Path("/proc/locks").read_text(), "the opening")
        old.process.send_signal(signal.SIGTERM)
        assert client.receive()["error"]["code"] == -errno.ETIMEDOUT
        wait_until(lambda: is_unlocked(tmp_path / "state"), "the old target to let go of its state")
        new.start()
        check_served(healthy)
    old.wait(0)


@pytest.mark.full
def test_deletions_and_openings_are_answered_whatever_hangs(cleanup, make_target, connect, tmp_path):
    """They run side by side, since each takes its whole time."""
    storage = cleanup.enter_context(HungStorage("frozen", tmp_path))
    state = storage.create().with_name("state")
    busy, restarted, saving = (
        make_target("--state-dir", each) for each in (tmp_path / "a", tmp_path / "b", state)
    )
    export = busy.export("aio", path=storage.create())
    names = [
        export.bdev,
        restarted.create_bdev("uring", path=storage.create())[0],
        saving.create_bdev("null")[0],
    ]
    late, _ = restarted.create_bdev("aio", path=storage.create())
    healthy, unopened = saving.export("malloc"), storage.create()
    restarted.stop()
    with storage.hung():
        fill(connect(export).io, 1)
        restarted.start()
        calls = [
            (busy, "bdev_aio_delete", {"name": names[0]}, "a backend still has I/O"),
            (busy, "bdev_aio_create", {"name": "new", "filename": str(unopened)}, "does not answer"),
            (restarted, "bdev_uring_delete", {"name": names[1]}, None),
            (saving, "bdev_null_delete", {"name": names[2]}, "the state directory has not taken"),
            (saving, "bdev_null_delete", {"name": names[2]}, "an earlier call"),
        ]
        clients = [cleanup.enter_context(RpcClient(target.socket)) for target, *_ in calls]
        for client, (target, method, params, _) in zip(clients, calls, strict=True):
            client.send(method, **params)
            target.redial()  # It has read the call by the time that it answers a new client.
        check_served(healthy)
        for client, (*_, cause) in zip(clients, calls, strict=True):
            answer = client.receive()
            assert cause in answer["error"]["message"] if cause else answer["result"]
        with pytest.raises(RpcError, match="does not answer"):
            busy.create_bdev("aio", path=unopened)
        assert any("does not answer" in cause for cause in pending(restarted).values())
    wait_until(lambda: "has ended" in busy.log and "has ended" in saving.log, "the deletions to end")
    wait_until(lambda: not pending(restarted), "the disk to be opened")
    assert [bdev["name"] for bdev in restarted.rpc("bdev_get_bdevs")] == [late]
    busy.create_bdev("aio", path=unopened)


@pytest.mark.full
def test_a_stop_flushes_the_other_disks_and_ends_in_spite_of_stuck_io(
    cleanup, make_target, connect, tmp_path
):
    stuck, other = (cleanup.enter_context(HungStorage("fuse", tmp_path / name)) for name in "ab")
    old, new = (make_target("--state-dir", tmp_path / "state", start=first) for first in (True, False))
    healthy, export = old.export("aio"), old.export("aio", path=stuck.create())
    cached = old.export("aio", path=other.create(), bdev={"write_cache": True})
    other.fail_next_sync()  # The log then shows that there was one.
    with stuck.hung():
        fill(connect(export).io, 1)
        old.process.send_signal(signal.SIGTERM)
        wait_until(lambda: is_unlocked(tmp_path / "state"), "the old target to let go of its state")
        assert f"bdev '{cached.bdev}': cannot sync" in old.log
        new.start()
        check_served(healthy)
    old.wait(1)


def test_a_file_opens_beside_a_loop_device_whose_file_has_its_name_and_hangs(cleanup, target, tmp_path):
    storage = cleanup.enter_context(HungStorage("device", tmp_path))
    backing = Path("/sys/block", storage.create().name, "loop/backing_file").read_text().strip()
    path = tmp_path / Path(backing).name
    path.write_bytes(bytes(4 * KiB))
    with storage.hung():
        target.create_bdev("aio", path=path)


@pytest.mark.parametrize(
    ("engine", "queues"),
    [("uring", 8), *(pytest.param(each, 64, marks=pytest.mark.full) for each in ENGINES)],
)
def test_a_host_that_retries_over_new_connections_holds_up_nobody(
    fuse, make_target, tmp_path, engine, queues
):
    """Its old commands stay in the backend, and with them all the buffers that it may have."""
    target, successor = (
        make_target("--state-dir", tmp_path / "state", start=first) for first in (True, False)
    )
    healthy = target.export(engine)
    export, identity = target.export(engine, path=fuse.create(16 * MiB)), Identity()
    with fuse.hung():
        for attempt in range(4):
            with Host(export, identity) as host:
                for _ in range(queues):
                    queue = host.add_queue()
                    queue.submit_write(256 * (DEPTH - 1), bytes([attempt]) * 4 * KiB)
                    for index in range(DEPTH - 1):
                        queue.submit_read(256 * index, 256)
                check_served(healthy)
        check_served(healthy)
        threads = len(os.listdir(f"/proc/{target.pid}/task"))
        assert threads < 64
        target.rpc("nvmf_subsystem_add_host", nqn=healthy.nqn, host=HOST)
        if engine == "aio":
            wait_until(lambda: has_reaper(target), "the target to notice that its I/O is stuck")
        target.process.send_signal(signal.SIGKILL)
        wait_until(lambda: is_unlocked(tmp_path / "state"), "the old target to let go of its state")
        successor.start()
        check_served(healthy)
    target.wait(-signal.SIGKILL)
    wait_until(lambda: not pending(successor), "the disk to be restored")
    check_served(export)
