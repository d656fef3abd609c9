"""The guest's optional hardware is what a test file asks for."""

import os
from pathlib import Path

import pytest

pytestmark = [pytest.mark.full, pytest.mark.guest(nvme=2, iommu_bits=39, numa=2, hugepages=16)]


def test_there_are_two_nodes_with_hugepages():
    counts = Path("/sys/devices/system/node").glob("node*/hugepages/hugepages-2048kB/nr_hugepages")
    assert [int(count.read_text()) for count in counts] == [8, 8]


def test_each_controller_has_its_own_group_of_a_narrow_iommu(ssds):
    capabilities = int(Path("/sys/class/iommu/dmar0/intel-iommu/cap").read_text(), 16)
    assert (capabilities >> 16 & 0x3F) + 1 == 39
    groups = {(ssd.bind_vfio().sysfs / "iommu_group").resolve().name for ssd in ssds}
    assert len(groups) == 2
    assert groups <= set(os.listdir("/dev/vfio"))


def test_data_outlives_unplugging(ssds):
    data = os.urandom(4096)
    ssds[1].bind_kernel().namespace(2).write_bytes(data)
    ssds[1].unplug()
    assert ssds[0].present
    ssds[1].plug()
    with ssds[1].bind_kernel().namespace(2).open("rb") as disk:
        assert disk.read(4096) == data
