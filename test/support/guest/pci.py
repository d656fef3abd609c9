"""QEMU's NVMe controllers as the guest sees them, and QEMU's monitor to unplug them."""

import contextlib
import itertools
import json
from pathlib import Path

from support.guest.kernel import modprobe
from support.guest.linux_host import Controller
from support.process import wait_until


class Qmp:
    """The monitor of this guest's QEMU, which guest-run leads to the second virtio port."""

    def __init__(self):
        self._port = None
        self._ids = itertools.count()

    def __call__(self, command, /, **arguments):
        if not self._port:
            (path,) = Path("/dev").glob("vport*p2")
            self._port = path.open("r+b", buffering=0)
            self("qmp_capabilities")
        request_id = next(self._ids)
        self._port.write(json.dumps({"execute": command, "arguments": arguments, "id": request_id}).encode())
        while (reply := json.loads(self._port.readline())).get("id") != request_id:
            pass  # The greeting, or an event.
        assert "error" not in reply, f"{command}: {reply['error']}"
        return reply["return"]


class Ssd:
    """Namespace 1 has 512 byte blocks, namespace 2 has 4096; 256 MiB each. Their data outlives unplug()."""

    def __init__(self, index, qmp, options="", bus=None, function=0):
        # Otherwise the kernel's driver, once loaded, takes every controller that is free or plugged in.
        Path("/sys/bus/pci/drivers_autoprobe").write_text("0")
        self.address = f"0000:{bus or index + 1:02x}:00.{function}"
        self.trid = f"trtype:PCIe traddr:{self.address}"
        self.sysfs = Path("/sys/bus/pci/devices", self.address)
        self._qmp = qmp
        self.slot = f"port{index}"
        self._device = {"id": f"nvme{index}", "serial": f"lab{index}", "bus": self.slot}
        self._device |= {"subsys": f"subsys{index}"}
        for name, value in (option.split("=") for option in options.split(",") if option):
            self._device[name] = int(value) if value.isdigit() else value  # QEMU 10 takes no number as text.

    @property
    def present(self):
        return self.sysfs.exists()

    @property
    def driver(self):
        link = self.sysfs / "driver"
        return link.resolve().name if link.exists() else None

    def reset(self):
        """Leave it plugged in and bound to no driver."""
        if not self.present:
            self.plug()
        self.unbind()
        return self

    def unbind(self):
        if self.driver:
            (self.sysfs / "driver/unbind").write_text(self.address)
        (self.sysfs / "driver_override").write_text("\n")

    def bind(self, driver):
        self.unbind()
        (self.sysfs / "driver_override").write_text(driver)

        # Just after a plug the kernel may not allow binding yet, or may be binding a driver itself.
        def has_taken_it():
            with contextlib.suppress(OSError):
                if self.driver not in (None, driver):
                    (self.sysfs / "driver/unbind").write_text(self.address)
                Path("/sys/bus/pci/drivers", driver, "bind").write_text(self.address)
            return self.driver == driver

        wait_until(has_taken_it, f"{driver} to take {self.address}")

    def bind_vfio(self):
        modprobe("vfio-pci", "vfio_iommu_type1")
        self.bind("vfio-pci")
        return self

    def bind_kernel(self):
        """Give it to the kernel's driver, and return the live Controller."""
        modprobe("nvme")
        self.bind("nvme")
        controller = Controller(
            wait_until(lambda: list(self.sysfs.glob("nvme/nvme*")), "a controller")[0].name
        )
        controller.wait_state()
        return controller

    def unplug(self):
        """Ask the kernel to give it up, and wait. The kernel in turn waits until VFIO's user lets go."""
        self._qmp("device_del", id=self._device["id"])
        wait_until(lambda: not self.present, f"{self.address} to go")
        wait_until(lambda: not self._in_qemu(), f"QEMU to drop {self.address}")

    def _in_qemu(self):
        return any(
            child["name"] == self._device["id"] for child in self._qmp("qom-list", path="/machine/peripheral")
        )

    def plug(self, **properties):
        """Plug it in again. The kernel's driver may take it, if loaded. None leaves a property out."""
        properties = {name: value for name, value in (self._device | properties).items() if value is not None}
        self._qmp("device_add", driver="nvme", **properties)
        wait_until((self.sysfs / "resource0").exists, f"{self.address} to come")


class Switch:
    """`twins` are in two of its slots. `newcomer`, for the third, is another controller of the first."""

    def __init__(self, first, qmp):
        # Buses are numbered depth first, and the switch takes two of its own.
        self.twins = [Ssd(index, qmp, bus=index + 3) for index in (first, first + 1)]
        self.newcomer = Ssd(first + 2, qmp, f"serial=lab{first},subsys=subsys{first}", bus=first + 5)
        if self.newcomer.present:
            self.newcomer.unplug()
        for twin in self.twins:
            twin.reset()
