"""The ways in which SPDK's store fails, each as a test of ours. test/unit/lvol cuts the power."""

import contextlib
import random
import threading

import pytest

from support import HEDDLECTL, GiB, MiB, RpcClient, RpcError, run, wait_until
from support.control import refusal
from support.lvol import PAGE, Disk, Store, damage, pattern, read_log
from support.raw import Status

CLUSTER = 4 * MiB
ZEROS = bytes(PAGE)
FUA = 1 << 30
SET_DATA = 3
CACHED = {"write_cache": True}


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state", cores=2)


@pytest.fixture
def store(target, connect):
    return Store(target, connect, bdev=CACHED)


def check(path, status):
    result = run(HEDDLECTL, "pool", "check", path, status=status)
    return result.stdout + result.stderr


def failing_store(target, connect):
    base, _ = target.create_bdev("aio", 32 * MiB, **CACHED)
    target.rpc("bdev_error_create", base_name=base)
    return Store(target, connect, base=f"EE_{base}")


def inject(store, io_type, count=1 << 30):
    store.target.rpc(
        "bdev_error_inject_error", name=store.base, io_type=io_type, error_type="failure", num=count
    )


def test_flush_and_fua_reach_the_base(target, connect):
    store = failing_store(target, connect)
    disk = store.disk("a")
    inject(store, "flush")
    disk.write(0, pattern(1))
    assert disk.io.wait(disk.io.submit_write(8, pattern(2), flags=FUA), None).status != Status.SUCCESS
    assert disk.flush(status=None).status != Status.SUCCESS
    inject(store, "clear")
    disk.flush()


def test_a_store_goes_on_when_its_base_works_again(target, connect):
    store = failing_store(target, connect)
    disk = store.disk("a")
    inject(store, "write")
    assert "cannot save" in str(refusal(target, "bdev_lvol_snapshot", lvol_name="lvs/a", snapshot_name="s"))
    assert disk.io.wait(disk.io.submit_write(0, pattern(1)), None).status != Status.SUCCESS
    assert disk.read(0) == ZEROS
    inject(store, "clear")
    disk.write(0, pattern(2))
    before = store.volumes()
    store.reload()
    store.wait_until_served()
    assert (store.volumes(), disk.reconnect().read(0)) == (before, pattern(2))


@pytest.mark.parametrize("superblock", [0, 64 * 1024])
def test_one_bad_copy_of_everything_loses_nothing_and_is_repaired(target, store, superblock):
    disk = store.disk("a")
    disk.write(0, pattern(1))
    assert "is in use" in check(store.path, 1)
    target.stop()
    assert "1 volumes use 1 of 31 clusters" in check(store.path, 0)
    damage(
        store.path,
        superblock,
        *(page.offsets[number % 2] for number, page in enumerate(read_log(store.path))),
    )
    assert "nothing is lost" in check(store.path, 1)
    store.reload()
    store.wait_until_served()
    assert disk.reconnect().read(0) == pattern(1)
    target.stop()
    check(store.path, 0)


def test_a_page_that_is_lost_takes_only_its_volume_offline(target, store):
    disks = {name: store.disk(name) for name in "ab"}
    disks["a"].write(0, pattern(1))
    store.snapshot("a", "s")
    disks["b"].write(0, pattern(2))
    disks["a"].write(0, pattern(3))
    target.stop()
    last = [page for page in read_log(store.path) if any(kind == SET_DATA for kind, _, _ in page.records)][-1]
    damage(store.path, *last.offsets)
    assert "Offline: lvs/a\n" in check(store.path, 1)
    store.reload()
    assert {name for name, each in store.volumes().items() if each["is_damaged"]} == {"a"}
    assert "volume 'a'" in target.log and store.info()["num_damaged_volumes"] == 1
    target.rpc("heddle_lvol_revert", lvol_name="lvs/a", snapshot_name="lvs/s")
    store.wait_until_served()
    assert [disks[name].reconnect().read(0) for name in "ab"] == [pattern(1), pattern(2)]
    store.reload()
    assert not any(each["is_damaged"] for each in store.volumes().values())


def test_a_held_write_spares_the_snapshot_when_the_base_is_deleted(target, connect):
    base, _ = target.create_bdev("aio", 32 * MiB)
    latencies = {f"{kind}_{io}_latency": 0 for kind in ("avg", "p99") for io in ("read", "write")}
    target.rpc("bdev_delay_create", base_bdev_name=base, name="slow", **latencies)
    store = Store(target, connect, base="slow")
    disk = store.disk("a", thin=False)
    free = store.free
    disk.write(0, pattern(1))
    for kind in ("avg_write", "p99_write"):
        target.rpc(
            "bdev_delay_update_latency", delay_bdev_name="slow", latency_type=kind, latency_us=30_000_000
        )
    with RpcClient(target.socket) as client:
        client.send("bdev_lvol_snapshot", lvol_name="lvs/a", snapshot_name="s")
        wait_until(lambda: store.free > free, "the snapshot to end the reservation")
        disk.io.submit_write(0, pattern(2))
        # The refusal of a later command shows that the write has arrived.
        assert disk.io.wait(disk.io.submit_read(1 << 40), None).status != Status.SUCCESS
        target.rpc("bdev_delay_delete", name="slow")
        client.receive()
    store.reload()
    assert store.open("s").read(0) == pattern(1)


class Churn(threading.Thread):
    """Takes and deletes snapshots until the target is gone."""

    def __init__(self, socket, prefix):
        super().__init__()
        self.client, self.prefix = RpcClient(socket), prefix
        self.alive, self.gone, self.error = set(), set(), None

    def run(self):
        with self.client, contextlib.suppress(ConnectionError):
            try:
                for number in range(1 << 30):
                    name = f"{self.prefix}.{number}"
                    self.client("bdev_lvol_snapshot", lvol_name="lvs/a", snapshot_name=name)
                    self.alive.add(name)
                    if number % 3 == 0:
                        self.client("bdev_lvol_inflate", name="lvs/a")
                    if len(self.alive) > 2:
                        name = self.alive.pop()
                        self.client("bdev_lvol_delete", name=f"lvs/{name}")
                        self.gone.add(name)
            except RpcError as error:
                self.error = error


@pytest.mark.parametrize("write_cache", [False, True])
@pytest.mark.parametrize("kills", [3, pytest.param(60, marks=pytest.mark.full)])
def test_a_kill_loses_no_acknowledged_write_or_operation(target, connect, write_cache, kills):
    store = Store(target, connect, 512 * MiB, bdev={"write_cache": write_cache}, cluster_sz=64 * 1024)
    disk = store.disk("a", MiB)
    chooser = random.Random(kills)
    allowed = {offset: {ZEROS} for offset in range(0, MiB, PAGE)}
    for number in range(kills):
        churn = Churn(target.socket, number)
        churn.start()
        waiting, left = {}, chooser.randrange(50, 300)
        while left > 0 or not (churn.gone or churn.error):
            offset = chooser.choice([each for each in allowed if each not in waiting])
            data = chooser.randbytes(PAGE)
            allowed[offset].add(data)
            waiting[offset] = (disk.io.submit_write(offset // 512, data), data)
            if len(waiting) == 8:
                offset = next(iter(waiting))
                request, data = waiting.pop(offset)
                disk.io.wait(request)
                allowed[offset] = {data}
                left -= 1
        target.kill()
        churn.join()
        store.reload()
        store.wait_until_served()
        names = set(store.volumes())
        assert (churn.error, churn.alive - names, churn.gone & names) == (None, set(), set())
        contents = disk.reconnect().read(0, MiB)
        for offset, versions in allowed.items():
            assert contents[offset : offset + PAGE] in versions, offset
            allowed[offset] = {contents[offset : offset + PAGE]}
    for name in store.volumes():
        store.do("delete", name, force=True)
    assert store.free == store.info()["total_data_clusters"]


def test_a_load_reads_only_the_metadata_in_use_in_large_reads(target, connect):
    store = Store(target, connect, 1024 * GiB, bdev=CACHED, clear_method="none")
    params = {"lvs_name": "lvs", "size": GiB, "thin_provision": True}
    target.rpc_batch(
        [
            {"id": n, "method": "bdev_lvol_create", "params": params | {"lvol_name": f"v{n}"}}
            for n in range(520)
        ]
    )
    store.reload()
    read = store.base_stats()
    assert len(store.volumes()) == len(target.rpc("bdev_get_bdevs")) - 1 == 520
    assert read["bytes_read"] < 9 * MiB and read["num_read_ops"] < 20


def test_writes_after_a_snapshot_copy_nothing(store):
    disk = store.disk("a", 32 * MiB)
    disk.write_all({offset: pattern(0, 128 * 1024) for offset in range(0, 32 * MiB, 128 * 1024)})
    store.snapshot("a", "s")
    before = store.base_stats()
    disk.write_all({block * PAGE: pattern(block) for block in random.Random(1).sample(range(8192), 512)})
    after = store.base_stats()
    assert after["bytes_read"] == before["bytes_read"]
    # At worst no two writes share a page of the log, which has two copies.
    assert after["bytes_written"] - before["bytes_written"] < 512 * 3 * PAGE + MiB


def test_unwritten_blocks_are_zeros_on_a_dirty_base(target, connect):
    path = target.directory / "dirty"
    path.write_bytes(b"\xee" * 16 * MiB)
    base, _ = target.create_bdev("aio", path=path)
    disk = Store(target, connect, base=base, clear_method="none").disk("a", CLUSTER, thin=False)
    disk.write(PAGE + 512, pattern(1, 512))
    assert disk.read(0, CLUSTER) == (bytes(PAGE + 512) + pattern(1, 512)).ljust(CLUSTER, b"\0")


def test_a_full_store_refuses_only_new_clusters(target, connect):
    store = Store(target, connect, 24 * MiB, bdev=CACHED)
    disk, other = store.disk("a", 64 * MiB), store.disk("b")
    other.write(0, pattern(9))
    for number in range(4):
        assert store.info()["above_warning_level"] == (number >= 3)
        disk.write(number * CLUSTER, pattern(number))
    disk.write(4 * CLUSTER, ZEROS, status=Status.CAPACITY_EXCEEDED)
    disk.write_all({0: pattern(5), PAGE: pattern(6)})
    assert (disk.read(0, 2 * PAGE), store.info()["refused_writes"]) == (pattern(5) + pattern(6), 1)
    namespace = disk.host.namespace()
    assert (namespace.nuse, namespace.nsfeat & 1) == (4 * CLUSTER // 512, 1)
    store.do("delete", "b")
    disk.write(4 * CLUSTER, pattern(7))
    assert disk.read(4 * CLUSTER, 2 * PAGE) == pattern(7) + ZEROS


def test_parallel_writes_and_trims_take_and_free_each_cluster_once(target, store, connect):
    disks = [store.disk("a", 31 * CLUSTER)]
    disks.append(Disk(disks[0].export, connect))
    for _ in range(2):
        requests = [
            (disk, disk.io.submit_write((cluster * CLUSTER + number * PAGE) // 512, pattern(cluster)))
            for cluster in range(31)
            for number, disk in enumerate(disks)
        ]
        for disk, request in requests:
            disk.io.wait(request)
        assert store.free == 0
        for disk, request in [(disk, disk.submit_deallocate(0, 31 * CLUSTER)) for disk in disks]:
            disk.io.wait(request)
        assert store.free == 31


def test_deallocated_pieces_add_up_and_zeros_take_no_cluster(store):
    disk = store.disk("a")
    disk.write_all({0: pattern(1), CLUSTER: pattern(2)})
    store.snapshot("a", "s")
    disk.write_all({0: pattern(3), 2 * PAGE: pattern(4)})
    disk.deallocate(0, PAGE)
    assert store.free == 28
    disk.deallocate(PAGE, 2 * PAGE)
    disk.write_zeroes(CLUSTER, 2 * CLUSTER)
    assert (store.free, disk.read(0, 3 * PAGE), disk.read(CLUSTER)) == (29, 3 * ZEROS, ZEROS)


def test_a_snapshot_with_clones_is_hidden_and_goes_with_them(store):
    disk = store.disk("a")
    disk.write(0, pattern(1))
    store.snapshot("a", "s")
    store.clone("s", "b")
    store.do("delete", "s", force=True)
    assert (list(store.volumes()), store.details("b")["clone"], store.free) == (["a", "b"], False, 30)
    disk.write(PAGE, pattern(2))
    store.do("delete", "b")
    store.settle()
    assert (disk.read(0, 2 * PAGE), store.free) == (pattern(1) + pattern(2), 30)


def test_a_deletion_answers_before_its_clusters_are_cleared(target, connect):
    store = failing_store(target, connect)
    store.disk("a").write(0, pattern(1))
    target.rpc("bdev_error_inject_error", name=store.base, io_type="unmap", error_type="pending", num=1)
    store.do("delete", "a")
    assert store.free == 7
    store.disk("b").write(0, pattern(2))


def test_a_store_grows_far_beyond_its_first_size(target, store):
    disk = store.disk("a", 1024 * GiB)
    for size in (400 * MiB, 64 * GiB, 1024 * GiB):
        with store.path.open("r+b") as file:
            file.truncate(size)
        target.rpc("bdev_aio_rescan", name=store.base)
        target.rpc("bdev_lvol_grow_lvstore", lvs_name="lvs")
        assert size * 0.989 < store.info()["total_data_clusters"] * CLUSTER < size
        disk.write(size - PAGE, pattern(size))
    store.create("thick", 1000 * GiB, thin=False)
    store.reload()
    store.wait_until_served()
    assert disk.reconnect().read(64 * GiB - PAGE) == pattern(64 * GiB)


def test_a_huge_volume_costs_no_memory_and_a_size_in_the_wrong_unit_is_refused(target, store):
    params = {"lvs_name": "lvs", "thin_provision": True}
    error = refusal(target, "bdev_lvol_create", **params, lvol_name="a", size_in_mib=10 * GiB)
    assert "is the size in bytes?" in str(error)
    before = target.process.resident_bytes()
    target.rpc("bdev_lvol_create", **params, lvol_name="a", size_in_mib=GiB)
    assert target.process.resident_bytes() - before < 8 * MiB
    disk = store.open("a")
    disk.write(GiB * MiB - PAGE, pattern(1))
    assert disk.read(GiB * MiB - PAGE) == pattern(1)
