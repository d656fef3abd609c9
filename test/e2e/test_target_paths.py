"""Asymmetric namespace access, and namespaces that only some hosts see."""

import struct
import uuid

import pytest

from support import wait_until
from support.raw import Io, Log, Status, command, nvme
from support.raw.nvme import Event

OPTIMIZED, NON_OPTIMIZED, INACCESSIBLE = 1, 2, 3


def ana_log(host, groups_only=False):
    """The change count and {group: (state, NSIDs)}, read in one command as Linux does."""
    size = 16 + 32 * host.controller.nanagrpid + 4 * host.controller.mnan
    log = host.get_log(Log.ANA, size, specific=int(groups_only))
    changes, count = struct.unpack_from("<QH", log)
    groups, at = {}, 16
    for _ in range(count):
        group, members, _, state = struct.unpack_from("<IIQB", log, at)
        assert max(groups, default=0) < group <= host.controller.anagrpmax and state
        groups[group] = (state, nvme.dwords(log[at + 32 : at + 32 + 4 * members]))
        at += 32 + 4 * members
    return changes, groups


def used_groups(host):
    return {group: entry for group, entry in ana_log(host)[1].items() if entry[1]}


def set_state(target, way, state, **group):
    path = {"nqn": way.nqn, "listen_address": way.listen_address}
    target.rpc("nvmf_subsystem_listener_set_ana_state", **path, ana_state=state, **group)


@pytest.fixture
def export(target):
    """Namespaces 1 and 3 in group 1, and namespace 2 in group 5."""
    export = target.export(ana_reporting=True)
    for nsid, group in ((3, 1), (2, 5)):
        target.add_namespace(export.nqn, target.create_bdev()[0], nsid=nsid, anagrpid=group)
    return export


def test_identify_and_the_log_describe_the_groups(connect, export):
    host = connect(export)
    controller = host.controller
    assert controller.cmic & 0b1010 == 0b1010 and controller.oaes & nvme.ANA_NOTICES
    assert 0 < controller.mnan <= controller.nn and 0 < controller.nanagrpid <= controller.anagrpmax
    assert controller.anatt and controller.anacap & 0b111 == 0b111
    assert not controller.anacap >> 6 & 1  # A namespace may change its group.
    assert [host.namespace(nsid).anagrpid for nsid in (1, 2, 3)] == [1, 5, 1]
    assert nvme.INDEPENDENT_NAMESPACE(host.identify(0x08, 2)).anagrpid == 5
    assert used_groups(host) == {1: (OPTIMIZED, [1, 3]), 5: (OPTIMIZED, [2])}
    assert ana_log(host, groups_only=True)[1][5] == (OPTIMIZED, [])


def test_a_state_holds_for_one_listener_and_one_group(target, connect, export):
    changed, unchanged = connect(export), connect(target.listen(export.nqn))
    events = [host.request_event(nvme.ANA_NOTICES) for host in (changed, unchanged)]
    changes, _ = ana_log(changed)
    set_state(target, export, "inaccessible", anagrpid=1)
    for entry, data, length in (
        (nvme.blocks(Io.READ, 0, 1), b"", 512),
        (nvme.blocks(Io.WRITE, 0, 1, nsid=3), b"\xee" * 512, 0),
        (command(Io.FLUSH, 1), b"", 0),
        (command(Io.FLUSH, nvme.ALL_NAMESPACES), b"", 0),
    ):
        assert not changed.io.execute(entry, data, length, Status.ANA_INACCESSIBLE).dnr
    assert changed.io.read(0, nsid=2) == unchanged.io.read(0, nsid=3) == bytes(512)
    assert changed.wait_event(events[0]) == Event.ANA_CHANGED
    assert unchanged.is_pending(events[1])
    assert used_groups(changed) == {1: (INACCESSIBLE, [1, 3]), 5: (OPTIMIZED, [2])}
    assert ana_log(changed)[0] > changes
    assert changed.namespace().nsze == unchanged.namespace().nsze
    assert changed.namespace().nuse == 0

    event = changed.request_event()
    set_state(target, export, "non_optimized")
    assert changed.wait_event(event) == Event.ANA_CHANGED
    assert used_groups(changed) == {1: (NON_OPTIMIZED, [1, 3]), 5: (NON_OPTIMIZED, [2])}
    assert changed.io.read(0) == bytes(512)


def test_a_listener_is_in_its_state_from_the_start_and_for_later_namespaces(target, connect, export):
    host = connect(target.listen(export.nqn, ana_state="inaccessible"))
    host.io.read(0, status=Status.ANA_INACCESSIBLE)
    event = host.request_event(nvme.ANA_NOTICES)
    nsid = target.add_namespace(export.nqn, target.create_bdev()[0], anagrpid=9)
    host.io.read(0, nsid=nsid, status=Status.ANA_INACCESSIBLE)
    assert host.wait_event(event) == Event.ANA_CHANGED  # Older hosts learn of a new group only so.
    assert used_groups(host)[9] == (INACCESSIBLE, [nsid])


def test_a_namespace_that_moves_takes_its_new_groups_state(target, connect, export):
    set_state(target, export, "inaccessible", anagrpid=5)
    host = connect(export)
    event = host.request_event(nvme.ANA_NOTICES)
    target.rpc("nvmf_subsystem_set_ns_ana_group", nqn=export.nqn, nsid=1, anagrpid=5)
    assert host.wait_event(event) == Event.ANA_CHANGED
    assert used_groups(host) == {1: (OPTIMIZED, [3]), 5: (INACCESSIBLE, [1, 2])}
    host.io.read(0, status=Status.ANA_INACCESSIBLE)


def test_the_log_of_3640_groups_can_be_read_in_one_transfer(target, connect):
    largest = connect(target.export(ana_reporting=True, max_namespaces=3640, namespace={"nsid": 3640}))
    assert used_groups(largest) == {3640: (OPTIMIZED, [3640])}


def test_a_log_too_large_for_one_transfer_does_not_pass_in_silence(target, connect):
    """Linux would turn ANA off, and send I/O down paths that are inaccessible."""
    controller = connect(target.export(ana_reporting=True, max_namespaces=3641)).controller
    assert 16 + 32 * controller.nanagrpid + 4 * controller.mnan > 4096 << controller.mdts
    wait_until(lambda: "max_io_size" in target.log, "a warning with the remedy")


def test_two_targets_can_present_one_subsystem(make_target, connect):
    common = {"nqn": "nqn.2016-06.io.spdk:twins", "serial_number": "TWINS", "ana_reporting": True}
    common["namespace"] = {"uuid": str(uuid.uuid4()), "nguid": "01" * 16}
    first = connect(make_target().export("null", min_cntlid=1, max_cntlid=999, **common))
    second = connect(make_target().export("null", min_cntlid=1000, max_cntlid=1999, **common), first.identity)
    assert first.cntlid < 1000 <= second.cntlid
    assert first.descriptors() == second.descriptors()
    assert first.controller.raw[:78] == second.controller.raw[:78]


def test_a_masked_namespace_exists_only_for_the_hosts_it_is_shown_to(target, connect):
    export = target.export(ana_reporting=True, namespace={"no_auto_visible": True})
    chosen, other = connect(export), connect(export)

    def sees(host):
        visible = host.active_namespaces() == [1]
        assert (
            any(host.identify(0x00, 1)) == any(host.identify(0x08, 1)) == bool(used_groups(host)) == visible
        )
        host.io.read(0, status=Status.SUCCESS if visible else Status.INVALID_NAMESPACE)
        return visible

    assert not sees(chosen)
    unheard = other.request_event(nvme.NAMESPACE_NOTICES)
    for method, visible in (("nvmf_ns_add_host", True), ("nvmf_ns_remove_host", False)):
        event = chosen.request_event(nvme.NAMESPACE_NOTICES)
        target.rpc(method, nqn=export.nqn, nsid=1, host=chosen.identity.nqn)
        assert sees(chosen) == sees(connect(export, chosen.identity)) == visible
        assert chosen.wait_event(event) == Event.NAMESPACE_CHANGED
        assert chosen.changed_namespaces() == [1]
        assert not sees(other)
    assert other.is_pending(unheard)
