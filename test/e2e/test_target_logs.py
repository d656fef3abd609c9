"""Log pages and asynchronous events."""

import pytest

from support import KiB
from support.backends import export_failing, fail_next
from support.raw import Admin, Feature, Io, Log, Status, command, nvme
from support.raw.nvme import Event


def test_smart_counts_what_all_hosts_did_on_all_reactors(make_target, connect):
    target = make_target(cores=2)
    export = target.export()
    hosts = [connect(export), connect(export)]
    fresh = hosts[0].smart()
    assert (fresh.reads, fresh.writes, fresh.units_read, fresh.units_written) == (0, 0, 0, 0)
    assert 273 < fresh.temperature < 343
    assert fresh.warning == 0 and fresh.spare > fresh.spare_threshold
    for queue in [host.add_queue() for host in hosts for _ in range(2)]:
        queue.write(0, bytes(128 * KiB))
        for _ in range(3):
            queue.read(0, 256)
    used = hosts[0].smart()
    assert (used.reads, used.writes) == (12, 4)
    assert (used.units_read, used.units_written) == (4, 2)  # Thousands of 512 bytes, rounded up.


def test_smart_of_one_namespace_counts_that_one_in_units_of_512_bytes(target, connect):
    export = target.export(block_size=4096)
    target.add_namespace(export.nqn, target.create_bdev(block_size=4096)[0])
    host = connect(export)
    assert host.controller.lpa & 1
    for _ in range(4):
        host.io.write(0, bytes(128 * KiB), nsid=2)
    assert [(log.writes, log.units_written) for log in (host.smart(nsid=1), host.smart(nsid=2))] == [
        (0, 0),
        (4, 2),
    ]


def test_a_failing_backend_gives_an_error_and_is_logged(target, connect):
    export = export_failing(target)
    host = connect(export)
    fail_next(target, export, "read")
    read = host.io.wait(host.io.submit_read(77), status=None)
    assert read.status in (Status.UNRECOVERED_READ_ERROR, Status.INTERNAL_ERROR)
    assert not read.data
    assert host.io.read(77) == bytes(512)
    entry = nvme.ERROR_ENTRY(host.get_log(Log.ERROR, 64))
    assert (entry.cid, entry.status >> 1 & 0x7FF, entry.lba) == (read.cid, read.status, 77)
    assert host.smart().media_errors == (read.status == Status.UNRECOVERED_READ_ERROR)


def error_entries(host):
    log = host.get_log(Log.ERROR, 64 * (host.controller.elpe + 1))
    entries = (nvme.ERROR_ENTRY(log[at : at + 64]) for at in range(0, len(log), 64))
    return [entry for entry in entries if entry.count]


def test_the_error_log_has_the_newest_error_first(target, connect):
    export = target.export()
    host = connect(export)
    assert error_entries(host) == []
    past_the_end = export.size // 512
    read = host.add_queue(qid=3).wait(host.io.submit_read(past_the_end), Status.LBA_OUT_OF_RANGE)
    identify = host.admin.execute(nvme.identify(0xFF), length=4096, status=Status.INVALID_FIELD)
    newest, oldest = error_entries(host)
    assert (oldest.count, oldest.sqid, oldest.cid) == (1, 3, read.cid)
    assert (oldest.status >> 1 & 0x7FF, oldest.nsid, oldest.lba) == (Status.LBA_OUT_OF_RANGE, 1, past_the_end)
    assert (newest.count, newest.sqid, newest.cid) == (2, 0, identify.cid)
    assert (newest.status >> 1 & 0x7FF, newest.location) == (Status.INVALID_FIELD, 40)
    assert host.smart().error_entries == 2


def test_a_full_error_log_drops_its_oldest_entries(target, connect):
    host = connect(target.export())
    room = host.controller.elpe + 1
    for _ in range(room + 5):
        host.admin.execute(command(0xC0), status=Status.INVALID_OPCODE)
    assert [entry.count for entry in error_entries(host)] == list(range(room + 5, 5, -1))


def test_a_log_can_be_read_in_parts_and_is_zero_past_its_end(target, connect):
    host = connect(target.export())
    whole = host.get_log(Log.EFFECTS, 4096)
    for offset, length in ((0, 4), (8, 20), (1024, 100), (4092, 4), (1024, 8192), (0, 128 * KiB)):
        assert host.get_log(Log.EFFECTS, length, offset) == whole[offset : offset + length].ljust(
            length, b"\0"
        )


def test_the_effects_of_another_command_set_have_no_io_commands(target, connect):
    host = connect(target.export())
    assert host.get_log(Log.EFFECTS, 4096, csi=2) == host.get_log(Log.EFFECTS, 1024) + bytes(3072)


def test_bad_requests_for_a_log_are_refused(target, connect):
    host = connect(target.export())
    for offset in (2, 516, 1 << 32, (1 << 64) - 4):
        host.get_log(Log.SMART, 512, offset, status=Status.INVALID_FIELD)
    host.get_log(Log.SMART, 256 * KiB, status=Status.INVALID_FIELD)
    host.admin.execute(nvme.get_log_page(Log.SMART, 512), length=64, status=Status.DATA_SGL_LENGTH_INVALID)
    assert host.admin.execute(nvme.get_log_page(Log.SMART, 1 << 34), length=512, status=None).dnr
    host.get_log(Log.DISCOVERY, 1024, status=Status.INVALID_LOG_PAGE)


def test_the_firmware_log_agrees_with_identify(target, connect):
    host = connect(target.export())
    log = host.get_log(Log.FIRMWARE, 512)
    assert (log[0] & 7, log[8:16]) == (1, host.controller.fr)


@pytest.mark.parametrize("options", [{}, {"ana_reporting": True}, None], ids=["plain", "ANA", "discovery"])
def test_exactly_the_logs_that_are_listed_can_be_read(target, connect, options):
    host = connect(target.export(**options or {}), discovery=options is None)
    listed = nvme.dwords(host.get_log(Log.SUPPORTED, 1024))
    for log, entry in enumerate(listed):
        host.get_log(log, 16, status=Status.SUCCESS if entry & 1 else Status.INVALID_LOG_PAGE)
    assert listed[Log.ANA] & 1 == bool(options)


def test_exactly_the_commands_and_features_that_are_listed_exist(target, connect):
    host = connect(target.export())
    effects = nvme.dwords(host.get_log(Log.EFFECTS, 4096))
    for queue, listed in ((host.admin, effects[:256]), (host.io, effects[256:512])):
        for opcode in set(range(256)) - {Admin.FABRICS} - ({Admin.ASYNC_EVENT} if not queue.qid else set()):
            known = queue.execute(command(opcode, 1), status=None).status != Status.INVALID_OPCODE
            assert known == listed[opcode] & 1, f"opcode {opcode:#x} on queue {queue.qid}"
    changing = {opcode for opcode in range(256) if effects[256 + opcode] & 2} - {Io.FLUSH}
    assert changing == {Io.WRITE, Io.WRITE_ZEROES, Io.DATASET_MANAGEMENT, Io.COPY}
    for feature, entry in enumerate(nvme.dwords(host.get_log(Log.FEATURE_EFFECTS, 1024))):
        answer = host.admin.execute(command(Admin.GET_FEATURES, 1, feature, feature == 0x81), status=None)
        assert (answer.status != Status.INVALID_FIELD) == entry & 1, f"feature {feature:#x}"


@pytest.fixture
def export(target):
    return target.export(max_namespaces=2000)


@pytest.fixture
def add_namespace(target, export):
    return lambda: target.add_namespace(export.nqn, target.create_bdev("null")[0])


def test_adding_resizing_and_removing_a_namespace_each_tell_every_host(target, connect, export):
    hosts = [connect(export), connect(export)]

    def told_of(change):
        events = [host.request_event(nvme.NAMESPACE_NOTICES) for host in hosts]
        assert all(host.is_pending(event) for host, event in zip(hosts, events, strict=True))
        change()
        for host, event in zip(hosts, events, strict=True):
            assert host.wait_event(event) == Event.NAMESPACE_CHANGED
            assert host.changed_namespaces() == [2]
        return hosts[0].namespace(2).nsze

    name, _ = target.create_bdev("null")
    assert told_of(lambda: target.add_namespace(export.nqn, name)) == 16 * 2048
    assert told_of(lambda: target.rpc("bdev_null_resize", name=name, new_size=32)) == 32 * 2048
    assert told_of(lambda: target.rpc("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=2)) == 0


def test_an_event_is_kept_until_it_is_asked_for(connect, export, add_namespace):
    host = connect(export)
    host.set_feature(Feature.ASYNC_EVENTS, nvme.NAMESPACE_NOTICES)
    add_namespace()
    assert host.wait_event(host.request_event()) == Event.NAMESPACE_CHANGED


def test_an_event_that_is_not_enabled_is_not_sent(connect, export, add_namespace):
    host = connect(export)
    event = host.request_event(0)
    add_namespace()
    assert host.is_pending(event)


def test_an_event_is_masked_until_its_log_is_read_without_retaining(connect, export, add_namespace):
    host = connect(export)
    first, second = host.request_event(nvme.NAMESPACE_NOTICES), host.request_event()
    host.keep_alive()
    add_namespace()
    add_namespace()
    assert host.changed_namespaces(retain=True) == [2, 3]
    add_namespace()
    (pending,) = (event for event in (first, second) if host.is_pending(event))
    assert host.changed_namespaces() == [2, 3, 4]
    assert host.changed_namespaces() == []
    add_namespace()
    assert host.wait_event(pending) == Event.NAMESPACE_CHANGED


def test_more_than_1024_changes_are_reported_as_too_many(connect, export, add_namespace):
    host = connect(export)
    host.set_feature(Feature.ASYNC_EVENTS, nvme.NAMESPACE_NOTICES)
    for _ in range(1025):
        add_namespace()
    assert host.changed_namespaces() == [0xFFFFFFFF]


def test_one_event_request_more_than_the_limit_is_refused(connect, export):
    host = connect(export)
    allowed = [host.request_event() for _ in range(host.controller.aerl + 1)]
    host.admin.wait(host.request_event(), Status.EVENT_LIMIT_EXCEEDED)
    assert not any(request.done for request in allowed)
