"""The state sample's records for RDMA and PCIe are those that a target writes."""

import pytest

from support.guest.hardware import TWO_SSDS
from support.keys import HOST_NQN
from support.promises import devices, state
from support.rdma import export_rdma

pytestmark = pytest.mark.guest(**TWO_SSDS)


def test_the_sample_has_the_records_of_rdma_and_pcie_as_they_are_written(make_target, rdma, switch, tmp_path):
    disk = {"uuid": "00000000-0000-4000-8000-00000000000a"}
    peer = export_rdma(make_target(), rdma, "null", bdev=disk, nqn=state.PEER, serial_number="PEER")
    target = make_target("--state-dir", tmp_path / "state")
    target.create_transport("RDMA", max_srq_depth=256)
    attach = "bdev_nvme_attach_controller"
    target.rpc(attach, name="Far", subnqn=peer.nqn, hostnqn=HOST_NQN, **peer.listen_address)
    # The second one saves which identifiers it omits.
    ssds = [twin.bind_vfio().address for twin in switch.twins]
    for name, address in zip(("Ssd", "Twin"), ssds, strict=True):
        target.rpc(attach, name=name, trtype="PCIe", traddr=address)
    way = target.export_bdev("Ssdn1", rdma.address, trtype="RDMA", nqn=devices.NQN, serial_number="RDMA")
    target.stop()
    replacements = dict(zip(ssds, devices.SSDS, strict=True)) | {rdma.address: "127.0.0.1"}
    ports = {way.port: state.PORTS["first"], peer.port: state.PORTS["peer"]}
    replacements |= {
        f"{mark}{real}": f"{mark}{port}" for real, port in ports.items() for mark in (":", 'id": "')
    }
    devices.check_written(tmp_path / "state", replacements, devices.HARDWARE)
