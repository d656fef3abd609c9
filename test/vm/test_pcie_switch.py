"""SSDs behind a PCIe switch: one that is hot-plugged there, and two that report the same identifiers."""

import copy
import os
import shlex
from errno import EXDEV

import pytest

from support import ROOT, MiB, RpcError, run, wait_until
from support.control import pending, read_journal, write_journal
from support.guest.hardware import TWO_SSDS
from support.guest.linux_host import fio_verify
from support.initiator import Policy, fails

pytestmark = pytest.mark.guest(**TWO_SSDS)

OWN_UUIDS = [f"6c616200-0000-4000-8000-00000002000{nsid}" for nsid in (1, 2)]


def attach(target, ssd, name, **params):
    return target.rpc("bdev_nvme_attach_controller", name=name, trtype="PCIe", traddr=ssd.address, **params)


def uuids(target):
    return {bdev["name"]: bdev["uuid"] for bdev in target.rpc("bdev_get_bdevs")}


def test_an_ssd_that_is_hot_plugged_behind_a_switch_is_served_until_it_goes(switch, target, linux_host):
    """That is how an SSD appears when it is lent over a PCIe fabric."""
    ssd = switch.newcomer
    switch.twins[0].unplug()
    ssd.plug()
    assert [path.name for path in ssd.sysfs.resolve().parents[:2]] == ["0000:04:02.0", "0000:03:00.0"]
    ssd.bind_kernel().namespace(2).write_bytes(data := os.urandom(4096))
    run(ROOT / "scripts/setup", "bind", ssd.address)
    rows = [line.split()[:2] for line in run(ROOT / "scripts/setup", "status").stdout.splitlines()]
    assert [ssd.address, "vfio-pci"] in rows
    assert attach(target, ssd, "Lent") == ["Lentn1", "Lentn2"]
    disk = linux_host.connect(target.export_bdev("Lentn2")).namespace()
    with disk.open("rb") as file:
        assert file.read(len(data)) == data
    fio_verify(disk, size="1M")
    ssd.unplug()
    wait_until(lambda: not target.rpc("bdev_nvme_get_controllers"))
    assert not uuids(target)


def test_ssds_with_equal_identifiers_are_both_served_and_keep_their_identities(
    switch, make_target, linux_host, tmp_path
):
    first, second = (twin.bind_vfio() for twin in switch.twins)
    target = make_target("--state-dir", tmp_path / "state")
    attach(target, first, "A")
    with pytest.raises(RpcError, match=f"not the same SSD as {first.address}"):
        attach(target, second, "A")
    assert attach(target, second, "B") == ["Bn1", "Bn2"]
    identities = uuids(target)
    assert [identities["An1"], identities["An2"]] == OWN_UUIDS
    assert len(set(identities.values())) == 4

    export = target.export_bdev("An2")
    target.add_namespace(export.nqn, "Bn2", nsid=2)
    host = linux_host.connect(export)
    data = {nsid: os.urandom(4096) for nsid in (1, 2)}
    for nsid in data:
        with host.namespace(nsid).open("r+b") as disk:
            os.pwrite(disk.fileno(), data[nsid], 8 * MiB)
            os.fsync(disk.fileno())
    for nsid in data:
        with host.namespace(nsid).open("rb") as disk:
            assert os.pread(disk.fileno(), 4096, 8 * MiB) == data[nsid]
    host.disconnect()

    # After a restart without the first, the second does not take its identifiers.
    target.rpc("bdev_nvme_detach_controller", name="A")
    target.restart()
    wait_until(lambda: len(uuids(target)) == 2)
    assert uuids(target) == {name: identities[name] for name in ("Bn1", "Bn2")}
    # Nor does it when the two are attached again in the other order.
    target.rpc("bdev_nvme_detach_controller", name="B")
    attach(target, second, "B")
    attach(target, first, "A")
    assert uuids(target) == identities


def test_another_ssd_at_the_address_is_not_served_until_it_is_accepted(switch, make_target, tmp_path):
    first, second = (twin.bind_vfio() for twin in switch.twins)
    target = make_target("--state-dir", tmp_path / "state")
    attach(target, first, "A")
    target.stop()
    # An entry without a serial number gets one at its restore.
    [(key, call)] = copy.deepcopy(read_journal(tmp_path / "state")).items()
    serial = call["params"].pop("serial_number", None)
    write_journal(tmp_path / "earlier", {key: call})
    target = make_target("--state-dir", tmp_path / "earlier")
    wait_until(lambda: not pending(target))
    target.stop()
    [call] = copy.deepcopy(read_journal(tmp_path / "earlier")).values()
    call["params"]["traddr"] = second.address
    write_journal(tmp_path / "moved", {key.replace(first.address, second.address): call})
    target = make_target("--state-dir", tmp_path / "moved")
    wait_until(lambda: f"another SSD: its serial number was '{serial}'" in "".join(pending(target).values()))
    [cause] = pending(target).values()
    target.ctl(*shlex.split(cause.split("run: heddlectl ")[1]))
    wait_until(lambda: not pending(target))
    assert list(uuids(target)) == ["An1", "An2"]


def test_an_ssd_does_not_take_the_identifiers_of_its_twin_that_has_gone(switch, target):
    first, second = (twin.bind_vfio() for twin in switch.twins)
    attach(target, first, "A")
    target.rpc("bdev_nvme_detach_controller", name="A")
    attach(target, second, "B")
    assert set(uuids(target).values()).isdisjoint(OWN_UUIDS)
    attach(target, first, "A")
    assert [uuids(target)[name] for name in ("An1", "An2")] == OWN_UUIDS


def test_ssds_with_no_identifiers_and_one_serial_number_are_told_apart_by_address(switch, target, qmp):
    """Without a subsystem, QEMU's controller has one private namespace and no identifier."""
    for index, twin in enumerate(switch.twins):
        twin.unplug()
        qmp("blockdev-add", **{"driver": "null-co", "node-name": f"blank{index}", "size": MiB})
        twin.plug(subsys=None, serial="same", drive=f"blank{index}")
    try:
        first, second = (twin.bind_vfio() for twin in switch.twins)
        attach(target, first, "A")
        with pytest.raises(RpcError, match="CMIC"):
            attach(target, second, "A")
        with pytest.raises(RpcError, match="attach it anew without duplicate_ids"):
            attach(target, second, "B", duplicate_ids=[])
        attach(target, second, "B")
        assert len(set(uuids(target).values())) == 2
    finally:
        for twin in switch.twins:
            twin.unplug()


def test_two_ports_of_one_ssd_are_paths_and_its_twin_is_not(switch, initiator, target):
    first, twin = (ssd.bind_vfio() for ssd in switch.twins)
    port = switch.newcomer.reset().bind_vfio()
    attach(target, first, "A")
    with pytest.raises(RpcError, match="under the same controller name"):
        attach(target, port, "B")
    target.rpc("bdev_nvme_detach_controller", name="A")

    controller = initiator.connect(first)
    with fails(EXDEV, "serial numbers differ"):
        controller.add_path(twin)
    controller.add_path(port)
    controller.set_policy(Policy.ROUND_ROBIN)
    load = controller.load(depth=4)
    load.advance(10)
    controller.remove_path(first)
    load.advance(10)
