"""An nvmf_tgt process under test, and the disks that it exports."""

import contextlib
import itertools
import json
import os
import re
import shutil
import signal
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from support.net import address_family, free_port
from support.paths import HEDDLECTL, NVMF_TGT
from support.process import Process, ProcessId, run, wait_until
from support.rpc import RpcClient
from support.units import MiB

DISCOVERY_NQN = "nqn.2014-08.org.nvmexpress.discovery"

_numbers = itertools.count(1)


@dataclass
class Export:
    """A namespace and the way to it, on our target or on nvmet."""

    nqn: str
    address: str
    port: int
    trtype: str = "TCP"
    nsid: int = 1
    size: int = 0
    block_size: int = 512
    bdev: str | None = None
    path: Path | None = None  # The backing file or device, if there is one.

    @property
    def listen_address(self):
        """As the RPC methods take it."""
        return {
            "trtype": self.trtype,
            "adrfam": address_family(self.address),
            "traddr": self.address,
            "trsvcid": str(self.port),
        }

    @property
    def discovery_trid(self):
        return " ".join(f"{key}:{value}" for key, value in self.listen_address.items())

    @property
    def trid(self):
        """The transport string of heddle-perf's -r and of the library."""
        return f"{self.discovery_trid} subnqn:{self.nqn}"

    @property
    def uri(self):
        """The same with the NSID, as one word."""
        host = f"[{self.address}]" if ":" in self.address else self.address
        return f"nvme+{self.trtype.lower()}://{host}:{self.port}/{quote(self.nqn, safe=':')}/{self.nsid}"


def core_list(count):
    """`count` of the cores that this process may use. Parallel workers begin at different ones."""
    allowed = sorted(os.sched_getaffinity(0))
    if len(allowed) < count:
        import pytest

        pytest.skip(f"needs {count} cores")
    first = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) * count
    return sorted(allowed[(first + index) % len(allowed)] for index in range(count))


class Target:
    """Leaving a `with` block sends SIGTERM, which must give exit status 0 and no sanitizer report.

    `cores` is the number of reactors (None: no -m). `prefix` is a command that runs the target, such as
    prlimit. Other options go to subprocess.Popen.
    """

    def __init__(self, directory, *flags, cores=1, prefix=(), program=NVMF_TGT, **options):
        self.directory = Path(directory)
        self.cores = core_list(cores) if cores else None
        self.flags = list(flags)
        self.process = None
        self._successor = None
        self.status = None  # Of its last exit.
        self._command = [*prefix, program]
        self._options = options
        # A socket's path holds 107 bytes, which a test's own directory can exceed.
        self.socket = Path(tempfile.mkdtemp(prefix="heddle.")) / "rpc.sock"
        self._client = None
        self._changes = []
        self._earlier_log = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            if self.process:
                self.stop()
        finally:
            shutil.rmtree(self.socket.parent)

    @property
    def pid(self):
        return self.process.pid

    @property
    def daemon(self):
        """The process that serves. After an upgrade, call follow_upgrade() first."""
        return self._successor or self.process

    def follow_upgrade(self):
        pid = self.rpc("framework_get_reactors")["pid"]
        self._successor = None if pid == self.pid else ProcessId(pid)

    @property
    def log(self):
        """All that the target has printed, over all its starts."""
        if not self.process:
            return self._earlier_log
        # A line passes through a thread of its own, and may lag behind the answer that followed it.
        for _ in range(1000):
            if not self._is_writing_log():
                break
            time.sleep(0.002)
        return self._earlier_log + self.process.output

    def _is_writing_log(self):
        with contextlib.suppress(OSError):
            threads = Path(f"/proc/{self.pid}/task").iterdir()
            return any(re.search(r"\(log\) [RD]", (thread / "stat").read_text()) for thread in threads)
        return False

    def start(self, *flags):
        """Start the process, with `flags` added this once, and wait for its first answer."""
        assert not self.process, "the target is running"
        mask = ["-m", f"[{','.join(map(str, self.cores))}]"] if self.cores else []
        self.process = Process(*self._command, "-r", self.socket, *mask, *self.flags, *flags, **self._options)
        return self.redial()

    def redial(self):
        """Go on with a new connection to the RPC socket."""
        if self._client:
            self._client.close()
        self._client = wait_until(self._dial, "the target's RPC socket")
        self._client("rpc_get_methods")
        return self

    def _dial(self):
        if not self.process.running:
            self.wait(status=None)
            raise AssertionError(f"nvmf_tgt ended while starting:\n{self.log}")
        try:
            return RpcClient(self.socket)
        except (FileNotFoundError, ConnectionRefusedError):
            return None

    def wait(self, status=0):
        """Wait until the process ends, which it must do with `status`."""
        __tracebackhide__ = True
        with self.process as process:
            try:
                self.status = process.wait(status)
            finally:
                self._earlier_log += process.output
                if self._client:
                    self._client.close()
                self.process = self._client = self._successor = None

    def stop(self, number=signal.SIGTERM):
        self.process.send_signal(signal.SIGCONT)
        self.process.send_signal(number)
        self.wait()

    def kill(self):
        self.daemon.send_signal(signal.SIGKILL)
        self.wait(-signal.SIGKILL)

    def restart(self):
        """SIGKILL if it runs, then start it with a -c file that repeats the changes made through rpc().

        A target with a state directory needs no such file: use kill() and start().
        """
        if self.process:
            self.kill()
        return self.start("-c", self.write_config())

    def write_config(self):
        config = self.directory / "restart.json"
        config.write_text(json.dumps({"subsystems": [{"subsystem": "nvmf", "config": self._changes}]}))
        return config

    def rpc(self, method, /, **params):
        """Call a method and return its result; raises RpcError. Other threads need their own RpcClient."""
        __tracebackhide__ = True
        result = self._client(method, **params)
        if "_get_" not in method:
            self._changes.append({"method": method, "params": params} if params else {"method": method})
        return result

    def call(self, method, /, **params):
        """Like rpc(), for a call that restart() must not repeat."""
        __tracebackhide__ = True
        return self._client(method, **params)

    def rpc_batch(self, requests):
        """Send whole requests as one batch, and return the responses."""
        self._client.socket.sendall(json.dumps(requests).encode())
        return self._client.receive()

    def ctl(self, *arguments, **options):
        """Run heddlectl against this target; options as for run()."""
        return run(HEDDLECTL, "-s", self.socket, *arguments, **options)

    def create_transport(self, trtype="TCP", **options):
        """Create the transport. Without options, one that exists already will do."""
        if options or all(known["trtype"] != trtype for known in self.rpc("nvmf_get_transports")):
            self.rpc("nvmf_create_transport", trtype=trtype, **options)

    def create_bdev(self, kind="malloc", size=16 * MiB, block_size=512, path=None, **params):
        """Create a null, malloc, aio or uring bdev. Returns its name and its backing file, if any."""
        name = params.pop("name", f"{kind}{next(_numbers)}")
        if kind in ("null", "malloc"):
            params["num_blocks"] = size // block_size
        else:
            if path is None:
                path = self.directory / f"{name}.img"
                with path.open("wb") as file:
                    file.truncate(size)
            params["filename"] = str(path)
        self.rpc(f"bdev_{kind}_create", name=name, block_size=block_size, **params)
        return name, path

    def add_namespace(self, nqn, bdev, **namespace):
        return self.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": bdev, **namespace})

    def listen(self, nqn, address="127.0.0.1", port=None, trtype="TCP", **params):
        """Add a listener, on a free port unless one is given. Returns an Export that leads to it."""
        self.create_transport(trtype)
        way = Export(nqn, address, port or free_port(), trtype)
        self.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=way.listen_address, **params)
        return way

    def export_bdev(self, bdev, address="127.0.0.1", port=None, trtype="TCP", namespace=None, **subsystem):
        """Export a bdev in a new subsystem, open to any host unless `subsystem` says otherwise."""
        number = next(_numbers)
        nqn = subsystem.pop("nqn", f"nqn.2016-06.io.spdk:cnode{number}")
        subsystem = {"allow_any_host": True, "serial_number": f"TEST{number}"} | subsystem
        self.rpc("nvmf_create_subsystem", nqn=nqn, **subsystem)
        nsid = self.add_namespace(nqn, bdev, **(namespace or {}))
        export = self.listen(nqn, address, port, trtype)
        (described,) = self.rpc("bdev_get_bdevs", name=bdev)
        export.nsid, export.bdev, export.block_size = nsid, bdev, described["block_size"]
        export.size = described["num_blocks"] * export.block_size
        return export

    def export(self, kind="malloc", size=16 * MiB, block_size=512, path=None, bdev=None, **options):
        """create_bdev() with the parameters in `bdev`, then export_bdev() with `options`."""
        name, path = self.create_bdev(kind, size, block_size, path, **(bdev or {}))
        export = self.export_bdev(name, **options)
        export.path = path
        return export
