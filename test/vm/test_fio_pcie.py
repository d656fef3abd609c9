"""The fio engine and heddle-perf on QEMU's NVMe, through our PCIe driver."""

import pytest

from support import MiB, run
from support.fio import Fio, filename
from support.guest.hardware import TWO_SSDS
from support.perf import perf_json

pytestmark = pytest.mark.guest(**TWO_SSDS)


def test_fio_verifies_and_the_kernels_driver_agrees(ssds, tmp_path):
    first, second = (ssd.bind_vfio() for ssd in ssds)
    dotted = {"trtype": "PCIe", "traddr": first.address.replace(":", ".")}
    entries = [
        {
            "method": "bdev_nvme_attach_controller",
            "params": {"name": name, "trtype": "pcie", "traddr": ssd.address},
        }
        for name, ssd in (("Nvme0", first), ("Nvme1", second))
    ]
    fio = Fio(tmp_path)
    fio.verify(
        {"filename": filename(dotted, ns=1), "bsrange": "512-16k", "size": "1M", "iomem_align": 4},
        {"filename": filename(dotted, ns=2), "bs": "2M", "size": "4M", "iodepth": 2, "fsync": 1},
        {"filename": "Nvme0n1", "offset": "1M", "size": "2M", "bs": 512, "iodepth": 4096},
        {"filename": ["Nvme1n1", "Nvme1n2"], "size": "2M"},
        spdk_json_conf=fio.config(*entries),
    )
    check = "--name=check --direct=1 --rw=read --bs=2M --size=4M --verify=crc32c"
    run("fio", *check.split(), f"--filename={first.bind_kernel().namespace(2)}")


def test_perf_verifies_both_namespaces_without_a_copy(ssds):
    result = perf_json(
        "-q 16 -o 12k -w randwrite -d 200 -P 2 --verify --transport-stats", ssds[0].bind_vfio()
    )
    assert [job["name"] for job in result["jobs"]] == [f"PCIE ({ssds[0].address}) NSID {n}" for n in (1, 2)]
    assert [job["transport"]["bounces"] for job in result["jobs"]] == [0, 0]
    assert result["verified_bytes"] > 4 * MiB
