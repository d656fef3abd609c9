"""Volume stores under test, and a reader of their log that follows doc/volume-format.md."""

import random
import struct
from dataclasses import dataclass

from crc32c import crc32c

from support.process import wait_until
from support.raw import Io, Status, nvme
from support.units import MiB

PAGE = 4096
HEADER = 128 * 1024


def pattern(seed, length=PAGE):
    return random.Random(seed).randbytes(length)


class Disk:
    """A connected volume, addressed in bytes."""

    def __init__(self, export, connect):
        self.export, self._connect = export, connect
        self.reconnect()

    def reconnect(self):
        self.host = self._connect(self.export)
        self.io = self.host.io
        return self

    def _blocks(self, length):
        return length // self.export.block_size

    def read(self, offset, length=PAGE):
        step = 128 * 1024
        parts = range(offset, offset + length, step)
        return b"".join(
            self.io.read(self._blocks(at), self._blocks(min(step, offset + length - at))) for at in parts
        )

    def write(self, offset, data, **options):
        for at in range(0, len(data), 128 * 1024):
            self.io.write(self._blocks(offset + at), data[at : at + 128 * 1024], **options)

    def write_all(self, blocks, depth=32):
        """`blocks` maps offsets to data."""
        waiting = []
        for offset, data in blocks.items():
            waiting.append(self.io.submit_write(self._blocks(offset), data))
            if len(waiting) == depth:
                self.io.wait(waiting.pop(0))
        for request in waiting:
            self.io.wait(request)

    def submit_deallocate(self, offset, length):
        return self.io.submit(*nvme.deallocate([(self._blocks(offset), self._blocks(length))]))

    def deallocate(self, offset, length):
        self.io.wait(self.submit_deallocate(offset, length))

    def write_zeroes(self, offset, length):
        self.io.execute(nvme.blocks(Io.WRITE_ZEROES, self._blocks(offset), self._blocks(length)))

    def flush(self, status=Status.SUCCESS):
        return self.io.execute(nvme.command(Io.FLUSH, 1), status=status)


class Store:
    """A store on a new bdev of `target`, or on `base`. Its methods take bare names."""

    def __init__(
        self, target, connect, size=128 * MiB, kind="aio", name="lvs", base=None, bdev=None, **params
    ):
        self.target, self._connect, self.name = target, connect, name
        self.base, self.path = (base, None) if base else target.create_bdev(kind, size, **(bdev or {}))
        self.uuid = target.rpc("bdev_lvol_create_lvstore", bdev_name=self.base, lvs_name=name, **params)

    @classmethod
    def find(cls, target, connect, path, name="lvs"):
        """The store that a file holds."""
        store = cls.__new__(cls)
        store.target, store._connect, store.name = target, connect, name
        store.base, store.path = target.create_bdev("aio", path=path)
        target.rpc("bdev_wait_for_examine")
        return store

    def __truediv__(self, name):
        return f"{self.name}/{name}"

    def info(self):
        return self.target.rpc("bdev_lvol_get_lvstores", lvs_name=self.name)[0]

    @property
    def free(self):
        return self.info()["free_clusters"]

    def volumes(self):
        return {each["name"]: each for each in self.target.rpc("bdev_lvol_get_lvols", lvs_name=self.name)}

    def details(self, name):
        return self.target.rpc("bdev_get_bdevs", name=self / name)[0]["driver_specific"]["lvol"]

    def create(self, name, size=16 * MiB, thin=True):
        params = {"lvs_name": self.name, "lvol_name": name, "size": size, "thin_provision": thin}
        return self.target.rpc("bdev_lvol_create", **params)

    def snapshot(self, name, snapshot):
        return self.target.rpc("bdev_lvol_snapshot", lvol_name=self / name, snapshot_name=snapshot)

    def clone(self, snapshot, name):
        return self.target.rpc("bdev_lvol_clone", snapshot_name=self / snapshot, clone_name=name)

    def do(self, verb, name, **params):
        return self.target.rpc(f"bdev_lvol_{verb}", name=self / name, **params)

    def open(self, name):
        return Disk(self.target.export_bdev(self / name), self._connect)

    def disk(self, name, size=16 * MiB, thin=True):
        self.create(name, size, thin)
        return self.open(name)

    def settle(self):
        wait_until(lambda: self.info()["num_copying_volumes"] == 0, "the background copies to end")

    def base_stats(self):
        return next(each for each in self.target.rpc("bdev_get_iostat")["bdevs"] if each["name"] == self.base)

    def reload(self, end="kill"):
        """For a target with a state directory."""
        if self.target.process:
            getattr(self.target, end)()
        self.target.start().rpc("bdev_wait_for_examine")

    def wait_until_served(self):
        wait_until(lambda: not self.target.rpc("heddle_get_pending"), "the namespaces to be restored")


def wait_for_copy(target, operation_id):
    def ended():
        status = target.rpc("bdev_lvol_check_shallow_copy", operation_id=operation_id)
        return status["state"] != "in progress" and status

    return wait_until(ended, "the copy to end")


@dataclass
class LogPage:
    offsets: tuple
    records: list  # Each is its type, its layer and its bytes.


def read_log(path):
    """The pages of a cleanly closed store that has never grown."""
    with path.open("rb") as file:
        superblock = file.read(PAGE)
        (cluster_size,) = struct.unpack_from("<I", superblock, 112)
        sequence, position = struct.unpack_from("<QQ", superblock, 136)
        (clusters,) = struct.unpack_from("<I", superblock, 260)
        ring = (clusters * cluster_size - HEADER) // PAGE // 2
        pages = []
        while True:
            offset = HEADER + (position + len(pages)) % ring * PAGE
            file.seek(offset)
            page = file.read(PAGE)
            checksum, length, number = struct.unpack_from("<IH18xQ", page)
            if checksum != crc32c(page[4:]) or number != sequence + len(pages):
                return pages
            pages.append(LogPage((offset, offset + ring * PAGE), []))
            at = 320
            while at < 320 + length:
                kind, size, layer = struct.unpack_from("<BxH4xQ", page, at)
                pages[-1].records.append((kind, layer, page[at : at + size]))
                at += size


def damage(path, *offsets):
    with path.open("r+b") as file:
        for offset in offsets:
            file.seek(offset + 40)
            byte = file.read(1)[0]
            file.seek(offset + 40)
            file.write(bytes([byte ^ 0x10]))
