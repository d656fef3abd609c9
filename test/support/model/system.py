"""What the model check runs: targets with their disks and relays, and hosts."""

import collections
import contextlib
import json
import os
import select
import socket
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from support.backends import latencies
from support.initiator import DATA_DIGEST, FOREVER, HEADER_DIGEST, Policy
from support.model.relay import FaultyRelay
from support.net import free_port
from support.paths import BUILD, NVMF_TGT
from support.process import DEADLINE, Process
from support.rpc import RpcClient, RpcError
from support.target import Export, Target
from support.units import KiB, MiB

PROGRAM = BUILD / "test/e2e/model/model-host"
DISKS = {1: ("aio", 512), 2: ("uring", 4096), 3: ("malloc", 512)}  # By NSID, as the hosts expect them.
REGION_BLOCKS = 256
PATHS = 2


@dataclass(frozen=True)
class Settings:
    trtype: str = "TCP"
    address: str = "127.0.0.1"
    program: Path = NVMF_TGT
    steady_target: bool = True  # A second target that is never restarted, so that its leaks add up.
    threads: int = 2  # In each host.
    keep_alive: float = 1.0  # In seconds, and the unit of the faults' durations.
    pause: float = 0.03  # The longest rest of a worker, which leaves the driver some processor time.
    storage: object = None  # With a `folder` for the files and a power_cut(), in the guest. For one target.
    write_cache: bool = False
    upgrades: bool = False  # Whether the soak and the kills have them. They need TCP.


class Host(contextlib.ExitStack):
    """A process of test/e2e/model. It ends with a message as soon as something does not hold."""

    def __init__(self, name, **settings):
        super().__init__()
        self.name, self.nqn = name, settings["host_nqn"]
        self.is_impatient = "fast_fail_timeout_ms" in settings
        self._socket, theirs = socket.socketpair()
        self.enter_context(self._socket).settimeout(DEADLINE)
        self._lines = self.enter_context(self._socket.makefile("rb"))
        with theirs:
            self.process = self.enter_context(Process(PROGRAM, json.dumps(settings), stdin=theirs))

    def order(self, letter="?"):
        """One of a(udit), g(o on), c(ancel) and r(eset). Returns its report."""
        with contextlib.suppress(ConnectionError):
            self._socket.sendall(letter.encode())
            if line := self._lines.readline():
                return SimpleNamespace(**json.loads(line))
        self.process.wait(None)
        raise AssertionError(f"{self.name}: {self.process.output}")

    def check(self):
        if not self.process.running:
            self.order()

    def finish(self):
        self._socket.shutdown(socket.SHUT_WR)
        self.process.wait()


class Site(contextlib.ExitStack):
    """A target with one subsystem, two listeners and three disks, and the three hosts that use it."""

    def __init__(self, name, directory, settings):
        super().__init__()
        self.name, self.settings = name, settings
        self.nqn = f"nqn.2016-06.io.example:{name}"
        self.host_nqns = [f"{self.nqn}-host{number}" for number in range(3)]
        self.ways = [Export(self.nqn, settings.address, free_port(), settings.trtype) for _ in range(PATHS)]
        self.struck = collections.Counter()
        self.relays, self.hosts, self.files = [], [], []
        self.directory = Path(directory) / name

    def open(self, seed):
        self.directory.mkdir()
        flags = ["--no-huge", "--state-dir", self._state_directory()]
        cores = min(2, len(os.sched_getaffinity(0)))
        self.target = self.enter_context(
            Target(self.directory, *flags, cores=cores, program=self.settings.program)
        )
        self._configure()
        if self.settings.trtype == "TCP":
            self.relays = [self.enter_context(FaultyRelay(way, self.struck)) for way in self.ways]
        for number in range(len(self.host_nqns)):
            host = Host(f"host {number} of {self.name}", seed=seed, **self._host_settings(number))
            self.hosts.append(self.enter_context(host))

    def _state_directory(self):
        return self.directory / "state"

    def _configure(self):
        target = self.target.start("--wait-for-rpc")
        # So small that commands wait for buffers, and that the pools are at their limits early.
        target.rpc("iobuf_set_options", small_pool_count=256, large_pool_count=16)
        target.rpc("framework_start_init")
        options = {"max_srq_depth": 128} if self.settings.trtype == "RDMA" else {}
        keep_alive_ms = int(1000 * self.settings.keep_alive)
        target.create_transport(self.settings.trtype, kas=1, min_kato=keep_alive_ms, **options)
        blocks = 1 + REGION_BLOCKS * self.settings.threads * len(self.host_nqns)
        for nsid, (kind, block_size) in DISKS.items():
            size = (blocks * block_size + MiB) // (64 * KiB) * (64 * KiB)
            self._make_disk(nsid, kind, size, block_size)
        self.create_subsystem()

    def _make_disk(self, nsid, kind, size, block_size):
        params = {} if kind == "malloc" else self._make_file(nsid, size)
        self.target.create_bdev(kind, size, block_size, name=f"disk{nsid}", **params)
        self.target.rpc("bdev_delay_create", base_bdev_name=f"disk{nsid}", name=f"slow{nsid}", **latencies())
        self.target.rpc("bdev_error_create", base_name=f"slow{nsid}")

    def _make_file(self, nsid, size):
        storage = self.settings.storage
        path = (storage.folder if storage else self.directory) / f"disk{nsid}.img"
        with path.open("wb") as file:
            file.truncate(size)
            os.fsync(file.fileno())
        self.files.append(path)
        return {"path": path} | ({"write_cache": True} if self.settings.write_cache else {})

    def _host_settings(self, number):
        unit = int(1000 * self.settings.keep_alive)
        relayed = [relay.export for relay in self.relays] or self.ways
        paths, own = [
            (relayed, {"policy": Policy.ROUND_ROBIN, "flags": HEADER_DIGEST | DATA_DIGEST}),
            ([relayed[0], self.ways[1]], {"fast_fail_timeout_ms": unit // 4}),
            # With no timeout, a completion that never comes is not made up for by a retry.
            (self.ways, {"policy": Policy.QUEUE_DEPTH, "io_timeout_ms": FOREVER}),
        ][number]
        return {
            "host_nqn": self.host_nqns[number],
            "paths": [path.trid for path in paths],
            "threads": self.settings.threads,
            "first_worker": number * self.settings.threads,
            "pause_us": int(1e6 * self.settings.pause),
            "keep_alive_ms": unit,
            "connect_timeout_ms": 2 * unit,
            "io_timeout_ms": 2 * unit,
            "reconnect_delay_ms": unit // 20,
        } | own

    def change(self, method, **params):
        """A call on the subsystem. It may wait for I/O that a fault holds, which is then let go."""
        with RpcClient(self.target.socket) as client:
            client.send(method, nqn=self.nqn, **params)
            for _ in range(DEADLINE):
                if select.select([client.socket], [], [], 1)[0]:
                    break
                for nsid in DISKS:
                    self.release(nsid)
            if "error" in (response := client.receive()):
                raise RpcError(method, response["error"])

    def inject(self, nsid, io_type, error_type="failure", **params):
        self.target.rpc(
            "bdev_error_inject_error", name=f"EE_slow{nsid}", io_type=io_type, error_type=error_type, **params
        )

    def release(self, nsid):
        self.inject(nsid, "clear")
        self.target.rpc("bdev_error_resume_pending", name=f"EE_slow{nsid}")

    def add_namespace(self, nsid):
        self.change("nvmf_subsystem_add_ns", namespace={"bdev_name": f"EE_slow{nsid}", "nsid": nsid})

    def add_listener(self, way):
        self.change("nvmf_subsystem_add_listener", listen_address=way.listen_address)

    def create_subsystem(self):
        self.change("nvmf_create_subsystem", ana_reporting=True, max_namespaces=len(DISKS))
        for nsid in DISKS:
            self.add_namespace(nsid)
        for host in self.host_nqns:
            self.change("nvmf_subsystem_add_host", host=host)
        for way in self.ways:
            self.add_listener(way)

    def holdings(self):
        """What the target and the hosts hold. At rest it must always be the same."""
        groups = self.target.rpc("nvmf_get_stats")["poll_groups"]
        reactors = self.target.rpc("heddle_get_counters")["reactors"]
        queues = ("admin", "io", "unassociated")
        descriptors = {name: item.open_descriptors() for name, item in self.processes().items()}
        if self.target.daemon is not self.target.process:
            descriptors[f"target {self.name}"] -= 1  # Its socket to the parent.
        return {
            "buffer bytes": sum(reactor["buffer_bytes_in_use"] for reactor in reactors),
            **{f"{kind} queues": sum(group[f"current_{kind}_qpairs"] for group in groups) for kind in queues},
            **{f"descriptors of {name}": count for name, count in descriptors.items()},
        }

    def holdings_at_rest(self):
        paths = PATHS * len(self.hosts)
        return {
            "buffer bytes": 0,
            "admin queues": paths,
            "io queues": paths * self.settings.threads,
            "unassociated queues": 0,
        }

    def processes(self):
        return {f"target {self.name}": self.target.daemon} | {host.name: host.process for host in self.hosts}
