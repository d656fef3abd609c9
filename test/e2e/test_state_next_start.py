"""Changing a transport's options and the start-up settings of a target that has a state directory."""

import json
import re

import pytest

from support import KiB, wait_until
from support.control import NQN, entry, pending, refusal, snapshot, write_journal
from support.paths import ROOT
from support.raw import Identity, reservations

SET = "heddle_set_for_next_start"
TRANSPORT = "nvmf_create_transport"


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state")


def save(target, method, **params):
    target.rpc(SET, method=method, params=params)


def crash(target):
    target.kill()
    return target.start()


def test_the_manuals_command_changes_a_transport_at_the_next_start_and_loses_nothing(target, connect):
    target.create_transport(max_queue_depth=256)
    export, identity = target.export("aio"), Identity()
    connect(export, identity).io.execute(*reservations.register(0, new_key=7, persistence=3))
    before = snapshot(target)
    (running,) = target.rpc("nvmf_get_transports")
    method, params = re.search(
        rf"heddlectl {SET} (\w+) '(.*?)'", (ROOT / "doc/state.md").read_text()
    ).groups()
    target.ctl(SET, method, params)
    assert target.rpc("nvmf_get_transports") == [running]
    assert connect(export).controller.ioccsz == (64 + 16 * KiB) // 16
    assert re.search(f"already exists.*{SET}", refusal(target, TRANSPORT, trtype="TCP").message)
    crash(target)
    assert target.rpc("nvmf_get_transports") == [running | json.loads(params)]
    host = connect(export, identity)
    assert host.controller.ioccsz == (64 + 64 * KiB) // 16
    assert len(reservations.report(host.io).keys) == 1
    assert snapshot(target)["subsystems"] == before["subsystems"]


def test_the_older_name_of_an_option_replaces_the_saved_newer_one(target):
    target.create_transport(max_io_qpairs_per_ctrlr=8)
    save(target, TRANSPORT, trtype="tcp", max_qpairs_per_ctrlr=4)
    assert crash(target).rpc("nvmf_get_transports")[0]["max_io_qpairs_per_ctrlr"] == 3


def test_start_up_settings_apply_at_the_next_start(target):
    def has_placement():
        return "placement" in target.rpc("nvmf_get_stats")["poll_groups"][0]["transports"][0]

    target.create_transport()
    assert SET in refusal(target, "iobuf_set_options", small_pool_count=4096).message
    save(target, "sock_impl_set_options", impl_name="posix", enable_placement_id=2)
    save(target, "iobuf_set_options", small_pool_count=4096)
    save(target, "iobuf_set_options", large_pool_count=256)
    assert not has_placement()
    crash(target)
    assert has_placement()
    pools = entry("iobuf_set_options", small_pool_count=4096, large_pool_count=256)
    assert target.rpc("framework_get_config", name="iobuf") == [pools]


def test_what_could_not_be_restored_is_refused_and_changes_nothing(target, tmp_path):
    target.export()
    target.export()
    journal = (tmp_path / "state/journal").read_bytes()
    for method, params, cause in [
        (TRANSPORT, {"trtype": "TCP", "max_io_size": 100000}, "power of two"),
        (TRANSPORT, {"trtype": "TCP", "max_io_size": 4096}, "must be from 8192"),
        (TRANSPORT, {"trtype": "TCP", "sock_priority": 17}, "from 0 to 16"),
        (TRANSPORT, {"trtype": "TCP", "busy_poll_budget": 8}, "need busy_poll_usecs"),
        (TRANSPORT, {"trtype": "TCP", "colour": 1}, "no parameter 'colour'"),
        (TRANSPORT, {"trtype": "RDMA"}, "transport RDMA does not exist"),
        (TRANSPORT, {}, "'trtype' is missing"),
        ("nvmf_set_max_subsystems", {"max_subsystems": 1}, "there are 2 subsystems"),
        ("nvmf_set_config", {"discovery_filter": "none"}, "must be match_any"),
        ("nvmf_create_subsystem", {"nqn": NQN}, "call it directly"),
        ("framework_start_init", {}, "neither a start-up setting"),
        (SET, {}, "neither a start-up setting"),
        ("iobuf_set_option", {}, "the nearest is 'iobuf_set_options'"),
    ]:
        assert cause in refusal(target, SET, method=method, params=params).message
    assert (tmp_path / "state/journal").read_bytes() == journal


def test_subsystems_made_after_a_lower_limit_was_saved_come_back(target):
    save(target, "nvmf_set_max_subsystems", max_subsystems=1)
    for name in "ab":
        target.rpc("nvmf_create_subsystem", nqn=NQN + name)
    before = snapshot(target)
    assert snapshot(crash(target)) == before
    assert "there are 2 subsystems" in refusal(target, "nvmf_create_subsystem", nqn=NQN).message


def test_a_pending_transport_is_tried_with_its_new_options(make_target, tmp_path):
    write_journal(tmp_path / "state", {"transport\tTCP": entry(TRANSPORT, trtype="TCP", sock_priority=17)})
    target = make_target("--state-dir", tmp_path / "state")
    assert list(pending(target)) == ["transport TCP"]
    save(target, TRANSPORT, trtype="TCP", sock_priority=3)
    wait_until(lambda: not pending(target), "the transport to be restored")
    assert target.rpc("nvmf_get_transports")[0]["sock_priority"] == 3


def test_it_needs_a_state_directory_and_a_method_that_is_allowed(make_target, tmp_path):
    crdt = entry("nvmf_set_crdt", crdt1=1)
    assert "without --state-dir" in refusal(make_target(), SET, **crdt).message
    allowed = f"{SET},rpc_get_methods,spdk_get_version,framework_wait_init"
    narrow = make_target("--state-dir", tmp_path / "state", "--rpcs-allowed", allowed)
    assert "does not name 'nvmf_set_crdt'" in refusal(narrow, SET, **crdt).message
