"""For the RDMA tests: the target's counters, what it holds, and a host that sends what it is told to."""

import collections
import contextlib
import itertools
import json
import mmap
import os
import struct
from pathlib import Path

from support.paths import BUILD
from support.process import Process, preloading, run, wait_until
from support.raw import nvme
from support.raw.host import CC_ENABLE
from support.units import MiB

PEER = BUILD / "test/vm/rdma/peer"
HOST_NQN = "nqn.2016-06.io.example:raw-rdma"
KEYED, IN_CAPSULE = 0x40, 0x01


def export_rdma(target, rdma, *arguments, transport=None, **options):
    """target.export() on Soft-RoCE. `transport` holds options of nvmf_create_transport."""
    target.create_transport("RDMA", **(transport or {}))
    return target.export(*arguments, trtype="RDMA", address=rdma.address, **options)


def shim(name, **variables):
    """The environment that puts a library of test/vm/rdma into a program."""
    return preloading(BUILD / f"test/vm/rdma/lib{name}.so") | {
        key: str(value) for key, value in variables.items()
    }


def env_prefix(environment):
    """The words before a command that give it these variables."""
    return ["env", *(f"{name}={value}" for name, value in environment.items())]


def counters(target):
    """The RDMA entries of nvmf_get_stats, summed over reactors and devices."""
    total = collections.Counter()
    for group in target.rpc("nvmf_get_stats")["poll_groups"]:
        (transport,) = [entry for entry in group["transports"] if entry["trtype"] == "RDMA"]
        for device in transport["devices"]:
            total.update({name: value for name, value in device.items() if name != "name"})
    return total


def queue_count(target):
    groups = target.rpc("nvmf_get_stats")["poll_groups"]
    return sum(
        group[f"current_{kind}_qpairs"] for group in groups for kind in ("admin", "io", "unassociated")
    )


def resources(kind, pid):
    """A process's qp, cq, srq, mr or cm_id objects. The kernel lists each under the thread that made it."""
    threads = {int(name) for name in os.listdir(f"/proc/{pid}/task")}
    listed = json.loads(run("rdma", "-j", "resource", "show", kind).stdout)
    return [entry for entry in listed if entry.get("pid") in threads]


class Allocations:
    """Counts the allocations of a process that is started with `env`."""

    def __init__(self, path):
        self._path = Path(path)
        self._path.write_bytes(bytes(8))
        self.env = {
            "LD_PRELOAD": str(BUILD / "test/vm/rdma/liballocations.so"),
            "ALLOCATIONS_FILE": str(path),
        }

    @property
    def count(self):
        return int.from_bytes(self._path.read_bytes(), "little")


class Peer(contextlib.ExitStack):
    """One connection. `refusal` is the status with which the target rejected it, or None."""

    DATA = MiB  # From this offset on, `memory` is the test's.

    def __init__(self, export, qid=0, size=32, recfmt=0, hrqsize=None, read_depth=16):
        super().__init__()
        self.export, self.qid, self.size = export, qid, size
        file = os.memfd_create("peer")
        self.callback(os.close, file)
        os.ftruncate(file, 2 * MiB)
        self.memory = self.enter_context(mmap.mmap(file, 2 * MiB))
        private = struct.pack("<4H24x", recfmt, qid, size if hrqsize is None else hrqsize, size - 1)
        orders, self._orders = os.pipe()
        self.callback(os.close, self._orders)
        command = [PEER, file, export.address, export.port, read_depth, private.hex()]
        self.process = self.enter_context(Process(*command, stdin=orders, pass_fds=[file]))
        os.close(orders)
        verdict, *numbers = wait_until(self._lines, "the target's verdict")[0]
        self.refusal = int(numbers[0]) if verdict == "rejected" else None
        if verdict == "accepted":
            self.address, self.key, self.crqsize = map(int, numbers)
        self._cids = itertools.count(1)
        self._next_capsule = 64 * 1024
        self._sent = 0

    def _lines(self):
        output = self.process.output
        assert self.process.running, output
        return [line.split() for line in output.splitlines(keepends=True) if line.endswith("\n")]

    def keyed(self, length, offset=DATA, key=None, kind=KEYED):
        key = self.key if key is None else key
        return struct.pack("<Q3sIB", self.address + offset, length.to_bytes(3, "little"), key, kind)

    @staticmethod
    def in_capsule(length, offset=0):
        return struct.pack("<QI3xB", offset, length, IN_CAPSULE)

    def send_bytes(self, capsule):
        start, self._next_capsule = self._next_capsule, self._next_capsule + len(capsule)
        self.memory[start : self._next_capsule] = capsule
        os.write(self._orders, f"send {start} {len(capsule)}\n".encode())
        self._sent += 1

    def send(self, command, sgl=None, data=b"", receive=True):
        """Returns the command ID. Without `receive` there is no buffer for the response."""
        cid = next(self._cids)
        if receive:
            os.write(self._orders, f"receive {16 * cid} 16\n".encode())
        sgl = sgl or (self.in_capsule(len(data)) if data else self.keyed(0, key=0))
        self.send_bytes(command[:2] + struct.pack("<H", cid) + command[4:24] + sgl + command[40:] + data)
        return cid

    def wait(self, cid):
        """The status and the result of a command."""

        def find():
            offsets = [int(line[1]) for line in self._lines() if line[0] == "received"]
            responses = [struct.unpack_from("<Q4xHH", self.memory, offset) for offset in offsets]
            return next(
                ((status >> 1 & 0x7FF, result) for result, id_, status in responses if id_ == cid), None
            )

        return wait_until(find, f"the response to command {cid}")

    def execute(self, *arguments, **options):
        return self.wait(self.send(*arguments, **options))

    def connect(self, cntlid=0xFFFF, qid=None, size=None):
        """Send Connect, by default with what the connection request said."""
        data = nvme.connect_data(self.export.nqn, HOST_NQN, b"raw host's UUID.", cntlid)
        self.memory[self.DATA : self.DATA + len(data)] = data
        qid, size = self.qid if qid is None else qid, size or self.size
        return self.execute(nvme.connect(qid, size - 1, kato=0 if qid else 600_000), self.keyed(len(data)))

    def wait_sent(self):
        """Until the target's device has every capsule."""
        wait_until(lambda: self._lines().count(["sent"]) == self._sent, "the capsules to arrive")

    def wait_disconnected(self):
        wait_until(lambda: ["disconnected"] in self._lines(), "the target to disconnect")


class RawHost(contextlib.ExitStack):
    """An enabled controller, made of Peers."""

    def __init__(self, export):
        super().__init__()
        self.admin = self.enter_context(Peer(export))
        status, self.cntlid = self.admin.connect()
        assert status == 0
        assert self.admin.execute(nvme.property_set(nvme.Property.CC, CC_ENABLE))[0] == 0
        self._qids = itertools.count(1)

    def add_queue(self, **options):
        peer = self.enter_context(Peer(self.admin.export, next(self._qids), **options))
        assert peer.connect(self.cntlid)[0] == 0
        return peer
