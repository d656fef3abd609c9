"""Files as disks, through aio and uring."""

import fcntl
import os
import tempfile
import uuid
from pathlib import Path

import pytest

from support import KiB, MiB, RpcClient, RpcError
from support.raw import Io, Load, Status, nvme

ENGINES = ["aio", "uring"]


@pytest.mark.parametrize("kind", ENGINES)
@pytest.mark.parametrize("block_size", [512, 4096])
def test_what_is_acknowledged_is_in_the_file_after_a_crash(make_target, connect, kind, block_size):
    target = make_target(cores=2)
    export = target.export(kind, block_size=block_size)
    host = connect(export)
    with Load(host.io, may_close=True) as first, Load(host.add_queue(), lba=1024, may_close=True) as second:
        target.kill()
    first.check_file(export.path)
    second.check_file(export.path)


@pytest.mark.parametrize("kind", ENGINES)
def test_identifiers_are_the_same_at_every_start_and_with_either_engine(target, connect, kind):
    export = target.export(kind)
    before = connect(export).namespace().nguid
    assert any(before)
    target.restart()
    assert connect(export).namespace().nguid == before
    target.rpc(f"bdev_{kind}_delete", name=export.bdev)
    moved = export.path.rename(export.path.with_name("moved"))
    name, _ = target.create_bdev("uring" if kind == "aio" else "aio", path=moved)
    assert uuid.UUID(target.rpc("bdev_get_bdevs", name=name)[0]["uuid"]).bytes == before


def test_a_second_target_waits_for_the_file_and_answers_meanwhile(make_target):
    first, second = make_target(), make_target()
    _, path = first.create_bdev("aio")
    with RpcClient(second.socket) as waiting:
        waiting.send("bdev_aio_create", name="heir", filename=str(path))
        assert second.rpc("bdev_get_bdevs") == []
        first.kill()
        assert waiting.receive()["result"] == "heir"


def test_a_file_that_stays_locked_is_refused(target, tmp_path):
    path = tmp_path / "disk"
    path.write_bytes(bytes(4096))
    with path.open() as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        with pytest.raises(RpcError, match="locked by another process"):
            target.create_bdev("uring", path=path)


@pytest.mark.parametrize("kind", ENGINES)
def test_deallocating_gives_the_space_back(target, connect, kind):
    export = target.export(kind)
    io = connect(export).io
    for lba in range(0, 2048, 256):
        io.write(lba, os.urandom(128 * KiB))
    assert export.path.stat().st_blocks >= 2048
    io.execute(*nvme.deallocate([(0, 2048)]))
    assert export.path.stat().st_blocks < 64
    assert io.read(0, 256) == bytes(128 * KiB)


@pytest.mark.parametrize(("flags", "deallocates"), [([], True), (["--no-fallocate"], False)])
def test_heddlectl_lets_hosts_deallocate_unless_told_otherwise(target, tmp_path, flags, deallocates):
    path = tmp_path / "disk"
    path.write_bytes(bytes(MiB))
    target.ctl("bdev_aio_create", path, "Disk", *flags)
    assert target.rpc("bdev_get_bdevs")[0]["supported_io_types"]["unmap"] == deallocates


def test_without_fallocate_a_file_stays_thick(target, connect):
    export = target.export("aio", bdev={"fallocate": False})
    io = connect(export).io
    io.write(0, os.urandom(128 * KiB))
    request = io.submit(*nvme.deallocate([(0, 256)]))
    io.wait(request, status=None)
    io.execute(nvme.blocks(Io.WRITE_ZEROES, 0, 256, flags=nvme.DEALLOCATE))
    assert io.read(0, 256) == bytes(128 * KiB)
    assert export.path.stat().st_blocks >= 256


@pytest.mark.parametrize("kind", ENGINES)
def test_hosts_learn_of_a_grown_file(target, connect, kind):
    export = target.export(kind)
    host = connect(export)
    event = host.request_event(nvme.NAMESPACE_NOTICES)
    with Load(host.io) as load:
        os.truncate(export.path, 32 * MiB)
        target.rpc(f"bdev_{kind}_rescan", name=export.bdev)
        assert host.wait_event(event) == nvme.Event.NAMESPACE_CHANGED
        load.advance()
    assert host.namespace().nsze * 512 == 32 * MiB
    host.io.write(32 * MiB // 512 - 1, b"x" * 512)


def test_a_read_only_file_is_announced_and_unchanged(target, connect):
    export = target.export("aio", size=MiB, bdev={"readonly": True})
    host = connect(export)
    assert host.namespace().nsattr & 1
    host.io.write(0, b"x" * 512, status=Status.WRITE_PROTECTED)
    assert export.path.read_bytes() == bytes(MiB)


@pytest.mark.parametrize("kind", ENGINES)
def test_a_reactor_reads_tmpfs_itself_unless_the_file_has_changed(cleanup, target, connect, kind):
    def read_by_reactor():
        (reactor,) = target.rpc("framework_get_reactors")["reactors"]
        return int(Path(f"/proc/{target.pid}/task/{reactor['tid']}/io").read_text().split()[1])

    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/dev/shm")))
    path, data = folder / "disk", os.urandom(128 * KiB)
    path.write_bytes(data)
    export = target.export(kind, path=path)
    io, before = connect(export).io, read_by_reactor()
    assert io.read(0, 256) == data
    assert read_by_reactor() - before >= len(data)

    path.write_bytes(bytes(len(data)))
    io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    target.rpc(f"bdev_{kind}_rescan", name=export.bdev)
    assert io.read(0) == bytes(512)

    moved = path.rename(folder / "moved")
    path.write_bytes(data)
    io.read(0, status=Status.UNRECOVERED_READ_ERROR)
    target.rpc("heddle_accept_disk", name=export.bdev)
    assert io.read(0, 256) == data
    with moved.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
