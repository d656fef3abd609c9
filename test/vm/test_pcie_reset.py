"""The function-level reset of a controller that has failed, and a quirk, on QEMU's NVMe."""

import contextlib
import ctypes
import os
import struct
from pathlib import Path

import pytest

from support import MiB, run, wait_until
from support.guest.hardware import TWO_SSDS
from support.initiator import Event

pytestmark = pytest.mark.guest(**TWO_SSDS)

PIDFD_GETFD = 438
CC, CSTS = 0x14, 0x1C
CC_EN, CC_LARGEST_PAGES, CSTS_CFS = 1, 0xF << 7, 2
CAN_WRITE_ZEROES = 1 << 3


@contextlib.contextmanager
def device_of(pid):
    """A duplicate of the process's descriptor for its one VFIO device. BAR 0 is at offset 0."""
    (link,) = (link for link in Path(f"/proc/{pid}/fd").iterdir() if "vfio-device" in os.readlink(link))
    with open(os.pidfd_open(pid), "rb") as process:
        descriptor = ctypes.CDLL(None).syscall(PIDFD_GETFD, process.fileno(), int(link.name), 0)
    with open(descriptor, "r+b", buffering=0):
        yield descriptor


@contextlib.contextmanager
def counting_resets(directory):
    """Yields a function that tells how often the kernel has made a function-level reset."""
    directory.mkdir()
    run("mount", "-t", "tracefs", "tracefs", directory)
    (directory / "kprobe_events").write_text("p:flr pcie_flr")
    (directory / "events/kprobes/enable").write_text("1")
    try:
        yield lambda: int((directory / "kprobe_profile").read_text().split()[1])
    finally:
        (directory / "events/kprobes/enable").write_text("0")
        (directory / "kprobe_events").write_text("")
        run("umount", directory)


def interrupts(ssd):
    rows = [line.split() for line in Path("/proc/interrupts").read_text().splitlines()]
    return sum(int(row[1]) + int(row[2]) for row in rows if row[-1] == f"vfio-msix[1]({ssd.address})")


@pytest.mark.sanitize
def test_a_controller_that_failed_to_start_gets_a_function_level_reset(ssds, initiator, tmp_path):
    ssd = ssds[0].bind_vfio()
    controller = initiator.connect(ssd)
    queue = controller.queue()
    queue.write(0, data := os.urandom(65536))
    with counting_resets(tmp_path / "tracing") as resets:
        controller.call("reset")
        assert resets() == 0
        # QEMU cannot hang. But an enable with too large a page leaves it enabled, fatal and not ready.
        with initiator.process.frozen(), device_of(initiator.process.pid) as device:
            for configuration in (0, CC_EN | CC_LARGEST_PAGES):
                os.pwrite(device, struct.pack("<I", configuration), CC)
            assert os.pread(device, 4, CSTS) == struct.pack("<I", CSTS_CFS)
        controller.call("reset")
        assert resets() == 1
    assert queue.read(0, len(data)) == data
    before = interrupts(ssd)
    queue.write(MiB, data)
    wait_until(lambda: interrupts(ssd) > before, "an interrupt")
    assert not initiator.events(Event.PATH_LOST)


def test_quirks_go_by_the_devices_pci_id(switch, initiator):
    """QEMU's older ID, 8086:5845, is in the table."""
    switch.newcomer.plug(**{"use-intel-id": True})
    for ssd, expected in ((switch.twins[1], CAN_WRITE_ZEROES), (switch.newcomer, 0)):
        assert initiator.connect(ssd.bind_vfio()).namespaces()[1].flags & CAN_WRITE_ZEROES == expected
