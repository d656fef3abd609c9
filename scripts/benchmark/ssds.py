"""The SSDs that the configuration file names, and no others: their drivers and their preconditioning."""

from dataclasses import dataclass
from pathlib import Path

from benchmark.kernel_host import first_namespace
from benchmark.lab import HEDDLE, LINUX, Host
from benchmark.targets import Disk, core_list

PCI = Path("/sys/bus/pci/devices")
LONGEST_PASS = 12 * 3600


@dataclass
class Ssds:
    """Only scripts/setup hands one over, and it refuses an SSD that is mounted or otherwise in use."""

    host: Host
    addresses: list[str]
    condition: str | None = None

    def _setup(self, action: str, *addresses: str) -> list[str]:
        return ["python3", str(self.host.source / "scripts/setup"), action, *addresses]

    def _driver(self, address: str) -> str:
        return Path(self.host.machine.call("resolve", PCI / address / "driver") or "").name

    def claim(self) -> None:
        """Until the machine's scope ends. Those that the kernel had go back to it then."""
        if not self.addresses:
            return
        kernels = [address for address in self.addresses if self._driver(address) == "nvme"]
        self.host.machine.run(*self._setup("bind", *self.addresses))
        if kernels:
            self.host.machine.call("defer", self._setup("unbind", *kernels))

    def disks(self, stack: str, count: int | None = None) -> list[Disk]:
        """Gives them to the driver that this stack needs."""
        machine = self.host.machine
        addresses = self.addresses[:count]
        driver, action = ("nvme", "unbind") if stack == LINUX else ("vfio-pci", "bind")
        if moving := [address for address in addresses if self._driver(address) != driver]:
            machine.run(*self._setup(action, *moving))
        if stack != LINUX:
            return [Disk("pcie", where=address) for address in addresses]
        return [
            Disk("aio", where=first_namespace(machine, PCI / address / "nvme/*")) for address in addresses
        ]

    def deallocate(self) -> None:
        words = [
            "fio",
            f"--ioengine={self.host.program(HEDDLE, 'engine')}",
            "--thread",
            "--rw=trim",
            "--bs=16M",
        ]
        for disk in self.disks(HEDDLE):
            words += ["--name=trim", f"--filename=trtype=PCIe traddr={disk.where.replace(':', '.')} ns=1"]
        self.host.machine.run(*words, seconds=LONGEST_PASS)

    def fill(self) -> None:
        words = [
            str(self.host.program(HEDDLE, "perf")),
            "-q",
            "32",
            "-o",
            "128k",
            "-w",
            "write",
            "-d",
            "100%",
        ]
        for disk in self.disks(HEDDLE):
            words += ["-r", f"trtype:PCIe traddr:{disk.where} ns:1"]
        cores = core_list(self.host.cores[: len(self.addresses)])
        self.host.machine.run(*words, "-c", cores, seconds=LONGEST_PASS)
