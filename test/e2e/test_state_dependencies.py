"""What depends on a bdev: it waits for the bdev, is restored after it, and is deleted with it."""

import pytest

from support import BUILD, wait_until
from support.backends import latencies, saved_bdev_calls
from support.control import entry, pending, read_journal, refusal, write_journal


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def target(make_target, state):
    return make_target("--state-dir", state, "--module", BUILD / "test/e2e/modules/libpair.so")


def crash(target):
    target.kill()
    return target.start()


def names(target):
    return {bdev["name"] for bdev in target.rpc("bdev_get_bdevs")}


def create_delay(target, name, base):
    return target.rpc("bdev_delay_create", name=name, base_bdev_name=base, **latencies(1e-6, 1e-6))


def export_pair(target, **params):
    """A subsystem with a pair as namespace 1 and a null device as namespace 2; and the second base's file."""
    target.create_bdev("null", name="first")
    _, path = target.create_bdev("aio", name="second")
    target.rpc("bdev_pair_create", name="pair", base_bdev_name="first", second="second", **params)
    export = target.export_bdev("pair")
    target.add_namespace(export.nqn, target.create_bdev("null", name="healthy")[0])
    return export, path


@pytest.mark.parametrize("when", ["at once", "while it is missing", "in a state without its claims"])
def test_deleting_a_modules_second_base_leaves_the_rest_of_the_subsystem_served(target, state, connect, when):
    export, path = export_pair(target)
    if when == "while it is missing":
        path.unlink()
        assert "bdev pair" in pending(crash(target))
        assert "claimed" not in str(target.rpc("heddle_get_pending"))
    elif when == "in a state without its claims":
        target.kill()
        calls = read_journal(state).items()
        write_journal(state, {key: entry(call["method"], **call["params"]) for key, call in calls})
        target.start()
        wait_until(lambda: not pending(target), "the pair to be restored")
    target.rpc("bdev_aio_delete", name="second")
    assert "pair" not in str(saved_bdev_calls(target))
    assert not pending(crash(target))
    assert connect(export).active_namespaces() == [2]


def test_a_module_is_restored_after_all_its_bases_and_may_start_without_one(target, connect):
    export, path = export_pair(target, may_degrade=True)
    crash(target)
    wait_until(lambda: not pending(target), "the pair to be restored")
    assert target.rpc("bdev_get_bdevs", name="second")[0]["claimed"]
    path.unlink()
    crash(target)
    wait_until(lambda: list(pending(target)) == ["bdev second"], "the pair to start without it")
    target.rpc("bdev_aio_delete", name="second")
    assert connect(export).active_namespaces() == [1, 2]
    assert "pair" in str(saved_bdev_calls(target))


def test_a_waiting_layer_that_fails_is_pending_and_is_tried_again(target):
    for name in ("one", "two"):
        create_delay(target, name, "disk")
    assert not pending(crash(target))
    target.rpc("bdev_delay_update_latency", delay_bdev_name="one", latency_type="p99_read", latency_us=7)
    target.create_bdev("null", name="disk")
    assert names(target) == {"disk", "one"}
    assert "in use by bdev 'one'" in pending(target).get("bdev two", "")
    target.rpc("bdev_delay_delete", name="one")
    wait_until(lambda: names(target) == {"disk", "two"}, "the second layer to be made")
    assert not pending(target)


def test_a_layer_may_wait_for_a_uuid_and_is_deleted_with_that_bdev(target):
    uuid = "7C1F0A52-3B6E-4D19-9A44-0E5D2C8B61F3"
    target.rpc("bdev_split_create", base_bdev=uuid, split_count=1)
    create_delay(target, "slow", "diskp0")
    target.rpc("bdev_null_create", name="disk", num_blocks=8, block_size=512, uuid=uuid)
    assert names(target) == {"disk", "diskp0", "slow"}
    target.rpc("bdev_null_delete", name="disk")
    assert saved_bdev_calls(target) == []


def test_the_users_of_a_pending_splits_parts_are_deleted_with_its_base(target, connect):
    base, path = target.create_bdev("aio")
    _, part = target.rpc("bdev_split_create", base_bdev=base, split_count=2)
    export = target.export_bdev(part)
    target.rpc(
        "bdev_set_qos_limit", name=target.create_bdev("null", name=f"{base}p2")[0], rw_ios_per_sec=1000
    )
    path.unlink()
    assert "is pending" in refusal(crash(target), "bdev_error_create", base_name=f"{base}p0").message
    target.rpc("bdev_aio_delete", name=base)
    assert [call["method"] for call in saved_bdev_calls(target)] == ["bdev_null_create", "bdev_set_qos_limit"]
    assert connect(export).active_namespaces() == []
