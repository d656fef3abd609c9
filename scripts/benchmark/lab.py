"""The machines of a run in their roles: their cores, their programs and the addresses between them."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

from benchmark.config import Config, HostConfig
from benchmark.errors import BenchError, UnavailableError
from benchmark.machine import Machine

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = [f"127.0.0.{number}" for number in range(1, 5)]

HEDDLE, SPDK, LINUX = "Heddle", "SPDK", "Linux"
PROGRAMS = {
    HEDDLE: {
        "target": "app/nvmf_tgt/nvmf_tgt",
        "perf": "app/perf/heddle-perf",
        "engine": "app/fio/libheddle-fio.so",
        "floor": "test/bench/floor",
        "cipher": "test/bench/cipher",
        "core": "test/bench/core",
        "probe": "test/bench/probe",
    },
    SPDK: {"target": "nvmf_tgt", "perf": "spdk_nvme_perf", "engine": "spdk_bdev"},
}


@dataclass(frozen=True)
class Host:
    """A machine as the target or as an initiator. `addresses` are the target's, which this host uses."""

    machine: Machine
    config: HostConfig
    cores: list[int]
    addresses: list[str]
    spdk: Path | None

    @property
    def source(self) -> Path:
        return self.config.heddle or ROOT

    def program(self, stack: str, role: str) -> Path:
        build = self.source / "build"
        if not self.config.heddle and "HEDDLE_BUILD" in os.environ:
            build = Path(os.environ["HEDDLE_BUILD"]).resolve()
        folder = build if stack == HEDDLE else self.spdk
        if not folder:
            raise UnavailableError(f"no folder with SPDK is named for {self.machine.name}")
        path = folder / PROGRAMS[stack][role]
        if not self.machine.exists(path):
            raise UnavailableError(f"{self.machine.name} has no {path}")
        return path

    def has_hugepages(self, mebibytes: int) -> bool:
        return self.machine.facts.free_hugepages_mib >= mebibytes


@dataclass(frozen=True)
class Lab:
    config: Config
    target: Host
    initiators: list[Host]

    @property
    def stacks(self) -> list[str]:
        """Those that run in user space."""
        return [HEDDLE, SPDK] if self.target.spdk else [HEDDLE]

    @property
    def machines(self) -> list[Machine]:
        return list(dict.fromkeys(host.machine for host in (self.target, *self.initiators)))


def choose_cores(machine: Machine, own: HostConfig, other: HostConfig | None, turn: int) -> list[int]:
    """`other` is a role on the same machine. Left to themselves, the two take every second core."""
    usable = machine.facts.cores
    if missing := set(own.cores) - set(usable):
        raise BenchError(f"{machine.name} has no core {min(missing)} to use")
    if own.cores or not other:
        return own.cores or usable
    cores = [core for core in usable if core not in other.cores] if other.cores else usable[turn::2]
    if not cores:
        raise BenchError(f"{machine.name} has too few cores: the target and the initiator need one each")
    return cores


def open_lab(config: Config, spdk: Path | None, stack: contextlib.ExitStack) -> Lab:
    machines: dict[tuple[str, ...], Machine] = {}
    addresses = config.target.addresses or LOOPBACK

    def open_host(own: HostConfig, others: list[HostConfig], turn: int) -> Host:
        key = tuple(own.ssh)
        if key not in machines:
            machines[key] = stack.enter_context(contextlib.closing(Machine(own.ssh)))
        other = next((host for host in others if host.ssh == own.ssh), None)
        cores = choose_cores(machines[key], own, other, turn)
        host = Host(machines[key], own, cores, own.addresses or addresses, own.spdk or spdk)
        for product in [HEDDLE, SPDK] if host.spdk else [HEDDLE]:
            host.program(product, "perf" if turn else "target")
        return host

    target = open_host(config.target, config.initiator, 0)
    return Lab(config, target, [open_host(own, [config.target], 1) for own in config.initiator])
