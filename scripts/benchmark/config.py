"""Reads and checks the configuration file. It touches no machine."""

import ipaddress
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmark.errors import BenchError


@dataclass(frozen=True)
class HostConfig:
    ssh: list[str] = field(default_factory=list)
    heddle: Path | None = None
    spdk: Path | None = None
    cores: list[int] = field(default_factory=list)
    addresses: list[str] = field(default_factory=list)
    nics: list[str] = field(default_factory=list)
    ssds: list[str] = field(default_factory=list)
    lent_ssd: str | None = None
    scratch: Path = Path("/var/tmp")


@dataclass(frozen=True)
class Config:
    target: HostConfig = field(default_factory=HostConfig)
    initiator: list[HostConfig] = field(default_factory=lambda: [HostConfig()])
    transports: list[str] = field(default_factory=lambda: ["tcp"])
    mtus: list[int] = field(default_factory=list)


Readers = dict[str, Callable[[Any], Any]]


def matching(pattern: str, what: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {what}")
        return value

    return read


def list_of(read_one: Callable[[Any], Any]) -> Callable[[Any], list[Any]]:
    def read(values: Any) -> list[Any]:
        if not isinstance(values, list) or not values:
            raise ValueError("it must be a list, and not an empty one")
        if twice := [value for value in values if values.count(value) > 1]:
            raise ValueError(f"{twice[0]!r} is there twice")
        return [read_one(value) for value in values]

    return read


def read_path(value: Any) -> Path:
    return Path(matching(r"/[^\0\n]*", "an absolute path")(value))


def read_ssh(value: Any) -> list[str]:
    words = value if isinstance(value, list) and value else [value]
    matching(r"[^-\s]\S*", "a destination, such as root@host")(words[-1])
    return [matching(r"[^\0]+", "an argument of ssh")(word) for word in words]


def read_cores(value: Any) -> list[int]:
    cores: list[int] = []
    span = r"\d{1,4}(-\d{1,4})?"
    for part in matching(f"{span}(,{span})*", 'a list of cores, such as "0-3,8"')(value).split(","):
        first, _, last = part.partition("-")
        if int(last or first) < int(first):
            raise ValueError(f"{part} runs backwards")
        cores += range(int(first), int(last or first) + 1)
    return list(dict.fromkeys(cores))


def read_address(value: Any) -> str:
    return str(ipaddress.ip_address(matching(".+", "an IP address")(value)))


def read_mtu(value: Any) -> int:
    if not isinstance(value, int) or not 576 <= value <= 65536:
        raise ValueError(f"{value!r} is no number from 576 to 65536")
    return value


def read_table(table: Any, readers: Readers) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError("it must be a table")
    values = {}
    for key, value in table.items():
        if key not in readers:
            raise ValueError(f"{key!r} is not one of the keys {', '.join(readers)}")
        try:
            values[key] = readers[key](value)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None
    return values


read_pci_address = matching(r"[0-9a-f]{4}(:[0-9a-f]{2}){2}\.[0-7]", "a PCI address, such as 0000:17:00.0")

HOST: Readers = {
    "ssh": read_ssh,
    "heddle": read_path,
    "spdk": read_path,
    "cores": read_cores,
    "addresses": list_of(read_address),
    "nics": list_of(matching(r"\w[\w.-]{0,14}", "the name of an interface")),
}
TARGET: Readers = HOST | {
    "ssds": list_of(read_pci_address),
    "scratch": read_path,
}
INITIATOR: Readers = HOST | {"lent_ssd": read_pci_address}
TOP: Readers = {
    "target": lambda table: HostConfig(**read_table(table, TARGET)),
    "initiator": list_of(lambda table: HostConfig(**read_table(table, INITIATOR))),
    "transports": list_of(matching("tcp|rdma", "tcp or rdma")),
    "mtus": list_of(read_mtu),
}


def check(config: Config) -> None:
    target = config.target
    if not target.addresses and any(host.ssh != target.ssh for host in config.initiator):
        raise ValueError("target: addresses must say where the initiators reach it")
    if not target.addresses and "rdma" in config.transports:
        raise ValueError("target: addresses must be given for rdma, which does not run on loopback")
    for host in config.initiator:
        if strange := set(host.addresses) - set(target.addresses):
            raise ValueError(f"initiator: addresses: {min(strange)} is not one of the target's")
        if host.ssh == target.ssh and (both := set(host.cores) & set(target.cores)):
            raise ValueError(f"initiator: cores: core {min(both)} is the target's too")
        if host.ssh == target.ssh and host.lent_ssd in target.ssds:
            raise ValueError(f"initiator: lent_ssd: {host.lent_ssd} is one of the target's ssds")
    if any(host.lent_ssd for host in config.initiator[1:]):
        raise ValueError("initiator: lent_ssd: placement runs on the first initiator only")
    if len({tuple(host.ssh) for host in config.initiator}) < len(config.initiator):
        raise ValueError("initiator: each must be another machine")
    if config.mtus and not all(host.nics for host in (target, *config.initiator)):
        raise ValueError("mtus: the target and each initiator must name their nics")


def load(path: Path) -> Config:
    try:
        config = Config(**read_table(tomllib.loads(path.read_text(encoding="utf-8-sig")), TOP))
        check(config)
    except (OSError, ValueError) as error:
        raise BenchError(f"{path}: {error}") from None
    return config
