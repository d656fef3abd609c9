"""The superblock is as doc/array-format.md says, and that of every release is assembled."""

import gzip
import os
import struct

import pytest
from crc32c import crc32c

from support import ROOT, KiB, MiB, wait_until
from support.arrays import (
    COPY_SIZE,
    FAULTY,
    IN_SYNC,
    MAP_OFFSET,
    describe,
    read_at,
    read_copy,
    read_superblock,
    wait_in_sync,
    write_at,
)
from support.rpc import RpcError

# Each block of these arrays began with its number. Then the mirror lost its second member, got "missed" in
# block 4000, was stopped and started, got "dirty" in block 36000, and was killed.
SAMPLE = ROOT / "test/data/promises/array-1"
NUMBERED = range(0, 2048, 7)


def unpack(tmp_path, name):
    paths = [tmp_path / f"{name}-{slot}.img" for slot in range(2)]
    for path in paths:
        path.write_bytes(gzip.decompress((SAMPLE / f"{path.name}.gz").read_bytes()))
    return paths


def give(target, paths):
    names = [target.create_bdev("aio", path=path)[0] for path in paths]
    target.rpc("bdev_wait_for_examine")
    return names


def is_numbered(io):
    return all(io.read(lba).startswith(b"%d\0" % lba) for lba in NUMBERED)


@pytest.mark.parametrize("name", ["raid0", "concat"])
def test_the_released_sample_of_a_stripe_is_assembled(target, connect, tmp_path, name):
    give(target, unpack(tmp_path, name)[::-1])
    assert describe(target, name)["raid_level"] == name and is_numbered(connect(target.export_bdev(name)).io)


@pytest.mark.parametrize("damage", [None, "newer copy", "map"])
def test_the_released_sample_of_a_mirror_is_assembled_and_caught_up(target, connect, tmp_path, damage):
    paths = unpack(tmp_path, "raid1")
    own = read_superblock(paths[0])
    assert (own.name, own.version, own.flags, own.level, own.slot, own.dirty) == ("raid1", 1, 1, 1, 0, [1])
    assert (own.block_size, own.data_offset, own.region_shift, own.chunk_shift) == (512, 2048, 15, 7)
    assert [entry.state for entry in own.entries] == [IN_SYNC, FAULTY]
    page = read_at(paths[0], MAP_OFFSET, 4096)
    assert page == struct.pack("<Q4084xI", 1 << 4000 // 128, crc32c(page[:4092]))
    if damage:
        write_at(paths[0], MAP_OFFSET if damage == "map" else own.number * COPY_SIZE + 600, b"\x55" * 8)
    give(target, paths[:1])
    give(target, paths[1:])
    wait_in_sync(target, "raid1")
    io = connect(target.export_bdev("raid1")).io
    assert describe(target, "raid1")["uuid"] == own.uuid and is_numbered(io)
    assert read_at(paths[1], MiB + 4000 * 512, 6) == b"missed"
    # The older copy is from before that write was allowed to start.
    assert damage == "newer copy" or read_at(paths[1], MiB + 36000 * 512, 5) == b"dirty"


def test_a_superblock_that_a_host_has_written_is_assembled_only_on_request(target, connect, tmp_path):
    forged, export = read_at(unpack(tmp_path, "raid0")[0], 0, MAP_OFFSET), target.export("aio")
    connect(export).io.write(0, forged)
    wait_until(lambda: os.listxattr(export.path), "the file to be marked")
    target.rpc("bdev_aio_delete", name=export.bdev)
    (name,) = give(target, [export.path])
    assert not target.rpc("bdev_raid_get_bdevs", category="all") and "by a host" in target.log
    target.rpc("bdev_examine", name=name)
    wait_until(lambda: target.rpc("bdev_raid_get_bdevs", category="all"), "the array")


@pytest.mark.parametrize(("offset", "value"), [(16, 2), (20, 2)], ids=["version", "flag"])
def test_the_superblock_of_a_later_release_is_left_alone(target, tmp_path, offset, value):
    paths = unpack(tmp_path, "raid0")
    write_at(paths[0], offset, struct.pack("<I", value))
    length = read_copy(paths[0], 1).length
    write_at(paths[0], 8, struct.pack("<I", crc32c(read_at(paths[0], 12, length - 12))))
    before = read_at(paths[0], 0, 128 * KiB)
    members = [*give(target, paths[:1]), target.create_bdev()[0]]
    assert not target.rpc("bdev_raid_get_bdevs", category="all")
    with pytest.raises(RpcError, match="from a later release"):
        target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=members, superblock=True)
    assert read_at(paths[0], 0, 128 * KiB) == before
