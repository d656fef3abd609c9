"""Rebuilds and scrubs with members that cannot read some of their blocks."""

import pytest

from support import KiB, MiB, wait_until
from support.arrays import describe, read_at, read_superblock, wait_in_sync, write_at
from support.observe import findings
from support.raw.nvme import Status

A, B = b"a" * 512, b"b" * 512
HEAD = MiB + 64 * KiB


class Worn:
    """The mirror "md", full of A. Its first member has two blocks after HEAD that are an error device."""

    def __init__(self, target, connect, others=1, superblock=False):
        self.target = target
        for name, size in (("head", HEAD), ("spot", KiB), ("tail", 63 * KiB)):
            target.create_bdev("aio", size, name=name)
            target.rpc("bdev_error_create", base_name=name)
        parts = ["EE_head", "EE_spot", "EE_tail"]
        target.rpc("bdev_raid_create", name="worn", raid_level="concat", strip_size_kb=1, base_bdevs=parts)
        made = [target.create_bdev("aio", HEAD + 64 * KiB) for _ in range(others)]
        members = ["worn", *(name for name, _ in made)]
        self.last, self.path = made[-1]
        target.rpc("bdev_raid_create", name="md", raid_level="1", base_bdevs=members, superblock=superblock)
        wait_in_sync(target, "md")
        self.export = target.export_bdev("md")
        self.io, self.spot = connect(self.export).io, (HEAD - superblock * MiB) // 512
        for lba in range(0, self.export.size // 512, 256):
            self.io.write(lba, A * 256)
        target.rpc("bdev_raid_remove_base_bdev", name=self.last)

    def fail_reads(self, *parts):
        error = {"error_type": "nvme_failure", "nvme_sct": 2, "nvme_sc": 0x81, "num": 10**6}
        for part in parts:
            self.target.rpc("bdev_error_inject_error", name=f"EE_{part}", io_type="read", **error)

    def add_last(self):
        self.target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=self.last)


@pytest.fixture
def kept(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state", cores=2)


@pytest.mark.parametrize("superblock", [True, False])
def test_the_rebuild_ends_and_reads_of_a_bad_block_fail_until_it_is_written(kept, connect, superblock):
    mirror = Worn(kept, connect, superblock=superblock)
    io, spot = mirror.io, mirror.spot
    mirror.fail_reads("spot")
    mirror.add_last()
    assert wait_in_sync(kept, "md")["bad_blocks"] == [spot, spot + 1]
    assert "2 blocks that no member could read" in str(findings(kept))
    kept.rpc("bdev_raid_remove_base_bdev", name="worn")
    io.write(spot + 1, B)
    for is_restarted in (False, True):
        if is_restarted:
            kept.kill()
            kept.start()
            io = connect(mirror.export).io
        assert io.read(spot - 100, 100) == A * 100 and io.read(spot + 1, 100) == B + A * 99
        io.read(spot - 1, 2, status=Status.UNRECOVERED_READ_ERROR)
        assert describe(kept, "md")["bad_blocks"] == [spot]
    assert not superblock or read_superblock(mirror.path).bad_blocks == [spot]


def test_a_block_that_another_member_can_read_is_not_bad(kept, connect):
    mirror = Worn(kept, connect, others=2)
    mirror.io.write(mirror.spot, B)
    mirror.fail_reads("spot")
    mirror.add_last()
    assert "bad_blocks" not in wait_in_sync(kept, "md") and read_at(mirror.path, HEAD, 512) == B


def test_a_member_that_reads_nothing_has_no_bad_blocks(kept, connect):
    mirror = Worn(kept, connect)
    mirror.fail_reads("head", "spot", "tail")
    mirror.add_last()
    wait_until(lambda: "Unrecovered Read Error" in describe(kept, "md").get("cause", ""), "the failure")
    assert "bad_blocks" not in describe(kept, "md")


@pytest.mark.parametrize(("second_spot", "unreadable"), [(32 * KiB, 4), (8 * KiB, 2)], ids=["apart", "same"])
def test_a_scrub_closes_in_on_the_blocks_that_cannot_be_read(kept, second_spot, unreadable):
    paths = {}
    for member, spot in (("a", 8 * KiB), ("b", second_spot)):
        for part, size in (("head", spot), ("spot", KiB), ("tail", 255 * KiB - spot)):
            _, paths[member + part] = kept.create_bdev("aio", size, name=member + part)
        kept.rpc("bdev_error_create", base_name=f"{member}spot")
        parts = [f"{member}head", f"EE_{member}spot", f"{member}tail"]
        kept.rpc("bdev_raid_create", name=member, raid_level="concat", strip_size_kb=1, base_bdevs=parts)
    kept.rpc("bdev_raid_create", name="md", raid_level="1", base_bdevs=["a", "b"])
    wait_in_sync(kept, "md")
    for path in paths.values():
        write_at(path, 0, b"a" * path.stat().st_size)
    write_at(paths["bhead"], 0, B)
    error = {"error_type": "nvme_failure", "nvme_sct": 2, "nvme_sc": 0x81, "num": 10**6}
    for member in "ab":
        kept.rpc("bdev_error_inject_error", name=f"EE_{member}spot", io_type="read", **error)
    kept.rpc("heddle_raid_start_scrub", name="md")
    wait_until(lambda: describe(kept, "md")["scrub"]["state"] != "running", "the scrub")
    array = describe(kept, "md")
    counts = {"different_blocks": 1, "unreadable_blocks": unreadable}
    assert array["scrub"] == {"state": "done", "repair": False} | counts and not array["degraded"]
    assert read_at(paths["ahead"], 0, 512) == A
