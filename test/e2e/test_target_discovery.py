"""The discovery controller, its log and its events."""

from dataclasses import replace

from support import DISCOVERY_NQN, free_port
from support.raw import Identity, Log, Status, nvme
from support.raw.nvme import Event, text

REFERRAL, NVM, CURRENT = 1, 2, 3


def listed(host, subtype=NVM):
    entries = (entry for entry in host.discovery_entries() if entry.subtype == subtype)
    return sorted((text(entry.subnqn), text(entry.traddr), int(text(entry.trsvcid))) for entry in entries)


def ways(*exports):
    return sorted((export.nqn, export.address, export.port) for export in exports)


def test_the_discovery_controller_is_one_and_has_no_namespaces(target, connect):
    host = connect(target.export(), discovery=True)
    controller = host.controller
    assert (controller.cntrltype, text(controller.subnqn)) == (2, DISCOVERY_NQN)
    assert controller.cntlid == host.cntlid
    assert controller.maxcmd >= 32 and controller.sgls & 0b11 and controller.lpa & 0b100
    assert controller.oaes & nvme.DISCOVERY_NOTICES
    host.identify(0x00, 1, status=Status.INVALID_FIELD)
    host.get_log(Log.SMART, 512, status=Status.INVALID_LOG_PAGE)


def test_an_entry_says_all_that_it_takes_to_connect(target, connect):
    first = target.export()
    second = target.listen(first.nqn, "::1")
    host = connect(first, discovery=True)
    assert listed(host) == ways(first, second)
    entries = [entry for entry in host.discovery_entries() if entry.subtype == NVM]
    assert {entry.adrfam: text(entry.traddr) for entry in entries} == {1: "127.0.0.1", 2: "::1"}
    assert entries[0].portid != entries[1].portid
    for entry in entries:
        assert (entry.trtype, entry.cntlid, entry.sectype) == (3, 0xFFFF, 0)
        assert entry.asqsz >= 32 and entry.treq & 0b11 != 0b01  # No secure channel is required.
    assert host.discovery_header().recfmt == 0


def test_a_long_log_reads_the_same_whole_and_in_pieces(target, connect):
    port = free_port()
    exports = [target.export("null", port=port) for _ in range(70)]
    host = connect(exports[0], discovery=True)
    assert listed(host) == ways(*exports)
    entries = b"".join(entry.raw for entry in host.discovery_entries())
    whole = host.get_log(Log.DISCOVERY, 100 * 1024, nsid=0)
    assert whole[1024:] == entries.ljust(99 * 1024, b"\0")
    assert host.get_log(Log.DISCOVERY, 2000, 1500, nsid=0) == whole[1500:3500]


def test_a_log_that_changes_between_two_parts_is_read_as_it_is_now(target, connect):
    exports = [target.export("null") for _ in range(3)]
    target.listen(exports[2].nqn)
    for port in (8009, 8010):
        target.rpc("nvmf_discovery_add_referral", address=replace(exports[0], port=port).listen_address)
    host = connect(exports[0], discovery=True)

    def read(index):
        return host.get_log(Log.DISCOVERY, 1024, 1024 * (1 + index), nsid=0)

    before = [entry.raw for entry in host.discovery_entries()]
    order = (5, 4, 4, 0, 3, 2, 1)
    assert [read(index) for index in order] == [before[index] for index in order]
    target.rpc("nvmf_delete_subsystem", nqn=exports[1].nqn)
    assert [read(index) for index in range(1, 6)] == [*before[2:], bytes(1024)]


def test_a_host_sees_only_what_it_may_use(target, connect):
    identity = Identity()
    for_all, for_one, _ = (target.export(allow_any_host=allow) for allow in (True, False, False))
    target.rpc("nvmf_subsystem_add_host", nqn=for_one.nqn, host=identity.nqn)
    assert listed(connect(for_all, identity, discovery=True)) == ways(for_all, for_one)
    assert listed(connect(for_one, discovery=True)) == ways(for_all)


def test_a_listener_of_the_discovery_subsystem_is_listed_as_such(target, connect):
    export, service = target.export(), target.listen(DISCOVERY_NQN)
    host = connect(service, discovery=True)
    assert (listed(host), listed(host, CURRENT)) == (ways(export), ways(service))


def test_the_generation_changes_with_the_content_and_at_no_other_time(target, connect):
    export = target.export()
    host = connect(export, discovery=True)
    before = host.discovery_header().genctr
    connect(export).io.read(0)
    connect(export, discovery=True).discovery_entries()
    target.add_namespace(export.nqn, target.create_bdev()[0])
    assert host.discovery_header().genctr == before
    target.listen(export.nqn)
    assert host.discovery_header().genctr > before


def test_a_persistent_controller_hears_of_every_change(target, connect):
    host = connect(target.listen(DISCOVERY_NQN), discovery=True, kato=600_000)
    export = target.export(allow_any_host=False)
    other = replace(export, port=free_port())
    host.discovery_header()
    for method, params, expected in (
        ("nvmf_subsystem_add_host", {"host": host.identity.nqn}, [export]),
        ("nvmf_subsystem_add_listener", {"listen_address": other.listen_address}, [export, other]),
        ("nvmf_subsystem_remove_listener", {"listen_address": export.listen_address}, [other]),
        ("nvmf_subsystem_remove_host", {"host": host.identity.nqn}, []),
        ("nvmf_subsystem_allow_any_host", {"allow_any_host": True}, [other]),
        ("nvmf_delete_subsystem", {}, []),
    ):
        generation = host.discovery_header().genctr
        event = host.request_event(nvme.DISCOVERY_NOTICES)
        assert host.is_pending(event), method
        target.rpc(method, nqn=export.nqn, **params)
        assert host.wait_event(event) == Event.DISCOVERY_CHANGED
        assert listed(host) == ways(*expected), method
        assert host.discovery_header().genctr > generation


def test_a_persistent_controller_that_falls_silent_is_dropped(target, connect):
    target.create_transport(min_kato=100, kas=1)
    connect(target.export(), discovery=True, kato=300, enable=False).admin.expect_close()


def test_a_referral_is_listed_and_announced(target, connect):
    export = target.export()
    host = connect(export, discovery=True, kato=600_000)
    elsewhere = replace(export, nqn=DISCOVERY_NQN, address="127.0.0.9", port=8009)
    for method, expected in (("add", ways(elsewhere)), ("remove", [])):
        event = host.request_event(nvme.DISCOVERY_NOTICES)
        host.keep_alive()
        target.rpc(f"nvmf_discovery_{method}_referral", address=elsewhere.listen_address)
        assert host.wait_event(event) == Event.DISCOVERY_CHANGED
        assert (listed(host, REFERRAL), listed(host)) == (expected, ways(export))
