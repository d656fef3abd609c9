"""Data, the state directory and reservations against power cuts and full disks, on a real kernel."""

import contextlib
import errno
import fcntl
import itertools
import mmap
import os
import struct
from pathlib import Path

import pytest

from support import KiB, MiB, RpcError, run, wait_until
from support.control import HOST, NQN, snapshot, write_journal
from support.guest.kernel import modprobe, ram_disk, write_attributes
from support.model import Check, Settings, faults
from support.model.arrays import ArrayCheck
from support.raw import Identity, Io, Status, command, nvme, reservations
from support.raw.host import CC_ENABLE
from support.raw.nvme import Feature, Property

SHUTDOWN_FILE_SYSTEM, WITHOUT_FLUSHING = 0x8004587D, 2
NORMAL_SHUTDOWN, SHUTDOWN_COMPLETE = 1 << 14, 2 << 2

OLD, NEW, SOURCE = (bytes([byte]) * 4 * KiB for byte in b"ons")
BLOCKS = len(NEW) // 512
SOURCE_LBA, UNSYNCED_LBA = 512, 1024


def dmsetup(*arguments, **options):
    return run("dmsetup", "--noudevsync", *arguments, **options)


class Disk:
    """A null_blk device with a volatile write cache, and with a file system in `folder` if that is given.

    Its cache takes only blocks that were never written, or were discarded. A file system stands on a mapping
    that is cut first, so that nothing of its own shutdown reaches the device.
    """

    def __init__(self, cleanup, folder=None, kind="ext4", size=16 * MiB, block_size=512, **attributes):
        self._size = 320 * MiB if kind == "xfs" else size
        self.device = cleanup.enter_context(ram_disk(self._size, block_size, cache_size=8, **attributes))
        self.folder, self._kind = folder, kind
        if folder:
            modprobe("dm-mod", kind)
            run(f"mkfs.{kind}", "-q", *(["-E", "lazy_itable_init=0"] if kind == "ext4" else []), self.device)
            folder.mkdir()
            self._mount()
            cleanup.callback(dmsetup, "remove", "--deferred", self.device.name, status=None)
            cleanup.callback(run, "umount", "--lazy", folder, status=None)

    def _mount(self):
        dmsetup("create", self.device.name, "--table", f"0 {self._size // 512} linear {self.device} 0")
        (mapping,) = Path("/sys/block", self.device.name, "holders").iterdir()
        options = ["-o", "commit=3600"] if self._kind == "ext4" else []
        run("mount", "-t", self._kind, *options, Path("/dev", mapping.name), self.folder)

    @contextlib.contextmanager
    def power_cut(self):
        """Drops the page cache, the open transaction and the device's cache. The block must close files."""
        switch = Path("/sys/kernel/config/nullb", self.device.name)
        if self.folder:
            descriptor = os.open(self.folder, os.O_RDONLY)
            dmsetup("wipe_table", "--noflush", "--nolockfs", self.device.name)
            fcntl.ioctl(descriptor, SHUTDOWN_FILE_SYSTEM, struct.pack("I", WITHOUT_FLUSHING))
            os.close(descriptor)
        write_attributes(switch, power=0)
        yield
        write_attributes(switch, power=1)
        if self.folder:
            run("umount", self.folder)
            dmsetup("remove", self.device.name)
            self._mount()

    def fill(self):
        """Take all the space that is left. Returns the file that has it."""
        filler = self.folder / "filler"
        with filler.open("wb", buffering=0) as file:
            for step in (256 * KiB, KiB):
                with pytest.raises(OSError, match="No space left"):
                    while True:
                        file.write(bytes(step))
                os.fsync(file.fileno())
        return filler


def make_file(path, layout, size=MiB):
    with path.open("wb") as file:
        if layout == "preallocated":
            os.posix_fallocate(file.fileno(), 0, size)
        file.truncate(size)
    os.sync()
    return path


# Each makes the first blocks hold something for good, in its own way, and returns what that is.


def flush(host):
    host.io.write(0, NEW)
    host.io.execute(command(Io.FLUSH, 1))
    return NEW


def flush_of_all_on_another_queue(host):
    host.io.write(0, NEW)
    host.add_queue().execute(command(Io.FLUSH, nvme.ALL_NAMESPACES))
    return NEW


def write_with_fua(host):
    host.io.write(0, NEW, flags=nvme.FUA)
    return NEW


def read_with_fua(host):
    host.io.write(0, NEW)
    return host.io.execute(nvme.blocks(Io.READ, 0, BLOCKS, flags=nvme.FUA), length=len(NEW)).data


def write_cache_off(host):
    host.set_feature(Feature.VOLATILE_WRITE_CACHE, 0)
    host.io.write(0, NEW)
    return NEW


def controller_shutdown(host):
    host.io.write(0, NEW)
    host.set_property(Property.CC, CC_ENABLE | NORMAL_SHUTDOWN)
    wait_until(lambda: host.get_property(Property.CSTS) & SHUTDOWN_COMPLETE, "the shutdown")
    return NEW


def write_zeroes_with_fua(host):
    host.io.write(0, OLD, flags=nvme.FUA)
    host.io.execute(nvme.blocks(Io.WRITE_ZEROES, 0, BLOCKS, flags=nvme.FUA))
    return bytes(len(OLD))


def compare_and_write_with_fua(host):
    compare = host.io.submit_write(0, bytes(512), opcode=Io.COMPARE, fuse=nvme.FUSED_FIRST)
    host.io.write(0, NEW[:512], flags=nvme.FUA, fuse=nvme.FUSED_SECOND)
    host.io.wait(compare)
    return NEW[:512]


def copy_with_fua(host):
    host.io.write(SOURCE_LBA, SOURCE, flags=nvme.FUA)
    host.io.execute(*nvme.copy(0, [(SOURCE_LBA, BLOCKS)], flags=nvme.FUA))
    return SOURCE


BARRIERS = [
    flush,
    write_with_fua,
    write_cache_off,
    controller_shutdown,
    write_zeroes_with_fua,
    compare_and_write_with_fua,
    copy_with_fua,
    flush_of_all_on_another_queue,
    read_with_fua,
]
ENGINES = ["aio", "uring"]
LAYOUTS = ["sparse", "buffered", "device", "preallocated"]


def combinations():
    """The short form has every barrier, layout and engine; the long one has all their combinations."""
    for index, layout in enumerate(LAYOUTS):
        yield pytest.param(ENGINES[index % 2], layout, BARRIERS[index :: len(LAYOUTS)], id=layout)
    for engine, layout in itertools.product(ENGINES, [*LAYOUTS, "xfs"]):
        # The device would not cache zeros over old data, so there that case could not fail.
        barriers = [one for one in BARRIERS if (layout, one) != ("device", write_zeroes_with_fua)]
        yield pytest.param(engine, layout, barriers, id=f"{engine}-{layout}-all", marks=pytest.mark.full)


def make_disk(cleanup, folder, layout, **options):
    """Blocks of 512 bytes on a device with larger ones go through the page cache."""
    block_size = 4096 if layout == "buffered" else 512
    kind = "xfs" if layout == "xfs" else "ext4"
    return Disk(cleanup, None if layout == "device" else folder, kind, block_size=block_size, **options)


@pytest.mark.parametrize(("engine", "layout", "barriers"), list(combinations()))
def test_what_was_made_durable_outlasts_a_power_cut(
    cleanup, target, connect, tmp_path, engine, layout, barriers
):
    disk = make_disk(cleanup, tmp_path / "mount", layout)
    for barrier in barriers:
        path = make_file(disk.folder / barrier.__name__, layout) if disk.folder else disk.device
        export = target.export(engine, path=path, bdev={"write_cache": True})
        assert ("takes no direct I/O" in target.log) == (layout == "buffered")
        bystander = connect(export).io
        if not disk.folder:
            bystander.execute(*nvme.deallocate([(0, 2048)]))
        expected = barrier(connect(export))
        bystander.write(UNSYNCED_LBA, NEW)
        with disk.power_cut():
            bystander.execute(command(Io.FLUSH, 1), status=Status.WRITE_FAULT)
            target.rpc(f"bdev_{engine}_delete", name=export.bdev)
        with path.open("rb") as file:
            assert file.read(len(expected)) == expected, barrier.__name__
            file.seek(UNSYNCED_LBA * 512)
            assert not any(file.read(len(NEW))), "the cut dropped nothing, and so proves nothing"


@pytest.mark.parametrize(
    ("engine", "layout", "fua"),
    [
        ("aio", "sparse", 1),
        ("uring", "preallocated", 1),
        ("uring", "sparse", 0),
        ("aio", "buffered", 1),
        ("aio", "device", 0),
        ("uring", "device", 1),
        pytest.param("uring", "xfs", 1, marks=pytest.mark.full),
    ],
)
def test_by_default_every_acknowledged_write_outlasts_a_power_cut(
    cleanup, target, connect, tmp_path, engine, layout, fua
):
    """Each command has a cut of its own, since a later one's sync would cover for it."""
    disk = make_disk(cleanup, tmp_path / "mount", layout, fua=fua)
    for name, expected in {"page": NEW, "sector": NEW[:512], "copy": SOURCE}.items():
        path = make_file(disk.folder / name, layout) if disk.folder else disk.device
        export = target.export(engine, path=path)
        io = connect(export).io
        if not disk.folder:
            io.execute(*nvme.deallocate([(0, 2048)]))
        io.write(SOURCE_LBA if name == "copy" else 0, expected)
        if name == "copy":
            io.execute(*nvme.copy(0, [(SOURCE_LBA, BLOCKS)]))
        with disk.power_cut():
            target.rpc(f"bdev_{engine}_delete", name=export.bdev)
        with path.open("rb") as file:
            assert file.read(len(expected)) == expected, name


def test_a_linux_host_that_outlives_a_power_cut_finds_its_writes(cleanup, make_target, linux_host, tmp_path):
    disk = Disk(cleanup, tmp_path / "mount")
    target = make_target("--state-dir", tmp_path / "state")
    export = target.export("aio", path=make_file(disk.folder / "disk", "sparse"))
    controller = linux_host.connect(export, reconnect_delay=1)
    descriptor = os.open(controller.namespace(), os.O_RDWR | os.O_DIRECT)
    with os.fdopen(descriptor), mmap.mmap(-1, len(NEW)) as written, mmap.mmap(-1, len(NEW)) as read:
        written.write(NEW)
        os.pwrite(descriptor, written, 0)
        with disk.power_cut():
            target.kill()
        target.start()
        os.fsync(descriptor)
        os.preadv(descriptor, [read], 0)
        assert read[:] == NEW


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.parametrize("write_cache", [False, True])
def test_the_model_holds_through_power_cuts_unless_the_cache_is_allowed(cleanup, tmp_path, write_cache):
    storage = Disk(cleanup, tmp_path / "mount")
    settings = Settings(
        steady_target=False, threads=1, keep_alive=2, pause=0.05, storage=storage, write_cache=write_cache
    )
    with (
        pytest.raises(AssertionError, match="wrong data") if write_cache else contextlib.nullcontext(),
        Check(tmp_path, 1, settings) as check,
    ):
        check.kill_rounds(20 if write_cache else 3, fault=faults.cut_power)


@pytest.mark.full
@pytest.mark.timeout(1500)
def test_mirrors_and_moves_lose_nothing_in_power_cuts(cleanup, tmp_path):
    """The members and the state directory lose their power together."""
    storage = Disk(cleanup, tmp_path / "mount", size=48 * MiB)
    settings = Settings(steady_target=False, threads=1, keep_alive=2, pause=0.05, storage=storage)
    with ArrayCheck(tmp_path, 1, settings) as check:
        check.array_rounds(2)
        check.switch_rounds(1)
        while not (check.counts["cut_in_rebuild"] and check.counts["cut_in_move"]):
            check.cut_during_copies()
    print(check.summary())


def test_a_file_with_shared_extents_keeps_direct_io(cleanup, target, connect, tmp_path):
    """XFS reports a larger alignment for such a file since Linux 6.14."""
    disk = Disk(cleanup, tmp_path / "mount", "xfs")
    origin, clone = disk.folder / "origin", disk.folder / "clone"
    origin.write_bytes(OLD * 16)
    run("cp", "--reflink=always", origin, clone)
    io = connect(target.export("aio", path=clone)).io
    assert "takes no direct I/O" not in target.log
    io.write(1, NEW[:512])
    assert io.read(0, BLOCKS) == OLD[:512] + NEW[:512] + OLD[1024:]


def cut_and_start(disk, target):
    before, unsynced = snapshot(target), disk.folder / "unsynced"
    unsynced.write_text("lost")
    with disk.power_cut():
        target.kill()
    assert not unsynced.exists(), "the cut dropped nothing, and so proves nothing"
    assert snapshot(target.start()) == before


def register(io, key, new_key, **options):
    action = reservations.REPLACE if key else reservations.REGISTER
    return io.execute(
        *reservations.register(action, key, new_key, persistence=reservations.PERSIST), **options
    )


def test_acknowledged_calls_and_reservations_outlast_a_power_cut(cleanup, make_target, connect, tmp_path):
    disk, identity = Disk(cleanup, tmp_path / "mount"), Identity(HOST)
    target = make_target("--state-dir", disk.folder / "state")
    target.create_bdev("null", name="first")
    cut_and_start(disk, target)

    export = target.export("null")
    target.rpc("bdev_null_delete", name="first")
    cut_and_start(disk, target)

    io = connect(export, identity).io
    register(io, 0, 7)
    io.execute(*reservations.acquire(reservations.ACQUIRE, 7, reservations.WRITE_EXCLUSIVE))
    cut_and_start(disk, target)
    stranger = connect(export).io
    stranger.write(0, NEW, status=Status.RESERVATION_CONFLICT)
    assert reservations.report(stranger).keys == {identity.id: 7}


def test_the_call_that_compacts_the_state_outlasts_a_power_cut(cleanup, make_target, tmp_path):
    disk = Disk(cleanup, tmp_path / "mount")
    journal = disk.folder / "state/journal"
    kept = {f"subsystem\t{NQN}": {"method": "nvmf_create_subsystem", "params": {"nqn": NQN}}}
    write_journal(journal.parent, kept | {f"bdev\tgone{number}": None for number in range(1100)})
    os.sync()
    target = make_target("--state-dir", journal.parent)
    target.create_bdev("null")
    cut_and_start(disk, target)
    assert journal.stat().st_size < KiB
    assert len(target.rpc("bdev_get_bdevs")) == 1 and target.rpc("nvmf_get_subsystems", nqn=NQN)


@pytest.mark.parametrize(
    ("engine", "layout"),
    [
        ("aio", "sparse"),
        ("uring", "buffered"),
        pytest.param("aio", "buffered", marks=pytest.mark.full),
        pytest.param("uring", "sparse", marks=pytest.mark.full),
    ],
)
def test_a_full_disk_gives_capacity_exceeded_and_harms_nothing(
    cleanup, target, connect, linux_host, tmp_path, engine, layout
):
    disk = make_disk(cleanup, tmp_path / "mount", layout, size=8 * MiB)
    path = make_file(disk.folder / "disk", layout, 16 * MiB)
    export = target.export(engine, path=path)
    io, data = connect(export).io, os.urandom(128 * KiB)
    for lba in (0, 256, 512):
        io.write(lba, data, flags=nvme.FUA)
    filler = disk.fill()

    io.write(4096, data, status=Status.CAPACITY_EXCEEDED)
    controller = linux_host.connect(export)
    descriptor = os.open(controller.namespace(), os.O_RDWR | os.O_DIRECT)
    with os.fdopen(descriptor), mmap.mmap(-1, len(data)) as aligned, pytest.raises(OSError) as refusal:
        os.pwrite(descriptor, aligned, 4 * MiB)
    assert refusal.value.errno == errno.ENOSPC
    assert controller.attribute("state") == "live"
    controller.disconnect()

    io.write(0, NEW, flags=nvme.FUA)
    assert io.read(0, 256) == NEW + data[len(NEW) :]
    io.execute(*nvme.deallocate([(256, 512)]))
    io.execute(command(Io.FLUSH, 1))
    io.write(8192, NEW, flags=nvme.FUA)
    filler.unlink()
    os.sync()
    io.write(4096, data, flags=nvme.FUA)
    with disk.power_cut():
        target.rpc(f"bdev_{engine}_delete", name=export.bdev)
    content = path.read_bytes()
    assert content[: len(data)] == NEW + data[len(NEW) :]
    assert (content[2 * MiB :][: len(data)], content[4 * MiB :][: len(NEW)]) == (data, NEW)


def test_a_full_state_directory_refuses_changes_and_harms_nothing(cleanup, make_target, connect, tmp_path):
    disk, identity = Disk(cleanup, tmp_path / "mount", size=8 * MiB), Identity(HOST)
    target = make_target("--state-dir", disk.folder / "state")
    export = target.export("null")
    io = connect(export, identity).io
    register(io, 0, 7)
    filler = disk.fill()

    with pytest.raises(RpcError, match=r"nothing was changed.*No space left") as refusal:
        for number in range(100):  # The journal's last block has some room.
            before = snapshot(target)
            target.rpc("nvmf_create_subsystem", nqn=f"{NQN}:{number:0180}")
    assert refusal.value.code == -errno.ENOSPC
    assert snapshot(target) == before
    register(io, 7, 8, status=Status.INTERNAL_ERROR)
    io.write(0, NEW)
    assert reservations.report(io).keys == {identity.id: 7}

    target.kill()
    assert snapshot(target.start()) == before
    io = connect(export, identity).io
    filler.unlink()
    os.sync()
    target.rpc("nvmf_create_subsystem", nqn=f"{NQN}:{number:0180}")
    register(io, 7, 8)
    cut_and_start(disk, target)
    assert reservations.report(connect(export, identity).io).keys == {identity.id: 8}
