"""Configurations, state directories, and the checks that several tests of the control plane share."""

import functools
import json
import socket

import pytest
from crc32c import crc32c

from support.paths import NVMF_TGT, spdk_rpc
from support.process import run
from support.raw import Identity, Queue, Status
from support.rpc import RpcError

NQN = "nqn.2016-06.io.spdk:cnode1"
HOST = "nqn.2016-06.io.spdk:host1"
UUID = "7c1f0a52-3b6e-4d19-9a44-0e5d2c8b61f3"


def entry(method, /, **params):
    return {"method": method, "params": params}


def write_config(path, *entries):
    path.write_text(json.dumps({"subsystems": [{"subsystem": "nvmf", "config": entries}]}, indent=2))
    return path


def address(port, traddr="127.0.0.1"):
    return {"trtype": "TCP", "adrfam": "IPv4", "traddr": traddr, "trsvcid": str(port)}


def refusal(target, method, /, **params):
    """The RpcError of a call that must fail."""
    __tracebackhide__ = True
    with pytest.raises(RpcError) as caught:
        target.rpc(method, **params)
    return caught.value


def failed_start(directory, *flags, status=1):
    """What nvmf_tgt prints when it must not start."""
    __tracebackhide__ = True
    return run(NVMF_TGT, "-r", "rpc.sock", "--no-huge", *flags, status=status, cwd=directory).stderr


def spdk(target, *arguments, **options):
    """Run SPDK's own client against the target."""
    return run(spdk_rpc(), "-s", target.socket, *arguments, **options)


def snapshot(target):
    """All that clients can see of the configuration. Objects may come back in another order."""

    def ordered(items):
        return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))

    subsystems = target.rpc("nvmf_get_subsystems")
    for subsystem in subsystems:
        subsystem["listeners"] = target.rpc("nvmf_subsystem_get_listeners", nqn=subsystem["nqn"])
    sections = [section["subsystem"] for section in target.rpc("framework_get_subsystems")]
    return {
        "bdevs": ordered(target.rpc("bdev_get_bdevs")),
        "subsystems": ordered(subsystems),
        "transports": target.rpc("nvmf_get_transports"),
        "referrals": target.rpc("nvmf_discovery_get_referrals"),
        "config": [target.rpc("framework_get_config", name=name) for name in sections],
        "pending": target.rpc("heddle_get_pending"),
    }


def without_identifiers(subsystems, *bdevs):
    """What nvmf_get_subsystems gave, less the identifiers of these RAM disks, which a start renews."""
    for subsystem in subsystems:
        for namespace in subsystem.get("namespaces", []):
            if namespace["bdev_name"] in bdevs:
                del namespace["uuid"], namespace["nguid"]
                namespace.pop("eui64", None)
    return subsystems


def pending(target):
    return {item["object"]: item["cause"] for item in target.rpc("heddle_get_pending")}


def assert_told_to_retry(export, identity=None):
    with Queue(export) as queue:
        assert not queue.connect(identity or Identity(), status=Status.CONTROLLER_BUSY).dnr


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def write_journal(directory, entries, version=1, separators=None):
    """A state directory as doc/state.md describes it, made without Heddle."""

    def line(text):
        return b"%08x %s\n" % (crc32c(text.encode()), text.encode())

    body = b"".join(line(json.dumps({key: value}, separators=separators)) for key, value in entries.items())
    length = len(line(f"heddle-state {version} {0:020}")) + len(body)
    directory.mkdir(exist_ok=True)
    (directory / "journal").write_bytes(line(f"heddle-state {version} {length:020}") + body)


@functools.cache
def _read_change(line):
    assert line[:9] == b"%08x " % crc32c(line[9:])
    return json.loads(line[9:])


def read_journal(directory):
    """The entries that a start would find in a state directory."""
    entries = {}
    if (directory / "journal").exists():
        for line in (directory / "journal").read_bytes().splitlines()[1:]:
            entries |= _read_change(line)
    return {key: value for key, value in entries.items() if value is not None}
