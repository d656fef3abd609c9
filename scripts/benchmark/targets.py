"""Starts a target of any stack, with one subsystem for each disk. It lasts as long as the machine's scope."""

import base64
import contextlib
import itertools
import secrets
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from benchmark.errors import BenchError
from benchmark.lab import HEDDLE, LINUX, SPDK, Host
from benchmark.machine import Process, wait_until
from benchmark.workload import KIB, MIB

NVMET = Path("/sys/kernel/config/nvmet")
NULL_BLK = Path("/sys/kernel/config/nullb")
BLOCK = 4 * KIB
SPDK_MIB = 512  # What one of its processes needs beside RAM disks and large pools.
TLS_HOST = "nqn.2016-06.io.spdk:bench-host"

Parameters = dict[str, object]


@dataclass(frozen=True)
class Disk:
    """`where` is a path for `aio`, and a PCI address for `pcie`."""

    kind: Literal["null", "malloc", "aio", "pcie"]
    mebibytes: int = 1024
    where: str = ""


@dataclass(frozen=True)
class Export:
    nqn: str
    transport: str
    address: str
    port: int
    psk: Path | None = None  # On the target's machine. With it, only TLS_HOST may connect.

    @property
    def listener(self) -> dict[str, str]:
        family = "IPv6" if ":" in self.address else "IPv4"
        trtype = self.transport.upper()
        return {"trtype": trtype, "adrfam": family, "traddr": self.address, "trsvcid": str(self.port)}

    @property
    def trid(self) -> str:
        names = {"subnqn": self.nqn} | ({"hostnqn": TLS_HOST} if self.psk else {})
        return " ".join(f"{key}:{value}" for key, value in (self.listener | names).items())


def best_transport_options(stack: str, transport: str, write_size: int = 0) -> Parameters:
    """Heddle keeps its defaults. SPDK is fastest when a TCP write comes whole with its command."""
    if stack != SPDK:
        return {}
    in_capsule = max(8 * KIB, write_size) if transport == "tcp" else 4 * KIB
    return {"max_queue_depth": 256, "in_capsule_data_size": in_capsule}


def spdk_startup(host: Host, cores: int, disks: int, tls: bool) -> dict[str, Parameters]:
    """Its pools do not grow by themselves, so each core adds what a reactor of Heddle has."""
    pools: Parameters = {
        "small_pool_count": 8192 + 2048 * (cores - 1) + 1024 * (disks - 1),
        "large_pool_count": 1024 + 512 * (cores - 1),
    }
    calls = {"iobuf_set_options": pools}
    if tls:
        # Its TLS sockets have buffers of 4 KiB by default. These are the sizes of its other sockets.
        sizes = {"send_buf_size": 2 * MIB, "recv_buf_size": 2 * MIB}
        calls["sock_impl_set_options"] = {"impl_name": "ssl", **sizes}
    elif all(address.startswith("127.") for address in host.addresses):
        # Zero-copy harms on loopback, and SPDK itself notices that only for 127.0.0.1.
        calls["sock_impl_set_options"] = {"impl_name": "posix", "enable_zerocopy_send_server": False}
    return calls


@dataclass(frozen=True)
class Target:
    """nvmet has no process and no socket."""

    host: Host
    exports: list[Export]
    process: Process | None = None
    socket: Path | None = None
    settings: Parameters = field(default_factory=dict)  # For the report.

    def rpc(self, method: str, **params: object) -> Any:
        answer = self.host.machine.call("rpc", self.socket, method, params)
        if "error" in answer:
            raise BenchError(f"{self.host.machine.name}: {method}: {answer['error']['message']}")
        return answer["result"]

    def has_no_host(self, export: Export) -> bool:
        return not self.rpc("nvmf_subsystem_get_controllers", nqn=export.nqn)

    def pause(self) -> None:
        """One that polls would take its core from whatever is measured next."""
        assert self.process
        # While SPDK frees a connection's hugepages, it holds a lock that its initiator needs to start.
        for export in self.exports:
            wait_until(partial(self.has_no_host, export), "the hosts to leave")
        self.process.send_signal("SIGSTOP")

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        assert self.process
        self.process.send_signal("SIGCONT")
        yield
        self.pause()


def scratch_disk(host: Host, mebibytes: int, tmpfs: bool = False) -> Disk:
    path = host.machine.temporary_folder(Path("/dev/shm") if tmpfs else host.config.scratch) / "disk"
    host.machine.call("fill_file", path, mebibytes)
    return Disk("aio", mebibytes, str(path))


def make_psk(host: Host) -> Path:
    path = host.machine.temporary_folder() / "psk"
    key = secrets.token_bytes(32)
    text = base64.b64encode(key + zlib.crc32(key).to_bytes(4, "little")).decode()
    host.machine.call("write", path, f"NVMeTLSkey-1:01:{text}:")
    host.machine.run("chmod", "600", path)
    return path


def core_list(cores: list[int]) -> str:
    return f"[{','.join(map(str, cores))}]"


def spdk_memory_flags(host: Host, mebibytes: int = SPDK_MIB) -> list[str]:
    """Hugepages, if they also leave room for an initiator."""
    return [] if host.has_hugepages(mebibytes + SPDK_MIB) else ["--no-huge", "-s", str(mebibytes)]


def add_bdev(target: Target, disk: Disk, name: str, stack: str) -> str:
    cache = {} if stack == SPDK else {"write_cache": True}  # SPDK and nvmet always use it.
    if disk.kind == "pcie":
        where = {"trtype": "PCIe", "traddr": disk.where}
        return str(target.rpc("bdev_nvme_attach_controller", name=name, **where, **cache)[0])
    if disk.kind == "aio":
        target.rpc("bdev_aio_create", name=name, filename=disk.where, block_size=BLOCK, **cache)
    else:
        blocks = disk.mebibytes * MIB // BLOCK
        target.rpc(f"bdev_{disk.kind}_create", name=name, num_blocks=blocks, block_size=BLOCK)
    return name


def start_daemon(
    host: Host, stack: str, cores: list[int], disks: list[Disk], exports: list[Export]
) -> Target:
    machine = host.machine
    socket = machine.temporary_folder() / "rpc"
    flags = ["-m", core_list(cores), "-r", str(socket), "--wait-for-rpc"]
    # Other SSDs on vfio-pci are none of our business.
    flags += [word for disk in disks if disk.kind == "pcie" for word in ("-A", disk.where)] or ["--no-pci"]
    if stack == SPDK:
        stored = sum(disk.mebibytes for disk in disks if disk.kind == "malloc")
        pools = SPDK_MIB * (1 + len(cores)) + 64 * (len(disks) - 1)
        flags += ["--disable-cpumask-locks", *spdk_memory_flags(host, stored + pools)]
    process = machine.start(host.program(stack, "target"), *flags)
    target = Target(host, exports, process, socket, {"hugepages": "--no-huge" not in flags})

    def answers() -> bool:
        process.check_alive()
        with contextlib.suppress(BenchError):
            return bool(target.rpc("spdk_get_version"))
        return False

    wait_until(answers, f"{stack}'s target to answer")
    return target


def configure_daemon(
    target: Target, stack: str, disks: list[Disk], startup: dict[str, Parameters], options: Parameters
) -> None:
    for method, parameters in startup.items():
        target.rpc(method, **parameters)
        target.settings.update(parameters)
    target.rpc("framework_start_init")
    target.rpc("nvmf_create_transport", trtype=target.exports[0].transport.upper(), **options)
    target.settings.update(options)
    for number, (disk, export) in enumerate(zip(disks, target.exports, strict=True)):
        bdev = add_bdev(target, disk, f"Disk{number}", stack)
        nqn, serial = export.nqn, f"BENCH{number}"
        target.rpc("nvmf_create_subsystem", nqn=nqn, allow_any_host=not export.psk, serial_number=serial)
        target.rpc("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": bdev})
        if export.psk:
            target.rpc("keyring_file_add_key", name=f"psk{number}", path=export.psk)
            target.rpc("nvmf_subsystem_add_host", nqn=nqn, host=TLS_HOST, psk=f"psk{number}")
        secure = {"secure_channel": True} if export.psk else {}
        target.rpc("nvmf_subsystem_add_listener", nqn=nqn, listen_address=export.listener, **secure)


def kernel_device(host: Host, disk: Disk) -> str:
    if disk.kind == "aio":
        return disk.where
    assert disk.kind == "null"
    machine = host.machine
    machine.need_module("null_blk", "nr_devices=0")
    folder = NULL_BLK / f"bench{secrets.token_hex(4)}"
    machine.call("make_folder", folder)
    queues = len(machine.facts.cores)
    machine.set_attributes(
        folder,
        size=disk.mebibytes,
        blocksize=BLOCK,
        irqmode=0,
        submit_queues=queues,
        hw_queue_depth=256,
        power=1,
    )
    # Before Linux 6.0 the device is named by its index.
    named = Path("/dev", folder.name)
    return str(named) if machine.exists(named) else f"/dev/nullb{machine.call('read', folder / 'index')}"


def start_nvmet(host: Host, disks: list[Disk], exports: list[Export]) -> Target:
    machine = host.machine
    machine.need_module(f"nvmet-{exports[0].transport}")
    taken = machine.call("find", NVMET / "ports/*")
    unused = (port for number in itertools.count(1) if str(port := NVMET / f"ports/{number}") not in taken)
    ports: dict[str, Path] = {}
    for disk, export in zip(disks, exports, strict=True):
        device = kernel_device(host, disk)
        subsystem = NVMET / "subsystems" / export.nqn
        machine.call("make_folder", subsystem)
        machine.set_attributes(subsystem, attr_allow_any_host=1)
        machine.call("make_folder", subsystem / "namespaces/1")
        machine.set_attributes(subsystem / "namespaces/1", device_path=device, enable=1)
        if export.address not in ports:
            port = ports[export.address] = next(unused)
            machine.call("make_folder", port)
            machine.set_attributes(
                port, **{f"addr_{key}": text.lower() for key, text in export.listener.items()}
            )
        machine.call("make_link", ports[export.address] / "subsystems" / export.nqn, subsystem)
    return Target(host, exports)


def start_target(
    host: Host,
    stack: str,
    cores: list[int],
    disks: list[Disk],
    transport: str = "tcp",
    options: Parameters | None = None,
    tls: bool = False,
) -> Target:
    """The disks take the host's addresses in turn. nvmet runs where the kernel likes."""
    port = host.machine.call("reserve_port")
    tag = secrets.token_hex(4)
    exports = [
        Export(f"nqn.2016-06.io.spdk:bench-{tag}-{number}", transport, address, port)
        for number, address in zip(range(len(disks)), itertools.cycle(host.addresses))
    ]
    if stack == LINUX:
        return start_nvmet(host, disks, exports)
    assert stack in (HEDDLE, SPDK)
    if tls:
        exports = [replace(export, psk=make_psk(host)) for export in exports]
    target = start_daemon(host, stack, cores, disks, exports)
    startup = spdk_startup(host, len(cores), len(disks), tls) if stack == SPDK else {}
    configure_daemon(target, stack, disks, startup, options or best_transport_options(stack, transport))
    return target
