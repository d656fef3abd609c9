"""A saved namespace whose disk is missing is not ready, and the rest of its subsystem is served."""

import struct

import pytest

from support import wait_until
from support.control import HOST, pending
from support.raw import Identity, Log, Status
from support.raw.nvme import Event

OPTIMIZED, INACCESSIBLE = 1, 3


@pytest.fixture
def target(make_target, tmp_path):
    return make_target("--state-dir", tmp_path / "state")


def add_disk(target, export, **namespace):
    bdev, path = target.create_bdev("aio")
    path.write_bytes(b"x" * 4096)
    target.add_namespace(export.nqn, bdev, **namespace)
    return path


def restart_without(target, path):
    """Returns a function that brings the file back."""
    target.kill()
    away = path.rename(path.with_suffix(".away"))
    target.start()
    return lambda: away.rename(path)


def ana_groups(host):
    log, groups, at = host.get_log(Log.ANA, 4096), {}, 16
    for _ in range(struct.unpack_from("<H", log, 8)[0]):
        group, count, _, state = struct.unpack_from("<IIQB", log, at)
        groups[group] = (state, list(struct.unpack_from(f"<{count}I", log, at + 32)))
        at += 32 + 4 * count
    return groups


@pytest.mark.parametrize("ana", [False, True])
def test_hosts_are_told_to_retry_the_missing_disk_and_use_the_others(target, connect, ana):
    export = target.export("aio", ana_reporting=ana)
    bring_back = restart_without(target, add_disk(target, export))
    host = connect(export)
    assert host.active_namespaces() == [1, 2]
    for cns in (0x00, 0x03, 0x08):
        host.identify(cns, 2, status=Status.NAMESPACE_NOT_READY)
    write = host.io.submit_write(0, bytes(512), nsid=2)
    host.io.write(0, bytes(512))
    assert not host.io.wait(write, status=Status.ANA_INACCESSIBLE if ana else Status.INTERNAL_PATH_ERROR).dnr

    event = host.request_event()
    bring_back()
    assert host.wait_event(event) == Event.NAMESPACE_CHANGED
    assert host.io.read(0, nsid=2) == b"x" * 512


@pytest.mark.parametrize(
    ("group", "groups"), [(1, {1: (OPTIMIZED, [1, 2])}), (5, {1: (OPTIMIZED, [1]), 5: (INACCESSIBLE, [2])})]
)
def test_its_ana_group_is_inaccessible_unless_another_member_is_served(target, connect, group, groups):
    export = target.export("aio", ana_reporting=True)
    bring_back = restart_without(target, add_disk(target, export, anagrpid=group))
    host = connect(export)
    assert ana_groups(host) == groups
    bring_back()
    wait_until(lambda: not pending(target), "the file to be found")
    assert ana_groups(host) == {number: (OPTIMIZED, nsids) for number, (_, nsids) in groups.items()}


def test_a_masked_disk_is_shown_only_to_its_hosts_and_never_vanishes_on_its_way_back(target, connect):
    export = target.export("aio")
    path = add_disk(target, export, no_auto_visible=True)
    target.rpc("nvmf_ns_add_host", nqn=export.nqn, nsid=2, host=HOST)
    bring_back = restart_without(target, path)
    owner, stranger = connect(export, Identity(HOST)), connect(export)
    assert stranger.active_namespaces() == [1]
    stranger.io.write(0, bytes(512), nsid=2, status=Status.INVALID_NAMESPACE)
    bring_back()
    while pending(target):
        assert owner.active_namespaces() == [1, 2]
    assert owner.io.read(0, nsid=2) == b"x" * 512
    assert stranger.active_namespaces() == [1]


def test_removing_the_missing_disk_ends_the_wait(target, connect):
    export = target.export("aio")
    restart_without(target, add_disk(target, export))
    host = connect(export)
    event = host.request_event()
    target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=2)
    assert host.wait_event(event) == Event.NAMESPACE_CHANGED
    assert host.active_namespaces() == [1]
    assert host.io.write(0, bytes(512), nsid=2, status=Status.INVALID_NAMESPACE).dnr


def test_a_subsystem_can_be_deleted_while_commands_wait_for_its_missing_disk(target, connect):
    export = target.export("aio")
    restart_without(target, add_disk(target, export))
    io = connect(export).io
    for _ in range(16):
        io.submit_write(0, bytes(512), nsid=2)
    io.read(0)
    target.rpc("nvmf_delete_subsystem", nqn=export.nqn)
    io.expect_end()
