#!/usr/bin/python3
"""Measure how the control plane scales with a state directory, and what a slow removal delays.

The argument, /var/tmp by default, is where the state goes. Its disk sets the time of a change.
"""

import contextlib
import io
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import NVMF_TGT, Process, RpcClient, Target, free_port
from support.backends import export_slow
from support.control import NQN, address, entry, write_config
from support.raw import Host


def timed(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start


@contextlib.contextmanager
def started(socket, *flags):
    """Yields a client, and the seconds from exec to the first answer with nothing pending."""
    start = time.perf_counter()
    with Process(NVMF_TGT, "-r", socket, "--no-huge", *flags) as process:
        while True:
            with contextlib.suppress(FileNotFoundError, ConnectionRefusedError):
                client = RpcClient(socket)
                break
            assert process.running, process.output
            time.sleep(0.0002)
        with client:
            while client("heddle_get_pending"):
                time.sleep(0.01)
            yield client, time.perf_counter() - start


def create(client, count, port):
    for number in range(count):
        nqn = f"{NQN}-{number}"
        client("bdev_null_create", name=f"null{number}", num_blocks=2048, block_size=512)
        client("nvmf_create_subsystem", nqn=nqn, allow_any_host=True)
        client("nvmf_subsystem_add_ns", nqn=nqn, namespace={"bdev_name": f"null{number}"})
        client("nvmf_subsystem_add_listener", nqn=nqn, listen_address=address(port))


def append_and_sync(path, count):
    with path.open("wb", buffering=0) as file:
        for _ in range(count):
            file.write(bytes(250))
            os.fdatasync(file.fileno())


def scale(directory, count):
    seed = [
        entry("nvmf_set_max_subsystems", max_subsystems=count + 1),
        entry("nvmf_create_transport", trtype="TCP"),
    ]
    flags = ["--state-dir", directory / f"state{count}", "-c", write_config(directory / "seed.json", *seed)]
    with started(directory / "sock", *flags) as (client, _):
        creation = timed(create, client, count, free_port())
    with started(directory / "sock", *flags) as (client, restore):
        assert sum(len(each.get("namespaces", [])) for each in client("nvmf_get_subsystems")) == count
    floor = timed(append_and_sync, directory / "floor", 4 * count)
    print(f"{count}: created in {creation:.2f} s (bare syncs {floor:.2f} s), restored in {restore:.2f} s")


def slow_removal(directory):
    with (
        contextlib.redirect_stdout(io.StringIO()),
        Target(directory, "--state-dir", directory / "slow") as target,
    ):
        export = export_slow(target.start(), write=10)
        target.add_namespace(export.nqn, target.create_bdev()[0])
        with Host(export) as host, RpcClient(target.socket) as client:
            probes = {
                "Keep Alive": host.keep_alive,
                "query": lambda: target.rpc("nvmf_get_subsystems"),
                "read of another namespace": lambda: host.io.read(0, nsid=2),
            }
            worst = dict.fromkeys(probes, 0)
            host.io.submit_write(0, bytes(512))
            host.io.read(8)
            start = time.perf_counter()
            client.send("nvmf_subsystem_remove_ns", nqn=export.nqn, nsid=1)
            while time.perf_counter() < start + 9.5:
                worst = {name: max(worst[name], timed(probe)) for name, probe in probes.items()}
                time.sleep(0.01)
            assert client.receive()["result"]
            took = time.perf_counter() - start
    print(
        f"during a removal of {took:.1f} s, the slowest:",
        *(f"{n} {s * 1000:.1f} ms;" for n, s in worst.items()),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else "/var/tmp") as name:
        for subsystems in (500, 1000, 2000):
            scale(Path(name), subsystems)
        slow_removal(Path(name))
