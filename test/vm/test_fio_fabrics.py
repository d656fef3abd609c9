"""The fio engine and heddle-perf on the kernel's target."""

import pytest

from support import MiB
from support.fio import Fio, attach, filename
from support.perf import perf_json
from support.process import run

TRANSPORTS = ["TCP", "RDMA"]


@pytest.mark.parametrize("trtype", TRANSPORTS)
def test_fio_verifies_on_nvmet(nvmet, rdma, tmp_path, trtype):
    small = nvmet.export(trtype=trtype, address=rdma.address)
    large = nvmet.export(trtype=trtype, address=rdma.address, block_size=4096)
    fio = Fio(tmp_path)
    fio.verify(
        {"filename": filename(small), "bsrange": "512-16k", "size": "1M", "digest_enable": "BOTH"},
        {"filename": filename(small), "offset": "1M", "size": "1M", "iodepth": 256, "thread": 0},
        {"filename": "Nvme0n1", "bs": "2M", "size": "4M", "iodepth": 2, "fsync": 1},
        spdk_json_conf=fio.config(attach("Nvme0", large)),
    )
    # The kernel reads the same data from the device behind nvmet.
    check = "--name=check --direct=1 --rw=read --bs=2M --size=4M --verify=crc32c"
    run("fio", *check.split(), f"--filename={large.path}")
    fio.run(filename=filename(large), rw="trim", bs="1M", size="1M")
    with large.path.open("rb") as backing:
        assert backing.read(MiB) == bytes(MiB) != backing.read(MiB)


@pytest.mark.parametrize("trtype", TRANSPORTS)
def test_perf_discovers_and_verifies_on_nvmet(nvmet, rdma, trtype):
    export = nvmet.export(trtype=trtype, address=rdma.address, size=MiB)
    result = perf_json("-q 16 -o 8k -w randrw -M 50 -d 400 -P 2 --verify", export.discovery_trid)
    assert result["total"]["ios"] == 400 and result["verified_bytes"] > MiB // 2
