"""Properties, reset and shutdown, Keep Alive, features, Abort, and admin commands that are wrong."""

import contextlib
import os
import time

import pytest

from support import KiB, wait_until
from support.backends import controller_ids, export_failing, export_slow, fail_next, wait_until_gone
from support.raw import Admin, Closed, Feature, Property, Status, command, nvme
from support.raw.host import CC_ENABLE

SHUTDOWN_COMPLETE = 0b10 << 2


def test_the_capabilities_are_what_hosts_need(target, connect):
    target.create_transport(max_queue_depth=64)
    capabilities = connect(target.export()).get_property(Property.CAP)
    assert capabilities & 0xFFFF == 63  # MQES
    assert capabilities >> 16 & 1  # CQR, which fabrics require
    assert capabilities >> 24 & 0xFF  # TO
    assert capabilities >> 37 & 1  # The NVM command set
    assert capabilities >> 48 & 0xF == 0  # MPSMIN


@pytest.mark.parametrize(
    "entry",
    [
        pytest.param(nvme.property_get(Property.CC, size=8), id="get too wide"),
        pytest.param(nvme.property_get(Property.CC + 1), id="get unaligned"),
        pytest.param(nvme.property_get(0x1000), id="get a doorbell"),
        pytest.param(nvme.property_get(0xFFFFFFF8, size=8), id="get far out"),
        pytest.param(nvme.property_set(Property.VS, 1), id="set read-only"),
        pytest.param(nvme.property_set(Property.CC, 0, size=8), id="set too wide"),
    ],
)
def test_a_bad_property_access_is_an_invalid_field_and_changes_nothing(target, connect, entry):
    host = connect(target.export())
    assert host.admin.execute(entry, status=Status.INVALID_FIELD).dnr
    assert (host.get_property(Property.CC), host.get_property(Property.CSTS)) == (CC_ENABLE, 1)


def test_an_io_queue_cannot_set_properties(target, connect):
    host = connect(target.export())
    assert host.io.execute(nvme.property_set(Property.CC, 0), status=None).dnr
    assert host.get_property(Property.CSTS) == 1


def test_a_reset_ends_the_io_queues_and_the_controller_works_again(target, connect):
    host = connect(target.export())
    data, default = os.urandom(4 * KiB), host.get_feature(Feature.ASYNC_EVENTS)
    for _ in range(3):
        io = host.io
        io.write(0, data)
        io.wait_r2t(io.submit_write(0, bytes(8 * KiB), hold=True))
        host.set_feature(Feature.ASYNC_EVENTS, default ^ nvme.NAMESPACE_NOTICES)
        host.disable()
        io.expect_end()
        host.identify(0x01, status=Status.COMMAND_SEQUENCE_ERROR)
        host.enable()
        assert host.get_feature(Feature.ASYNC_EVENTS) == default
        assert host.io.read(0, 8) == data


@pytest.mark.parametrize(("enables", "reason"), [(False, "the host reset it"), (True, "it has crashed")])
def test_leaving_after_a_reset_is_logged_as_no_crash(target, connect, enables, reason):
    host = connect(target.export())
    host.disable()
    if enables:
        host.enable()
    host.admin.close()
    wait_until(lambda: reason in target.log, reason)


def test_a_reset_makes_room_for_new_event_requests(target, connect):
    export = target.export()
    host = connect(export)
    for _ in range(host.controller.aerl + 1):
        host.request_event()
    host.disable()
    host.enable()
    event = host.request_event(nvme.NAMESPACE_NOTICES)
    target.add_namespace(export.nqn, target.create_bdev()[0])
    assert host.wait_event(event) == nvme.Event.NAMESPACE_CHANGED


@pytest.mark.parametrize("kind", [0b01, 0b10], ids=["normal", "abrupt"])
@pytest.mark.parametrize("close_first", [True, False], ids=["queues closed", "queues open"])
def test_shutdown_completes_and_the_admin_queue_goes_on_answering(target, connect, kind, close_first):
    export = target.export("aio")
    host = connect(export)
    data = os.urandom(4 * KiB)
    host.io.write(0, data)
    if close_first:
        host.io.close()
    host.set_property(Property.CC, CC_ENABLE | kind << 14)
    wait_until(lambda: host.get_property(Property.CSTS) & 0b1110 == SHUTDOWN_COMPLETE, "CSTS.SHST")
    assert export.path.read_bytes()[: len(data)] == data
    host.disable()
    host.enable()
    assert host.io.read(0, 8) == data


def test_a_reset_is_not_complete_while_a_write_is_in_the_backend(target, connect):
    host = connect(export_slow(target, write=0.5))
    io = host.io
    start = time.monotonic()
    io.submit_write(0, bytes(512))
    io.read(8)
    host.disable()
    assert time.monotonic() - start >= 0.5


def test_losing_the_admin_queue_ends_the_association(target, connect):
    host = connect(target.export())
    queues = [host.add_queue(), host.add_queue()]
    host.admin.reset()
    for queue in queues:
        queue.expect_close()
    wait_until_gone(target, host)


@pytest.fixture
def impatient(target):
    """An export whose target keeps to short keep-alive times."""
    target.create_transport(min_kato=100, kas=1)
    return target.export()


def test_a_silent_host_loses_all_its_queues_but_not_before_its_time(target, connect, impatient):
    host = connect(impatient)
    io = host.io
    start = time.monotonic()
    host.set_feature(Feature.KEEP_ALIVE_TIMER, 300)
    host.admin.expect_close()
    assert time.monotonic() - start >= 0.3
    io.expect_close()
    wait_until_gone(target, host)


def test_a_hosts_timer_may_run_an_eighth_late(connect, impatient):
    host = connect(impatient)
    start = time.monotonic()
    host.set_feature(Feature.KEEP_ALIVE_TIMER, 800)
    host.admin.expect_close()
    assert time.monotonic() - start > 0.9


def test_a_target_that_was_paused_does_not_blame_its_host(target, connect, impatient):
    host = connect(impatient)
    host.set_feature(Feature.KEEP_ALIVE_TIMER, 1000)
    with target.process.frozen():
        time.sleep(1.8)  # The pause itself, which outlasts the timer.
    host.admin.expect_close()
    assert "expired while this target was paused" in target.log


def test_keep_alive_keeps_a_controller_and_traffic_does_not(target, connect, impatient):
    unlimited = connect(impatient, kato=0)
    polite, busy = connect(impatient, kato=3000), connect(impatient, kato=3000)
    assert not busy.controller.ctratt >> 6 & 1  # TBKAS
    busy.keep_alive()

    def is_dropped_in_spite_of_its_traffic():
        polite.keep_alive()
        with contextlib.suppress(Closed, OSError):
            busy.io.read(0)
            busy.active_namespaces()
        return busy.cntlid not in controller_ids(target, impatient)

    wait_until(is_dropped_in_spite_of_its_traffic)
    for host in (unlimited, polite):
        host.keep_alive()


def test_a_host_that_still_connects_its_queues_need_not_send_keep_alive_yet(connect, impatient):
    starting = connect(impatient, kato=2000)
    silent = connect(impatient, kato=2500, enable=False)
    while not silent.admin.readable(0.1):
        starting.add_queue()
    silent.admin.expect_close()
    starting.keep_alive()


def test_the_keep_alive_time_is_rounded_up_and_has_a_floor(target, connect):
    target.create_transport(min_kato=20_000, kas=20)
    export = target.export()
    assert connect(export).controller.kas == 20
    for asked, given in ((1, 20_000), (20_001, 22_000), (60_000, 60_000)):
        assert connect(export, kato=asked).get_feature(Feature.KEEP_ALIVE_TIMER) == given


@pytest.mark.parametrize(
    ("feature", "value"),
    [
        (Feature.VOLATILE_WRITE_CACHE, 0),
        (Feature.WRITE_ATOMICITY, 1),
        (Feature.ASYNC_EVENTS, 0),
        (Feature.KEEP_ALIVE_TIMER, 120_000),
        (Feature.TEMPERATURE_THRESHOLD, 350),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_feature_reads_back_as_set_on_that_controller_alone(target, connect, feature, value):
    export = target.export("aio")
    host, other = connect(export), connect(export)
    before = other.get_feature(feature)
    assert before != value
    host.set_feature(feature, value)
    assert (host.get_feature(feature), other.get_feature(feature)) == (value, before)


def test_the_number_of_queues_is_the_transports_and_fixed_once_one_exists(target, connect):
    target.create_transport(max_io_qpairs_per_ctrlr=5)
    host = connect(target.export())
    host.set_feature(Feature.NUMBER_OF_QUEUES, 0xFFFFFFFF, status=Status.INVALID_FIELD)
    assert host.set_feature(Feature.NUMBER_OF_QUEUES, 63 << 16 | 63) == 4 << 16 | 4
    assert host.get_feature(Feature.NUMBER_OF_QUEUES) == 4 << 16 | 4
    host.add_queue()
    host.set_feature(Feature.NUMBER_OF_QUEUES, 0, status=Status.COMMAND_SEQUENCE_ERROR)


def test_the_host_identifier_is_the_one_of_connect(target, connect):
    host = connect(target.export())
    entry = command(Admin.GET_FEATURES, 0, Feature.HOST_IDENTIFIER, 1)
    assert host.admin.execute(entry, length=16).data == host.identity.id
    host.set_feature(Feature.HOST_IDENTIFIER, 1, data=os.urandom(16), status=Status.COMMAND_SEQUENCE_ERROR)


def test_a_host_that_asks_for_it_is_told_to_delay_its_retries(make_target, connect):
    target = make_target("--wait-for-rpc")
    target.rpc("nvmf_set_crdt", crdt1=5, crdt2=6, crdt3=7)
    target.rpc("framework_start_init")
    export = export_failing(target)
    host = connect(export)
    assert (host.controller.crdt1, host.controller.crdt2, host.controller.crdt3) == (5, 6, 7)
    for advanced_retry in (0, 1):
        host.set_feature(Feature.HOST_BEHAVIOR, 0, data=bytes([advanced_retry]) + bytes(511))
        fail_next(target, export, "write")
        failed = host.io.write(0, bytes(512), status=None)
        assert failed.status and (failed.dnr, failed.crd) == (False, advanced_retry)
    assert host.io.execute(command(0x7C, 1), status=Status.INVALID_OPCODE).crd == 0


def test_features_that_do_not_exist_or_cannot_be_saved_are_refused(target, connect):
    host = connect(target.export())
    for feature in (0x00, 0x08, 0x7F, 0xC0):
        host.get_feature(feature, status=Status.INVALID_FIELD)
        host.set_feature(feature, 0, status=Status.INVALID_FIELD)
    host.set_feature(Feature.WRITE_ATOMICITY, 1, save=True, status=Status.FEATURE_NOT_SAVEABLE)
    assert host.get_feature(Feature.WRITE_ATOMICITY) == 0


def test_admin_commands_that_fabrics_lack_are_invalid_opcodes(target, connect):
    host = connect(target.export())
    # Delete and create queues, firmware, format, sanitize, a vendor's, and an unknown fabrics command.
    entries = [command(opcode) for opcode in (0x00, 0x01, 0x04, 0x05, 0x10, 0x80, 0x84, 0xC0)]
    for entry in (*entries, command(Admin.FABRICS, 0x7C)):
        assert host.admin.execute(entry, status=Status.INVALID_OPCODE).dnr
    host.admin.execute(command(Admin.KEEP_ALIVE, fuse=nvme.FUSED_FIRST), status=Status.INVALID_FIELD)


def abort(host, qid, cid):
    """Whether the controller says that it aborted the command."""
    return not host.admin.execute(command(Admin.ABORT, 0, cid << 16 | qid)).result & 1


def test_abort_ends_an_event_request(target, connect):
    host = connect(target.export())
    aborted, kept = host.request_event(), host.request_event()
    assert abort(host, 0, aborted.cid)
    host.admin.wait(aborted, Status.ABORT_REQUESTED)
    assert host.is_pending(kept)


def test_abort_of_nothing_succeeds_and_says_so(target, connect):
    host = connect(target.export())
    finished = host.io.write(0, bytes(512))
    assert not any(abort(host, qid, finished.cid) for qid in (1, 2, 0xFFFF))
    assert not abort(host, 0, 0xFFFF)


def test_abort_tells_the_truth_about_a_write_in_the_backend(target, connect):
    host = connect(export_slow(target, write=0.3))
    data = os.urandom(512)
    write = host.io.submit_write(0, data)
    host.io.read(8)
    aborted = abort(host, 1, write.cid)
    host.io.wait(write, Status.ABORT_REQUESTED if aborted else Status.SUCCESS)
    host.io.write(8, data)  # Takes as long as the first write could.
    assert host.io.read(0) == (bytes(512) if aborted else data)
