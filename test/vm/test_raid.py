"""A mounted ext4 on a mirror, while an SSD of it is unplugged and returns, and while the disk moves."""

import signal
from pathlib import Path

import pytest

from support import MiB, Process, run, wait_until
from support.arrays import describe, member_states, wait_in_sync
from support.guest.hardware import TWO_SSDS
from support.guest.kernel import mounted
from support.guest.linux_host import fio_verify_command

pytestmark = pytest.mark.guest(**TWO_SSDS)
SIZE = 8 * MiB


@pytest.mark.parametrize("second", ["heddle", pytest.param("nvmet", marks=pytest.mark.full)])
def test_fio_verifies_while_an_ssd_comes_and_goes_and_the_disk_moves(
    ssds, make_target, linux_host, kernel_log, tmp_path, request, second
):
    target, ssd = make_target("--state-dir", tmp_path / "state", cores=2), ssds[0]
    target.rpc("bdev_nvme_attach_controller", name="Ssd", trtype="PCIe", traddr=ssd.bind_vfio().address)
    file, _ = target.create_bdev("aio", SIZE)
    target.rpc("bdev_raid_create", name="md", raid_level="raid1", base_bdevs=[file, "Ssdn1"], force=True)
    wait_in_sync(target, "md")
    controller = linux_host.connect(target.export_bdev("md"))
    device = controller.namespace()
    run("mkfs.ext4", "-qF", device)
    far = (
        make_target().export("aio", SIZE)
        if second == "heddle"
        else request.getfixturevalue("nvmet").export(SIZE)
    )

    def advance():
        def operations():
            assert fio.running, fio.output
            fields = Path("/sys/block", device.name, "stat").read_text().split()
            return min(int(fields[0]), int(fields[4]))

        goal = operations() + 48
        wait_until(lambda: operations() > goal, "fio to go on")

    job = {"size": "1M", "bsrange": "4k-32k", "time_based": 1, "runtime": 280, "verify_backlog": 32}
    with (
        mounted(device, tmp_path / "mount") as folder,
        Process(*fio_verify_command(folder / "data", **job)) as fio,
    ):
        advance()
        ssd.unplug()
        wait_until(lambda: member_states(target, "md") == ["in_sync", "missing"], "the SSD to go")
        before = describe(target, "md")["copied_bytes"]
        advance()
        ssd.plug()
        ssd.bind_vfio()
        assert 0 < wait_in_sync(target, "md")["copied_bytes"] - before < SIZE // 2
        # From here on the SSD alone has the data.
        target.rpc("bdev_raid_remove_base_bdev", name=file)
        advance()
        target.ctl(
            "move", "md", f"nvme+tcp://{far.address}:{far.port}/{far.nqn}", *["--force"] * (second == "nvmet")
        )
        target.rpc("bdev_raid_delete", name="md")
        advance()
        fio.send_signal(signal.SIGINT)
        fio.wait(status=None)
        assert "err= 0" in fio.output, fio.output
    run("e2fsck", "-fn", device)
    # The kernel's driver may have the returning SSD for a moment, under another name.
    names = (device.name, f"nvme {controller.name}:")
    lines = [line for line in kernel_log.text.splitlines() if any(name in line for name in names)]
    assert lines and not [line for line in lines if "error" in line.lower()]
