"""Every method for volumes, with each of its allocations and system calls failing in turn."""

import contextlib

import pytest

from support import MiB, RpcClient, RpcError, wait_until
from support.lvol import Store, wait_for_copy

STORE = {"lvs_name": "lvs"}
CLONE = {"name": "lvs/a"}
COPY = {"src_lvol_name": "lvs/s", "dst_bdev_name": "ram"}

# Volume "a" is a clone of snapshot "s", and "b" is thin.
CASES = {
    "bdev_lvol_create_lvstore": {"bdev_name": "ram", "lvs_name": "new", "cluster_sz": MiB},
    "bdev_lvol_delete_lvstore": STORE,
    "bdev_lvol_rename_lvstore": {"old_name": "lvs", "new_name": "new"},
    "bdev_lvol_grow_lvstore": STORE,
    "bdev_lvol_get_lvstores": {},
    "heddle_lvol_set_warning_level": STORE | {"percent": 5},
    "heddle_lvol_get_unloaded": {},
    "bdev_lvol_create": STORE | {"lvol_name": "new", "size_in_mib": 1},
    "bdev_lvol_resize": CLONE | {"size_in_mib": 1},
    "bdev_lvol_snapshot": {"lvol_name": "lvs/a", "snapshot_name": "new"},
    "heddle_lvol_snapshot_group": {"lvol_names": ["lvs/a", "lvs/b"], "snapshot_names": ["x", "y"]},
    "bdev_lvol_clone": {"snapshot_name": "lvs/s", "clone_name": "new"},
    "bdev_lvol_clone_bdev": STORE | {"bdev": "ram", "clone_name": "new"},
    "heddle_lvol_revert": {"lvol_name": "lvs/b", "snapshot_name": "lvs/s"},
    "bdev_lvol_rename": {"old_name": "lvs/a", "new_name": "new"},
    "bdev_lvol_set_read_only": CLONE,
    "bdev_lvol_inflate": CLONE,
    "bdev_lvol_decouple_parent": CLONE,
    "bdev_lvol_set_parent": {"lvol_name": "lvs/b", "parent_name": "lvs/s"},
    "bdev_lvol_set_parent_bdev": {"lvol_name": "lvs/b", "parent_name": "ram"},
    "bdev_lvol_delete": {"name": "lvs/s"},
    "bdev_lvol_get_lvols": {},
    "heddle_lvol_get_changes": {"name": "lvs/s"},
    "heddle_lvol_start_copy_changes": COPY,
    "bdev_lvol_start_shallow_copy": COPY,
    "bdev_lvol_check_shallow_copy": {"operation_id": 1 << 30},
}


def test_every_method_for_volumes_has_a_case(target):
    assert set(CASES) == {name for name in target.rpc("rpc_get_methods") if "_lvol_" in name}


def state(target):
    keys = ("alias", "size", "parent", "is_thin_provisioned", "is_read_only", "is_esnap_clone")
    stores = [(each["name"], each["warning_percent"]) for each in target.rpc("bdev_lvol_get_lvstores")]
    return stores, [[each.get(key) for key in keys] for each in target.rpc("bdev_lvol_get_lvols")]


def prepare(target):
    target.create_bdev(size=2 * MiB, name="ram")
    store = Store(target, None, 8 * MiB, "malloc", cluster_sz=MiB)
    for name in "ab":
        store.create(name, 2 * MiB)
    store.snapshot("a", "s")
    return store


def ask(target, point, method):
    with point, RpcClient(target.socket) as client, contextlib.suppress(ConnectionError):
        client.send(method, **CASES[method])
        return client.receive()
    return {}


@pytest.mark.parametrize(
    "method",
    [name if name == "bdev_lvol_snapshot" else pytest.param(name, marks=pytest.mark.full) for name in CASES],
)
def test_a_call_is_whole_or_changes_nothing(failures, make_target, method):
    # DPDK does not survive a failed malloc() while it maps hugepages.
    target = make_target("--no-huge", env=failures.environment)
    outcomes, copies = [], []

    def attempt(point):
        store = prepare(target)
        before = state(target)
        response = ask(target, point, method)
        # A copy's result is kept until it is asked for, also if the answer to its start was lost.
        with contextlib.suppress(RpcError):
            wait_for_copy(target, len(copies) + 1)
            copies.append(response)
        if not outcomes:
            outcomes.append(state(target))
        message = response.get("error", {}).get("message", "")
        if "result" in response or "was carried out" in message or "has changed" in message:
            assert state(target) == outcomes[0]
        elif response.get("id") is None or "in effect" in message:
            wait_until(lambda: state(target) in (before, outcomes[0]))
        else:
            assert state(target) == before, message
        for name in (store.base, "ram"):
            target.rpc("bdev_malloc_delete", name=name)

    attempt(failures.nowhere())
    failures.sweep(attempt, target.process)
