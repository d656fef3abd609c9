"""The kernel's NVMe host, nvme-cli and fio."""

import contextlib
import json
import os
import re
import signal
from pathlib import Path

from support.guest.kernel import modprobe
from support.process import Process, run, wait_until

HOST_ID = "6c696e75-7800-4000-8000-000000000001"
HOST_NQN = f"nqn.2014-08.org.nvmexpress:uuid:{HOST_ID}"


def nvme(*arguments, **options):
    """Run nvme-cli; options as for run()."""
    return run("nvme", *arguments, **options)


def nvme_json(*arguments):
    return json.loads(nvme(*arguments, "-o", "json").stdout)


def fio_verify_command(path, **options):
    """fio's command line to write at random and read back. Options replace the defaults; None drops one."""
    job = {"name": "verify", "filename": path, "ioengine": "libaio", "direct": 1, "iodepth": 16, "size": "4M"}
    job |= {"rw": "randwrite", "bsrange": "4k-256k", "verify": "crc32c", "verify_fatal": 1}
    job |= {"verify_state_save": 0} | options
    return ["fio", "--thread", *(f"--{name}={value}" for name, value in job.items() if value is not None)]


def fio_verify(path, **options):
    output = run(*fio_verify_command(path, **options)).stdout
    assert "err= 0" in output, output
    assert "READ:" in output, output


class FioLoad(Process):
    """Inside a `with` block fio writes and verifies a block device; an error fails the test."""

    def __init__(self, device, **options):
        job = {"size": "1M", "bsrange": "4k-64k", "time_based": 1, "runtime": 280, "verify_backlog": 32}
        super().__init__(*fio_verify_command(device, **job | options))
        self._stat = Path("/sys/block", device.name, "stat")

    def __enter__(self):
        self.advance()
        return self

    def __exit__(self, kind, *_):
        try:
            if not kind:
                self.advance()
                self.send_signal(signal.SIGINT)
                self.wait(status=None)
                assert "err= 0" in self.output, self.output
        finally:
            super().__exit__()

    def advance(self):
        """Wait until fio has read and written some more."""

        def progress():
            assert self.running, self.output
            fields = self._stat.read_text().split()
            return int(fields[0]), int(fields[4])

        reads, writes = progress()
        wait_until(lambda: (now := progress())[0] > reads + 64 and now[1] > writes + 64, "fio to go on")


class Controller:
    """A controller of the kernel's, such as nvme0."""

    def __init__(self, name):
        self.name = name
        self.device = Path("/dev", name)
        self.sysfs = Path("/sys/class/nvme", name)

    def attribute(self, name):
        return (self.sysfs / name).read_text().strip()

    def wait_state(self, state="live"):
        wait_until(lambda: self.attribute("state") == state, f"{self.name} to be {state}")

    def paths(self):
        """{NSID: its sysfs directory under this controller}, where ana_state is."""
        found = {}
        for path in self.sysfs.glob("nvme*n*"):
            with contextlib.suppress(OSError):  # It may be going away.
                found[int((path / "nsid").read_text())] = path
        return found

    def namespaces(self):
        """{NSID: block device}. With multipath, nvme1c2n3 is a path of /dev/nvme1n3."""
        devices = {nsid: Path("/dev", re.sub(r"c\d+", "", path.name)) for nsid, path in self.paths().items()}
        return {nsid: device for nsid, device in devices.items() if _opens(device)}

    def namespace(self, nsid=1):
        """Wait for a namespace's block device."""
        return wait_until(lambda: self.namespaces().get(nsid), f"namespace {nsid} of {self.name}")

    def reset(self):
        (self.sysfs / "reset_controller").write_text("1")
        self.wait_state()

    def disconnect(self):
        with contextlib.suppress(FileNotFoundError):
            (self.sysfs / "delete_controller").write_text("1")
        wait_until(lambda: not self.sysfs.exists(), f"{self.name} to go")


def _opens(device):
    try:
        os.close(os.open(device, os.O_RDONLY))
    except OSError:
        return False
    return True


class LinuxHost:
    """Leaving a `with` block disconnects every fabrics controller, also those that nvme-cli made."""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for controller in self.controllers():
            controller.disconnect()

    def controllers(self):
        return [Controller(path.parent.name) for path in Path("/sys/class/nvme").glob("*/delete_controller")]

    def connect(self, export, **options):
        """Connect to an Export; raises OSError if that fails.

        Options are the kernel's: hdr_digest=True, data_digest=True, nr_io_queues=1, ctrl_loss_tmo=...
        Another hostnqn needs another hostid. The keep-alive time is long because a guest can stall.
        """
        transport = export.trtype.lower()
        modprobe(f"nvme-{transport}")
        settings = {"transport": transport, "traddr": export.address, "trsvcid": export.port}
        settings |= {"nqn": export.nqn, "hostnqn": HOST_NQN, "hostid": HOST_ID}
        settings |= {"reconnect_delay": 1, "keep_alive_tmo": 60} | options
        words = [name if value is True else f"{name}={value}" for name, value in settings.items()]
        with open("/dev/nvme-fabrics", "r+b", buffering=0) as fabrics:
            fabrics.write(",".join(word for word in words if not word.endswith("=False")).encode())
            instance = re.match(rb"instance=(\d+)", fabrics.read(256))[1]
        return Controller(f"nvme{int(instance)}")

    def cli_flags(self, export):
        """What nvme discover, connect and connect-all need to reach an Export's port."""
        transport = export.trtype.lower()
        modprobe(f"nvme-{transport}")
        return ["-t", transport, "-a", export.address, "-s", export.port, "-q", HOST_NQN, "-I", HOST_ID]

    def discover(self, export):
        """The discovery log's records, as nvme-cli gives them."""
        return nvme_json("discover", *self.cli_flags(export))["records"]
