"""Arrays on files whose members fail on request, and their superblock as doc/array-format.md describes it."""

import os
import shutil
import struct
import uuid
from types import SimpleNamespace

from crc32c import crc32c

from support.process import wait_until
from support.units import KiB, MiB

COPY_SIZE = 64 * KiB
MAP_OFFSET = 2 * COPY_SIZE
HEADER = struct.Struct("<8sIIII16sQQQIIIIIIII160x256s2048s")
FIELDS = [
    "signature",
    "checksum",
    "length",
    "version",
    "flags",
    "uuid",
    "sequence",
    "block_count",
    "data_offset",
    "level",
    "block_size",
    "strip_size",
    "member_count",
    "slot",
    "region_shift",
    "chunk_shift",
    "bad_block_count",
    "name",
    "dirty",
]
ENTRY = struct.Struct("<16sI4xQQQQQ")
ENTRY_FIELDS = ["id", "state", "data_size", "recovery_offset", "resync_offset", "joined", "sequence"]
EMPTY, IN_SYNC, RECOVERING, FAULTY = range(4)


def read_at(path, offset, length):
    with path.open("rb") as file:
        return os.pread(file.fileno(), length, offset)


def write_at(path, offset, data):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), data, offset)


def read_copy(path, number):
    """None unless it is valid."""
    data = read_at(path, number * COPY_SIZE, COPY_SIZE)
    copy = SimpleNamespace(**dict(zip(FIELDS, HEADER.unpack_from(data), strict=True)), number=number)
    if copy.signature != b"HEDLRAID" or crc32c(data[12 : copy.length]) != copy.checksum:
        return None
    copy.uuid, copy.name = str(uuid.UUID(bytes=copy.uuid)), copy.name.rstrip(b"\0").decode()
    bits = int.from_bytes(copy.dirty, "little")
    copy.dirty = [region for region in range(bits.bit_length()) if bits >> region & 1]
    entries_end = HEADER.size + copy.member_count * ENTRY.size
    copy.bad_blocks = sorted(struct.unpack(f"<{copy.bad_block_count}Q", data[entries_end : copy.length]))
    copy.entries = [
        SimpleNamespace(**dict(zip(ENTRY_FIELDS, entry, strict=True)))
        for entry in ENTRY.iter_unpack(data[HEADER.size : entries_end])
    ]
    return copy


def read_superblock(path):
    return max(filter(None, (read_copy(path, number) for number in range(2))), key=lambda copy: copy.sequence)


def describe(target, name):
    (found,) = (array for array in target.rpc("bdev_raid_get_bdevs", category="all") if array["name"] == name)
    return found


def member_states(target, name):
    return [member["state"] for member in describe(target, name)["base_bdevs_list"]]


def wait_in_sync(target, name, **options):
    def is_whole():
        array = describe(target, name)
        return array["state"] == "online" and not array["degraded"] and "process" not in array and array

    return wait_until(is_whole, f"array {name} to be in sync", **options)


def move_of(target, name):
    return [move for move in target.rpc("heddle_get_moves") if move["name"] == name][-1]


def wait_moved(target, name):
    """The move's entry once it has ended, in whatever way."""
    wait_until(lambda: move_of(target, name)["state"] in ("done", "cancelled", "failed"), "the move to end")
    return move_of(target, name)


class Mirror:
    """The raid1 "md" on the files m0, m1 and so on, each behind an error device, and exported."""

    def __init__(self, target, count=2, size=64 * MiB, block_size=512, bdev=None, **params):
        self.target, self.block_size, self._bdev = target, block_size, bdev or {}
        self.paths = [target.directory / f"m{number}.img" for number in range(count)]
        self.names = [f"EE_m{number}" for number in range(count)]
        for number, path in enumerate(self.paths):
            with path.open("ab") as file:
                file.truncate(size)
            self.plug(number)
        self.params = {"name": "md", "raid_level": "raid1", "base_bdevs": self.names} | params
        target.rpc("bdev_raid_create", **self.params)
        self.offset = self.wait_in_sync()["base_bdevs_list"][0]["data_offset"] * block_size
        self.export = target.export_bdev("md")

    def plug(self, number):
        options = {"block_size": self.block_size, "path": self.paths[number]} | self._bdev
        # First, or the array would find its superblock in the file itself.
        self.target.rpc("bdev_error_create", base_name=f"m{number}")
        self.target.create_bdev("aio", name=f"m{number}", **options)

    def unplug(self, number):
        self.target.rpc("bdev_aio_delete", name=f"m{number}")

    def hide(self, number):
        """Take its file away, or bring it back, while the target is down."""
        path, aside = self.paths[number], self.paths[number].with_suffix(".hidden")
        shutil.move(*((path, aside) if path.exists() else (aside, path)))

    def inject(self, number, io_type, error_type="failure", **params):
        self.target.rpc(
            "bdev_error_inject_error",
            name=self.names[number],
            io_type=io_type,
            error_type=error_type,
            **params,
        )

    def mend(self, number):
        self.inject(number, "clear")
        self.target.rpc("bdev_error_resume_pending", name=self.names[number])

    def describe(self):
        return describe(self.target, "md")

    def states(self):
        return member_states(self.target, "md")

    def wait_in_sync(self):
        return wait_in_sync(self.target, "md")

    def read(self, number, lba, count=1):
        return read_at(self.paths[number], self.offset + lba * self.block_size, count * self.block_size)

    def write(self, number, lba, data):
        """Behind the array's back."""
        write_at(self.paths[number], self.offset + lba * self.block_size, data)

    def is_equal(self):
        return len({path.read_bytes()[self.offset :] for path in self.paths}) == 1
