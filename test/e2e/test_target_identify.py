"""Identify, and the identifiers by which hosts know a disk."""

import uuid

import pytest

from support import KiB, MiB
from support.raw import Property, Status, nvme

EUI64, NGUID, UUID, CSI = 1, 2, 3, 4


def test_the_controller_describes_itself_as_hosts_demand(target, connect):
    export = target.export("aio", serial_number="SN 1", model_number="A model", max_namespaces=40)
    host = connect(export)
    controller = host.controller
    assert (controller.sn, controller.mn) == (b"SN 1".ljust(20), b"A model".ljust(40))
    assert controller.fr.strip() and all(0x20 <= byte < 0x7F for byte in controller.fr)
    assert controller.subnqn == export.nqn.encode().ljust(256, b"\0")
    assert (controller.cntlid, controller.cntrltype, controller.nn) == (host.cntlid, 1, 40)
    assert controller.cmic & 0b1010 == 0b0010  # Several controllers; no ANA unless asked for.
    assert (controller.sqes, controller.cqes) == (0x66, 0x44)
    assert (controller.ioccsz, controller.iorcsz, controller.icdoff) == ((64 + 16 * KiB) // 16, 1, 0)
    assert controller.maxcmd > host.get_property(Property.CAP) & 0xFFFF
    assert controller.sgls & 0b11 and controller.sgls >> 20 & 1 and controller.msdbd == 1
    assert 4096 << controller.mdts == 128 * KiB
    assert controller.kas and controller.ctratt & 1  # 128-bit host identifiers
    assert controller.oaes & nvme.NAMESPACE_NOTICES
    assert controller.vwc & 1
    assert controller.oncs & 0b1100 == 0b1100  # Dataset Management and Write Zeroes
    assert controller.lpa & 0b110 == 0b110  # The effects log, and offsets


@pytest.mark.parametrize("kind", ["null", "malloc", "aio"])
@pytest.mark.parametrize("block_size", [512, 4096])
def test_a_namespace_has_its_devices_size_and_identifiers(target, connect, kind, block_size):
    export = target.export(kind, 8 * MiB, block_size)
    host = connect(export)
    namespace = host.namespace()
    assert namespace.nsze == namespace.ncap == 8 * MiB // block_size
    assert namespace.nuse <= namespace.ncap
    assert (namespace.flbas, 1 << namespace.lbads, namespace.ms, namespace.dps) == (0, block_size, 0, 0)
    assert (namespace.nmic & 1, namespace.nsattr) == (1, 0)
    expected = uuid.UUID(target.rpc("bdev_get_bdevs", name=export.bdev)[0]["uuid"]).bytes
    assert any(expected) and namespace.nguid == expected
    assert host.descriptors() == {NGUID: expected, UUID: expected, CSI: b"\0"}


def test_identifiers_that_are_given_are_reported_in_order(target, connect):
    given = {UUID: bytes(range(1, 17)), NGUID: bytes(range(17, 33)), EUI64: bytes(range(33, 41))}
    options = {
        "uuid": str(uuid.UUID(bytes=given[UUID])),
        "nguid": given[NGUID].hex(),
        "eui64": given[EUI64].hex(),
    }
    host = connect(target.export("aio", namespace=options))
    assert host.descriptors() == given | {CSI: b"\0"}
    assert (host.namespace().nguid, host.namespace().eui64) == (given[NGUID], given[EUI64])


def test_a_file_keeps_its_identifiers_over_restarts_and_paths_but_a_ram_disk_does_not(target, connect):
    file, ram = target.export("aio"), target.export("malloc")
    other_path = target.listen(file.nqn)
    before = [connect(export).descriptors() for export in (file, ram)]
    target.restart()
    assert connect(file).descriptors() == connect(other_path).descriptors() == before[0]
    assert connect(ram).descriptors()[UUID] != before[1][UUID]


def test_devices_of_one_name_on_two_targets_have_different_identifiers(make_target, connect):
    targets = [make_target(), make_target()]
    kinds = ("null", "malloc", "aio")
    exports = [target.export(kind, bdev={"name": kind}) for target in targets for kind in kinds]
    assert len({connect(export).namespace().nguid for export in exports}) == len(exports)


def test_the_active_list_ascends_and_comes_in_pages(target, connect):
    export = target.export("null", max_namespaces=3000, namespace={"nsid": 3000})
    nsids = range(2, 2100, 2)
    for nsid in reversed(nsids):
        target.add_namespace(export.nqn, target.create_bdev("null")[0], nsid=nsid)
    host = connect(export)
    assert host.active_namespaces() == list(nsids[:1024])
    assert host.active_namespaces(after=2048) == [*nsids[1024:], 3000]
    assert host.active_namespaces(after=3000) == []


def test_an_inactive_namespace_is_all_zeroes_and_an_invalid_one_an_error(target, connect):
    host = connect(target.export(max_namespaces=8))
    assert host.identify(0x00, 8) == bytes(4096)
    for cns, nsid in ((0x00, 0), (0x00, 9), (0x03, 0), (0x03, 9), (0x02, 0xFFFFFFFE), (0x02, 0xFFFFFFFF)):
        host.identify(cns, nsid, status=Status.INVALID_NAMESPACE)
    for cns in (0x0F, 0x7F, 0xFF):
        host.identify(cns, status=Status.INVALID_FIELD)
    host.admin.execute(nvme.identify(0x01), length=512, status=Status.DATA_SGL_LENGTH_INVALID)


def test_the_structures_of_nvme_2_are_there(target, connect):
    host = connect(target.export(dmrsl=1000, wzsl=6))
    assert host.get_property(Property.VS) == host.controller.ver == 0x00020000
    limits = nvme.NVM_CONTROLLER(host.identify(0x06))
    assert (limits.dmrsl, limits.wzsl) == (1000, 6)
    independent, namespace = nvme.INDEPENDENT_NAMESPACE(host.identify(0x08, 1)), host.namespace()
    assert independent.nstat & 1
    for field in ("nmic", "rescap", "anagrpid", "nsattr"):
        assert getattr(independent, field) == getattr(namespace, field), field
    assert host.identify(0x08, 2) == bytes(4096)
    assert len(host.identify(0x05, 1)) == 4096
    assert nvme.nsid_list(host.identify(0x07)) == [1]
    host.identify(0x06, csi=2, status=Status.INVALID_FIELD)
    if host.get_property(Property.CAP) >> 43 & 1:
        assert nvme.dwords(host.identify(0x1C, cntid=0xFFFF))[0] == 1
