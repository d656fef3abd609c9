"""The kernel's NVMe host, and its block devices."""

import contextlib
import re
import uuid
from pathlib import Path

from benchmark.errors import BenchError
from benchmark.fio import Client
from benchmark.lab import Host
from benchmark.machine import Machine, wait_until
from benchmark.targets import Export

ENGINE = {"ioengine": "io_uring"}


def first_namespace(machine: Machine, controller: Path) -> str:
    """Waits for the block device, and fails if it is in use. With multipath, nvme1c2n3 leads to nvme1n3."""

    def find() -> str | None:
        with contextlib.suppress(BenchError):
            for path in machine.call("find", controller / "nvme*n*/nsid"):
                device = Path("/dev", re.sub(r"c\d+", "", Path(path).parent.name))
                if machine.call("read", path) == "1":
                    machine.call("check_open", device, False)
                    return str(device)
        return None

    device = wait_until(find, f"namespace 1 of {controller} on {machine.name}")
    machine.call("check_open", device, True)
    return device


def connect(host: Host, exports: list[Export], queues: int = 0) -> Client:
    """Without a number of I/O queues, there is one for each of the machine's cores."""
    machine = host.machine
    identity = uuid.uuid4()
    devices = []
    for export in exports:
        machine.need_module(f"nvme-{export.transport}")
        options = (
            f"transport={export.transport},traddr={export.address},trsvcid={export.port},nqn={export.nqn}"
        )
        options += f",hostid={identity},hostnqn=nqn.2014-08.org.nvmexpress:uuid:{identity},keep_alive_tmo=60"
        # If the target fails, so must the load, rather than wait ten minutes for it.
        options += ",ctrl_loss_tmo=0" + (f",nr_io_queues={queues}" if queues else "")
        controller = machine.call("connect_fabrics", options)
        devices.append(first_namespace(machine, Path("/sys/class/nvme", controller)))
    return Client(host, devices, {**ENGINE})
