"""The guest's kernel: its log, modules, hugepages, RAM disks and Soft-RoCE."""

import contextlib
import itertools
import os
import re
from pathlib import Path

from support.process import run, wait_until
from support.units import MiB

_FAULT = re.compile(
    r"WARNING:|BUG:|Oops|Call Trace:|general protection fault|blocked for more than|Out of memory"
    r"|DMAR: (DRHD: handling fault|\[DMA|\[INTR-REMAP)"
)
_disk_numbers = itertools.count()
_loaded = set()


class KernelLog:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._lines = []
        self._allowed = []

    @property
    def text(self):
        while True:
            try:
                record = os.read(self._descriptor, 8192).decode(errors="replace")
            except BlockingIOError:
                return "\n".join(self._lines)
            except BrokenPipeError:  # The ring overran; the next read gives its oldest record.
                continue
            self._lines.append(record.partition(";")[2].partition("\n")[0])

    def allow(self, pattern):
        """Lines that match are what this test provokes, and no fault."""
        self._allowed.append(pattern)

    def faults(self):
        suspects = filter(_FAULT.search, self.text.splitlines())
        return [line for line in suspects if not any(re.search(pattern, line) for pattern in self._allowed)]


def modprobe(*modules):
    if missing := [module for module in modules if module not in _loaded]:
        run("modprobe", "-a", *missing)
        _loaded.update(missing)


def set_hugepages(count):
    setting = Path("/proc/sys/vm/nr_hugepages")
    setting.write_text(str(count))
    # Only if need be, since every program must then be read from the host again, which is slow.
    if int(setting.read_text()) < count:
        Path("/proc/sys/vm/drop_caches").write_text("3")
        Path("/proc/sys/vm/compact_memory").write_text("1")
        setting.write_text(str(count))
    assert int(setting.read_text()) == count, "the guest could not set its hugepages"


def write_attributes(directory, **values):
    """Write sysfs or configfs attributes, in order."""
    for name, value in values.items():
        (directory / name).write_text(f"{int(value) if isinstance(value, bool) else value}\n")


@contextlib.contextmanager
def ram_disk(size=64 * MiB, block_size=512, **attributes):
    """A block device that keeps its data and can discard (null_blk). Yields its path."""
    modprobe("null_blk")
    directory = Path(f"/sys/kernel/config/nullb/ramdisk{next(_disk_numbers)}")
    directory.mkdir()
    try:
        settings = {"size": size // MiB, "blocksize": block_size, "memory_backed": 1, "discard": 1}
        write_attributes(directory, **settings | attributes, power=1)
        yield Path("/dev") / directory.name
    finally:
        directory.rmdir()


@contextlib.contextmanager
def mounted(device, directory):
    directory.mkdir(exist_ok=True)
    modprobe("ext4")
    run("mount", "-t", "ext4", device, directory)
    try:
        yield directory
    finally:
        run("umount", directory)


class SoftRoce:
    """rxeN on a dummy link, since it fails on lo and across veth. Both ends use the one address."""

    def __init__(self, index=0):
        self.device = f"rxe{index}"
        self.link = f"roce{index}"
        self.address = f"192.0.2.{4 * index + 1}"

    def ensure(self):
        modprobe("rdma_rxe", "rdma_ucm", "dummy")
        if not Path("/sys/class/net", self.link).exists():
            run("ip", "link", "add", self.link, "mtu", "9000", "type", "dummy")
        commands = f"address replace {self.address}/30 dev {self.link}\nlink set {self.link} up\n"
        run("ip", "-batch", "-", input=commands)
        device = Path("/sys/class/infiniband", self.device)
        if not device.exists():
            run("rdma", "link", "add", self.device, "type", "rxe", "netdev", self.link)
        wait_until(lambda: "ACTIVE" in (device / "ports/1/state").read_text(), f"{self.device} to be active")
        return self

    def delete(self):
        run("rdma", "link", "delete", self.device)
