"""The whole chain: the Linux host, our target on two reactors, and our PCIe driver. And scripts/setup."""

import errno
import os
import re
import time
from pathlib import Path

import pytest

from support import ROOT, MiB, RpcError, run, wait_until
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import modprobe, mounted
from support.guest.linux_host import FioLoad, fio_verify, nvme
from support.guest.pci import Ssd

pytestmark = pytest.mark.guest(**TWO_SSDS)


@pytest.fixture
def target(make_target):
    return make_target(cores=2)


def run_setup(*arguments, status=0):
    result = run(ROOT / "scripts/setup", *arguments, status=status)
    return result.stdout + result.stderr


def attach(target, ssd, name="Nvme0"):
    return target.rpc("bdev_nvme_attach_controller", name=name, trtype="PCIe", traddr=ssd.address)


def on_both_cores(device, **options):
    """The kernel has a queue for each core, and the target puts them on different reactors."""
    jobs = {"numjobs": 2, "cpus_allowed": "0,1", "cpus_allowed_policy": "split", "offset_increment": "8M"}
    fio_verify(device, size="1M", **jobs | options)


def wakeups(target):
    lines = [line for task in Path(f"/proc/{target.pid}/task").iterdir() for line in (task / "status").open()]
    return sum(int(line.split()[1]) for line in lines if line.startswith("voluntary_ctxt_switches"))


@pytest.mark.sanitize
def test_two_ssds_serve_tcp_while_one_comes_and_goes_and_then_the_target_sleeps(ssds, target, linux_host):
    assert "using ordinary memory" in target.log
    assert attach(target, ssds[0].bind_vfio()) == ["Nvme0n1", "Nvme0n2"]
    export = target.export_bdev("Nvme0n1")
    host = linux_host.connect(export)
    uuid = Path("/sys/block", host.namespace(1).name, "uuid")
    assert uuid.read_text().strip() == "6c616200-0000-4000-8000-000000000001"
    with FioLoad(host.namespace(1)) as steady:
        attach(target, ssds[1].bind_vfio(), "Nvme1")
        target.add_namespace(export.nqn, "Nvme1n2", nsid=2)
        on_both_cores(host.namespace(2))
        target.rpc("bdev_nvme_reset_controller", name="Nvme0")
        steady.advance()

        data = os.urandom(4096)
        with host.namespace(2).open("r+b") as disk:
            os.pwrite(disk.fileno(), data, 32 * MiB)
            os.fsync(disk.fileno())
        with pytest.raises(AssertionError, match="io_u error"), FioLoad(host.namespace(2)) as failing:
            ssds[1].unplug()
            failing.wait(status=None)
        wait_until(lambda: [each["name"] for each in target.rpc("bdev_nvme_get_controllers")] == ["Nvme0"])
        steady.advance()
        ssds[1].plug()
        attach(target, ssds[1].bind_vfio(), "Nvme1")
        target.add_namespace(export.nqn, "Nvme1n2", nsid=3)
        with host.namespace(3).open("rb") as disk:
            assert os.pread(disk.fileno(), len(data), 32 * MiB) == data
    assert "librte" not in Path(f"/proc/{target.pid}/maps").read_text()

    def sleeps_for_a_second():
        before = wakeups(target), target.process.cpu_seconds()
        time.sleep(1)
        return wakeups(target) == before[0] and target.process.cpu_seconds() - before[1] < 0.02

    wait_until(sleeps_for_a_second)
    with host.namespace(1).open("rb") as disk:
        assert len(disk.read(4096)) == 4096


@pytest.mark.full
@pytest.mark.guest(hugepages=64)
def test_an_ssd_serves_rdma_from_hugepages_with_no_copy(ssds, target, linux_host, rdma):
    assert "using hugepages" in target.log
    attach(target, ssds[0].bind_vfio())
    export = target.export_bdev("Nvme0n2", address=rdma.address, trtype="RDMA")
    on_both_cores(linux_host.connect(export).namespace(), bssplit="4k/70:64k/20:256k/10", bsrange=None)
    target.rpc("bdev_nvme_detach_controller", name="Nvme0")
    wait_until(lambda: "'Nvme0' detached" in target.log)
    # Volumes and arrays each examine both namespaces, into memory of their own.
    assert re.search(r"detached: [1-9]\d+ commands, [0-4] with a copy", target.log)
    assert attach(target, ssds[0]) == ["Nvme0n1", "Nvme0n2"]


def test_a_bdev_on_the_kernels_rdma_target(target, nvmet, rdma, connect):
    disk = nvmet.export(trtype="RDMA", address=rdma.address)
    target.rpc("bdev_nvme_attach_controller", name="Nvme0", subnqn=disk.nqn, **disk.listen_address)
    host = connect(target.export_bdev("Nvme0n1"))
    data = os.urandom(65536)
    host.io.write(0, data)
    assert host.io.read(0, len(data) // disk.block_size) == data
    with disk.path.open("rb") as backing:
        assert backing.read(len(data)) == data


def test_a_format_with_metadata_is_explained(ssds, target):
    def reformat(nsid, lbaf):
        nvme("format", ssds[0].bind_kernel().device, "-n", nsid, "--lbaf", lbaf, "--force")
        ssds[0].bind_vfio()

    try:
        reformat(1, 1)
        assert attach(target, ssds[0]) == ["Nvme0n2"]
        wait_until(lambda: "'Nvme0n1': its format has 8 bytes of metadata" in target.log)
        target.rpc("bdev_nvme_detach_controller", name="Nvme0")
        reformat(2, 5)
        with pytest.raises(RpcError, match=r"metadata per block.*nvme format"):
            attach(target, ssds[0])
    finally:
        reformat(1, 0)
        reformat(2, 4)
    assert attach(target, ssds[0]) == ["Nvme0n1", "Nvme0n2"]


@pytest.mark.full
def test_a_group_that_is_not_viable_is_explained(ssds, target, qmp):
    """Two functions of one device share a group, and the kernel drives the second."""
    ssd, twin = ssds[0], Ssd(0, qmp, function=1)
    ssd.unplug()
    qmp("device_add", driver="nvme", id="twin", serial="twin", bus="port0", addr="0.1", multifunction=True)
    ssd.plug(multifunction=True, addr="0.0")
    try:
        wait_until(lambda: twin.present, "the second function")
        twin.bind_kernel()
        with pytest.raises(RpcError, match=rf"not viable, since the kernel drives {twin.address} \(nvme\)"):
            attach(target, ssd.bind_vfio())
        twin.unbind()
        assert attach(target, ssd)
    finally:
        ssd.unplug()


@pytest.mark.full
@pytest.mark.guest(iommu_bits=0)
def test_a_missing_iommu_is_explained(ssds, target):
    ssds[0].bind_kernel()
    with pytest.raises(RpcError, match=r"behind no IOMMU.*intel_iommu=on") as refusal:
        attach(target, ssds[0])
    assert refusal.value.code == -errno.ENXIO
    assert "behind no IOMMU" in run_setup("bind", ssds[0].address, status=1)
    assert ssds[0].driver == "nvme"


def test_setup_binds_only_what_is_named_and_free(ssds, target, tmp_path):
    ssd, other = ssds
    other.bind_kernel()
    disk = ssd.bind_kernel().namespace(2)
    run("mkfs.ext4", "-qF", disk, "8M")
    with mounted(disk, tmp_path / "mount") as directory:
        assert f"{disk} is mounted on {directory}" in run_setup("bind", other.address, ssd.address, status=1)
    assert (ssd.driver, other.driver) == ("nvme", "nvme")
    run_setup("bind", ssd.address[5:])
    group = (ssd.sysfs / "iommu_group").resolve().name
    rows = [line.split() for line in run_setup("status").splitlines()]
    assert rows[1][:3] == [ssd.address, "vfio-pci", group] and rows[2][:2] == [other.address, "nvme"]
    attach(target, ssd)
    assert "detach it first" in run_setup("unbind", ssd.address, status=1)
    target.rpc("bdev_nvme_detach_controller", name="Nvme0")
    run_setup("unbind", ssd.address)
    assert ssd.driver == "nvme"


@pytest.mark.full
def test_setup_refuses_swap_md_and_other_holders(ssds):
    ssd = ssds[0]
    disk = ssd.bind_kernel().namespace(2)
    assert "not an NVMe controller" in run_setup("bind", "00:00.0", status=1)
    run("mkswap", disk)
    run("swapon", disk)
    try:
        assert "is swapped on" in run_setup("bind", ssd.address, status=1)
    finally:
        run("swapoff", disk)
    modprobe("md_mod")
    Path("/sys/module/md_mod/parameters/new_array").write_text("md7")
    array = Path("/sys/block/md7/md")
    (array / "metadata_version").write_text("none")
    (array / "new_dev").write_text(Path("/sys/block", disk.name, "dev").read_text())
    try:
        assert "held by md7" in run_setup("bind", ssd.address, status=1)
    finally:
        (array / "array_state").write_text("clear")
    wait_until(lambda: not os.listdir(f"/sys/block/{disk.name}/holders"))
    with open(os.open(disk, os.O_RDONLY | os.O_EXCL)):
        assert f"something holds {disk}" in run_setup("bind", ssd.address, status=1)
    run_setup("bind", "--user", "nobody", ssd.address)
    assert Path("/dev/vfio", (ssd.sysfs / "iommu_group").resolve().name).owner() == "nobody"


@pytest.mark.full
def test_setup_takes_no_ssd_from_a_process_that_drives_it_through_uio(ssds):
    ssd = ssds[0]
    ssd.bind_vfio()
    modprobe("uio_pci_generic")
    (ssd.sysfs / "driver_override").write_text("uio_pci_generic")
    (ssd.sysfs / "driver/unbind").write_text(ssd.address)
    Path("/sys/bus/pci/drivers_probe").write_text(ssd.address)
    (uio,) = (ssd.sysfs / "uio").iterdir()
    with Path("/dev", uio.name).open("rb"):
        for command in ("bind", "unbind"):
            assert f"process {os.getpid()} drives it" in run_setup(command, ssd.address, status=1)
    assert ssd.driver == "uio_pci_generic"
    run_setup("bind", ssd.address)
    assert ssd.driver == "vfio-pci"


def test_setup_reserves_hugepages_by_node():
    run_setup("hugepages", 6, "--node", 1)
    counts = sorted(Path("/sys/devices/system/node").glob("node*/hugepages/hugepages-2048kB/nr_hugepages"))
    assert [int(count.read_text()) for count in counts] == [0, 3]
    assert "no node 2" in run_setup("hugepages", 6, "--node", 2, status=1)


@pytest.mark.full
def test_an_upgrade_resets_the_ssd_and_its_host_stays_connected(ssds, target, linux_host, kernel_log):
    attach(target, ssds[0].bind_vfio())
    with FioLoad(linux_host.connect(target.export_bdev("Nvme0n1")).namespace(1)) as load:
        said = target.ctl("upgrade", "--timeout-ms", 30_000).stdout
        load.advance()
    assert f"SSD Nvme0 at {ssds[0].address}" in said and "closed 0" in said
    assert "Reconnecting" not in kernel_log.text
