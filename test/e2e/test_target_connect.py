"""Connect, who may connect, and where the target listens."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from support import RpcError, free_port, wait_until
from support.backends import controller_ids, export_slow, wait_until_gone
from support.process import DEADLINE
from support.raw import (
    Admin,
    Connection,
    Feature,
    Host,
    Identity,
    Property,
    Queue,
    Status,
    command,
    nvme,
)
from support.raw.host import CC_ENABLE, CC_ENTRY_SIZES

# Where Connect Invalid Parameters points: an offset in the command, or in its data.
QID, SQSIZE = 42, 44
HOSTID, CNTLID, SUBNQN, HOSTNQN = (1 << 16 | offset for offset in (0, 16, 256, 512))


def refusal(export, identity=None, status=Status.CONNECT_INVALID_PARAMETERS, **options):
    __tracebackhide__ = True
    with Queue(export) as queue:
        return queue.connect(identity or Identity(), status=status, **options)


def test_the_sequence_of_the_linux_host_leads_to_io(target, connect):
    host = connect(target.export(), kato=5000, enable=False)
    capabilities = host.get_property(Property.CAP)
    host.set_property(Property.CC, CC_ENTRY_SIZES)
    assert host.get_property(Property.CAP) == capabilities
    assert host.get_property(Property.CSTS) == 0
    if capabilities >> 59 & 1:
        assert host.get_property(Property.CRTO) & 0xFFFF
    host.enable(CC_ENABLE | (0b110 << 4 if capabilities >> 43 & 1 else 0))
    assert host.get_property(Property.VS) == host.controller.ver
    assert host.controller.cntlid == host.cntlid
    granted = host.set_feature(Feature.NUMBER_OF_QUEUES, 3 << 16 | 3)
    assert granted & 0xFFFF >= 3 and granted >> 16 >= 3
    for queue in [host.dial() for _ in range(4)]:
        host.add_queue(queue=queue)
    event = host.request_event(nvme.NAMESPACE_NOTICES)
    scans = [host.admin.submit(nvme.identify(cns, 1), length=4096) for cns in (0, 3, 0, 3)]
    assert all(any(host.admin.wait(scan).data) for scan in scans)
    assert all(queue.read(0) == bytes(512) for queue in host.queues)
    assert not event.done


@pytest.mark.parametrize("name", ["", "host1"])
def test_a_host_whose_name_is_no_nqn_is_served_unless_there_is_a_list(target, connect, name):
    export = target.export()
    io = connect(export, identity=Identity(nqn=name)).io
    io.write(0, b"x" * 512)
    assert io.read(0) == b"x" * 512
    assert [host["hostnqn"] for host in target.rpc("heddle_get_counters")["hosts"]] == [name]
    target.rpc("nvmf_subsystem_allow_any_host", nqn=export.nqn, allow_any_host=False)
    refusal(export, Identity(nqn=name), status=Status.CONNECT_INVALID_HOST)


def test_an_unknown_subsystem_is_named_and_may_be_tried_again(target):
    refused = refusal(replace(target.export(), nqn="nqn.2016-06.io.spdk:not-yet"))
    assert (refused.result, refused.dnr) == (SUBNQN, False)


def test_a_subsystem_cannot_be_reached_through_anothers_listener(target):
    first, second = target.export(), target.export()
    refused = refusal(replace(first, port=second.port), status=None)
    assert refused.status in (Status.CONNECT_INVALID_PARAMETERS, Status.CONNECT_INVALID_HOST)
    assert not refused.dnr


@pytest.mark.parametrize(
    ("options", "where"),
    [
        ({"cntlid": 1}, CNTLID),
        ({"sqsize": 0}, SQSIZE),
        ({"sqsize": 0xFFFF}, SQSIZE),
        ({"identity": Identity(nqn="nqn.2016-06.io.spdk:two\nlines")}, HOSTNQN),
        ({"identity": Identity(nqn="nqn.2016-06.io.spdk:" + "x" * 236)}, HOSTNQN),
    ],
    ids=[
        "static controller",
        "no entries",
        "too many entries",
        "two lines as host NQN",
        "unterminated host NQN",
    ],
)
def test_a_bad_admin_connect_names_its_field(target, options, where):
    assert refusal(target.export(), **options).result == where


def test_an_unterminated_subsystem_nqn_is_named(target):
    assert refusal(replace(target.export(), nqn="n" * 256)).result == SUBNQN


def test_connect_of_another_format_or_length_is_refused(target):
    export = target.export()
    data = nvme.connect_data(export.nqn, Identity().nqn, Identity().id)
    with Queue(export) as queue:
        queue.execute(nvme.connect(0, 31, record_format=1), data, status=Status.INCOMPATIBLE_FORMAT)
    with Queue(export) as queue:
        queue.execute(nvme.connect(0, 31), data[:512], status=Status.DATA_SGL_LENGTH_INVALID)


def test_a_bad_io_connect_names_its_field_and_leaves_the_controller_alone(target, connect):
    target.create_transport(max_io_qpairs_per_ctrlr=4, max_queue_depth=64)
    export = target.export()
    host = connect(export)
    good = {"identity": host.identity, "qid": 1, "cntlid": host.cntlid}
    for change, where in (
        ({"cntlid": host.cntlid + 1}, CNTLID),
        ({"cntlid": 0xFFFF}, CNTLID),
        ({"qid": 5}, QID),
        ({"sqsize": 0}, SQSIZE),
        ({"sqsize": 64}, SQSIZE),
        ({"identity": replace(host.identity, nqn=Identity().nqn)}, HOSTNQN),
        ({"identity": replace(host.identity, id=Identity().id)}, HOSTID),
    ):
        assert refusal(export, **good | change).result == where, change
    assert host.add_queue(qid=4, sqsize=63).read(0) == bytes(512)


def test_an_io_queue_needs_an_enabled_io_controller(target, connect):
    export = target.export()
    for host in (connect(export, enable=False), connect(export, discovery=True)):
        refusal(host.export, host.identity, qid=1, cntlid=host.cntlid)


def test_a_queue_id_that_is_in_use_is_refused(target, connect):
    host = connect(target.export())
    io = host.io
    refusal(host.export, host.identity, Status.COMMAND_SEQUENCE_ERROR, qid=1, cntlid=host.cntlid)
    assert io.read(0) == bytes(512)


def test_a_lost_io_queue_can_come_back_at_once_under_its_id(target, connect):
    host = connect(export_slow(target, write=0.05))
    other = host.add_queue(qid=2)
    for _ in range(5):
        queue = host.add_queue(qid=1)
        queue.submit_write(8, bytes(512))
        assert queue.read(0) == bytes(512)
        queue.reset()
    assert other.read(0) == bytes(512)


def test_commands_out_of_sequence_are_refused(target, connect):
    export = target.export()
    out_of_sequence = {"status": Status.COMMAND_SEQUENCE_ERROR}
    for entry in (command(Admin.KEEP_ALIVE), nvme.property_get(Property.CSTS)):
        with Queue(export) as queue:
            queue.execute(entry, **out_of_sequence)
    host = connect(export, enable=False)
    host.identify(0x01, **out_of_sequence)
    host.admin.connect(host.identity, **out_of_sequence)
    host.enable()
    assert host.controller.cntlid == host.cntlid


def test_controller_ids_stay_in_their_range_and_a_full_range_may_be_tried_again(target, connect):
    export = target.export(min_cntlid=100, max_cntlid=102)
    hosts = [connect(export) for _ in range(3)]
    assert sorted(host.cntlid for host in hosts) == [100, 101, 102]
    assert not refusal(export, status=Status.CONTROLLER_BUSY).dnr
    hosts[1].close()
    wait_until_gone(target, hosts[1])

    def try_again():
        with Queue(export) as queue:
            return queue.connect(Identity(), status=None).status == Status.SUCCESS

    wait_until(try_again, "the freed controller ID")


def test_a_subsystem_is_closed_until_a_host_is_allowed(target, connect):
    nqn, identity = "nqn.2016-06.io.spdk:closed", Identity(nqn="nqn.2014-08.local:nvme:esxi-1")
    target.rpc("nvmf_create_subsystem", nqn=nqn)
    export = target.listen(nqn)
    assert not refusal(export, identity, Status.CONNECT_INVALID_HOST).dnr
    target.rpc("nvmf_subsystem_add_host", nqn=nqn, host=identity.nqn)
    assert connect(export, identity).active_namespaces() == []
    for other in (identity.nqn + "0", identity.nqn[:-1], identity.nqn.replace("esxi", "ESXi")):
        refusal(export, Identity(nqn=other), Status.CONNECT_INVALID_HOST)
    target.rpc("nvmf_subsystem_allow_any_host", nqn=nqn, allow_any_host=True)
    connect(export).keep_alive()


def test_removing_a_host_cuts_off_that_host_alone(target, connect):
    export = target.export(allow_any_host=False)
    identities = [Identity(), Identity()]
    for identity in identities:
        target.rpc("nvmf_subsystem_add_host", nqn=export.nqn, host=identity.nqn)
    removed, kept = (connect(export, identity) for identity in identities)
    queues = [removed.admin, removed.io]
    target.rpc("nvmf_subsystem_remove_host", nqn=export.nqn, host=removed.identity.nqn)
    assert controller_ids(target, export) == [kept.cntlid]
    for queue in queues:
        queue.expect_close()
    refusal(export, removed.identity, Status.CONNECT_INVALID_HOST)
    assert kept.io.read(0) == bytes(512)


def test_a_hosts_name_cannot_forge_a_line_of_the_log(target):
    export = target.export(allow_any_host=False)
    refused = refusal(export, Identity(nqn="nqn.2016-06.io.spdk:%n%s\nforged\x1b[2J"), status=None)
    assert refused.status != Status.SUCCESS
    target.stop()
    assert "\nforged" not in target.log
    assert "\x1b" not in target.log


@pytest.mark.parametrize("address", ["::1", "127.0.0.2"])
def test_a_listener_serves_its_own_address_only(target, connect, address):
    export = target.export(address=address)
    assert connect(export).io.read(0) == bytes(512)
    with pytest.raises(ConnectionRefusedError):
        Connection(replace(export, address="127.0.0.1"))


def test_subsystems_share_a_port_until_the_last_one_leaves(target, connect):
    port = free_port()
    exports = [target.export(port=port) for _ in range(3)]
    hosts = [connect(export) for export in exports]
    for number, host in enumerate(hosts):
        host.io.write(0, bytes([number]) * 512)
    for number, (export, host) in enumerate(zip(exports, hosts, strict=True)):
        assert host.io.read(0) == bytes([number]) * 512
        target.rpc("nvmf_subsystem_remove_listener", nqn=export.nqn, listen_address=export.listen_address)
        host.io.expect_close()
    with pytest.raises(ConnectionRefusedError):
        Connection(exports[0])


def test_a_port_that_is_taken_is_named(make_target):
    port = make_target().export().port
    with pytest.raises(RpcError, match=str(port)):
        make_target().export(port=port)


def test_no_connect_succeeds_before_a_restarted_target_has_its_namespaces(target, cleanup):
    nqn = "nqn.2016-06.io.spdk:restarted"
    target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
    export = target.listen(nqn)  # The listener comes first in the configuration too.
    for _ in range(32):
        target.add_namespace(nqn, target.create_bdev("aio")[0])
    target.kill()

    def first_scan():
        end = time.monotonic() + DEADLINE
        while time.monotonic() < end:
            with contextlib.suppress(ConnectionRefusedError), Host(export) as host:
                return host.active_namespaces()
        return None

    scan = cleanup.enter_context(ThreadPoolExecutor()).submit(first_scan)
    target.restart()
    assert scan.result() == list(range(1, 33))


def test_a_retry_waits_for_the_write_of_the_dead_association(target, connect):
    export = export_slow(target, write=1)
    dead = connect(export)
    io = dead.io
    start = time.monotonic()
    io.submit_write(0, b"old!" * 128)
    io.read(8)  # Now the write is in the backend.
    io.reset()
    dead.admin.reset()
    wait_until_gone(target, dead)
    retry = connect(export, dead.identity).io
    retry.write(0, b"new!" * 128)
    assert time.monotonic() - start >= 2, "the two writes were in the backend together"
    assert retry.read(0) == b"new!" * 128
