"""The guest's helpers, proved with the kernel at both ends."""

import os
from pathlib import Path

import pytest

from support import MiB
from support.guest.linux_host import fio_verify


@pytest.mark.parametrize("trtype", ["TCP", "RDMA"])
def test_the_linux_host_writes_through_nvmet(linux_host, nvmet, rdma, trtype):
    export = nvmet.export(trtype=trtype, address=rdma.address)
    assert export.nqn in [record["subnqn"] for record in linux_host.discover(export)]
    device = linux_host.connect(export).namespace()
    data = os.urandom(MiB)
    with device.open("r+b") as disk:
        disk.write(data)
        disk.flush()
        os.fsync(disk)
    with export.path.open("rb") as backing:
        assert backing.read(MiB) == data
    if trtype == "TCP":
        fio_verify(device, size="1M")


def test_a_warning_and_a_dmar_fault_count_as_faults(kernel_log):
    lines = ["WARNING: CPU: 0 made up by a test", "DMAR: [DMA Read NO_PASID] made up by a test"]
    for line in lines:
        Path("/dev/kmsg").write_text(line + "\n")
    assert kernel_log.faults() == lines
    kernel_log.allow("made up by a test")
