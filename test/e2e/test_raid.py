"""The methods for arrays, and where raid0, concat and raid1 put their data."""

import errno
import json
import random

import pytest

from support import KiB, MiB, wait_until
from support.arrays import Mirror, describe, member_states, read_at, wait_in_sync, write_at
from support.raw.nvme import Io, blocks, deallocate
from support.rpc import RpcError


def create(target, level, members, name="md", **params):
    strip = {} if level == "raid1" else {"strip_size_kb": 16}
    target.rpc("bdev_raid_create", name=name, raid_level=level, base_bdevs=members, **strip | params)


def files(target, *sizes):
    names, paths = zip(*(target.create_bdev("aio", size) for size in sizes), strict=True)
    return list(names), paths


def refusal(code, text, function, *arguments, **params):
    with pytest.raises(RpcError, match=text) as caught:
        function(*arguments, **params)
    assert caught.value.code == -code


@pytest.mark.parametrize("superblock", [False, True])
@pytest.mark.parametrize("level", ["raid0", "concat", "raid1"])
def test_random_io_lands_where_the_level_says(target, connect, level, superblock):
    offset, strip = superblock * MiB, 16 * KiB
    names, paths = files(target, offset + 256 * KiB + 512, offset + 512 * KiB, offset + 256 * KiB)
    create(target, level, names, superblock=superblock)
    wait_in_sync(target, "md")
    export = target.export_bdev("md")
    assert export.size == {"raid0": 768, "concat": 1024, "raid1": 256}[level] * KiB
    io, model, rng = connect(export).io, bytearray(export.size), random.Random(1)
    for _ in range(150):
        count = rng.choice([1, 8, 33, 200])
        lba = rng.randrange(export.size // 512 - count + 1)
        where, kind = slice(lba * 512, (lba + count) * 512), rng.choice("wwwrzd")
        if kind == "r":
            assert io.read(lba, count) == model[where]
            continue
        model[where] = rng.randbytes(count * 512) if kind == "w" else bytes(count * 512)
        if kind == "w":
            io.write(lba, bytes(model[where]))
        else:
            io.execute(
                *([blocks(Io.WRITE_ZEROES, lba, count)] if kind == "z" else deallocate([(lba, count)]))
            )
    data = [path.read_bytes()[offset:] for path in paths]
    if level == "raid0":
        assert model == b"".join(each[at : at + strip] for at in range(0, 256 * KiB, strip) for each in data)
    elif level == "concat":
        assert model == data[0][: 256 * KiB] + data[1] + data[2]
    else:
        assert all(each[: 256 * KiB] == model for each in data)


def test_an_array_waits_for_its_members_and_is_described_as_in_spdk(target):
    target.ctl("bdev_raid_create", "-n", "md", "-r", "1", "-s", "-b", "a  b")
    target.create_bdev(name="a")
    target.rpc("bdev_wait_for_examine")
    (array,) = json.loads(target.ctl("bdev_raid_get_bdevs", "configuring").stdout)
    assert (array["num_base_bdevs_discovered"], array["num_base_bdevs_operational"]) == (1, 2)
    assert target.rpc("bdev_get_bdevs", name="a")[0]["claimed"]
    target.create_bdev(name="b")
    (bdev,) = target.rpc("bdev_get_bdevs", name="md", timeout=30_000)
    raid = bdev["driver_specific"]["raid"]
    assert (bdev["product_name"], bdev["num_blocks"], raid["uuid"]) == ("Raid Volume", 30720, bdev["uuid"])
    assert (raid["state"], raid["raid_level"], raid["superblock"]) == ("online", "raid1", True)
    assert [(each["data_offset"], each["data_size"]) for each in raid["base_bdevs_list"]] == [
        (2048, 30720)
    ] * 2
    target.rpc("bdev_raid_remove_base_bdev", name="a")
    array = describe(target, "md")
    assert (array["state"], array["num_base_bdevs_operational"]) == ("online", 1)
    assert [each["name"] for each in array["base_bdevs_list"]] == [None, "b"]
    (saved,) = (call for call in target.rpc("framework_get_config", name="bdev") if "raid" in call["method"])
    assert saved["params"]["base_bdevs"] == ["removed_base_bdev_0", "b"]
    target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="a")
    wait_in_sync(target, "md")
    target.rpc("bdev_raid_delete", name="md")
    assert not any(each["claimed"] for each in target.rpc("bdev_get_bdevs"))


def test_what_cannot_work_is_refused_and_leaves_the_members_free(target):
    a, b, small = (target.create_bdev(size=size)[0] for size in (2 * MiB, 2 * MiB, MiB))
    other, _ = target.create_bdev(block_size=4096)
    for level, members, params, text in [
        ("raid5f", [a, b, small], {}, "no parity levels"),
        ("raid1", [a], {}, "from 2 to 32 members"),
        ("raid1", [a, a], {}, "twice"),
        ("raid1", [a, "md"], {}, "its own member"),
        ("raid1", [a, b], {"strip_size_kb": 4}, "no strips"),
        ("raid0", [a, b], {"strip_size_kb": 24}, "power of two"),
        ("raid0", [other], {"strip_size_kb": 1}, "smaller than a block"),
        ("raid1", [a, other], {}, "blocks of 4096 bytes"),
        ("raid1", [a, small], {"superblock": True}, "too small"),
    ]:
        refusal(
            errno.EINVAL, f"Failed to create RAID bdev md: .*{text}", create, target, level, members, **params
        )
    create(target, "raid1", [a, b])
    refusal(errno.EEXIST, "exists", create, target, "raid0", [small])
    refusal(errno.EBUSY, "in use by array 'md'", create, target, "raid0", [a], name="second")
    refusal(
        errno.EINVAL, "no free slot", target.rpc, "bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=small
    )
    refusal(errno.ENODEV, "Failed to remove base bdev", target.rpc, "bdev_raid_remove_base_bdev", name=small)
    refusal(errno.ENODEV, "raid bdev none not found", target.rpc, "bdev_raid_delete", name="none")
    refusal(errno.EINVAL, "must not be 0", target.rpc, "bdev_raid_set_options", process_window_size_kb=0)
    target.rpc("bdev_raid_remove_base_bdev", name=b)
    refusal(
        errno.EINVAL, "needs 2097152", target.rpc, "bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=small
    )
    target.rpc("bdev_error_create", base_name="md")
    refusal(errno.ELOOP, "itself", target.rpc, "bdev_raid_add_base_bdev", raid_bdev="md", base_bdev="EE_md")


def store_start(uuid):
    return b"HEDDLEVS".ljust(32, b"\0") + uuid * 16


def add(target, name, **params):
    target.rpc("bdev_raid_add_base_bdev", raid_bdev="md", base_bdev=name, **params)


@pytest.mark.parametrize("superblock", [False, True])
def test_a_new_member_loses_its_store_only_by_force(target, superblock):
    (a, b), paths = files(target, 2 * MiB, 2 * MiB)
    create(target, "raid1", [a, b], superblock=superblock)
    for offset, start in [(0, store_start(b"1")), (64 * KiB, store_start(b"1")), (0, b"SPDKBLOB")]:
        wait_in_sync(target, "md")
        target.rpc("bdev_raid_remove_base_bdev", name=b)
        write_at(paths[1], offset, start)
        before = paths[1].read_bytes()
        refusal(errno.EEXIST, "volume store.*--force", add, target, b)
        assert paths[1].read_bytes() == before and member_states(target, "md") == ["in_sync", "empty"]
        add(target, b, force=True)
        wait_in_sync(target, "md")
        assert start not in paths[1].read_bytes()


def test_a_member_with_the_mirrors_own_store_needs_no_force(target):
    (a, b), paths = files(target, 16 * MiB, 16 * MiB)
    create(target, "raid1", [a, b])
    target.rpc("bdev_lvol_create_lvstore", bdev_name="md", lvs_name="lvs", cluster_sz=64 * KiB)
    for damage in (b"", bytes(4 * KiB)):
        wait_in_sync(target, "md")
        target.rpc("bdev_raid_remove_base_bdev", name=b)
        write_at(paths[1], 0, damage)
        add(target, b)
    wait_in_sync(target, "md")
    target.rpc("bdev_raid_remove_base_bdev", name=b)
    write_at(paths[1], 0, store_start(b"1"))
    refusal(errno.EEXIST, "volume store.*--force", add, target, b)


@pytest.mark.parametrize("superblock", [False, True])
@pytest.mark.parametrize("start", [store_start(b"1"), b"SPDKBLOB", b"SPDKRAID"], ids=["ours", "blob", "raid"])
def test_a_member_that_was_put_to_another_use_does_not_rejoin(target, superblock, start):
    mirror = Mirror(target, size=2 * MiB, superblock=superblock)
    mirror.unplug(1)
    write_at(mirror.paths[1], 0, start)
    before = mirror.paths[1].read_bytes()
    mirror.plug(1)
    wait_until(lambda: "it holds" in mirror.describe()["base_bdevs_list"][1].get("cause", ""), "the refusal")
    assert mirror.paths[1].read_bytes() == before


@pytest.mark.parametrize("start", [store_start(b"1"), b"SPDKBLOB", b"SPDKRAID"], ids=["ours", "blob", "raid"])
def test_a_member_rejoins_with_what_a_host_has_written(target, connect, start):
    mirror = Mirror(target, size=2 * MiB)
    connect(mirror.export).io.write(0, start.ljust(512, b"\0"))
    mirror.unplug(1)
    mirror.plug(1)
    mirror.wait_in_sync()


def test_a_failed_read_of_the_mirror_does_not_make_its_store_a_strangers(target, connect):
    mirror = Mirror(target, size=2 * MiB)
    connect(mirror.export).io.write(0, store_start(b"1").ljust(512, b"\0"))
    mirror.unplug(1)
    mirror.inject(0, "read", num=1)
    mirror.plug(1)
    mirror.wait_in_sync()
    assert "cannot read its start" in target.log
    target.rpc("bdev_raid_remove_base_bdev", name=mirror.names[1])
    mirror.inject(0, "read", num=1)
    refusal(errno.EIO, "start cannot be read", add, target, mirror.names[1])
    add(target, mirror.names[1])
    mirror.wait_in_sync()


@pytest.mark.parametrize("superblock", [False, True])
def test_a_new_mirror_overwrites_a_store_only_by_force_even_in_ram(target, connect, superblock):
    names = [target.create_bdev("malloc", 2 * MiB)[0] for _ in range(2)]
    export = target.export_bdev(names[1])
    connect(export).io.write(128, store_start(b"1").ljust(512, b"\0"))
    target.rpc("nvmf_delete_subsystem", nqn=export.nqn)
    refusal(errno.EEXIST, "volume store.*--force", create, target, "raid1", names, superblock=superblock)
    create(target, "raid1", names, superblock=superblock, force=True)
    wait_in_sync(target, "md")


@pytest.mark.parametrize("superblock", [False, True])
def test_spdks_superblock_is_never_overwritten(target, superblock):
    names, paths = files(target, 2 * MiB, 2 * MiB, 2 * MiB)
    write_at(paths[2], 0, b"SPDKRAID" + b"x" * 504)
    before = paths[2].read_bytes()
    refusal(errno.EEXIST, "an SPDK array", create, target, "raid1", names[1:], superblock=superblock)
    create(target, "raid1", names[:2], superblock=superblock)
    target.rpc("bdev_raid_remove_base_bdev", name=names[1])
    refusal(
        errno.EEXIST,
        "an SPDK array",
        target.rpc,
        "bdev_raid_add_base_bdev",
        raid_bdev="md",
        base_bdev=names[2],
        force=True,
    )
    assert paths[2].read_bytes() == before and member_states(target, "md") == ["in_sync", "empty"]


def test_a_new_array_overwrites_data_only_with_force(target):
    (blank, used, other), paths = files(target, 2 * MiB, 2 * MiB, 2 * MiB)
    write_at(paths[1], 1024, b"one file system")
    write_at(paths[2], 1024, b"another")
    before = [path.read_bytes() for path in paths]
    for level, members, superblock in [
        ("raid1", [blank, used], False),
        ("raid1", [other, used], False),
        ("raid1", [used, blank], True),
        ("raid0", [blank, used], True),
    ]:
        text = f"'{used}' holds data.*--force"
        refusal(errno.EEXIST, text, create, target, level, members, superblock=superblock)
    create(target, "concat", [other, used])
    target.rpc("bdev_raid_delete", name="md")
    assert [path.read_bytes() for path in paths] == before
    # The second time they are equal.
    for members, force in [([used, blank], False), ([used, blank], False), ([used, other], True)]:
        create(target, "raid1", members, force=force)
        wait_in_sync(target, "md")
        target.rpc("bdev_raid_delete", name="md")
    assert all(path.read_bytes() == before[1] for path in paths)


def test_superblocks_assemble_an_array_until_they_are_cleared(make_target, connect):
    first = make_target()
    names, paths = files(first, 2 * MiB, 2 * MiB)
    create(first, "raid0", names, superblock=True)
    connect(first.export_bdev("md")).io.write(31, b"x" * 1024)
    uuid = describe(first, "md")["uuid"]
    first.rpc("bdev_raid_delete", name="md")
    refusal(
        errno.EEXIST, "member of an array 'md'", create, first, "raid0", names, name="new", superblock=True
    )
    refusal(errno.EEXIST, "says raid0", create, first, "concat", names, superblock=True)
    create(first, "raid0", names[::-1], superblock=True)
    assert [each["name"] for each in describe(first, "md")["base_bdevs_list"]] == names
    first.stop()

    second = make_target()
    names = [second.create_bdev("aio", path=path)[0] for path in paths[::-1]]
    second.rpc("bdev_wait_for_examine")
    assert second.rpc("bdev_get_bdevs", name="md")[0]["uuid"] == uuid
    create(second, "raid0", names, superblock=True)
    assert connect(second.export_bdev("md")).io.read(31, 2) == b"x" * 1024
    second.rpc("bdev_raid_delete", name="md", clear_sb=True)
    assert all(read_at(path, 0, 128 * KiB) == bytes(128 * KiB) for path in paths)


def test_a_stripe_goes_offline_without_a_member_and_returns_with_its_namespace(
    make_target, connect, tmp_path
):
    target = make_target("--state-dir", tmp_path / "state")
    names, paths = files(target, MiB, MiB)
    create(target, "raid0", names)
    export = target.export_bdev("md")
    connect(export).io.write(0, b"y" * 64 * KiB)
    target.rpc("bdev_aio_delete", name=names[1])
    assert describe(target, "md")["state"] == "offline"
    stranger = tmp_path / "stranger.img"
    stranger.write_bytes(bytes(MiB))
    target.create_bdev("aio", name=names[1], path=stranger)
    wait_until(lambda: "not the disk that was the member" in describe(target, "md")["cause"], "the refusal")
    target.rpc("bdev_aio_delete", name=names[1])
    target.create_bdev("aio", name="renamed", path=paths[1])
    wait_until(lambda: not target.rpc("heddle_get_pending"), "the namespace")
    assert connect(export).io.read(0, 128) == b"y" * 64 * KiB


def test_arrays_stack_and_come_back_after_a_restart(make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    names, _ = files(target, *[4 * MiB] * 4)
    create(target, "raid1", names[:2], name="left", superblock=True)
    create(target, "raid1", names[2:], name="right")
    create(target, "raid0", ["left", "right"], superblock=True)
    export, data = target.export_bdev("md"), random.Random(2).randbytes(128 * KiB)
    connect(export).io.write(8, data)
    uuid = describe(target, "md")["uuid"]
    for end in (target.stop, target.kill):
        end()
        target.start()
        assert not target.rpc("heddle_get_pending") and describe(target, "md")["uuid"] == uuid
        assert connect(export).io.read(8, 256) == data


def test_a_mirror_of_ram_disks_starts_anew_as_another_disk(make_target, connect, tmp_path):
    target = make_target("--state-dir", tmp_path / "state")
    create(target, "raid1", [target.create_bdev()[0] for _ in range(2)])
    export = target.export_bdev("md")
    before = connect(export).descriptors()
    target.kill()
    target.start()
    assert member_states(target, "md") == ["in_sync"] * 2 and connect(export).descriptors() != before


def test_a_mirror_reads_from_its_quickest_member(target, connect):
    slow, quick = (target.create_bdev()[0] for _ in range(2))
    latency = {
        f"{rank}_{way}_latency": 20_000 * (way == "read")
        for rank in ("avg", "p99")
        for way in ("read", "write")
    }
    target.rpc("bdev_raid_set_options", process_window_size_kb=16384)
    target.rpc("bdev_delay_create", base_bdev_name=slow, name="slow", **latency)
    create(target, "raid1", ["slow", quick])
    wait_in_sync(target, "md")
    io = connect(target.export_bdev("md")).io
    for lba in range(300):
        io.read(lba)
    slow_reads, quick_reads = (
        target.rpc("bdev_get_iostat", name=name)["bdevs"][0]["num_read_ops"] for name in ("slow", quick)
    )
    assert quick_reads > 2 * slow_reads


def test_a_scrub_counts_differences_and_repairs_them_on_request(target):
    mirror = Mirror(target, count=3)
    mirror.write(1, 5, b"x" * 1024)
    mirror.write(2, 100_000, b"y")
    for repair, different in ((False, 3), (True, 3), (False, 0)):
        target.rpc("heddle_raid_start_scrub", name="md", repair=repair)
        wait_until(lambda: mirror.describe()["scrub"]["state"] == "done", "the scrub")
        assert mirror.describe()["scrub"]["different_blocks"] == different
    assert mirror.is_equal()


@pytest.mark.parametrize("superblock", [False, True])
def test_a_store_lies_on_a_mirror_and_an_array_on_its_volumes(make_target, connect, tmp_path, superblock):
    target = make_target("--state-dir", tmp_path / "state")
    names, _ = files(target, 64 * MiB, 64 * MiB)
    create(target, "raid1", names, name="under", superblock=superblock)
    wait_in_sync(target, "under")
    target.rpc("bdev_lvol_create_lvstore", bdev_name="under", lvs_name="pool")
    for name in "abc":
        target.rpc("bdev_lvol_create", lvs_name="pool", lvol_name=name, size_in_mib=8, thin_provision=True)
    create(target, "raid1", ["pool/a", "pool/b"], superblock=superblock)
    export = target.export_bdev("md")
    connect(export).io.write(3, b"v" * 512)
    wait_in_sync(target, "md")
    target.stop()
    target.start()
    assert not target.rpc("heddle_get_pending") and member_states(target, "md") == ["in_sync"] * 2
    target.rpc("bdev_aio_delete", name=names[0])
    target.ctl("move", "md", "pool/c")
    target.kill()
    target.start()
    assert connect(export).io.read(3) == b"v" * 512
