"""Tracing of RDMA and PCIe, and NUMA placement, in a guest with two nodes."""

import re
from pathlib import Path

import pytest

from support.guest.hardware import TWO_SSDS
from support.observe import findings, read_trace, stages, trace_file
from support.perf import perf_json

pytestmark = pytest.mark.guest(**TWO_SSDS)


def test_rdma_and_pcie_are_traced_and_read_by_process_id_also_after_sigkill(make_target, rdma, ssds, cleanup):
    address = ssds[0].bind_vfio().address
    target = make_target("-e", "nvmf_rdma,nvme_pcie")
    pid = target.pid
    cleanup.callback(trace_file(pid).unlink)
    bdev = target.rpc("bdev_nvme_attach_controller", name="Nvme0", trtype="PCIe", traddr=address)[0]
    export = target.export_bdev(bdev, trtype="RDMA", address=rdma.address)
    perf_json("-q 4 -o 16384 -w randwrite -d 100", export)
    found = findings(target)
    assert [found[check][0][0] for check in ("RDMA", "IOMMU", "VFIO")] == ["ok"] * 3
    live = read_trace("--pid", pid, "--summary")
    target.kill()
    for summary in (live, read_trace("--pid", pid, "--summary")):
        table = stages(summary, "nvmf_rdma")
        assert table["fetching"].commands == table["backend"].commands == 100
        assert stages(summary, "nvme_pcie")["total"].commands >= 100
        assert "nvmf_tcp" not in summary


def pages_by_policy(pid):
    """For memory that was asked for on one node: that node, and the nodes on which its pages lie."""
    lines = Path(f"/proc/{pid}/numa_maps").read_text().splitlines()
    placed = [(re.search(r" (?:prefer|bind):(\d)", line), re.findall(r" N(\d)=", line)) for line in lines]
    return {(int(policy[1]), *map(int, nodes)) for policy, nodes in placed if policy and nodes}


def test_each_reactors_buffers_lie_on_its_node(make_target):
    target = make_target("--no-huge", cores=2)
    assert [reactor["numa_id"] for reactor in target.rpc("framework_get_reactors")["reactors"]] == [0, 1]
    perf_json("-q 4 -o 4096 -w randread -d 50 -P 2", target.export())
    assert pages_by_policy(target.pid) == {(0, 0), (1, 1)}


@pytest.mark.parametrize(("cores", "verdict"), [("[0]", "PROBLEM"), ("[1]", "ok")])
def test_doctor_finds_an_ssd_that_is_far_from_every_reactor(make_target, ssds, cores, verdict):
    address = ssds[1].bind_vfio().address
    # QEMU's firmware tables give the slot no node, and the kernel lets root say which it is.
    (ssds[1].sysfs / "numa_node").write_text("1")
    target = make_target("-m", cores, cores=None)
    target.export_bdev(
        target.rpc("bdev_nvme_attach_controller", name="Far", trtype="PCIe", traddr=address)[0]
    )
    found = findings(target)["NUMA"]
    assert found[0][0] == verdict
    if verdict == "PROBLEM":
        assert found[0][1:] == (
            "bdev Farn1 is on node 1, where there is no reactor",
            "give -m a core of node 1: [1]",
        )
