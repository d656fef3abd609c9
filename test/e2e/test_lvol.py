"""The volume store's methods: SPDK's, and those beyond it."""

import errno
import os
import threading
import time

import pytest

from support import MiB, wait_until
from support.control import pending, refusal
from support.lvol import PAGE, Disk, Store, pattern, wait_for_copy
from support.raw import Load, Status

CLUSTER = 4 * MiB
ZEROS = bytes(PAGE)
INVALID_PARAMS = -32602


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state", cores=2)


@pytest.fixture
def store(target, connect):
    return Store(target, connect, bdev={"write_cache": True})


def test_stores_and_volumes_are_described_as_by_spdk(target, store):
    assert store.info().items() >= {
        "uuid": store.uuid,
        "base_bdev": store.base,
        "total_data_clusters": 31,
        "free_clusters": 31,
        "block_size": 512,
        "cluster_size": CLUSTER,
    }.items()  # fmt: skip
    uuid = target.rpc("bdev_lvol_create", uuid=store.uuid, lvol_name="a", size_in_mib=5)
    (bdev,) = target.rpc("bdev_get_bdevs", name="lvs/a")
    assert (bdev["name"], bdev["uuid"], bdev["aliases"]) == (uuid, uuid, ["lvs/a"])
    assert (bdev["product_name"], bdev["num_blocks"], store.free) == (
        "Logical Volume",
        2 * CLUSTER // 512,
        29,
    )
    assert store.details("a") == {
        "lvol_store_uuid": store.uuid,
        "base_bdev": store.base,
        "thin_provision": False,
        "num_allocated_clusters": 2,
        "snapshot": False,
        "clone": False,
        "esnap_clone": False,
    }
    store.snapshot("a", "s")
    store.clone("s", "b")
    assert (store.details("s")["clones"], store.details("b")["base_snapshot"]) == (["a", "b"], "s")
    assert (
        store.volumes()["a"].items() >= {"uuid": uuid, "is_clone": True, "is_thin_provisioned": True}.items()
    )

    target.rpc("bdev_lvol_rename", old_name=uuid, new_name="c")
    target.rpc("bdev_lvol_rename_lvstore", old_name="lvs", new_name="new")
    before = target.rpc("bdev_get_bdevs"), target.rpc("bdev_lvol_get_lvols")
    assert [each["aliases"] for each in before[0][1:]] == [["new/c"], ["new/s"], ["new/b"]]
    store.reload()
    after = target.rpc("bdev_get_bdevs"), target.rpc("bdev_lvol_get_lvols")
    assert after == before


def test_failures_have_the_codes_and_words_of_spdk(target, store):
    store.create("a")
    store.snapshot("a", "s")
    store.clone("s", "b")
    other, _ = target.create_bdev()
    create = {"lvs_name": "lvs", "lvol_name": "x", "size_in_mib": 4}
    for method, params, code, number in [
        ("create_lvstore", {"bdev_name": "none", "lvs_name": "x"}, None, errno.ENODEV),
        ("create_lvstore", {"bdev_name": store.base, "lvs_name": "x"}, None, errno.EPERM),
        ("create_lvstore", {"bdev_name": other, "lvs_name": "lvs"}, None, errno.EEXIST),
        ("create_lvstore", {"bdev_name": other, "lvs_name": "x" * 64}, None, errno.EINVAL),
        ("create_lvstore", {"bdev_name": other, "lvs_name": "x", "cluster_sz": 5000}, None, errno.EINVAL),
        ("create_lvstore", {"bdev_name": other, "lvs_name": "x", "cluster_sz": 16 * MiB}, None, errno.ENOSPC),
        ("delete_lvstore", {"lvs_name": "lvs", "uuid": store.uuid}, None, errno.EINVAL),
        ("delete_lvstore", {"lvs_name": "none"}, None, errno.ENODEV),
        ("create", create | {"lvol_name": "a"}, None, errno.EEXIST),
        ("create", create | {"size": 1}, None, errno.EINVAL),
        ("create", create | {"size_in_mib": 128}, INVALID_PARAMS, errno.ENOSPC),
        ("resize", {"name": "lvs/s", "size_in_mib": 4}, INVALID_PARAMS, errno.EPERM),
        ("resize", {"name": "lvs/none", "size_in_mib": 4}, None, errno.ENODEV),
        ("snapshot", {"lvol_name": "lvs/s", "snapshot_name": "x"}, INVALID_PARAMS, errno.EINVAL),
        ("snapshot", {"lvol_name": "lvs/a", "snapshot_name": "b"}, INVALID_PARAMS, errno.EEXIST),
        ("clone", {"snapshot_name": "lvs/a", "clone_name": "x"}, INVALID_PARAMS, errno.EINVAL),
        ("clone_bdev", {"bdev": "lvs/s", "lvs_name": "lvs", "clone_name": "x"}, INVALID_PARAMS, errno.EINVAL),
        ("rename", {"old_name": "lvs/a", "new_name": "b"}, INVALID_PARAMS, errno.EEXIST),
        ("decouple_parent", {"name": "lvs/s"}, INVALID_PARAMS, errno.EINVAL),
        ("set_parent", {"lvol_name": "lvs/a", "parent_name": "lvs/s"}, INVALID_PARAMS, errno.EEXIST),
        ("set_parent", {"lvol_name": "lvs/s", "parent_name": "lvs/s"}, INVALID_PARAMS, errno.EINVAL),
        ("delete", {"name": "lvs/s"}, -32603, errno.EPERM),
        ("check_shallow_copy", {"operation_id": 7}, None, errno.ENODEV),
    ]:
        error = refusal(target, f"bdev_lvol_{method}", **params)
        assert (error.code, os.strerror(number) in str(error)) == (code or -number, True), (method, error)
    assert "Lvol store x not found" in str(
        refusal(target, "bdev_lvol_rename_lvstore", old_name="x", new_name="y")
    )
    assert list(store.volumes()) == ["a", "s", "b"]


def test_snapshots_keep_their_contents_and_clones_go_their_own_way(store):
    volume = store.disk("a")
    volume.write(0, pattern(1, 4 * PAGE))
    store.snapshot("a", "s")
    store.clone("s", "b")
    snapshot, clone = store.open("s"), store.open("b")
    volume.write(PAGE, pattern(2))
    clone.write(PAGE + 512, pattern(3, 512))
    snapshot.write(0, ZEROS, status=Status.WRITE_PROTECTED)
    old = pattern(1, 4 * PAGE)
    expected = {
        snapshot: old,
        volume: old[:PAGE] + pattern(2) + old[2 * PAGE :],
        clone: old[: PAGE + 512] + pattern(3, 512) + old[PAGE + 1024 :],
    }
    assert {disk: disk.read(0, 4 * PAGE) for disk in expected} == expected
    store.reload()
    store.wait_until_served()
    assert {disk: disk.reconnect().read(0, 4 * PAGE) for disk in expected} == expected


def test_inflate_and_decouple_answer_with_the_final_relations_and_copy_later(store):
    volume = store.disk("a")
    for number in range(3):
        volume.write(number * CLUSTER, pattern(number))
        store.snapshot("a", f"s{number}")
    store.do("decouple_parent", "a")
    assert (store.details("a")["base_snapshot"], store.details("a")["thin_provision"]) == ("s1", True)
    store.do("inflate", "a")
    assert store.details("a").items() >= {"clone": False, "num_allocated_clusters": 4}.items()
    for number in range(3):
        store.do("delete", f"s{number}")
    store.settle()
    assert [volume.read(number * CLUSTER) for number in range(4)] == [*map(pattern, range(3)), ZEROS]
    assert store.free == 27


def test_a_clone_that_shrinks_and_grows_does_not_show_its_parent_again(store):
    volume = store.disk("a")
    volume.write(3 * CLUSTER, pattern(1))
    store.snapshot("a", "s")
    volume.write(2 * CLUSTER, pattern(2))
    store.do("resize", "a", size_in_mib=0)
    store.reload()
    assert (store.volumes()["a"]["size"], store.free) == (0, 30)
    store.do("resize", "a", size=16 * MiB)
    store.wait_until_served()
    assert volume.reconnect().read(2 * CLUSTER) == volume.read(3 * CLUSTER) == ZEROS


def test_a_revert_keeps_the_identity_and_the_later_snapshots(target, store):
    uuid = store.create("a")
    volume = store.open("a")
    for number in (1, 2):
        volume.write(0, pattern(number))
        store.snapshot("a", f"s{number}")
    volume.write(CLUSTER, pattern(3))
    names = {"lvol_name": "lvs/a", "snapshot_name": "lvs/s1"}
    assert "may have lvs/a mounted" in str(refusal(target, "heddle_lvol_revert", **names))
    assert volume.read(CLUSTER) == pattern(3)
    target.rpc("heddle_lvol_revert", **names, force=True)
    assert (volume.read(0), volume.read(CLUSTER)) == (pattern(1), ZEROS)
    assert (store.volumes()["a"]["uuid"], store.free, store.open("s2").read(0)) == (uuid, 29, pattern(2))


def test_a_read_through_empty_snapshots_follows_a_change_far_below(target, store):
    for name in "xy":
        store.disk(name).write(0, pattern(name))
        store.snapshot(name, f"{name}0")
    store.clone("x0", "a")
    for number in range(3):
        store.snapshot("a", f"s{number}")
    volume = store.open("a")
    assert volume.read(0) == pattern("x")
    target.rpc("bdev_lvol_set_parent", lvol_name="lvs/s0", parent_name="lvs/y0")
    assert volume.read(0) == pattern("y")
    store.do("decouple_parent", "s0")
    store.settle()
    for name in ("y", "y0"):
        store.do("delete", name)
    assert volume.read(0) == pattern("y")


def test_a_group_snapshot_is_taken_whole_or_not_at_all_under_load(target, store):
    disks = [store.disk(name) for name in "ab"]
    group = {"lvol_names": ["lvs/a", "lvs/b"]}
    with Load(disks[0].io) as first, Load(disks[1].io) as second:
        refusal(target, "heddle_lvol_snapshot_group", **group, snapshot_names=["x", "a"])
        assert list(store.volumes()) == ["a", "b"]
        uuids = target.rpc("heddle_lvol_snapshot_group", **group, snapshot_names=["x", "y"])
        first.advance()
        second.advance()
    assert uuids == [store.volumes()[name]["uuid"] for name in "xy"]


@pytest.mark.parametrize("rounds", [3, pytest.param(40, marks=pytest.mark.full)])
def test_a_group_snapshot_keeps_the_order_of_writes_across_its_volumes(target, connect, rounds):
    """A host writes a counter to each volume in turn, so at any instant the first ones are ahead by one."""
    store = Store(target, connect, kind="malloc", size=32 * MiB, cluster_sz=64 * 1024)
    names, done, stops = "abc", [0], threading.Event()
    disks = [store.disk(name, MiB) for name in names]

    def count():
        while not stops.is_set():
            for disk in disks:
                disk.write(0, (done[0] + 1).to_bytes(PAGE, "little"))
            done[0] += 1

    writer, least = threading.Thread(target=count), [0]
    writer.start()
    try:
        for number in range(rounds):
            wait_until(lambda: done[0] > least[-1], "the writes to go on")
            least.append(done[0])
            target.rpc(
                "heddle_lvol_snapshot_group",
                lvol_names=[store / name for name in names],
                snapshot_names=[f"{name}{number}" for name in names],
            )
    finally:
        stops.set()
        writer.join()
    for number in range(rounds):
        a, b, c = (int.from_bytes(store.open(f"{name}{number}").read(0), "little") for name in names)
        assert least[number + 1] <= c <= b <= a <= c + 1


def test_a_backup_takes_only_what_has_changed(make_target, target, store, connect):
    remote = make_target().export(size=16 * MiB)
    target.rpc("bdev_nvme_attach_controller", name="N", subnqn=remote.nqn, **remote.listen_address)
    volume = store.disk("a")
    volume.write(0, pattern(1, 8 * PAGE))
    store.snapshot("a", "s1")
    volume.write(PAGE, pattern(2))
    volume.deallocate(4 * PAGE, PAGE)
    store.snapshot("a", "between")
    volume.write(CLUSTER, pattern(3))
    store.snapshot("a", "s2")

    pair = {"name": "lvs/s2", "base_name": "lvs/s1"}
    changes = [(PAGE, PAGE, False), (4 * PAGE, PAGE, True), (CLUSTER, PAGE, False)]
    ranges = [dict(zip(("offset", "length", "is_zero"), each, strict=True)) for each in changes]
    assert target.rpc("heddle_lvol_get_changes", **pair) == {"ranges": ranges}
    page = target.rpc("heddle_lvol_get_changes", **pair, max_ranges=2)
    assert page == {"ranges": ranges[:2], "next_offset": CLUSTER}
    assert target.rpc("heddle_lvol_get_changes", **pair, offset=CLUSTER) == {"ranges": ranges[2:]}

    def copy(**params):
        before = target.rpc("bdev_get_iostat", name="Nn1")["bdevs"][0]["bytes_written"]
        started = target.rpc("heddle_lvol_start_copy_changes", dst_bdev_name="Nn1", **params)
        assert wait_for_copy(target, **started)["state"] == "complete"
        return target.rpc("bdev_get_iostat", name="Nn1")["bdevs"][0]["bytes_written"] - before

    assert copy(src_lvol_name="lvs/s1") == 8 * PAGE
    assert copy(src_lvol_name="lvs/s2", base_lvol_name="lvs/s1") <= 3 * PAGE
    backup = Disk(remote, connect)
    assert (backup.read(0, 9 * PAGE), backup.read(CLUSTER)) == (volume.read(0, 9 * PAGE), pattern(3))


def test_a_replica_is_rebuilt_by_a_shallow_copy_and_set_parent(target, store):
    volume = store.disk("a")
    volume.write_all({0: pattern(1), CLUSTER: pattern(2)})
    store.snapshot("a", "s1")
    volume.write(CLUSTER + PAGE, pattern(3))
    store.snapshot("a", "s2")
    store.create("b")
    started = target.rpc("bdev_lvol_start_shallow_copy", src_lvol_name="lvs/s2", dst_bdev_name="lvs/b")
    assert wait_for_copy(target, **started) == {
        "state": "complete",
        "copied_clusters": 1,
        "total_clusters": 1,
    }
    replica = store.open("b")
    assert (replica.read(0), replica.read(CLUSTER, 2 * PAGE)) == (ZEROS, pattern(2) + pattern(3))
    target.rpc("bdev_lvol_set_parent", lvol_name="lvs/b", parent_name="lvs/s1")
    assert replica.read(0) == pattern(1)


def test_zeros_in_a_shallow_copy_hide_the_later_parent(target, connect):
    store = Store(target, connect, cluster_sz=MiB)
    volume = store.disk("a")
    volume.write_all({0: pattern(1), MiB: pattern(2)})
    store.snapshot("a", "s1")
    volume.deallocate(0, MiB)
    volume.write(MiB, ZEROS)
    store.snapshot("a", "s2")
    store.create("b")
    started = target.rpc("bdev_lvol_start_shallow_copy", src_lvol_name="lvs/s2", dst_bdev_name="lvs/b")
    assert wait_for_copy(target, **started)["state"] == "complete"
    target.rpc("bdev_lvol_set_parent", lvol_name="lvs/b", parent_name="lvs/s1")
    replica = store.open("b")
    assert replica.read(0) == replica.read(MiB) == ZEROS


def test_a_backup_of_a_volume_that_has_grown_covers_the_new_part(target, store):
    volume = store.disk("a", CLUSTER)
    store.snapshot("a", "s1")
    store.do("resize", "a", size=4 * CLUSTER)
    volume.write(2 * CLUSTER, pattern(1))
    store.snapshot("a", "s2")
    changes = target.rpc("heddle_lvol_get_changes", name="lvs/s2", base_name="lvs/s1")["ranges"]
    assert [(each["offset"], each["length"], each["is_zero"]) for each in changes] == [
        (CLUSTER, CLUSTER, True),
        (2 * CLUSTER, PAGE, False),
        (2 * CLUSTER + PAGE, 2 * CLUSTER - PAGE, True),
    ]
    path = target.directory / "backup"
    path.write_bytes(bytes(CLUSTER) + b"x" * 3 * CLUSTER)
    target.create_bdev("aio", path=path, name="backup")
    pair = {"src_lvol_name": "lvs/s2", "base_lvol_name": "lvs/s1"}
    started = target.rpc("heddle_lvol_start_copy_changes", **pair, dst_bdev_name="backup")
    assert wait_for_copy(target, **started) == {
        "state": "complete",
        "copied_clusters": 3,
        "total_clusters": 3,
    }
    assert path.read_bytes().strip(b"\0") == pattern(1).strip(b"\0")


def copy_onto(target, method, destination, **params):
    started = target.rpc(method, dst_bdev_name=destination, **params)
    assert wait_for_copy(target, **started)["state"] == "complete"


@pytest.mark.parametrize("method", ["heddle_lvol_start_copy_changes", "bdev_lvol_start_shallow_copy"])
def test_a_copy_overwrites_a_store_or_an_array_only_by_force(target, store, method):
    store.disk("a", CLUSTER).write(0, pattern(1))
    store.snapshot("a", "s")
    for signature in ("HEDDLEVS", "SPDKBLOB", "HEDLRAID"):
        path, image = target.directory / signature, signature.encode().ljust(CLUSTER, b"\0")
        path.write_bytes(image)
        target.create_bdev("aio", path=path, name=signature, examine=False)
        assert "give force" in str(refusal(target, method, src_lvol_name="lvs/s", dst_bdev_name=signature))
        assert path.read_bytes() == image
        copy_onto(target, method, signature, src_lvol_name="lvs/s", force=True)
        assert path.read_bytes()[:PAGE] == pattern(1)


def test_a_store_inside_a_volume_does_not_stop_its_later_backups(target, store):
    method, volume = "heddle_lvol_start_copy_changes", store.disk("a", CLUSTER)
    for name in ("s1", "s2"):
        volume.write(0, b"HEDDLEVS" + pattern(name, PAGE - 8))
        store.snapshot("a", name)
    backup, path = target.create_bdev("aio", CLUSTER)
    for _ in range(2):
        copy_onto(target, method, backup, src_lvol_name="lvs/s1")
    # It is another store than the one in s2.
    assert "give force" in str(refusal(target, method, src_lvol_name="lvs/s2", dst_bdev_name=backup))
    for _ in range(2):
        copy_onto(target, method, backup, src_lvol_name="lvs/s2", base_lvol_name="lvs/s1")
    assert path.read_bytes()[:PAGE] == volume.read(0)


def test_a_remote_base_with_a_write_cache_is_refused(make_target, target):
    other = make_target()
    remote = other.export_bdev(other.create_bdev("aio", 16 * MiB, write_cache=True)[0])
    attach = {"name": "N", "subnqn": remote.nqn, **remote.listen_address}
    target.rpc("bdev_nvme_attach_controller", **attach)
    target.rpc("bdev_lvol_create_lvstore", bdev_name="Nn1", lvs_name="lvs")
    target.rpc("bdev_nvme_detach_controller", name="N")
    target.rpc("bdev_nvme_attach_controller", **attach, write_cache=True)
    target.rpc("bdev_wait_for_examine")
    (unloaded,) = target.rpc("heddle_lvol_get_unloaded")
    error = refusal(target, "bdev_lvol_create_lvstore", bdev_name="Nn1", lvs_name="x", force=True)
    assert "without write_cache" in unloaded["cause"] and "without write_cache" in str(error)
    members = ["Nn1", target.create_bdev("aio", 16 * MiB, block_size=remote.block_size)[0]]
    target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=members)
    error = refusal(target, "bdev_lvol_create_lvstore", bdev_name="md", lvs_name="x", force=True)
    assert "without write_cache" in str(error)


def test_a_clone_of_a_bdev_is_degraded_without_it_until_it_is_inflated(target, store):
    path = target.directory / "image"
    path.write_bytes(pattern(1) * (CLUSTER // PAGE))
    target.create_bdev("aio", path=path, name="image")
    target.rpc("bdev_lvol_clone_bdev", bdev="image", lvs_name="lvs", clone_name="a")
    store.open("a").write(512, pattern(2, 512))
    assert (
        store.details("a")["external_snapshot_name"] == target.rpc("bdev_get_bdevs", name="image")[0]["uuid"]
    )
    assert "in use by its clones" in str(
        refusal(target, "bdev_split_create", base_bdev="image", split_count=1)
    )

    target.rpc("bdev_aio_delete", name="image")
    wait_until(lambda: store.volumes()["a"]["is_degraded"], "the clone to go offline")
    store.reload("stop")
    assert (store.volumes()["a"]["is_degraded"], pending(target)) == (True, {})
    target.create_bdev("aio", path=path, name="image")
    target.rpc("bdev_get_bdevs", name="lvs/a", timeout=60000)
    store.do("inflate", "a")
    target.rpc("bdev_aio_delete", name="image")
    assert store.open("a").read(0, 2 * PAGE) == pattern(1)[:512] + pattern(2, 512) + pattern(1)[
        1024:
    ] + pattern(1)


@pytest.mark.parametrize("former", ["none", "snapshot", "bdev"])
def test_a_bdev_that_becomes_the_parent_shows_where_the_volume_has_not_written(target, store, former):
    for seed, name in enumerate(["old", "new"]):
        (target.directory / name).write_bytes(pattern(seed) * (2 * CLUSTER // PAGE))
        target.create_bdev("aio", path=target.directory / name, name=name)
    if former == "bdev":
        target.rpc("bdev_lvol_clone_bdev", bdev="old", lvs_name="lvs", clone_name="a")
    else:
        store.create("a", 2 * CLUSTER)
    disk = store.open("a")
    if former == "snapshot":
        disk.write(CLUSTER, pattern(2))
        store.snapshot("a", "s")
    disk.write(0, pattern(3))
    params = {"lvol_name": "lvs/a", "parent_name": "new"}
    target.rpc("bdev_lvol_set_parent_bdev", **params)
    assert "already" in str(refusal(target, "bdev_lvol_set_parent_bdev", **params))
    target.rpc("bdev_aio_delete", name="old")
    expected = pattern(3) + pattern(1), pattern(1)
    assert (disk.read(0, 2 * PAGE), disk.read(CLUSTER)) == expected
    disk.write(2 * PAGE, pattern(4))
    store.reload()
    store.wait_until_served()
    assert (disk.reconnect().read(0, 2 * PAGE), disk.read(CLUSTER)) == expected
    assert (store.details("a")["esnap_clone"], store.details("a")["clone"]) == (True, False)
    assert (target.directory / "new").read_bytes() == pattern(1) * (2 * CLUSTER // PAGE)


@pytest.mark.parametrize("user", ["part", "mirror", "clone"])
def test_a_volume_does_not_shrink_under_what_lies_on_it(target, store, connect, user):
    store.create("a")
    if user == "part":
        target.rpc("bdev_split_create", base_bdev="lvs/a", split_count=2)
    elif user == "mirror":
        store.create("b")
        target.rpc("bdev_raid_create", name="mirror", raid_level="raid1", base_bdevs=["lvs/a", "lvs/b"])
    else:
        Store(target, connect, name="other")
        target.rpc("bdev_lvol_clone_bdev", bdev="lvs/a", lvs_name="other", clone_name="c")
    assert "in use by" in str(refusal(target, "bdev_lvol_resize", name="lvs/a", size=CLUSTER))
    assert store.volumes()["a"]["size"] == 16 * MiB


@pytest.mark.parametrize("what", ["volume", "store", "base"])
def test_a_deletion_removes_the_namespace_for_good(target, store, what):
    volume = store.disk("a")
    volume.write(0, pattern(1))
    if what == "volume":
        store.do("delete", "a")
    elif what == "store":
        target.rpc("bdev_lvol_delete_lvstore", uuid=store.uuid)
    else:
        target.rpc("bdev_aio_delete", name=store.base)
        target.create_bdev("aio", path=store.path, name=store.base)
    assert volume.host.active_namespaces() == []
    store.reload()
    assert not pending(target)
    assert len(target.rpc("bdev_lvol_get_lvstores")) == (what != "store")
    assert len(target.rpc("bdev_lvol_get_lvols")) == (what == "base")


def test_the_creation_of_a_base_answers_when_its_volumes_are_there(make_target, connect):
    target = make_target()
    store = Store(target, connect)
    store.create("a")
    target.rpc("bdev_aio_delete", name=store.base)
    start = time.monotonic()
    target.rpc("bdev_aio_create", name=store.base, filename=str(store.path))
    has_given_up = time.monotonic() - start >= 2
    assert target.rpc("bdev_lvol_get_lvols") or has_given_up


def test_a_store_in_a_volume_comes_back(target, store, connect):
    store.create("a", 64 * MiB)
    inner = Store(target, connect, name="inner", base="lvs/a")
    disk = inner.disk("b")
    disk.write(0, pattern(1))
    store.reload()
    store.wait_until_served()
    assert disk.reconnect().read(0) == pattern(1)
    store.do("delete", "a")
    assert (len(target.rpc("bdev_lvol_get_lvstores")), disk.host.active_namespaces()) == (1, [])


@pytest.mark.parametrize(
    ("signature", "words"), [(b"SPDKBLOB", "SPDK's"), (b"HEDDLEVS", "superblocks are bad")]
)
def test_a_base_with_a_store_is_formatted_only_by_force(target, signature, words):
    path = target.directory / "disk"
    path.write_bytes(signature.ljust(16 * MiB, b"\0"))
    target.create_bdev("aio", path=path, name="disk")
    target.rpc("bdev_wait_for_examine")
    (unloaded,) = target.rpc("heddle_lvol_get_unloaded")
    assert unloaded["base_bdev"] == "disk" and words in unloaded["cause"]
    params = {"bdev_name": "disk", "lvs_name": "lvs"}
    assert "give force" in str(refusal(target, "bdev_lvol_create_lvstore", **params))
    assert path.read_bytes() == signature.ljust(16 * MiB, b"\0")
    target.rpc("bdev_lvol_create_lvstore", **params, force=True)
    assert not target.rpc("heddle_lvol_get_unloaded")
