"""A store that an earlier build has written still loads. HEDDLE_RECORD=1 records a sample that is missing."""

import lzma
import os
import struct

import pytest
from crc32c import crc32c

from support import HEDDLECTL, ROOT, KiB, MiB, run
from support.control import UUID
from support.lvol import PAGE, Store

SAMPLE = ROOT / "test/data/promises/volume-store-1.xz"
CLUSTER = 32 * KiB
SIZE = 4 * CLUSTER
GROUP = [f"g{number}" for number in range(15)]  # Their snapshot is a transaction of two pages.

# Each character is 4 KiB of that byte, and a dot 4 KiB of zeros. "x" is the outside parent's.
CONTENTS = {
    "thick": "........ ...t.... ........ ........",
    "old": "aaaaaaaa aaaa.... ........ a.......",
    "left": "ab..aaaa ........ ........ a.l.....",
    "right": "ab..aaaa ........ ........ ........",
    "outside": "xoxxxxxx xxxxxxxx xxxxxxxx xxxxxxxx",
    "tail": "u....... ........ ........ ........",
}
PARENTS = {"left": "old", "right": "old", **{name: f"{name}s" for name in GROUP}}


def blocks(text):
    return b"".join(bytes([0 if each == "." else ord(each)]) * PAGE for each in text.replace(" ", ""))


def add_outside_parent(target):
    path = target.directory / "outside"
    path.write_bytes(blocks("x" * 32))
    target.create_bdev("aio", path=path, name="parent", uuid=UUID)


def make_sample(target, connect):
    """It has grown, its log has wrapped around, and it was killed with one write's data not on the disk."""
    store = Store(target, connect, 2 * MiB, cluster_sz=CLUSTER, bdev={"write_cache": True})
    os.truncate(store.path, 8 * MiB)
    target.rpc("bdev_aio_rescan", name=store.base)
    target.rpc("bdev_lvol_grow_lvstore", lvs_name="lvs")
    store.disk("thick", SIZE, thin=False).write(11 * PAGE, blocks("t"))
    left = store.disk("left", SIZE)
    left.write_all({0: blocks("a" * 12), 3 * CLUSTER: blocks("a")})
    store.snapshot("left", "old")
    left.write(PAGE, blocks("b"))
    left.deallocate(2 * PAGE, 2 * PAGE)
    for percent in range(100):
        store.create("gone", SIZE)
        store.do("delete", "gone")
        target.rpc("heddle_lvol_set_warning_level", lvs_name="lvs", percent=percent // 2 + 1)
    left.write_all({CLUSTER: blocks("c"), 2 * CLUSTER: blocks("c")})
    left.write_zeroes(CLUSTER, 2 * CLUSTER)
    store.snapshot("left", "hidden")
    store.clone("hidden", "right")
    store.do("delete", "hidden", force=True)
    left.write(26 * PAGE, blocks("l"))
    for size in (3 * CLUSTER, SIZE):
        store.do("resize", "right", size=size)
    target.rpc("bdev_lvol_clone_bdev", bdev="parent", lvs_name="lvs", clone_name="outside")
    store.open("outside").write(PAGE, blocks("o"))
    group = [store.create(name, SIZE) for name in GROUP]
    target.rpc("heddle_lvol_snapshot_group", lvol_names=group, snapshot_names=[f"{name}s" for name in GROUP])
    store.disk("tail", SIZE).write_all({0: blocks("u"), PAGE: blocks("v")})
    target.kill()
    SAMPLE.write_bytes(lzma.compress(store.path.read_bytes().replace(blocks("v"), blocks("w"))))
    target.start()


def test_the_sample_of_version_1_loads_whole(target, connect):
    if os.environ.get("HEDDLE_RECORD") and not SAMPLE.exists():
        add_outside_parent(target)
        make_sample(target, connect)
    path = target.directory / "sample"
    path.write_bytes(lzma.decompress(SAMPLE.read_bytes()))
    assert "drop 1 unflushed" in run(HEDDLECTL, "pool", "check", path).stdout
    add_outside_parent(target)
    store = Store.find(target, connect, path)
    volumes = store.volumes()
    assert set(volumes) == {*CONTENTS, *PARENTS, *PARENTS.values()}
    assert {name: each["parent"] for name, each in volumes.items() if "parent" in each} == PARENTS
    assert [name for name, each in volumes.items() if not each["is_thin_provisioned"]] == ["thick"]
    info = store.info()
    assert (info["warning_percent"], info["total_data_clusters"] - info["free_clusters"]) == (50, 11)
    for name, text in CONTENTS.items():
        assert store.open(name).read(0, SIZE) == blocks(text), name


@pytest.mark.parametrize("offset", [8, 16], ids=["version", "feature"])
def test_a_later_format_is_refused_and_left_alone(target, offset):
    image = bytearray(lzma.decompress(SAMPLE.read_bytes()))
    image[offset] += 1
    struct.pack_into("<I", image, 12, crc32c(image[:12] + image[16:PAGE]))
    path = target.directory / "sample"
    path.write_bytes(image)
    target.create_bdev("aio", path=path)
    target.rpc("bdev_wait_for_examine")
    assert "use a later release" in target.rpc("heddle_lvol_get_unloaded")[0]["cause"]
    assert path.read_bytes() == image
