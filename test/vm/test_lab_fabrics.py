"""The guest's helpers, proved with the kernel at both ends."""

import os
from pathlib import Path

import pytest

from support import MiB
from support.guest.linux_host import fio_verify
from support.raw import Load, nvme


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


@pytest.mark.parametrize("digests", [False, True])
def test_the_raw_host_and_nvmet_understand_each_other(nvmet, connect, digests):
    export = nvmet.export(param_inline_data_size=4096)
    entries = connect(export, discovery=True).discovery_entries()
    assert export.nqn in [nvme.text(entry.subnqn) for entry in entries]
    host = connect(export, header_digest=digests, data_digest=digests)
    assert host.active_namespaces() == [1]
    assert host.namespace().nsze * 512 == export.size
    with Load(host.io) as load:
        load.advance()
    with export.path.open("rb") as backing:
        assert backing.read(4096) == load.acknowledged[0]


def test_a_warning_and_a_dmar_fault_count_as_faults(kernel_log):
    lines = ["WARNING: CPU: 0 made up by a test", "DMAR: [DMA Read NO_PASID] made up by a test"]
    for line in lines:
        Path("/dev/kmsg").write_text(line + "\n")
    assert kernel_log.faults() == lines
    kernel_log.allow("made up by a test")
