"""The Linux host on a target that is killed, that comes back incomplete, or that takes nvmet's place."""

import json
import os
import shlex
import signal
from pathlib import Path

import pytest

from support import Process, free_port, run, wait_until
from support.control import pending
from support.guest.kernel import modprobe, mounted
from support.guest.linux_host import HOST_ID, HOST_NQN, FioLoad, fio_verify_command, nvme_json


def failed_commands(target):
    return sum(host["errors"] for host in target.rpc("heddle_get_counters")["hosts"])


def test_ext4_under_fio_verify_survives_sigkill_and_a_restart_without_its_file(
    make_target, linux_host, tmp_path
):
    target = make_target("--state-dir", tmp_path / "state")
    export = target.export("aio", size=64 << 20)
    controller = linux_host.connect(export)
    device = controller.namespace()
    run("mkfs.ext4", "-q", device)
    with mounted(device, tmp_path / "mount") as mount:
        (mount / "kept").write_bytes(kept := os.urandom(100_000))
        job = fio_verify_command(mount / "load", time_based=1, runtime=280, verify_backlog=32, fsync=16)
        with Process(*job) as fio:

            def advance():
                def reads():
                    assert fio.running, fio.output
                    return target.rpc("bdev_get_iostat")["bdevs"][0]["num_read_ops"]

                start = reads()
                wait_until(lambda: reads() > start + 200, "fio to verify more")

            advance()
            target.kill()
            target.start()
            advance()

            target.kill()
            away = export.path.rename(export.path.with_suffix(".away"))
            target.start()
            wait_until(lambda: failed_commands(target) > 64, "the host to send its commands again")
            away.rename(export.path)
            wait_until(lambda: not pending(target), "the file to be found")
            advance()
            fio.send_signal(signal.SIGINT)
            fio.wait(status=None)
            assert "err= 0" in fio.output, fio.output
    assert controller.namespace() == device
    run("e2fsck", "-fn", device)
    with mounted(device, tmp_path / "mount") as mount:
        assert (mount / "kept").read_bytes() == kept


@pytest.mark.parametrize(
    ("ana", "group"),
    [(False, 1), *(pytest.param(True, group, marks=pytest.mark.full) for group in (1, 2))],
    ids=["no ANA", "shared ANA group", "own ANA group"],
)
def test_a_mounted_disk_that_is_missing_waits_beside_one_that_is_served(
    make_target, linux_host, tmp_path, ana, group
):
    target = make_target("--state-dir", tmp_path / "state")
    export = target.export("aio", ana_reporting=ana)
    bdev, path = target.create_bdev("aio")
    target.add_namespace(export.nqn, bdev, anagrpid=group)
    controller = linux_host.connect(export)
    served, missing = controller.namespace(1), controller.namespace(2)
    (tmp_path / "data").write_bytes(data := os.urandom(1 << 20))
    run("mkfs.ext4", "-q", missing)
    with mounted(missing, tmp_path / "mount") as mount, FioLoad(served) as load:
        target.kill()
        away = path.rename(path.with_suffix(".away"))
        target.start()
        with Process("dd", f"if={tmp_path / 'data'}", f"of={mount / 'file'}", "bs=1M", "conv=fsync") as dd:
            try:
                load.advance()
                if group == 2:
                    state = controller.paths()[2] / "ana_state"
                    wait_until(lambda: state.read_text() == "inaccessible\n", "the ANA state")
                else:
                    wait_until(lambda: failed_commands(target) > 30, "more retries than other errors get")
                load.advance()
                assert dd.running, dd.output
            finally:
                away.rename(path)
            dd.wait()
    assert controller.namespace(2) == missing
    run("e2fsck", "-fn", missing)
    with mounted(missing, tmp_path / "mount") as mount:
        assert (mount / "file").read_bytes() == data


def test_an_address_that_comes_up_later_is_served_then(make_target, linux_host, tmp_path, cleanup):
    target = make_target("--state-dir", tmp_path / "state")
    address = ("198.51.100.1/32", "dev", "lo")
    run("ip", "address", "add", *address)
    cleanup.callback(run, "ip", "address", "del", *address, status=None)
    export = target.export(address="198.51.100.1")
    target.kill()
    run("ip", "address", "del", *address)
    (cause,) = pending(target.start()).values()
    assert "198.51.100.1" in cause
    run("ip", "address", "add", *address)
    wait_until(lambda: not pending(target), "the address to be found")
    controller = linux_host.connect(export)
    assert controller.namespace()
    controller.disconnect()  # While the address is still there; otherwise Linux waits for a minute.


def test_discovery_shows_loopback_addresses_only_to_this_machine(target, linux_host, cleanup):
    ours, theirs = "198.51.100.1", "198.51.100.2"
    for address in (ours, theirs):
        run("ip", "address", "add", f"{address}/32", "dev", "lo")
        cleanup.callback(run, "ip", "address", "del", f"{address}/32", "dev", "lo")
    export = target.export(address=ours)
    for address in ("127.0.0.2", "::1"):
        target.listen(export.nqn, address)
    for address in ("127.0.0.3", "198.51.100.3"):
        target.rpc("nvmf_discovery_add_referral", address=export.listen_address | {"traddr": address})

    def shown_to(source):
        records = nvme_json("discover", *linux_host.cli_flags(export), "-w", source)["records"]
        return {record["traddr"] for record in records}

    assert shown_to(theirs) == {ours, "198.51.100.3"}
    assert shown_to(ours) == {ours, "198.51.100.3", "127.0.0.2", "127.0.0.3", "::1"}


def test_the_line_that_export_prints_connects(target, linux_host, tmp_path):
    (tmp_path / "disk.img").write_bytes(data := os.urandom(65536))
    line = target.ctl("export", tmp_path / "disk.img", "--listen", f"127.0.0.1:{free_port()}").stdout
    modprobe("nvme-tcp")
    run(*shlex.split(line), "-q", HOST_NQN, "-I", HOST_ID)
    assert linux_host.controllers()[0].namespace().read_bytes() == data


def as_nvmetcli_saves(nvmet, export):
    def group(directory, prefix):
        return {
            path.name[len(prefix) + 1 :]: path.read_text().strip() for path in directory.glob(f"{prefix}_*")
        }

    directory = nvmet.subsystem(export.nqn)
    subsystem = {"nqn": export.nqn, "attr": group(directory, "attr")}
    subsystem["allowed_hosts"] = [path.name for path in (directory / "allowed_hosts").iterdir()]
    subsystem["namespaces"] = [
        {"nsid": int(path.name), "enable": 1, "device": group(path, "device"), "ana": group(path, "ana")}
        for path in sorted((directory / "namespaces").iterdir())
    ]
    port = {
        "portid": 1,
        "addr": group(nvmet.port(export), "addr"),
        "subsystems": [export.nqn],
        "referrals": [],
    }
    return json.dumps({"hosts": [{"nqn": HOST_NQN}], "ports": [port], "subsystems": [subsystem]})


def test_a_host_keeps_its_disks_when_heddle_takes_over_from_nvmet(nvmet, target, linux_host, tmp_path):
    export = nvmet.export(size=16 << 20)
    (tmp_path / "disk.img").write_bytes(data := os.urandom(65536))
    nvmet.add_namespace(export.nqn, 2, path=tmp_path / "disk.img", buffered_io=1)
    nvmet.allow_only(export.nqn, HOST_NQN)
    (tmp_path / "nvmet.json").write_text(as_nvmetcli_saves(nvmet, export))
    controller = linux_host.connect(export)
    devices = [controller.namespace(nsid) for nsid in (1, 2)]

    def identities():
        names = ("uuid", "wwid", "size", "queue/logical_block_size", "diskseq")
        disks = [Path("/sys/block", device.name, name).read_text() for device in devices for name in names]
        return [*disks, controller.attribute("serial"), controller.attribute("model")]

    before = identities()
    with FioLoad(devices[0]) as load:
        assert "nvmet still serves" in target.ctl("import-nvmet", tmp_path / "nvmet.json", status=1).stderr
        assert target.rpc("bdev_get_bdevs") == []
        nvmet.shut(export)
        nvmet.remove_namespace(export.nqn, 1)
        assert "disk.img" in target.ctl("import-nvmet", tmp_path / "nvmet.json", status=1).stderr
        nvmet.remove_namespace(export.nqn, 2)
        target.ctl("import-nvmet", tmp_path / "nvmet.json")
        controller.wait_state()
        load.advance()
    assert identities() == before
    assert devices[1].read_bytes() == data
    controller.disconnect()
    target.stop()
